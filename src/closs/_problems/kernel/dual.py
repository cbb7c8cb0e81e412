"""A point of the exact kernel problem's dual, the model that it implies, and the gap between them."""

import math
from typing import Any, NamedTuple

import numpy as np

from ... import _core
from ..._core import Bound, ScoredRows
from ..._types import Floats, Indices
from .cache import RowCache
from .checks import indefinite
from .scores import exact_scores
from .starts import Start


class Standing(NamedTuple):
    objective: float
    penalty: float
    slack: float  # the sum of the rows' gaps, which is the whole gap once the multipliers are balanced


class KernelDual:
    """The multipliers, the coefficients that they imply, and the scores of those without the intercept."""

    def __init__(self, rows: ScoredRows, cache: RowCache, diagonal: Floats) -> None:
        self.rows, self.cache, self.diagonal = rows, cache, diagonal
        self.multipliers = np.zeros((rows.count, rows.classes))
        self.coefficients = np.zeros_like(self.multipliers)  # for a loss that is not relative, not yet centred
        self.scores = np.zeros((rows.classes, cache.width))
        self.intercept = np.zeros(rows.classes)
        self.imbalance = np.zeros(rows.classes)  # each class's sum of coefficients
        self.gaps = np.zeros(rows.count)  # as of the last `standing`
        self.sizes = np.zeros(rows.count)  # of each row's largest coefficient
        self.exact = True  # whether the scores are in float64

    def begin(self, C: float, temperature: float, start: Start | None) -> Standing:
        """Moves to `start`, or to zero if that bounds the problem better."""
        self.C, self.temperature, every = C, temperature, np.arange(self.rows.count)
        if start is not None and start.scores is not None:
            self.multipliers, self.intercept, self.scores[:, : len(every)] = start
            self.update(every)
            self.imbalance, self.exact = self.coefficients.sum(axis=0), True
            return self.standing()
        if start is not None:
            self.multipliers, self.intercept, _ = start
            self.rows.flows(self.multipliers.T)  # projects them
            if self.sizes.any():  # along a path much of the change is one common factor, which needs no kernel rows
                held, implied = self.coefficients, _core.implied_coefficients(self.rows, C, self.multipliers)
                factor = np.vdot(implied, held) / np.vdot(held, held)
                for array in (held, self.scores, self.imbalance):
                    array *= factor
            self.apply(every)
            standing = self.standing()
            if standing.slack < standing.objective:
                return standing
        for array in (self.multipliers, self.coefficients, self.scores, self.intercept, self.imbalance, self.sizes):
            array.fill(0)
        self.exact = True
        return self.standing()

    def update(self, chosen: Indices) -> tuple[Indices, Floats]:
        """Brings these rows' coefficients up to date. Returns those that moved, and their changes."""
        self.exact = False
        arrays = self.coefficients, self.sizes, self.imbalance
        return _core.update_coefficients(self.rows, self.C, self.multipliers, chosen, *arrays)

    def apply(self, chosen: Indices) -> None:
        """Brings the scores up to date as well."""
        self.cache.add_scores(*self.update(chosen), self.scores)

    def rescore(self) -> None:
        if not self.exact:
            (self.scores[:, : self.rows.count],) = exact_scores(self.cache.blocks, self.cache.rows, [self.coefficients])
            self.imbalance, self.exact = self.coefficients.sum(axis=0), True

    def weights(self) -> Floats:
        """Classes x (rows, then the intercept)."""
        weights = np.column_stack([self.coefficients.T, self.intercept])
        return weights if _core.is_relative(self.rows.loss) else _core.centred(weights)

    def standing(self) -> Standing:
        loss, linear, entropy, pull = self._totals(self.multipliers, self.gaps)
        penalty = 0.5 * (linear - pull - float(self.intercept @ self.imbalance))
        if not math.isfinite(loss + penalty):
            raise FloatingPointError("the objective overflows")
        if penalty < -1e-3 * (loss + linear):
            raise indefinite()
        return Standing(max(penalty, 0) + loss, max(penalty, 0), loss - pull - entropy)

    def bound(self, standing: Standing) -> Bound:
        """The bound from a balanced copy of the multipliers.

        Balancing the model itself would cost it far more, and a pass over the kernel. For the change d of a class's
        coefficients, d'K d is at most (sum_i |d_i| sqrt(K_ii))^2.
        """
        rows, balanced = self.rows, self.multipliers.copy()
        _core.feasible_terms(rows, balanced.T, 0)
        reach = np.sqrt(self.diagonal) @ np.abs(_core.implied_coefficients(rows, self.C, balanced) - self.coefficients)
        _, linear, entropy, pull = self._totals(balanced, np.empty(rows.count))
        penalty = max(linear - pull - standing.penalty + 0.5 * float(reach @ reach), 0)
        return Bound(linear + entropy - penalty, penalty)

    def _totals(self, multipliers: Floats, gaps: Floats) -> Any:
        scores = self.scores[:, : self.rows.count]
        return self.C * self.rows.gaps(scores, self.intercept, multipliers.T, self.temperature, gaps)
