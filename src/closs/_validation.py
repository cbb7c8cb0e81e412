"""Checks and conversions of what callers pass. Nothing here changes the caller's data."""

import math
import numbers
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import assert_all_finite, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from . import _core
from ._types import Floats, Indices, MatrixLike, Table


@dataclass(frozen=True)
class Rule:
    """What a parameter may be."""

    text: str
    holds: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(f"{self.text} or {other.text}", lambda value: self.holds(value) or other.holds(value))


def _is_real(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def whole(least: int) -> Rule:
    return Rule(f"an integer >= {least}", lambda v: isinstance(v, numbers.Integral) and _is_real(v) and int(v) >= least)


def one_of(options: Collection[str]) -> Rule:
    return Rule("one of " + ", ".join(map(repr, options)), lambda value: isinstance(value, str) and value in options)


def instance(text: str, *types: type) -> Rule:
    return Rule(text, lambda value: isinstance(value, types))


NONE = Rule("None", lambda value: value is None)
REAL = Rule("a finite number", _is_real)
POSITIVE = Rule("a finite number > 0", lambda value: _is_real(value) and value > 0)
NON_NEGATIVE = Rule("a finite number >= 0", lambda value: _is_real(value) and value >= 0)
FLAG = instance("True or False", bool, np.bool_)
LOSS = one_of(_core.LOSSES)
COMMON_RULES = {
    "margin": NON_NEGATIVE,
    "n_threads": NONE | whole(1),
    "random_state": NONE | whole(0) | instance("a RandomState", np.random.RandomState),
    "verbose": whole(0) | FLAG,
}


def check_parameters(owner: str, values: Mapping[str, Any], rules: Mapping[str, Rule]) -> None:
    for name, rule in rules.items():
        if not rule.holds(values[name]):
            raise ValueError(f"The {name!r} parameter of {owner} must be {rule.text}. Got {values[name]!r} instead.")


def draw_seed(random_state: Any) -> int:
    if isinstance(random_state, numbers.Integral):
        return int(random_state) % 2**32
    return int((np.random if random_state is None else random_state).randint(2**31))


_FORMAT: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32], "ensure_all_finite": False}


def check_matrix(estimator: Any, X: MatrixLike, *, reset: bool) -> Table:
    """Float rows that the core can read. Whether they are finite shows in the core's first pass, at no extra cost."""
    return _readable(validate_data(estimator, X, reset=reset, **_FORMAT))


def as_matrix(X: MatrixLike) -> Table:
    return _readable(check_array(X, input_name="X", **_FORMAT))


def _readable(X: Table) -> Table:
    if not sp.issparse(X):
        return X if X.flags.aligned else X.copy()
    # A new object on the same arrays, since SciPy caches its checks on the object, and repairs in place.
    view = sp.csr_array(X.shape, dtype=X.dtype)
    index = np.result_type(X.indices, X.indptr, np.int32)
    view.data = np.require(X.data, requirements=["C", "A"])
    view.indices, view.indptr = (np.require(part, index, ["C", "A"]) for part in (X.indices, X.indptr))
    starts, columns = view.indptr, view.indices[: view.indptr[-1]]
    whole_rows = len(starts) == X.shape[0] + 1 and starts[0] == 0 and np.diff(starts).min() >= 0
    if not whole_rows or starts[-1] > min(len(view.data), len(view.indices)):
        raise ValueError("X is a corrupt sparse matrix: its indptr does not match its rows and entries.")
    if len(columns) and not 0 <= columns.min() <= columns.max() < X.shape[1]:
        raise ValueError("X is a corrupt sparse matrix: it has column indices outside its shape.")
    if not view.has_canonical_format:
        view = view.copy()
        view.sum_duplicates()
    return view


def explain_non_finite(X: Table, owner: str) -> None:
    """Raises scikit-learn's own error if X holds NaN or infinity."""
    with np.errstate(all="ignore"):
        assert_all_finite(X, input_name="X", estimator_name=owner)


@dataclass(frozen=True)
class Targets:
    """Classes and weights. Classes without weight are left out of the solve."""

    classes: np.ndarray[Any, Any]
    active: np.ndarray[Any, Any]  # by class, whether it has weight
    labels: Indices  # among the active classes; 0 for the rows of the others
    weights: Floats  # sample weight times class weight
    sample_weights: Floats

    def counts(self) -> Floats:
        """How many times each row occurs, in effect."""
        return self.sample_weights * (self.weights > 0)


def check_labels(y: Any, owner: str) -> np.ndarray[Any, Any]:
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
    if sp.issparse(y):
        raise ValueError("y must be a dense vector of class labels, not a sparse matrix.")
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "iubU"):  # these need no look
        if hasattr(y, "isna") and np.any(y.isna()):
            raise ValueError("Input y contains NaN or missing labels.")
        y = column_or_1d(np.asarray(y), warn=True)
        try:
            assert_all_finite(y, input_name="y")
            check_classification_targets(y)
        except TypeError as error:
            raise ValueError(f"y mixes labels of different types, or has missing ones: {error}") from error
    return y


def check_class_indices(y: Any, rows: int, classes: int) -> Indices:
    y = np.asarray(y)
    if y.shape != (rows,):
        raise ValueError(f"y must hold one class index for each of the {rows} rows, not shape {y.shape}.")
    if y.dtype.kind not in "iubf" or not ((y >= 0) & (y < classes) & (y == np.floor(y * 1.0))).all():
        raise ValueError(f"y must hold whole class indices from 0 to {classes - 1}.")
    return y.astype(np.int32)


def encode(y: np.ndarray[Any, Any]) -> tuple[np.ndarray[Any, Any], Indices]:
    """The sorted classes, and each row's index among them."""
    if y.dtype.kind in "iu" and len(y) and y.min() >= 0 and y.max() < 2**16:  # counting beats sorting
        present = np.bincount(y.astype(np.intp, copy=False)) > 0
        return np.flatnonzero(present).astype(y.dtype), (np.cumsum(present, dtype=np.int32) - 1)[y]
    classes = np.unique(y)
    return classes, np.searchsorted(classes, y).astype(np.int32)


def check_weights(sample_weight: Any, count: int) -> Floats:
    if sample_weight is None or isinstance(sample_weight, numbers.Real):
        weights = np.full(count, 1.0 if sample_weight is None else float(sample_weight))
    else:
        weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.shape != (count,):
        raise ValueError(f"sample_weight must have one entry for each of the {count} rows, not shape {weights.shape}.")
    if not np.isfinite(weights).all():
        raise ValueError("sample_weight contains NaN or infinity.")
    if (weights < 0).any():
        raise ValueError("sample_weight contains negative values.")
    return weights


def class_factors(classes: np.ndarray[Any, Any], totals: np.ndarray[Any, Any], class_weight: Any) -> Floats:
    """Each class's weight, given its total sample weight. It is 0 for the classes that are left out."""
    factors = (totals > 0).astype(np.float64)
    if not factors.any():
        raise ValueError("sample_weight is all zero, so no class is left to fit.")
    if isinstance(class_weight, str):
        factors[totals > 0] = totals.sum() / (factors.sum() * totals[totals > 0])
    elif class_weight is not None:
        names = classes.tolist()
        if not all(NON_NEGATIVE.holds(value) for value in class_weight.values()):
            raise ValueError(f"class_weight must hold finite numbers >= 0. Got {class_weight!r}.")
        # A fold may lack a class, so unknown keys are a mistake only if some class is left without one.
        unknown = [key for key in class_weight if key not in names]
        if unknown and any(name not in class_weight for name in names):
            raise ValueError(f"class_weight names the classes {unknown}, which are not in y.")
        factors *= [class_weight.get(name, 1.0) for name in names]
    if np.count_nonzero(factors) < 2:
        which = "" if len(classes) < 2 else " with non-zero sample_weight and class_weight"
        count = "one class" if factors.any() else "no class"
        raise ValueError(f"At least two classes are needed, but y has {count}{which}.")
    return factors


def weigh(classes: np.ndarray[Any, Any], codes: Indices, sample_weights: Floats, factors: Floats) -> Targets:
    active = factors > 0
    labels = codes if active.all() else np.where(active, np.cumsum(active) - 1, 0)[codes]
    weights = sample_weights if (factors == 1).all() else sample_weights * factors[codes]
    return Targets(classes, active, labels, weights, sample_weights)


def check_targets(X: Table, y: Any, sample_weight: Any, class_weight: Any, owner: str) -> Targets:
    y = check_labels(y, owner)
    if len(y) != X.shape[0]:
        check_consistent_length(X, y)
    classes, codes = encode(y)
    weights = check_weights(sample_weight, len(y))
    factors = class_factors(classes, np.bincount(codes, weights, len(classes)), class_weight)
    return weigh(classes, codes, weights, factors)
