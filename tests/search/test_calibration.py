"""Calibration of the tuned estimators and of the booster."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax
from sklearn.metrics import log_loss
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit

from closs import GentleBoostC, KernelMCLCV, LinearMCLCV, _core
from closs._search.calibration import HeldOut, calibrate
from search_support import Gaussians, both


@pytest.mark.parametrize("rows", [1, 7, 32, 101])
def test_the_compiled_sums(rows):
    rng = np.random.default_rng(rows)
    scores, offsets, roots = 30 * rng.normal(size=(5, rows)), rng.normal(size=5), rng.random(rows)
    scores[2, ::3] = -np.inf
    logits, z, w = 0.7 * scores + offsets[:, None], np.nan_to_num(scores, neginf=0), roots**2
    P = softmax(logits, axis=0)
    table = np.vstack([(P * z).sum(axis=0), P]) * roots
    expected = table, P @ w, (P * z) @ w, logsumexp(logits, axis=0) @ w, (P * z * z).sum(axis=0) @ w
    for ours, theirs in zip(_core.calibration_sums(scores, 0.7, offsets, roots), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("unlearned", [False, True])
def test_on_countless_rows_the_scale_and_offsets_minimise_the_log_loss(unlearned):
    world = Gaussians([6, 3, 1], 3, 1.5)
    (X, y), weights = world.draw(400), world.rng.random(400)
    scores = 0.3 * X.T + [[0.5], [0], [0.2]]
    if unlearned:
        scores[2, np.flatnonzero(y != 2)[:100]] = -np.inf

    def loss(x):
        logits = np.exp(x[0]) * scores + np.r_[x[1:], 0][:, None]
        return -np.average(log_softmax(logits, axis=0)[y, np.arange(400)], weights=weights)

    best = minimize(loss, np.zeros(3), method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-12}).x
    found = calibrate(HeldOut(scores, y, weights), 1e12, 1.0, np.bincount(y, weights))
    assert found.scale == pytest.approx(np.exp(best[0]), rel=1e-3)
    np.testing.assert_allclose(found.scale * (found.offsets[:2] - found.offsets[2]), best[1:], atol=2e-3)


@pytest.mark.parametrize("kind", [LinearMCLCV, KernelMCLCV, GentleBoostC])
def test_each_class_gets_its_share(kind):
    world = Gaussians([80, 15, 4, 1], 4, 1.2)
    X, y = world.draw(1800)
    means = kind().fit(X, y).predict_proba(world.X_test).mean(axis=0)
    np.testing.assert_allclose(means, np.bincount(y) / 1800, rtol=0.25)


@both
@pytest.mark.parametrize("cv", [2, TimeSeriesSplit(4), ShuffleSplit(2, train_size=0.2, random_state=0)], ids=repr)
def test_folds_much_smaller_than_the_refit(kind, cv):
    world = Gaussians([1, 1, 1], 150, 1.8)
    assert abs(world.overconfidence(kind(cv=cv).fit(*world.draw(600)))) < 0.06


@pytest.mark.parametrize("apart", [0, 0.7, 2.5])
def test_the_booster_stops_early_and_is_never_behind_the_base_rate(apart):
    world = Gaussians([4, 1], 10, apart)
    X, y = world.draw(800)
    model, P = GentleBoostC().fit(X, y), world.truth(world.X_test)
    assert model.n_estimators_ == len(model.train_loss_) < 50
    base_rate = (P * np.log(P / world.shares)).sum(axis=1).mean()
    assert world.regret(model) < 0.8 * base_rate + 0.01
    *_, last = model.staged_predict_proba(X)
    np.testing.assert_allclose(last, model.predict_proba(X))


def test_the_booster_goes_on_while_trees_help():
    X = np.random.default_rng(0).uniform(-1, 1, size=(3000, 4))
    y = X.sum(axis=1) > 0
    early, few = (GentleBoostC(rounds).fit(X[:1500], y[:1500]) for rounds in (100, 5))
    assert early.n_estimators_ > 20
    assert log_loss(y[1500:], early.predict_proba(X[1500:])) < 0.6 * log_loss(y[1500:], few.predict_proba(X[1500:]))
