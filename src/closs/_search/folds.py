"""Fits of candidates on folds, and their scores. The tuned estimators, PathSearchCV and the booster share `Fold`."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from .._core import Team
from .._inputs.matrices import RowView, take_rows
from .._inputs.targets import Targets
from .._models.model import AffineModel
from .._paths.kernel import KernelSettings
from .._paths.path import Fit, Path, PathSettings
from .._solvers.stopping import StoppingRule
from .._system import memory
from .._system.threads import thread_team
from .._types import Floats, Indices, Table
from .calibration import Calibration, HeldOut, calibrate
from .repeats.distinct import DistinctRows
from .scoring import Measures
from .splits import Split

Gamma = float | str | None  # None for a model that has none
# A user's scorer. It takes a fold's fit, its calibrated model, and the fold.
Scorer = Callable[[Fit, AffineModel, Calibration, "Fold"], float]

# With more folds, each poses its problem anew for each fit, so that memory does not grow with their number.
MAX_OPEN_FOLDS = 10
BLOCK_ROWS = 8192  # the held-out rows that a kernel model copies and scores at a time


class Candidate(NamedTuple):
    C: float
    temperature: float
    gamma: Gamma = None
    cell_size: int | None = None

    def settings(self, shared: PathSettings) -> PathSettings:
        return replace(shared, gamma=self.gamma) if self.gamma and isinstance(shared, KernelSettings) else shared


def thread_share(threads: int, jobs: int) -> int:
    """The threads for each of `jobs` folds that are fitted at once."""
    return max(threads // jobs, 1)


def cache_share(cache_size: float | None, problems: int) -> float:
    """The MB of kernel values for each of several problems that are open at once."""
    return memory.kernel_cap(cache_size) / 2**20 / problems


@dataclass(frozen=True, eq=False)
class FoldFit:
    fit: Fit
    held_out: HeldOut
    score_time: float
    path: Path | None  # with its factors and kernel values, if it is kept for the next fit


@dataclass(frozen=True, eq=False)
class Fold:
    """One split of the rows, which it reads in place.

    If `class_totals` are given, the training rows of each class are weighted to that total. The intercepts follow the
    classes' totals, and at small C the scores grow with them. So only such a fold's calibration suits the refit.
    """

    X: Table
    targets: Targets
    split: Split
    class_totals: Floats | None
    team: Team
    distinct: DistinctRows | None = None  # to merge equal rows

    @property
    def test_weights(self) -> Floats:
        return self._weights(self.split.test, self.split.test_counts)

    def _weights(self, rows: Indices, counts: Floats) -> Floats:
        """The rows' class weights, times `counts` in place of their sample weights."""
        return self.targets.weights[rows] / self.targets.sample_weights[rows] * counts

    def training_weights(self) -> Floats:
        labels = self.targets.labels[self.split.train]
        weights = self._weights(self.split.train, self.split.train_counts)
        if self.class_totals is None:
            return weights
        return weights / np.bincount(labels, weights)[labels] * self.class_totals[labels]

    def open(self, settings: PathSettings) -> Path:
        """Poses the problem on the training rows. Its models keep any class that those lack, but never predict it."""
        targets, train, rows = self.targets, self.split.train, len(self.targets.labels)
        learned = np.bincount(targets.labels[train], minlength=int(targets.active.sum())) > 0
        active = targets.active.copy()
        active[active] = learned
        own = Targets(targets.classes, active, np.zeros(rows, np.int32), np.zeros(rows), np.zeros(rows))
        own.labels[train] = (np.cumsum(learned) - 1)[targets.labels[train]]
        own.weights[train], own.sample_weights[train] = self.training_weights(), self.split.train_counts
        own = own if self.distinct is None else self.distinct.merged(own)
        if isinstance(settings, KernelSettings):  # its rows keep their numbers, so that it can start other fits
            return settings.open(self.X, own, self.team)
        used = np.flatnonzero(own.weights)
        own = Targets(own.classes, active, own.labels[used], own.weights[used], own.sample_weights[used])
        return settings.open(self.X if len(used) == rows else RowView(self.X, used), own, self.team)

    def fit(
        self, candidate: Candidate, shared: PathSettings, rule: StoppingRule, last: FoldFit | None, keep_open: bool
    ) -> FoldFit:
        """Fits a candidate, and scores the held-out rows. It starts from `last`, and reuses its path if it has one."""
        with thread_team(1):  # some BLAS libraries keep a limit for each thread that calls them
            rule = replace(rule, started=time.perf_counter())
            path = (last and last.path) or self.open(candidate.settings(shared))
            fit = path.solve(candidate.C, candidate.temperature, rule, last.fit.point.detached() if last else None)
            fit, started = replace(fit, point=fit.point.detached()), time.perf_counter()
            held_out = self.held_out(fit.model(), is_kernel=isinstance(shared, KernelSettings))
            return FoldFit(fit, held_out, time.perf_counter() - started, path if keep_open else None)

    def held_out(self, model: AffineModel, *, is_kernel: bool) -> HeldOut:
        test, active = self.split.test, self.targets.active
        if is_kernel:
            blocks = np.array_split(test, math.ceil(len(test) / BLOCK_ROWS))
            scores = np.concatenate([model.margin_vectors(take_rows(self.X, rows), self.team) for rows in blocks])
        else:
            rows, places = np.unique(test, return_inverse=True)
            scores = model.margin_vectors(RowView(self.X, rows), self.team)[places]
        by_class = scores.T[active]
        by_class[~model.active[active]] = -np.inf
        return HeldOut(by_class, self.targets.labels[test], self.test_weights)


@dataclass(frozen=True, eq=False)
class Trial:
    """A candidate's results on all folds."""

    candidate: Candidate
    calibration: Calibration
    status: str  # "converged", or else why one of the fits stopped short
    score: float  # the mean over the folds, by the user's scorer if there is one
    default_score: float
    losses: Floats  # one for each held-out row; minus their weighted mean is the default score
    measures: list[Measures]

    @property
    def rank(self) -> tuple[float, float]:
        """Larger is better. The default score breaks ties, which are common for accuracy."""
        return -math.inf if math.isnan(self.score) else self.score, self.default_score


def best_trial(trials: Iterable[Trial]) -> Trial:
    return max(trials, key=lambda trial: trial.rank)


@dataclass
class CrossValidation:
    """Fits a candidate on all folds, calibrates it on their held-out rows, and scores it."""

    folds: list[Fold]
    settings: PathSettings
    rule: StoppingRule
    effective_rows: float  # how many independent rows are held out
    class_totals: Floats | None  # the classes' total weights, for calibration's offsets; None for no offsets
    scorer: Scorer | None
    map: Callable[..., Iterator[FoldFit]]  # the built-in, or a thread pool's
    shares: Floats = field(init=False)  # each held-out row's weight in a mean over the folds

    def __post_init__(self) -> None:
        weights = [fold.test_weights for fold in self.folds]
        self.shares = np.concatenate([own / own.sum() for own in weights]) / len(weights)

    def fit(self, candidate: Candidate, starts: Sequence[FoldFit | None]) -> list[FoldFit]:
        """A fold starts from a fit of its own, if it has one. Another's would leak held-out rows into a loose fit."""
        same = repeat(candidate), repeat(self.settings), repeat(self.rule)
        keep_open = repeat(len(self.folds) <= MAX_OPEN_FOLDS)
        return list(self.map(type(self.folds[0]).fit, self.folds, *same, chain(starts, repeat(None)), keep_open))

    def calibrate(self, fits: list[FoldFit]) -> Calibration:
        return calibrate(_held_out(fits), self.effective_rows, self.settings.margin or 1.0, self.class_totals)

    def score(self, candidate: Candidate, fits: list[FoldFit]) -> Trial:
        calibration = self.calibrate(fits)
        losses, measures, end = calibration.row_losses(_held_out(fits)), [], 0
        for fold, each in zip(self.folds, fits, strict=True):
            started, weights = time.perf_counter(), each.held_out.weights
            end += len(weights)
            if self.scorer is None:
                score = -float(losses[end - len(weights) : end] @ weights / weights.sum())
            else:
                model = calibration.applied(each.fit.model(), fold.targets.active)
                score = self.scorer(each.fit, model, calibration, fold)
            seconds = each.score_time + time.perf_counter() - started
            measures.append({"fit_time": each.fit.report.seconds, "score_time": seconds, "test_score": score})
        statuses = {each.fit.report.status for each in fits} - {"converged"}
        status = "max_time" if "max_time" in statuses else min(statuses, default="converged")
        mean = float(np.mean([fold["test_score"] for fold in measures]))
        return Trial(candidate, calibration, status, mean, -float(self.shares @ losses), losses, measures)


def _held_out(fits: list[FoldFit]) -> HeldOut:
    return fits[0].held_out if len(fits) == 1 else HeldOut.joined([each.held_out for each in fits])
