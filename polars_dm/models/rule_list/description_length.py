"""The description lengths of Cohen (1995) and Quinlan (1995), in bits."""

import math

_REDUNDANCY_FACTOR = 0.5
"""Rules overestimate their length, since many sets of conditions select the same rows."""


def _compute_subset_bits(size: float, subset_size: float, expected_size: float) -> float:
    """The bits that identify `subset_size` of `size` elements, with a code that is optimal for `expected_size`."""
    if size <= 0:
        return 0.0
    probability = min(max(expected_size / size, 1e-12), 1 - 1e-12)
    return -subset_size * math.log2(probability) - (size - subset_size) * math.log2(1 - probability)


def compute_rule_bits(length: int, candidate_count: int) -> float:
    """The bits of a rule with `length` of `candidate_count` possible conditions."""
    length_bits = math.log2(max(length, 1))
    length_bits += 2 * math.log2(max(length_bits, 1))
    return _REDUNDANCY_FACTOR * (length_bits + _compute_subset_bits(max(candidate_count, length), length, length))


def compute_error_bits(
    covered: float, uncovered: float, false_positives: float, false_negatives: float, positive_rate: float
) -> float:
    """The bits that identify a rule set's errors. The larger side is coded with its expected share of them."""
    expected_positives, expected_negatives = false_positives, false_negatives
    if covered > uncovered:
        expected_positives = positive_rate * (false_positives + false_negatives)
    else:
        expected_negatives = (1 - positive_rate) * (false_positives + false_negatives)
    return (
        math.log2(covered + uncovered + 1)
        + _compute_subset_bits(covered, false_positives, expected_positives)
        + _compute_subset_bits(uncovered, false_negatives, expected_negatives)
    )
