"""The kernel estimator that tunes and calibrates itself."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._inputs.targets import Targets
from .._system.threads import thread_count
from .._types import Table
from .kernel import BaseKernel
from .tuned import TunedMCL

# A rough forecast of an exact fit: it computes the kernel matrix so many times, a value costs so many multiply-adds
# beyond its inner product, and a thread does so many in a second.
MATRIX_PASSES, VALUE_WORK, WORK_PER_SECOND = 10, 60, 3e10
SLOW_SECONDS = 600


class KernelMCLCV(BaseKernel, TunedMCL):
    """`KernelMCL` with C and gamma chosen by cross-validation, and calibrated probabilities. It needs no arguments.

    The probabilities are ``softmax(probability_scale_ * margin_vectors(X))``, as in `LinearMCLCV`.

    Parameters
    ----------
    gammas : list of float, "scale" or "auto", optional
        The values to try, for a kernel that has a gamma. By default the search starts from the scale of X, and goes
        on while the score rises.
    temperatures : list of float, optional
        The values to try. By default a tenth of the margin, and then warmer ones up to the margin, at the best C and
        gamma, while the score rises.
    Cs, cv, scoring, n_jobs, max_time, random_state, verbose
        As in `LinearMCLCV`.
    cache_size : float, optional
        MB for kernel values, which the folds share; by default up to a third of the machine's memory.
    tol : float, default=1e-3
        The relative duality gap of the refit. The folds are fitted more loosely, unless it is far below the default.
    kernel, degree, coef0, n_components, margin, loss, fit_intercept, class_weight, solver, max_iter, n_threads
        As in `KernelMCL`.

    Attributes
    ----------
    gamma_ : float
        The best, for a kernel that has one.
    C_, temperature_, probability_scale_, calibration_offsets_, best_score_, best_params_, best_index_, cv_results_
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

    def _warn_if_slow(self, X: Table, targets: Targets) -> None:
        if self.n_components is not None or callable(self.kernel) or self.kernel in ("precomputed", "linear"):
            return
        rows, entries = np.count_nonzero(targets.weights), X.nnz / X.shape[0] if sp.issparse(X) else X.shape[1]
        seconds = MATRIX_PASSES * float(rows) ** 2 * (entries + VALUE_WORK) / WORK_PER_SECOND
        if (seconds := seconds / thread_count(self.n_threads)) > SLOW_SECONDS:
            warnings.warn(
                f"An exact kernel fit on {rows:,} rows may take about {seconds / 60:,.0f} minutes, as its time grows "
                "with the square of their number. LocalKernelMCLCV takes time in proportion to it. So does a fit on "
                "landmarks: set n_components (2000, say).",
                stacklevel=4,
            )


KernelMCLCV.__module__ = "closs"
