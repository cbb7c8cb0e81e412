"""Probabilities as softmax(scale * scores), with the one scale fitted to held-out rows.

This is temperature scaling (Guo, Pleiss, Sun and Weinberger 2017). Its temperature, 1 / scale, is not the loss's.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .. import _core
from .._core import Team
from .._types import Floats, Indices

MAX_STEPS = 60  # of Newton's method, which takes about three; the rest is room for bisection
STEP_TOLERANCE = 5e-3  # relative; convergence is quadratic, so the step that passes leaves about its square
LEAST_LOGIT = 1e-6  # scores that are no better than chance keep this much, so that they still rank the classes
LARGEST_STEP = 4.0  # as a factor; the loss is nearly linear far from its minimum, where Newton's method overshoots
# A row is an outlier if its largest score is this many times both the margin and that of nine rows in ten.
OUTLIER, USUAL_SHARE = 20.0, 0.9


@dataclass(frozen=True)
class HeldOut:
    """A model's scores on rows that it was not fitted on."""

    scores: Floats  # rows x classes; each row sums to zero
    labels: Indices
    weights: Floats

    def own(self, values: Floats) -> Floats:
        """Each row's entry for its own class."""
        return values[np.arange(len(values)), self.labels]


def softmax(logits: Floats, team: Team, *, log: bool = False) -> Floats:
    formula = "log_probabilities" if log else "probabilities"
    return _core.loss_formula(team, formula, "crammer_singer", logits, None, 1.0, 0.0)


def without_outliers(parts: Sequence[HeldOut], margin: float) -> list[HeldOut]:
    """One wrong row with huge scores, as from a fill value, would bring the scale to 0 for all the others.

    Such a row's probabilities round to 0 and 1 at any useful scale, so it says nothing about which is best.
    """
    sizes = [part.scores.max(axis=1) for part in parts]
    if max(own.max() for own in sizes) <= OUTLIER * margin:
        return list(parts)
    limit = OUTLIER * max(float(np.quantile(np.concatenate(sizes), USUAL_SHARE, method="lower")), margin)
    masks = zip(parts, (own <= limit for own in sizes), strict=True)
    return [HeldOut(part.scores[kept], part.labels[kept], part.weights[kept]) for part, kept in masks if kept.any()]


def fit_scale(parts: Sequence[HeldOut], rows: float, team: Team) -> float:
    """The scale s > 0 that minimises sum_i w_i (logsumexp(s g_i) - (1 - e) s g_{i, y_i}), which is convex.

    That is the log loss against labels that are uniform with probability e = 1 / (rows + 1), as if one more row had
    a label drawn at random. So the scale is finite on separable rows, as in Platt (1999).
    """
    total = sum(part.weights.sum() for part in parts)
    shares = [part.weights / total for part in parts]
    size = float(max(part.scores.max() for part in parts))
    if size <= 0:
        return 1.0
    target = rows / (rows + 1) * sum(float(w @ part.own(part.scores)) for part, w in zip(parts, shares, strict=True))
    low, high = LEAST_LOGIT / max(size, LEAST_LOGIT), math.inf
    if target <= LEAST_LOGIT * size:
        return float(low)
    # Start where a row with the mean score, and the other classes level, has odds to match the error rate.
    classes = parts[0].scores.shape[1]
    errors = sum(float(w @ (part.scores.argmax(axis=1) != part.labels)) for part, w in zip(parts, shares, strict=True))
    scale = math.log1p((classes - 1) / (errors + 1 / rows)) * (1 - 1 / classes) / target
    for _ in range(MAX_STEPS):
        slope, curvature = -target, 0.0
        for part, w in zip(parts, shares, strict=True):
            weighted = softmax(scale * part.scores, team) * part.scores
            means = np.einsum("ij->i", weighted)
            slope += float(w @ means)
            curvature += float(w @ (np.einsum("ij,ij->i", weighted, part.scores) - means**2))
        low, high = (scale, high) if slope < 0 else (low, scale)
        step = -slope / curvature if abs(slope) < LARGEST_STEP * scale * curvature else math.inf
        if abs(step) <= STEP_TOLERANCE * scale:
            return float(scale + step)
        if low < scale + step < high:
            scale += step
        else:
            scale = min(max(math.sqrt(low) * math.sqrt(high), scale / LARGEST_STEP), scale * LARGEST_STEP)
    return float(scale)


def row_losses(part: HeldOut, scale: float, team: Team) -> Floats:
    """The sum of each row's log loss and Brier score. The second is bounded, and follows the error more closely."""
    P = softmax(scale * part.scores, team)
    own = part.own(P)
    return -np.log(np.maximum(own, np.finfo(float).eps)) + np.einsum("ij,ij->i", P, P) - 2 * own + 1
