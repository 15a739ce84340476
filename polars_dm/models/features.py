"""Selection, validation and training statistics of a model's features and target."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.columns import Columns, Schema, check_columns_exist, select_columns, select_optional_columns
from polars_dm.core.dtypes import MAX_CLASSES, NUMERIC, SCALAR, is_string_like
from polars_dm.core.errors import ColumnError, DataError, DtypeError, LimitError
from polars_dm.core.schema import Field
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_choice
from polars_dm.models.invariants import check_array
from polars_dm.stats.centering import needs_origin

type Task = Literal["classify", "regress"]

MAX_DRIFT_LEVELS = 10_000
MAX_INFERRED_CLASSES = 50
"""A numeric target with more distinct values needs an explicit `task`."""

NUMERIC_STRING_PATTERN = r"^\s*[-+−(]?\s*[$€£¥]?\s*[-+−]?(\d[\d.,'’\s]*|[.,]\d+)([eE][-+]?\d+)?\s*[%$€£¥)-]?\s*$"
_MONTH_PATTERN = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE_STRING_PATTERN = (
    rf"^\s*(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[- ]{_MONTH_PATTERN}[- ]\d\d(\d\d)?|{_MONTH_PATTERN} \d\d?,? \d{{4}})(,?[T ]\d\d?:\d\d.*)?\s*$"
)
_MAX_UNCHECKED_LEVELS = 10
_MAX_CODE_LEVELS = 100


def _are_distinct(values: pl.Series) -> bool:
    return not values.has_nulls() and values.n_unique() == len(values)


@dataclass(frozen=True, eq=False)
class Feature:
    """A model input with its training statistics."""

    field: Field
    missing_rate: float
    low: int | float | None = None
    """The minimum finite physical value of a continuous feature."""
    high: int | float | None = None
    levels: pl.Series | None = None
    """The distinct values, sorted; an ordinal feature has all its declared levels, in their order."""

    def __post_init__(self) -> None:
        name = self.field.name
        check_invariant(0 <= self.missing_rate <= 1, f"{name!r} has missing_rate={self.missing_rate}")
        check_invariant((self.low is None) == (self.high is None), f"{name!r} has only one of low and high")
        check_invariant((self.low or 0) <= (self.high or 0), f"{name!r} has low={self.low} above high={self.high}")
        if self.levels is not None:
            check_invariant(self.field.kind != "continuous", f"{name!r} is continuous but has levels")
            is_compatible = self.field.accepts_dtype(self.levels.dtype) or not len(self.levels)
            check_invariant(is_compatible, f"{name!r} has levels of dtype {self.levels.dtype}")
            check_invariant(_are_distinct(self.levels), f"{name!r} has a null or duplicate level")

    @property
    def name(self) -> str:
        return self.field.name

    def drop_excess_levels(self) -> Feature:
        """Drop the levels if there are more than `MAX_DRIFT_LEVELS`, for a feature that only `drift` reads."""
        has_excess = self.levels is not None and len(self.levels) > MAX_DRIFT_LEVELS
        return replace(self, levels=None) if has_excess else self

    @property
    def exceeds_float_precision(self) -> bool:
        """Whether the feature has integers too large for Float64 to represent them and their midpoints."""
        bounds = [bound for bound in (self.low, self.high) if bound is not None]
        if self.levels is not None and self.levels.dtype.is_integer() and len(self.levels):
            bounds = [self.levels[0], self.levels[-1]]
        return self.field.dtype.is_integer() and needs_origin(*bounds)


@dataclass(frozen=True, eq=False)
class Target:
    """The predicted column. A regression target has a `mean`; a classification target has `classes`."""

    field: Field
    classes: pl.Series
    """In sort order and in the target's dtype."""
    class_rows: Floats
    mean: float | None = None

    def __post_init__(self) -> None:
        check_array("class_rows", self.class_rows, (len(self.classes),), "non-negative")
        check_invariant((self.mean is None) == bool(len(self.classes)), "the target needs either classes or a mean")
        check_invariant(self.mean is None or np.isfinite(self.mean), f"the target's mean is {self.mean}")
        check_invariant(_are_distinct(self.classes), "classes has a null or duplicate value")

    @property
    def task(self) -> Task:
        return "classify" if self.mean is None else "regress"

    def to_class_codes(self, column: TypedColumn) -> pl.Expr:
        """Each row's index in `classes`; null for a missing or unseen class."""
        levels = self.classes.cast(pl.String) if is_string_like(self.classes.dtype) else self.classes
        return column.to_category_codes(levels)


def select_feature_fields(
    operation: str,
    schema: Schema,
    features: Columns,
    target_and_weights: Collection[str],
    *,
    exclude: Columns,
    nominal: Columns,
    reserved: Collection[str],
) -> list[Field]:
    """Resolve the `features` selector. Naming one of `target_and_weights` in it is an error."""
    check_columns_exist(operation, schema, target_and_weights)
    excluded = select_optional_columns(operation, schema, exclude)
    nominal_names = select_optional_columns(operation, schema, nominal)
    names = select_columns(operation, schema, features, SCALAR, {*target_and_weights, *reserved})
    names = [name for name in names if name not in excluded]
    for name in target_and_weights:
        if name in names:
            raise ColumnError(
                f"{operation}: column {name!r} is the target or weight, so it cannot be a feature too. "
                "Remove it from features."
            )
    if not names:
        raise ColumnError(f"{operation}: no column is left as a feature. Check features= and exclude=.")
    return [Field.from_schema(schema, name, nominal=name in nominal_names) for name in names]


def resolve_task(operation: str, task: Task | None) -> Task:
    """Validate the option `task`. `None` classifies, if `check_classes` accepts the target."""
    if task is None:
        return "classify"
    check_choice(operation, "task", task, Task)
    return task


def select_target_field(operation: str, schema: Schema, name: str, task: Task | None) -> Field:
    check_columns_exist(operation, schema, [name])
    if task == "regress" and schema[name] != pl.Null and not NUMERIC.predicate(schema[name]):
        raise DtypeError(
            f'{operation}: target {name!r} is {schema[name]}, but task="regress" needs a numeric column. '
            'Cast it, or use task="classify".'
        )
    SCALAR.check(operation, name, schema[name])
    return Field.from_schema(schema, name)


def select_labeled_rows(source: Source, target: Field, names: Sequence[str]) -> Source:
    """Select the rows whose target is not missing, and the columns `target` and `names`."""
    has_target = TypedColumn.from_schema(source.schema, target.name).nan_to_null().is_not_null()
    source = source.select_columns([*names, target.name])
    if (frame := source.materialized_frame) is not None and frame.select(has_target.all()).item():
        return source
    return source.pipe(lambda partition: partition.filter(has_target))


def check_classes(operation: str, target: Field, classes: pl.Series, task: Task | None = "classify") -> None:
    """Raise if `classes`, some or all of the distinct values of `target`, are not valid class labels.

    `task` is the option as the user passed it, before `resolve_task`.
    """
    if classes.dtype.is_float() or classes.dtype.is_decimal():
        fractional = classes.filter(classes != classes.floor())
        if len(fractional):
            raise DataError(
                f"{operation}: target {target.name!r} has fractions such as {fractional[0]}. "
                'Pass task="regress" to predict a number, or bin the target into classes.'
            )
    if len(classes) > MAX_CLASSES:
        raise LimitError(
            f"{operation}: target {target.name!r} has more than {MAX_CLASSES:,} classes. "
            'Pass task="regress" to predict a number, or merge rare classes and pass task="classify".'
        )
    if task is None and target.dtype.is_numeric() and len(classes) > MAX_INFERRED_CLASSES:
        raise DataError(
            f"{operation}: target {target.name!r} has more than {MAX_INFERRED_CLASSES} distinct integers, so "
            'the task is ambiguous. Pass task="regress" to predict a number, or task="classify" to treat '
            "each value as a class."
        )


def check_has_rows(operation: str, row_count: float, target: Field | None) -> None:
    if not row_count:
        cause = f"no row has a value for target {target.name!r}" if target else "there are no rows"
        raise DataError(f"{operation}: {cause}, so there is nothing to learn from.")


def check_target_mean(operation: str, target: Field, mean: float) -> None:
    if not np.isfinite(mean):
        raise DataError(
            f"{operation}: target {target.name!r} holds infinite values. Filter them out or make them null."
        )


def check_string_levels(operation: str, field: Field, levels: pl.Series) -> None:
    """Raise if a String feature contains numbers or dates, each of which would become a level."""
    if field.dtype != pl.String or len(levels) <= _MAX_UNCHECKED_LEVELS:
        return
    levels = levels.gather_every(len(levels) // 10_000 + 1)
    # Integers are categorical codes if they have leading zeros or few distinct values.
    are_codes = len(levels) <= _MAX_CODE_LEVELS or levels.str.contains(r"^0\d").any()
    if are_codes and levels.str.contains(r"^\d+$").all():
        return
    for kind, pattern, remedy in (
        ("dates", DATE_STRING_PATTERN, "Parse it with str.to_date or str.to_datetime"),
        ("numbers", NUMERIC_STRING_PATTERN, "Cast it to a number"),
    ):
        matches = levels.str.contains(pattern)
        if matches.sum() >= 0.7 * len(levels):
            example, non_matching = levels.filter(matches)[0], levels.filter(~matches).head(3).to_list()
            raise DtypeError(
                f"{operation}: column {field.name!r} is text but holds {kind} such as {example!r}"
                + (f", and other values such as {non_matching}" if non_matching else "")
                + f". {remedy}. If they are codes, cast it to pl.Categorical, or pass "
                f"nominal=[{field.name!r}] where the call has that option."
            )


def build_target(
    operation: str, field: Field, task: Task | None, classes: pl.Series, class_rows: Floats, target_sum: float = 0.0
) -> Target:
    """Validate a target's statistics and build it. `task` is the option as the user passed it.

    `class_rows` has the row count of each of the sorted `classes`. Regression uses its sum and `target_sum`.
    """
    check_has_rows(operation, class_rows.sum(), field)
    if task == "regress":
        mean = float(target_sum / class_rows.sum())
        check_target_mean(operation, field, mean)
        return Target(field, pl.Series(dtype=field.dtype), np.zeros(0), mean)
    check_classes(operation, field, classes, task)
    return Target(field, classes.alias("").cast(field.dtype), class_rows)


def build_feature(
    operation: str,
    field: Field,
    missing_rate: float,
    declared_nominal: Collection[str],
    levels: pl.Series | None = None,
    bounds: tuple[Any, Any] = (None, None),
) -> Feature:
    """Validate a feature's statistics and build it.

    A nominal feature uses its sorted `levels`, and a continuous one the `bounds` of its finite physical values.
    """
    if field.kind == "continuous":
        return Feature(field, missing_rate, *bounds)
    if isinstance(field.dtype, pl.Enum) and field.kind == "ordinal":
        levels = field.dtype.categories.alias("")
    elif levels is not None and field.name not in declared_nominal:
        check_string_levels(operation, field, levels)
    return Feature(field, missing_rate, levels=levels)


def _build_row_count(frequency: pl.Expr | None) -> pl.Expr:
    return pl.len().cast(pl.Float64) if frequency is None else frequency.sum()


def describe_target(source: Source, field: Field, task: Task | None, frequency: pl.Expr | None = None) -> Target:
    """Compute the class counts or the mean of the labeled rows of `source`, each repeated `frequency` times."""
    operation, column = source.operation, TypedColumn.from_schema(source.schema, field.name)
    row_count, values = _build_row_count(frequency), column.nan_to_null()
    if task == "regress":
        total = (column.to_float() if frequency is None else column.to_float() * frequency).sum()
        sums = source.sum_by({}, {"rows": row_count, "total": total})
        classes, target_sum = pl.Series(), sums["total"][0]
    else:
        # The first rows reveal a continuous target before its distinct values fill the memory.
        head = source.aggregate(lambda partition: partition.select(value=values).head(20 * MAX_CLASSES).unique())
        check_classes(operation, field, head.to_series().unique().drop_nulls(), task)
        sums = source.sum_by({"class": values}, {"rows": row_count}).sort("class")
        classes, target_sum = sums["class"], 0.0
    if not sums["rows"].sum():
        source.check_not_consumed()
    return build_target(operation, field, task, classes, sums["rows"].to_numpy(), target_sum)


def describe_features(
    source: Source, fields: Sequence[Field], nominal: Columns, frequency: pl.Expr | None = None
) -> tuple[int, list[Feature]]:
    """Compute the row count, and each feature's missing rate and range or levels, in one pass."""
    aggregations = {"rows": _build_row_count(frequency)}
    for index, field in enumerate(fields):
        column = TypedColumn.from_schema(source.schema, field.name)
        values = column.nan_to_null()
        missing_count = values.null_count() if frequency is None else (values.is_null() * frequency).sum()
        aggregations[f"missing{index}"] = missing_count.cast(pl.Float64)
        if field.kind == "continuous":
            finite = column.to_finite_physical()
            aggregations |= {f"low{index}": finite.min(), f"high{index}": finite.max()}
        elif field.kind == "nominal":
            aggregations[f"levels{index}"] = column.to_levels().drop_nulls().unique().implode()
    partials = source.aggregate(lambda partition: partition.select(**aggregations))
    if not (row_count := int(partials["rows"].sum())):
        source.check_not_consumed()
    check_has_rows(source.operation, row_count, None)
    declared_nominal = select_optional_columns(source.operation, source.schema, nominal)
    features = []
    for index, field in enumerate(fields):
        statistics: dict[str, Any] = {}
        if field.kind == "continuous":
            statistics["bounds"] = partials[f"low{index}"].min(), partials[f"high{index}"].max()
        elif field.kind == "nominal":
            statistics["levels"] = partials[f"levels{index}"].explode().drop_nulls().unique().sort().alias("")
        missing_rate = int(partials[f"missing{index}"].sum()) / row_count
        features.append(build_feature(source.operation, field, missing_rate, declared_nominal, **statistics))
    return row_count, features
