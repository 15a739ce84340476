"""Stepwise feature selection by conditional independence tests.

A feature is tested for independence of the class within the groups that the selected features define. The
statistic is Pearson's, compared with its exact permutation mean, so many rare levels give no advantage. Groups
on many features would have one row each, so a feature must be significant in two coarser groupings:

- by the selected features most associated with it, as many as the row count supports, which detects a copy;
- by the leaves of a tree on all of them, which detects a feature that is redundant given their combination.

Rare classes have separate tests, in `rare_classes`, and the most significant test counts.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_dm.core.arrays import Ints
from polars_dm.core.parallel import parallel_map
from polars_dm.preprocess.reduction.rare_classes import group_rare_classes, measure_rare_dependence
from polars_dm.stats.association import (
    ConditionalChiSquared,
    compute_chi_squared_by_group,
    compute_conditional_chi_squared,
)

type Codes = NDArray[Any]

SIGNIFICANCE_LEVEL = 0.01
"""The family-wise probability of selecting an independent feature."""
MIN_EFFECT_SIZE = 0.001
"""Chi-squared per row in excess of its mean. With millions of rows, less would be significant but useless."""
MIN_ROWS_PER_CELL = 2
MIN_SPLIT_Z_SCORE = 3
"""The z-score that a feature needs within a leaf to split it."""
LARGE_GROUP_FRACTION = 1 / 8
"""A leaf with this fraction of the rows is always split, since features may matter only in interaction."""


class _Cells(NamedTuple):
    """A sparse three-way contingency table: each distinct combination of codes, with its count."""

    first: Ints
    second: Ints
    groups: Ints
    counts: Ints


def run_independence_tests(levels: Ints, classes: Ints, groups: Ints, counts: Ints) -> list[ConditionalChiSquared]:
    """The tests of a feature against the class: Pearson's for the common classes, then the rare classes'."""
    rare_groups = group_rare_classes(np.bincount(classes, counts).astype(np.float64))[classes]
    is_common, cells = rare_groups < 0, _Cells(levels, classes, groups, counts)
    if is_common.all():
        return [compute_conditional_chi_squared(*cells)]
    pearson = compute_conditional_chi_squared(*(values[is_common] for values in cells))
    # A balanced sample of twice the rare rows would have about the same power.
    row_count, rare_tests = 2.0 * counts[~is_common].sum(), measure_rare_dependence(levels, rare_groups, groups, counts)
    return [pearson, *(ConditionalChiSquared(*test, row_count) for test in rare_tests)]


def densify_codes(codes: Codes) -> Codes:
    """`codes` renumbered consecutively from 0, preserving order, in the smallest dtype."""
    if codes.max() > 4 * len(codes):
        codes = np.unique(codes, return_inverse=True)[1]
    is_used = np.bincount(codes) > 0
    return (np.cumsum(is_used) - 1).astype(np.min_scalar_type(is_used.sum())).take(codes)


class StepwiseSearch:
    """Selects feature indices. `features` and `classes` are dense codes; `advance` reports progress."""

    def __init__(self, features: Sequence[Codes], classes: Codes, advance: Callable[[float], object]) -> None:
        self._codes = [*features, classes]
        self._level_counts = [int(codes.max()) + 1 for codes in self._codes]
        self._features, self._target, self._row_count = range(len(features)), len(features), len(classes)
        self._critical_z = NormalDist().inv_cdf(1 - SIGNIFICANCE_LEVEL / len(features))
        self._advance = advance
        self._tests: dict[tuple[int, ...], ConditionalChiSquared] = {}
        self._associations: dict[tuple[int, int], float] = {}
        self._tree: list[tuple[int, Codes]] = []

    def select_forward(self, k: int | None, initial: Sequence[int] = ()) -> list[int]:
        selected = list(initial)
        while len(selected) < min(k or math.inf, len(self._features)):
            best, is_relevant = self._find_best(selected)
            if not is_relevant and selected and k is None:
                break
            selected.append(best)
        return selected

    def select_backward(self, k: int | None) -> list[int]:
        selected = self._eliminate_by_tree(self._eliminate_weakest(list(self._features), k or 1), k or 1)
        return self._eliminate_weakest(selected, k or 1, keep_relevant=k is None)

    def select_combined(self, k: int | None) -> list[int]:
        selected: list[int] = []
        visited = set()
        while len(selected) < min(k or math.inf, len(self._features)) and frozenset(selected) not in visited:
            visited.add(frozenset(selected))
            best, is_relevant = self._find_best(selected)
            if is_relevant or not selected:
                selected = self._eliminate_weakest([*selected, best], 1)
        return selected if k is None else self.select_forward(k, selected)

    def _eliminate_weakest(self, selected: list[int], min_count: int, keep_relevant: bool = True) -> list[int]:
        """Repeatedly remove the feature that adds least to those associated with it."""
        while len(selected) > min_count:
            tests = self._test_features(selected, partial(self._test_given_features, selected))
            worst = min(sorted(tests, reverse=True), key=lambda feature: self._rank_test(tests[feature]))
            if keep_relevant and self._is_relevant(tests[worst]):
                break
            selected.remove(worst)
        return selected

    def _eliminate_by_tree(self, selected: list[int], min_count: int) -> list[int]:
        """Remove, weakest first, each feature that adds nothing to a tree on the others."""
        pending, selected = list(selected), []
        while pending:
            tests = self._test_features(pending, partial(self._test_given, [self._assign_leaves(selected)]))
            selected.append(max(tests, key=lambda feature: self._rank_test(tests[feature])))
            pending.remove(selected[-1])
        for feature in selected[::-1]:
            self._advance(1)
            others = [other for other in selected if other != feature]
            if len(others) < min_count:
                break
            if not self._is_relevant(self._test_given([self._assign_leaves(others)], feature)):
                selected = others
        return selected

    def _find_best(self, selected: Sequence[int]) -> tuple[int, bool]:
        """The best feature to add to `selected`, and whether it is relevant."""
        leaves = self._assign_leaves(selected)

        def run_weaker_test(feature: int) -> ConditionalChiSquared:
            test = self._test_given_features(selected, feature)
            if selected and self._is_relevant(test):
                return min(test, self._test_given([leaves], feature), key=self._rank_test)
            return test

        tests = self._test_features([i for i in self._features if i not in selected], run_weaker_test)
        best = max(tests, key=lambda feature: self._rank_test(tests[feature]))
        return best, self._is_relevant(tests[best])

    def _assign_leaves(self, features: Sequence[int]) -> Codes:
        """Each row's leaf in a tree with one depth per feature. The previous tree's prefix is reused."""
        matches = (old == new for (old, _), new in zip(self._tree, features, strict=False))
        del self._tree[sum(takewhile(bool, matches)) :]
        leaves = self._tree[-1][1] if self._tree else np.zeros(self._row_count, np.uint8)
        for feature in features[len(self._tree) :]:
            cells = self._count_cells(feature, self._target, [leaves])
            sizes, statistics, dofs = compute_chi_squared_by_group(*cells)
            is_significant = np.sqrt(2 * statistics) - np.sqrt(2 * dofs) > MIN_SPLIT_Z_SCORE
            is_split = is_significant | (sizes >= LARGE_GROUP_FRACTION * self._row_count)
            branches = self._codes[feature] * is_split.take(leaves)
            leaves = densify_codes(leaves.astype(np.int64) * self._level_counts[feature] + branches)
            self._tree.append((feature, leaves))
        return leaves

    def _rank_test(self, test: ConditionalChiSquared) -> tuple[bool, bool, float]:
        # A constant or a copy has no degrees of freedom, and ranks below a feature that is insignificant.
        return self._is_relevant(test), test.dof > 0, test.z_score

    def _is_relevant(self, test: ConditionalChiSquared) -> bool:
        return test.z_score > self._critical_z and test.statistic - test.dof >= MIN_EFFECT_SIZE * test.row_count

    def _test_features[T](self, features: Sequence[int], run_test: Callable[[int], T]) -> dict[int, T]:
        self._advance(1)
        # NumPy holds the GIL for much of a small count.
        map_features = parallel_map if self._row_count > 100_000 else map
        return dict(zip(features, map_features(run_test, features), strict=True))

    def _test_given_features(self, selected: Sequence[int], feature: int) -> ConditionalChiSquared:
        given = self._select_conditioning_set(feature, [other for other in selected if other != feature])
        if (key := (feature, *sorted(given))) not in self._tests:
            self._tests[key] = self._test_given([self._codes[other] for other in given], feature)
        return self._tests[key]

    def _test_given(self, given: Sequence[Codes], feature: int) -> ConditionalChiSquared:
        tests = run_independence_tests(*self._count_cells(feature, self._target, given))
        return max(tests, key=self._rank_test)

    def _select_conditioning_set(self, feature: int, others: list[int]) -> list[int]:
        level_counts, measure = self._level_counts, partial(self._measure_association, feature)
        max_group_count = self._row_count / MIN_ROWS_PER_CELL / level_counts[feature]
        if math.prod(level_counts[other] for other in others) <= max_group_count:
            return others
        given: list[int] = []
        for other in sorted(others, key=lambda other: (-measure(other), other)):
            # The most associated feature may exceed the limit, or a copy would appear relevant.
            is_exempt = not given and (level_counts[other] <= self._row_count / 4 or measure(other) > self._critical_z)
            if is_exempt or level_counts[other] <= max_group_count:
                given.append(other)
                max_group_count /= level_counts[other]
        return given

    def _measure_association(self, feature: int, other: int) -> float:
        """The larger z-score of two features' association, marginal (copies) or within classes (interactions)."""
        pair = min(feature, other), max(feature, other)
        if pair not in self._associations:
            cells, width = self._count_cells(*pair, [self._codes[self._target]]), self._level_counts[pair[1]]
            keys, inverse = np.unique(cells.first * width + cells.second, return_inverse=True)
            counts = np.bincount(inverse, cells.counts).astype(np.int64)
            tables = cells, (*np.divmod(keys, width), np.zeros_like(keys), counts)
            self._associations[pair] = max(compute_conditional_chi_squared(*t).z_score for t in tables)
        return self._associations[pair]

    def _count_cells(self, first: int, second: int, given: Sequence[Codes]) -> _Cells:
        columns = [*given, self._codes[second], self._codes[first]]
        widths = [int(codes.max()) + 1 for codes in columns]
        size = math.prod(widths)
        keys = columns[0].astype(np.min_scalar_type(size))
        for codes, width in zip(columns[1:], widths[1:], strict=True):
            keys *= width
            keys += codes
        if size <= 4 * self._row_count:
            counts = np.bincount(keys)
            keys = np.flatnonzero(counts)
            counts = counts[keys]
        else:
            keys, counts = np.unique(keys, return_counts=True)
        quotients, first_codes = np.divmod(keys.astype(np.int64), self._level_counts[first])
        groups, second_codes = np.divmod(quotients, self._level_counts[second])
        return _Cells(first_codes, second_codes, groups, counts)
