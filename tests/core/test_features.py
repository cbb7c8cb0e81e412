"""Sums over Nystrom features, stored or implied by kernel values, against dense NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics.pairwise import pairwise_kernels

from closs import _core, losses
from closs._kernels.blocks import KernelSpec
from closs._problems.kernel.features import ValueRows, nystrom_rows
from closs._problems.kernel.nystrom import choose_basis
from closs._problems.problem import Settings
from closs._rows import Evaluation
from support import LOSSES, blobs, loss_values

pytestmark = pytest.mark.usefixtures("one_blas_thread")

N, CLASSES, LANDMARKS, T = 700, 4, 21, 0.7


def posed(kernel, storage, loss, stored_rows):
    """The rows, and their labels, weights and features with a constant column."""
    (X, y), team, rng = blobs(N, 6, CLASSES), _core.Team(2), np.random.default_rng(0)
    weights, blocks = rng.uniform(size=N), KernelSpec(kernel, 0.2, 2, 1).between(*[storage(X)] * 2, team)
    basis = choose_basis(blocks, np.arange(0, N, 7), LANDMARKS, True, 0)
    settings = Settings(CLASSES, loss, 1.0, True, "auto", 0)
    cap = 8 * LANDMARKS * (N if stored_rows == "features" else stored_rows)
    rows = nystrom_rows(blocks.left, y, weights, settings, team, basis, cap, whiten=stored_rows != N)
    assert isinstance(rows, ValueRows) == (stored_rows != "features")
    K = pairwise_kernels(X, X[basis.landmarks.rows], kernel, filter_params=True, gamma=0.2, degree=2, coef0=1)
    features = np.linalg.solve(np.linalg.cholesky(K[basis.landmarks.rows]), K.T).T
    return rows, y, weights, np.c_[features - basis.mean, np.ones(N)]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("stored_rows", [0, 333, N, "features"])
@pytest.mark.parametrize(("kernel", "storage"), [("rbf", np.asarray), ("poly", sp.csr_array)])
def test_newton_sums(kernel, storage, stored_rows, loss):
    rows, y, w, A = posed(kernel, storage, loss, stored_rows)
    W, V = (_core.centred(table) for table in np.random.default_rng(1).normal(size=(2, CLASSES, LANDMARKS + 1)) / 3)
    G, H = (f(A @ W.T, y, loss=loss, temperature=T) for f in (losses.gradient, losses.hessian))
    gradient, product = (G * w[:, None]).T @ A, np.einsum("i,ijk,ik->ij", w, H, A @ V.T).T @ A

    rows.prepare(np.ones(LANDMARKS + 1))
    assert rows.measure(W, T) == pytest.approx(w @ loss_values(A @ W.T, y, loss, T), rel=1e-11)
    settings = {**dict.fromkeys(Evaluation.__annotations__, 0), "temperature": T}
    np.testing.assert_allclose(rows.evaluate(settings)[0], gradient, atol=1e-8)

    everything = np.full(CLASSES, 1e12)
    rows.select(everything, 1 / T, 0, False)
    np.testing.assert_allclose(rows.hessian_product(V), product, atol=1e-8)
    diagonal = np.einsum("i,ijj->ji", w, H) @ A**2
    if isinstance(rows, ValueRows):  # an estimate, from the variances of a hundred rows
        assert np.abs(np.log(rows.hessian_diagonal() / T / diagonal)).mean() < np.log(2)
        np.testing.assert_allclose(rows.hessian_diagonal()[:, -1] / T, diagonal[:, -1])
    else:
        np.testing.assert_allclose(rows.hessian_diagonal() / T, diagonal, atol=1e-8)
    full = _core.FullHessian(rows)
    assert full.build(_core.Curvature(1 / T, np.ones(LANDMARKS + 1), everything, 1, 0), 1, single=False)
    np.testing.assert_allclose(full.solve(_core.centred(product) + V), V, atol=1e-8)

    assert rows.line(V, 0, T, 0)[1:3] == pytest.approx([(gradient * V).sum(), (product * V).sum()])
    assert rows.line(None, 0.3, T, 0)[0] == pytest.approx(w @ loss_values(A @ (W + 0.3 * V).T, y, loss, T))


@pytest.mark.parametrize("stored_rows", [0, 333, N, "features"])
def test_dual_terms_and_rounding(stored_rows):
    rows, y, w, A = posed("rbf", np.asarray, "crammer_singer", stored_rows)
    rng, own = np.random.default_rng(2), np.eye(CLASSES)[y]
    multipliers = rng.dirichlet(np.ones(CLASSES), N)
    payoff, gradient = rows.dual_terms(multipliers.T.copy(), None, T)
    assert payoff == pytest.approx(w @ (multipliers * (1 - own - T * np.log(multipliers))).sum(axis=1))
    np.testing.assert_allclose(gradient, ((multipliers - own) * w[:, None]).T @ A, atol=1e-9)

    W, error = rng.normal(size=(CLASSES, LANDMARKS + 1)), 1e-3
    rows.landmarks.score_rounding = lambda _: np.array([error])
    raised, plain = (w @ loss_values(A @ W.T, y, temperature=T, margin=1 + more) for more in (2 * error, 0))
    assert rows.rounding(W, T) == pytest.approx(raised - plain)
