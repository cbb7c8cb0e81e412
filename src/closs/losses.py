"""The losses on their own, from the compiled code that the solvers use.

`scores` is an (n, m) array of margin vectors, and `y` holds n class indices. With two classes, `scores` may also
be a vector, as `decision_function` returns: s stands for the margin vector (-s/2, s/2), and derivatives are then in s,
with shape (n,). Every function takes:

loss : {"crammer_singer", "weston_watkins", "lee_lin_wahba"}, default="crammer_singer"
temperature : float, default=1.0
margin : float, default=1.0

>>> value([[0.0, 0.0, 0.0]], [0], temperature=0).tolist()
[1.0]
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from . import _core
from ._estimators import parameters as check
from ._inputs.matrices import refuse_masked
from ._inputs.targets import check_class_indices
from ._solvers.expected_loss import minimise_expected_loss
from ._system.threads import thread_team
from ._types import Floats

__all__ = ["gradient", "hessian", "optimal_scores", "probabilities", "value"]

_TWO_CLASSES = np.array([-0.5, 0.5])  # the margin vector of a single score of 1


def _checked(name: str, array: ArrayLike, loss: str, temperature: float, margin: float) -> Floats:
    warm = name not in ("value", "gradient")
    rules = {
        "loss": check.LOSS,
        "temperature": check.POSITIVE if warm else check.NON_NEGATIVE,
        "margin": check.NON_NEGATIVE,
    }
    check.check_parameters(name, {"loss": loss, "temperature": temperature, "margin": margin}, rules)
    kind = "P" if name == "optimal_scores" else "scores"
    refuse_masked(array, kind)
    checked = check_array(
        array, dtype=np.float64, ensure_2d=kind == "P", ensure_min_samples=0, ensure_min_features=2, input_name=kind
    )
    if checked.ndim == 0:
        raise ValueError(f"scores must hold a row or a number for each sample. Got the single number {checked}.")
    return np.require(checked, requirements="A")


def _formula(name: str, scores: ArrayLike, y: Any, loss: str, temperature: float, margin: float) -> Floats:
    table = _checked(name, scores, loss, temperature, margin)
    is_vector = table.ndim == 1
    if is_vector:
        table = np.outer(table, _TWO_CLASSES)
    labels = None if name == "probabilities" else check_class_indices(y, *table.shape)
    with thread_team(None) as team:
        values = _core.loss_formula(team, name, loss, table, labels, temperature, margin)
    if is_vector and name == "gradient":
        return values @ _TWO_CLASSES
    if is_vector and name == "hessian":
        return values @ _TWO_CLASSES @ _TWO_CLASSES
    return values


def value(
    scores: ArrayLike, y: ArrayLike, *, loss: str = "crammer_singer", temperature: float = 1.0, margin: float = 1.0
) -> Floats:
    """Each row's loss, shape (n,)."""
    return _formula("value", scores, y, loss, temperature, margin)


def gradient(
    scores: ArrayLike, y: ArrayLike, *, loss: str = "crammer_singer", temperature: float = 1.0, margin: float = 1.0
) -> Floats:
    """Each row's gradient in its scores, shape (n, m). At temperature 0 it is the limit, which is a subgradient."""
    return _formula("gradient", scores, y, loss, temperature, margin)


def hessian(
    scores: ArrayLike, y: ArrayLike, *, loss: str = "crammer_singer", temperature: float = 1.0, margin: float = 1.0
) -> Floats:
    """Each row's Hessian in its scores, shape (n, m, m). Needs temperature > 0."""
    return _formula("hessian", scores, y, loss, temperature, margin)


def probabilities(
    scores: ArrayLike, *, loss: str = "crammer_singer", temperature: float = 1.0, margin: float = 1.0
) -> Floats:
    """The class probabilities under which each row minimises the expected loss, shape (n, m). Needs temperature > 0."""
    return _formula("probabilities", scores, None, loss, temperature, margin)


def optimal_scores(
    P: ArrayLike, *, loss: str = "crammer_singer", temperature: float = 1.0, margin: float = 1.0
) -> Floats:
    """The scores, summing to zero, that minimise the expected loss under each row of P, shape (n, m).

    This is the inverse of `probabilities`. It needs temperature > 0, and rows of P that are positive and sum to 1.
    """
    table = _checked("optimal_scores", P, loss, temperature, margin)
    if (table <= 0).any() or not np.allclose(table.sum(axis=1), 1, rtol=0, atol=1e-6):
        raise ValueError("Each row of P must sum to 1 and be positive: a class of probability 0 has no finite score.")
    with thread_team(None) as team:
        return minimise_expected_loss(team, table, loss, temperature, margin)
