from typing import Literal, Protocol, TypeAlias

from .._types import Floats, Indices, Table
from .runtime import Team

_Entries: TypeAlias = Literal["values", "squares", "pattern"]

class _ComputedRows(Protocol):
    @property
    def shape(self) -> tuple[int, int]: ...
    def compute(self, rows: Indices, out: Floats, /) -> object: ...

class Matrix:
    source: Table  # which may be a RowView
    sparse: bool
    stored: float
    def __init__(self, source: Table | _ComputedRows) -> None: ...

class Design:
    matrix: Matrix
    team: Team
    shift: Floats
    order: Literal["C", "F"]
    shape: tuple[int, int]
    def __init__(
        self, matrix: Matrix, team: Team, classes: int, shift: Floats | None = None, constant: float = 0
    ) -> None: ...
    def product(self, coefficients: Floats, entries: _Entries = "values") -> Floats: ...
    def transposed_product(self, factors: Floats, entries: _Entries = "values") -> Floats: ...

def sparse_scores(team: Team, rows: Matrix, coefficients: Matrix, *, transposed: bool) -> Floats: ...
