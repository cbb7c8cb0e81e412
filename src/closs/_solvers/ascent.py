"""The loop of dual block ascent on a linear problem."""

import math
from collections.abc import Callable

import numpy as np

from .. import _core
from .._core import Bound, Rows, ScoredRows
from .._types import Floats
from .state import State
from .stopping import Monitor

PATIENCE = 300  # passes
# The intercept moves as a feature of this share of the rows' mean |x|^2 would, and is then re-centred on its new value
# (an augmented Lagrangian). A larger share slows the ascent, and a smaller one the intercept.
INTERCEPT_SHARE = 0.1
RESCALE = 0.4  # as C rises, multipliers fall by about this power of it
SETTLED = 0.1  # the intercept's last move is then a twentieth of a typical score
REDUCTION = 0.03  # of the gain, by the epochs over live rows and classes that follow each full one
EFFORT = 0.5  # but they stop after this many full epochs' work
RELAXATION = 1.3  # at T = 0; tuned on tf-idf text


class CheckSchedule:
    """A certificate costs about an epoch, so it waits until the ascent's own gain says that it may pass."""

    def __init__(self, monitor: Monitor) -> None:
        self.monitor, self.gain, self.work = monitor, math.inf, monitor.work

    def due(self, gain: float) -> bool:
        if self.gain == math.inf:
            self.gain = gain * math.sqrt(self.monitor.tol) * 0.1
        monitor = self.monitor
        return gain <= self.gain or monitor.work > 2 * self.work + 10 or monitor.limit() is not None

    def checked(self, gain: float, bound: Bound) -> None:
        monitor = self.monitor
        self.gain = gain * min(0.7, monitor.allowed(bound.penalty) / (monitor.gap() * monitor.objective + 1e-300))
        self.work = monitor.work


def negligible_multiplier(rows: ScoredRows, C: float, temperature: float, allowed: float) -> float:
    """Multipliers so small that zeroing all of them costs a hundredth of the gap allowed."""
    if temperature == 0:
        return 0.0
    return min(0.01 * allowed / (C * temperature * rows.total_weight * rows.classes), 1e-6)


def intercept_settled(last_move: Floats, objective: float, penalty: float, unit: float) -> bool:
    """At small C the gap cannot see an error in the intercept that outweighs the features' scores, and would decide
    every prediction. `unit` is margin plus temperature, of which those scores are about 2 penalty / objective."""
    return bool(np.ptp(last_move) <= unit * max(SETTLED * penalty / objective, 1e-9))


def rescaled(multipliers: Floats, old_C: float, C: float) -> Floats:
    """Rows x classes multipliers to start from at a new C."""
    return np.multiply(multipliers.T, min(1, old_C / C) ** RESCALE, order="C")


def ascend(
    rows: Rows,
    norms: Floats,
    C: float,
    temperature: float,
    start: State,
    seed: int,
    monitor: Monitor,
    give_up: Callable[[float], bool],
) -> State:
    """`give_up(passes)` may end the ascent early, for another solver to take over."""
    monitor.begin("dual", PATIENCE)
    mean_norm = float(norms @ rows.weights) / rows.total_weight
    constant = math.sqrt(INTERCEPT_SHARE * mean_norm + rows.classes / (C * rows.total_weight)) * rows.intercept
    multipliers = np.zeros((rows.count, rows.classes))
    implied = None
    if start.multipliers is not None:
        hint = rescaled(start.multipliers, start.C, C)
        bound, weights = _core.dual_bound(rows, hint.T, C, temperature)
        if bound.value > 0:
            multipliers, implied = hint, weights
            monitor.certify(bound)
    ascent = _core.LinearAscent(rows, C, temperature, multipliers, norms, constant, seed)
    if implied is not None:
        ascent.weights[...] = implied
        if rows.intercept:
            ascent.weights[:, -1] = start.weights[:, -1] / constant

    def offer(weights: Floats) -> None:
        monitor.offer(_core.penalty(weights, rows.intercept) + C * rows.measure(weights, temperature), weights)

    offer(start.weights)
    schedule, began = CheckSchedule(monitor), monitor.work
    finished = monitor.passes(monitor.bound)
    while not finished:
        allowed = monitor.allowed(monitor.bound.penalty, monitor.bound.value)
        headroom = monitor.headroom(allowed if allowed else monitor.tol * monitor.objective) if temperature == 0 else 0
        effort = min(EFFORT, monitor.max_iter - monitor.work - 1)
        negligible = negligible_multiplier(rows, C, temperature, allowed)
        ascent.run(REDUCTION, effort, negligible, RELAXATION, headroom)
        monitor.count(ascent.work, temperature)
        finished = give_up(monitor.work - began)
        if finished or schedule.due(ascent.gain):
            weights = ascent.weights.copy(order="K")
            if rows.intercept:
                weights[:, -1] *= constant
            offer(weights if _core.is_relative(rows.loss) else _core.centred(weights))
            point = multipliers.copy() if rows.intercept else multipliers  # balancing would disturb the ascent
            bound = _core.dual_bound(rows, point.T, C, temperature)[0]
            monitor.certify(bound)
            schedule.checked(ascent.gain, bound)
            move, unit = constant**2 * ascent.imbalance, rows.margin + temperature
            done = monitor.passes(bound) and intercept_settled(move, monitor.objective, bound.penalty, unit)
            finished = finished or done or monitor.limit() is not None
        monitor.show()
    return State(monitor.model, C, temperature, 0.0, multipliers.T)
