"""Folds keep copies and groups together, and stand for all the rows."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.model_selection import TimeSeriesSplit

from closs import KernelMCLCV, LinearMCLCV, LocalKernelMCLCV, TabularMCL
from closs._search.folds import Fold
from search_support import Gaussians, both


def held_out_rows(X, y, *, cv=None, **arguments):
    """The rows that each fold is scored on, by their last column."""
    seen = []

    def note(model, rows, labels):
        seen.append(rows[:, -1])
        return 0.0

    LinearMCLCV(Cs=[1], temperatures=[1], cv=cv, scoring=note, n_jobs=1).fit(X, y, **arguments)
    return seen


@both
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_repeats_weights_and_any_order_give_one_model(kind, form):
    world = Gaussians([2, 1, 1], 5, 1.5)
    (X, y), counts = world.draw(130), world.rng.integers(0, 5, 130)
    copies = world.rng.permutation(np.arange(130).repeat(counts))
    weighted, repeated = kind(tol=1e-7).fit(form(X), y, counts), kind(tol=1e-7).fit(form(X[copies]), y[copies])
    assert weighted.best_params_ == pytest.approx(repeated.best_params_)
    np.testing.assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=3e-3)


@both
@pytest.mark.parametrize("cv", [None, 4])
def test_an_oversampled_class_does_not_make_the_model_confident(kind, cv):
    world = Gaussians([1, 1], 8, 1.2)
    y = np.repeat([0, 1], [280, 35])
    copies = np.r_[:280, np.arange(280, 315).repeat(8)]
    model = kind(cv=cv).fit(world.rows(y)[copies], y[copies])
    assert world.regret(model) < 0.08
    assert abs(world.overconfidence(model)) < 0.07


@both
def test_soft_labels_as_weighted_copies(kind):
    world = Gaussians([1, 1, 1], 6, 1.5)
    X, _ = world.draw(150)
    assert world.regret(kind().fit(X.repeat(3, axis=0), np.tile(range(3), 150), world.truth(X).ravel())) < 0.02


@pytest.mark.parametrize("kind", [LinearMCLCV, KernelMCLCV, partial(LocalKernelMCLCV, cell_sizes=[150]), TabularMCL])
@pytest.mark.parametrize("seed", range(2))
def test_a_common_row_with_mixed_labels_gets_their_shares(kind, seed):
    """The other rows are nearly separable, which alone would call for confident probabilities."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1500, 3))
    y = (X[:, 0] > 0).astype(int)
    X[:1000], y[:1000] = [0.3, 0, 0], np.arange(1000) % 5 < 2
    assert kind().fit(X, y).predict_proba(X[:1])[0, 1] == pytest.approx(0.4, abs=0.06)


@pytest.mark.parametrize("seed", [2, 5])
def test_a_common_row_with_mixed_labels_in_a_few_groups(seed):
    rng = np.random.default_rng(seed)
    X, groups = rng.normal(size=(1500, 3)), rng.integers(50, size=1500)
    y = (X[:, 0] > 0).astype(int)
    X[:120], y[:120], groups[:120] = [0.3, 0, 0], rng.permutation(120) % 10 < 3, np.arange(120) % 5
    assert KernelMCLCV().fit(X, y, groups=groups).predict_proba(X[:1])[0, 1] == pytest.approx(0.3, abs=0.06)


@both
def test_a_table_of_counts_over_a_few_levels(kind):
    """One factor, so that no level says anything about another."""
    rng, rates = np.random.default_rng(0), np.array([0.1, 0.8, 0.35, 0.6, 0.2, 0.9])
    yes = rng.binomial(400, rates)
    model = kind().fit(np.tile(np.eye(6), (2, 1)), np.repeat([True, False], 6), np.r_[yes, 400 - yes])
    observed = np.c_[400 - yes, yes] / 400
    divergences = (observed * np.log(observed / model.predict_proba(np.eye(6)))).sum(axis=1)
    assert divergences.mean() < 1 / (2 * 400)  # that of the observed rates from the true ones


@pytest.mark.parametrize("seed", range(4))
def test_successes_and_failures_at_measured_points(seed):
    """The model must suit both these points and new ones."""
    rng = np.random.default_rng(seed)
    X, direction = rng.normal(size=(350, 15)), rng.normal(size=15) / 4
    rates = 1 / (1 + np.exp(-X @ direction))
    successes = rng.binomial(150, rates[:50])
    model = KernelMCLCV().fit(np.r_[X[:50], X[:50]], np.arange(100) < 50, np.r_[successes, 150 - successes])
    errors = np.abs(model.predict_proba(X)[:, 1] - rates)
    assert errors[:50].mean() < 0.045  # the observed rates are off by 0.03
    assert errors[50:].mean() < 0.08  # the overall rate is off by about 0.17


@pytest.mark.parametrize("kind", [LinearMCLCV, TabularMCL])
def test_many_levels_that_fix_the_label(kind):
    levels = np.random.default_rng(0).integers(120, size=2400)
    X = pd.DataFrame({"product": [f"p{level}" for level in levels]}) if kind is TabularMCL else np.eye(120)[levels]
    assert kind().fit(X, levels % 3).predict_proba(X)[np.arange(2400), levels % 3].min() > 0.9


def test_a_number_that_the_level_fixes_does_not_hide_a_table_of_counts():
    rng = np.random.default_rng(0)
    levels, rates, prices = rng.integers(30, size=3000), rng.uniform(0.1, 0.9, 30), rng.random(30)
    X = pd.DataFrame({"product": [f"p{level}" for level in levels], "price": prices[levels]})
    errors = TabularMCL().fit(X, rng.random(3000) < rates[levels]).predict_proba(X)[:, 1] - rates[levels]
    assert errors.std() < 0.07  # the observed rates are off by 0.045, and the overall rate by 0.23


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_copies_that_differ_in_a_row_number_stay_in_one_fold(form):
    X, y = Gaussians([1, 1], 5, 1).draw(100)
    copies, folds = np.random.default_rng(0).permutation(300) % 100, []

    def note(model, rows, labels):
        folds.append(np.unique(sp.csr_array(rows).toarray()[:, -1], return_counts=True)[1])
        return 0.0

    LinearMCLCV(Cs=[1], temperatures=[1], scoring=note).fit(form(np.c_[np.arange(300), X[copies]]), y[copies])
    assert np.concatenate(folds).tolist() == [3] * 100


@pytest.mark.parametrize("cv", [None, 4])
@pytest.mark.parametrize("as_columns", [False, True])
def test_groups_stay_whole(cv, as_columns):
    X, y = Gaussians([1, 1], 3, 1).draw(240)
    X[:, -1] = ward = np.arange(240) % 24
    groups = pd.DataFrame({"town": np.array(list("abcd"))[ward % 4], "bed": ward // 4}) if as_columns else ward
    folds = held_out_rows(X, y, cv=cv, groups=groups)
    assert len(folds) == (cv or 3)
    assert sorted(np.concatenate([np.unique(fold) for fold in folds])) == list(range(24))


def test_every_fold_gets_a_group_of_the_rare_class():
    X, y = Gaussians([1, 1], 3, 1).draw(360)
    X[:, -1] = groups = np.arange(360) // 12
    y[[11, 47, 59]] = 2  # the last rows of three groups
    assert [len({0, 3, 4} & set(fold)) for fold in held_out_rows(X, y, groups=groups)] == [1, 1, 1]


def test_a_rare_class_in_a_few_groups_of_a_large_set_keeps_its_share():
    world, groups = Gaussians([1, 1], 4, 1.5), np.arange(9000) // 200
    y = (np.isin(groups, [7, 20, 33]) & (np.arange(9000) % 200 > 60)).astype(int)
    X = world.rows(y)
    assert LinearMCLCV().fit(X, y, groups=groups).predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), rel=0.2)


def test_a_group_of_most_rows_is_never_held_out():
    world = Gaussians([1, 1, 1], 30, 1.5)
    X, y = world.draw(1500)
    model = LinearMCLCV().fit(X, y, groups=np.maximum(np.arange(1500), 1399) // 10)
    assert abs(world.overconfidence(model)) < 0.07


@both
@pytest.mark.parametrize("sizes", [[4, 4], [4] + [1] * 19], ids=["a few of each", "mostly one"])
def test_too_few_rows_give_a_cautious_default(kind, sizes):
    world = Gaussians(np.ones(len(sizes)), 20, 4)
    y = np.arange(len(sizes)).repeat(sizes)
    with pytest.warns(UserWarning, match="Too few rows can be held out"):
        model = kind().fit(world.rows(y), y)
    assert model.score(world.X_test, world.y_test) > 1 / len(sizes) + 0.2
    assert world.overconfidence(model) < 0.1
    assert world.regret(model) < 0.9 * np.log(len(sizes))


def test_a_fill_value_does_not_make_unlike_rows_count_as_equal():
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(3, size=400), rng.normal(size=400)]
    y, X[0, 1] = X[:, 1] > 0, 1e15
    assert KernelMCLCV(gammas=[1.0]).fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.93


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_a_fill_value_does_not_part_equal_rows(form):
    rng = np.random.default_rng(0)
    X, y = np.c_[rng.integers(2, size=150), rng.normal(size=150)].repeat(2, axis=0), rng.integers(2, size=150).repeat(2)
    X[0, 1] = 1e12
    assert KernelMCLCV(gammas=[1e4]).fit(form(X), y).best_score_ < -1.1  # chance is -1.19


def test_a_splitter_in_time_calibrates_on_the_past_even_with_groups(monkeypatch):
    fitted, fit = [], Fold.fit
    monkeypatch.setattr(Fold, "fit", lambda fold, *more: fitted.append(fold.split) or fit(fold, *more))
    with warnings.catch_warnings(action="ignore"):
        LinearMCLCV(cv=TimeSeriesSplit(12)).fit(*Gaussians([1, 1], 3, 1).draw(260), groups=np.arange(260) // 4)
    assert fitted and all(split.train.max() < split.test.min() for split in fitted)


def test_with_too_few_rows_c_is_one_of_those_given():
    with pytest.warns(UserWarning, match="Too few rows"):
        assert LinearMCLCV(Cs=[1, 100]).fit(np.eye(6), np.arange(6) % 2).C_ in (1, 100)


def test_one_weight_moves_the_choice_only_a_little():
    world = Gaussians([1, 1, 1], 6, 1.2)
    (X, y), weights = world.draw(300), world.rng.integers(300, 900, 300).astype(float)
    nearly_equal = [np.r_[weights[:-1], last] for last in (1, 1.5)]
    one, other = (KernelMCLCV(tol=1e-5).fit(X, y, each) for each in nearly_equal)
    assert one.best_params_ == pytest.approx(other.best_params_, rel=0.01)
    # The default folds' fits are loose, so they may pick another of several candidates that score alike.
    one, other = (KernelMCLCV().fit(X, y, each) for each in nearly_equal)
    assert world.regret(one) == pytest.approx(world.regret(other), abs=0.01)


@pytest.mark.parametrize(("rows", "grouped"), [(1, False), (10, True)])
def test_a_class_that_cannot_be_held_out_gets_no_more_than_its_share(rows, grouped):
    X, y = Gaussians([1, 1], 4, 0).draw(1000)
    y[:rows] = 2
    model = LinearMCLCV().fit(X, y, groups=np.arange(1000) // rows if grouped else None)
    assert model.predict_proba(X)[:, 2].mean() < 2 * rows / 1000


def test_classes_of_one_row_keep_their_share_under_a_large_scale():
    rng = np.random.default_rng(0)
    y = np.r_[rng.integers(3, size=390), 3:13]
    X = rng.normal(size=(400, 5)) + 0.3 * (y % 3)[:, None]
    model = KernelMCLCV(Cs=[0.01]).fit(X, y)
    assert model.predict_proba(rng.normal(size=(1000, 5)))[:, 3:].mean() == pytest.approx(1 / 400, rel=0.5)


def test_a_class_that_the_sampled_cells_lack_gets_about_its_share():
    X, y = Gaussians([7, 1], 4, 0).draw(6000)
    y[:1] = 2
    model = LocalKernelMCLCV(cell_sizes=[300], Cs=[3], gammas=[0.2], temperatures=[0.1]).fit(X, y)
    assert model.predict_proba(X)[:, 2].mean() < 0.003  # the cells that lack it give it about half of that


@pytest.mark.parametrize("weights", [np.full(250, 5), np.linspace(50, 150, 250)], ids=["copies", "survey"])
def test_large_weights_on_binary_columns_are_not_taken_for_counts(weights):
    world = Gaussians([1, 1, 1], 7, 1)
    X, y = world.draw(250)
    plain, weighted = (KernelMCLCV().fit(X > 0, y, each) for each in (None, weights))
    assert world.regret(weighted, lambda X: X > 0) < world.regret(plain, lambda X: X > 0) + 0.04


@pytest.mark.parametrize("rows", [80, 400])
def test_survey_weights_are_not_dealt_among_the_folds(rows):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(rows, 8)) * 1.0
    model = KernelMCLCV().fit(X, rng.random(rows) < 0.5, rng.integers(500, 3000, rows))
    assert model.predict_proba(X).max(axis=1).mean() < 0.7  # the labels are noise


def answers(rng, rows, levels):
    return np.hstack([np.eye(count)[rng.integers(count, size=rows)] for count in levels])


@pytest.mark.parametrize("seed", range(4))
def test_noise_on_a_few_combinations_of_levels_is_not_memorised(seed):
    rng = np.random.default_rng(seed)
    X, y = answers(rng, 120, [4, 4, 4]), rng.integers(3, size=120)
    assert KernelMCLCV().fit(X, y).predict_proba(X).max(axis=1).mean() < 0.5


@pytest.mark.parametrize("rows", [300, 1500])
def test_a_light_stratum_does_not_make_survey_weights_counts(rows):
    rng = np.random.default_rng(0)
    X, y = answers(rng, rows, [5, 4, 3, 2]), rng.integers(3, size=rows)
    model = KernelMCLCV().fit(X, y, rng.choice([10, 200, 1500], rows))
    assert model.predict_proba(X).max(axis=1).mean() < 0.5


@pytest.mark.parametrize(("rows", "weight"), [(1200, 1e-3), (120, 1)])
def test_one_factor_is_learned_from_light_or_few_rows(rows, weight):
    rng = np.random.default_rng(0)
    X, rates = answers(rng, rows, [40]), np.resize([0.15, 0.85], 40)
    model = LinearMCLCV().fit(X, rng.random(rows) < X @ rates, np.full(rows, weight))
    assert np.abs(model.predict_proba(np.eye(40))[:, 1] - rates).mean() < 0.25  # the overall rate is off by 0.35


def test_copies_that_chain_the_groups_together_are_not_scored():
    world = Gaussians([1, 1, 1], 10, 1)
    (X, y), groups = world.draw(400), np.arange(400) // 10
    model = KernelMCLCV().fit(np.r_[X, X], np.r_[y, y], groups=np.r_[groups, world.rng.permutation(groups)])
    assert world.regret(model) < 0.08


@pytest.mark.parametrize("rounded", [np.float32, partial(np.round, decimals=6)], ids=["float32", "text"])
def test_rounded_copies_stay_in_one_fold(rounded):
    X, y = Gaussians([1, 1], 5, 1).draw(300)
    for rows in held_out_rows(np.r_[X, rounded(X)], np.r_[y, y]):
        nearest = np.abs(rows[:, None] - X[:, -1]).argmin(axis=1)
        assert np.mean(np.bincount(nearest)[nearest] == 2) > 0.97
