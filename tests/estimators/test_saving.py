import copy
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
import skops.io

from closs import LinearMCL
from closs._estimators import saving
from support import blobs

FIXTURES = Path(__file__).parents[1] / "fixtures"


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


@pytest.mark.parametrize("version", range(1, saving.FORMAT + 1))
@pytest.mark.parametrize("name", ["linear", "kernel", "nystrom", "boost", "search"])
def test_every_released_format_loads(version, name):
    saved = pickle.loads((FIXTURES / f"format{version}" / f"{name}.pickle").read_bytes())
    model = saved["model"]
    np.testing.assert_allclose(model.predict_proba(saved["X"]), saved["probabilities"], rtol=1e-9)
    assert model.predict(saved["X"]).tolist() == saved["predictions"]
    assert name != "search" or model.score(saved["X"], saved["predictions"]) < 0
    assert name not in ("linear", "kernel", "nystrom") or model.report_.status == "converged"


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
