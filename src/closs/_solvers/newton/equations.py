"""The choice of preconditioner for the Newton equations."""

import functools
import math
from typing import NamedTuple

from ..._core import (
    ClassBlocks,
    ConjugateGradients,
    Curvature,
    Diagonal,
    FullHessian,
    Newton,
    Preconditioner,
    Size,
    Step,
    Tolerance,
    Work,
    is_relative,
    padded,
)
from ..._rows import RowSums
from ..._types import Floats
from ..choice import cost

ROWS_PER_UNKNOWN = 30  # sampled for Hessian products
MIN_ROWS = 4000  # a smaller sample saves nothing beside the overhead of a call
MIN_ROW_SHARE = 0.15  # a sample of a smaller share of the rows saves little beside the passes that every step makes
FIRST_BUILD_PRODUCTS = 5  # start with the best preconditioner that costs no more than this many products
MAX_BLOCK_PRODUCTS = 20  # class blocks never save enough iterations if one solve with them costs so many products
REBUILD_SHARE = 0.5  # rebuild once iterations on an old preconditioner have cost this share of a new one
STALE_FORCING = 0.05  # an old preconditioner understates the residual, so ask this much more of it
MAX_ITERATIONS = 2000  # in one step; the next goes on from a better point
SINGLE_RANGE = 1e24  # sums of squares within this of 1 stay clear of float32's limits
# Terms to sample for each unknown. With 12, the spectrum of a full Hessian is within about 30% of the true one. Class
# blocks are rough in any case, and gain more from being cheap enough to rebuild at every step.
FULL_TERMS, BLOCK_TERMS = 12, 4


def size_of(rows: RowSums) -> Size:
    return Size(rows.count, *rows.shape, rows.row_entries, rows.order == "F")


def sample_size(unknowns: int, rows: int) -> float:
    """The rows to sample for Hessian products."""
    return max(ROWS_PER_UNKNOWN * unknowns, MIN_ROW_SHARE * rows, MIN_ROWS)


def product_cost(size: Size, sampled: float, *, single: bool) -> float:
    """An iteration of conjugate gradients over `sampled` rows, without its preconditioner."""
    return cost(Work().products(size, sampled, 2, single).calls(1))


class DiagonalCosts:
    """The diagonal costs next to nothing beside the products, and is rebuilt at every step."""

    memory, terms = 0.0, 0.0

    def build(self, sampled: float, *, single: bool) -> float:
        return 0

    def solve(self, *, single: bool) -> float:
        return 0


class CholeskyCosts:
    """The costs of one factor of the `full` Hessian, or else of one for each class. `memory` is in bytes."""

    def __init__(self, size: Size, *, relative: bool, full: bool, term_cost: float = 1) -> None:
        m, columns = size.classes, size.columns
        blocks = m * (m - 1) / 2 if full and relative else m
        count, order = (1, (m - 1) * columns) if full else (m, columns)
        self.memory = 8.0 * (blocks * columns * padded(int(columns)) + full * order**2)
        # All of these are for float32.
        self.factor, self.triangles = (
            cost(Work().factors(count, order, True)),
            cost(Work().reads(count * order**2, True)),
        )
        self.term = term_cost * cost(Work().grams(size, 1, True))
        self.sampling = cost(Work().losses(size.rows, m).calls(2))
        self.terms_per_row = min(blocks, max(3, m / 8))  # about what a row with curvature contributes
        # Sample enough terms for the unknowns, or as many as cost a part of the step's other work.
        affordable = self.factor / 4 + cost(Work().products(size, size.rows, 1, True).calls(2))
        self.terms = max((FULL_TERMS if full else BLOCK_TERMS) * m * columns, affordable / self.term)

    def build(self, sampled: float, *, single: bool) -> float:
        terms = min(self.terms, sampled * self.terms_per_row)
        return (self.factor + terms * self.term) * (1 if single else 2) + self.sampling

    def solve(self, *, single: bool) -> float:
        return self.triangles * (1 if single else 2)


class _Option(NamedTuple):
    solver: str  # as reported
    preconditioner: Preconditioner
    costs: DiagonalCosts | CholeskyCosts


class Equations:
    """Solves H d = -g by conjugate gradients, on a sampled Hessian (Byrd, Chin, Neveitt and Nocedal 2011).

    Better preconditioners cost more to build. Each is built only once iterating without it has cost as much as it
    would, which keeps the total within a small factor of the best choice in hindsight. `memory` caps their bytes.
    """

    is_piecewise_linear = False

    def __init__(self, rows: RowSums, solver: str, memory: float) -> None:
        self.size = size = size_of(rows)
        costs = functools.partial(CholeskyCosts, size, relative=is_relative(rows.loss), term_cost=rows.block_term_cost)
        options = [
            _Option("newton-cg", Diagonal(rows), DiagonalCosts()),
            _Option("newton-cg", ClassBlocks(rows), costs(full=False)),
            _Option("newton-cholesky", FullHessian(rows), costs(full=True)),
        ]
        first, *better = [option for option in options if option.solver == solver] or options
        better = [option for option in better if option.costs.memory <= memory]
        if better and better[0] is options[1]:
            slowdown = options[1].costs.solve(single=True) / product_cost(size, rows.count, single=True)
            better = better[1:] if slowdown > MAX_BLOCK_PRODUCTS else better
        self.options = [first, *better]  # the first is in use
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
            most = min(budget / iteration_cost + 2, MAX_ITERATIONS)
            done, solved = iteration.run(option.preconditioner, most, 1 if fresh else STALE_FORCING)
            self.cost_since_build += done * iteration_cost
            if solved or (fresh and most == MAX_ITERATIONS):
                return iteration.direction()
            if fresh:
                del self.options[0]
            self.cost_since_build = math.inf

    def _product_cost(self) -> float:
        return product_cost(self.size, self.sampled, single=self.single)

    def _build_cost(self, option: _Option) -> float:
        return option.costs.build(self.sampled, single=self.single)

    def _upgrade_cost(self) -> float:
        return min(map(self._build_cost, self.options[1:]), default=math.inf)

    def _sample(self, curvature: Curvature) -> None:
        rows = self.rows
        size = sample_size(math.prod(rows.shape), rows.count)
        importance = curvature.importance * (size * curvature.oversampling)
        self.sampled = rows.select(importance, curvature.scale, curvature.seed, self.single)

    def _build(self, option: _Option, curvature: Curvature) -> None:
        self.cost_since_build = math.inf  # in case the deadline leaves it half built
        if not option.preconditioner.build(curvature, option.costs.terms, single=self.single):
            self.single = False
            self._sample(curvature)
            option.preconditioner.build(curvature, option.costs.terms, single=False)
        self.cost_since_build = 0
