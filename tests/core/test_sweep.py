"""Work that is divided in another way when there are many threads: passes over the rows, and dual ascent."""

import numpy as np
import pytest
import scipy.sparse as sp

from closs import LinearMCL
from closs._core import Design, Matrix, Team

pytestmark = pytest.mark.usefixtures("one_blas_thread")

STORAGES = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "reversed float32": lambda X: X[:, ::-1].astype(np.float32)[:, ::-1],
    "csr": sp.csr_array,
}


def skewed(n, p, seed=0):
    """Early columns hold most of the entries, as in text, and some rows hold none."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)).astype(np.float32).astype(float) * (rng.random((n, p)) < 8 / (8 + np.arange(p)))
    X[::50] = 0
    return X


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize(("p", "m", "constant"), [(192, 3, 1), (192, 7, 0), (287, 1, 2), (301, 100, 1)])
def test_sums_by_columns_are_right_and_have_the_same_bits(storage, p, m, constant):
    X, factors = skewed(1800, p), np.random.default_rng(1).normal(size=(1800, m))
    factors[::3] = 0
    shift = np.zeros(p) if storage == "csr" else np.linspace(-1, 1, p)
    full = np.column_stack([X - shift, np.full(len(X), constant)])[:, : p + bool(constant)]
    matrix = Matrix(STORAGES[storage](X))
    first, *others = (Design(matrix, Team(n), m, shift, constant).transposed_product(factors) for n in (1, 4, 37))
    np.testing.assert_allclose(first, factors.T @ full, atol=1e-10)
    for sums in others:
        np.testing.assert_array_equal(sums, first)


def test_a_pass_too_long_for_one_log():
    n, m = 60_000, 200  # the log's bound is about 150 MB
    X = sp.csr_array((np.ones(n), np.arange(n) * 7 % 9000, np.arange(n + 1)), shape=(n, 9000))
    factors = np.lib.stride_tricks.sliding_window_view(np.random.default_rng(0).normal(size=n + m - 1), m)
    sums = Design(Matrix(X), Team(8), m).transposed_product(factors)
    np.testing.assert_allclose(sums[:5], (X.T @ factors[:, :5]).T, atol=1e-12)
    np.testing.assert_array_equal(sums, Design(Matrix(X), Team(1), m).transposed_product(factors))


@pytest.mark.parametrize("storage", ["C", "csr"])
def test_a_wide_fit_with_many_classes_has_the_same_bits(storage):
    y = np.arange(1200) % 30
    X = STORAGES[storage](skewed(1200, 250) + 3 * np.eye(30, 250, 100)[y])
    first, other = (LinearMCL(1, temperature=0.2, solver="newton-cg", n_threads=n).fit(X, y) for n in (1, 16))
    np.testing.assert_array_equal(other.coef_, first.coef_)


@pytest.mark.parametrize("storage", ["C", "csr"])
@pytest.mark.parametrize(
    ("classes", "scale", "parameters"),
    [
        (130, 0.2, {}),
        (37, 0.2, {"temperature": 0}),
        (10, 1e6, {"C": 1e-14, "loss": "weston_watkins"}),  # rows so long are ascended in float64
    ],
)
def test_threads_that_share_the_slices_of_dual_ascent_change_no_bit(storage, classes, scale, parameters):
    y = np.arange(8200) % classes
    X = skewed(8200, 603 if storage == "csr" else 203)
    X[::500] = 0.3  # more entries than a thread sifts at a time
    X = STORAGES[storage](scale * (X + 3 * np.eye(classes, X.shape[1], 60)[y]))
    first, *others = (LinearMCL(solver="dual", tol=1e-2, n_threads=n, **parameters).fit(X, y) for n in (1, 6, 32))
    for model in others:
        np.testing.assert_array_equal(model.coef_, first.coef_)
        np.testing.assert_array_equal(model.intercept_, first.intercept_)
