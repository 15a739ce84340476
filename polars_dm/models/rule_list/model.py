"""A fitted rule list."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import ClassVar

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats, Ints, compute_offsets
from polars_dm.core.conditions import Condition
from polars_dm.core.expressions import ExpressionBuilder, lookup
from polars_dm.core.serialization import check_invariant
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.base import Model, PredictionExpressions, PredictOptions
from polars_dm.models.features import Target
from polars_dm.models.invariants import check_array
from polars_dm.models.rule_list.bins import (
    FEATURE,
    MISSING_BIN,
    build_bin_expression,
    build_bin_predicate,
    decode_condition,
    get_last_bin,
)
from polars_dm.models.rule_list.options import RuleOptions
from polars_dm.rules.algebra import merge_conditions
from polars_dm.rules.formatting import format_conjunct, format_rule, format_value
from polars_dm.rules.sql import build_predicate

_MAX_PRINTED_RULES = 40


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RuleList(Model, tag="rule_list"):
    """An ordered list of rules, as `rules_fit` returns it. The first rule that a row matches predicts its class."""

    output: Target
    options: RuleOptions
    cuts: tuple[pl.Series, ...]
    """Each feature's ascending physical thresholds; empty unless it is continuous."""
    conditions: Ints
    """The concatenated rules, in the layout of `bins.py`."""
    rule_lengths: Ints
    """The number of conditions of each rule but the default."""
    class_rows: Floats
    """Shape (rules, classes): the training rows whose first match is each rule. `class_weights` has their weights."""
    class_weights: Floats

    _supports_explain: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_array("rule_lengths", self.rule_lengths, (self.rule_lengths.size,), "positive")
        check_array("conditions", self.conditions, (sum(self.rule_lengths.tolist()), 4), "non-negative")
        for name in ("class_rows", "class_weights"):
            check_array(name, getattr(self, name), (self.n_rules, len(self.classes)), "non-negative")
        check_invariant(0 < self.class_weights.sum() < np.inf, "class_weights must have a positive, finite sum")
        check_invariant(len(self.cuts) == len(self.inputs), f"cuts has {len(self.cuts)} entries")
        for cuts in self.cuts:
            is_valid = cuts.dtype.is_numeric() and not cuts.has_nulls() and not cuts.is_nan().any()
            check_invariant(is_valid and cuts.is_sorted(), "cuts must be ascending numbers")
        for index, low, high, negated in self.conditions.tolist():
            check_invariant(index < len(self.inputs), f"a condition has the feature index {index}")
            feature = self.inputs[index]
            is_range = MISSING_BIN < low <= high <= get_last_bin(feature, self.cuts[index])
            is_valid = (is_range or low == high == MISSING_BIN) and negated <= (is_range and feature.levels is not None)
            check_invariant(is_valid, f"a condition on {feature.name!r} has {low=}, {high=} and {negated=}")

    def __repr__(self) -> str:
        rules = self._tabulate_rules().select("rule", "prediction", "support", "errors")
        lines = [
            f"  {rule} -> {format_value(label)} ({support:,.0f} rows, {errors:,.0f} errors)"
            for rule, label, support, errors in rules.iter_rows()
        ]
        if len(lines) > _MAX_PRINTED_RULES:
            lines[_MAX_PRINTED_RULES - 2 : -1] = [f"  ... {len(lines) - _MAX_PRINTED_RULES + 1:,} more in rules()"]
        return "\n".join([f"RuleList({self.target!r}: {len(self.classes)} classes, {self.n_rules} rules)", *lines])

    @property
    def n_rules(self) -> int:
        """The number of rules, including the default rule."""
        return len(self.rule_lengths) + 1

    def rules(self) -> pl.DataFrame:
        """A row for each rule, in order. The last is the default rule, "otherwise".

        - `rule_index` joins to the `<name>_rule_index` column of `predict(explain=True)`.
        - `rule` is for reading, with one merged condition for each column.
        - `support` counts the training rows that match this rule and no earlier one, by `frequency=` but not by
          weight. `errors` counts those of another class, and `confidence` is the fraction of the rest.
        - `probability` is what `predict` gives the `prediction`, and `probabilities` has a field for each class.
        - `conditions` is the rule as SQL predicates. Their conjunction also selects rows of earlier rules.

        Examples
        --------
        >>> rows = pl.DataFrame({"x": [1, 3, 5] * 10, "y": ["a", "b", "a"] * 10})
        >>> rows.dm.rules_fit("y").rules().select("rule", "prediction", "support", "errors").rows()
        [('2 < x <= 4', 'b', 10.0, 0.0), ('otherwise', 'a', 20.0, 0.0)]
        """
        predicates = [list(map(build_predicate, rule)) for rule in self._rule_conditions]
        return self._tabulate_rules().with_columns(conditions=pl.Series([*predicates, ["1 = 1"]]))

    def expr(self) -> pl.Expr:
        """The prediction as one Polars expression, named "prediction".

        Examples
        --------
        >>> model = pl.DataFrame({"x": [1, 9] * 10, "y": ["a", "b"] * 10}).dm.rules_fit("y")
        >>> pl.DataFrame({"x": [0, 7]}).filter(model.expr() == "b")["x"].to_list()
        [7]
        """
        builder = ExpressionBuilder()
        index = self._build_rule_index(builder, self._read_features_without_schema())
        labels = self.output.classes.gather(self._probabilities.argmax(axis=1))
        return builder.build_expression(lookup(labels, index)).alias("prediction")

    @cached_property
    def _rule_bins(self) -> list[list[list[int]]]:
        return [self.conditions[start:stop].tolist() for start, stop in pairwise(compute_offsets(self.rule_lengths))]

    @cached_property
    def _rule_conditions(self) -> list[list[Condition]]:
        """The merged conditions of each rule but the default."""
        return [
            merge_conditions(decode_condition(self.inputs[index], self.cuts[index], *bins) for index, *bins in rule)
            for rule in self._rule_bins
        ]

    @cached_property
    def _probabilities(self) -> Floats:
        """Each rule's class weights, smoothed by one row that has the overall class distribution."""
        smoothed = self.class_weights + self.class_weights.sum(axis=0) / self.class_weights.sum()
        return smoothed / smoothed.sum(axis=1, keepdims=True)

    def _format_rules(self, invert: Callable[[Condition], Condition] | None) -> pl.Series:
        rules = (rule if invert is None else merge_conditions(map(invert, rule)) for rule in self._rule_conditions)
        return pl.Series([*(format_rule(map(format_conjunct, rule)) for rule in rules), "otherwise"])

    def _tabulate_rules(
        self, invert: Callable[[Condition], Condition] | None = None, probabilities: Floats | None = None
    ) -> pl.DataFrame:
        probabilities = self._probabilities if probabilities is None else probabilities
        indices, labels, support = np.arange(self.n_rules), probabilities.argmax(axis=1), self.class_rows.sum(axis=1)
        correct = self.class_rows[indices, labels]
        columns = {
            "rule_index": indices,
            "rule": self._format_rules(invert),
            "prediction": self.output.classes.gather(labels),
            "support": support,
            "errors": support - correct,
            "confidence": pl.Series(correct / np.where(support > 0, support, np.nan), nan_to_null=True),
            "probability": probabilities.max(axis=1),
            "probabilities": pl.DataFrame(probabilities, list(map(str, self.classes)), orient="row").to_struct(),
        }
        return pl.DataFrame(columns)

    def _build_rule_index(self, builder: ExpressionBuilder, columns: Sequence[TypedColumn]) -> pl.Expr:
        """The index of the first rule that each row matches."""
        used = np.unique(self.conditions[:, FEATURE]).tolist()
        if not used:
            # Unlike a literal, this has the length of the frame.
            return builder.bind([columns[0].expr.is_null().cast(pl.UInt32) * 0])[0]
        expressions = (build_bin_expression(self.inputs[index], self.cuts[index], columns[index]) for index in used)
        bins = dict(zip(used, builder.bind(expressions), strict=True))
        matches = [
            pl.when(build_bin_predicate(bins[index], *bounds) for index, *bounds in rule).then(pl.lit(rank, pl.UInt32))
            for rank, rule in enumerate(self._rule_bins)
        ]
        return builder.bind([pl.coalesce(*matches, pl.lit(len(matches), pl.UInt32))])[0]

    def _build_prediction(
        self, frame: pl.LazyFrame, columns: Sequence[TypedColumn], options: PredictOptions, temporary_prefix: str
    ) -> PredictionExpressions:
        builder = ExpressionBuilder(temporary_prefix)
        index, explanation = self._build_rule_index(builder, columns), None
        if options.explain:
            reason = lookup(self._format_rules(options.invert_condition), index)
            explanation = {"rule_index": index.cast(pl.Int64), "reason": reason}
        return PredictionExpressions(
            builder.build_frame(frame),
            lookup(pl.Series(self._probabilities.argmax(axis=1)), index),
            [lookup(pl.Series(values), index) for values in self._probabilities.T if options.needs_probabilities],
            explanation,
        )
