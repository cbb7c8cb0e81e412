"""The kernel estimator that tunes and calibrates itself."""

import math
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from .._core import Team
from .._inputs.targets import Targets
from .._problems.kernel.blocks import KernelSpec
from .._system import memory
from .._types import Table
from . import parameters as check
from .kernel import KernelMCL
from .spread import column_statistics, sample_rows
from .tuned import TunedMCL, given_values
from .tuning import Candidate, Space

FIRST_C = 3.0  # times the rows' variance in the kernel's feature space; the best lies between 1 and 30 on most sets
VARIANCE_ROWS = 100  # whose kernel matrix gives that variance
# Of the margin. Cold fits are quicker, so they choose C and gamma. Where classes overlap, a warmer model then often has
# better probabilities.
WARM_TEMPERATURE = 0.4
MOST_WARM_ROWS = 10_000  # of an exact fit; most rows support a warm model, so beyond this it would dwarf the search


class KernelMCLCV(TunedMCL, KernelMCL):
    """`KernelMCL` with C and gamma chosen by cross-validation, and calibrated probabilities. It needs no arguments.

    The probabilities are ``softmax(probability_scale_ * margin_vectors(X))``. That one number is fitted to the
    out-of-fold scores by log loss, so they exist at temperature 0 too, and always agree with `predict`.

    Parameters
    ----------
    gammas : list of float, "scale" or "auto", optional
        The values to try, for a kernel that has a gamma. By default the search starts from the scale of X, and goes
        on while the score rises.
    temperatures : list of float, optional
        The values to try. By default a low one, and then a warmer one at the best C and gamma, unless that would be an
        exact fit on over 10,000 rows.
    Cs, cv, scoring, n_jobs, max_time, random_state, verbose
        As in `LinearMCLCV`.
    cache_size : float, optional
        MB for kernel values, which the folds share; by default up to a third of the free memory.
    tol : float, default=1e-3
        The relative duality gap of the refit. The folds are fitted more loosely, unless it is far below the default.
    kernel, degree, coef0, n_components, margin, loss, fit_intercept, class_weight, solver, max_iter, n_threads
        As in `KernelMCL`.

    Attributes
    ----------
    gamma_ : float
        The best, for a kernel that has one.
    C_, temperature_, probability_scale_, best_score_, cv_results_
        As in `LinearMCLCV`.
    support_, support_vectors_, dual_coef_, intercept_, classes_, n_features_in_, feature_names_in_, n_iter_, report_
        As in `KernelMCL`, for the refit on all rows.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from closs import KernelMCLCV
    >>> X, y = make_moons(400, noise=0.1, random_state=0)
    >>> model = KernelMCLCV().fit(X[:200], y[:200])
    >>> model.score(X[200:], y[200:]) > 0.98
    True
    """

    _default_tol = 1e-3
    _search_tol = 0.03
    _temperature_per_margin = 0.1

    def __init__(
        self,
        *,
        Cs: Iterable[float] | None = None,
        gammas: Iterable[float | str] | None = None,
        temperatures: Iterable[float] | None = None,
        cv: Any = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        kernel: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        n_components: int | None = None,
        cache_size: float | None = None,
        margin: float = 1.0,
        loss: str = "crammer_singer",
        fit_intercept: bool = True,
        class_weight: Any = None,
        solver: str = "auto",
        tol: float = 1e-3,
        max_iter: int = 1000,
        max_time: float | None = None,
        n_threads: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self.Cs = Cs
        self.gammas = gammas
        self.temperatures = temperatures
        self.cv = cv
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.kernel = kernel
        self.degree = degree
        self.coef0 = coef0
        self.n_components = n_components
        self.cache_size = cache_size
        self.margin = margin
        self.loss = loss
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def _lists(self) -> dict[str, list[Any] | None]:
        rule = check.POSITIVE | check.one_of(["scale", "auto"])
        return {**super()._lists(), "gamma": given_values("gammas", self.gammas, rule)}

    def _sharing_memory(self, rows: int, problems: int) -> Self:
        twin = self._twin()
        if not self._is_small(rows):
            twin.cache_size = memory.kernel_cap(self.cache_size) / 2**20 / problems
        return twin

    def _candidate(self, candidate: Candidate) -> Self:
        twin = super()._candidate(candidate)
        twin.gamma = candidate.gamma or "auto"
        return twin

    def _copies_rows(self, X: Table, folds: int) -> bool:
        return False

    def _space(self, X: Table, targets: Targets, team: Team) -> Space:
        """The first gamma makes the kernel's argument about 2 between typical rows, or 1 for "poly"."""
        lists, gammas, gamma = self._lists(), self._lists()["gamma"], 1.0
        if self.kernel in ("rbf", "laplacian", "poly", "linear"):
            columns = column_statistics(X, targets.counts())
        if self.kernel == "rbf":
            gamma, variance = _inverse(columns.variances.sum()), 1.0
        elif self.kernel == "laplacian":  # a column's mean absolute difference, whether it is dense or mostly zero
            gamma, variance = _inverse(np.sqrt(columns.variances * columns.densities).sum()), 1.0
        elif self.kernel == "linear":
            gammas, variance = [None], columns.typical_square()
        elif self.kernel == "poly":
            gamma = _inverse(columns.variances.sum() + columns.means @ columns.means)
            gammas = gammas or (None if self.coef0 else [gamma])  # without coef0, gamma only rescales C
            variance = self._variance(X, targets, gammas[0] if gammas and isinstance(gammas[0], float) else gamma, team)
        else:
            gammas, variance = [None], self._variance(X, targets, gamma, team)
        first_C = self._scaled_C(FIRST_C, targets) * _inverse(variance)
        affordable = self.n_components is not None or np.count_nonzero(targets.weights) <= MOST_WARM_ROWS
        warm = WARM_TEMPERATURE * self.margin if lists["temperature"] is None and self.margin and affordable else None
        return Space(lists["C"], self._temperatures(), gammas, first_C, gamma, last_temperature=warm)

    def _variance(self, X: Table, targets: Targets, gamma: float, team: Team) -> float:
        """The mean of K(x, x) less the mean of K(x, z)."""
        rows = sample_rows(targets.counts(), VARIANCE_ROWS)
        shares = targets.counts()[rows] / targets.counts()[rows].sum()
        K = KernelSpec(self.kernel, gamma, int(self.degree), float(self.coef0)).between(X, X, team).values(rows, rows)
        with np.errstate(all="ignore"):
            return float(shares @ K.diagonal() - shares @ K @ shares)

    def _check_data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Table, Targets]:
        X, targets = super()._check_data(X, y, sample_weight)
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(f"A precomputed kernel must be a square matrix. Got shape {X.shape}.")
        return X, targets


def _inverse(size: float) -> float:
    """1 where the rows are all the same."""
    if not math.isfinite(size):
        raise ValueError("X holds values too large for float64, so the kernel overflows; scale the features.")
    return 1 / float(size) if size > 1e-300 else 1.0


KernelMCLCV.__module__ = "closs"
