"""The kernel estimator."""

from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from .._core import Team
from .._inputs.given_rows import as_given, is_float_matrix
from .._inputs.matrices import row_count, take_rows
from .._inputs.targets import Targets
from .._problems.kernel.blocks import NAMES, KernelSpec, entry_moments, resolve_gamma
from .._problems.kernel.exact import ExactProblem
from .._problems.kernel.nystrom import LandmarkProblem, NystromProblem
from .._problems.prediction import kernel_scores, precomputed_scores, primal_coefficients
from .._problems.problem import Problem, Settings
from .._system import memory
from .._system.threads import thread_team
from .._types import Floats, Indices, MatrixLike, Table
from . import parameters as check
from .base import BaseMCL, Pair
from .parameters import Rule

KernelProblem = ExactProblem | NystromProblem | LandmarkProblem
WITH_GAMMA = ("rbf", "poly", "laplacian")
SMALL_FIT_BYTES = 32  # for each kernel value: more than all of an exact fit's caches and Gram matrices can use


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
        The rows are of the kind given to `fit`, such as a frame or a list of strings.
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
    support_vectors_ : array or CSR matrix of shape (n_support, n_features)
        Empty for a precomputed kernel. For a callable one, those rows as they were given.
    dual_coef_ : array of shape (n_classes, n_support), or (1, n_support) with two classes
        ``decision_function(X)`` is ``K(X, support_vectors_) @ dual_coef_.T + intercept_``.
    gamma_ : float
        The gamma used, with the "rbf", "poly" and "laplacian" kernels.
    coef_ : array of shape (n_classes, n_features), or (1, n_features) with two classes
        With the linear kernel only, and read-only.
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

    @property
    def gamma_(self) -> float:
        """The gamma that the fit used, for a kernel that has one."""
        check_is_fitted(self)
        if self._fitted["kernel"] not in WITH_GAMMA:
            raise AttributeError(f"gamma_ exists only for the kernels {', '.join(map(repr, WITH_GAMMA))}.")
        return float(self._fitted["gamma"])

    @gamma_.setter
    def gamma_(self, gamma: float) -> None:
        check.check_parameters(type(self).__name__, {"gamma_": gamma}, {"gamma_": check.NON_NEGATIVE})
        self._fitted = {**self._fitted, "gamma": float(gamma)}  # copies of the model may share the dict

    @property
    def coef_(self) -> Floats:
        """``dual_coef_ @ support_vectors_``, for the linear kernel. It is read-only, as it is derived from those."""
        check_is_fitted(self)
        if self._fitted["kernel"] != "linear":
            raise AttributeError("coef_ exists only for kernel='linear'.")
        with thread_team(self.n_threads) as team:
            coefficients = primal_coefficients(self.support_vectors_, self._checked_expansion()[1], team)
        coefficients.flags.writeable = False
        return coefficients

    def _kernel(self) -> Any:
        """The fit's, whatever `set_params` has done since. A fit under way has only the parameter."""
        return self._fitted["kernel"] if hasattr(self, "_fitted") else self.kernel

    def _validated(self, X: MatrixLike, *, reset: bool) -> Table:
        if callable(self._kernel()):
            X = as_given(self, X, None if reset else self.support_vectors_)
            if not is_float_matrix(X if reset else self.support_vectors_):
                return X
        X = super()._validated(X, reset=reset)
        if self._kernel() == "precomputed" and sp.issparse(X):
            raise ValueError("A precomputed kernel must be dense, not sparse.")
        self._refuse_non_finite(X)  # an infinite distance would pass for a kernel value of 0
        return X

    def _refuse_non_finite(self, X: Table) -> None:
        if not callable(self._kernel()):  # a callable may give NaN a meaning; its results are checked
            super()._refuse_non_finite(X)

    def _needs_moments(self) -> bool:
        return self.gamma == "scale" and self.kernel in WITH_GAMMA

    def _spec(self, mean: float, variance: float) -> KernelSpec:
        if not np.isfinite(variance):
            raise ValueError("X holds values too large to square, so the kernel overflows; scale the features.")
        gamma = resolve_gamma(self.gamma, mean, variance, getattr(self, "n_features_in_", 1))
        return KernelSpec(self.kernel, gamma, int(self.degree), float(self.coef0))

    def _pose(self, X: Table, targets: Targets, settings: Settings, team: Team) -> ExactProblem | NystromProblem:
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(f"A precomputed kernel must be a square matrix. Got shape {X.shape}.")
        moments = entry_moments(X, targets.counts(), team) if self._needs_moments() else (0, 1)
        blocks = self._spec(*moments).between(X, X, team)
        if self.n_components is not None:
            return NystromProblem(blocks, targets, settings, self.n_components, self.cache_size)
        cap = memory.ALWAYS_AVAILABLE if self._is_small(blocks.count) else memory.kernel_cap(self.cache_size)
        return ExactProblem(blocks, targets.labels, targets.weights, settings, cap)

    def _is_small(self, rows: int) -> bool:
        """Whether the fit need not ask the system for its free memory, which would be much of its time."""
        return self.cache_size is None and SMALL_FIT_BYTES * rows**2 <= memory.ALWAYS_AVAILABLE

    def _store(self, problem: Problem, coefficients: Floats) -> None:
        assert isinstance(problem, KernelProblem)
        spec, used = problem.blocks.spec, np.count_nonzero(coefficients, axis=0) > 0
        used[0] |= not used.any()  # kernel functions refuse an empty matrix
        self.support_ = np.flatnonzero(used)
        self.dual_coef_ = np.ascontiguousarray(coefficients[:, self.support_])
        vectors = np.empty((0, 0)) if spec.kernel == "precomputed" else take_rows(problem.blocks.left, self.support_)
        self.support_vectors_ = np.ascontiguousarray(vectors) if isinstance(vectors, np.ndarray) else vectors
        self._fitted.update(vars(spec))

    def _recall(self, problem: Problem) -> Floats | None:
        assert isinstance(problem, KernelProblem)
        support, dual_coef = self._checked_expansion()
        if not 0 <= support.min() <= support.max() < problem.count:
            return None
        coefficients = np.zeros((len(dual_coef), problem.count))
        coefficients[:, support] = dual_coef
        return coefficients

    def _checked_expansion(self) -> tuple[Indices, Floats]:
        """`support_` and `dual_coef_`, which the user or a file may have set to anything."""
        support, dual_coef = np.asarray(self.support_), np.ascontiguousarray(self.dual_coef_, np.float64)
        count = support.size if self._fitted["kernel"] == "precomputed" else row_count(self.support_vectors_)
        if not (count and support.shape == dual_coef.shape[1:] == (count,) and support.dtype.kind in "iu"):
            raise ValueError(
                f"The fitted attributes disagree: each of the {count} support vectors needs an index and a column. "
                f"Got a support_ of {support.dtype} and shape {support.shape}, and a dual_coef_ of {dual_coef.shape}."
            )
        return support, dual_coef if dual_coef.flags.aligned else dual_coef.copy()

    def _scores(self, X: Table, team: Team) -> Floats:
        fitted, (support, dual_coef) = self._fitted, self._checked_expansion()
        if fitted["kernel"] == "precomputed":
            return self._margins(precomputed_scores(X, support, dual_coef, team))
        spec = KernelSpec(fitted["kernel"], fitted["gamma"], fitted["degree"], fitted["coef0"])
        return self._margins(kernel_scores(spec, X, self.support_vectors_, dual_coef, team))


KernelMCL.__module__ = "closs"
