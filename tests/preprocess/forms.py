import polars as pl
from polars.testing import assert_series_equal

import polars_dm as pdm
from tests.support import PartitionedSource


def apply_all_forms(data, operation, *arguments, **options):
    """Assert that every form of `operation` gives the same column `x`, and return its values."""
    frame = pl.DataFrame(data)
    eager = getattr(frame.dm, operation)("x", *arguments, **options)
    expression = getattr(pl.col("x").dm, operation)(*arguments, **options)
    if options.get("output") == "interval":
        expression = expression.cast(eager["x"].dtype)
    for other in (
        getattr(frame.lazy().dm, operation)("x", *arguments, **options).collect(),
        frame.select(expression),
        getattr(pdm.Recipe(), operation)("x", *arguments, **options).fit(PartitionedSource(frame)).transform(frame),
    ):
        assert_series_equal(other["x"], eager["x"], rel_tol=1e-9, abs_tol=1e-12)
    return eager["x"].to_list()
