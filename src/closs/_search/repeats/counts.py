"""Tells independent draws from copies, where a table's rows repeat.

Copies must stay on one side of a split, or a model is tested on its own training rows. Draws from a few combinations of
levels must not: new rows will repeat those combinations, so holding one out whole tests a prediction that the model
will never be asked for. Where the two cannot be told apart, rows count as copies, which only makes a model cautious.
"""

import itertools
from typing import Literal, NamedTuple

import numpy as np
import scipy.sparse as sp

from ..._inputs.targets import Targets
from ..._types import Floats, Indices, MatrixLike, Table
from .distinct import DistinctRows

MIN_MEAN_COUNT, MIN_FACTOR_COUNT = 4, 2  # the mean number of draws of a distinct row: in general, and under one factor
SAMPLED_ROWS = 500  # the distinct rows whose levels are counted
MAX_LEVELS = 16  # the distinct values in a column
MAX_POSSIBLE_ROWS = 30  # the combinations that the columns' levels could form, for each one that occurs
MIN_FACTOR_SHARE = 0.8  # the rows are the levels of one factor if this share of them has an indicator column each
# Copies of a row share its label, whereas independent draws need not. So if over SMALL_TABLE rows are possible, those
# that occur with several labels must hold this share of the weight.
MIN_MIXED_SHARE, SMALL_TABLE = 0.25, 200
# The weights may count draws coarsely if there are so many examples, and this share of the possible ones is absent.
MIN_COARSE_EXAMPLES, MIN_ABSENT_SHARE = 50, 0.05
# The tests for a weighted sample: its mean weight, and the share of the examples that may occur equally often.
MIN_SURVEY_WEIGHT, MAX_EVEN_SHARE = 10, 0.95
MIN_RATE_COUNT, MIN_RATE_SHARE = 20, 0.75  # the mean count, and the share with mixed labels, of rows that measure rates


class Dealt(NamedTuple):
    rows: Indices
    held_out: list[Floats]  # for each part, the sample weight that it has of each of the rows
    draws: float


class _Levels(NamedTuple):
    is_compact: bool  # whether the columns have so few levels that rows would repeat by chance
    is_small: bool  # whether at most SMALL_TABLE rows are possible
    is_one_factor: bool


def unit_to_hold_out(X: MatrixLike, targets: Targets, distinct: DistinctRows) -> Literal["draw", "example", "row"]:
    """What must stay whole: a "draw" in a table of counts, and usually a "row" with all that equal it.

    Between those lie tables of levels with too few draws to be sure of. There an "example" stays whole, so no copy
    leaks. But equal rows with other labels may be trained on, so a model that only memorises rows scores badly.
    """
    count, is_sample = distinct.place_count, _is_weighted_sample(targets, distinct)
    mean_count = (len(distinct.used) if is_sample else distinct.counts.sum()) / count
    is_numeric = getattr(X, "dtype", None) in (np.float32, np.float64) and X.ndim == 2
    if not is_numeric or (mean_count < MIN_FACTOR_COUNT and len(distinct.rows) == count):
        return "row"
    levels, is_mixed = _levels(X, distinct), has_mixed_labels(distinct)
    if levels.is_one_factor and mean_count >= (MIN_FACTOR_COUNT if is_mixed else MIN_MEAN_COUNT):
        return "draw" if is_mixed or levels.is_compact else "row"
    if not levels.is_compact:
        return "row"
    if mean_count < MIN_MEAN_COUNT:
        has_soft_labels = not is_sample and _are_fractions(distinct.counts)
        return "example" if _has_gaps(targets, distinct) and not has_soft_labels else "row"
    has_many_draws = is_sample or mean_count >= MIN_MEAN_COUNT * _draw_weight(targets, distinct)
    return "draw" if has_many_draws and (levels.is_small or is_mixed) else "row"


def has_mixed_labels(distinct: DistinctRows, share: float = MIN_MIXED_SHARE) -> bool:
    places = distinct.example_places
    return bool(distinct.counts @ (np.bincount(places)[places] > 1) >= share * distinct.counts.sum())


def has_measured_rates(targets: Targets, distinct: DistinctRows) -> bool:
    """Whether each row's shares of the labels rest on many draws, as with the successes and failures of trials.

    New rows may then be these again or others, and a model should suit both.
    """
    has_many = distinct.counts.sum() >= MIN_RATE_COUNT * distinct.place_count
    return has_many and has_mixed_labels(distinct, MIN_RATE_SHARE) and not _is_weighted_sample(targets, distinct)


def _levels(X: Table, distinct: DistinctRows) -> _Levels:
    count, places = distinct.place_count, distinct.example_places
    rows = distinct.rows[np.searchsorted(places, np.arange(min(count, SAMPLED_ROWS)))]
    entries = sp.coo_array(X[rows])
    entries.eliminate_zeros()
    # A level is a column and a value other than 0. Complex numbers sort as such pairs do.
    levels, level_of, frequencies = np.unique(entries.col + 1j * entries.data, return_inverse=True, return_counts=True)
    levels_in_column = np.bincount(levels.real.astype(np.intp), minlength=1)
    shares = np.r_[frequencies, len(rows) - np.bincount(entries.col)] / len(rows)
    entropy = -shares[shares > 0] @ np.log(shares[shares > 0])  # of a row, if its columns were independent
    is_compact = levels_in_column.max() < MAX_LEVELS and entropy <= np.log(MAX_POSSIBLE_ROWS * count)

    # An indicator has two levels if it is standardised, or if it codes two categories by their signs.
    is_indicator = (frequencies[level_of] == 1) & (levels_in_column[entries.col] <= 2)
    has_one = np.bincount(entries.row, is_indicator, len(rows)) == 1
    weights = np.bincount(places, distinct.counts)[: len(rows)]
    is_one_factor = count <= 2 * X.shape[1] + 1 and weights @ has_one >= MIN_FACTOR_SHARE * weights.sum()
    return _Levels(bool(is_compact), bool(entropy <= np.log(SMALL_TABLE)), bool(is_one_factor))


def _are_fractions(weights: Floats) -> bool:
    """Whether most are not whole numbers."""
    return bool(np.mean(np.abs(weights - np.round(weights)) > 1e-3 * weights) >= 0.5)


def _has_gaps(targets: Targets, distinct: DistinctRows) -> bool:
    """Whether some rows never occur with some labels."""
    return bool(len(distinct.rows) <= (1 - MIN_ABSENT_SHARE) * targets.active.sum() * distinct.place_count)


def _is_weighted_sample(targets: Targets, distinct: DistinctRows) -> bool:
    """Whether each given row is one draw, whatever its weight, as in a survey.

    Its examples recur unevenly, whereas a table of counts lists each one once, or once for each period. And its weights
    are not small whole numbers, which must act as repeats do.
    """
    repeats = np.bincount(distinct.examples)
    if np.bincount(repeats).max() > MAX_EVEN_SHARE * len(repeats):
        return False
    weights = targets.sample_weights[distinct.used]
    return bool(weights.mean() >= MIN_SURVEY_WEIGHT) or _are_fractions(weights)


def _draw_weight(targets: Targets, distinct: DistinctRows) -> float:
    """About the weight of one independent draw. It is over 1 for the sums of a survey, or if all rows are copied.

    Where chance leaves some examples with no draw, it leaves others with just one: usually those that are not the
    heaviest of their row. A least weight near 1 says that the weights are true counts after all.
    """
    if len(distinct.rows) < MIN_COARSE_EXAMPLES or not _has_gaps(targets, distinct) or not has_mixed_labels(distinct):
        return 1.0
    order = np.lexsort((distinct.counts, distinct.example_places))
    lighter = distinct.counts[order[:-1][np.diff(distinct.example_places[order]) == 0]]
    return float(max(min(np.clip(distinct.counts.min(), 1, 1e100) ** 2, np.median(lighter)), 1))


def deal_draws(targets: Targets, distinct: DistinctRows, parts: int, seed: int) -> Dealt:
    """Deals a table's independent draws among the parts, at random."""
    deal = _deal_rows if _is_weighted_sample(targets, distinct) else _deal_counts
    return deal(targets, distinct, parts, np.random.default_rng(seed))


def _deal_rows(targets: Targets, distinct: DistinctRows, parts: int, rng: np.random.Generator) -> Dealt:
    """Each row is one draw. They are sorted first, so that the order in which they were given does not matter."""
    rows = distinct.used[np.lexsort((targets.sample_weights[distinct.used], distinct.examples))]
    weights, part = targets.sample_weights[rows], rng.permutation(len(rows)) % parts
    shares = weights / weights.sum()
    return Dealt(rows, [weights * (part == index) for index in range(parts)], float(1 / (shares @ shares)))


def _deal_counts(targets: Targets, distinct: DistinctRows, parts: int, rng: np.random.Generator) -> Dealt:
    """An example stands for draws in proportion to its weight.

    To share them among an example's rows, lay those rows end to end as intervals as long as their weights, cut the line
    where the parts meet, and give each part what lies in its piece.
    """
    draw_weight = _draw_weight(targets, distinct)
    draws = np.clip(np.round(distinct.counts / draw_weight), 1, 2**31 - 1).astype(np.int64)
    dealt = rng.multinomial(draws, np.full(parts, 1 / parts))
    cuts = np.c_[np.zeros(len(draws)), dealt.cumsum(axis=1)] * (distinct.counts / draws)[:, None]
    order = np.argsort(distinct.examples, kind="stable")
    rows, examples = distinct.used[order], distinct.examples[order]
    counts = targets.sample_weights[rows]
    starts = np.cumsum(counts) - counts
    starts -= starts[np.searchsorted(examples, examples)]
    below = [np.clip(cuts[examples, side] - starts, 0, counts) for side in range(parts + 1)]
    return Dealt(rows, [end - start for start, end in itertools.pairwise(below)], float(draws.sum()))
