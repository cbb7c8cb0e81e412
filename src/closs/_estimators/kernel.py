"""The kernel estimator."""

from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp

from .._core import Design, Matrix, Team
from .._problems.kernel.blocks import NAMES, KernelSpec, entry_moments, resolve_gamma
from .._problems.kernel.exact import ExactProblem
from .._problems.kernel.nystrom import LandmarkProblem, choose_basis, nystrom_rows, pool_keys, pool_size
from .._problems.linear import LinearProblem
from .._problems.matrices import as_matrix, explain_non_finite
from .._problems.problem import Settings
from .._problems.targets import Targets
from .._system import memory
from .._types import Floats, Indices, Table
from . import parameters as check
from .base import BaseMCL, Pair
from .parameters import Rule


class KernelMCL(BaseMCL):
    """Kernel multiclass C learning: probabilities from one fit when warm, the exact kernel SVM at temperature 0.

    With scores ``g_j(x) = a_j + sum_i beta_ji K(x_i, x)`` that sum to zero over the classes, it minimises
    ``0.5 * sum_j beta_j' K beta_j + C * sum_i w_i * loss(g(x_i), y_i)``, and certifies the result by a duality gap.

    Parameters
    ----------
    C : float, default=1.0
        Weight of the summed loss. With two classes it matches ``2 * C`` in ``SVC``.
    kernel : {"linear", "rbf", "poly", "laplacian", "precomputed"} or callable, default="rbf"
        A callable takes two matrices of rows and returns their kernel matrix. It must be positive semidefinite.
    gamma : float, "scale" or "auto", default="scale"
        As in ``SVC``: "scale" is ``1 / (n_features * X.var())``, and "auto" is ``1 / n_features``.
    degree : int, default=3
    coef0 : float, default=0.0
        The polynomial kernel is ``(gamma * x @ z + coef0) ** degree``, with ``coef0 >= 0``.
    n_components : int, optional
        Restrict the model to this many training rows as Nystrom landmarks, or fewer if those span the kernel.
        The gap then certifies that restricted problem. By default the problem is the exact one.
    cache_size : float, optional
        MB for kernel values; by default up to a third of the free memory. What does not fit is recomputed.
    tol : float, default=1e-3
        The relative duality gap to reach.
    temperature, margin, loss, fit_intercept, class_weight, solver, max_iter, max_time, warm_start, n_threads, verbose
        As in `LinearMCL`.
    random_state : int, RandomState or None, default=0
        Seeds the choice of landmarks, and the route to the optimum.

    Attributes
    ----------
    support_ : array of shape (n_support,)
        Indices of the training rows that the model uses. An exact model can hold them all.
    support_vectors_ : array or CSR matrix of shape (n_support, n_features); empty for a precomputed kernel
    dual_coef_ : array of shape (n_classes, n_support), or (1, n_support) with two classes
        ``decision_function(X)`` is ``K(X, support_vectors_) @ dual_coef_.T + intercept_``.
    intercept_, classes_, n_features_in_, feature_names_in_, n_iter_, report_
        As in `LinearMCL`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from closs import KernelMCL
    >>> X, y = load_iris(return_X_y=True)
    >>> KernelMCL(C=10).fit(X, y).predict_proba(X[:1]).argmax().item()
    0
    """

    support_: Indices
    support_vectors_: Table
    dual_coef_: Floats

    _rules: ClassVar[dict[str, Rule]] = {
        **BaseMCL._rules,
        "kernel": check.one_of(NAMES) | Rule("a callable", callable),
        "gamma": check.NON_NEGATIVE | check.one_of(["scale", "auto"]),
        "degree": check.whole(0),
        "coef0": check.REAL,
        "n_components": check.NONE | check.whole(1),
        "cache_size": check.NONE | check.POSITIVE,
    }

    def __init__(
        self,
        C: float = 1.0,
        *,
        kernel: Any = "rbf",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        n_components: int | None = None,
        cache_size: float | None = None,
        temperature: float = 1.0,
        margin: float = 1.0,
        loss: str = "crammer_singer",
        fit_intercept: bool = True,
        class_weight: Any = None,
        solver: str = "auto",
        tol: float = 1e-3,
        max_iter: int = 1000,
        max_time: float | None = None,
        warm_start: bool = False,
        n_threads: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_components = n_components
        self.cache_size = cache_size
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags

    def _check_parameters(self, points: list[Pair]) -> None:
        if isinstance(self.kernel, str) and self.kernel == "sigmoid":
            raise ValueError("kernel='sigmoid' is indefinite, so the problem has no optimum to certify. Try 'rbf'.")
        super()._check_parameters(points)
        if self.kernel == "poly" and self.coef0 < 0:
            raise ValueError(f"coef0 must be >= 0, or the polynomial kernel is indefinite. Got {self.coef0!r}.")

    def _check_rows(self, X: Table, kernel: Any) -> None:
        if kernel == "precomputed" and sp.issparse(X):
            raise ValueError("A precomputed kernel must be dense, not sparse.")
        explain_non_finite(X, type(self).__name__)

    def _needs_moments(self) -> bool:
        return self.gamma == "scale" and self.kernel in ("rbf", "poly", "laplacian")

    def _spec(self, mean: float, variance: float) -> KernelSpec:
        if not np.isfinite(variance):
            raise ValueError("X holds values too large to square, so the kernel overflows; scale the features.")
        gamma = resolve_gamma(self.gamma, mean, variance, self.n_features_in_)
        return KernelSpec(self.kernel, gamma, int(self.degree), float(self.coef0))

    def _pose(self, X: Table, targets: Targets, settings: Settings, team: Team) -> ExactProblem | LandmarkProblem:
        self._check_rows(X, self.kernel)
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(f"A precomputed kernel must be a square matrix. Got shape {X.shape}.")
        counts, cap = targets.counts(), memory.kernel_cap(self.cache_size)
        blocks = self._spec(*(entry_moments(X, counts, team) if self._needs_moments() else (0, 1))).between(X, X, team)
        if self.n_components is None:
            return ExactProblem(blocks, targets.labels, targets.weights, settings, cap)
        _, pool = pool_keys(counts, 0, settings.seed, pool_size(self.n_components, len(counts)))
        basis = choose_basis(blocks, pool, self.n_components, settings.intercept, settings.seed)
        rows = nystrom_rows(X, targets.labels, targets.weights, settings, team, basis, cap)
        linear = LinearProblem(rows, basis.mean, basis.variance * rows.total_weight, settings)
        return LandmarkProblem(linear, blocks, basis.landmarks)

    def _store(self, problem: ExactProblem | LandmarkProblem, coefficients: Floats) -> None:
        spec, used = problem.blocks.spec, np.count_nonzero(coefficients, axis=0) > 0
        used[0] |= not used.any()  # kernel functions refuse an empty matrix
        self.support_ = np.flatnonzero(used)
        self.dual_coef_ = np.ascontiguousarray(coefficients[:, self.support_])
        self.support_vectors_ = np.empty((0, 0)) if spec.kernel == "precomputed" else problem.blocks.left[self.support_]
        self._fitted.update(vars(spec))

    def _recall(self, problem: ExactProblem | LandmarkProblem) -> Floats | None:
        if self.support_[-1] >= problem.count:
            return None
        coefficients = np.zeros((len(self.dual_coef_), problem.count))
        coefficients[:, self.support_] = self.dual_coef_
        return coefficients

    def _scores(self, X: Table, team: Team) -> Floats:
        spec = KernelSpec(*(self._fitted[name] for name in ("kernel", "gamma", "degree", "coef0")))
        self._check_rows(X, spec.kernel)
        if spec.kernel == "precomputed":
            weights = np.zeros((len(self.dual_coef_), X.shape[1]))
            weights[:, self.support_] = self.dual_coef_
            return self._margins(Design(Matrix(X), team, len(weights)).product(weights))
        scores = np.zeros((X.shape[0], len(self.dual_coef_)))
        blocks = spec.between(as_matrix(self.support_vectors_), X, team)
        blocks.add_scores(np.arange(len(self.support_)), self.dual_coef_.T, np.arange(len(scores)), scores.T)
        return self._margins(scores)


KernelMCL.__module__ = "closs"
