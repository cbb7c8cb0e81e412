"""Blocks of a kernel matrix between two sets of rows, whoever computes them."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from ... import _core
from ..._core import Design, Matrix, Team
from ..._types import Floats, Indices, Table
from ..columns import centre, column_squares, row_squares
from ..matrices import as_matrix

NAMES = ("linear", "rbf", "poly", "laplacian", "precomputed")
# float32 distances err by 1e-7 gamma |x|^2. Up to this, that is far below any tolerance that a cache serves alone.
SINGLE_DISTANCE = 100
BLOCK_ROWS, BLOCK_COLUMNS = 256, 2048  # of a call to a Python kernel: 4 MB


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

    def between(self, left: Table, right: Table, team: Team) -> "KernelBlocks":
        return (CompiledBlocks if self.compiled else KernelBlocks)(self, left, right, team)


def resolve_gamma(gamma: Any, mean: float, mean_square_deviation: float, features: int) -> float:
    if gamma == "scale":
        return 1 / (features * mean_square_deviation) if mean_square_deviation > (1e-15 * mean) ** 2 else 1.0
    return 1 / features if gamma == "auto" else float(gamma)


def entry_moments(X: Table, weights: Floats, team: Team) -> tuple[float, float]:
    """The mean and variance of all of X's entries, with rows weighted as if repeated."""
    matrix = Matrix(X)
    design, shares = Design(matrix, team, 1, centre(matrix, weights, team)), weights / weights.sum()
    offsets = design.transposed_product(shares[:, None])[0]
    means = design.shift + offsets
    with np.errstate(over="ignore", invalid="ignore"):  # the caller reports a variance that is not finite
        return float(means.mean()), float((column_squares(design, shares) - offsets**2).mean() + means.var())


class KernelBlocks:
    """K(left[rows], right[columns]) for a callable kernel, or for a precomputed one, whose `right` is the matrix."""

    def __init__(self, spec: KernelSpec, left: Table, right: Table, team: Team) -> None:
        self.spec, self.left, self.right, self.team = spec, left, right, team

    def entries_per_row(self) -> float:
        """The multiply-adds that one kernel value takes."""
        if self.spec.kernel == "precomputed":
            return 0
        return self.left.nnz / self.left.shape[0] if sp.issparse(self.left) else self.left.shape[1]

    def serial(self) -> "KernelBlocks":
        """A twin that one of the core's threads may call."""
        twin = copy.copy(self)
        twin.team = Team(1)
        return twin

    def _block(self, rows: Indices, columns: Indices) -> Floats:
        if not callable(self.spec.kernel):
            return self.right[np.ix_(rows, columns)]
        block = self.spec.kernel(self.left[rows], self.right[columns])
        block = np.asarray(block.toarray() if sp.issparse(block) else block, dtype=np.float64)
        if block.shape != (len(rows), len(columns)):
            raise ValueError(f"The kernel returned shape {block.shape} for {len(rows)} and {len(columns)} rows.")
        if not np.isfinite(block).all():
            raise ValueError("The kernel returned NaN or infinity.")
        return block

    def _tiles(self, rows: Indices, columns: Indices) -> Any:
        for top in range(0, len(rows), BLOCK_ROWS):
            for first in range(0, len(columns), BLOCK_COLUMNS):
                down, across = slice(top, top + BLOCK_ROWS), slice(first, min(first + BLOCK_COLUMNS, len(columns)))
                yield down, across, self._block(rows[down], columns[across])

    def fill(self, rows: Indices, columns: Indices, out: Any, slots: Indices | None = None) -> None:
        """Writes the values to the start of the rows `slots` of `out`, to the precision of its dtype."""
        for down, across, block in self._tiles(rows, columns):
            out[down if slots is None else slots[down], across] = block

    def add_scores(self, rows: Indices, coefficients: Floats, columns: Indices, scores: Floats) -> None:
        """scores (classes x columns) += coefficients (rows x classes)' K, in float64."""
        for down, across, block in self._tiles(rows, columns):
            scores[:, across] += coefficients[down].T @ block

    def values(self, rows: Indices, columns: Indices) -> Floats:
        out = np.empty((len(rows), len(columns)))
        self.fill(rows, columns, out)
        return out

    def diagonal(self, rows: Indices) -> Floats:
        """K(x, x), where left is right."""
        pieces = np.array_split(rows, -(-len(rows) // 64))
        return np.concatenate([self.values(piece, piece).diagonal() for piece in pieces])


class CompiledBlocks(KernelBlocks):
    def __init__(self, spec: KernelSpec, left: Table, right: Table, team: Team) -> None:
        if sp.issparse(left) != sp.issparse(right):  # `left` is the model's side, and the smaller
            left = left.toarray() if sp.issparse(left) else as_matrix(sp.csr_array(left))
        super().__init__(spec, left, right, team)
        matrix = Matrix(left)
        self.sides = matrix, matrix if right is left else Matrix(right)
        self.shift = np.zeros(left.shape[1])
        if spec.decays and not sp.issparse(left):
            self.shift = centre(self.sides[0], np.ones(left.shape[0]), team)
        self.function = _core.Kernel(spec.kernel, spec.gamma, spec.coef0, spec.degree, self.shift)
        self.squares: Floats | None = None

    def _squares(self) -> Floats:
        if self.squares is None:
            self.squares = row_squares(Design(self.sides[0], self.team, 1, self.shift))
        return self.squares

    def fill(self, rows: Indices, columns: Indices, out: Any, slots: Indices | None = None) -> None:
        single = out.itemsize <= 4 and self._single_suffices(rows)
        self.function.values(self.team, self.sides[0], rows, self.sides[1], columns, out, slots, single)

    def _single_suffices(self, rows: Indices) -> bool:
        largest, gamma = self._squares()[rows].max(), self.spec.gamma
        if not (1e-20 < largest < 1e20 and 1e-20 < gamma < 1e20):
            return False
        return self.spec.kernel in ("linear", "poly") or gamma * largest < SINGLE_DISTANCE

    def add_scores(self, rows: Indices, coefficients: Floats, columns: Indices, scores: Floats) -> None:
        coefficients = np.ascontiguousarray(coefficients)
        self.function.add_scores(self.team, self.sides[0], rows, coefficients, self.sides[1], columns, scores)

    def diagonal(self, rows: Indices) -> Floats:
        squares, spec = self._squares()[rows], self.spec
        with np.errstate(over="ignore", invalid="ignore"):
            if spec.kernel == "poly":
                return (spec.gamma * squares + spec.coef0) ** spec.degree
            return squares if spec.kernel == "linear" else 1 + 0 * squares  # NaN where distances overflow
