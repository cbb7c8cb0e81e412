"""Sparsity penalties, against Clarabel and scikit-learn."""

import pickle
import warnings

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

from closs import LinearMCL, LinearMCLCV, regularization_path, temperature_path
from closs._core import Team
from closs._problems.problem import Settings
from closs._problems.sparsity import SparseProblem
from closs._solvers.proximal.steps import ProximalSteps
from support import LOSSES, blobs, class_rows, loss_values, words

PENALTIES = [(1.0, "weights"), (0.5, "weights"), (1.0, "features"), (0.5, "features")]
X, y = blobs(36, 9, 4)
X = np.where(np.abs(X) < 0.5, 0, X) + 3 * (np.arange(9) == 0)  # with zeros, and one column that has none
WEIGHTS = np.random.default_rng(1).integers(0, 4, len(y)) / 2


def lasso(**parameters):
    return LinearMCL(**{"l1_ratio": 1.0, "tol": 1e-7, **parameters})


def objective(model, X, y, weights=1.0):
    """From the public attributes alone."""
    rows, ratio = class_rows(model, model.coef_), model.l1_ratio
    scores = X @ rows.T + class_rows(model, model.intercept_)
    norm = np.abs(rows).sum() if model.sparsity == "weights" else np.linalg.norm(rows, axis=0).sum()
    losses = loss_values(scores, y, model.loss, model.temperature, model.margin)
    return ratio * norm + (1 - ratio) / 2 * (rows**2).sum() + model.C * (weights * losses).sum()


def conic_optimum(model, X, y, weights=1.0):
    """Clarabel's objective and coefficients, for the model's parameters."""
    m, T, ratio, relative = y.max() + 1, model.temperature, model.l1_ratio, model.loss != "lee_lin_wahba"
    B, intercepts, own = cp.Variable((X.shape[1], m)), cp.Variable((1, m)), np.eye(m)[y]
    scores = X @ B + model.fit_intercept * np.ones((len(y), 1)) @ intercepts
    reference = relative * cp.sum(cp.multiply(scores, own), axis=1, keepdims=True) @ np.ones((1, m))
    z = cp.multiply(1 - own, model.margin + scores - reference)
    if model.loss == "crammer_singer":
        losses = T * cp.log_sum_exp(z / T, axis=1) if T else cp.max(z, axis=1)
    else:
        losses = cp.sum(cp.multiply(1 - own, T * cp.logistic(z / T) if T else cp.pos(z)), axis=1)
    norm = cp.sum(cp.abs(B)) if model.sparsity == "weights" else cp.sum(cp.norm(B, axis=1))
    total = ratio * norm + (1 - ratio) / 2 * cp.sum_squares(B) + model.C * cp.sum(cp.multiply(weights, losses))
    problem = cp.Problem(cp.Minimize(total), [cp.sum(intercepts) == 0, *[cp.sum(B, axis=1) == 0] * (not relative)])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    return problem.value, B.value.T


def assert_optimal(model, X, y, best, weights=1.0):
    report = model.report_
    assert report.status == "converged"
    assert report.gap <= model.tol
    assert report.objective == pytest.approx(objective(model, X, y, weights), rel=1e-11)
    assert report.objective * (1 - report.gap) <= best * (1 + 1e-8)
    assert report.objective >= best * (1 - 1e-7)
    if model.loss == "lee_lin_wahba" and len(model.coef_) > 1:
        np.testing.assert_allclose(np.c_[model.coef_, model.intercept_].sum(axis=0), 0, atol=1e-10)


def assert_agree(first, second):
    """Each one's objective is within the other's certificate."""
    for one, other in ((first.report_, second.report_), (second.report_, first.report_)):
        assert one.status == "converged"
        assert one.objective * (1 - one.gap) <= other.objective * (1 + 1e-12)


@pytest.mark.parametrize(("l1_ratio", "sparsity"), PENALTIES)
@pytest.mark.parametrize("temperature", [1.0, 0.1, 0.0])
@pytest.mark.parametrize("loss", LOSSES)
def test_every_route_reaches_the_conic_optimum(loss, temperature, l1_ratio, sparsity):
    model = lasso(C=0.15, loss=loss, temperature=temperature, l1_ratio=l1_ratio, sparsity=sparsity)
    best, coefficients = conic_optimum(model, X, y, WEIGHTS)
    for rows in (X, sp.csr_matrix(X)):
        for solver in ("newton-cholesky", "newton-cg"):
            assert_optimal(model.set_params(solver=solver).fit(rows, y, WEIGHTS), X, y, best, WEIGHTS)
            if temperature > 0 and (l1_ratio, sparsity) != (1, "weights"):  # the minimiser is unique
                np.testing.assert_array_equal(model.coef_ == 0, np.abs(coefficients) < 1e-6)


@pytest.mark.parametrize("sparsity", ["weights", "features"])
@pytest.mark.parametrize("temperature", [1.0, 0.0])
@pytest.mark.parametrize(("classes", "fit_intercept"), [(2, True), (2, False), (3, False)])
def test_two_classes_and_no_intercept(classes, fit_intercept, temperature, sparsity):
    model = lasso(C=0.5, temperature=temperature, sparsity=sparsity, fit_intercept=fit_intercept)
    assert_optimal(model.fit(X, y % classes), X, y % classes, conic_optimum(model, X, y % classes)[0])


@pytest.mark.parametrize("sparsity", ["weights", "features"])
@pytest.mark.parametrize("temperature", [1.0, 0.0])
@pytest.mark.parametrize("tol", [1e-2, 1e-7])
def test_working_sets_lose_no_feature(tol, temperature, sparsity):
    rows, labels = words(90, 500, 3)
    model = lasso(C=4, temperature=temperature, sparsity=sparsity, tol=tol)
    best, _ = conic_optimum(model, rows, labels)
    for stored in (rows, rows.toarray()):
        assert_optimal(model.fit(stored, labels), rows, labels, best)
        assert 0 < model.coef_.any(axis=0).sum() < 120


@pytest.mark.parametrize(("l1_ratio", "sparsity"), PENALTIES[:3])
def test_a_model_certified_by_projected_multipliers_is_optimal(monkeypatch, l1_ratio, sparsity):
    projections, project = [], ProximalSteps._project
    monkeypatch.setattr(ProximalSteps, "_project", lambda *given: projections.append(1) or project(*given))
    rows, labels = words(1000, 400, 5)
    model = lasso(C=10, margin=0, l1_ratio=l1_ratio, sparsity=sparsity, solver="newton-cg", tol=1e-4).fit(rows, labels)
    assert bool(projections) == (l1_ratio == 1)  # only then has the dual any constraints
    exact = clone(model).set_params(solver="newton-cholesky", tol=1e-9).fit(rows, labels)
    assert_optimal(model, rows, labels, objective(exact, rows, labels))


@pytest.mark.parametrize(("classes", "l1_ratio"), [(2, 1.0), (3, 1.0), (3, 0.4)])
def test_it_is_scikit_learns_logistic_regression(classes, l1_ratio):
    rows, labels = blobs(90, 8, classes)
    named = {"penalty": "elasticnet"} if LogisticRegression().l1_ratio is None else {}  # before scikit-learn 1.8
    saga = LogisticRegression(C=0.2, l1_ratio=l1_ratio, solver="saga", tol=1e-10, max_iter=10_000, **named)
    saga.set_params(random_state=0).fit(rows, labels)
    model = lasso(C=0.2, margin=0, l1_ratio=l1_ratio, tol=1e-11).fit(rows, labels)
    assert (saga.coef_ == 0).any()
    np.testing.assert_array_equal(model.coef_ == 0, saga.coef_ == 0)
    np.testing.assert_allclose(model.coef_, saga.coef_, atol=1e-5)
    np.testing.assert_allclose(model.decision_function(rows), saga.decision_function(rows), atol=1e-4)
    np.testing.assert_allclose(model.predict_proba(rows), saga.predict_proba(rows), atol=1e-5)


@pytest.mark.parametrize("sparsity", ["weights", "features"])
@pytest.mark.parametrize("loss", LOSSES)
def test_paths_agree_with_cold_fits(loss, sparsity):
    rows, labels = words()
    model = lasso(C=2, loss=loss, sparsity=sparsity, tol=1e-5)
    Cs = regularization_path(model, rows, labels, [0.01, 0.5, 2, 8])
    for point in Cs + temperature_path(model, rows, labels, [0.3, 0]):
        assert_agree(point, clone(point).fit(rows, labels))
    counts = [np.count_nonzero(point.coef_) for point in Cs]
    assert counts[0] == 0 < counts[2] < counts[3]


def test_a_warm_start_may_come_from_any_penalty():
    model = lasso(warm_start=True).fit(X, y)
    assert model.fit(X, y).n_iter_ == 1
    changes = [{"l1_ratio": 0}, {"l1_ratio": 1}, {"loss": "lee_lin_wahba"}, {"loss": "weston_watkins"}]
    for change in [*changes, {"sparsity": "features"}, {"temperature": 0}, {"sparsity": "weights", "C": 0.1}]:
        model.sparsify().set_params(**change).fit(X, y)
        assert_agree(model, clone(model).fit(X, y))
    emptied = X * (np.arange(X.shape[1]) != 1)
    assert model.coef_[:, 1].any()
    assert not model.fit(emptied, y).coef_[:, 1].any()


@pytest.mark.parametrize("temperature", [1.0, 0.0])
def test_a_warm_start_on_columns_far_from_zero(temperature):
    model = lasso(l1_ratio=0.5, temperature=temperature, warm_start=True, tol=1e-5).fit(X + 1e6, y)
    assert abs(model.coef_.sum()) > 0.01  # so that the offset moves all the intercepts together
    model.set_params(C=4).fit(X + 1e6, y)
    assert model.report_.objective == pytest.approx(conic_optimum(model, X, y)[0], rel=1e-5)


@pytest.mark.parametrize(("l1_ratio", "sparsity"), PENALTIES[1:3])
@pytest.mark.parametrize("temperature", [1.0, 0.0])
@pytest.mark.parametrize("loss", LOSSES)
def test_the_largest_C_of_an_empty_model(loss, temperature, l1_ratio, sparsity):
    settings = Settings(4, loss, 1.0, True, "auto", 0, l1_ratio=l1_ratio, sparsity=sparsity)
    C = SparseProblem.of(X, y.astype(np.int32), WEIGHTS, settings, Team(1)).largest_empty_C(temperature)
    model = lasso(C=C, loss=loss, temperature=temperature, l1_ratio=l1_ratio, sparsity=sparsity, tol=1e-4)
    assert not model.fit(X, y, WEIGHTS).coef_.any()
    assert not model.sparsify().decision_function(X).std(axis=0).round(12).any()
    if temperature > 0:
        assert model.set_params(C=1.01 * C).fit(X, y, WEIGHTS).coef_.any()


@pytest.mark.parametrize("temperature", [1.0, 0.0])
def test_a_stopped_fit_has_a_true_certificate(temperature):
    model = lasso(temperature=temperature)
    best, _ = conic_optimum(model, X, y)
    for steps in (1, 2, 4):
        with pytest.warns(ConvergenceWarning, match="max_iter"):
            report = model.set_params(max_iter=steps).fit(X, y).report_
        assert report.objective == pytest.approx(objective(model, X, y), rel=1e-11)
        assert report.objective * (1 - report.gap) <= best


@pytest.mark.parametrize("sparsity", ["weights", "features"])
@pytest.mark.parametrize("dense", [False, True])
def test_threads_and_progress_change_no_bit(dense, sparsity):
    rows, labels = words(6000, 6000, 12)
    rows, labels = (rows[:1500, :150].toarray(), labels[:1500]) if dense else (rows, labels)
    first = lasso(C=1, sparsity=sparsity, tol=1e-4, n_threads=1).fit(rows, labels)
    second = clone(first).set_params(n_threads=3, verbose=2).fit(rows, labels)
    np.testing.assert_array_equal(first.coef_, second.coef_)


def test_margin_vectors_are_the_centred_decision_function():
    model = lasso(C=0.3).fit(X, y, y != 2)
    scores, active = X @ model.coef_.T + model.intercept_, [0, 1, 3]
    assert np.abs(scores.sum(axis=1)).max() > 0.1
    np.testing.assert_allclose(model.decision_function(X)[:, active], scores[:, active], atol=1e-12)
    assert (model.decision_function(X).argmax(axis=1) != 2).all()
    scores[:, active] -= scores[:, active].mean(axis=1, keepdims=True)
    np.testing.assert_allclose(model.margin_vectors(X), scores, atol=1e-12)


@pytest.mark.parametrize("classes", [2, 5])
def test_a_sparse_model_is_small_and_predicts_the_same(classes):
    rows, labels = words(m=classes, p=20_000)
    model = lasso(C=3, tol=1e-4).fit(rows, labels)
    coefficients, scores = model.coef_, model.decision_function(rows)
    assert len(pickle.dumps(model)) < coefficients.nbytes / 20
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).coef_, coefficients, strict=True)

    for sparse in (model.sparsify(), pickle.loads(pickle.dumps(model))):
        assert sp.issparse(sparse.coef_)
        np.testing.assert_allclose(sparse.decision_function(rows), scores, atol=1e-12)
        np.testing.assert_allclose(sparse.decision_function(rows[:3].toarray()), scores[:3], atol=1e-12)
    spoilt = rows[:2].toarray()
    spoilt[0, np.flatnonzero(~coefficients.any(axis=0))[0]] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.predict(spoilt)
    np.testing.assert_array_equal(model.densify().coef_, coefficients, strict=True)


@pytest.mark.parametrize("density", [0.0, 0.03, 0.5])
@pytest.mark.parametrize("count", [2, 300])
@pytest.mark.parametrize("stored", [np.array, np.asfortranarray, np.float32, sp.csr_array])
def test_sparse_coefficients_give_numpys_scores(stored, count, density):
    rng = np.random.default_rng(0)
    coef = rng.normal(size=(4, 200)) * (rng.random((4, 200)) < density) * (np.arange(200) > 0)
    rows = rng.integers(-3, 4, (count, 200)) * (rng.random((count, 200)) < 0.4) / 2
    model = LinearMCL.from_coefficients(coef, np.arange(4.0), np.arange(4)).sparsify()
    for form in (sp.csr_matrix, sp.csc_array):
        model.coef_ = form(coef)
        np.testing.assert_allclose(model.decision_function(stored(rows)), rows @ coef.T + np.arange(4), atol=1e-12)
    rows[-1, 0] = np.inf  # in a column that the model does not use
    with pytest.raises(ValueError, match="inf"):
        model.predict(stored(rows))
    model.coef_ = sp.csr_matrix(coef[:, 1:])
    with pytest.raises(ValueError, match="columns"):
        model.predict(stored(rows))
    model.coef_ = sp.csr_matrix(np.eye(4, 200))
    model.coef_.indices[-1] = 200
    with pytest.raises(ValueError, match="outside its shape"):
        model.predict(stored(rows))


def test_feature_selectors_find_the_informative_columns():
    rows, labels = blobs(150, 12, 3)
    for sparsity in ("weights", "features"):
        model = LinearMCL(C=0.04, l1_ratio=1, sparsity=sparsity)
        for selector in (SelectFromModel(model), RFE(model, n_features_to_select=3)):
            assert selector.fit(rows, labels).get_support(indices=True).tolist() == [0, 1, 2]


def test_the_default_selection_is_every_feature_in_use():
    selector = SelectFromModel(lasso(C=0.5)).fit(X, y)
    np.testing.assert_array_equal(selector.get_support(), selector.estimator_.coef_.any(axis=0))


@pytest.mark.parametrize("sparsity", ["weights", "features"])
def test_the_search_starts_from_the_empty_model(sparsity):
    rows, labels = blobs(150, 30, 3)
    weights = np.full(len(labels), 5.0)
    search = LinearMCLCV(l1_ratio=1, sparsity=sparsity).fit(rows, labels, weights)
    first = search.cv_results_["params"][0]
    assert not lasso(sparsity=sparsity, **first).fit(rows, labels, weights).coef_.any()
    assert lasso(sparsity=sparsity, **first).set_params(C=1.01 * first["C"]).fit(rows, labels, weights).coef_.any()
    assert search.coef_[:, :3].any(axis=0).all()
    assert search.coef_.any(axis=0).sum() < 25
    assert_agree(
        search, lasso(C=search.C_, temperature=search.temperature_, sparsity=sparsity).fit(rows, labels, weights)
    )


def test_what_cannot_be_done_is_refused():
    with pytest.raises(ValueError, match="solver='dual' needs l1_ratio=0"):
        lasso(solver="dual").fit(X, y)
    for name, value in (("l1_ratio", 1.5), ("l1_ratio", -0.1), ("l1_ratio", None), ("sparsity", "rows")):
        with pytest.raises(ValueError, match=name):
            LinearMCL(**{name: value}).fit(X, y)
    with pytest.raises(NotFittedError):
        lasso().sparsify()


@parametrize_with_checks([LinearMCL(l1_ratio=0.5, tol=1e-12)])
def test_estimator_checks(estimator, check):
    check(estimator)
