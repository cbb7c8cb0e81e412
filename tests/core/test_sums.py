"""The core's products, sums and factors against dense NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics.pairwise import pairwise_kernels

from closs import _core, losses
from closs._rows import Evaluation
from support import LOSSES, blobs, loss_values

pytestmark = pytest.mark.usefixtures("one_blas_thread")

STORAGES = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[::-1, ::2][::-1],
    "float32": lambda X: X.astype(np.float32),
    "csr": sp.csr_array,
    "csr32": lambda X: sp.csr_array(X.astype(np.float32)),
}


def data(n, p, m):
    X, y = blobs(n, p, m)
    return X.astype(np.float32).astype(float) * (np.abs(X) > 0.5), y


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize(("n", "p", "m"), [(1, 1, 1), (7, 3, 2), (530, 17, 5), (300, 130, 27), (400, 100, 101)])
def test_design_products(storage, n, p, m):
    (X, _), rng = data(n, p, m), np.random.default_rng(1)
    shift = rng.normal(size=p) * (not storage.startswith("csr"))
    design = _core.Design(_core.Matrix(STORAGES[storage](X)), _core.Team(2), m, shift, 1)
    A, W, R = np.c_[X - shift, np.ones(n)], rng.normal(size=(m, p + 1)), rng.normal(size=(n, m))
    np.testing.assert_allclose(design.product(W), A @ W.T, atol=1e-11)
    np.testing.assert_allclose(design.transposed_product(R, "squares"), R.T @ A**2, atol=1e-10)


def test_damping_mixes_the_curvature_by_leverage():
    (X, y), rng, T, damping = data(500, 6, 4), np.random.default_rng(2), 0.2, 0.05
    A, units = np.c_[X, np.ones(len(y))], rng.uniform(size=7)
    W, V = (_core.centred(rng.normal(size=(4, 7))) for _ in range(2))
    rows = _core.Rows(_core.Design(_core.Matrix(X), _core.Team(2), 4, None, 1), y, np.ones(len(y)), LOSSES[0], 1.0)
    rows.prepare(units)
    rows.measure(W, T)
    gradient, _ = rows.evaluate(dict.fromkeys(Evaluation.__annotations__, 0) | {"temperature": T, "damping": damping})
    rows.select(np.full(4, 1e12), 1, 0, False)

    pulls, shares = losses.gradient(A @ W.T, y, temperature=T), np.minimum(damping * A**2 @ units, 0.5)[:, None]
    P, moves = (1 - shares) * (pulls + np.eye(4)[y]) + shares / 4, A @ V.T
    np.testing.assert_allclose(gradient, pulls.T @ A, atol=1e-10)
    expected = (P * (moves - (P * moves).sum(axis=1, keepdims=True))).T @ A
    np.testing.assert_allclose(rows.hessian_product(V), expected, atol=1e-4)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("storage", "single"), [("C", False), ("F", True), ("csr", False)])
@pytest.mark.parametrize(("n", "p", "m", "size"), [(1500, 5, 2, 0.3), (300, 70, 4, 0.1), (300, 9, 30, 30)])
def test_newton_sums(loss, storage, single, n, p, m, size):
    (X, y), rng, team, T = data(n, p, m), np.random.default_rng(2), _core.Team(2), 0.7
    A, w = np.c_[X, np.ones(n)], rng.uniform(size=n) * (rng.uniform(size=n) > 0.1)
    W, V = (_core.centred(rng.normal(size=(m, p + 1)) * scale) for scale in (size, 1))
    rows = _core.Rows(_core.Design(_core.Matrix(STORAGES[storage](X)), team, m, None, 1), y, w, loss, 1.0)
    rows.prepare(np.ones(p + 1))
    assert rows.measure(W, T) == pytest.approx(w @ loss_values(A @ W.T, y, loss, T))

    gradient, _ = rows.evaluate(dict.fromkeys(Evaluation.__annotations__, 0) | {"temperature": T})
    G, H = (f(A @ W.T, y, loss=loss, temperature=T) for f in (losses.gradient, losses.hessian))
    np.testing.assert_allclose(gradient, (G * w[:, None]).T @ A, atol=1e-10)

    def multiply(V):
        return np.einsum("i,ijk,ik->ij", w, H, A @ V.T).T @ A

    everything, atol = np.full(m, 1e12), 1e-2 if single else 1e-8
    rows.select(everything, 1 / T, 0, single)
    for _ in range(2):  # the second reads packed rows
        np.testing.assert_allclose(rows.hessian_product(V), multiply(V), atol=atol)
    np.testing.assert_allclose(rows.hessian_diagonal() / T, np.einsum("i,ijj->ji", w, H) @ A**2, atol=1e-8)

    whole, ridge = _core.FullHessian(rows), np.ones(p + 1)
    assert whole.build(_core.Curvature(1 / T, ridge, everything, 1, 0), 1, single=single)
    np.testing.assert_allclose(whole.solve(_core.centred(multiply(V)) + V), V, atol=atol)

    value, first, second, smoothed = rows.line(V, 0, T, 0)
    assert value == smoothed
    assert (first, second) == pytest.approx(((gradient * V).sum(), (multiply(V) * V).sum()))
    assert rows.line(None, 0.3, T, 0)[0] == pytest.approx(w @ loss_values(A @ (W + 0.3 * V).T, y, loss, T)) != value


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", [1, 8, 49, 203, 1700])
def test_cholesky(order, dtype):
    rng = np.random.default_rng(0)
    A, b = rng.normal(size=(order, order)) / np.sqrt(order), rng.normal(size=order)
    blocks = np.zeros((1, order, _core.padded(order)), dtype)
    blocks[0, :, :order] = np.triu(A @ A.T)
    cholesky = _core.Cholesky(_core.Team(2))
    assert cholesky.factor(blocks, 2, np.full(order, 2.0), 0, True, True) > 0
    np.testing.assert_allclose(
        cholesky.solve(b), np.linalg.solve(A @ A.T + np.eye(order), b), atol=300 * np.finfo(dtype).eps
    )
    assert cholesky.factor(-blocks, 2, np.zeros(order), 0, True, True) == 0


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "laplacian"])
@pytest.mark.parametrize("storage", ["C", "F", "csr32"])
@pytest.mark.parametrize(("n", "p"), [(3, 1), (900, 7), (300, 100)])
def test_kernel_values(kernel, storage, n, p):
    (X, _), rng, team = data(n, p, 3), np.random.default_rng(0), _core.Team(2)
    left, right, matrix = rng.permutation(n)[: n // 2 + 1], rng.permutation(n), _core.Matrix(STORAGES[storage](X))
    K = pairwise_kernels(X[left], X[right], kernel, filter_params=True, gamma=1 / p, degree=3, coef0=0.5)
    function = _core.Kernel(kernel, 1 / p, 0.5, 3, np.zeros(p))
    for dtype, tolerance in [(np.float64, 1e-12), (np.float32, 1e-4)]:
        out = np.empty(K.shape, dtype)
        function.values(team, matrix, left, matrix, right, out, None, dtype is np.float32)
        np.testing.assert_allclose(out, K, rtol=tolerance, atol=tolerance)
    for dtype, single, tolerance in [(np.float64, False, 1e-12), (np.float32, False, 1e-6), (np.float32, True, 1e-4)]:
        out = np.empty((len(left), len(left)), dtype)
        function.values(team, matrix, left, matrix, left, out, None, single)  # which uses the symmetry
        np.testing.assert_allclose(out, K[:, np.argsort(right)[left]], rtol=tolerance, atol=tolerance)
    for single in [False, True] if kernel in ("rbf", "laplacian") else []:
        out = np.empty((len(left), len(left)), np.uint16)
        function.values(team, matrix, left, matrix, left, out, None, single)
        expected = K[:, np.argsort(right)[left]] * _core.COARSE_STEPS
        np.testing.assert_allclose(out, expected, atol=0.7 if single else 0.50001, rtol=0)
    coefficients, scores = rng.normal(size=(len(left), 5)), np.ones((5, n))
    function.add_scores(team, matrix, left, coefficients, matrix, right, scores)
    np.testing.assert_allclose(scores, 1 + coefficients.T @ K, atol=1e-9)
    scores = np.ones((5, len(left)))
    function.add_scores(team, matrix, left, coefficients, matrix, left, scores)  # which uses the symmetry
    np.testing.assert_allclose(scores, 1 + coefficients.T @ K[:, np.argsort(right)[left]], atol=1e-9)


def test_a_symmetric_product_over_several_batches_of_rows():
    (X, _), rows = data(700, 6000, 3), np.arange(700)
    matrix, coefficients, scores = _core.Matrix(X), X[:, :3].copy(), np.zeros((3, 700))
    linear = _core.Kernel("linear", 1, 0, 1, np.zeros(6000))
    linear.add_scores(_core.Team(2), matrix, rows, coefficients, matrix, rows, scores)
    np.testing.assert_allclose(scores, coefficients.T @ X @ X.T, atol=1e-8)


@pytest.mark.parametrize("density", [0.1, 1])
@pytest.mark.parametrize("m", [2, 7, 26])
@pytest.mark.parametrize("coarse", [False, True])
def test_cached_scores(density, m, coarse):
    rng = np.random.default_rng(0)
    steps, slots = rng.integers(2**16, size=(60, 9104), dtype=np.uint16), rng.permutation(60)[:37]
    values = steps / (2**16 - 1)
    coefficients = rng.uniform(-1, 1, (37, m)) * (rng.uniform(size=(37, m)) < density)
    scores, cache = np.full((m, 9104), 1e60), steps if coarse else values.astype(np.float32)
    _core.add_cached_scores(_core.Team(2), cache, slots, 3e60 * coefficients, scores)
    np.testing.assert_allclose(scores / 1e60, 1 + 3 * coefficients.T @ values[slots], atol=1e-5)


@pytest.mark.parametrize("m", [2, 3, 10, 200])
@pytest.mark.parametrize("density", [0.3, 1])
def test_balanced_flows_circulate_and_lose_little(m, density):
    rng = np.random.default_rng(m)
    circulation = rng.lognormal(0, 4, (m, m)) * (rng.uniform(size=(m, m)) < density) * (1 - np.eye(m))
    circulation += circulation.T
    flows = circulation * rng.uniform(1, 1.001, (m, m))
    keep = _core.balance("crammer_singer", flows)
    assert 0.98 <= keep.min() <= keep.max() <= 1
    np.testing.assert_allclose((keep * flows).sum(axis=0), (keep * flows).sum(axis=1), atol=1e-13 * flows.sum())
    chain = np.triu(flows)  # has no cycle, so nothing can stay
    assert (_core.balance("crammer_singer", chain) * chain).sum() <= 1e-11 * chain.sum()


@pytest.mark.parametrize("tau", [0, 0.5])
def test_a_step_that_overshoots_onto_a_gentle_slope_is_cut_back(tau):
    """Newton's directions do so on rare indicator columns, whose few rows lose their curvature."""
    X, y = np.ones((100, 1)), (np.arange(100) < 5).astype(int)
    rows = _core.Rows(_core.Design(_core.Matrix(X), _core.Team(1), 2), y, np.ones(100), "crammer_singer", 1.0)
    rows.prepare(None)
    newton = _core.Newton(rows, _core.Ridge(1), 100, 0)
    before = newton.start(np.zeros((2, 1)), 1e4, 1)
    newton.linearise(tau, 0, 0, update_multipliers=True, averaged=False)
    assert newton.advance(np.array([[100.0], [-100.0]])).objective < before
