import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from polars_dm.core.column_step import MAX_INLINE_COLUMNS

NESTED_FIT_SCRIPT = """
import polars as pl, polars_dm
rows = pl.select(x=pl.int_range(500) ** 2, y=pl.int_range(500) // 250).lazy()
steps = [rows.head(400 + i).dm.entropy_split("x", "y").dm.smooth_regression("x", "y") for i in range(6)]
reports = pl.concat(step.dm.histogram("x", 2).dm.histogram("count", 1) for step in steps)
for engine in ("streaming", "in-memory"):
    assert reports.collect(engine=engine)["count"].to_list() == [2] * 6
"""


def test_fits_inside_a_running_query_finish_on_one_thread():
    environment = os.environ | {"POLARS_MAX_THREADS": "1"}
    subprocess.run([sys.executable, "-c", NESTED_FIT_SCRIPT], env=environment, check=True, timeout=120)


@pytest.mark.parametrize(
    ("operation", "argument"), [("normalize", "zscore"), ("impute", "mean"), ("bin_equal_depth", 3)]
)
@pytest.mark.parametrize("suffix", [None, "_new"])
def test_a_wide_lazy_step_equals_the_eager_one(operation, argument, suffix):
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(9, MAX_INLINE_COLUMNS)))
    frame = frame.with_columns(pl.lit("a").alias("text"), pl.int_range(9).shift().alias("^whole$"))
    eager = getattr(frame.dm, operation)(None, argument, suffix=suffix)
    lazy = getattr(frame.lazy().dm, operation)(None, argument, suffix=suffix)
    assert lazy.collect_schema() == eager.schema
    assert_frame_equal(lazy.collect(), eager)
