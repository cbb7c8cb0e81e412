"""LinearMCLCV and KernelMCLCV."""

import copy
import pickle
import time
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import skops.io
from matplotlib import pyplot
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.base import clone
from sklearn.datasets import load_digits, load_wine, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, StratifiedKFold, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

from closs import KernelMCL, KernelMCLCV, LinearMCL, LinearMCLCV, plot, regularization_path
from closs._solvers.kernel.certificate import HAS_EXTENDED

both = pytest.mark.parametrize("kind", [LinearMCLCV, KernelMCLCV])
pytestmark = pytest.mark.filterwarnings("ignore:The best .* is at the edge")


def data(n, classes=3, separation=2, seed=0):
    y = np.arange(n) % classes
    return np.random.default_rng(seed).normal(size=(n, 4)) + separation * np.eye(classes, 4)[y], y


def plain(model, **changes):
    """The plain estimator at the parameters that were chosen."""
    kind, own = (KernelMCL, {"gamma": model.gamma_}) if isinstance(model, KernelMCLCV) else (LinearMCL, {})
    return kind(model.C_, temperature=model.temperature_, tol=model.tol, **own, **changes)


X, y = data(120)
X_test, y_test = data(3000, seed=1)
TRUE_LOG_LOSS = log_loss(y_test, softmax(2 * X_test[:, :3], axis=1))


@both
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("class_weight", [None, {0: 3.0}])
def test_the_refit_and_the_score_follow_their_definitions(kind, classes, class_weight):
    (X, y), weights, folds = data(90, classes), np.arange(90) % 4 + 1, StratifiedKFold(3)
    model = kind(cv=folds, tol=1e-10, class_weight=class_weight).fit(X, y, weights)
    twin = plain(model, class_weight=class_weight).fit(X, y, weights)
    uncalibrated = model.decision_function(X) - model.calibration_offsets_
    np.testing.assert_allclose(uncalibrated, twin.decision_function(X), atol=2e-4)
    assert model.report_.objective == pytest.approx(twin.report_.objective, rel=1e-9)

    scores = cross_val_predict(twin, X, y, cv=folds, method="decision_function", params={"sample_weight": weights})
    scores = scores if classes > 2 else np.outer(scores, [-0.5, 0.5])
    total, own = weights * np.where(y == 0, 3 if class_weight else 1, 1), np.eye(classes)[y]
    smoothed = (90 * own + 1 / classes) / 91
    best = minimize_scalar(lambda s: -total @ (smoothed * log_softmax(np.exp(s) * scores, axis=1)).sum(axis=1))
    P = softmax(np.exp(best.x) * scores, axis=1)
    losses = -np.log(P[own == 1]) + ((P - own) ** 2).sum(axis=1)
    expected = np.mean([np.average(losses[test], weights=total[test]) for _, test in folds.split(X, y)])
    assert model.best_score_ == model.cv_results_["mean_test_score"].max() == pytest.approx(-expected, rel=1e-4)
    assert model.best_params_ == model.cv_results_["params"][model.best_index_]
    assert (model.best_params_["C"], model.cv_results_["rank_test_score"][model.best_index_]) == (model.C_, 1)

    logits = model.probability_scale_ * model.margin_vectors(X)
    np.testing.assert_allclose(model.predict_proba(X), softmax(logits, axis=1), rtol=1e-12)
    np.testing.assert_allclose(model.predict_log_proba(X), log_softmax(logits, axis=1), atol=1e-12)


@both
def test_given_lists_give_grid_searchs_table(kind):
    grid = {"C": [0.01, 1], "temperature": [0, 0.5]} | ({"gamma": [0.3, 0.03]} if kind is KernelMCLCV else {})
    model = kind(**{f"{name}s": values for name, values in grid.items()}, cv=3, scoring="accuracy", tol=1e-10).fit(X, y)
    theirs = GridSearchCV(plain(model), grid, cv=3).fit(X, y).cv_results_
    assert set(model.cv_results_) == set(theirs)
    order = [model.cv_results_["params"].index(params) for params in theirs["params"]]
    np.testing.assert_allclose(model.cv_results_["mean_test_score"][order], theirs["mean_test_score"])


@both
def test_probabilities_come_near_the_true_ones(kind):
    model = kind().fit(*data(1000))
    assert log_loss(y_test, model.predict_proba(X_test)) < 1.03 * TRUE_LOG_LOSS


@both
def test_the_refit_is_calibrated_at_small_c(kind):
    """Classes that overlap this much want a small C, at which a fit's scores grow with its number of rows."""
    rows, labels = data(20_000, separation=1, seed=1)
    excess = []
    for seed in range(2, 8):
        P = kind().fit(*data(600, separation=1, seed=seed)).predict_proba(rows)
        excess.append(P.max(axis=1).mean() - np.mean(P.argmax(axis=1) == labels))
    assert abs(np.mean(excess)) < 0.02


def test_a_kernel_search_ends_with_a_warmer_model_unless_temperatures_are_given():
    tried = KernelMCLCV(margin=2).fit(X, y).cv_results_["params"]
    count = sum(each["temperature"] == 0.2 for each in tried)
    assert [each["temperature"] for each in tried[count:]] in ([0.8], [0.8, 2])
    assert all({**warm, "temperature": 0.2} in tried[:count] for warm in tried[count:])
    assert set(KernelMCLCV(temperatures=[0.2]).fit(X, y).cv_results_["param_temperature"]) == {0.2}


def test_c_does_not_run_off_on_separable_rows():
    assert KernelMCLCV().fit(*load_digits(return_X_y=True)).cv_results_["param_C"].max() < 5000


@both
def test_scorers_see_calibrated_probabilities_at_temperature_0(kind):
    model = kind(temperatures=[0], scoring="neg_log_loss").fit(
        pd.DataFrame(X).add_prefix("x"), np.array(list("cab"))[y]
    )
    assert model.temperature_ == 0
    assert -model.best_score_ == pytest.approx(TRUE_LOG_LOSS, rel=0.25)


@both
@pytest.mark.parametrize(
    "change", [lambda X: 1e-9 * X, lambda X: 1e9 * X, lambda X: X + 1e4, sp.csr_array, np.float32, np.ndarray.tolist]
)
def test_the_scale_and_the_form_of_x_do_not_matter(kind, change):
    expected = kind(tol=1e-8).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(kind(tol=1e-8).fit(change(X), y).predict_proba(change(X)), expected, atol=2e-3)


@both
@pytest.mark.parametrize("factor", [1e-100, 1e9])
def test_the_scale_of_the_weights_does_not_matter(kind, factor):
    weights = np.arange(120) % 4 + 0.5
    one, other = (kind(tol=1e-8).fit(X, y, each).predict_proba(X) for each in (weights, factor * weights))
    np.testing.assert_allclose(one, other, atol=2e-3)


def test_the_search_goes_outwards_until_the_best_is_inside():
    X, y = make_moons(1500, noise=0.25, random_state=0)  # on 400 rows the two best gammas tie
    model = KernelMCLCV().fit(np.vstack([X, X + 12]), np.r_[y, y])  # two far clusters make the first gamma too small
    gammas = model.cv_results_["param_gamma"]
    assert 10 * gammas[0] < model.gamma_ < gammas.max()
    assert model.score(X, y) > 0.92


@both
@pytest.mark.parametrize(("column", "value"), [(0, 2**31 - 1), (3, 99999)])
def test_a_fill_value_does_not_set_the_scale(kind, column, value):
    rows = X.copy()
    rows[0, column] = value
    assert log_loss(y_test, kind().fit(rows, y).predict_proba(X_test)) < 1.3 * TRUE_LOG_LOSS


@pytest.mark.parametrize("sparsity", ["weights", "features"])
def test_a_sparse_search_starts_at_the_empty_model(sparsity):
    X, y = data(300)
    rows = np.hstack([X, np.random.default_rng(2).normal(size=(300, 60))])
    model = LinearMCLCV(l1_ratio=1, sparsity=sparsity).fit(rows, y)
    smallest, options = model.cv_results_["param_C"].min(), {"l1_ratio": 1, "sparsity": sparsity}
    below, above = (plain(model, **options).set_params(C=smallest * factor).fit(rows, y) for factor in (0.99, 1.2))
    assert above.coef_.any() and not below.coef_.any()
    assert model.coef_.any(axis=0)[:3].all() and model.coef_.any(axis=0).sum() < 40
    assert log_loss(y_test, model.predict_proba(np.hstack([X_test, np.zeros((3000, 60))]))) < 1.1 * TRUE_LOG_LOSS


def test_columns_in_unlike_units():
    X, y = load_wine(return_X_y=True)
    assert LinearMCLCV().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.92


@pytest.mark.parametrize(
    "options",
    [{"kernel": name} for name in ("linear", "poly", "laplacian")]
    + [
        {"kernel": "poly", "coef0": 1},
        {"n_components": 15},
        {"loss": "weston_watkins"},
        {"loss": "lee_lin_wahba"},
        {"margin": 0},
    ],
)
def test_other_kernels_and_losses(options):
    model = KernelMCLCV(**options).fit(1e3 * X, y)
    assert log_loss(y_test, model.predict_proba(1e3 * X_test)) < 1.5 * TRUE_LOG_LOSS


def test_a_precomputed_or_callable_kernel_gives_the_built_in_ones_model():
    expected = KernelMCLCV(Cs=[0.1, 1, 10], gammas=[0.25], cv=3, tol=1e-9).fit(X, y).predict_proba(X_test)
    for kernel, rows, test in [("precomputed", rbf_kernel(X), rbf_kernel(X_test, X)), (rbf_kernel, X, X_test)]:
        model = KernelMCLCV(Cs=[0.1, 1, 10], kernel=kernel, cv=3, tol=1e-9).fit(rows, y)
        np.testing.assert_allclose(model.predict_proba(test), expected, atol=1e-3)
        assert not hasattr(model, "gamma_")
    small, large = (KernelMCLCV(kernel="precomputed").fit(factor * rbf_kernel(X), y) for factor in (1, 2**20))
    assert pytest.approx(2**20 * large.C_) == small.C_


def test_a_callable_kernel_on_strings():
    def shared_letters(left, right):
        return [[len(set(one) & set(other)) for other in right] for one in left]

    words = ["abc", "abd", "bcd", "acd", "xyz", "xyw", "wyz", "xwz"] * 2
    model = KernelMCLCV(kernel=shared_letters).fit(words, [word[0] < "m" for word in words])
    assert model.predict(["ab", "zw"]).tolist() == [True, False]


@both
@pytest.mark.parametrize("n", [20, 300])
def test_separable_rows_do_not_give_certainty(kind, n):
    X, y = data(n, separation=100)
    P = kind().fit(X, y).predict_proba(X)
    assert 0.2 / n < np.mean(1 - P[np.arange(n), y]) < 2 / n


@both
def test_labels_that_are_noise_give_no_confidence(kind):
    model = kind().fit(*data(1200, separation=0))
    assert log_loss(y_test, model.predict_proba(X_test)) < 1.02 * np.log(3)
    np.testing.assert_array_equal(model.predict_proba(X_test).argmax(axis=1), model.predict(X_test))


@both
@pytest.mark.parametrize("cv", [None, KFold(3)])
def test_sorted_rows_with_rare_and_weightless_classes(kind, cv):
    order = np.argsort(y, kind="stable") if cv is None else np.arange(120)
    rows, labels = np.vstack([X[order], np.full((4, 4), -4.0)]), np.r_[y[order], 3, 4, 4, -1]
    model = kind(cv=cv).fit(rows, labels, labels >= 0)
    P = model.predict_proba(X_test)
    assert not P[:, 0].any()
    assert -np.log(P[np.arange(3000), y_test + 1]).mean() < 1.25 * TRUE_LOG_LOSS


@both
def test_constant_rows_give_the_class_shares_and_agree_with_predict(kind):
    model = kind().fit(np.ones((30, 2)), y[:30])
    P = model.predict_proba([[1, 1]])
    np.testing.assert_allclose(P, 1 / 3, rtol=model.tol)
    assert P.argmax() == model.predict_log_proba([[1, 1]]).argmax() == model.predict([[1, 1]])


def test_a_hinge_that_learns_nothing_says_so():
    labels = np.repeat([0, 1, 2], [270, 15, 15])
    with pytest.warns(UserWarning, match="gains nothing from the features"):
        LinearMCLCV(temperatures=[0]).fit(data(300, separation=0)[0], labels)


def test_c_stops_falling_once_the_scores_are_faint():
    labels = np.arange(600) % 40 == 0
    rows = data(600, separation=0)[0] + 1.5 * labels[:, None]
    assert LinearMCLCV(class_weight="balanced").fit(rows, labels).probability_scale_ < 250


@both
def test_one_row_of_each_class(kind):
    with pytest.warns(UserWarning, match="Too few rows can be held out"):
        assert kind().fit(X[:3], y[:3]).predict(X[:3]).tolist() == [0, 1, 2]


@pytest.mark.parametrize("cv", [None, GroupKFold(3)])
def test_groups_keep_near_copies_of_a_row_from_making_the_model_confident(cv):
    X, y = data(60, separation=0.5)
    rows, labels, groups = X.repeat(5, axis=0), y.repeat(5), np.array([f"g{i // 5}" for i in range(300)])
    rows += np.random.default_rng(1).normal(0, 0.01, rows.shape)
    grouped, leaky = KernelMCLCV(cv=cv).fit(rows, labels, groups=groups), KernelMCLCV().fit(rows, labels)
    assert leaky.best_score_ > -0.2 > -1.4 > grouped.best_score_


@both
def test_results_depend_on_neither_jobs_nor_threads(kind):
    options = [{"n_jobs": 1, "n_threads": 1}, {"n_jobs": -1, "n_threads": 3}, {"n_jobs": 1, "n_threads": 2}]
    first, *others = (kind(**each).fit(X, y).predict_proba(X) for each in options)
    np.testing.assert_array_equal(others, [first, first])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Cs": [1e-9, 1e-2]}, None),
        ({"gammas": [5, 100]}, "gamma, 5, .* smallest"),
        ({"gammas": [1e-8, 0.1, 100]}, ""),
    ],
)
def test_a_best_value_at_the_edge_of_a_given_list_warns(options, message):
    with warnings.catch_warnings(action="error"):
        if message == "":
            assert KernelMCLCV(**options).fit(X, (X**2).sum(axis=1) > 7).gamma_ == 0.1
        else:
            with pytest.raises(UserWarning, match=message or "edge of Cs"):
                KernelMCLCV(**options).fit(X, y)


@both
def test_max_time_ends_the_search_with_the_best_so_far(kind):
    def slow(model, X, y):
        time.sleep(0.2)
        return model.score(X, y)

    with pytest.warns(ConvergenceWarning) as caught:
        model = kind(Cs=np.logspace(-1, 1, 50), cv=2, scoring=slow, max_time=0.5).fit(X, y)
    assert any("ended the search after 1 " in str(each.message) for each in caught)
    assert model.Cs[0] == model.C_
    assert model.score(X, y) > 0.7


@both
def test_max_iter_of_minus_one_is_no_cap_on_the_folds(kind):
    scores = [kind(max_iter=cap).fit(X, y).cv_results_["mean_test_score"] for cap in (-1, 10**9)]
    np.testing.assert_array_equal(*scores)


@both
def test_one_bar(kind, capsys):
    model = kind(verbose=1, cv=2).fit(X, y)
    shown = capsys.readouterr().err
    assert shown.count("\n") == 1
    assert f"{kind.__name__}: {2 * len(model.cv_results_['params']) + 1} fits" in shown


@both
def test_saving(kind):
    model = kind().fit(X, y)
    assert b"closs._" not in pickle.dumps(model)
    through_skops = skops.io.loads(skops.io.dumps(model), trusted=[kind])
    for loaded in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model), through_skops):
        np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
        assert (loaded.get_params(), loaded.C_) == (kind().get_params(), model.C_)
        assert loaded.cv_results_["param_C"].tolist() == model.cv_results_["param_C"].tolist()


@pytest.mark.parametrize(
    ("options", "arguments", "cause"),
    [
        ({"Cs": 10}, {}, "'Cs' must be None or a non-empty list"),
        ({"Cs": [1, -1]}, {}, "'Cs'"),
        ({"gammas": []}, {}, "'gammas'"),
        ({"temperatures": [0], "margin": 0}, {}, "margin=0"),
        ({"scoring": ["accuracy"]}, {}, "'scoring'"),
        ({"scoring": "acuracy"}, {}, "acuracy"),
        ({"n_jobs": 0}, {}, "'n_jobs'"),
        ({"tol": 0}, {}, "'tol'"),
        ({"kernel": "precomputed"}, {}, "square"),
        ({"cv": []}, {}, "no fold"),
        ({}, {"groups": np.zeros(120)}, "two groups"),
        ({}, {"groups": ["a", "b", None] * 40}, "none missing"),
        ({}, {"groups": [1, 2, np.nan] * 40}, "groups contains NaN"),
        ({}, {"groups": [1, 2]}, "inconsistent"),
        ({}, {"X": np.where(X > 3, np.nan, X)}, "NaN"),
        ({}, {"X": 1e200 * X}, "too large"),
    ],
)
def test_a_bad_fit_names_its_cause_and_leaves_the_earlier_one(options, arguments, cause):
    model = KernelMCLCV(Cs=[1], gammas=[0.1], cv=2).fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match=cause):
        model.set_params(**clone(KernelMCLCV(**options)).get_params()).fit(**{"X": X, "y": y, **arguments})
    np.testing.assert_array_equal(model.predict_proba(X), before)


def test_the_plot_shows_every_candidate():
    model = KernelMCLCV().fit(X, y)
    ax = plot.search(model)
    assert ax.get_ylabel() == "gamma, temperature"
    assert sorted(ax.images[0].get_array().compressed()) == sorted(model.cv_results_["mean_test_score"])
    pyplot.close("all")


def test_paths_take_only_the_plain_estimators():
    with pytest.raises(ValueError, match="not LinearMCLCV"):
        regularization_path(LinearMCLCV(), X, y, [1])


@parametrize_with_checks([LinearMCLCV(), KernelMCLCV(cv=2)])
def test_estimator_checks(estimator, check):
    # Weights equal repeats at the optimum, and that check compares to 1e-7.
    if "sample_weight_equivalence" in check.func.__name__:
        estimator = clone(estimator).set_params(tol=1e-13)
        if not HAS_EXTENDED:  # the fit gets as near, but only long double can certify that
            warnings.filterwarnings("ignore", ".*Rounding limits the gap", ConvergenceWarning)
    check(estimator)
