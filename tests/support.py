"""Data, and oracles that share no code with closs."""

import subprocess
import sys
import textwrap
import warnings

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, softmax
from sklearn.metrics.pairwise import pairwise_kernels
from threadpoolctl import ThreadpoolController

from closs import GentleBoostC, KernelMCL, LinearMCL

LOSSES = ["crammer_singer", "weston_watkins", "lee_lin_wahba"]
SOLVERS = ["newton-cholesky", "newton-cg", "dual"]

# On small problems, the spinning threads of NumPy's and SciPy's BLAS make a solver many times slower on a busy machine.
serial_oracle = ThreadpoolController().wrap(limits=1)


@serial_oracle
def fitted_peer(model, X, y):
    return model.fit(X, y)


# Each makes an estimator that is tight enough for two routes to one optimum to give the same scores.
MCL = {
    "linear": lambda **more: LinearMCL(**{"tol": 1e-11, **more}),
    "kernel": lambda **more: KernelMCL(**{"tol": 1e-11, **more}),
    "kernel-dual": lambda **more: KernelMCL(**{"tol": 1e-11, "solver": "dual", **more}),
}
ALL = {**MCL, "boost": lambda **more: GentleBoostC(**{"n_estimators": 5, "max_leaf_nodes": 3, **more})}


def blobs(n=30, p=4, m=3, seed=0, spread=2.0):
    y = np.arange(n) % m
    return np.random.default_rng(seed).normal(size=(n, p)) + spread * np.eye(m, p)[y], y


def words(n=300, p=1500, m=5, seed=0):
    """Rows like tf-idf text: a few columns are common, most are rare, and each class has some of its own."""
    rng, labels = np.random.default_rng(seed), np.arange(n) % m
    columns = np.c_[(p * rng.random((n, 12)) ** 3).astype(int), 20 + m * rng.integers(8, size=(n, 2)) + labels[:, None]]
    rows = np.repeat(np.arange(n), columns.shape[1])
    return sp.csr_matrix((rng.random(columns.size) / 2, (rows, columns.ravel())), (n, p)), labels


def violations(scores, y, loss, margin):
    """-inf marks each row's own class."""
    own = np.eye(scores.shape[1], dtype=bool)[y]
    return np.where(own, -np.inf, margin + scores - (loss != "lee_lin_wahba") * scores[own][:, None])


def loss_values(scores, y, loss="crammer_singer", temperature=1.0, margin=1.0):
    z, T = violations(scores, y, loss, margin), temperature
    if loss == "crammer_singer":
        return T * np.logaddexp(0, logsumexp(z / T, axis=1)) if T else np.maximum(z.max(axis=1), 0)
    return (T * np.logaddexp(0, z / T) if T else np.maximum(z, 0)).sum(axis=1)


def class_rows(model, rows):
    return np.concatenate([-rows, rows]) / 2 if len(model.classes_) == 2 else rows


def gram(model, A, B):
    return pairwise_kernels(
        A, B, model.kernel, filter_params=True, gamma=model.gamma, degree=model.degree, coef0=model.coef0
    )


def objective(model, X, y, weights=1.0):
    """From the public attributes alone. A kernel model needs a numeric gamma."""
    X = X.toarray() if sp.issparse(X) else X
    X = np.asarray(X, float)
    if isinstance(model, LinearMCL):
        rows = class_rows(model, model.coef_)
        scores, penalty = X @ rows.T, (rows**2).sum()
    else:
        rows = class_rows(model, model.dual_coef_)
        scores = gram(model, X, X[model.support_]) @ rows.T
        penalty = (rows.T * scores[model.support_]).sum()
    scores = scores + class_rows(model, model.intercept_)
    return penalty / 2 + model.C * (weights * loss_values(scores, y, model.loss, model.temperature, model.margin)).sum()


def features_of(K):
    values, vectors = np.linalg.eigh(K)
    keep = values > 1e-13 * values.max()
    return vectors[:, keep] * np.sqrt(values[keep])


@serial_oracle
def optimum(X, y, C=1.0, temperature=1.0, margin=1.0, loss="crammer_singer", fit_intercept=True, weights=1.0):
    """The objective at an independent solver's solution: Clarabel's at T = 0, and SciPy's trust region's above."""
    (n, p), m, T = X.shape, y.max() + 1, temperature
    weights, own = C * weights * np.ones(n), np.eye(m)[y]
    X = X - X.mean(axis=0) * fit_intercept
    scale = np.sqrt((X**2).mean(axis=0) + 1 / weights.sum())
    A, ridge = np.c_[X / scale, np.full(n, float(fit_intercept))], np.r_[1 / scale**2, 1 - fit_intercept]
    basis = np.linalg.svd(np.eye(m) - 1 / m)[2][: m - 1]  # of the scores that sum to zero

    def value(V):
        return (ridge @ V**2).sum() / 2 + weights @ loss_values(A @ V @ basis, y, loss, T, margin)

    if T == 0:
        V = cp.Variable((p + 1, m - 1))
        scores = A @ V @ basis
        reference = (loss != "lee_lin_wahba") * cp.sum(cp.multiply(scores, own), axis=1, keepdims=True)
        z = cp.multiply(1 - own, margin + scores - reference @ np.ones((1, m)))
        losses = cp.max(z, axis=1) if loss == "crammer_singer" else cp.sum(cp.pos(z), axis=1)
        total = (cp.sum(ridge @ cp.square(V)) / 2 + weights @ losses) / min(C, 1)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            cp.Problem(cp.Minimize(total)).solve(cp.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=1e-11, tol_feas=1e-12)
        return value(V.value)

    # Each row's violations are linear in V @ basis: `maps` takes the reduced scores to them.
    maps = (np.eye(m) - (loss != "lee_lin_wahba") * own[:, None, :]) * (1 - own)[:, :, None] @ basis.T

    def derivatives(flat):
        V = flat.reshape(p + 1, m - 1)
        z = violations(A @ V @ basis, y, loss, margin) / T
        omega = softmax(np.where(own, 0, z), axis=1) * (1 - own) if loss == "crammer_singer" else expit(z)
        outer = omega[:, :, None] * omega[:, None, :] * (1 if loss == "crammer_singer" else np.eye(m))
        inner = maps.transpose(0, 2, 1) @ (omega[:, :, None] * np.eye(m) - outer) @ maps * (weights / T)[:, None, None]
        blocks = A.T @ (A[:, :, None] * inner.reshape(n, 1, -1)).reshape(n, -1)  # the sum of a_i a_i' times inner_i
        hessian = blocks.reshape(p + 1, p + 1, m - 1, m - 1).transpose(0, 2, 1, 3).reshape(len(flat), -1)
        gradient = ridge[:, None] * V + A.T @ np.einsum("i,ij,ijk->ik", weights, omega, maps)
        return gradient.ravel(), hessian + np.diag(np.repeat(ridge, m - 1))

    return minimize(
        lambda flat: value(flat.reshape(p + 1, m - 1)),
        np.zeros((p + 1) * (m - 1)),
        jac=lambda flat: derivatives(flat)[0],
        hess=lambda flat: derivatives(flat)[1],
        method="trust-exact",
        options={"gtol": 1e-10 * min(C, 1), "maxiter": 2000},
    ).fun


def assert_optimal(model, X, y, best, weights=1.0):
    """The model converged, its report is true of it, its gap covers the true one, and the oracle agrees."""
    report = model.report_
    assert report.status == "converged"
    assert report.gap <= model.tol
    np.testing.assert_allclose(report.objective, objective(model, X, y, weights), rtol=1e-8)
    assert report.objective * (1 - report.gap) <= best * (1 + 1e-11)
    assert report.objective >= best * (1 - 1e-6)


def assert_same_scores(first, second, X, X_second=None, atol=2e-4):
    other = second.margin_vectors(X if X_second is None else X_second)
    np.testing.assert_allclose(first.margin_vectors(X), other, atol=atol)


def run_python(code, env=None, timeout=240):
    """The output of a script run in a new interpreter."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, env=env, timeout=timeout
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
