"""The inline steps that preceded a fit, and detection of new data that they were not applied to."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from polars_dm.core.columns import col
from polars_dm.core.errors import DataError, DtypeError
from polars_dm.core.expressions import raise_where
from polars_dm.core.lineage import Lineage, format_recipe
from polars_dm.core.polars_compat import has_python_source
from polars_dm.core.schema import Field, validate_and_cast_columns
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.features import Feature, describe_features

_CHECKED_ROW_COUNT = 10_000
"""How many leading rows are checked in a source that is not in memory."""
_MARGINS = {1: 100.0, 3: 10.0, 10: 1.0, 30: 0.1}
"""By minimum row count, the margin around the prepared range, in range widths. Few rows may be outliers."""
_MIN_LEVEL_ROW_COUNT = 10


@dataclass(frozen=True, eq=False)
class InlinePreparation:
    recipe: str
    """The source text of the equivalent `Recipe`."""
    columns: tuple[Feature, ...]
    """The columns that were scaled or binned in place, with their prepared range or levels."""

    def check_source(self, source: Source, names: Collection[str]) -> Source:
        """Raise if one of the columns `names` is raw: now for a DataFrame, and otherwise on collection."""
        features = [feature for feature in self.columns if feature.name in names]
        if not features:
            return source
        operation = source.operation
        if source.materialized_frame is None:
            return source.pipe(lambda partition: self._add_check(operation, partition, features))
        self._check_rows(operation, source.materialized_frame, features)
        return source

    def _check_rows(self, operation: str, rows: pl.DataFrame, features: Sequence[Feature]) -> pl.DataFrame:
        if message := rows.select(self._build_error(operation, rows.lazy(), features)).item():
            raise DataError(message)
        return rows

    def _add_check(self, operation: str, frame: pl.LazyFrame, features: Sequence[Feature]) -> pl.LazyFrame:
        error, schema = self._build_error(operation, frame, features), frame.collect_schema()
        if has_python_source(frame):
            # It may be a one-shot stream, which a second branch would consume.
            check_batch = partial(self._check_rows, operation, features=features)
            return frame.map_batches(check_batch, schema=schema, streamable=True)
        # An aggregate in the main branch would buffer every row, so a bounded branch without output rows
        # computes it. The filter also keeps Polars from multiplexing one scan into both branches.
        has_value = pl.any_horizontal(col(feature.name).is_not_null() for feature in features)
        failure = frame.filter(has_value).head(_CHECKED_ROW_COUNT).select(error=error)
        failure = failure.filter(raise_where(pl.col("error").is_not_null(), pl.col("error")).is_not_null())
        nulls = failure.with_columns(pl.lit(None, dtype).alias(name) for name, dtype in schema.items())
        return pl.concat([nulls.select(map(col, schema)), frame])

    def _build_error(self, operation: str, frame: pl.LazyFrame, features: Sequence[Feature]) -> pl.Expr:
        """An aggregate that is the error message for the first raw column, or null."""
        checks = []
        for feature in features:
            message = (
                f"{operation}: column {feature.name!r} was scaled or binned inline before the model was "
                f"fitted, but most of its values here are outside {_describe_domain(feature)}. "
                f"Fit the steps with the model, so that they apply to new data: {self.recipe}"
            )
            try:
                [column] = validate_and_cast_columns(operation, frame, [feature.field])
            except DtypeError as error:
                raise DtypeError(message) from error
            checks.append(pl.when(_detect_raw_values(feature, column)).then(pl.lit(message)))
        return pl.coalesce(checks)


def _describe_domain(feature: Feature) -> str:
    if feature.low is None:
        return "the prepared levels"
    values = "integers" if feature.field.dtype.is_integer() else "range"
    return f"the prepared {values} {feature.low:g} to {feature.high:g}"


def _detect_raw_values(feature: Feature, column: TypedColumn) -> pl.Expr:
    count = column.nan_to_null().count().cast(pl.Float64)
    if feature.levels is not None:
        known_count = column.to_category_codes(feature.levels).count()
        return (count >= _MIN_LEVEL_ROW_COUNT) & (known_count < count / 2)
    if feature.low is None or feature.high is None:
        return pl.lit(False)
    values, width = column.to_float(), feature.high - feature.low or 1
    is_fractional = values != values.floor() if feature.field.dtype.is_integer() else pl.lit(False)
    is_raw = []
    for min_count, margin in _MARGINS.items():
        is_inside = values.is_between(feature.low - margin * width, feature.high + margin * width)
        is_raw.append((count >= min_count) & ((~is_inside | is_fractional).sum() > count / 2))
    return pl.any_horizontal(is_raw)


def describe_preparation(
    source: Source, lineage: Lineage, calls: Sequence[str], features: Sequence[Feature], labels: Collection[str]
) -> InlinePreparation | None:
    """Describe the inline steps in `lineage` that changed the units of `features` or `labels`."""
    if not lineage.calls:
        return None
    columns = {feature.name: feature for feature in features if lineage.get_provenance(feature.name).changes_units}
    names = [
        name
        for name in labels
        if name in source.schema and name not in columns and lineage.get_provenance(name).changes_units
    ]
    if names:
        _, described = describe_features(source, [Field.from_schema(source.schema, name) for name in names], names)
        columns |= zip(names, described, strict=True)
    return InlinePreparation(
        format_recipe([*lineage.calls, *calls]), tuple(map(Feature.drop_excess_levels, columns.values()))
    )
