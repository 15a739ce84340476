"""The options of `bayes_network_fit`, and the fit of a network's structure and tables."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from graphlib import CycleError
from typing import Any, ClassVar, Literal

import numpy as np

from polars_dm.core.arrays import Ints
from polars_dm.core.columns import make_temporary_prefix
from polars_dm.core.errors import ColumnError, LimitError, OptionError
from polars_dm.core.parallel import limit_blas_threads
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_choice, check_integer, check_number, raise_invalid_option
from polars_dm.models.features import Feature, Target, describe_features
from polars_dm.models.learners import FeatureLearner, TargetLearner, cache_encoded_rows
from polars_dm.models.network.graph import Adjacency, Constraints, list_parents, sort_topologically
from polars_dm.models.network.inference import MAX_TABLE_CELLS
from polars_dm.models.network.model import BayesNetwork, Node
from polars_dm.models.network.variables import fit_states, get_target_states
lazy from polars_dm.models.network.counts import CodedPartition, FamilyCounter
lazy from polars_dm.models.network.pc import learn_pc
lazy from polars_dm.models.network.search import StructureSearch
lazy from polars_dm.models.network.spanning_tree import learn_tree

type Arcs = Sequence[tuple[str, str]]
type StructureMethod = Literal["tan", "search", "chow_liu", "pc"]
type Score = Literal["bic", "bdeu"]

MAX_VARIABLES = 500

# A learned arc must leave this many rows per table cell, which keeps identifiers from becoming parents.
_MIN_ROWS_PER_CELL = 5
_ALWAYS_ALLOWED_CELLS = 100


@dataclass(frozen=True, kw_only=True)
class NetworkLearner(FeatureLearner):
    operation: ClassVar[str] = "bayes_network_fit"

    structure: StructureMethod | Arcs
    score: Score
    max_parents: int | None
    required: Arcs | None
    forbidden: Arcs | None
    smoothing: float
    bins: int | None
    tabu: int
    restarts: int
    equivalent_sample_size: float
    alpha: float
    seed: int

    def __post_init__(self) -> None:
        operation = self.operation
        if isinstance(self.structure, str):
            check_choice(operation, "structure", self.structure, StructureMethod)
        else:
            self._check_arcs("structure", self.structure)
        if self.structure == "tan" and not self.get_reserved_columns():
            raise OptionError(f'{operation}: structure="tan" needs a target. Pass one, or use structure="chow_liu".')
        for name in ("required", "forbidden"):
            if getattr(self, name) is not None:
                self._check_arcs(name, getattr(self, name))
        check_choice(operation, "score", self.score, Score)
        if self.max_parents is not None:
            check_integer(operation, "max_parents", self.max_parents, 0)
        if self.bins is not None:
            check_integer(operation, "bins", self.bins, 2, 1_000)
        check_number(operation, "smoothing", self.smoothing, 0, 1e100)
        check_integer(operation, "tabu", self.tabu, 0, 10_000)
        check_integer(operation, "restarts", self.restarts, 0, 10_000)
        check_number(operation, "equivalent_sample_size", self.equivalent_sample_size, 1e-6, 1e6)
        check_number(operation, "alpha", self.alpha, 0, 1, exclusive=True)
        check_integer(operation, "seed", self.seed, 0)

    def _check_arcs(self, name: str, arcs: Any) -> None:
        if not isinstance(arcs, list | tuple | set) or not all(
            isinstance(arc, list | tuple) and len(arc) == 2 and all(isinstance(end, str) for end in arc) for arc in arcs
        ):
            raise_invalid_option(self.operation, name, arcs, "a list of (parent, child) column names")

    def fit(self, source: Source, reserved: Collection[str]) -> BayesNetwork:
        fields = self.select_fields(source, reserved)
        row_count, features = describe_features(source, fields, self.nominal)
        return self._fit_network(source.select_columns(field.name for field in fields), row_count, features, None)

    def _fit_network(
        self, source: Source, row_count: int, features: Sequence[Feature], target: Target | None
    ) -> BayesNetwork:
        names = [variable.field.name for variable in (*features, target) if variable is not None]
        if len(names) > MAX_VARIABLES:
            raise LimitError(
                f"{self.operation}: {len(names):,} variables exceed the limit of {MAX_VARIABLES}. Pass fewer features."
            )
        states = fit_states(source, features, target, self.bins) + ([get_target_states(target)] if target else [])
        sizes, prefix = np.array([variable.size for variable in states]), make_temporary_prefix(names)
        constraints = self._build_constraints(names, sizes, row_count)
        encoders = [
            variable.encode_column(TypedColumn.from_schema(source.schema, name)).alias(f"{prefix}{index}")
            for index, (variable, name) in enumerate(zip(states, names, strict=True))
        ]
        with cache_encoded_rows(source, partial(CodedPartition.from_rows, encoders, sizes), len(names)) as partitions:
            counter = FamilyCounter(partitions, sizes, row_count)
            arcs = self._learn_arcs(counter, constraints)
            self._check_table_sizes(names, sizes, arcs)
            parents = [list_parents(arcs, child) for child in range(len(names))]
            tables = [counter.count_family(child, family) for child, family in enumerate(parents)]
            nodes = tuple(map(Node, states, parents, tables, strict=True))
            bic = math.fsum(counter.compute_bic(child, node.counts) for child, node in enumerate(nodes))
        return BayesNetwork(
            inputs=tuple(features),
            output=target,
            n_rows=row_count,
            nodes=nodes,
            smoothing=float(self.smoothing),
            bic=bic,
        )

    def _learn_arcs(self, counter: FamilyCounter, constraints: Constraints) -> Adjacency:
        match self.structure:
            case "tan":
                return learn_tree(counter, constraints, len(constraints.sizes) - 1)
            case "chow_liu":
                return learn_tree(counter, constraints, None)
            case "pc":
                return learn_pc(counter, constraints, self.alpha)
            case "search":
                prior = float(self.equivalent_sample_size) if self.score == "bdeu" else 0.0
                with limit_blas_threads():
                    return StructureSearch(counter, constraints, prior).find_arcs(self.tabu, self.restarts, self.seed)
        return constraints.required

    def _build_adjacency(self, option: str, names: list[str]) -> Adjacency:
        arcs, adjacency = getattr(self, option), np.zeros((len(names), len(names)), np.bool_)
        for arc in () if arcs is None or isinstance(arcs, str) else arcs:
            for name in arc:
                if name not in names:
                    raise ColumnError(
                        f"{self.operation}: {option} names {name!r}, which is not a feature or the target."
                    )
            adjacency[names.index(arc[0]), names.index(arc[1])] = True
        return adjacency

    def _build_constraints(self, names: list[str], sizes: Ints, row_count: int) -> Constraints:
        required = self._build_adjacency("required", names) | self._build_adjacency("structure", names)
        forbidden = self._build_adjacency("forbidden", names)
        if conflicts := [(names[parent], names[child]) for parent, child in np.argwhere(required & forbidden)]:
            raise OptionError(f"{self.operation}: arc {conflicts[0]} is both required and forbidden.")
        try:
            sort_topologically(list_parents(required, child) for child in range(len(names)))
        except CycleError as error:
            cycle = " -> ".join(repr(names[index]) for index in error.args[1])
            raise OptionError(f"{self.operation}: the given arcs form the cycle {cycle}. Remove one.") from None
        max_parents, parent_counts = len(names) if self.max_parents is None else self.max_parents, required.sum(axis=0)
        if parent_counts.max() > max_parents:
            raise OptionError(
                f"{self.operation}: the given arcs give {names[parent_counts.argmax()]!r} {parent_counts.max()} "
                f"parents, more than max_parents={max_parents}."
            )
        self._check_table_sizes(names, sizes, required)
        allowed = ~forbidden & np.outer(sizes > 1, sizes > 1) & ~np.eye(len(names), dtype=np.bool_)
        max_cells = min(max(row_count // _MIN_ROWS_PER_CELL, _ALWAYS_ALLOWED_CELLS), MAX_TABLE_CELLS)
        return Constraints(sizes, required, allowed, max_parents, max_cells)

    def _check_table_sizes(self, names: list[str], sizes: Ints, arcs: Adjacency) -> None:
        for child, name in enumerate(names):
            if (cell_count := math.prod(sizes[[child, *list_parents(arcs, child)]].tolist())) > MAX_TABLE_CELLS:
                raise LimitError(
                    f"{self.operation}: the table of {name!r} given its parents has {cell_count:,} cells, above the "
                    f"limit of {MAX_TABLE_CELLS:,}. Exclude the column, merge levels or remove arcs."
                )


@dataclass(frozen=True, kw_only=True)
class NetworkClassifierLearner(NetworkLearner, TargetLearner):
    def __post_init__(self) -> None:
        TargetLearner.__post_init__(self)
        NetworkLearner.__post_init__(self)
        if self.task == "regress":
            raise OptionError(f'{self.operation}: a network only classifies. Bin the target, or omit task="regress".')

    def fit(self, source: Source, reserved: Collection[str]) -> BayesNetwork:
        training = self.build_training_set(source, reserved)
        return self._fit_network(training.source, training.row_count, training.features, training.target)
