"""The driver of every dual ascent, and the hand-over from it to Newton's method."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from .._core import ScoredRows
from .._types import Floats
from .result import Certificate, Point, Result
from .stopping import Progress, StoppingRule

PATIENCE = 300  # passes without progress
RESCALE = 0.4  # as C rises, multipliers fall by about this power of it
SETTLED = 0.1  # the intercept's last move is then a twentieth of a typical score
USEFUL_GAP = 0.1  # a point with a larger gap is no better a start for Newton than zero


class Round(NamedTuple):
    passes: float  # the work done, in passes over all rows
    estimate: Certificate  # of the objective and the bound; it proves nothing
    outrun: bool = False  # the ascent has found that it will not get there, or that Newton would be sooner


class DualAscent(Protocol):
    """Block coordinate ascent on the dual of one problem, from a start of its own."""

    def advance(self, most_passes: float) -> Round:
        """Does a round of work, short enough for the driver to keep to its limits."""

    def may_be_converged(self) -> bool:
        """Whether `certify` is worth its cost now."""

    def certify(self) -> tuple[Point, Certificate]:
        """A model, and its certificate as the user would get it."""

    def is_intercept_settled(self) -> bool:
        """See `intercept_settled`."""


class Forecast:
    """The passes that an ascent still needs, if its gap goes on falling as over the later half of its run."""

    LEAST_ROUNDS = 4  # fewer show no rate

    def __init__(self) -> None:
        self.passes = 0.0
        self.least_gaps: list[tuple[float, float]] = []  # the passes so far, and the least gap in them

    def remaining(self, passes: float, gap: float, allowed_gap: float) -> float:
        """Adds a round, and returns the forecast: 0 while there is none."""
        self.passes += passes
        gap = min(gap, self.least_gaps[-1][1]) if self.least_gaps else gap
        self.least_gaps.append((self.passes, gap))
        if len(self.least_gaps) < self.LEAST_ROUNDS or not gap > allowed_gap > 0:
            return 0
        then, earlier_gap = self.least_gaps[len(self.least_gaps) // 2 - 1]
        rate = math.log(earlier_gap / gap) / (self.passes - then)
        return math.log(gap / allowed_gap) / rate if rate > 0 else math.inf


def ascend(
    ascent: DualAscent,
    temperature: float,
    rule: StoppingRule,
    newton_passes: float = math.inf,
    patience: float = PATIENCE,
) -> Result:
    """Runs an ascent to the end, or gives up as "stalled" once Newton, which costs `newton_passes`, would be sooner."""
    progress = Progress(rule, patience)
    best: tuple[Point, Certificate] | None = None
    outrun, gaps = False, list[float]()
    while True:
        giving_up = outrun or progress.iterations >= newton_passes
        stop = giving_up or progress.limit() is not None
        if stop or ascent.may_be_converged():
            point, certificate = ascent.certify()
            best = (point, certificate) if best is None else _better(best, (point, certificate))
            progress.record(0, temperature, certificate.objective)
            progress.note_gap(best[1])
            settled = ascent.is_intercept_settled()
            if stop or (settled and rule.is_converged(best[1])):
                result = progress.result(*best, "dual")
                # An estimated gap is more accurate than an estimated objective, so the history is rebuilt from those.
                rows = zip(result.history, gaps, strict=False)
                history = tuple(row._replace(objective=result.certificate.bound.value + gap) for row, gap in rows)
                result = replace(result, history=history)
                return result if settled else replace(result, status=progress.limit() or "stalled")
        passes, estimate, outrun = ascent.advance(rule.max_iter - progress.iterations)
        progress.record(passes, temperature, estimate.objective)
        progress.note_gap(estimate)
        progress.show(estimate.gap)
        gaps += [estimate.objective - estimate.bound.value] * (len(progress.history) - len(gaps))


def ascend_then_newton(
    dual: Callable[[StoppingRule, float], Result],
    newton: Callable[[Point | None, StoppingRule], Result],
    newton_passes: float,
    start: Point | None,
    margin: float,
    rule: StoppingRule,
) -> Result:
    """Dual ascent, and Newton's method from its result if it gives up.

    `newton_passes` is what Newton costs in passes of the ascent: 0 for Newton alone, infinite for the ascent alone.
    """
    if newton_passes == 0:
        return newton(start, rule)
    if newton_passes == math.inf:
        return dual(rule, newton_passes)
    first = dual(rule, min(newton_passes, rule.max_iter / 2))
    if first.status != "stalled":
        return first
    if first.certificate.gap < USEFUL_GAP:
        start = replace(first.point, tau=margin * math.sqrt(first.certificate.gap))
    second = newton(start, rule.after(first))
    second = replace(second, history=first.history + second.history)
    if second.status == "converged":
        return second
    point, certificate = _better((first.point, first.certificate), (second.point, second.certificate))
    status = "converged" if rule.is_converged(certificate) else second.status
    return replace(second, point=point, certificate=certificate, status=status)


def _better(old: tuple[Point, Certificate], new: tuple[Point, Certificate]) -> tuple[Point, Certificate]:
    """The model with the lower objective, under the higher bound, and with the newer multipliers."""
    point, certificate = min(new, old, key=lambda pair: pair[1].objective + pair[1].rounding)
    return replace(point, multipliers=new[0].multipliers), certificate._replace(bound=max(old[1].bound, new[1].bound))


def negligible_multiplier(rows: ScoredRows, C: float, temperature: float, allowed_gap: float) -> float:
    """Multipliers so small that zeroing all of them costs a hundredth of the gap allowed."""
    if temperature == 0:
        return 0.0
    return min(0.01 * allowed_gap / max(C * temperature * rows.total_weight * rows.classes, 1e-300), 1e-6)


def intercept_settled(last_move: Floats, objective: float, penalty: float, unit: float) -> bool:
    """At small C the gap cannot see an error in the intercept that outweighs the features' scores, and would decide
    every prediction. `unit` is margin plus temperature, of which those scores are about 2 penalty / loss."""
    return bool(np.ptp(last_move) * (objective - penalty) <= unit * max(SETTLED * penalty, 1e-9 * objective))


def rescaled(multipliers: Floats, old_C: float, C: float) -> Floats:
    """Rows x classes multipliers to start from at a new C, from classes x rows ones."""
    return np.multiply(multipliers.T, min(1, old_C / C) ** RESCALE, order="C")
