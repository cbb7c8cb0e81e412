"""The training rows' kernel matrix as the dual ascent uses it, and the choice of which of its values to keep."""

import numpy as np

from ... import _core
from ..._solvers import costs
from ..._types import Floats, Indices
from .blocks import KernelBlocks, Values
from .cache import RowCache

COARSE_ERROR = 12**-0.5 / _core.COARSE_STEPS  # of a value in 16 bits, as a root mean square
SINGLE_ERROR = 3e-7  # of a value computed in float32, as a share of the diagonal
COSTLY_ENTRIES = 48  # from this many entries in a row, storing a value is cheaper than computing it three times
# The whole matrix in float64 serves the certificate too. It is kept up to the first size always, and up to the second
# if values are costly or there are several fits. Beyond that, reading it takes longer than computing narrow rows again.
TINY_BYTES, EXACT_BYTES = 8e6, 160e6
GRAM_SHARE = 0.5  # of the cap, for the Gram matrices of a working set
LEAST_GRAM_BYTES = 1e6  # whatever the cap


class KernelMatrix:
    """K[rows, rows]. `cache` serves the ascent and `exact` the certificate; they may be one, and either may be None."""

    def __init__(self, blocks: KernelBlocks, rows: Indices, cap: float) -> None:
        self.blocks, self.rows, self.cap = blocks, rows, cap
        self.cache: RowCache | None = None
        self.exact: RowCache | None = None
        self.gram_bytes = max(GRAM_SHARE * cap, LEAST_GRAM_BYTES)
        self.arena = np.empty(0, np.uint8)  # for Gram matrices; reused, since new pages cost as much as filling them
        self.fits = 0
        self.value_cost = costs.kernel_value(blocks.entries_per_row(), compiled=blocks.spec.compiled)
        self.cost = 0.0  # of the work so far, in the units of `costs`

    @property
    def is_exact(self) -> bool:
        """Whether `add_scores` works in float64."""
        return self.cache is not None and self.cache is self.exact

    def prepare(self, *, dense: bool, error: float) -> None:
        """Starts a fit whose values may be off by `error`. It is `dense` if nearly every row will support."""
        whole = 8 * len(self.rows) * _core.row_stride(len(self.rows))
        costly = not self.blocks.spec.compiled or self.blocks.entries_per_row() >= COSTLY_ENTRIES
        worthwhile = self.fits > 0 or (costly and not dense)
        self.fits += 1
        if self.exact is None and whole <= min(EXACT_BYTES if worthwhile else TINY_BYTES, self.cap / 2):
            self.exact = RowCache(self.blocks, self.rows, whole, np.float64)
        if self.exact is not None and (whole <= TINY_BYTES or not dense):
            self.cache = self.exact
        elif dense or costly:
            coarse = dense and error >= COARSE_ERROR and self.blocks.spec.decays
            self.keep_rows(np.uint16 if coarse else np.float32, whole_cap=dense and self.exact is None)

    def keep_rows(self, dtype: type = np.float32, *, whole_cap: bool = False) -> RowCache:
        """A cache at least as accurate as `dtype`."""
        if self.cache is None or self.cache.values.itemsize < np.dtype(dtype).itemsize:
            self.cache, self.arena = None, np.empty(0, np.uint8)
            self.cache = RowCache(self.blocks, self.rows, self.cap * (1 if whole_cap else 1 - GRAM_SHARE), dtype)
            self.gram_bytes = max(min(self.cap - self.cache.values.nbytes, self.cap * GRAM_SHARE), LEAST_GRAM_BYTES)
        return self.cache

    def add_scores(self, chosen: Indices, coefficients: Floats, scores: Floats, *, single: bool = True) -> None:
        """scores (classes x padded rows) += coefficients' K[chosen], roughly. Rows that are not kept are computed in
        float32 if `single`."""
        cache = self.cache
        if cache is None:
            return self._add_computed(chosen, coefficients, scores, single=single)
        # Evicting would not help here: every round reads the same rows in the same order.
        missing = np.flatnonzero(cache.slot_of[chosen] < 0)
        room = cache.capacity - cache.filled
        self.cost += len(self.rows) * (min(len(missing), room) * self.value_cost + len(chosen) * costs.CACHED_VALUE)
        if len(missing) > room:
            self._add_computed(chosen[missing[room:]], coefficients[missing[room:]], scores, single=single)
            chosen, coefficients = np.delete(chosen, missing[room:]), np.delete(coefficients, missing[room:], axis=0)
        return cache.add_scores(chosen, coefficients, scores)

    def _add_computed(self, chosen: Indices, coefficients: Floats, scores: Floats, *, single: bool) -> None:
        n = len(self.rows)
        self.cost += len(chosen) * n * self.value_cost * (1 if single else 2)
        if len(chosen):
            support_product(self.blocks, self.rows, chosen, coefficients, scores[:, :n], single=single)

    def exact_scores(self, coefficients: Floats, scores: Floats) -> None:
        """scores (classes x padded rows) = coefficients' K, in float64."""
        support = np.flatnonzero(coefficients.any(axis=1))
        scores.fill(0)
        if self.exact is None:
            return self._add_computed(support, coefficients[support], scores, single=False)
        if len(support) > 0.75 * len(self.rows):
            self.exact.fill_whole()
        return self.exact.add_scores(support, coefficients[support], scores)

    def held_first(self, chosen: Indices) -> Indices | slice:
        """An order of these rows for `grams`."""
        if self.cache is None:
            return slice(None)
        if self.cache.values.nbytes <= TINY_BYTES and self.cache.capacity == len(self.rows):
            self.cache.fill_whole()  # sooner than many small blocks
        if self.cache.filled == len(self.rows):
            return slice(None)
        return np.argsort(self.cache.slot_of[chosen] < 0, kind="stable")

    def grams(self, sets: list[Indices], dtype: type) -> list[Values]:
        """K[s, s] for each set of rows, with padded rows. They last until the next call."""
        item = np.dtype(dtype).itemsize
        sizes = [-(-len(rows) * _core.padded(len(rows)) * item // 64) * 64 for rows in sets]
        if sum(sizes) > len(self.arena):
            self.arena = np.empty(0, np.uint8)
            self.arena = _core.aligned_empty((int(max(sum(sizes), min(2 * sum(sizes), self.gram_bytes))),), np.uint8)
        grams, start = [], 0
        for rows, size in zip(sets, sizes, strict=True):
            gram: Values = np.ndarray((len(rows), _core.padded(len(rows))), dtype, self.arena, start)
            self._fill_gram(rows, gram)
            grams.append(gram)
            start += size
        return grams

    def _fill_gram(self, rows: Indices, gram: Values) -> None:
        held = 0
        if self.cache is not None:
            slots = self.cache.slot_of[rows]
            held = int(np.count_nonzero(slots >= 0))
            if held:
                _core.gather_gram(self.blocks.team, self.cache.values, slots[:held], rows, gram)
        if held < len(rows):
            rest = self.rows[rows[held:]]
            self.blocks.fill(rest, rest, gram[held:, held:])
            gram[held:, len(rows) :] = 0
        self.cost += held * len(rows) * costs.GATHERED_VALUE + (len(rows) - held) ** 2 * self.value_cost


def support_product(
    blocks: KernelBlocks, rows: Indices, support: Indices, coefficients: Floats, scores: Floats, *, single: bool = False
) -> None:
    """scores (classes x rows) += coefficients' K[rows[support], rows]."""
    sources = rows[support]
    if len(support) < len(rows) / 4:
        blocks.add_scores(sources, coefficients, rows, scores, single)
        return
    # The support's own block is taken apart from the rest, since it is symmetric.
    outside = np.ones(len(rows), bool)
    outside[support] = False
    for places, targets in ((support, sources), (np.flatnonzero(outside), rows[outside])):
        if len(targets):
            part = np.zeros((len(scores), len(targets)))
            blocks.add_scores(sources, coefficients, targets, part, single)
            scores[:, places] += part
