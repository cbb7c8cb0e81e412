"""Randomly pivoted Cholesky factors of a kernel matrix (Chen, Epperly, Tropp and Webber 2022)."""

import math
import time
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from .. import _core
from .._types import Floats, Indices
from .blocks import EPSILON, KernelBlocks

# Candidates drawn at once. Matrix products want many, but they repeat each other until the rank is about their number.
FEWEST_CANDIDATES, MAX_CANDIDATES = 48, 128
KEPT_SHARE = 0.5  # a selective factor keeps this share of the candidates
ROUNDING_FLOOR = 1e-13  # a residual under this share of its diagonal entry is mostly the rounding of the elimination
NOISE_MARGIN = 16  # a residual must also be this many times the error of the kernel's values
ROUNDING_MARGIN = 4  # times the typical rounding of a sum, as an allowance for it
FIRST_CAPACITY = 512  # columns; it doubles from there


class Factor(NamedTuple):
    """K = columns columns' + E, with E positive semidefinite. `columns[pivots]` is lower triangular."""

    columns: Floats
    pivots: Indices
    residual: Floats  # the diagonal of E


def _weakest_share(noise: float) -> float:
    """The least share of the largest residual that a pivot may have, if `noise` is the share that is uncertain.

    A small pivot magnifies errors by the inverse of its share, so pivoting turns greedy as the noise comes near. The
    power was chosen on smooth kernels that had been rounded to five decimals.
    """
    return min(max(noise**0.25, 1e-3), 0.7)


class PivotedCholesky:
    """A factor of K(rows, rows) that grows a block of columns at a time.

    Each pivot is drawn with a chance in proportion to its residual, the part of its diagonal entry that the factor has
    not explained. Rejection sampling thins a block of candidates to that same law (Epperly, Tropp and Webber 2024).

    A `selective` factor keeps instead the candidates that remove most of the residual's trace. That costs twice as
    much, and shuns the outliers that large residuals favour.
    """

    def __init__(
        self, blocks: KernelBlocks, rows: Indices, diagonal: Floats, seed: int, *, selective: bool = False
    ) -> None:
        self.blocks, self.rows, self.selective = blocks, rows, selective
        self.rng = np.random.default_rng(seed)
        self.pivots: Indices = np.empty(0, np.int64)
        self._padded_residual = np.zeros(_core.row_stride(len(rows)))
        self._transposed = np.empty((0, len(self._padded_residual)))  # the columns, and room for more
        self.residual = self._padded_residual[: len(rows)]
        self.residual[:] = diagonal
        self._rank_bound = blocks.rank_bound()
        rounding = max(ROUNDING_FLOOR, NOISE_MARGIN * blocks.rounding())
        self._floor = np.maximum(rounding * diagonal, NOISE_MARGIN * blocks.noise)

    @property
    def rank(self) -> int:
        return len(self.pivots)

    @property
    def exhausted(self) -> bool:
        """Whether only rounding is left."""
        return self.rank >= self._rank_bound or not (self.residual > self._floor).any()

    @property
    def transposed(self) -> Floats:
        """The factor's columns, as rows."""
        return self._transposed[: self.rank, : len(self.rows)]

    def extend(
        self, rank: int, importance: Floats | None = None, target: float = 0.0, deadline: float = math.inf
    ) -> None:
        """Adds columns up to `rank`, or until only rounding is left.

        `importance` weighs each row's chance. Once there is a column, it also stops when the residuals' weighted sum
        is at most `target`, or at `deadline`, by time.perf_counter.
        """
        while self.add_block(rank, importance):
            left = self.residual.sum() if importance is None else importance @ self.residual
            if self.rank and (left <= target or time.perf_counter() >= deadline):
                return

    def add_block(self, rank: int, importance: Floats | None = None) -> bool:
        """Tries one block of candidates. Returns False if there are none, or if `rank` has been reached."""
        rank = min(rank, self._rank_bound)
        if self.rank >= rank:
            return False
        eligible = self.residual > self._floor
        chances = self.residual * (eligible if importance is None else eligible & (importance > 0))
        largest = chances.argmax()
        if chances[largest] == 0:
            return False
        weakest = chances[largest] * _weakest_share(self._floor[largest] / chances[largest])
        chances[chances < weakest] = 0
        if importance is not None:
            chances *= importance
        propose = self._most_explaining if self.selective else self._accepted
        chosen, lower = propose(chances, weakest / 2, rank)
        new = self._transposed[self.rank : self.rank + len(chosen)]
        _core.solve_columns(self.blocks.team, lower, new, self._padded_residual)
        new[:, self.pivots], new[:, chosen], self.residual[chosen] = 0, lower.T, 0
        self.pivots = np.append(self.pivots, chosen)
        return True

    def factor(self) -> Factor:
        if self.rank == 0:  # a kernel of zeros: one idle column keeps the shapes ordinary
            return Factor(np.zeros((len(self.rows), 1)), np.zeros(1, np.int64), self.residual.copy())
        return Factor(_core.transposed_copy(self.blocks.team, self.transposed), self.pivots, self.residual.copy())

    def landmarks(self) -> "Landmarks":
        """The pivots as a basis, without a copy of the whole factor."""
        if self.rank == 0:
            return Landmarks(self.rows, self.factor())
        corner = Factor(self.transposed.T[self.pivots], np.arange(self.rank), np.zeros(self.rank))
        return Landmarks(self.rows[self.pivots], corner, self.blocks.rounding())

    # Each of the next two draws candidates and chooses among them. It leaves the chosen rows of the residual matrix E
    # after the factor's columns, and returns the choice and the Cholesky factor of its block of E.

    def _accepted(self, chances: Floats, weakest: float, rank: int) -> tuple[Indices, Floats]:
        count = min(max(self.rank, FEWEST_CANDIDATES), MAX_CANDIDATES)
        drawn = self.rng.choice(len(chances), count, p=chances / chances.sum())
        rows, known = self.rows[drawn], self.transposed[:, drawn]
        corner = self.blocks.values(rows, rows) - known.T @ known
        # A candidate is accepted with chance (its residual at its turn) / (its residual when drawn).
        thresholds = np.maximum(self.rng.random(count) * corner.diagonal(), weakest)
        chosen, lower = self._eliminate(drawn, corner, None, thresholds, rank - self.rank)
        self._residual_rows(drawn[chosen], self._room(len(chosen), rank))
        return drawn[chosen], lower

    def _most_explaining(self, chances: Floats, weakest: float, rank: int) -> tuple[Indices, Floats]:
        wanted = min(int(KEPT_SHARE * MAX_CANDIDATES), rank - self.rank)
        count = min(max(int(wanted / KEPT_SHARE), FEWEST_CANDIDATES), int(np.count_nonzero(chances)))
        drawn = self.rng.choice(len(chances), count, replace=False, p=chances / chances.sum())
        rest = np.empty((count, len(self._padded_residual)))
        self._residual_rows(drawn, rest)
        overlap = _core.row_gram(self.blocks.team, rest)
        chosen, lower = self._eliminate(drawn, rest[:, drawn], overlap, np.full(count, weakest), wanted)
        np.take(rest, chosen, axis=0, out=self._room(len(chosen), rank), mode="clip")  # "raise" would copy twice
        return drawn[chosen], lower

    def _eliminate(
        self, drawn: Indices, corner: Floats, overlap: Floats | None, thresholds: Floats, most: int
    ) -> tuple[Indices, Floats]:
        chosen, lower = _core.eliminate_candidates(corner, overlap, np.maximum(thresholds, self._floor[drawn]), most)
        if len(chosen) == 0:  # the running residuals overstated these, so they must not be drawn again
            self._floor[drawn] = np.inf
        return chosen, lower

    def _residual_rows(self, chosen: Indices, out: Floats) -> None:
        self.blocks.fill(self.rows[chosen], self.rows, out)
        out[:, len(self.rows) :] = 0
        known = np.ascontiguousarray(self.transposed[:, chosen].T)
        _core.subtract_product(self.blocks.team, known, self._transposed[: self.rank], out)

    def _room(self, count: int, rank: int) -> Floats:
        """The place for `count` more columns."""
        needed = self.rank + count
        if needed > len(self._transposed):
            capacity = min(max(2 * needed, FIRST_CAPACITY), rank, len(self.rows))
            old, self._transposed = self._transposed, _core.aligned_empty((capacity, len(self._padded_residual)))
            self._transposed[: self.rank] = old[: self.rank]
        return self._transposed[self.rank : needed]


class Landmarks:
    """Some training rows as a basis, with K(landmarks, landmarks) = root root'.

    In the features K(x, landmarks) root^-T, the kernel's penalty is the plain sum of squares.
    """

    def __init__(self, rows: Indices, factor: Factor, value_rounding: float = EPSILON) -> None:
        self.rows = rows[factor.pivots]
        self.root = np.ascontiguousarray(factor.columns[factor.pivots])
        if self.root[0, 0] == 0:  # a kernel of zeros
            self.root[0, 0] = 1
        # That of a kernel value, as `KernelBlocks.rounding` gives it, and that of the factor's own sums.
        self.value_rounding = value_rounding + EPSILON * math.sqrt(len(self.rows))
        self.norms = np.sqrt(np.einsum("ij,ij->i", self.root, self.root))  # sqrt(K(z, z))

    def whiten(self, values: Floats) -> Floats:
        """Features from kernel values, each a row; likewise any sum of such rows."""
        return solve_triangular(self.root, values.T, lower=True, check_finite=False).T

    def coefficients(self, feature_coefficients: Floats) -> Floats:
        """The landmarks' coefficients in the same model as these coefficients of the features."""
        return solve_triangular(self.root, feature_coefficients.T, lower=True, trans="T", check_finite=False).T

    def score_rounding(self, feature_coefficients: Floats) -> Floats:
        """For each class, how far rounding may move the score sum_l beta_l K(x, z_l), over sqrt(K(x, x)).

        Independent errors add up as the root of the sum of their squares (Higham and Mary 2019).
        """
        return ROUNDING_MARGIN * self.value_rounding * self._sizes(feature_coefficients)

    def penalty_rounding(self, feature_coefficients: Floats) -> float:
        """Likewise for the penalty, the classes' sum of beta' K beta / 2."""
        return ROUNDING_MARGIN * self.value_rounding * float(np.sum(self._sizes(feature_coefficients) ** 2)) / 2

    def _sizes(self, feature_coefficients: Floats) -> Floats:
        return np.asarray(np.linalg.norm(self.coefficients(feature_coefficients) * self.norms, axis=1))
