"""Fitting a single tree: load the data, grow, prune and assemble the model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from polars_dm.core.arrays import TIE_TOLERANCE
from polars_dm.core.errors import DataError
from polars_dm.core.progress import show_progress
from polars_dm.core.source import Source
from polars_dm.models.tree.kernels.dtypes import Array, Record
from polars_dm.models.tree.model import Tree
from polars_dm.models.tree.options import TreeOptions
from polars_dm.models.tree.training import log_loss, pruning
from polars_dm.models.tree.training.backends import create_histogram_builder
from polars_dm.models.tree.training.grower import grow_tree
from polars_dm.models.tree.training.loader import Loader
from polars_dm.models.tree.training.parameters import Dataset, GrowthParameters, Samples
from polars_dm.models.tree.training.routing import compute_validation_errors
from polars_dm.models.tree.training.subtree_raising import SubtreeRaisingPruner
from polars_dm.models.tree.training.thresholds import rekey_splits_by_rank
from polars_dm.models.tree.training.tree_builder import TreeBuilder

ALPHA_FOLD_COUNT = 5
ALPHA_CANDIDATE_COUNT = 48


class TreeTrainer:
    def __init__(
        self,
        dataset: Dataset,
        samples: Samples,
        options: TreeOptions,
        grow_tree: Callable[..., TreeBuilder] = grow_tree,
    ) -> None:
        self.dataset, self.samples, self.options, self.grow_tree = dataset, samples, options, grow_tree
        self.parameters = GrowthParameters.from_options(options)
        self.estimate_errors = partial(
            pruning.estimate_errors, confidence=options.confidence, is_regression=samples.target.is_regression
        )

    def fit_tree(self) -> Tree:
        """Fit with any `prune` option except "reduced_error"."""
        tree, prune, alpha = self._grow_tree(self.samples), self.options.prune, self.options.alpha
        if prune == "log_loss":
            log_loss.prune_by_log_loss(tree)
        elif prune == "pessimistic":
            self._prune_pessimistically(tree)
        elif prune == "cost_complexity":
            alpha = self._select_alpha(tree) if alpha is None else alpha
            pruning.prune_by_cost_complexity(tree, alpha)
        self._apply_max_leaves(tree)
        return self._build_model(tree, alpha=alpha)

    def fit_reduced_error_tree(self, validation: float | Source, loader: Loader[Any, Any]) -> Tree:
        """Prune on a `validation` source, or on that fraction of the training rows."""
        unseen_class_weight = 0.0
        if isinstance(validation, Source):
            tree = self._grow_tree(self.samples)
            encoding = (self.dataset.bin_mapper, self.samples.target, rekey_splits_by_rank(tree))
            with loader.load_validation_set(validation, *encoding) as (dataset, samples):
                builder = create_histogram_builder(dataset, samples, self.parameters)
                errors, root = compute_validation_errors(tree, builder)
            # Rows of an unseen class have no samples, and are errors at every node.
            unseen_class_count = samples.row_offsets[-1] - root["row_count"]
            unseen_class_weight = unseen_class_count * root["weight"] / max(root["row_count"], 1)
        else:
            tree, errors, root = self._validate_on_fold(0, validation)
        if not root["weight"] or not tree.nodes["weight"][0]:
            raise DataError(
                f"{self.dataset.operation}: no row is left for {'training' if root['weight'] else 'validation'}. "
                "Provide more rows with a target, or change validation=."
            )
        pruning.prune_by_cost(tree, errors)
        self._apply_max_leaves(tree)
        total_errors = pruning.sum_over_leaves(tree, errors)[0] + unseen_class_weight
        return self._build_model(tree, validation_error=float(total_errors / (root["weight"] + unseen_class_weight)))

    def _grow_tree(self, samples: Samples) -> TreeBuilder:
        with show_progress(self.dataset.operation, self.dataset.bin_mapper.row_count, " rows") as report_progress:
            tree = self.grow_tree(self.dataset, samples, self.parameters, report_progress)
        if self.options.policies.collapses_subtrees:
            pruning.collapse_subtrees(tree)
        return tree

    def _validate_on_fold(self, low: float, high: float) -> tuple[TreeBuilder, Array, Record]:
        """Grow a tree on the rows outside a fold, and return it with `compute_validation_errors` of the fold."""
        select_fold = partial(self.samples.select_fold, low, high, self.options.seed)
        tree = self._grow_tree(select_fold(invert=True))
        builder = create_histogram_builder(self.dataset, select_fold(), self.parameters)
        return tree, *compute_validation_errors(tree, builder)

    def _prune_pessimistically(self, tree: TreeBuilder) -> None:
        margin = 0.0 if self.options.task == "regress" else pruning.PRUNING_ERROR_MARGIN
        if self.options.subtree_raising:
            builder = create_histogram_builder(self.dataset, self.samples, self.parameters)
            SubtreeRaisingPruner(tree, self.estimate_errors, margin).prune_tree(builder)
        else:
            pruning.prune_by_cost(tree, self.estimate_errors(tree.nodes), margin)
        if fraction := self.options.policies.leaf_penalty_fraction:
            # Confidence limits apply to each leaf separately, so among very many leaves some pass by chance.
            leaf_penalty = fraction * pruning.sum_over_leaves(tree, tree.nodes["errors"])[0]
            costs = self.estimate_errors(tree.nodes) + leaf_penalty * (tree.nodes["weight"] > 0)
            pruning.prune_by_cost(tree, costs, margin)

    def _select_alpha(self, tree: TreeBuilder) -> float:
        """The largest complexity penalty with the minimum cross-validated error."""
        nodes, (max_alpha, weight) = tree.nodes, tree.nodes[["impurity", "weight"]][0]
        if not nodes["branch_count"][0]:
            return 0.0
        min_alpha = max(nodes["gain"][nodes["branch_count"] > 0].min() / weight / 4, max_alpha / weight / 100)
        alphas = np.append(np.geomspace(max_alpha, min(min_alpha, max_alpha), ALPHA_CANDIDATE_COUNT), 0.0)
        errors = np.zeros(len(alphas))
        for fold in range(ALPHA_FOLD_COUNT):
            fold_tree, node_errors, _ = self._validate_on_fold(fold / ALPHA_FOLD_COUNT, (fold + 1) / ALPHA_FOLD_COUNT)
            if not fold_tree.nodes["weight"][0]:
                continue
            # The subtrees for increasing alphas are nested, so one tree serves them all.
            for index in reversed(range(len(alphas))):
                pruning.prune_by_cost_complexity(fold_tree, alphas[index])
                errors[index] += pruning.sum_over_leaves(fold_tree, node_errors)[0]
        return float(alphas[np.argmax(errors <= errors.min() * (1 + TIE_TOLERANCE))])

    def _apply_max_leaves(self, tree: TreeBuilder) -> None:
        max_leaves, prune = self.options.max_leaves, self.options.prune
        if max_leaves is None or self.parameters.max_leaves is not None:
            return
        if prune is None:
            tree.make_leaves(~pruning.select_best_first_splits(tree, max_leaves))
        else:
            costs = log_loss.compute_losses(tree) if prune == "log_loss" else tree.nodes["errors"]
            pruning.prune_to_max_leaves(tree, costs, max_leaves)

    def _build_model(
        self, tree: TreeBuilder, alpha: float | None = None, validation_error: float | None = None
    ) -> Tree:
        options, bin_mapper, estimated_error = self.options, self.dataset.bin_mapper, None
        if options.prune == "pessimistic":
            total_errors = pruning.sum_over_leaves(tree, self.estimate_errors(tree.nodes))[0]
            estimated_error = float(total_errors / tree.nodes["weight"][0])
        table = tree.to_node_table()
        if options.prune == "log_loss" and not options.uses_fractional_instances:
            table = log_loss.shrink_estimates(table, tree.context)
        used_features = set(table.used_features)
        inputs = tuple(
            feature if index in used_features or feature.field.kind != "nominal" else feature.drop_excess_levels()
            for index, feature in enumerate(bin_mapper.features)
        )
        return Tree(
            inputs=inputs,
            output=self.samples.target.description,
            n_rows=bin_mapper.row_count,
            table=table,
            options=options,
            class_weights=self.samples.target.class_weights,
            estimated_error=estimated_error,
            validation_error=validation_error,
            alpha=alpha,
        )
