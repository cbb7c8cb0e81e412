"""Newton's method with continuation in the temperature, for every T >= 0.

A stage minimises, over coefficients B (classes x columns),

    R(B) + C sum_i w_i loss(z_i(B) + tau log omega_i)    with the loss at temperature T + tau,

where z_i are row i's violations and omega_i its multipliers from the stage before. This is the exponential method of
multipliers (Kort and Bertsekas 1972; Tseng and Bertsekas 1993): its minimisers tend to the one at T long before tau is
tiny. The separable losses have the logit of omega_i in place of its log. The first stage has T + tau equal to the
margin, and each later one halves tau. Once tau is small beside T it becomes 0, which leaves plain Newton steps; at
T >= margin that is so from the start.

The constants were tuned one at a time on dense sets, and checked on a grid of hard small problems.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from ... import _core
from ..._core import Bound, DeadlineError, Newton, Step, Tolerance
from ..._types import Floats
from ..result import NO_BOUND, SUM_ROUNDING, Certificate, Point, Result
from ..stopping import Progress, StoppingRule, extra_margin

PATIENCE = 100  # steps without progress; the slowest fits that still converge, at huge C |x|^2, need about half
STAGE_TOLERANCE = 1e-2  # the decrement that ends a stage, for each row near the margin, in units of C (T + tau)
FIRST_STAGE_TOLERANCE = 0.1  # the first multipliers only have to be roughly right
TAU_REDUCTION = 0.5  # a smaller factor saves steps on easy problems, and loses more on hard ones
LAST_TAU = 0.2  # once tau is under this share of T, plain Newton steps at T finish sooner than more multiplier updates
NEGLIGIBLE = 1e-2  # share of the allowed gap that rows left out of the gradient may cost
FINISHING_PASSES = 5  # over the rows, at most, from the deadline to the certificate
LONGEST_UNBOUNDED = 20  # steps without a lower bound, so that a stall is noticed
COMPLEMENTARITY_SHARE = 0.8  # tau is small enough once the complementarity gap is under this share of the gap allowed
RESIDUAL_SHARE = 0.6  # a step that may end the fit leaves a squared residual of at most this share of the gap allowed
FORCING, MIN_FORCING = 0.01, 0.002  # shares of the squared residual that conjugate gradients may leave
# The decrement, in allowed gaps, under which the bound tends to pass: at tau = 0, and above.
FINAL_DECREMENT, FINAL_SMOOTHED_DECREMENT = 10, 0.5
SLOW_STAGE, MAX_EFFORT = 10, 64  # past this many steps in one stage, each doubles the samples and the accuracy
# A warm start raises the temperature by this share of the margin for each e-fold change of C.
RESTART_TEMPERATURE = 0.1
# Each time that the model misses `tol`, the solver's own target falls by the first factor, down to the second.
TIGHTENING, MIN_TIGHTENING = 0.2, 1e-3

# Given coefficients and a bound of the problem that Newton sees, the certificate of the model that the user would get.
Certify = Callable[[Floats, Bound], Certificate]
Continuation = Callable[[Certify, float, float, Point | None, StoppingRule], Result]  # given its first two arguments
Method = TypeVar("Method", bound=Newton)
Method_contra = TypeVar("Method_contra", bound=Newton, contravariant=True)


class Steps(Protocol[Method_contra]):
    """Finds Newton's directions: `Equations` for a smooth penalty, and `ProximalSteps` for a sparse one."""

    is_piecewise_linear: bool  # whether the penalty is

    @property
    def solver(self) -> str:
        """The name to report."""

    def step(self, newton: Method_contra, tolerance: Tolerance, effort: float) -> Step:
        """Moves on from the last linearisation, with samples `effort` times the usual size."""


@dataclass
class _Stage:
    """The steps between two multiplier updates."""

    C: float
    temperature: float
    tau: float
    tolerance: float = STAGE_TOLERANCE
    steps: int = 0

    def __post_init__(self) -> None:
        if self.tau <= LAST_TAU * self.temperature:
            self.tau = 0.0

    @property
    def effort(self) -> float:
        return min(2.0 ** min(max(self.steps - SLOW_STAGE, 0), 30), MAX_EFFORT)

    def step_tolerance(self, complementarity: float, allowed: float, objective: float, deadline: float) -> Tolerance:
        """The Newton equations are solved roughly, unless the step may end the fit."""
        final = FINAL_SMOOTHED_DECREMENT if self.tau > 0 else FINAL_DECREMENT
        return Tolerance(
            forcing=FORCING / self.effort,
            least_forcing=MIN_FORCING / self.effort,
            superlinear_scale=objective * self.effort**2 if self.tau == 0 else 0,
            final_decrement=final * allowed if complementarity < COMPLEMENTARITY_SHARE * allowed else -math.inf,
            final_residual=RESIDUAL_SHARE * allowed,
            deadline=deadline,
        )

    def is_over(self, step: Step, complementarity: float, allowed: float) -> bool:
        enough = self.tolerance * self.C * (self.temperature + self.tau) * step.near_margin
        solved = max(step.step_size, 1) * step.decrement < enough
        # Once tau is small enough, another stage would only disturb the point, unless this one gets nowhere.
        needed = complementarity >= COMPLEMENTARITY_SHARE * allowed or self.steps > SLOW_STAGE
        return self.tau > 0 and solved and needed

    def next(self, margin: float, *, tighten: bool) -> "_Stage":
        """Under a piecewise linear penalty, the cold problem is a linear programme. Its vertex gets harder to find as
        tau falls, so its stages are solved ever more tightly (Rockafellar 1976)."""
        tau = max(self.tau * TAU_REDUCTION, 1e-15 * margin)
        share = max((self.temperature + tau) / margin, MIN_TIGHTENING) if tighten else 1
        return _Stage(self.C, self.temperature, tau, STAGE_TOLERANCE * share)


def continuation(
    newton: Method, steps: Steps[Method], certify: Certify, C: float, T: float, start: Point | None, rule: StoppingRule
) -> Result:
    """Solves the problem at (C, T). If `start` has multipliers, the rows must hold them."""
    rows, began = newton.rows, time.perf_counter()
    stage, objective, bound = _first_stage(newton, C, T, start)
    rule = rule.reserving(FINISHING_PASSES * (time.perf_counter() - began))
    best, best_bound, progress = newton.snapshot(), bound, Progress(rule, PATIENCE)
    tightening, since_bound, may_be_final, stop = 1.0, 0, False, False
    while True:
        # The latest bound says when to certify, so that the rows end with good multipliers. The best one certifies.
        if stop or (since_bound == 0 and _is_within(rule, Certificate(objective, bound), tightening)):
            coefficients = best()
            certificate, tightening = certify(coefficients, best_bound), tightening * TIGHTENING
            if stop or rule.is_converged(certificate) or tightening < MIN_TIGHTENING:
                return progress.result(
                    Point(coefficients, C, T, stage.tau, rows.multipliers), certificate, steps.solver
                )
            objective = newton.move_to(coefficients)  # cached violations gather rounding

        allowed = rule.allowed_gap(objective, newton.least_gain)
        aim, allowed = extra_margin(allowed, objective) * rows.margin, allowed * tightening
        complementarity = newton.linearise(
            stage.tau, NEGLIGIBLE * allowed, aim, update_multipliers=stage.steps == 0, averaged=not may_be_final
        )
        tolerance = stage.step_tolerance(complementarity, allowed, objective, rule.deadline)
        try:
            with rule.enforced(rows.team):
                step = steps.step(newton, tolerance, stage.effort)
        except DeadlineError:
            best_bound, stop = max(best_bound, newton.bound(predicted=False)), True
            continue
        stage.steps, since_bound = stage.steps + 1, since_bound + 1
        progress.record(1, T + stage.tau, step.objective)
        if step.objective < objective * (1 + SUM_ROUNDING):  # the last step may gain digits that only the point shows
            best, objective = newton.snapshot(), min(step.objective, objective)

        may_be_final = step.decrement < tolerance.final_decrement
        if (may_be_final and step.may_certify) or progress.limit() or since_bound >= LONGEST_UNBOUNDED:
            bound, since_bound = newton.bound(), 0
            best_bound = max(best_bound, bound)
            progress.note_gap(Certificate(objective, best_bound))
            stop = progress.limit() is not None
        if rule.display:  # this bound is for display alone, so that `verbose` changes no result
            progress.show(Certificate(objective, max(best_bound, newton.bound(for_display=True))).gap)
        if stage.is_over(step, complementarity, allowed):
            stage = stage.next(rows.margin, tighten=steps.is_piecewise_linear)


def _is_within(rule: StoppingRule, own: Certificate, share: float) -> bool:
    return own.gap * own.objective <= share * rule.allowed_gap(own.objective, own.bound.penalty)


def _first_stage(newton: Newton, C: float, T: float, start: Point | None) -> tuple[_Stage, float, Bound]:
    """Moves to `start`, or to zero if that is better. Returns the stage, the objective and a lower bound."""
    rows = newton.rows
    if start is not None:
        has_multipliers = start.multipliers is not None
        objective = newton.start(start.coefficients, C, T, has_multipliers=has_multipliers)
        at_zero = _core.loss_formula(rows.team, "value", rows.loss, np.zeros((1, rows.shape[0])), None, T, rows.margin)
        if start.is_trusted or objective <= C * rows.total_weight * at_zero[0] * (1 + 1e-12):
            # Restart at about the temperature by which the violations must move.
            bound, smoothing = NO_BOUND, start.temperature + start.tau
            if (start.C, start.temperature) == (C, T):
                if has_multipliers:
                    bound = max(bound, newton.bound(predicted=False))
                gap = Certificate(objective, bound).gap
                # A point without a tau of its own, as from an ascent, has scores that are off by about sqrt(gap).
                error = 0 if start.is_trusted else gap if start.tau else math.sqrt(gap)
                smoothing = max(smoothing, T + rows.margin * min(RESTART_TEMPERATURE, error))
            else:
                change = abs(math.log(C / start.C))
                smoothing = max(TAU_REDUCTION * smoothing, rows.margin * RESTART_TEMPERATURE * change)
            return _Stage(C, T, min(smoothing, rows.margin) - T), objective, bound
    objective = newton.start(np.zeros(rows.shape, order=rows.order), C, T)
    return _Stage(C, T, rows.margin - T, FIRST_STAGE_TOLERANCE), objective, NO_BOUND
