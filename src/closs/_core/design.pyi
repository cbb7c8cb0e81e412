from typing import Any, Literal

from .._types import Floats
from .runtime import Team

class Matrix:
    source: Any
    sparse: bool
    stored: float
    def __init__(self, source: Any) -> None: ...

class Design:
    matrix: Matrix
    team: Team
    shift: Floats
    order: Literal["C", "F"]
    shape: tuple[int, int]
    def __init__(
        self, matrix: Matrix, team: Team, classes: int, shift: Floats | None = None, constant: float = 0
    ) -> None: ...
    def product(self, coefficients: Floats, entries: str = "values") -> Floats: ...
    def transposed_product(self, factors: Floats, entries: str = "values") -> Floats: ...
