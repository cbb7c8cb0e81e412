"""Prediction, for any classifier that gives each row a margin vector."""

import contextlib
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .. import _core
from .._core import Matrix, Team
from .._inputs.matrices import check_matrix, explain_non_finite, row_count
from .._problems.prediction import FEW_ROWS
from .._system.threads import thread_count, thread_team
from .._types import Floats, MatrixLike, Table
from .habits import ExplainsForeignParameters
from .parameters import COMMON_RULES, check_parameters
from .saving import Saveable

_LOG_OF_NOTHING = float(np.log(np.finfo(np.float64).tiny))  # for a class that had no weight
_THREADS_RULE = {"n_threads": COMMON_RULES["n_threads"]}
_FEW_VALUES = 10_000  # up to this many, a mask of the finite ones is quicker than scikit-learn's check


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


def _plain_rows(X: MatrixLike, names: np.ndarray[Any, Any] | None) -> Table | None:
    """X as scikit-learn's validation would return it, if that is plain to see; else None.

    That validation takes many times as long as the prediction of one row. It is left every case that could need an
    error or a warning. `names` are the columns' names in the fit.
    """
    if names is not None:
        if not (hasattr(X, "iloc") and X.ndim == 2 and len(X) <= FEW_ROWS and X.columns.tolist() == names.tolist()):
            return None
        X = X.to_numpy()
    elif type(X) in (sp.csr_array, sp.csr_matrix):
        with contextlib.suppress(ValueError):
            return Matrix(X).source  # which has checked its arrays
    elif type(X) is list and len(X) == 1 and not np.ma.isMaskedArray(X[0]):
        with contextlib.suppress(ValueError):
            X = np.asarray(X)
    if type(X) is not np.ndarray or X.ndim != 2:
        return None
    if X.dtype.kind in "biu":
        return X.astype(np.float64)
    return X if X.dtype in (np.float64, np.float32) and X.flags.aligned else None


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
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        check_parameters(type(self).__name__, vars(self), _THREADS_RULE)
        return self._validated(X, reset=False)

    def _validated(self, X: MatrixLike, *, reset: bool) -> Table:
        """X as the core reads it. With `reset`, it records the number and names of the columns."""
        plain = None if reset else _plain_rows(X, getattr(self, "feature_names_in_", None))
        if plain is not None and plain.shape[0] > 0 and plain.shape[1] == getattr(self, "n_features_in_", None):
            return plain
        return check_matrix(self, X, reset=reset)

    def _refuse_non_finite(self, X: Table) -> None:
        values = X if isinstance(X, np.ndarray) else X.data
        if values.size > _FEW_VALUES or not np.isfinite(values).all():
            explain_non_finite(X, type(self).__name__)

    def _team(self, rows: int) -> contextlib.AbstractContextManager[Team]:
        """A few rows call no BLAS, and limiting its threads would be much of their time."""
        if rows <= FEW_ROWS:
            return contextlib.nullcontext(Team(thread_count(self.n_threads)))
        return thread_team(self.n_threads)

    def margin_vectors(self, X: MatrixLike) -> Floats:
        """The scores of each class, shape (n_samples, n_classes). Each row sums to zero."""
        X = self._checked(X)
        with self._team(row_count(X)) as team, np.errstate(under="ignore"):
            scores = self._scores(X, team)
        if not np.isfinite(scores).all():
            self._refuse_non_finite(X)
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
        with self._team(len(scores)) as team:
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
