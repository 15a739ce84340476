"""A tree as one term of a sum."""

from typing import NamedTuple

from polars_dm.core.arrays import Floats
from polars_dm.models.tree.prediction.feature_encoding import EncodedSplits


class ScoredTree(NamedTuple):
    """A tree that adds its leaves' `values`, of shape (scores, nodes), to the scores from `first_score` on."""

    splits: EncodedSplits
    first_score: int
    values: Floats
