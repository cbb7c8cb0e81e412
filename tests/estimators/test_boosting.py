import pickle
import signal
import threading
import time

import lightgbm
import numpy as np
import pytest
import scipy.sparse as sp
import xgboost
from scipy.special import softmax
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeRegressor, export_text
from sklearn.utils.class_weight import compute_sample_weight

from closs import GentleBoostC, boosting, losses
from support import assert_same_scores, blobs, loss_values


def test_gentle_boost_follows_the_algorithm():
    (X, y), T, u = blobs(300, spread=1), 0.5, 0.8
    model, own, g = (
        GentleBoostC(4, temperature=T, margin=u, max_leaf_nodes=3, learning_rate=0.7, early_stopping=False).fit(X, y),
        np.eye(3)[y],
        np.zeros((300, 3)),
    )
    stages = zip(model.staged_predict(X), model.staged_predict_proba(X), model.train_loss_, strict=True)
    for predicted, P, train_loss in stages:
        omega = softmax((g + u * (1 - own)) / T, axis=1)
        responses = np.clip((own - omega) / (omega * (1 - omega)), -4, 4)
        weights = (own - omega) / responses
        f = np.transpose(
            [
                DecisionTreeRegressor(max_leaf_nodes=3).fit(X, z, w).predict(X)
                for z, w in zip(responses.T, weights.T, strict=True)
            ]
        )
        g += 0.7 * T * 2 / 3 * (f - f.mean(axis=1, keepdims=True))
        np.testing.assert_array_equal(predicted, g.argmax(axis=1))
        np.testing.assert_allclose(P, losses.probabilities(g, temperature=T, margin=u))
        assert train_loss == pytest.approx(loss_values(g, y, temperature=T, margin=u).mean())
    assert model.estimators_.shape == (4, 3)
    np.testing.assert_allclose(model.margin_vectors(X), g, atol=1e-10)


def noisy_pair(n):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, 5))
    return X, (X[:, 0] + rng.normal(size=n) > 0).astype(int)


@pytest.mark.parametrize("learning_rate", [0.1, 0.3])
def test_the_training_loss_falls_on_noisy_rows(learning_rate):
    model = GentleBoostC(max_leaf_nodes=2, learning_rate=learning_rate, early_stopping=False).fit(*noisy_pair(1000))
    assert (np.diff(model.train_loss_) < 0).all()


def test_boosting_finds_a_clear_rare_class_beside_noisy_ones():
    X, y = noisy_pair(13_000)
    y[X[:, 1] > 2.3] = 2
    model = GentleBoostC().fit(X[:3000], y[:3000])
    assert np.mean(model.predict(X[3000:][y[3000:] == 2]) == 2) > 0.8


def test_gentle_boost_is_the_same_on_any_threads():
    X, y = blobs(5000)
    one, three = (GentleBoostC(3, n_threads=n).fit(X, y).margin_vectors(X) for n in (1, 3))
    np.testing.assert_array_equal(one, three)


def awkward(n=200):
    """Negative values, zeros and repeats, all exact in float32."""
    X, y = blobs(n, 6, spread=1)
    return np.round(16 * X) / 16 * (np.abs(X) > 0.5), y


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("leaves", [2, 7, 30])
def test_the_trees_are_scikit_learns(form, leaves):
    (X, y), weights = awkward(2000), np.random.default_rng(0).uniform(0.1, 1, 2000)
    model = GentleBoostC(1, margin=0, max_leaf_nodes=leaves).fit(form(X), y, weights)
    unseen, gains = np.random.default_rng(1).normal(size=(500, 6)), 0
    for j, ours in enumerate(model.estimators_[0]):
        responses = ((y == j) - 1 / 3) / (2 / 9)
        theirs = DecisionTreeRegressor(max_leaf_nodes=leaves, random_state=0).fit(X, responses, weights)
        np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-10)
        assert (ours.get_depth(), ours.get_n_leaves()) == (theirs.get_depth(), leaves)
        gains += theirs.tree_.compute_feature_importances(normalize=False)
        if leaves < 10:  # small nodes have ties
            np.testing.assert_allclose(ours.predict(unseen), theirs.predict(unseen), atol=1e-10)
            np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-10)
            assert export_text(ours) == export_text(theirs)
    np.testing.assert_allclose(model.feature_importances_, gains / gains.sum(), atol=1e-10 if leaves < 10 else 0.02)


@pytest.mark.parametrize("reloaded", [False, True])
def test_the_estimators_add_up_to_the_scores(reloaded):
    X, y = awkward()
    model = GentleBoostC(5, learning_rate=1, early_stopping=False)
    model.fit(X, y + (np.arange(200) < 3) * 9, np.arange(200) >= 3)
    trees = (pickle.loads(pickle.dumps(model)) if reloaded else model).estimators_
    assert trees[:, 3:].tolist() == [[None] * 3] * 5
    totals = np.sum([[tree.predict(X) for tree in row] for row in trees[:, :3]], axis=0).T
    expected = 2 / 3 * (totals - totals.mean(axis=1, keepdims=True))
    np.testing.assert_allclose(model.margin_vectors(X)[:, :3], expected, atol=1e-10)


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e-300, 0), (1e300, 0), (1, 1.7e9), (1e-3, -1e9)])
def test_boosting_ignores_units(scale, offset):
    X, y = blobs(90)
    clean, moved = GentleBoostC(10).fit(X, y), GentleBoostC(10).fit(X * scale + offset, y)
    assert moved.score(X * scale + offset, y) == clean.score(X, y) > 0.9
    np.testing.assert_allclose(moved.margin_vectors(X * scale + offset), clean.margin_vectors(X), atol=1e-9)


def test_boosting_splits_adjacent_values():
    X = np.array([[1.0], [np.nextafter(1, 2)], [np.nextafter(np.nextafter(1, 2), 2)]])
    assert GentleBoostC(2, max_leaf_nodes=10**30).fit(X, [0, 1, 2]).predict(X).tolist() == [0, 1, 2]


@pytest.mark.parametrize("value", [0, 3])
def test_boosting_on_constant_columns(value):
    X, y = np.full((10, 2), value), np.arange(10) < 7
    model = GentleBoostC(20, max_response=np.inf).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X[:1]), [[0.3, 0.7]], atol=1e-6)
    assert model.feature_importances_.tolist() == [0, 0]


@pytest.mark.parametrize("seed", range(10))
def test_boosting_breaks_ties_alike_for_weights_and_repeats(seed):
    rng = np.random.default_rng(seed)
    X, y, weights = rng.random((15, 30)), np.arange(15) % 3, rng.integers(5, size=15) + (np.arange(15) < 3)
    repeats = rng.permutation(np.arange(15).repeat(weights))
    weighted, repeated = GentleBoostC(10).fit(X, y, weights), GentleBoostC(10).fit(X[repeats], y[repeats])
    assert_same_scores(weighted, repeated, rng.random((100, 30)), atol=1e-9)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3.0, 2: 0.5}])
def test_boosting_with_class_weights(class_weight):
    X, y = blobs(200)[0], np.repeat([0, 1, 2], [150, 30, 20])
    explicit = GentleBoostC(5).fit(X, y, compute_sample_weight(class_weight, y))
    assert_same_scores(GentleBoostC(5, class_weight=class_weight).fit(X, y), explicit, X, atol=1e-9)


def test_ctrl_c_stops_a_tree_under_way():
    """Random labels and no cap on the leaves make one tree take minutes."""
    rng = np.random.default_rng(0)
    X, y = rng.random((200_000, 5)), rng.integers(2, size=200_000)
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    started = time.process_time()
    with pytest.raises(KeyboardInterrupt):
        GentleBoostC(1, max_leaf_nodes=10**6, n_threads=1).fit(X, y)
    assert time.process_time() - started < 3


def train_xgboost(X, y, weights, objective):
    options = {
        "num_class": 3,
        "base_score": 0,
        "max_depth": 2,
        "nthread": 1,
        **({} if objective else {"objective": "multi:softprob"}),
    }
    booster = xgboost.train(options, xgboost.DMatrix(X, y, weight=weights), 15, obj=objective)
    return booster.predict(xgboost.DMatrix(X), output_margin=True)


def train_lightgbm(X, y, weights, objective):
    options = {
        "objective": objective or "multiclass",
        "num_class": 3,
        "boost_from_average": False,
        "num_leaves": 4,
        "learning_rate": 0.3,
        "verbose": -1,
        "num_threads": 1,
    }
    return lightgbm.train(options, lightgbm.Dataset(X, y, weight=weights), 15).predict(X, raw_score=True)


LIBRARIES = [(train_xgboost, boosting.xgboost_objective), (train_lightgbm, boosting.lightgbm_objective)]


@pytest.mark.parametrize(("train", "objective"), LIBRARIES)
@pytest.mark.parametrize("weighted", [False, True])
def test_margin_zero_is_each_librarys_own_softmax(train, objective, weighted):
    X, y = blobs(500)
    weights = np.random.default_rng(0).uniform(0.5, 2, 500) if weighted else None
    ours, theirs = (softmax(train(X, y, weights, chosen), axis=1) for chosen in (objective(margin=0), None))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(("train", "objective"), LIBRARIES)
def test_the_objectives_lower_the_c_loss(train, objective):
    X, y = blobs(500)
    scores = train(X, y, None, pickle.loads(pickle.dumps(objective(temperature=0.5))))
    assert loss_values(scores, y, temperature=0.5).mean() < 0.4 * loss_values(0 * scores, y, temperature=0.5).mean()
    assert log_loss(y, losses.probabilities(scores, temperature=0.5)) < 0.4
    with pytest.raises(ValueError, match="'temperature'"):
        objective(temperature=0)


def xgboost_classifier(objective, X, y, weights):
    options = {"objective": objective} if objective else {}
    model = xgboost.XGBClassifier(n_estimators=10, max_depth=2, base_score=0.5, n_jobs=1, **options)
    model.fit(X, y, sample_weight=weights)
    assert model.score(X, y) > 0.8
    return model.predict(X, output_margin=True)


def lightgbm_classifier(objective, X, y, weights):
    model = lightgbm.LGBMClassifier(
        objective=objective, n_estimators=10, num_leaves=4, boost_from_average=False, n_jobs=1, verbose=-1
    )
    return model.fit(X, y, weights).predict(X, raw_score=True)


@pytest.mark.parametrize(
    ("train", "objective"),
    [(xgboost_classifier, boosting.xgboost_objective), (lightgbm_classifier, boosting.lightgbm_objective)],
)
@pytest.mark.parametrize("m", [2, 3])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_objectives_in_the_scikit_learn_classes(train, objective, m, weighted):
    X, y = blobs(500, m=m)
    weights = np.random.default_rng(0).uniform(0.5, 2, 500) if weighted else None
    logistic, theirs, wider = (train(chosen, X, y, weights) for chosen in (objective(margin=0), None, objective()))
    np.testing.assert_allclose(logistic, theirs, atol=1e-4)
    assert np.abs(wider - theirs).max() > 0.1


@pytest.mark.parametrize("shares", [[0.7, 0.3], [0.6, 0.3, 0.1]])
@pytest.mark.parametrize("link", [{}, {"temperature": 0.5, "margin": 0.8}])
def test_raw_scores_give_the_true_probabilities(shares, link):
    """The manual's recipe. The classes have these shares where x is 0, and the reverse where it is 1."""
    labels = np.repeat(np.arange(len(shares)), np.round(100 * np.array(shares)).astype(int))
    X, y, new = np.repeat([[0.0], [1.0]], 100, axis=0), np.r_[labels, labels.max() - labels], np.array([[0.0], [1.0]])
    options = {"n_estimators": 40, "learning_rate": 0.5, "n_jobs": 1}
    first = xgboost.XGBClassifier(objective=boosting.xgboost_objective(**link), **options).fit(X, y)
    second = lightgbm.LGBMClassifier(objective=boosting.lightgbm_objective(**link), verbose=-1, **options).fit(X, y)
    for scores in (first.predict(new, output_margin=True), second.predict(new, raw_score=True)):
        np.testing.assert_allclose(losses.probabilities(scores, **link), [shares, shares[::-1]], atol=1e-3)


def test_three_classes_need_three_scores():
    with pytest.raises(ValueError, match="set num_class"):
        xgboost.train({}, xgboost.DMatrix(*blobs()), 1, obj=boosting.xgboost_objective())
