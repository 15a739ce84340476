"""A step joins the contract suite through a `CASES` list in a `cases_<area>.py` file of this directory."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, timedelta

import numpy as np
import polars as pl


def make_standard_frame(row_count=60):
    """Seeded, mixed columns. All but `y` and `z` have missing values."""
    rng = np.random.default_rng(7)
    x = rng.normal(10, 3, row_count).round(2)
    frame = pl.DataFrame(
        {
            "x": x,
            "z": (2 * x + rng.normal(size=row_count)).round(2),
            "n": rng.integers(-5, 20, row_count),
            "text": rng.choice(["red", "green", "blue"], row_count),
            "day": [date(2024, 1, 1) + timedelta(int(days)) for days in rng.integers(0, 90, row_count)],
            "y": np.where(x + rng.normal(size=row_count) > 10, "yes", "no"),
        }
    )
    row = pl.int_range(pl.len())
    null_periods = {"x": 7, "n": 9, "text": 8, "day": 11}
    frame = frame.with_columns(pl.when(row % period != 3).then(name) for name, period in null_periods.items())
    return frame.with_columns(x=pl.when(row == 5).then(float("nan")).otherwise("x"))


@dataclass
class StepCase:
    """One call of one step.

    Name columns through the second argument, so that the suite can rename them:

        StepCase(
            "impute-median",
            lambda dm, c: dm.impute([c("x"), c("n")], "median"),
            expression=lambda c: pl.col(c("x"), c("n")).dm.impute("median"),
        )
    """

    name: str
    call: Callable
    """Given `frame.dm` or a `Recipe`, and the function that gives a column's name."""
    expression: Callable | None = None
    """What `with_columns` takes to give the same result, for a step that has an expression form."""
    frame: pl.DataFrame = field(default_factory=make_standard_frame)
    use_target: bool = False
    """The frame method equals `Pipeline.transform(use_target=True)`."""
    drops_rows: bool = False
    """The frame method drops rows, which `Pipeline.transform` keeps."""
    is_cross_fitted: bool = False
    """The frame method encodes each row from other folds, and `Pipeline.transform` from all rows."""
    is_eager: bool = False
    """The output columns depend on the data, so a LazyFrame is read eagerly."""
    depends_on_row_order: bool = False
    """Seeded sampling, which depends on row order."""
    has_python_in_plan: bool = False
    """kNN, the only transform that is not native Polars."""
    supports_partitions: bool = True
    """The fit works on a partitioned source."""
    needs_rows: bool = False
    """Fitting on no rows, or one, may be a `DmError`."""
    supports_any_column_name: bool = True
    """False if the call cannot take special column names, as with names inside SQL."""
