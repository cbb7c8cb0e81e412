"""What linear and kernel paths share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._core import Team
from .._inputs.targets import Targets
from .._models.model import AffineModel, InverseLink, from_public_rows, to_public_rows
from .._problems.problem import Problem, Settings, weight_unit
from .._solvers.report import FitReport
from .._solvers.result import Point
from .._solvers.stopping import StoppingRule, fit_report
from .._types import Floats, Table

Pair = tuple[float, float]  # C, temperature


@dataclass(frozen=True, eq=False)
class Fit:
    """The result of one solve. It does not keep the problem's factors and caches alive."""

    point: Point  # a warm start for another solve, on any path; its C is not scaled by the weights' unit
    report: FitReport
    model: Callable[[], AffineModel]  # made on demand, since a kernel model copies its support vectors


@dataclass(frozen=True)
class PathSettings:
    """The estimator's parameters that stay fixed along a path."""

    loss: str
    margin: float
    intercept: bool
    solver: str
    seed: int

    def for_problem(self, classes: int, unit: float = 1.0) -> Settings:
        return Settings(classes, self.loss, self.margin, self.intercept, self.solver, self.seed, unit)

    def open(self, X: Table, targets: Targets, team: Team) -> "Path":
        """Poses the problem on validated rows, with the weights in a unit that keeps their sums in range."""
        unit = weight_unit(targets.weights.max())
        if unit != 1:
            targets = replace(targets, weights=targets.weights / unit)
        return self._open(X, targets, self.for_problem(int(targets.active.sum()), unit), team)

    def _open(self, X: Table, targets: Targets, settings: Settings, team: Team) -> "Path":
        raise NotImplementedError


class Path:
    """A problem, which keeps its factors and kernel values from one solve to the next, and the classes of its rows."""

    def __init__(self, problem: Problem, classes: np.ndarray[Any, Any], active: np.ndarray[Any, Any]) -> None:
        self.problem, self.classes, self.active = problem, classes, active

    def solve(self, C: float, temperature: float, rule: StoppingRule, start: Point | None = None) -> Fit:
        """Fits one point. It may overwrite the multipliers of `start`, and those of this path's earlier fits."""
        settings = self.problem.settings
        start = start and replace(start, C=start.C * settings.weight_unit)
        try:
            result = self.problem.solve(float(C) * settings.weight_unit, float(temperature), start, rule)
        except FloatingPointError as error:
            raise ValueError(f"C, the weights or X are too large for float64: {error}.") from None
        rows = to_public_rows(result.point.coefficients, self.active)
        intercept = rows[:, -1].copy() if settings.intercept else np.zeros(len(rows))
        link = InverseLink(settings.loss, float(temperature), settings.margin)
        model = self._model(link, intercept, rows[:, : rows.shape[1] - settings.intercept])
        return Fit(replace(result.point, C=float(C), temperature=link.temperature), fit_report(result, rule), model)

    def coefficients_of(self, model: AffineModel) -> Floats | None:
        """An earlier model of the same classes as a point's coefficients, or None if it is of no use to this path."""
        rows = self._public_coefficients(model)
        if rows is None:
            return None
        if not self.problem.settings.intercept:
            return from_public_rows(rows, self.active)
        rows = from_public_rows(np.column_stack([rows, model.intercept]), self.active)
        rows[:, -1] -= rows[:, -1].mean()  # intercepts that the user gave need not sum to zero
        return rows

    def _model(self, link: InverseLink, intercept: Floats, coefficients: Floats) -> Callable[[], AffineModel]:
        """A function that builds the model. `coefficients` is in scikit-learn's layout, without the intercepts."""
        raise NotImplementedError

    def _public_coefficients(self, model: Any) -> Floats | None:
        """The `coefficients` from which `_model` would build this model, or None if they do not suit the problem."""
        raise NotImplementedError


def cheapest_order(points: list[Pair]) -> list[Pair]:
    """Orders the distinct points so that each is a good warm start for the next.

    The easiest comes first: the smallest C at the highest T. C then rises, while T falls and rises in turn.
    """
    ordered: list[Pair] = []
    for row, C in enumerate(sorted({C for C, _ in points})):
        ordered += sorted({point for point in points if point[0] == C}, reverse=row % 2 == 0)
    return ordered
