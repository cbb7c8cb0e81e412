"""Fits of many rows, which work on samples. The sizes are lowered, so that 12,000 rows count as many."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

from closs import LinearMCL, _core, losses, regularization_path
from closs._solvers.sampled import rounds
from closs._solvers.sampled.samples import Chances, LocalSampler
from support import LOSSES, blobs, class_rows, loss_values, objective

pytestmark = pytest.mark.usefixtures("one_blas_thread")
N = 12_000


@pytest.fixture
def passes(monkeypatch):
    """Turns sampling on, and lists the surveys. A fit that went on with all the rows ends the list with "all"."""
    calls, survey, run = [], LocalSampler.survey, rounds.Rounds.run

    def recorded(self, start):
        result = run(self, start)
        calls.extend(["all"] * (result.status == "stalled"))
        return result

    monkeypatch.setattr(rounds, "MIN_ROWS", 1000)
    monkeypatch.setattr(rounds, "ROWS_PER_COEFFICIENT", 40)
    monkeypatch.setattr(rounds.Rounds, "run", recorded)
    monkeypatch.setattr(LocalSampler, "survey", lambda *arguments: calls.append("survey") or survey(*arguments))
    return calls


def awkward(kind):
    (X, y), rng = blobs(N, 5, 3, spread=1), np.random.default_rng(1)
    weights = np.ones(N)
    if kind == "sorted":
        order = np.lexsort((X[:, 0], y))
        X, y = X[order] + 100, y[order]
    elif kind == "rare class":
        y = np.where(np.arange(N) % 1500 == 7, 3, y)
    elif kind == "rare column":
        X = np.c_[X, (np.arange(N) % 900 == 5) & (y > 0)]
    elif kind == "weights":
        weights = rng.lognormal(0, 2, N) * (rng.random(N) < 0.7)
    elif kind == "csr":
        X = sp.csr_array(X * (np.abs(X) > 0.8))
    elif kind == "two classes":
        X, y = np.asfortranarray(X, np.float32), y % 2
    elif kind == "separable":
        X = X + 12 * np.eye(3, 5)[y]
    return X, y, weights


def assert_certified(model, X, y, weights, monkeypatch):
    """Against NumPy's objective, and a far tighter fit of all the rows."""
    report = model.report_
    if model.l1_ratio:
        rows = class_rows(model, model.coef_)
        scores = X @ rows.T + class_rows(model, model.intercept_)
        value = np.abs(rows).sum() + model.C * weights @ loss_values(scores, y, model.loss, model.temperature)
    else:
        value = objective(model, X, y, weights)
    monkeypatch.setattr(rounds, "MAX_FIRST_SHARE", 0)
    best = LinearMCL(**{**model.get_params(), "tol": 1e-7}).fit(X, y, sample_weight=weights).report_.objective
    assert report.status == "converged"
    assert report.gap <= model.tol
    assert report.objective == pytest.approx(value, rel=1e-9)
    assert report.objective * (1 - report.gap) <= best * (1 + 1e-11)


@pytest.mark.parametrize("T", [1, 0])
@pytest.mark.parametrize("kind", ["sorted", "rare class", "rare column", "weights", "csr", "two classes", "separable"])
def test_awkward_rows_take_few_passes(kind, T, passes, monkeypatch):
    X, y, weights = awkward(kind)
    model = LinearMCL(temperature=T).fit(X, y, sample_weight=weights)
    assert 0 < len(passes) <= 8
    assert "all" not in passes or kind == "separable"  # where a handful of rows decide the model
    assert_certified(model, X, y, weights, monkeypatch)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    "parameters",
    [{"temperature": 0.2}, {"l1_ratio": 1, "C": 0.01}, {"fit_intercept": False, "tol": 1e-6, "solver": "newton-cg"}],
    ids=str,
)
def test_every_loss_and_penalty(loss, parameters, passes, monkeypatch):
    X, y, weights = awkward("plain")
    model = LinearMCL(loss=loss, **parameters).fit(X, y)
    assert passes
    assert "all" not in passes
    assert_certified(model, X, y, weights, monkeypatch)


def test_a_fit_that_samples_cannot_finish_goes_on_with_all_the_rows(passes, monkeypatch):
    X, y, weights = awkward("plain")
    monkeypatch.setattr(rounds, "MAX_SHARE", 0.09)
    monkeypatch.setattr(rounds, "MIN_GAIN", 1e9)
    model = LinearMCL(tol=1e-6).fit(X, y)
    assert passes[-2:] == ["survey", "all"]
    assert_certified(model, X, y, weights, monkeypatch)


def levels_that_lack_classes(n, seed):
    """A standardised one-hot column, each of whose six levels lacks a class, beside two numbers."""
    rng = np.random.default_rng(seed)
    level, numbers = rng.choice(6, n, p=[0.4, 0.3, 0.15, 0.1, 0.04, 0.01]), rng.normal(size=(n, 2))
    scores = numbers @ rng.normal(size=(2, 3)) * 2 + rng.gumbel(size=(n, 3))
    scores[np.arange(n), level % 3] = -np.inf
    X = np.c_[numbers, np.eye(6)[level]]
    return (X - X.mean(axis=0)) / X.std(axis=0), scores.argmax(axis=1)


@pytest.mark.parametrize("seed", range(4))
def test_a_sample_does_not_run_away_where_it_has_no_curvature(seed, passes, monkeypatch):
    X, y = levels_that_lack_classes(5 * N, seed)
    sizes, survey = [], LocalSampler.survey
    monkeypatch.setattr(
        LocalSampler, "survey", lambda *given: sizes.append(np.linalg.norm(given[1][:, :-1])) or survey(*given)
    )
    model = LinearMCL(100, temperature=0.1).fit(X, y)
    assert max(sizes) < 2 * sizes[0]
    assert_certified(model, X, y, np.ones(len(y)), monkeypatch)


def test_rows_that_pile_up_on_kinks_end_the_rounds_early(passes, monkeypatch):
    """With indicators alone there are few distinct rows, and at T = 0 most of them lie on a kink."""
    rng = np.random.default_rng(0)
    X = np.eye(4)[rng.integers(4, size=N)]
    y = (X @ rng.normal(size=(4, 3)) + rng.gumbel(size=(N, 3))).argmax(axis=1)
    model = LinearMCL(temperature=0).fit(X, y)
    assert passes[-1] == "all"
    assert passes.count("survey") <= 2
    assert_certified(model, X, y, np.ones(N), monkeypatch)


def test_a_path_and_threads(passes, monkeypatch):
    X, y, weights = awkward("plain")
    one, three = (regularization_path(LinearMCL(n_threads=n), X, y, [1e-4, 1e-2, 1]) for n in (1, 3))
    for first, second in zip(one, three, strict=True):
        np.testing.assert_array_equal(first.coef_, second.coef_)
    assert "all" not in passes
    assert_certified(one[-1], X, y, weights, monkeypatch)


def test_limits_give_a_true_report(passes):
    X, y, _ = awkward("plain")
    for limit in ({"max_iter": 1}, {"max_time": 1e-9}):
        with pytest.warns(ConvergenceWarning):
            model = LinearMCL(temperature=0, **limit).fit(X, y)
        assert model.report_.status in limit
        assert model.report_.objective == pytest.approx(objective(model, X, y))


def test_a_fit_holds_under_three_doubles_for_each_row_and_class():
    X, y = blobs(400_000, 5, 5)
    tracemalloc.start()
    try:
        LinearMCL().fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < 3 * 8 * 5 * len(y) + 2 * 8e6  # and two samples' packed rows
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("stored", [np.asarray, sp.csr_array])
def test_a_survey_against_numpy(loss, stored):
    (X, y), rng, T, smoothing = blobs(3000, 70, 4), np.random.default_rng(0), 0.3, 0.8
    A, w, W = np.c_[X, np.ones(len(y))], rng.uniform(size=len(y)), _core.centred(rng.normal(size=(4, 71)) / 9)
    chances = Chances(rng.uniform(size=(4, 71)) / 300, rng.uniform(size=4) / 9, smoothing, 0.2, 0, np.inf)
    rows = _core.Rows(_core.Design(_core.Matrix(stored(X)), _core.Team(2), 4, None, 1), y, w, loss, 1.0)
    value, gradient, drawn, factors = rows.survey(W, T, chances)

    scores = A @ W.T
    pulls = losses.gradient(scores, y, loss=loss, temperature=T)
    curvature = smoothing * np.einsum("ijj->ij", losses.hessian(scores, y, loss=loss, temperature=smoothing))
    expected = np.minimum(
        w * ((curvature + chances.floors + 0.2 * np.abs(pulls)) * (A**2 @ chances.metric.T)).sum(1), 1
    )
    assert value == pytest.approx(w @ loss_values(scores, y, loss, T))
    np.testing.assert_allclose(gradient, (pulls * w[:, None]).T @ A, atol=1e-9)
    np.testing.assert_allclose(rows.dual_terms(None, None, T)[1], gradient, atol=1e-9)
    np.testing.assert_allclose(1 / factors, expected[drawn], rtol=1e-6)
    assert len(drawn) == pytest.approx(expected.sum(), abs=20)
