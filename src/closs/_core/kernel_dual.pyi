from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._types import Floats, Indices
from .rows import ScoredRows
from .runtime import Team

def add_cached_scores(
    team: Team, cache: NDArray[Any], slots: Indices, coefficients: Floats, scores: Floats
) -> None: ...
def gather_gram(team: Team, cache: NDArray[Any], slots: Indices, rows: Indices, out: NDArray[Any]) -> None: ...

class KernelIterate:
    rows: ScoredRows
    diagonal: Floats
    multipliers: Floats
    coefficients: Floats
    sizes: Floats
    scores: Floats
    intercept: Floats
    imbalance: Floats
    def __init__(self, rows: ScoredRows, diagonal: Floats) -> None: ...
    def pose(self, C: float, temperature: float, margin: float, intercept_weight: float) -> None: ...
    def neglect(self, budget: float, seed: int) -> None: ...
    def update_coefficients(self, chosen: Indices) -> tuple[Indices, Floats]: ...
    def select(
        self, gaps: Floats, lookahead: float, most_new: int, new_classes: int, seed: int
    ) -> tuple[Indices, NDArray[np.bool_], int]: ...
    def ascend_batches(
        self,
        chosen: Indices,
        size: int,
        cache: NDArray[Any],
        slots: Indices,
        reduction: float,
        effort: float,
        seed: int,
    ) -> None: ...

class PairAscent:
    def __init__(
        self,
        iterate: KernelIterate,
        chosen: Indices,
        listed: NDArray[np.bool_],
        grams: list[NDArray[Any]],
        centred: bool,
        seed: int,
    ) -> None: ...
    def run(self, gap: float, most_steps: float, momentum: float, slack: float) -> bool: ...
    @property
    def steps(self) -> float: ...

def implied_coefficients(rows: ScoredRows, C: float, multipliers: Floats) -> Floats: ...
