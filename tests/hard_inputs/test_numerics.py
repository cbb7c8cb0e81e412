"""Caps, scales, tolerances and warm starts."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from closs import KernelMCL, LinearMCL
from support import LOSSES, SOLVERS, assert_optimal, assert_same_scores, blobs, features_of, objective, optimum

X, y = blobs()


def fit_noting_warnings(model, *data):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model.fit(*data)
    assert [warning.category for warning in caught] == [ConvergenceWarning] * (model.report_.status != "converged")
    assert all(f"{model.report_.gap:.2e}" in str(warning.message) for warning in caught)
    return model


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
@pytest.mark.parametrize("model", [LinearMCL(), KernelMCL(gamma=0.2)])
@pytest.mark.parametrize(
    ("caps", "status"),
    [
        ({"max_iter": 1}, "max_iter"),
        ({"max_iter": 2}, "max_iter"),
        ({"max_iter": 10_000}, "converged"),
        ({"max_time": 1e-9}, "max_time"),
    ],
)
def test_caps(model, solver, caps, status):
    model.set_params(**{"temperature": 0, "solver": solver, "tol": 1e-6, "max_iter": 1000, "max_time": None, **caps})
    report = fit_noting_warnings(model, X, y).report_
    assert report.status == status
    assert 1 <= model.n_iter_ <= model.max_iter
    assert report.objective == pytest.approx(objective(model, X, y))
    best = optimum(X if isinstance(model, LinearMCL) else features_of(rbf_kernel(X, gamma=0.2)), y, temperature=0)
    assert report.objective * (1 - report.gap) <= best
    assert model.predict(X).shape == y.shape


@pytest.mark.parametrize("T", [1, 0])
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("change", ["scales", "offset", "outliers"])
def test_wild_columns_need_no_scaling(T, storage, change):
    rows = {
        "scales": X * [1e-4, 1, 1e3, 1e6],
        "offset": X + np.array([1e9, 0, 0, 0]),
        "outliers": X * np.r_[1e3, np.ones(29)][:, None],
    }[change]
    model = LinearMCL(temperature=T, tol=1e-5).fit(storage(rows), y)
    assert objective(model, rows, y) == pytest.approx(optimum(rows, y, temperature=T), rel=1.1e-5)


def test_a_shift_changes_no_score(make):
    assert_same_scores(make().fit(X, y), make().fit(X + 20, y), X, X + 20)


@pytest.mark.parametrize("loss", LOSSES)
def test_priors_come_through_the_intercept(mcl, loss):
    model = mcl(loss=loss).fit(0 * X, np.repeat([0, 1, 2], [24, 4, 2]))
    np.testing.assert_allclose(model.predict_proba(0 * X[:1]), [[24 / 30, 4 / 30, 2 / 30]], atol=1e-5)


@pytest.mark.parametrize("T", [1, 0])
@pytest.mark.parametrize("C", [1e-6, 1, 1e6])
@pytest.mark.parametrize("model", [LinearMCL(), KernelMCL(gamma=0.2)])
def test_the_gap_asked_for_or_an_honest_stall(model, C, T):
    best = optimum(X if isinstance(model, LinearMCL) else features_of(rbf_kernel(X, gamma=0.2)), y, C, T)
    for tol in (1e-3, 1e-6, 1e-10):
        report = fit_noting_warnings(model.set_params(C=C, temperature=T, tol=tol), X, y).report_
        assert report.status == "converged" or (report.status == "stalled" and tol == 1e-10)
        assert (report.gap <= tol) == (report.status == "converged")
        assert objective(model, X, y) * (1 - report.gap) <= best * (1 + 1e-9)
        assert model.score(X, y) > 0.7  # not the constant model


def test_an_impossible_tolerance_stalls(mcl):
    report = fit_noting_warnings(mcl(tol=1e-17), X, y).report_
    assert report.status == "stalled"
    assert report.gap < 1e-10


@pytest.mark.filterwarnings("ignore:At temperature=0 the optimum gains nothing")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("seed", range(5))
def test_a_cold_fit_with_one_overwhelming_class(classes, seed):
    """The optimum predicts that class everywhere, at a loss of 2 for each other row. Smoothing alone would need some
    thirty halvings of the temperature, at five steps each, so the heavy rows' tiny multipliers must do their part."""
    X, y = np.random.default_rng(seed).normal(size=(60, 2)), np.arange(60) % classes
    report = LinearMCL(temperature=0, solver="newton-cholesky").fit(X, y, np.where(y == 0, 1e3, 1e-4)).report_
    assert report.objective == pytest.approx(2e-4 * np.count_nonzero(y), rel=1e-9)
    assert report.n_iter < 100


def test_only_the_product_of_c_and_the_weights_matters(mcl):
    assert_same_scores(mcl().fit(X, y), mcl(C=1e-6).fit(X, y, np.full(30, 1e6)), X)


@pytest.mark.parametrize("T", [1, 0.1, 0])
@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
@pytest.mark.parametrize("kind", [LinearMCL, KernelMCL])
def test_an_unchanged_warm_refit_takes_one_step_at_most(kind, solver, T):
    model = kind(temperature=T, solver=solver).fit(X, y)
    assert model.set_params(warm_start=True).fit(X, y).n_iter_ <= 1


ORDER = np.random.default_rng(1).permutation(30)
CHANGES = {
    "two classes": (X, y % 2),
    "four classes": (X, np.arange(30) % 4),
    "new labels": (X, y + 5),
    "swapped labels": (X, 2 - y),
    "narrower": (X[:, :3], y),
    "permuted": (X[ORDER], y[ORDER]),
    "fewer rows": (X[:20], y[:20]),
    "more rows": blobs(50),
}


@pytest.mark.parametrize("T", [1, 0])
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("solver", ["auto", "dual"])
@pytest.mark.parametrize("kind", [LinearMCL, KernelMCL])
def test_a_changed_warm_refit_reaches_the_cold_optimum(kind, solver, change, T):
    options = {"temperature": T, "tol": 1e-7, "solver": solver, "max_iter": 10_000}
    warm = kind(warm_start=True, **options).fit(X, y).fit(*CHANGES[change])
    assert warm.report_.objective == pytest.approx(kind(**options).fit(*CHANGES[change]).report_.objective, rel=2e-7)


@pytest.mark.parametrize(
    "change", [{"loss": "lee_lin_wahba"}, {"fit_intercept": False}, {"margin": 3}, {"C": 100, "temperature": 0}]
)
def test_a_warm_refit_after_set_params(mcl, change):
    warm = mcl(warm_start=True, tol=1e-7, max_iter=10_000).fit(X, y).set_params(**change).fit(X, y)
    assert warm.report_.objective == pytest.approx(
        mcl(tol=1e-7, max_iter=10_000, **change).fit(X, y).report_.objective, rel=2e-7
    )


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("kind", [LinearMCL, KernelMCL])
def test_cold_probabilities_far_from_the_data(kind, loss):
    model = kind(temperature=1e-6, loss=loss).fit(X, y)
    P = model.predict_proba(X * 1e4)
    np.testing.assert_allclose(P.sum(axis=1), 1)
    assert np.isfinite(model.predict_log_proba(X * 1e4)).all()
    np.testing.assert_allclose(P[np.arange(30), model.predict(X * 1e4)], P.max(axis=1), rtol=1e-12)


@pytest.mark.parametrize("T", [1, 0])
@pytest.mark.parametrize("gamma", [0.2, 1e-12])
@pytest.mark.parametrize("options", [{}, {"solver": "newton-cholesky"}, {"n_components": 90}])
def test_singular_kernels_fit(T, gamma, options):
    rows, labels = np.tile(X, (3, 1)), np.r_[y, y, (y + 1) % 3]
    model = KernelMCL(gamma=gamma, temperature=T, tol=1e-6, **options).fit(rows, labels)
    assert_optimal(model, rows, labels, optimum(features_of(rbf_kernel(rows, gamma=gamma)), labels, temperature=T))


@pytest.mark.parametrize("n", [30, 2000])
def test_bad_kernels_are_refused(n):
    rows, labels = blobs(n)
    K = rbf_kernel(rows)
    with pytest.raises(ValueError, match="indefinite"):
        KernelMCL(kernel="precomputed").fit(K - 0.5 * np.eye(n), labels)
    with pytest.raises(ValueError, match="not symmetric"):
        KernelMCL(kernel="precomputed").fit(K + 0.01 * np.tri(n), labels)
    with pytest.raises(ValueError, match="overflows"):
        KernelMCL(kernel="poly", gamma=1).fit(rows * 1e60, labels)


def test_rbf_distances_keep_their_digits():
    far = (X + 1e4).astype(np.float32)
    near = far.astype(float) - 1e4
    for solver in ("dual", "newton-cholesky"):
        assert_same_scores(
            KernelMCL(tol=1e-10, solver=solver).fit(far, y), KernelMCL(tol=1e-10).fit(near, y), far, near
        )
