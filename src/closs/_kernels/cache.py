"""Rows of the kernel matrix, stored under a cap."""

from collections.abc import Iterator

import numpy as np

from .. import _core
from .._types import Floats, Indices
from .blocks import KernelBlocks, Values

MIN_ROWS = 128  # whatever the cap: a batch must fit, and smaller ones converge slowly
AWAITED = 2**62  # as a time of last use: the pass under way still needs the row


class RowCache:
    """Holds the rows needed soonest or used last. Its pages are touched only as it fills.

    `dtype` is float64, float32, or uint16 for steps of 1 / COARSE_STEPS between 0 and 1.
    """

    def __init__(self, blocks: KernelBlocks, rows: Indices, cap: float, dtype: type) -> None:
        self.blocks, self.rows = blocks, rows
        width = _core.row_stride(len(rows))
        self.capacity = int(min(max(cap // (np.dtype(dtype).itemsize * width), MIN_ROWS), len(rows)))
        self.values: Values = _core.aligned_empty((self.capacity, width), dtype)
        self.slot_of = np.full(len(rows), -1)
        self.row_in = np.full(self.capacity, -1)
        self.last_used = np.zeros(self.capacity, np.int64)
        self.filled = self.clock = 0

    def fill_whole(self) -> None:
        """If the whole matrix fits, makes it at once: by symmetry that takes half of the values."""
        n = len(self.rows)
        if self.filled < n / 2 and self.capacity == n:
            self.slot_of[:], self.row_in[:], self.filled = -1, -1, 0  # in case the deadline stops the fill
            self.blocks.fill(self.rows, self.rows, self.values)
            self.values[:, n:] = 0
            self.slot_of[:] = self.row_in[:] = np.arange(n)
            self.filled = n

    def serve(self, chosen: Indices, most: int) -> Iterator[tuple[Indices, Indices]]:
        """Groups of up to `most` of the rows, and their slots. Rows already held are kept until their turn."""
        held = self.slot_of[chosen]
        self.last_used[held[held >= 0]] = AWAITED
        try:
            for first in range(0, len(chosen), most):
                yield chosen[first : first + most], self.slots(chosen[first : first + most])
        finally:
            np.minimum(self.last_used, self.clock, out=self.last_used)

    def add_scores(self, chosen: Indices, coefficients: Floats, scores: Floats) -> None:
        """scores (classes x padded rows) += coefficients' K[chosen], to the cache's accuracy."""
        for group, slots in self.serve(chosen, self.capacity):
            _core.add_cached_scores(self.blocks.team, self.values, slots, coefficients[: len(group)], scores)
            coefficients = coefficients[len(group) :]

    def slots(self, chosen: Indices) -> Indices:
        """Where these rows lie, once those missing have been computed. There may be `capacity` of them at most."""
        self.clock += 1
        slots = self.slot_of[chosen]
        missing = chosen[slots < 0]
        if len(missing) == 0:
            self.last_used[slots] = self.clock
            return slots
        self.last_used[slots[slots >= 0]] = AWAITED + 1
        if self.filled + len(missing) <= self.capacity:
            free = np.arange(self.filled, self.filled + len(missing))
        else:
            free = np.argpartition(self.last_used, len(missing) - 1)[: len(missing)].copy()
            evicted = self.row_in[free]
            self.slot_of[evicted[evicted >= 0]] = self.row_in[free] = -1
        self.filled = min(self.filled + len(missing), self.capacity)
        self.blocks.fill(self.rows[missing], self.rows, self.values, free)
        self.values[free, len(self.rows) :] = 0
        self.slot_of[missing], self.row_in[free] = free, missing
        self.last_used[self.slot_of[chosen]] = self.clock
        return self.slot_of[chosen]
