"""The linear estimator that tunes and calibrates itself."""

import math
from collections.abc import Iterable
from typing import Any

import scipy.sparse as sp

from .._core import Team
from .._inputs.targets import Targets
from .._problems.sparsity import SparseProblem
from .._problems.used_columns import on_used_columns
from .._system import memory
from .._types import Table
from .linear import LinearMCL
from .spread import column_statistics
from .tuned import TunedMCL
from .tuning import Space

# The first C times a row's typical square. The best lies between 1 and 100 on most sets, and larger C costs more.
FIRST_C = 4.0


class LinearMCLCV(TunedMCL, LinearMCL):
    """`LinearMCL` with C chosen by cross-validation, and calibrated probabilities. It needs no arguments.

    The probabilities are ``softmax(probability_scale_ * margin_vectors(X))``. That one number is fitted to the
    out-of-fold scores by log loss, so they exist at temperature 0 too, and always agree with `predict`.

    Parameters
    ----------
    Cs : list of float, optional
        The values to try. By default the search starts from the scale of X, and goes on while the score rises.
        With ``l1_ratio > 0`` it starts from the largest C that gives a model without features.
    temperatures : list of float, optional
        The values to try. By default one low temperature, in proportion to the margin.
    cv : int, splitter or iterable, optional
        As in scikit-learn. By default, shuffled stratified folds: fewer, the more rows there are.
    scoring : str or callable, optional
        A scorer, which sees calibrated probabilities. By default, minus the sum of the log loss and the Brier score.
    n_jobs : int, optional
        Folds fitted side by side, which share `n_threads`. By default all of them if they are small, or else one.
    tol : float, default=1e-4
        The relative duality gap of the refit. The folds are fitted more loosely, unless it is far below the default.
    max_time : float, optional
        Cap in seconds on the search and the refit together. The best candidate so far is taken.
    random_state : int, RandomState or None, default=0
        Seeds the default folds, and the solvers' routes.
    verbose : int, default=0
        1 shows one progress bar.
    margin, loss, l1_ratio, sparsity, fit_intercept, class_weight, solver, max_iter, n_threads
        As in `LinearMCL`. With class weights, the scores and the calibration are weighted too.

    Attributes
    ----------
    C_, temperature_ : float
        The best candidate.
    probability_scale_ : float
    best_score_ : float
    cv_results_ : dict
        As in ``GridSearchCV``, for the candidates in the order tried.
    coef_, intercept_, classes_, n_features_in_, feature_names_in_, n_iter_, report_
        As in `LinearMCL`, for the refit on all rows.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from closs import LinearMCLCV
    >>> X, y = load_wine(return_X_y=True)
    >>> model = LinearMCLCV().fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    _default_tol = 1e-4
    _search_tol = 0.01
    _temperature_per_margin = 0.5

    def __init__(
        self,
        *,
        Cs: Iterable[float] | None = None,
        temperatures: Iterable[float] | None = None,
        cv: Any = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        margin: float = 1.0,
        loss: str = "crammer_singer",
        l1_ratio: float = 0.0,
        sparsity: str = "weights",
        fit_intercept: bool = True,
        class_weight: Any = None,
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int = 1000,
        max_time: float | None = None,
        n_threads: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self.Cs = Cs
        self.temperatures = temperatures
        self.cv = cv
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.margin = margin
        self.loss = loss
        self.l1_ratio = l1_ratio
        self.sparsity = sparsity
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def _space(self, X: Table, targets: Targets, team: Team) -> Space:
        if self.l1_ratio > 0 and self.Cs is None:
            problem = on_used_columns(self._problem(X, targets, team))
            assert isinstance(problem, SparseProblem)
            empty_C = min(map(problem.largest_empty_C, self._temperatures())) / problem.settings.weight_unit
            if empty_C < math.inf:
                return Space(None, self._temperatures(), [None], empty_C, empty_at_first_C=True)
        square = column_statistics(X, targets.counts()).typical_square()
        first_C = self._scaled_C(FIRST_C, targets) / (square if 0 < square < math.inf else 1)
        return Space(self._lists()["C"], self._temperatures(), [None], first_C)

    def _copies_rows(self, X: Table, folds: int) -> bool:
        """A copy spares the solver the held-out rows, if it leaves half the free memory."""
        return memory.fits(2 * folds * (X.data.nbytes + X.indices.nbytes if sp.issparse(X) else X.nbytes))


LinearMCLCV.__module__ = "closs"
