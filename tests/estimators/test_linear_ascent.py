"""Dual ascent on linear problems, the choice of solver, and the routes for wide data."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from sklearn.svm import SVC, LinearSVC

from closs import KernelMCL, LinearMCL, _core, regularization_path
from support import LOSSES, assert_optimal, blobs, features_of, fitted_peer, objective, optimum


def counts(n=1500, m=12, words=3000, seed=0):
    """Documents of very different lengths, with Zipf's frequencies and some words for each class."""
    rng, y = np.random.default_rng(seed), np.arange(n) % m
    rows = np.repeat(np.arange(n), 3 + rng.lognormal(2.5, 1, n).astype(int))
    ranks = (words ** rng.random(len(rows))).astype(int) - 1
    columns = np.where(rng.random(len(rows)) < 0.3, (ranks + 97 * (1 + y[rows])) % words, ranks)
    return sp.csr_array((np.ones(len(rows)), (rows.astype(np.int32), columns.astype(np.int32))), shape=(n, words)), y


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("single", [True, False])
@pytest.mark.parametrize("storage", [np.asarray, np.asfortranarray, sp.csr_array, lambda X: sp.csr_array(X, dtype="f")])
@pytest.mark.parametrize(("p", "m", "T"), [(1, 2, 1), (13, 5, 0), (900, 30, 0), (210, 103, 0.5)])
def test_epochs_keep_the_coefficients_that_the_multipliers_imply(loss, single, storage, p, m, T):
    X, y = blobs(600, p, m)
    X = (X * (np.abs(X) > 0.5) / np.sqrt(p)).astype(np.float32).astype(float)
    weights, own, multipliers = np.arange(600) % 3, np.eye(m)[y], np.zeros((600, m))
    rows = _core.Rows(_core.Design(_core.Matrix(storage(X)), _core.Team(2), m), y, weights, loss, 1.0)
    epochs = _core.Epochs(rows, slice(None), multipliers, (X**2).sum(axis=1), 0, single=single)
    settings = {"C": 0.7, "T": T, "margin": 1, "intercept_step": 0.1, "negligible": 0, "relaxation": 1}
    for _ in range(3):
        epochs.run({**settings, "least_violation": -20 * T, "least_share": 0.01, "reduction": 0.01, "effort": 1})
    centring = multipliers.sum(axis=1, keepdims=True) * (1 / m if loss == "lee_lin_wahba" else own)
    amounts, coefficients, atol = 0.7 * weights[:, None] * (centring - multipliers), np.empty((m, p)), 1e-11
    epochs.read(0, coefficients)
    assert np.abs(amounts).max() > 0.1
    np.testing.assert_allclose(coefficients, amounts.T @ X, atol=1e-4 if single else atol)
    np.testing.assert_allclose(epochs.intercepts, 0.1 * amounts.sum(axis=0), atol=atol)
    np.testing.assert_allclose(epochs.scores(0, np.arange(50)), X[:50] @ coefficients.T, atol=1e-4 if single else atol)


def test_momentum_reaches_logistic_regression_at_large_c_in_few_passes():
    X, y = counts()
    X = normalize(X)
    ours = LinearMCL(300, margin=0).fit(X, y)
    theirs = fitted_peer(LogisticRegression(C=300, solver="newton-cg", tol=1e-6), X, y)
    assert (ours.report_.solver, ours.n_iter_ < 45) == ("dual", True)  # plain ascent takes over 150
    best = LinearMCL.from_coefficients(theirs.coef_, theirs.intercept_, theirs.classes_, C=300, margin=0)
    assert_optimal(ours, X, y, objective(best, X, y))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("C", "T"), [(0.01, 1), (30, 1), (30, 0.2), (0.1, 0)])
def test_auto_converges_on_raw_counts_with_any_thread_count(loss, C, T):
    X, y = counts(600, 8, 1500)
    one, three = (LinearMCL(C, temperature=T, loss=loss, n_threads=n).fit(X, y) for n in (1, 3))
    assert one.report_.objective == pytest.approx(objective(one, X, y), rel=1e-10)
    np.testing.assert_array_equal(one.coef_, three.coef_)


def test_a_dual_path_takes_fewer_passes_than_cold_fits():
    (X, y), Cs = counts(), np.logspace(0, 2, 9)
    path = regularization_path(LinearMCL(solver="dual"), normalize(X), y, Cs)
    cold = [LinearMCL(C, solver="dual").fit(normalize(X), y) for C in Cs]
    assert [a.report_.objective for a in path] == pytest.approx([b.report_.objective for b in cold], rel=1e-4)
    assert sum(model.n_iter_ for model in path) < sum(model.n_iter_ for model in cold)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("first", "value"), [(False, 1.0), (True, -30.0), (False, 0.01)])
@pytest.mark.parametrize("T", [1, 0])
def test_a_constant_column_keeps_its_penalty(storage, first, value, T):
    X, y = blobs(90, 6, 4)
    X = np.insert(X + 1, 0 if first else 6, value, axis=1)
    model = LinearMCL(0.3, temperature=T, fit_intercept=False, solver="dual", tol=1e-6, max_iter=9000)
    assert_optimal(model.fit(storage(X), y), X, y, optimum(X, y, 0.3, T, fit_intercept=False))


@pytest.mark.filterwarnings("ignore:Liblinear failed to converge")  # scikit-learn 1.6 stops at its cap, near enough
def test_text_at_zero_temperature_is_liblinears_crammer_singer():
    X, y = counts()
    X = sp.hstack([normalize(X), np.ones((len(y), 1))], format="csr")
    theirs = LinearSVC(multi_class="crammer_singer", fit_intercept=False, tol=1e-6, max_iter=10**5, random_state=0)
    theirs.fit(X, y)
    ours = LinearMCL(temperature=0, fit_intercept=False, tol=1e-7).fit(X, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=2e-3)


@pytest.mark.parametrize("options", [{}, {"solver": "newton-cg"}, {"fit_intercept": False}, {"l1_ratio": 0.5}])
def test_empty_columns_change_nothing_and_take_no_memory(options):
    X, y = counts(300, 4, 400)
    places = np.sort(np.random.default_rng(0).choice(2**19, 400, replace=False))
    wide = sp.csr_array((X.data, places[X.indices], X.indptr), shape=(300, 2**19))
    narrow, model = (LinearMCL(0.1, tol=1e-10, warm_start=True, **options) for _ in range(2))
    tracemalloc.start()
    model.fit(wide, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * model.coef_.nbytes
    np.testing.assert_allclose(model.coef_[:, places], narrow.fit(X, y).coef_, atol=1e-4)
    assert np.count_nonzero(model.coef_) == np.count_nonzero(model.coef_[:, places])
    assert model.fit(wide, y).n_iter_ <= 1


@pytest.mark.parametrize("solver", ["auto", "newton-cholesky", "newton-cg"])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("T", "intercept"), [(1, False), (0, True)])
def test_more_columns_than_rows(solver, loss, T, intercept):
    X, y = blobs(24, 3000)
    X[-3:] = X[:3]  # a singular Gram matrix
    X, weights = X / 30 + intercept * 50, np.arange(24) % 4
    model = LinearMCL(temperature=T, loss=loss, fit_intercept=intercept, solver=solver, tol=1e-7).fit(X, y, weights)
    centred = X - intercept * 50
    best = optimum(features_of(centred @ centred.T), y, 1, T, loss=loss, fit_intercept=intercept, weights=weights)
    assert_optimal(model, X, y, best, weights)
    assert model.set_params(warm_start=True).fit(X, y, weights).n_iter_ <= 1


def test_wide_rows_are_svc_even_where_the_gram_matrix_loses_its_digits():
    X, y = blobs(20, 200, 2)
    model = LinearMCL(0.01, temperature=0, tol=1e-9, solver="newton-cg")
    theirs = SVC(kernel="linear", C=0.02, tol=1e-8).fit(X, y)
    np.testing.assert_allclose(model.fit(X, y).decision_function(X), theirs.decision_function(X), atol=1e-3)
    X[:, 0] *= 1e9
    assert_optimal(model.set_params(tol=1e-6).fit(X, y), X, y, optimum(X, y, 0.01, 0))


def test_a_limit_that_leaves_the_intercept_unsettled_is_reported():
    X, y = blobs(600, 5, 6)
    X, weights = X / 30, 1 + 4.0 * y
    settled = LinearMCL(1e-3, solver="dual", random_state=0).fit(X, y, weights)
    with pytest.warns(ConvergenceWarning, match="intercepts must have settled"):
        early = LinearMCL(1e-3, solver="dual", random_state=0, max_iter=settled.n_iter_ - 1).fit(X, y, weights)
    assert early.report_.status == "max_iter"
    assert early.report_.gap * early.report_.objective < 0.005 * (early.coef_**2).sum()  # the gap alone would pass


@pytest.mark.parametrize("solver", ["dual", "newton-cg"])
@pytest.mark.parametrize(("margin", "T"), [(1, 1), (0, 1), (1, 0)])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_unit_of_the_scores_does_not_matter(unit, margin, T, solver):
    """Multiplying C, the margin and the temperature by one number multiplies the coefficients by it."""
    X, y = blobs(300, 20, 4)
    for kind in (LinearMCL, KernelMCL):
        plain, scaled = (kind(k, margin=k * margin, temperature=k * T, solver=solver).fit(X / 4, y) for k in (1, unit))
        assert scaled.report_.objective == pytest.approx(unit**2 * plain.report_.objective, rel=plain.tol)
        assert scaled.n_iter_ <= 2 * plain.n_iter_
