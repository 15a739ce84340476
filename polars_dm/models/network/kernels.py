"""Counting and scoring the contingency tables of one variable set extended by each of many candidates.

A candidate's table has shape (candidate states + 1, base cells + 1). Both last indices count missing values.
"""

import math
from typing import Any

from numpy.typing import NDArray

from polars_dm.core.arrays import Floats, Ints
from polars_dm.core.jit import jit_inline, jit_kernel


@jit_kernel
def count_extensions(
    codes: NDArray[Any],
    minority_rows: NDArray[Any],
    minority_offsets: Ints,
    modes: Ints,
    sizes: Ints,
    base: Ints,
    cell_count: int,
    candidates: Ints,
    table_offsets: Ints,
    cells: NDArray[Any],
    base_counts: Ints,
    tables: Ints,
) -> None:
    """Fill the zeroed `tables`. Only rows that differ from a candidate's mode are read; the rest is subtracted.

    `cells` (one per row) and `base_counts` (`cell_count` + 1) are zeroed scratch arrays.
    """
    for variable in base:
        column, size = codes[variable], sizes[variable]
        for row in range(len(cells)):
            cells[row] = min(cells[row] * size + column[row], cell_count) if column[row] < size else cell_count
    for cell in cells:
        base_counts[cell] += 1
    width = cell_count + 1
    for index in range(len(candidates)):
        variable = candidates[index]
        column, table = codes[variable], tables[table_offsets[index] : table_offsets[index + 1]]
        for row in minority_rows[minority_offsets[variable] : minority_offsets[variable + 1]]:
            table[column[row] * width + cells[row]] += 1
        for cell in range(width):
            remainder = base_counts[cell]
            for state in range(sizes[variable] + 1):
                remainder -= table[state * width + cell]
            table[modes[variable] * width + cell] = remainder


@jit_inline
def _score_distribution(counts: Ints, prior: float) -> float:
    """The maximum log likelihood of `counts`, or their log marginal likelihood under a positive total `prior`."""
    score, total, pseudocount = 0.0, 0, prior / len(counts)
    for count in counts:
        if count:
            total += count
            score += math.lgamma(count + pseudocount) - math.lgamma(pseudocount) if prior else count * math.log(count)
    if not total:
        return 0.0
    return score - (math.lgamma(total + prior) - math.lgamma(prior) if prior else total * math.log(total))


@jit_kernel
def score_extensions(
    tables: Ints,
    table_offsets: Ints,
    cell_count: int,
    child_size: int,
    prior: float,
    is_conditional: bool,
    margin: Ints,
    gains: Floats,
) -> None:
    """Write each table's score of the child, the base's last variable, minus a null model's on the same rows.

    The null model has the base's other variables as parents if `is_conditional`, and otherwise none.
    """
    width, margin_size = cell_count + 1, cell_count if is_conditional else child_size
    for index in range(len(gains)):
        table = tables[table_offsets[index] : table_offsets[index + 1]]
        state_count, gain = len(table) // width - 1, 0.0
        for cell in range(margin_size):
            margin[cell] = 0
        for state in range(state_count):
            for start in range(0, cell_count, child_size):
                counts = table[state * width + start : state * width + start + child_size]
                gain += _score_distribution(counts, prior * child_size / (state_count * cell_count))
                for offset in range(child_size):
                    margin[(start if is_conditional else 0) + offset] += counts[offset]
        for start in range(0, margin_size, child_size):
            gain -= _score_distribution(margin[start : start + child_size], prior * child_size / margin_size)
        gains[index] = gain
