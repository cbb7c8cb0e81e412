"""What users of scikit-learn's classifiers type, and expect."""

import inspect
import warnings

import numpy as np
import pytest
from sklearn.svm import SVC

from closs import GentleBoostC, KernelMCL, LinearMCL
from closs._estimators.constant import least_constant_hinge
from support import LOSSES, assert_same_scores, blobs, optimum

X, y = blobs()


def test_minus_one_threads_is_all_cores(make):
    assert_same_scores(make(n_threads=-1).fit(X, y), make().fit(X, y), X, atol=0)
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
