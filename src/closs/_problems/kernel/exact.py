"""The exact kernel problem: dual ascent, or Newton on a factor of the kernel matrix where that is faster."""

import functools
import warnings
from dataclasses import replace

import numpy as np

from ..._core import ScoredRows
from ..._kernels.blocks import KernelBlocks
from ..._kernels.checks import checked_diagonal
from ..._kernels.matrix import KernelMatrix
from ..._solvers import forecasts
from ..._solvers.ascent.driver import ascend
from ..._solvers.choice import Choice, Solver, cost
from ..._solvers.kernel.ascent import HOT, KernelAscent
from ..._solvers.kernel.certificate import Certifier
from ..._solvers.kernel.dual import KernelDual
from ..._solvers.kernel.pairs import FIRST_ROWS
from ..._solvers.kernel.starts import Starts
from ..._solvers.result import Point, Result
from ..._solvers.stopping import StoppingRule
from ..._system import memory
from ..._types import Floats, Indices
from ..problem import Settings
from .factored import FactoredNewton

SLOW_WORK = 1.5e11  # multiply-adds to recompute the uncached rows once: a few seconds, and a fit does it many times
SMALL_CACHE = 0.25  # share of the rows
FACTOR_BYTES = 256e6  # "auto" may take this much for a factor, even under a smaller cache
# At a tight tolerance Newton takes any fit of a few milliseconds. It is no slower there, and its quadratic convergence
# leaves the scores far more accurate than the root of the gap, which is all that the ascent gives.
TIGHT_TOL, TIGHT_BUDGET = 1e-9, 2e7
FACTOR_COPIES = 3  # the factor, its room to grow, and the linear problem's copy


class ExactProblem:
    """Points have a coefficient for each of the caller's rows. Those of weight 0 take no part.

    `cap` is the bytes for kernel values. It and the largest factor are settled here, once for all fits. The solvers
    take the rows that have weight in the given `order`.
    """

    def __init__(
        self,
        blocks: KernelBlocks,
        labels: Indices,
        weights: Floats,
        settings: Settings,
        cap: float,
        order: Indices | None = None,
    ) -> None:
        self.blocks, self.settings, self.cap = blocks, settings, cap
        self.count, self.used = len(labels), np.flatnonzero(weights) if order is None else order
        m, n, budget = settings.classes, len(self.used), memory.Budget()
        state = n * (100 * m + 200) + 32 * m * m
        budget.require(state, "The exact kernel fit", memory.FEWER_CLASSES)
        self.most_rank = min(n, blocks.rank_bound())
        whole_factor = 8.0 * self.most_rank * (FACTOR_COPIES * n + 2 * self.most_rank)
        if settings.solver.startswith("newton"):
            budget.require(
                state + whole_factor, f"solver={settings.solver!r}", "Use solver='auto', or set n_components."
            )
        elif whole_factor > memory.ALWAYS_AVAILABLE:
            room = min(max(cap, FACTOR_BYTES), (budget.free - state) / 2)
            self.most_rank = min(self.most_rank, int(room / (8 * (FACTOR_COPIES + 2) * n)))
        self.rows = ScoredRows(
            blocks.team, labels[self.used], weights[self.used], m, settings.loss, settings.margin, settings.intercept
        )
        self.certifier = Certifier(blocks, self.used, self.rows, checked_diagonal(blocks, self.used, settings.seed))
        self.starts = Starts(self.rows, self.used)
        self.dual: KernelDual | None = None
        # A cold ascent's forecast errs by its unknown support, which says nothing of a hot one's.
        self.choices = {is_hot: Choice(blocks.team) for is_hot in (False, True)}
        self.value_cost = cost(blocks.value_work())

    @functools.cached_property
    def newton(self) -> FactoredNewton:
        return FactoredNewton(self.certifier, self.settings, self.most_rank)

    def solve(self, C: float, temperature: float, start: Point | None, rule: StoppingRule) -> Result:
        rows, rule = self.rows, rule.for_problem(self.rows, C, temperature)
        is_hot = temperature >= HOT * rows.margin

        def dual(start: Point | None, rule: StoppingRule) -> Result:
            if self.dual is None:
                self.dual = KernelDual(rows, KernelMatrix(self.blocks, self.used, self.cap), self.certifier)
                if is_hot:
                    self._warn_if_slow()
            guess = None if start is None else self.starts.after(start, C, temperature)
            result = ascend(KernelAscent(self.dual, self.settings.seed, C, temperature, guess, rule), temperature, rule)
            return replace(result, point=self._for_all_rows(result.point))

        def newton(start: Point | None, rule: StoppingRule) -> Result:
            self.dual = None  # the factor takes the memory of the cache
            return self.newton.solve(C, temperature, start, rule)

        if self.settings.solver != "auto" or self.most_rank == 0:
            return (newton if self.settings.solver.startswith("newton") else dual)(start, rule)
        support = rows.count if is_hot else min(rows.count, FIRST_ROWS)
        curvature = self.certifier.curvature(C, temperature)
        by_dual = forecasts.kernel_ascent(rows.count, support, rows.classes, self.value_cost, curvature, temperature)
        by_dual = max(by_dual, TIGHT_BUDGET * (rule.tol < TIGHT_TOL))
        by_newton = functools.partial(self.newton.forecast, C, temperature, rule)
        solvers = Solver(dual, lambda _: by_dual, False), Solver(newton, by_newton, True)
        return self.choices[is_hot].solve(solvers, start, rule)

    def _warn_if_slow(self) -> None:
        n, entries = len(self.used), self.blocks.entries_per_row()
        if self.cap < SMALL_CACHE * 4 * n * n and n * n * (entries + 40) > SLOW_WORK:
            warnings.warn(
                f"This exact kernel fit will be very slow: the kernel matrix takes {4 * n * n / 1e6:,.0f} MB and the "
                f"cache holds {self.cap / 1e6:,.0f} MB. Lower the temperature, set n_components (2000, say), or raise "
                "cache_size.",
                stacklevel=8,
            )

    def _for_all_rows(self, point: Point) -> Point:
        coefficients = np.zeros((self.settings.classes, self.count + self.settings.intercept))
        coefficients[:, self.used] = point.coefficients[:, :-1]
        coefficients[:, self.count :] = point.coefficients[:, -1:]
        return replace(point, coefficients=coefficients)
