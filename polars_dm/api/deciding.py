"""Tuning and calibration."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from polars_dm.api.base import ReportMethods
from polars_dm.api.grid import Grid, expand_grid
from polars_dm.api.recipe import Recipe
from polars_dm.core.columns import Columns
from polars_dm.core.errors import OptionError
from polars_dm.core.validation import check_choice, raise_invalid_option
from polars_dm.models.base import Predictor
from polars_dm.models.weights import WeightColumns
from polars_dm.workflow.calibration import CalibrationMethod, calibrate_plan, calibrate_predictor
from polars_dm.workflow.cross_validation import FoldSplitter
from polars_dm.workflow.pipeline import Pipeline
from polars_dm.workflow.tuning import Candidate, Metric, Scorer, search_grid

_DEFAULT_FOLD_COUNT = 5


class Tuning:
    """The result of `tune_recipe`.

    Attributes
    ----------
    best_options
        The best candidate's values, by grid key. Of equal scores, the first in the grid is the best.
    best_recipe
        The unfitted `Recipe` with those values.
    pipeline
        `best_recipe`, fitted on all rows.
    """

    def __init__(
        self, scores: pl.DataFrame, best_options: dict[str, Any], best_recipe: Recipe, pipeline: Pipeline
    ) -> None:
        self._scores = scores
        self.best_options, self.best_recipe, self.pipeline = best_options, best_recipe, pipeline

    def scores(self) -> pl.DataFrame:
        """A row per candidate, best first: its options, the metric, its `std` over the folds, and the `rank`.

        The metric equals that of `cross_validate`. The best one is optimistic, so evaluate on a test set.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [*range(10), *range(20, 30)], "y": ["low"] * 10 + ["high"] * 10})
        >>> frame.dm.tune_recipe(pdm.Recipe().tree_fit("y"), {"tree_fit.max_depth": [0, 1]}).scores().columns
        ['tree_fit.max_depth', 'log_loss', 'std', 'rank']
        """
        return self._scores.clone()

    def __repr__(self) -> str:
        return f"Tuning(best_options={self.best_options})\n{self._scores}"


class DecisionReports[Out](ReportMethods[Out]):
    def tune_recipe(
        self,
        recipe: Recipe,
        grid: Grid | Sequence[Grid],
        *,
        metric: Metric = None,
        positive: Any = None,
        folds: int | str = _DEFAULT_FOLD_COUNT,
        key: Columns = None,
        order_by: str | None = None,
        seed: int = 0,
    ) -> Tuning:
        """Cross-validate every combination of options, and refit the best on all rows. This executes eagerly.

        All candidates use the same folds. Within a fold, a step is fitted once for all candidates that agree up
        to that step, and trees share their binned features.

        Parameters
        ----------
        recipe
            A `Recipe` that ends with a classifier or a regression model.
        grid
            A list of values for each option, keyed as "tree_fit.min_leaf", or as "impute[1].method" for the
            second call of a method. A list of grids is their union. It may have 10,000 combinations.
        metric
            "log_loss" (the default), "brier", "roc_auc", "average_precision", "accuracy", "kappa" or "f1". For
            regression, "rmse" (the default), "mae" or "r2". Losses are minimized, and the others maximized.
        positive
            The class whose "f1", "average_precision" or "roc_auc" is the metric.
        folds, key, order_by, seed
            As in `cross_validate`.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [*range(10), *range(20, 30)], "y": ["low"] * 10 + ["high"] * 10})
        >>> frame.dm.tune_recipe(pdm.Recipe().tree_fit("y"), {"tree_fit.max_depth": [0, 1]}).best_options
        {'tree_fit.max_depth': 1}
        """
        operation = "tune_recipe"
        if not isinstance(recipe, Recipe):
            raise_invalid_option(operation, "recipe", type(recipe).__name__, "an unfitted Recipe")
        scorer, splitter = Scorer(metric, positive), FoldSplitter(operation, folds, key, order_by, seed)
        variants = expand_grid(recipe, grid)
        candidates = [Candidate(variant.options, variant.recipe._plan) for variant in variants]
        source, lineage = self._get_source(operation), self._get_lineage()
        scores, best_index, pipeline = search_grid(source, lineage, candidates, scorer, splitter)
        return Tuning(scores, *variants[best_index], pipeline)

    def calibrate_model(
        self,
        model: Predictor | Recipe,
        method: CalibrationMethod = "isotonic",
        *,
        weight: str | None = None,
        frequency: str | None = None,
        folds: int | str | None = None,
        key: Columns = None,
        order_by: str | None = None,
        seed: int = 0,
    ) -> Pipeline:
        """A `Pipeline` whose probabilities match the class frequencies of these rows. This executes eagerly.

        It predicts the class with the highest calibrated probability. Three or more classes are calibrated
        one-vs-rest, and normalized. An earlier calibration is replaced.

        Parameters
        ----------
        model
            A fitted classifier or `Pipeline` that was not trained on these rows, which are read in one streaming
            pass. Or a `Recipe`, which is fitted on all rows and calibrated on its out-of-fold probabilities.
        method
            "isotonic" fits any non-decreasing function, and can give probabilities of exactly 0 and 1. "sigmoid"
            fits a line to the log odds; prefer it below about 1,000 rows of the rarest class.
        weight, frequency
            For a fitted model, as in `evaluate`. A recipe uses those of its model.
        folds, key, order_by, seed
            For a recipe, as in `cross_validate`. The default is 5 folds.

        Examples
        --------
        >>> tree = pl.DataFrame({"x": [1, 9], "y": ["a", "b"]}).dm.tree_fit("y", algorithm="cart")
        >>> held_out = pl.DataFrame({"x": [0, 1, 2, 3, 8], "y": ["a", "a", "a", "b", "b"]})
        >>> calibrated = held_out.dm.calibrate_model(tree)
        >>> held_out.dm.predict(calibrated, proba=True)["prediction_proba_b"].to_list()
        [0.25, 0.25, 0.25, 0.25, 1.0]
        """
        operation = "calibrate_model"
        check_choice(operation, "method", method, CalibrationMethod)
        source, lineage, weights = self._get_source(operation), self._get_lineage(), WeightColumns(weight, frequency)
        if not isinstance(model, Recipe):
            if any(option is not None for option in (folds, key, order_by)):
                raise OptionError(f"{operation}: folds, key and order_by need an unfitted Recipe as model.")
            return calibrate_predictor(source, lineage, model, method, weights)
        if weights.names:
            raise OptionError(f"{operation}: pass weight= and frequency= to the recipe's model instead.")
        splitter = FoldSplitter(operation, _DEFAULT_FOLD_COUNT if folds is None else folds, key, order_by, seed)
        return calibrate_plan(source, lineage, model._plan, method, splitter)
