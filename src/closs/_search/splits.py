"""Which rows each fold trains on, and which it holds out.

A unit is a set of rows that must stay on one side of every split: equal rows, near copies, and the rows of one group.
An example is a distinct pair of a row's values and its label. Some equal rows are independent draws and not copies,
such as a very common row with mixed labels. Their weight is shared between the sides; see `repeats/`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from sklearn.utils import check_array

from .._inputs.targets import Targets
from .._types import Floats, Indices, MatrixLike, Table
from .calibration import held_out_totals
from .repeats.counts import deal_draws, has_measured_rates, has_mixed_labels, unit_to_hold_out
from .repeats.distinct import DistinctRows

# Units are dealt into three parts, the fewest that leave a fold most of the rows. Small sets are dealt into five, since
# the loss of a third would change the best C. So are large ones, where a fifth is plenty to hold out.
FEW_PARTS, MANY_PARTS, ROWS_FOR_FEW_PARTS = 3, 5, range(151, 30_000)
# A search holds out parts until they have this many examples in all, and this many outside the commonest class.
ENOUGH_EXAMPLES, ENOUGH_UNCOMMON_EXAMPLES = 1000, 200
# Calibration holds out up to twice as many parts as the search, to have this many units of each class. It goes beyond
# that only for a class of which nothing has been held out yet.
ENOUGH_UNITS_OF_A_CLASS = 20
MIN_HELD_OUT = 10  # examples; with fewer, the best score is mostly luck
MIN_UNSEEN_SHARE = 0.05  # if fewer of the rows of held-out groups are new, then so will few of a new group's be
MIN_SAMPLED_OF_A_CLASS = 50  # examples that a sample keeps of each class, if it has so many
SEEN_SHARE = 0.15  # if rows measure rates, a fold also holds out this share of the weight of its training rows

TOO_FEW_TO_HOLD_OUT = (
    "Too few rows can be held out while their classes stay among the training rows, with equal rows and groups kept "
    "together. So the model has default parameters, and its probabilities are a cautious guess."
)


@dataclass(frozen=True, eq=False)
class Split:
    """Row indices, and the sample weight that each row has on that side. The training rows rise strictly."""

    train: Indices
    train_counts: Floats
    test: Indices
    test_counts: Floats
    X: Table | None = None  # all the rows, if their features were learned from this split's training rows

    @classmethod
    def of(cls, targets: Targets, train_counts: Floats, test: Indices, test_counts: Floats) -> Self | None:
        """Drops the test rows that tell nothing: those of weight 0, or of a class that the fold cannot learn.

        It is None if no test row is left, or there are fewer than two classes to learn.
        """
        train = np.flatnonzero((train_counts > 0) & (targets.weights > 0))
        learned = np.bincount(targets.labels[train], minlength=int(targets.active.sum())) > 0
        kept = learned[targets.labels[test]] & (targets.weights[test] > 0) & (test_counts > 0)
        if learned.sum() < 2 or not kept.any():
            return None
        return cls(train, train_counts[train], test[kept], test_counts[kept])

    @classmethod
    def for_training(cls, targets: Targets) -> Self:
        """Trains on all the rows that have weight. It has no test rows, so its user must score the fits."""
        train = np.flatnonzero(targets.weights)
        return cls(train, targets.sample_weights[train], train[:0], np.empty(0))

    def sample(self, distinct: DistinctRows, labels: Indices, train_size: int, test_size: int) -> Self:
        """About so many examples on each side, stratified. Rare classes get more than their share of training rows."""
        train = _stratified_sample(distinct, labels, self.train, train_size, MIN_SAMPLED_OF_A_CLASS)
        test = _stratified_sample(distinct, labels, self.test, test_size, 1)
        counts = {"train_counts": self.train_counts[train], "test_counts": self.test_counts[test]}
        return replace(self, train=self.train[train], test=self.test[test], **counts)


@dataclass(frozen=True, eq=False)
class Splits:
    """The splits of a cross-validation, and what calibration needs to know of them."""

    each: list[Split]
    effective_rows: float  # how many independent rows the whole data amount to
    class_totals: Floats  # the weight of each class among the rows that the held-out ones stand for
    # If nothing can be held out, one split trains and tests on all rows. This then counts the rarest class's units.
    in_sample_units: int | None = None
    searched: int | None = None  # how many of the splits a search needs; None for all
    is_given: bool = False  # by the user; they are then scored as in a grid search, and others calibrate

    def for_search(self) -> Self:
        return replace(self, each=self.each[: self.searched])

    def held_out_rows(self, distinct: DistinctRows) -> float:
        """How many independent rows the calibration rests on. Training rows flatter a model, so they count as few."""
        if self.in_sample_units is not None:
            return self.in_sample_units + 1
        counts = np.zeros(len(distinct.rows))
        for split in self.each:
            examples = distinct.examples_of(split.test)
            counts += np.bincount(examples, split.test_counts, len(counts))
        return self.effective_rows * float(np.minimum(counts / distinct.counts, 1).mean())


def given_splits(pairs: Iterable[tuple[Any, Any]], targets: Targets, distinct: DistinctRows) -> Splits:
    """From a splitter's training and test rows, which may be masks or lists, and may hold a row twice."""
    every, counts, splits = np.arange(len(targets.labels)), targets.sample_weights, []
    for train, test in pairs:
        repeats = np.bincount(every[train], minlength=len(every))
        splits.append(Split.of(targets, counts * repeats, every[test], counts[test]))
    if not any(splits):
        raise ValueError("cv gives no fold with two classes among its training rows and one among its test rows.")
    return Splits([split for split in splits if split], len(distinct.rows), targets.class_totals())


def default_splits(
    X: MatrixLike, targets: Targets, distinct: DistinctRows, groups: Any, seed: int, parts: int | None = None
) -> Splits:
    """Shuffled, stratified folds that keep units whole: `parts` of them, or by default only as many as are needed."""
    used, examples = distinct.used, len(distinct.rows)
    count = parts or (FEW_PARTS if examples in ROWS_FOR_FEW_PARTS else MANY_PARTS)
    unit = unit_to_hold_out(X, targets, distinct) if groups is None else "row"
    if unit == "draw":
        return _split_counts(targets, distinct, count, seed)
    units = distinct.examples if unit == "example" else _units(distinct, groups, targets.weights[used])
    labels = targets.labels[used]
    table = sp.csr_array((targets.weights[used] / targets.weights.max(), (units, labels)))  # units x classes
    table.sum_duplicates()
    table = table.tocoo()
    part_of_unit, is_draw = _deal(table, count), np.zeros(len(targets.labels), bool)
    if groups is None:
        is_draw[used] = distinct.is_common_and_mixed[distinct.places]
        part_of_unit[units[is_draw[used]]] = -1
    part, counts = np.full(len(targets.labels), -1), targets.counts()
    part[used] = part_of_unit[units]
    seen_share = SEEN_SHARE if groups is None and has_measured_rates(targets, distinct) else 0
    units_needed = np.minimum(np.bincount(table.col), ENOUGH_UNITS_OF_A_CLASS)
    splits, held_out, searched = [], np.zeros(len(units_needed), int), None  # examples of each class
    for index in range(count):
        # Of each row's weight, the share that is held out.
        share = np.where(is_draw, 1 / count, np.where(part == index, 1, seen_share))
        rows, trains_on_most = np.flatnonzero(share), 2 * targets.weights @ share <= targets.weights.sum()
        test = rows if groups is None else _without_copies(distinct, rows, part[used] != index)
        split = Split.of(targets, counts * (1 - share), test, (counts * share)[test]) if trains_on_most else None
        if split is None:
            part[part == index] = -1
            continue
        splits.append(split)
        held_out += np.bincount(targets.labels[distinct.rows[part[distinct.rows] == index]], minlength=len(held_out))
        units_needed -= np.bincount(table.col[part_of_unit[table.row] == index], minlength=len(units_needed))
        units_left = np.bincount(table.col[part_of_unit[table.row] > index], minlength=len(units_needed))
        is_enough = held_out.sum() >= max(ENOUGH_EXAMPLES, held_out.max() + ENOUGH_UNCOMMON_EXAMPLES)
        if is_enough and parts is None:
            searched = searched or len(splits)
            is_wanted = held_out == 0 if len(splits) >= 2 * searched else units_needed > 0
            if not units_left[is_wanted].any():
                break
    totals, tested = targets.class_totals(), np.zeros(len(units_needed), bool)
    for split in splits:
        tested[targets.labels[split.test]] = True
    if held_out.sum() >= MIN_HELD_OUT and tested.sum() > 1 and 2 * totals[tested].sum() >= totals.sum():
        dealt = replace(targets, weights=targets.weights * ((part >= 0) | is_draw)).class_totals()
        return Splits(splits, examples, held_out_totals(dealt, totals), searched=searched)
    return Splits([Split(used, counts[used], used, counts[used])], examples, totals, int(np.bincount(table.col).min()))


def _units(distinct: DistinctRows, groups: Any, weights: Floats) -> Indices:
    """Each used row's unit. Units are numbered in the rows' random order."""
    copies = distinct.near_copies[distinct.places]
    if groups is None:
        return copies
    groups = _group_codes(groups, distinct.used)
    count, size = distinct.place_count, distinct.place_count + groups.max() + 1
    is_link = ~distinct.is_common_and_mixed[distinct.places]  # independent draws tie no groups together
    links = sp.csr_array((np.ones(is_link.sum()), (copies[is_link], count + groups[is_link])), (size, size))
    units = connected_components(links, directed=False)[1][count + groups]
    # Rows that recur across groups, as those of a few categories do, can chain the groups into one. Then the groups
    # alone count.
    largest_allowed = max(2 * np.bincount(groups, weights).max(), weights.sum() / MANY_PARTS)
    if units.max() == 0 or np.bincount(units, weights).max() > largest_allowed:
        units = groups
    first = np.full(units.max() + 1, count)
    np.minimum.at(first, units, distinct.places)
    return np.asarray(np.argsort(np.argsort(first, kind="stable"))[units])


def _without_copies(distinct: DistinctRows, test: Indices, is_trained: np.ndarray) -> Indices:
    """Drops the test rows that equal a training row, unless they are independent draws or leave too few."""
    is_seen = np.bincount(distinct.places, is_trained) > 0
    is_copy = (is_seen & ~distinct.is_common_and_mixed)[distinct.places[np.searchsorted(distinct.used, test)]]
    is_enough = np.count_nonzero(~is_copy) >= max(MIN_HELD_OUT, MIN_UNSEEN_SHARE * len(test))
    return test[~is_copy] if is_enough and not has_mixed_labels(distinct) else test


def _group_codes(groups: Any, rows: Indices) -> Indices:
    """With several columns, each combination of their values is a group."""
    table = check_array(groups, input_name="groups", ensure_2d=False, dtype=None)
    try:
        columns = [np.unique(column, return_inverse=True)[1] for column in table.reshape(len(table), -1)[rows].T]
    except TypeError as error:
        raise ValueError(f"groups must be all numbers or all strings, with none missing: {error}.") from None
    codes = columns[0] if len(columns) == 1 else np.unique(np.transpose(columns), axis=0, return_inverse=True)[1]
    if codes.max() == 0:
        raise ValueError("groups must hold at least two groups, so that one can be held out.")
    return np.ravel(codes)


def _deal(table: sp.coo_array, parts: int) -> Indices:
    """Each unit's part, from its weight in each class; -1 for a unit that every fold must train on.

    A unit's stratum is the rarest of its classes. The units of a stratum go to the parts in turn, the heaviest first.
    """
    units_of_class, weights = np.bincount(table.col), np.bincount(table.row, table.data)
    rarity = np.argsort(np.argsort(units_of_class, kind="stable"))
    strata = np.full(len(weights), len(rarity))
    np.minimum.at(strata, table.row, rarity[table.col])
    heaviness = np.floor(np.log2(np.maximum(weights / weights.mean(), 1)) / 2)  # 0 for most, which keep their order
    unique_weights = np.bincount(table.row, table.data * (units_of_class[table.col] == 1))
    order = np.lexsort((-heaviness, strata))
    order = order[(2 * weights[order] <= weights.sum()) & (2 * unique_weights[order] <= weights[order])]
    part = np.full(len(weights), -1)
    part[order] = np.arange(len(order)) % parts
    return part


def _split_counts(targets: Targets, distinct: DistinctRows, parts: int, seed: int) -> Splits:
    """Splits for a table of counts, whose independent draws are dealt among the parts at random."""
    rows, held_out, draws = deal_draws(targets, distinct, parts, seed)
    counts, splits = targets.sample_weights[rows], []
    for test_counts in held_out:
        train_counts = np.zeros(len(targets.labels))
        train_counts[rows] = counts - test_counts
        splits.append(Split.of(targets, train_counts, rows, test_counts))
    if not any(splits):
        every = Split(distinct.used, targets.sample_weights[distinct.used], rows, counts)
        return Splits([every], len(distinct.rows), targets.class_totals(), 1)
    return Splits([split for split in splits if split], draws, targets.class_totals())


def _stratified_sample(distinct: DistinctRows, labels: Indices, rows: Indices, size: int, minimum: int) -> Indices:
    """Indices into `rows`, for about `size` examples. Each class gives those that come first in the random order."""
    if len(rows) <= size:
        return np.arange(len(rows))
    examples = distinct.examples_of(rows)
    present = np.flatnonzero(np.bincount(examples))
    classes = labels[distinct.rows[present]]
    totals, order = np.bincount(classes), np.argsort(classes, kind="stable")
    ranks = np.arange(len(order)) - (np.cumsum(totals) - totals)[classes[order]]
    wanted = np.maximum(totals * (size / len(present)), min(minimum, max(size // len(totals), 1)))
    is_kept = np.zeros(len(distinct.rows), bool)
    is_kept[present[order]] = ranks < wanted[classes[order]]
    return np.flatnonzero(is_kept[examples])
