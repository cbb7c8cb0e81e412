"""Advice for arguments that scikit-learn's classifiers take and ours do not."""

import functools
import inspect
import math
from collections.abc import Collection
from typing import Any, Self

from sklearn.base import BaseEstimator

_MULTICLASS = "Every fit is a true multiclass one; loss chooses which. OneVsRestClassifier can wrap the estimator."
_BY_NAME = {
    "n_jobs": "Use n_threads, which by default takes every core.",
    "penalty": "The penalty is L2. LinearMCL takes l1_ratio=1 for L1, and a value between 0 and 1 for the elastic net.",
    "probability": "predict_proba exists at any temperature > 0, the default included, and costs no extra fit.",
    "dual": "Use solver='dual', or leave the choice to solver='auto'.",
    "multi_class": _MULTICLASS,
    "decision_function_shape": _MULTICLASS,
    "break_ties": _MULTICLASS,
    "intercept_scaling": "The intercepts are not penalised, so they need no scaling.",
    "shrinking": "The solvers shrink by themselves, and it does not change the result.",
    "l1_ratios": "LinearMCLCV takes one l1_ratio. To search several, use PathSearchCV.",
    "alpha": "Use C = 1 / (alpha * n_samples), or half that with two classes.",
}
_LISTS = {"C": "Cs", "gamma": "gammas", "temperature": "temperatures"}
_SOLVER = "Use solver='auto': every solver reaches the same optimum."
_BY_VALUE: dict[tuple[str, object], str] = {
    ("C", math.inf): "For a hard margin, or next to no penalty, use a large C such as 1e6 on standardised features.",
    **{("solver", name): _SOLVER for name in ("lbfgs", "liblinear", "sag", "saga")},
    ("loss", "hinge"): "For the hinge, keep the default loss and set temperature=0.",
    ("loss", "squared_hinge"): "For a smooth hinge, keep the default loss and set a temperature such as 0.3.",
    ("loss", "log_loss"): "For logistic regression, keep the default loss and set margin=0.",
}


def advice_on_value(name: str, value: object) -> str:
    """A sentence to add to the refusal of this value, or nothing."""
    advice = _BY_VALUE.get((name, value)) if isinstance(value, str | float) else None
    return f" {advice}" if advice else ""


@functools.cache
def _foreign_advice(estimator_class: type) -> dict[str, str]:
    """By the name of each parameter that the class lacks. It is cached, since every clone asks."""
    parameters = inspect.signature(estimator_class.__init__).parameters  # type: ignore[misc]
    if any(other.kind == other.VAR_KEYWORD for other in parameters.values()):
        return {}
    lists = {name: f"Give a list as {plural}." for name, plural in _LISTS.items() if plural in parameters}
    return {name: advice for name, advice in (_BY_NAME | lists).items() if name not in parameters}


def _refuse_foreign(estimator_class: type, names: Collection[str], error: type[Exception]) -> None:
    advice = _foreign_advice(estimator_class)
    for name in advice.keys() & names:
        raise error(f"{estimator_class.__name__} has no parameter {name!r}. {advice[name]}")


class ExplainsForeignParameters(BaseEstimator):
    """Raises the errors that Python and scikit-learn would for an unknown parameter, but names its equivalent."""

    def __new__(cls, *_: Any, **parameters: Any) -> Self:
        _refuse_foreign(cls, parameters, TypeError)
        return super().__new__(cls)

    def set_params(self, **params: Any) -> Self:
        """Set the estimator's parameters, and return it."""
        _refuse_foreign(type(self), params, ValueError)
        return super().set_params(**params)
