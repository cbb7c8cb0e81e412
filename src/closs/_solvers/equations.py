"""The choice of preconditioner for the Newton equations."""

import math
from typing import NamedTuple

from .._core import (
    ClassBlocks,
    ConjugateGradients,
    Curvature,
    Diagonal,
    FullHessian,
    Newton,
    Preconditioner,
    Step,
    Tolerance,
)
from .._rows import RowSums
from .._types import Floats
from . import costs

ROWS_PER_UNKNOWN = 30  # sampled for Hessian products
LEAST_ROWS = 4000  # a smaller sample saves nothing beside the overhead of a call
LEAST_ROW_SHARE = 0.15  # of all rows: a smaller sample saves little beside the passes that every step makes
FIRST_BUILD_PRODUCTS = 5  # start with the best preconditioner that costs no more than this many products
REBUILD_SHARE = 0.5  # rebuild once iterations on an old preconditioner have cost this share of a new one
STALE_FORCING = 0.05  # an old preconditioner understates the residual, so ask this much more of it
MOST_ITERATIONS = 2000  # in one step; the next goes on from a better point
SINGLE_RANGE = 1e24  # sums of squares within this of 1 stay clear of float32's limits


class _Option(NamedTuple):
    solver: str  # as reported
    preconditioner: Preconditioner
    costs: costs.DiagonalCosts | costs.CholeskyCosts


class Equations:
    """Solves H d = -g by conjugate gradients, on a sampled Hessian (Byrd, Chin, Neveitt and Nocedal 2011).

    Better preconditioners cost more to build. Each is built only once iterating without it has cost as much as it
    would, which keeps the total within a small factor of the best choice in hindsight. `memory` caps their bytes.
    """

    def __init__(self, rows: RowSums, solver: str, memory: float) -> None:
        self.size = size = costs.Size.of(rows)
        options = [
            _Option("newton-cg", Diagonal(rows), costs.DiagonalCosts(size)),
            _Option("newton-cg", ClassBlocks(rows), costs.CholeskyCosts(size, full=False)),
            _Option("newton-cholesky", FullHessian(rows), costs.CholeskyCosts(size, full=True)),
        ]
        first, *better = [option for option in options if option.solver == solver] or options
        self.options = [first, *(option for option in better if option.costs.memory <= memory)]  # the first is in use
        self.rows, self.single, self.sampled = rows, rows.allows_single, float(rows.count)
        while self._upgrade_cost() <= FIRST_BUILD_PRODUCTS * self._product_cost():
            del self.options[0]
        self.cost_since_build = math.inf

    @property
    def solver(self) -> str:
        return self.options[0].solver

    def step(self, newton: Newton, tolerance: Tolerance, effort: float) -> Step:
        return newton.advance(self.solve(newton, tolerance, effort))

    def solve(self, newton: Newton, tolerance: Tolerance, effort: float) -> Floats:
        """The direction at the last linearisation, from samples `effort` times the usual size."""
        curvature = newton.curvature(effort)
        largest = curvature.scale * (newton.squares + self.rows.total_weight)
        if self.single and not (largest < SINGLE_RANGE and curvature.ridge.min() > 1 / SINGLE_RANGE):
            self.single, self.cost_since_build = False, math.inf
        self._sample(curvature)
        iteration = ConjugateGradients(self.rows, newton.gradient, curvature.ridge, tolerance)
        while True:
            option = self.options[0]
            fresh = self.cost_since_build >= REBUILD_SHARE * self._build_cost(option)
            if fresh:
                self._build(option, curvature)
            iteration_cost = self._product_cost() + option.costs.solve(single=self.single)
            budget = self._upgrade_cost() if fresh else self._build_cost(option)
            most = min(budget / iteration_cost + 2, MOST_ITERATIONS)
            done, solved = iteration.run(option.preconditioner, most, 1 if fresh else STALE_FORCING)
            self.cost_since_build += done * iteration_cost
            if solved or (fresh and most == MOST_ITERATIONS):
                return iteration.direction()
            if fresh:
                del self.options[0]
            self.cost_since_build = math.inf

    def _product_cost(self) -> float:
        return costs.hessian_product(self.size, self.sampled, single=self.single)

    def _build_cost(self, option: _Option) -> float:
        return option.costs.build(self.sampled, single=self.single)

    def _upgrade_cost(self) -> float:
        return min(map(self._build_cost, self.options[1:]), default=math.inf)

    def _sample(self, curvature: Curvature) -> None:
        rows = self.rows
        size = max(ROWS_PER_UNKNOWN * math.prod(rows.shape), LEAST_ROW_SHARE * rows.count, LEAST_ROWS)
        importance = curvature.importance * (size * curvature.oversampling)
        self.sampled = rows.select(importance, curvature.scale, curvature.seed, self.single)

    def _build(self, option: _Option, curvature: Curvature) -> None:
        if not option.preconditioner.build(curvature, option.costs.terms, single=self.single):
            self.single = False
            self._sample(curvature)
            option.preconditioner.build(curvature, option.costs.terms, single=False)
        self.cost_since_build = 0
