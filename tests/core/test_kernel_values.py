"""Kernel values and their products, against differences taken in long double."""

import numpy as np
import pytest
import scipy.sparse as sp

from closs import _core
from closs._inputs.matrices import as_matrix
from closs._kernels.blocks import KernelSpec

pytestmark = pytest.mark.usefixtures("one_blas_thread")

STORAGES = {"dense": np.asarray, "F": np.asfortranarray, "csr": lambda X: as_matrix(sp.csr_array(X))}


def reference(kernel, gamma, A, B):
    A, B = A.astype(np.longdouble), B.astype(np.longdouble)
    if kernel in ("linear", "poly"):
        return (A @ B.T if kernel == "linear" else (gamma * A @ B.T + 0.5) ** 3).astype(float)
    with np.errstate(over="ignore"):
        distances = np.array([(np.abs(row - B) ** (2 if kernel == "rbf" else 1)).sum(axis=1) for row in A])
    return np.exp(-gamma * distances).astype(float)


def blocks_of(kernel, gamma, X, threads=2):
    return KernelSpec(kernel, gamma, 3, 0.5).between(X, X, _core.Team(threads))


def spoilt(how, X):
    X = X.copy()
    if how == "one fill value":
        X[0, 0] = 4294967295
    elif how == "fill values":  # rows that share one are close to each other, and far from the centre
        X[::5, 0], X[1::9, 1], X[2::31, 2] = 1e12, -9.97e36, 1.7e308
    elif how == "offset":
        X[:, 1] += 1.7e9
    elif how == "offset with gaps":
        X[np.arange(len(X)) % 7 > 0, 1] += 1.7e9
    elif how == "two clusters":
        X[::2] += 1e4
    elif how == "narrow":
        X[:, :2] *= 40
        X[1::2] = X[::2] + 0.1
    return X


@pytest.mark.parametrize(
    "how", ["one fill value", "fill values", "offset", "offset with gaps", "two clusters", "narrow"]
)
@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize("storage", ["dense", "csr"])
@pytest.mark.parametrize("p", [4, 100])
def test_values_keep_their_digits(how, kernel, storage, p):
    rng, rows = np.random.default_rng(0), np.arange(130)
    X = spoilt(how, rng.normal(size=(130, p)) * (rng.random((130, p)) < 0.4))
    K, blocks = reference(kernel, 1 / p, X, X), blocks_of(kernel, 1 / p, STORAGES[storage](X))
    for dtype, tolerance in [(np.float64, 3e-13), (np.float32, 1e-4)]:
        for columns in (rows, rows.copy()):
            out = np.empty(K.shape, dtype)
            blocks.fill(rows, columns, out)
            np.testing.assert_allclose(out, K, atol=tolerance, rtol=0)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian"])
@pytest.mark.parametrize("storage", ["F", "csr"])
@pytest.mark.parametrize(("n", "p", "m"), [(1, 1, 1), (53, 3, 2), (500, 9, 26), (400, 97, 100)])
def test_products_with_sparse_coefficients(kernel, storage, n, p, m):
    rng, rows = np.random.default_rng(n), np.arange(n)
    X = rng.normal(size=(n, p)) * (rng.random((n, p)) < 0.5)
    K, some = reference(kernel, 1 / p, X, X), rng.permutation(n)[: n // 3 + 1]
    one, three = (blocks_of(kernel, 1 / p, STORAGES[storage](X), threads) for threads in (1, 3))
    for density, size, order in [(0.1, 1e-60, "C"), (0.4, 1e60, "F"), (1, 1, "F"), (1, 1, "C")]:
        coefficients = np.asarray(size * rng.normal(size=(n, m)) * (rng.random((n, m)) < density), order=order)
        for columns in (rows, some):  # the first is symmetric
            for single, tolerance in [(False, 1e-14), (True, 1e-6)]:
                scores, again = np.zeros((2, m, len(columns)))
                one.add_scores(rows, coefficients, columns, scores, single)
                three.add_scores(rows, coefficients, columns, again, single)
                np.testing.assert_array_equal(scores, again)
                error = tolerance * size * np.abs(K).max() * np.sqrt(n) * 3
                np.testing.assert_allclose(scores, coefficients.T @ K[:, columns], atol=error, rtol=0)


@pytest.mark.parametrize(("dtype", "largest", "ulps"), [(np.float64, 700, 3), (np.float32, 49, 3)])
def test_the_exponential_is_good_to_the_rounding_of_its_argument(dtype, largest, ulps):
    distances = np.r_[0, np.geomspace(1e-9, largest, 4000), 800, 1e30]
    matrix, out = _core.Matrix(distances[:, None]), np.empty((1, len(distances)), dtype)
    function = _core.Kernel("laplacian", 1, 0, 0, np.zeros(1))
    function.values(_core.Team(1), matrix, np.arange(1), matrix, np.arange(out.size), out, None, dtype is np.float32)
    expected = np.exp(-distances)
    assert (np.abs(out[0] - expected) <= ulps * np.finfo(dtype).eps * (1 + distances) * expected).all()


def test_the_extension_checks_every_shape_and_index():
    matrix, team, rows = _core.Matrix(np.ones((5, 2))), _core.Team(1), np.arange(5)
    function, out = _core.Kernel("rbf", 1, 0, 0, np.zeros(2)), np.zeros((5, 5))
    for left, right, into, slots in [
        (rows + 1, rows, out, None),
        (rows, rows - 1, out, None),
        (rows, rows, out[:4], None),
        (rows, rows, out[:, :4], None),
        (rows, rows, out.T, None),
        (rows, rows, out.astype(np.int8), None),
        (rows, rows, np.broadcast_to(out, (5, 5)), None),
        (rows, rows, out, rows + 1),
        (rows, rows, out, rows[:4]),
    ]:
        with pytest.raises(ValueError, match=r"row|array"):
            function.values(team, matrix, left, matrix, right, into, slots)
    for coefficients, scores in [((4, 3), (3, 5)), ((5, 3), (2, 5)), ((5, 3), (3, 4))]:
        with pytest.raises(ValueError, match="shape"):
            function.add_scores(team, matrix, rows, np.ones(coefficients), matrix, rows, np.zeros(scores))
    with pytest.raises(ValueError, match="width"):
        function.values(team, matrix, rows, _core.Matrix(np.ones((5, 3))), rows, out)
