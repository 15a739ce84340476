"""Loss functions with their gradients. Scores have shape (scores, rows), and responses (rows,)."""

from collections.abc import Callable

import numpy as np

from polars_dm.core.arrays import Floats

type Loss = Callable[[Floats, Floats], tuple[Floats, Floats]]
"""Maps scores and responses to each row's loss and its gradient in the scores."""


def compute_squared_loss(scores: Floats, response: Floats) -> tuple[Floats, Floats]:
    residuals = scores - response
    return residuals**2 / 2, residuals


def compute_logistic_loss(log_odds: Floats, class_codes: Floats) -> tuple[Floats, Floats]:
    """Binary log loss. No exponent is positive, so nothing overflows."""
    signs = 1 - 2 * class_codes
    error_log_odds = log_odds * signs
    exponentials = np.exp(-np.abs(error_log_odds))
    losses = np.log1p(exponentials)
    losses += np.maximum(error_log_odds, 0)
    return losses, np.exp(np.minimum(error_log_odds, 0)) / (1 + exponentials) * signs


def compute_softmax_loss(scores: Floats, class_codes: Floats) -> tuple[Floats, Floats]:
    """Multiclass log loss. The gradient overwrites `scores`."""
    true_class = (class_codes.astype(np.intp), np.arange(len(class_codes)))
    scores -= scores.max(axis=0)
    true_scores, gradients = scores[true_class], np.exp(scores, out=scores)
    totals = gradients.sum(axis=0)
    gradients *= 1 / totals
    gradients[true_class] -= 1
    return np.log(totals) - true_scores, gradients
