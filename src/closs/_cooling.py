"""The one Newton loop: it cools from the margin down to the target temperature, and decides when to certify."""

import math
from dataclasses import dataclass

from . import _core
from ._core import Newton
from ._state import State
from ._stopping import Monitor

PATIENCE = 80  # steps; the slowest fits seen, at huge C |x|^2, make progress twice as often
CENTRED = 1e-2  # cool once the decrement is this small, per undecided row, in units of C (T + tau)
FIRST_CENTRED = 0.1
COOLING = 0.5
LAST_TAU = 0.2  # of T: below this, plain Newton steps at T finish sooner than more multiplier updates
NEGLIGIBLE = 1e-2  # share of the allowed gap that skipped rows may cost
LONGEST_UNCERTIFIED = 20  # steps, so that a stall is noticed
SLACK = 0.8
FORCING = 0.01
LEAST_FORCING = 0.002
NEAR = 10
NEAR_COLD = 0.5


@dataclass
class _Accuracy:
    """How well to solve the Newton equations: roughly, unless the step's multipliers may certify the fit."""

    tau: float
    slack: float
    allowed: float
    objective: float

    def cold_enough(self) -> bool:
        return self.slack < SLACK * self.allowed

    def may_certify(self, decrement: float) -> bool:
        return self.cold_enough() and decrement < (NEAR if self.tau == 0 else NEAR_COLD) * self.allowed

    def __call__(self, decrement: float) -> tuple[float, float]:
        forcing = FORCING if self.tau > 0 else min(FORCING, max(math.sqrt(abs(decrement) / self.objective), LEAST_FORCING))
        return forcing, 0.6 * self.allowed if self.may_certify(decrement) else math.inf


def cool(newton: Newton, C: float, temperature: float, start: State, warm: bool, monitor: Monitor) -> State:
    rows = newton.rows
    monitor.begin(newton.equations.solver, PATIENCE)
    tau = _first_tau(C, temperature, rows.margin, start if warm else None)
    hinted = start.multipliers is not None
    monitor.offer(newton.start(start.weights, C, temperature, 1.0 if hinted else None), start.weights)
    if hinted and (C, temperature) == (start.C, start.temperature):
        monitor.certify(_core.dual_bound(rows, None, C, temperature)[0])
    recentre, lagged, uncertified = True, True, 0
    finished = monitor.passes(monitor.bound)
    centred = FIRST_CENTRED
    while not finished:
        allowed = monitor.allowed(_core.penalty(newton.weights, rows.intercept))
        slack = newton.evaluate(tau, recentre, lagged, NEGLIGIBLE * allowed, monitor.headroom(allowed) * rows.margin)
        accuracy = _Accuracy(tau, slack, allowed, monitor.objective)
        step = newton.step(accuracy, monitor.deadline)
        monitor.count(1, temperature + tau)
        monitor.offer(step.objective, newton.weights)
        uncertified += 1
        if monitor.limit() or uncertified >= LONGEST_UNCERTIFIED or accuracy.may_certify(step.decrement):
            bound, uncertified = newton.bound(), 0
            monitor.certify(bound)
            if monitor.passes(bound) or monitor.limit():
                # Cached scores gather rounding; the certificate is for the weights themselves.
                monitor.offer(newton.move_to(monitor.model), monitor.model, replace=True)
            finished = monitor.passes(bound) or monitor.limit() is not None
            monitor.show()
        elif monitor.display:
            monitor.show(newton.bound())
        lagged = not accuracy.may_certify(step.decrement)
        recentre = max(step.distance, 1) * step.decrement < centred * C * (temperature + tau) * step.undecided
        recentre = recentre and (lagged or step.decrement < 1e-3 * allowed)
        if recentre and not finished:
            centred = CENTRED
            tau = _drop_small(max(tau * COOLING, 1e-15 * rows.margin), temperature)
    monitor.solver = newton.equations.solver
    return State(monitor.model, C, temperature, tau)


def _drop_small(tau: float, temperature: float) -> float:
    return tau if tau > LAST_TAU * temperature else 0.0


def _first_tau(C: float, temperature: float, margin: float, start: State | None) -> float:
    cold = margin - temperature
    if start is None:
        return _drop_small(cold, temperature)
    # Reheat by about as much as the violations must move.
    change = abs(math.log(C / start.C))
    warm = max(0.5 * (start.temperature + start.tau), start.tau, 0.1 * margin * change) - temperature
    return _drop_small(min(cold, warm), temperature)
