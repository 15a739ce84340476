"""Matching, growing and evolving one rule. The first `positive_count` rows are those of its class."""

import math
from typing import Any

import numpy as np

from polars_dm.core.arrays import Floats, Ints
from polars_dm.core.jit import as_int, jit_helper, jit_inline, jit_kernel
from polars_dm.models.rule_list.bins import FEATURE, HIGH, LOW, MISSING_BIN, NEGATED

INACTIVE = -1
"""The feature of a gene that has no condition."""

_MIN_GAIN = 1e-9
_CONDITION_PENALTY_BITS = 2.0
_MAX_GENERATIONS, _MAX_STALLED_GENERATIONS = 50, 10


@jit_inline
def _hash_integer(value: int) -> int:
    """31 pseudorandom bits."""
    value = value * 0x2545F4914F6CDD1D
    value = (value ^ ((value >> 32) & 0xFFFFFFFF)) * 0x5851F42D4C957F2D
    return (value >> 32) & 0x7FFFFFFF


@jit_inline
def _is_match(value: Any, low: Any, high: Any, negated: int) -> Any:
    return ((low <= value) & (value <= high)) != ((negated != 0) & (value != MISSING_BIN))


@jit_helper
def _match_rows(columns: Any, rule: Ints, mask: Any) -> None:
    for row in range(len(mask)):
        mask[row] = 1
    for index in range(len(rule)):
        if rule[index, FEATURE] != INACTIVE:
            column = columns[rule[index, FEATURE]]
            low, high, negated = rule[index, LOW], rule[index, HIGH], rule[index, NEGATED]
            # 32-bit comparisons double the vector width.
            low, high = np.int32(low), np.int32(high)
            for row in range(len(mask)):
                mask[row] &= _is_match(np.int32(column[row]), low, high, negated)


@jit_kernel
def match_rows(columns: Any, rule: Ints, mask: Any) -> None:
    """Set the uint8 `mask` to whether each row of `columns`, of shape (features, rows), matches `rule`."""
    _match_rows(columns, rule, mask)


@jit_inline
def _count_pruning_rows(position: int, seed: int) -> int:
    """How many rows before `position` are held out, if one is drawn from each consecutive three."""
    return position // 3 + (position % 3 > _hash_integer(seed + position // 3) % 3)


@jit_kernel
def split_rows(is_available: Any, counts: Ints, weights: Floats, seed: int, growing: Floats, pruning: Floats) -> None:
    """Divide the `weights` of the available rows 2 to 1, stratified by their order. Other rows get 0."""
    position, previous = as_int(0), as_int(0)
    for row in range(len(counts)):
        position += counts[row] * is_available[row]
        current = _count_pruning_rows(position, seed)
        pruning[row] = weights[row] * ((current - previous) / counts[row])
        growing[row] = weights[row] * is_available[row] - pruning[row]
        previous = current


@jit_kernel
def sum_by_match_length(bins: Any, positive_count: int, weights: Floats, rule: Ints, totals: Floats) -> None:
    """Add each weight to `totals[the number of leading conditions that its row matches, is negative]`."""
    for row in range(len(weights)):
        if weights[row] > 0:
            length = as_int(0)
            while length < len(rule) and _is_match(
                as_int(bins[row, rule[length, FEATURE]]), rule[length, LOW], rule[length, HIGH], rule[length, NEGATED]
            ):
                length += 1
            totals[length, as_int(row >= positive_count)] += weights[row]


@jit_helper
def _compute_gain(positive: float, negative: float, baseline: float) -> float:
    """FOIL's information gain in bits, over a rule whose precision has the base-2 logarithm `baseline`."""
    precision = (positive + 1) / (positive + negative + 1)
    return positive * (math.log2(precision) - baseline)


@jit_inline
def _write_condition(condition: Ints, feature: int, low: int, high: int, negated: int) -> None:
    condition[FEATURE], condition[LOW], condition[HIGH], condition[NEGATED] = feature, low, high, negated


@jit_helper
def _find_condition(
    histogram: Floats, feature: int, is_ordered: bool, limits: tuple[float, float], best_gain: float, condition: Ints
) -> float:
    """Overwrite `condition` if one on `feature` exceeds `best_gain`, and return the larger gain.

    `limits` are the baseline of `_compute_gain` and the minimum positive weight.
    """
    (baseline, min_support), last = limits, len(histogram) - 1
    positive, negative, below_positive, below_negative, previous = 0.0, 0.0, 0.0, 0.0, as_int(0)
    for index in range(1, last + 1):
        positive += histogram[index, 0]
        negative += histogram[index, 1]
    for index in range(last + 1):
        if histogram[index, 0] + histogram[index, 1] == 0:
            continue
        # A threshold lies in the middle of the empty bins between two occupied ones.
        cut, is_range = (previous + index - 1) // 2, is_ordered and index != MISSING_BIN
        for side in range(2):
            if is_range:
                # Without a preceding bin, the upper side excludes only the missing values.
                covered, errors = below_positive, below_negative
                low, high = (cut + 1 if previous else 1, last) if side else (1, cut)
            elif side and (index == MISSING_BIN or last <= 2):
                continue
            else:
                covered, errors, low, high = histogram[index, 0], histogram[index, 1], index, index
            if side:
                covered, errors = positive - covered, negative - errors
            # The gain is at most that of a rule without errors, which needs no logarithm.
            if covered >= min_support and -covered * baseline > best_gain:
                gain = _compute_gain(covered, errors, baseline)
                if gain > best_gain:
                    best_gain = gain + _MIN_GAIN
                    _write_condition(condition, feature, low, high, 0 if is_range else side)
        if is_range:
            below_positive += histogram[index, 0]
            below_negative += histogram[index, 1]
            previous = index
    return best_gain


@jit_kernel
def grow_rule(
    bins: Any,
    positive_count: int,
    weights: Floats,
    offsets: Ints,
    is_ordered: Any,
    min_support: float,
    max_features: int,
    rule: Ints,
    length: int,
    rows: Ints,
    histogram: Floats,
    is_used: Any,
) -> int:
    """Extend the first `length` conditions of `rule` greedily, and return its new length.

    `rows` starts as those that match these conditions, and `is_used` as their features. `histogram` is a buffer
    of shape (bins, 2), in which `offsets` delimits each feature.
    """
    row_count, feature_count = len(rows), bins.shape[1]
    while length < len(rule):
        for index in range(len(histogram)):
            histogram[index, 0], histogram[index, 1] = 0.0, 0.0
        positive, total, used_count = 0.0, 0.0, as_int(0)
        for position in range(row_count):
            row = rows[position]
            weight, side = weights[row], np.uint64(row >= positive_count)
            positive += weight * (row < positive_count)
            total += weight
            for feature in range(feature_count):
                histogram[np.uint64(offsets[feature] + bins[row, feature]), side] += weight
        for feature in range(feature_count):
            used_count += is_used[feature]
        limits, gain, condition = (math.log2((positive + 1) / (total + 1)), min_support), _MIN_GAIN, rule[length]
        for feature in range(feature_count):
            if used_count < max_features or is_used[feature]:
                counts = histogram[offsets[feature] : offsets[feature + 1]]
                gain = _find_condition(counts, feature, is_ordered[feature], limits, gain, condition)
        if gain == _MIN_GAIN:
            break
        feature, low, high, negated = condition[FEATURE], condition[LOW], condition[HIGH], condition[NEGATED]
        is_used[feature], match_count = True, as_int(0)
        for position in range(row_count):
            row = rows[match_count] = rows[position]
            match_count += _is_match(as_int(bins[row, feature]), low, high, negated)
        length, row_count = length + 1, match_count
    return length


@jit_helper
def _draw_integer(state: Ints, stop: int) -> int:
    state[0] += 1
    return _hash_integer(state[0]) % stop


@jit_helper
def _draw_gene(columns: Any, row: int, features: Ints, state: Ints, gene: Ints) -> None:
    """Write a random condition that `row` satisfies. A row of `features` is (index, last bin, is ordered)."""
    choice = _draw_integer(state, len(features))
    feature, last = features[choice, 0], features[choice, 1]
    low = high = as_int(columns[feature, row])
    if features[choice, 2] and low != MISSING_BIN and last > 1:
        cut = 1 + _draw_integer(state, last - 1)
        low, high = (1, cut) if low <= cut else (cut + 1, last)
    _write_condition(gene, feature, low, high, as_int(0))


@jit_helper
def _sum_matches(mask: Any, weights: Any) -> int:
    total = as_int(0)
    for row in range(len(mask)):
        total += weights[row] * mask[row]
    return total


@jit_helper
def _select_parent(fitness: Floats, state: Ints) -> int:
    """The winner of a tournament of two."""
    first, second = _draw_integer(state, len(fitness)), _draw_integer(state, len(fitness))
    return first if fitness[first] >= fitness[second] else second


@jit_kernel
def evolve_rule(
    columns: Any,
    positive_count: int,
    weights: Any,
    unit: float,
    features: Ints,
    state: Ints,
    genomes: Ints,
    fitness: Floats,
    mask: Any,
) -> int:
    """Run a genetic search, which leaves its best rule in `genomes[result, 0]`.

    `genomes` has shape (2, population, genes, 4) and `fitness` (2, population), for alternate generations.
    `weights` are integer multiples of `unit`, whose sums vectorize. `state` holds the random seed.
    """
    size, gene_count = genomes.shape[1], genomes.shape[2]
    _match_rows(columns, genomes[0, 0, :0], mask)
    positive = unit * _sum_matches(mask[:positive_count], weights[:positive_count])
    baseline = math.log2((positive + 1) / (unit * _sum_matches(mask, weights) + 1))
    current, stalled_count, best_fitness = as_int(0), as_int(0), -math.inf
    for generation in range(_MAX_GENERATIONS):
        parents, parent_fitness, current = genomes[current], fitness[current], 1 - current
        children, best = genomes[current], as_int(0)
        for index in range(size):
            child, row = children[index], _draw_integer(state, positive_count)
            if generation == 0 or 4 * index >= 3 * size:
                # New random rules keep exploring where no single condition has any gain.
                length = 1 + _draw_integer(state, gene_count)
                for gene in range(gene_count):
                    _draw_gene(columns, row, features, state, child[gene])
                    if gene >= length:
                        child[gene, FEATURE] = INACTIVE
            else:
                # The first child is an unchanged copy of the best rule.
                first = _select_parent(parent_fitness, state) if index else 0
                second = _select_parent(parent_fitness, state) if index else 0
                for gene in range(gene_count):
                    source = parents[first if _draw_integer(state, as_int(2)) else second, gene]
                    _write_condition(child[gene], source[FEATURE], source[LOW], source[HIGH], source[NEGATED])
                mutation, gene = _draw_integer(state, as_int(4)), _draw_integer(state, gene_count)
                if index and mutation == 0:
                    child[gene, FEATURE] = INACTIVE
                elif index and mutation < 3:
                    _draw_gene(columns, row, features, state, child[gene])
            _match_rows(columns, child, mask)
            positive = unit * _sum_matches(mask[:positive_count], weights[:positive_count])
            negative = unit * _sum_matches(mask[positive_count:], weights[positive_count:])
            score = _compute_gain(positive, negative, baseline)
            for gene in range(gene_count):
                score -= _CONDITION_PENALTY_BITS * (child[gene, FEATURE] != INACTIVE)
            fitness[current, index] = score
            if score > fitness[current, best]:
                best = index
        for gene in range(gene_count):
            source = children[best, gene]
            _write_condition(children[0, gene], source[FEATURE], source[LOW], source[HIGH], source[NEGATED])
        fitness[current, 0] = fitness[current, best]
        stalled_count = 0 if fitness[current, 0] > best_fitness else stalled_count + 1
        best_fitness = fitness[current, 0]
        if stalled_count == _MAX_STALLED_GENERATIONS:
            break
    return current
