"""Proximal Newton steps: their working sets of coefficients, their damping, and the dual points that certify them."""

import math

import numpy as np

from ..._core import Damping, Step, Subproblem, SubproblemTolerance, Tolerance
from ..._types import Floats, Indices
from .estimates import HessianEstimates
from .working_set import WorkingSetNewton

# These were tuned one at a time on dense sets and on text, and checked on a grid of hard small problems.
NEAR_SHARE = 0.9  # coefficients whose gradient reaches this share of l1 join the working set
GROWTH = 2  # the most working coefficients for each one in use
MIN_ENTERING = 20  # coefficients for each class, or groups, in any case
RIDGE = 1e-15  # this share of a coefficient's typical curvature makes the Hessian definite, and does little else
# Without curvature, a coefficient may move a typical row's score by (T + tau) / damping. As in Levenberg and
# Marquardt's method, the damping falls after a full step and rises after a short one.
FIRST_DAMPING, MIN_DAMPING, MAX_DAMPING, DAMPING_FALL = 0.3, 1e-12, 1e6, 0.7
# Where the objective is nearly linear, as between the kinks of a cold problem or along the difference of two nearly
# equal columns, the damping alone sets the step, so it falls faster. The signs are a decrement that does not halve,
# or a gain well above the half of the decrement that a Newton step would make.
SLOW_DECREMENT, LINEAR_GAIN, FAST_DAMPING_FALL = 0.5, 0.65, 0.25
STUCK = 1e-3  # if a fit is not certified at this share of a final decrement, the gradient's rounding is the cause
# The diagonal is raised by this share times the damping, to spare conjugate gradients the flattest directions.
MARQUARDT = 0.01
# Times the usual forcing term, for steps that need not certify the fit: a third fewer products, for a step more.
ROUGH_FORCING = 10
FADING_DECREMENT = 1e-6  # relative; below it those two fade, so that a tight tolerance is met in few steps
MAX_DAMPING_RISE = 10  # after one short step
# A sampled row's predicted multipliers soon leave their domain. So all rows are used once the last decrement is within
# this factor of a final one.
NEARLY_FINAL = 30
SINGLE_TOLERANCE = 1e-7  # the least relative decrement and gap to ask of float32 products
# A dual point is sought once the slack is under this many times the residual that a final step may have.
SLACK_SHARE = 1.3


class ProximalSteps:
    """The lasso's dual asks that no entry of the gradient exceed l1, and scaling the multipliers down until that holds
    costs the gap as much as the worst entry's excess. Exact solves soon remove that excess. With iterative ones a few
    rare features keep it for long, so a last step moves only the multipliers, to the nearest ones that are feasible."""

    is_piecewise_linear = True

    def __init__(self, solver: str) -> None:
        self.estimates = HessianEstimates(solver)
        self.problem = (math.nan, math.nan)  # C and T of the last step
        self.damping, self.last_decrement, self.has_projected = FIRST_DAMPING, math.inf, False
        self.is_converging, self.tau = True, 0.0

    @property
    def solver(self) -> str:
        return "newton-cholesky" if self.estimates.latest == "matrix" else "newton-cg"

    def step(self, newton: WorkingSetNewton, tolerance: Tolerance, effort: float) -> Step:
        """From the last linearisation, with samples `effort` times the usual size."""
        if self.problem != (newton.C, newton.temperature):
            self.problem, self.damping, self.last_decrement = (newton.C, newton.temperature), FIRST_DAMPING, math.inf
        classes, columns, is_complete = _working_set(newton)
        if len(classes) == 0:
            return newton.move_towards(newton.working_coefficients, 0)

        # Finding the features makes the last stage long, which is no reason for more effort while the decrement falls.
        waived = effort if newton.tau == 0 and self.is_converging else 1
        objective, penalty = newton.objective, newton.penalty
        may_be_final = is_complete and tolerance.final_decrement > 0
        nearly_final = self.last_decrement < NEARLY_FINAL * tolerance.final_decrement
        projects = may_be_final and nearly_final and self._is_ready_to_project(newton, tolerance)
        precise = effort > waived or max(tolerance.final_residual, self.last_decrement) < SINGLE_TOLERANCE * objective
        subproblem, most_products = self.estimates.pose(
            newton, classes, columns, effort / waived, precise=precise, all_rows=nearly_final
        )
        is_rough = self._needs_projection(newton)
        must_certify = may_be_final and not is_rough
        roughness = max(ROUGH_FORCING * self._fading(newton), 1) if is_rough and newton.tau == 0 else 1
        limits = SubproblemTolerance(
            forcing=tolerance.forcing * waived * roughness,
            certifying=tolerance.final_decrement / 2 if must_certify else -math.inf,
            largest=penalty.l1 * tolerance.final_residual / (2 * objective),
            squares=penalty.l2 * tolerance.final_residual,
            intercept_unit=math.sqrt(newton.feature_squares[newton.columns].max() / newton.rows.total_weight),
            products=most_products,
        )
        self.has_projected = projects
        if projects:
            return self._project(newton, subproblem, limits, tolerance.deadline)
        step = self._descend(newton, subproblem, limits, tolerance.deadline)
        return step._replace(may_certify=step.may_certify and is_complete)

    def _fading(self, newton: WorkingSetNewton) -> float:
        return min(math.sqrt(self.last_decrement / (FADING_DECREMENT * newton.objective)), 1)

    def _needs_projection(self, newton: WorkingSetNewton) -> bool:
        """Whether the dual has constraints, and the solves are too rough to meet them."""
        return newton.penalty.l2 == 0 and self.estimates.latest != "matrix"

    def _is_ready_to_project(self, newton: WorkingSetNewton, tolerance: Tolerance) -> bool:
        """Never twice running, since a projection leaves the point as it was."""
        is_stuck = newton.penalty.l2 == 0 and self.last_decrement < STUCK * tolerance.final_decrement
        is_due = (self._needs_projection(newton) or is_stuck) and not self.has_projected
        return is_due and _slack(newton) <= SLACK_SHARE * tolerance.final_residual

    def _descend(
        self, newton: WorkingSetNewton, subproblem: Subproblem, limits: SubproblemTolerance, deadline: float
    ) -> Step:
        sensitivity = newton.typical_entries * (self.damping / newton.smoothing)
        share = MARQUARDT * min(self.damping, 1) if newton.tau == 0 and self.estimates.latest != "matrix" else 0
        terms = Damping(_ridge(newton), sensitivity, share * self._fading(newton))
        outcome = subproblem.solve(newton.working_coefficients, newton.gradient, terms, limits, deadline)
        before = newton.objective
        step = newton.move_towards(outcome.solution, outcome.penalty_change)
        self.estimates.learn(outcome)
        if newton.tau > 0:
            is_flat = step.decrement > SLOW_DECREMENT * self.last_decrement and newton.tau == self.tau
        else:
            is_flat = before - step.objective > LINEAR_GAIN * step.decrement
        self.tau = newton.tau
        fall = FAST_DAMPING_FALL if is_flat else DAMPING_FALL
        change = fall if step.step_size == 1 else 1 / max(step.step_size, 1 / MAX_DAMPING_RISE)
        self.damping = min(max(self.damping * change, MIN_DAMPING), MAX_DAMPING)
        self.is_converging, self.last_decrement = step.decrement < self.last_decrement, step.decrement
        return step._replace(may_certify=outcome.certifies and step.step_size == 1)

    def _project(
        self, newton: WorkingSetNewton, subproblem: Subproblem, limits: SubproblemTolerance, deadline: float
    ) -> Step:
        """Projects the multipliers onto the dual's constraints, in the metric of the entropy's curvature. By duality
        that is the same subproblem about zero coefficients. Half the excess allowed is left, so few of them move."""
        limits = limits._replace(forcing=math.inf, certifying=math.inf, largest=limits.largest / 2)
        gradient, ridge = newton.gradient / (1 + limits.largest / newton.penalty.l1), _ridge(newton)
        outcome = subproblem.solve(
            np.zeros_like(gradient), gradient, Damping(ridge, np.zeros_like(ridge), 0), limits, deadline
        )
        return newton.predict_along(outcome.solution)


def _ridge(newton: WorkingSetNewton) -> Floats:
    curvature = max(newton.near_margin / newton.rows.total_weight, 1e-100)
    return newton.column_squares * (RIDGE * curvature * newton.C / newton.smoothing)


def _slack(newton: WorkingSetNewton) -> float:
    """About what the penalty adds to the duality gap once the multipliers are feasible. It is 0 at the optimum."""
    values = newton.penalty.values(newton.working_coefficients)
    pulls = np.einsum("jk,jk->k", newton.working_coefficients, newton.gradient)
    return float(np.abs(values + pulls[: len(values)]).sum() + np.abs(pulls[len(values) :]).sum())


def _working_set(newton: WorkingSetNewton) -> tuple[Indices, Indices, bool]:
    """The classes and columns of the coefficients in use and of those most wanted, and whether no violator is left."""
    metric = newton.column_squares * (newton.C / newton.smoothing)
    priorities = newton.penalty.priorities(newton.working_coefficients, newton.gradient, metric, NEAR_SHARE)
    columns, classes = np.divmod(np.flatnonzero(priorities.T > 0), newton.classes)
    priorities = priorities[classes, columns]
    least = MIN_ENTERING * newton.classes * (newton.classes if newton.penalty.grouped else 1)
    in_use = np.count_nonzero(priorities == math.inf)
    most = int(max(GROWTH * in_use, in_use + least))
    if len(priorities) <= most:
        return classes, columns, newton.is_complete
    cut = np.partition(priorities, -most)[-most]
    kept = priorities >= cut
    return classes[kept], columns[kept], newton.is_complete and bool(cut <= (1 - NEAR_SHARE) * newton.penalty.l1)
