"""A linear problem on given rows: it picks the solver, and certifies the model in the caller's coordinates."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np

from .. import _core
from .._core import Bound, Design, Matrix, Newton, Penalty, Ridge, Rows, Team, WorkingRows
from .._inputs.statistics import centre, column_squares, row_squares
from .._rows import RowSums
from .._solvers import forecasts
from .._solvers.ascent.driver import ascend
from .._solvers.ascent.intercepts import constant_column
from .._solvers.ascent.linear import LinearAscent
from .._solvers.choice import Choice, Solver
from .._solvers.newton.continuation import Certify, Continuation, continuation
from .._solvers.newton.equations import CholeskyCosts, Equations, size_of
from .._solvers.result import Certificate, Point, Result
from .._solvers.sampled.rounds import Rounds, Whole, sample_size
from .._solvers.sampled.samples import LocalSampler, Sampler
from .._solvers.stopping import StoppingRule
from .._system import memory
from .._types import Floats, Indices, Table
from .problem import NonFiniteError, Settings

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
        self.newton: Newton | None = None  # kept, with its factors, for the next point of a path
        self.budget = memory.Budget()
        self.choice = Choice(rows.team)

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
        self.budget.require(min(self._dual_bytes(), self._newton_bytes()), "The fit", memory.FEWER_CLASSES)
        rows, T, rule = self.rows, temperature, rule.for_problem(self.rows, C, temperature)
        if not C * (self.squares.sum() + rows.total_weight) < LARGEST_SQUARES:
            raise ValueError("C times the weights and the squares of X overflows; lower C or scale the features.")
        if start is not None:
            fits = start.multipliers is not None and start.multipliers.shape == (rows.shape[0], rows.count)
            start = replace(
                start, coefficients=self._shifted(start.coefficients), multipliers=start.multipliers if fits else None
            )

        def certify_shifted(coefficients: Floats, bound: Bound) -> Certificate:
            model = self._published(coefficients)
            return certify(model, bound) if certify else self.certificate(model, C, T, bound, rule)

        dual = functools.partial(self._ascend, certify_shifted, C, T)
        newton = functools.partial(self._continue, certify_shifted, C, T)
        solver = self.settings.solver
        if not self._may_choose_dual() or sample_size(rows, self.budget):
            result = (dual if solver == "dual" else newton)(start, rule)
        elif self._only_dual_fits():
            result = dual(start, rule)
        else:
            curvature, cold = (
                C * self.squares.sum() / rows.count / max(rows.margin, T),
                forecasts.halvings(T, rows.margin),
            )
            by_dual = forecasts.linear_ascent(size_of(rows), curvature, cold, T, rule.tol)
            by_newton = self._newton_cost(curvature, cold) * (1 if start is None else forecasts.WARM_SHARE)
            solvers = (
                Solver(dual, lambda _: by_dual, False),
                Solver(newton, lambda _: by_newton, True, forecasts.WARM_SHARE),
            )
            result = self.choice.solve(solvers, start, rule)
        return replace(result, point=replace(result.point, coefficients=self._published(result.point.coefficients)))

    def certificate(self, model: Floats, C: float, T: float, bound: Bound, rule: StoppingRule) -> Certificate:
        """The certificate of coefficients in the caller's coordinates, from fresh scores. Those are computed on the
        shifted rows, where they keep more digits, and an estimate of their rounding is added."""
        rows, shifted = self.rows, self._shifted(model)
        penalty = self.penalty.value(shifted)
        if not _core.is_relative(rows.loss):  # scores that sum to less than zero would understate such a loss
            _core.centred(shifted)
        objective = penalty + C * rows.measure(shifted, T)
        # A loss changes by at most the sum of the changes of its violations, which Cauchy-Schwarz then bounds.
        terms = float(np.einsum("jk,jk->k", shifted, shifted) @ self._column_squares())
        rounding = C * SCORE_ROUNDING * len(model) * math.sqrt(rows.total_weight * terms)
        if rounding > NEGLIGIBLE_ROUNDING * rule.allowed_gap(objective, bound.penalty):
            rounding = C * rows.rounding(shifted, T)
        return Certificate(objective, bound, rounding)

    def _may_choose_dual(self) -> bool:
        return self.settings.solver == "auto" and isinstance(self.rows, Rows) and isinstance(self.penalty, Ridge)

    def _only_dual_fits(self) -> bool:
        return self._may_choose_dual() and not self.budget.fits(self._newton_bytes() + self._dual_bytes())

    def _column_squares(self) -> Floats:
        return np.append(self.squares, self.rows.total_weight) if self.rows.intercept else self.squares

    def _published(self, coefficients: Floats) -> Floats:
        """The model that the user gets. With two classes that is one row, so the two must be exactly opposite."""
        model = np.array(coefficients, order=self.rows.order)
        self._remove_drift(model)
        if len(model) == 2:
            model[...] = (model - model[::-1]) / 2
        if self.rows.intercept:
            _core.shift_intercepts(model, -self.shift)
        if len(model) == 2:
            model[0] = -model[1]
        return model

    def _remove_drift(self, coefficients: Floats) -> None:
        """Undoes the solver's drift from a sum of zero over the classes, which a large shift would carry into the
        intercepts."""
        if self.shift.any():
            _core.centred(coefficients)

    def _shifted(self, model: Floats) -> Floats:
        """A copy of the model, in the coordinates of the shifted rows."""
        shifted = np.array(model, order=self.rows.order)
        if self.rows.intercept:
            _core.shift_intercepts(shifted, self.shift)
        return shifted

    def _newton_bytes(self) -> float:
        (m, columns), n = self.rows.shape, self.rows.count * isinstance(self.rows, Rows)
        return 8 * (m * (5 * n + 14 * columns) + 4 * n + 6 * m * m)

    def _newton_cost(self, curvature: float, cold: float) -> float:
        return forecasts.newton(size_of(self.rows), curvature, cold, relative=_core.is_relative(self.rows.loss))

    def _dual_bytes(self) -> float:
        (m, columns), n = self.rows.shape, self.rows.count
        return 8 * (m * (3.5 * n + 7 * columns) + 12 * n + 4 * m * m)

    @functools.cached_property
    def _row_squares(self) -> Floats:
        assert isinstance(self.rows, Rows)
        return row_squares(self.rows.design)

    def _ascend(self, certify: Certify, C: float, T: float, start: Point | None, rule: StoppingRule) -> Result:
        rows = self.rows
        assert isinstance(rows, Rows) and isinstance(self.penalty, Ridge)  # the ascent's bound is the ridge's
        self.budget.require(self._dual_bytes(), "The dual solver", memory.FEWER_CLASSES)
        if start is not None and start.multipliers is None:
            scores, smoothing = rows.design.product(start.coefficients), start.temperature + start.tau
            gradient = _core.loss_formula(rows.team, "gradient", rows.loss, scores, rows.labels, smoothing, rows.margin)
            start = replace(start, multipliers=gradient.T)
        constant = None if rows.intercept else constant_column(rows.design.matrix.source)
        seed = self.settings.seed
        ascent = LinearAscent(rows, self._row_squares, constant, certify, C, T, start, seed, rule)
        return ascend(ascent, T, rule)

    def _continue(self, certify: Certify, C: float, T: float, start: Point | None, rule: StoppingRule) -> Result:
        """Newton's method: on samples if the rows are many, unless samples have failed on this problem before."""
        size = sample_size(self.rows, self.budget)
        if size is None or self.newton is not None:
            return self._newton(certify, C, T, start, rule)
        whole = Whole(
            self.rows,
            self._sampler(),
            self.shift,
            self._column_squares(),
            self.penalty,
            self._solve_sample,
            functools.partial(self._bound, C, T),
            certify,
            self.budget,
        )
        first = Rounds(whole, size, C, T, self.settings.seed, rule).run(start)
        if first.status != "stalled":
            return first
        finish = self._ascend if self._only_dual_fits() else self._newton
        second = finish(certify, C, T, replace(first.point, is_trusted=True), rule.after(first))
        return replace(second, history=first.history + second.history)

    def _sampler(self) -> Sampler:
        assert isinstance(self.rows, Rows)
        return LocalSampler(self.rows)

    def _bound(self, C: float, T: float) -> Bound:
        return _core.dual_bound(self.rows, self.penalty, None, C, T)[0]

    def _on_sample(self, rows: WorkingRows, squares: Floats) -> "LinearProblem":
        """The same problem on rows that are shifted already."""
        return LinearProblem(rows, np.zeros_like(self.shift), squares, self.settings)

    def _solve_sample(self, rows: WorkingRows, C: float, T: float, start: Point | None, rule: StoppingRule) -> Result:
        problem = self._on_sample(rows, column_squares(rows.design, rows.weights))
        return problem._newton(lambda model, bound: problem.certificate(model, C, T, bound, rule), C, T, start, rule)

    def _newton(self, certify: Certify, C: float, T: float, start: Point | None, rule: StoppingRule) -> Result:
        rows = self.rows
        if self.newton is None:
            self.newton, self.continuation = self._prepare_newton(C)
        if start is not None and start.multipliers is not None:
            if rows.multipliers is None:
                start = replace(start, multipliers=None)
            elif start.multipliers is not rows.multipliers:
                rows.multipliers[...] = start.multipliers
        return self.continuation(certify, C, T, start, rule)

    def _prepare_newton(self, C: float) -> tuple[Newton, Continuation]:
        rows, solver = self.rows, self.settings.solver
        needed, full = (
            self._newton_bytes(),
            CholeskyCosts(size_of(rows), relative=_core.is_relative(rows.loss), full=True).memory,
        )
        self.budget.require(needed, "Newton's method", memory.FEWER_CLASSES)
        if solver == "newton-cholesky":
            self.budget.require(needed + full, "solver='newton-cholesky'", "Use solver='auto' or 'newton-cg'.")
        spare = full if needed + full <= memory.ALWAYS_AVAILABLE else (self.budget.free - needed) / 2
        rows.prepare(1 / (self._column_squares() + 1 / C))
        newton = Newton(rows, self.penalty, float(self.squares.sum()), self.settings.seed)
        return newton, functools.partial(continuation, newton, Equations(rows, solver, spare))


def local_rows(
    X: Table, labels: Indices, weights: Floats, settings: Settings, team: Team, shift: Floats | None = None
) -> Rows:
    matrix = Matrix(X)
    if settings.intercept and shift is None:
        shift = centre(matrix, weights, team)
    design = Design(matrix, team, settings.classes, shift, settings.intercept)
    return (WorkingRows if settings.l1_ratio > 0 else Rows)(design, labels, weights, settings.loss, settings.margin)
