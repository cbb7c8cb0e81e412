"""The kernel problem restricted to landmarks, which is a linear problem in their features."""

import functools
import math
import time
from dataclasses import replace

import numpy as np

from ... import _core
from ..._core import Bound
from ..._inputs.matrices import take_rows
from ..._inputs.targets import Targets
from ..._kernels.blocks import KernelBlocks
from ..._kernels.checks import checked_diagonal
from ..._kernels.factor import Landmarks, PivotedCholesky
from ..._solvers import forecasts
from ..._solvers.newton.continuation import Certify
from ..._solvers.newton.equations import BLOCK_TERMS
from ..._solvers.result import NO_BOUND, Certificate, Point, Result
from ..._solvers.stopping import GRACE_SECONDS, StoppingRule
from ..._system import memory
from ..._types import Floats, Indices
from ..linear import LinearProblem
from ..problem import Settings
from .features import Basis, ValueRows, nystrom_rows

POOL_FACTOR = 4  # landmarks are picked from a random sample this many times their number
# Landmarks and features may take this share of max_time. The solver seldom takes less than they do.
SET_UP_SHARE = 0.5
# On very many rows, even the first block of landmarks can need so many times that share. Fewer are then chosen afresh.
MAX_OVERRUN, MIN_LANDMARKS = 2, 8
COSTLY_LANDMARKS = 500  # from this many, whitening the rows costs more than the passes of a short Newton fit


def pool_size(components: int, rows: int) -> int:
    size = min(POOL_FACTOR * components, rows)
    memory.require(_choosing_bytes(size, min(components, rows)), f"n_components={components}", "Lower n_components.")
    return size


def _choosing_bytes(pool: int, rank: int) -> float:
    """The factor of the pool, and its smaller copy while it grows, or else the landmarks' block of it."""
    return 16 * pool * rank


def pool_keys(counts: Floats, offset: int, seed: int, size: int) -> tuple[Floats, Indices]:
    """The `size` smallest random keys and their rows, which are a sample without replacement weighted by `counts`
    (Efraimidis and Spirakis 2006).

    A row's key depends only on its place, `offset` being the first's, so partitions of the rows give the same sample.
    """
    rows = np.flatnonzero(counts)
    keys = (
        -np.log1p(-np.random.Generator(np.random.PCG64(seed).advance(offset)).random(len(counts))[rows]) / counts[rows]
    )
    chosen = np.sort(np.argpartition(keys, size)[:size]) if size < len(rows) else slice(None)
    return keys[chosen], rows[chosen]


def choose_basis(
    blocks: KernelBlocks, pool: Indices, components: int, intercept: bool, seed: int, deadline: float = math.inf,
    count: int | None = None,
) -> Basis:  # fmt: skip
    """Up to `components` landmarks from the pool; fewer if the features of `count` rows, by default all those of
    `blocks`, would otherwise leave the solver too little of the time until `deadline`."""
    diagonal, rank = checked_diagonal(blocks, pool, seed), min(components, len(pool))
    cholesky = PivotedCholesky(blocks, pool, diagonal, seed, selective=rank < len(pool))
    # The features are the same arithmetic as the factor, on other rows. A selective factor does it twice over.
    features_share = (count or blocks.count) / len(pool) / (1 + cholesky.selective)
    started, cut_short = time.perf_counter(), False
    while not cut_short and cholesky.add_block(rank):
        needed, allowed = (time.perf_counter() - started) * (1 + features_share), SET_UP_SHARE * (deadline - started)
        cut_short = needed > allowed and 0 < cholesky.rank < rank and not cholesky.exhausted
    if cut_short and needed > MAX_OVERRUN * max(allowed, GRACE_SECONDS) and cholesky.rank > MIN_LANDMARKS:
        fewer = max(int(cholesky.rank * max(allowed, GRACE_SECONDS) / needed), MIN_LANDMARKS)
        part = pool[:: max(len(pool) // (POOL_FACTOR * fewer), 1)].copy()
        return replace(choose_basis(blocks, part, fewer, intercept, seed), cut_short=True)

    landmarks, columns = cholesky.landmarks(), cholesky.transposed if cholesky.rank else np.zeros((1, len(pool)))
    mean = columns.mean(axis=1) * intercept
    variance = np.einsum("ij,ij->i", columns, columns) / len(pool) - mean**2
    vectors = take_rows(blocks.left, landmarks.rows) if blocks.spec.kernel != "precomputed" else None
    return Basis(blocks.spec, vectors, landmarks, mean, np.maximum(variance, 0), cut_short)


def _centred(model: Floats) -> Floats:
    """Solvers keep the classes' sum near 0, but a feature that is huge in one row would show what is left of it."""
    return np.asarray(model - model.mean(axis=0))


class LandmarkProblem:
    """A linear problem in the features of some landmarks, whose points have a coefficient for each row of `blocks`."""

    def __init__(
        self, linear: LinearProblem, blocks: KernelBlocks, landmarks: Landmarks, *, cut_short: bool = False
    ) -> None:
        self.linear, self.blocks, self.landmarks, self.cut_short = linear, blocks, landmarks, cut_short
        self.settings, self.count = linear.settings, blocks.count

    def solve(
        self, C: float, temperature: float, start: Point | None, rule: StoppingRule, certify: Certify | None = None
    ) -> Result:
        """`certify` replaces the certificate of the restricted problem. It is given the features' coefficients."""
        start = start and replace(start, coefficients=self._projected(start.coefficients))
        certify = certify or functools.partial(self._certificate, C, temperature)
        result = self.linear.solve(C, temperature, start, rule, certify)
        if self.cut_short:  # the bound is of no use to the problem that was asked for, which has more landmarks
            result = replace(result, status="max_time", certificate=Certificate(result.certificate.objective, NO_BOUND))
        return replace(result, point=replace(result.point, coefficients=self._expanded(result.point.coefficients)))

    def _certificate(self, C: float, temperature: float, model: Floats, bound: Bound) -> Certificate:
        """Triangular solves and Cholesky factors are backward stable (Higham 2002, chapters 8 and 10), so the features'
        model and the landmarks' differ by no more than the rounding of the latter, which is allowed for."""
        linear, shifted = self.linear, _centred(model)
        if self.settings.intercept:
            _core.shift_intercepts(shifted, linear.shift)
        objective = linear.penalty.value(shifted) + C * linear.rows.measure(shifted, temperature)
        rounding = self.landmarks.penalty_rounding(model[:, : len(linear.shift)])
        return Certificate(objective, bound, rounding + C * linear.rows.rounding(shifted, temperature))

    def _expanded(self, model: Floats) -> Floats:
        model, size = _centred(model), len(self.landmarks.rows)
        coefficients = np.zeros((len(model), self.count + model.shape[1] - size))
        coefficients[:, self.landmarks.rows] = self.landmarks.coefficients(model[:, :size])
        coefficients[:, self.count :] = model[:, size:]
        return coefficients

    def _projected(self, coefficients: Floats) -> Floats:
        """The nearest model that the landmarks span, as coefficients of their features."""
        rows, intercept = self.landmarks.rows, coefficients[:, self.count :]
        support = np.flatnonzero(coefficients[:, : self.count].any(axis=0))
        if np.isin(support, rows).all():  # exactly, without squaring the condition number
            return np.hstack([coefficients[:, rows] @ self.landmarks.root, intercept])
        scores = np.zeros((len(coefficients), len(rows)))
        self.blocks.add_scores(support, coefficients[:, support].T, rows, scores)
        return np.hstack([self.landmarks.whiten(scores), intercept])


class NystromProblem:
    """The restricted problem on rows in this process. The first solve chooses the landmarks, within its time limit.

    Rows of weight 0 get neither features nor state, but points have a coefficient for each of the caller's rows.
    """

    def __init__(
        self, blocks: KernelBlocks, targets: Targets, settings: Settings, components: int, cache_size: float | None
    ) -> None:
        self.blocks, self.targets, self.settings, self.components = blocks, targets, settings, components
        self.count, self.used_count = blocks.count, int(np.count_nonzero(targets.weights))
        self.used = np.flatnonzero(targets.weights) if self.used_count < self.count else None
        self.restricted: LandmarkProblem | None = None
        _, self.pool = pool_keys(targets.counts(), 0, settings.seed, POOL_FACTOR * components)
        self.cap = self._feature_cap(min(components, len(self.pool), blocks.rank_bound()), cache_size)

    def _feature_cap(self, rank: int, cache_size: float | None) -> float:
        """The bytes to allow the features, once all else has its share. It refuses a fit that cannot have that."""
        n, m, budget = self.used_count, self.settings.classes, memory.Budget()
        # The solver's state by rows and by landmarks, the landmarks' factor, and the core's workspace.
        state = 8 * (n * (6 * m + 10) + 14 * m * rank + 6 * m * m + rank**2) + memory.ALWAYS_AVAILABLE / 2
        what, advice = f"n_components={self.components}", "Lower n_components."
        if self.settings.solver == "newton-cholesky":
            state += 8 * rank**2 * (m * (m - 1) / 2 + (m - 1) ** 2)
            what, advice = f"{what} with solver='newton-cholesky'", "Lower n_components, or use solver='auto'."
        budget.require(max(state, _choosing_bytes(len(self.pool), rank)), what, advice)
        if cache_size is None and state + 8 * n * rank <= memory.ALWAYS_AVAILABLE:
            return math.inf
        return max(min(budget.kernel_cap(cache_size), 0.8 * (budget.free - state)), 0)

    def _whitening_pays(self, basis: Basis, C: float, temperature: float) -> bool:
        """Whether to whiten all the rows once. Otherwise each Newton step whitens those that it samples, and works on
        them in float64, which together costs about twice as much for each row."""
        rank, margin, weight = len(basis.mean), self.settings.margin, self.targets.weights.sum() / self.used_count
        curvature = C * weight * basis.variance.sum() / max(margin, temperature)
        steps = forecasts.newton_steps(curvature, forecasts.halvings(temperature, margin))
        return rank < COSTLY_LANDMARKS or self.used_count < 2 * steps * BLOCK_TERMS * self.settings.classes * rank

    def solve(self, C: float, temperature: float, start: Point | None, rule: StoppingRule) -> Result:
        if self.restricted is None:
            blocks, targets, settings = self.blocks, self.targets, self.settings
            basis = choose_basis(
                blocks, self.pool, self.components, settings.intercept, settings.seed, rule.deadline, self.used_count
            )
            whiten = settings.solver == "dual" or self._whitening_pays(basis, C, temperature)
            rows = nystrom_rows(
                blocks.left, targets.labels, targets.weights, settings, blocks.team, basis, self.cap, self.used,
                whiten=whiten,
            )  # fmt: skip
            if isinstance(rows, ValueRows):  # dual ascent needs stored features
                settings = settings.for_newton()
            linear = LinearProblem(rows, basis.mean, basis.variance * rows.total_weight, settings)
            self.restricted = LandmarkProblem(linear, blocks, basis.landmarks, cut_short=basis.cut_short)
        return self.restricted.solve(C, temperature, start, rule)
