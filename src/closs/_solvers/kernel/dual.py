"""A point of the exact kernel problem's dual, the model that it implies, and the gap between them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ... import _core
from ..._core import Bound, ScoredRows
from ..._kernels.checks import indefinite
from ..._kernels.matrix import KernelMatrix
from ..._types import Floats, Indices
from .certificate import Certifier
from .starts import Start

INDEFINITE_PENALTY = 1e-3  # a penalty this far below 0, as a share of the other terms, is no rounding
# Rows far outside the margin keep their float32 scores in the certificate, if their losses stay 0 when the scores are
# off by so many times their typical error, or at T > 0 if that error changes the objective by less than this share.
ERROR_RANGE, OBJECTIVE_ERROR = 100, 1e-11


class Estimate(NamedTuple):
    """From the scores as they stand, which may have been computed in float32."""

    objective: float
    penalty: float
    gap: float  # the sum of the rows' gaps, which is the duality gap once each class's coefficients sum to zero


def smallest(values: Floats, budget: float) -> Indices:
    """As many of the smallest values as the budget covers."""
    affordable = np.flatnonzero(values < budget)
    order = affordable[np.argsort(values[affordable])]
    return order[: np.searchsorted(np.cumsum(values[order]), budget)]


class KernelDual(_core.KernelIterate):
    """The iterate, with the kernel matrix that keeps its scores up to date. It lasts from one fit to the next."""

    def __init__(self, rows: ScoredRows, matrix: KernelMatrix, certifier: Certifier) -> None:
        super().__init__(rows, certifier.diagonal)
        self.matrix, self.certifier = matrix, certifier
        self.gaps = np.zeros(rows.count)  # each row's, over C, as of the last `estimate`
        self.error = 0.0  # the typical error that cached or float32 values have left in a score, over the diagonal
        self.exact = True  # whether every score that the objective depends on is in float64
        self.has_been_slow = False  # whether this fit or an earlier one has shown the kernel to be ill-conditioned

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
                self.error *= abs(factor)
            changes = self.follow(np.arange(self.rows.count))
            if self.matrix.is_exact and self.error > 0:
                self.rescore()
            else:
                self.add_scores(*changes)
            estimate = self.estimate()
            if estimate.gap < estimate.objective:
                return estimate
        for array in self._arrays():
            array.fill(0)
        self.exact, self.error = True, 0.0
        return self.estimate()

    def _arrays(self) -> list[Floats]:
        return [self.multipliers, self.coefficients, self.scores, self.intercept, self.imbalance, self.sizes]

    @contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """Work that is cut short leaves the scores out of step with the multipliers, so the point is put back."""
        copies, accuracy = [array.copy() for array in self._arrays()], (self.error, self.exact)
        try:
            yield
        except BaseException:
            for array, copy in zip(self._arrays(), copies, strict=True):
                array[...] = copy
            self.error, self.exact = accuracy
            raise

    def follow(self, chosen: Indices) -> tuple[Indices, Floats]:
        """Makes these rows' coefficients follow their multipliers. Returns the rows that moved, and their changes."""
        changes = self.update_coefficients(chosen)
        self.imbalance[...] = np.ones(self.rows.count) @ self.coefficients
        return changes

    def add_scores(self, moved: Indices, changes: Floats, *, single: bool = True) -> None:
        self.matrix.add_scores(moved, changes, self.scores, single=single)
        self.note_error(changes, single=single)

    def note_error(self, changes: Floats, *, single: bool = True) -> None:
        """For scores that have been changed through the matrix. Errors add up as the root of a sum of squares."""
        largest = math.sqrt(np.einsum("ij,ij->j", changes, changes).max())
        self.error = math.hypot(self.error, self.matrix.error(single=single) * largest)
        self.exact = self.error == 0

    def rescore(self) -> None:
        """Recomputes all scores in float64."""
        self.matrix.exact_scores(self.coefficients, self.scores)
        self.exact, self.error = True, 0.0

    def rescore_near_margin(self, objective: float) -> None:
        """Recomputes the scores that the objective depends on. The support's show whether the error is as expected."""
        rows, matrix, T = self.rows, self.matrix, self.temperature
        outside = np.flatnonzero(self.sizes == 0)
        if (
            matrix.exact is not None
            or not matrix.blocks.spec.decays
            or not 0 < rows.count - len(outside) < 0.8 * rows.count
        ):
            return self.rescore()
        worst = (
            self.certifier.largest_violations(self.scores[:, : rows.count], self.intercept)[outside]
            + 2 * ERROR_RANGE * self.error
        )
        far = worst < 0
        if T > 0:
            slopes = rows.weights[outside] * np.exp(np.clip(worst / T, -300, 0))
            far = np.zeros(len(outside), bool)
            far[smallest(slopes**2, (OBJECTIVE_ERROR * objective / (self.C * self.error)) ** 2)] = True
        chosen, scores = matrix.exact_scores_of(self.coefficients, outside[~far])
        if not np.abs(scores - self.scores[:, chosen]).max() < ERROR_RANGE / 4 * self.error:
            return self.rescore()
        self.scores[:, chosen], self.exact = scores, True
        return None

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
