"""Whether a `stratify` column is continuous or categorical, by the rule that infers a model's task."""

import polars as pl

from polars_dm.core.dtypes import is_continuous
from polars_dm.models.features import MAX_INFERRED_CLASSES


def needs_quantiles(values: pl.Series, max_class_count: int = MAX_INFERRED_CLASSES) -> bool:
    """Whether `values`, in which NaN is already null, are continuous rather than classes."""
    if not is_continuous(values.dtype):
        return False
    if (values.dtype.is_float() or values.dtype.is_decimal()) and (values != values.floor()).any():
        return True
    return values.drop_nulls().n_unique() > max_class_count
