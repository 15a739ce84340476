"""Prediction, splitting and evaluation."""

from collections.abc import Mapping
from functools import partial
from typing import Any, cast

from polars_dm.api.base import RecipeBase, ReportMethods
from polars_dm.core.columns import Columns
from polars_dm.core.lineage import attach_lineage
from polars_dm.core.validation import raise_invalid_option
from polars_dm.models.base import PredictOptions, Predictor
from polars_dm.models.weights import WeightColumns
from polars_dm.plot.drift import build_drift_chart
from polars_dm.workflow.cross_validation import FoldSplitter, cross_validate
from polars_dm.workflow.drift import compute_drift, compute_drift_table
from polars_dm.workflow.evaluation.evaluator import evaluate_model
from polars_dm.workflow.evaluation.report import Evaluation
from polars_dm.workflow.inference import Inference
from polars_dm.workflow.train_test_split import TrainTestSplitter


class EvaluationReports[Out](ReportMethods[Out]):
    def predict(
        self,
        model: Predictor,
        name: str = "prediction",
        proba: bool = False,
        explain: bool = False,
        threshold: Mapping[Any, float] | None = None,
        *,
        contributions: bool = False,
    ) -> Out:
        """Add a model's prediction, in the target's dtype. The input columns are unchanged.

        A LazyFrame stays lazy and streams in bounded memory. Unseen categories and compatible schema
        changes (column order, extra columns, Int32 for Int64, String for Categorical) are accepted. An
        absent feature, or a String column in place of a numeric one, is an error.

        Parameters
        ----------
        model
            A fitted model, or a `Pipeline` that ends in one.
        name
            The name of the new column. It must not exist in the frame.
        proba
            Also add `<name>_proba_<class>` for each class.
        explain
            Also add `<name>_reason`. For a tree it is the rule as a string, and `<name>_leaf` joins to
            `rules()`. For an ensemble or a linear model it lists the three largest contributions.
        threshold
            Decision thresholds, as `{class: probability}`. A class that reaches its threshold ranks
            above the classes without one, and otherwise below them. The highest probability breaks ties.
        contributions
            For a tree, an ensemble or a linear model, also add `<name>_contributions`: a struct of each
            feature's exact SHAP value and `base_value`, which sum to the raw prediction. With more than two
            classes, it has one such struct per class.

        Examples
        --------
        >>> train = pl.DataFrame({"x": [1, 2, 8, 9], "y": ["low", "low", "high", "high"]})
        >>> tree = train.dm.tree_fit("y", algorithm="cart")
        >>> pl.DataFrame({"x": [0, 7]}).dm.predict(tree).rows()
        [(0, 'low'), (7, 'high')]
        """
        inference = Inference.from_predictor("predict", model)
        options = PredictOptions(name, proba, explain, threshold, contributions)
        return self._propagate_lineage(inference.predict_source(self._get_source("predict"), options).get_frame())

    def train_test_split(
        self,
        test: float = 0.2,
        *,
        stratify: Columns = None,
        key: Columns = None,
        order_by: str | None = None,
        seed: int = 0,
    ) -> tuple[Out, Out]:
        """Split the rows into `(train, test)`. No row is on both sides, and each keeps the row order.

        A DataFrame is split by position, in exact sizes. A lazy query's order can change between two
        runs, so a LazyFrame is split by a hash of each row's values and its ordinal among identical
        rows. The first side to be collected assigns all rows, in an extra pass that holds about 40 bytes
        per row; a `key` alone needs no such pass. A query that may give other values each time, such as
        float sums of a `group_by`, runs only once, and rows beyond 250 MB spill to temporary files.

        Parameters
        ----------
        test
            The fraction of the rows to hold out.
        stratify
            Columns whose values keep their fractions on both sides, usually the target. Every class keeps
            a row in training. A numeric or temporal column with fractional values, or with more than 50
            distinct ones, is stratified by quantiles.
        key
            Columns whose equal values stay on one side, such as a customer's ID.
        order_by
            Hold out the latest rows by this column. Equal values stay together, and rows without a value
            train. It needs at least two distinct values. Strings must sort chronologically, as in ISO 8601.
        seed
            The same seed gives the same split, in any version of Polars.

        Examples
        --------
        >>> frame = pl.DataFrame({"day": range(10), "y": ["a", "b"] * 5})
        >>> train, test = frame.dm.train_test_split(0.4, stratify="y")
        >>> train.height, sorted(test["y"])
        (6, ['a', 'a', 'b', 'b'])
        >>> frame.dm.train_test_split(order_by="day")[1]["day"].to_list()
        [8, 9]
        """
        splitter = TrainTestSplitter(test, stratify, key, order_by, seed)
        train_set, test_set = splitter.split_source(self._get_source("train_test_split"))
        add_split = partial(self._get_lineage().add_split, separates_copies=splitter.separates_copies)
        return (
            attach_lineage(train_set.get_frame(), add_split(is_test_set=False)),
            attach_lineage(test_set.get_frame(), add_split(is_test_set=True)),
        )

    def evaluate(
        self,
        model: Predictor,
        by: Columns = None,
        *,
        weight: str | None = None,
        frequency: str | None = None,
        threshold: Mapping[Any, float] | None = None,
    ) -> Evaluation:
        """Evaluate a model on labeled rows. This executes eagerly, in one streaming pass.

        Rows with a missing target are skipped, and a class that is unseen in training counts as an
        error. A pipeline's steps that define classes also apply to these labels, its imputation and outlier
        treatment do not, and the metrics of a normalized target are in its original units.

        Memory is bounded. ROC AUC is exact for up to a million distinct probabilities over all classes
        and groups; past that, the nearest ones count as tied.

        Parameters
        ----------
        model
            A fitted model, or a `Pipeline` that ends in one.
        by
            Columns to group the metrics by, in `Evaluation.by_group`: at most 10,000 groups, or
            100,000 divided by the number of classes if that is fewer.
        weight
            A column of relative row weights: multiplying it by a constant changes nothing.
        frequency
            A column of integer counts. The report is that of the repeated rows. A row whose weight or
            frequency is 0 is skipped.
        threshold
            Decision thresholds, as in `predict`. They change the predicted classes, and no probability.

        Examples
        --------
        >>> train = pl.DataFrame({"x": [1, 2, 3, 8, 9], "y": ["a", "a", "a", "b", "b"]})
        >>> test = pl.DataFrame({"x": [0, 4, 5, 7], "y": ["a", "a", "b", "b"]})
        >>> test.dm.evaluate(train.dm.tree_fit("y", algorithm="cart")).accuracy
        0.75
        """
        weights = WeightColumns(weight, frequency)
        return evaluate_model(self._get_source("evaluate"), self._get_lineage(), model, by, weights, threshold)

    def cross_validate(
        self,
        recipe: RecipeBase,
        folds: int | str = 10,
        *,
        key: Columns = None,
        order_by: str | None = None,
        seed: int = 0,
        threshold: Mapping[Any, float] | None = None,
        keep_predictions: bool = False,
    ) -> Evaluation:
        """Fit a whole recipe without each fold, and evaluate it on that fold. This executes eagerly.

        The report pools the rows of all folds, but ROC AUC, ROC curves and average precision are fold means.
        Its `by_group` has the metrics of each fold. Rows count by the model's `weight` and `frequency`.
        A LazyFrame's query runs once, and rows beyond 250 MB spill to temporary files. Assigning a number
        of folds holds the target, `key` and `order_by` columns in memory.

        Parameters
        ----------
        recipe
            A `Recipe` that ends with a model.
        folds
            The number of folds, stratified by the target, up to 1,000. Or the name of a column that
            holds each row's fold, which is excluded from the features.
        key
            Columns whose equal values stay in one fold, such as a customer's ID. Folds are still stratified.
        order_by
            Forward chaining: divide the rows into `folds + 1` periods by this column, and evaluate each
            period after the first with a model of the earlier ones. The column follows the rules of
            `train_test_split`.
        seed
            The same seed and row order give the same folds.
        threshold
            Decision thresholds, as in `predict`.
        keep_predictions
            Keep the rows and each fold's model in the report, for `Evaluation.predictions`.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [*range(10), *range(20, 30)], "y": ["low"] * 10 + ["high"] * 10})
        >>> report = frame.dm.cross_validate(pdm.Recipe().tree_fit("y", algorithm="cart"), folds=5)
        >>> report.accuracy, report.by_group()["rows"].to_list()
        (1.0, [4, 4, 4, 4, 4])
        """
        if not isinstance(recipe, RecipeBase):
            raise_invalid_option("cross_validate", "recipe", type(recipe).__name__, "an unfitted Recipe")
        splitter = FoldSplitter("cross_validate", folds, key, order_by, seed)
        source, lineage = self._get_source("cross_validate"), self._get_lineage()
        return cross_validate(source, lineage, recipe._plan, splitter, threshold, keep_predictions)

    def drift(self, reference: Any, by: Columns = None) -> Out:
        """Compare these rows with a reference in one streaming pass: a row per `feature`, and one for the prediction.

        `missing`, `training_missing`, `unseen` (categories that the reference neither had nor declared) and
        `out_of_range` (outside its finite range) are fractions of all rows. `psi` is the population stability
        index: below 0.1 is stable, and above 0.25 a shift. Dates that are merely later are no drift. A value is
        null where it does not apply or was not recorded. A pipeline's inputs are compared before its steps.

        Parameters
        ----------
        reference
            A fitted model or a `Pipeline` that ends in one, for its training rows. Or a frame or `Shards`, which is
            read at the call, and compared on the columns that both have.
        by
            Columns whose groups are compared separately. The result starts with them and each group's `rows`.

        Examples
        --------
        >>> train = pl.DataFrame({"seconds": range(0, 6000, 6)}).with_columns(slow=pl.col("seconds") > 3000)
        >>> minutes = train.select(pl.col("seconds") / 60)
        >>> minutes.dm.drift(train.dm.bayes_fit("slow")).select("feature", "out_of_range", pl.col("psi") > 0.25).rows()
        [('seconds', 0.0, True), ('prediction', None, True)]
        """
        return cast(Out, compute_drift(self._get_source("drift"), reference, by))

    def plot_drift(self, reference: Any, by: Columns = None) -> Any:
        """Draw the `psi` of `drift` as an Altair chart: bars, or with `by` a heat map. Executes eagerly.

        It shows the 30 features with the largest values. Needs the `plot` extra.

        Parameters
        ----------
        reference, by
            As for `drift`.

        Examples
        --------
        >>> pl.DataFrame({"x": range(50, 150)}).dm.plot_drift(pl.DataFrame({"x": range(100)})).save("drift.html")
        """
        return build_drift_chart(compute_drift_table(self._get_source("plot_drift"), reference, by))
