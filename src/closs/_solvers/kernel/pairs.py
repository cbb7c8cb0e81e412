"""A working set of (row, class) pairs, with a Gram matrix for each class."""

import math

import numpy as np

from ... import _core
from ..._kernels.blocks import Values
from ..._types import Indices
from .dual import KernelDual

# Tuned one at a time on dense sets, for C from 1 to 300 and T of 0 and 0.1. The time is flat around each.
GROWTH, LATE_GROWTH = 1.0, 3.0  # new rows in a round, for each row of the support
LATE_GAP = 0.1  # under this relative gap the scores are nearly right, so most violators will stay
FIRST_ROWS, FIRST_ROWS_PER_CLASS = 600, 30  # that may enter an empty support
NEW_CLASSES = 4  # that each row may gain in a round, or as many as it has
WAITING_SHARE = 0.1  # if these limits leave out more than this share of a set's rows, another round is likely
LOOKAHEAD = 0.3  # the scores have yet to move by about LOOKAHEAD x margin x sqrt(relative gap)
MAX_LOOKAHEAD = 0.1

# Once this share of all pairs is listed, every row takes every class, and they share one Gram matrix.
ALL_CLASSES_SHARE = 0.7
SHARED_READ = 0.3  # what it costs to read a row of that matrix for one more class, beside the first
SMALL_VALUES = 2e6  # Gram matrices with fewer values stay in the processor's cache
BATCH_READ = 0.5  # a batched step costs about what reading this share of a whole kernel row does here
BATCH_CLASSES = 24  # and as much again for this many classes
MOMENTUM_GAIN = 5  # batches need so many times the steps on a barely stiff problem, and more on a stiffer one


class WorkingSet:
    """The free support vectors and some KKT violators, in the classes where they have or want a multiplier."""

    def __init__(self, dual: KernelDual, relative_gap: float, rng: np.random.Generator) -> None:
        rows = dual.rows
        self.dual, self.rng = dual, rng
        lookahead = rows.margin * min(LOOKAHEAD * math.sqrt(max(relative_gap, 0)), MAX_LOOKAHEAD)
        growth = LATE_GROWTH if relative_gap < LATE_GAP else GROWTH
        most_new = max(int(growth * np.count_nonzero(dual.sizes)), FIRST_ROWS, FIRST_ROWS_PER_CLASS * rows.classes)
        self.chosen, self.listed, waiting = dual.select(dual.gaps, lookahead, most_new, NEW_CLASSES, self._seed())
        self.is_complete = waiting <= WAITING_SHARE * len(self.chosen)
        # A loss that is not relative needs the mean of all of a row's scores.
        self.shared = bool(
            not _core.is_relative(rows.loss) or np.count_nonzero(self.listed) >= ALL_CLASSES_SHARE * self.listed.size
        )
        if self.shared:
            self.listed.fill(True)
        self._count()

    def _seed(self) -> int:
        return int(self.rng.integers(2**63))

    def _count(self) -> None:
        self.sizes = np.array([len(self.chosen)]) if self.shared else self.listed.sum(axis=0)
        self.values = float(self.sizes @ (self.sizes + 8))  # of the Gram matrices, with their padding

    def is_sooner_than_batches(self, stiffness: float) -> bool:
        """`stiffness` is the curvature over the least that is stiff, or 0 if the problem has not proved to be."""
        n, m = self.dual.rows.count, self.dual.rows.classes
        reads = self.values * (1 + SHARED_READ * (m - 1) * self.shared)
        if stiffness and 2 * self.values <= self.dual.matrix.gram_bytes:
            reads /= MOMENTUM_GAIN * math.sqrt(stiffness)
        return self.values <= SMALL_VALUES or reads <= BATCH_READ * len(self.chosen) * n * (1 + m / BATCH_CLASSES)

    def ascent(self, dtype: type) -> _core.PairAscent:
        """The solver for this set, less the rows for which there is no room."""
        dual, matrix = self.dual, self.dual.matrix
        while (excess := self.values * np.dtype(dtype).itemsize / matrix.gram_bytes) > 1 and len(self.chosen) > 2:
            self.is_complete = False
            self._keep(self._most_useful(int(0.98 * len(self.chosen) / math.sqrt(excess)) or 1))
        self._keep(matrix.held_first(self.chosen))
        if self.shared:
            grams: list[Values] = matrix.grams([self.chosen], dtype) * dual.rows.classes
        else:
            grams = matrix.grams([self.chosen[marks] for marks in np.ascontiguousarray(self.listed.T)], dtype)
        return _core.PairAscent(dual, self.chosen, self.listed, grams, dual.rows.intercept, self._seed())

    def _most_useful(self, count: int) -> Indices:
        """A sample that favours large gaps. The others are needed too, to make room for those."""
        gaps = self.dual.gaps[self.chosen]
        keys = self.rng.exponential(size=len(gaps)) / (gaps + gaps.mean() + 1e-300)
        return np.sort(np.argpartition(keys, count)[:count])

    def _keep(self, places: Indices | slice) -> None:
        if not isinstance(places, slice):
            self.chosen, self.listed = self.chosen[places], self.listed[places]
            self._count()
