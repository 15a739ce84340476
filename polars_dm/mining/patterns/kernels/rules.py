"""Association rules from a `PatternTree` of itemsets that has every subset of its nodes."""

from typing import Any, NamedTuple

from polars_dm.core.arrays import Ints
from polars_dm.core.jit import as_int, jit_kernel
from polars_dm.mining.patterns.kernels.tree import ChildIndex, find_child


class SubsetIndex(NamedTuple):
    """For each item of each node, from `offsets[node]`: the item, and the node without it (-1 if empty)."""

    offsets: Ints
    items: Any
    subsets: Any


@jit_kernel
def index_subsets(
    lengths: Any, tokens: Any, children: ChildIndex, start: int, stop: int, ancestors: Ints, index: SubsetIndex
) -> None:
    """Fill `index` for the nodes from `start` to `stop`. `ancestors` keeps the path between consecutive calls."""
    ancestors[0] = -1
    for node in range(start, stop):
        last, offset, item = lengths[node] - 1, index.offsets[node], as_int(tokens[node])
        parent, ancestors[last + 1] = ancestors[last], node
        for position in range(last):
            entry = index.offsets[parent] + position
            index.items[offset + position] = index.items[entry]
            index.subsets[offset + position] = find_child(children, as_int(index.subsets[entry]), item)
        index.items[offset + last], index.subsets[offset + last] = item, parent


@jit_kernel
def generate_rules(
    counts: Ints,
    children: ChildIndex,
    index: SubsetIndex,
    start: int,
    stop: int,
    min_confidence: float,
    is_allowed: Any,
    max_rules: int,
    stack: Ints,
    rules: Any,
) -> int:
    """Write the (itemset, antecedent, consequent) nodes of the rules of the nodes from `start` to `stop`.

    `is_allowed` has shape (2, items), for antecedents and consequents. `stack` has shape (2, longest itemset + 1).
    Returns the number of rules, which may exceed the rows of `rules`. It stops once that exceeds `max_rules`.
    """
    antecedents, positions, rule_count = stack[0], stack[1], 0
    for node in range(start, stop):
        items = index.items[index.offsets[node] : index.offsets[node + 1]]
        # Items move to the consequent from the last to the first, so those before keep their positions.
        depth, antecedents[0], positions[0] = 0, node, len(items)
        is_first_sibling = True
        while depth >= 0:
            position = positions[depth] - 1
            if position < 0 or depth + 1 == len(items) or not (is_first_sibling or is_allowed[0, items[position + 1]]):
                depth, is_first_sibling = depth - 1, False
                continue
            positions[depth], is_first_sibling = position, False
            antecedent = index.subsets[index.offsets[antecedents[depth]] + position]
            # A correctly rounded quotient equals the threshold whenever the exact ratio does.
            if not is_allowed[1, items[position]] or counts[node] / counts[antecedent] < min_confidence:
                continue
            depth, is_first_sibling = depth + 1, True
            antecedents[depth], positions[depth] = antecedent, position
            while position and is_allowed[0, items[position - 1]]:
                position -= 1
            if position:
                continue
            if rule_count < len(rules):
                consequent = as_int(-1)
                for level in range(depth - 1, -1, -1):
                    consequent = find_child(children, consequent, as_int(items[positions[level]]))
                rules[rule_count, 0], rules[rule_count, 1], rules[rule_count, 2] = node, antecedent, consequent
            rule_count += 1
            if rule_count > max_rules:
                return rule_count
    return rule_count
