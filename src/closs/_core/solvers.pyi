from collections.abc import Callable
from typing import NamedTuple

from .._rows import RowSums
from .._types import Floats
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
    def run(self, preconditioner: Preconditioner, most_iterations: float, caution: float) -> tuple[int, bool]: ...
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
