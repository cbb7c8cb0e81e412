from collections.abc import Mapping
from typing import Any, Literal

from .._types import Floats, Indices
from .design import Design
from .runtime import Team

LOSSES: tuple[str, ...]
OMEGA_DOT_Z: int
SMOOTHED_LOSS: int

def is_relative(loss: str) -> bool: ...
def balance(loss: str, flows: Floats) -> Floats: ...
def calibration_sums(
    scores: Floats, scale: float, offsets: Floats, roots: Floats
) -> tuple[Floats, Floats, Floats, float, float]: ...
def loss_formula(
    team: Team, formula: str, loss: str, scores: Floats, labels: Indices | None, temperature: float, margin: float
) -> Floats: ...

class ScoredRows:
    team: Team
    loss: str
    labels: Indices
    weights: Floats
    class_weights: Floats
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
    def dual_terms(
        self, multipliers: Floats | None, keep: Floats | None, temperature: float
    ) -> tuple[float, Floats]: ...  # the array is None without a design

class Rows(ScoredRows):
    design: Design
    blocks_design: Design
    shape: tuple[int, int]
    order: Literal["C", "F"]
    multipliers: Floats
    row_entries: float
    allows_single: bool
    block_term_cost: float
    def __init__(self, design: Design, labels: Indices, weights: Floats, loss: str, margin: float) -> None: ...
    def prepare(self, units: Floats | None) -> None: ...
    def measure(self, coefficients: Floats, temperature: float) -> float: ...
    def rounding(self, coefficients: Floats, temperature: float) -> float: ...
    def survey(
        self, coefficients: Floats, temperature: float, chances: object
    ) -> tuple[float, Floats, Indices, Floats]: ...  # the loss, its gradient, the rows drawn, and 1 / their chances
    def evaluate(self, settings: Mapping[str, Any]) -> tuple[Floats, Floats]: ...
    def line(self, direction: Floats | None, step_size: float, temperature: float, tau: float) -> Floats: ...
    def select(self, importance: Floats, scale: float, seed: int, single: bool) -> float: ...
    def hessian_product(self, vector: Floats) -> Floats: ...
    def hessian_diagonal(self) -> Floats: ...
    def hessian_blocks(
        self, importance: Floats, scale: float, seed: int, single: bool, pairs: bool, spare: Floats | None = None
    ) -> Floats: ...
