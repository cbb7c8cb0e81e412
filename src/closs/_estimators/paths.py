"""Fits along a range of temperatures or of C, each started from its neighbour."""

from collections.abc import Iterable
from typing import Any, TypeVar

from .._inputs.matrices import check_sparse
from .._types import MatrixLike
from .base import BaseMCL, Keep, Pair
from .pipelines import fit_front, last_step, routing_enabled

Estimator = TypeVar("Estimator")


def cheapest_order(points: list[Pair]) -> list[Pair]:
    """The distinct points from the easiest, warm with small C, in rows of rising C that snake through temperature."""
    ordered: list[Pair] = []
    for row, C in enumerate(sorted({C for C, _ in points})):
        ordered += sorted({point for point in points if point[0] == C}, reverse=row % 2 == 0)
    return ordered


def has_paths(estimator: Any) -> bool:
    """Whether it is an MCL estimator whose `fit` is a path of one point: not a subclass with a `fit` of its own."""
    return isinstance(estimator, BaseMCL) and type(estimator).fit is BaseMCL.fit


def fit_points(
    estimator: BaseMCL, X: MatrixLike, y: Any, points: list[Pair], keep: Keep | None = None, sample_weight: Any = None
) -> list[Any]:
    """A fitted copy of the estimator for each (C, temperature), or what `keep` makes of it, in the order given."""
    estimator._check_parameters(points)
    order = cheapest_order(points)
    fitted = dict(zip(order, estimator._fit_path(X, y, sample_weight, order, keep), strict=True))
    return [fitted[point] if keep else fitted[point]._twin() for point in points]


def _path(estimator: Any, X: MatrixLike, y: Any, sample_weight: Any, name: str, values: list[float]) -> list[Any]:
    """Fitted copies of the estimator, at each value of the last step's parameter `name`."""
    model, prefix = last_step(estimator)
    if not isinstance(model, BaseMCL) or not hasattr(model, name):
        kind = type(model).__name__
        raise ValueError(f"A path needs a LinearMCL, a KernelMCL or a Pipeline that ends in one, not {kind}.")
    if not values:
        raise ValueError("A path needs at least one value.")
    points = [(value, model.temperature) if name == "C" else (model.C, value) for value in values]
    if model is estimator:
        return fit_points(model, X, y, points, sample_weight=sample_weight)
    model._check_parameters(points)
    check_sparse(X)
    keyword = "sample_weight" if routing_enabled() else prefix + "sample_weight"
    front = fit_front(estimator, X, y, {} if sample_weight is None else {keyword: sample_weight})
    rows = front.fit_arguments
    return [front.ending_in(fitted) for fitted in fit_points(model, rows.X, rows.y, points, **rows.metadata)]


def _listed(values: Iterable[float], name: str) -> list[float]:
    if not isinstance(values, Iterable) or isinstance(values, str):
        raise ValueError(f"{name} must be a sequence of numbers. Got {values!r}.")
    return list(values)


def temperature_path(
    estimator: Estimator, X: MatrixLike, y: Any, temperatures: Iterable[float], *, sample_weight: Any = None
) -> list[Estimator]:
    """Fit a copy of the estimator at each temperature, each to its own certified optimum.

    The fits run from warm to cold, and share validation, factors and kernel values. The estimator is not changed.
    It may be a Pipeline that ends in an MCL estimator: the copies then share one fit of its transformers.

    Returns
    -------
    list of fitted estimators, in the order of `temperatures`
    """
    return _path(estimator, X, y, sample_weight, "temperature", _listed(temperatures, "temperatures"))


def regularization_path(
    estimator: Estimator, X: MatrixLike, y: Any, Cs: Iterable[float], *, sample_weight: Any = None
) -> list[Estimator]:
    """Fit a copy of the estimator at each C, each to its own certified optimum.

    The fits run from small C to large, and share validation, factors and kernel values. The estimator is not changed.
    It may be a Pipeline that ends in an MCL estimator: the copies then share one fit of its transformers.

    Returns
    -------
    list of fitted estimators, in the order of `Cs`
    """
    return _path(estimator, X, y, sample_weight, "C", _listed(Cs, "Cs"))
