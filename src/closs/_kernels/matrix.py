"""The training rows' kernel matrix as the dual ascent uses it, and the choice of which of its values to keep."""

from typing import Literal

import numpy as np

from .. import _core
from .._types import Floats, Indices
from .blocks import KernelBlocks, Values
from .cache import RowCache

# The root mean square error of a value in 16 bits, and then of one in float32, as shares of the diagonal.
COARSE_ERROR = 12**-0.5 / _core.COARSE_STEPS
SINGLE_ERROR = 3e-7
COSTLY_OPERATIONS = 48  # from this many for a kernel value, storing it is cheaper than computing it three times
TINY_BYTES = 4e6  # a float64 matrix of this size is made at once, and serves both the ascent and the certificate
# A matrix of this size is kept whole if much of it will be needed, since symmetry then halves the work. For a larger
# one, clearing new pages and reading them takes longer than computing narrow rows again.
WHOLE_BYTES = 128e6
LONG_PATH = 2  # fits, after which costly values are also kept in float64 for the certificates
GRAM_SHARE = 0.5  # a working set's Gram matrices may take this share of the cap
MIN_GRAM_BYTES = 1e6  # whatever the cap
ARENA_AHEAD = 64e6  # bytes set aside for the rounds to come; pages cost nothing until they are used


class KernelMatrix:
    """K[rows, rows]. `cache` serves the ascent and `exact` the certificate; they may be one, and either may be None."""

    def __init__(self, blocks: KernelBlocks, rows: Indices, cap: float) -> None:
        self.blocks, self.rows, self.cap = blocks, rows, cap
        self.cache: RowCache | None = None
        self.exact: RowCache | None = None
        self.gram_bytes = max(GRAM_SHARE * cap, MIN_GRAM_BYTES)
        self.arena = np.empty(0, np.uint8)  # for Gram matrices; reused, since new pages cost as much as filling them
        self.dtype: type = np.float32  # the coarsest that this fit's cache may have
        self.fits, self.wants_whole = 0, False

    @property
    def is_exact(self) -> bool:
        """Whether `add_scores` works in float64."""
        return self.cache is not None and self.cache is self.exact

    def prepare(self, support: Literal["few", "many", "all"], error: float) -> None:
        """Starts a fit in which so many rows are expected to support, and whose values may be off by `error`."""
        spec, entries = self.blocks.spec, len(self.rows) * _core.row_stride(len(self.rows))
        costly = not spec.compiled or self.blocks.operations_per_value() >= COSTLY_OPERATIONS
        keeps_exact = not spec.compiled or (costly and self.fits >= LONG_PATH)
        if self.exact is None and 8 * entries <= min(WHOLE_BYTES if keeps_exact else TINY_BYTES, self.cap / 2):
            self.exact = RowCache(self.blocks, self.rows, 8 * entries, np.float64)
        self.dtype = np.uint16 if error >= COARSE_ERROR and spec.decays else np.float32
        small = np.dtype(self.dtype).itemsize * entries <= min(WHOLE_BYTES, self.cap * (1 - GRAM_SHARE))
        tiny = self.exact is not None and 8 * entries <= TINY_BYTES
        if tiny or (self.exact is not None and not spec.compiled):
            self.cache = self.exact
        elif support == "all" or costly or (small and self.fits > 0):
            self.keep_rows(whole_cap=support == "all" and self.exact is None)
        self.wants_whole = tiny or support == "all" or (support == "many" and small and self.cache is not None)
        self.fits += 1

    def fill_if_wanted(self) -> None:
        """Makes the whole matrix, if that is the quickest way to the rows that the fit will need."""
        if self.wants_whole and self.cache is not None:
            self.cache.fill_whole()

    def keep_rows(self, *, whole_cap: bool = False) -> RowCache:
        """A cache that is accurate enough for this fit."""
        if self.cache is None or self.cache.values.itemsize < np.dtype(self.dtype).itemsize:
            self.cache, self.arena = None, np.empty(0, np.uint8)
            self.cache = RowCache(self.blocks, self.rows, self.cap * (1 if whole_cap else 1 - GRAM_SHARE), self.dtype)
            self.gram_bytes = max(min(self.cap - self.cache.values.nbytes, self.cap * GRAM_SHARE), MIN_GRAM_BYTES)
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
        if len(missing) > room:
            self._add_computed(chosen[missing[room:]], coefficients[missing[room:]], scores, single=single)
            chosen, coefficients = np.delete(chosen, missing[room:]), np.delete(coefficients, missing[room:], axis=0)
        return cache.add_scores(chosen, coefficients, scores)

    def _add_computed(self, chosen: Indices, coefficients: Floats, scores: Floats, *, single: bool) -> None:
        n = len(self.rows)
        if len(chosen):
            support_product(self.blocks, self.rows, chosen, coefficients, scores[:, :n], single=single)

    def exact_scores(self, coefficients: Floats, scores: Floats) -> None:
        """scores (classes x padded rows) = coefficients' K, in float64."""
        support = np.flatnonzero(coefficients.any(axis=1))
        scores.fill(0)
        if self.exact is None:
            return self._add_computed(support, coefficients[support], scores, single=False)
        if len(support) > len(self.rows) / 2:
            self.exact.fill_whole()
        return self.exact.add_scores(support, coefficients[support], scores)

    def exact_scores_of(self, coefficients: Floats, others: Indices) -> tuple[Indices, Floats]:
        """The support followed by the rows `others`, and their scores in float64."""
        support = np.flatnonzero(coefficients.any(axis=1))
        sources, scores = self.rows[support], np.zeros((coefficients.shape[1], len(support) + len(others)))
        self.blocks.add_scores(sources, coefficients[support], sources, scores[:, : len(support)])
        if len(others):
            self.blocks.add_scores(sources, coefficients[support], self.rows[others], scores[:, len(support) :])
        return np.append(support, others), scores

    def error(self, *, single: bool) -> float:
        """Of the values that `add_scores` uses, as a share of the diagonal."""
        if self.cache is None:
            return SINGLE_ERROR * single
        return {2: COARSE_ERROR, 4: SINGLE_ERROR, 8: 0.0}[self.cache.values.itemsize]

    def held_first(self, chosen: Indices) -> Indices | slice:
        """An order of these rows for `grams`."""
        if self.cache is None or self.cache.filled == len(self.rows):
            return slice(None)
        return np.argsort(self.cache.slot_of[chosen] < 0, kind="stable")

    def grams(self, sets: list[Indices], dtype: type) -> list[Values]:
        """K[s, s] for each set of rows, with padded rows. They last until the next call."""
        item = np.dtype(dtype).itemsize
        sizes = [-(-len(rows) * _core.padded(len(rows)) * item // 64) * 64 for rows in sets]
        if sum(sizes) > len(self.arena):
            self.arena, ahead = np.empty(0, np.uint8), max(2 * sum(sizes), min(8 * sum(sizes), ARENA_AHEAD))
            self.arena = _core.aligned_empty((int(max(sum(sizes), min(ahead, self.gram_bytes))),), np.uint8)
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
