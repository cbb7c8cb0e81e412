import gc
import os
import pickle
import signal
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster
from sklearn.base import clone

import closs.dask
from closs import KernelMCL, LinearMCL
from closs._problems.cluster import link, worker
from support import LOSSES, assert_optimal, blobs, run_python

X, y = blobs(400, 5, 3)
X, y = (X + 10)[np.argsort(y)], np.sort(y)  # so that partitions lack classes
SIZES = (90, 0, 7, 203, 100)


def cluster():
    return LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


@pytest.fixture(scope="module")
def shared_client():
    with cluster() as running, Client(running) as client:
        yield client


@pytest.fixture
def client(shared_client):
    yield shared_client
    gc.collect()
    for _ in range(100):
        tasks = shared_client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
        if not tasks:
            break
        time.sleep(0.05)
    assert not tasks
    assert not any(shared_client.run(lambda: len(worker.SHARES)).values())


def spread(values, sizes=SIZES):
    return da.concatenate([da.from_array(part, chunks=-1) for part in np.split(values, np.cumsum(sizes)[:-1])])


def one_machine(model, *data):
    return clone(model).set_params(tol=1e-9).fit(*data).report_.objective


@pytest.mark.parametrize(
    ("loss", "T", "solver", "sparse"),
    [
        (LOSSES[0], 1, "auto", False),
        (LOSSES[0], 0, "newton-cholesky", False),
        (LOSSES[1], 1, "newton-cg", True),
        (LOSSES[2], 0.3, "newton-cholesky", True),
    ],
)
def test_the_one_machine_optimum(client, loss, T, solver, sparse):
    model, weights = LinearMCL(temperature=T, loss=loss, solver=solver, tol=1e-6), np.arange(400) % 3 + 0.0
    rows = spread(X).map_blocks(sp.csr_matrix) if sparse else spread(X)
    assert closs.dask.fit(model, rows, spread(y), sample_weight=spread(weights)) is model
    assert_optimal(model, X, y, one_machine(model, X, y, weights), weights)


@pytest.mark.parametrize("cache_size", [None, 0.01])
def test_nystrom_picks_the_one_machine_landmarks(client, cache_size, monkeypatch):
    model = closs.dask.fit(
        KernelMCL(n_components=20, tol=1e-7, cache_size=cache_size), spread(X), spread(y), client=client
    )
    local = clone(model).fit(X, y)
    np.testing.assert_array_equal(model.support_, local.support_)
    np.testing.assert_array_equal(model.support_vectors_, X[model.support_])
    assert model.report_.objective == pytest.approx(local.report_.objective, rel=1e-6)


def test_sums_go_up_a_tree(client, monkeypatch):
    levels, submit = [], client.submit
    monkeypatch.setattr(link, "FAN_IN", 2)
    monkeypatch.setattr(client, "submit", lambda f, *args, **options: levels.append(f) or submit(f, *args, **options))
    tree = link.Link(client, [], None)
    monkeypatch.setattr(tree, "_ask", lambda *_: [submit(tuple, [k, np.full(2, k)], pure=False) for k in range(7)])
    number, array = tree.total("anything")
    assert (number, array.tolist(), len(levels)) == (21, [21, 21], 4 + 2)


def test_data_frames_lazy_predictions_and_use_without_dask(client, tmp_path):
    frame = pd.DataFrame(X).add_prefix("x").assign(label=np.array(["a", "b", "c"])[y]).iloc[:330]
    frame.to_parquet(tmp_path / "rows.parquet")
    table = dd.read_parquet(tmp_path / "rows.parquet").repartition(npartitions=3)
    rows, local = table.drop(columns="label"), frame.drop(columns="label")
    model = closs.dask.fit(LinearMCL(class_weight="balanced", tol=1e-7), rows, table["label"])
    assert model.report_.objective == pytest.approx(one_machine(model, local, frame["label"]), rel=1e-6)
    assert model.feature_names_in_.tolist() == local.columns.tolist()
    np.testing.assert_array_equal(closs.dask.predict(model, rows).compute(), model.predict(local))
    lazy = closs.dask.predict_proba(plain := LinearMCL().fit(X, y), spread(X))
    assert lazy.shape == (400, 3)
    np.testing.assert_allclose(lazy.compute(), plain.predict_proba(X))
    code = f"import pickle, sys; sys.modules['dask'] = None; print(pickle.loads({pickle.dumps(model)!r}).classes_)"
    assert run_python(code).strip() == "['a' 'b' 'c']"


@pytest.mark.parametrize(
    ("model", "rows", "labels", "cause"),
    [
        (KernelMCL(), spread(X), spread(y), "n_components"),
        (LinearMCL(solver="dual"), spread(X), spread(y), "dual"),
        (LinearMCL(), spread(X), spread(y, (200, 200)), "line up"),
        (LinearMCL(), spread(X, (100, 300)), spread(y, (200, 200)), "line up"),
        (LinearMCL(), X, spread(y), "Dask array"),
        (LinearMCL(), spread(X * np.nan), spread(y), "NaN"),
        (LinearMCL(), spread(X), spread(0 * y), "one class"),
    ],
)
def test_errors_leave_nothing_behind(client, model, rows, labels, cause):
    with pytest.raises(ValueError, match=cause):
        closs.dask.fit(model, rows, labels)


def at_call(number, action, monkeypatch):
    calls, total = [], link.Link.total

    def counted(self, *arguments):
        calls.append(arguments[0])
        if len(calls) == number:
            action(self)
        return total(self, *arguments)

    monkeypatch.setattr(link.Link, "total", counted)
    return calls


def test_ctrl_c_leaves_nothing_behind(client, monkeypatch):
    at_call(5, lambda _: signal.raise_signal(signal.SIGINT), monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        closs.dask.fit(LinearMCL(), spread(X), spread(y))


def test_a_killed_worker_changes_nothing(monkeypatch):
    with cluster() as running, Client(running, set_as_default=False) as own:
        calls = at_call(40, lambda fit: os.kill(own.run(os.getpid)[fit.holders[0]], signal.SIGKILL), monkeypatch)
        model = closs.dask.fit(LinearMCL(temperature=0, tol=1e-6), spread(X), spread(y), client=own)
    assert calls.count("prepare") == 2
    assert_optimal(model, X, y, one_machine(model, X, y))
