"""A point of the exact kernel problem's dual, the model that it implies, and the gap between them."""

import math
from typing import NamedTuple

import numpy as np

from ... import _core
from ..._core import Bound, ScoredRows
from ..._types import Floats, Indices
from .certificate import Certifier
from .checks import indefinite
from .matrix import KernelMatrix
from .starts import Start

INDEFINITE_PENALTY = 1e-3  # a penalty this far below 0, as a share of the other terms, is no rounding


class Estimate(NamedTuple):
    """From the scores as they stand, which may have been computed in float32."""

    objective: float
    penalty: float
    gap: float  # the sum of the rows' gaps, which is the duality gap once each class's coefficients sum to zero


class KernelDual(_core.KernelIterate):
    """The iterate, with the kernel matrix that keeps its scores up to date. It lasts from one fit to the next."""

    def __init__(self, rows: ScoredRows, matrix: KernelMatrix, certifier: Certifier) -> None:
        super().__init__(rows, certifier.diagonal)
        self.matrix, self.certifier = matrix, certifier
        self.gaps = np.zeros(rows.count)  # each row's, over C, as of the last `estimate`
        self.exact = True  # whether the scores are in float64

    def begin(self, C: float, temperature: float, start: Start | None) -> Estimate:
        """Moves to `start`, or to zero if that bounds the problem better."""
        self.C, self.temperature = C, temperature
        self.pose(C, temperature, self.rows.margin, 0)
        if start is not None:
            self.multipliers[...], self.intercept[...] = start
            self.rows.flows(self.multipliers.T)  # projects them
            if self.sizes.any():  # along a path much of the change is one common factor, which needs no kernel rows
                held, implied = self.coefficients, _core.implied_coefficients(self.rows, C, self.multipliers)
                factor = np.vdot(implied, held) / np.vdot(held, held)
                held *= factor
                self.scores[...] *= factor
            changes = self.follow(np.arange(self.rows.count))
            if self.matrix.is_exact and not self.exact:
                self.rescore()
            else:
                self.add_scores(*changes)
            estimate = self.estimate()
            if estimate.gap < estimate.objective:
                return estimate
        for array in (self.multipliers, self.coefficients, self.scores, self.intercept, self.imbalance, self.sizes):
            array.fill(0)
        self.exact = True
        return self.estimate()

    def follow(self, chosen: Indices) -> tuple[Indices, Floats]:
        """Makes these rows' coefficients follow their multipliers. Returns the rows that moved, and their changes."""
        changes = self.update_coefficients(chosen)
        self.imbalance[...] = np.ones(self.rows.count) @ self.coefficients
        return changes

    def add_scores(self, moved: Indices, changes: Floats, *, single: bool = True) -> None:
        self.matrix.add_scores(moved, changes, self.scores, single=single)
        self.exact = self.exact and (self.matrix.is_exact or (self.matrix.cache is None and not single))

    def rescore(self) -> None:
        self.matrix.exact_scores(self.coefficients, self.scores)
        self.exact = True

    def model(self) -> Floats:
        """Classes x (rows, then the intercept)."""
        model = np.empty((self.rows.classes, self.rows.count + 1))
        model[:, :-1], model[:, -1] = self.coefficients.T, _core.centred(self.intercept)
        return model if _core.is_relative(self.rows.loss) else _core.centred(model)

    def estimate(self) -> Estimate:
        self.intercept[...] -= self.intercept.mean()
        loss, linear, entropy, violation = self._totals(self.multipliers, self.gaps)
        penalty = 0.5 * (linear - violation - float(self.intercept @ self.imbalance))
        if not math.isfinite(loss + penalty):
            raise FloatingPointError("the objective overflows")
        if penalty < -INDEFINITE_PENALTY * (loss + linear) and not self.matrix.blocks.spec.compiled:
            raise indefinite()
        return Estimate(max(penalty, 0) + loss, max(penalty, 0), loss - violation - entropy)

    def bound(self, estimate: Estimate) -> Bound:
        """The bound from a balanced copy of the multipliers.

        Balancing the model itself would cost it far more, and a pass over the kernel. For the change d of a class's
        coefficients, d'K d is at most (sum_i |d_i| sqrt(K_ii))^2.
        """
        rows, balanced = self.rows, self.multipliers.copy()
        _core.feasible_terms(rows, balanced.T, 0)
        change = _core.implied_coefficients(rows, self.C, balanced)
        change -= self.coefficients
        norms = self.certifier.norms @ np.abs(change, out=change)
        _, linear, entropy, violation = self._totals(balanced, np.empty(rows.count))
        penalty = max(linear - violation - estimate.penalty + 0.5 * float(norms @ norms), 0)
        return Bound(linear + entropy - penalty, penalty)

    def _totals(self, multipliers: Floats, gaps: Floats) -> list[float]:
        """C times the weighted sums of the loss, margin x multipliers, T x entropy and violations x multipliers."""
        scores = self.scores[:, : self.rows.count]
        return list((self.C * self.rows.gaps(scores, self.intercept, multipliers.T, self.temperature, gaps)).tolist())
