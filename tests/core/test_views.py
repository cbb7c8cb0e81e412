"""The extension refuses any matrix, shift or table that it could not read safely."""

import gc

import numpy as np
import pytest
import scipy.sparse as sp

from closs._core import Design, Matrix, Team

DENSE = np.arange(1.0, 13).reshape(4, 3)


def csr(index=np.int32, **changes):
    X = sp.csr_array(DENSE)
    X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
    for name, change in changes.items():
        setattr(X, name, change(getattr(X, name)))
    return X


def setting(position, value):
    def change(array):
        array[position] = value
        return array

    return change


def misaligned(array):
    moved = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("indices", setting(11, 3)),
        ("indices", setting(0, -1)),
        ("indices", setting(4, 7)),
        ("indices", setting(4, 0)),
        ("indices", lambda indices: indices[:-1]),
        ("indices", lambda indices: indices.astype(np.int16)),
        ("indices", lambda indices: indices[::-1]),
        ("indices", misaligned),
        ("indptr", setting(0, 1)),
        ("indptr", setting(2, 2)),
        ("indptr", setting(2, 10**6)),
        ("indptr", setting(4, 13)),
        ("indptr", lambda indptr: indptr[:-1]),
        ("indptr", lambda indptr: indptr.astype(np.int32 if indptr.itemsize == 8 else np.int64)),
        ("data", lambda data: data[:-1]),
        ("data", lambda data: np.broadcast_to(1.0, 12)),
        ("data", lambda data: data.astype(int)),
    ],
)
def test_a_corrupt_csr_matrix_is_refused(index, part, change):
    assert Matrix(csr(index)).stored == 12
    with pytest.raises(ValueError, match=r"expected|corrupt"):
        Matrix(csr(index, **{part: change}))


@pytest.mark.parametrize(
    "source",
    [sp.csc_array(np.eye(3)), sp.coo_array(DENSE), DENSE[0], DENSE[None], DENSE.astype(">f8"), misaligned(DENSE)],
)
def test_other_things_are_not_matrices(source):
    with pytest.raises(ValueError, match="expected"):
        Matrix(source)


def test_a_view_keeps_the_arrays_that_it_reads():
    X = csr()
    design = Design(Matrix(X), Team(1), 1)
    X.data, X.indices, X.indptr = np.zeros(12), X.indices * 0, X.indptr * 0
    gc.collect()
    np.testing.assert_array_equal(design.product(np.ones((1, 3)))[:, 0], DENSE.sum(axis=1))


@pytest.mark.parametrize("X", [DENSE, csr()])
def test_a_design_checks_its_operands(X):
    matrix, team = Matrix(X), Team(1)
    design = Design(matrix, team, 2)
    for wrong in [
        lambda: Design(matrix, team, 0),
        lambda: Design(matrix, team, 2, np.zeros(2)),
        lambda: Design(matrix, team, 2, np.zeros((3, 0))),
        lambda: design.product(np.ones((2, 2))),
        lambda: design.transposed_product(np.ones((3, 2))),
        lambda: design.transposed_product(np.ones((4, 2), np.float32)),
        lambda: design.transposed_product(misaligned(np.ones((4, 2)))),
    ]:
        with pytest.raises(ValueError, match="expected"):
            wrong()
    np.testing.assert_array_equal(design.product(misaligned(DENSE[:2])), DENSE @ DENSE[:2].T)
