"""SHAP values as an output column, and the largest of them as text."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl

from polars_dm.core.expressions import ExpressionBuilder, cast_to_string
from polars_dm.core.polars_compat import concat_array
from polars_dm.core.step import Inverse
from polars_dm.core.typed_column import TypedColumn
from polars_dm.rules.formatting import format_strings, format_value

_REASON_COUNT = 3
_CONTRIBUTION_DIGITS, _VALUE_DIGITS = 3, 7


def get_score_count(class_count: int) -> int:
    """One score per class, but one in total for regression and for two classes, where it is the second's."""
    return class_count if class_count > 2 else 1


class Contributions(NamedTuple):
    """Each score of a row is its base value plus the sum of its `values`."""

    values: Sequence[Sequence[pl.Expr]]
    """By score and feature."""
    base_values: Sequence[pl.Expr]
    has_identity_link: bool = True
    """Whether a regression score is the prediction itself."""

    def invert_scaling(self, invert: Inverse) -> Contributions:
        """The contributions to the linear function `invert` of the prediction."""
        if not self.has_identity_link:
            return self
        slope = pl.select(invert(pl.lit(1.0)) - invert(pl.lit(0.0))).item()
        return Contributions(
            [[value * slope for value in row] for row in self.values], list(map(invert, self.base_values))
        )

    def build_struct(self, field_names: Sequence[str], classes: Sequence[Any]) -> pl.Expr:
        """A struct of the features and the base value, or with several scores one such struct per class."""
        structs = [
            pl.struct(value.alias(name) for name, value in zip(field_names, [*values, base_value], strict=True))
            for values, base_value in zip(self.values, self.base_values, strict=True)
        ]
        if len(structs) == 1:
            return structs[0]
        return pl.struct(struct.alias(str(label)) for label, struct in zip(classes, structs, strict=True))

    def build_reason(
        self, builder: ExpressionBuilder, columns: Sequence[TypedColumn], prediction: pl.Expr, class_count: int
    ) -> pl.Expr:
        """The largest contributions to `prediction` as text. Features whose `columns` share a name are summed."""
        values = self._select_predicted_score(builder, prediction, class_count)
        groups: dict[str, list[pl.Expr]] = {}
        for column, value in zip(columns, values, strict=True):
            groups.setdefault(column.name, []).append(value)
        totals = builder.bind(pl.sum_horizontal(group) for group in groups.values())
        magnitudes, selected = [total.abs() for total in totals], []
        for _ in range(min(_REASON_COUNT, len(totals))):
            magnitudes = builder.bind(magnitudes)
            selected += builder.bind([concat_array(magnitudes).arr.arg_max()])
            magnitudes = [pl.when(selected[-1] != i).then(value).otherwise(-1.0) for i, value in enumerate(magnitudes)]
        # Formatting is the slow part, so it gets nulls in place of the values that are not shown.
        texts = [
            _format_column(column, pl.any_horizontal(choice == index for choice in selected))
            for index, column in enumerate({column.name: column for column in columns}.values())
        ]
        [text_array], [total_array] = builder.bind([concat_array(texts)]), builder.bind([concat_array(totals)])
        terms = []
        for index, total in zip(selected, builder.bind(total_array.arr.get(index) for index in selected), strict=True):
            opening = pl.when(total > 0).then(pl.lit(" (+")).when(total < 0).then(pl.lit(" ("))
            terms.append(
                pl.concat_str(
                    text_array.arr.get(index), opening, _format_float(total, _CONTRIBUTION_DIGITS), pl.lit(")")
                )
            )
        return pl.concat_str(terms, separator=", ", ignore_nulls=True).replace("", "no feature contributes")

    def _select_predicted_score(
        self, builder: ExpressionBuilder, prediction: pl.Expr, class_count: int
    ) -> Sequence[pl.Expr]:
        if class_count < 2:
            return self.values[0]
        [class_index] = builder.bind([prediction])
        if class_count == 2:
            return [pl.when(class_index == 1).then(value).otherwise(-value) for value in self.values[0]]
        return [
            pl.coalesce(pl.when(class_index == index).then(value) for index, value in enumerate(by_score))
            for by_score in zip(*self.values, strict=True)
        ]


def _format_float(values: pl.Expr, digits: int) -> pl.Expr:
    return values.cast(pl.Float64).round_sig_figs(digits).cast(pl.String).str.strip_suffix(".0")


def _format_column(column: TypedColumn, is_shown: pl.Expr) -> pl.Expr:
    """The text "name = value" or "name is missing", for the rows where `is_shown`."""
    values, name = pl.when(is_shown).then(column.nan_to_null()), format_value(column.name)
    if column.dtype.is_float():
        text = _format_float(values, _VALUE_DIGITS)
    elif column.dtype == pl.Boolean:
        text = values.cast(pl.String).str.to_titlecase()
    elif column.dtype.is_numeric() or column.dtype.is_temporal():
        text = cast_to_string(values, column.dtype).str.replace(r"\.0+($|[+-])", "$1")
    else:
        text = format_strings(values.cast(pl.String))
    return (pl.lit(f"{name} = ") + text).fill_null(f"{name} is missing")
