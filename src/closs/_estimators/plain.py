"""Fitting at a given C and temperature, for LinearMCL and KernelMCL. A fit is a path of one point."""

import copy
import time
import warnings
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._paths.path import Fit, Pair, Path
from .._solvers.result import Point
from .._solvers.stopping import shortfall
from .._system.progress import fit_display, progress_bar
from .._system.threads import thread_team
from .._types import Floats, MatrixLike
from . import parameters as check
from .base import BaseMCL
from .classifier import Attributes

_POINT_RULES = {"C": check.POSITIVE, "temperature": check.NON_NEGATIVE, "warm_start": check.FLAG}


class PlainMCL(BaseMCL):
    C: float
    warm_start: bool
    _multipliers: Floats | None  # of the last fit, for a warm start

    def fit(self, X: MatrixLike, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model to a certified optimum.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            Non-negative. A weight of 2 is the same as repeating the row.
        """
        (attributes,) = self._fit_path(X, y, sample_weight, [(self.C, self.temperature)])
        return self._publish(attributes)

    def _check_points(self, points: list[Pair]) -> None:
        """Checks all the parameters, with each of these in place of C and the temperature."""
        self._check_parameters()
        for C, temperature in points:
            values = {"C": C, "temperature": temperature, "warm_start": self.warm_start}
            check.check_parameters(type(self).__name__, values, _POINT_RULES)
            self._check_temperature(temperature)

    def _fitted_copy(self, point: Pair, attributes: Attributes) -> Self:
        estimator = copy.copy(self)
        estimator.C, estimator.temperature = point
        return estimator._publish(attributes)

    def _fit_path(self, X: MatrixLike, y: Any, sample_weight: Any, points: list[Pair]) -> Iterator[Attributes]:
        """The fitted attributes at each point in turn. The estimator is not changed."""
        started = time.perf_counter()
        self._check_points(points)
        X, targets, columns = self._check_data(X, y, sample_weight)
        with thread_team(self.n_threads) as team:
            with self._explaining_non_finite(X):
                path = self._settings().open(X, targets, team)
            for index, fit in enumerate(self._walk(path, points, self._warm_start(path, columns), started)):
                self._warn_if_constant(fit, targets.class_totals(), stacklevel=3)
                multipliers = fit.point.multipliers if index == len(points) - 1 else None  # the next solve reuses them
                yield columns | self._attributes(fit, fit.model()) | {"_multipliers": multipliers}

    def _walk(self, path: Path, points: list[Pair], start: Point | None, started: float) -> Iterator[Fit]:
        """Solves at each point in turn, each from the one before."""
        name, one_bar = type(self).__name__, len(points) > 1 and self.verbose == 1
        with progress_bar(one_bar, name, " fits", len(points)) as bar:
            for C, temperature in points:
                with fit_display(0 if one_bar else self.verbose, name) as display:
                    fit = path.solve(C, temperature, self._stopping_rule(started, display), start)
                if fit.report.status != "converged":
                    warnings.warn(shortfall(fit.report, self.tol), ConvergenceWarning, stacklevel=4)
                bar.set_postfix_str(f"C={C:.3g}, T={temperature:.3g}, gap={fit.report.gap:.1e}", refresh=False)
                bar.update()
                yield fit
                start, started = fit.point, time.perf_counter()

    def _warm_start(self, path: Path, columns: Attributes) -> Point | None:
        """The last fit as a start, if that is asked for and its features and classes are the same."""
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        new = {"n_features_in_": (), "feature_names_in_": (), **columns, "classes_": path.classes}
        for name, value in (new | {"_active": path.active}).items():
            if not np.array_equal(np.asarray(getattr(self, name, ()), object), np.asarray(value, object)):
                return None
        coefficients = path.coefficients_of(self._model())
        if coefficients is None:
            return None
        C, temperature, tau = (self._fitted[name] for name in ("C", "temperature", "tau"))
        return Point(coefficients, C, temperature, tau, getattr(self, "_multipliers", None))
