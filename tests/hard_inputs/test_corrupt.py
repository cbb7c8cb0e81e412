"""Arrays that contradict each other. Unchecked, most of these would be read or written out of bounds."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics.pairwise import linear_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from closs import (
    GentleBoostC,
    KernelMCL,
    KernelMCLCV,
    LinearMCL,
    LinearMCLCV,
    PathSearchCV,
    plot,
    regularization_path,
    temperature_path,
)
from closs._core import Team
from closs._problems.cluster.worker import Partition
from support import assert_same_scores, blobs

X, y = blobs()
X = np.round(4 * X)
FAR = 2**30


def with_entry(form, part, place, value, dtype=float):
    def build():
        matrix = form(X.astype(dtype))
        getattr(matrix, part)[place] = value
        return matrix

    return build


def with_part(form, part, change):
    def build():
        matrix = form(X)
        setattr(matrix, part, change(getattr(matrix, part)))
        return matrix

    return build


def blocked(values):
    return sp.bsr_array(values, blocksize=(2, 2))


CORRUPT = {
    "CSR column": with_entry(sp.csr_array, "indices", 5, 4),
    "CSR negative column": with_entry(sp.csr_matrix, "indices", 5, -1),
    "integer CSR indptr": with_entry(sp.csr_array, "indptr", 3, FAR, int),
    "integer CSR end": with_entry(sp.csr_matrix, "indptr", -1, FAR, int),
    "CSR start": with_entry(sp.csr_array, "indptr", 0, -FAR),
    "CSR short indptr": with_part(sp.csr_array, "indptr", lambda part: part[:-1]),
    "CSR short data": with_part(sp.csr_array, "data", lambda part: part[:5]),
    "CSR float indices": with_part(sp.csr_array, "indices", lambda part: part + 0.5),
    "CSC row": with_entry(sp.csc_array, "indices", 5, FAR),
    "CSC indptr": with_entry(sp.csc_matrix, "indptr", 2, FAR),
    "COO row": with_entry(sp.coo_array, "row", 5, FAR),
    "COO column": with_entry(sp.coo_matrix, "col", 5, -FAR),
    "COO short data": with_part(sp.coo_array, "data", lambda part: part[:5]),
    "BSR column": with_entry(blocked, "indices", 5, 2),
    "BSR indptr": with_entry(blocked, "indptr", 5, FAR),
    "LIL column": with_entry(sp.lil_array, "rows", 0, [0, 1, 2, FAR]),
    "LIL long data": with_entry(sp.lil_array, "data", 0, [1.0] * 1000),
    "DIA offsets": with_part(sp.dia_array, "offsets", lambda part: part[:2]),
}


@pytest.mark.parametrize("fault", CORRUPT)
def test_corrupt_sparse_matrices(make, fault):
    model, matrix = make().fit(X, y), CORRUPT[fault]()
    for call in (lambda: model.fit(matrix, y), lambda: model.predict(matrix)):
        with pytest.raises(ValueError, match="corrupt sparse"):
            call()


SCALED = make_pipeline(MaxAbsScaler(), LinearMCL())
ENTRY_POINTS = {
    "path": lambda matrix: regularization_path(LinearMCL(), matrix, y, [1, 2]),
    "path of a pipeline": lambda matrix: temperature_path(SCALED, matrix, y, [1, 0]),
    "search": lambda matrix: PathSearchCV(LinearMCL(), {"C": [1, 2]}).fit(matrix, y),
    "search of a pipeline": lambda matrix: PathSearchCV(SCALED, {"linearmcl__C": [1, 2]}).fit(matrix, y),
    "linear CV": lambda matrix: LinearMCLCV().fit(matrix, y),
    "kernel CV": lambda matrix: KernelMCLCV().fit(matrix, y),
    "Nystrom": lambda matrix: KernelMCL(n_components=5).fit(matrix, y),
    "callable kernel": lambda matrix: KernelMCL(kernel=linear_kernel).fit(matrix, y),
    "callable kernel's prediction": lambda matrix: KernelMCL(kernel=linear_kernel).fit(X, y).predict(matrix),
    "staged prediction": lambda matrix: GentleBoostC(1).fit(X, y).staged_predict(matrix),
    "coefficients": lambda matrix: LinearMCL.from_coefficients(matrix, 0, np.arange(30)),
    "plot": lambda matrix: plot.path(regularization_path(SCALED, X, y, [1, 2]), matrix, y),
    "Dask": lambda matrix: Partition(matrix, y, None, Team(1)),
}


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_corrupt_sparse_matrices_elsewhere(entry):
    for build in CORRUPT.values():
        with pytest.raises(ValueError, match="corrupt sparse"):
            ENTRY_POINTS[entry](build())


@pytest.mark.parametrize(
    "build",
    [
        lambda: blocked(X),
        lambda: sp.dia_array(X),
        lambda: sp.dok_array(X),
        lambda: sp.csc_array(X.astype(np.int8)),
        with_part(sp.csr_array, "indices", lambda part: part.astype(np.uint64)),
    ],
)
def test_sound_sparse_matrices_pass(build):
    assert_same_scores(LinearMCL(tol=1e-11).fit(X, y), LinearMCL(tol=1e-11).fit(build(), y), X, build())


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("left_child", FAR), ("left_child", -5), ("left_child", 0), ("right_child", 15), ("right_child", -1),
        ("feature", 4), ("feature", -2), ("node_count", FAR), ("node_count", 0), ("threshold", None),
        ("node_count", None),
    ],
)  # fmt: skip
def test_corrupt_saved_trees(field, value):
    state = GentleBoostC(2).fit(X, y).__getstate__()
    array = state["estimators_"][field]
    state["estimators_"][field] = array[:-1] if value is None else np.r_[value, array[1:]]
    with pytest.raises(ValueError, match="trees are corrupt"):
        GentleBoostC().__setstate__(state)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("coef_", (3, 3)), ("coef_", (3, 5)), ("coef_", (2, 4)), ("coef_", (1, 4)), ("coef_", (0, 4)), ("coef_", (4,)),
        ("intercept_", (2,)), ("intercept_", (30, 3)), ("classes_", (2,)), ("classes_", (4,)),
    ],
)  # fmt: skip
def test_linear_attributes_that_disagree(name, shape, form):
    model = LinearMCL().fit(X, y)
    setattr(model, name, np.ones(shape))
    with pytest.raises(ValueError, match=r"shape|class"):
        model.predict(form(X))
