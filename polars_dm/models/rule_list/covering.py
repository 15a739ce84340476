"""RIPPER's covering loop and optimization passes (Cohen, "Fast Effective Rule Induction", 1995)."""

import numpy as np

from polars_dm.core.arrays import Floats, Ints, compute_offsets
from polars_dm.models.rule_list.bins import FEATURE
from polars_dm.models.rule_list.dataset import BinnedRows, Mask
from polars_dm.models.rule_list.description_length import compute_error_bits, compute_rule_bits
from polars_dm.models.rule_list.genetic import search_rule
from polars_dm.models.rule_list.kernels import grow_rule, split_rows, sum_by_match_length
from polars_dm.models.rule_list.options import RuleOptions

MAX_RULE_LENGTH = 64

_MAX_EXCESS_BITS = 64
_EMPTY_RULE = np.empty((0, 4), np.int64)


class ClassRuleSet:
    """Learns the rules that separate the first `positive_count` of `rows` from the others."""

    def __init__(
        self,
        rows: BinnedRows,
        positive_count: int,
        candidate_count: int,
        options: RuleOptions,
        rng: np.random.Generator,
    ) -> None:
        self._rows, self._positive_count, self._candidate_count = rows, positive_count, candidate_count
        self._options, self._rng = options, rng
        self._offsets = compute_offsets(rows.last_bins + 1)
        self._histogram = np.empty((self._offsets[-1], 2))
        self._positive, self._negative = self._sum_weights(np.ones(len(rows.labels), bool))
        self.rules: list[Ints] = []
        self.match_counts = np.zeros(len(rows.labels), np.int32)
        """For each row, the number of `rules` that it matches."""

    def fit_rules(self) -> None:
        self._add_rules()
        for _ in range(self._options.optimization_passes):
            self._optimize_rules()
            self._add_rules()
            self._delete_rules()
        if not self._options.optimization_passes:
            self._delete_rules()

    def _sum_weights(self, mask: Mask) -> tuple[float, float]:
        """The positive and the negative weight in `mask`."""
        weights = self._rows.weights * mask
        return float(weights[: self._positive_count].sum()), float(weights[self._positive_count :].sum())

    def _compute_bits(self, rule: Ints | None, is_covered: Mask) -> float:
        """The description length of `rule` and of the errors of a rule set that covers `is_covered`."""
        positive, negative = self._sum_weights(is_covered)
        total, covered = self._positive + self._negative, positive + negative
        bits = compute_error_bits(covered, total - covered, negative, self._positive - positive, self._positive / total)
        return bits + (0 if rule is None else compute_rule_bits(len(rule), self._candidate_count))

    def _is_accurate(self, mask: Mask) -> bool:
        positive, negative = self._sum_weights(mask)
        return positive > negative

    def _split_rows(self, is_available: Mask) -> tuple[Floats, Floats]:
        """Each row's weight in a new growing set and pruning set."""
        growing, pruning, seed = np.empty(len(is_available)), np.empty(len(is_available)), self._rng.integers(2**62)
        split_rows(is_available, self._rows.counts, self._rows.weights, int(seed), growing, pruning)
        return growing, pruning

    def _extend_rule(self, prefix: Ints, weights: Floats) -> Ints:
        rows, options = self._rows, self._options
        rule, is_used = np.empty((MAX_RULE_LENGTH, 4), np.int64), np.zeros(len(rows.last_bins), bool)
        rule[: len(prefix)], is_used[prefix[:, FEATURE]] = prefix, True
        length = grow_rule(
            rows.bins,
            self._positive_count,
            weights,
            self._offsets,
            rows.is_ordered,
            float(options.min_support),
            int(min(options.max_conditions or MAX_RULE_LENGTH, MAX_RULE_LENGTH)),
            rule,
            len(prefix),
            np.flatnonzero(rows.match_rule(prefix) & (weights > 0)),
            self._histogram,
            is_used,
        )
        return rule[:length]

    def _grow_rule(self, weights: Floats) -> Ints:
        if self._options.algorithm == "ripper":
            return self._extend_rule(_EMPTY_RULE, weights)
        evolved = search_rule(self._rows, self._positive_count, weights, self._options, self._rng)
        return self._extend_rule(evolved, weights)

    def _prune_rule(self, rule: Ints, weights: Floats, *, by_accuracy: bool) -> Ints:
        """The shortest prefix with the best precision or accuracy on `weights`; `rule` if none beats the default."""
        totals = np.zeros((len(rule) + 1, 2))
        sum_by_match_length(self._rows.bins, self._positive_count, weights, rule, totals)
        positive, negative = np.cumsum(totals[::-1], axis=0)[::-1].T
        scores = np.append(0, (positive - negative)[1:]) if by_accuracy else (positive + 1) / (positive + negative + 2)
        return rule[: int(scores.round(9).argmax()) or len(rule)]

    def _add_rules(self) -> None:
        """Cover the remaining positive rows, until a rule is inaccurate or the description length grows too much."""
        is_covered = self.match_counts > 0
        min_bits, rule_bits = self._compute_bits(None, is_covered), 0.0
        while not is_covered[: self._positive_count].all() and len(self.rules) != self._options.max_rules:
            growing, pruning = self._split_rows(~is_covered)
            rule = self._prune_rule(self._grow_rule(growing), pruning, by_accuracy=False)
            mask = self._rows.match_rule(rule)
            rule_bits += compute_rule_bits(len(rule), self._candidate_count)
            bits = rule_bits + self._compute_bits(None, is_covered | mask)
            if not len(rule) or bits > min_bits + _MAX_EXCESS_BITS or not self._is_accurate(mask & ~is_covered):
                return
            self.rules.append(rule)
            self.match_counts += mask
            is_covered, min_bits = is_covered | mask, min(min_bits, bits)

    def _optimize_rules(self) -> None:
        """Exchange each rule for a new or an extended one, if that shortens the description of the whole set."""
        is_available = np.ones(len(self.match_counts), bool)
        for index, rule in enumerate(self.rules):
            mask = self._rows.match_rule(rule)
            self.match_counts -= mask
            matches_other = self.match_counts > 0
            best_bits = self._compute_bits(rule, matches_other | mask)
            growing, pruning = self._split_rows(is_available)
            pruning *= ~matches_other
            for grown in (self._extend_rule(rule, growing), self._grow_rule(growing)):
                variant = self._prune_rule(grown, pruning, by_accuracy=True)
                variant_mask = self._rows.match_rule(variant)
                if len(variant) and (bits := self._compute_bits(variant, matches_other | variant_mask)) < best_bits:
                    self.rules[index], mask, best_bits = variant, variant_mask, bits
            self.match_counts += mask
            is_available &= ~mask

    def _delete_rules(self) -> None:
        """From the last rule to the first, delete those that lengthen the description or add errors."""
        for index, rule in reversed(list(enumerate(self.rules))):
            mask = self._rows.match_rule(rule)
            matches_other = self.match_counts > mask
            saves_bits = self._compute_bits(rule, matches_other | mask) < self._compute_bits(None, matches_other)
            if not (saves_bits and self._is_accurate(mask & ~matches_other)):
                del self.rules[index]
                self.match_counts -= mask


def _count_candidates(rows: BinnedRows) -> int:
    """The number of possible conditions: two for each occupied bin of an ordered feature, and one for a level."""
    occupied = np.array([np.count_nonzero(np.bincount(column)) for column in rows.columns])
    return int((occupied * (occupied > 1)) @ (1 + rows.is_ordered))


def induce_rules(rows: BinnedRows, options: RuleOptions) -> list[Ints]:
    """The rules of each class but the largest, from the smallest class on."""
    rng, candidate_count, remaining = np.random.default_rng(options.seed % 2**64), _count_candidates(rows), rows
    rules, labels, default_label = [], [], int(rows.labels[-1])
    for label in range(default_label):
        if positive_count := int(np.searchsorted(remaining.labels, label, "right")):
            rule_set = ClassRuleSet(remaining, positive_count, candidate_count, options, rng)
            rule_set.fit_rules()
            rules += rule_set.rules
            labels += [label] * len(rule_set.rules)
            remaining = remaining.take_rows(np.flatnonzero((rule_set.match_counts == 0) & (remaining.labels != label)))
    if options.max_rules is None or len(rules) <= options.max_rules:
        return rules
    return [rules[index] for index in _select_rules(rows, rules, np.array([*labels, default_label]), options.max_rules)]


def _select_rules(rows: BinnedRows, rules: list[Ints], labels: Ints, max_rules: int) -> list[int]:
    """The ascending indices of up to `max_rules` rules, chosen greedily for accuracy across all classes.

    `labels` has the class of each rule, and then of the default.
    """
    matches = [np.flatnonzero(rows.match_rule(rule)) for rule in rules]
    match_rules, match_rows = np.repeat(np.arange(len(rules)), list(map(len, matches))), np.concatenate(matches)
    match_labels, weights = rows.labels[match_rows], rows.weights[match_rows]
    first_rules, selected = np.full(len(rows.labels), len(rules)), []
    for _ in range(max_rules):
        current = first_rules[match_rows]
        changes = (labels[match_rules] == match_labels).astype(np.int8) - (labels[current] == match_labels)
        gains = np.bincount(match_rules, weights * changes * (match_rules < current), len(rules))
        if gains[best := int(gains.argmax())] <= 0:
            break
        selected.append(best)
        first_rules[matches[best]] = np.minimum(first_rules[matches[best]], best)
    return sorted(selected)
