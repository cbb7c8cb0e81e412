"""The folds of LinearMCLCV and KernelMCLCV: which rows each holds out, and its fits."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import check_array

from .._core import Team
from .._inputs.matrices import take_rows
from .._inputs.targets import Targets
from .._problems.problem import Problem
from .._solvers.result import Point
from .._solvers.stopping import StoppingRule
from .._types import Indices, Table
from .base import BaseMCL
from .calibration import HeldOut

Split = tuple[Indices, Indices]  # the training rows and the test rows

# Rows are dealt into three parts, the fewest that leave a fold most of the rows. Small sets are dealt into five, since
# the loss of a third would change the best C, and their fits cost next to nothing.
PARTS, PARTS_IF_SMALL, SMALL_ROWS = 3, 5, 150
ENOUGH_HELD_OUT = 2000  # rows; more folds than give this many did not improve the choice on the benchmark sets


def default_splits(targets: Targets, groups: Any, seed: int) -> list[Split]:
    """Shuffled, stratified folds that keep groups whole, and only as many as hold out enough rows.

    Unlike scikit-learn's splitters, this takes classes of any size, and leaves out rows of weight 0.
    """
    used = np.flatnonzero(targets.weights)
    if groups is None:
        first = member = np.arange(len(used))
    else:
        groups = check_array(groups, input_name="groups", ensure_2d=False, dtype=None).ravel()[used]
        try:
            _, first, member = np.unique(groups, return_index=True, return_inverse=True)
        except TypeError as error:
            raise ValueError(f"groups must be all numbers or all strings, with none missing: {error}.") from None
        if len(first) < 2:
            raise ValueError("groups must hold at least two groups, so that one can be held out.")
    parts = min(PARTS_IF_SMALL if len(used) <= SMALL_ROWS else PARTS, len(first))
    order = np.random.default_rng(seed).permutation(len(first))
    order = order[np.argsort(targets.labels[used[first[order]]], kind="stable")]
    dealt = np.empty(len(first), int)
    dealt[order] = np.arange(len(first)) % parts
    part = dealt[member]
    needed = int(np.searchsorted(np.cumsum(np.bincount(part)), ENOUGH_HELD_OUT)) + 1
    return [(used[part != index], used[part == index]) for index in range(min(parts, needed))]


def usable_splits(splits: Iterable[Split], targets: Targets) -> list[Split]:
    """Without the test rows that tell candidates nothing: those of weight 0, or of a class that the fold cannot learn.

    A fold is dropped if it has no other test rows, or fewer than two classes to learn.
    """
    every = np.arange(len(targets.labels))
    usable: list[Split] = []
    for train, test in splits:
        train, test = every[train], every[test]  # they may be masks or lists
        learned = np.bincount(targets.labels[train], targets.weights[train], targets.active.sum()) > 0
        test = test[learned[targets.labels[test]] & (targets.weights[test] > 0)]
        if learned.sum() > 1 and len(test):
            usable.append((train, test))
    return usable


@dataclass(frozen=True)
class FoldFit:
    model: BaseMCL
    point: Point
    problem: Problem  # with its factors and kernel values, for the next fit
    held_out: HeldOut
    score_time: float


class Fold:
    """The training rows and test rows of one split.

    With `copy_rows` it takes a copy of those rows. Otherwise it gives the others weight 0, and the rows keep their
    numbers, as a kernel model's coefficients need.

    With `full_weight` its training rows weigh as much as all the rows do. At small C the scores grow with that total,
    so the refit would otherwise be more confident than the folds that calibrated it.
    """

    def __init__(
        self, X: Table, targets: Targets, split: Split, team: Team, *, copy_rows: bool, full_weight: bool
    ) -> None:
        train, self.test = split
        repeats = np.bincount(train, minlength=len(targets.labels))  # a bootstrap can draw a row twice
        weights, sample_weights = targets.weights * repeats, targets.sample_weights * repeats
        if full_weight:
            weights *= targets.weights.sum() / weights.sum()
        learned = np.bincount(targets.labels, weights, targets.active.sum()) > 0
        labels = np.maximum(np.cumsum(learned, dtype=np.int32) - 1, 0)[targets.labels]
        active = targets.active.copy()
        active[active] = learned
        rows = np.flatnonzero(weights) if copy_rows else slice(None)
        self.X, self.X_test = X[rows] if copy_rows else X, take_rows(X, self.test)
        self.targets = Targets(targets.classes, active, labels[rows], weights[rows], sample_weights[rows])
        self.test_labels, self.test_weights = labels[self.test], targets.weights[self.test]
        self.team = team

    def fit(self, candidate: BaseMCL, problem: Problem | None, start: Point | None, rule: StoppingRule) -> FoldFit:
        """Fits a twin of `candidate`. An earlier fit's `problem` serves if only C and the temperature have changed."""
        model, rule = candidate._twin(), replace(rule, started=time.perf_counter())
        model._active = self.targets.active
        problem = problem or model._problem(self.X, self.targets, self.team)
        point = _detached(model._solve(problem, start and _detached(start), rule))
        started = time.perf_counter()
        scores = model._of_active(model._scores(self.X_test, self.team))
        scores -= scores.mean(axis=1, keepdims=True)  # a lasso's do not sum to zero
        held_out = HeldOut(scores, self.test_labels, self.test_weights)
        return FoldFit(model, point, problem, held_out, time.perf_counter() - started)


def _detached(point: Point) -> Point:
    """With multipliers that no solver holds, so that the point can start several fits."""
    return point if point.multipliers is None else replace(point, multipliers=point.multipliers.copy(order="K"))
