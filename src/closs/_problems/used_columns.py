"""Sparse rows without their empty columns, of which hashed features are mostly made."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from .._inputs.matrices import RowView, is_sparse, row_spans
from .._solvers.result import Point, Result
from .._solvers.stopping import StoppingRule
from .._types import Indices, Table
from .linear import LinearProblem
from .problem import Problem

COEFFICIENT_COPIES = 4  # the fewest that a solver holds


def used_columns(X: Table, classes: int) -> Indices | None:
    """The columns that store an entry, if dropping the others saves more memory than a copy of the indices takes."""
    if not is_sparse(X):
        return None
    source, starts, ends = row_spans(X)
    stored = int(ends.sum(dtype=np.int64) - starts.sum(dtype=np.int64))
    most_used = X.shape[1] - stored * source.indices.itemsize / (8 * COEFFICIENT_COPIES * classes)
    if not most_used > 0 < stored:
        return None
    is_used = np.zeros(X.shape[1], bool)
    for block in X.blocks() if isinstance(X, RowView) else [X]:
        is_used[block.indices[: block.indptr[-1]]] = True
    return np.flatnonzero(is_used) if np.count_nonzero(is_used) < most_used else None


def with_columns(X: Table, used: Indices) -> Table:
    """X[:, used], on the same values. No other column may store an entry."""
    if isinstance(X, RowView):  # rows outside the view may come out wrong, but nothing reads them
        return RowView(with_columns(X.X, used), X.rows)
    places, stored = np.zeros(X.shape[1], X.indices.dtype), X.indptr[-1]
    places[used] = np.arange(len(used))
    narrow = sp.csr_array((X.shape[0], len(used)), dtype=X.dtype)
    narrow.data, narrow.indices, narrow.indptr = X.data[:stored], places[X.indices[:stored]], X.indptr
    return narrow


class UsedColumnsProblem:
    """`linear` is posed on the columns `used` of `count`. The others' coefficients are 0 under any penalty."""

    def __init__(self, linear: LinearProblem, used: Indices, count: int) -> None:
        self.linear, self.settings = linear, linear.settings
        self.count = count + self.settings.intercept
        self.used = np.append(used, count) if self.settings.intercept else used

    def solve(self, C: float, temperature: float, start: Point | None, rule: StoppingRule) -> Result:
        start = start and replace(start, coefficients=start.coefficients.T[self.used].T)
        result = self.linear.solve(C, temperature, start, rule)
        by_column = np.zeros((self.count, self.settings.classes))
        by_column[self.used] = result.point.coefficients.T
        return replace(result, point=replace(result.point, coefficients=by_column.T))


def on_used_columns(problem: Problem) -> Problem:
    """The problem that is really solved."""
    return problem.linear if isinstance(problem, UsedColumnsProblem) else problem
