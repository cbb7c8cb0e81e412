"""The driver of every dual ascent, and what the linear and the kernel ascent share."""

import math
import time
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from ..._core import DeadlineError, ScoredRows
from ..._types import Floats
from ..choice import Meter
from ..result import Certificate, Point, Result, better
from ..stopping import Progress, StoppingRule

RESCALE = 0.4  # as C rises, multipliers fall by about this power of it
SETTLED = 0.1  # the intercept's last move is then a twentieth of a typical score
# After this share of max_iter, an ascent leaves the rest to Newton's method if that can take over.
ITERATION_SHARE = 0.8


class Round(NamedTuple):
    passes: float  # the work done, in passes over all rows
    estimate: Certificate  # of the objective and the bound; it proves nothing
    is_stuck: bool = False  # whether the ascent has found that rounding stands in its way


class DualAscent(Protocol):
    """Block coordinate ascent on the dual of one problem, from a start of its own."""

    patience: float  # passes without progress, after which it has stalled

    @property
    def rows(self) -> ScoredRows: ...

    def advance(self, max_passes: float, rule: StoppingRule) -> Round:
        """Does a round of work. If DeadlineError cuts that short, `certify` must still work."""

    def may_be_converged(self) -> bool:
        """Whether `certify` is worth its cost now."""

    def certificate_cost(self) -> float:
        """About what `certify` would cost after the next round, in the units of choice.py."""

    def certify(self) -> tuple[Point, Certificate]:
        """A model, and its certificate as the user would get it."""

    def is_intercept_settled(self) -> bool:
        """See `intercept_settled`."""


def ascend(ascent: DualAscent, temperature: float, rule: StoppingRule) -> Result:
    """Runs an ascent until it converges or reaches a limit."""
    progress, meter, began = Progress(rule, ascent.patience), Meter(ascent.rows.team), time.perf_counter()
    best: tuple[Point, Certificate] | None = None
    gives_up, gaps = False, list[float]()
    while True:
        stop = gives_up or progress.limit() is not None
        if stop or ascent.may_be_converged():
            best = ascent.certify() if best is None else better(best, ascent.certify())
            progress.record(0, temperature, best[1].objective)
            progress.note_gap(best[1])
            settled = ascent.is_intercept_settled()
            if stop or (settled and rule.is_converged(best[1])):
                break
        try:
            with progress.rule.enforced(ascent.rows.team):
                passes, estimate, gives_up = ascent.advance(rule.max_iter - progress.iterations, progress.rule)
        except DeadlineError:
            continue
        progress.record(passes, temperature, estimate.objective)
        progress.note_gap(estimate)
        progress.show(estimate.gap)
        gap = estimate.objective - estimate.bound.value
        gaps += [gap] * (len(progress.history) - len(gaps))
        if rule.budget:
            rule.budget.note_gap(
                estimate.gap, gap / (rule.allowed_gap(estimate.objective, estimate.bound.penalty) or math.inf)
            )
            gives_up |= progress.iterations > ITERATION_SHARE * rule.max_iter and rule.budget.has_rival()
        if rule.deadline < math.inf:
            progress.rule = rule.reserving(ascent.certificate_cost() * (time.perf_counter() - began) / meter.spent)
    result = progress.result(*best, "dual")
    # An estimated gap is more accurate than an estimated objective, so the history is rebuilt from those.
    rows = zip(result.history, gaps, strict=False)
    history = tuple(row._replace(objective=result.certificate.bound.value + gap) for row, gap in rows)
    return replace(result, history=history, status=result.status if settled else progress.limit() or "stalled")


def negligible_multiplier(rows: ScoredRows, C: float, temperature: float, allowed_gap: float) -> float:
    """Multipliers so small that zeroing all of them costs a hundredth of the gap allowed."""
    if temperature == 0:
        return 0.0
    return min(0.01 * allowed_gap / max(C * temperature * rows.total_weight * rows.classes, 1e-300), 1e-6)


def intercept_settled(last_move: Floats, objective: float, penalty: float, unit: float, rule: StoppingRule) -> bool:
    """At small C the gap cannot see an error in the intercept that outweighs the features' scores, and would decide
    every prediction. `unit` is margin plus temperature. Those scores are about 2 unit gain / loss, where the gain is
    what the features take off the objective."""
    gain = max(penalty, rule.intercept_only - objective)
    return bool(np.ptp(last_move) * (objective - penalty) <= unit * max(SETTLED * gain, 1e-9 * objective))


def rescaled(multipliers: Floats, old_C: float, C: float) -> Floats:
    """Rows x classes multipliers to start from at a new C, from classes x rows ones."""
    return np.multiply(multipliers.T, min(1, old_C / C) ** RESCALE, order="C")
