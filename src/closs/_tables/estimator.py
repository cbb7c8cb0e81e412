"""The estimator for raw tables."""

import copy
import time
import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted

from .._estimators import parameters as check
from .._estimators.habits import ExplainsForeignParameters
from .._estimators.local_kernel_cv import LocalKernelMCLCV
from .._estimators.saving import Saveable
from .._inputs.tables import Column, RawTable
from .._inputs.targets import Targets, check_labels, check_targets
from .._models.model import AffineModel
from .._paths.path import Fit
from .._search.calibration import Calibration
from .._search.folds import Fold
from .._search.scoring import one_scorer
from .._search.tuning import Tuning
from .._solvers.report import FitReport
from .._system.progress import Bar
from .._types import Floats, MatrixLike
from .encoding import Encoding, LevelCode
from .metric import MetricTuning, TableScorer

_SHARED = ("class_weight", "cv", "max_time", "n_threads", "random_state", "verbose")  # with the kernel estimator
MAX_ENTRY_RATE = 400_000  # for each second of `max_time`; encoding so many entries takes a good part of it


class TabularMCL(ClassifierMixin, ExplainsForeignParameters, Saveable):
    """A tuned and calibrated classifier for a raw table. It needs no arguments, and the table no preparation.

    Columns may hold numbers, booleans, text, categories, dates or durations, with missing values, in any units. The
    model has a Laplacian kernel, whose metric is learned: values are far apart where that matters for the class. On
    many rows it is a `LocalKernelMCLCV`.

    Parameters
    ----------
    categorical_features : "from_dtype", None, or list of bool, int or str, default="from_dtype"
        Which columns hold categories besides those of text, as in ``HistGradientBoostingClassifier``: those of a
        categorical type, none, or those that a mask, indices or names pick. Text of numbers or ISO dates is parsed,
        unless it is picked.
    class_weight, cv, scoring, max_time, n_threads, random_state, verbose
        As in `KernelMCLCV`.

    Attributes
    ----------
    feature_importances_ : array of shape (n_features,)
        How far the scores move when a column takes another row's value, as shares that sum to 1.
    best_params_, best_score_
        As in `KernelMCLCV`. gamma is in units of one over the mean distance between rows.
    report_ : FitReport
        Of the refit under the learned metric.
    classes_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from closs import TabularMCL
    >>> rows = [[("red", "green", None)[i % 3], i % 50] for i in range(150)]
    >>> model = TabularMCL().fit(rows, [colour == "red" and size > 20 for colour, size in rows])
    >>> model.predict([["red", 45], ["red", 3], ["green", 45]]).tolist()
    [True, False, False]
    """

    n_features_in_: int
    feature_importances_: Floats
    _encoding: Encoding
    _kernel: LocalKernelMCLCV  # fitted on the encoded rows

    def __init__(
        self,
        *,
        categorical_features: Any = "from_dtype",
        class_weight: Any = None,
        cv: Any = None,
        scoring: Any = None,
        max_time: float | None = None,
        n_threads: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self.categorical_features = categorical_features
        self.class_weight = class_weight
        self.cv = cv
        self.scoring = scoring
        self.max_time = max_time
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: MatrixLike, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn the metric, choose the parameters, calibrate, and fit on all rows to a certified optimum.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array, of shape (n_samples, n_features)
        y, sample_weight, groups
            As in `KernelMCLCV`.
        """
        started, name = time.perf_counter(), type(self).__name__
        kernel = LocalKernelMCLCV(kernel="laplacian", **{key: getattr(self, key) for key in _SHARED})
        check.check_parameters(name, vars(kernel), kernel._rules)
        check.check_parameters(name, vars(self), {"scoring": check.SCORING})
        table, labels = RawTable.of(X, name), check_labels(y, name)
        check_consistent_length(range(table.shape[0]), labels, groups)
        targets = check_targets(labels, labels, sample_weight, self.class_weight, name)
        targets = kernel._in_time(targets, MAX_ENTRY_RATE / table.shape[1])
        if targets.is_sample and self.cv is None:  # the other rows are not even read; given folds may count on them
            kept = np.flatnonzero(targets.weights)
            table, labels = RawTable.of(table.take(kept), name), labels[kept]
            groups = None if groups is None else np.asarray(groups)[kept]
            by_row = {field: getattr(targets, field)[kept] for field in ("labels", "weights", "sample_weights")}
            targets = replace(targets, **by_row)
        columns = {place: table.column(place) for place in range(table.shape[1])}
        first = Encoding.of(list(columns.values()), self._categorical(table, columns), targets.counts())
        for code, column in zip(first.codes, columns.values(), strict=True):
            if isinstance(code, LevelCode) and code.shares[-1] > 0.5 and column.is_unparsed:
                message = f"Column {column.label} holds text, mostly of amounts or dates, too varied for categories."
                warnings.warn(f"{message} Parse it, or it is all but ignored.", stacklevel=2)
        described: dict[str, Any] = {"n_features_in_": len(columns)}
        if table.names is not None:
            described["feature_names_in_"] = np.array(table.names, object)
        metric = MetricTuning(columns, first, self._scorer(table, labels, targets, kernel, described))

        def adapted(tuning: Tuning, bar: Bar) -> Any:
            return metric.around(kernel._adapted(tuning, bar))

        rows = first.encode(columns, len(labels))
        fitted = kernel._tune(rows, labels, targets, _width(rows), groups, kernel._settings(), started, adapted, name)
        kernel._publish(fitted).set_params(cv=None)  # a splitter need not be saved twice
        return self._publish(kernel, metric.final, described | {"feature_importances_": metric.importances})

    def _categorical(self, table: RawTable, columns: dict[int, Column]) -> list[bool]:
        """Which columns are declared to hold categories. Text is judged by its values, whatever its dtype."""
        given, count = self.categorical_features, len(columns)
        if given is None or (isinstance(given, str) and given == "from_dtype"):
            return [given is not None and column.is_category and not column.has_text for column in columns.values()]
        picks = np.asarray(list(given) if np.iterable(given) and not isinstance(given, str) else [None])
        if picks.dtype.kind == "b" and picks.shape == (count,):
            picks = np.flatnonzero(picks)
        elif picks.dtype.kind == "U":
            if unknown := [name for name in picks.tolist() if name not in (table.names or ())]:
                raise ValueError(f"categorical_features names {unknown}, but X has no such columns.")
            picks = np.flatnonzero(np.isin(table.names or [], picks))
        elif picks.size and not (picks.dtype.kind in "iu" and 0 <= picks.min() <= picks.max() < count):
            raise ValueError(
                f"categorical_features must be 'from_dtype', None, a mask of the {count} columns, their indices, or "
                f"their names. Got {given!r}."
            )
        return [place in picks for place in columns]

    def _scorer(
        self, table: RawTable, labels: Any, targets: Targets, kernel: LocalKernelMCLCV, described: dict[str, Any]
    ) -> TableScorer | None:
        """The user's scorer sees a TabularMCL, and rows of the table as it was given."""
        if self.scoring is None:
            return None
        score_rows = one_scorer(self, self.scoring)

        def score(encoding: Encoding, fit: Fit, model: AffineModel, calibration: Calibration, fold: Fold) -> float:
            attributes = _width(fold.X) | kernel._calibrated_attributes(fit, model, calibration, targets)
            fitted = copy.copy(self)._publish(copy.copy(kernel)._publish(attributes), encoding, described)
            return score_rows(fitted, table.take(fold.split.test), labels[fold.split.test], fold.test_weights)

        return score

    def _publish(self, kernel: LocalKernelMCLCV, encoding: Encoding, attributes: dict[str, Any]) -> Self:
        """The last step of a fit, so that one which fails leaves the earlier one whole."""
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(attributes, _kernel=kernel, _encoding=encoding)
        return self

    @property
    def classes_(self) -> np.ndarray[Any, Any]:
        return self._fitted_kernel().classes_

    @property
    def best_params_(self) -> dict[str, Any]:
        return self._fitted_kernel().best_params_

    @property
    def best_score_(self) -> float:
        return self._fitted_kernel().best_score_

    @property
    def report_(self) -> FitReport:
        return self._fitted_kernel().report_

    def _fitted_kernel(self) -> LocalKernelMCLCV:
        check_is_fitted(self)
        self._kernel.n_threads = self.n_threads
        return self._kernel

    def _encoded(self, X: MatrixLike) -> Floats:
        """The rows that the kernel sees. Columns are matched by name if both the fit's and these have names."""
        check_is_fitted(self)
        owner, names = type(self).__name__, getattr(self, "feature_names_in_", None)
        table, places = RawTable.of(X, owner), range(self.n_features_in_)
        given, numbers = table.names, [str(place) for place in range(table.shape[1])]  # pandas's own column numbers
        if names is None and given is not None and set(given) == set(map(str, places)):
            names = numbers
        elif given is None and names is not None and table.is_frame and set(names) <= set(numbers):
            given = numbers
        if names is not None and given is not None:
            place_of = {name: place for place, name in enumerate(given)}
            if absent := [name for name in names if name not in place_of]:
                raise ValueError(f"X lacks the columns {absent}, which {owner} was fitted with.")
            places = [place_of[name] for name in names]  # type: ignore[assignment]
        elif table.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {table.shape[1]} features, but {owner} is expecting {self.n_features_in_} features as input."
            )
        elif names is not None:
            warnings.warn(f"X does not have valid feature names, but {owner} was fitted with them", stacklevel=3)
        columns = {place: table.column(places[place]) for place in self._encoding.used}
        return self._encoding.encode(columns, table.shape[0])

    def decision_function(self, X: MatrixLike) -> Floats:
        """The calibrated log-odds, whose softmax is `predict_proba`; with two classes, those of the second, as (n,)."""
        kernel = self._fitted_kernel()
        return kernel.probability_scale_ * kernel.decision_function(self._encoded(X))

    def predict(self, X: MatrixLike) -> np.ndarray[Any, Any]:
        """The most probable class."""
        return self._fitted_kernel().predict(self._encoded(X))

    def predict_proba(self, X: MatrixLike) -> Floats:
        """The calibrated probabilities, shape (n_samples, n_classes)."""
        return np.asarray(self._fitted_kernel().predict_proba(self._encoded(X)))

    def predict_log_proba(self, X: MatrixLike) -> Floats:
        """The logarithms of the probabilities, finite even where those underflow."""
        return np.asarray(self._fitted_kernel().predict_log_proba(self._encoded(X)))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_kernel")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if hasattr(self.categorical_features, "to_list"):  # a pandas Index is no plain value
            state["categorical_features"] = self.categorical_features.to_list()
        if self.__sklearn_is_fitted__():
            state |= {"_kernel": self._kernel.__getstate__(), "_encoding": self._encoding.saved()}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_kernel" in state:
            self._kernel, self._encoding = LocalKernelMCLCV(), Encoding.loaded(state["_encoding"])
            self._kernel.__setstate__(state["_kernel"])


def _width(rows: MatrixLike) -> dict[str, Any]:
    return {"n_features_in_": rows.shape[1]}


TabularMCL.__module__ = "closs"
