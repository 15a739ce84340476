"""Ensembles of random trees, whose members are also single `Tree` models."""

import numpy as np
import polars as pl

import polars_dm as pdm
from polars_dm.models.contributions import get_score_count
from polars_dm.models.ensemble.table import EnsembleTable
from tests.models.tree.random_trees import make_random_tree, predict_naively


class RandomEnsemble:
    """A `model` of `kind`, with its `trees` and their `values` of shape (nodes, width)."""

    def __init__(self, columns, round_count, split_count, *, classes=(), kind="boosting", seed=0):
        rng, self.score_count = np.random.default_rng(seed), get_score_count(len(classes))
        width = self.score_count if kind == "forest" else 1
        # The first tree has the most splits and the second has none.
        sizes = [split_count, 0, *rng.integers(0, split_count + 1, round_count * self.score_count)]
        self.trees = [
            make_random_tree([seed, index], columns, sizes[index], classes=(), multiway=False)
            for index in range(round_count * self.score_count // width)
        ]
        if kind == "forest" and classes:
            self.values = [rng.dirichlet(np.ones(len(classes)), tree.n_nodes)[:, -width:] for tree in self.trees]
        else:
            self.values = [rng.normal(size=(tree.n_nodes, width)) for tree in self.trees]
        table = EnsembleTable.from_node_tables([tree.table for tree in self.trees], self.values).drop_unused_cuts()
        fields = {
            "inputs": self.trees[0].inputs,
            "output": make_random_tree(seed, columns, 0, classes=classes).output,
            "n_rows": 100,
            "table": table,
            "gains": rng.random(len(columns)),
            "options": {},
        }
        if kind == "forest":
            self.model = pdm.Forest(
                **fields, base_score=np.zeros(self.score_count), leaf_scale=1 / round_count, oob_score=None
            )
        else:
            loss = "poisson" if kind == "poisson" else "log_loss" if classes else "squared"
            curve = pl.DataFrame({"round": [1, 2], "train_loss": [0.5, 0.4]})
            self.model = pdm.Boosting(
                **fields, base_score=rng.normal(size=self.score_count), leaf_scale=0.5, loss=loss, learning_curve=curve
            )

    def combine_trees(self, evaluate_tree):
        """The scores, from `evaluate_tree(tree, values)`, an array whose last axis is the width."""
        results = np.concatenate(list(map(evaluate_tree, self.trees, self.values, strict=True)), axis=-1)
        sums = results.reshape(*results.shape[:-1], -1, self.score_count).sum(axis=-2)
        return self.model.base_score + self.model.leaf_scale * sums

    def compute_scores(self, frame):
        """Of shape (rows, scores), by a walk of each tree in Python."""
        return self.combine_trees(lambda tree, values: values[predict_naively(tree, frame)[0]])
