"""Fitting a `RuleList`: binning, induction, and each rule's class totals."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from polars_dm.core.arrays import Ints
from polars_dm.core.rescaling import Rescaling
from polars_dm.models.learners import TrainingSet
from polars_dm.models.rule_list.bins import FEATURE, HIGH, LOW
from polars_dm.models.rule_list.covering import induce_rules
from polars_dm.models.rule_list.dataset import fit_cuts, load_rows
from polars_dm.models.rule_list.model import RuleList
from polars_dm.models.rule_list.options import RuleOptions


def fit_rule_list(training: TrainingSet, options: RuleOptions, rescalings: Mapping[str, Rescaling]) -> RuleList:
    totals = training.target.class_rows if training.class_totals is None else training.class_totals
    # Balanced totals differ only by rounding errors, so the row counts order those classes.
    class_ranks = np.lexsort((training.target.class_rows, (totals / totals.sum()).round(12))).argsort()
    cuts = fit_cuts(training, rescalings)
    rows = load_rows(training, cuts, class_ranks)
    rules, first_rules = list[Ints](), np.full(len(rows.labels), -1)
    for rule in induce_rules(rows, options):
        if (mask := rows.match_rule(rule) & (first_rules < 0)).any():
            first_rules[mask] = len(rules)
            rules.append(rule)
    class_rows, class_weights = np.zeros((2, len(rules) + 1, len(totals)))
    np.add.at(class_rows, (first_rules, rows.labels), rows.counts)
    np.add.at(class_weights, (first_rules, rows.labels), rows.weights)
    conditions = np.concatenate([np.empty((0, 4), np.int64), *rules])
    for index, feature in enumerate(training.features):
        if feature.levels is None:
            cuts[index] = _drop_unused_cuts(cuts[index], conditions, index)
    return RuleList(
        **training.get_model_fields(),
        options=options,
        cuts=tuple(cuts),
        conditions=conditions,
        rule_lengths=np.array(list(map(len, rules)), np.int64),
        class_rows=class_rows[:, class_ranks],
        class_weights=class_weights[:, class_ranks],
    )


def _drop_unused_cuts(cuts: pl.Series, conditions: Ints, feature: int) -> pl.Series:
    """The `cuts` that bound a condition on `feature`. Its bins in `conditions` are renumbered in place."""
    is_selected = conditions[:, FEATURE] == feature
    bins = conditions[is_selected, LOW : HIGH + 1]
    used = np.intersect1d(bins - [2, 1], np.arange(len(cuts)))
    conditions[is_selected, LOW : HIGH + 1] = np.searchsorted(used, bins - 1) + (bins > 0)
    return cuts.gather(used)
