"""The one Newton loop: it cools from the margin down to the target temperature, and decides when to certify.

The constants were tuned one at a time on the dense benchmark sets, and checked on a grid of hard small problems.
"""

import math
from dataclasses import dataclass

import numpy as np

from .. import _core
from .._core import Newton
from .state import State
from .stopping import Monitor

PATIENCE = 100  # steps without progress; the slowest fits that still converge, at huge C |x|^2, need about half
CENTRED = 1e-2  # cool once the decrement is this small, per undecided row, in units of C (T + tau)
FIRST_CENTRED = 0.1  # the first multipliers only have to be roughly right
COOLING = 0.5  # faster cooling saves steps on easy problems, and loses more on hard ones
LAST_TAU = 0.2  # of T: below this, plain Newton steps at T finish sooner than more multiplier updates
NEGLIGIBLE = 1e-2  # share of the allowed gap that skipped rows may cost
LONGEST_UNCERTIFIED = 20  # steps, so that a stall is noticed
SLACK_SHARE = 0.8  # of the allowed gap: cold enough to certify
RESIDUAL_SHARE = 0.6  # of the allowed gap, for the squared residual of a step that may certify
FORCING, LEAST_FORCING = 0.01, 0.002  # shares of the squared residual that conjugate gradients may leave
NEAR, NEAR_COOLING = 10, 0.5  # decrements, in allowed gaps, from which a certificate tends to pass
STUBBORN_STEPS, MOST_EFFORT = 10, 64  # past this many steps at one temperature, each doubles the samples and accuracy
REHEAT = 0.1  # of the margin: per e-fold change of C, and at most for a start of unknown quality


@dataclass
class _Accuracy:
    """How well to solve the Newton equations: roughly, unless the step's multipliers may certify the fit."""

    tau: float
    slack: float
    allowed: float
    objective: float
    effort: float

    def may_certify(self, decrement: float) -> bool:
        near = NEAR if self.tau == 0 else NEAR_COOLING
        return self.slack < SLACK_SHARE * self.allowed and decrement < near * self.allowed

    def __call__(self, decrement: float) -> tuple[float, float]:
        forcing = FORCING
        if self.tau == 0:  # tightening it gives superlinear convergence
            forcing = min(FORCING, max(math.sqrt(abs(decrement) / self.objective), LEAST_FORCING))
        return forcing / self.effort, RESIDUAL_SHARE * self.allowed if self.may_certify(decrement) else math.inf


def cool(newton: Newton, C: float, temperature: float, start: State, warm: bool, monitor: Monitor) -> State:
    rows = newton.rows
    monitor.begin(newton.equations.solver, PATIENCE)
    tau = _begin(newton, C, temperature, start, monitor) if warm else None
    if tau is None:
        monitor.offer(newton.start(np.zeros_like(start.weights), C, temperature), newton.weights)
    centred = FIRST_CENTRED if tau is None else CENTRED
    tau = _drop_small(rows.margin - temperature if tau is None else tau, temperature)
    recentre = lagged = True
    uncertified = stage_steps = 0
    finished = monitor.passes(monitor.bound)
    while not finished:
        allowed = monitor.allowed(_core.penalty(newton.weights, rows.intercept))
        slack = newton.evaluate(tau, recentre, lagged, NEGLIGIBLE * allowed, monitor.headroom(allowed) * rows.margin)
        effort = min(2.0 ** min(max(stage_steps - STUBBORN_STEPS, 0), 30), MOST_EFFORT)
        accuracy = _Accuracy(tau, slack, allowed, monitor.objective, effort)
        step = newton.step(accuracy, monitor.deadline, effort)
        monitor.count(1, temperature + tau)
        monitor.offer(step.objective, newton.weights)
        uncertified, stage_steps = uncertified + 1, stage_steps + 1
        lagged = not accuracy.may_certify(step.decrement)
        if not lagged or monitor.limit() or uncertified >= LONGEST_UNCERTIFIED:
            finished, uncertified = _certify(newton, monitor), 0
            monitor.show()
        elif monitor.display:
            monitor.show(monitor.gap(newton.bound()))
        # When cold enough to certify, cooling again would only disturb the point, unless centring has not helped.
        recentre = max(step.distance, 1) * step.decrement < centred * C * (temperature + tau) * step.undecided
        recentre = recentre and tau > 0 and (slack >= SLACK_SHARE * allowed or stage_steps > STUBBORN_STEPS)
        if recentre and not finished:
            centred, stage_steps = CENTRED, 0
            tau = _drop_small(max(tau * COOLING, 1e-15 * rows.margin), temperature)
    monitor.solver = newton.equations.solver
    return State(monitor.model, C, temperature, tau)


def _certify(newton: Newton, monitor: Monitor) -> bool:
    """Whether to stop. Only this step's bound may stop it, so that the rows keep the multipliers that proved it."""
    bound = monitor.certify(newton.bound())
    if not (monitor.passes(bound) or monitor.limit()):
        return False
    # Cached scores gather rounding; the certificate is for the weights themselves.
    monitor.offer(newton.move_to(monitor.model), monitor.model, replace=True)
    return monitor.passes(bound) or monitor.limit() is not None


def _drop_small(tau: float, temperature: float) -> float:
    return tau if tau > LAST_TAU * temperature else 0.0


def _begin(newton: Newton, C: float, temperature: float, start: State, monitor: Monitor) -> float | None:
    """Moves to a warm start, and returns the tau to resume from; None if zero weights would be a better start."""
    rows, hinted = newton.rows, start.multipliers is not None
    m = rows.shape[0]
    at_zero = _core.loss_formula(rows.team, "value", rows.loss, np.zeros((1, m)), None, temperature, rows.margin)[0]
    objective = newton.start(start.weights, C, temperature, hinted)
    if not objective <= C * rows.total_weight * at_zero * (1 + 1e-12):
        return None
    monitor.offer(objective, start.weights)
    if hinted and (C, temperature) == (start.C, start.temperature):
        monitor.certify(_core.dual_bound(rows, None, C, temperature)[0])
    # Reheat by about as much as the violations must move.
    if (C, temperature) == (start.C, start.temperature):
        smoothed = max(temperature + start.tau, rows.margin * min(REHEAT, monitor.gap()))
    else:
        smoothed = max(COOLING * (start.temperature + start.tau), rows.margin * REHEAT * abs(math.log(C / start.C)))
    return min(smoothed, rows.margin) - temperature
