"""Data mining inside Polars. Importing this package adds `.dm` to DataFrame, LazyFrame and Expr."""

from polars_dm import exporters as _exporters  # noqa: F401
from polars_dm.api.compilation import compile_kernels
from polars_dm.api.deciding import Tuning
from polars_dm.api.loading import load
from polars_dm.api.namespaces import dm
from polars_dm.api.namespaces import register_namespaces as _register
from polars_dm.api.recipe import Recipe
from polars_dm.core.errors import (
    ColumnError,
    DataError,
    DmError,
    DtypeError,
    ExportError,
    LimitError,
    MissingExtraError,
    ModelFileError,
    OptionError,
    SourceError,
    StorageError,
)
from polars_dm.core.version import __version__
from polars_dm.interop.dask import Shards
from polars_dm.models.base import Model
from polars_dm.models.ensemble.model import Boosting, Forest
from polars_dm.models.kmeans.model import KMeans
from polars_dm.models.linear.model import LinearModel
from polars_dm.models.loglinear import LogLinearModel
from polars_dm.models.mlp.model import MLP
from polars_dm.models.naive_bayes.model import NaiveBayes
from polars_dm.models.neighbors.model import NearestNeighbors
from polars_dm.models.network.model import BayesNetwork
from polars_dm.models.rule_list.model import RuleList
from polars_dm.models.tree.model import Tree
from polars_dm.preprocess.transformation.hierarchy import Hierarchy
from polars_dm.workflow.evaluation.report import Evaluation
from polars_dm.workflow.pipeline import Pipeline

__all__ = [
    "MLP",
    "BayesNetwork",
    "Boosting",
    "ColumnError",
    "DataError",
    "DmError",
    "DtypeError",
    "Evaluation",
    "ExportError",
    "Forest",
    "Hierarchy",
    "KMeans",
    "LimitError",
    "LinearModel",
    "LogLinearModel",
    "MissingExtraError",
    "Model",
    "ModelFileError",
    "NaiveBayes",
    "NearestNeighbors",
    "OptionError",
    "Pipeline",
    "Recipe",
    "RuleList",
    "Shards",
    "SourceError",
    "StorageError",
    "Tree",
    "Tuning",
    "__version__",
    "compile_kernels",
    "dm",
    "load",
]

_register()
