"""scikit-learn's side of prediction, for any classifier that gives each row a margin vector."""

import contextlib
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._core import Matrix, Team
from .._inputs.matrices import check_matrix, explain_non_finite, row_count
from .._models.model import InverseLink, Model
from .._problems.prediction import FEW_ROWS
from .._system.threads import quick_team, thread_team
from .._types import Floats, MatrixLike, Table
from .habits import ExplainsForeignParameters
from .parameters import COMMON_RULES, check_parameters
from .saving import Saveable

Attributes = dict[str, Any]  # an estimator's fitted attributes, by name

_THREADS_RULE = {"n_threads": COMMON_RULES["n_threads"]}


class _needs_probabilities:
    """A method that exists only at T > 0. Unlike `available_if` alone, its error says what to do instead."""

    def __init__(self, method: Any) -> None:
        self.method = available_if(lambda _: True)(method)
        self.__doc__ = method.__doc__

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is not None and not model._has_probabilities():
            raise AttributeError(
                "A model at temperature=0 is an SVM, and has no probabilities. Fit with temperature > 0, use "
                "decision_function, or wrap the model in sklearn.calibration.CalibratedClassifierCV."
            )
        return self.method.__get__(model, owner)


def _plain_rows(X: MatrixLike, names: np.ndarray[Any, Any] | None) -> Table | None:
    """A quick substitute for scikit-learn's validation of X, which returns None unless X is clearly valid.

    That validation takes many times as long as the prediction of one row. Every case that could need an error or a
    warning is left to it. `names` are the columns' names in the fit.
    """
    if names is not None:
        if not (hasattr(X, "iloc") and X.ndim == 2 and len(X) <= FEW_ROWS and X.columns.tolist() == names.tolist()):
            return None
        X = X.to_numpy()
        if X.dtype.kind == "f" and not np.isfinite(X).all():
            return None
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


def column_names(estimator: Any) -> list[str]:
    """The columns' names in the fit, or else x0, x1 and so on, as in scikit-learn."""
    numbered = (f"x{index}" for index in range(estimator.n_features_in_))
    return [str(name) for name in getattr(estimator, "feature_names_in_", numbered)]


class Columns(BaseEstimator):
    """Receives `n_features_in_` and `feature_names_in_` from scikit-learn's validation, until the fit has succeeded."""


class MarginClassifier(ClassifierMixin, ExplainsForeignParameters, Saveable):
    """An estimator holds parameters, and publishes a fitted model as attributes. It predicts through that model."""

    temperature: float
    n_threads: int | None
    n_features_in_: int
    classes_: np.ndarray[Any, Any]
    _active: np.ndarray[Any, Any]  # by class, whether it had weight in the fit
    _fitted: dict[str, Any]  # the parameters of the fit, whatever `set_params` has done since

    def _model(self) -> Model:
        """The model that the fitted attributes describe now. It shares their arrays."""
        raise NotImplementedError

    def _link(self) -> InverseLink:
        return InverseLink(self._fitted["loss"], self._fitted["temperature"], self._fitted["margin"])

    def _has_probabilities(self) -> bool:
        return (self._link().temperature if self.__sklearn_is_fitted__() else self.temperature) != 0

    def _publish(self, attributes: Attributes) -> Self:
        """Sets the fitted attributes. It is the last step of a fit, so a failed fit leaves the earlier one whole."""
        for name in ("n_features_in_", "feature_names_in_"):  # the new rows may have neither
            self.__dict__.pop(name, None)
        self.__dict__.update(attributes)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _training_rows(self, X: MatrixLike, columns: Columns) -> Table:
        """X as the core reads it. The number and names of its columns go to `columns`."""
        return check_matrix(columns, X, reset=True, owner=type(self).__name__)

    def _rows_to_predict(self, X: MatrixLike) -> Table:
        """X as the core reads it, if its columns are those of the fit."""
        plain = _plain_rows(X, getattr(self, "feature_names_in_", None))
        if plain is not None and plain.shape[0] > 0 and plain.shape[1] == getattr(self, "n_features_in_", None):
            return plain
        return check_matrix(self, X, reset=False)

    def _refuse_non_finite(self, X: Table) -> None:
        explain_non_finite(X)

    def _checked_model(self) -> Model:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        check_parameters(type(self).__name__, vars(self), _THREADS_RULE)
        return self._model()

    def _team(self, rows: int) -> contextlib.AbstractContextManager[Team]:
        if rows <= FEW_ROWS:
            return contextlib.nullcontext(quick_team(self.n_threads))
        return thread_team(self.n_threads)

    def _scores(self, score: Callable[[Table, Team], Floats], X: MatrixLike) -> Floats:
        X = self._rows_to_predict(X)
        with self._team(row_count(X)) as team, np.errstate(under="ignore"):
            scores = score(X, team)
        if not np.isfinite(scores).all():
            if isinstance(X, np.ndarray) or sp.issparse(X):
                self._refuse_non_finite(X)
            raise ValueError("The scores overflow: X holds values far too large for this model.")
        return scores

    def _probabilities(self, X: MatrixLike, *, log: bool) -> Floats:
        model = self._checked_model()
        scores = self._scores(model.margin_vectors, X)
        with self._team(len(scores)) as team:
            return model.probabilities(scores, team, log=log)

    def margin_vectors(self, X: MatrixLike) -> Floats:
        """The scores of each class, shape (n_samples, n_classes). Each row sums to zero."""
        return self._scores(self._checked_model().margin_vectors, X)

    def decision_function(self, X: MatrixLike) -> Floats:
        """The margin vectors; with two classes, the second score less the first, shape (n_samples,).

        A linear model gives ``X @ coef_.T + intercept_``, whose rows need not sum to zero under ``sparsity="weights"``.
        """
        model = self._checked_model()
        return model.decision_function(self._scores(model.decision_scores, X))

    def predict(self, X: MatrixLike) -> np.ndarray[Any, Any]:
        """The class with the largest score."""
        model = self._checked_model()
        return model.labels(self._scores(model.margin_vectors, X))

    @_needs_probabilities
    def predict_proba(self, X: MatrixLike) -> Floats:
        """The class probabilities.

        A calibrated model gives ``softmax(probability_scale_ * margin_vectors(X))``. Any other needs T > 0, and gives
        the probabilities under which each margin vector minimises the expected loss.
        """
        return self._probabilities(X, log=False)

    @_needs_probabilities
    def predict_log_proba(self, X: MatrixLike) -> Floats:
        """The logarithms of the probabilities, finite even where those underflow."""
        return self._probabilities(X, log=True)
