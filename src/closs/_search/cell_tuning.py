"""The search, the calibration and the refit of a local model. The first two fit only a sample of the cells."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._core import Team
from .._kernels.blocks import entry_moments
from .._models.cells import CellModel
from .._paths.cells import Cell, CellFit, JoinedFit, fit_cell, join
from .._paths.kernel import KernelSettings
from .._solvers.stopping import StoppingRule
from .._system import memory
from .._system.side_by_side import side_by_side
from .._types import Floats, Indices
from .calibration import Calibration, HeldOut
from .cells import Cells, Members, plan_cells, sample_size
from .folds import Candidate, CrossValidation, Fold, FoldFit, Scorer, Trial, best_trial
from .outward import OutOfTime, Search, Space
from .splits import Split, Splits
from .tuning import Outcome, Tuning

DEFAULT_SIZES = (1000, 4000)
MAX_EXAMPLES_FOR_BOTH = 400_000  # with more, only the smaller size is tried, as the larger takes several times as long
ENOUGH_TEST_ROWS, MAX_TEST_ROWS = 2000, 20_000  # in all the default folds, and in any one fold
MIN_CELLS_IN_MEMORY = 4  # the cache is shared among so many cells, whatever the number of threads
# Under `max_time`, the shares of the time left for placing the centres or finding the rows' cells, for the search, and
# for the calibration and the refit together.
DIVIDING_SHARE, SEARCH_SHARE, REFIT_SHARE = 0.25, 0.25, 0.75
MAX_TIMING_SHARE = 0.05  # of the refit's time, that one timing of a few cells may take
MIN_THINNED = 100  # examples in a cell; a fit of fewer is hardly quicker


@dataclass(frozen=True, eq=False)
class Division:
    """The examples in the cells of one size."""

    cells: Cells
    own: Indices  # each example's own cell
    members: list[Indices]  # the examples that each cell trains on, in their random order

    def thinned(self, share: float) -> "Division":
        """With this share of each cell's examples."""
        return replace(self, members=[rows[: thinned_count(len(rows), share)] for rows in self.members])

    def work(self, chosen: Any) -> float:
        """The number of kernel values in these cells, which their fits' time is about proportional to."""
        return float(sum(len(self.members[cell]) ** 2 for cell in chosen))


@dataclass(frozen=True, eq=False)
class CellFoldFit(FoldFit):
    cells: list[CellFit]


@dataclass(frozen=True, eq=False, kw_only=True)
class CellFold(Fold):
    """The chosen cells on one split, which holds out rows of those cells only."""

    tuning: "CellTuning"
    division: Division
    chosen: Indices
    weights: Floats  # of each example, in training

    def fit(self, candidate: Candidate, _: object, rule: StoppingRule, last: FoldFit | None, *__: object) -> FoldFit:
        tuning, started, test = self.tuning, time.perf_counter(), self.split.test
        starts = last.cells if isinstance(last, CellFoldFit) else None
        fits = tuning.fit_cells(self.division, self.chosen, self.weights, candidate, rule, starts)
        fit = tuning.join(fits, self.division.cells.centres[self.chosen], candidate, started)
        started, model = time.perf_counter(), fit.model()
        assert isinstance(model, CellModel)
        cells = (self.division.own[tuning.distinct.examples_of(test), None] == self.chosen).argmax(axis=1)
        scores = model.in_cells(self.X[test], cells, self.team).T[self.targets.active]
        scores[fit.class_counts[cells].T == 0] = -np.inf
        held_out = HeldOut(scores, self.targets.labels[test], self.test_weights)
        return CellFoldFit(fit, held_out, time.perf_counter() - started, None, fits)


@dataclass(frozen=True, eq=False)
class Choice:
    """All that the refit needs."""

    trials: list[Trial]
    best: Trial
    calibration: Calibration
    search_finished: bool
    division: Division
    share: float  # of each cell's rows that there is time for


@dataclass(frozen=True, eq=False)
class CellTuning(Tuning):
    sizes: Sequence[int] | None
    on_cell: Callable[[], None]
    examples: float  # in all the data, of which X may hold only the sampled cells

    @property
    def refit_threads(self) -> int:
        return self.team.threads

    def run(self, space: Space, splits: Splits, calibration_splits: Splits, scorer: Scorer | None) -> Outcome:
        if not (plans := self.plan()):
            return super().run(space, splits, calibration_splits, scorer)
        choice = self.choose(plans, space, splits, calibration_splits, scorer)
        started = time.perf_counter()
        fits, fitted = self.refit(choice)
        fit = self.join(fits, choice.division.cells.centres, choice.best.candidate, started)
        outcome = Outcome(choice.trials, choice.best, fit, choice.calibration, choice.search_finished, None)
        if choice.share == 1 and (choice.division.own >= 0).all():
            return outcome
        report = replace(fit.report, status="max_time", gap=1.0)
        return replace(outcome, fit=replace(fit, report=report), rows_fitted=fitted)

    def plan(self) -> list[Cells]:
        """The cells of each size, or none if the rows fit in one."""
        distinct, sizes = self.distinct, self.sizes or default_sizes(self.examples)
        if len(distinct.used) <= one_cell_size(self.sizes):
            return []
        sample = distinct.rows[: sample_size(self.examples, sizes)]
        return plan_cells(
            self.X[sample],
            self.targets.labels[sample],
            self.examples,
            sizes,
            self.settings.seed,
            self.team,
            self._time_after(DIVIDING_SHARE),
        )

    def refit(self, choice: Choice) -> tuple[list[CellFit], int]:
        """The fits of all cells, and how many examples trained their own cells."""
        division, every = choice.division, range(len(choice.division.members))
        weights, candidate = self._example_weights(), choice.best.candidate
        fits = self.fit_cells(division, every, weights, candidate, self.refit_rule, is_refit=True)
        return fits, sum(int(np.count_nonzero(division.own[division.members[cell]] == cell)) for cell in every)

    def _example_weights(self) -> Floats:
        return np.bincount(self.distinct.examples, self.targets.weights[self.distinct.used]).astype(np.float64)

    def choose(
        self, plans: list[Cells], space: Space, splits: Splits, calibration_splits: Splits, scorer: Scorer | None
    ) -> Choice:
        """Searches C, gamma and the temperature at the first cell size, and then tries the best at the other sizes."""
        divisions = {cells.size: self._divide(cells) for cells in plans}
        finished = True
        trials: list[Trial] = []
        rule = replace(self.fold_rule, deadline=self._time_after(SEARCH_SHARE))
        sampled = [(division, division.cells.searched) for division in divisions.values()]
        validations = self._validations(sampled, splits, rule, scorer)
        for size, validation in zip(divisions, validations, strict=False):
            search = Search(validation, space, lambda trial, size=size: self.on_trial(_with_size(trial, size)))  # type: ignore[misc]
            try:
                if trials:
                    if search.trial(best_trial(trials).candidate._replace(cell_size=None)).status == "max_time":
                        raise OutOfTime
                else:
                    search.run(has_held_out_rows=splits.in_sample_units is None)
            except OutOfTime:
                finished = False
            if finished or not trials:
                trials += [_with_size(trial, size) for trial in search.trials.values()]
            if not finished:
                break
        if not trials:  # no sampled cell has a held-out row of its own classes
            candidate = space.first._replace(cell_size=plans[0].size)
            measures = [{"fit_time": 0.0, "score_time": 0.0, "test_score": math.nan}]
            trials = [Trial(candidate, self._uncalibrated, "converged", math.nan, math.nan, np.empty(0), measures)]
        best = best_trial(trials)
        division = divisions[best.candidate.cell_size or 0]
        share = self._affordable_share(division, best)
        division = division.thinned(share)
        calibration = self._calibrate_cells(division, best.candidate, calibration_splits) or best.calibration
        return Choice(trials, best, calibration, finished, division, share)

    @property
    def _uncalibrated(self) -> Calibration:
        return Calibration(1 / (self.settings.margin or 1), np.zeros(self.targets.active.sum()), 0.0)

    def _time_after(self, share: float) -> float:
        return time.perf_counter() + share * self._time_left()

    def _divide(self, cells: Cells) -> Division:
        members = Members.of(self.X, self.distinct.rows, cells.centres, self.team, self._time_after(DIVIDING_SHARE))
        return Division(cells, members.own_cells(len(self.distinct.rows)), members.training_rows(cells))

    def _affordable_share(self, division: Division, best: Trial) -> float:
        """The share of each cell's rows that the calibration and the refit have time for."""
        if self.refit_rule.deadline == math.inf:
            return 1.0
        cells, weights, share = division.cells, self._example_weights(), 0.125
        timed = cells.calibrating[-2 * self.team.threads :]  # the first ones are the most mixed, and so the slowest
        refit_cells = len(cells.centres) * self.team.threads / self.refit_threads
        work = division.work(cells.calibrating) * (1 + refit_cells / len(cells.calibrating))
        last_share = last_seconds = 0.0
        while True:  # a few cells are timed on ever more rows, since a forecast is trusted only so far
            started = time.perf_counter()
            self.fit_cells(division.thinned(share), timed, weights, best.candidate, self.refit_rule)
            spent, allowed = time.perf_counter() - started, REFIT_SHARE * self._time_left()
            seconds = spent * work / max(division.work(timed), 1)
            if seconds < allowed and share < 1 and spent < MAX_TIMING_SHARE * allowed:
                last_share, last_seconds, share = share, seconds, 2 * share
                continue
            # The time is taken to be linear in the share, through the last two timings.
            reach = (allowed - last_seconds) / max(seconds - last_seconds, 1e-6)
            return float(np.clip(last_share + min(reach, 1.5) * (share - last_share), max(last_share, 0.01), 1))

    def _calibrate_cells(self, division: Division, candidate: Candidate, splits: Splits) -> Calibration | None:
        """None if time runs out."""
        rule = self._tightened(self.fold_rule)
        for validation in self._validations([(division, division.cells.calibrating)], splits, rule, None):
            fits = validation.fit(candidate, ())
            if all(isinstance(each.fit, JoinedFit) and each.fit.is_constant.all() for each in fits):
                return self._uncalibrated if self._time_left() else None  # such cells say nothing of the scale
            trial = validation.score(candidate, fits)
            return None if trial.status == "max_time" else trial.calibration
        return None

    def _validations(
        self,
        sampled: list[tuple[Division, Indices]],
        splits: Splits,
        rule: StoppingRule,
        scorer: Scorer | None,
    ) -> list[CrossValidation]:
        """One for each division and its chosen cells, or none if there is nothing to hold out.

        All hold out the same rows: those that lie in a chosen cell of every division, and whose class that cell learns.
        """
        targets, distinct = self.targets, self.distinct
        labels = targets.labels[distinct.rows]
        folds, training_weights = [], []
        for split in splits.each:
            fold = Fold(self.X, targets, split, None if splits.is_given else targets.class_totals(), self.team)
            trained = distinct.examples_of(split.train)
            weights = np.bincount(trained, fold.training_weights(), len(labels)).astype(np.float64)
            kept, examples = np.ones(len(split.test), bool), distinct.examples_of(split.test)
            for division, chosen in sampled:
                learned = np.zeros((len(division.members) + 1, int(targets.active.sum())), bool)
                for cell in chosen:
                    learned[cell, labels[division.members[cell][weights[division.members[cell]] > 0]]] = True
                kept &= learned[division.own[examples], labels[examples]]
            if kept.any():
                split = Split(split.train, split.train_counts, split.test[kept], split.test_counts[kept])
                folds.append(
                    replace(fold, split=split.sample(distinct, targets.labels, len(split.train), MAX_TEST_ROWS))
                )
                training_weights.append(weights)
            if not splits.is_given and sum(len(fold.split.test) for fold in folds) >= ENOUGH_TEST_ROWS:
                break
        if not folds:
            return []
        rows = replace(splits, each=[fold.split for fold in folds]).held_out_rows(distinct)
        totals: Any = None
        if self.settings.intercept and not splits.is_given:  # the sampled cells have their own shares of the classes
            totals = sum(np.bincount(targets.labels[f.split.test], f.test_weights, targets.active.sum()) for f in folds)
        validations = []
        for division, chosen in sampled:
            own: list[Fold] = [
                CellFold(**vars(fold), tuning=self, division=division, chosen=chosen, weights=weights)
                for fold, weights in zip(folds, training_weights, strict=True)
            ]
            validations.append(CrossValidation(own, self.settings, rule, rows, totals, scorer, map))
        return validations

    @functools.cached_property
    def _moments(self) -> tuple[float, float]:
        return entry_moments(self.X, self.targets.counts(), self.team)

    def cell_settings(self, candidate: Candidate) -> KernelSettings:
        """With one gamma for all cells, which a name such as "scale" would not give."""
        settings = candidate.settings(self.settings)
        assert isinstance(settings, KernelSettings)
        moments = self._moments if settings.needs_moments else ()
        return replace(settings, gamma=settings.spec(self.X.shape[1], *moments).gamma if candidate.gamma else 1.0)

    def fit_cells(
        self,
        division: Division,
        chosen: Any,
        weights: Floats,
        candidate: Candidate,
        rule: StoppingRule,
        starts: list[CellFit] | None = None,
        is_refit: bool = False,
    ) -> list[CellFit]:
        """The fits of the chosen cells, side by side. `weights` are the examples'."""
        settings, classes = self.cell_settings(candidate), int(self.targets.active.sum())
        cap = memory.kernel_cap(settings.cache_size)
        settings = replace(settings, cache_size=cap / 2**20 / MIN_CELLS_IN_MEMORY)
        largest = max(len(division.members[cell]) for cell in chosen)
        jobs = min(max(int(cap / 8 / max(largest, 1) ** 2), MIN_CELLS_IN_MEMORY), self.jobs or self.team.threads)

        def fit(place: int, team: Team) -> CellFit:
            examples = division.members[chosen[place]]
            examples = examples[weights[examples] > 0]
            rows = self.distinct.rows[examples]
            cell = Cell(self.X[rows], rows, self.targets.labels[rows], weights[examples])
            start = starts[place].point if starts else None
            result = fit_cell(cell, classes, settings, candidate.C, candidate.temperature, rule, team, start)
            if is_refit:
                self.on_cell()
            return replace(result, point=None) if is_refit else result

        return side_by_side(fit, range(len(chosen)), self.team, jobs)

    def join(self, fits: list[CellFit], centres: Floats, candidate: Candidate, started: float) -> JoinedFit:
        settings, seconds = self.cell_settings(candidate), time.perf_counter() - started
        return join(fits, centres, self.targets, settings, candidate.C, candidate.temperature, seconds)


def thinned_count(examples: int, share: float) -> int:
    return max(math.ceil(share * examples), MIN_THINNED)


def default_sizes(examples: float) -> Sequence[int]:
    return DEFAULT_SIZES if examples <= MAX_EXAMPLES_FOR_BOTH else DEFAULT_SIZES[:1]


def one_cell_size(sizes: Sequence[int] | None) -> int:
    """Up to so many rows get the exact model."""
    return min(sizes) if sizes else max(DEFAULT_SIZES)


def _with_size(trial: Trial, size: int) -> Trial:
    return replace(trial, candidate=trial.candidate._replace(cell_size=size))
