"""A linear problem on given rows: it picks the solver, and keeps what is worth keeping from one solve to the next."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import _core
from .._core import Design, Matrix, Newton, Rows, Team
from .._solvers.ascent import ascend
from .._solvers.continuation import cool
from .._solvers.state import State
from .._solvers.stopping import Monitor
from .._system import memory
from .._types import Floats, Indices
from .columns import centre, column_squares, row_squares

WIDE = 20  # columns for each entry of a row
NEWTON_PASSES = 100  # of dual ascent, which cost roughly what a Newton fit of tf-idf text does
LARGEST_SQUARES = 1e200  # of C times the data's sum of squares; leaves the Hessian room to cool


@dataclass(frozen=True)
class Settings:
    """The parameters that stay fixed along a path."""

    classes: int
    loss: str
    margin: float
    intercept: bool
    solver: str
    seed: int


class NonFiniteError(ValueError):
    """The data's sums of squares are not finite. The caller knows the data, and can say more."""


class LinearProblem:
    """`rows` is a `Rows`, or anything with its methods; only the former can take the dual solver."""

    def __init__(self, rows: Any, shift: Floats, squares: Floats, settings: Settings) -> None:
        if not squares.sum() < LARGEST_SQUARES:
            raise NonFiniteError("X holds values too large to square; scale the features.")
        self.rows, self.shift, self.squares, self.settings = rows, shift, squares, settings
        self.newton: Newton | None = None
        self.norms: Floats | None = None
        self.dual_failed = False

    @classmethod
    def of(cls, X: Any, labels: Indices, weights: Floats, settings: Settings, team: Team) -> "LinearProblem":
        rows = local_rows(X, labels, weights, settings, team)
        return cls(rows, rows.design.shift, column_squares(rows.design, rows.weights), settings)

    def solve(self, C: float, temperature: float, start: State | None, monitor: Monitor) -> State:
        """States have their intercept in the caller's coordinates, not the shifted ones."""
        rows = self.rows
        if not C * (self.squares.sum() + rows.total_weight) < LARGEST_SQUARES:
            raise ValueError("C times the weights and the squares of X overflows; lower C or scale the features.")
        warm = start is not None
        if start is None:
            state = State(np.zeros(rows.shape, order=rows.order), C, temperature)
        else:
            state = self._moved(start, 1)
            if state.multipliers is not None and state.multipliers.shape != (rows.shape[0], rows.count):
                state.multipliers = None
        passes = self._dual_passes(C, temperature, monitor)
        if passes > 0:
            state = self._ascend(C, temperature, state, warm, monitor, passes)
            self.dual_failed = passes < math.inf and not monitor.passes(monitor.bound)
            if not self.dual_failed or monitor.limit() in ("max_iter", "max_time"):
                return self._moved(state, -1)
            warm = warm or monitor.gap() < 0.1
            state = replace(state, tau=rows.margin * math.sqrt(monitor.gap()))
        return self._moved(self._cool(C, temperature, state, warm, monitor), -1)

    def _moved(self, state: State, sign: int) -> State:
        """The same model in the shifted coordinates (sign 1), or back in the caller's (sign -1)."""
        weights = np.array(state.weights, order=self.rows.order)
        if self.rows.intercept and self.shift.any():
            weights[:, -1] += sign * (weights[:, :-1] @ self.shift)
        return replace(state, weights=weights)

    def _newton_bytes(self) -> float:
        (m, columns), n = self.rows.shape, self.rows.count * isinstance(self.rows, Rows)
        return 8 * (m * (5 * n + 14 * columns) + 4 * n + 6 * m * m)

    def _dual_passes(self, C: float, temperature: float, monitor: Monitor) -> float:
        """How many passes to give the dual solver before Newton takes over."""
        rows, solver = self.rows, self.settings.solver
        if solver != "auto" or not isinstance(rows, Rows):
            return math.inf if solver == "dual" else 0
        if not memory.fits(self._newton_bytes()):
            return math.inf
        # Wide sparse rows seldom share a column, so they barely interact. Newton then costs what this many passes do.
        wide = rows.design.matrix.sparse and rows.shape[1] > WIDE * rows.row_entries
        if self.dual_failed or not wide or _expected_passes(rows, self.squares, C, temperature) > NEWTON_PASSES:
            return 0
        return min(2 * NEWTON_PASSES, monitor.max_iter / 2)

    def _ascend(self, C: float, T: float, start: State, warm: bool, monitor: Monitor, passes: float) -> State:
        rows = self.rows
        m, columns = rows.shape
        memory.require(8 * (m * (3.5 * rows.count + 7 * columns) + 4 * m * m), "The dual solver", memory.FEWER_CLASSES)
        if self.norms is None:
            self.norms = row_squares(rows.design)
        if warm and start.multipliers is None:
            scores, smoothed = rows.design.product(start.weights), start.temperature + start.tau
            gradient = _core.loss_formula(rows.team, "gradient", rows.loss, scores, rows.labels, smoothed, rows.margin)
            start = replace(start, multipliers=gradient.T)
        return ascend(rows, self.norms, C, T, start, self.settings.seed, monitor, lambda done: done >= passes)

    def _cool(self, C: float, temperature: float, start: State, warm: bool, monitor: Monitor) -> State:
        rows, solver = self.rows, self.settings.solver
        if self.newton is None:
            needed, whole = self._newton_bytes(), _core.Whole(rows).bytes_needed()
            memory.require(needed, "Newton's method", memory.FEWER_CLASSES)
            if solver == "newton-cholesky":
                memory.require(needed + whole, "solver='newton-cholesky'", "Use solver='auto' or 'newton-cg'.")
            spare = whole if needed + whole <= memory.ALWAYS_AVAILABLE else (memory.free_memory() - needed) / 2
            totals = np.append(self.squares, [rows.total_weight] * rows.intercept)
            rows.prepare(1 / (totals + 1 / C))
            self.newton = Newton(rows, float(self.squares.sum()), solver, spare, self.settings.seed)
        if rows.multipliers is None:
            start = replace(start, multipliers=None)
        elif start.multipliers is not None and start.multipliers is not rows.multipliers:
            rows.multipliers[...] = start.multipliers
        return replace(cool(self.newton, C, temperature, start, warm, monitor), multipliers=rows.multipliers)


def local_rows(
    X: Any, labels: Indices, weights: Floats, settings: Settings, team: Team, shift: Floats | None = None
) -> Rows:
    matrix = Matrix(X)
    if settings.intercept and shift is None:
        shift = centre(matrix, weights, team)
    design = Design(matrix, team, settings.classes, shift, settings.intercept)
    return Rows(design, labels, weights, settings.loss, settings.margin)


def _expected_passes(rows: Rows, squares: Floats, C: float, temperature: float) -> float:
    """About how many passes dual ascent needs: it is slow when one row's step is small beside what it must travel."""
    stiffness = C * squares.sum() / rows.count
    return 8 + stiffness * (2 if temperature > 0.3 * rows.margin else 10)
