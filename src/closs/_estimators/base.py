"""Fitting, for both MCL estimators. A fit is a path of one point."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._core import Team
from .._inputs.targets import Targets, check_targets
from .._problems.problem import NonFiniteError, Problem, Settings, weight_unit
from .._solvers.report import FitReport
from .._solvers.result import Point
from .._solvers.stopping import StoppingRule, fit_report, shortfall
from .._system.progress import Display, fit_display, progress_bar
from .._system.threads import thread_team
from .._types import Floats, MatrixLike, Table
from . import parameters as check
from .classifier import MarginClassifier
from .constant import warn_if_constant
from .parameters import Rule

Pair = tuple[float, float]  # C, temperature
Keep = Callable[["BaseMCL"], object]  # what to keep of a path's model, so that the models need not all be held


class BaseMCL(MarginClassifier):
    """Subclasses say how to pose their problem, and how to store and recall its solution."""

    C: float
    temperature: float
    margin: float
    loss: str
    fit_intercept: bool
    class_weight: Any
    solver: str
    tol: float
    max_iter: int
    max_time: float | None
    warm_start: bool
    random_state: Any
    verbose: int

    n_features_in_: int
    intercept_: Floats
    n_iter_: int
    report_: FitReport
    _multipliers: Floats | None

    _rules: ClassVar[dict[str, Rule]] = {
        **check.COMMON_RULES,
        "C": check.POSITIVE,
        "temperature": check.NON_NEGATIVE,
        "loss": check.LOSS,
        "fit_intercept": check.FLAG,
        "class_weight": check.CLASS_WEIGHT,
        "solver": check.one_of(["auto", "newton-cholesky", "newton-cg", "dual"]),
        "tol": check.POSITIVE,
        "max_iter": check.whole(1) | check.MINUS_ONE,
        "max_time": check.NONE | check.POSITIVE,
        "warm_start": check.FLAG,
    }

    def _pose(self, X: Table, targets: Targets, settings: Settings, team: Team) -> Problem:
        raise NotImplementedError

    def _store(self, problem: Problem, coefficients: Floats) -> None:
        """Sets the fitted attributes but the intercept. `coefficients` has the rows that `coef_` has."""
        raise NotImplementedError

    def _recall(self, problem: Problem) -> Floats | None:
        """The inverse of `_store`, for a problem that may be another; None if this fit is of no use to it."""
        raise NotImplementedError

    def fit(self, X: MatrixLike, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model to a certified optimum.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            Non-negative. A weight of 2 is the same as repeating the row.
        """
        (fitted,) = self._fit_path(X, y, sample_weight, [(self.C, self.temperature)])
        return self._adopt(fitted)

    def _check_parameters(self, points: list[Pair]) -> None:
        rules = self._rules
        for C, temperature in points:
            check.check_parameters(type(self).__name__, {**vars(self), "C": C, "temperature": temperature}, rules)
            rules = {name: rules[name] for name in ("C", "temperature")}  # the others are the same at every point
            if temperature == 0 and self.margin == 0:
                raise ValueError(
                    "margin=0 with temperature=0 is solved by all-zero weights; make one of them positive."
                )

    def _settings(self, active: np.ndarray[Any, Any], weight_unit: float = 1.0) -> Settings:
        seed = check.draw_seed(self.random_state)
        return Settings(
            int(active.sum()), self.loss, float(self.margin), bool(self.fit_intercept), self.solver, seed, weight_unit
        )

    def _fit_path(
        self, X: MatrixLike, y: Any, sample_weight: Any, points: list[Pair], keep: Keep | None = None
    ) -> list[Any]:
        """A fitted twin for each point, each solved from the one before, or what `keep` makes of it."""
        started = time.perf_counter()
        self._check_parameters(points)
        shared = self._blank()
        X, targets = shared._check_data(X, y, sample_weight)
        with thread_team(self.n_threads) as team:
            models = self._walk(shared, shared._problem(X, targets, team), points, started, keep)
        # A search shows its candidates' faults in their scores, and a sparsity penalty is meant to drop features.
        if keep is None:
            for model in models:
                model._warn_if_constant(targets)
        return models

    def _warn_if_constant(self, targets: Targets) -> None:
        if self.temperature == 0 and not getattr(self, "l1_ratio", 0):
            costs = self.C * self.margin * np.bincount(targets.labels, targets.weights).astype(float)
            warn_if_constant(self.report_, self.loss, costs, intercept=self.fit_intercept)

    def _check_data(self, X: MatrixLike, y: Any, sample_weight: Any) -> tuple[Table, Targets]:
        """Validates the arguments of `fit`, and records their features and classes."""
        X = self._validated(X, reset=True)
        targets = check_targets(X, y, sample_weight, self.class_weight, type(self).__name__)
        self.classes_, self._active = targets.classes, targets.active
        if not targets.weights.all():  # the core does not read such rows at first
            self._refuse_non_finite(X)
        return X, targets

    def _problem(self, X: Table, targets: Targets, team: Team) -> Problem:
        """Poses the problem on validated rows, with the weights in a unit that keeps their sums in range."""
        unit = weight_unit(targets.weights.max())
        if unit != 1:
            targets = replace(targets, weights=targets.weights / unit)
        try:
            return self._pose(X, targets, self._settings(targets.active, unit), team)
        except NonFiniteError as error:
            self._refuse_non_finite(X)
            raise ValueError(str(error)) from None

    def _walk(
        self, shared: Self, problem: Problem, points: list[Pair], started: float, keep: Keep | None = None
    ) -> list[Any]:
        """Solves at each (C, temperature) in turn, each from the last, and makes a twin of `shared` from each."""
        kept, start = [], self._warm_start(shared, problem)
        name, one_bar = type(self).__name__, len(points) > 1 and self.verbose == 1
        with progress_bar(one_bar, name, " fits", len(points)) as bar:
            for index, (C, temperature) in enumerate(points):
                model = shared._twin()
                model.C, model.temperature = C, temperature
                with fit_display(0 if one_bar else self.verbose, name) as display:
                    start = model._solve(problem, start, self._stopping_rule(started, display))
                if model.report_.status != "converged":
                    warnings.warn(shortfall(model.report_, self.tol), ConvergenceWarning, stacklevel=4)
                if index == len(points) - 1:  # the solvers reuse the array
                    model._multipliers = start.multipliers
                kept.append(keep(model) if keep else model)
                bar.set_postfix_str(f"C={C:.3g}, T={temperature:.3g}, gap={model.report_.gap:.1e}", refresh=False)
                bar.update()
                started = time.perf_counter()
        return kept

    def _stopping_rule(self, started: float, display: Display | None = None) -> StoppingRule:
        deadline = math.inf if self.max_time is None else started + self.max_time
        return StoppingRule(self.tol, math.inf if self.max_iter == -1 else self.max_iter, started, deadline, display)

    def _solve(self, problem: Problem, start: Point | None, rule: StoppingRule) -> Point:
        """Solves at this estimator's C and temperature, and sets the fitted attributes. Returns the next start."""
        try:
            result = problem.solve(float(self.C) * problem.settings.weight_unit, float(self.temperature), start, rule)
        except FloatingPointError as error:
            raise ValueError(f"C, the weights or X are too large for float64: {error}.") from None
        rows = self._public_rows(result.point.coefficients)
        self.intercept_ = rows[:, -1].copy() if self.fit_intercept else np.zeros(len(rows))
        self._fitted = {
            "C": float(self.C),
            "temperature": float(self.temperature),
            "tau": result.point.tau,
            "margin": float(self.margin),
            "loss": self.loss,
        }
        self._store(problem, rows[:, : rows.shape[1] - bool(self.fit_intercept)])
        self.report_ = fit_report(result, rule)
        self.n_iter_ = self.report_.n_iter
        return result.point

    def _warm_start(self, shared: Self, problem: Problem) -> Point | None:
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        for name in ("n_features_in_", "feature_names_in_", "classes_", "_active"):
            if not np.array_equal(
                np.asarray(getattr(self, name, ()), object), np.asarray(getattr(shared, name, ()), object)
            ):
                return None
        coefficients = self._recall(problem)
        if coefficients is None:
            return None
        rows = np.column_stack([coefficients, self.intercept_]) if self.fit_intercept else coefficients
        C, temperature, tau = (self._fitted[name] for name in ("C", "temperature", "tau"))
        C, multipliers = C * problem.settings.weight_unit, getattr(self, "_multipliers", None)
        rows = self._class_rows(rows)[self._active]
        if self.fit_intercept:  # those given to `from_coefficients` need not sum to zero
            rows[:, -1] -= rows[:, -1].mean()
        return Point(rows, C, temperature, tau, multipliers)

    def _with_classes(self, classes: np.ndarray[Any, Any]) -> Self:
        """The same model among more classes, the new ones as if they had had no weight."""
        if len(classes) == len(self.classes_):
            return self
        twin, places = self._twin(), np.searchsorted(classes, self.classes_[self._active])
        twin.classes_, twin._active = classes, np.isin(np.arange(len(classes)), places)
        for name in {"coef_", "dual_coef_", "intercept_"} & set(vars(self)):
            setattr(twin, name, twin._public_rows(self._class_rows(getattr(self, name))[self._active]))
        return twin

    def _public_rows(self, coefficients: Floats) -> Floats:
        """From a row for each active class, to one for each class or, with two classes, their difference."""
        if len(self.classes_) == 2:
            return coefficients[1:] - coefficients[:1]
        if self._active.all():
            return coefficients
        rows = np.zeros((len(self.classes_), *coefficients.shape[1:]))
        rows[self._active] = coefficients
        return rows

    def _class_rows(self, rows: Floats) -> Floats:
        """From the public rows, to one for each class."""
        return np.concatenate([-rows, rows]) / 2 if len(self.classes_) == 2 else rows

    def _margins(self, scores: Floats) -> Floats:
        """Margin vectors, from products with the public rows."""
        rows = 1 if len(self.classes_) == 2 else len(self.classes_)
        if scores.shape[1] != rows or np.shape(self.intercept_) not in ((rows,), ()):
            raise ValueError(
                f"The fitted attributes disagree: {len(self.classes_)} classes need {rows} rows of coefficients and "
                f"intercepts. Got {scores.shape[1]} rows, and an intercept_ of shape {np.shape(self.intercept_)}."
            )
        scores += self.intercept_
        return scores * [-0.5, 0.5] if len(self.classes_) == 2 else scores
