"""The fitted local model: a kernel model in each Voronoi cell (Bottou and Vapnik 1992; Meister and Steinwart 2016)."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from .. import _core
from .._core import Matrix, Team
from .._kernels.blocks import KernelSpec
from .._problems.prediction import FEW_ROWS
from .._system.side_by_side import side_by_side
from .._types import Floats, Indices, Table
from .kernel import KernelModel
from .model import AffineModel

MIN_WIDE_COLUMNS = 96  # from which RBF values are quicker as a matrix product, one cell at a time


def nearest_centres(X: Table, centres: Floats, count: int, team: Team) -> tuple[Indices, Floats]:
    """For each row x, its `count` nearest centres c, nearest first, and |x - c|^2 - |x - o|^2 for each.

    That is |c - o|^2 - 2 (x - o).(c - o). The origin o is the first centre. It lies among the rows, so few digits are
    lost if they are all far from zero.
    """
    offsets, padded = centres - centres[0], _core.row_stride(len(centres))
    directions, constants = _core.aligned_empty((centres.shape[1], padded)), np.full(padded, np.inf)
    directions[:, len(centres) :] = 0
    np.multiply(offsets.T, -2, out=directions[:, : len(centres)])
    constants[: len(centres)] = np.einsum("ij,ij->i", offsets, offsets) + 2 * np.einsum("ij,j->i", offsets, centres[0])
    return _core.nearest_centres(team, Matrix(X), directions, constants, count)


def cells_of(X: Table, centres: Floats, team: Team) -> Indices:
    if X.shape[0] <= FEW_ROWS and isinstance(X, np.ndarray):  # with no set-up
        return np.asarray(cdist(X, centres, "sqeuclidean").argmin(axis=1))
    return nearest_centres(X, centres, 1, team)[0].ravel()


def rows_by_cell(cells: Indices, count: int) -> list[Indices]:
    """For each of `count` cells, the places in `cells` that name it, in rising order."""
    order = np.argsort(cells.astype(np.min_scalar_type(count)), kind="stable")  # short integers get a radix sort
    return np.split(order, np.cumsum(np.bincount(cells, minlength=count))[:-1])


@dataclass(frozen=True, eq=False)
class CellModel(AffineModel):
    """The cells' kernel expansions lie end to end, and `intercept` has a row for each cell."""

    spec: KernelSpec
    support: Indices
    vectors: Table
    dual_coef: Floats
    centres: Floats
    sizes: Indices  # how many of the vectors each cell has

    def __post_init__(self) -> None:
        if len(self.centres) != len(self.sizes) or np.shape(self.intercept) != (len(self.sizes), len(self.dual_coef)):
            raise ValueError(
                "The fitted attributes disagree: centers_, n_support_ and intercept_ need a row for each cell, and "
                "intercept_ a column for each row of dual_coef_."
            )

    def cell(self, index: int) -> KernelModel:
        first = int(np.sum(self.sizes[:index]))
        own = slice(first, first + int(self.sizes[index]))
        expansion = self.support[own], self.vectors[own], self.dual_coef[:, own]
        return KernelModel(self.classes, self.active, self.link, self.intercept[index], self.spec, *expansion)

    def margin_vectors(self, X: Table, team: Team) -> Floats:
        return self.in_cells(X, cells_of(X, self.centres, team), team)

    def in_cells(self, X: Table, cells: Indices, team: Team) -> Floats:
        """Each row's margin vector under the model of the given cell."""
        if (cells == cells[0]).all():
            return self.cell(cells[0]).margin_vectors(X, team)
        spec, is_few = self.spec, len(cells) <= FEW_ROWS
        is_dense = isinstance(X, np.ndarray) and isinstance(self.vectors, np.ndarray)
        if is_dense and spec.decays and not is_few and (spec.kernel != "rbf" or X.shape[1] < MIN_WIDE_COLUMNS):
            vectors, dual_coef = Matrix(np.ascontiguousarray(self.vectors)), np.ascontiguousarray(self.dual_coef, float)
            products = _core.cell_scores(
                team, str(spec.kernel), spec.gamma, vectors, dual_coef, self.sizes, Matrix(X), cells
            )
            without_intercept = AffineModel(self.classes, self.active, self.link, np.zeros(()))
            return without_intercept._with_intercept(products + self.intercept[cells])
        scores = np.empty((len(cells), len(self.classes)))

        def score(rows: Indices, team: Team) -> None:
            scores[rows] = self.cell(cells[rows[0]]).margin_vectors(X[rows], team)

        side_by_side(score, filter(len, rows_by_cell(cells, len(self.centres))), team, 1 if is_few else None)
        return scores
