"""Fits along a range of temperatures or of C, each started from its neighbour."""

from collections.abc import Iterable
from typing import Any, TypeVar

from .._types import MatrixLike
from .base import BaseMCL, Keep, Pair

Estimator = TypeVar("Estimator", bound=BaseMCL)


def cheapest_order(points: list[Pair]) -> list[Pair]:
    """The distinct points from the easiest, warm with small C, in rows of rising C that snake through temperature."""
    ordered: list[Pair] = []
    for row, C in enumerate(sorted({C for C, _ in points})):
        ordered += sorted({point for point in points if point[0] == C}, reverse=row % 2 == 0)
    return ordered


def fit_points(
    estimator: BaseMCL, X: MatrixLike, y: Any, sample_weight: Any, points: list[Pair], keep: Keep | None = None
) -> list[Any]:
    """A fitted copy of the estimator for each (C, temperature), or what `keep` makes of it, in the order given."""
    if not isinstance(estimator, BaseMCL):
        raise ValueError(f"A path needs a LinearMCL or a KernelMCL, not {type(estimator).__name__}.")
    if not points:
        raise ValueError("A path needs at least one value.")
    estimator._check_parameters(points)
    order = cheapest_order(points)
    fitted = dict(zip(order, estimator._fit_path(X, y, sample_weight, order, keep), strict=True))
    return [fitted[point] if keep else fitted[point]._twin() for point in points]


def _listed(values: Iterable[float], name: str) -> list[float]:
    if not isinstance(values, Iterable) or isinstance(values, str):
        raise ValueError(f"{name} must be a sequence of numbers. Got {values!r}.")
    return list(values)


def temperature_path(
    estimator: Estimator, X: MatrixLike, y: Any, temperatures: Iterable[float], *, sample_weight: Any = None
) -> list[Estimator]:
    """Fit a copy of the estimator at each temperature, each to its own certified optimum.

    The fits run from warm to cold, and share validation, factors and kernel values. The estimator is not changed.

    Returns
    -------
    list of fitted estimators, in the order of `temperatures`
    """
    C = getattr(estimator, "C", 1.0)
    return fit_points(estimator, X, y, sample_weight, [(C, T) for T in _listed(temperatures, "temperatures")])


def regularization_path(
    estimator: Estimator, X: MatrixLike, y: Any, Cs: Iterable[float], *, sample_weight: Any = None
) -> list[Estimator]:
    """Fit a copy of the estimator at each C, each to its own certified optimum.

    The fits run from small C to large, and share validation, factors and kernel values. The estimator is not changed.

    Returns
    -------
    list of fitted estimators, in the order of `Cs`
    """
    T = getattr(estimator, "temperature", 1.0)
    return fit_points(estimator, X, y, sample_weight, [(C, T) for C in _listed(Cs, "Cs")])
