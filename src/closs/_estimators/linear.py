"""The linear estimator."""

from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted, validate_data

from .._inputs.given_coefficients import check_coefficients
from .._models.linear import LinearModel
from .._paths.linear import LinearSettings
from .._types import Floats, MatrixLike
from . import parameters as check
from .base import BaseMCL
from .classifier import Attributes
from .plain import PlainMCL
from .saving import packed, unpacked


class BaseLinear(BaseMCL):
    """The parameters and attributes that LinearMCL and LinearMCLCV share."""

    l1_ratio: float
    sparsity: str
    coef_: Floats | sp.csr_matrix

    _rules: ClassVar[dict[str, check.Rule]] = {
        **BaseMCL._rules,
        "l1_ratio": check.Rule("a number from 0 to 1", lambda value: check.NON_NEGATIVE.holds(value) and value <= 1),
        "sparsity": check.one_of(["weights", "features"]),
    }

    @property
    def penalty(self) -> str:
        """scikit-learn's name for `l1_ratio`. ``SelectFromModel`` takes its default threshold from it."""
        return "l1" if self.l1_ratio == 1 else "l2" if self.l1_ratio == 0 else "elasticnet"

    def sparsify(self) -> Self:
        """Make `coef_` a CSR matrix. If most of it is 0, it takes less memory, and prediction skips features."""
        check_is_fitted(self)
        self.coef_ = sp.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Make `coef_` an array, as `fit` leaves it."""
        check_is_fitted(self)
        self.coef_ = self._model().dense_coef()
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {**state, "coef_": packed(state["coef_"])} if "coef_" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**state, "coef_": unpacked(state["coef_"])} if "coef_" in state else state)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.solver == "dual" and self.l1_ratio > 0:
            raise ValueError(
                "solver='dual' needs l1_ratio=0: it keeps the coefficients as a weighted sum of the rows, which holds "
                "only under the ridge penalty. Use solver='auto'."
            )

    def _settings(self) -> LinearSettings:
        return LinearSettings(**vars(super()._settings()), l1_ratio=float(self.l1_ratio), sparsity=self.sparsity)

    def _model(self) -> LinearModel:
        centred = self._fitted.get("centred", True)
        return LinearModel(self.classes_, self._active, self._link(), self.intercept_, self.coef_, centred)

    def _own_attributes(self, model: LinearModel) -> tuple[Attributes, Attributes]:
        return {"coef_": model.coef}, {"centred": model.centred}


class LinearMCL(BaseLinear, PlainMCL):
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
    l1_ratio : float, default=0.0
        From 0 to 1. The penalty is ``1 - l1_ratio`` times the one above, plus `l1_ratio` times a norm that makes
        coefficients exactly 0. With two classes, the lasso at C is ``LogisticRegression``'s at the same C.
    sparsity : {"weights", "features"}, default="weights"
        That norm: the sum of all absolute values, or the sum of each feature's Euclidean norm over the classes, by
        which a feature leaves every class at once.
    fit_intercept : bool, default=True
        The intercepts are not penalised.
    class_weight : dict or "balanced", optional
        Multiplies the sample weights. Probabilities then describe the reweighted classes.
    solver : {"auto", "newton-cholesky", "newton-cg", "dual"}, default="auto"
        All reach the same optimum. "auto" chooses by estimated cost and memory. "dual" needs ``l1_ratio=0``.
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
        A CSR matrix after `sparsify`.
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

    def __init__(
        self,
        C: float = 1.0,
        *,
        temperature: float = 1.0,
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
        warm_start: bool = False,
        n_threads: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self.C = C
        self.temperature = temperature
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
        self.warm_start = warm_start
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    @classmethod
    def from_coefficients(cls, coef: MatrixLike, intercept: ArrayLike, classes: ArrayLike, **params: Any) -> Self:
        """A model with these coefficients. It predicts, saves and warm-starts, but has no `report_`.

        Parameters
        ----------
        coef : array, sparse matrix or DataFrame of shape (n_classes, n_features), or (1, n_features) with two classes
            A frame's column names become `feature_names_in_`.
        intercept : array with an entry for each row of `coef`, or a number
        classes : array of shape (n_classes,)
            In the order of the rows. `classes_` holds them sorted, and `coef_` and `intercept_` follow it.
        **params
            The constructor's. `loss`, `temperature` and `margin` define the probabilities.
        """
        model = cls(**params)
        model._check_points([(model.C, model.temperature)])
        model.coef_, model.intercept_, model.classes_ = check_coefficients(coef, intercept, classes)
        if model.intercept_.any() and not model.fit_intercept:
            raise ValueError("With fit_intercept=False, intercept must be 0.")
        validate_data(model, coef, skip_check_array=True)
        model._active = np.ones(len(model.classes_), bool)
        model._fitted = {name: float(getattr(model, name)) for name in ("C", "temperature", "margin")}
        model._fitted |= {"tau": 0.0, "loss": model.loss, "centred": len(model.classes_) == 2}
        return model


LinearMCL.__module__ = "closs"
