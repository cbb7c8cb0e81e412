"""The kernel problem restricted to landmarks, which is a linear problem in their features."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..._core import Design, Matrix, Rows, Team
from ..._solvers.continuation import Certify
from ..._solvers.result import Point, Result
from ..._solvers.stopping import StoppingRule
from ..._system import memory
from ..._types import Floats, Indices, Table
from ..linear import LinearProblem, local_rows
from ..problem import Settings
from .blocks import KernelBlocks, KernelSpec
from .checks import checked_diagonal
from .factor import Landmarks, pivoted_cholesky

POOL_FACTOR = 4  # landmarks are picked from a random sample this many times their number
PIECE_VALUES = 2**20  # kernel values made at once, when features are stored


@dataclass
class Basis:
    """All that is needed to turn any rows into features."""

    spec: KernelSpec
    vectors: Table  # the landmarks' own rows
    landmarks: Landmarks
    mean: Floats  # of each feature
    variance: Floats


def pool_size(components: int, rows: int) -> int:
    size = min(POOL_FACTOR * components, rows)
    memory.require(16 * size * min(components, rows), f"n_components={components}", "Lower n_components.")
    return size


def pool_keys(counts: Floats, offset: int, seed: int, size: int) -> tuple[Floats, Indices]:
    """The `size` smallest random keys and their rows, which are a sample without replacement weighted by `counts`.

    A row's key depends only on its place, `offset` being the first's, so partitions of the rows give the same sample.
    """
    rows = np.flatnonzero(counts)
    keys = (
        -np.log1p(-np.random.Generator(np.random.PCG64(seed).advance(offset)).random(len(counts))[rows]) / counts[rows]
    )
    chosen = np.sort(np.argpartition(keys, size)[:size]) if size < len(rows) else slice(None)
    return keys[chosen], rows[chosen]


def choose_basis(blocks: KernelBlocks, pool: Indices, components: int, intercept: bool, seed: int) -> Basis:
    diagonal = checked_diagonal(blocks, pool, seed)
    factor = pivoted_cholesky(blocks, pool, diagonal, min(components, len(pool)), seed, components < len(pool))
    landmarks = Landmarks(pool, factor)
    mean = factor.columns.mean(axis=0) * intercept
    variance = np.einsum("ij,ij->j", factor.columns, factor.columns) / len(pool) - mean**2
    vectors = blocks.left[landmarks.rows] if blocks.spec.kernel != "precomputed" else None
    return Basis(blocks.spec, vectors, landmarks, mean, np.maximum(variance, 0))


class _Computed(NamedTuple):
    """A matrix for the core, whose rows are made on demand and from any thread."""

    shape: tuple[int, int]
    compute: Callable[[Indices, Floats], None]


class _Values:
    """K(X[rows], landmarks), with the first rows stored."""

    def __init__(self, basis: Basis, X: Table, team: Team) -> None:
        precomputed = basis.vectors is None
        self.blocks = basis.spec.between(X, X if precomputed else basis.vectors, team)
        self.columns = basis.landmarks.rows if precomputed else np.arange(len(basis.mean))
        self.stored = np.empty((0, len(self.columns)))

    def store(self, count: int, transform: Callable[[Floats], Floats] = np.asarray) -> Floats:
        stored = np.empty((count, len(self.columns)))
        piece = max(PIECE_VALUES // len(self.columns), 1)
        for first in range(0, count, piece):
            rows = np.arange(first, min(first + piece, count))
            stored[first : first + piece] = transform(self.blocks.values(rows, self.columns))
        return stored

    def __call__(self, rows: Indices, out: Floats) -> None:
        known = np.searchsorted(rows, len(self.stored))  # the core asks for rows in rising order
        for line, row in zip(out, rows[:known].tolist(), strict=False):  # out is strided, so `take` would copy twice
            line[...] = self.stored[row]
        if known < len(rows):
            self.blocks.serial().fill(rows[known:], self.columns, out[known:])


class StreamedRows(Rows):
    """Rows whose features do not fit under the cap. The weights are whitened instead, so that a pass costs one kernel
    product. Only the rows sampled for curvature are whitened themselves."""

    def __init__(
        self, values: _Values, basis: Basis, labels: Indices, weights: Floats, settings: Settings, team: Team
    ) -> None:
        self.landmarks, self.size = basis.landmarks, len(basis.mean)

        def design(make: Callable[[Indices, Floats], None], shift: Floats) -> Design:
            return Design(
                Matrix(_Computed((len(labels), self.size), make)), team, settings.classes, shift, settings.intercept
            )

        def features(rows: Indices, out: Floats) -> None:
            values(rows, out)
            out[...] = basis.landmarks.whiten(out)

        super().__init__(
            design(values, basis.landmarks.root @ basis.mean), labels, weights, settings.loss, settings.margin
        )
        self.curvature_design = design(features, basis.mean)

    def _mapped(self, weights: Floats, transform: Callable[[Floats], Floats]) -> Floats:
        return np.hstack([transform(weights[:, : self.size]), weights[:, self.size :]])

    def prepare(self, units: Floats | None) -> None:
        super().prepare(None)

    def measure(self, weights: Floats, temperature: float) -> float:
        return super().measure(self._mapped(weights, self.landmarks.coefficients), temperature)

    def rounding(self, weights: Floats, temperature: float) -> float:
        return super().rounding(self._mapped(weights, self.landmarks.coefficients), temperature)

    def line(self, direction: Floats | None, step_size: float, temperature: float, tau: float) -> Floats:
        direction = None if direction is None else self._mapped(direction, self.landmarks.coefficients)
        return super().line(direction, step_size, temperature, tau)

    def evaluate(self, settings: Mapping[str, object]) -> tuple[Floats, Floats]:
        gradient, totals = super().evaluate(settings)
        return self._mapped(gradient, self.landmarks.whiten), totals

    def hessian_product(self, vector: Floats) -> Floats:
        product = super().hessian_product(self._mapped(vector, self.landmarks.coefficients))
        return self._mapped(product, self.landmarks.whiten)

    def dual_terms(self, multipliers: Floats | None, keep: Floats | None, temperature: float) -> tuple[float, Any]:
        payoff, gradient = super().dual_terms(multipliers, keep, temperature)
        return payoff, self._mapped(gradient, self.landmarks.whiten)


def nystrom_rows(
    X: Table, labels: Indices, weights: Floats, settings: Settings, team: Team, basis: Basis, cap: float
) -> Rows:
    values, row_bytes = _Values(basis, X, team), 8 * len(basis.mean)
    if len(labels) * row_bytes <= cap:
        return local_rows(
            values.store(len(labels), basis.landmarks.whiten), labels, weights, settings, team, basis.mean
        )
    if settings.solver == "dual":
        raise memory.TooLargeError(
            f"solver='dual' needs all Nystrom features in memory, {len(labels) * row_bytes / 1e6:,.1f} MB, but "
            f"cache_size allows {cap / 1e6:,.1f} MB. Raise cache_size, or use solver='auto'."
        )
    values.stored = values.store(int(cap // row_bytes))
    return StreamedRows(values, basis, labels, weights, settings, team)


class LandmarkProblem:
    """A linear problem in the features of some landmarks, whose states have a coefficient for each row of `blocks`."""

    def __init__(self, linear: LinearProblem, blocks: KernelBlocks, landmarks: Landmarks) -> None:
        self.linear, self.blocks, self.landmarks = linear, blocks, landmarks
        self.settings = linear.settings
        self.count: int = blocks.left.shape[0]

    def solve(
        self, C: float, temperature: float, start: Point | None, rule: StoppingRule, certify: Certify | None = None
    ) -> Result:
        start = start and replace(start, coefficients=self._projected(start.coefficients))
        result = self.linear.solve(C, temperature, start, rule, certify)
        return replace(result, point=self._expanded(result.point))

    def _expanded(self, state: Point) -> Point:
        size = len(self.landmarks.rows)
        weights = np.zeros((len(state.coefficients), self.count + state.coefficients.shape[1] - size))
        weights[:, self.landmarks.rows] = self.landmarks.coefficients(state.coefficients[:, :size])
        weights[:, self.count :] = state.coefficients[:, size:]
        return replace(state, coefficients=weights)

    def _projected(self, weights: Floats) -> Floats:
        """The nearest model that the landmarks span."""
        support = np.flatnonzero(weights[:, : self.count].any(axis=0))
        scores = np.zeros((len(weights), len(self.landmarks.rows)))
        if np.isin(support, self.landmarks.rows).all():  # exactly, without squaring the condition number
            return np.hstack([weights[:, self.landmarks.rows] @ self.landmarks.root, weights[:, self.count :]])
        self.blocks.add_scores(support, weights[:, support].T, self.landmarks.rows, scores)
        return np.hstack([self.landmarks.whiten(scores), weights[:, self.count :]])
