"""The fitted tree."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, ClassVar

import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.expressions import apply_to_frame, apply_to_struct, lookup
from polars_dm.core.serialization import check_invariant
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_integer
from polars_dm.models.base import Model, PredictionExpressions, PredictOptions
from polars_dm.models.features import Target
from polars_dm.models.tree.export import display, sql, tables
from polars_dm.models.tree.export.display_rows import DisplayRow, build_display_rows
from polars_dm.models.tree.export.paths import PathConditions
from polars_dm.models.tree.node_table import NodeTable
from polars_dm.models.tree.options import TreeOptions
from polars_dm.models.tree.prediction.feature_encoding import EncodedSplits, gather_values
from polars_dm.models.tree.prediction.predictor import TreePredictor
from polars_dm.models.tree.prediction.small_batch import SmallBatchPredictor
from polars_dm.models.tree.schema_checks import check_classes, check_splits
from polars_dm.rules.formatting import format_value
from polars_dm.sql.dialect import DialectName
lazy from polars_dm.models.tree.prediction.kernel_predictor import KernelTreePredictor
lazy from polars_dm.models.tree.shap.explainer import TreeExplainer

_MAX_PRINTED_NODES, _MAX_NOTEBOOK_NODES = 1_000, 500
_MAX_PRINTED_LEVELS, _MAX_DRAWN_LEVELS = 12, 4


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tree(Model, tag="tree"):
    """A fitted decision tree, from `tree_fit`.

    `print` shows up to 1,000 nodes and a notebook up to 500, those with the most rows first. Each leaf has
    its prediction, its training rows, and its accuracy on them.

    Attributes
    ----------
    n_rows
        The number of training rows.
    options
        The options of `tree_fit`, with every preset filled in.
    estimated_error
        The error rate that pessimistic pruning expects on new data.
    validation_error
        The error on the validation rows of reduced-error pruning.
    alpha
        The complexity penalty per leaf that cost-complexity pruning used.

    Examples
    --------
    >>> loans = pl.DataFrame({"debt": [1, 2, 3, 8, 9], "late": ["no", "no", "no", "yes", "yes"]})
    >>> print(loans.dm.tree_fit("late", algorithm="cart"))
    Tree for late: 3 nodes, 2 leaves, depth 1, from 5 rows
    ├─ debt <= 5.5: no (3 rows, 100%)
    └─ debt > 5.5: yes (2 rows, 100%)
    """

    output: Target
    table: NodeTable
    options: TreeOptions
    class_weights: Floats
    estimated_error: float | None
    validation_error: float | None
    alpha: float | None

    _supports_explain: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        task, expected = self.options.task, self.output.task
        check_invariant(task == expected, f"options.task is {task!r}, but the target needs {expected!r}")
        for name in ("estimated_error", "validation_error", "alpha"):
            value = getattr(self, name)
            check_invariant(value is None or 0 <= value < math.inf, f"{name} is {value}, but must be finite and >= 0")
        if self.options.uses_fractional_instances:
            check_invariant(self.table.shrinkage is None, "table.shrinkage is set, but must be null for C4.5")
        check_splits(self.table, self.inputs)
        check_classes(self.table, self.output, self.class_weights)

    @property
    def n_nodes(self) -> int:
        """The number of splits and leaves."""
        return len(self.table)

    @property
    def n_leaves(self) -> int:
        """The number of leaves, empty branches included."""
        return int(self.table.is_leaf.sum())

    @property
    def depth(self) -> int:
        """The largest number of splits on the path to a leaf."""
        return int(self.table.depth[-1])

    def _build_prediction(
        self, frame: pl.LazyFrame, columns: Sequence[TypedColumn], options: PredictOptions, temporary_prefix: str
    ) -> PredictionExpressions:
        splits = self._splits.adapt_to_columns(columns)
        features = splits.encode_features(columns)
        predictor, result = self._get_predictor(splits), pl.col(f"{temporary_prefix}result")
        if options.is_single_use:
            predictor = KernelTreePredictor(splits, len(self.output.classes))
        needs_node = options.needs_probabilities or options.explain
        stages = predictor.leaf_index_stages if needs_node else predictor.prediction_stages
        frame = apply_to_frame(frame, f"{temporary_prefix}result", features, stages)
        node = result.struct.field("node")
        probabilities = predictor.build_probabilities(result) if options.needs_probabilities else ()
        explanation = None
        if options.explain:
            reasons = tables.build_reasons(self._paths, options.invert_condition)
            explanation = {
                "leaf": pl.when(gather_values(self.table.branches, node) == 0).then(node),
                "reason": lookup(reasons, 2 * node + predictor.build_unseen_mask(result)),
            }
        contributions = None
        if options.contributions:
            explainer = TreeExplainer.from_tree(splits, len(self.output.classes))
            frame, contributions = explainer.build_contributions(frame, features, f"{temporary_prefix}shap")
        return PredictionExpressions(frame, result.struct.field("value"), probabilities, explanation, contributions)

    def _predict_small_batch(self, rows: pl.DataFrame, name: str, proba: bool) -> list[pl.Series] | None:
        """The columns that `_add_predictions` would add; None where only that can predict, or raise its error."""
        if self.n_nodes == 1 or (proba and not len(self.output.classes)):
            return None
        splits, dtypes = self._splits, dict(zip(rows.columns, rows.dtypes, strict=True))
        read_features = cache(lambda: self._read_features("predict", rows.lazy()))
        if any(dtypes.get(feature.name) != feature.field.dtype for feature in self.inputs):
            splits = splits.adapt_to_columns(read_features())
        if splits.narrow_floats not in self._small_batch_predictors:
            predictor = self._get_predictor(splits).build_small_batch_predictor(self._decode_prediction)
            self._small_batch_predictors[splits.narrow_floats] = predictor
        predictor = self._small_batch_predictors[splits.narrow_floats]
        names = [name, *(self._get_probability_names(name) if proba else ())]
        if predictor is None or len({*names, *dtypes}) < len(names) + len(dtypes):
            return None
        outputs = predictor.predict_rows(rows, read_features, len(names))
        return outputs and list(map(pl.Series.alias, outputs, names, strict=True))

    def expr(self) -> pl.Expr:
        """The prediction as one elementwise Polars expression, named "prediction".

        It reads only the columns that the tree splits on, and checks their dtypes only in part.

        Examples
        --------
        >>> tree = pl.DataFrame({"x": [1, 9], "y": ["a", "b"]}).dm.tree_fit("y", algorithm="cart")
        >>> pl.DataFrame({"x": [0, 7, 8]}).filter(tree.expr() == "b")["x"].to_list()
        [7, 8]
        """
        features = self._splits.encode_features(self._read_features_without_schema())
        result = apply_to_struct(features, self._get_predictor(self._splits).prediction_stages)
        return self._decode_prediction(result.struct.field("value")).alias("prediction")

    def nodes(self) -> pl.DataFrame:
        """A row for each node, breadth first.

        The columns are `node`, `parent`, `depth`, the `condition` of the branch that leads to it, the
        `feature` that it splits on, `is_leaf`, then `prediction`, `support` and `confidence` (or `std`) as in
        `rules`, and `impurity` by the tree's criterion.

        Examples
        --------
        >>> tree = pl.DataFrame({"x": [1, 9], "y": ["a", "b"]}).dm.tree_fit("y", algorithm="cart")
        >>> tree.nodes().select("node", "parent", "condition", "feature", "support").rows()
        [(0, None, None, 'x', 2.0), (1, 0, 'x <= 5', None, 1.0), (2, 0, 'x > 5', None, 1.0)]
        """
        return tables.tabulate_nodes(self._paths, self._node_summary)

    def rules(self) -> pl.DataFrame:
        """A row for each leaf, with one merged condition for each column on its path.

        - `leaf` joins to the `<name>_leaf` column of `predict(explain=True)`.
        - `rule` is for reading. It shortens long lists, and omits unseen levels and the missing values of
          columns that had none in training.
        - `prediction` is the most probable class or the mean, after any shrinkage toward the parent.
        - `support` counts training rows, by `frequency=` but not by weight; C4.5 divides rows into fractions.
        - `confidence` is the fraction of those rows in the predicted class, by `weight=` if it was given, and
          null for an empty branch. A regression tree has `std`, their standard deviation, instead.
        - `probability`, in a default classification tree only, is what `predict` gives the predicted class,
          and `probabilities` is a struct with a field for each class.
        - `conditions` is the exact rule as SQL predicates, whose conjunction selects the rows of this leaf.

        Examples
        --------
        >>> rows = pl.DataFrame({"x": [1, 3, 5, 7], "y": ["a", "b", "b", "a"]})
        >>> rules = rows.dm.tree_fit("y", algorithm="cart").rules()
        >>> rules.select("rule", "prediction", "support", "confidence").rows()
        [('x <= 2', 'a', 1.0, 1.0), ('2 < x <= 6', 'b', 2.0, 1.0), ('x > 6', 'a', 1.0, 1.0)]
        >>> rows.sql("SELECT x FROM self WHERE " + " AND ".join(rules["conditions"][1]))["x"].to_list()
        [3, 5]
        """
        return tables.tabulate_rules(self._paths, self._node_summary)

    def importances(self) -> pl.DataFrame:
        """Each `feature` with its `importance` and its number of splits, `tests`, the most important first.

        Importance is the feature's fraction of the tree's total impurity decrease on the training rows.
        The fractions sum to 1, or are all 0 for a single leaf.

        Examples
        --------
        >>> rows = pl.DataFrame({"noise": [0, 0], "x": [1, 9], "y": ["a", "b"]})
        >>> rows.dm.tree_fit("y", algorithm="cart").importances().rows()
        [('x', 1.0, 1), ('noise', 0.0, 0)]
        """
        return tables.compute_importances(self.table, self.features)

    def to_sql(
        self,
        table: str | None = None,
        *,
        dialect: DialectName | None = None,
        proba: bool = False,
        threshold: Mapping[Any, float] | None = None,
        prepared: bool = False,
    ) -> str:
        """As `Model.to_sql`, but by default one flat `CASE` expression that both DuckDB and SQLite run.

        Missing and unseen values are routed as in `predict`. A `"c45"` tree adds a second expression
        for the rows that it blends. In SQLite, dates and times must be ISO text with a space before the
        time (in UTC if they had a zone), and durations whole microseconds. Classes that are dates or
        times come back as such text. A tree that needs more than 200 million characters raises `LimitError`.
        An absent column is an error in both databases. A column named "", or two that differ only in
        case, raise `ColumnError`.

        Examples
        --------
        >>> rows = pl.DataFrame({"x": [1, 9, 9], "y": ["a", "b", "b"]})
        >>> print(rows.dm.tree_fit("y", algorithm="cart").to_sql())
        CASE
          /* SQLite only /* */ WHEN NULL IN (`x`) THEN NULL -- */
          WHEN "x" <= 5.0e0 THEN 'a'
          ELSE 'b'
        END
        """
        if (table, dialect, proba, threshold) != (None, None, False, None):
            dialect = "duckdb" if dialect is None else dialect
            return super().to_sql(table, dialect=dialect, proba=proba, threshold=threshold, prepared=prepared)
        self._check_raw_inputs(prepared)
        return sql.build_sql(self._paths, self.classes)

    def to_dot(self, *, max_nodes: int | None = None) -> str:
        """The tree in Graphviz's DOT language.

        Parameters
        ----------
        max_nodes
            Draw at most this many nodes, those with the most rows first. By default all are drawn.

        Examples
        --------
        >>> tree = pl.DataFrame({"x": [1, 9], "y": ["a", "b"]}).dm.tree_fit("y", algorithm="cart")
        >>> [line.strip() for line in tree.to_dot().splitlines() if "->" in line]
        ['0 -> 1 [label=" x <= 5 "];', '0 -> 2 [label=" x > 5 "];']
        """
        max_nodes = self.n_nodes if max_nodes is None else max_nodes
        check_integer("to_dot", "max_nodes", max_nodes, 1)
        return display.render_dot(repr(self), *self._build_colored_rows(max_nodes, _MAX_DRAWN_LEVELS))

    def plot(self, *, max_nodes: int = 31) -> Any:
        """The tree as an Altair chart, from left to right. It needs the `plot` extra, but not Graphviz.

        Parameters
        ----------
        max_nodes
            Draw at most this many nodes, those with the most rows first. A box says how many it hides.

        Examples
        --------
        >>> tree = pl.DataFrame({"x": [1, 9], "y": ["a", "b"]}).dm.tree_fit("y", algorithm="cart")
        >>> tree.plot().to_dict()["title"]["text"]
        'Tree for y: 3 nodes, 2 leaves, depth 1, from 2 rows'
        """
        check_integer("plot", "max_nodes", max_nodes, 1)
        return display.render_chart(repr(self), *self._build_colored_rows(max_nodes, _MAX_DRAWN_LEVELS))

    def __dir__(self) -> set[str]:
        """Omit the undocumented fields, whose public names the file format fixes."""
        return set(super().__dir__()) - {"inputs", "output", "preparation", "preceding_steps", "table", "class_weights"}

    def __repr__(self) -> str:
        size = "1 leaf" if self.n_nodes == 1 else f"{self.n_nodes:,} nodes, {self.n_leaves:,} leaves"
        rows = f"{self.n_rows:,} row{'s' * (self.n_rows > 1)}"
        return f"Tree for {format_value(self.target)}: {size}, depth {self.depth:,}, from {rows}"

    def __str__(self) -> str:
        rows = build_display_rows(self._paths, self._node_summary, _MAX_PRINTED_NODES, _MAX_PRINTED_LEVELS)
        return display.render_text(repr(self), rows)

    def _repr_html_(self) -> str:
        return display.render_html(repr(self), *self._build_colored_rows(_MAX_NOTEBOOK_NODES, _MAX_PRINTED_LEVELS))

    def _build_colored_rows(self, max_nodes: int, max_levels: int) -> tuple[list[DisplayRow], list[str]]:
        rows = build_display_rows(self._paths, self._node_summary, max_nodes, max_levels)
        return rows, display.assign_colors(rows, is_classifier=bool(self.classes))

    @cached_property
    def _splits(self) -> EncodedSplits:
        return EncodedSplits(self.table, self.inputs, self.options.uses_fractional_instances)

    @cached_property
    def _predictors(self) -> dict[object, TreePredictor]:
        return {}

    @cached_property
    def _small_batch_predictors(self) -> dict[object, SmallBatchPredictor | None]:
        return {}

    def _get_predictor(self, splits: EncodedSplits) -> TreePredictor:
        if splits.narrow_floats not in self._predictors:
            self._predictors[splits.narrow_floats] = TreePredictor(splits, len(self.output.classes))
        return self._predictors[splits.narrow_floats]

    @cached_property
    def _paths(self) -> PathConditions:
        return PathConditions(self._splits)

    @cached_property
    def _node_summary(self) -> pl.DataFrame:
        return tables.summarize_nodes(self.table, self.output, self.class_weights)
