"""Association rules of a frame or a cluster."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_dm.core.arrays import Floats, compute_offsets
from polars_dm.core.columns import Columns, DtypeConstraint, select_columns
from polars_dm.core.deferred import defer_report
from polars_dm.core.dtypes import NUMERIC
from polars_dm.core.errors import OptionError
from polars_dm.core.expressions import cast_to_string
from polars_dm.core.parallel import check_interrupt, parallel_map, split_range
from polars_dm.core.progress import show_progress
from polars_dm.core.source import Source
from polars_dm.core.validation import check_integer, check_number, raise_invalid_option
from polars_dm.mining.patterns.counting import Partitions, count_itemsets
from polars_dm.mining.patterns.itemsets import cache_transactions, search_partitions
from polars_dm.mining.patterns.options import MiningOptions, PatternQuery, convert_threshold
from polars_dm.mining.patterns.transactions import ItemCounts, Transactions, resolve_transactions
from polars_dm.mining.patterns.tree import Int32s, PatternTree, argsort_in_place, decode_labels
from polars_dm.plot.patterns import build_rules_chart
lazy from polars_dm.mining.patterns.kernels import rules as kernels

_SIDES = ("antecedent", "consequent")
_MEASURES = ("support", "confidence", "lift", "leverage", "conviction")
_NODES_PER_CALL = 2**15


def _list_items(operation: str, side: str, selection: Any) -> list[Any] | None:
    if selection is None:
        return None
    items = list(selection) if isinstance(selection, Iterable) and not isinstance(selection, str) else [selection]
    if not items or any(isinstance(item, pl.Expr | list | dict | set) for item in items):
        raise_invalid_option(operation, side, selection, "an item or a non-empty list of items")
    return items


@dataclass(frozen=True, eq=False)
class _RuleItems:
    """The items to search, ranked so that every rule has one with a rank of at least `first_required`."""

    counts: ItemCounts
    is_allowed: NDArray[np.bool_]
    """Shape (2, items), for antecedents and consequents."""
    first_required: int

    @classmethod
    def select(
        cls, form: Transactions, counts: ItemCounts, query: PatternQuery, selections: list[list[Any] | None]
    ) -> _RuleItems:
        is_allowed = np.ones((2, len(counts.items)), np.bool_)
        is_required = is_allowed[0]
        for side, selection, mask in zip(_SIDES, selections, is_allowed, strict=True):
            if selection is not None:
                matches = form.match_items(counts.items, selection)
                if counts.row_count and not matches:
                    raise OptionError(
                        f"{query.operation}: no item of {side}={selection[:10]!r} occurs in the data. "
                        f"Its most frequent items are {counts.items[:3].to_list()!r}."
                    )
                mask[:] = False
                mask[matches] = True
                is_required = mask
        ranks = np.flatnonzero(is_allowed.any(axis=0) & (counts.counts >= query.min_count))
        if is_required[ranks].all():
            ranks = ranks[: query.top_k]
        ranks = ranks[np.argsort(is_required[ranks], kind="stable")]
        selected = ItemCounts(counts.table[ranks], counts.row_count)
        return cls(selected, np.ascontiguousarray(is_allowed[:, ranks]), int((~is_required[ranks]).sum()))


def _count_remainders(partitions: Partitions, tree: PatternTree, first_required: int) -> PatternTree:
    """The subsets of the itemsets of `tree` that have no required item, with their counts."""
    remainders = tree.to_matrix()[:, 1:]
    if remainders.shape[1]:
        remainders = remainders[(remainders[:, 0] >= 0) & (remainders[:, 0] < first_required)]
    if not remainders.size:
        return PatternTree.concatenate([])
    distinct = pl.DataFrame(remainders, orient="row").unique().sort(pl.all()).to_numpy(order="c", writable=True)
    return PatternTree.from_matrix(distinct, count_itemsets(partitions, distinct))


def _generate_rules(
    tree: PatternTree, first_node: int, is_allowed: Any, min_confidence: float, query: PatternQuery
) -> Int32s:
    """The (itemset, antecedent, consequent) nodes of the rules of the itemsets from `first_node` on."""
    offsets = compute_offsets(tree.lengths.astype(np.int64))
    index = kernels.SubsetIndex(offsets, np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.int32))
    path, stack = tree.allocate_path(), np.empty((2, tree.max_length + 1), np.int64)
    buffer = np.empty((0, 3), np.int32)
    blocks, remaining = [buffer], query.max_patterns
    with show_progress(query.operation, len(tree), " itemsets") as advance_progress:
        for start, stop in split_range(len(tree), _NODES_PER_CALL):
            # An itemset's subsets precede it in preorder.
            kernels.index_subsets(tree.lengths, tree.tokens, tree.children, start, stop, path, index)
            arguments = (max(start, first_node), stop, min_confidence, is_allowed, remaining, stack)
            write_rules = partial(kernels.generate_rules, tree.counts, tree.children, index, *arguments)
            if (rule_count := write_rules(buffer)) > remaining:
                query.raise_limit_error("rules", "min_support, min_count or min_confidence")
            if rule_count > len(buffer):
                write_rules(buffer := np.empty((2 * rule_count, 3), np.int32))
            blocks.append(buffer[:rule_count].copy())
            remaining -= rule_count
            advance_progress(stop - start)
            check_interrupt()
    return np.concatenate(blocks)


def _tabulate_rules(tree: PatternTree, rules: Int32s, items: pl.Series, row_count: int) -> pl.DataFrame:
    def compute_lift(count: Floats, left: Floats, right: Floats) -> Floats:
        return count * row_count / (left * right)

    counts = tree.counts.astype(np.float64)
    keys = np.unique(-compute_lift(*counts.take(rules.T)), return_inverse=True)[1]
    max_count = tree.counts.max(initial=0)
    nodes = rules.take(argsort_in_place(keys * (max_count + 1) + max_count - tree.counts[rules[:, 0]]), axis=0).T
    is_used = np.zeros(len(tree), np.bool_)
    is_used[nodes[1:]] = True
    labels, label_rows = tree.write_labels(np.flatnonzero(is_used), items), np.cumsum(is_used) - 1
    table = pl.DataFrame(dict(zip(_SIDES, parallel_map(labels.gather, label_rows.take(nodes[1:])), strict=True)))
    count, left, right = counts.take(nodes)
    with np.errstate(divide="ignore", invalid="ignore"):
        conviction = np.where(count == left, np.inf, left * (row_count - right) / (row_count * (left - count)))
    return table.with_columns(
        *(decode_labels(pl.col(side), items) for side in _SIDES),
        count=count.astype(np.int64),
        support=count / row_count,
        confidence=count / left,
        lift=compute_lift(count, left, right),
        leverage=(count * row_count - left * right) / float(row_count) ** 2,
        conviction=conviction,
    )


def mine_association_rules(
    source: Source,
    item: Columns,
    transaction: Columns,
    min_confidence: float,
    antecedent: Any,
    consequent: Any,
    options: MiningOptions,
) -> Any:
    operation = source.operation
    check_number(operation, "min_confidence", min_confidence, 0, 1)
    form = resolve_transactions(operation, source.schema, item, transaction)
    selections = [_list_items(operation, "antecedent", antecedent), _list_items(operation, "consequent", consequent)]

    def compute_table() -> pl.DataFrame:
        sources = form.split_source(source)
        counts = ItemCounts.compute(sources, form)
        query = options.resolve_query(counts.row_count)
        selected = _RuleItems.select(form, counts, query, selections)
        with cache_transactions(sources, form, selected.counts) as partitions:
            tree = search_partitions(partitions, selected.counts, query, selected.first_required)
            trees = [_count_remainders(partitions, tree, selected.first_required)] if selected.first_required else []
        complete_tree = PatternTree.concatenate([*trees, tree])
        first_node = len(complete_tree) - len(tree)
        rules = _generate_rules(
            complete_tree, first_node, selected.is_allowed, convert_threshold(min_confidence), query
        )
        return _tabulate_rules(complete_tree, rules, selected.counts.items.cast(form.item_dtype), counts.row_count)

    schema = {**dict.fromkeys(_SIDES, pl.List(form.item_dtype)), "count": pl.Int64()}
    return defer_report(source, compute_table, schema | dict.fromkeys(_MEASURES, pl.Float64()))


def plot_association_rules(source: Source, max_rules: int) -> Any:
    operation, schema = source.operation, source.schema
    check_integer(operation, "max_rules", max_rules, 1)
    measures = ["count", "support", "confidence", "lift"]
    select_columns(operation, schema, measures, NUMERIC)
    select_columns(operation, schema, _SIDES, DtypeConstraint(lambda dtype: dtype == pl.List, "lists of items"))
    dtypes: dict[str, Any] = dict(schema)
    sides = [
        pl.col(side).list.eval(cast_to_string(pl.element(), dtypes[side].inner)).list.join(", ") for side in _SIDES
    ]
    source = source.materialize()
    rules = source.aggregate(lambda partition: partition.head(max_rules).select(*sides, *measures))
    return build_rules_chart(rules, source.count_rows())
