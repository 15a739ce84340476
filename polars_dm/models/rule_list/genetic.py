"""The genetic search for one rule."""

import numpy as np

from polars_dm.core.arrays import Floats, Ints
from polars_dm.models.rule_list.bins import FEATURE
from polars_dm.models.rule_list.dataset import BinnedRows
from polars_dm.models.rule_list.kernels import INACTIVE, evolve_rule
from polars_dm.models.rule_list.options import RuleOptions

_MAX_GENES = 8
_MAX_SAMPLE_ROWS = 2_048
"""Of the rule's class, and again of the other classes."""

_WEIGHT_LEVELS = 2**16


def search_rule(
    rows: BinnedRows, positive_count: int, weights: Floats, options: RuleOptions, rng: np.random.Generator
) -> Ints:
    """The fittest rule on a sample of the rows with positive `weights`, its most precise conditions first."""
    samples, sample_weights, indices = [], [], np.flatnonzero(weights)
    for group in np.split(indices, [np.searchsorted(indices, positive_count)]):
        if not len(group):
            return np.empty((0, 4), np.int64)
        samples.append(rng.choice(group, min(len(group), _MAX_SAMPLE_ROWS), replace=False))
        sample_weights.append(weights[samples[-1]] * (len(group) / len(samples[-1])))
    sample, weights, positive_count = (
        rows.take_rows(np.concatenate(samples)),
        np.hstack(sample_weights),
        len(samples[0]),
    )
    features = np.column_stack([np.arange(len(rows.last_bins)), rows.last_bins, rows.is_ordered])
    features = features[np.ptp(sample.columns, axis=1) > 0]
    if not len(features):
        return np.empty((0, 4), np.int64)
    unit, size = weights.max() / _WEIGHT_LEVELS, options.population_size
    genomes = np.zeros((2, size, min(options.max_conditions or _MAX_GENES, _MAX_GENES), 4), np.int64)
    integer_weights, state = np.ceil(weights / unit).astype(np.int32), rng.integers(2**62, size=1)
    fitness, mask = np.empty((2, size)), np.empty(len(weights), np.uint8)
    result = evolve_rule(sample.columns, positive_count, integer_weights, unit, features, state, genomes, fitness, mask)
    rule = genomes[result, 0][genomes[result, 0, :, FEATURE] != INACTIVE]

    def compute_precision(condition: Ints) -> float:
        covered = weights * sample.match_rule(condition[None])
        return float(covered[:positive_count].sum() / covered.sum())

    # Pruning removes the last conditions first.
    return rule[np.argsort([-compute_precision(condition) for condition in rule], kind="stable")]
