"""Dual block ascent on a linear problem."""

import math

import numpy as np

from .. import _core
from .._core import Ridge, Rows
from .._types import Floats
from .ascent import Round, intercept_settled, negligible_multiplier, rescaled
from .continuation import Certify
from .result import NO_BOUND, Certificate, Point
from .stopping import StoppingRule, extra_margin

# The intercept moves as a feature of this share of the rows' mean |x|^2 would, under an augmented Lagrangian. A larger
# share slows the ascent, and a smaller one the intercept.
INTERCEPT_SHARE = 0.1
REDUCTION = 0.03  # of the gain, by the epochs over the active set that follow each full one
EFFORT = 0.5  # but they stop after this many full epochs' work
RELAXATION = 1.3  # at T = 0; tuned on tf-idf text


class LinearAscent:
    def __init__(
        self, rows: Rows, norms: Floats, certify: Certify, C: float, T: float, start: Point | None, seed: int,
        rule: StoppingRule,
    ) -> None:  # fmt: skip
        self.rows, self.certify_model, self.C, self.T, self.rule = rows, certify, C, T, rule
        self.penalty = Ridge(rows.shape[1] - rows.intercept)
        mean_norm = float(norms @ rows.weights) / rows.total_weight
        self.constant = math.sqrt(INTERCEPT_SHARE * mean_norm + rows.classes / (C * rows.total_weight)) * rows.intercept
        self.multipliers, implied = np.zeros((rows.count, rows.classes)), None
        self.model, self.bound = start.coefficients if start else np.zeros(rows.shape, order=rows.order), NO_BOUND
        if start is not None and start.multipliers is not None:
            hint = rescaled(start.multipliers, start.C, C)
            bound, coefficients = _core.dual_bound(rows, self.penalty, hint.T, C, T)
            if bound.value > 0:
                self.multipliers, implied, self.bound = hint, coefficients, bound
        self.core = _core.LinearAscent(rows, C, T, self.multipliers, norms, self.constant, seed)
        if implied is not None:
            self.core.weights[...] = implied
            if rows.intercept:
                self.core.weights[:, -1] = self.model[:, -1] / self.constant
        self.passes, self.checked_passes, self.due_gain = 0.0, 0.0, math.inf

    def advance(self, most_passes: float) -> Round:
        allowed = self.rule.allowed_gap(self.bound.value, self.bound.penalty)
        aim = extra_margin(allowed or self.rule.tol * self.objective, self.objective) if self.T == 0 else 0
        negligible = negligible_multiplier(self.rows, self.C, self.T, allowed)
        self.core.run(REDUCTION, min(EFFORT, most_passes - 1), negligible, RELAXATION, aim)
        if self.passes == 0:
            self.due_gain = self.core.gain * math.sqrt(self.rule.tol) * 0.1
        self.passes += self.core.work
        return Round(self.core.work, None)

    def may_be_converged(self) -> bool:
        return self.core.gain <= self.due_gain or self.passes > self.checked_passes + min(self.checked_passes + 10, 100)

    def certify(self) -> tuple[Point, Certificate]:
        rows = self.rows
        if self.passes:
            self.model = _core.centred(self.core.weights.copy(order="K"))
            if rows.intercept:
                self.model[:, -1] *= self.constant
            point = self.multipliers.copy() if rows.intercept else self.multipliers
            self.bound = max(self.bound, _core.dual_bound(rows, self.penalty, point.T, self.C, self.T)[0])
        certificate = self.certify_model(self.model, self.bound)
        self.objective, self.checked_passes = certificate.objective, self.passes
        allowed = self.rule.allowed_gap(self.objective, self.bound.penalty)
        self.due_gain = self.core.gain * min(0.7, allowed / (certificate.gap * self.objective + 1e-300))
        return Point(self.model, self.C, self.T, 0.0, self.multipliers.T), certificate

    def is_intercept_settled(self) -> bool:
        move = self.constant**2 * self.core.imbalance
        return intercept_settled(move, self.objective, self.bound.penalty, self.rows.margin + self.T)
