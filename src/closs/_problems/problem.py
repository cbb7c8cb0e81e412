"""What an estimator asks of a problem."""

import math
from dataclasses import dataclass, replace
from typing import Protocol

from .._solvers.result import Point, Result
from .._solvers.stopping import StoppingRule


@dataclass(frozen=True)
class Settings:
    """The parameters that stay fixed along a path."""

    classes: int
    loss: str
    margin: float
    intercept: bool
    solver: str
    seed: int
    weight_unit: float = 1.0  # the problem's weights are the user's over this, and its C is the user's times this
    l1_ratio: float = 0.0
    sparsity: str = "weights"

    def for_newton(self) -> "Settings":
        """The same, with "auto" confined to Newton's preconditioners."""
        return replace(self, solver="newton") if self.solver == "auto" else self


def weight_unit(largest_weight: float) -> float:
    """The power of two that brings the largest weight into [1, 2). Only the products of C and the weights matter."""
    return math.ldexp(1, math.frexp(largest_weight)[1] - 1)


class Problem(Protocol):
    """Rows, labels and settings. It keeps what is worth keeping from one solve to the next, such as factors."""

    settings: Settings

    def solve(self, C: float, temperature: float, start: Point | None, rule: StoppingRule) -> Result:
        """The result's coefficients become the public attributes unchanged, and its certificate is theirs."""


class NonFiniteError(ValueError):
    """The data's sums of squares are not finite. The caller knows the data, and can say more."""
