"""The kernel estimator."""

from dataclasses import replace
from typing import Any, ClassVar

import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from .._inputs.given_rows import as_given, is_float_matrix
from .._kernels.blocks import NAMES, KernelSpec
from .._models.kernel import KernelModel
from .._paths.kernel import WITH_GAMMA, KernelSettings
from .._problems.prediction import primal_coefficients
from .._system.threads import thread_team
from .._types import Floats, Indices, MatrixLike, Table
from . import parameters as check
from .base import BaseMCL
from .classifier import Attributes, Columns
from .parameters import Rule
from .plain import PlainMCL
from .saving import packed, unpacked


class BaseKernel(BaseMCL):
    """The parameters and attributes that KernelMCL and KernelMCLCV share."""

    kernel: Any
    degree: int
    coef0: float
    n_components: int | None
    cache_size: float | None

    support_: Indices
    support_vectors_: Table
    dual_coef_: Floats

    _rules: ClassVar[dict[str, Rule]] = {
        **BaseMCL._rules,
        "kernel": check.one_of(NAMES) | Rule("a callable", callable),
        "degree": check.whole(0),
        "coef0": check.REAL,
        "n_components": check.NONE | check.whole(1),
        "cache_size": check.NONE | check.POSITIVE,
    }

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
            coefficients = primal_coefficients(self.support_vectors_, self._model().checked_expansion()[1], team)
        coefficients.flags.writeable = False
        return coefficients

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if type(state.get("support_vectors_")) is sp.csr_array:
            state["support_vectors_"] = packed(state["support_vectors_"])
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if isinstance(state.get("support_vectors_"), dict):
            self.support_vectors_ = sp.csr_array(unpacked(state["support_vectors_"]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags

    def _check_parameters(self) -> None:
        if isinstance(self.kernel, str) and self.kernel == "sigmoid":
            raise ValueError("kernel='sigmoid' is indefinite, so the problem has no optimum to certify. Try 'rbf'.")
        super()._check_parameters()
        if self.kernel == "poly" and self.coef0 < 0:
            raise ValueError(f"coef0 must be >= 0, or the polynomial kernel is indefinite. Got {self.coef0!r}.")

    def _training_rows(self, X: MatrixLike, columns: Columns) -> Table:
        if callable(self.kernel):
            X = as_given(columns, X, None)
            return super()._training_rows(X, columns) if is_float_matrix(X) else X
        X = self._checked_values(super()._training_rows(X, columns), self.kernel)
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(f"A precomputed kernel must be a square matrix. Got shape {X.shape}.")
        return X

    def _rows_to_predict(self, X: MatrixLike) -> Table:
        if callable(self._fitted["kernel"]):
            X = as_given(self, X, self.support_vectors_)
            return super()._rows_to_predict(X) if is_float_matrix(self.support_vectors_) else X
        return self._checked_values(super()._rows_to_predict(X), self._fitted["kernel"])

    def _checked_values(self, X: Table, kernel: str) -> Table:
        if kernel == "precomputed" and sp.issparse(X):
            raise ValueError("A precomputed kernel must be dense, not sparse.")
        super()._refuse_non_finite(X)  # an infinite distance would pass for a kernel value of 0
        return X

    def _refuse_non_finite(self, X: Table) -> None:
        """A built-in kernel's rows were checked as they came in. A callable may give NaN a meaning."""

    def _settings(self) -> KernelSettings:
        return KernelSettings(
            **vars(super()._settings()),
            kernel=self.kernel,
            degree=int(self.degree),
            coef0=float(self.coef0),
            n_components=self.n_components,
            cache_size=self.cache_size,
        )

    def _model(self) -> KernelModel:
        fitted, expansion = self._fitted, (self.support_, self.support_vectors_, self.dual_coef_)
        spec = KernelSpec(fitted["kernel"], fitted["gamma"], fitted["degree"], fitted["coef0"])
        return KernelModel(self.classes_, self._active, self._link(), self.intercept_, spec, *expansion)

    def _own_attributes(self, model: KernelModel) -> tuple[Attributes, Attributes]:
        public = {"support_": model.support, "support_vectors_": model.vectors, "dual_coef_": model.dual_coef}
        return public, vars(model.spec)


class KernelMCL(BaseKernel, PlainMCL):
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
        MB for kernel values; by default up to a third of the machine's memory. What does not fit is recomputed.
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

    _rules: ClassVar[dict[str, Rule]] = {
        **BaseKernel._rules,
        "gamma": check.NON_NEGATIVE | check.one_of(["scale", "auto"]),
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

    def _settings(self) -> KernelSettings:
        return replace(super()._settings(), gamma=self.gamma)


KernelMCL.__module__ = "closs"
