"""A fit by every solver, with widths and counts of classes on both sides of each vector length. test_runtime.py runs
this file at each SIMD level."""

import os

import pytest
import scipy.sparse as sp

from closs import KernelMCL, LinearMCL, _core
from support import LOSSES, SOLVERS, assert_optimal, blobs, objective, optimum

pytestmark = pytest.mark.usefixtures("one_blas_thread")
SHAPES = [(3, 2), (7, 5), (17, 9), (5, 19)]  # features, classes


def test_the_level_is_the_one_asked_for_or_else_the_fastest():
    assert os.environ.get("CLOSS_SIMD", _core.SIMD_LEVELS[-1]) == _core.SIMD_LEVEL


@pytest.mark.parametrize(("shape", "loss"), list(zip(SHAPES, [*LOSSES, LOSSES[0]], strict=True)))
def test_linear_fits(shape, loss):
    X, y = blobs(130, *shape)
    best = optimum(X, y, 0.3, 0.5, loss=loss)
    for solver in SOLVERS:
        for rows in (X, sp.csr_array(X)):
            assert_optimal(LinearMCL(0.3, temperature=0.5, loss=loss, solver=solver).fit(rows, y), X, y, best)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "model",
    [
        LinearMCL(0.1, temperature=0, solver="dual"),
        KernelMCL(gamma=0.1, temperature=0, solver="dual"),
        KernelMCL(kernel="laplacian", gamma=0.1, solver="dual"),
        KernelMCL(gamma=0.1, n_components=40),
    ],
    ids=repr,
)
def test_other_fits_report_their_own_objective(model, shape):
    X, y = blobs(130, *shape)
    for rows in (X, sp.csr_array(X)):
        report = model.fit(rows, y).report_
        assert report.status == "converged"
        assert report.objective == pytest.approx(objective(model, X, y))


@pytest.mark.parametrize("shape", SHAPES)
def test_the_lasso_on_packed_sparse_rows(shape):
    X, y = blobs(130, *shape)
    dense, sparse = (LinearMCL(l1_ratio=1, solver="newton-cg").fit(rows, y).report_ for rows in (X, sp.csr_array(X)))
    assert sparse.status == "converged"
    assert sparse.objective == pytest.approx(dense.objective, rel=1e-4)
