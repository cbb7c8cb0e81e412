"""The exact kernel problem: dual ascent, or Newton on a factor of the kernel matrix where that is faster."""

import math
import warnings
from dataclasses import replace

import numpy as np

from ..._core import Bound, ScoredRows
from ..._solvers.ascent import ascend, ascend_then_newton
from ..._solvers.result import Certificate, Point, Result
from ..._solvers.stopping import StoppingRule
from ..._system import memory
from ..._types import Floats, Indices
from ..linear import LinearProblem
from ..problem import Settings
from .ascent import KernelAscent
from .blocks import KernelBlocks
from .cache import RowCache
from .checks import checked_diagonal
from .dual import KernelDual
from .factor import Landmarks, pivoted_cholesky
from .nystrom import LandmarkProblem
from .starts import Start, Starts

SLOW_WORK = 1.5e11  # multiply-adds to recompute the uncached rows once: a few seconds, and a fit does it many times
SMALL_CACHE = 0.25  # share of the rows; support vectors are often that many
FACTOR_BYTES = 256e6  # "auto" may take this much for a factor, even under a smaller cache
FULL_RANK_PASSES, LOW_RANK_PASSES = 2.3, 3.3  # for each digit of the gap; the ascent seldom needs fewer
SPARSIFY_PASSES = 40  # for dual ascent to turn Newton's model into one with few support vectors


class ExactProblem:
    """States have a coefficient for each of the caller's rows. Those of weight 0 take no part."""

    def __init__(self, blocks: KernelBlocks, labels: Indices, weights: Floats, settings: Settings, cap: float) -> None:
        self.blocks, self.settings, self.cap = blocks, settings, cap
        self.count, self.used = len(labels), np.flatnonzero(weights)
        m, n = settings.classes, len(self.used)
        memory.require(n * (100 * m + 200) + 32 * m * m, "The exact kernel fit", memory.FEWER_CLASSES)
        self.rows = ScoredRows(
            blocks.team, labels[self.used], weights[self.used], m, settings.loss, settings.margin, settings.intercept
        )
        self.diagonal = checked_diagonal(blocks, self.used, settings.seed)
        self.dual: KernelDual | None = None
        self.newton: LandmarkProblem | None = None
        self.starts = Starts(self.rows, self.used)
        self.rank = self._rank_bound()
        if settings.solver.startswith("newton"):
            memory.require(
                self._factor_bytes(), f"solver={settings.solver!r}", "Use solver='auto', or set n_components."
            )
        else:
            self._warn_if_slow()

    def _rank_bound(self) -> int:
        spec, p = self.blocks.spec, self.blocks.left.shape[1]
        degree = {"linear": 1, "poly": spec.degree}.get(spec.kernel) if spec.compiled else None  # type: ignore[arg-type]
        return len(self.used) if degree is None else min(len(self.used), math.comb(p + degree, degree))

    def _factor_bytes(self) -> float:
        return 8 * self.rank * (2 * len(self.used) + 2 * self.rank)

    def _warn_if_slow(self) -> None:
        n, entries = len(self.used), self.blocks.entries_per_row()
        if self.cap < SMALL_CACHE * 4 * n * n and n * n * (entries + 40) > SLOW_WORK and self._dual_passes() > 0:
            warnings.warn(
                f"This exact kernel fit will be very slow: the kernel matrix takes {4 * n * n / 1e6:,.0f} MB and the "
                f"cache holds {self.cap / 1e6:,.0f} MB. Set n_components (2000, say), or raise cache_size.",
                stacklevel=6,
            )

    def _dual_passes(self, tol: float = 1e-3) -> float:
        """How many passes of dual ascent cost what Newton would; infinite if Newton is out of reach."""
        if self.settings.solver != "auto":
            return math.inf if self.settings.solver == "dual" else 0
        if self.newton is not None:
            return 0
        if self._factor_bytes() > max(self.cap, FACTOR_BYTES) or not memory.fits(2 * self._factor_bytes()):
            return math.inf
        n, m, r = len(self.used), self.settings.classes, self.rank
        passes = (1e9 + 6 * n * r * r + 3000 * n * r * (m + 2)) / (5e7 + n * (6e4 + n * (m + 8)))
        least = -math.log10(tol) * (FULL_RANK_PASSES if r == n else LOW_RANK_PASSES)
        return passes if passes > least else 0

    def solve(self, C: float, temperature: float, start: Point | None, rule: StoppingRule) -> Result:
        rule, passes = rule.for_problem(self.rows, C, temperature), self._dual_passes(rule.tol)

        def dual(rule: StoppingRule, passes: float) -> Result:
            guess = None if start is None else self.starts.after(start, C, temperature)
            return self._ascend(C, temperature, guess, rule, passes)

        def newton(start: Point | None, rule: StoppingRule) -> Result:
            result = self._continue(C, temperature, start, rule)
            return self._sparsified(result, rule) if result.status == "converged" else result

        return ascend_then_newton(dual, newton, passes, start, self.settings.margin, rule)

    def _ascend(self, C: float, temperature: float, start: Start | None, rule: StoppingRule, passes: float) -> Result:
        self.dual = self.dual or KernelDual(self.rows, RowCache(self.blocks, self.used, self.cap), self.diagonal)
        ascent = KernelAscent(self.dual, self.settings.seed, C, temperature, start, rule)
        result = ascend(ascent, temperature, rule, passes)
        coefficients = np.zeros((self.settings.classes, self.count + self.settings.intercept))
        coefficients[:, self.used] = result.point.coefficients[:, :-1]
        coefficients[:, self.count :] = result.point.coefficients[:, -1:]
        return replace(result, point=replace(result.point, coefficients=coefficients))

    def _continue(self, C: float, temperature: float, start: Point | None, rule: StoppingRule) -> Result:
        rows = self.rows
        if self.newton is None:
            factor = pivoted_cholesky(self.blocks, self.used, self.diagonal, self.rank, self.settings.seed)
            settings = self.settings if self.settings.solver != "auto" else replace(self.settings, solver="newton")
            linear = LinearProblem.of(factor.columns, rows.labels, rows.weights, settings, rows.team)
            self.newton = LandmarkProblem(linear, self.blocks, Landmarks(self.used, factor))
            self.residual = factor.residual
        linear = self.newton.linear

        def certify(model: Floats, bound: Bound) -> Certificate:
            return linear.certificate(model, C, temperature, self._discounted(bound, C), rule)

        return self.newton.solve(C, temperature, start, rule, certify)

    def _discounted(self, bound: Bound, C: float) -> Bound:
        """A bound for the factor's problem, less the most that the rest of the kernel could add to the penalty."""
        assert self.newton is not None
        multipliers = self.newton.linear.rows.multipliers
        assert multipliers is not None
        masses = self.rows.weights * self._masses(multipliers)
        return Bound(bound.value - (C * float(np.sqrt(self.residual) @ masses)) ** 2, bound.penalty)

    def _masses(self, multipliers: Floats) -> Floats:
        """Each row's sum of multipliers over its wrong classes."""
        return multipliers.sum(axis=0) - multipliers[self.rows.labels, np.arange(self.rows.count)]

    def _sparsified(self, result: Result, rule: StoppingRule) -> Result:
        """Newton's model uses every pivot row. That of its multipliers may use far fewer, if it can be certified."""
        point = result.point
        assert point.multipliers is not None
        masses = self._masses(point.multipliers)
        pivots = np.count_nonzero(point.coefficients[:, : self.count].any(axis=0))
        if np.count_nonzero(masses > 0.01 * rule.tol * masses.mean()) >= pivots:
            return result
        trial = replace(rule, max_iter=SPARSIFY_PASSES, display=None)
        sparse = self._ascend(point.C, point.temperature, self.starts.at(point), trial, math.inf)
        certificate = sparse.certificate._replace(bound=max(sparse.certificate.bound, result.certificate.bound))
        if not rule.is_converged(certificate):
            return result
        return replace(result, point=replace(sparse.point, tau=point.tau), certificate=certificate)
