"""The choice of preconditioner for a proximal Newton subproblem, and of the sample and precision of its Hessian."""

import math
from typing import Literal, NamedTuple

import numpy as np

from ... import _core
from ..._core import Coordinates, Outcome, Size, Subproblem, Work
from ..._system import memory
from ..._types import Floats, Indices
from ..choice import cost
from ..newton.equations import FULL_TERMS, MAX_ITERATIONS, SINGLE_RANGE, product_cost, sample_size
from .working_set import WorkingSetNewton

Estimate = Literal["diagonal", "blocks", "matrix"]

ALL_ROWS = 1e3  # times the usual sample, which leaves out only rows with next to no curvature
MIN_SINGLE_PIVOT = 3e-6  # below this share of its diagonal entry, a pivot of float32 sums is mostly their rounding
BUDGET = 2  # a subproblem may cost this many times what the next better estimate is expected to
# Products in a step, as seen on the benchmark sets. Their ratios hold roughly on harder steps too.
USUAL_PRODUCTS: dict[Estimate, float] = {"diagonal": 80, "blocks": 10, "matrix": 3}
BLOCK_TERMS = 8  # to sample for each unknown of a class's block
FACES = 3  # factorisations in a typical subproblem


class _Costs(NamedTuple):
    build: float  # with its factors
    iteration: float
    memory: float  # bytes
    terms: float  # of the Hessian, to sample


def _costs(size: Size, counts: Floats, sampled: float, *, pairs: bool, single: bool) -> dict[Estimate, _Costs]:
    """For a working set with `counts` coefficients in each class, whose products run over `sampled` rows."""
    m, order, block_entries = size.classes, float(counts.sum()), float(counts @ counts)
    product, gram_entries = product_cost(size, sampled, single=single), size.columns * _core.padded(int(size.columns))

    terms = BLOCK_TERMS * order
    work = Work().grams(size, terms, single).losses(size.rows, m)
    work.factors(FACES * order**2 / block_entries, block_entries / order, False)
    held = 16 * block_entries + 8 * m * gram_entries * (not size.sparse)
    blocks = _Costs(cost(work), product + cost(Work().reads(block_entries, False)), held, terms)

    count = m * (m - 1) / 2 if pairs else m
    work = Work().factors(2 * FACES, order, False).calls(1)
    terms = max(FULL_TERMS * order, cost(work) / cost(Work().grams(size, 2, single)))  # a good estimate saves factors
    work.grams(size, min(terms, sampled * count), single).losses(size.rows, m).reads(count * gram_entries, single)
    held = 24 * order**2 + 8 * count * gram_entries
    matrix = _Costs(cost(work), product + cost(Work().reads(2 * order**2, False)), held, terms)
    return {"diagonal": _Costs(product, product, 0, 0), "blocks": blocks, "matrix": matrix}


class HessianEstimates:
    """Poses each subproblem with the estimate of its Hessian that promises the least cost, given the latest steps."""

    def __init__(self, solver: str) -> None:
        allowed: dict[str, list[Estimate]] = {"newton-cholesky": ["matrix"], "newton-cg": ["diagonal", "blocks"]}
        self.products = {name: USUAL_PRODUCTS[name] for name in allowed.get(solver, [*USUAL_PRODUCTS])}
        self.latest = next(iter(self.products))
        self.allows_single = True
        self.spare_bytes = 0.0
        self.gram_blocks: Floats | None = None
        self.space = np.empty(0)

    def pose(
        self,
        newton: WorkingSetNewton,
        classes: Indices,
        columns: Indices,
        effort: float,
        *,
        precise: bool,
        all_rows: bool,
    ) -> tuple[Subproblem, int]:
        """The subproblem on these coefficients, and the most products to spend on it. `precise` asks for float64."""
        rows, scale, shape = newton.rows, newton.C / newton.smoothing, newton.gradient.shape
        single = not precise and self._fits_single(newton, columns)
        importance, oversampling = newton.sampling(effort)
        importance = importance * oversampling
        sample = sample_size(len(classes), rows.count)
        if all_rows or rows.order == "F":  # without a ridge, nothing but its few rows holds a rare feature
            sample *= ALL_ROWS
        sampled = rows.select_coefficients(classes, columns, importance * sample, newton.seed, single)

        size = Size(rows.count, shape[0], shape[1], newton.stored / rows.count + 1, rows.order == "F")
        counts, pairs = np.bincount(classes).astype(float), _core.is_relative(rows.loss)
        terms, max_products = self._choose(_costs(size, counts, sampled, pairs=pairs, single=single))
        subproblem = Subproblem(rows, newton.penalty, Coordinates(classes, columns, shape), scale, self._reserve)
        importance, seed = importance * terms, newton.seed + 1
        if self.latest == "diagonal":
            subproblem.use_diagonal(rows.working_diagonal())
        elif self.latest == "blocks":
            subproblem.use_blocks(rows.working_blocks(importance, effort * terms / len(classes), seed))
        else:
            single &= rows.allows_single
            self.gram_blocks = rows.hessian_blocks(importance, scale, seed, single, pairs, self.gram_blocks)
            subproblem.use_matrix(self.gram_blocks, pairs=pairs)
        return subproblem, max_products

    def learn(self, outcome: Outcome) -> None:
        """From the subproblem last posed. What was hard for its estimate would be harder for a cheaper one."""
        self.allows_single &= outcome.least_pivot > MIN_SINGLE_PIVOT
        difficulty = max(outcome.products / USUAL_PRODUCTS[self.latest], 1) * (1 if outcome.solved else BUDGET)
        for name, products in self.products.items():
            expected = difficulty * USUAL_PRODUCTS[name]
            self.products[name] = expected if name == self.latest else max(products, expected)
            if name == self.latest:
                break

    def _fits_single(self, newton: WorkingSetNewton, columns: Indices) -> bool:
        rows, squares = newton.rows, newton.column_squares[columns]
        in_range = squares.max() < SINGLE_RANGE and squares.min() > 1 / SINGLE_RANGE
        has_curvature = newton.near_margin * math.sqrt(SINGLE_RANGE) > rows.total_weight
        return bool(self.allows_single and (rows.allows_single or rows.order == "F") and in_range and has_curvature)

    def _choose(self, options: dict[Estimate, _Costs]) -> tuple[float, int]:
        """Sets `latest`, and returns its terms and the most products."""
        first, *better = self.products
        if first == "matrix":
            held = self.space.nbytes + (0 if self.gram_blocks is None else self.gram_blocks.nbytes)
            memory.require(
                options[first].memory - held, "solver='newton-cholesky'", "Use solver='auto' or 'newton-cg'."
            )
        names = [first, *(name for name in better if self._has_room(options[name].memory))]
        expected = [options[name].build + self.products[name] * options[name].iteration for name in names]
        best = int(np.argmin(expected))
        self.latest, budget = names[best], BUDGET * min(expected[best + 1 :], default=math.inf)
        if self.latest == "matrix":  # if that is not enough, a new matrix at a better point serves better
            budget = BUDGET * options["matrix"].build
        most = max(budget / options[self.latest].iteration, BUDGET * self.products[self.latest])
        return options[self.latest].terms, int(min(most, MAX_ITERATIONS))

    def _has_room(self, needed: float) -> bool:
        """The system is asked once, so that one fit does not change its mind."""
        if needed <= memory.ALWAYS_AVAILABLE:
            return True
        self.spare_bytes = self.spare_bytes or memory.free_memory() / 2
        return needed <= self.spare_bytes

    def _reserve(self, count: int) -> Floats:
        """Space that is kept from step to step, which saves faulting its pages in again."""
        if len(self.space) < count:
            self.space = np.empty(0)  # so that the old is freed first
            self.space = _core.aligned_empty((count + count // 2,))
        return self.space[:count]
