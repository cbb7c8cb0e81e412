"""The exact kernel problem: dual ascent, or Newton on a factor of the kernel matrix where that is faster."""

import functools
import math
import sys
import warnings
from dataclasses import replace

import numpy as np

from ..._core import ScoredRows
from ..._solvers import costs
from ..._solvers.ascent import ascend, ascend_then_newton
from ..._solvers.result import Point, Result
from ..._solvers.stopping import StoppingRule
from ..._system import memory
from ..._types import Floats, Indices
from ..problem import Settings
from .ascent import HOT, KernelAscent
from .blocks import KernelBlocks
from .certificate import Certifier
from .checks import checked_diagonal
from .dual import KernelDual
from .matrix import KernelMatrix
from .newton import FactoredNewton
from .starts import Starts

SLOW_WORK = 1.5e11  # multiply-adds to recompute the uncached rows once: a few seconds, and a fit does it many times
SMALL_CACHE = 0.25  # share of the rows
FACTOR_BYTES = 256e6  # "auto" may take this much for a factor, even under a smaller cache
# At a tight tolerance Newton takes any fit of a few milliseconds. It is no slower there, and its quadratic convergence
# leaves the scores far more accurate than the root of the gap, which is all that the ascent gives.
TIGHT_TOL, TIGHT_BUDGET = 1e-9, 4 * costs.NEWTON_FIT
FACTOR_COPIES = 3  # the factor, its room to grow, and the linear problem's copy


class ExactProblem:
    """Points have a coefficient for each of the caller's rows. Those of weight 0 take no part.

    `cap` is the bytes for kernel values. It and the largest factor are settled here, once for all fits.
    """

    def __init__(self, blocks: KernelBlocks, labels: Indices, weights: Floats, settings: Settings, cap: float) -> None:
        self.blocks, self.settings, self.cap = blocks, settings, cap
        self.count, self.used = len(labels), np.flatnonzero(weights)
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
        self.uses_newton = settings.solver.startswith("newton")  # once it does, it does for all later fits

    @functools.cached_property
    def newton(self) -> FactoredNewton:
        return FactoredNewton(self.certifier, self.settings, self.most_rank)

    def solve(self, C: float, temperature: float, start: Point | None, rule: StoppingRule) -> Result:
        rows, rule = self.rows, rule.for_problem(self.rows, C, temperature)
        may_hand_over = self.settings.solver == "auto" and self.most_rank > 0

        def is_newton_sooner(budget: float) -> bool:
            return may_hand_over and budget > costs.NEWTON_FIT and self.newton.costs_less(budget, C, temperature, rule)

        def dual(rule: StoppingRule, _: float) -> Result:
            self.dual = self.dual or KernelDual(rows, KernelMatrix(self.blocks, self.used, self.cap), self.certifier)
            guess = None if start is None else self.starts.after(start, C, temperature)
            ascent = KernelAscent(self.dual, self.settings.seed, C, temperature, guess, rule, is_newton_sooner)
            result = ascend(ascent, temperature, rule)
            return replace(result, point=self._for_all_rows(result.point))

        def newton(start: Point | None, rule: StoppingRule) -> Result:
            self.dual, self.uses_newton = None, True
            return self.newton.solve(C, temperature, start, rule)

        if temperature >= HOT * rows.margin and self.dual is None and not self.uses_newton:
            # Nearly every row will support, so the least that the ascent can cost is known before it starts.
            value = costs.kernel_value(self.blocks.entries_per_row(), compiled=self.blocks.spec.compiled)
            self.uses_newton = is_newton_sooner(costs.dense_ascent(rows.count, rows.classes, value))
            if not self.uses_newton:
                self._warn_if_slow()
        if rule.tol < TIGHT_TOL and not self.uses_newton:
            self.uses_newton = is_newton_sooner(TIGHT_BUDGET)
        # Infinite passes rule Newton out, which max_iter=-1 must not do.
        passes = 0 if self.uses_newton else min(rule.max_iter, sys.maxsize) if may_hand_over else math.inf
        return ascend_then_newton(dual, newton, passes, start, rows.margin, rule)

    def _warn_if_slow(self) -> None:
        n, entries = len(self.used), self.blocks.entries_per_row()
        if self.cap < SMALL_CACHE * 4 * n * n and n * n * (entries + 40) > SLOW_WORK:
            warnings.warn(
                f"This exact kernel fit will be very slow: the kernel matrix takes {4 * n * n / 1e6:,.0f} MB and the "
                f"cache holds {self.cap / 1e6:,.0f} MB. Lower the temperature, set n_components (2000, say), or raise "
                "cache_size.",
                stacklevel=7,
            )

    def _for_all_rows(self, point: Point) -> Point:
        if len(self.used) == self.count and self.settings.intercept:
            return point
        coefficients = np.zeros((self.settings.classes, self.count + self.settings.intercept))
        coefficients[:, self.used] = point.coefficients[:, :-1]
        coefficients[:, self.count :] = point.coefficients[:, -1:]
        return replace(point, coefficients=coefficients)
