"""The exact kernel problem: dual ascent, or Newton on a factor of the kernel matrix where that is faster."""

import math
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..._core import Bound, ScoredRows
from ..._solvers.state import State
from ..._solvers.stopping import Monitor
from ..._system import memory
from ..._types import Floats, Indices
from ..linear import LinearProblem, Settings
from .ascent import KernelAscent
from .blocks import KernelBlocks
from .cache import RowCache
from .checks import checked_diagonal
from .dual import KernelDual
from .factor import Landmarks, pivoted_cholesky
from .nystrom import LandmarkProblem
from .scores import exact_scores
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
        self.ascent: KernelAscent | None = None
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

    def solve(self, C: float, temperature: float, start: State | None, monitor: Monitor) -> State:
        """It may return a draft, which `confirm` must see."""
        return self._solve(C, temperature, start, monitor, draft=True)

    def confirm(self, drafts: list[tuple[State, Monitor]]) -> Iterator[State]:
        """Certifies each draft, whose monitor is paused, and goes on with any that falls short."""
        started = time.perf_counter()
        every = exact_scores(self.blocks, self.used, [self.starts.coefficients(state).T for state, _ in drafts])
        for (state, monitor), scores in zip(drafts, every, strict=True):
            monitor.resume(time.perf_counter() - started)
            monitor.retract()
            C, temperature = state.C, state.temperature
            state = self._ascend(C, temperature, self.starts.at(state)._replace(scores=scores), monitor, 0, False)
            yield state if monitor.passes(monitor.bound) else self._solve(C, temperature, state, monitor, draft=False)
            started = time.perf_counter()

    def _solve(self, C: float, temperature: float, start: State | None, monitor: Monitor, draft: bool) -> State:
        passes = self._dual_passes(monitor.tol)
        if passes > 0:
            final = passes == math.inf
            passes = passes if final else min(passes, monitor.max_iter / 2)
            guess = None if start is None else self.starts.after(start, C, temperature)
            state = self._ascend(C, temperature, guess, monitor, passes, draft)
            assert self.ascent is not None
            if (
                final
                or (monitor.passes(monitor.bound) and self.ascent.settled)
                or monitor.limit() in ("max_iter", "max_time")
            ):
                return state
            trusted = monitor.gap() < 0.1 and self.ascent.settled
            start = replace(state, tau=self.settings.margin * math.sqrt(monitor.gap())) if trusted else None
        state = self._cool(C, temperature, start, monitor)
        return self._sparsified(state, monitor) if monitor.passes(monitor.bound) else state

    def _ascend(
        self, C: float, temperature: float, start: Start | None, monitor: Monitor, passes: float, draft: bool
    ) -> State:
        if self.ascent is None:
            dual = KernelDual(self.rows, RowCache(self.blocks, self.used, self.cap), self.diagonal)
            self.ascent = KernelAscent(dual, self.settings.seed)
        self.ascent.run(C, temperature, start, monitor, passes, draft)
        weights = np.zeros((self.settings.classes, self.count + self.settings.intercept))
        weights[:, self.used] = monitor.model[:, :-1]
        weights[:, self.count :] = monitor.model[:, -1:]
        return State(weights, C, temperature, 0.0, self.ascent.dual.multipliers.T, not self.ascent.dual.exact)

    def _cool(self, C: float, temperature: float, start: State | None, monitor: Monitor) -> State:
        rows = self.rows
        if self.newton is None:
            factor = pivoted_cholesky(self.blocks, self.used, self.diagonal, self.rank, self.settings.seed)
            settings = self.settings if self.settings.solver != "auto" else replace(self.settings, solver="newton")
            linear = LinearProblem.of(factor.columns, rows.labels, rows.weights, settings, rows.team)
            self.newton, self.residual = (
                LandmarkProblem(linear, self.blocks, Landmarks(self.used, factor)),
                factor.residual,
            )
        monitor.forget()
        monitor.discount = lambda bound: self._discounted(bound, C)
        state = self.newton.solve(C, temperature, start, monitor)
        monitor.discount = None
        return state

    def _discounted(self, bound: Bound, C: float) -> Bound:
        """A bound for the factor's problem, less the most that the rest of the kernel could add to the penalty."""
        assert self.newton is not None
        masses = self.rows.weights * self._masses(self.newton.linear.rows.multipliers)
        return Bound(bound.value - (C * float(np.sqrt(self.residual) @ masses)) ** 2, bound.penalty)

    def _masses(self, multipliers: Floats) -> Floats:
        """Each row's sum of multipliers over its wrong classes."""
        return multipliers.sum(axis=0) - multipliers[self.rows.labels, np.arange(self.rows.count)]

    def _sparsified(self, state: State, monitor: Monitor) -> State:
        """Newton's model uses every pivot row. That of its multipliers may use far fewer, if it can be certified."""
        assert state.multipliers is not None
        masses = self._masses(state.multipliers)
        pivots = np.count_nonzero(state.weights[:, : self.count].any(axis=0))
        if np.count_nonzero(masses > 0.01 * monitor.tol * masses.mean()) >= pivots:
            return state
        trial = monitor.trial(SPARSIFY_PASSES)
        sparse = self._ascend(state.C, state.temperature, self.starts.at(state), trial, math.inf, False)
        if not trial.passes(trial.bound):
            return state
        monitor.offer(trial.objective, None, replace=True)
        monitor.certify(trial.bound)
        return replace(sparse, tau=state.tau)
