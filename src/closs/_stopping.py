"""The one termination rule, and the best model and bound that it judges."""

import math
import time
from typing import Any

import numpy as np

from ._core import Bound
from ._progress import Display
from ._report import HISTORY_DTYPE, FitReport, Status

ROUNDING = 2e-14  # added to every gap: the objective and its bound are sums in float64
EXACT = 1e-10  # a relative gap that needs no second test
# At small C, a model with intercepts alone is within any `tol`. It lies at least `Bound.penalty` above the bound, so
# the gap must also be under this share of that.
SHARE_OF_GAIN = 0.01
HEADROOM = 0.1  # of the relative gap allowed
STALL_PROGRESS = 0.97  # a gap must fall below this share of its last mark to count as progress


class Monitor:
    """Follows one fit, which may pass through several solvers."""

    def __init__(
        self, tol: float, max_iter: int, max_time: float | None, started: float, display: Display | None = None
    ) -> None:
        self.tol, self.max_iter, self.started, self.display = tol, max_iter, started, display
        self.deadline = math.inf if max_time is None else started + max_time
        self.objective = math.inf
        self.model: Any = None
        self.bound = Bound(0.0, 0.0)  # no loss is negative
        self.work = 0.0
        self.history: list[list[float]] = []
        self.begin("", 0)

    def begin(self, solver: str, patience: float) -> None:
        """Hands over to a solver, which has stalled once `patience` iterations bring no progress."""
        self.solver, self.patience = solver, patience
        self.marked_gap, self.marked_work = math.inf, self.work

    def offer(self, objective: float, model: Any, *, replace: bool = False) -> None:
        if not math.isfinite(objective):
            raise FloatingPointError("the objective overflows")
        if objective < self.objective or replace:
            self.objective, self.model = objective, model
            if self.history:
                self.history[-1][2] = objective

    def certify(self, bound: Bound) -> None:
        if bound.value > self.bound.value:
            self.bound = bound
        if self.objective - self.bound.value < STALL_PROGRESS * self.marked_gap:
            self.marked_gap, self.marked_work = self.objective - self.bound.value, self.work

    def count(self, work: float, temperature: float) -> None:
        self.work = min(self.work + work, self.max_iter)
        while len(self.history) < self.work:
            self.history.append([0.0, temperature, self.objective])
        if self.history:
            self.history[-1][0] = time.perf_counter() - self.started

    def show(self, bound: Bound | None = None) -> None:
        if self.display and self.history:
            seconds, temperature, objective = self.history[-1]
            gap = min(self.gap(), self.gap(bound))
            self.display(len(self.history), seconds, temperature, objective, gap)

    def gap(self, bound: Bound | None = None) -> float:
        if self.objective == 0:
            return 0.0
        return max(1 - (bound or self.bound).value / self.objective, 0) + ROUNDING

    def allowed(self, penalty: float, objective: float | None = None) -> float:
        """The absolute gap at which to stop, if the weights' penalty is about this."""
        objective = self.objective if objective is None else objective
        return min(self.tol * objective, max(SHARE_OF_GAIN * penalty, EXACT * objective))

    def headroom(self, allowed: float) -> float:
        """A share by which to aim above the margin. It costs at most twice that share of the objective, whereas at
        large C the least shortfall costs a great deal."""
        return HEADROOM * min(allowed / self.objective, 0.01)

    def passes(self, bound: Bound) -> bool:
        return self.gap(bound) * self.objective <= self.allowed(bound.penalty)

    def limit(self) -> Status | None:
        """Why to stop short of the tolerance, if it is time to."""
        if self.work >= self.max_iter:
            return "max_iter"
        if time.perf_counter() >= self.deadline:
            return "max_time"
        return "stalled" if self.work - self.marked_work > self.patience else None

    def report(self, temperature: float) -> FitReport:
        status = "converged" if self.passes(self.bound) else self.limit() or "stalled"
        self.count(0 if self.history else 1, temperature)
        history = np.zeros(len(self.history), HISTORY_DTYPE).view(np.recarray)
        columns = history.view(np.ndarray).view(np.float64).reshape(-1, 4)
        columns[:, :3] = self.history
        columns[:, 3] = np.maximum(1 - self.bound.value / np.maximum(columns[:, 2], 1e-300), 0) + ROUNDING
        seconds = time.perf_counter() - self.started
        return FitReport(status, float(self.objective), float(self.gap()), self.solver, len(history), seconds, history)


def shortfall(report: FitReport, tol: float) -> str:
    """The text of the warning for a fit that did not converge."""
    advice = {
        "max_iter": "Raise max_iter, or loosen tol.",
        "max_time": "Raise max_time, or loosen tol.",
        "stalled": "Loosen tol, lower C or scale the features; rounding limits the gap that can be certified.",
    }[report.status]
    if report.solver == "dual" and report.status != "max_time":
        advice += " The Newton solvers need far fewer iterations on ill-conditioned problems."
    return (
        f"The fit stopped with status {report.status!r} after {report.n_iter} iterations, at a relative duality gap of "
        f"{report.gap:.2e} (tol={tol:g}). {advice}"
    )
