"""Randomly pivoted Cholesky factors of a kernel matrix, made a block of columns at a time."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from ..._types import Floats, Indices
from .blocks import KernelBlocks

BLOCK = 64  # pivots drawn at once: enough for matrix products, few enough that they seldom repeat each other
CANDIDATES = 2  # for each pivot kept
NOISE = 1e-13  # a residual below this share of its diagonal entry is rounding
WEAKEST_PIVOT = 1e-3  # of the largest residual; dividing by smaller ones would magnify rounding


class Factor(NamedTuple):
    """K = columns columns' + E, with E positive semidefinite. `columns[pivots]` is lower triangular."""

    columns: Floats
    pivots: Indices
    residual: Floats  # the diagonal of E


def _most_explaining(rest: Floats, drawn: Indices, count: int, least: float) -> list[int]:
    """Greedily, the candidates whose columns of the residual `rest` would remove most of its trace."""
    corner, overlap, best = rest[:, drawn], rest @ rest.T, list[int]()
    for _ in range(count):
        sizes = corner.diagonal()
        gains = np.where(sizes > least, overlap.diagonal() / np.maximum(sizes, least), -np.inf)
        if (pick := int(gains.argmax())) in best or gains[pick] == -np.inf:
            break
        best.append(pick)
        shares = corner[pick] / corner[pick, pick]
        corner -= np.outer(shares, corner[pick])
        overlap -= np.outer(shares, overlap[pick])
        overlap -= np.outer(overlap[:, pick], shares)
    return best or [0]


def pivoted_cholesky(
    blocks: KernelBlocks, rows: Indices, diagonal: Floats, rank: int, seed: int, selective: bool = False
) -> Factor:
    """Draws each pivot with a chance in proportion to what the factor so far leaves of its diagonal entry.

    It stops at `rank` columns, or when only rounding is left. If `selective`, it draws spare candidates and keeps
    those that explain most of the other rows, which shuns the outliers that large residuals favour.
    """
    rng = np.random.default_rng(seed)
    transposed = np.empty((max(rank, 1), len(rows)))  # only the rows that get used are ever touched
    residual, pivots = diagonal.copy(), np.empty(0, np.int64)
    while len(pivots) < rank:
        chances = np.where(residual > NOISE * diagonal, residual, 0)
        chances[chances < WEAKEST_PIVOT * chances.max()] = 0
        wanted = min(BLOCK, rank - len(pivots))
        count = min(max(CANDIDATES * wanted, BLOCK) if selective else wanted, int(np.count_nonzero(chances)))
        if count == 0:
            break
        drawn = rng.choice(len(rows), count, replace=False, p=chances / chances.sum())
        done = transposed[: len(pivots)]
        rest = blocks.values(rows[drawn], rows) - done[:, drawn].T @ done
        least = max(WEAKEST_PIVOT * chances.max() / 2, NOISE * diagonal[drawn].min() / 2)
        if count > wanted:
            best = _most_explaining(rest, drawn, wanted, least)
            drawn, rest = drawn[best], rest[best]
        corner, order, found, _ = dpstrf(rest[:, drawn], tol=least, lower=True)
        order = order[:found] - 1
        if found == 0:  # the running residuals overstated these
            residual[drawn] = 0
            continue
        new = solve_triangular(corner[:found, :found], rest[order], lower=True, check_finite=False)
        transposed[len(pivots) : len(pivots) + found] = new
        residual = np.maximum(residual - np.einsum("ij,ij->j", new, new), 0)
        pivots = np.append(pivots, drawn[order])
        residual[pivots] = 0
    if len(pivots) == 0:  # a kernel of zeros: one idle column keeps the shapes ordinary
        return Factor(np.zeros((len(rows), 1)), np.zeros(1, np.int64), residual)
    return Factor(np.ascontiguousarray(transposed[: len(pivots)].T), pivots, residual)


class Landmarks:
    """Some training rows as a basis. In the features K(x, landmarks) root^-T, the kernel's penalty is the plain one."""

    def __init__(self, rows: Indices, factor: Factor) -> None:
        self.rows = rows[factor.pivots]
        self.root = np.tril(factor.columns[factor.pivots])
        if not self.root.any():
            self.root[0, 0] = 1

    def whiten(self, values: Floats) -> Floats:
        """Features from kernel values, each a row; likewise any sum of such rows."""
        return solve_triangular(self.root, values.T, lower=True, check_finite=False).T

    def coefficients(self, weights: Floats) -> Floats:
        """Weights on the features as coefficients of the landmarks."""
        return solve_triangular(self.root, weights.T, lower=True, trans="T", check_finite=False).T
