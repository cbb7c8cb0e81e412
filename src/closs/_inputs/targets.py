"""Checks and conversions of labels and weights. Nothing here changes the caller's data."""

import math
import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import assert_all_finite, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from .._types import Floats, Indices, Table
from .matrices import refuse_masked

BLOCK_LABELS = 2**16  # the labels handled in one call, during which Ctrl-C has to wait


@dataclass(frozen=True)
class Targets:
    """Classes and weights. Classes without weight are left out of the solve."""

    classes: np.ndarray[Any, Any]
    active: np.ndarray[Any, Any]  # by class, whether it has weight
    labels: Indices  # among the active classes; 0 for the rows of the others
    weights: Floats  # sample weight times class weight
    sample_weights: Floats
    order: Indices | None = None  # the rows that have weight, in the order in which a kernel solver should take them
    is_sample: bool = False  # whether some rows have lost their weight for lack of time

    def counts(self) -> Floats:
        """Each row's sample weight, or 0 if its class has no weight."""
        return self.sample_weights * (self.weights > 0)

    def class_totals(self) -> Floats:
        """The total weight of each active class."""
        return np.asarray(np.bincount(self.labels, self.weights, int(self.active.sum())), np.float64)

    def among(self, classes: np.ndarray[Any, Any]) -> "Targets":
        """Adds the classes that these rows lack, with no weight, so that a fold's model scores them all.

        Nothing is added if the rows have a class that is not in `classes`, as a resampler can bring about.
        """
        if not set(self.classes) < set(classes):
            return self
        return replace(self, classes=classes, active=np.isin(classes, self.classes[self.active]))


def check_labels(y: Any, owner: str) -> np.ndarray[Any, Any]:
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
    if sp.issparse(y):
        raise ValueError("y must be a dense vector of class labels, not a sparse matrix.")
    refuse_masked(y, "y")
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "iubU"):  # such arrays are always valid
        if hasattr(y, "isna") and np.any(y.isna()):
            raise ValueError("Input y contains NaN or missing labels.")
        y = column_or_1d(np.asarray(y), warn=True)
        try:
            if y.dtype.kind == "U" or (y.dtype == object and all(isinstance(label, str) for label in _label_set(y))):
                return y
            assert_all_finite(y, input_name="y")
            if y.dtype == object:
                _explain_objects(_label_set(y))
            check_classification_targets(y)
        except TypeError as error:
            raise ValueError(f"y mixes labels of different types, or has missing ones: {error}") from error
    return y


def _explain_objects(labels: set[Any]) -> None:
    """scikit-learn refuses all objects but strings, and guesses that y is a regression target."""
    if None in labels:
        raise ValueError("Input y contains missing labels.")
    if all(isinstance(label, numbers.Integral | np.bool_) for label in labels):
        raise ValueError("Unknown label type: y holds integers or booleans as objects. Use y.astype(int).")


def _blocks(y: np.ndarray[Any, Any]) -> list[np.ndarray[Any, Any]]:
    return np.array_split(y, 1 + len(y) // BLOCK_LABELS)


def _label_set(y: np.ndarray[Any, Any]) -> set[Any]:
    labels: set[Any] = set()
    for block in _blocks(y):
        labels.update(block.tolist())
    return labels


def check_class_indices(y: Any, rows: int, classes: int) -> Indices:
    refuse_masked(y, "y")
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
    # Hashing finds the distinct strings much sooner than sorting does.
    classes = np.array(sorted(_label_set(y)), y.dtype) if y.dtype.kind in "OU" else np.unique(y)
    return classes, np.concatenate([np.searchsorted(classes, block) for block in _blocks(y)], dtype=np.int32)


def check_weights(sample_weight: Any, count: int) -> Floats:
    if sample_weight is None or isinstance(sample_weight, numbers.Real):
        weights = np.full(count, 1.0 if sample_weight is None else float(sample_weight))
    else:
        refuse_masked(sample_weight, "sample_weight")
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
        if not all(
            isinstance(value, numbers.Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf
            for value in class_weight.values()
        ):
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
    if not hasattr(X, "shape") or len(y) != X.shape[0]:
        check_consistent_length(X, y)
    classes, codes = encode(y)
    weights = check_weights(sample_weight, len(y))
    factors = class_factors(classes, np.bincount(codes, weights, len(classes)), class_weight)
    return weigh(classes, codes, weights, factors)
