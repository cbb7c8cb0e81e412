from collections.abc import Callable
from typing import NamedTuple, TypedDict

from .._rows import RowSums
from .._types import Floats, Indices
from .penalties import Penalty
from .rows import Rows, ScoredRows

def centred(coefficients: Floats) -> Floats: ...
def shift_intercepts(coefficients: Floats, shift: Floats) -> None: ...

class Bound(NamedTuple):
    value: float
    penalty: float

def feasible_terms(
    rows: ScoredRows | RowSums, multipliers: Floats | None, temperature: float, *, predicted: bool = False
) -> tuple[float, Floats | None]: ...
def dual_bound(
    rows: RowSums,
    penalty: Penalty,
    multipliers: Floats | None,
    C: float,
    temperature: float,
    *,
    predicted: bool = False,
) -> tuple[Bound, Floats]: ...

class Curvature(NamedTuple):
    scale: float
    ridge: Floats
    importance: Floats
    oversampling: float
    seed: int

class Preconditioner:
    def __init__(self, rows: RowSums) -> None: ...
    def build(self, curvature: Curvature, terms: float, *, single: bool) -> bool: ...
    def solve(self, residual: Floats) -> Floats: ...

class Diagonal(Preconditioner): ...
class ClassBlocks(Preconditioner): ...
class FullHessian(ClassBlocks): ...

class Tolerance(NamedTuple):
    forcing: float
    least_forcing: float
    superlinear_scale: float
    final_decrement: float
    final_residual: float
    deadline: float

class ConjugateGradients:
    def __init__(self, rows: RowSums, gradient: Floats, ridge: Floats, tolerance: Tolerance) -> None: ...
    def run(
        self, preconditioner: Preconditioner, most_iterations: float, forcing_factor: float
    ) -> tuple[int, bool]: ...
    def direction(self) -> Floats: ...

class Step(NamedTuple):
    objective: float
    decrement: float
    step_size: float
    near_margin: float
    may_certify: bool = True

class Newton:
    rows: RowSums
    penalty: Penalty
    squares: float
    C: float
    temperature: float
    tau: float
    smoothing: float
    near_margin: float
    seed: int
    least_gain: float
    gradient: Floats
    def __init__(self, rows: RowSums, penalty: Penalty, squares: float, seed: int) -> None: ...
    def start(self, coefficients: Floats, C: float, temperature: float, *, has_multipliers: bool = False) -> float: ...
    def move_to(self, coefficients: Floats) -> float: ...
    def linearise(
        self, tau: float, negligible: float, extra_margin: float, *, update_multipliers: bool, averaged: bool
    ) -> float: ...
    def curvature(self, effort: float) -> Curvature: ...
    def advance(self, direction: Floats) -> Step: ...
    def bound(self, *, predicted: bool = True, for_display: bool = False) -> Bound: ...
    def sampling(self, effort: float) -> tuple[Floats, float]: ...
    def snapshot(self) -> Callable[[], Floats]: ...
    @property
    def coefficients(self) -> Floats: ...

class EpochSettings(TypedDict):
    C: float
    T: float
    margin: float
    intercept_step: float
    negligible: float
    least_violation: float
    relaxation: float
    least_share: float
    reduction: float
    effort: float

class Epochs:
    intercepts: Floats
    gains: Floats
    def __init__(
        self, rows: Rows, columns: slice, multipliers: Floats, norms: Floats, seed: int, *, single: bool
    ) -> None: ...
    def write(self, which: int, coefficients: Floats) -> None: ...
    def read(self, which: int, out: Floats) -> None: ...
    def run(self, settings: EpochSettings) -> float: ...
    def extrapolate(self, momentum: float, along: float, away: float) -> tuple[float, float]: ...
    def scores(self, which: int, chosen: Indices) -> Floats: ...
