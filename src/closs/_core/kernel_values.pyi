from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._types import Floats, Indices
from .design import Matrix
from .runtime import Team

COARSE_STEPS: int
FAR_EXPONENT: int

class Kernel:
    def __init__(self, name: str, gamma: float, coef0: float, degree: int, centre: Floats) -> None: ...
    def values(
        self,
        team: Team,
        left: Matrix,
        left_rows: Indices,
        right: Matrix,
        right_rows: Indices,
        out: NDArray[np.floating[Any] | np.uint16],
        slots: Indices | None = None,
        single: bool = False,
    ) -> None: ...
    def add_scores(
        self,
        team: Team,
        left: Matrix,
        left_rows: Indices,
        coefficients: Floats,
        right: Matrix,
        right_rows: Indices,
        scores: Floats,
        single: bool = False,
    ) -> None: ...

def subtract_product(team: Team, a: Floats, b: Floats, out: Floats) -> None: ...
def solve_columns(team: Team, lower: Floats, b: Floats, residual: Floats) -> None: ...
def solve_rows(team: Team, lower: Floats, b: Floats) -> None: ...
def transposed_copy(team: Team, a: Floats) -> Floats: ...
def row_gram(team: Team, a: Floats) -> Floats: ...
def eliminate_candidates(
    corner: Floats, overlap: Floats | None, thresholds: Floats, most: int
) -> tuple[Indices, Floats]: ...
def few_row_scores(
    team: Team, name: str, gamma: float, coef0: float, degree: int, support: Matrix, coefficients: Floats, x: Matrix
) -> Floats: ...
def nearest_centres(
    team: Team, x: Matrix, directions: Floats, constants: Floats, count: int
) -> tuple[Indices, Floats]: ...
def cell_scores(
    team: Team,
    name: str,
    gamma: float,
    vectors: Matrix,
    coefficients: Floats,
    sizes: Indices,
    x: Matrix,
    cells: Indices,
) -> Floats: ...

SHAPLEY_NODES: int
SHAPLEY_VECTORS: int

def shapley_sums(
    name: str,
    gamma: float,
    x: Floats,
    background: Floats,
    vectors: Floats,
    coefficients: Floats,
    starts: Indices,
    quadrature: Floats,
) -> Floats: ...
