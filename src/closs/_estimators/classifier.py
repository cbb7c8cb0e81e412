"""Prediction, for any classifier that gives each row a margin vector."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .. import _core
from .._core import Team
from .._problems.matrices import check_matrix, explain_non_finite
from .._system.threads import thread_team
from .._types import Floats, MatrixLike, Table
from .habits import ExplainsForeignParameters
from .parameters import COMMON_RULES, check_parameters
from .saving import Saveable

_LOG_OF_NOTHING = float(np.log(np.finfo(np.float64).tiny))  # for a class that had no weight


class _needs_warmth:
    """A method that exists only at T > 0. Unlike `available_if` alone, its error says what to do instead."""

    def __init__(self, method: Any) -> None:
        self.method = available_if(lambda _: True)(method)
        self.__doc__ = method.__doc__

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is not None and getattr(model, "_fitted", vars(model))["temperature"] == 0:
            raise AttributeError(
                "A model at temperature=0 is an SVM, and has no probabilities. Fit with temperature > 0, use "
                "decision_function, or wrap the model in sklearn.calibration.CalibratedClassifierCV."
            )
        return self.method.__get__(model, owner)


class MarginClassifier(ClassifierMixin, ExplainsForeignParameters, Saveable):
    """Subclasses provide `_scores`, and set the attributes below when they fit."""

    n_threads: int | None
    classes_: np.ndarray[Any, Any]
    _active: np.ndarray[Any, Any]  # by class, whether it had weight in the fit
    _fitted: dict[str, Any]  # the temperature, margin and loss of the fit, whatever `set_params` has done since

    def _scores(self, X: Table, team: Team) -> Floats:
        """Margin vectors for all classes, with 0 for those left out."""
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _twin(self) -> Self:
        """A copy that shares the fitted arrays, the per-row ones included."""
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def _blank(self) -> Self:
        """An unfitted twin to fit into, so that a fit which fails leaves this one whole."""
        twin = self._twin()
        twin.__dict__ = {name: value for name, value in vars(self).items() if not self._is_learned(name)}
        return twin

    def _adopt(self, twin: Self) -> Self:
        self.__dict__ = twin.__dict__
        return self

    @staticmethod
    def _is_learned(name: str) -> bool:
        return name.endswith("_") or name in ("_active", "_fitted", "_multipliers")

    def _checked(self, X: MatrixLike) -> Table:
        check_is_fitted(self)
        check_parameters(type(self).__name__, vars(self), {"n_threads": COMMON_RULES["n_threads"]})
        return check_matrix(self, X, reset=False)

    def margin_vectors(self, X: MatrixLike) -> Floats:
        """The scores of each class, shape (n_samples, n_classes). Each row sums to zero."""
        X = self._checked(X)
        with thread_team(self.n_threads) as team:
            scores = self._scores(X, team)
        if not (np.isfinite(scores.min()) and np.isfinite(scores.max())):
            explain_non_finite(X, type(self).__name__)
            raise ValueError("The scores overflow: X holds values far too large for this model.")
        return scores

    def decision_function(self, X: MatrixLike) -> Floats:
        """The margin vectors; with two classes, the second score less the first, shape (n_samples,)."""
        scores = self.margin_vectors(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: MatrixLike) -> np.ndarray[Any, Any]:
        """The class with the largest score."""
        return self._likeliest(self.margin_vectors(X))

    @_needs_warmth
    def predict_proba(self, X: MatrixLike) -> Floats:
        """The class probabilities under which each margin vector minimises the expected loss. Needs T > 0."""
        return self._probabilities(self.margin_vectors(X), "probabilities", 0.0)

    @_needs_warmth
    def predict_log_proba(self, X: MatrixLike) -> Floats:
        """The logarithms of the probabilities, finite even where those underflow. Needs T > 0."""
        return self._probabilities(self.margin_vectors(X), "log_probabilities", _LOG_OF_NOTHING)

    def _of_active(self, scores: Floats) -> Floats:
        return scores if self._active.all() else scores[:, self._active]

    def _likeliest(self, scores: Floats) -> np.ndarray[Any, Any]:
        return np.asarray(self.classes_[self._active][self._of_active(scores).argmax(axis=1)])

    def _probabilities(self, scores: Floats, formula: str, absent: float) -> Floats:
        loss, temperature, margin = (self._fitted[name] for name in ("loss", "temperature", "margin"))
        with thread_team(self.n_threads) as team:
            values = _core.loss_formula(team, formula, loss, self._of_active(scores), None, temperature, margin)
        return self._among_all_classes(values, log=absent < 0)

    def _among_all_classes(self, values: Floats, *, log: bool) -> Floats:
        """From the probabilities of the active classes, or their logarithms, to those of all."""
        if self._active.all():
            return values
        out = np.full((len(values), len(self._active)), _LOG_OF_NOTHING if log else 0.0)
        if log:
            np.minimum(out, values.min(axis=1, keepdims=True), out=out)
        out[:, self._active] = values
        return out
