"""The result of `evaluate` and `cross_validate`."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import polars as pl

from polars_dm.core.columns import Schema
from polars_dm.core.errors import OptionError
from polars_dm.core.schema import Field
from polars_dm.core.validation import check_integer, raise_invalid_option
from polars_dm.plot.evaluation import (
    build_classification_chart,
    build_lift_chart,
    build_precision_recall_chart,
    build_regression_chart,
    build_reliability_chart,
)
from polars_dm.workflow.evaluation.accumulators import Accumulator, ClassificationAccumulator, Metrics
from polars_dm.workflow.evaluation.roc import RocCurve
from polars_dm.workflow.evaluation.thresholds import (
    Costs,
    build_reliability_table,
    build_threshold_table,
    find_cheapest_threshold,
)

_MAX_DISPLAYED_ROWS = 20
_MAX_DISPLAYED_CLASSES = 12
_MAX_RELIABILITY_BINS = 1_000
_COUNT_COLUMNS = pl.col("^.*_(positives|negatives)$")


class _MetricAttribute[T]:
    """A descriptor that exposes one overall metric as an attribute of `Evaluation`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, report: Evaluation, owner: type) -> T:
        if report is None:
            return self
        if self._name not in report._metrics:
            report._raise_wrong_task(self._name)
        return report._metrics[self._name]


class WrongTaskError(OptionError, AttributeError):
    """A classification result was requested from a regression report, or the reverse."""


class Evaluation:
    """The metrics of a model on labeled rows. Print it, or read its attributes and tables.

    An undefined metric, such as ROC AUC with one class, is `None`.

    Attributes
    ----------
    rows
        The number of rows with a target value; with `frequency=`, the sum of their frequencies.
    accuracy, kappa, log_loss
        For classification. Log loss uses the natural logarithm.
    roc_auc
        For classification: the one-vs-rest macro average. For `cross_validate`, the mean of
        that over the folds that define it.
    average_precision
        For classification: that of the second of two classes, such as `True` or "yes", or else the
        one-vs-rest macro average. `by_class` has each class's. For `cross_validate`, the mean over the folds.
    brier
        For classification: the mean squared error of the probabilities, of one class if there are two, and
        otherwise summed over the classes.
    mae, rmse, r2
        For regression.
    baseline
        The accuracy of always predicting the most frequent training class, or the RMSE of the training mean.

    Examples
    --------
    >>> train = pl.DataFrame({"x": [1, 2, 3, 8, 9], "y": ["a", "a", "a", "b", "b"]})
    >>> test = pl.DataFrame({"x": [0, 4, 5, 7], "y": ["a", "a", "b", "b"]})
    >>> report = test.dm.evaluate(train.dm.tree_fit("y", algorithm="cart"))
    >>> report.accuracy, report.baseline
    (0.75, 0.5)
    """

    rows = _MetricAttribute[int]()
    accuracy = _MetricAttribute[float]()
    baseline = _MetricAttribute[float]()
    kappa = _MetricAttribute[float | None]()
    roc_auc = _MetricAttribute[float | None]()
    log_loss = _MetricAttribute[float]()
    average_precision = _MetricAttribute[float | None]()
    brier = _MetricAttribute[float]()
    mae = _MetricAttribute[float]()
    rmse = _MetricAttribute[float]()
    r2 = _MetricAttribute[float | None]()

    def __init__(
        self,
        target: Field,
        overall: Accumulator,
        groups: Mapping[tuple[Any, ...], Accumulator],
        by: Schema,
        is_weighted: bool,
    ) -> None:
        self._target, self._overall, self._groups, self._by = target, overall, groups, by
        self._count_dtype = pl.Float64 if is_weighted else pl.Int64
        self._predict_out_of_fold: Callable[[str], Any] | None = None

    @cached_property
    def _metrics(self) -> Metrics:
        return self._overall.compute_metrics()

    def summary(self) -> pl.DataFrame:
        """The overall metrics, as one row.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 1, 1, 9], "y": ["a", "a", "b", "b"]})
        >>> tree = frame.dm.tree_fit("y", algorithm="cart")
        >>> frame.dm.evaluate(tree).summary()["accuracy", "kappa"].rows()
        [(0.75, 0.5)]
        """
        return _build_metrics_table([self._metrics])

    def by_group(self) -> pl.DataFrame:
        """The metrics for each group of `evaluate(by=...)`, or for each fold of `cross_validate`.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 1, 1, 9], "y": ["a", "a", "b", "b"]})
        >>> tree = frame.dm.tree_fit("y", algorithm="cart")
        >>> frame.dm.evaluate(tree, by="x").by_group()["accuracy"].to_list()
        [0.666..., 1.0]
        """
        if not self._by:
            raise OptionError("by_group: this report has no groups. Pass by= to evaluate.")
        metrics = _build_metrics_table(accumulator.compute_metrics() for accumulator in self._groups.values())
        key_schema = {str(index): dtype for index, dtype in enumerate(self._by.values())}
        keys = pl.DataFrame(list(self._groups), schema=key_schema, orient="row")
        table = keys.hstack(metrics).sort(list(key_schema), nulls_last=True)
        names = [name + "_group" * (name in metrics) for name in self._by]
        return pl.DataFrame(dict(zip([*names, *metrics.columns], table, strict=True)))

    def by_class(self) -> pl.DataFrame:
        """Each class's true and false positives and negatives, precision, recall, F1, ROC AUC and average precision.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 1, 1, 9], "y": ["a", "a", "b", "b"]})
        >>> tree = frame.dm.tree_fit("y", algorithm="cart")
        >>> frame.dm.evaluate(tree).by_class()["class", "recall"].rows()
        [('a', 1.0), ('b', 0.5)]
        """
        accumulator, labels = self._get_sorted_classes("by_class")
        table = _build_metrics_table(accumulator.class_metrics[label] for label in labels)
        counts = _COUNT_COLUMNS.cast(self._count_dtype)
        return table.with_columns(counts).insert_column(0, self._build_class_column("class", labels))

    def confusion(self) -> pl.DataFrame:
        """The confusion matrix: a row per `actual` class, and a `predicted_<class>` column for each.

        With `weight=` the counts are weighted, and scaled to sum to `rows`.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 1, 1, 9], "y": ["a", "a", "b", "b"]})
        >>> tree = frame.dm.tree_fit("y", algorithm="cart")
        >>> frame.dm.evaluate(tree).confusion().rows()
        [('a', 2, 0), ('b', 1, 1)]
        """
        accumulator, labels = self._get_sorted_classes("confusion")
        counts = {
            f"predicted_{predicted}": [accumulator.confusion.get((label, predicted), 0.0) for label in labels]
            for predicted in labels
        }
        return pl.DataFrame(counts).cast(self._count_dtype).insert_column(0, self._build_class_column("actual", labels))

    def roc(self) -> pl.DataFrame:
        """Each class's one-vs-rest ROC curve, by descending `threshold`, which is infinite at the origin.

        For `cross_validate` it is the mean of the folds' true positive rates at each false positive rate,
        and `threshold` is null: use `tabulate_thresholds`.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 1, 1, 9], "y": ["a", "a", "b", "b"]})
        >>> tree = frame.dm.tree_fit("y", algorithm="cart")
        >>> frame.dm.evaluate(tree).roc().rows()[-3:]
        [('b', 0.0, 0.0, inf), ('b', 0.0, 0.5, 0.666...), ('b', 1.0, 1.0, 0.4)]
        """
        accumulator, labels = self._get_sorted_classes("roc")
        classes, curves = self._build_class_column("class", labels), []
        for index, label in enumerate(labels):
            fpr, tpr, thresholds = accumulator.compute_roc(label)
            class_column = classes.gather(np.full(len(tpr), index))
            curve = pl.DataFrame({"class": class_column, "false_positive_rate": fpr, "true_positive_rate": tpr})
            curves.append(curve.with_columns(threshold=pl.lit(thresholds, pl.Float64)))
        return pl.concat(curves)

    def tabulate_thresholds(self, positive: Any, *, costs: Costs | None = None) -> pl.DataFrame:
        """The result of predicting `positive` where its probability is at least `threshold`, by descending threshold.

        There is a row for each distinct probability, with the true and false positives and negatives,
        `selected` (the fraction of rows predicted positive), `precision`, `recall`, `f1` and `lift` (precision
        over the class's prevalence). For `cross_validate`, the counts are sums over the folds.

        Parameters
        ----------
        positive
            The class to detect. All other classes are negative.
        costs
            Also add the total `cost`, as `choose_threshold` defines it.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 1, 1, 9], "y": ["a", "a", "b", "b"]})
        >>> report = frame.dm.evaluate(frame.dm.tree_fit("y", algorithm="cart"))
        >>> report.tabulate_thresholds("b")["threshold", "precision", "recall", "lift"].rows()
        [(0.666..., 1.0, 0.5, 2.0), (0.4, 0.5, 1.0, 1.0)]
        """
        operation = "tabulate_thresholds"
        table = build_threshold_table(operation, self._pool_curves(operation, positive), costs)
        return table.with_columns(_COUNT_COLUMNS.cast(self._count_dtype))

    def choose_threshold(self, positive: Any, *, costs: Costs | None = None) -> dict[Any, float]:
        """The threshold with the lowest total cost on these rows, as `{positive: threshold}` for `threshold=`.

        It is a short decimal between two adjacent probabilities, so rounding errors cannot change a decision.
        Of equally cheap thresholds, the highest is chosen.

        Parameters
        ----------
        positive
            The class to detect. All other classes are negative.
        costs
            The cost of one "false_positive", "false_negative", "true_positive" and "true_negative". An
            absent outcome costs 0, and a gain is a negative cost. By default each error costs 1.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 1, 1, 9], "y": ["a", "a", "b", "b"]})
        >>> report = frame.dm.evaluate(frame.dm.tree_fit("y", algorithm="cart"))
        >>> report.choose_threshold("b", costs={"false_positive": 1, "false_negative": 1.5})
        {'b': 0.5}
        """
        operation = "choose_threshold"
        return {positive: find_cheapest_threshold(operation, self._pool_curves(operation, positive), costs)}

    def tabulate_reliability(self, positive: Any, bins: int = 10) -> pl.DataFrame:
        """The mean `predicted` probability and the `observed` fraction of `positive`, by quantile of the probability.

        Parameters
        ----------
        positive
            The class to detect. All other classes are negative.
        bins
            The number of quantiles, up to 1,000. Equal probabilities stay together, so there may be fewer.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 1, 1, 9], "y": ["a", "a", "b", "b"]})
        >>> report = frame.dm.evaluate(frame.dm.tree_fit("y", algorithm="cart"))
        >>> report.tabulate_reliability("b").rows()
        [(0.4..., 0.333..., 3), (0.666..., 1.0, 1)]
        """
        check_integer("tabulate_reliability", "bins", bins, 1, _MAX_RELIABILITY_BINS)
        table = build_reliability_table(self._pool_curves("tabulate_reliability", positive), bins)
        return table.cast({"rows": self._count_dtype})

    def predictions(self, name: str = "prediction") -> Any:
        """The rows of `cross_validate(keep_predictions=True)`, each predicted by the model of its fold.

        The input's type and row order are kept. The new columns are `<name>_fold`, `<name>` and, for
        classification, `<name>_proba_<class>`. They are null in the first period of `order_by`. A row whose
        `frequency` is spread over several folds appears once for each, with its count in that fold.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 2, 8, 9], "y": ["a", "a", "b", "b"]})
        >>> recipe = pdm.Recipe().tree_fit("y", algorithm="cart")
        >>> frame.dm.cross_validate(recipe, 2, keep_predictions=True).predictions()["prediction"].to_list()
        ['a', 'a', 'b', 'b']
        """
        if self._predict_out_of_fold is None:
            raise OptionError("predictions: this report has none. Pass keep_predictions=True to cross_validate.")
        return self._predict_out_of_fold(name)

    def plot(self) -> Any:
        """An Altair chart: the confusion matrix and ROC curves, or predicted against actual values.

        The regression plot shows a uniform sample of up to 2,000 rows. It needs the `plot` extra.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 1, 1, 9], "y": ["a", "a", "b", "b"]})
        >>> tree = frame.dm.tree_fit("y", algorithm="cart")
        >>> frame.dm.evaluate(tree).plot().save("report.html")
        """
        if isinstance(self._overall, ClassificationAccumulator):
            title = "Mean ROC curves of the folds" if self._overall.folds else "ROC curves"
            roc = self.roc().drop("threshold")
            return build_classification_chart(self._target.name, self.confusion(), roc, self.summary(), title)
        points = self._overall.sample
        sample = pl.DataFrame(points[points[:, 0].argsort(), 1:], schema=["actual", "predicted"], orient="row")
        return build_regression_chart(self._target.name, sample, self.summary())

    def plot_precision_recall(self, positive: Any) -> Any:
        """An Altair chart of the precision and recall of the class `positive` in `tabulate_thresholds`.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 1, 1, 9], "y": ["a", "a", "b", "b"]})
        >>> report = frame.dm.evaluate(frame.dm.tree_fit("y", algorithm="cart"))
        >>> report.plot_precision_recall("b").save("precision_recall.html")
        """
        table = self._tabulate_for_plot("plot_precision_recall", positive)
        accumulator = self._get_classification("plot_precision_recall")
        average_precision = accumulator.class_metrics[positive]["average_precision"]
        return build_precision_recall_chart(self._format_event(positive), table, average_precision)

    def plot_lift(self, positive: Any) -> Any:
        """An Altair chart of the lift and cumulative gain of the class `positive`, by fraction of rows selected.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 1, 1, 9], "y": ["a", "a", "b", "b"]})
        >>> report = frame.dm.evaluate(frame.dm.tree_fit("y", algorithm="cart"))
        >>> report.plot_lift("b").save("lift.html")
        """
        return build_lift_chart(self._format_event(positive), self._tabulate_for_plot("plot_lift", positive))

    def plot_reliability(self, positive: Any, bins: int = 10) -> Any:
        """An Altair chart of `tabulate_reliability`. Calibrated probabilities lie on the diagonal.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 1, 1, 9], "y": ["a", "a", "b", "b"]})
        >>> report = frame.dm.evaluate(frame.dm.tree_fit("y", algorithm="cart"))
        >>> report.plot_reliability("b").save("reliability.html")
        """
        table = self.tabulate_reliability(positive, bins)
        return build_reliability_chart(self._format_event(positive), table, self.brier)

    def _format_event(self, positive: Any) -> str:
        return f"{self._target.name} = {positive}"

    def _tabulate_for_plot(self, operation: str, positive: Any) -> pl.DataFrame:
        return build_threshold_table(operation, self._pool_curves(operation, positive), None)

    def _pool_curves(self, operation: str, positive: Any) -> RocCurve:
        accumulator = self._get_classification(operation)
        labels = list(accumulator.class_counts)
        if positive not in labels:
            raise_invalid_option(operation, "positive", positive, f"one of the evaluated rows' classes {labels}")
        return accumulator.pool_curves(positive)

    def _get_classification(self, result_name: str) -> ClassificationAccumulator:
        if not isinstance(self._overall, ClassificationAccumulator):
            self._raise_wrong_task(result_name)
        return self._overall

    def _get_sorted_classes(self, result_name: str) -> tuple[ClassificationAccumulator, list[Any]]:
        """The overall accumulator, and its classes in sort order."""
        accumulator, dtype = self._get_classification(result_name), self._target.dtype
        declared = {label: index for index, label in enumerate(dtype.categories if isinstance(dtype, pl.Enum) else ())}
        labels = sorted(accumulator.class_metrics, key=lambda label: (declared.get(label, len(declared)), label))
        return accumulator, labels

    def _build_class_column(self, name: str, labels: list[Any]) -> pl.Series:
        """`labels` in the target's dtype, unless that cannot represent an unseen label."""
        values = pl.Series(name, labels, strict=False)
        narrowed = values.cast(self._target.dtype, strict=False)
        return narrowed if narrowed.to_list() == labels else values

    def _raise_wrong_task(self, name: str) -> NoReturn:
        available = ", ".join(self._metrics)
        raise WrongTaskError(f"{name}: this result is not defined for the model's task. Its metrics are: {available}.")

    def __repr__(self) -> str:
        tables = [self.summary().drop("rows")]
        if isinstance(self._overall, ClassificationAccumulator):
            tables.append(self.by_class().select("class", "rows", "precision", "recall", "f1", "roc_auc"))
            if tables[-1].height <= _MAX_DISPLAYED_CLASSES:
                tables.append(self.confusion())
        if self._by:
            tables.append(self.by_group())
        return "\n\n".join([f"Predicting {self._target.name!r} on {self.rows:,} rows", *map(_format_table, tables)])


def _build_metrics_table(metrics: Iterable[Metrics]) -> pl.DataFrame:
    rows = list(metrics)
    return pl.DataFrame(rows, {name: pl.Int64 if type(value) is int else pl.Float64 for name, value in rows[0].items()})


def _format_table(table: pl.DataFrame) -> str:
    """A plain table. Polars' own depends on `pl.Config`, which is shared between threads."""
    columns = []
    for column in table.head(_MAX_DISPLAYED_ROWS):
        cells = [column.name, *map(_format_cell, column)]
        align = str.rjust if column.dtype.is_numeric() else str.ljust
        width = max(map(len, cells))
        columns.append([align(cell, width) for cell in cells])
    lines = ["  ".join(line) for line in zip(*columns, strict=True)]
    hidden_count = table.height - _MAX_DISPLAYED_ROWS
    return "\n".join(lines + [f"... and {hidden_count:,} more"] * (hidden_count > 0))


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e9 else f"{value:.3e}"
    return "-" if value is None else str(value)
