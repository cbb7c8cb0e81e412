"""Pivoted Cholesky factors, against NumPy and scikit-learn's kernels."""

import numpy as np
import pytest
from scipy.linalg import solve_triangular
from sklearn.metrics.pairwise import pairwise_kernels

from closs import _core
from closs._kernels.blocks import KernelSpec
from closs._kernels.factor import PivotedCholesky
from support import blobs

pytestmark = pytest.mark.usefixtures("one_blas_thread")


def start(X, kernel="rbf", gamma=0.3, seed=0, threads=2, selective=False):
    blocks, rows = KernelSpec(kernel, gamma, 2, 1).between(X, X, _core.Team(threads)), np.arange(len(X))
    K = pairwise_kernels(X, metric=kernel, filter_params=True, gamma=gamma, degree=2, coef0=1)
    return PivotedCholesky(blocks, rows, blocks.diagonal(rows), seed, selective=selective), K


@pytest.mark.parametrize("selective", [False, True])
def test_a_growing_factor_is_the_nystrom_approximation_on_its_pivots(selective):
    X = blobs(701, 6)[0]
    (cholesky, K), (serial, _) = start(X, selective=selective), start(X, threads=1, selective=selective)
    before = np.empty((701, 0))
    for rank in (1, 50, 530, 701):
        cholesky.extend(rank), serial.extend(rank)
        columns, pivots, residual = cholesky.factor()
        assert len(set(pivots)) == rank
        np.testing.assert_array_equal(columns, serial.factor().columns)
        np.testing.assert_array_equal(columns[:, : before.shape[1]], before)
        np.testing.assert_array_equal(np.triu(columns[pivots], 1), 0)
        approximation, before = K[:, pivots] @ np.linalg.solve(K[np.ix_(pivots, pivots)], K[pivots]), columns
        np.testing.assert_allclose(columns @ columns.T, approximation, atol=1e-11)
        np.testing.assert_allclose(residual, np.diag(K - approximation), atol=1e-11)


@pytest.mark.parametrize("selective", [False, True])
@pytest.mark.parametrize(("kernel", "copies", "rank"), [("linear", 1, 4), ("linear", 3, 4), ("poly", 1, 15)])
def test_it_stops_at_the_rank_of_the_kernel(kernel, copies, rank, selective):
    cholesky, K = start(np.tile(blobs(300)[0], copies), kernel, selective=selective)
    cholesky.extend(300)
    assert cholesky.rank == rank
    np.testing.assert_allclose(cholesky.transposed.T @ cholesky.transposed, K, atol=1e-10)


def test_importance_target_and_deadline():
    X, y = blobs(900, 2)
    cholesky, importance = start(X)[0], (y == 0) * 2.0
    cholesky.extend(900, importance, target=1e-2)
    assert 1e-7 < importance @ cholesky.residual <= 1e-2
    assert not y[cholesky.pivots].any()
    late = start(X)[0]
    late.extend(900, deadline=0)
    assert 0 < late.rank < cholesky.rank


def test_pivots_follow_the_residuals():
    """After either of two near twins, the other's residual is small, and so must its chance be."""
    X, draws = np.array([[0.0], [1], [50]]), 300
    twins = 0
    for seed in range(draws):
        blocks = KernelSpec("rbf", 0.2, 0, 0).between(X, X, _core.Team(1))
        cholesky = PivotedCholesky(blocks, np.arange(3), np.ones(3), seed)
        cholesky.extend(2)
        twins += 2 not in cholesky.pivots
    residual = 1 - np.exp(-0.4)
    assert twins / draws == pytest.approx(2 / 3 * residual / (1 + residual), abs=0.06)


@pytest.mark.parametrize(("n", "order"), [(1, 1), (9, 5), (500, 203)])
def test_rows_are_solved_in_place(n, order):
    rng = np.random.default_rng(0)
    lower, wide = np.tril(rng.normal(size=(order, order))) / order + np.eye(order), rng.normal(size=(n, order + 3))
    expected = np.c_[solve_triangular(lower, wide[:, :order].T, lower=True).T, wide[:, order:]]
    _core.solve_rows(_core.Team(2), lower, wide[:, :order])
    np.testing.assert_allclose(wide, expected, atol=1e-13)
    with pytest.raises(ValueError, match="shape"):
        _core.solve_rows(_core.Team(2), lower, wide)
