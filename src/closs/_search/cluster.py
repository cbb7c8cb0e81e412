"""Tuning on a Dask cluster. The client searches on a sample of the rows, and the workers fit all of them."""

import functools
import math
import operator
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from distributed import get_worker

from .._core import Team
from .._models.cells import rows_by_cell
from .._paths.cells import Cell, CellFit, fit_cell
from .._paths.kernel import KernelSettings
from .._paths.linear import LinearPath
from .._paths.path import Fit
from .._problems.cluster.examples import KEY_RANGE, Examples
from .._problems.cluster.problem import ClusterData
from .._solvers.result import Point
from .._solvers.stopping import StoppingRule
from .._system import memory
from .._system.threads import thread_team
from .._types import Floats, Indices
from .calibration import HeldOut, calibrate
from .cell_tuning import (
    DEFAULT_SIZES,
    MIN_CELLS_IN_MEMORY,
    CellTuning,
    Choice,
    Division,
    one_cell_size,
)
from .cells import MAX_OWN, Cells, Members, plan_cells, sample_size, within_limits
from .folds import Candidate, Scorer
from .outward import Space
from .splits import MANY_PARTS, Splits
from .tuning import MAX_LINEAR_SAMPLE, Outcome, Tuning

MAX_SAMPLE_ENTRIES, MIN_LINEAR_SAMPLE = 2**25, 5000  # of dense rows on the client: 256 MB, unless that is too few rows
LINEAR_SEARCH_SHARE = 0.4  # of `max_time`
BATCHES_PER_THREAD = 4  # of cells, so that no worker is left idle for long
MIN_THINNED = 100  # examples in a cell; a fit of fewer is hardly quicker


def plain_sample(data: ClusterData, seed: int, size: int = MAX_LINEAR_SAMPLE) -> tuple[Examples, bool]:
    """A sample in which the classes have their true shares, and whether it holds all the examples."""
    size = min(size, max(MAX_SAMPLE_ENTRIES // (1 if data.sparse else data.features), MIN_LINEAR_SAMPLE))
    sample = data.sample(seed, size)
    if len(sample.keys) < size:
        return sample, True
    totals = data.class_weights[data.active] / data.class_factors[data.active]
    own = np.bincount(sample.labels, sample.counts)
    return replace(sample, counts=sample.counts * (totals / own * own.sum() / totals.sum())[sample.labels]), False


@dataclass(frozen=True, eq=False)
class ClusterLinearTuning(Tuning):
    """A sample's calibration does not suit a fit on all rows. So the cluster fits twice: first without some of the
    sample's rows, which then calibrate, and from there with them."""

    data: ClusterData
    sample: Examples

    def run(self, space: Space, splits: Splits, calibration_splits: Splits, scorer: Scorer | None) -> Outcome:
        rule, sample, totals = self.refit_rule, self.sample, self.targets.class_totals()
        deadline = rule.started + LINEAR_SEARCH_SHARE * (rule.deadline - rule.started)
        loose = replace(self.fold_rule, deadline=deadline)
        local = Tuning(
            self.X, self.targets, self.distinct, self.settings, loose, loose, self.team, self.jobs, self.on_trial
        )
        outcome = local.run(space, splits, calibration_splits, scorer)

        # The sample holds every row of a class up to that class's last key. At most half of its examples are held out.
        halves = [keys[len(keys) // 2] for keys in (sample.keys[sample.labels == k] for k in range(len(totals)))]
        limits = np.minimum(np.array(halves, np.uint64), np.uint64(KEY_RANGE // MANY_PARTS))
        held = sample.take(np.flatnonzero(sample.keys < limits[sample.labels]))
        point, calibration = outcome.fit.point, outcome.calibration
        start = replace(point, multipliers=None) if len(point.coefficients) == len(totals) else None
        if len(held.keys):
            fit = self._solve(outcome.best.candidate, start, (self.settings.seed, limits))
            scores = fit.model().margin_vectors(held.X, self.team).T[self.targets.active]
            held_out = HeldOut(
                scores, held.labels, held.counts * self.data.class_factors[self.data.active][held.labels]
            )
            class_totals = totals if self.settings.intercept else None
            calibration, start = calibrate(held_out, len(held.keys), self.settings.margin or 1, class_totals), fit.point
        fit = self._solve(outcome.best.candidate, start, None)
        return replace(outcome, fit=fit, calibration=calibration, rows_fitted=None)

    def _solve(self, candidate: Candidate, start: Point | None, held_out: tuple[int, np.ndarray] | None) -> Fit:
        data = self.data
        settings = self.settings.for_problem(int(data.active.sum()), data.weight_unit)
        data.stage(functools.partial(data.hold_out, held_out))
        path = LinearPath(data.stage(lambda: data.linear(settings)), data.classes, data.active)
        return path.solve(
            candidate.C, candidate.temperature, replace(self.refit_rule, started=time.perf_counter()), start
        )


def worker_threads(data: ClusterData) -> int:
    return sum(data.link.client.nthreads().values()) or 1


def cell_sample(
    data: ClusterData, given: list[int] | None, seed: int, team: Team
) -> tuple[Examples, list[Cells], float]:
    """The examples of the cells that are searched or calibrated, the cells of each size, and the number of examples.

    Rows that fit in one cell are returned whole, with no cells.
    """
    if data.count <= one_cell_size(given):
        return data.sample(seed, data.count), [], data.count
    size = sample_size(data.count, given or DEFAULT_SIZES)
    sample = data.sample(seed, size)
    examples = min(sample.population(size), data.count)
    plans = plan_cells(sample.X, sample.labels, examples, given or DEFAULT_SIZES, seed, team)
    limit = sum(MAX_OWN * cells.size * len(cells.calibrating) for cells in plans)
    return data.sample(seed, limit, functools.partial(_in_sampled_cells, plans)), plans, examples


def _in_sampled_cells(plans: list[Cells], part: Examples) -> Examples:
    """With a row of every class, so that the sample's classes are those of all the rows."""
    rows = []
    with thread_team(1) as team:
        for cells in plans:
            members = Members.of(part.X, np.arange(len(part.keys)), cells.centres, team)
            rows.append(members.rows[np.isin(members.cells, cells.calibrating)])
    first = [np.flatnonzero(part.keys == part.keys[part.labels == label].min()) for label in np.unique(part.labels)]
    return part.take(np.unique(np.concatenate([*rows, *first])))


@dataclass(frozen=True, eq=False)
class ClusterCellTuning(CellTuning):
    """Each partition sends its rows to the tasks of their cells. A task fits a batch of cells."""

    data: ClusterData
    plans: list[Cells]

    @property
    def refit_threads(self) -> int:
        return worker_threads(self.data)

    def plan(self) -> list[Cells]:
        return self.plans

    def rescaled(self, division: Division, factor: float) -> Division:
        """The client holds the rows of these cells only. So they stay, and each keeps a share of its rows."""
        share = min(factor, 1)
        members = [rows[: _thinned_count(len(rows), share)] for rows in division.members]
        return replace(division, members=members, share=share)

    def refit(self, choice: Choice) -> tuple[list[CellFit], int]:
        data, cells, candidate = self.data, choice.division.cells, choice.best.candidate
        client, count = data.link.client, len(cells.centres)
        settings = self.cell_settings(candidate)
        factors, deadline = data.class_factors[data.active], time.time() + self._time_left()
        batches = np.array_split(
            np.arange(count), min(count, max(BATCHES_PER_THREAD * self.refit_threads, len(data.weights)))
        )
        route = functools.partial(_route, cells, batches)
        rule = replace(self.refit_rule, display=None)
        fit = functools.partial(
            _fit_batch, cells.size, choice.division.share, factors, settings, candidate, rule, deadline
        )

        def attempt() -> list[list[tuple[CellFit, int]]]:
            routed = data.on_partitions(self.settings.seed, route)
            pieces = [
                [client.submit(operator.getitem, part, k, pure=False) for part in routed] for k in range(len(batches))
            ]
            futures = [client.submit(fit, *batch, pure=False) for batch in pieces]
            for future in [*routed, *(piece for batch in pieces for piece in batch)]:
                future.release()  # so that Dask frees the rows of the batches that are done
            return data.link.results(futures)

        fits, rows = zip(*(each for batch in data.stage(attempt) for each in batch), strict=True)
        return list(fits), sum(rows)


def _thinned_count(examples: int, share: float) -> int:
    return max(math.ceil(share * examples), MIN_THINNED)


def _route(cells: Cells, batches: Sequence[Indices], part: Examples) -> list[list[Examples]]:
    """The partition's examples for each cell of each batch."""
    with thread_team(1) as team:
        members = Members.of(part.X, np.arange(len(part.keys)), cells.centres, team)
    groups = rows_by_cell(members.cells, len(cells.centres))

    def of_cell(cell: int) -> Examples:
        return replace(part.take(members.rows[groups[cell]]), ranks=members.ranks[groups[cell]]).merged()

    return [[of_cell(cell) for cell in batch] for batch in batches]


def _fit_batch(
    size: int,
    share: float,
    factors: Floats,
    settings: KernelSettings,
    candidate: Candidate,
    rule: StoppingRule,
    deadline: float,
    *pieces: list[Examples],
) -> list[tuple[CellFit, int]]:
    """Each cell's fit, and how many of its own examples it trained on. `deadline` is on the clock of time.time."""
    cap = min(memory.kernel_cap(settings.cache_size), (get_worker().memory_manager.memory_limit or math.inf) / 3)
    settings = replace(settings, cache_size=cap / 2**20 / MIN_CELLS_IN_MEMORY)
    rule = replace(rule, deadline=time.perf_counter() + deadline - time.time())

    def fit(parts: tuple[Examples, ...], team: Team) -> tuple[CellFit, int]:
        examples = Examples.joined(parts).merged()
        kept = within_limits(np.arange(len(examples.keys)), examples.ranks, size)
        examples = examples.take(kept[: _thinned_count(len(kept), share)])
        cell = Cell(examples.X, examples.rows, examples.labels, examples.counts * factors[examples.labels])
        result = fit_cell(cell, len(factors), settings, candidate.C, candidate.temperature, rule, team)
        return replace(result, point=None), int(np.count_nonzero(examples.ranks == 0))

    with thread_team(1) as team:
        return [fit(parts, team) for parts in zip(*pieces, strict=True)]
