from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._types import Floats, Indices
from .design import Matrix
from .runtime import Team

COARSE_STEPS: int
FAR_EXPONENT: int

class Kernel:
    def __init__(self, name: str, gamma: float, coef0: float, degree: int, centre: Floats) -> None: ...
    def values(
        self,
        team: Team,
        left: Matrix,
        left_rows: Indices,
        right: Matrix,
        right_rows: Indices,
        out: NDArray[np.floating[Any] | np.uint16],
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
        single: bool = False,
    ) -> None: ...
