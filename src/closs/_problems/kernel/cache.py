"""Rows of the kernel matrix under a cap, in 16 bits if that will do and otherwise in float32."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ... import _core
from ..._types import Floats, Indices
from .blocks import KernelBlocks

COARSE_ERROR = 12**-0.5 / _core.COARSE_STEPS  # root mean square
LEAST_ROWS = 128  # whatever the cap: a working set must fit, and smaller ones converge slowly
AWAITED = 2**62  # as a time of last use: the round under way still needs the row


class RowCache:
    """Holds the rows needed soonest or used last, and recomputes the others. Its pages are touched only as it fills."""

    def __init__(self, blocks: KernelBlocks, rows: Indices, cap: float) -> None:
        self.blocks, self.rows, self.cap = blocks, rows, cap
        self.width = _core.row_stride(len(rows))
        self.values: Any = None
        self.filled = self.clock = 0

    def prepare(self, error: float) -> None:
        """Makes it ready to hold values to within about `error`. Coarser ones are thrown away."""
        dtype = np.dtype(np.uint16 if error >= COARSE_ERROR and self.blocks.spec.decays else np.float32)
        if self.values is not None and self.values.itemsize >= dtype.itemsize:
            return
        self.capacity = int(min(max(self.cap // (dtype.itemsize * self.width), LEAST_ROWS), len(self.rows)))
        self.values, self.filled = None, 0
        self.values = _core.aligned_empty((self.capacity, self.width), dtype)
        self.slot_of = np.full(len(self.rows), -1)
        self.row_in = np.full(self.capacity, -1)
        self.last_used = np.zeros(self.capacity, np.int64)

    def expect_all(self) -> None:
        """If the whole matrix fits, makes it at once: by symmetry that takes half of the values."""
        n = len(self.rows)
        if self.filled == 0 and self.capacity == n:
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
                yield chosen[first : first + most], self._slots(chosen[first : first + most])
        finally:
            np.minimum(self.last_used, self.clock, out=self.last_used)

    def add_scores(self, chosen: Indices, coefficients: Floats, scores: Floats) -> None:
        """scores (classes x width) += coefficients' K[chosen], to the cache's accuracy."""
        for group, slots in self.serve(chosen, self.capacity):
            _core.add_cached_scores(self.blocks.team, self.values, slots, coefficients[: len(group)], scores)
            coefficients = coefficients[len(group) :]

    def _slots(self, chosen: Indices) -> Indices:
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
            self.slot_of[evicted[evicted >= 0]] = -1
        self.filled = min(self.filled + len(missing), self.capacity)
        self.blocks.fill(self.rows[missing], self.rows, self.values, free)
        self.values[free, len(self.rows) :] = 0
        self.slot_of[missing], self.row_in[free] = free, missing
        self.last_used[self.slot_of[chosen]] = self.clock
        return self.slot_of[chosen]
