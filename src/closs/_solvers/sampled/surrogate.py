"""The loss of all the rows, as a sample and one linear term stand for it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ... import _core
from ..._core import Design, WorkingRows
from ..._types import Floats, Indices

# Several trials in a line search show that the Hessian's own sample has missed some curvature, as of a rare class in a
# rare column. That sample then grows.
MAX_EASY_TRIALS, EFFORT_GROWTH, MAX_EFFORT = 2, 5, 25


class UnboundedError(ArithmeticError):
    """The sample lacks the rows that would stop the linear term from falling for ever."""


class SurrogateRows(WorkingRows):
    """`WorkingSums` of the sample's loss plus  offset + <linear, B>.  That term is 0 until `match` is called."""

    def __init__(
        self, design: Design, labels: Indices, weights: Floats, loss: str, margin: float, effort: float
    ) -> None:
        super().__init__(design, labels, weights, loss, margin)
        self.linear = self.linear_in_use = np.zeros(self.shape, order=self.order)
        self.intercepts = np.zeros(self.classes)
        self.offset = 0.0
        self.effort, self.trials = effort, 0
        self.term, self.term_slope = 0.0, 0.0  # at the current coefficients, and along the last direction

    def formula(self, name: str, scores: Floats, temperature: float) -> Floats:
        return _core.loss_formula(self.team, name, self.loss, scores, self.labels, temperature, self.margin)

    def match(self, coefficients: Floats, temperature: float, loss: float, gradient: Floats) -> None:
        """Sets the linear term so that the sum has this value and gradient at `coefficients`."""
        scores = self.design.product(coefficients)
        own = self.design.transposed_product(self.formula("gradient", scores, temperature) * self.weights[:, None])
        self.linear = self.linear_in_use = gradient - own
        loss -= float(self.weights @ self.formula("value", scores, temperature))
        self.offset, self.intercepts = loss - _inner(self.linear, coefficients), coefficients[:, -1] * self.intercept

    def absolute_sums(self) -> Floats:
        sums = super().absolute_sums()
        return np.asarray(sums + np.abs(self.linear[:, : len(sums)]).sum(axis=0))

    def use_columns(self, columns: Indices | None) -> float:
        kept = slice(None) if columns is None else np.append(columns, -1) if self.intercept else columns
        self.linear_in_use = self.linear[:, kept]
        return super().use_columns(columns)

    def measure(self, coefficients: Floats, temperature: float) -> float:
        self.term = self.offset + _inner(self.linear_in_use, coefficients)
        return super().measure(coefficients, temperature) + self.term

    def evaluate(self, settings: Mapping[str, Any]) -> tuple[Floats, Floats]:
        self.term += settings["step_size"] * self.term_slope
        if self.trials > MAX_EASY_TRIALS:
            self.effort = min(EFFORT_GROWTH * self.effort, MAX_EFFORT)
        self.trials = 0
        gradient, totals = super().evaluate(settings)
        gradient += self.linear_in_use
        totals[[_core.OMEGA_DOT_Z, _core.SMOOTHED_LOSS]] += self.term
        return gradient, totals

    def line(self, direction: Floats | None, step_size: float, temperature: float, tau: float) -> Floats:
        if direction is not None:
            self.term_slope = _inner(self.linear_in_use, direction)
        self.trials += 1
        term = self.term + step_size * self.term_slope
        totals = super().line(direction, step_size, temperature, tau) + np.array([term, self.term_slope, 0, term])
        if totals[0] < 0:
            raise UnboundedError
        return totals

    def select(self, importance: Floats, scale: float, seed: int, single: bool) -> float:
        return super().select(np.multiply(importance, self.effort), scale, seed, single)

    def hessian_blocks(
        self, importance: Floats, scale: float, seed: int, single: bool, pairs: bool, spare: Floats | None = None
    ) -> Floats:
        return super().hessian_blocks(np.multiply(importance, self.effort), scale, seed, single, pairs, spare)

    def flows(self, multipliers: Floats | None, predicted: bool = False) -> Floats:
        """The sample's own flows need not balance, so none is thinned."""
        return 0 * super().flows(multipliers, predicted)

    def dual_terms(self, multipliers: Floats | None, keep: Floats | None, temperature: float) -> tuple[float, Floats]:
        """The intercepts' constraint is priced at their matched values, and not enforced. So the dual objective is an
        estimate, which only says when to stop working on this sample."""
        dual_loss, gradient = super().dual_terms(multipliers, None, temperature)
        gradient += self.linear_in_use
        return dual_loss + self.offset + float(gradient[:, -1] @ self.intercepts), gradient


def _inner(a: Floats, b: Floats) -> float:
    return float(np.einsum("jk,jk->", a, b))
