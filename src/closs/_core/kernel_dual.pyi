from typing import Any

from .._types import Floats, Indices
from .rows import ScoredRows
from .runtime import Team
from .solvers import Ascent

def add_cached_scores(team: Team, cache: Any, slots: Indices, coefficients: Floats, scores: Floats) -> None: ...

class WorkingSetAscent(Ascent):
    def __init__(
        self,
        rows: ScoredRows,
        C: float,
        temperature: float,
        multipliers: Floats,
        chosen: Indices,
        size: int,
        cache: Any,
        slots: Indices,
        diagonal: Floats,
        scores: Floats,
        intercept: Floats,
        stiffness: float,
        seed: int,
    ) -> None: ...

def implied_coefficients(rows: ScoredRows, C: float, multipliers: Floats) -> Floats: ...
def update_coefficients(
    rows: ScoredRows, C: float, multipliers: Floats, chosen: Indices, coefficients: Floats, sizes: Floats, sums: Floats
) -> tuple[Indices, Floats]: ...
