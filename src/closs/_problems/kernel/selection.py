"""Which rows the kernel ascent visits, in what sets, and which it leaves out of the model."""

import math

import numpy as np

from ..._types import Floats, Indices

LOOSE = 0.5  # a row is wanting once its gap is this share of the mean; 0.3 and 0.8 take about as many passes
FIRST_ROWS = 192  # that may enter an empty support
RUN = 16  # neighbouring rows stay together, as they share cache lines; fixed sets would take 1.7 times the passes


def smallest(costs: Floats, budget: float) -> Indices:
    """As many of the smallest costs as the budget covers."""
    affordable = np.flatnonzero(costs < budget)
    order = affordable[np.argsort(costs[affordable])]
    return order[: np.searchsorted(np.cumsum(costs[order]), budget)]


def choose(gaps: Floats, sizes: Floats, budget: float, rng: np.random.Generator) -> Indices:
    """Rows with a large gap, and about as many supporting rows, the largest likeliest, in random order.

    The worst rows alone would not do: they all pull one way, and need the others to make room. Rows whose gaps sum to
    less than `budget` do not enter.
    """
    wanting, supporting = gaps > LOOSE * gaps.mean(), sizes > 0
    escorts = rng.random(len(gaps)) * sizes.sum() < sizes * np.count_nonzero(wanting)
    chosen = supporting & (wanting | escorts & (gaps > 0))
    outside = np.flatnonzero(~supporting & (gaps > 0))
    wanting[outside[smallest(gaps[outside], budget)]] = False
    outside = outside[wanting[outside]]
    # Each new row costs a row of the kernel, so they come no faster than the support grows, the worst likeliest.
    most = max(int(np.count_nonzero(supporting)), FIRST_ROWS)
    if len(outside) > most:
        outside = outside[np.argpartition(rng.exponential(size=len(outside)) / gaps[outside], most)[:most]]
    chosen[outside] = True
    order = (RUN * rng.permutation(math.ceil(len(gaps) / RUN))[:, None] + np.arange(RUN)).ravel()
    order = order[order < len(gaps)]
    return order[chosen[order]]


def in_sets(chosen: Indices, most: int) -> tuple[int, Indices]:
    """An even size of sets, and the rows sorted within each, so that the cache is read in order."""
    if len(chosen) == 0:
        return most, chosen
    size, span = math.ceil(len(chosen) / math.ceil(len(chosen) / most)), chosen.max() + 1
    return size, np.sort(chosen + span * (np.arange(len(chosen)) // size)) % span
