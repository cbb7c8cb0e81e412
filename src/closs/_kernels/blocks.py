"""Blocks of a kernel matrix between two sets of rows, whoever computes them."""

import copy
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from .. import _core
from .._core import Design, Matrix, Team, Work
from .._inputs.matrices import RowView, as_matrix, is_sparse, row_count, row_spans, take_rows
from .._inputs.statistics import centre, column_squares, row_squares
from .._types import Floats, Indices, MatrixLike, Table

NAMES = ("linear", "rbf", "poly", "laplacian", "precomputed")
BLOCK_ROWS, BLOCK_COLUMNS = 256, 2048  # a Python kernel is asked for blocks of this shape, which take 4 MB
CENTRE_ROWS = 31  # sampled for the centre, which only has to lie among the bulk of the rows
FAR_SHARE = (
    0.25  # if more of the rows are far from the centre, recomputing their float32 values costs more than float64
)
SINGLE_RANGE = 1e20  # float32 holds the products of gamma and squared norms that are within this factor of 1
PYTHON_VALUE_COST = 25  # a value from a callable or a precomputed kernel costs as much as this many compiled ones
EPSILON = float(np.finfo(np.float64).eps)

Values = NDArray[np.floating[Any] | np.uint16]


@dataclass(frozen=True)
class KernelSpec:
    kernel: str | Callable[[Any, Any], Any]
    gamma: float
    degree: int
    coef0: float

    @property
    def compiled(self) -> bool:
        return not callable(self.kernel) and self.kernel != "precomputed"

    @property
    def decays(self) -> bool:
        """Whether it falls from 1 towards 0 with distance."""
        return self.kernel in ("rbf", "laplacian")

    def between(self, left: MatrixLike, right: MatrixLike, team: Team, order: Indices | None = None) -> "KernelBlocks":
        """If the rows of `left` are given an `order`, their places do not affect how the values round."""
        if self.compiled:
            return CompiledBlocks(self, left, right, team, order)
        return KernelBlocks(self, left, right, team)


def resolve_gamma(gamma: float | str, mean: float, mean_square_deviation: float, features: int) -> float:
    if gamma == "scale":
        return 1 / (features * mean_square_deviation) if mean_square_deviation > (1e-15 * mean) ** 2 else 1.0
    return 1 / features if gamma == "auto" else float(gamma)


def entry_moments(X: Table, weights: Floats, team: Team) -> tuple[float, float]:
    """The mean and variance of all of X's entries, with rows weighted as if repeated."""
    if is_sparse(X) and not weights.all():  # a sparse column is centred only if every row stores it
        X, weights = RowView(X, np.flatnonzero(weights)), weights[weights > 0]
    matrix = Matrix(X)
    design, shares = Design(matrix, team, 1, centre(matrix, weights, team)), weights / weights.sum()
    offsets = design.transposed_product(shares[:, None])[0]
    means = design.shift + offsets
    with np.errstate(over="ignore", invalid="ignore"):  # the caller reports a variance that is not finite
        return float(means.mean()), float((column_squares(design, shares) - offsets**2).mean() + means.var())


class KernelBlocks:
    """K(left[rows], right[columns]) for a callable kernel, or for a precomputed one, whose `right` is the matrix.

    A callable's rows may be any objects, so `left` need not have a shape.
    """

    def __init__(self, spec: KernelSpec, left: MatrixLike, right: MatrixLike, team: Team) -> None:
        self.spec, self.left, self.right, self.team = spec, left, right, team
        self.count = row_count(left)
        self.noise = 0.0  # how far the user's values may lie from a semidefinite kernel's; `checked_diagonal` sets it

    def entries_per_row(self) -> float:
        """About the multiply-adds of one kernel value's inner product."""
        if self.spec.kernel == "precomputed":
            return 0
        if is_sparse(self.left):
            _, starts, ends = row_spans(self.left)
            return float(np.mean(ends - starts))
        return float(math.prod(getattr(self.left, "shape", ())[1:]))

    def operations_per_value(self) -> float:
        """An absolute difference takes three operations, where a product takes one."""
        return self.entries_per_row() * (3 if self.spec.kernel == "laplacian" else 1)

    def value_work(self) -> Work:
        """The work of one value, in float32 if the kernel is compiled."""
        if self.spec.compiled:
            return Work().kernel_values(1, self.operations_per_value(), is_sparse(self.left), True)
        return Work().kernel_values(PYTHON_VALUE_COST, 0, False, True)

    def rank_bound(self) -> int:
        """The most that the kernel matrix's rank can be: the number of monomials, for a polynomial."""
        if self.spec.kernel not in ("linear", "poly"):
            return self.count
        degree, has_constant = (self.spec.degree, self.spec.coef0 != 0) if self.spec.kernel == "poly" else (1, False)
        return min(self.count, math.comb(self.left.shape[1] + has_constant + degree - 1, degree))

    def rounding(self) -> float:
        """The typical error of a float64 value K(x, z), as a share of sqrt(K(x, x) K(z, z))."""
        return EPSILON

    def serial(self) -> "KernelBlocks":
        """A copy that one of the core's threads may call."""
        twin = copy.copy(self)
        twin.team = Team(1)
        return twin

    def _block(self, rows: Indices, columns: Indices) -> Floats:
        if not callable(self.spec.kernel):
            return self.right[np.ix_(rows, columns)]
        block = self.spec.kernel(take_rows(self.left, rows), take_rows(self.right, columns))
        block = np.asarray(block.toarray() if sp.issparse(block) else block, dtype=np.float64)
        if block.shape != (len(rows), len(columns)):
            raise ValueError(f"The kernel returned shape {block.shape} for {len(rows)} and {len(columns)} rows.")
        if not np.isfinite(block).all():
            raise ValueError("The kernel returned NaN or infinity.")
        return block

    def _tiles(self, rows: Indices, columns: Indices) -> Iterator[tuple[slice, slice, Floats]]:
        for top in range(0, len(rows), BLOCK_ROWS):
            for first in range(0, len(columns), BLOCK_COLUMNS):
                down = slice(top, min(top + BLOCK_ROWS, len(rows)))
                across = slice(first, min(first + BLOCK_COLUMNS, len(columns)))
                self.team.poll()
                count = (down.stop - top) * (across.stop - first)
                self.team.work.kernel_values(PYTHON_VALUE_COST * count, 0, False, True)
                yield down, across, self._block(rows[down], columns[across])

    def fill(self, rows: Indices, columns: Indices, out: Values, slots: Indices | None = None) -> None:
        """Writes the values to the start of the rows `slots` of `out`, to the precision of its dtype."""
        for down, across, block in self._tiles(rows, columns):
            out[down if slots is None else slots[down], across] = block

    def add_scores(
        self, rows: Indices, coefficients: Floats, columns: Indices, scores: Floats, single: bool = False
    ) -> None:
        """scores (classes x columns) += coefficients (rows x classes)' K. If `single`, K may be in float32."""
        for down, across, block in self._tiles(rows, columns):
            scores[:, across] += coefficients[down].T @ block

    def values(self, rows: Indices, columns: Indices) -> Floats:
        out = np.empty((len(rows), len(columns)))
        self.fill(rows, columns, out)
        return out

    def diagonal(self, rows: Indices) -> Floats:
        """K(x, x), where left is right."""
        if not callable(self.spec.kernel):
            return np.asarray(self.right[rows, rows], np.float64)
        pieces = np.array_split(rows, -(-len(rows) // 64))
        return np.concatenate([self.values(piece, piece).diagonal() for piece in pieces])


class CompiledBlocks(KernelBlocks):
    """The same for a built-in kernel. If `rows` and `columns` are one object, it computes only half of the values."""

    def __init__(self, spec: KernelSpec, left: Table, right: Table, team: Team, order: Indices | None = None) -> None:
        if is_sparse(left) != is_sparse(right):  # `left` is the model's side, and the smaller
            left = left[:].toarray() if is_sparse(left) else as_matrix(sp.csr_array(left[:]))
        super().__init__(spec, left, right, team)
        matrix = Matrix(left)
        self.sides = matrix, matrix if right is left else Matrix(right)
        self.exponents: Floats  # -log2 K(x, centre) for a sample of rows
        shift, self.exponents = np.zeros(left.shape[1]), np.zeros(1)
        if spec.decays:
            shift, self.exponents = _robust_centre(spec, left if order is None else left[order[:CENTRE_ROWS]])
        self.function = _core.Kernel(str(spec.kernel), spec.gamma, spec.coef0, spec.degree, shift)

    @functools.cached_property
    def _squares(self) -> Floats:
        return row_squares(Design(self.sides[0], self.team, 1))

    @functools.cached_property
    def _allows_single(self) -> bool:
        if not 1 / SINGLE_RANGE < self.spec.gamma < SINGLE_RANGE:
            return False
        if self.spec.decays:
            return bool(np.mean(self.exponents > _core.FAR_EXPONENT) < FAR_SHARE)
        return bool(1 / SINGLE_RANGE < self._squares.max() < SINGLE_RANGE)

    def rounding(self) -> float:
        # An inner product's error grows as the root of its length. The power or the exponential then magnifies it.
        growth = self.spec.degree if self.spec.kernel == "poly" else 1.0
        if self.spec.decays:
            growth = min(float(self.exponents.max()), _core.FAR_EXPONENT)
        return EPSILON * (1 + growth * math.sqrt(self.entries_per_row()) / 4)

    def fill(self, rows: Indices, columns: Indices, out: Values, slots: Indices | None = None) -> None:
        single = out.itemsize <= 4 and self._allows_single
        self.function.values(self.team, self.sides[0], rows, self.sides[1], columns, out, slots, single)

    def add_scores(
        self, rows: Indices, coefficients: Floats, columns: Indices, scores: Floats, single: bool = False
    ) -> None:
        single = single and self._allows_single
        self.function.add_scores(self.team, self.sides[0], rows, coefficients, self.sides[1], columns, scores, single)

    def diagonal(self, rows: Indices) -> Floats:
        if self.spec.decays:
            return np.ones(len(rows))
        squares, spec = self._squares[rows], self.spec
        with np.errstate(all="ignore"):
            return (spec.gamma * squares + spec.coef0) ** spec.degree if spec.kernel == "poly" else squares


def _robust_centre(spec: KernelSpec, X: Table) -> tuple[Floats, Floats]:
    """The median of a sample of rows, which no outlier can move, and -log2 K(x, centre) for the rows of that sample.

    The centre affects speed alone, since the core recomputes the values that a poor one would spoil.
    """
    count = min(X.shape[0], CENTRE_ROWS)
    sample, columns = X[np.arange(count) * X.shape[0] // count], np.arange(X.shape[1])
    if is_sparse(X):
        columns, places = np.unique(sample.indices, return_inverse=True)
        sample = sp.csr_array((sample.data, places, sample.indptr), (count, len(columns))).toarray()

    def exponents(offsets: Floats) -> Floats:
        with np.errstate(all="ignore"):
            distances = (np.square(offsets) if spec.kernel == "rbf" else np.abs(offsets)).sum(axis=1)
            return np.nan_to_num(spec.gamma * distances / math.log(2))

    sample, shift = sample.astype(np.float64), np.zeros(X.shape[1])
    # Each shifted column adds an entry to every sparse row, so those stay as they are while that costs under a digit.
    if not is_sparse(X) or exponents(sample).max() > _core.FAR_EXPONENT / 8:
        shift[columns] = np.sort(sample, axis=0)[count // 2]
    with np.errstate(over="ignore"):
        return shift, exponents(sample - shift[columns])
