"""The subproblem of a proximal Newton step: its working set of coefficients, its damping and its preconditioner."""

import math
from typing import Literal, NamedTuple

import numpy as np

from .. import _core
from .._core import Coordinates, Outcome, Step, Subproblem, SubproblemTolerance, Tolerance
from .._system import memory
from .._types import Floats, Indices
from . import costs
from .equations import LEAST_ROW_SHARE, LEAST_ROWS, MOST_ITERATIONS, ROWS_PER_UNKNOWN, SINGLE_RANGE
from .working_features import WorkingSetNewton

NEAR_SHARE = 0.9  # of l1: coefficients whose gradient is this large join the working set
GROWTH = 2  # the most working coefficients for each one in use
LEAST_ENTERING = 20  # for each class, in any case
FINAL_OVERSAMPLING = (
    1e3  # a sampled row's predicted multipliers soon leave their domain, so the last steps use all rows
)
NEARLY_FINAL = 30  # those are the steps after a decrement within this factor of a final one
RIDGE = 1e-10  # of a coefficient's typical curvature: it makes the Hessian definite, and little else
# Without curvature, a coefficient may move a typical row's score by (T + tau) / caution. The caution follows the steps.
FIRST_CAUTION, LEAST_CAUTION, MOST_CAUTION, CAUTION_FALL = 0.3, 1e-3, 1e6, 0.7
SINGLE_TOLERANCE = 1e-7  # the least relative residual to ask of float32 products
LEAST_SINGLE_PIVOT = 3e-6  # below this share of its diagonal entry, a pivot of float32 sums is mostly their rounding
LONG_STAGE_EFFORT = 32  # at tau = 0, finding the features takes about five more steps than a ridge fit needs in all
BUDGET = 2  # a subproblem may cost this many times what the next better estimate of the Hessian is expected to

Estimate = Literal["diagonal", "blocks", "matrix"]
USUAL_PRODUCTS: dict[Estimate, float] = {"diagonal": 40, "blocks": 12, "matrix": 3}  # in a step, until one is seen


class _Choice(NamedTuple):
    estimate: Estimate
    terms: float  # to sample for it
    most_products: int


class ProximalSteps:
    """Each step takes the estimate of the Hessian that has been cheapest lately."""

    def __init__(self, solver: str) -> None:
        estimates: dict[str, list[Estimate]] = {"newton-cholesky": ["matrix"], "newton-cg": ["diagonal", "blocks"]}
        self.products = {name: USUAL_PRODUCTS[name] for name in estimates.get(solver, [*USUAL_PRODUCTS])}
        self.caution, self.single = FIRST_CAUTION, True
        self.solver = "newton-cg"
        self.last_decrement = math.inf
        self.spare = 0.0
        self.gram_blocks: Floats | None = None
        self.space = np.empty(0)

    def step(self, newton: WorkingSetNewton, tolerance: Tolerance, effort: float) -> Step:
        """From the last linearisation, with samples `effort` times the usual size."""
        usual_effort = min(effort, LONG_STAGE_EFFORT) if newton.tau == 0 else 1
        effort /= usual_effort
        rows, scale = newton.rows, newton.C / newton.smoothing
        squares = newton.with_intercept(newton.feature_squares[newton.columns], rows.total_weight)
        classes, columns, is_complete = _working_set(newton, scale * squares)
        is_complete &= newton.is_complete
        if len(classes) == 0:
            return newton.move_towards(newton.working_coefficients, 0)

        relative = tolerance.final_residual / (2 * newton.objective)
        used = squares[columns]
        single = (
            self.single
            and max(relative, self.last_decrement / newton.objective) > SINGLE_TOLERANCE
            and effort == 1
            and (rows.allows_single or rows.order == "F")
        )
        single = single and used.max() < SINGLE_RANGE and used.min() > 1 / SINGLE_RANGE
        single = bool(single and newton.near_margin * SINGLE_RANGE**0.5 > rows.total_weight)
        importance, oversampling = newton.sampling(effort)
        sample = max(ROWS_PER_UNKNOWN * len(classes), LEAST_ROW_SHARE * rows.count, LEAST_ROWS) * oversampling
        # Without a ridge, nothing but its few rows holds a rare feature, so sparse rows are all kept too.
        if rows.order == "F" or self.last_decrement < NEARLY_FINAL * tolerance.final_decrement:
            sample *= FINAL_OVERSAMPLING
        sampled = rows.select_coefficients(classes, columns, importance * sample, newton.seed, single)

        choice = self._choose(newton, classes, sampled, single=single)
        subproblem = Subproblem(
            rows, newton.penalty, Coordinates(classes, columns, newton.gradient.shape), scale, self._reserve
        )
        importance = importance * (choice.terms * oversampling)
        if choice.estimate == "diagonal":
            subproblem.use_diagonal(rows.working_diagonal())
        elif choice.estimate == "blocks":
            subproblem.use_blocks(
                rows.working_blocks(importance, effort * choice.terms / len(classes), newton.seed + 1)
            )
        else:
            pairs = _core.is_relative(rows.loss)
            self.gram_blocks = rows.hessian_blocks(
                importance, scale, newton.seed + 1, single and rows.allows_single, pairs, self.gram_blocks
            )
            subproblem.use_matrix(self.gram_blocks, pairs=pairs)

        absolute_sums = newton.with_intercept(newton.absolute_sums[newton.columns], rows.total_weight)
        typical_entries = squares / np.maximum(absolute_sums, 1e-300)
        outcome = subproblem.solve(
            newton.working_coefficients,
            newton.gradient,
            squares * (RIDGE * scale * max(newton.near_margin / rows.total_weight, 1e-100)),
            typical_entries * (self.caution / newton.smoothing),
            SubproblemTolerance(
                forcing=tolerance.forcing * usual_effort,
                certifying=tolerance.final_decrement / 2 if is_complete else -math.inf,
                largest=newton.penalty.l1 * relative,
                squares=newton.penalty.l2 * tolerance.final_residual,
                intercept_unit=math.sqrt(squares[: len(newton.columns)].max() / rows.total_weight),
                products=choice.most_products,
            ),
            tolerance.deadline,
        )
        step = newton.move_towards(outcome.solution, outcome.penalty_change)
        self._learn(choice.estimate, outcome, step)
        return step._replace(may_certify=is_complete and outcome.certifies and step.step_size == 1)

    def _choose(self, newton: WorkingSetNewton, classes: Indices, sampled: float, *, single: bool) -> _Choice:
        found = costs.SubproblemCosts(
            newton.rows, newton.gradient.shape, newton.stored, np.bincount(classes), sampled, single
        )
        options = {"diagonal": found.diagonal(), "blocks": found.blocks(), "matrix": found.matrix()}
        first, *better = self.products
        if first == "matrix":
            memory.require(
                options[first].memory - self.space.nbytes,
                "solver='newton-cholesky'",
                "Use solver='auto' or 'newton-cg'.",
            )
        self.spare = self.spare or memory.free_memory() / 2
        names = [first, *(name for name in better if options[name].memory <= self.spare)]
        expected = [options[name].build + self.products[name] * options[name].iteration for name in names]
        best = int(np.argmin(expected))
        name, budget = names[best], BUDGET * min(expected[best + 1 :], default=math.inf)
        most = min(max(budget / options[name].iteration, BUDGET * self.products[name]), MOST_ITERATIONS)
        self.solver = "newton-cholesky" if name == "matrix" else "newton-cg"
        return _Choice(name, options[name].terms, int(most))

    def _learn(self, estimate: Estimate, outcome: Outcome, step: Step) -> None:
        products = max(outcome.products, USUAL_PRODUCTS[estimate])
        self.products[estimate] = products if outcome.solved else BUDGET * products
        self.single &= outcome.least_pivot > LEAST_SINGLE_PIVOT
        change = CAUTION_FALL if step.step_size == 1 else 1 / max(step.step_size, 0.1)
        self.caution = min(max(self.caution * change, LEAST_CAUTION), MOST_CAUTION)
        self.last_decrement = step.decrement

    def _reserve(self, count: int) -> Floats:
        """Space that is kept from step to step, which saves faulting its pages in again."""
        if len(self.space) < count:
            self.space = np.empty(0)
            self.space = _core.aligned_empty((count + count // 2,))
        return self.space[:count]


def _working_set(newton: WorkingSetNewton, metric: Floats) -> tuple[Indices, Indices, bool]:
    """The classes and columns of the coefficients in use, and of those most wanted; and whether that is all of them."""
    priorities = newton.penalty.priorities(newton.working_coefficients, newton.gradient, metric, NEAR_SHARE)
    columns, classes = np.divmod(np.flatnonzero(priorities.T > 0), newton.classes)
    priorities = priorities[classes, columns]
    least = LEAST_ENTERING * newton.classes * (newton.classes if newton.penalty.grouped else 1)
    in_use = np.count_nonzero(priorities == math.inf)
    most = int(max(GROWTH * in_use, in_use + least))
    if len(priorities) <= most:
        return classes, columns, True
    cut = np.partition(priorities, -most)[-most]
    kept = priorities >= cut
    return classes[kept], columns[kept], bool(cut <= (1 - NEAR_SHARE) * newton.penalty.l1)
