"""Fits along a range of temperatures or of C, each started from its neighbour."""

from collections.abc import Iterable
from typing import Any, TypeVar

from sklearn.base import clone

from .._estimators.plain import PlainMCL
from .._inputs.matrices import check_sparse
from .._paths.path import Pair, cheapest_order
from .._search.pipelines import fit_front, last_step, routing_enabled
from .._types import MatrixLike

Estimator = TypeVar("Estimator")


def has_paths(estimator: Any) -> bool:
    """Whether it is an MCL estimator whose `fit` is a path of one point: not a subclass with a `fit` of its own."""
    return isinstance(estimator, PlainMCL) and type(estimator).fit is PlainMCL.fit


def _fit_points(estimator: PlainMCL, X: MatrixLike, y: Any, points: list[Pair], **weights: Any) -> list[Any]:
    """A fitted copy of the estimator for each point, in the order given."""
    if not has_paths(estimator):
        return [clone(estimator).set_params(C=C, temperature=T).fit(X, y, **weights) for C, T in points]
    order = cheapest_order(points)
    fits = dict(zip(order, estimator._fit_path(X, y, weights.get("sample_weight"), order), strict=True))
    return [estimator._fitted_copy(point, fits[point]) for point in points]


def _path(estimator: Any, X: MatrixLike, y: Any, sample_weight: Any, name: str, values: list[float]) -> list[Any]:
    """Fitted copies of the estimator, at each value of the last step's parameter `name`."""
    model, prefix = last_step(estimator)
    if not isinstance(model, PlainMCL):
        kind = type(model).__name__
        raise ValueError(f"A path needs a LinearMCL, a KernelMCL or a Pipeline that ends in one, not {kind}.")
    if not values:
        raise ValueError("A path needs at least one value.")
    points = [(value, model.temperature) if name == "C" else (model.C, value) for value in values]
    model._check_points(points)
    keyword = "sample_weight" if routing_enabled() else prefix + "sample_weight"
    weights = {} if sample_weight is None else {keyword: sample_weight}
    if model is estimator:
        return _fit_points(model, X, y, points, **weights)
    check_sparse(X)
    front = fit_front(estimator, X, y, weights)
    rows = front.fit_arguments
    return [front.ending_in(fitted) for fitted in _fit_points(model, rows.X, rows.y, points, **rows.metadata)]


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
