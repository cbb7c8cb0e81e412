"""PathSearchCV against GridSearchCV, on the inputs that scikit-learn's users give to that."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import config_context
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning, UnsetMetadataPassedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, get_scorer, log_loss, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, RepeatedStratifiedKFold, ShuffleSplit
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from closs import KernelMCL, LinearMCL, PathSearchCV

y = np.arange(90) % 3
X = np.random.default_rng(0).normal(size=(90, 4)) + 2 * np.eye(3, 4)[y]
WEIGHTS, GROUPS = np.arange(90) % 4 + 0.5, np.arange(90) // 10
CS = {"mcl__C": [0.1, 3]}
needs_callbacks = pytest.mark.skipif(not hasattr(GridSearchCV, "set_callbacks"), reason="no callbacks before 1.9")


def exact(kind=LinearMCL):
    return kind(tol=1e-10)


def assert_same_search(estimator, grid, rows=X, labels=y, arguments=None, **options):
    options = {"scoring": "neg_log_loss", "cv": 3, "error_score": "raise", **options}
    ours, theirs = (
        kind(estimator, grid, **options).fit(rows.copy(), labels, **arguments or {})
        for kind in (PathSearchCV, GridSearchCV)
    )
    assert set(ours.cv_results_) == set(theirs.cv_results_)
    for key, expected in theirs.cv_results_.items():
        if key.startswith(("split", "mean_t", "std_t")):
            np.testing.assert_allclose(ours.cv_results_[key], expected, atol=2e-4, err_msg=key)
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=2e-4)
    assert ours.multimetric_ == theirs.multimetric_
    if ours.best_index_ == theirs.best_index_:  # or two candidates tie
        np.testing.assert_allclose(ours.predict_proba(rows.copy()), theirs.predict_proba(rows.copy()), atol=1e-4)
    return ours, theirs


def confidence(estimator, X, y):
    return estimator.predict_proba(X).max(axis=1).mean()


def two_scores(estimator, X, y):
    P = estimator.predict_proba(X)
    return {"loss": -log_loss(y, P), "largest": P.max()}


def generated_search(rng, routing):
    def one_of(*options):
        return options[rng.integers(len(options))]

    def weighed(thing, method="fit"):
        request = one_of(True, False, "other_weight")
        return getattr(thing, f"set_{method}_request")(sample_weight=request) if routing else thing

    model = weighed(exact(one_of(LinearMCL, KernelMCL)))
    steps = [("scale", weighed(StandardScaler())), ("pick", one_of(PCA(3), SelectKBest(k=3), "passthrough"))]
    estimator, prefix = one_of(
        (model, ""),
        (Pipeline([*steps, ("mcl", model)]), "mcl__"),
        (Pipeline([steps[0], ("inner", Pipeline([steps[1], ("mcl", model)]))]), "inner__mcl__"),
    )
    grid = {prefix + "C": one_of([3, 0.1], np.array([0.3, 0.3]))}
    other = one_of(
        {prefix + "temperature": [0.5, 1]}, {prefix + "margin": [0, 2]}, {"scale__with_std": [False]} if prefix else {}
    )
    loss = weighed(make_scorer(log_loss, greater_is_better=False, response_method="predict_proba"), "score")
    several = {"loss": loss, "auc": weighed(get_scorer("roc_auc_ovr"), "score")}
    scorings = [(loss, True), (several, "loss"), (confidence, True), (two_scores, "loss")]
    scoring, refit = one_of(
        *scorings, *([] if routing else [("neg_log_loss", True), (["roc_auc_ovr", "neg_log_loss"], "neg_log_loss")])
    )
    shuffled = (
        ShuffleSplit(2, test_size=0.4, random_state=0),
        RepeatedStratifiedKFold(n_splits=2, n_repeats=1, random_state=0),
    )
    cv = one_of(2, GroupKFold(2), list(KFold(2).split(X)), *shuffled)
    arguments = {"groups": GROUPS} if isinstance(cv, GroupKFold) else {}
    options = {"scoring": scoring, "refit": refit, "cv": cv, "return_train_score": one_of(False, True)}
    grid = one_of(grid | other, [grid, other])
    if routing:
        given = {"sample_weight": WEIGHTS, "other_weight": WEIGHTS[::-1].tolist()}
        consumed = GridSearchCV(estimator, grid, **options).get_metadata_routing().consumes("fit", list(given))
        arguments |= {name: given[name] for name in consumed}
    elif prefix:
        arguments |= one_of({}, {prefix + "sample_weight": WEIGHTS}, {"scale__sample_weight": WEIGHTS.tolist()})
    rows, labels = one_of((X, y), (pd.DataFrame(X).add_prefix("x"), pd.Series(np.array(list("cab"))[y])))
    return {"estimator": estimator, "grid": grid, "rows": rows, "labels": labels, "arguments": arguments, **options}


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_generated_searches(seed, routing):
    with config_context(enable_metadata_routing=routing):
        assert_same_search(**generated_search(np.random.default_rng(seed), routing))


@pytest.mark.parametrize("scoring", ["neg_log_loss", get_scorer("neg_log_loss")])
def test_a_step_that_overwrites_its_input_sees_each_test_fold_fresh(scoring):
    pipeline = Pipeline([("scale", StandardScaler(copy=False)), ("mcl", exact())])
    ours, _ = assert_same_search(pipeline, {"mcl__C": [0.01, 0.1, 1, 10]}, 5 * X + 30, scoring=scoring)
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"], [-0.8725, -0.4715, -0.3140, -0.4343], atol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_folds_of_masks_or_of_repeated_rows_with_balanced_classes(form, l1_ratio):
    draws, mask = np.random.default_rng(0).integers(60, size=80), np.arange(90) % 5 < 3
    model = exact().set_params(class_weight="balanced", l1_ratio=l1_ratio)
    folds = [(draws, np.arange(60, 90)), (mask, ~mask)]
    assert_same_search(model, {"C": [0.1, 3]}, form(X), y * (X[:, 3] < 0.5), cv=folds, return_train_score=True)


def test_a_nan_in_a_row_that_no_fold_uses_does_no_harm():
    rows, cv = np.r_[X, np.full((1, 4), np.nan)], [(np.arange(60), np.arange(60, 90))]
    ours = PathSearchCV(exact(), {"C": [1]}, cv=cv, refit=False).fit(rows, np.r_[y, 0])
    assert -ours.best_score_ == pytest.approx(log_loss(y[60:], exact().fit(X[:60], y[:60]).predict_proba(X[60:])))


def test_weights_that_nothing_has_asked_for_or_declined_are_refused():
    with config_context(enable_metadata_routing=True), pytest.raises(UnsetMetadataPassedError):
        PathSearchCV(LinearMCL(), {"C": [1]}).fit(X, y, sample_weight=WEIGHTS)


def test_a_scorer_that_takes_no_weights_is_unweighted_with_a_warning():
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        search = PathSearchCV(exact(), {"C": [1]}, scoring=confidence, cv=KFold(2)).fit(X, y, sample_weight=WEIGHTS)
    expected = confidence(exact().fit(X[45:], y[45:], WEIGHTS[45:]), X[:45], None)
    assert search.cv_results_["split0_test_score"] == pytest.approx(expected)


def test_a_resampler():
    imblearn = pytest.importorskip("imblearn")
    pipeline = imblearn.pipeline.Pipeline([("sample", imblearn.over_sampling.SMOTE(random_state=0)), ("mcl", exact())])
    assert_same_search(pipeline, {**CS, "sample__k_neighbors": [2, 3]}, labels=np.minimum(y, 1))


def test_a_last_step_that_the_grid_fills():
    pipeline = Pipeline([("scale", StandardScaler()), ("mcl", "passthrough")])
    assert_same_search(pipeline, {"mcl": [exact(), LogisticRegression(), exact(KernelMCL)], **CS})


class Aligned(TransformerMixin, BaseEstimator):
    def fit(self, X, y, pairs=()):
        self.centre_ = X.loc[y.index[y == 0]].mean() + dict(pairs).get("shift", 0)
        return self

    def transform(self, X):
        return (X - self.centre_).abs()


def test_a_step_that_uses_the_index_of_y_and_a_list_of_pairs():
    rows, labels = pd.DataFrame(X, index=np.arange(90)[::-1] + 7), pd.Series(y, index=np.arange(90)[::-1] + 7)
    arguments = {"align__pairs": [("shift", 0.5), ("other", [1, 2])]}
    assert_same_search(Pipeline([("align", Aligned()), ("mcl", exact())]), CS, rows, labels, arguments)


def test_texts_are_transformed_once_for_all_the_points_of_a_fold():
    texts, calls = [" ".join(f"w{column}_{round(value)}" for column, value in enumerate(row)) for row in X], []
    counter = FunctionTransformer(lambda rows: calls.append(len(rows)) or rows)
    pipeline = Pipeline([("count", counter), ("words", TfidfVectorizer()), ("mcl", exact())])
    PathSearchCV(pipeline, CS, cv=3).fit(texts, y)
    assert calls == [60, 30] * 3 + [90]
    assert_same_search(pipeline, CS, texts)


@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_array])
def test_a_corrupt_sparse_matrix_is_refused_before_it_is_sliced(form):
    rows = form(X)
    rows.indices[5] = 10**9
    with pytest.raises(ValueError, match="corrupt"):
        PathSearchCV(LinearMCL(), {"C": [1]}).fit(rows, y)


def test_a_precomputed_matrix_must_be_square():
    with pytest.raises(ValueError, match="square"):
        PathSearchCV(KernelMCL(kernel="precomputed"), {"C": [1]}).fit(np.hstack([X @ X.T, X]), y)


def test_a_scorer_of_ones_own_judges_a_fold_that_lacks_a_class():
    scorer = make_scorer(log_loss, greater_is_better=False, response_method="predict_proba")
    labels = np.r_[-1, y[1:]]
    named, own = (
        PathSearchCV(exact(), {"C": [1]}, scoring=one, cv=KFold(3)).fit(X, labels) for one in ("neg_log_loss", scorer)
    )
    assert own.best_score_ == pytest.approx(named.best_score_)


@pytest.mark.parametrize("error_score", [np.nan, -7])
@pytest.mark.parametrize(
    ("scoring", "refit"), [("neg_log_loss", True), (["accuracy", "neg_log_loss"], "neg_log_loss"), (two_scores, "loss")]
)
def test_failed_fits_get_the_error_score(error_score, scoring, refit):
    pipeline, grid = (
        Pipeline([("pick", PCA()), ("mcl", exact())]),
        {"mcl__C": [1, -1, 0.1], "pick__n_components": [2, 9]},
    )
    with pytest.warns(Warning) as caught:
        ours, theirs = assert_same_search(
            pipeline, grid, scoring=scoring, refit=refit, error_score=error_score, return_train_score=True
        )
    assert sum(each.category is FitFailedWarning for each in caught) == 2
    rank = f"rank_test_{'score' if refit is True else refit}"
    np.testing.assert_array_equal(ours.cv_results_[rank], theirs.cv_results_[rank])


def test_failed_scorers_get_the_error_score():
    scoring = {"loss": get_scorer("neg_log_loss"), "right": make_scorer(accuracy_score)}
    search = PathSearchCV(exact(), {"temperature": [0, 1]}, scoring=scoring, refit="loss", cv=2)
    with pytest.raises(ValueError, match="needs probabilities"):
        search.fit(X, y)
    with pytest.warns(UserWarning, match="Scoring failed|non-finite"):
        results = search.set_params(error_score=np.nan).fit(X, y).cv_results_
    assert np.isnan(results["mean_test_loss"]).tolist() == [True, False]
    assert results["mean_test_right"].min() > 0.7
    assert search.best_params_ == {"temperature": 1}


def test_if_every_fit_fails_the_earlier_search_stays():
    search = PathSearchCV(LinearMCL(), {"C": [1]}, error_score=0).fit(X, y)
    with pytest.raises(ValueError, match="All the 5 fits failed"):
        search.set_params(param_grid={"C": [-1]}).fit(X, y)
    assert search.best_estimator_.C == 1


class Recorder:
    def __init__(self):
        self.events = []

    def setup(self, estimator, context):
        self.events.append(("setup",))

    def teardown(self, estimator, context):
        self.events.append(("teardown",))

    def on_fit_task_begin(self, estimator, context, *, X=None):
        self.events.append(("begin", context.task_name, context.task_id, np.shape(X)))

    def on_fit_task_end(self, estimator, context, *, X=None):
        self.events.append(("end", context.task_name, context.task_id, np.shape(X)))


@needs_callbacks
def test_callbacks_see_the_tasks_of_a_grid_search():
    from sklearn.callback import FitCallback

    class Callback(Recorder, FitCallback):
        pass

    ours, theirs = Callback(), Callback()
    for kind, callback in ((PathSearchCV, ours), (GridSearchCV, theirs)):
        with warnings.catch_warnings(action="ignore"):
            kind(LinearMCL(), {"C": [1, 0.1], "margin": [1, 2]}, cv=2).set_callbacks(callback).fit(X, y)
    assert len(ours.events) == 2 + 2 * (3 + 8)
    assert sorted(ours.events) == sorted(theirs.events)
    assert ours.events[:3] + ours.events[-5:] == theirs.events[:3] + theirs.events[-5:]
