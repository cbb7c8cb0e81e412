from collections.abc import Callable
from typing import NamedTuple

from .._rows import WorkingSums
from .._types import Floats, Indices
from .penalties import SparsePenalty
from .rows import Rows
from .solvers import Newton, Step

def derivative_bounds(loss: str, classes: int) -> tuple[float, float]: ...

class Coordinates:
    def __init__(self, classes: Indices, columns: Indices, shape: tuple[int, ...]) -> None: ...

class WorkingRows(Rows):
    def absolute_sums(self) -> Floats: ...
    def use_columns(self, columns: Indices | None) -> float: ...
    def select_coefficients(
        self, classes: Indices, columns: Indices, importance: Floats, seed: int, single: bool
    ) -> float: ...
    def working_product(self, vector: Floats) -> Floats: ...
    def working_diagonal(self) -> Floats: ...
    def working_blocks(self, importance: Floats, terms: float, seed: int) -> Floats: ...

class SubproblemTolerance(NamedTuple):
    forcing: float
    certifying: float
    largest: float
    squares: float
    intercept_unit: float
    products: int

class Damping(NamedTuple):
    ridge: Floats
    sensitivity: Floats
    diagonal_share: float

class Outcome(NamedTuple):
    solution: Floats
    penalty_change: float
    solved: bool
    certifies: bool
    products: int
    least_pivot: float

class Subproblem:
    def __init__(
        self,
        rows: WorkingSums,
        penalty: SparsePenalty,
        working_set: Coordinates,
        scale: float,
        space: Callable[[int], Floats],
    ) -> None: ...
    def use_diagonal(self, diagonal: Floats) -> None: ...
    def use_blocks(self, blocks: Floats) -> None: ...
    def use_matrix(self, blocks: Floats, *, pairs: bool) -> None: ...
    def solve(
        self,
        coefficients: Floats,
        gradient: Floats,
        damping: Damping,
        tolerance: SubproblemTolerance,
        deadline: float,
    ) -> Outcome: ...

class ProximalNewton(Newton):
    working_coefficients: Floats
    objective: float
    def confine(self, coefficients: Floats, gradient: Floats) -> None: ...
    def move_towards(self, solution: Floats, penalty_change: float) -> Step: ...
    def predict_along(self, direction: Floats) -> Step: ...
