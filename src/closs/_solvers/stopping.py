"""The one termination rule, and the best model and bound that it judges."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import Bound
from .._system.progress import Display
from .report import HISTORY_DTYPE, FitReport, Status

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
        self.discount: Callable[[Bound], Bound] | None = None  # for a solver that sees only part of the problem
        self.history: list[list[float]] = []
        self.begin("", 0)

    def begin(self, solver: str, patience: float) -> None:
        """Hands over to a solver, stalled once `patience` iterations, and twice those before, gain nothing."""
        self.solver, self.patience = solver, patience
        self.marked_gap, self.marked_work = math.inf, self.work

    def offer(self, objective: float, model: Any, *, replace: bool = False) -> None:
        if not math.isfinite(objective):
            raise FloatingPointError("the objective overflows")
        if objective < self.objective or replace:
            self.objective, self.model = objective, model
            if self.history:
                self.history[-1][2] = objective

    def forget(self) -> None:
        """Drops the best model, for a solver whose models take another form. The bound still holds."""
        self.objective, self.model = math.inf, None

    def retract(self) -> None:
        """Drops the best model and the bound, which were only estimates."""
        self.forget()
        self.bound = Bound(0.0, 0.0)

    def pause(self) -> None:
        """Stops the clock, and ends the display."""
        self.paused, self.display = time.perf_counter(), None

    def resume(self, charge: float = 0) -> None:
        """Leaves the time since `pause` out of the fit's, but for `charge` seconds."""
        idle = time.perf_counter() - self.paused - charge
        self.started, self.deadline = self.started + idle, self.deadline + idle

    def trial(self, max_iter: int) -> "Monitor":
        """A monitor for a side attempt at the same problem."""
        trial = Monitor(self.tol, max_iter, None, self.started)
        trial.deadline, trial.bound = self.deadline, self.bound
        return trial

    def certify(self, bound: Bound) -> Bound:
        """Returns the bound as it holds for the whole problem."""
        bound = self.discount(bound) if self.discount else bound
        if bound.value > self.bound.value:
            self.bound = bound
        self.note_gap(self.objective - self.bound.value)
        return bound

    def note_gap(self, gap: float) -> None:
        gap = max(gap, ROUNDING * self.bound.value, 0)
        if gap < STALL_PROGRESS * self.marked_gap:
            self.marked_gap, self.marked_work = gap, self.work

    def count(self, work: float, temperature: float, estimate: float = math.inf) -> None:
        """`estimate` is an objective good enough for the history, of a model not yet offered."""
        self.work = min(self.work + work, self.max_iter)
        objective = min(self.objective, estimate, self.history[-1][2] if self.history else math.inf)
        while len(self.history) < self.work:
            self.history.append([time.perf_counter() - self.started, temperature, objective])
        if self.history:
            self.history[-1] = [time.perf_counter() - self.started, temperature, objective]

    def show(self, estimate: float = 1.0) -> None:
        """`estimate` is a relative gap that is only for display, so that `verbose` changes no result."""
        if self.display and self.history:
            seconds, temperature, objective = self.history[-1]
            self.display(len(self.history), seconds, temperature, objective, min(self.gap(), estimate))

    def gap(self, bound: Bound | None = None) -> float:
        if self.objective == 0:
            return 0.0
        return max(1 - (bound or self.bound).value / self.objective, 0) + ROUNDING

    def allowed(self, penalty: float, objective: float | None = None) -> float:
        """The absolute gap at which to stop, if the weights' penalty is about this."""
        objective = self.objective if objective is None else objective
        return min(self.tol * objective, max(SHARE_OF_GAIN * penalty, EXACT * objective))

    def headroom(self, allowed: float, objective: float | None = None) -> float:
        """A share by which to aim above the margin. It costs at most twice that share of the objective, whereas at
        large C the least shortfall costs a great deal."""
        return HEADROOM * min(allowed / (objective or self.objective or 1), 0.01)

    def passes(self, bound: Bound) -> bool:
        return self.gap(bound) * self.objective <= self.allowed(bound.penalty)

    def limit(self) -> Status | None:
        """Why to stop short of the tolerance, if it is time to."""
        if self.work >= self.max_iter:
            return "max_iter"
        if time.perf_counter() >= self.deadline:
            return "max_time"
        return "stalled" if self.work - self.marked_work > max(self.patience, 2 * self.marked_work) else None

    def report(self, temperature: float) -> FitReport:
        status = "converged" if self.passes(self.bound) else self.limit() or "stalled"
        self.count(0 if self.history else 1, temperature)
        history = np.zeros(len(self.history), HISTORY_DTYPE).view(np.recarray)
        columns = history.view(np.ndarray).view(np.float64).reshape(-1, 4)
        columns[:, :3] = self.history
        columns[:, 2] = np.maximum(columns[:, 2], self.objective)
        columns[-1, 2] = self.objective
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
