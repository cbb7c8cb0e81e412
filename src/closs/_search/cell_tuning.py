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
from .calibration import Calibration, HeldOut, held_out_totals
from .cells import Cells, Members, plan_cells, sample_size
from .folds import Candidate, CrossValidation, Fold, FoldFit, Scorer, Trial, best_trial
from .outward import OutOfTime, Search, Space
from .splits import Split, Splits
from .tuning import Outcome, Tuning

DEFAULT_SIZES = (1000, 4000)
# The larger cells lower the loss by a few percent, and take several times as long. So on many examples they are tried
# only if the loss is large, as it is where the classes overlap.
MANY_EXAMPLES, MIN_NOISY_LOSS = 400_000, 0.3
ENOUGH_TEST_ROWS, MAX_TEST_ROWS = 2000, 20_000  # in all the default folds, and in any one fold
MIN_CELLS_IN_MEMORY = 4  # the cache is shared among so many cells, whatever the number of threads
# Under `max_time`, the shares of the time left for placing the centres or finding the rows' cells, for the search, and
# for the calibration and the refit together.
DIVIDING_SHARE, SEARCH_SHARE, REFIT_SHARE = 0.25, 0.25, 0.75
# The search then divides only as many rows as are likely to be fitted: so many for each second on each thread.
LIKELY_RATE = 2000
FULL_EFFORT_SECONDS = 60  # with less time on all threads together, fewer cells are searched and calibrated


@dataclass(frozen=True, eq=False)
class Division:
    """The examples in the cells of one size."""

    cells: Cells
    own: Indices  # each example's own cell, or -1 if there was no time for it
    members: list[Indices]  # the examples that each cell trains on, in their random order
    share: float = 1.0  # of each cell's examples that `members` holds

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
        is_whole = choice.division.share == 1 and bool((choice.division.own >= 0).all())
        return outcome if is_whole and not self.targets.is_sample else outcome.of_a_sample(fitted)

    def plan(self) -> list[Cells]:
        """The cells of each size, or none if the rows fit in one, or there is time for hardly more than one."""
        count, sizes = LIKELY_RATE * self.team.threads * self._time_left(), self.sizes or DEFAULT_SIZES
        if len(self.distinct.used) <= one_cell_size(self.sizes) or count <= 2 * one_cell_size(self.sizes):
            return []
        return self._cells(self.examples, sizes) if count >= self.examples else self._cells(count, sizes[:1])

    def _cells(self, count: float, sizes: Sequence[int]) -> list[Cells]:
        """Cells for the first `count` examples in the random order."""
        sample = self.distinct.rows[: min(sample_size(count, sizes), int(count))]
        X, labels, deadline = self.X[sample], self.targets.labels[sample], self._time_after(DIVIDING_SHARE)
        effort = min(self._time_left() * self.team.threads / FULL_EFFORT_SECONDS, 1)
        return plan_cells(X, labels, count, sizes, self.settings.seed, self.team, deadline, effort)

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
                if not trials:
                    search.run(has_held_out_rows=splits.in_sample_units is None)
                elif self.sizes or self.examples <= MANY_EXAMPLES or -best_trial(trials).default_score > MIN_NOISY_LOSS:
                    finished = search.trial(best_trial(trials).candidate._replace(cell_size=None)).status != "max_time"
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
        if self.refit_rule.deadline < math.inf:
            division = self.rescaled(division, self._affordable_factor(division, best.candidate))
        calibration = self._calibrate_cells(division, best.candidate, calibration_splits) or best.calibration
        return Choice(trials, best, calibration, finished, division)

    @property
    def _uncalibrated(self) -> Calibration:
        return Calibration(1 / (self.settings.margin or 1), np.zeros(self.targets.active.sum()), 0.0)

    def _time_after(self, share: float) -> float:
        return time.perf_counter() + share * self._time_left()

    def _divide(self, cells: Cells) -> Division:
        rows = self.distinct.rows[: int(cells.examples)]
        members = Members.of(self.X, rows, cells.centres, self.team, self._time_after(DIVIDING_SHARE))
        return Division(cells, members.own_cells(len(self.distinct.rows)), members.training_rows(cells))

    def _affordable_factor(self, division: Division, candidate: Candidate) -> float:
        """How many times this division's rows the calibration and the refit have time for, by a few timed cells."""
        cells, threads, started = division.cells, self.team.threads, time.perf_counter()
        timed = cells.calibrating[-max(2 * threads, len(cells.calibrating) // 4) :]  # the first are the most mixed
        self.fit_cells(division, timed, self._example_weights(), candidate, self.refit_rule)
        seconds_per_cell = (time.perf_counter() - started) / max(division.work(timed), 1)
        seconds_per_cell *= division.work(cells.calibrating) / len(cells.calibrating)
        affordable_cells = REFIT_SHARE * self._time_left() / max(seconds_per_cell, 1e-9)
        affordable_cells -= min(len(cells.calibrating), affordable_cells / 2)
        return affordable_cells * self.refit_threads / threads / len(cells.centres)

    def rescaled(self, division: Division, factor: float) -> Division:
        """With about so many times the examples, in cells of the same size."""
        cells = division.cells
        count = min(max(factor * cells.examples, cells.size), self.examples)
        if count == cells.examples or not self._time_left():
            return division
        return self._divide(*self._cells(count, [cells.size]))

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
            totals = held_out_totals(totals, targets.class_totals())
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


def one_cell_size(sizes: Sequence[int] | None) -> int:
    """Up to so many rows get the exact model."""
    return min(sizes) if sizes else max(DEFAULT_SIZES)


def _with_size(trial: Trial, size: int) -> Trial:
    return replace(trial, candidate=trial.candidate._replace(cell_size=size))
