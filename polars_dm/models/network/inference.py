"""Exact inference by variable elimination, in log space and vectorized over rows of evidence."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_dm.core.arrays import Floats, Ints
from polars_dm.core.errors import LimitError
from polars_dm.core.parallel import split_range
from polars_dm.models.network.graph import find_ancestors

MAX_TABLE_CELLS = 2**22
"""The limit on a conditional probability table, and on an intermediate table for one row of evidence."""

_CELLS_PER_BATCH = 2**19


class Factor(NamedTuple):
    scope: tuple[int, ...]
    """Ascending variable indices, one for each leading axis of `values`."""
    values: NDArray[Any]

    def broadcast(self, scope: Sequence[int]) -> NDArray[Any]:
        """`values` with an axis of length 1 for each other variable of the ascending `scope`."""
        return self.values[tuple(slice(None) if variable in self.scope else None for variable in scope)]


class Elimination(NamedTuple):
    variable: int
    scope: tuple[int, ...]
    """The variables of the product from which `variable` is summed out."""
    cell_count: int


class Plan(NamedTuple):
    families: list[int]
    """The variables whose tables affect the result."""
    eliminations: list[Elimination]

    @property
    def cell_count(self) -> int:
        return sum(step.cell_count for step in self.eliminations)

    @property
    def max_cell_count(self) -> int:
        return max((step.cell_count for step in self.eliminations), default=1)


def take_factors(factors: list[Factor], variable: int) -> list[Factor]:
    """Remove the factors whose scope has `variable` from `factors`, and return them."""
    taken = [factor for factor in factors if variable in factor.scope]
    factors[:] = [factor for factor in factors if variable not in factor.scope]
    return taken


def _sum_out(log_values: Floats, axis: int) -> Floats:
    maximum = log_values.max(axis=axis, keepdims=True)
    shifted = log_values - np.maximum(maximum, -1e300)
    # `exp` is several times slower where it underflows. Terms of exp(-100) do not change a sum of at least 1.
    np.maximum(shifted, -100.0, out=shifted)
    return np.log(np.exp(shifted, out=shifted).sum(axis=axis)) + maximum.squeeze(axis)


@dataclass(frozen=True, eq=False)
class InferenceEngine:
    sizes: Sequence[int]
    parents: Sequence[tuple[int, ...]]
    log_tables: Sequence[Floats]
    """Each variable's log probabilities, of shape (parent combinations, states)."""

    def get_family(self, variable: int) -> tuple[int, ...]:
        return (*self.parents[variable], variable)

    def get_factor(self, variable: int) -> Factor:
        """The table of `variable`, without axes for variables that have one state."""
        family = [member for member in self.get_family(variable) if self.sizes[member] > 1]
        table = self.log_tables[variable].reshape([self.sizes[member] for member in family])
        return Factor(tuple(sorted(family)), table.transpose(np.argsort(family).tolist()))

    def build_plan(self, query: int | None, observed: Iterable[int], hidden: Collection[int], *, prune: bool) -> Plan:
        """Order the `hidden` variables, smallest table first. A variable in both lists is observed in some rows.

        `prune` omits the tables that only scale the result by a constant for each row.
        """
        queries = [] if query is None else [query]
        families = sorted(find_ancestors(self.parents, [*observed, *queries]))
        neighbors: dict[int, set[int]] = defaultdict(set)
        for variable in families:
            scope = [member for member in self.get_family(variable) if member in hidden or member == query]
            for member in scope:
                neighbors[member].update(scope)
        if prune and query is not None:
            connected = find_ancestors([neighbors.get(index, ()) for index in range(len(self.sizes))], queries)
            families = [variable for variable in families if not connected.isdisjoint(self.get_family(variable))]
            neighbors = {variable: neighbors[variable] for variable in connected}

        def count_cells(variable: int) -> int:
            return math.prod(self.sizes[member] for member in neighbors[variable])

        costs = {variable: count_cells(variable) for variable in sorted(neighbors) if variable != query}
        eliminations = []
        while costs:
            variable = min(costs, key=costs.__getitem__)
            members = neighbors.pop(variable)
            eliminations.append(Elimination(variable, tuple(sorted(members)), costs.pop(variable)))
            for member in members - {variable}:
                neighbors[member] = (neighbors[member] | members) - {variable}
                if member != query:
                    costs[member] = count_cells(member)
        return Plan(families, eliminations)

    def compute_log_joint(self, operation: str, codes: Ints, query: int | None, *, prune: bool) -> Floats:
        """The log probability of each state of `query` and each row's evidence, of shape (states, rows).

        `codes` has shape (variables, rows). A code equal to the variable's size is summed out.
        """
        sizes = np.array(self.sizes)
        is_missing = codes >= sizes[:, None]
        is_evidence = (sizes > 1) & (np.arange(len(sizes)) != query)
        is_missing[~is_evidence] = False
        result = np.empty((1 if query is None else self.sizes[query], codes.shape[1]))
        is_incomplete = is_missing.any(axis=0)
        pending = [rows for rows in (np.flatnonzero(~is_incomplete), np.flatnonzero(is_incomplete)) if len(rows)]
        while pending:
            rows = pending.pop()
            missing_counts = is_missing[:, rows].sum(axis=1)
            observed = set(np.flatnonzero(is_evidence & (missing_counts < len(rows))).tolist())
            plan = self.build_plan(query, observed, set(np.flatnonzero(missing_counts).tolist()), prune=prune)
            partial = [step.variable for step in plan.eliminations if step.variable in observed]
            if plan.cell_count * len(rows) > _CELLS_PER_BATCH and partial:
                # Rows that share their missing variables need smaller tables.
                mask = is_missing[min(partial, key=lambda index: abs(2 * missing_counts[index] - len(rows))), rows]
                pending += [rows[~mask], rows[mask]]
                continue
            if plan.max_cell_count > MAX_TABLE_CELLS:
                raise LimitError(
                    f"{operation}: summing out the unobserved variables needs a table of {plan.max_cell_count:,} "
                    f"cells, above the limit of {MAX_TABLE_CELLS:,}. Give more evidence, or refit with a smaller "
                    "max_parents or bins."
                )
            row_cells = plan.max_cell_count + len(plan.families) * len(result)
            for start, stop in split_range(len(rows), max(_CELLS_PER_BATCH // max(row_cells, 1), 1)):
                batch = rows[start:stop]
                result[:, batch] = self._eliminate_variables(plan, codes[:, batch], query, observed)
        return result

    def _eliminate_variables(self, plan: Plan, codes: Ints, query: int | None, observed: Collection[int]) -> Floats:
        """The last axis of every factor is the row, or has length 1."""
        free = {query, *(step.variable for step in plan.eliminations)}
        factors = [self._apply_evidence(self.get_factor(variable), codes, free) for variable in plan.families]
        for variable, scope, _ in plan.eliminations:
            terms = take_factors(factors, variable)
            if variable in observed:
                column, size = codes[variable], self.sizes[variable]
                is_possible = (column == np.arange(size)[:, None]) | (column == size)
                terms.append(Factor((variable,), np.where(is_possible, 0.0, -np.inf)))
            terms.sort(key=lambda term: term.values.size)
            product = reduce(np.add, (term.broadcast(scope) for term in terms))
            remaining = tuple(member for member in scope if member != variable)
            factors.append(Factor(remaining, _sum_out(product, scope.index(variable))))
        return reduce(np.add, (factor.values for factor in factors), np.zeros((1, 1)))

    def _apply_evidence(self, factor: Factor, codes: Ints, free: Collection[int | None]) -> Factor:
        """Index the axes of the variables that are not `free` by each row's code."""
        scope = tuple(member for member in factor.scope if member in free)
        fixed = [member for member in factor.scope if member not in free]
        table = factor.values.transpose([factor.scope.index(member) for member in (*scope, *fixed)])
        table = table.reshape(*table.shape[: len(scope)], -1)
        if not fixed:
            return Factor(scope, table)
        cells = reduce(lambda index, member: index * self.sizes[member] + codes[member], fixed[1:], codes[fixed[0]])
        return Factor(scope, table.take(cells, axis=-1))
