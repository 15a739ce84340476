"""The `split_gains` report: each feature's best split at the root, or all of its candidates."""

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.models.tree.export.paths import PathConditions
from polars_dm.models.tree.options import TreeOptions
from polars_dm.models.tree.prediction.feature_encoding import EncodedSplits
from polars_dm.models.tree.training.backends import create_histogram_builder
from polars_dm.models.tree.training.candidate_splits import compute_gains, list_candidate_splits
from polars_dm.models.tree.training.dataset import BinnedDataset
from polars_dm.models.tree.training.histogram import ROOT, apply_splits, build_root
from polars_dm.models.tree.training.parameters import Dataset, GrowthParameters, Samples
from polars_dm.models.tree.training.samples import SampleStatistics
from polars_dm.models.tree.training.splitting import Splitter
from polars_dm.models.tree.training.thresholds import place_thresholds
from polars_dm.models.tree.training.tree_builder import SPLIT_INFO_FIELDS, TreeBuilder
from polars_dm.rules.formatting import format_condition, format_value
from polars_dm.stats import impurity

_CLASSIFICATION_METRICS = {
    "split_info": impurity.compute_split_information,
    "gain_ratio": impurity.compute_gain_ratio,
    "gini_decrease": impurity.compute_gini_decrease,
}
_REGRESSION_METRICS = {"split_info": lambda sums: impurity.compute_entropy(sums[..., 0])}


def compute_split_gains(dataset: Dataset, samples: Samples, options: TreeOptions, *, all_splits: bool) -> pl.DataFrame:
    builder = create_histogram_builder(dataset, samples, GrowthParameters.from_options(options))
    context, features = builder.context, dataset.bin_mapper.features
    (root, class_weights), histograms = build_root(builder), np.zeros((1, *context.histogram_shape))
    builder.accumulate_histograms(ROOT, root["value"].copy(), histograms)
    splitter = Splitter(builder, ROOT, root, histograms, ROOT)
    splitter.find_feature_splits([slice(index, index + 1) for index in range(len(features))])
    reports = []
    for index, feature in enumerate(features):
        test, sums = _describe_best_split(TreeBuilder(context, root, class_weights), splitter, index)
        is_categorical = bool(context.features["is_categorical"][index])
        if all_splits and test is not None and (not is_categorical or options.nominal_split == "one_vs_rest"):
            assert isinstance(dataset, BinnedDataset) and isinstance(samples, SampleStatistics)
            tests, thresholds, sums = list_candidate_splits(dataset, samples, index, is_categorical=is_categorical)
        else:
            tests, thresholds, sums = (
                pl.Series([test], dtype=pl.String),
                pl.Series([None], dtype=pl.Float64),
                sums[None],
            )
        columns: dict[str, object] = {"column": feature.name, "test": tests}
        if all_splits:
            columns["threshold"] = thresholds
        columns |= {"branches": np.full(len(tests), sums.shape[1]), "gain": compute_gains(context.target, sums)}
        metrics = _REGRESSION_METRICS if context.target.is_regression else _CLASSIFICATION_METRICS
        reports.append(pl.DataFrame(columns | {name: compute_metric(sums) for name, compute_metric in metrics.items()}))
    best_gains = np.array([report["gain"].max() for report in reports])
    scale = (best_gains.max() or 1.0) if context.target.is_regression else 1.0
    # Rounding keeps tied gains in column order.
    return pl.concat([reports[index] for index in np.argsort(-(best_gains / scale).round(10), stable=True)])


def _describe_best_split(stump: TreeBuilder, splitter: Splitter, feature_index: int) -> tuple[str | None, Floats]:
    """Apply the feature's best split to the root-only tree `stump`. Return its text and its branches' sums."""
    context, features = stump.context, stump.context.dataset.bin_mapper.features
    split_info, name, root = splitter.split_infos[0, feature_index], features[feature_index].name, stump.nodes.copy()
    if not split_info["branch_count"]:
        return None, np.zeros((1, 2))
    root["feature"] = feature_index
    for field in SPLIT_INFO_FIELDS:
        root[field] = split_info[field]
    result = apply_splits(splitter.builder, ROOT, root, splitter.split_values)
    stump.add_splits(ROOT, result, splitter.split_values)
    place_thresholds(stump)
    table = stump.to_node_table()
    if context.target.is_regression:
        weights = result.children["weight"]
        sums = np.stack([weights, weights * (result.children["value"] - root["value"])], axis=1)
    else:
        sums = np.zeros((len(table), context.class_count))
        sums[table.class_node, table.class_index] = table.class_weight
        sums = sums[1:]
    if context.features["is_categorical"][feature_index] and context.parameters.is_multiway:
        return f"{format_value(name)} by level", sums
    paths = PathConditions(EncodedSplits(table, features, uses_fractional_instances=False))
    return format_condition(paths.simplify_condition(paths.build_branch_conditions(0)[0])), sums
