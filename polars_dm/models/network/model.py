"""A fitted Bayesian network: its reports, queries and predictions."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from graphlib import CycleError
from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.errors import ColumnError, DataError, ModelFileError
from polars_dm.core.expressions import ExpressionBuilder
from polars_dm.core.parallel import choose_engine
from polars_dm.core.schema import Field, validate_and_cast_columns
from polars_dm.core.serialization import check_invariant
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import raise_invalid_option
from polars_dm.models.base import Model, PredictionExpressions, PredictOptions
from polars_dm.models.batches import map_feature_batches
from polars_dm.models.invariants import check_array
from polars_dm.models.linear_scores import build_classification
from polars_dm.models.network.graph import sort_topologically
from polars_dm.models.network.inference import InferenceEngine
from polars_dm.models.network.symbolic import ExpressionArithmetic, unroll_log_joint
from polars_dm.models.network.variables import States
from polars_dm.models.staged import StagedPrediction
from polars_dm.models.tree.export.display import quote_label
from polars_dm.plot.network import build_network_chart
from polars_dm.stats.impurity import compute_information_gain

_MIN_PREDICTION_PROBABILITY = 1e-100
"""Without smoothing, this keeps the prediction defined for a row that the network deems impossible."""


@dataclass(frozen=True, eq=False)
class Node:
    states: States
    parents: tuple[int, ...]
    counts: Floats
    """Shape (parent combinations, states). The last parent varies fastest."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BayesNetwork(Model, tag="bayes_network"):
    """A discrete Bayesian network, as `bayes_network_fit` returns it.

    `bic` is the log likelihood minus ln(rows) / 2 for each parameter. Higher is better.
    """

    nodes: tuple[Node, ...]
    """One for each feature, then one for the target."""
    smoothing: float
    bic: float

    def __post_init__(self) -> None:
        super().__post_init__()
        fields, nodes = self._get_fields(), self.nodes
        check_invariant(self.inputs and len(nodes) == len(fields), "nodes must have one item for each variable")
        check_invariant(0 <= self.smoothing <= 1e100, f"smoothing must be from 0 to 1e100, not {self.smoothing}")
        is_classifier = len(self.classes) == len(nodes[-1].states.values) > 0 and not nodes[-1].states.is_binned
        check_invariant(self.output is None or is_classifier, "the last node must have one state for each class")
        for node, field in zip(nodes, fields, strict=True):
            is_valid = len(set(node.parents) & set(range(len(nodes)))) == len(node.parents)
            check_invariant(is_valid, f"{field.name!r} has a duplicate or out-of-range parent index")
            combination_count = math.prod(nodes[parent].states.size for parent in node.parents)
            check_array("counts", node.counts, (combination_count, node.states.size), "non-negative")
            check_invariant(node.counts.max() < 2**63, f"{field.name!r} has a count above 2**63")
        try:
            sort_topologically(node.parents for node in nodes)
        except CycleError as error:
            raise ModelFileError("the parents of nodes form a cycle") from error

    def __repr__(self) -> str:
        prefix = "" if self.target is None else f"{self.target!r}: "
        arc_count = sum(len(node.parents) for node in self.nodes)
        return f"BayesNetwork({prefix}{len(self.nodes)} variables, {arc_count} arcs, BIC={self.bic:.1f})"

    def _get_fields(self) -> list[Field]:
        return [variable.field for variable in (*self.inputs, self.output) if variable is not None]

    def _get_names(self) -> list[str]:
        return [field.name for field in self._get_fields()]

    def _get_target_index(self) -> int | None:
        return None if self.output is None else len(self.inputs)

    def _build_engine(self, min_probability: float) -> InferenceEngine:
        log_tables = []
        for node in self.nodes:
            # An unobserved parent combination is uniform, also without smoothing.
            counts = np.where(node.counts.any(axis=1, keepdims=True), node.counts + self.smoothing, 1.0)
            with np.errstate(divide="ignore"):
                log_tables.append(np.log(np.maximum(counts / counts.sum(axis=1, keepdims=True), min_probability)))
        sizes, parents = [node.states.size for node in self.nodes], [node.parents for node in self.nodes]
        return InferenceEngine(sizes, parents, log_tables)

    @cached_property
    def _query_engine(self) -> InferenceEngine:
        return self._build_engine(0.0)

    @cached_property
    def _prediction_engine(self) -> InferenceEngine:
        return self._build_engine(_MIN_PREDICTION_PROBABILITY)

    def _list_arcs(self) -> list[tuple[int, int, float]]:
        arcs = []
        for child, node in enumerate(self.nodes):
            sizes = [self.nodes[parent].states.size for parent in node.parents]
            for axis, parent in enumerate(node.parents):
                tables = node.counts.reshape(math.prod(sizes[:axis]), sizes[axis], -1, node.states.size).swapaxes(1, 2)
                bits = (compute_information_gain(tables) * tables.sum(axis=(2, 3))).sum() / max(tables.sum(), 1)
                arcs.append((parent, child, max(float(bits), 0.0)))
        return sorted(arcs, key=lambda arc: -round(arc[2], 12))

    def arcs(self) -> pl.DataFrame:
        """Each arc's `parent`, `child` and `strength`, strongest first. A direction is not proof of cause.

        The strength is the mutual information of the two in bits, given the child's other parents.

        Examples
        --------
        >>> frame = pl.DataFrame({"rain": [True, False] * 4, "grass": ["wet", "dry"] * 4})
        >>> frame.dm.bayes_network_fit().arcs().rows()
        [('rain', 'grass', 1.0)]
        """
        names = self._get_names()
        rows = [(names[parent], names[child], strength) for parent, child, strength in self._list_arcs()]
        return pl.DataFrame(
            rows, schema={"parent": pl.String, "child": pl.String, "strength": pl.Float64}, orient="row"
        )

    def query_posterior(self, variable: str, evidence: Mapping[str, Any] | None = None) -> pl.DataFrame:
        """The exact `probability` of each `value` of `variable`, given `evidence`.

        Parameters
        ----------
        variable
            A feature or the target. The values of a numeric feature are intervals.
        evidence
            The observed value of any other variables. None and NaN are summed out, and so is a level that
            training did not see, with a warning.

        Examples
        --------
        >>> frame = pl.DataFrame({"rain": [True, False] * 4, "grass": ["wet", "dry"] * 4})
        >>> posterior = frame.dm.bayes_network_fit().query_posterior("rain", {"grass": "wet"})
        >>> posterior.with_columns(pl.col("probability").round(3)).rows()
        [(False, 0.167), (True, 0.833)]
        """
        if not isinstance(evidence, Mapping | None):
            raise_invalid_option("query_posterior", "evidence", evidence, "a mapping from a variable to its value")
        evidence, names, engine = evidence or {}, self._get_names(), self._query_engine
        for name in (variable, *evidence):
            if name not in names:
                raise ColumnError(f"query_posterior: {name!r} is not among the network's variables, {names}.")
        if variable in evidence:
            raise ColumnError(f"query_posterior: {variable!r} is the queried variable. Remove it from evidence.")
        codes, query = np.array(engine.sizes)[:, None], names.index(variable)
        for name, value in evidence.items():
            codes[names.index(name)] = self._encode_evidence(names.index(name), value)
        log_joint = engine.compute_log_joint("query_posterior", codes, query, prune=self.smoothing > 0)[:, 0]
        if log_joint.max() == -np.inf:
            raise DataError(f"query_posterior: evidence={evidence!r} has probability 0. Refit with smoothing above 0.")
        joint = np.exp(log_joint - log_joint.max())
        labels = self.nodes[query].states.get_labels(self._get_fields()[query].dtype)
        return pl.DataFrame({"value": labels, "probability": joint / joint.sum()})

    def _encode_evidence(self, index: int, value: Any) -> int:
        field, states = self._get_fields()[index], self.nodes[index].states
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return states.size
        row = pl.LazyFrame({field.name: [value]})
        (column,) = validate_and_cast_columns("query_posterior", row, [field])
        code = int(row.select(states.encode_column(column)).collect(engine=choose_engine("in-memory")).item())
        if code == states.size:
            message = f"query_posterior: {field.name!r} never had the value {value!r} in training, so it is summed out."
            warnings.warn(message, stacklevel=3)
        return code

    def to_dot(self) -> str:
        """The graph in Graphviz's DOT language, with each arc's strength as its label.

        Examples
        --------
        >>> frame = pl.DataFrame({"rain": [True, False] * 4, "grass": ["wet", "dry"] * 4})
        >>> frame.dm.bayes_network_fit().to_dot().splitlines()[-2]
        '  0 -> 1 [label=" 1"];'
        """
        lines = ['node [shape=box, style=rounded, fontname="sans-serif"];']
        lines += [f"{index} [label={quote_label(name)}];" for index, name in enumerate(self._get_names())]
        lines += [f'{parent} -> {child} [label=" {strength:.2g}"];' for parent, child, strength in self._list_arcs()]
        return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"

    def plot(self) -> Any:
        """The graph as an Altair chart, with stronger arcs drawn wider. It needs the `plot` extra, but not Graphviz.

        Examples
        --------
        >>> frame = pl.DataFrame({"rain": [True, False] * 4, "grass": ["wet", "dry"] * 4})
        >>> type(frame.dm.bayes_network_fit().plot()).__name__
        'LayerChart'
        """
        title = f"Bayesian network, BIC {self.bic:,.1f}"
        return build_network_chart(self._get_names(), self._list_arcs(), self._get_target_index(), title)

    def expr(self) -> pl.Expr:
        """The prediction as one native expression. Beyond 5,000 terms or 100 features, it raises `ExportError`.

        Examples
        --------
        >>> model = pl.DataFrame({"x": [1, 2, 8, 9], "y": ["a", "a", "b", "b"]}).dm.bayes_network_fit("y", bins=2)
        >>> pl.DataFrame({"x": [0, 7]}).filter(model.expr() == "b")["x"].to_list()
        [7]
        """
        builder = ExpressionBuilder()
        log_joint = self._unroll_inference(builder, self._read_features_without_schema())
        prediction = self._build_outputs(builder, log_joint, proba=False).prediction
        return builder.build_expression(self._decode_prediction(prediction)).alias("prediction")

    def _encode_features(self, columns: Sequence[TypedColumn]) -> list[pl.Expr]:
        return [node.states.encode_column(column) for node, column in zip(self.nodes, columns, strict=False)]

    def _unroll_inference(self, builder: ExpressionBuilder, columns: Sequence[TypedColumn]) -> list[pl.Expr]:
        arithmetic = ExpressionArithmetic()
        codes = arithmetic.bind(self._encode_features(columns))
        log_joint = unroll_log_joint("expr", self._prediction_engine, arithmetic, codes, self._get_target_index())
        (array,) = builder.bind([arithmetic.build_array(log_joint)])
        return [array.arr.get(index) for index in range(len(log_joint))]

    def _build_outputs(self, builder: ExpressionBuilder, log_joint: Sequence[pl.Expr], proba: bool) -> StagedPrediction:
        scores = builder.bind([log_joint[1] - log_joint[0]] if len(log_joint) == 2 else log_joint)
        if self.output is None:
            return StagedPrediction(scores[0])
        return build_classification(builder, scores, len(log_joint), proba)

    def _build_prediction(
        self, frame: pl.LazyFrame, columns: Sequence[TypedColumn], options: PredictOptions, temporary_prefix: str
    ) -> PredictionExpressions:
        builder = ExpressionBuilder(temporary_prefix)
        if options.native:
            log_joint = self._unroll_inference(builder, columns)
        else:
            codes = pl.struct(code.alias(str(index)) for index, code in enumerate(self._encode_features(columns)))
            infer = partial(_infer_batch, self._prediction_engine, self._get_target_index())
            frame, log_joint = map_feature_batches(
                frame, f"{temporary_prefix}joint", codes, infer, len(self.classes) or 1
            )
        outputs = self._build_outputs(builder, log_joint, options.needs_probabilities)
        return PredictionExpressions(builder.build_frame(frame), *outputs)


def _infer_batch(engine: InferenceEngine, target: int | None, batch: pl.DataFrame) -> Floats:
    codes = np.zeros((len(engine.sizes), batch.height), np.int64)
    for index, column in enumerate(batch):
        codes[index] = column.to_numpy()
    return engine.compute_log_joint("predict", codes, target, prune=True)
