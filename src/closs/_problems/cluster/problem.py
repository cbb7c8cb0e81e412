"""The linear problem on a cluster's rows, under the same Newton loop as on one machine."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from ..._core import Team
from ..._estimators.base import BaseMCL
from ..._estimators.kernel import KernelMCL
from ..._solvers.continuation import Certify
from ..._solvers.result import Point, Result
from ..._solvers.stopping import StoppingRule
from ..._types import Floats, Indices
from ..kernel.nystrom import LandmarkProblem, choose_basis, pool_size
from ..linear import LinearProblem
from ..matrices import as_matrix
from ..problem import Settings
from ..targets import class_factors, encode
from . import worker
from .link import Link, WorkerLostError

MOST_LOSSES = 5  # of workers in one stage of a fit; more suggests that the fit itself is killing them
Value = TypeVar("Value")


def surviving(attempt: Callable[[bool], Value]) -> Value:
    """Calls `attempt(False)`, and `attempt(True)` after each loss of a worker."""
    for losses in range(MOST_LOSSES):
        try:
            return attempt(losses > 0)
        except WorkerLostError:
            continue
    return attempt(True)


class ClusterRows:
    """The interface of `Rows`, for all partitions: each of its sums is the sum of theirs."""

    multipliers = None  # they stay on the workers

    def __init__(self, link: Link, settings: Settings, team: Team) -> None:
        self.link, self.team = link, team
        self.loss, self.margin, self.intercept = settings.loss, settings.margin, settings.intercept
        parts = link.by_partition(worker.describe_rows)
        self.shape, self.order = parts[0]["shape"], parts[0]["order"]
        self.count = sum(part["count"] for part in parts)
        self.total_weight = sum(part["total_weight"] for part in parts)
        self.class_weights = np.sum([part["class_weights"] for part in parts], axis=0)
        self.row_entries = sum(part["row_entries"] * part["count"] for part in parts) / self.count
        self.allows_single = all(part["allows_single"] for part in parts)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self.link.total, method)

    def hessian_blocks(self, importance: Floats, scale: float, seed: int, single: bool, pairs: bool, spare: Any) -> Any:
        return self.link.total("hessian_blocks", importance, scale, seed, single, pairs)


class ClusterProblem(LinearProblem):
    """After a worker's loss, all per-row state is rebuilt from the best weights so far."""

    reopen: Callable[[], object]

    def _continue(self, certify: Certify, C: float, T: float, start: Point | None, rule: StoppingRule) -> Result:
        def attempt(again: bool) -> Result:
            nonlocal start
            if again:
                self.reopen()
                if self.newton is not None:
                    start = Point(self.newton[0].coefficients, C, T, self.newton[0].tau)
                self.newton = None
            return LinearProblem._continue(self, certify, C, T, start, rule)

        return surviving(attempt)


class Survey:
    """Learns what the rows hold, and poses the estimator's problem on them."""

    def __init__(self, link: Link, model: BaseMCL, team: Team) -> None:
        self.link, self.model, self.team = link, model, team
        shapes = link.open()
        counts = [rows for rows, _ in shapes]
        self.offsets = dict(enumerate(np.cumsum([0, *counts]).tolist()))
        if sum(counts) == 0:
            raise ValueError("X has no rows.")
        classes, totals, sparse = zip(*self._each("census"), strict=True)
        if len(set(sparse)) > 1 or len({width for rows, width in shapes if rows}) > 1:
            raise ValueError("The partitions of X must all have one width, and be all dense or all sparse.")
        self.sparse = sparse[0]
        model.n_features_in_ = next(width for rows, width in shapes if rows)
        model.classes_, codes = encode(np.concatenate(classes))
        self.factors = class_factors(model.classes_, np.bincount(codes, np.concatenate(totals)), model.class_weight)
        model._active = self.factors > 0
        self.settings = model._settings(model._active)
        self.weights, self.counts = np.array(self._each("weigh", model.classes_, self.factors)).T

    def _each(self, method: str, *arguments: Any, placed: bool = False) -> list[Any]:
        return self.link.by_partition(worker.each, method, self.offsets if placed else None, *arguments)

    def _problem(self, open_rows: Callable[[], Any], shift: Floats, squares: Floats) -> ClusterProblem:
        def reopen() -> None:
            self.link.open()
            self._each("weigh", self.model.classes_, self.factors)
            open_rows()

        problem = ClusterProblem(ClusterRows(self.link, self.settings, self.team), shift, squares, self.settings)
        problem.reopen = reopen
        return problem

    def linear(self) -> ClusterProblem:
        shift = np.zeros(self.model.n_features_in_)
        if self.settings.intercept and not (self.sparse and (self.weights == 0).any()):
            centres = np.array([centre for centre in self._each("centre") if centre is not None])
            shift = np.average(centres, axis=0, weights=self.weights[self.weights > 0])
            shift *= centres.all(axis=0) | (not self.sparse)  # a sparse column must be stored in every row
        open_rows = functools.partial(self._each, "linear_rows", self.settings, shift)
        return self._problem(open_rows, shift, np.sum(open_rows(), axis=0))

    def kernel(self, model: KernelMCL) -> tuple[LandmarkProblem, Indices]:
        """The problem, and the global indices of the pool of rows that its states refer to."""
        assert model.n_components is not None
        mean, variance, settings = 0.0, 1.0, self.settings
        if model._needs_moments():
            means, variances = np.array(self._each("moments")).T
            mean = np.average(means, weights=self.counts)
            variance = np.average(variances + (means - mean) ** 2, weights=self.counts)
        size = pool_size(model.n_components, max(self.offsets.values()))
        keys, rows = map(
            np.concatenate, zip(*self._each("smallest_keys", settings.seed, size, placed=True), strict=True)
        )
        pool = np.sort(rows[np.argsort(keys)[:size]])
        pieces = self._each("take", pool, placed=True)
        X = as_matrix(sp.vstack(pieces) if self.sparse else np.vstack(pieces))
        blocks = model._spec(mean, variance).between(X, X, self.team)
        basis = choose_basis(blocks, np.arange(len(pool)), model.n_components, settings.intercept, settings.seed)
        open_rows = functools.partial(
            self.link.by_partition, worker.open_kernel_rows, settings, basis, model.cache_size
        )
        open_rows()
        linear = self._problem(open_rows, basis.mean, basis.variance * self.weights.sum())
        return LandmarkProblem(linear, blocks, basis.landmarks), pool
