"""Which rows are equal, and a random order of the rows that depends on their values and not on their places.

Both come from random projections. Unlike a hash, a projection keeps its rank among the others when X is rescaled,
shifted or rounded, so such changes leave the folds as they were.
"""

import contextlib
import functools
import hashlib
from dataclasses import dataclass, replace
from typing import Self

import joblib
import numpy as np
import scipy.sparse as sp

from ..._core import Design, Matrix, Team
from ..._inputs.matrices import as_matrix
from ..._inputs.statistics import centre, column_squares
from ..._inputs.targets import Targets
from ..._types import Floats, Indices, MatrixLike, Table

EQUAL_GAP = 1e-4  # rows are equal if their projections differ by under this share of the mean gap between neighbours
# They are near copies, as after a trip through float32 or a text file, if they differ by under this share. A longer run
# of near rows than this is a cluster that the projections cannot resolve.
NEAR_GAP, MAX_NEAR_COPIES = 1e-2, 4
# Copies may also differ in a few keys, such as row numbers: columns whose values never repeat. Rows that agree in all
# other columns are copies if they are not many, nearly always share their label, and are unlikely to agree by chance,
# since those columns could form so many rows for each one that occurs.
MAX_KEYS, MAX_MEAN_COPIES, MIN_POSSIBLE_ROWS = 2, 20, 30
MAX_RELABELLED_SHARE = 0.15  # of the differences in label that unrelated rows would have
KEY_SAMPLE_ENTRIES, MIN_KEY_SAMPLE_ROWS = 2**16, 50
ROUNDING = 1e-12  # a relative difference that sums in float64 can make
BLOCK_ENTRIES = 2**18  # the entries of X that are copied at a time
# Equal rows are common and mixed if their weight outside their commonest class is that of so many average distinct
# rows, and this share of the whole. Soft labels on ordinary rows do not reach that.
MIN_MINORITY_ROWS, MIN_MINORITY_SHARE = 10, 0.01


@dataclass(frozen=True, eq=False)
class DistinctRows:
    """An example is a distinct pair of a row's values and its label. Repeats and weights give the same examples."""

    used: Indices  # the rows that have weight
    places: Indices  # for each used row, its place in the random order; equal rows have equal places
    examples: Indices  # for each used row, its example, in the same order
    rows: Indices  # for each example, one of its rows
    counts: Floats  # for each example, its total sample weight
    near_copies: Indices  # for each place, a number that it shares with its near copies; they follow the random order

    @classmethod
    def of(cls, X: MatrixLike, targets: Targets, seed: int, team: Team, *, is_kernel_matrix: bool = False) -> Self:
        rng, used = np.random.default_rng(seed), np.flatnonzero(targets.weights)
        ranks: Indices
        if (numbers := _as_numbers(X)) is None:
            rows = X if isinstance(X, list | tuple) else np.asarray(X)
            projections = None
            ranks = np.unique([joblib.hash(rows[row]) for row in used], return_inverse=True)[1]
        else:
            projections = _projections(numbers, targets, rng, team, is_kernel_matrix=is_kernel_matrix)[used]
            ranks = _confirmed(numbers, used, _ranks(projections))
        places = rng.permutation(ranks.max() + 1)[ranks]
        keys = places * len(targets.classes) + targets.labels[used]
        _, first, examples = np.unique(keys, return_index=True, return_inverse=True)
        counts = np.asarray(np.bincount(examples, targets.sample_weights[used]), np.float64)
        near_copies = np.arange(places.max() + 1)
        if numbers is not None and projections is not None:
            firsts = np.unique(places, return_index=True)[1]
            near_copies = _near_copies(projections[firsts], MAX_NEAR_COPIES)
            if not is_kernel_matrix and (key_columns := _key_columns(numbers, used[firsts])).size:
                rest = _projections(numbers, targets, rng, team, ignored=key_columns)[used[firsts]]
                tied = _near_copies(rest, len(rest))
                near_copies = tied if _are_copies(tied[places[first]], targets.labels[used[first]]) else near_copies
        return cls(used, places, examples, used[first], counts, near_copies)

    def examples_of(self, rows: Indices) -> Indices:
        """The example of each of these rows, which must have weight."""
        return self.examples[rows if self.used[-1] < len(self.used) else np.searchsorted(self.used, rows)]

    def merged(self, targets: Targets) -> Targets:
        """The same problem, with each example's weight on one of its rows, and those rows in the random order.

        A kernel solver's route then depends neither on the order of the rows, nor on repeats in place of weights.
        """
        rows = np.flatnonzero(targets.weights)
        examples, count = self.examples_of(rows), len(targets.labels)
        first = np.full(len(self.rows), count)
        np.minimum.at(first, examples, rows)
        weights, sample_weights = (
            np.asarray(np.bincount(first[examples], each[rows], count), np.float64)
            for each in (targets.weights, targets.sample_weights)
        )
        return replace(targets, weights=weights, sample_weights=sample_weights, order=first[first < count])

    @property
    def place_count(self) -> int:
        return int(self.places.max()) + 1

    @functools.cached_property
    def example_places(self) -> Indices:
        """They rise, since examples are numbered in the random order."""
        places = np.empty(len(self.rows), self.places.dtype)
        places[self.examples] = self.places
        return places

    @functools.cached_property
    def is_common_and_mixed(self) -> np.ndarray:
        """By place. A row of default values often is, since it says little about the class."""
        places, largest = self.example_places, np.zeros(self.place_count)
        np.maximum.at(largest, places, self.counts)
        minority_shares = (np.bincount(places, self.counts) - largest) / self.counts.sum()
        return np.asarray(minority_shares >= max(MIN_MINORITY_ROWS / len(largest), MIN_MINORITY_SHARE))


def _as_numbers(X: MatrixLike) -> Table | None:
    """X as a float matrix, or None if it holds objects or NaN, which only a callable kernel can read."""
    with contextlib.suppress(ValueError, TypeError):
        X = X if getattr(X, "dtype", None) in (np.float32, np.float64) and X.ndim == 2 else as_matrix(X)
        with np.errstate(all="ignore"):
            return X if X.shape[1] and not np.isnan(X[:: max(X.shape[0] // 1000, 1)].sum()) else None
    return None


def _projections(
    X: Table,
    targets: Targets,
    rng: np.random.Generator,
    team: Team,
    *,
    is_kernel_matrix: bool = False,
    ignored: Indices | None = None,
) -> Floats:
    """Two random projections of each row. Columns are scaled to within a factor of 2, so that none hides another."""
    matrix, shares = Matrix(X), targets.counts() / targets.counts().sum()
    design = Design(matrix, team, 1, centre(matrix, shares, team))
    offsets = design.transposed_product(shares[:, None])[0]
    directions = rng.uniform(-1, 1, (2, X.shape[1]))
    with np.errstate(all="ignore"):
        squares = column_squares(design, shares)
        variances = squares - offsets**2
        varied = variances > ROUNDING * squares
        if ignored is not None:
            varied[ignored] = False
        deviations = np.sqrt(variances[varied])
        largest = deviations.max(initial=0)
        directions[:, varied] /= largest * np.exp2(np.round(np.log2(deviations / largest)))
    directions[:, ~varied] = 0
    if not np.isfinite(squares).all():
        raise ValueError("X holds values too large to square; scale the features.")
    if is_kernel_matrix:  # its columns move with its rows, so the order must not depend on their places either
        directions[0] = shares * rng.uniform(-1, 1, len(targets.classes))[targets.labels]
    return Design(matrix, team, 2, design.shift).product(directions)


def _runs(projections: Floats, gap: float) -> tuple[Indices, np.ndarray]:
    """The order by the second projection, and which rows in it differ from the one before by over `gap` mean gaps."""
    order = np.argsort(projections[:, 1])
    ordered, count = projections[order], len(order)
    spread = ordered[(19 * count) // 20, 1] - ordered[count // 20, 1]  # which outliers do not move
    sizes, steps = (np.maximum(*np.abs(each).T) for each in (ordered[1:], np.diff(ordered, axis=0)))
    return order, np.r_[True, steps > np.maximum(gap * spread / count, ROUNDING * sizes)]


def _ranks(projections: Floats) -> Indices:
    """Equal rows are found by both projections, and ranked by the first."""
    order, is_new = _runs(projections, EQUAL_GAP)
    ranks = np.empty(len(order), np.intp)
    ranks[order] = np.argsort(np.argsort(projections[order[is_new], 0]))[np.cumsum(is_new) - 1]
    return ranks


def _near_copies(by_place: Floats, longest_run: int) -> Indices:
    order, is_new = _runs(by_place, NEAR_GAP)
    runs, leaders = np.cumsum(is_new) - 1, np.empty_like(order)
    firsts = np.minimum.reduceat(order, np.flatnonzero(is_new))
    leaders[order] = np.where(np.bincount(runs)[runs] <= longest_run, firsts[runs], order)
    return np.asarray(np.cumsum(leaders == np.arange(len(order)))[leaders] - 1)


def _key_columns(X: Table, rows: Indices) -> Indices:
    """The columns that may be all that tells copies apart. `rows` are distinct, and in random order."""
    sample, none = rows[: KEY_SAMPLE_ENTRIES // X.shape[1]], np.empty(0, np.intp)
    if len(sample) < MIN_KEY_SAMPLE_ROWS:
        return none
    columns = np.sort((X[sample].toarray() if sp.issparse(X) else X[sample]).T)
    is_new = np.c_[np.ones(len(columns), bool), columns[:, 1:] != columns[:, :-1]]
    is_key = is_new.all(axis=1)
    if not 0 < is_key.sum() <= MAX_KEYS:
        return none
    shares = np.diff(np.flatnonzero(np.append(is_new[~is_key], True))) / len(sample)  # of each column's values
    return np.flatnonzero(is_key) if -shares @ np.log(shares) > np.log(MIN_POSSIBLE_ROWS * len(rows)) else none


def _are_copies(originals: Indices, labels: Indices) -> bool:
    """Whether the examples that have one number in `originals` look like copies of one row."""
    count, shares = originals.max() + 1, np.bincount(labels) / len(labels)
    pairs = np.unique(originals + count * labels.astype(np.int64), return_counts=True)[1]
    sizes = np.bincount(originals)
    tied, differing = sizes @ (sizes - 1), sizes @ sizes - pairs @ pairs  # ordered pairs of examples
    is_alike = differing < MAX_RELABELLED_SHARE * (1 - shares @ shares) * tied
    return bool(is_alike and len(labels) <= MAX_MEAN_COPIES * count)


def _confirmed(X: Table, rows: Indices, ranks: Indices) -> Indices:
    """Checks that rows of equal rank are equal, and gives them separate ranks if they are not.

    Projections can miss a difference in a column that also holds a huge outlier.
    """
    firsts = np.unique(ranks, return_index=True)[1][ranks]
    is_mixed = np.zeros(len(ranks), bool)  # by rank
    for block in _blocks(X, np.flatnonzero(firsts != np.arange(len(ranks)))):
        one, other = X[rows[block]], X[rows[firsts[block]]]
        if (one != other).sum():
            differs = np.ravel(abs(one - other).sum(axis=1) > ROUNDING * abs(other).sum(axis=1))
            is_mixed[ranks[block[differs]]] = True
    if not is_mixed.any():
        return ranks
    keys = np.c_[ranks, np.zeros(len(ranks), np.int64)]
    for block in _blocks(X, np.flatnonzero(is_mixed[ranks])):
        part = sp.csr_array(X[rows[block]], dtype=np.float64)
        part.eliminate_zeros()
        entries = np.split(np.c_[part.indices, part.data], part.indptr[1:-1])
        keys[block, 1] = [int.from_bytes(hashlib.blake2b(row.tobytes(), digest_size=7).digest()) for row in entries]
    return np.ravel(np.unique(keys, axis=0, return_inverse=True)[1])


def _blocks(X: Table, places: Indices) -> list[Indices]:
    width = X.nnz / X.shape[0] if sp.issparse(X) else X.shape[1]
    return [block for block in np.array_split(places, 1 + int(len(places) * width) // BLOCK_ENTRIES) if len(block)]
