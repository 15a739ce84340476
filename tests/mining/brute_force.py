"""Patterns by exhaustive enumeration."""

from collections import Counter
from fractions import Fraction
from itertools import combinations


def list_subsets(items):
    return [subset for size in range(1, len(items) + 1) for subset in combinations(sorted(items), size)]


def count_itemsets(baskets):
    return Counter(subset for basket in baskets for subset in list_subsets(set(basket) - {None}))


def list_subsequences(events, max_gap):
    """The distinct patterns in `events`, a list of sets."""
    by_last_event = []
    for index, event in enumerate(events):
        prefixes = {()}.union(*by_last_event[max(index - max_gap, 0) if max_gap else 0 :])
        by_last_event.append({(*prefix, subset) for prefix in prefixes for subset in list_subsets(event)})
    return set().union(*by_last_event)


def count_sequences(sequences, max_gap):
    return Counter(pattern for events in sequences for pattern in list_subsequences(events, max_gap))


def select_patterns(counts, min_count, kind, list_subpatterns):
    frequent = {pattern: count for pattern, count in counts.items() if count >= min_count}
    if kind == "all":
        return frequent
    subsumed = {
        subpattern
        for pattern, count in frequent.items()
        for subpattern in list_subpatterns(pattern)
        if subpattern != pattern and (kind == "maximal" or frequent[subpattern] == count)
    }
    return {pattern: count for pattern, count in frequent.items() if pattern not in subsumed}


def list_rules(baskets, min_count, min_confidence):
    """The count and confidence of each (antecedent, consequent)."""
    counts = count_itemsets(baskets)
    return {
        (left, tuple(sorted(set(itemset) - set(left)))): (count, count / counts[left])
        for itemset, count in counts.items()
        for left in list_subsets(itemset)
        if count >= min_count and left != itemset and Fraction(count, counts[left]) >= min_confidence
    }
