"""The F1 and cover scores of van den Burg and Williams (2020), against each annotator's change points."""

from itertools import pairwise

import numpy as np

MARGIN = 5


def count_matches(expected, detected):
    unused = set(detected)
    for point in sorted(expected):
        distance, nearest = min(((abs(point - other), other) for other in unused), default=(np.inf, None))
        if distance <= MARGIN:
            unused.remove(nearest)
    return len(detected) - len(unused)


def compute_f1(annotations, change_points):
    detected, annotations = {0, *change_points}, [{0, *points} for points in annotations]
    precision = count_matches(set().union(*annotations), detected) / len(detected)
    recall = np.mean([count_matches(points, detected) / len(points) for points in annotations])
    return 2 * precision * recall / (precision + recall)


def compute_cover(annotations, change_points, row_count):
    detected = list(pairwise([0, *change_points, row_count]))
    return sum(
        (end - start) * max((min(end, b) - max(start, a)) / (max(end, b) - min(start, a)) for a, b in detected)
        for points in annotations
        for start, end in pairwise([0, *sorted(points), row_count])
    ) / (row_count * len(annotations))
