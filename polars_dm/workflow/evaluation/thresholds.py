"""Operating points and reliability of one class, from its weights by distinct probability."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.errors import OptionError
from polars_dm.core.validation import check_choice, check_number, raise_invalid_option
from polars_dm.workflow.evaluation.roc import RocCurve

type Outcome = Literal["false_positive", "false_negative", "true_positive", "true_negative"]
type Costs = Mapping[Outcome, float]

_UNIT_COSTS: Costs = {"false_positive": 1, "false_negative": 1}
_MAX_DIGITS = 17


def _count_outcomes(curve: RocCurve) -> dict[Outcome, Floats]:
    """The weight of each outcome when no row is predicted positive, and then at each descending threshold."""
    true_positives = np.append(0, curve.positive_weights[::-1].cumsum())
    false_positives = np.append(0, curve.negative_weights[::-1].cumsum())
    return {
        "true_positive": true_positives,
        "false_positive": false_positives,
        "false_negative": true_positives[-1] - true_positives,
        "true_negative": false_positives[-1] - false_positives,
    }


def _compute_costs(operation: str, outcomes: Mapping[Outcome, Floats], costs: Costs) -> Floats:
    if not isinstance(costs, Mapping):
        raise_invalid_option(operation, "costs", costs, f"a mapping from an outcome to its cost, such as {_UNIT_COSTS}")
    for outcome, cost in costs.items():
        check_choice(operation, "each key of costs", outcome, Outcome)
        check_number(operation, f"costs[{outcome!r}]", cost)
    pairs: list[tuple[Outcome, Outcome]] = [("false_positive", "true_negative"), ("false_negative", "true_positive")]
    for error, correct in pairs:
        if costs.get(error, 0) <= costs.get(correct, 0):
            raise OptionError(
                f"{operation}: costs[{error!r}] must exceed costs[{correct!r}], or one decision is optimal for "
                f"every row. An absent outcome costs 0; got costs={dict(costs)}."
            )
    return np.sum([outcomes[outcome] * float(cost) for outcome, cost in costs.items()], axis=0)


def build_threshold_table(operation: str, curve: RocCurve, costs: Costs | None) -> pl.DataFrame:
    """`curve` must have a positive row."""
    outcomes = _count_outcomes(curve)
    true_positives = outcomes["true_positive"][1:]
    selected = true_positives + outcomes["false_positive"][1:]
    precision, positive_total, total = true_positives / selected, true_positives[-1], selected[-1]
    columns = {
        "threshold": curve.decode_probabilities()[::-1],
        **{f"{outcome}s": weights[1:] for outcome, weights in outcomes.items()},
        "selected": selected / total,
        "precision": precision,
        "recall": true_positives / positive_total,
        "f1": 2 * true_positives / (selected + positive_total),
        "lift": precision / (positive_total / total),
    }
    if costs is not None:
        columns["cost"] = _compute_costs(operation, outcomes, costs)[1:]
    return pl.DataFrame(columns)


def find_cheapest_threshold(operation: str, curve: RocCurve, costs: Costs | None) -> float:
    totals = _compute_costs(operation, _count_outcomes(curve), _UNIT_COSTS if costs is None else costs)
    bounds = np.r_[1.0, curve.decode_probabilities()[::-1], 0.0]
    if bounds[1] == 1:
        totals[0] = np.inf  # No threshold in [0, 1] excludes a probability of 1.
    index = int(totals.argmin())
    if index == len(totals) - 1:
        return 0.0
    high, low = bounds[index : index + 2].tolist()
    # After `drop_low_bits`, tied probabilities extend from `low` to just below `high`.
    return high if curve.dropped_bits else _choose_short_decimal(low, high)


def _choose_short_decimal(low: float, high: float) -> float:
    """The shortest decimal in the central half of (`low`, `high`), or `high` if they are too close for one."""
    midpoint = (low + high) / 2
    candidates = (float(f"{midpoint:.{digits}g}") for digits in range(1, _MAX_DIGITS + 1))
    return next((value for value in candidates if value > low and abs(value - midpoint) <= (high - low) / 4), high)


def build_reliability_table(curve: RocCurve, bin_count: int) -> pl.DataFrame:
    """The weights of `curve` must sum to the row count."""
    weights = curve.positive_weights + curve.negative_weights
    cumulative = np.append(0, weights.cumsum())
    edges = (cumulative[-1] - 1) * np.arange(1, bin_count) / bin_count
    bins = np.searchsorted(edges, cumulative[:-1])
    rows, predicted, observed = (
        np.bincount(bins, values)
        for values in (weights, weights * curve.decode_probabilities(), curve.positive_weights)
    )
    sums = pl.DataFrame({"predicted": predicted, "observed": observed, "rows": rows}).filter(pl.col("rows") > 0)
    return sums.with_columns(pl.col("predicted", "observed") / pl.col("rows"))
