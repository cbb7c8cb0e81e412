"""What users of scikit-learn's classifiers type, and expect."""

import inspect
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.svm import SVC

from closs import GentleBoostC, KernelMCL, KernelMCLCV, LinearMCL
from closs._paths.constant import least_constant_hinge
from closs._system import threads
from support import LOSSES, assert_same_scores, blobs, optimum

X, y = blobs()


@pytest.mark.parametrize(("n_threads", "expected"), [(-1, 5), (None, 1), (3, 3), (2**31, 64)])
def test_minus_one_threads_is_all_cores(make, monkeypatch, n_threads, expected):
    counts, team = [], threads.Team
    monkeypatch.setattr(threads, "_usable_cores", lambda: 5)
    monkeypatch.setattr(threads, "Team", lambda count: counts.append(count) or team(count))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    make(n_threads=n_threads).fit(X, y)
    assert counts[0] == expected


def test_other_negative_thread_counts_are_refused(make):
    with pytest.raises(ValueError, match="n_threads"):
        make(n_threads=-2).fit(X, y)


@pytest.mark.parametrize("solver", ["auto", "dual"])
@pytest.mark.parametrize("kind", [LinearMCL, KernelMCL])
def test_minus_one_iterations_is_no_cap(kind, solver):
    model = kind(0.5, temperature=0, tol=1e-10, solver=solver, max_iter=-1).fit(X, y == 0)
    theirs = SVC(kernel=getattr(model, "kernel", "linear"), tol=1e-9, max_iter=-1).fit(X, y == 0)
    np.testing.assert_allclose(model.decision_function(X), theirs.decision_function(X), atol=1e-3)


@pytest.mark.parametrize("kind", [LinearMCL, KernelMCL, GentleBoostC])
@pytest.mark.parametrize(
    ("name", "equivalent"), [("n_jobs", "n_threads"), ("penalty", "l1_ratio"), ("probability", "temperature > 0")]
)
def test_foreign_parameters_name_their_equivalent(kind, name, equivalent):
    with pytest.raises(TypeError, match=f"{name}.*{equivalent}"):
        kind(**{name: 1})
    with pytest.raises(ValueError, match=f"{name}.*{equivalent}"):
        kind().set_params(**{name: 1})
    assert "temperature" in inspect.signature(kind).parameters


def test_a_subclass_may_take_a_foreign_parameter():
    class Parallel(LinearMCL):
        def __init__(self, n_jobs=None):
            super().__init__(n_threads=n_jobs)
            self.n_jobs = n_jobs

    assert Parallel(n_jobs=1).set_params(n_jobs=2).get_params() == {"n_jobs": 2}


@pytest.mark.parametrize(
    ("name", "value", "equivalent"),
    [("C", np.inf, "large C"), ("solver", "lbfgs", "Use solver='auto'"), ("loss", "hinge", "temperature=0")],
)
def test_foreign_values_name_their_equivalent(mcl, name, value, equivalent):
    with pytest.raises(ValueError, match=equivalent):
        mcl(**{name: value}).fit(X, y)


def overlapping():
    labels = np.repeat([0, 1, 2], [270, 15, 15])
    return np.random.default_rng(0).normal(size=(300, 4)) + 0.5 * np.eye(3, 4)[labels], labels


@pytest.mark.parametrize("loss", ["crammer_singer", "lee_lin_wahba"])
def test_an_all_zero_optimum_is_pointed_out(loss):
    with pytest.warns(UserWarning, match="temperature > 0, class_weight") as caught:
        model = LinearMCL(temperature=0, loss=loss).fit(*overlapping())
    assert caught[0].filename == __file__
    assert np.abs(model.coef_).max() < 1e-3


@pytest.mark.parametrize(
    "model",
    [
        LinearMCL(),
        LinearMCL(temperature=0, class_weight="balanced"),
        LinearMCL(temperature=0, loss="weston_watkins"),
        KernelMCL(10, temperature=0),
    ],
)
def test_other_optima_raise_no_warning(model):
    rows, labels = overlapping()
    with warnings.catch_warnings(action="error"):
        assert np.ptp(model.fit(rows, labels).margin_vectors(rows)[:, 1]) > 0.1


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("seed", range(6))
def test_the_least_constant_hinge(loss, intercept, seed):
    weights = np.random.default_rng(seed).lognormal(0, 1.5, 2 + seed)
    best = optimum(np.zeros((2 + seed, 1)), np.arange(2 + seed), 1, 0, 1, loss, intercept, weights)
    assert least_constant_hinge(loss, weights, intercept=intercept) == pytest.approx(best, rel=1e-7)


@pytest.mark.parametrize("m", [2, 3])
@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, sp.csr_array])
@pytest.mark.parametrize("backwards", [False, True])
def test_a_model_from_coefficients(m, form, backwards):
    theirs = LogisticRegression().fit(X, np.array(["a", "b", "c"])[y % m])
    coef, intercept, classes = theirs.coef_, theirs.intercept_, theirs.classes_
    if backwards:
        sign = -1 if m == 2 else 1
        coef, intercept, classes = sign * coef[::-1], sign * intercept[::-1], classes[::-1].tolist()
    model = pickle.loads(pickle.dumps(LinearMCL.from_coefficients(form(coef), intercept, classes, margin=0)))
    assert model.predict(X).tolist() == theirs.predict(X).tolist()
    np.testing.assert_allclose(model.predict_proba(X), theirs.predict_proba(X))
    np.testing.assert_allclose(model.decision_function(X), theirs.decision_function(X))
    assert not hasattr(model, "report_")


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("solver", "l1_ratio"), [("newton-cholesky", 0), ("dual", 0), ("auto", 0.5)])
def test_coefficients_that_do_not_sum_to_zero_start_a_fit(loss, solver, l1_ratio):
    settings = {"loss": loss, "solver": solver, "l1_ratio": l1_ratio, "tol": 1e-9}
    cold = LinearMCL(**settings).fit(X, y)
    coef, intercept = cold.coef_ + (not l1_ratio), cold.intercept_ + 5
    model = LinearMCL.from_coefficients(coef, intercept, [0, 1, 2], warm_start=True, **settings)
    np.testing.assert_allclose(model.decision_function(X), X @ coef.T + intercept)
    coef[:] = 0
    assert_same_scores(model, cold, X, atol=1e-12)
    assert model.fit(X, y).n_iter_ < cold.n_iter_
    assert_same_scores(model, cold, X, atol=1e-3)


def test_coefficients_in_a_frame_name_the_features():
    frame = pd.DataFrame(np.eye(3, 4), columns=list("abcd"))
    model = LinearMCL.from_coefficients(frame, 0, [0, 1, 2])
    assert model.predict(frame).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("dcba")])


@pytest.mark.parametrize(
    ("arguments", "parameters", "cause"),
    [
        ((np.eye(2), 0, [0, 1]), {}, r"shape \(1, n_features\)"),
        ((np.eye(3), [0, 0], [0, 1, 2]), {}, r"intercept \(3,\)"),
        ((np.eye(3), 0, [0, 1, 1]), {}, "distinct"),
        ((np.full((3, 3), np.nan), 0, [0, 1, 2]), {}, "coef contains NaN"),
        ((np.eye(3), np.inf, [0, 1, 2]), {}, "intercept contains"),
        ((np.eye(3), 1, [0, 1, 2]), {"fit_intercept": False}, "fit_intercept"),
        ((np.eye(3), 0, [0, 1, 2]), {"temperature": -1}, "temperature"),
    ],
)
def test_bad_coefficients_are_named(arguments, parameters, cause):
    with pytest.raises(ValueError, match=cause):
        LinearMCL.from_coefficients(*arguments, **parameters)


@pytest.mark.parametrize("ratio", [0, 0.4, 1])
def test_the_manuals_conversion_of_a_two_class_elastic_net(ratio):
    named = {"penalty": "elasticnet"} if LogisticRegression().l1_ratio is None else {}  # before scikit-learn 1.8
    theirs = LogisticRegression(C=0.5, l1_ratio=ratio, solver="saga", tol=1e-10, max_iter=10_000, **named)
    ours = LinearMCL(0.5 / (2 - ratio), l1_ratio=ratio / (2 - ratio), margin=0, tol=1e-11)
    np.testing.assert_allclose(ours.fit(X, y == 0).coef_, theirs.fit(X, y == 0).coef_, atol=1e-4)


def test_the_flat_coefficients_of_a_two_class_ridge():
    rows, labels = blobs(60, 3, 2)
    ridge = RidgeClassifier().fit(rows, labels)
    model = LinearMCL.from_coefficients(np.ravel(ridge.coef_), ridge.intercept_, ridge.classes_)
    np.testing.assert_allclose(model.decision_function(rows), ridge.decision_function(rows), atol=1e-12)


def test_a_tuned_estimator_names_its_list_for_a_single_value():
    with pytest.raises(TypeError, match="Give a list as gammas"):
        KernelMCLCV(gamma=1)
