import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from closs import KernelMCL, LinearMCL, PathSearchCV
from support import blobs

X, y = blobs(90, spread=1.5)
GRID = {"C": [0.1, 3], "temperature": [1, 0.4]}
PIPELINE = Pipeline([("scale", StandardScaler()), ("mcl", LinearMCL(tol=1e-10))])
CASES = {
    "linear": (LinearMCL(tol=1e-10), [GRID, {"margin": [0, 2]}], {}, X, {}),
    "kernel": (KernelMCL(tol=1e-10), {**GRID, "gamma": [0.1, 1]}, {"n_jobs": 2}, X, {}),
    "precomputed": (KernelMCL(kernel="precomputed", tol=1e-10), GRID, {}, rbf_kernel(X), {}),
    "pipeline": (
        PIPELINE,
        {"mcl__C": [0.1, 3], "scale__with_std": [True, False]},
        {},
        pd.DataFrame(X * 5).add_prefix("x"),
        {},
    ),
    "groups": (LinearMCL(tol=1e-10), GRID, {"cv": GroupKFold(3)}, X, {"groups": np.arange(90) // 10}),
    "metrics": (
        LinearMCL(tol=1e-10),
        GRID,
        {"scoring": ["roc_auc_ovr", "neg_log_loss"], "refit": "neg_log_loss"},
        X,
        {},
    ),
    "svm": (LinearMCL(temperature=0, tol=1e-10), {"C": [0.01, 1]}, {"scoring": None}, X, {}),
}


@pytest.mark.parametrize("case", CASES)
def test_it_stands_in_for_grid_search(case):
    estimator, grid, options, rows, arguments = CASES[case]
    options = {"scoring": "neg_log_loss", "cv": 3, **options}
    ours, theirs = (kind(estimator, grid, **options).fit(rows, y, **arguments) for kind in (PathSearchCV, GridSearchCV))
    assert set(ours.cv_results_) == set(theirs.cv_results_)
    for key, expected in theirs.cv_results_.items():
        if "test_" in key:
            np.testing.assert_allclose(ours.cv_results_[key], expected, atol=1e-4, err_msg=key)
        elif key.startswith("param_"):
            assert ours.cv_results_[key].tolist() == expected.tolist()
    for name in ("best_params_", "best_index_", "n_splits_", "multimetric_", "n_features_in_"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert {name for name in vars(theirs) if name.endswith("_")} == {name for name in vars(ours) if name.endswith("_")}
    assert ours.score(rows, y) == pytest.approx(theirs.score(rows, y))
    np.testing.assert_array_equal(ours.predict(rows), theirs.predict(rows))
    assert repr(clone(ours)).startswith("PathSearchCV")


@pytest.mark.parametrize("piped", [False, True])
def test_weights_reach_the_fit_and_the_scorer(piped):
    weights, model = np.arange(90) % 4 + 0.5, LinearMCL(tol=1e-10)
    estimator = Pipeline([("nothing", "passthrough"), ("mcl", model)]) if piped else model
    search = PathSearchCV(estimator, {"mcl__C" if piped else "C": [1]}, cv=3).fit(X, y, sample_weight=weights)
    folds = StratifiedKFold(3).split(X, y)
    expected = [
        log_loss(y[b], model.fit(X[a], y[a], weights[a]).predict_proba(X[b]), sample_weight=weights[b])
        for a, b in folds
    ]
    assert search.best_score_ == pytest.approx(-np.mean(expected), abs=1e-5)
    np.testing.assert_allclose(search.predict_proba(X), model.fit(X, y, weights).predict_proba(X))


@pytest.mark.parametrize("estimator", [LinearMCL(tol=1e-10), KernelMCL(tol=1e-10)])
@pytest.mark.parametrize("common", [2, 3])
def test_a_fold_that_lacks_a_class_scores_against_all_classes(estimator, common):
    labels = np.r_[-1, np.arange(89) % common]
    search = PathSearchCV(estimator, {"C": [1]}, cv=KFold(3)).fit(X, labels)
    for fold, (train, test) in enumerate(KFold(3).split(X)):
        P = clone(estimator).fit(X, labels, np.isin(np.arange(90), train)).predict_proba(X[test])
        assert search.cv_results_[f"split{fold}_test_score"] == pytest.approx(
            -log_loss(labels[test], P, labels=np.unique(labels)), abs=1e-4
        )


def test_refit_options_and_the_bar(capsys):
    assert PathSearchCV(LinearMCL(), GRID, refit=lambda results: 2, verbose=1).fit(X, y).best_estimator_.C == 3
    assert "20/20" in capsys.readouterr().err
    assert not hasattr(PathSearchCV(LinearMCL(), GRID, refit=False).fit(X, y), "predict")


@pytest.mark.parametrize(
    ("search", "cause"),
    [
        (PathSearchCV(LinearMCL(), {"temperature": [1, 0]}), "needs probabilities"),
        (
            PathSearchCV(LinearMCL(temperature=0), {"C": [1]}, scoring=["accuracy", "roc_auc_ovr"]),
            "needs probabilities",
        ),
        (PathSearchCV(LinearMCL(), {"C": [1, -1]}), "'C'"),
        (PathSearchCV(LinearMCL(), {"gamma": [1]}), "gamma"),
        (PathSearchCV(LinearMCL(), GRID, scoring=["accuracy", "neg_log_loss"]), "refit"),
        (PathSearchCV(LogisticRegression(), {"C": [1]}), "LinearMCL"),
    ],
)
def test_errors_come_before_any_fit(search, cause, monkeypatch):
    monkeypatch.delattr("closs._estimators.base.BaseMCL._check_data")
    with pytest.raises(ValueError, match=cause):
        search.fit(X, y)


def test_a_kernel_search_holds_one_model_at_a_time():
    X, y = blobs(400, 2000)
    tracemalloc.start()
    PathSearchCV(KernelMCL(solver="dual"), {"C": np.logspace(-1, 1, 20)}, cv=2, refit=False).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * X.nbytes  # each model's support vectors are half of X


def test_a_linear_search_does_not_copy_the_training_rows():
    X, y = blobs(20_000, 100)
    fold = np.arange(1000, 20_000), np.arange(1000)
    model, peaks = LinearMCL(C=1e-3, solver="newton-cg", n_threads=1), []
    for estimator in (model, PathSearchCV(model, {}, cv=[fold], refit=False)):
        tracemalloc.start()
        estimator.fit(X, y)
        peaks.append(tracemalloc.get_traced_memory()[1] / X.nbytes)
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 0.6  # a copy would add 0.95


@pytest.mark.parametrize("m", [2, 4])
@pytest.mark.parametrize("T", [1, 1e-3])  # cold probabilities reach the clipping
def test_the_default_score_is_scikit_learns_log_loss(m, T):
    (X, y), weights = blobs(120, 4, m, spread=1), np.arange(120) % 3 + 0.5
    y, train, test = np.array(["pear", "apple", "fig", "date"])[y], np.arange(60), np.arange(60, 120)
    search = PathSearchCV(LinearMCL(temperature=T), {"C": [10]}, cv=[(train, test)]).fit(X, y, sample_weight=weights)
    P = LinearMCL(10, temperature=T).fit(X[train], y[train], weights[train]).predict_proba(X[test])
    assert -search.best_score_ == pytest.approx(log_loss(y[test], P, sample_weight=weights[test]), rel=1e-6)
