import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize, scale
from sklearn.svm import SVC

from closs import LinearMCL, losses
from support import LOSSES, SOLVERS, assert_optimal, blobs, fitted_peer, optimum

IRIS = {  # from Clarabel, at T = 1, 0.1, 0.01 and 0
    "crammer_singer": [47.002838, 16.448805, 15.639783, 15.604187],
    "weston_watkins": [47.064615, 16.448805, 15.639783, 15.604187],
    "lee_lin_wahba": [230.42344, 143.350709, 142.040413, 141.989974],
}


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("loss", LOSSES)
def test_iris_objectives(loss, solver):
    models = [LinearMCL(temperature=T, loss=loss, solver=solver, tol=1e-9, max_iter=50_000) for T in (1, 0.1, 0.01, 0)]
    objectives = [model.fit(*load_iris(return_X_y=True)).report_.objective for model in models]
    np.testing.assert_allclose(objectives, IRIS[loss], rtol=0, atol=6e-6 if loss == "lee_lin_wahba" else 6e-7)


def small_set(name):
    X, y = {"wine": load_wine, "cancer": load_breast_cancer, "iris": load_iris}[name.split()[-1]](return_X_y=True)
    X, y = X[::2], y[::2]
    return {"raw": X, "scaled": scale(X), "unit": normalize(X)}[name.split()[0]], y


@pytest.mark.parametrize("name", ["raw wine", "scaled wine", "unit iris", "raw cancer"])
@pytest.mark.parametrize("T", [2, 0.05, 0])
@pytest.mark.parametrize("C", [1e-4, 1, 1e4])
def test_the_optimum_of_an_independent_solver(name, T, C):
    X, y = small_set(name)
    best = optimum(X, y, C, T)
    for tol in (1e-2, 1e-7):
        assert_optimal(LinearMCL(C, temperature=T, tol=tol).fit(X, y), X, y, best)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("T", [0.5, 0])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_all_solvers_and_storages_reach_one_optimum(loss, T, intercept, weighted):
    X, y = blobs(80, 6, 4)
    X *= np.abs(X) > 0.7
    weights = np.random.default_rng(1).choice([0, 0.5, 1, 3], len(y)) if weighted else np.ones(len(y))
    options = {"C": 0.5, "temperature": T, "margin": 1.5, "loss": loss, "fit_intercept": intercept}
    best = optimum(X, y, weights=weights, **options)
    for solver in SOLVERS:
        for rows in (X, sp.csr_array(X)):
            model = LinearMCL(solver=solver, tol=1e-7, max_iter=20_000, **options).fit(rows, y, weights)
            assert_optimal(model, X, y, best, weights)
            assert model.report_.solver == solver
            np.testing.assert_allclose(model.margin_vectors(rows).sum(axis=1), 0, atol=1e-9)


@pytest.mark.parametrize("T", [1, 0.05, 0])
def test_solvers_agree_on_wide_sparse_rows_with_many_classes(T):
    rng, y = np.random.default_rng(0), np.arange(60) % 30
    words = (rng.integers(30, size=(60, 6)) + 8 * y[:, None]).ravel()
    X = normalize(sp.csr_array((np.ones(len(words)), (np.repeat(np.arange(60), 6), words))))
    solvers = ("auto", "dual", "newton-cg")
    auto, dual, newton = (LinearMCL(10, temperature=T, solver=solver, tol=1e-6).fit(X, y) for solver in solvers)
    assert auto.report_.solver == "dual" or T == 1  # where Newton's method needs less work
    assert_optimal(auto, X, y, newton.report_.objective)
    assert_optimal(dual, X, y, newton.report_.objective)


def test_sampled_curvature_reaches_the_optimum():
    X, y = blobs(30_000, 5, 4)
    X[:5] *= 300
    y[:3] = 4
    assert_optimal(LinearMCL(tol=1e-8).fit(X, y), X, y, optimum(X, y))


@pytest.mark.parametrize("m", [2, 10])
def test_margin_zero_is_logistic_regression(m):
    X, y = load_digits(n_class=m, return_X_y=True)
    ours = LinearMCL(0.01, margin=0, tol=1e-12).fit(X, y)
    theirs = fitted_peer(LogisticRegression(C=0.02 if m == 2 else 0.01, solver="newton-cg", tol=1e-12), X, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)


def test_two_classes_at_zero_temperature_are_an_svm_at_twice_c():
    X, y = blobs(100, 4, 2, spread=1)
    ours, theirs = LinearMCL(0.7, temperature=0, tol=1e-11).fit(X, y), SVC(kernel="linear", C=1.4, tol=1e-9).fit(X, y)
    assert (ours.coef_.shape, ours.intercept_.shape, ours.margin_vectors(X).shape) == ((1, 4), (1,), (100, 2))
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)


def test_probabilities_follow_the_fit_and_not_later_parameters():
    X, y = blobs()
    model = LinearMCL(temperature=0.5, margin=2, loss="weston_watkins").fit(X, y)
    expected = losses.probabilities(
        X @ model.coef_.T + model.intercept_, temperature=0.5, margin=2, loss="weston_watkins"
    )
    model.set_params(temperature=0, margin=1, loss="crammer_singer")
    np.testing.assert_allclose(model.predict_proba(X), expected)
    np.testing.assert_allclose(model.predict_log_proba(X), np.log(expected))
    assert not hasattr(LinearMCL(temperature=0), "predict_proba")
    with pytest.raises(AttributeError, match="temperature > 0"):
        model.fit(X, y).set_params(temperature=1).predict_proba(X)


def test_report_and_progress(mcl, capsys):
    X, y = blobs()
    quiet = mcl(temperature=0, tol=1e-5).fit(X, y)
    report, history = quiet.report_, quiet.report_.history
    assert history.dtype.names == ("seconds", "temperature", "objective", "gap")
    assert len(history) == report.n_iter == quiet.n_iter_
    assert (history.objective[-1], history.gap[-1]) == (report.objective, report.gap)
    assert (np.diff(history.seconds) >= 0).all()
    assert (np.diff(history.gap) <= 0).all()
    with pytest.raises(AttributeError):
        report.gap = 0
    assert capsys.readouterr() == ("", "")
    for verbose, stream in [(1, "err"), (2, "out")]:
        loud = mcl(temperature=0, tol=1e-5, verbose=verbose).fit(X, y)
        assert "gap=" in getattr(capsys.readouterr(), stream)
        np.testing.assert_array_equal(loud.margin_vectors(X), quiet.margin_vectors(X))
