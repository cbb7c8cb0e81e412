"""What solvers take and return."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from .._core import Bound
from .._types import Floats
from .report import Status

SUM_ROUNDING = 2e-14  # added to every relative gap: the objective and its bound are sums in float64
NO_BOUND = Bound(0.0, 0.0)  # no loss is negative


@dataclass(frozen=True)
class Point:
    """A model, the problem that it solved, and what else a warm start can use."""

    coefficients: Floats  # classes x (columns, then the intercept if there is one)
    C: float
    temperature: float
    tau: float = 0.0  # the extra temperature that continuation had come down to
    multipliers: Floats | None = None  # classes x rows; only ever a hint, and a later solve may overwrite them
    is_trusted: bool = False  # whether a solver is to start here, at this tau, without comparing it with zero

    def detached(self) -> "Point":
        """With multipliers that no solver holds, so that the point can start several fits."""
        return self if self.multipliers is None else replace(self, multipliers=self.multipliers.copy(order="K"))


class Certificate(NamedTuple):
    """A model's objective, and a lower bound on the optimum."""

    objective: float
    bound: Bound
    rounding: float = 0.0  # how much larger the objective could be, given the rounding of the model's scores

    @property
    def gap(self) -> float:
        """The relative duality gap."""
        if self.objective == 0:
            return 0.0
        return max(1 - self.bound.value / self.objective, 0) + self.rounding / self.objective + SUM_ROUNDING


class Iteration(NamedTuple):
    seconds: float  # since the fit began
    temperature: float  # that the solver worked at
    objective: float  # the best so far


@dataclass(frozen=True)
class Result:
    point: Point
    certificate: Certificate  # of that point's model
    status: Status
    solver: str
    history: tuple[Iteration, ...]


def better(old: tuple[Point, Certificate], new: tuple[Point, Certificate]) -> tuple[Point, Certificate]:
    """The model with the lower objective, under the higher bound, and with the newer multipliers."""
    point, certificate = min(new, old, key=lambda pair: pair[1].objective + pair[1].rounding)
    return replace(point, multipliers=new[0].multipliers), certificate._replace(bound=max(old[1].bound, new[1].bound))
