"""Growing one tree for several fits that differ only in `max_depth` or in pruning."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from polars_dm.models.tree.options import TreeOptions
from polars_dm.models.tree.training.grower import grow_tree
from polars_dm.models.tree.training.parameters import Dataset, GrowthParameters, Samples
from polars_dm.models.tree.training.tree_builder import TreeBuilder


class SharedGrower:
    """`grow_tree` for the fits of `options` on `samples`. A greedy tree is a truncation of any deeper one."""

    def __init__(self, samples: Samples, options: Iterable[TreeOptions]) -> None:
        self._samples = samples
        self._pending_depths: dict[GrowthParameters, list[float]] = {}
        self._trees: dict[GrowthParameters, TreeBuilder] = {}
        for parameters in (GrowthParameters.from_options(item) for item in options if item.prune != "reduced_error"):
            self._pending_depths.setdefault(_build_key(parameters), []).append(parameters.max_depth)

    def grow_tree(
        self,
        dataset: Dataset,
        samples: Samples,
        parameters: GrowthParameters,
        report_progress: Callable[[float], object],
    ) -> TreeBuilder:
        key = _build_key(parameters)
        depths = self._pending_depths.get(key, [])
        if samples is not self._samples or parameters.max_depth not in depths:
            return grow_tree(dataset, samples, parameters, report_progress)
        if key not in self._trees:
            self._trees[key] = grow_tree(dataset, samples, replace(parameters, max_depth=max(depths)), report_progress)
        depths.remove(parameters.max_depth)
        tree = self._trees[key].copy() if depths else self._trees.pop(key)
        if tree.context.parameters != parameters:
            tree.context = replace(tree.context, parameters=parameters)
            tree.make_leaves(tree.nodes["depth"] >= parameters.max_depth)
        return tree


def _build_key(parameters: GrowthParameters) -> GrowthParameters:
    """Best-first growth selects other splits under a depth limit, so there the limit is part of the key."""
    return parameters if parameters.max_leaves is not None else replace(parameters, max_depth=0)
