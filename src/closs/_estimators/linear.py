"""The linear estimator."""

from typing import Any

import numpy as np

from .._core import Team
from .._problems.linear import LinearProblem
from .._problems.prediction import linear_scores
from .._problems.problem import Settings
from .._problems.targets import Targets
from .._types import Floats, Table
from .base import BaseMCL


class LinearMCL(BaseMCL):
    """Linear multiclass C learning: logistic-like when warm, the exact multiclass SVM at temperature 0.

    With scores ``g_j(x) = a_j + x @ b_j`` that sum to zero over the classes, it minimises
    ``0.5 * sum_j |b_j|^2 + C * sum_i w_i * loss(g(x_i), y_i)``, and certifies the result by a duality gap.

    Parameters
    ----------
    C : float, default=1.0
        Weight of the summed loss. With two classes it matches ``2 * C`` in ``SVC`` and ``LogisticRegression``.
    temperature : float, default=1.0
        T >= 0. At 0 the loss is the exact hinge, and there are no probabilities. Cooling to it is automatic.
    margin : float, default=1.0
        u >= 0. ``margin=0, temperature=1`` is multinomial logistic regression.
    loss : {"crammer_singer", "weston_watkins", "lee_lin_wahba"}, default="crammer_singer"
    fit_intercept : bool, default=True
        The intercepts are not penalised.
    class_weight : dict or "balanced", optional
        Multiplies the sample weights. Probabilities then describe the reweighted classes.
    solver : {"auto", "newton-cholesky", "newton-cg", "dual"}, default="auto"
        All reach the same optimum. "auto" chooses by estimated cost and memory.
    tol : float, default=1e-4
        The relative duality gap to reach.
    max_iter : int, default=1000
        Cap on Newton steps, or full passes' worth of dual work, over the whole fit.
    max_time : float, optional
        Cap in seconds. The step under way is finished and certified.
    warm_start : bool, default=False
        Start from the last fit if its features and classes are the same. Pass all rows: this is no ``partial_fit``.
    n_threads : int, optional
        By default, the cores that this process may use. It changes the time, never the result.
    random_state : int, RandomState or None, default=0
        Seeds the sampling of curvature and the order of rows. It changes the route, not the optimum.
    verbose : int, default=0
        1 shows a progress bar; 2 prints a line for each step.

    Attributes
    ----------
    coef_ : float64 array of shape (n_classes, n_features), or (1, n_features) with two classes
    intercept_ : array of shape (n_classes,), or (1,) with two classes
    classes_ : array of shape (n_classes,)
    n_features_in_ : int
    feature_names_in_ : array of str, if X had column names
    n_iter_ : int
    report_ : FitReport

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from closs import LinearMCL
    >>> model = LinearMCL(temperature=0, tol=1e-8).fit(*load_iris(return_X_y=True))
    >>> model.report_.status, round(model.report_.objective, 4)
    ('converged', 15.6042)
    """

    coef_: Floats

    def __init__(
        self,
        C: float = 1.0,
        *,
        temperature: float = 1.0,
        margin: float = 1.0,
        loss: str = "crammer_singer",
        fit_intercept: bool = True,
        class_weight: Any = None,
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int = 1000,
        max_time: float | None = None,
        warm_start: bool = False,
        n_threads: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self.C = C
        self.temperature = temperature
        self.margin = margin
        self.loss = loss
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.warm_start = warm_start
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def _pose(self, X: Table, targets: Targets, settings: Settings, team: Team) -> LinearProblem:
        return LinearProblem.of(X, targets.labels, targets.weights, settings, team)

    def _store(self, problem: LinearProblem, coefficients: Floats) -> None:
        # Sparse fits leave the classes contiguous, which is also how sparse prediction reads them.
        self.coef_ = coefficients if coefficients.flags.f_contiguous else np.ascontiguousarray(coefficients)

    def _recall(self, problem: LinearProblem) -> Floats:
        return self.coef_

    def _scores(self, X: Table, team: Team) -> Floats:
        return self._margins(linear_scores(X, self.coef_, team))


LinearMCL.__module__ = "closs"
