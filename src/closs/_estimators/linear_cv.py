"""The linear estimator that tunes and calibrates itself."""

from collections.abc import Iterable
from typing import Any

from .linear import BaseLinear
from .tuned import TunedMCL


class LinearMCLCV(BaseLinear, TunedMCL):
    """`LinearMCL` with C chosen by cross-validation, and calibrated probabilities. It needs no arguments.

    The probabilities are ``softmax(probability_scale_ * margin_vectors(X))``. The scale, and an offset for each
    class that is added to `intercept_`, are fitted to held-out rows by log loss. So the probabilities exist at
    temperature 0 too, and always agree with `predict`.

    Parameters
    ----------
    Cs : list of float, optional
        The values to try. By default the search starts from the scale of X, and goes on while the score rises.
    temperatures : list of float, optional
        The values to try. By default half the margin, and then the margin at the best C.
    cv : int, splitter or iterable, optional
        As in scikit-learn. By default, shuffled stratified folds that keep equal rows and groups together. A number
        of folds keeps them together too.
    scoring : str or callable, optional
        A scorer, which sees calibrated probabilities. By default, minus the sum of the log loss and the Brier score.
        The `score` method gives the accuracy, whatever this is.
    n_jobs : int, optional
        Folds fitted side by side, which share `n_threads`. By default all of them if they are small, or else one.
    tol : float, default=1e-4
        The relative duality gap of the refit. The folds are fitted more loosely, unless it is far below the default.
    max_time : float, optional
        Cap in seconds on the search and the refit together. It shrinks the sample that is searched, and if need be
        the one that is refitted.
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
    calibration_offsets_ : array of the shape of `intercept_`
        What calibration added to `intercept_`. `report_` is of the refit before that.
    best_score_, best_params_, best_index_, cv_results_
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


LinearMCLCV.__module__ = "closs"
