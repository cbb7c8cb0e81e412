"""Rows of the kernel matrix in float32, under a cap."""

import numpy as np

from .. import _core
from .._types import Floats, Indices
from .blocks import KernelBlocks


class RowCache:
    """Holds the rows used most recently, and recomputes the others. Its pages are touched only as it fills."""

    def __init__(self, blocks: KernelBlocks, rows: Indices, cap: float) -> None:
        self.blocks, self.rows = blocks, rows
        self.width = _core.row_stride(len(rows))
        self.capacity = int(min(max(cap // (4 * self.width), 1), len(rows)))
        self.values = _core.aligned_empty((self.capacity, self.width), np.float32)
        self.slot_of = np.full(len(rows), -1)
        self.row_in = np.full(self.capacity, -1)
        self.last_used = np.zeros(self.capacity, np.int64)
        self.filled = self.clock = 0

    def add_scores(self, chosen: Indices, coefficients: Floats, scores: Floats) -> None:
        """scores (classes x width) += coefficients' K[chosen], to float32 accuracy."""
        size = np.abs(coefficients).max(initial=0)
        if size == 0:
            return
        for first in range(0, len(chosen), self.capacity):
            batch = slice(first, first + self.capacity)
            slots = self._slots(chosen[batch])
            _core.add_cached_scores(self.blocks.team, self.values, slots, coefficients[batch] / size, size, scores)

    def _slots(self, chosen: Indices) -> Indices:
        self.clock += 1
        slots = self.slot_of[chosen]
        missing = chosen[slots < 0]
        self.last_used[slots[slots >= 0]] = self.clock
        if len(missing) == 0:
            return slots
        if self.filled + len(missing) <= self.capacity:
            free = np.arange(self.filled, self.filled + len(missing))
        else:
            free = np.argpartition(self.last_used, len(missing) - 1)[: len(missing)].copy()
            evicted = self.row_in[free]
            self.slot_of[evicted[evicted >= 0]] = -1
        self.filled = min(self.filled + len(missing), self.capacity)
        self.blocks.fill(self.rows[missing], self.rows, self.values, free)
        self.values[free, len(self.rows) :] = 0
        self.slot_of[missing], self.row_in[free], self.last_used[free] = free, missing, self.clock
        return self.slot_of[chosen]
