"""scikit-learn estimators for trees, ensembles, nearest neighbors and recipes. They require the `sklearn` extra.

A Polars or pandas frame or an Arrow table keeps its names and dtypes, including strings. Any other input is
read as a numeric array, whose columns are named x0, x1 and so on.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import NDArray

from polars_dm.api.namespaces import dm
from polars_dm.api.recipe import Recipe
from polars_dm.core.arrow import is_arrow_stream, is_pandas, read_arrow_stream, read_pandas
from polars_dm.core.columns import check_names_available, make_temporary_prefix
from polars_dm.core.errors import import_extra
from polars_dm.core.validation import raise_invalid_option
from polars_dm.models.weights import WeightOption

import_extra("sklearn", "sklearn", __name__)

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin  # noqa: E402
from sklearn.utils import check_array, check_consistent_length, column_or_1d  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = [
    "BoostingClassifier",
    "BoostingRegressor",
    "ForestClassifier",
    "ForestRegressor",
    "KnnClassifier",
    "KnnRegressor",
    "RecipeTransformer",
    "TreeClassifier",
    "TreeRegressor",
]


class _Adapter(BaseEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _read_frame(self, X: Any, *, fitting: bool) -> pl.DataFrame:
        if not fitting:
            check_is_fitted(self)
        operation = type(self).__name__
        if is_pandas(X):
            validate_data(self, X, reset=fitting, skip_check_array=True)
            # scikit-learn never treats a pandas index as a feature.
            frame = read_pandas(operation, X.reset_index(drop=True))
        elif is_arrow_stream(X):
            frame = X if isinstance(X, pl.DataFrame) else read_arrow_stream(operation, X)
            validate_data(self, frame, reset=fitting, skip_check_array=True)
        else:
            frame = pl.DataFrame(validate_data(self, X, reset=fitting, ensure_all_finite=False), orient="row")
        return pl.DataFrame(dict(zip(self._get_feature_names(), frame, strict=True)))

    def _get_feature_names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", [f"x{index}" for index in range(self.n_features_in_)]))


def _to_series(values: NDArray[Any]) -> pl.Series:
    return pl.Series(values.tolist() if values.dtype == object else values)


class _Estimator(_Adapter):
    """Fits `model_`, a polars_dm model, with the `dm` method named by `_method`."""

    _method: ClassVar[str]
    _task: ClassVar[str]

    def _read_target(self, y: NDArray[Any]) -> NDArray[Any]:
        raise NotImplementedError

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the model, and store it as `model_`."""
        return self._fit_model(X, y, None)

    def _fit_model(self, X: Any, y: Any, sample_weight: Any) -> Self:
        frame = self._read_frame(X, fitting=True)
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        target = "target" if "target" not in frame else make_temporary_prefix(frame.columns) + "target"
        labels = _to_series(self._read_target(y)).alias(target)
        check_consistent_length(frame, labels)
        options = {name: value for name, value in self.get_params().items() if not _is_preset(value)}
        frame = frame.hstack([labels])
        if sample_weight is not None:
            option, weights = _read_sample_weight(sample_weight, frame.height)
            if options.get(option) is not None:
                raise ValueError(f"sample_weight would replace {option}={options[option]!r}. Pass only one.")
            options[option] = make_temporary_prefix(frame.columns) + option
            frame = frame.hstack([weights.alias(options[option])])
        self.model_ = getattr(dm(frame), self._method)(target, task=self._task, **options)
        return self

    def _predict_frame(self, X: Any, *, proba: bool = False) -> pl.DataFrame:
        frame = self._read_frame(X, fitting=False)
        return dm(frame).predict(self.model_, make_temporary_prefix(frame.columns), proba)[:, frame.width :]


def _read_sample_weight(sample_weight: Any, row_count: int) -> tuple[WeightOption, pl.Series]:
    """Integers repeat rows, as scikit-learn expects. Other weights, such as AdaBoost's, are relative."""
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (row_count,):
        raise ValueError(f"sample_weight must have shape {(row_count,)}, not {weights.shape}.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero, so there is nothing to learn from.")
    return "frequency" if (weights == np.floor(weights)).all() else "weight", pl.Series(weights)


def _is_preset(value: object) -> bool:
    return isinstance(value, str) and value == "preset"


class _Classifier(ClassifierMixin, _Estimator):
    _task = "classify"

    def _read_target(self, y: NDArray[Any]) -> NDArray[Any]:
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        return y

    def predict(self, X: Any) -> NDArray[Any]:
        """The class of each row."""
        return self._predict_frame(X).to_series().to_numpy().astype(self.classes_.dtype)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """The probability of each of `classes_`, for each row."""
        predictions = self._predict_frame(X, proba=True)
        probabilities = np.zeros((predictions.height, len(self.classes_)))
        probabilities[:, np.searchsorted(self.classes_, self.model_.classes)] = predictions[:, 1:].to_numpy()
        # scikit-learn requires argmax to equal the prediction, but kNN breaks ties by the nearest neighbor.
        predicted = np.searchsorted(self.classes_, predictions.to_series().to_numpy())
        is_maximal = np.isclose(
            probabilities[np.arange(len(predicted)), predicted], probabilities.max(axis=1), rtol=1e-9, atol=0
        )
        tied = np.flatnonzero(is_maximal & (probabilities.argmax(axis=1) != predicted))
        probabilities[tied, predicted[tied]] = np.nextafter(probabilities[tied].max(axis=1), 1)
        return probabilities


class _Regressor(RegressorMixin, _Estimator):
    _task = "regress"

    def _read_target(self, y: NDArray[Any]) -> NDArray[Any]:
        return y.astype(np.float64)

    def predict(self, X: Any) -> NDArray[np.float64]:
        """The predicted value for each row."""
        return self._predict_frame(X).to_series().to_numpy(writable=True)


@dataclass(kw_only=True, eq=False, repr=False)
class _TreeBased(_Estimator):
    """The options and methods that trees and ensembles share."""

    max_depth: int | None = None
    min_leaf: float | str = "preset"
    weight: str | None = None
    frequency: str | None = None
    nominal: Sequence[str] | None = None
    seed: int = 0

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model as `model_`. `sample_weight` is `frequency=` if all are integers, else `weight=`."""
        return self._fit_model(X, y, sample_weight)

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each column's fraction of the model's total gain."""
        check_is_fitted(self)
        importances = dict(self.model_.importances().select("feature", "importance").iter_rows())
        return np.array([importances.get(name, 0.0) for name in self._get_feature_names()])


@dataclass(kw_only=True, eq=False, repr=False)
class _Tree(_TreeBased):
    _method = "tree_fit"

    algorithm: str = "auto"
    criterion: str = "preset"
    nominal_split: str = "preset"
    continuous_split: str = "binary"
    bins: int = 4
    prune: str | None = "preset"
    confidence: float | str = "preset"
    subtree_raising: bool | str = "preset"
    validation: float | None = None
    alpha: float | None = None
    max_leaves: int | None = None
    min_gain: float | str = "preset"


@dataclass(kw_only=True, eq=False, repr=False)
class TreeClassifier(_Classifier, _Tree):
    """A decision tree, with the options of `tree_fit`. `"preset"` selects the default of the `algorithm`.

    Examples
    --------
    >>> X = pl.DataFrame({"colour": ["red", "green", "red", "blue"]})
    >>> TreeClassifier(algorithm="cart").fit(X, [1, 0, 1, 0]).predict(X).tolist()
    [1, 0, 1, 0]
    """

    class_weight: Mapping[Any, float] | str | None = None


class TreeRegressor(_Regressor, _Tree):
    """A regression tree, with the options of `tree_fit`. `"preset"` selects the default of the `algorithm`.

    Examples
    --------
    >>> TreeRegressor(algorithm="cart").fit([[1], [2], [9]], [1.5, 1.5, 7.0]).predict([[0], [8]]).tolist()
    [1.5, 7.0]
    """


@dataclass(kw_only=True, eq=False, repr=False)
class _Boosting(_TreeBased):
    _method = "boosting_fit"

    n_trees: int | None = None
    learning_rate: float | str = "preset"
    max_leaves: int | str = "preset"
    l2_penalty: float | str = "preset"
    row_fraction: float | str = "preset"
    feature_fraction: float | str = "preset"
    monotonic: Mapping[str, int] | None = None
    validation: float | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class BoostingClassifier(_Classifier, _Boosting):
    """Gradient-boosted trees, with the options of `boosting_fit`. `"preset"` selects the default for the data.

    Examples
    --------
    >>> X = np.arange(100)[:, None]
    >>> BoostingClassifier().fit(X, X[:, 0] > 50).predict([[9], [90]]).tolist()
    [False, True]
    """

    class_weight: Mapping[Any, float] | str | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class BoostingRegressor(_Regressor, _Boosting):
    """Gradient-boosted regression, with the options of `boosting_fit`. `"preset"` selects the default for the data.

    Examples
    --------
    >>> X = np.arange(100)[:, None]
    >>> BoostingRegressor().fit(X, 5.0 * (X[:, 0] > 50)).predict([[90]]).round().tolist()
    [5.0]
    """

    loss: str = "squared"
    quantile: float | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class _Forest(_TreeBased):
    _method = "forest_fit"

    n_trees: int = 100
    max_leaves: int | None = None
    feature_fraction: float | str = "preset"
    monotonic: Mapping[str, int] | None = None

    @property
    def oob_score_(self) -> float | None:
        """The out-of-bag accuracy or R²."""
        check_is_fitted(self)
        return self.model_.oob_score


@dataclass(kw_only=True, eq=False, repr=False)
class ForestClassifier(_Classifier, _Forest):
    """A random forest, with the options of `forest_fit`. `"preset"` selects the default for the data.

    Examples
    --------
    >>> X = np.arange(100)[:, None]
    >>> ForestClassifier().fit(X, X[:, 0] > 50).predict([[9], [90]]).tolist()
    [False, True]
    """

    class_weight: Mapping[Any, float] | str | None = None


class ForestRegressor(_Regressor, _Forest):
    """A regression forest, with the options of `forest_fit`. `"preset"` selects the default for the data.

    Examples
    --------
    >>> X = np.arange(100)[:, None]
    >>> ForestRegressor().fit(X, 5.0 * (X[:, 0] > 50)).predict([[90]]).round().tolist()
    [5.0]
    """


@dataclass(kw_only=True, eq=False, repr=False)
class _Knn(_Estimator):
    _method = "knn_fit"

    k: int | Sequence[int] = 5
    metric: str = "euclidean"
    weights: str = "uniform"
    scale: str | None = "minmax"
    nominal: Sequence[str] | None = None


class KnnClassifier(_Classifier, _Knn):
    """A k-nearest-neighbor classifier, with the options of `knn_fit`.

    Examples
    --------
    >>> KnnClassifier(k=1).fit([[1], [9]], ["low", "high"]).predict([[2]]).tolist()
    ['low']
    """


class KnnRegressor(_Regressor, _Knn):
    """A k-nearest-neighbor regressor, with the options of `knn_fit`.

    Examples
    --------
    >>> KnnRegressor(k=2).fit([[1], [2], [9]], [1.0, 2.0, 7.0]).predict([[0]]).tolist()
    [1.5]
    """


@dataclass(eq=False, repr=False)
class RecipeTransformer(TransformerMixin, _Adapter):
    """A `Recipe` as a transformer, which is fitted to `pipeline_`.

    It returns the type that it is given: a Polars or pandas frame, an Arrow table or an array. It keeps
    every row, and `fit_transform` never leaks the target into a feature.

    Parameters
    ----------
    recipe
        Preprocessing steps, without a model.
    target
        The name by which steps such as `entropy_split` refer to `y`.

    Examples
    --------
    >>> RecipeTransformer(pdm.Recipe().impute(None, "mean")).fit_transform([[1.0], [np.nan], [3.0]]).tolist()
    [[1.0], [2.0], [3.0]]
    """

    recipe: Recipe
    target: str = "target"

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit each step."""
        if not isinstance(self.recipe, Recipe) or self.recipe._plan.learner is not None:
            raise_invalid_option("RecipeTransformer", "recipe", self.recipe, "a Recipe without a model")
        frame = self._read_frame(X, fitting=True)
        self._target_schema: dict[str, pl.DataType] = {}
        if y is not None and any(self.target in step.get_reserved_columns() for step in self.recipe._plan.steps):
            check_names_available("RecipeTransformer", frame.columns, [self.target], "Choose another target=.")
            labels = _to_series(column_or_1d(y, warn=True))
            check_consistent_length(frame, labels)
            self._target_schema = {self.target: labels.dtype}
            self.pipeline_ = self.recipe.fit(frame.with_columns(labels.alias(self.target)))
        else:
            self.pipeline_ = self.recipe.fit(frame)
        self._names_out = self._transform_frame(frame.clear()).columns
        return self

    def _transform_frame(self, frame: pl.DataFrame) -> pl.DataFrame:
        unlabeled = frame.with_columns(pl.lit(None, dtype).alias(name) for name, dtype in self._target_schema.items())
        return self.pipeline_.transform(unlabeled).drop(cs.by_name(*self._target_schema, require_all=False))

    def transform(self, X: Any) -> Any:
        """Apply the steps with their training statistics."""
        result = self._transform_frame(self._read_frame(X, fitting=False))
        if isinstance(X, pl.DataFrame):
            return result
        if is_pandas(X):
            return result.to_pandas().set_axis(X.index)
        return result.to_arrow() if is_arrow_stream(X) else result.to_numpy(writable=True)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """The names of the columns that `transform` returns. `input_features` replace x0, x1 and so on."""
        check_is_fitted(self)
        names = self._names_out
        if input_features is not None:
            if hasattr(self, "feature_names_in_") and list(input_features) != self._get_feature_names():
                raise ValueError(f"input_features is not equal to feature_names_in_, {self._get_feature_names()}.")
            if len(input_features) != self.n_features_in_:
                raise ValueError(
                    f"input_features should have length equal to number of features ({self.n_features_in_}), "
                    f"not {len(input_features)}."
                )
            renamed = dict(zip(self._get_feature_names(), input_features, strict=True))
            # A derived column, such as an indicator, starts with its source's name and an underscore.
            parts = (name.partition("_") for name in names)
            names = [f"{renamed.get(source, source)}{separator}{suffix}" for source, separator, suffix in parts]
        return np.array(names, dtype=object)
