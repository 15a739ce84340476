"""Filling the kernel cache ahead of time."""

from collections.abc import Callable

import numpy as np
import polars as pl

from polars_dm.api.namespaces import dm
from polars_dm.api.recipe import Recipe
lazy from polars_dm.core.jit.interpreter import disable_interpreter

_NUMBERS = ["x", "z"]
_FEATURES = ["x", "z", "level"]


def _predict(frame: pl.DataFrame, recipe: Recipe, *, contributions: bool = False) -> pl.DataFrame:
    return dm(frame).predict(recipe.fit(frame), contributions=contributions)


WORKLOADS: dict[str, Callable[[pl.DataFrame], object]] = {
    "tree": lambda frame: _predict(frame, Recipe().tree_fit("y", _FEATURES), contributions=True),
    "tree by histograms": lambda frame: dm(frame.lazy()).tree_fit("y", _FEATURES, max_depth=3, memory_limit=2**16),
    "large tree": lambda frame: dm(pl.concat([frame] * 60, rechunk=True)).tree_fit("y", max_depth=1),
    "tree with buckets": lambda frame: dm(frame).tree_fit("y", _FEATURES, max_depth=2, continuous_split="cluster"),
    "split gains": lambda frame: dm(frame).split_gains("y", _FEATURES),
    "cross-validation": lambda frame: dm(frame).cross_validate(Recipe().tree_fit("y", _FEATURES), folds=2),
    "boosting": lambda frame: _predict(frame, Recipe().boosting_fit("y", _FEATURES, n_trees=2), contributions=True),
    "boosting in passes, with frequencies": lambda frame: dm(frame.lazy().with_columns(count=2)).boosting_fit(
        "y", _FEATURES, n_trees=2, frequency="count", memory_limit=2**16
    ),
    "forest": lambda frame: _predict(frame, Recipe().forest_fit("y", _FEATURES, n_trees=2), contributions=True),
    "forest of 64 leaves": lambda frame: _predict(
        frame, Recipe().forest_fit("y", _FEATURES, n_trees=2, max_depth=6, min_leaf=1)
    ),
    "knn by brute force": lambda frame: _predict(frame.head(100), Recipe().knn_fit("y", _NUMBERS)),
    "knn": lambda frame: _predict(frame, Recipe().knn_fit("y", _FEATURES)),
    "rule list": lambda frame: dm(frame).rules_fit("y", _FEATURES, algorithm="genetic", max_rules=1),
    "Bayesian network": lambda frame: dm(frame).bayes_network_fit("y"),
    "mlp": lambda frame: _predict(frame, Recipe().mlp_fit("y", _FEATURES, max_epochs=1)),
    "k-means": lambda frame: _predict(frame, Recipe().kmeans_fit(_NUMBERS, 2)),
    "optimal bins": lambda frame: dm(frame).bin_optimal("x", 3),
    "itemsets": lambda frame: dm(frame).mine_itemsets(["level", "y"], min_count=2, kind="closed"),
    "rules with a consequent": lambda frame: dm(frame).mine_association_rules(["level", "y"], consequent="y=true"),
    "association rules": lambda frame: dm(frame).mine_association_rules(["level", "y"]),
    "sequences": lambda frame: dm(frame).mine_sequences("y", "level", "x", min_count=2, max_length=2, kind="closed"),
    "changes": lambda frame: dm(frame).detect_changes("x"),
    "changes in several columns": lambda frame: dm(frame).detect_changes(_NUMBERS, n_changes=2),
    "deviations": lambda frame: dm(frame).detect_deviations("x"),
}
"""Calls on `make_workload_frame` that together reach every kernel. A feature with kernels adds a line."""


def make_workload_frame(row_count: int) -> pl.DataFrame:
    x, z, noise = np.random.default_rng(0).normal(size=(3, row_count))
    levels = [f"level {index % 4}" for index in range(row_count)]
    return pl.DataFrame({"x": x, "z": z, "level": levels, "y": x + noise > 0})


def compile_kernels() -> None:
    """Compile the Numba kernels of all models and steps into the disk cache, so that no later call waits for them.

    Run it in an image build: `python -c "import polars_dm; polars_dm.compile_kernels()"`. The cache is in
    `NUMBA_CACHE_DIR` if that is set, and otherwise in the installed package. It may be read-only afterwards, and
    is valid for the same CPU model and the same versions of Python, Numba and this package.

    Examples
    --------
    >>> pdm.compile_kernels()
    """
    disable_interpreter()
    frame = make_workload_frame(2_000)
    for run_workload in WORKLOADS.values():
        run_workload(frame)
