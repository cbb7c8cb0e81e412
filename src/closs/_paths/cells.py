"""The exact kernel fit of one cell, and the local model that such fits make together."""

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from .._core import Team
from .._inputs.targets import Targets
from .._models.cells import CellModel
from .._models.kernel import KernelModel
from .._models.model import InverseLink, from_public_rows, to_public_rows
from .._solvers.report import HISTORY_DTYPE, FitReport
from .._solvers.result import Point
from .._solvers.stopping import StoppingRule
from .._types import Floats, Indices, Table
from .kernel import KernelSettings
from .path import Fit

BEST_TO_WORST = ["converged", "max_iter", "stalled", "max_time"]


@dataclass(frozen=True, eq=False)
class Cell:
    """One cell's training rows."""

    X: Table
    rows: Indices  # their places among all the rows
    labels: Indices  # among the active classes
    weights: Floats


@dataclass(frozen=True, eq=False)
class CellFit:
    """Its arrays have a row for each active class, which is zero for a class that the cell lacks."""

    support: Indices
    vectors: Table
    coefficients: Floats
    intercept: Floats
    class_counts: Floats  # the classes' weights, scaled so that they add up to the number of rows
    report: FitReport | None = None  # None for a cell that had nothing to fit, or no time
    point: Point | None = None  # a start for another fit of the same rows

    @property
    def is_constant(self) -> bool:
        return self.report is None


def fit_cell(
    cell: Cell,
    classes: int,
    settings: KernelSettings,
    C: float,
    temperature: float,
    rule: StoppingRule,
    team: Team,
    start: Point | None = None,
) -> CellFit:
    """`classes` is the number of active classes. A cell of one class, or one that starts too late, gets a constant."""
    totals = np.bincount(cell.labels, cell.weights, classes).astype(np.float64)
    present = totals > 0
    counts, intercept = totals / (totals.sum() or 1) * len(cell.rows), np.zeros(classes)
    if present.sum() < 2 or time.perf_counter() >= rule.deadline:
        # A kernel model needs one vector. An empty cell's is a row of zeros.
        vector = cell.X[:1] if len(cell.rows) else _zero_row(cell.X)
        return CellFit(np.r_[cell.rows, 0][:1], vector, np.zeros((classes, 1)), intercept, counts)
    every = np.ones(present.sum(), bool)
    labels = (np.cumsum(present, dtype=np.int32) - 1)[cell.labels]
    targets = Targets(np.flatnonzero(present), every, labels, cell.weights, cell.weights)
    start = start and start.detached()
    X = cell.X
    if settings.spec(1).decays and isinstance(X, np.ndarray) and (varying := np.not_equal(X, X[0]).any(axis=0)).any():
        X = X.compress(varying, axis=1)  # most indicator columns are constant within a cell, and add to no distance
    fit = settings.open(X, targets, team).solve(C, temperature, replace(rule, started=time.perf_counter()), start)
    model = fit.model()
    assert isinstance(model, KernelModel)
    support, vectors = model.support, cell.X[model.support]
    coefficients = np.zeros((classes, len(support)))
    coefficients[present] = from_public_rows(model.dual_coef, every)
    intercept[present] = from_public_rows(model.intercept, every)
    return CellFit(cell.rows[support], vectors, coefficients, intercept, counts, fit.report, fit.point)


def _zero_row(X: Table) -> Table:
    row = np.zeros((1, X.shape[1]), X.dtype)
    return sp.csr_array(row) if sp.issparse(X) else row


@dataclass(frozen=True, eq=False)
class JoinedFit(Fit):
    """The fits of several cells as one. Its model gives 0 to a class that a cell lacks, until `completed`."""

    class_counts: Floats  # cells x active classes
    is_constant: np.ndarray  # by cell

    def completed(self, model: CellModel) -> CellModel:
        """The calibrated model, with constant scores for the classes that no fit covers.

        The classes that a cell of n rows lacks share the odds 1 / (n + 1) against its mean class, as by Laplace's rule
        of succession. A constant cell gives its other classes their shares of its rows.
        """
        counts, lacking = self.class_counts, self.class_counts == 0
        counts = np.where(lacking, 1 / np.maximum(lacking.sum(axis=1, keepdims=True), 1), counts)
        log_shares = np.log(counts / counts.sum(axis=1, keepdims=True)) * model.link.temperature
        intercept = from_public_rows(model.intercept.T, model.active).T
        means = (intercept * ~lacking).sum(axis=1, keepdims=True) / np.maximum((~lacking).sum(axis=1, keepdims=True), 1)
        intercept = np.where(lacking | self.is_constant[:, None], log_shares, intercept - means)
        intercept -= intercept.mean(axis=1, keepdims=True)
        return replace(model, intercept=np.ascontiguousarray(to_public_rows(intercept.T, model.active).T))


def join(
    fits: Sequence[CellFit],
    centres: Floats,
    targets: Targets,
    settings: KernelSettings,
    C: float,
    temperature: float,
    seconds: float,
) -> JoinedFit:
    """Its report has the worst status and gap of any cell, and the sum of their objectives."""
    counts, is_constant = np.array([fit.class_counts for fit in fits]), np.array([fit.is_constant for fit in fits])
    reports = [fit.report for fit in fits if fit.report]
    worst = max(reports, key=lambda report: (BEST_TO_WORST.index(report.status), report.gap), default=None)
    objective, gap = math.fsum(report.objective for report in reports), max((r.gap for r in reports), default=0.0)
    status, solver, n_iter = (worst.status, worst.solver, worst.n_iter) if worst else ("converged", "dual", 1)
    if (np.count_nonzero(counts[is_constant], axis=1) > 1).any():
        status, objective, gap = "max_time", math.nan, 1.0
    history = np.rec.array([(seconds, temperature, objective, gap)] * n_iter, HISTORY_DTYPE)

    @functools.cache
    def model() -> CellModel:
        pieces = [fit.vectors for fit in fits]
        return CellModel(
            targets.classes,
            targets.active,
            InverseLink(settings.loss, temperature, settings.margin),
            to_public_rows(np.array([fit.intercept for fit in fits]).T, targets.active).T,
            settings.spec(centres.shape[1]),
            np.concatenate([fit.support for fit in fits]),
            sp.csr_array(sp.vstack(pieces)) if sp.issparse(pieces[0]) else np.concatenate(pieces),
            to_public_rows(np.hstack([fit.coefficients for fit in fits]), targets.active),
            centres,
            np.array([len(fit.support) for fit in fits]),
        )

    report = FitReport(status, objective, gap, solver, n_iter, seconds, history)
    return JoinedFit(Point(np.empty((0, 0)), C, temperature), report, model, counts, is_constant)
