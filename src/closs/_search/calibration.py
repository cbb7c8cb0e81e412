"""Probabilities as softmax(scale * (scores + offsets)), fitted to held-out rows by log loss.

The scale alone is temperature scaling (Guo, Pleiss, Sun and Weinberger 2017). An offset for each class makes its
probabilities add up to its share of the rows. Tables here are classes x rows, since NumPy is slow along a short axis.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np

from .._models.model import AffineModel, InverseLink, to_public_rows
from .._types import Floats, Indices

MAX_STEPS = 60  # of Newton's method, which takes about three
MIN_DECREMENT = 1e-4  # Newton's decrement, as a share of the loss, at which one more step is the last
MAX_LOGIT_STEP = 4.0  # or the scale's own size; far from its minimum the loss is nearly linear, and Newton overshoots
MIN_LOGIT = 1e-3  # scores that are no better than chance keep this spread, so that they still rank the rows
MIN_SPREAD = 1e-4  # in margins; scores that vary less may vary only by the solvers' errors, and count as constant
# A row is an outlier if its largest score is this many times both the margin and that of nine rows in ten.
OUTLIER, USUAL_SHARE = 20.0, 0.9

_Model = TypeVar("_Model", bound=AffineModel)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Models' scores on rows that they were not fitted on."""

    scores: Floats  # classes x rows; -inf for a class that the row's model did not learn
    labels: Indices
    weights: Floats

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*((part.scores, part.labels, part.weights) for part in parts), strict=True)
        return cls(*(np.concatenate(column, axis=-1) for column in columns))

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.scores[:, rows], self.labels[rows], self.weights[rows])


@dataclass(frozen=True, eq=False)
class Calibration:
    scale: float
    offsets: Floats  # of the active classes, in the units of the scores; they sum to zero
    spread: float  # of the held-out scores about their means, in margins

    def applied(self, model: _Model, active: np.ndarray) -> _Model:
        """The calibrated model. `active` marks the classes that have offsets, of which a fold's model may lack some."""
        offsets = self.offsets[model.active[active]]
        intercept = model.intercept + to_public_rows(offsets - offsets.mean(), model.active)
        return replace(model, link=InverseLink.softmax(self.scale), intercept=intercept)

    def row_losses(self, held_out: HeldOut) -> Floats:
        """The sum of each row's log loss and Brier score. The second is bounded, and follows the error more closely."""
        P, _ = _softmax(self.scale * (held_out.scores + self.offsets[:, None]))
        own = P[held_out.labels, np.arange(P.shape[1])]
        return -np.log(np.maximum(own, np.finfo(float).eps)) + np.einsum("ji,ji->i", P, P) - 2 * own + 1


def calibrate(held_out: HeldOut, rows: float, margin: float, class_totals: Floats | None) -> Calibration:
    """Fits the scale and, if the classes' total weights are given, the offsets.

    `rows` is the number of independent rows. Their labels are smoothed as if one more had a label drawn at random, so
    the scale is finite on separable rows (Platt 1999). Offsets that chance could explain would only add errors, so
    they are shrunk towards zero by the factor of James and Stein (1961).
    """
    held_out, classes = _without_outliers(held_out, margin), len(held_out.scores)
    totals = np.bincount(held_out.labels, held_out.weights, classes)
    if class_totals is None or np.count_nonzero(totals) < 2:
        loss = _LogLoss(held_out, 1 / (rows + 1), np.full(classes, 1 / classes), margin)
        return Calibration(loss.fit_scale().parameters[0] / loss.unit, np.zeros(classes), loss.spread)

    tested = totals > 0
    weights = held_out.weights / totals[held_out.labels] * class_totals[held_out.labels]
    shares = class_totals[tested] / class_totals[tested].sum()
    among_tested = HeldOut(held_out.scores[tested], (np.cumsum(tested) - 1)[held_out.labels], weights)
    loss = _LogLoss(among_tested, 1 / (rows + 1), shares, margin)
    scaled = loss.fit_scale()
    shifted = loss.fit_scale_and_offsets(scaled)
    # The classes' totals are fixed, so only the share of the labels' variance that the scores explain is subject to
    # chance. That share is the coefficient of discrimination (Tjur 2009).
    right = loss.weights @ shifted.P[among_tested.labels, np.arange(len(weights))]
    explained = np.clip((right - shares @ shares) / max(1 - shares @ shares, np.finfo(float).tiny), 0, 1)
    by_chance, gain = explained * (len(shares) - 1) / (2 * rows), scaled.value - shifted.value
    kept = 1 - by_chance / gain if gain > by_chance else 0.0
    parameters = scaled.parameters + kept * (shifted.parameters - scaled.parameters)
    scale, offsets = parameters[0] / loss.unit, np.zeros(classes)
    offsets[tested] = kept * (shifted.parameters[1:] - shifted.parameters[0] * loss.means) / scale
    if not tested.all():  # such a class gets no more than its share of the other classes' rows
        offsets[tested] -= offsets[tested].mean()
        logits = scale * (held_out.scores + offsets[:, None])
        odds = np.exp(np.minimum(logits[~tested] - _softmax(logits[tested])[1], MAX_STEPS)) @ loss.weights
        limits = np.maximum(class_totals[~tested], class_totals[tested].min() * (class_totals[~tested] == 0))
        offsets[~tested] = -np.log(np.maximum(odds * class_totals[tested].sum() / limits, 1)) / scale
    return Calibration(scale, offsets - offsets.mean(), loss.spread)


def _softmax(logits: Floats) -> tuple[Floats, Floats]:
    """The probabilities, and the logarithm of each row's sum of exponentials."""
    largest = logits.max(axis=0)
    P = np.exp(logits - largest)
    sums = P.sum(axis=0)
    P /= sums
    return P, largest + np.log(sums)


def _without_outliers(held_out: HeldOut, margin: float) -> HeldOut:
    """One wrong row with huge scores, as from a fill value, would bring the scale to 0 for all the others.

    Such a row's probabilities round to 0 and 1 at any useful scale, so it says nothing about which is best.
    """
    sizes = held_out.scores.max(axis=0)
    if sizes.max() <= OUTLIER * margin:
        return held_out
    return held_out.take(sizes <= OUTLIER * max(float(np.quantile(sizes, USUAL_SHARE, method="lower")), margin))


class _Iterate(NamedTuple):
    parameters: Floats  # s, then b
    value: float
    P: Floats


class _LogLoss:
    """The mean log loss of softmax(s z + b), which is convex. z is the scores, centred by class and of unit spread.

    A label is replaced, with probability `smoothing`, by one drawn from `shares`.
    """

    def __init__(self, held_out: HeldOut, smoothing: float, shares: Floats, margin: float) -> None:
        self.weights, self.labels = held_out.weights / held_out.weights.sum(), held_out.labels
        learned = np.isfinite(held_out.scores)
        self.barrier = None if learned.all() else np.where(learned, 0, -np.inf)
        scores = held_out.scores if self.barrier is None else np.where(learned, held_out.scores, 0)
        means = scores @ self.weights
        z = scores - means[:, None]
        self.spread = math.sqrt(np.einsum("ji,ji->i", z, z) @ self.weights) / margin
        self.unit = margin * (self.spread if self.spread > MIN_SPREAD else 1)
        self.z, self.means = z * ((self.spread > MIN_SPREAD) / self.unit), means / self.unit
        noise = shares[:, None] * learned
        targets = noise * (smoothing / noise.sum(axis=0))
        targets[self.labels, np.arange(len(self.labels))] += 1 - smoothing
        # The loss is the mean log-sum-exp, less these times the parameters.
        self.moments = np.r_[np.einsum("ji,ji->i", targets, self.z) @ self.weights, targets @ self.weights]
        self.smoothing = smoothing

    def at(self, parameters: Floats) -> _Iterate:
        logits = parameters[0] * self.z + parameters[1:, None]
        P, log_sums = _softmax(logits if self.barrier is None else logits + self.barrier)
        return _Iterate(parameters, float(log_sums @ self.weights - self.moments @ parameters), P)

    def fit_scale(self) -> _Iterate:
        """With offsets of zero, b = s * means. It starts where a row with the mean score of its class, and the other
        classes level, has the odds that match the error rate."""
        line, classes = np.r_[1.0, self.means], len(self.z)
        own_score = self.moments @ line
        if own_score <= MIN_LOGIT * np.abs(line).max():
            return self.at(MIN_LOGIT / np.abs(line).max() * line)
        errors = self.weights @ ((self.z + self.means[:, None]).argmax(axis=0) != self.labels)
        scale = math.log1p((classes - 1) / (errors + self.smoothing)) * (1 - 1 / classes) / own_score
        return self._minimise(self.at(min(scale, 2 * MAX_LOGIT_STEP / np.abs(line).max() + 1) * line), line[:, None])

    def fit_scale_and_offsets(self, start: _Iterate) -> _Iterate:
        """The last b stays as it is, since only their differences matter."""
        free = np.eye(len(start.parameters))[:, :-1]
        if self.barrier is None:
            flat = self.at(np.r_[MIN_LOGIT, np.log(np.maximum(self.moments[1:], np.finfo(float).tiny))])
            slope = np.einsum("ji,ji->i", flat.P, self.z) @ self.weights - self.moments[0]
            if slope >= 0:  # the scores are no better than chance
                return flat
            start = min(start, flat, key=lambda iterate: iterate.value)
        return self._minimise(start, free)

    def _minimise(self, iterate: _Iterate, basis: Floats) -> _Iterate:
        """Newton's method with backtracking, in the span of the columns of `basis`."""
        for _ in range(MAX_STEPS):
            gradient, hessian = self._derivatives(iterate.P, basis)
            hessian[np.diag_indices_from(hessian)] *= 1 + 1e-9
            hessian[np.diag_indices_from(hessian)] += 1e-14
            step = np.linalg.solve(hessian, -gradient)
            decrement, step = -gradient @ step, basis @ step
            scale = iterate.parameters[0]
            length = 1 / max(1, np.abs(step).max() / max(MAX_LOGIT_STEP, scale))
            if step[0] < 0:  # the scale stays positive
                length = min(length, 0.9 * scale / -step[0])
            while (trial := self.at(iterate.parameters + length * step)).value > iterate.value:
                if (length := length / 4) < MIN_DECREMENT:
                    return iterate
            iterate = trial
            if length * decrement <= MIN_DECREMENT * iterate.value:
                break
        return iterate

    def _derivatives(self, P: Floats, basis: Floats) -> tuple[Floats, Floats]:
        if basis.shape[1] == 1:  # along one line, the table of classes x classes is not needed
            change = basis[0, 0] * self.z + basis[1:]
            weighted = P * change
            means = weighted.sum(axis=0)
            curvature = (np.einsum("ji,ji->i", weighted, change) - means**2) @ self.weights
            return means @ self.weights - self.moments @ basis, np.array([[max(curvature, 0.0)]])
        weighted = P * self.z
        means, totals = weighted.sum(axis=0), P @ self.weights
        roots = np.vstack([means, P]) * np.sqrt(self.weights)
        hessian = np.diag(np.r_[np.einsum("ji,ji->i", weighted, self.z) @ self.weights, totals])
        hessian[0, 1:] = hessian[1:, 0] = weighted @ self.weights
        hessian -= roots @ roots.T
        return (np.r_[means @ self.weights, totals] - self.moments)[:-1], hessian[:-1, :-1]
