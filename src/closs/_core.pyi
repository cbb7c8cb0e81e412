from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from ._types import Floats, Indices

SIMD_LEVELS: tuple[str, ...]
SIMD_LEVEL: str
COARSE_STEPS: int
LOSSES: tuple[str, ...]

def default_threads() -> int: ...
def padded(length: int) -> int: ...
def row_stride(length: int) -> int: ...
def aligned_empty(shape: tuple[int, ...], dtype: Any = ...) -> Any: ...

class Team:
    def __init__(self, threads: int) -> None: ...

def is_relative(loss: str) -> bool: ...
def balance(loss: str, flows: Floats) -> Floats: ...
def loss_formula(
    team: Team, formula: str, loss: str, scores: Floats, labels: Indices | None, temperature: float, margin: float
) -> Floats: ...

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
    def product(self, weights: Floats, entries: str = "values") -> Floats: ...
    def transposed_product(self, factors: Floats, entries: str = "values") -> Floats: ...

class Kernel:
    def __init__(self, name: Any, gamma: float, coef0: float, degree: int, centre: Floats) -> None: ...
    def values(
        self,
        team: Team,
        left: Matrix,
        left_rows: Indices,
        right: Matrix,
        right_rows: Indices,
        out: Any,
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
    ) -> None: ...

def add_cached_scores(team: Team, cache: Any, slots: Indices, coefficients: Floats, scores: Floats) -> None: ...

class ScoredRows:
    team: Team
    loss: str
    labels: Indices
    weights: Floats
    count: int
    classes: int
    intercept: bool
    margin: float
    total_weight: float
    def __init__(
        self, team: Team, labels: Indices, weights: Floats, classes: int, loss: str, margin: float, intercept: bool
    ) -> None: ...
    def gaps(
        self, scores: Floats, intercept: Floats, multipliers: Floats, temperature: float, out: Floats
    ) -> Floats: ...
    def flows(self, multipliers: Floats | None, predicted: bool = False) -> Floats: ...
    def dual_terms(self, multipliers: Floats | None, keep: Floats | None, temperature: float) -> tuple[float, Any]: ...

class Rows(ScoredRows):
    design: Design
    curvature_design: Design
    shape: tuple[int, int]
    order: Literal["C", "F"]
    multipliers: Floats
    row_entries: float
    allows_single: bool
    def __init__(self, design: Design, labels: Indices, weights: Floats, loss: str, margin: float) -> None: ...
    def prepare(self, units: Floats | None) -> None: ...
    def measure(self, weights: Floats, temperature: float) -> float: ...
    def evaluate(self, settings: dict[str, Any]) -> tuple[Floats, Floats]: ...
    def line(self, direction: Floats | None, distance: float, temperature: float, tau: float) -> Floats: ...
    def select(self, importance: Floats, scale: float, seed: int, single: bool) -> float: ...
    def hessian_product(self, vector: Floats) -> Floats: ...
    def hessian_diagonal(self) -> Floats: ...
    def hessian_blocks(
        self, importance: Floats, scale: float, seed: int, single: bool, pairs: bool, spare: Any = None
    ) -> Any: ...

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
