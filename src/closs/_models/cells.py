"""The fitted local model: a kernel model in each Voronoi cell (Bottou and Vapnik 1992; Meister and Steinwart 2016)."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from .._core import Team
from .._kernels.blocks import KernelSpec
from .._problems.prediction import FEW_ROWS, kernel_scores, linear_scores
from .._system.side_by_side import side_by_side
from .._types import Floats, Indices, Table
from .kernel import KernelModel
from .model import AffineModel

BLOCK_DISTANCES = 2**17  # computed at once, so that they stay in the cache


class Centres:
    """Euclidean distances to some centres, by |x - c|^2 = |x - o|^2 + |c - o|^2 - 2 (x - o).(c - o).

    The origin o is the first centre. It lies among the rows, so no digits are lost if they are all far from zero.
    """

    def __init__(self, centres: Floats) -> None:
        self.origin, offsets = centres[0], centres - centres[0]
        self.constants = np.einsum("ij,ij->i", offsets, offsets) + 2 * np.einsum("ij,j->i", offsets, self.origin)
        self.directions = np.multiply(offsets, -2, out=offsets)

    def blocks(self, rows: int) -> list[slice]:
        step = max(min(BLOCK_DISTANCES // len(self.constants), 8192), 64)
        return [slice(first, first + step) for first in range(0, rows, step)]

    def excess_squares(self, X: Table, team: Team) -> Floats:
        """|x - c|^2 - |x - o|^2, of shape rows x centres."""
        squares: Floats = linear_scores(X, self.directions, team) if sp.issparse(X) else X @ self.directions.T
        squares += self.constants
        return squares

    def origin_squares(self, X: Table) -> Floats:
        if sp.issparse(X):
            X = X.astype(np.float64)
            return np.ravel(X.power(2).sum(axis=1)) - 2 * (X @ self.origin) + self.origin @ self.origin
        offsets = X - self.origin
        return np.asarray(np.einsum("ij,ij->i", offsets, offsets))

    def nearest(self, X: Table, team: Team) -> Indices:
        def in_block(block: slice, team: Team) -> Indices:
            return np.asarray(self.excess_squares(X[block], team).argmin(axis=1))

        return np.concatenate(side_by_side(in_block, self.blocks(X.shape[0]), team))


def rows_by_cell(cells: Indices, count: int) -> list[Indices]:
    """For each of `count` cells, the places in `cells` that name it, in rising order."""
    return np.split(np.argsort(cells, kind="stable"), np.cumsum(np.bincount(cells, minlength=count))[:-1])


@dataclass(frozen=True, eq=False)
class CellModel(AffineModel):
    """The cells' kernel expansions lie end to end, and `intercept` has a row for each cell."""

    spec: KernelSpec
    support: Indices
    vectors: Table
    dual_coef: Floats
    centres: Floats
    sizes: Indices  # how many of the vectors each cell has

    def cell(self, index: int) -> KernelModel:
        if not len(self.centres) == len(self.sizes) == len(self.intercept):
            raise ValueError("The fitted attributes disagree: centers_, n_support_ and intercept_ need a row each.")
        first = int(np.sum(self.sizes[:index]))
        own = slice(first, first + int(self.sizes[index]))
        expansion = self.support[own], self.vectors[own], self.dual_coef[:, own]
        return KernelModel(self.classes, self.active, self.link, self.intercept[index], self.spec, *expansion)

    def cells_of(self, X: Table, team: Team) -> Indices:
        if X.shape[0] <= FEW_ROWS and isinstance(X, np.ndarray):  # with no set-up, and no BLAS
            return np.asarray(cdist(X, self.centres, "sqeuclidean").argmin(axis=1))
        return Centres(self.centres).nearest(X, team)

    def margin_vectors(self, X: Table, team: Team) -> Floats:
        cells, scores = self.cells_of(X, team), np.empty((X.shape[0], len(self.classes)))
        if (cells == cells[0]).all():
            return _margin_vectors(self.cell(cells[0]), X, team)

        def score(rows: Indices, team: Team) -> None:
            scores[rows] = _margin_vectors(self.cell(cells[rows[0]]), X[rows], team)

        groups = [rows for rows in rows_by_cell(cells, len(self.centres)) if len(rows)]
        side_by_side(score, groups, team, max_jobs=1 if len(cells) <= FEW_ROWS else None)
        return scores


def varying_columns(spec: KernelSpec, X: Table) -> np.ndarray | None:
    """A mask of the columns that add to the distances between these rows, or None if all must be read.

    Most indicator columns are constant within a cell.
    """
    if not (spec.decays and isinstance(X, np.ndarray)):
        return None
    varying = np.not_equal(X, X[0]).any(axis=0)
    return varying if 0 < varying.sum() < len(varying) else None


def _margin_vectors(cell: KernelModel, X: Table, team: Team) -> Floats:
    """The columns in which all of a cell's vectors agree give one factor for each row, which is computed once."""
    is_batch = X.shape[0] > FEW_ROWS and isinstance(X, np.ndarray) and X.shape[1] == cell.vectors.shape[1]
    if not is_batch or (varying := varying_columns(cell.spec, cell.vectors)) is None:
        return cell.margin_vectors(X, team)
    rows, vectors = X.compress(varying, axis=1), cell.vectors.compress(varying, axis=1)
    products = kernel_scores(cell.spec, rows, vectors, cell.checked_expansion()[1], team)
    metric = "sqeuclidean" if cell.spec.kernel == "rbf" else "cityblock"
    products *= np.exp(-cell.spec.gamma * cdist(X[:, ~varying], cell.vectors[:1, ~varying], metric))
    return cell._with_intercept(products)
