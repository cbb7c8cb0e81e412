"""A search, a calibration and a refit on all rows, within one budget of threads, memory and time.

1. The search tries candidates by loose fits on folds. If there are many rows or little time, the folds are samples.
2. The best candidate is fitted again more tightly, and calibrated on the held-out rows.
3. If the folds were samples, one fold grows to full size, or as far as time allows, and is calibrated again.
4. The candidate is fitted on all rows. If time has run out, the largest fold's model is returned instead.

A `size` is the number of examples that a fold trains on, and is infinite for a fold that is not sampled.
"""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .. import _core
from .._core import Team
from .._inputs.targets import Targets
from .._paths.kernel import KernelSettings
from .._paths.path import Fit, PathSettings
from .._solvers.report import HISTORY_DTYPE, FitReport
from .._solvers.result import Point
from .._solvers.stopping import StoppingRule
from .._system.side_by_side import threaded_map
from .._types import Table
from .calibration import Calibration
from .folds import (
    MAX_OPEN_FOLDS,
    Candidate,
    CrossValidation,
    Fold,
    FoldFit,
    Scorer,
    Trial,
    best_trial,
    cache_share,
    thread_share,
)
from .outward import OutOfTime, Search, Space
from .repeats.distinct import DistinctRows
from .spaces import Given, search_space
from .splits import Splits

# A search trains on at most so many examples, or on this many for each coefficient or landmark if that is more.
MAX_LINEAR_SAMPLE, MAX_KERNEL_SAMPLE, SAMPLE_PER_COEFFICIENT = 50_000, 20_000, 10
MIN_SAMPLE = 500  # however short the time
MIN_OF_A_CLASS = 100  # the rows of each class that stay, if there is no time even to sort them all
# Under a time limit, the sample is as large as lets so many candidates finish in this share of the time. The search
# ends in any case when a larger share has passed.
EXPECTED_CANDIDATES, PLANNED_SHARE, MAX_SEARCH_SHARE = 15, 0.4, 0.6
LATER_FIT_SHARE = 0.4  # each larger fit of stage 3 is planned to take this share of the time left
# A sample grows by a factor in this range. Less is not worth a fit, and for more the forecast of its time is unsafe.
MIN_GROWTH, MAX_GROWTH = 1.3, 4
# The range of a fold's rows x classes in which folds are quicker side by side. Smaller ones spend their time in Python,
# and larger ones keep all the cores busy alone.
SIDE_BY_SIDE_SCORES = range(5000, 100_000)
TIGHTENING = 10  # the fits that calibrate have the search's tolerance divided by this
MAX_RETREATS = 3  # how often a refit that cannot be certified is tried again at a smaller C
# A refit that fails with fewer iterations than this, or at a smaller gap, was asked too much. A smaller C is no cure.
AMPLE_ITERATIONS, MIN_ORDINARY_TOL = 1000, 1e-7


@dataclass(frozen=True, eq=False)
class Outcome:
    trials: list[Trial]
    best: Trial
    fit: Fit
    calibration: Calibration
    search_finished: bool
    # If time ran out before the refit, `fit` is of this fold, which has so many training rows. Else both are None.
    rows_fitted: int | None
    fold: Fold | None = None

    def of_a_sample(self, rows: int) -> "Outcome":
        """Says that the fit had only so many of the rows, so that its gap is not that of the user's problem."""
        report = replace(self.fit.report, status="max_time", gap=1.0)
        return replace(self, fit=replace(self.fit, report=report), rows_fitted=rows)


@dataclass(frozen=True, eq=False)
class _Validated:
    """A candidate's fits on some folds, and their calibration."""

    folds: list[Fold]
    fits: list[Fit]
    calibration: Calibration
    size: float


@dataclass(frozen=True, eq=False)
class Tuning:
    """What is the same for all the stages."""

    X: Table
    targets: Targets
    distinct: DistinctRows
    settings: PathSettings
    fold_rule: StoppingRule
    refit_rule: StoppingRule
    team: Team
    jobs: int | None  # folds side by side; None to choose
    on_trial: Callable[[Trial], None]
    starts: Sequence[FoldFit] = field(default=(), kw_only=True)  # the folds' fits of the first candidate, if known

    def space(self, given: Given, splits: Splits) -> Space:
        return search_space(self.X, self.targets, self.distinct, splits.effective_rows, self.settings, given, self.team)

    def run(self, space: Space, splits: Splits, calibration_splits: Splits, scorer: Scorer | None) -> Outcome:
        """Searches, calibrates and refits. If the refit is ill-conditioned, it retreats to the best smaller C."""
        size = self.search_size(space.first, splits.for_search())
        search, finished, validated = self._search(space, splits.for_search(), calibration_splits, scorer, size)
        trials, best = list(search.trials.values()), search.best
        for retreats in range(MAX_RETREATS + 1):
            if retreats:
                validated = self._validate(best.candidate, calibration_splits, size) or validated
            validated = self._grow(best.candidate, calibration_splits, validated)
            fit = self._refit(best.candidate, validated)
            safer = [
                trial for trial in trials if trial.candidate.C < best.candidate.C and space.can_replace(trial, best)
            ]
            may_retreat = space.Cs is None and safer and retreats < MAX_RETREATS
            if not (fit and may_retreat and _is_ill_conditioned(fit.report, self.refit_rule.tol)):
                break
            trials, best = safer, best_trial(safer)
        if fit is not None:
            outcome = Outcome(trials, best, fit, validated.calibration, finished, None)
            return outcome.of_a_sample(len(self.distinct.used)) if self.targets.is_sample else outcome
        index = int(np.argmax([len(each.point.coefficients) for each in validated.fits]))  # one with the most classes
        fold, fit = validated.folds[index], self._on_all_rows(validated.folds[index], validated.fits[index])
        return Outcome(trials, best, fit, validated.calibration, finished, len(fold.split.train), fold)

    def _search(
        self, space: Space, splits: Splits, calibration_splits: Splits, scorer: Scorer | None, size: float
    ) -> tuple[Search, bool, _Validated]:
        """The search, whether it finished in time, and its best candidate calibrated on folds of that size."""
        started, finished, calibrated = self.fold_rule.started, True, None
        deadline = started + MAX_SEARCH_SHARE * (self.fold_rule.deadline - started)
        with self.validation(splits, size, deadline, scorer) as validation:
            # Offsets hardly change which candidate has the best default score, and on few rows they add noise.
            search = Search(validation if scorer else replace(validation, class_totals=None), space, self.on_trial)
            search.fits = {space.first: list(self.starts)} if self.starts else {}
            try:
                search.run(has_held_out_rows=splits.in_sample_units is None)
            except OutOfTime:
                finished = False
            best = search.best.candidate
            fits, search.fits = search.fits[best], {}
            if size == math.inf and not splits.is_given and splits.each == calibration_splits.each:
                calibrated = self._calibrate(best, validation, fits, size)  # while the folds' problems are still open
        fits = [replace(each, path=None) for each in fits]  # which frees their caches
        if calibrated is None and (splits.is_given or size == math.inf):  # `_grow` will replace a sample's
            fit_of = dict(zip(splits.each, fits, strict=True)) if size == math.inf else {}
            calibrated = self._validate(best, calibration_splits, size, [*map(fit_of.get, calibration_splits.each)])
        if calibrated is None:
            calibrated = _Validated(validation.folds, _fits(fits), validation.calibrate(fits), size)
        return search, finished, calibrated

    def _tightened(self, rule: StoppingRule) -> StoppingRule:
        """The rule for the fits that calibrate. A loose fit has smaller scores than the refit, so its scale is off."""
        tol = max(rule.tol / TIGHTENING, self.refit_rule.tol)
        return replace(rule, tol=tol, share_of_gain=rule.share_of_gain / TIGHTENING)

    @property
    def _is_exact_kernel(self) -> bool:
        return isinstance(self.settings, KernelSettings) and self.settings.n_components is None

    @property
    def _time_exponent(self) -> int:
        """The power of the number of rows that a fit's time grows as."""
        return 2 if self._is_exact_kernel else 1

    def _time_left(self) -> float:
        return max(self.refit_rule.deadline - time.perf_counter(), 0)

    def examples_of_largest(self, splits: Splits) -> float:
        """About how many examples the largest fold trains on."""
        return max(len(split.train) for split in splits.each) * len(self.distinct.rows) / len(self.distinct.used)

    def search_size(self, first: Candidate, splits: Splits) -> float:
        """How many examples the search trains on; infinite for all. Under a time limit, doubling samples are timed."""
        if isinstance(self.settings, KernelSettings):
            limit = max(MAX_KERNEL_SAMPLE, SAMPLE_PER_COEFFICIENT * (self.settings.n_components or 0))
        else:
            limit = max(MAX_LINEAR_SAMPLE, SAMPLE_PER_COEFFICIENT * self.X.shape[1] * int(self.targets.active.sum()))
        size, everything = (MIN_SAMPLE if self._time_left() < math.inf else limit), self.examples_of_largest(splits)
        allowed = PLANNED_SHARE * self._time_left() / (EXPECTED_CANDIDATES * len(splits.each))
        while size < min(limit, everything):
            started = time.perf_counter()
            self._validate(first, replace(splits, each=splits.each[:1]), size)
            growth = min((allowed / max(time.perf_counter() - started, 1e-6)) ** (1 / self._time_exponent), MAX_GROWTH)
            if growth < MIN_GROWTH:
                break
            size = min(int(size * growth), limit)
        return size if size < everything else math.inf

    @contextlib.contextmanager
    def validation(
        self, splits: Splits, size: float, deadline: float, scorer: Scorer | None = None
    ) -> Iterator[CrossValidation]:
        """Folds that train on about `size` examples, and share the threads and the memory for kernel values."""
        targets, each, totals = self.targets, splits.each, self.targets.class_totals()
        if size < math.inf:
            totals = totals * min(size / self.examples_of_largest(splits), 1)  # C keeps its meaning for each row
            each = [split.sample(self.distinct, targets.labels, int(size), int(size / 2)) for split in each]
        scores = len(each[0].train) * int(targets.active.sum())
        side_by_side = self.team.threads > 1 and scores in SIDE_BY_SIDE_SCORES
        jobs = min(self.jobs or (MAX_OPEN_FOLDS if side_by_side else 1), len(each))
        teams = [self.team if jobs == 1 else Team(thread_share(self.team.threads, jobs)) for _ in each]
        totals_kept = None if splits.is_given else totals
        folds = [
            Fold(self.X if split.X is None else split.X, targets, split, totals_kept, team, self.distinct)
            for split, team in zip(each, teams, strict=True)
        ]

        settings, problems = self.settings, 2 * len(each) if len(each) <= MAX_OPEN_FOLDS else jobs  # two gammas each
        if isinstance(settings, KernelSettings) and not settings.is_small(len(targets.labels)):
            settings = replace(settings, cache_size=cache_share(settings.cache_size, problems))
        rows = replace(splits, each=each).held_out_rows(self.distinct)
        class_totals = splits.class_totals if settings.intercept and not splits.is_given else None
        rule = replace(self.fold_rule, deadline=deadline)
        with threaded_map(jobs, teams) as map_folds:
            yield CrossValidation(folds, settings, rule, rows, class_totals, scorer, map_folds)

    def _validate(
        self, candidate: Candidate, splits: Splits, size: float, starts: Sequence[FoldFit | None] = ()
    ) -> _Validated | None:
        """Opens folds of this size, and calibrates the candidate on them. It returns None if time runs out."""
        with self.validation(splits, size, self.refit_rule.deadline) as validation:
            return self._calibrate(candidate, validation, starts, size)

    def _calibrate(
        self, candidate: Candidate, validation: CrossValidation, starts: Sequence[FoldFit | None], size: float
    ) -> _Validated | None:
        """Fits the candidate tightly on open folds, and calibrates it. It returns None if time runs out."""
        if time.perf_counter() >= validation.rule.deadline:
            return None
        fits = replace(validation, rule=self._tightened(validation.rule)).fit(candidate, starts)
        if any(each.fit.report.status == "max_time" for each in fits):
            return None
        return _Validated(validation.folds, _fits(fits), validation.calibrate(fits), size)

    def _grow(self, candidate: Candidate, splits: Splits, validated: _Validated) -> _Validated:
        """A sample's calibration does not suit a fit on all rows, so one fold is fitted on as many as time allows."""
        first = replace(splits, each=splits.each[:1])
        while validated.size < math.inf:
            seconds = max(fit.report.seconds for fit in validated.fits)
            growth = (LATER_FIT_SHARE * self._time_left() / seconds) ** (1 / self._time_exponent)
            if self._time_left() < math.inf:
                growth = min(growth, MAX_GROWTH)
            size = validated.size * growth if validated.size * growth < self.examples_of_largest(first) else math.inf
            larger = self._validate(candidate, first, size) if growth >= MIN_GROWTH else None
            if larger is None:
                break
            validated = larger
        return validated

    def _refit(self, candidate: Candidate, validated: _Validated) -> Fit | None:
        """The fit on all rows, or None if time does not allow one as accurate as the folds' own."""
        if validated.size < math.inf or not self._time_left():
            return None
        rule = replace(self.refit_rule, started=time.perf_counter())
        targets = self.distinct.merged(self.targets) if self._is_exact_kernel else self.targets
        path = candidate.settings(self.settings).open(self.X, targets, self.team)
        fit = path.solve(candidate.C, candidate.temperature, rule, _mean_point(validated.fits, self.targets))
        loosest = max(self.fold_rule.tol, *(each.report.gap for each in validated.fits))
        return None if fit.report.status == "max_time" and fit.report.gap > loosest else fit

    def _on_all_rows(self, fold: Fold, fit: Fit) -> Fit:
        """A fold's fit, reported as a model of all the rows. Its own lower bound says nothing of their problem.

        Its objective on them is NaN if that would take too long to compute.
        """
        targets, model, point, objective = self.targets, fit.model(), fit.point, math.nan
        seconds = fit.report.seconds * len(targets.labels) / len(fold.split.train) / EXPECTED_CANDIDATES
        if (model.active == targets.active).all() and seconds < self._time_left() + 0.2:
            scores = model.of_active(model.margin_vectors(fold.X, self.team))
            losses = _core.loss_formula(self.team, "value", model.link.loss, scores, targets.labels, *model.link[1:])
            own = fold.training_weights() @ losses[fold.split.train]
            objective = fit.report.objective + point.C * float(targets.weights @ losses - own)
        history = np.rec.array([(fit.report.seconds, point.temperature, objective, 1.0)], HISTORY_DTYPE)
        report = replace(fit.report, status="max_time", objective=objective, gap=1.0, n_iter=1, history=history)
        return replace(fit, report=report)


def sampled_targets(targets: Targets, size: float, seed: int) -> Targets:
    """With weight on only about `size` random rows. The classes keep their shares of the weight."""
    counts = np.bincount(targets.labels, targets.weights > 0)
    if counts.sum() <= size:
        return targets
    chances = np.clip(MIN_OF_A_CLASS / counts, size / counts.sum(), 1)
    is_kept = np.random.default_rng(seed).random(len(targets.labels)) < chances[targets.labels]
    factors = is_kept * (size / counts.sum() / chances)[targets.labels]
    weights, sample_weights = factors * targets.weights, factors * targets.sample_weights
    return replace(targets, weights=weights, sample_weights=sample_weights, is_sample=True)


def _is_ill_conditioned(report: FitReport, tol: float) -> bool:
    """Whether a fit failed because its problem is hard, and not because `tol` or `max_iter` was too small."""
    ran_long = report.status == "max_iter" and report.n_iter >= AMPLE_ITERATIONS
    return max(report.gap, tol) > MIN_ORDINARY_TOL and (report.status == "stalled" or ran_long)


def _fits(fold_fits: list[FoldFit]) -> list[Fit]:
    return [each.fit for each in fold_fits]


def _mean_point(fits: list[Fit], targets: Targets) -> Point | None:
    """A start for the refit: the mean of the folds' models that have all the classes."""
    points = [fit.point for fit in fits if len(fit.point.coefficients) == targets.active.sum()]
    if not points:
        return None
    coefficients = sum((point.coefficients for point in points[1:]), points[0].coefficients) / len(points)
    return replace(points[0], coefficients=coefficients, multipliers=None)
