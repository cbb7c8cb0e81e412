import pickle

import lightgbm
import numpy as np
import pytest
import xgboost
from scipy.special import softmax
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeRegressor

from closs import GentleBoostC, boosting, losses
from support import blobs, loss_values


def test_gentle_boost_follows_the_algorithm():
    (X, y), T, u = blobs(300, spread=1), 0.5, 0.8
    model, own, g = (
        GentleBoostC(4, temperature=T, margin=u, max_leaf_nodes=3, learning_rate=0.7).fit(X, y),
        np.eye(3)[y],
        np.zeros((300, 3)),
    )
    stages = zip(model.staged_predict(X), model.staged_predict_proba(X), model.train_loss_, strict=True)
    for predicted, P, train_loss in stages:
        omega = softmax((g + u * (1 - own)) / T, axis=1)
        weights = omega * (1 - omega)
        responses = np.clip((own - omega) / weights, -4, 4)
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
    np.testing.assert_allclose(model.margin_vectors(X), g, atol=1e-12)


def test_gentle_boost_is_the_same_on_any_threads():
    X, y = blobs(5000)
    one, three = (GentleBoostC(3, n_threads=n).fit(X, y).margin_vectors(X) for n in (1, 3))
    np.testing.assert_array_equal(one, three)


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
