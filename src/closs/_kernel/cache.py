"""Rows of the kernel matrix in float32, under a cap."""

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._types import Floats, Indices
from .blocks import KernelBlocks

COSTLY_ENTRIES = 96  # in a row of X: from here, reading a scattered value back beats computing it again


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
        self.costly = blocks.entries_per_row() >= COSTLY_ENTRIES or not blocks.spec.compiled
        self.filled = self.clock = 0

    def expect(self, chosen: Indices) -> None:
        """Costly rows are best made in one call, which packs the other side only once."""
        if self.costly and len(chosen) <= self.capacity:
            self._slots(chosen)

    def gram(self, chosen: Indices) -> NDArray[np.float32]:
        """K[chosen][:, chosen], with rows padded by zeros."""
        gram = _core.aligned_empty((len(chosen), _core.padded(len(chosen))), np.float32)
        gram[:, len(chosen) :] = 0
        if self.costly and len(chosen) <= self.capacity:
            _core.gather_cached(self.blocks.team, self.values, self._slots(chosen), chosen, gram)
        else:
            self.blocks.fill(self.rows[chosen], self.rows[chosen], gram)
        return gram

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
