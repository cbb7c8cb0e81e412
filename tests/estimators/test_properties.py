"""Random problems, with the certificate recomputed in NumPy from the multipliers that a fit keeps."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import entr
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from closs import KernelMCL, LinearMCL, _core
from support import LOSSES, SOLVERS, gram, objective

LAYOUTS = [np.ascontiguousarray, np.asfortranarray, sp.csr_array, lambda X: np.repeat(X, 2, axis=0)[::2]]


def dual_value(model, K, y, weights):
    """Checks that the multipliers are feasible, and returns their dual objective."""
    own = np.eye(len(model.classes_))[y]
    omega, costs = model._multipliers.T * (1 - own), model.C * weights
    if model.report_.solver == "dual":  # dual ascent certifies by a copy that is projected, and then balanced
        if model.loss == "crammer_singer":
            omega /= np.maximum(omega.sum(axis=1, keepdims=True), 1)
        if model.fit_intercept:
            omega *= _core.balance(model.loss, own.T @ (costs[:, None] * omega))[y]
    mass = omega.sum(axis=1)
    assert omega.min() >= 0
    assert (mass if model.loss == "crammer_singer" else omega).max() <= 1 + 1e-14
    rest = entr(np.maximum(1 - mass, 0)) if model.loss == "crammer_singer" else entr(1 - omega).sum(axis=1)
    centring = mass[:, None] * (1 / own.shape[1] if model.loss == "lee_lin_wahba" else own)
    coefficients = costs[:, None] * (centring - omega)
    if model.fit_intercept:
        np.testing.assert_allclose(coefficients.sum(axis=0), 0, atol=1e-12 * (costs @ mass))
    payoff = costs @ (model.margin * mass + model.temperature * (entr(omega).sum(axis=1) + rest))
    return payoff - (coefficients * (K @ coefficients)).sum() / 2


CHOICES = {
    "C": [1e-4, 0.03, 1, 100],
    "temperature": [0, 1e-3, 0.2, 1, 10],
    "margin": [0.1, 1, 3],
    "loss": LOSSES,
    "fit_intercept": [False, True],
    "tol": [1e-3, 1e-6],
}


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
@pytest.mark.parametrize("seed", range(60))
def test_the_certificate_holds(solver, seed):
    rng = np.random.default_rng([seed, len(solver)])

    def pick(values):
        return values[rng.integers(len(values))]

    extra, p, m = int(300 * rng.random() ** 2), rng.integers(1, 21), rng.integers(2, 15)
    dtype, layout, density = pick([np.float64, np.float32, np.int16]), pick(LAYOUTS), pick([0.2, 1])
    weighted, kernel = pick([False, True]), pick([None, None, "rbf", "laplacian"])
    options = {name: pick(values) for name, values in CHOICES.items()}
    options |= {"solver": solver, "max_iter": 3000 if solver == "dual" else 1000}
    n = m + (extra // 5 if kernel else extra)
    y = rng.permutation(np.arange(n) % m)
    X = (3 * (rng.normal(size=(n, p)) + rng.normal(size=(m, p))[y]) * (rng.uniform(size=(n, p)) < density)).astype(
        dtype
    )
    weights = rng.lognormal(size=n) if weighted else np.ones(n)
    model = KernelMCL(kernel=kernel, gamma=0.1 / p, **options) if kernel else LinearMCL(**options)
    with warnings.catch_warnings(record=True, action="always") as caught:
        report = model.fit(layout(X), y, weights).report_
    assert not any(warning.category is RuntimeWarning for warning in caught)
    assert any(warning.category is ConvergenceWarning for warning in caught) == (report.status != "converged")
    X = X.astype(float)
    primal = objective(model, X, y, weights)
    dual = dual_value(model, gram(model, X, X) if kernel else X @ X.T, y, weights)
    assert report.objective == pytest.approx(primal, rel=1e-8)
    assert 1 - dual / primal >= -1e-9
    # Where a forced dual ascent is known to fall short, its bound must still be true.
    is_slow = not kernel and report.status == "max_iter"  # on tall, cold problems at large C
    is_stuck = kernel and (model.loss, model.temperature, model.C, report.status) == (
        "lee_lin_wahba",
        0,
        1e-4,
        "stalled",
    )
    if solver == "dual" and (is_slow or is_stuck):
        rival = clone(model).set_params(solver="newton-cholesky").fit(X, y, weights)
        assert report.objective * (1 - report.gap) <= objective(rival, X, y, weights) * (1 + 1e-9)
    else:
        assert report.status == "converged"
        assert 1 - dual / primal <= model.tol + 1e-9
