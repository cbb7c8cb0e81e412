"""Rows on their way between workers. They are ordered by a hash of their values, so equal rows meet wherever they were,
and a sample does not depend on how the rows were partitioned."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from pandas.util import hash_array

from ..._inputs.matrices import as_matrix
from ..._types import Floats, Indices, Table

KEY_RANGE = 2**64
BLOCK_ENTRIES = 2**18  # hashed at once
MIN_OF_A_CLASS = 50  # examples that a sample keeps of each class, if it has so many

Keys = NDArray[np.uint64]


def row_keys(X: Table, seed: int) -> Keys:
    """A uniform random number for each row, which depends only on its values and the seed."""
    factors = np.random.default_rng(seed).integers(KEY_RANGE, size=X.shape[1], dtype=np.uint64) | np.uint64(1)

    def hashed(values: Floats) -> Keys:
        values = np.add(values, 0.0, dtype=np.float64)  # -0 becomes 0
        return np.asarray(hash_array(values.ravel()).reshape(values.shape) * (values != 0))

    def of_block(block: Table) -> Keys:
        if not sp.issparse(block):
            return hashed(block) @ factors
        sums = np.cumsum(np.concatenate([np.zeros(1, np.uint64), hashed(block.data) * factors[block.indices]]))
        return np.diff(sums[block.indptr])

    step = max(BLOCK_ENTRIES * X.shape[0] // max(X.size, 1), 1)
    sums = np.concatenate([of_block(X[first : first + step]) for first in range(0, X.shape[0], step)])
    return np.asarray(hash_array(sums + factors[0]))


@dataclass(frozen=True, eq=False)
class Examples:
    """An example is a distinct pair of a row's values and its label."""

    X: Table
    keys: Keys
    labels: Indices  # among the active classes
    counts: Floats  # the total sample weight
    rows: Indices  # the place of one of its rows among all the cluster's
    ranks: Floats  # in a cell; see `Members`

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        matrices = [part.X for part in parts]
        X = as_matrix(sp.vstack(matrices) if sp.issparse(matrices[0]) else np.concatenate(matrices))
        columns = zip(*(list(vars(part).values())[1:] for part in parts), strict=True)
        return cls(X, *map(np.concatenate, columns))

    def take(self, places: Any) -> Self:
        return type(self)(*(column[places] for column in vars(self).values()))

    def merged(self, size: int | None = None) -> Self:
        """With equal rows as one, by rising key. Given `size`, only the first so many, and a few of each class."""
        order = np.lexsort((self.labels, self.keys))
        keys, labels = self.keys[order], self.labels[order]
        is_new = np.r_[True, (keys[1:] != keys[:-1]) | (labels[1:] != labels[:-1])][: len(keys)]
        counts, labels = np.bincount(np.cumsum(is_new) - 1, self.counts[order]), labels[is_new]
        kept = np.arange(len(labels)) < (size or len(labels))
        for label in np.unique(labels[~kept]):
            kept[np.flatnonzero(labels == label)[:MIN_OF_A_CLASS]] = True
        return replace(self.take(order[is_new][kept]), counts=counts[kept].astype(np.float64))

    def population(self, size: int) -> float:
        """About how many examples this sample of `size` was drawn from (Bar-Yossef et al. 2002)."""
        return (
            len(self.keys) if len(self.keys) < size else max((size - 1) * KEY_RANGE / float(self.keys[size - 1]), size)
        )
