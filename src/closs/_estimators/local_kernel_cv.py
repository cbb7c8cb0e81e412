"""The kernel estimator for many rows, which fits an exact model in each of many small cells."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from .._kernels.blocks import NAMES
from .._models.cells import CellModel, cells_of
from .._models.kernel import KernelModel
from .._models.model import AffineModel
from .._paths.cells import JoinedFit
from .._paths.path import Fit
from .._search.cell_tuning import CellTuning, one_cell_size
from .._search.tuning import Tuning
from .._system.progress import Bar
from .._types import Floats, Indices, MatrixLike
from . import parameters as check
from .classifier import Attributes
from .kernel import BaseKernel
from .kernel_cv import KernelMCLCV
from .tuned import TunedMCL, given_values

MIN_CELL_SIZE = 2
# The most rows for each second of `max_time`: on each thread, and on all, as dividing the rows is mostly serial work.
MAX_THREAD_RATE, MAX_RATE = 15_000, 90_000
MIN_SAMPLE = 3000  # rows, however short the time


class LocalKernelMCLCV(BaseKernel, TunedMCL):
    """A tuned and calibrated kernel model for up to millions of rows. Its time grows in proportion to their number.

    It divides the rows into overlapping cells by k-means, fits an exact `KernelMCL` in each, and answers from the cell
    whose centre is nearest (Bottou and Vapnik 1992). So the scores jump at the cells' borders. One C, gamma,
    temperature and cell size serve all the cells, and are chosen on a sample of them. Rows that fit in one cell give
    the model of `KernelMCLCV`.

    Parameters
    ----------
    cell_sizes : list of int, optional
        The mean numbers of distinct rows in a cell to try, before the overlap. The other parameters are searched at
        the first, and their best values are then tried at the others. By default 1,000 and 4,000, though beyond 400,000
        rows the slower 4,000 is tried only if the classes overlap much; and up to 4,000 rows make one cell. No cell
        trains on over four times its size.
    kernel : {"rbf", "laplacian", "poly", "linear"}, default="rbf"
        "laplacian" is usually the best for tables.
    n_jobs : int, optional
        Cells fitted side by side, which share `n_threads`. By default one for each thread.
    cache_size : float, optional
        MB for kernel values, which the cells share; by default up to a third of the machine's memory.
    max_time : float, optional
        Cap in seconds on the search and the refit together. If need be, the cells are fitted on a sample of the rows.
    Cs, gammas, temperatures, cv, scoring, degree, coef0, margin, loss, fit_intercept, class_weight
        As in `KernelMCLCV`.
    solver, tol, max_iter, n_threads, random_state, verbose
        As in `KernelMCLCV`.

    Attributes
    ----------
    cell_size_ : int
        The best.
    centers_ : array of shape (n_cells, n_features)
    n_support_ : array of shape (n_cells,)
        The number of support vectors of each cell.
    support_, support_vectors_, dual_coef_
        As in `KernelMCL`, for one cell after another. A row may support several cells.
    intercept_ : array of shape (n_cells, n_classes), or (n_cells, 1) with two classes
        It gives a class that a cell lacks a small probability there.
    report_ : FitReport
        The worst status and gap of any cell, and the sum of their objectives. Each cell's own problem is certified.
    best_score_, best_params_, best_index_, cv_results_
        As in `KernelMCLCV`, on the held-out rows of the sampled cells. Those are mostly cells where classes mix, so the
        score on all rows is usually better.
    C_, gamma_, temperature_, probability_scale_, calibration_offsets_, classes_, n_features_in_, feature_names_in_
        As in `KernelMCLCV`.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from closs import LocalKernelMCLCV
    >>> X, y = make_moons(2000, noise=0.1, random_state=0)
    >>> model = LocalKernelMCLCV(cell_sizes=[250]).fit(X[:1000], y[:1000])
    >>> len(model.centers_), model.score(X[1000:], y[1000:]) > 0.98
    (4, True)
    """

    n_components = None
    cell_size_: int
    centers_: Floats
    n_support_: Indices

    _default_tol, _search_tol = KernelMCLCV._default_tol, KernelMCLCV._search_tol
    _rules: ClassVar[dict[str, check.Rule]] = {
        **{name: rule for name, rule in BaseKernel._rules.items() if name != "n_components"},
        "kernel": check.one_of([name for name in NAMES if name != "precomputed"]),
    }

    def __init__(
        self,
        *,
        cell_sizes: Iterable[int] | None = None,
        Cs: Iterable[float] | None = None,
        gammas: Iterable[float | str] | None = None,
        temperatures: Iterable[float] | None = None,
        cv: Any = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        kernel: str = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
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
        self.cell_sizes = cell_sizes
        self.Cs = Cs
        self.gammas = gammas
        self.temperatures = temperatures
        self.cv = cv
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.kernel = kernel
        self.degree = degree
        self.coef0 = coef0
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

    @property
    def coef_(self) -> Floats:
        raise AttributeError("A LocalKernelMCLCV has no coef_, since each cell has its own model.")

    def apply(self, X: MatrixLike) -> Indices:
        """The cell that answers for each row: the index of the nearest of `centers_`, by Euclidean distance."""
        model: Any = self._checked_model()
        X = self._rows_to_predict(X)
        with self._team(X.shape[0]) as team:
            return np.asarray(cells_of(X, model.centres, team))

    def _sizes(self) -> list[int] | None:
        sizes = given_values("cell_sizes", self.cell_sizes, check.whole(MIN_CELL_SIZE))
        return sizes and [int(size) for size in sizes]

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._sizes()

    def _rows_in_time(self, threads: int, max_rate: float = math.inf) -> float:
        seconds = math.inf if self.max_time is None else self.max_time
        return max(min(MAX_THREAD_RATE * threads, MAX_RATE, max_rate) * seconds, MIN_SAMPLE)

    def _adapted(self, tuning: Tuning, bar: Bar) -> CellTuning:
        return CellTuning(**vars(tuning), sizes=self._sizes(), on_cell=bar.update, examples=len(tuning.distinct.rows))

    def _model(self) -> Any:
        return CellModel(**vars(super()._model()), centres=self.centers_, sizes=self.n_support_)

    def _attributes(self, fit: Fit, model: AffineModel) -> Attributes:
        if isinstance(model, KernelModel):
            centres = np.reshape(model.vectors.mean(axis=0, dtype=np.float64), (1, -1))
            one_cell: Attributes = vars(model) | {"intercept": model.intercept[None]}
            model = CellModel(**one_cell, centres=np.asarray(centres), sizes=np.array([len(model.support)]))
        else:
            assert isinstance(fit, JoinedFit) and isinstance(model, CellModel)
            model = fit.completed(model)
        return super()._attributes(fit, model) | {"centers_": model.centres, "n_support_": model.sizes}

    def _publish(self, attributes: Attributes) -> Any:
        size = attributes.get("best_params_", {}).get("cell_size") or one_cell_size(self._sizes())
        return super()._publish(attributes | {"cell_size_": size})

    def _warn_if_constant(self, fit: Fit, class_weights: Floats, stacklevel: int) -> None:
        if not isinstance(fit, JoinedFit):  # it is normal for some cells to be constant
            super()._warn_if_constant(fit, class_weights, stacklevel + 1)


LocalKernelMCLCV.__module__ = "closs"
