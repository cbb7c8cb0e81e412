"""Probabilities as softmax(scale * (scores + offsets)), fitted to held-out rows by log loss.

The scale alone is temperature scaling (Guo, Pleiss, Sun and Weinberger 2017). An offset for each class makes its
probabilities add up to its share of the rows. Tables here are classes x rows, so that vectors run along the rows.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np
from scipy.special import logsumexp

from .. import _core
from .._models.model import AffineModel, InverseLink, to_public_rows
from .._types import Floats, Indices

MAX_NEWTON_STEPS = 60  # about three are usual
MIN_DECREMENT = 1e-4  # Newton's method stops after a step whose decrement is under this share of the loss
MIN_STEP_LENGTH = 1e-4  # backtracking gives up below this
# Far from its minimum the loss is nearly linear, and Newton's step overshoots. So no step moves a parameter by more
# than this, or by more than the scale if that is larger.
MAX_LOGIT_STEP = 4.0
MIN_LOGIT = 1e-3  # scores that are no better than chance keep this spread, so that they still rank the rows
MIN_SPREAD = 1e-4  # in margins; scores that vary less may vary only by the solvers' errors, and count as constant
# A row is an outlier if its top score is over OUTLIER_RATIO times both the margin and this quantile of the top scores.
OUTLIER_RATIO, USUAL_QUANTILE = 20.0, 0.9

_Model = TypeVar("_Model", bound=AffineModel)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Models' scores on rows that they were not fitted on."""

    scores: Floats  # classes x rows; -inf for a class that the row's model did not learn
    labels: Indices
    weights: Floats

    def __post_init__(self) -> None:
        object.__setattr__(self, "scores", np.ascontiguousarray(self.scores))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*((part.scores, part.labels, part.weights) for part in parts), strict=True)
        return cls(*(np.concatenate(column, axis=-1) for column in columns))

    def where(self, rows: np.ndarray) -> Self:
        return type(self)(self.scores[:, rows], self.labels[rows], self.weights[rows])


@dataclass(frozen=True, eq=False)
class Calibration:
    scale: float
    offsets: Floats  # one for each active class, in the units of the scores; they sum to zero
    spread: float  # the root mean square distance of the held-out score vectors from their mean, over the margin

    def public_offsets(self, model: AffineModel, active: np.ndarray) -> Floats:
        """The offsets in the layout of the model's intercepts.

        `active` marks the classes that have offsets. The model of a fold may lack some of those.
        """
        offsets = self.offsets[model.active[active]]
        return to_public_rows(offsets - offsets.mean(), model.active)

    def applied(self, model: _Model, active: np.ndarray) -> _Model:
        intercept = model.intercept + self.public_offsets(model, active)
        return replace(model, link=InverseLink.softmax(self.scale), intercept=intercept)

    def row_losses(self, held_out: HeldOut) -> Floats:
        """The sum of each row's log loss and Brier score. The second is bounded, and follows the error more closely."""
        ones = np.ones(len(held_out.labels))
        P = _core.calibration_sums(held_out.scores, self.scale, self.scale * self.offsets, ones)[0][1:]
        own = P[held_out.labels, np.arange(P.shape[1])]
        return -np.log(np.maximum(own, np.finfo(float).eps)) + np.einsum("ji,ji->i", P, P) - 2 * own + 1


def calibrate(held_out: HeldOut, rows: float, margin: float, class_totals: Floats | None) -> Calibration:
    """Fits the scale and, if the classes' total weights are given, the offsets.

    `rows` is the number of independent rows. Their labels are smoothed as if one more had a label drawn at random, so
    the scale is finite on separable rows (Platt 1999). Offsets that chance could explain would only add errors, so
    they are shrunk towards zero as by James and Stein (1961), with twice their constant, since the rows of a fold
    share its model's errors.
    """
    held_out, classes = _without_outliers(held_out, margin), len(held_out.scores)
    totals = np.bincount(held_out.labels, held_out.weights, classes)
    if class_totals is None or np.count_nonzero(totals) < 2:
        loss = _LogLoss(held_out, 1 / (rows + 1), np.full(classes, 1 / classes), margin)
        return Calibration(loss.fit_scale().parameters[0] / loss.unit, np.zeros(classes), loss.spread)

    tested = totals > 0
    weights = held_out.weights / totals[held_out.labels] * class_totals[held_out.labels]
    shares = class_totals[tested] / class_totals[tested].sum()
    scores = held_out.scores if tested.all() else held_out.scores[tested]
    among_tested = HeldOut(scores, (np.cumsum(tested) - 1)[held_out.labels], weights)
    loss = _LogLoss(among_tested, 1 / (rows + 1), shares, margin)
    scaled = loss.fit_scale()
    shifted = loss.fit_scale_and_offsets(scaled)
    # The classes' totals are fixed, so only the share of the labels' variance that the scores explain is subject to
    # chance. That share is the coefficient of discrimination (Tjur 2009).
    right = loss.roots @ shifted.table[1 + among_tested.labels, np.arange(len(weights))]
    explained = np.clip((right - shares @ shares) / max(1 - shares @ shares, np.finfo(float).tiny), 0, 1)
    by_chance, gain = explained * (len(shares) - 1) / rows, scaled.value - shifted.value
    kept = 1 - by_chance / gain if gain > by_chance else 0.0
    scale, shifts = loss.scale_and_shifts(shifted)
    scale, shifts = scaled.parameters[0] / loss.unit * (1 - kept) + kept * scale, kept * shifts
    # A scale within one standard error of 0 is shrunk too. It can be huge if the held-out scores hardly vary, as under
    # a narrow kernel, and new rows that lie nearer to training rows would then get confident probabilities.
    if loss.flat is not None and (squared_z := max(2 * rows * (loss.flat.value - shifted.value), 0)) < 1:
        flat_scale, flat_shifts = loss.scale_and_shifts(loss.flat)
        scale, shifts = flat_scale + squared_z * (scale - flat_scale), flat_shifts + squared_z * (shifts - flat_shifts)
    offsets = np.zeros(classes)
    offsets[tested] = shifts / scale
    if not tested.all():
        # Such a class gets at most its share of the other classes' rows, and at least as much of that as the scores
        # leave unexplained. Otherwise a large scale would turn its lower intercept into a probability of 0.
        offsets[tested] -= offsets[tested].mean()
        logits = scale * (held_out.scores + offsets[:, None])
        log_odds = logsumexp(logits[~tested] - logsumexp(logits[tested], axis=0), axis=1, b=loss.weights)
        limits = np.log(class_totals[~tested] / class_totals[tested].sum())
        # A class that no model learned has no scores to go by. The less that scores explain, the more its share counts.
        guesses = limits + (1 - explained) * np.maximum(np.log(shares).mean() - limits, 0)
        log_odds = np.where(np.isfinite(log_odds), log_odds, guesses)
        offsets[~tested] = (
            np.clip(log_odds, limits + math.log(max(1 - explained, 1 / rows)), limits) - log_odds
        ) / scale
    return Calibration(scale, offsets - offsets.mean(), loss.spread)


def held_out_totals(held_out: Floats, totals: Floats) -> Floats:
    """The classes' weights among the held-out rows, where a class that has none gets its share of all `totals`."""
    return np.where(held_out > 0, held_out, totals * (held_out.sum() / totals[held_out > 0].sum()))


def _without_outliers(held_out: HeldOut, margin: float) -> HeldOut:
    """One wrong row with huge scores, as from a fill value, would bring the scale to 0 for all the others.

    Such a row's probabilities round to 0 and 1 at any useful scale, so it says nothing about which is best.
    """
    sizes = held_out.scores.max(axis=0)
    if sizes.max() <= OUTLIER_RATIO * margin:
        return held_out
    usual = float(np.quantile(sizes, USUAL_QUANTILE, method="lower"))
    return held_out.where(sizes <= OUTLIER_RATIO * max(usual, margin))


class _Iterate(NamedTuple):
    """A point, and the sums of `closs_core/losses/calibration.h` there."""

    parameters: Floats  # s, then b
    value: float
    table: Floats
    totals: Floats
    products: Floats
    squares: float


class _LogLoss:
    """The mean log loss of softmax(s z + b), which is convex. z is the scores, centred by class and of unit spread.

    A label is replaced, with probability `smoothing`, by one drawn from `shares`.
    """

    def __init__(self, held_out: HeldOut, smoothing: float, shares: Floats, margin: float) -> None:
        self.weights, labels = held_out.weights / held_out.weights.sum(), held_out.labels
        self.roots, self.smoothing, own = np.sqrt(self.weights), smoothing, (labels, np.arange(len(labels)))
        self.error_rate = self.weights @ (held_out.scores[own] < held_out.scores.max(axis=0))
        learned = np.isfinite(held_out.scores)
        self.all_learned = bool(learned.all())
        scores = held_out.scores if self.all_learned else np.where(learned, held_out.scores, 0)
        means = scores @ self.weights
        self.z = z = scores - means[:, None]
        self.spread = math.sqrt(np.einsum("ji,ji->i", z, z) @ self.weights) / margin
        self.unit = margin * (self.spread if self.spread > MIN_SPREAD else 1)
        self.means = means / self.unit
        z *= (self.spread > MIN_SPREAD) / self.unit
        # The loss is the mean log-sum-exp, less these moments of the smoothed labels times the parameters.
        drawn = np.append(0, shares)  # z is centred, so it is 0 on average for a label drawn at random
        if not self.all_learned:  # a row's label is drawn from the classes that its model learned
            chances = shares[:, None] * learned * (self.weights / (shares @ learned))
            drawn = np.append(np.vdot(chances, z), chances.sum(axis=1))
            z[~learned] = -np.inf
        given = np.append(z[own] @ self.weights, np.bincount(labels, self.weights, len(z)))
        self.moments = (1 - smoothing) * given + smoothing * drawn

    def at(self, parameters: Floats) -> _Iterate:
        table, totals, products, log_sums, squares = _core.calibration_sums(
            self.z, parameters[0], parameters[1:], self.roots
        )
        return _Iterate(parameters, log_sums - self.moments @ parameters, table, totals, products, squares)

    def scale_and_shifts(self, iterate: _Iterate) -> tuple[float, Floats]:
        """The logits at this point are scale * scores + shifts, for the scores as they were given."""
        return iterate.parameters[0] / self.unit, iterate.parameters[1:] - iterate.parameters[0] * self.means

    def fit_scale(self) -> _Iterate:
        """Fits s with offsets of zero, which means b = s * means, since z is centred.

        The first s gives a typical row the odds that match the error rate. Such a row has the mean score for its own
        class, and equal scores for the others.
        """
        line, classes = np.append(1.0, self.means), len(self.z)
        own_score = self.moments @ line
        if own_score <= MIN_LOGIT * np.abs(line).max():
            return self.at(MIN_LOGIT / np.abs(line).max() * line)
        scale = math.log1p((classes - 1) / (self.error_rate + self.smoothing)) * (1 - 1 / classes) / own_score
        return self._minimise(self.at(min(scale, 2 * MAX_LOGIT_STEP / np.abs(line).max() + 1) * line), line[:, None])

    @functools.cached_property
    def flat(self) -> _Iterate | None:
        """The point that all but ignores the scores. It is unknown if some rows' models lack a class."""
        if not self.all_learned:
            return None
        return self.at(np.append(MIN_LOGIT, np.log(np.maximum(self.moments[1:], np.finfo(float).tiny))))

    def fit_scale_and_offsets(self, start: _Iterate) -> _Iterate:
        """The last b stays as it is, since only their differences matter."""
        free = np.eye(len(start.parameters))[:, :-1]
        if self.flat is not None:
            if self.flat.products.sum() >= self.moments[0]:  # the scores are no better than chance
                return self.flat
            start = min(start, self.flat, key=lambda iterate: iterate.value)
        return self._minimise(start, free)

    def _minimise(self, iterate: _Iterate, basis: Floats) -> _Iterate:
        """Newton's method with backtracking, in the span of the columns of `basis`."""
        for _ in range(MAX_NEWTON_STEPS):
            gradient, hessian = self._derivatives(iterate, basis)
            np.fill_diagonal(hessian, np.maximum(hessian.diagonal(), 0) * (1 + 1e-9) + 1e-14)
            step = np.linalg.solve(hessian, -gradient)
            decrement, step = -gradient @ step, basis @ step
            scale = iterate.parameters[0]
            length = 1 / max(1, np.abs(step).max() / max(MAX_LOGIT_STEP, scale))
            if step[0] < 0:  # the scale stays positive
                length = min(length, 0.9 * scale / -step[0])
            while (trial := self.at(iterate.parameters + length * step)).value > iterate.value:
                if (length := length / 4) < MIN_STEP_LENGTH:
                    return iterate
            iterate = trial
            if length * decrement <= MIN_DECREMENT * iterate.value:
                break
        return iterate

    def _derivatives(self, iterate: _Iterate, basis: Floats) -> tuple[Floats, Floats]:
        """The Hessian is the mean over the rows of a covariance under P: second moments, less products of means."""
        gradient = np.append(iterate.products.sum(), iterate.totals) - self.moments
        second = np.diag(np.append(iterate.squares, iterate.totals))
        second[0, 1:] = second[1:, 0] = iterate.products
        means = basis.T @ iterate.table if basis.shape[1] == 1 else iterate.table[:-1]
        return gradient @ basis, basis.T @ second @ basis - means @ means.T
