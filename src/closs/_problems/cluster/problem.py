"""The linear problem on a cluster's rows, under the same Newton loop as on one machine."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp
from distributed import Future

from ..._core import Team
from ..._inputs.matrices import as_matrix
from ..._inputs.targets import class_factors, encode
from ..._kernels.blocks import KernelSpec
from ..._solvers.newton.continuation import Certify
from ..._solvers.result import Point, Result
from ..._solvers.stopping import StoppingRule
from ..._types import Floats, Indices
from ..kernel.nystrom import LandmarkProblem, choose_basis, pool_size
from ..linear import LinearProblem
from ..problem import Settings, weight_unit
from ..sparsity import SparseProblem
from . import worker
from .examples import Examples, Keys
from .link import FAN_IN, Link
from .rows import ClusterRows, ClusterSampler
from .worker import WorkerLostError

MAX_LOST_WORKERS = 5  # in one stage of a fit; more would suggest that the fit itself is killing them
Value = TypeVar("Value")


def surviving(attempt: Callable[[bool], Value]) -> Value:
    """Calls `attempt(False)`, and `attempt(True)` after each loss of a worker."""
    for losses in range(MAX_LOST_WORKERS):
        try:
            return attempt(losses > 0)
        except WorkerLostError:
            continue
    return attempt(True)


class ClusterProblem(LinearProblem):
    """After a worker's loss, all per-row state is rebuilt from the coefficients at the start of the latest step. The
    solver's own state is not read then, since the loss may have left it half updated."""

    reopen: Callable[[], object]
    sampler: ClusterSampler

    def _sampler(self) -> ClusterSampler:
        return self.sampler

    def _continue(self, certify: Certify, C: float, T: float, start: Point | None, rule: StoppingRule) -> Result:
        def save_point() -> None:
            nonlocal start
            assert self.newton is not None
            start = Point(self.newton.coefficients, C, T, self.newton.tau)

        def attempt(again: bool) -> Result:
            if again:
                self.reopen()
                self.newton = None
            return super(ClusterProblem, self)._continue(certify, C, T, start, rule)

        assert isinstance(self.rows, ClusterRows)
        self.rows.before_step = save_point
        return surviving(attempt)


class SparseClusterProblem(ClusterProblem, SparseProblem):
    """The same, under a sparsity penalty."""


class ClusterData:
    """Loads the partitions, learns their classes and weights, and poses problems on them."""

    def __init__(self, link: Link, class_weight: Any, team: Team) -> None:
        self.link, self.team = link, team
        shapes = link.open()
        self.offsets = dict(enumerate(np.cumsum([0, *(rows for rows, _ in shapes)]).tolist()))
        self.count = max(self.offsets.values())
        if self.count == 0:
            raise ValueError("X has no rows.")
        classes, totals, sparse = zip(*self._each("class_totals"), strict=True)
        if len(set(sparse)) > 1 or len({width for rows, width in shapes if rows}) > 1:
            raise ValueError("The partitions of X must all have one width, and be all dense or all sparse.")
        self.sparse, self.features = sparse[0], next(width for rows, width in shapes if rows)
        self.classes, codes = encode(np.concatenate(classes))
        sample_totals = np.bincount(codes, np.concatenate(totals))
        factors = class_factors(self.classes, sample_totals, class_weight)
        self.active, self.class_weights = factors > 0, factors * sample_totals
        self.weight_unit = weight_unit(self.class_weights.sum() / self.count)
        self.class_factors, self.factors = factors, factors / self.weight_unit
        self.hold_out(None)
        self.has_weight = np.flatnonzero([rows for rows, _ in shapes])[self.weights > 0]  # these partitions

    def hold_out(self, held_out: tuple[int, Keys] | None) -> None:
        """Weighs the rows, for the problems posed from now on. See `Partition.weigh`."""
        self.held_out = held_out
        totals = self._each("weigh", self.classes, self.factors, held_out)
        self.weights, self.counts = np.array(totals).T  # of each partition

    def reopen(self) -> None:
        self.link.open()
        self.hold_out(self.held_out)

    def stage(self, attempt: Callable[[], Value]) -> Value:
        """Calls `attempt`, and again on reloaded rows after each loss of a worker."""

        def reopened(again: bool) -> Value:
            if again:
                self.reopen()
            return attempt()

        return surviving(reopened)

    def on_partitions(self, seed: int, function: Callable[[Examples], Any]) -> list[Future]:
        """A task for each partition that has weight."""
        task = functools.partial(worker.on_examples, function, seed=seed, classes=self.classes, factors=self.factors)
        link = self.link
        return [link.client.submit(task, link.inputs[k], self.offsets[k], pure=False) for k in self.has_weight]

    def sample(self, seed: int, size: int, select: Callable[[Examples], Examples] | None = None) -> Examples:
        """The `size` examples with the smallest keys, among those that `select` keeps of each partition."""

        def attempt() -> Examples:
            level, feeding = self.on_partitions(seed, functools.partial(worker.sample_of, size, select)), []
            while len(level) > 1:
                feeding += level
                groups = [level[first : first + FAN_IN] for first in range(0, len(level), FAN_IN)]
                level = [self.link.client.submit(worker.sample_of, size, None, *group, pure=False) for group in groups]
            return Examples.joined(self.link.results(level, feeding))

        return self.stage(attempt)

    def _each(self, method: str, *arguments: Any, placed: bool = False) -> list[Any]:
        return self.link.by_partition(worker.each, method, self.offsets if placed else None, *arguments)

    def _problem(
        self, settings: Settings, open_rows: Callable[[], object], shift: Floats, squares: Floats
    ) -> ClusterProblem:
        def reopen() -> None:
            self.reopen()
            open_rows()

        kind = SparseClusterProblem if settings.l1_ratio > 0 else ClusterProblem
        problem = kind(ClusterRows(self.link, settings, self.team), shift, squares, settings)
        problem.reopen, problem.sampler = reopen, ClusterSampler(self.link, self.offsets)
        return problem

    def linear(self, settings: Settings) -> ClusterProblem:
        shift = np.zeros(self.features)
        if settings.intercept and not (self.sparse and (self.weights == 0).any()):
            centres = np.array([centre for centre in self._each("centre") if centre is not None])
            shift = np.average(centres, axis=0, weights=self.weights[self.weights > 0])
            shift *= centres.all(axis=0) | (not self.sparse)  # a sparse column must be stored in every row
        open_rows = functools.partial(self._each, "linear_rows", settings, shift)
        return self._problem(settings, open_rows, shift, np.sum(open_rows(), axis=0))

    def entry_moments(self) -> tuple[float, float]:
        """The mean and variance of all entries of X."""
        means, variances = np.array(self._each("moments")).T
        mean = np.average(means, weights=self.counts)
        return mean, np.average(variances + (means - mean) ** 2, weights=self.counts)

    def nystrom(
        self, settings: Settings, spec: KernelSpec, components: int, cache_size: float | None, deadline: float
    ) -> tuple[LandmarkProblem, Indices]:
        """The problem, and the global indices of the pool of rows that its coefficients refer to."""
        size = pool_size(components, self.count)
        keys, rows = map(
            np.concatenate, zip(*self._each("smallest_keys", settings.seed, size, placed=True), strict=True)
        )
        pool = np.sort(rows[np.argsort(keys)[:size]])
        pieces = self._each("take", pool, placed=True)
        X = as_matrix(sp.vstack(pieces) if self.sparse else np.vstack(pieces))
        blocks = spec.between(X, X, self.team)
        every, count = np.arange(len(pool)), self.count // len(self.link.holders) + 1  # a worker's rows
        basis = choose_basis(blocks, every, components, settings.intercept, settings.seed, deadline, count)
        open_rows = functools.partial(self.link.by_partition, worker.open_kernel_rows, settings, basis, cache_size)
        open_rows()
        linear = self._problem(settings, open_rows, basis.mean, basis.variance * self.weights.sum())
        return LandmarkProblem(linear, blocks, basis.landmarks, cut_short=basis.cut_short), pool
