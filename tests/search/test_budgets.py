"""Time, memory and progress of a search, and what its scorer is given."""

import functools
import tracemalloc
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer
from sklearn.metrics.pairwise import rbf_kernel

from closs import KernelMCLCV, LinearMCL, LinearMCLCV, PathSearchCV
from closs._estimators import tuned
from closs._search import tuning
from search_support import Gaussians, both


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@both
def test_rows_that_there_is_no_time_to_sort_are_left_out_and_the_report_says_so(kind, monkeypatch):
    monkeypatch.setattr(tuned, "MAX_SORTING_RATE", 5)
    world = Gaussians([1, 1], 4, 2)
    with pytest.warns(ConvergenceWarning, match=r"fitted on [45]\d\d of them"):
        model = kind(max_time=100).fit(*world.draw(5000))
    assert (model.report_.status, model.report_.gap) == ("max_time", 1)
    assert world.regret(model) < 0.03


@both
def test_many_rows_are_searched_on_a_sample_and_all_refitted(kind, monkeypatch):
    for name in ("MAX_LINEAR_SAMPLE", "MAX_KERNEL_SAMPLE"):
        monkeypatch.setattr(tuning, name, 400)
    world, sizes = Gaussians([6, 3, 1], 5, 1.2), []

    def score(model, X, y):
        sizes.append(len(y))
        return model.predict_log_proba(X)[np.arange(len(y)), y].mean()

    model = kind(scoring=score).fit(*world.draw(3000))
    assert max(sizes) < 250
    assert model.report_.status == "converged"
    assert world.regret(model) < 0.015


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("max_time", [0.2, 0.8])
def test_a_model_out_of_time_is_calibrated_and_as_good_as_its_score(max_time):
    world = Gaussians([1, 1, 1, 1], 30, 2.5)
    model = KernelMCLCV(max_time=max_time, scoring="accuracy").fit(*world.draw(40_000))
    assert model.score(world.X_test, world.y_test) > model.best_score_ - 0.06
    assert abs(world.overconfidence(model)) < 0.07


def test_memory_does_not_grow_with_the_number_of_folds():
    X, y = Gaussians([1, 1], 3, 2).draw(300)
    models = (KernelMCLCV(Cs=[1], gammas=[0.3], temperatures=[0.1], cv=folds, n_jobs=1) for folds in (12, 36))
    some, more = (peak_bytes(functools.partial(model.fit, X, y)) for model in models)
    assert more < 1.5 * some


@pytest.mark.parametrize("levels", [None, 3])
def test_folds_read_the_rows_in_place(levels):
    X, y = Gaussians([1, 1], 400, 2).draw(20_000 if levels else 6000)
    X = np.eye(levels, 400)[np.arange(len(y)) % levels] if levels else X
    assert peak_bytes(lambda: LinearMCLCV(Cs=[0.01], temperatures=[1], solver="dual").fit(X, y)) < X.nbytes / 5


def test_a_very_long_exact_fit_says_so_before_the_search():
    X, y = np.zeros((1_000_000, 20), np.float32), np.arange(1_000_000) % 2
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match=r"minutes.*n_components"):
        KernelMCLCV(n_threads=2).fit(X, y)


def test_a_scorer_gets_weights_unless_it_declines_them():
    X, y = Gaussians([1, 1], 3, 1).draw(150)
    weights, options = np.where(y, 5.0, 1), {"Cs": [1], "temperatures": [1], "cv": 3}
    expected = LinearMCLCV(**options, scoring="accuracy").fit(X, y, weights).best_score_
    by_class = LinearMCLCV(**options, scoring="accuracy", class_weight={1: 5}).fit(X, y)
    assert by_class.best_score_ == pytest.approx(expected)
    with config_context(enable_metadata_routing=True):
        scorers = (get_scorer("accuracy").set_score_request(sample_weight=wish) for wish in (True, False))
        weighted, plain = (LinearMCLCV(**options, scoring=each).fit(X, y, weights).best_score_ for each in scorers)
    assert weighted == pytest.approx(expected) != plain


def test_a_callable_kernel_on_a_frame_gives_no_warning():
    X, y = Gaussians([1, 1], 3, 2).draw(90)
    frame = pd.DataFrame(X, columns=list("abc"))
    with warnings.catch_warnings(action="error"):
        assert KernelMCLCV(kernel=rbf_kernel, scoring="accuracy").fit(frame, y).score(frame, y) > 0.8


def test_a_subclass_keeps_its_own_attributes():
    class Noting(LinearMCLCV):
        def fit(self, X, y):
            self.rows_ = len(X)
            return super().fit(X, y)

    model = Noting().fit(*Gaussians([1, 1], 3, 2).draw(90))
    assert model.rows_ == 90
    assert not hasattr(model, "C")


def test_a_grid_search_on_the_multiprocessing_backend():
    X, y = Gaussians([1, 1], 3, 2).draw(90)
    search = PathSearchCV(LinearMCL(), {"C": [0.01, 1]}, cv=2)
    expected = search.fit(X, y).cv_results_["mean_test_score"]
    with joblib.parallel_config("multiprocessing"):
        np.testing.assert_allclose(search.set_params(n_jobs=2).fit(X, y).cv_results_["mean_test_score"], expected)
