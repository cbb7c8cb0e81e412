import copy
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
import skops.io
from sklearn.base import clone
from sklearn.metrics import log_loss

from closs import KernelMCL, LinearMCL, PathSearchCV
from closs._estimators import saving
from fixtures.snapshot import snapshot
from support import blobs

FIXTURES = Path(__file__).parents[1] / "fixtures"
SAVED = sorted(FIXTURES.glob("format*/*.pickle"))


def through_joblib(model, path):
    joblib.dump(model, path)
    return joblib.load(path, mmap_mode="r")


def through_skops(model, path):
    skops.io.dump(model, path)
    assert skops.io.get_untrusted_types(file=path) == [f"closs.{type(model).__name__}"]
    return skops.io.load(path, trusted=[type(model)])


@pytest.mark.parametrize(
    "trip",
    [
        lambda model, _: pickle.loads(pickle.dumps(model)),
        lambda model, _: copy.deepcopy(model),
        through_joblib,
        through_skops,
    ],
)
def test_round_trips(make, trip, tmp_path):
    X, y = blobs()
    model = make().fit(X, y)
    loaded = trip(model, tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.get_params() == model.get_params()
    if hasattr(model, "report_"):
        assert loaded.report_ == model.report_
        np.testing.assert_array_equal(loaded.report_.history.gap, model.report_.history.gap)
        refit = loaded.set_params(warm_start=True).fit(X, y)
        assert refit.n_iter_ < model.n_iter_
        assert refit.report_.objective == pytest.approx(model.report_.objective)


@pytest.mark.parametrize("trip", [through_joblib, through_skops])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sparse_support_vectors_are_saved_as_plain_arrays(trip, dtype, tmp_path):
    X, y = blobs()
    model = KernelMCL().fit(sp.csr_array(X.astype(dtype)), y)
    loaded = trip(model, tmp_path / "model")
    assert (type(loaded.support_vectors_), loaded.support_vectors_.dtype) == (sp.csr_array, dtype)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_skops_needs_both_classes_of_a_search():
    saved = skops.io.dumps(PathSearchCV(LinearMCL(), {"C": [0.1, 1]}, cv=2).fit(*blobs()))
    assert skops.io.get_untrusted_types(data=saved) == ["closs.LinearMCL", "closs.PathSearchCV"]


def test_pickles_name_only_public_paths(make):
    assert b"closs._" not in pickle.dumps(make().fit(*blobs()))


def test_pickles_hold_no_per_row_state():
    assert len(pickle.dumps(LinearMCL().fit(*blobs(5000)))) < 3000


def test_a_newer_format_is_refused(make, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(saving, "FORMAT", saving.FORMAT + 1)
        saved = pickle.dumps(make().fit(*blobs()))
    with pytest.raises(ValueError, match="newer closs"):
        pickle.loads(saved)


def test_every_format_has_its_files():
    assert {path.parent.name for path in SAVED} == {f"format{version + 1}" for version in range(saving.FORMAT)}


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_every_released_format_loads_whole(path, saved_again):
    saved = pickle.loads(path.read_bytes())
    model = pickle.loads(pickle.dumps(saved["model"])) if saved_again else saved["model"]
    then = saved.get("seen") or {  # the earliest files record only these
        "/predict_proba": saved["probabilities"],
        "/predict": np.array(saved["predictions"]),
    }
    now = snapshot(model, saved["X"])
    for name, value in then.items():
        if value.dtype.kind == "f":
            np.testing.assert_allclose(now[name], value, rtol=1e-9, atol=1e-11, err_msg=name)
        else:
            np.testing.assert_array_equal(now[name], value, err_msg=name)


@pytest.mark.parametrize("name", ["linear", "kernel", "nystrom", "boost", "search"])
def test_a_model_of_format_1_scores_and_fits_again(name):
    saved = pickle.loads((FIXTURES / "format1" / f"{name}.pickle").read_bytes())
    model, X, y = saved["model"], saved["X"], saved["predictions"]
    assert model.score(X, y) == pytest.approx(-log_loss(y, saved["probabilities"]) if name == "search" else 1)
    assert name in ("boost", "search") or model.report_.status == "converged"
    np.testing.assert_array_equal(clone(model).fit(X, y).predict_proba(X), model.fit(X, y).predict_proba(X))


def test_a_booster_of_format_1_still_rounds_rows_to_float32():
    model = pickle.loads(pickle.dumps(pickle.loads((FIXTURES / "format1/boost.pickle").read_bytes())["model"]))
    thresholds = np.concatenate([tree.tree_.threshold for tree in model.estimators_.ravel()])
    X = np.add.outer(np.r_[thresholds - 1e-12, thresholds + 1e-12], np.zeros(4))
    np.testing.assert_array_equal(model.margin_vectors(X), model.margin_vectors(X.astype(np.float32)))


def test_a_parameter_that_a_state_lacks_takes_its_default(make):
    X, y = blobs()
    model = make(margin=2.0, verbose=False, random_state=5).fit(X, y)
    state = model.__getstate__()
    del state["random_state"], state["n_threads"]

    class Narrower(type(model)):
        def __init__(self, random_state=7):
            super().__init__(random_state=random_state)

    for kind, random_state in [(type(model), 0), (Narrower, 7)]:
        loaded = kind.__new__(kind)
        loaded.__setstate__(state)
        assert (loaded.random_state, loaded.n_threads, loaded.margin) == (random_state, None, 2.0)
        np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
