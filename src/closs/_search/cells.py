"""Where the cells lie, which of them a search samples, and which rows each trains on."""

import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
from sklearn.cluster import BisectingKMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import euclidean_distances
from threadpoolctl import threadpool_limits

from .._core import Team
from .._models.cells import nearest_centres, rows_by_cell
from .._types import Floats, Indices, Table

SAMPLE_PER_CELL, MIN_SAMPLE = 80, 20_000  # rows from which the centres are found
BISECTING_PER_CELL, KMEANS_STEPS = 30, 6  # the first centres come from fewer rows; Lloyd's steps then round the cells
MIN_CELL_SHARE = 0.1  # of the mean cell; a smaller one holds only outliers, and goes to its neighbours
MAX_BISECTED = 100  # clusters in one call of scikit-learn's, whose time grows with the square of their number
FAR_OUTLIER = 1e8  # times the median squared distance; such a row would spoil the arithmetic of k-means
# A row trains the cells whose centres are at most so many times as far as its nearest, but no more than so many.
OVERLAP, MAX_CELLS_OF_A_ROW = 1.2, 5
# In multiples of the cell size: a cell takes its neighbours' rows up to the first, and its own up to the second.
MAX_WITH_OVERLAP, MAX_OWN = 2, 4
# The search and the calibration each take as many cells as hold so many rows, and no fewer than so many cells.
SEARCH_ROWS, CALIBRATION_ROWS, MIN_SAMPLED_CELLS = 20_000, 40_000, 3
# Among more centres than the first number, a training row is compared with only the second number: those nearest to its
# leader. One centre in so many is a leader, and a row's is its nearest.
MAX_EXHAUSTIVE, CANDIDATES, CENTRES_PER_LEADER = 1000, 512, 32
BLOCK_ENTRIES, MIN_BLOCK_PER_CELL = 2**20, 10  # of X, copied at a time, unless that gives each cell fewer rows


def sample_size(examples: float, sizes: Sequence[int]) -> int:
    return int(max(SAMPLE_PER_CELL * examples / min(sizes), MIN_SAMPLE))


@dataclass(frozen=True, eq=False)
class Cells:
    """A division of the space into cells of about `size` examples."""

    size: int
    examples: float  # how many it is meant for
    centres: Floats
    searched: Indices  # the cells that the search fits
    calibrating: Indices  # those that the calibration fits, the searched ones among them


def plan_cells(
    X: Table,
    labels: Indices,
    examples: float,
    sizes: Sequence[int],
    seed: int,
    team: Team,
    deadline: float = math.inf,
    effort: float = 1.0,
) -> list[Cells]:
    """Cells of each size, from a sample of the examples in random order.

    A cell is sampled in proportion to its rows outside its largest class, since a cell of one class tells nothing.
    The smaller cells that are searched lie within the larger ones, so that all sizes can be scored on the same rows.
    `effort` scales the numbers of cells that are sampled.
    """
    rng, region, plans = np.random.default_rng(seed), np.ones(len(labels), bool), {}
    for size in sorted(sizes, reverse=True):
        count = math.ceil(examples / size)
        centres = _centres(X[: max(SAMPLE_PER_CELL * count, MIN_SAMPLE // 4)], count, seed, team, deadline)
        cells, count = near_centres(X, centres, 1, team)[0].ravel(), len(centres)
        table = sp.coo_array((np.ones(len(labels)), (cells, labels)), (count, labels.max() + 1)).toarray()
        minorities = table.sum(axis=1) - table.max(axis=1)
        order = np.argsort(rng.exponential(size=count) / (minorities + 1e-3))
        inside = np.bincount(cells, region, count) / np.maximum(table.sum(axis=1), 1)
        searched = order[np.argsort(-inside[order], kind="stable")]
        searched = searched[: max(int(effort * SEARCH_ROWS / size), MIN_SAMPLED_CELLS)]
        searched = searched[inside[searched] > 0]
        region &= np.isin(cells, searched)
        calibrating = np.r_[searched, order[~np.isin(order, searched)]]
        calibrating = calibrating[: max(int(effort * CALIBRATION_ROWS / size), MIN_SAMPLED_CELLS)]
        plans[size] = Cells(size, examples, centres, searched, calibrating)
    return [plans[size] for size in sizes]


def _centres(X: Table, count: int, seed: int, team: Team, deadline: float) -> Floats:
    """About `count` of them. Outliers get none."""
    X = X.astype(np.float64)
    if sp.issparse(X):
        X = sp.csr_array((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape)
    squares = _squared_distances(X, np.zeros(X.shape[1]) if sp.issparse(X) else np.median(X[:MIN_SAMPLE], axis=0))
    X = X[np.flatnonzero(squares <= (FAR_OUTLIER * np.median(squares) or math.inf))]
    # With more threads, the sums of k-means would be rounded in an order that varies.
    with threadpool_limits(1, "openmp"), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        centres = _bisect(X[: BISECTING_PER_CELL * count], count, seed % 2**32, deadline)
    for _ in range(KMEANS_STEPS):  # scikit-learn's would hold up Ctrl-C and the deadline for many seconds
        cells = near_centres(X, centres, 1, team)[0].ravel()
        sizes = np.bincount(cells, minlength=len(centres))
        means = _dense(sp.csr_array((1 / sizes[cells], (cells, np.arange(len(cells))))) @ X)
        centres = means[np.flatnonzero(sizes > MIN_CELL_SHARE * sizes.mean())]
        if time.perf_counter() > deadline:
            break
    return centres


def _bisect(X: Table, count: int, seed: int, deadline: float) -> Floats:
    """Bisecting k-means always splits the largest cluster, so its cells are of like size. Random rows are next best."""
    if time.perf_counter() > deadline:
        return _dense(X[:count])
    clusters = min(count if count <= MAX_BISECTED else math.isqrt(count), X.shape[0])
    means = BisectingKMeans(
        clusters, bisecting_strategy="largest_cluster", max_iter=KMEANS_STEPS, random_state=seed
    ).fit(X)
    parts = [rows for rows in rows_by_cell(means.labels_, clusters) if len(rows)]
    if count <= MAX_BISECTED or len(parts) == 1:
        return np.ascontiguousarray(means.cluster_centers_)
    counts = [max(round(count * len(rows) / X.shape[0]), 1) for rows in parts]
    return np.vstack([_bisect(X[rows], own, seed, deadline) for rows, own in zip(parts, counts, strict=True)])


def near_centres(X: Table, centres: Floats, count: int, team: Team) -> tuple[Indices, Floats]:
    """Each row's `count` nearest centres, and its squared distances from them.

    Comparing all rows with all centres would take time quadratic in the rows. So among many centres the search has two
    levels, as in an inverted file, and a few rows miss their nearest. They then train a cell that is next to it.
    """
    if len(centres) <= MAX_EXHAUSTIVE:
        cells, excess = nearest_centres(X, centres, count, team)
        return cells, excess + _squared_distances(X, centres[0])[:, None]
    leaders = centres[::CENTRES_PER_LEADER]  # bisection lists neighbours together, so these are spread out
    cells, squares = np.empty((X.shape[0], count), np.intp), np.empty((X.shape[0], count))
    groups = rows_by_cell(nearest_centres(X, leaders, 1, team)[0].ravel(), len(leaders))
    neighbours = euclidean_distances(leaders - centres[0], centres - centres[0], squared=True).argpartition(CANDIDATES)
    for rows, candidates in zip(groups, np.sort(neighbours[:, :CANDIDATES]), strict=True):
        places, squares[rows] = near_centres(X[rows], centres[candidates], count, team)
        cells[rows] = candidates[places]
    return cells, squares


def _dense(X: Table) -> Floats:
    return np.asarray(X.toarray() if sp.issparse(X) else X)


def _squared_distances(X: Table, point: Floats) -> Floats:
    if sp.issparse(X):
        return np.ravel(X.astype(np.float64).power(2).sum(axis=1)) - 2 * (X @ point) + point @ point
    offsets = X - point
    return np.asarray(np.einsum("ij,ij->i", offsets, offsets))


@dataclass(frozen=True, eq=False)
class Members:
    """Pairs of a row and a cell that it may train."""

    rows: Indices
    cells: Indices
    ranks: Floats  # 0 in the row's own cell; else its squared distance from this centre, over that from its own

    @classmethod
    def of(cls, X: Table, rows: Indices, centres: Floats, team: Team, deadline: float = math.inf) -> Self:
        """Of X[rows], numbered by their places in `rows`. Past the deadline it leaves out the later ones."""
        pieces, step = [], max(BLOCK_ENTRIES * X.shape[0] // max(X.size, 1), MIN_BLOCK_PER_CELL * len(centres))
        count = min(MAX_CELLS_OF_A_ROW, len(centres))
        for first in range(0, len(rows), step):
            if first > max(MIN_SAMPLE, SAMPLE_PER_CELL * len(centres)) and time.perf_counter() > deadline:
                break
            cells, squares = near_centres(X[rows[first : first + step]], centres, count, team)
            squares = np.maximum(squares, np.finfo(float).tiny)
            places, order = np.nonzero(squares / OVERLAP**2 <= squares[:, :1])
            ranks = squares[places, order] / squares[places, 0] * (order > 0)
            pieces.append((first + places, cells[places, order], ranks))
        return cls(*map(np.concatenate, zip(*pieces, strict=True)))

    def own_cells(self, rows: int) -> Indices:
        """Each row's own cell, or -1 for a row that was left out."""
        cells, is_own = np.full(rows, -1), self.ranks == 0
        cells[self.rows[is_own]] = self.cells[is_own]
        return cells

    def training_rows(self, cells: Cells) -> list[Indices]:
        """For each cell, in rising order."""
        groups = rows_by_cell(self.cells, len(cells.centres))
        return [self.rows[pairs[within_limits(self.rows[pairs], self.ranks[pairs], cells.size)]] for pairs in groups]


def within_limits(keys: Indices, ranks: Floats, size: int) -> Indices:
    """The places of the rows that a cell keeps, in the order of their random keys: its own, then the nearest others."""
    limit = np.clip(np.count_nonzero(ranks == 0), MAX_WITH_OVERLAP * size, MAX_OWN * size)
    kept = np.lexsort((keys, ranks))[:limit]
    return kept[np.argsort(keys[kept])]
