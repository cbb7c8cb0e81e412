"""A round of dual ascent for problems in which most rows support in most classes: one pass, in batches of rows."""

import math
import time

import numpy as np

from ..._types import Floats, Indices
from .dual import KernelDual, smallest

# These were tuned one at a time on dense sets, for C from 0.01 to 100 and T from 1 to 0.
HOT_BATCH, COLD_BATCH = 192, 640  # rows solved together; cold rows move few classes, so larger batches pay
HOT_STEPS, COLD_STEPS = 2.6, 3.5  # for each row of a batch
COLD = 0.05  # below this share of the margin, a temperature leaves most multipliers at 0
REDUCTION = 0.003  # a batch's epochs stop once they leave this share of its gap
VIOLATING = 0.5  # a row is a violator once its gap is this share of the mean; 0.3 and 0.8 take about as many passes
FIRST_ROWS = 192  # that may enter an empty support
RUN = 16  # neighbouring rows stay together, as they share cache lines; fixed batches would take 1.7 times the passes
GROUP_ROWS = 8192  # between looks at the clock


def batch_round(dual: KernelDual, budget: float, rng: np.random.Generator, deadline: float) -> float:
    """Returns the work done, in passes. Rows whose gaps sum to less than `budget` stay out of the support."""
    rows, matrix = dual.rows, dual.matrix
    cache = matrix.cache or matrix.keep_rows()
    most, steps = (COLD_BATCH, COLD_STEPS) if dual.temperature < COLD * rows.margin else (HOT_BATCH, HOT_STEPS)
    size, chosen = _in_batches(_choose(dual.gaps, dual.sizes, budget / dual.C, rng), min(most, cache.capacity))
    done = 0
    for group, slots in cache.serve(chosen, min(GROUP_ROWS, cache.capacity) // size * size):
        dual.ascend_batches(group, size, cache.values, slots, REDUCTION, steps, int(rng.integers(2**63)))
        done += len(group)
        if time.perf_counter() > deadline:
            break
    dual.note_error(dual.follow(chosen[:done])[1])
    return done / rows.count


def _choose(gaps: Floats, sizes: Floats, budget: float, rng: np.random.Generator) -> Indices:
    """The KKT violators, and about as many sampled support vectors, the largest likeliest, in random order.

    The violators alone would not do: they all pull one way, and need the others to make room.
    """
    violating, supporting = gaps > VIOLATING * gaps.mean(), sizes > 0
    sampled = rng.random(len(gaps)) * sizes.sum() < sizes * np.count_nonzero(violating)
    chosen = supporting & (violating | sampled & (gaps > 0))
    outside = np.flatnonzero(~supporting & (gaps > 0))
    violating[outside[smallest(gaps[outside], budget)]] = False
    outside = outside[violating[outside]]
    # Each new row costs a row of the kernel, so they come no faster than the support grows, the worst likeliest.
    most = max(int(np.count_nonzero(supporting)), FIRST_ROWS)
    if len(outside) > most:
        outside = outside[np.argpartition(rng.exponential(size=len(outside)) / gaps[outside], most)[:most]]
    chosen[outside] = True
    order = (RUN * rng.permutation(math.ceil(len(gaps) / RUN))[:, None] + np.arange(RUN)).ravel()
    order = order[order < len(gaps)]
    return order[chosen[order]]


def _in_batches(chosen: Indices, most: int) -> tuple[int, Indices]:
    """An even size of batches, and the rows sorted within each, so that the cache is read in order."""
    if len(chosen) == 0:
        return most, chosen
    size, span = math.ceil(len(chosen) / math.ceil(len(chosen) / most)), chosen.max() + 1
    return size, np.sort(chosen + span * (np.arange(len(chosen)) // size)) % span
