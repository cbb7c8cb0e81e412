"""The parameters and attributes that all the MCL estimators share."""

import contextlib
import math
import warnings
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from .._inputs.targets import Targets, check_targets
from .._models.model import AffineModel
from .._paths.constant import gains_nothing
from .._paths.path import Fit, PathSettings
from .._problems.problem import NonFiniteError
from .._solvers.report import FitReport
from .._solvers.stopping import StoppingRule
from .._system.progress import Display
from .._types import Floats, MatrixLike, Table
from . import parameters as check
from .classifier import Attributes, Columns, MarginClassifier
from .parameters import Rule


class BaseMCL(MarginClassifier):
    """Each estimator derives from two subclasses of this: BaseLinear or BaseKernel, and PlainMCL or TunedMCL."""

    margin: float
    loss: str
    fit_intercept: bool
    class_weight: Any
    solver: str
    tol: float
    max_iter: int
    max_time: float | None
    random_state: Any
    verbose: int

    intercept_: Floats
    n_iter_: int
    report_: FitReport

    _rules: ClassVar[dict[str, Rule]] = {
        **check.COMMON_RULES,
        "loss": check.LOSS,
        "fit_intercept": check.FLAG,
        "class_weight": check.CLASS_WEIGHT,
        "solver": check.one_of(["auto", "newton-cholesky", "newton-cg", "dual"]),
        "tol": check.POSITIVE,
        "max_iter": check.whole(1) | check.MINUS_ONE,
        "max_time": check.NONE | check.POSITIVE,
    }

    def _model(self) -> AffineModel:
        raise NotImplementedError

    def _own_attributes(self, model: Any) -> tuple[Attributes, Attributes]:
        """The public attributes, and the entries of `_fitted`, that only this kind of model has."""
        raise NotImplementedError

    def _check_parameters(self) -> None:
        check.check_parameters(type(self).__name__, vars(self), self._rules)

    def _check_temperature(self, temperature: float) -> None:
        if temperature == 0 and self.margin == 0:
            raise ValueError("margin=0 with temperature=0 is solved by all-zero weights; make one of them positive.")

    def _settings(self) -> PathSettings:
        seed = check.draw_seed(self.random_state)
        return PathSettings(self.loss, float(self.margin), bool(self.fit_intercept), self.solver, seed)

    def _stopping_rule(self, started: float, display: Display | None = None) -> StoppingRule:
        deadline = math.inf if self.max_time is None else started + self.max_time
        return StoppingRule(self.tol, math.inf if self.max_iter == -1 else self.max_iter, started, deadline, display)

    def _check_data(self, X: MatrixLike, y: Any, sample_weight: Any) -> tuple[Table, Targets, Attributes]:
        """The validated arguments of `fit`, and the attributes that describe the columns of X."""
        columns = Columns()
        X = self._training_rows(X, columns)
        targets = check_targets(X, y, sample_weight, self.class_weight, type(self).__name__)
        if not targets.weights.all():  # the core does not read such rows at first
            self._refuse_non_finite(X)
        return X, targets, dict(vars(columns))

    @contextlib.contextmanager
    def _explaining_non_finite(self, X: Table) -> Iterator[None]:
        """The core meets any NaN or infinity as it opens a path. This turns its error into one that names a column."""
        try:
            yield
        except NonFiniteError as error:
            self._refuse_non_finite(X)
            raise ValueError(str(error)) from None

    def _attributes(self, fit: Fit, model: AffineModel) -> Attributes:
        """The attributes that describe a fit. `model` is the fit's own, or a calibrated form of it."""
        public, private = self._own_attributes(model)
        point = {"C": fit.point.C, "temperature": fit.point.temperature, "tau": fit.point.tau}
        return public | {
            "classes_": model.classes,
            "intercept_": model.intercept,
            "report_": fit.report,
            "n_iter_": fit.report.n_iter,
            "_active": model.active,
            "_fitted": {**point, "margin": float(self.margin), "loss": self.loss, **private},
        }

    def _warn_if_constant(self, fit: Fit, class_weights: Floats, stacklevel: int) -> None:
        """`class_weights` holds each class's total. A sparsity penalty is meant to drop features, so it is exempt."""
        if fit.point.temperature > 0 or getattr(self, "l1_ratio", 0) > 0:
            return
        costs = fit.point.C * self.margin * np.asarray(class_weights, float)
        if gains_nothing(fit.report, self.loss, costs, intercept=self.fit_intercept):
            warnings.warn(
                "At temperature=0 the optimum gains nothing from the features: its coefficients are all zero, or as "
                "good as zero. The hinge does that when classes overlap and one outweighs the rest, or when C or X is "
                "tiny. Use temperature > 0, class_weight='balanced' or a larger C.",
                stacklevel=stacklevel + 1,
            )
