"""LocalKernelMCLCV, against exact fits of each cell, KernelMCLCV and the known probabilities of generated rows."""

import copy
import pickle
import threading
import time

import numpy as np
import pytest
import scipy.sparse as sp
import skops.io
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.utils.estimator_checks import parametrize_with_checks

from closs import KernelMCL, KernelMCLCV, LocalKernelMCLCV, TabularMCL
from closs._core import Team
from closs._estimators import local_kernel_cv
from closs._search import cell_tuning, cells
from onnx_support import assert_agrees, run_export

FIXED = {"cell_sizes": [150], "Cs": [3], "gammas": [1], "temperatures": [0.4]}


def waves(n, classes=3, seed=0):
    """Rows, labels and the labels' true probabilities."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-3, 3, (n, 2))
    P = softmax(3 * np.sin(X[:, :1] + 2 * np.pi * np.arange(classes) / classes) * np.cos(X[:, 1:]), axis=1)
    return X, (rng.random((n, 1)) > P.cumsum(axis=1)).sum(axis=1), P


X, y, _ = waves(900)
X_test, y_test, P_test = waves(3000, seed=1)


@pytest.fixture(scope="module")
def fixed():
    return LocalKernelMCLCV(**FIXED).fit(X, y)


@pytest.fixture
def trained(monkeypatch):
    """The cells of every fit, in order."""
    seen, fit_cell = [], cell_tuning.fit_cell
    monkeypatch.setattr(cell_tuning, "fit_cell", lambda cell, *rest: seen.append(cell) or fit_cell(cell, *rest))
    return seen


@parametrize_with_checks([LocalKernelMCLCV(cell_sizes=[20], Cs=[3], gammas=[0.3], temperatures=[1])])
@pytest.mark.filterwarnings("ignore:Too few rows", "ignore::sklearn.exceptions.ConvergenceWarning")
def test_estimator_checks(estimator, check):
    if "sample_weight_equivalence" in check.func.__name__:  # its repeats would cross the limit of one cell
        estimator = clone(estimator).set_params(cell_sizes=[3], tol=1e-13)
    check(estimator)


@pytest.mark.parametrize(("classes", "kernel"), [(2, "laplacian"), (3, "rbf")])
def test_it_is_near_the_true_probabilities(classes, kernel):
    model = LocalKernelMCLCV(cell_sizes=[300, 100], kernel=kernel).fit(*waves(2400, classes)[:2])
    rows, labels, truth = waves(3000, classes, seed=1)
    P, results = model.predict_proba(rows), model.cv_results_
    assert log_loss(labels, P) < 1.08 * log_loss(labels, truth)
    assert P.max(axis=1).mean() == pytest.approx(model.score(rows, labels), abs=0.03)
    np.testing.assert_allclose(P, softmax(model.probability_scale_ * model.margin_vectors(rows), axis=1))
    assert set(results["param_cell_size"]) == {100, 300}
    assert results["rank_test_score"][model.best_index_] == 1
    assert model.best_params_["cell_size"] == model.cell_size_


@pytest.mark.parametrize(("labels", "tried"), [(y, {100, 300}), (X[:, 0] > 0, {100})], ids=["noisy", "separable"])
def test_many_rows_try_the_larger_cells_only_if_the_classes_overlap(monkeypatch, labels, tried):
    monkeypatch.setattr(cell_tuning, "DEFAULT_SIZES", (100, 300))
    monkeypatch.setattr(cell_tuning, "MANY_EXAMPLES", 0)
    model = LocalKernelMCLCV(**FIXED | {"cell_sizes": None}).fit(X, labels)
    assert set(model.cv_results_["param_cell_size"]) == tried


def test_each_cell_is_the_exact_model_of_the_rows_near_it(fixed):
    distances, own = cdist(X, fixed.centers_), fixed.apply(X_test)
    np.testing.assert_array_equal(own, cdist(X_test, fixed.centers_).argmin(axis=1))
    total = 0
    for cell, near in enumerate((distances <= cells.OVERLAP * distances.min(axis=1, keepdims=True)).T):
        exact = KernelMCL(3, gamma=1, temperature=0.4, tol=1e-9).fit(X[near], y[near])
        scores = fixed.decision_function(X_test[own == cell]) - fixed.calibration_offsets_
        np.testing.assert_allclose(scores, exact.decision_function(X_test[own == cell]), atol=0.1)
        total += exact.report_.objective
    assert (fixed.report_.status, len(fixed.centers_)) == ("converged", 6)
    assert fixed.report_.objective * (1 - fixed.report_.gap) <= total <= fixed.report_.objective * (1 + 1e-8)
    np.testing.assert_array_equal(fixed.support_vectors_, X[fixed.support_])
    np.testing.assert_allclose([fixed.predict_proba(row[None])[0] for row in X[:5]], fixed.predict_proba(X)[:5])


@pytest.mark.parametrize("form", [np.array, np.asfortranarray, np.float32, sp.csr_array])
@pytest.mark.parametrize(("kernel", "metric"), [("rbf", "sqeuclidean"), ("laplacian", "cityblock")])
def test_a_batch_gets_the_scores_of_the_nearest_cells(fixed, form, kernel, metric):
    """On made-up attributes: 83 cells of up to 83 vectors, where one column varies only between the cells."""
    rng, model, sizes = np.random.default_rng(0), copy.copy(fixed), np.arange(1, 84)
    owners = np.repeat(np.arange(83), sizes)
    vectors = np.float32(np.c_[rng.normal(size=(len(owners), 2)), owners % 3]).astype(float)
    model._fitted, model.n_features_in_ = fixed._fitted | {"kernel": kernel}, 3
    model.centers_, model.intercept_ = rng.normal(size=(2, 83, 3))
    model.support_, model.support_vectors_, model.n_support_ = np.arange(len(owners)), form(vectors), sizes
    model.dual_coef_ = rng.normal(size=(3, len(owners)))
    rows = np.float32(np.r_[rng.normal(size=(200, 3)).clip(0), rng.normal(0, 0.01, (400, 3))]).astype(float)
    own = cdist(rows, model.centers_).argmin(axis=1)
    K = np.exp(-cdist(rows, vectors, metric)) * (own[:, None] == owners)
    np.testing.assert_array_equal(model.apply(form(rows)), own)
    expected = K @ model.dual_coef_.T + model.intercept_[own]
    np.testing.assert_allclose(model.decision_function(form(rows)), expected, atol=1e-10)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_batch_with_a_missing_value_is_refused(fixed, value):
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        fixed.predict(np.r_[X, [[0, value]]])


@pytest.mark.parametrize("name", ["centers_", "n_support_", "support_vectors_", "dual_coef_"])
def test_attributes_that_disagree_are_refused(fixed, name):
    model = copy.copy(fixed)
    setattr(model, name, getattr(fixed, name)[:-1])
    with pytest.raises(ValueError, match="disagree"):
        model.predict(X)


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_the_search_by_leaders_finds_the_nearest_centres(monkeypatch, form):
    """Most of the leaders get no rows."""
    monkeypatch.setattr(cells, "MAX_EXHAUSTIVE", 600)
    centres, rows = X[np.argsort(X[:, 0])], X_test[X_test[:, 0] > 1]
    found, squares = cells.near_centres(form(rows), centres, 3, Team(2))
    expected = cdist(rows, centres, "sqeuclidean")
    np.testing.assert_array_equal(found, expected.argsort(axis=1)[:, :3])
    np.testing.assert_allclose(squares, np.sort(expected, axis=1)[:, :3], atol=1e-12)


def test_one_cell_is_the_exact_model():
    local, exact = LocalKernelMCLCV().fit(X[:200], y[:200]), KernelMCLCV().fit(X[:200], y[:200])
    np.testing.assert_array_equal(local.predict_proba(X_test), exact.predict_proba(X_test))
    assert not local.apply(X_test).any()
    assert_agrees(local, X_test)


def test_threads_order_and_repeats_change_nothing(fixed):
    for threads in (1, 3):
        model = LocalKernelMCLCV(**FIXED, n_threads=threads).fit(X, y)
        np.testing.assert_array_equal(model.predict_proba(X_test), fixed.predict_proba(X_test))
    counts = np.arange(len(y)) % 3
    weighted = LocalKernelMCLCV(**FIXED).fit(X, y, counts)
    repeated = LocalKernelMCLCV(**FIXED).fit(X.repeat(counts, axis=0)[::-1], y.repeat(counts)[::-1])
    np.testing.assert_allclose(weighted.predict_proba(X_test), repeated.predict_proba(X_test), atol=1e-6)


@pytest.mark.parametrize("classes", [2, 4])
def test_cells_that_lack_classes(classes):
    rng = np.random.default_rng(0)
    labels = np.arange(800) % classes
    rows = rng.normal(size=(800, 2)) + 30 * (labels[:, None] // 2 if classes > 2 else labels[:, None])
    model = LocalKernelMCLCV(**FIXED).fit(rows, labels)
    P = model.predict_proba(rows)
    absent = np.abs(np.arange(classes) // (classes // 2) - labels[:, None] // (classes // 2)) > 0
    assert 1e-5 < P[absent].min() <= P[absent].max() < 0.03
    np.testing.assert_allclose(model.margin_vectors(rows).sum(axis=1), 0, atol=1e-9)


def test_a_class_without_weight():
    model = LocalKernelMCLCV(**FIXED, class_weight={0: 1, 1: 0, 2: 1}).fit(X, y)
    without = LocalKernelMCLCV(**FIXED).fit(X[y != 1], y[y != 1])
    np.testing.assert_allclose(model.predict_proba(X_test)[:, [0, 2]], without.predict_proba(X_test), atol=1e-6)


@pytest.mark.parametrize("kind", ["sparse", "float32", "shifted", "outlier"])
def test_other_forms_of_the_rows(fixed, kind):
    form = {"sparse": sp.csr_matrix, "float32": np.float32, "shifted": lambda rows: rows + 1e8}.get(kind, np.array)
    rows = form(X)
    if kind == "outlier":
        rows[:3, 0] = 1e30, -999, 1e5
    model = LocalKernelMCLCV(**FIXED).fit(rows, y)
    assert log_loss(y_test, model.predict_proba(form(X_test))) < 1.03 * log_loss(y_test, fixed.predict_proba(X_test))


@pytest.mark.parametrize("kind", ["repeats", "dimensions"])
def test_no_cell_grows_without_bound(trained, kind):
    rows, labels = np.r_[X, np.zeros((5000, 2))], np.r_[y, np.arange(5000) % 2]
    if kind == "dimensions":
        rows, labels = np.random.default_rng(0).normal(size=(900, 300)), y
    model = LocalKernelMCLCV(**FIXED | {"cell_sizes": [50]}).fit(rows, labels)
    assert max(len(cell.rows) for cell in trained) <= 4 * 50
    if kind == "repeats":
        np.testing.assert_allclose(model.predict_proba([[0, 0]]), [[0.5, 0.5, 0]], atol=0.05)


def test_groups_stay_whole():
    rng, groups = np.random.default_rng(0), np.arange(900) // 6
    rows, labels = X[groups] + 1e-3 * rng.normal(size=X.shape), rng.integers(2, size=150)[groups]
    model = LocalKernelMCLCV(**FIXED | {"gammas": [30]})
    assert model.fit(rows, labels, groups=groups).predict_proba(rows)[:, 0].std() < 0.1
    assert model.fit(rows, labels).predict_proba(rows)[:, 0].std() > 0.4


def test_given_folds_and_a_scorer(fixed):
    model = LocalKernelMCLCV(**FIXED, cv=KFold(2), scoring="accuracy").fit(X, y)
    assert "split1_test_score" in model.cv_results_
    assert model.best_score_ == pytest.approx(fixed.score(X_test, y_test), abs=0.06)


@pytest.mark.parametrize("when", ["at the start", "in the refit"])
def test_when_time_runs_out(monkeypatch, when):
    if when == "in the refit":  # only the refit's own rule then sees the deadline
        monkeypatch.setattr(cell_tuning.CellTuning, "_time_left", lambda _: 1e6)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = LocalKernelMCLCV(**FIXED, max_time=1e-6).fit(X, y)
    assert model.report_.status == "max_time"
    assert log_loss(y_test, model.predict_proba(X_test)) < 1.2 * np.log(3)


def test_a_short_forecast_gives_fewer_cells_of_the_same_size(monkeypatch):
    monkeypatch.setattr(cell_tuning.CellTuning, "_affordable_factor", lambda *_: 0.5)
    with pytest.warns(ConvergenceWarning, match="fitted on 450 of them"):
        model = LocalKernelMCLCV(**FIXED, max_time=1e6).fit(X, y)
    assert (len(model.centers_), model.report_.status) == (3, "max_time")
    assert log_loss(y_test, model.predict_proba(X_test)) < 1.2 * log_loss(y_test, P_test)


def test_with_time_to_spare_a_search_on_some_rows_ends_with_all(fixed, monkeypatch):
    monkeypatch.setattr(cell_tuning, "LIKELY_RATE", 450e-6)
    model = LocalKernelMCLCV(**FIXED, max_time=1e6, n_threads=1).fit(X, y)
    np.testing.assert_array_equal(model.centers_, fixed.centers_)
    assert model.report_.status == "converged"
    assert model.report_.objective == pytest.approx(fixed.report_.objective, rel=2e-3)


@pytest.mark.parametrize("model", [LocalKernelMCLCV(**FIXED), TabularMCL()], ids=["cells", "table"])
def test_far_too_many_rows_are_sampled_with_their_rare_classes(monkeypatch, model):
    monkeypatch.setattr(local_kernel_cv, "MAX_RATE", 0)
    monkeypatch.setattr(local_kernel_cv, "MIN_SAMPLE", 400)
    rows = np.random.default_rng(0).normal(size=(20_000, 2))
    labels = np.where(rows[:, 0] > 2.7, 2, rows[:, 1] > 0)
    with pytest.warns(ConvergenceWarning, match=r"fitted on [45]\d\d of them"):
        model = clone(model).set_params(max_time=1e6).fit(rows, labels, groups=np.arange(20_000) // 2)
    assert model.report_.status == "max_time"
    assert model.predict([[3.5, 0], [0, 1], [0, -1]]).tolist() == [2, 1, 0]
    np.testing.assert_allclose(
        model.predict_proba(rows).mean(axis=0), np.bincount(labels) / 20_000, rtol=0.15, atol=0.01
    )


def test_ctrl_c_ends_all_the_cells(fixed, monkeypatch):
    calls = []

    def interrupted(*_):
        calls.append(time.sleep(0.01))
        raise KeyboardInterrupt

    model, threads = pickle.loads(pickle.dumps(fixed)), threading.active_count()
    monkeypatch.setattr(cell_tuning, "fit_cell", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(cell_sizes=[5], n_threads=2).fit(X, y)
    assert len(calls) < 90  # of 180
    assert threading.active_count() == threads
    np.testing.assert_array_equal(model.predict_proba(X), fixed.predict_proba(X))


def test_the_progress_bar_counts_the_cells(capsys):
    LocalKernelMCLCV(**FIXED, verbose=1).fit(X, y)
    assert int(capsys.readouterr().err.rsplit(": ", 1)[1].split()[0]) > 6


@pytest.mark.parametrize(("kernel", "classes"), [("rbf", 3), ("laplacian", 2), ("poly", 2), ("linear", 3)])
def test_onnx_agrees(kernel, classes):
    """One column is constant within each cell, but not in the new rows."""
    rows, new_rows = np.c_[X[:400], 9 * (X[:400, 0] > 0)], np.c_[X_test, 3 * y_test][:200]
    model = LocalKernelMCLCV(**FIXED | {"gammas": [0.1]}, kernel=kernel, coef0=1, degree=2).fit(rows, y[:400] % classes)
    assert_agrees(model, new_rows)
    assert run_export(model, new_rows[:0])[1].shape == (0, classes)
    assert np.isnan(run_export(model, new_rows[:1] * np.nan)[1]).all()


def test_it_saves_as_plain_arrays(fixed):
    loaded = skops.io.loads(skops.io.dumps(fixed), trusted=["closs.LocalKernelMCLCV"])
    np.testing.assert_array_equal(loaded.predict_proba(X_test), fixed.predict_proba(X_test))


@pytest.mark.parametrize(
    "bad", [{"cell_sizes": 100}, {"cell_sizes": [0]}, {"kernel": "precomputed"}, {"kernel": cdist}]
)
def test_bad_parameters(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        LocalKernelMCLCV(**bad).fit(X, y)
