"""A linear problem on given rows: it picks the solver, and certifies the model in the caller's coordinates."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from .. import _core
from .._core import Bound, Design, Matrix, Newton, Penalty, Ridge, Rows, Team, WorkingRows
from .._rows import RowSums
from .._solvers import costs
from .._solvers.ascent import ascend, ascend_then_newton
from .._solvers.continuation import Certify, Steps, continuation
from .._solvers.equations import Equations
from .._solvers.linear_ascent import LinearAscent
from .._solvers.result import Certificate, Point, Result
from .._solvers.stopping import StoppingRule
from .._system import memory
from .._types import Floats, Indices, Table
from .columns import centre, column_squares, row_squares
from .problem import NonFiniteError, Settings

WIDE = 20  # columns for each entry of a row
NEWTON_PASSES = 100  # of dual ascent, which cost roughly what a Newton fit of tf-idf text does
LARGEST_SQUARES = 1e200  # of C times the data's sum of squares; leaves the Hessian room to grow as tau falls
SCORE_ROUNDING = 8 * 2.0**-52  # of a violation, over the root of the sum of its squared terms
NEGLIGIBLE_ROUNDING = 1e-3  # of the gap allowed: a crude bound on the rounding then saves a pass over the rows


class LinearProblem:
    """`rows` are the caller's less `shift`, and `squares` their columns' weighted sums of squares.

    Solvers work on the shifted rows. Starts and results have their intercept in the caller's coordinates. Only rows in
    this process can take the dual solver.
    """

    def __init__(self, rows: RowSums, shift: Floats, squares: Floats, settings: Settings) -> None:
        if not squares.sum() < LARGEST_SQUARES:
            raise NonFiniteError("X holds values too large to square; scale the features.")
        self.rows, self.shift, self.squares, self.settings = rows, shift, squares, settings
        self.penalty: Penalty = Ridge(len(shift))
        self.newton: tuple[Newton, Steps[Any]] | None = None
        self.newton_fits = memory.fits(self._newton_bytes())

    @classmethod
    def of(cls, X: Table, labels: Indices, weights: Floats, settings: Settings, team: Team) -> Self:
        rows = local_rows(X, labels, weights, settings, team)
        return cls(rows, rows.design.shift, column_squares(rows.design, rows.weights), settings)

    def solve(
        self,
        C: float,
        temperature: float,
        start: Point | None,
        rule: StoppingRule,
        certify: Callable[[Floats, Bound], Certificate] | None = None,
    ) -> Result:
        """A caller that turns the coefficients into another model passes `certify`, for that model's certificate."""
        rows, T, rule = self.rows, temperature, rule.for_problem(self.rows, C, temperature)
        if not C * (self.squares.sum() + rows.total_weight) < LARGEST_SQUARES:
            raise ValueError("C times the weights and the squares of X overflows; lower C or scale the features.")
        if start is not None:
            fits = start.multipliers is not None and start.multipliers.shape == (rows.shape[0], rows.count)
            start = replace(
                start, coefficients=self._moved(start.coefficients, 1), multipliers=start.multipliers if fits else None
            )

        def certify_shifted(coefficients: Floats, bound: Bound) -> Certificate:
            model = self._published(coefficients)
            return certify(model, bound) if certify else self.certificate(model, C, T, bound, rule)

        dual = functools.partial(self._ascend, certify_shifted, C, T, start)
        newton = functools.partial(self._continue, certify_shifted, C, T)
        result = ascend_then_newton(dual, newton, self._newton_passes(C, T), start, rows.margin, rule)
        return replace(result, point=replace(result.point, coefficients=self._published(result.point.coefficients)))

    def certificate(self, model: Floats, C: float, T: float, bound: Bound, rule: StoppingRule) -> Certificate:
        """The certificate of coefficients in the caller's coordinates, from fresh scores."""
        rows, shifted = self.rows, self._moved(model, 1)
        objective = self.penalty.value(shifted) + C * rows.measure(shifted, T)
        # A loss changes by at most the sum of the changes of its violations, which Cauchy-Schwarz then bounds.
        terms = float(np.einsum("jk,jk->k", shifted, shifted) @ self._column_squares())
        rounding = C * SCORE_ROUNDING * len(model) * math.sqrt(rows.total_weight * terms)
        if rounding > NEGLIGIBLE_ROUNDING * rule.allowed_gap(objective, bound.penalty):
            rounding = C * rows.rounding(shifted, T)
        return Certificate(objective, bound, rounding)

    def _column_squares(self) -> Floats:
        return np.append(self.squares, self.rows.total_weight) if self.rows.intercept else self.squares

    def _published(self, coefficients: Floats) -> Floats:
        """The model that the user gets. With two classes that is one row, so the two must be exactly opposite."""
        if len(coefficients) == 2:
            coefficients = (coefficients - coefficients[::-1]) / 2
        model = self._moved(coefficients, -1)
        if len(model) == 2:
            model[0] = -model[1]
        return model

    def _moved(self, coefficients: Floats, sign: int) -> Floats:
        """The same model in the shifted coordinates (sign 1), or back in the caller's (sign -1)."""
        moved = np.array(coefficients, order=self.rows.order)
        if self.rows.intercept:
            _core.shift_intercepts(moved, sign * self.shift)
        return moved

    def _newton_bytes(self) -> float:
        (m, columns), n = self.rows.shape, self.rows.count * isinstance(self.rows, Rows)
        return 8 * (m * (5 * n + 14 * columns) + 4 * n + 6 * m * m)

    def _newton_passes(self, C: float, temperature: float) -> float:
        rows, solver = self.rows, self.settings.solver
        if solver != "auto" or not isinstance(rows, Rows):
            return math.inf if solver == "dual" else 0
        if not self.newton_fits:
            return math.inf
        # Wide sparse rows seldom share a column, so they barely interact.
        wide = rows.design.matrix.sparse and rows.shape[1] > WIDE * rows.row_entries
        expected = 8 + C * self.squares.sum() / rows.count * (2 if temperature > 0.3 * rows.margin else 10)
        return 2 * NEWTON_PASSES if wide and expected <= NEWTON_PASSES and self.newton is None else 0

    def _ascend(
        self, certify: Certify, C: float, T: float, start: Point | None, rule: StoppingRule, newton_passes: float
    ) -> Result:
        rows = self.rows
        assert isinstance(rows, Rows)
        m, columns = rows.shape
        memory.require(8 * (m * (3.5 * rows.count + 7 * columns) + 4 * m * m), "The dual solver", memory.FEWER_CLASSES)
        if start is not None and start.multipliers is None:
            scores, smoothing = rows.design.product(start.coefficients), start.temperature + start.tau
            gradient = _core.loss_formula(rows.team, "gradient", rows.loss, scores, rows.labels, smoothing, rows.margin)
            start = replace(start, multipliers=gradient.T)
        ascent = LinearAscent(rows, row_squares(rows.design), certify, C, T, start, self.settings.seed, rule)
        return ascend(ascent, T, rule, newton_passes)

    def _continue(self, certify: Certify, C: float, T: float, start: Point | None, rule: StoppingRule) -> Result:
        rows = self.rows
        self.newton = self.newton or self._prepare_newton(C)
        if start is not None and start.multipliers is not None:
            if rows.multipliers is None:
                start = replace(start, multipliers=None)
            elif start.multipliers is not rows.multipliers:
                rows.multipliers[...] = start.multipliers
        return continuation(*self.newton, certify, C, T, start, rule)

    def _prepare_newton(self, C: float) -> tuple[Newton, Steps[Any]]:
        rows, solver = self.rows, self.settings.solver
        needed, full = self._newton_bytes(), costs.CholeskyCosts(rows, full=True).memory
        memory.require(needed, "Newton's method", memory.FEWER_CLASSES)
        if solver == "newton-cholesky":
            memory.require(needed + full, "solver='newton-cholesky'", "Use solver='auto' or 'newton-cg'.")
        spare = full if needed + full <= memory.ALWAYS_AVAILABLE else (memory.free_memory() - needed) / 2
        rows.prepare(1 / (self._column_squares() + 1 / C))
        return Newton(rows, self.penalty, float(self.squares.sum()), self.settings.seed), Equations(rows, solver, spare)


def local_rows(
    X: Table, labels: Indices, weights: Floats, settings: Settings, team: Team, shift: Floats | None = None
) -> Rows:
    matrix = Matrix(X)
    if settings.intercept and shift is None:
        shift = centre(matrix, weights, team)
    design = Design(matrix, team, settings.classes, shift, settings.intercept)
    return (WorkingRows if settings.l1_ratio > 0 else Rows)(design, labels, weights, settings.loss, settings.margin)
