"""The choice among solvers, by the work that the core counts.

Each solver has a forecast of its cost, and the cheapest runs first. Its turn ends once it is expected to need more than
its rival would. Its own forecast is then raised above that amount, and the rival takes over under the same rule.
So budgets grow geometrically from turn to turn, and a wrong forecast costs a small factor.

No choice depends on the clock or on the number of threads, so a fit is reproducible.
"""

import bisect
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._core import WORK_KINDS, Team, Work
from .result import Point, Result, better
from .stopping import StoppingRule

# Nanoseconds on one thread for each kind of work in closs_core/runtime/work.pxi, as printed by
# `python -m benchmarks.work_rates`. Only their ratios matter.
RATES = {
    "call": 3.5e4,
    "dense_entry": 0.21,
    "dense_term": 0.025,
    "sparse_entry": 2.5,
    "sparse_term": 0.083,
    "class_term": 0.89,
    "loss_term": 3.4,
    "coefficient": 3.8,
    "matrix_term": 0.016,
    "stored_byte": 0.023,
    "memory_byte": 0.1,
    "dual_step": 250,
    "dual_term": 1.8,
    "entropy_term": 13,
    "kernel_value": 1.7,
}
_RATES = np.array([RATES[kind] for kind in WORK_KINDS])

# The work that a solver is expected to need still, in multiples of what it has done, lies between these.
MIN_REMAINING, MAX_REMAINING = 1, 2
# A solver that loses its turn gets a forecast of this many times the work that it was still expected to need.
GROWTH = 1.5
USEFUL_GAP = 0.1  # a point with a larger relative gap is no better a start for another solver than zero


def cost(work: Work) -> float:
    return float(_RATES @ work.counts)


class Meter:
    """Measures the cost of a team's work from now on."""

    def __init__(self, team: Team) -> None:
        self.work, self.before = team.work, team.work.counts

    @property
    def spent(self) -> float:
        return float(_RATES @ (self.work.counts - self.before))


class Solver(NamedTuple):
    """`run` takes a start and a rule. `forecast` gives the cost of a whole fit, or infinity if the solver cannot make
    it. Its argument is the cost to beat: a forecast that takes work to refine may stop once it is above that."""

    run: Callable[[Point | None, StoppingRule], Result]
    forecast: Callable[[float], float]
    is_second_order: bool  # if such a solver stalls, rounding is the cause, and no other would get further
    warm_share: float = 1.0  # of its forecast, if it starts from a useful point


class Turn:
    """One solver's run, against the forecast of its `rival`. It is the `Budget` of that run's stopping rule."""

    def __init__(self, team: Team, rival: Callable[[float], float], warm_share: float = 1.0) -> None:
        self.meter, self.rival, self.warm_share = Meter(team), rival, warm_share
        self.share = 1.0  # of the rival's forecast, from the best point so far
        self.costs: list[float] = []  # so far, after each round
        self.excesses: list[float] = []  # the least until then
        self.remaining = 0.0  # the cost that the fall of the gap points to
        self.lost_at: float | None = None  # the cost that was expected when the turn ended
        self.next_question = 0.0  # the expected cost at which to ask the rival again

    def note_gap(self, gap: float, excess: float) -> None:
        """The gap is taken to go on falling geometrically, at its rate over the later half of the turn."""
        spent, excess = self.meter.spent, min(excess, self.excesses[-1]) if self.excesses else excess
        if gap < USEFUL_GAP and self.share > self.warm_share:
            self.share, self.next_question = self.warm_share, 0.0
        earlier = bisect.bisect(self.costs, spent / 2) - 1
        self.costs.append(spent)
        self.excesses.append(excess)
        self.remaining = 0.0
        if earlier > 0 and excess > 1:
            rate = math.log(self.excesses[earlier] / excess) / (spent - self.costs[earlier])
            self.remaining = math.log(excess) / rate if rate > 0 else math.inf

    def is_spent(self) -> bool:
        if self.lost_at is None:
            spent = self.meter.spent
            expected = min(max(self.remaining, MIN_REMAINING * spent), MAX_REMAINING * spent)
            if expected > self.next_question:  # a forecast takes work, and a larger cost to beat may refine it
                forecast = self.share * self.rival(expected / self.share)
                self.next_question = min(forecast, 2 * expected)
                self.lost_at = expected if forecast < expected else None
        return self.lost_at is not None

    def has_rival(self) -> bool:
        return self.rival(math.inf) < math.inf


class Choice:
    """Chooses between two solvers, for all the fits of one problem. A forecast that proves too low stays raised."""

    def __init__(self, team: Team) -> None:
        self.team, self.corrections = team, [1.0, 1.0]

    def solve(self, solvers: tuple[Solver, Solver], start: Point | None, rule: StoppingRule) -> Result:
        """The first solver's forecast must take no work."""

        def forecast(index: int) -> Callable[[float], float]:
            correction = self.corrections[index]
            return lambda to_beat: correction * solvers[index].forecast(to_beat / correction)

        forecasts, starts, best = [forecast(0), forecast(1)], [start, start], None
        first = forecasts[0](math.inf)
        index = int(forecasts[1](first) < first)
        while True:
            solver, turn = solvers[index], Turn(self.team, forecasts[1 - index], solvers[1 - index].warm_share)
            result = solver.run(starts[index], replace(rule, budget=turn))
            best, rule = result if best is None else _joined(best, result, rule), rule.after(result)
            expected = turn.meter.spent if turn.lost_at is None else GROWTH * turn.lost_at
            self.corrections[index] = max(expected / solver.forecast(0), 1)
            if best.status != "stalled" or (turn.lost_at is None and (solver.is_second_order or not turn.has_rival())):
                return best
            forecasts[index] = _constant(math.inf if turn.lost_at is None else expected)
            if result.certificate.gap <= best.certificate.gap or result.certificate.gap < USEFUL_GAP:
                starts[index] = result.point
            if best.certificate.gap < USEFUL_GAP:
                starts[1 - index] = best.point
            index = 1 - index


def _constant(value: float) -> Callable[[float], float]:
    return lambda _: value


def _joined(first: Result, second: Result, rule: StoppingRule) -> Result:
    second = replace(second, history=first.history + second.history)
    if second.status == "converged":
        return second
    point, certificate = better((first.point, first.certificate), (second.point, second.certificate))
    is_converged = second.solver != "dual" and rule.is_converged(certificate)  # an ascent's intercepts may be unsettled
    return replace(second, point=point, certificate=certificate, status="converged" if is_converged else second.status)
