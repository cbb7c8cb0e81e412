"""Checks and conversions of X. Nothing here changes the caller's data."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from .._types import Indices, MatrixLike, Table
from .tables import ColumnError, first_text_column

_FORMAT: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32], "ensure_all_finite": False}
_USE_TABULAR = "closs.TabularMCL takes text, dates and missing values as they are."

MAX_BLOCK_ENTRIES = 2**20  # about how many entries of X are copied or checked at a time


@dataclass(frozen=True, eq=False)
class RowView:
    """The matrix X[rows], which problems and predictions read in place, with the same bits as on a copy.

    X is a float array in any order, or a CSR matrix that is canonical in these rows. `rows` must rise strictly.
    X may itself be a view.
    """

    X: Table
    rows: Indices

    def __post_init__(self) -> None:
        if isinstance(self.X, RowView):
            object.__setattr__(self, "rows", self.X.rows[self.rows])
            object.__setattr__(self, "X", self.X.X)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.X.shape[1]

    def __getitem__(self, rows: Indices | slice) -> Table:
        """A copy of some of the view's rows."""
        return self.X[self.rows[rows]]

    def blocks(self) -> Iterator[Table]:
        """Copies of all the rows, in order and a few megabytes at a time."""
        step = max(MAX_BLOCK_ENTRIES * self.X.shape[0] // max(self.X.size, 1), 1)
        return (self[first : first + step] for first in range(0, len(self.rows), step))

    def take_columns(self, columns: Indices) -> Table:
        """A copy of some columns, given in rising order."""
        if sp.issparse(self.X):
            return sp.vstack([block[:, columns] for block in self.blocks()], format="csr")
        return self.X[np.ix_(self.rows, columns)]


def is_sparse(X: MatrixLike) -> bool:
    """Whether X is a sparse matrix, or a view of one."""
    return bool(sp.issparse(X.X if isinstance(X, RowView) else X))


def row_spans(X: Table) -> tuple[Table, Indices, Indices]:
    """For a CSR matrix or a view of one: the matrix that holds the entries, and where each row starts and ends."""
    if isinstance(X, RowView):
        return X.X, X.X.indptr[X.rows], X.X.indptr[1:][X.rows]
    return X, X.indptr[:-1], X.indptr[1:]


def row_count(X: MatrixLike) -> int:
    return int(X.shape[0] if hasattr(X, "shape") else len(X))


def take_rows(X: MatrixLike, rows: Indices) -> MatrixLike:
    """Some rows of an array, a frame or a sequence, in the same kind of container."""
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    return X[rows] if hasattr(X, "shape") else [X[row] for row in rows.tolist()]


def check_matrix(estimator: Any, X: MatrixLike, *, reset: bool, owner: str | None = None) -> Table:
    """Float rows that the core can read. Whether an array is finite shows in the core's first pass, at no extra cost.

    Errors name `owner`, if `estimator` only stands in for it.
    """
    options = _FORMAT | {"estimator": owner or estimator}
    try:
        rows = _converted(X, lambda data: validate_named(estimator, data, reset=reset, **options))
    except (ValueError, TypeError) as error:
        if advice := _advice_on_one_column(X):
            raise ColumnError(advice) from None
        label = None if "feature names" in str(error) else first_text_column(X)
        if label is None:
            raise
        raise ColumnError(f"Column {label} of X does not hold numbers: {error}. {_USE_TABULAR}") from None
    if hasattr(X, "columns") and hasattr(estimator, "feature_names_in_"):  # while the names are at hand
        explain_non_finite(rows, estimator.feature_names_in_)
    return rows


def _advice_on_one_column(X: MatrixLike) -> str | None:
    """For a list or a Series of raw texts, or a Series of vectors."""
    is_column = isinstance(X, list | tuple) or (len(getattr(X, "shape", ())) == 1 and not sp.issparse(X))
    first = next(iter(X), None) if is_column else None
    if isinstance(first, str):
        return "X is one column of texts, not a matrix of numbers. Embed them, or use a TfidfVectorizer first."
    if isinstance(first, list | np.ndarray) and hasattr(X, "shape"):
        return "X is one column of vectors, not a matrix of numbers. Pass np.stack(X)."
    return None


def validate_named(estimator: Any, /, X: MatrixLike, *, reset: bool, **options: Any) -> MatrixLike:
    """scikit-learn's `validate_data`, which before its version 1.9 cannot see the column names of polars 2."""
    names: Any = None if hasattr(X, "iloc") else getattr(X, "column_names", None) or getattr(X, "columns", None)
    has_names = isinstance(names, list) and all(isinstance(name, str) for name in names)  # of pyarrow or polars
    if not has_names or not (reset or hasattr(estimator, "feature_names_in_")):
        return validate_data(estimator, X, reset=reset, **options)
    if reset:
        X = validate_data(estimator, X, **options)
        estimator.feature_names_in_ = np.array(names, object)
        return X
    if names != (fitted := estimator.feature_names_in_.tolist()):
        place, (ours, theirs) = next(
            (place, pair) for place, pair in enumerate(itertools.zip_longest(fitted, names)) if pair[0] != pair[1]
        )
        raise ValueError(
            "The feature names should match those that were passed during fit, in the same order. "
            f"Column {place} was {ours!r} in the fit, but is {theirs!r} in X."
        )
    return X if options.get("skip_check_array") else check_array(X, input_name="X", **options)


def refuse_masked(values: Any, name: str) -> None:
    """NumPy and scikit-learn drop a mask, and would read the values under it."""
    parts = values if isinstance(values, list | tuple) and values and np.ma.isMaskedArray(values[0]) else [values]
    if any(np.ma.isMaskedArray(part) and np.ma.is_masked(part) for part in parts):
        raise ValueError(f"{name} is a masked array with masked entries. Fill them in, or drop their rows.")


def as_matrix(X: MatrixLike) -> Table:
    return _converted(X, lambda data: check_array(data, input_name="X", **_FORMAT))


def _converted(X: MatrixLike, validate: Callable[[MatrixLike], Table]) -> Table:
    if sp.issparse(X):
        check_sparse(X)
        return validate(_canonical_csr(X))
    refuse_masked(X, "X")
    X = validate(X)
    if sp.issparse(X):  # it was a frame of sparse columns
        return _canonical_csr(X)
    return X if X.flags.aligned else X.copy()


def _canonical_csr(X: Table) -> Table:
    """A new object, on the same arrays where it can be: SciPy caches its checks on the object, and repairs in place."""
    X = X.tocsr()
    view = sp.csr_array(X.shape, dtype=X.dtype)
    index = np.int32 if np.can_cast(np.result_type(X.indices, X.indptr), np.int32) else np.int64
    view.data = np.require(X.data, requirements=["C", "A"])
    view.indices, view.indptr = (np.require(part, index, ["C", "A"]) for part in (X.indices, X.indptr))
    if not view.has_canonical_format:
        view = view.copy()
        view.sum_duplicates()
    return view


def check_sparse(X: MatrixLike) -> None:
    """Refuses a sparse matrix whose arrays contradict its shape, and passes anything that is not sparse.

    SciPy's compiled code trusts those arrays, so call this before converting, slicing or multiplying a caller's X.
    """
    if not sp.issparse(X):
        return
    if X.ndim != 2:
        raise ValueError(f"Expected 2D input, but X is a sparse array of shape {X.shape}. Reshape it.")
    if X.format in ("csr", "csc", "bsr"):
        _check_compressed(X)
    elif X.format == "coo":
        _require(X.data.shape == X.row.shape == X.col.shape == (X.data.size,), "its indices do not match its entries")
        _check_indices(X.row, X.shape[0], "row")
        _check_indices(X.col, X.shape[1], "column")
    elif X.format == "lil":
        same_lengths = list(map(len, X.rows)) == list(map(len, X.data))
        _require(same_lengths and len(X.rows) == X.shape[0], "its indices do not match its rows and entries")
        _check_indices(np.fromiter(itertools.chain.from_iterable(X.rows), np.int64), X.shape[1], "column")
    elif X.format == "dia":
        _require(X.data.ndim == 2 and X.offsets.shape == X.data.shape[:1], "its offsets do not match its diagonals")


def _check_compressed(X: Table) -> None:
    _require(X.data.ndim == (3 if X.format == "bsr" else 1) and X.indices.ndim == 1, "its arrays have the wrong shape")
    lines, width = X.shape[::-1] if X.format == "csc" else X.shape
    if X.format == "bsr":
        _require(0 not in X.blocksize and not np.remainder(X.shape, X.blocksize).any(), "its blocks do not tile it")
        lines, width = np.floor_divide(X.shape, X.blocksize)
    starts = X.indptr
    _require(
        starts.dtype.kind in "iu"
        and starts.shape == (lines + 1,)
        and starts[0] == 0
        and starts[-1] <= min(len(X.data), len(X.indices))
        and (starts[:-1] <= starts[1:]).all(),
        "its indptr does not match its shape and entries",
    )
    _check_indices(X.indices[: starts[-1]], width, "row" if X.format == "csc" else "column")


def _check_indices(indices: np.ndarray[Any, Any], limit: int, axis: str) -> None:
    _require(indices.dtype.kind in "iu", f"its {axis} indices are not integers")
    inside = len(indices) == 0 or (indices.min() >= 0 and indices.max() < limit)
    _require(inside, f"it has {axis} indices outside its shape")


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise ValueError(f"X is a corrupt sparse matrix: {fault}.")


def explain_non_finite(X: Table, names: Any = None) -> None:
    """Raises an error that names a column, if X holds NaN or infinity."""
    values = X if isinstance(X, np.ndarray) else X.data
    with np.errstate(all="ignore"):
        if np.isfinite(values.sum()):
            return
    step = max(MAX_BLOCK_ENTRIES * len(values) // values.size, 1)
    for first in range(0, len(values), step):
        for row, *others in np.argwhere(~np.isfinite(values[first : first + step]))[:1]:
            place = int(others[0] if others else X.indices[first + row])
            fault = "NaN" if np.isnan(values[first + row, *others]) else "infinity or a value too large for its type"
            label = place if names is None else repr(names[place])
            raise ValueError(f"Input X contains {fault}, in column {label}. {_USE_TABULAR}")
