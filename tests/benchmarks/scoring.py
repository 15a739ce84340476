"""Tree prediction, against scikit-learn's `predict` with a tree of the same size."""

import numpy as np
import polars as pl

import polars_dm as pdm
from tests.benchmarks.harness import Case

_FEATURE_COUNT = 20


def _make_data(row_count, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, _FEATURE_COUNT))
    signal = x @ np.linspace(1, 0.1, _FEATURE_COUNT) + x[:, 0] * x[:, 1] + rng.normal(size=row_count)
    return x.astype(np.float32), np.digitize(signal, [-1, 1])


def _make_cases(node_count, target_speedup):
    from sklearn.tree import DecisionTreeClassifier

    x, y = _make_data(max(20_000, 3 * node_count), 0)
    leaf_count = (node_count + 1) // 2
    baseline = DecisionTreeClassifier(max_leaf_nodes=leaf_count, random_state=0).fit(x, y)
    train = pl.DataFrame(x.astype(np.float64)).with_columns(y=y)
    pipeline = pdm.Recipe().tree_fit("y", algorithm="cart", max_leaves=leaf_count).fit(train)
    tree, expression = pipeline.model, pipeline.model.expr()
    for row_count in (1_000, 2_000_000):
        matrix = _make_data(row_count, 1)[0]
        frame = pl.DataFrame(matrix.astype(np.float64))
        yield Case(
            f"predict, {tree.n_nodes:,} nodes, {row_count:,} x {_FEATURE_COUNT}",
            {
                "DataFrame": lambda frame=frame: frame.dm.predict(tree),
                "expression": lambda frame=frame: frame.lazy().select(expression).collect(),
                "Pipeline": lambda frame=frame: frame.lazy().dm.predict(pipeline).collect(),
            },
            {"scikit-learn": lambda matrix=matrix: baseline.predict(matrix)},
            {"scikit-learn": target_speedup} if row_count > 1_000 else {},
        )


def bench_small_tree():
    yield from _make_cases(31, 3)


def bench_medium_tree():
    yield from _make_cases(255, 3)


def bench_large_tree():
    yield from _make_cases(20_001, 1)
