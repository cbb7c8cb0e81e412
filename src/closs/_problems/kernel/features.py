"""Rows as Nystrom features (Williams and Seeger 2001), stored or computed on demand."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ... import _core
from ..._core import Design, Matrix, Rows, Team
from ..._inputs.matrices import row_count
from ..._kernels.blocks import KernelSpec
from ..._kernels.factor import Landmarks
from ..._system import memory
from ..._types import Floats, Indices, MatrixLike
from ..problem import Settings

Compute = Callable[[Indices, Floats], None]  # writes the rows with these indices


@dataclass
class Basis:
    """All that is needed to turn any rows into features."""

    spec: KernelSpec
    vectors: MatrixLike  # the landmarks' own rows; None for a precomputed kernel
    landmarks: Landmarks
    mean: Floats  # of each feature
    variance: Floats
    cut_short: bool = False  # whether time ran out before all landmarks were chosen


class _Computed(NamedTuple):
    """A matrix for the core, whose rows are made on demand and from any thread."""

    shape: tuple[int, int]
    compute: Compute


class _Values:
    """K(X[used], landmarks), with the first `count` rows stored. None stands for all the rows."""

    def __init__(self, basis: Basis, X: MatrixLike, used: Indices | None, count: int, team: Team) -> None:
        precomputed, self.used = basis.vectors is None, used
        self.blocks = basis.spec.between(X, X if precomputed else basis.vectors, team)
        self.columns = basis.landmarks.rows if precomputed else np.arange(len(basis.mean))
        self.stored = self.blocks.values(self._in_x(np.arange(count)), self.columns)

    def _in_x(self, rows: Indices) -> Indices:
        return rows if self.used is None else self.used[rows]

    def __call__(self, rows: Indices, out: Floats) -> None:
        known = np.searchsorted(rows, len(self.stored))  # the core asks for rows in rising order
        for line, row in zip(out, rows[:known].tolist(), strict=False):  # out is strided, so `take` would copy twice
            line[...] = self.stored[row]
        if known < len(rows):
            self.blocks.serial().fill(self._in_x(rows[known:]), self.columns, out[known:])


class FeatureRows(Rows):
    """Rows whose design is their features. The model that the user gets has kernel values in their place, with larger
    coefficients that cancel, so `rounding` is that model's."""

    def __init__(
        self, design: Design, norms: Floats, basis: Basis, labels: Indices, weights: Floats, settings: Settings
    ) -> None:
        super().__init__(design, labels, weights, settings.loss, settings.margin)
        self.landmarks, self.size, self.norms = basis.landmarks, len(basis.mean), norms

    def _for_design(self, coefficients: Floats) -> Floats:
        return coefficients

    def rounding(self, coefficients: Floats, temperature: float) -> float:
        scores = self.design.product(self._for_design(coefficients))

        def loss() -> float:
            values = _core.loss_formula(self.team, "value", self.loss, scores, self.labels, temperature, self.margin)
            return float(self.weights @ values)

        # Every loss rises with the scores of the wrong classes, and a violation has the errors of two scores.
        own = np.arange(self.count), self.labels
        plain, own_scores = loss(), scores[own]
        scores += 2 * self.landmarks.score_rounding(coefficients[:, : self.size]).max() * self.norms[:, None]
        scores[own] = own_scores
        return max(loss() - plain, 0)


class ValueRows(FeatureRows):
    """Rows whose design is their kernel values, stored or computed on demand. The coefficients are whitened instead of
    the rows, as in Falkon (Rudi, Carratino and Rosasco 2017), so a pass costs n k and not n k^2. Only the rows that are
    sampled for the Hessian's blocks become features."""

    allows_single = False  # the values nearly cancel in a feature
    block_term_cost = 3.0  # with the row's whitening

    def __init__(
        self, values: _Values, norms: Floats, basis: Basis, labels: Indices, weights: Floats, settings: Settings
    ) -> None:
        def design(source: Floats | _Computed, shift: Floats) -> Design:
            return Design(Matrix(source), values.blocks.team, settings.classes, shift, settings.intercept)

        def features(rows: Indices, out: Floats) -> None:
            values(rows, out)
            _core.solve_rows(Team(1), basis.landmarks.root, out)

        shape = len(labels), len(basis.mean)
        source = values.stored if values.stored.shape == shape else _Computed(shape, values)
        super().__init__(design(source, basis.landmarks.root @ basis.mean), norms, basis, labels, weights, settings)
        self.blocks_design = design(_Computed(shape, features), basis.mean)
        self.mean_squares = np.append(basis.variance, np.ones(int(settings.intercept)))
        self.class_curvatures = np.zeros(settings.classes)

    def _for_design(self, coefficients: Floats) -> Floats:
        return np.hstack([self.landmarks.coefficients(coefficients[:, : self.size]), coefficients[:, self.size :]])

    def _from_design(self, sums: Floats) -> Floats:
        return np.hstack([self.landmarks.whiten(sums[:, : self.size]), sums[:, self.size :]])

    def prepare(self, units: Floats | None) -> None:
        super().prepare(None)

    def measure(self, coefficients: Floats, temperature: float) -> float:
        return super().measure(self._for_design(coefficients), temperature)

    def line(self, direction: Floats | None, step_size: float, temperature: float, tau: float) -> Floats:
        return super().line(None if direction is None else self._for_design(direction), step_size, temperature, tau)

    def evaluate(self, settings: Mapping[str, object]) -> tuple[Floats, Floats]:
        gradient, totals = super().evaluate(settings)
        self.class_curvatures = totals[-self.classes :]
        return self._from_design(gradient), totals

    def hessian_diagonal(self) -> Floats:
        """An estimate, as if a row's curvature did not depend on its features."""
        return np.outer(self.class_curvatures, self.mean_squares)

    def hessian_product(self, vector: Floats) -> Floats:
        return self._from_design(super().hessian_product(self._for_design(vector)))

    def dual_terms(self, multipliers: Floats | None, keep: Floats | None, temperature: float) -> tuple[float, Floats]:
        dual_loss, gradient = super().dual_terms(multipliers, keep, temperature)
        return dual_loss, self._from_design(gradient)


def _norms(basis: Basis, X: MatrixLike, used: Indices | None, team: Team) -> Floats:
    """sqrt(K(x, x)) for each row, or one estimate for all. A callable's diagonal is costly, and pivoting makes
    landmarks of the largest rows."""
    if callable(basis.spec.kernel) or basis.spec.decays:
        return np.asarray(basis.landmarks.norms.max(keepdims=True))
    return np.sqrt(np.abs(basis.spec.between(X, X, team).diagonal(np.arange(row_count(X)) if used is None else used)))


def nystrom_rows(
    X: MatrixLike, labels: Indices, weights: Floats, settings: Settings, team: Team, basis: Basis, cap: float,
    used: Indices | None = None, *, whiten: bool = True,
) -> FeatureRows:  # fmt: skip
    """The rows `used` of X, or else all of them, with their labels and weights. X is read in place.

    If `whiten`, it stores the features if they fit in `cap` bytes. Otherwise it stores as many rows of values as do.
    """
    if used is not None:
        labels, weights = labels[used], weights[used]
    count, row_bytes, norms = len(labels), 8 * len(basis.mean), _norms(basis, X, used, team)
    if whiten and count * row_bytes <= cap:
        features = _Values(basis, X, used, count, team).stored
        _core.solve_rows(team, basis.landmarks.root, features)
        design = Design(Matrix(features), team, settings.classes, basis.mean, settings.intercept)
        return FeatureRows(design, norms, basis, labels, weights, settings)
    if settings.solver == "dual":
        raise memory.TooLargeError(
            f"solver='dual' needs all Nystrom features in memory, {count * row_bytes / 1e6:,.1f} MB, but cache_size "
            f"and the free memory allow {cap / 1e6:,.1f} MB. Raise cache_size, or use solver='auto'."
        )
    values = _Values(basis, X, used, int(min(cap / row_bytes, count)), team)
    return ValueRows(values, norms, basis, labels, weights, settings)
