"""A view of some rows gives the same bits as a copy of them, and takes none of a copy's memory."""

import time
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics.pairwise import pairwise_kernels

from closs import _core
from closs._core import Design, Matrix, Team
from closs._inputs.matrices import RowView, is_sparse
from closs._inputs.targets import check_targets
from closs._kernels.blocks import KernelSpec, entry_moments
from closs._problems.kernel.exact import ExactProblem
from closs._problems.kernel.nystrom import NystromProblem
from closs._problems.linear import LinearProblem
from closs._problems.prediction import kernel_scores, linear_scores, precomputed_scores
from closs._problems.problem import Settings
from closs._problems.sparsity import SparseProblem
from closs._problems.used_columns import used_columns, with_columns
from closs._problems.wide import WideProblem
from closs._solvers.stopping import StoppingRule
from support import blobs

pytestmark = pytest.mark.usefixtures("one_blas_thread")

STORAGES = {
    "C": np.asarray,
    "F32": lambda X: np.asfortranarray(X, np.float32),
    "csr": lambda X: sp.csr_array(X * (np.abs(X) > 0.7)),
}


def some_rows(count):
    return np.flatnonzero(np.random.default_rng(0).random(count) < 0.6)


def solved(problem, tol=1e-4):
    result = problem.solve(1.0, 0.1, None, StoppingRule(tol, 1000, time.perf_counter()))
    assert result.status == "converged"
    return result


def assert_same_fit(kind, view, y, settings):
    labels, weights = y[view.rows], np.linspace(0.5, 1, len(view.rows))
    ours, theirs = (solved(kind.of(X, labels, weights, settings, Team(2))) for X in (view, view.X[view.rows]))
    np.testing.assert_array_equal(ours.point.coefficients, theirs.point.coefficients)
    assert ours.certificate == theirs.certificate


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("threads", [1, 16])  # many threads make a pass replay its sums by blocks of columns
def test_products(storage, threads):
    X, rows = STORAGES[storage](blobs(3000, 200, 3)[0]), some_rows(3000)
    view, rng = RowView(X, rows), np.random.default_rng(1)
    assert is_sparse(view) == is_sparse(X) == (storage == "csr")
    ours, theirs = (Design(Matrix(source), Team(threads), 5) for source in (view, X[rows]))
    W, factors = rng.normal(size=(5, 200)), rng.normal(size=(len(rows), 5))
    np.testing.assert_allclose(ours.product(W), X[rows] @ W.T, atol=1e-10)
    np.testing.assert_array_equal(ours.product(W), theirs.product(W))
    np.testing.assert_array_equal(ours.transposed_product(factors), theirs.transposed_product(factors))


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("solver", "l1_ratio"), [("dual", 0), ("newton-cg", 0), ("newton-cholesky", 0), ("auto", 1)])
def test_fits(storage, intercept, solver, l1_ratio):
    X, y = blobs(400, 300 if l1_ratio else 30, 3)
    X[:, -1] = 1  # dual ascent treats a constant column as an intercept
    X[:, 10:-1] *= 0.3
    settings = Settings(3, "crammer_singer", 1.0, intercept, solver, 0, l1_ratio=l1_ratio)
    view = RowView(STORAGES[storage](X), some_rows(400))
    assert_same_fit(SparseProblem if l1_ratio else LinearProblem, view, y, settings)


@pytest.mark.parametrize("storage", ["C", "F32"])
def test_a_wide_fit(storage):
    X, y = blobs(60, 200, 3)
    view = RowView(STORAGES[storage](X), some_rows(60))
    assert_same_fit(WideProblem, view, y, Settings(3, "crammer_singer", 1.0, True, "newton-cg", 0))


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("count", [0, 1, 6, 7, 40])
def test_scores(storage, count):
    X, rows = STORAGES[storage](blobs(100, 20, 3)[0]), some_rows(100)[:count]
    W = np.random.default_rng(1).normal(size=(3, 20))
    scores, expected = linear_scores(RowView(X, rows), W, Team(1)), X[rows] @ W.T
    np.testing.assert_allclose(scores, expected, atol=1e-12)
    assert (scores.shape, scores.dtype) == (expected.shape, expected.dtype)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("kernel", ["linear", "rbf", "laplacian", "poly"])
@pytest.mark.parametrize("count", [3, 40])
def test_kernel_scores(storage, kernel, count):
    X, rows = blobs(100, 20, 3)[0], some_rows(100)[:count]
    X[rows[1]] += 1e3  # the values of a far row are computed by another route
    vectors, X = X[:30].copy(), STORAGES[storage](X)
    W, spec = np.random.default_rng(1).normal(size=(3, 30)), KernelSpec(kernel, 0.02, 2, 1)
    K = pairwise_kernels(X.astype(float), vectors, kernel, filter_params=True, gamma=0.02, degree=2, coef0=1)
    for scores in [
        kernel_scores(spec, RowView(X, rows), vectors, W, Team(1)),
        kernel_scores(spec, RowView(X, rows), sp.csr_array(vectors), W, Team(1)),
        precomputed_scores(RowView(K, rows), np.arange(30), W, Team(1)),
    ]:
        np.testing.assert_allclose(scores, K[rows] @ W.T, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", pairwise_kernels])
@pytest.mark.parametrize("components", [None, 15])
def test_kernel_fits(storage, kernel, components):
    (X, y), rows = blobs(200, 20, 3), some_rows(200)
    X, settings = STORAGES[storage](X), Settings(3, "crammer_singer", 1.0, True, "auto", 0)
    weights = np.arange(len(rows)) % 4 / 3

    def fit(X):
        spec = KernelSpec(kernel, 0.05 / entry_moments(X, weights, Team(1))[1], 2, 1)
        blocks = spec.between(X, X, Team(1))
        if components:
            return solved(NystromProblem(blocks, check_targets(X, y[rows], weights, None, ""), settings, 15, None))
        return solved(ExactProblem(blocks, y[rows], weights, settings, 1e8))

    np.testing.assert_array_equal(fit(RowView(X, rows)).point.coefficients, fit(X[rows]).point.coefficients)


def test_a_memory_map_is_read_in_place(tmp_path):
    X, y = blobs(20_000, 200, 3)
    np.save(tmp_path / "X.npy", X)
    view = RowView(np.load(tmp_path / "X.npy", mmap_mode="r"), some_rows(len(y)))
    settings = Settings(3, "crammer_singer", 1.0, True, "newton-cg", 0)

    def peak(X):
        tracemalloc.start()
        try:
            solved(LinearProblem.of(X, y[view.rows], np.ones(len(view.rows)), settings, Team(1)), 0.1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    copy = X[view.rows]
    assert peak(view) < peak(copy) + 0.05 * copy.nbytes  # both have the solver's own arrays


def test_only_the_columns_of_the_chosen_rows_are_used():
    X, rows = sp.csr_array(sp.random(100, 5000, 0.002, random_state=0)), some_rows(100)
    used = used_columns(RowView(X, rows), 3)
    np.testing.assert_array_equal(used, np.unique(X[rows].indices))
    narrow, expected = with_columns(RowView(X, rows), used), X[rows][:, used].toarray()
    np.testing.assert_array_equal(Design(Matrix(narrow), Team(1), len(used)).product(np.eye(len(used))), expected)
    np.testing.assert_array_equal(narrow.take_columns(np.arange(0, len(used), 3)).toarray(), expected[:, ::3])


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("rows", [[1, 1], [2, 1], [-1, 0], [0, 9], [[0, 1]]])
def test_rows_must_rise_within_the_matrix(storage, rows):
    with pytest.raises(ValueError, match="row indices"):
        Matrix(RowView(STORAGES[storage](np.ones((9, 2))), np.array(rows)))


def test_a_corrupt_chosen_row_is_refused():
    X = sp.csr_array(np.ones((3, 3)))
    X.indices[4] = 7
    with pytest.raises(ValueError, match="corrupt"):
        Matrix(RowView(X, np.array([0, 1])))


def test_support_vectors_cannot_be_a_view():
    X = sp.csr_array(np.ones((4, 2)))
    with pytest.raises(ValueError, match="whole stored"):
        _core.few_row_scores(Team(1), "rbf", 1, 0, 1, Matrix(RowView(X, np.array([1, 3]))), np.ones((2, 2)), Matrix(X))


@pytest.mark.parametrize(("storage", "transposed"), [*((storage, False) for storage in STORAGES), ("csr", True)])
def test_scores_from_sparse_coefficients(storage, transposed):
    X, rows, W = STORAGES[storage](blobs(100, 20, 3)[0]), some_rows(100), sp.random(3, 20, 0.3, random_state=0)
    coefficients = Matrix(sp.csr_array(W.T if transposed else W))
    scores = _core.sparse_scores(Team(1), Matrix(RowView(X, rows)), coefficients, transposed=transposed)
    np.testing.assert_allclose(scores, X[rows] @ W.toarray().T, atol=1e-12)


@pytest.mark.parametrize("cache_size", [None, 0.05])
def test_a_nystrom_fit_has_features_only_for_rows_with_weight(cache_size):
    (X, y), rows = blobs(100_000, 4, 3), np.arange(0, 100_000, 500)
    weights, settings = np.zeros(len(y)), Settings(3, "crammer_singer", 1.0, True, "auto", 0)
    weights[rows] = 1

    def fit(X, y, weights):
        blocks = KernelSpec("rbf", 0.5, 3, 0).between(X, X, Team(1))
        return solved(NystromProblem(blocks, check_targets(X, y, weights, None, ""), settings, 200, cache_size), 1e-7)

    tracemalloc.start()
    try:
        ours, peak = fit(X, y, weights), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 25e6  # the features of all the rows would take 160 MB
    assert ours.certificate.objective == pytest.approx(fit(X[rows], y[rows], None).certificate.objective, rel=1e-6)
    assert not ours.point.coefficients[:, :-1][:, weights == 0].any()
