"""The one Newton loop: it cools from the margin down to the target temperature, and decides when to certify."""

import math

from . import _core
from ._core import Newton, Step
from ._state import State
from ._stopping import Monitor

PATIENCE = 80  # steps; the slowest fits seen, at huge C |x|^2, make progress twice as often
CENTRED = 1e-2  # cool once the decrement is this small, per undecided row, in units of C (T + tau)
COOLING = 0.5
LAST_TAU = 0.2  # of T: below this, plain Newton steps at T finish sooner than more multiplier updates
NEGLIGIBLE = 1e-2  # share of the allowed gap that skipped rows may cost
LONGEST_UNCERTIFIED = 20  # steps, so that a stall is noticed


def cool(newton: Newton, C: float, temperature: float, start: State, warm: bool, monitor: Monitor) -> State:
    rows = newton.rows
    monitor.begin(newton.equations.solver, PATIENCE)
    tau = _first_tau(C, temperature, rows.margin, start if warm else None)
    hinted = start.multipliers is not None
    monitor.offer(newton.start(start.weights, C, temperature, 1.0 if hinted else None), start.weights)
    if hinted and (C, temperature) == (start.C, start.temperature):
        monitor.certify(_core.dual_bound(rows, None, C, temperature)[0])
    recentre, uncertified, previous = hinted, 0, monitor.objective
    finished = monitor.passes(monitor.bound)
    while not finished:
        allowed = monitor.allowed(_core.penalty(newton.weights, rows.intercept))

        def accuracy(decrement: float, tau: float = tau, allowed: float = allowed) -> tuple[float, float]:
            return _accuracy(decrement, tau, allowed, monitor.objective)

        step = newton.step(tau, recentre, NEGLIGIBLE * allowed, accuracy, monitor.deadline)
        monitor.count(1, temperature + tau)
        monitor.offer(step.objective, newton.weights)
        uncertified += 1
        finished = monitor.limit() is not None
        if finished or uncertified >= LONGEST_UNCERTIFIED or _may_pass(step, tau, temperature, previous, allowed):
            bound, uncertified = newton.bound(), 0
            monitor.certify(bound)
            if monitor.passes(bound) or monitor.limit():
                # Cached scores gather rounding; the certificate is for the weights themselves.
                monitor.offer(newton.move_to(monitor.model), monitor.model, replace=True)
            finished = monitor.passes(bound) or monitor.limit() is not None
            monitor.show()
        elif monitor.display:
            monitor.show(newton.bound())
        previous = step.objective
        recentre = max(step.distance, 1) * step.decrement < CENTRED * C * (temperature + tau) * step.undecided
        if recentre and not finished:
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


def _accuracy(decrement: float, tau: float, allowed: float, objective: float) -> tuple[float, float]:
    share = 0.05 if tau > 0 else min(0.05, max(math.sqrt(abs(decrement) / objective), 0.003))
    finishing = decrement < (30 if tau == 0 else 1) * allowed
    return share, 0.5 * allowed if finishing else math.inf


def _may_pass(step: Step, tau: float, temperature: float, previous: float, allowed: float) -> bool:
    if tau == 0:
        return step.decrement < 30 * allowed
    return step.decrement < 3 * allowed and (abs(previous - step.objective) < 3 * allowed)
