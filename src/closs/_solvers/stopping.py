"""The one stopping rule, and a solver's own record of its progress against it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from .._core import ScoredRows, Team, feasible_terms
from .._rows import RowSums
from .._system.progress import Display
from .._types import Floats
from .report import HISTORY_DTYPE, FitReport, Status
from .result import SUM_ROUNDING, Certificate, Iteration, Point, Result

# At small C, a model with intercepts alone is within any `tol`. So the gap must also be under this share of what the
# features gain over such a model, unless the relative gap is under EXACT.
SHARE_OF_GAIN, EXACT = 0.01, 1e-10
EXTRA_MARGIN = 0.1  # a solver may aim above the margin by this share of the relative gap allowed
STALL_PROGRESS = 0.97  # a gap must fall below this share of its last mark to count as progress
GRACE_SECONDS = 0.2  # after the deadline, for the operation under way, and as much again for the certificate


class Budget(Protocol):
    """A limit on a solver's work, beyond which another solver is to take over. See choice.py."""

    def note_gap(self, gap: float, excess: float) -> None:
        """Tells it an ascent's relative gap, and that over the gap allowed, from which it forecasts the work left."""

    def is_spent(self) -> bool: ...

    def has_rival(self) -> bool:
        """Whether another solver could take over."""


@dataclass(frozen=True)
class StoppingRule:
    tol: float
    max_iter: float
    started: float  # when the fit began, by time.perf_counter
    deadline: float = math.inf  # on the same clock
    display: Display | None = None
    share_of_gain: float = SHARE_OF_GAIN
    exact: float = EXACT
    intercept_only: float = 0.0  # at most the objective of the best model without features
    earlier_iterations: int = 0  # of the solvers before this one, for the display
    budget: Budget | None = None

    def allowed_gap(self, objective: float, penalty: float) -> float:
        """The absolute gap at which to stop, for a model with about this objective and penalty."""
        gain = max(penalty, self.intercept_only - objective)  # by duality, the features gain at least the penalty
        return min(self.tol * objective, max(self.share_of_gain * gain, self.exact * objective))

    def for_problem(self, rows: RowSums | ScoredRows, C: float, temperature: float) -> "StoppingRule":
        """Bounds the best model without features from below, by the better of two dual points. One gives every row the
        classes' shares, which is optimal for logistic regression. The other is optimal for the C-loss at T = 0."""
        m, totals = len(rows.class_weights), rows.class_weights
        classes = ScoredRows(rows.team, np.arange(m), totals, m, rows.loss, rows.margin, True)
        points = [np.repeat(totals[:, None] / rows.total_weight, m, axis=1)]
        if temperature < rows.margin:
            points.append(_opposite_classes(totals))
        return replace(self, intercept_only=C * max(feasible_terms(classes, point, temperature)[0] for point in points))

    def is_converged(self, certificate: Certificate) -> bool:
        objective = certificate.objective
        return certificate.gap * objective <= self.allowed_gap(objective, certificate.bound.penalty)

    def limit(self, iterations: float = 0) -> Status | None:
        """Which limit has been reached, after so many iterations. A budget that is spent counts as a stall."""
        if iterations >= self.max_iter:
            return "max_iter"
        if time.perf_counter() >= self.deadline:
            return "max_time"
        return "stalled" if self.budget and self.budget.is_spent() else None

    def reserving(self, seconds: float) -> "StoppingRule":
        """The rule for a solver that needs this long to certify its model once it has stopped."""
        return replace(self, deadline=self.deadline - seconds + GRACE_SECONDS) if seconds > GRACE_SECONDS else self

    def share_of_time(self, share: float) -> "StoppingRule":
        """The rule for a part of the fit that may take this share of the time left."""
        now = time.perf_counter()
        return replace(self, deadline=now + share * (self.deadline - now))

    @contextmanager
    def enforced(self, team: Team) -> Iterator[None]:
        """Within this block, the core abandons its work and raises DeadlineError soon after the deadline."""
        before, team.deadline = team.deadline, self.deadline + GRACE_SECONDS
        try:
            yield
        finally:
            team.deadline = before

    def after(self, result: Result) -> "StoppingRule":
        """The rule for a solver that goes on from `result`."""
        done = len(result.history)
        return replace(self, max_iter=self.max_iter - done, earlier_iterations=self.earlier_iterations + done)


def _opposite_classes(totals: Floats) -> Floats:
    """With the classes as arcs of a circle, entry (j, c) is the share of class c that lies opposite class j. As much
    then flows from c to j as from j to c, and a class meets itself only if it holds over half of the weight."""
    ends = np.cumsum(totals)
    starts, half = ends - totals, ends[-1] / 2
    overlap = np.maximum(np.minimum.outer(ends + half, ends) - np.maximum.outer(starts + half, starts), 0)
    return np.asarray((overlap + overlap.T) / np.maximum(totals, 1e-300))


def extra_margin(allowed_gap: float, objective: float) -> float:
    """A share by which a solver may aim above the margin. That costs at most twice this share of the objective,
    whereas at large C the least shortfall costs a great deal."""
    return EXTRA_MARGIN * min(allowed_gap / (objective or 1), 0.01)


class Progress:
    """One run of one solver. If iteration k last made progress, it has stalled max(patience, 2k) iterations later."""

    def __init__(self, rule: StoppingRule, patience: float) -> None:
        self.rule, self.patience = rule, patience
        self.iterations = 0.0
        self.history: list[Iteration] = []
        self.marked_gap, self.marked_iterations = math.inf, 0.0

    def record(self, iterations: float, temperature: float, objective: float) -> None:
        """Adds iterations, which may be a fraction. `objective` may be an estimate, or infinite if there is none."""
        if math.isnan(objective):
            raise FloatingPointError("the objective overflows")
        self.iterations = min(self.iterations + iterations, self.rule.max_iter)
        best = min(objective, self.history[-1].objective) if self.history else objective
        row = Iteration(time.perf_counter() - self.rule.started, temperature, best)
        self.history += [row] * (math.ceil(self.iterations) - len(self.history))
        if self.history:
            self.history[-1] = row

    def note_gap(self, certificate: Certificate) -> None:
        """Counts a fall of the absolute gap as progress. An estimate will do."""
        gap = max(certificate.objective - certificate.bound.value, SUM_ROUNDING * certificate.bound.value, 0)
        if gap < STALL_PROGRESS * self.marked_gap:
            self.marked_gap, self.marked_iterations = gap, self.iterations

    def show(self, gap: float) -> None:
        if self.rule.display and self.history:
            self.rule.display(self.rule.earlier_iterations + len(self.history), *self.history[-1], gap)

    def limit(self) -> Status | None:
        """Why to stop short of the tolerance, if it is time to."""
        idle = self.iterations - self.marked_iterations
        stalled = idle > max(self.patience, 2 * self.marked_iterations)
        return self.rule.limit(self.iterations) or ("stalled" if stalled else None)

    def result(self, point: Point, certificate: Certificate, solver: str) -> Result:
        if not math.isfinite(certificate.objective):
            raise FloatingPointError("the objective overflows")
        status: Status = "converged" if self.rule.is_converged(certificate) else self.limit() or "stalled"
        self.show(certificate.gap)
        return Result(point, certificate, status, solver, tuple(self.history))


def fit_report(result: Result, rule: StoppingRule) -> FitReport:
    seconds, (objective, bound, _) = time.perf_counter() - rule.started, result.certificate
    rows = result.history or [(seconds, result.point.temperature, objective)]
    columns = np.empty((len(rows), 4))
    columns[:, :3] = rows
    objectives = np.minimum.accumulate(np.maximum(columns[:, 2], objective))
    columns[:, 2], columns[-1, 2] = objectives, objective
    gap = float(result.certificate.gap)
    columns[:, 3] = np.maximum(1 - bound.value / np.maximum(columns[:, 2], 1e-300), gap)
    history = columns.view(HISTORY_DTYPE)[:, 0].view(np.recarray)
    return FitReport(result.status, float(objective), gap, result.solver, len(history), seconds, history)


def shortfall(report: FitReport, tol: float) -> str:
    """The text of the warning for a fit that did not converge."""
    text = (
        f"The fit stopped with status {report.status!r} after {report.n_iter} iterations, at a relative duality gap of "
        f"{report.gap:.2e} (tol={tol:g}). "
    )
    if report.gap <= tol:
        text += (
            f"That meets tol, but a gap must also be under {SHARE_OF_GAIN:.0%} of what the features gain over "
            "a model with intercepts alone, and the intercepts must have settled. A looser tol will not help. "
        )
    loosen = "" if report.gap <= tol else ", or loosen tol"
    if report.status == "stalled":
        text += f"Rounding limits the gap that can be certified: scale the features, or lower C{loosen}."
    else:
        text += f"Raise {report.status}{loosen}."
    if report.solver == "dual" and report.status != "max_time":
        text += " The Newton solvers need far fewer iterations on ill-conditioned problems."
    return text
