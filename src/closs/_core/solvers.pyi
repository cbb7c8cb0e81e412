from collections.abc import Callable
from typing import Any, NamedTuple

from .._types import Floats
from .rows import Rows, ScoredRows

def centred(weights: Floats) -> Floats: ...

class Whole:
    def __init__(self, rows: Rows) -> None: ...
    def bytes_needed(self) -> float: ...

class Equations:
    @property
    def solver(self) -> str: ...

class Bound(NamedTuple):
    value: float
    penalty: float

def penalty(weights: Floats, intercept: bool) -> float: ...
def feasible_terms(
    rows: ScoredRows, multipliers: Floats | None, temperature: float, predicted: bool = False
) -> tuple[float, Any]: ...
def dual_bound(
    rows: Rows, multipliers: Floats | None, C: float, temperature: float, predicted: bool = False
) -> tuple[Bound, Floats]: ...

class Step(NamedTuple):
    objective: float
    decrement: float
    distance: float
    undecided: float

class Newton:
    rows: Rows
    equations: Equations
    weights: Floats
    tau: float
    def __init__(self, rows: Rows, squares: float, solver: str, memory: float, seed: int) -> None: ...
    def start(self, weights: Floats, C: float, temperature: float, hinted: bool = False) -> float: ...
    def move_to(self, weights: Floats) -> float: ...
    def evaluate(self, tau: float, recentre: bool, lagged: bool, negligible: float, headroom: float) -> float: ...
    def step(self, accuracy: Callable[[float], tuple[float, float]], deadline: float, effort: float) -> Step: ...
    def bound(self) -> Bound: ...

class Ascent:
    imbalance: Floats
    def run(self, reduction: float, effort: float, negligible: float, relaxation: float, headroom: float) -> None: ...

class LinearAscent(Ascent):
    gain: float
    work: float
    weights: Floats
    def __init__(
        self, rows: Rows, C: float, temperature: float, multipliers: Floats, norms: Floats, constant: float, seed: int
    ) -> None: ...
