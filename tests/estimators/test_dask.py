import contextlib
import gc
import os
import pickle
import signal
import threading
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster
from scipy.special import entr, softmax
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import closs.dask
from closs import GentleBoostC, KernelMCL, LinearMCL, LinearMCLCV, PathSearchCV
from closs._core import Team
from closs._problems.cluster import graph, link, worker
from closs._problems.cluster.problem import ClusterData
from closs._rows import Evaluation
from support import LOSSES, assert_optimal, blobs, loss_values, optimum, run_python

X, y = blobs(400, 5, 3)
X, y = (X + 10)[np.argsort(y)], np.sort(y)  # so that partitions lack classes
SIZES = (90, 0, 7, 203, 100)


def cluster(workers=2):
    return LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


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
    for thread in threading.enumerate():
        if thread.name.startswith("closs-fetch"):  # one that never ended would keep Python from exiting
            thread.join(10)
            assert not thread.is_alive()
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


def test_the_sums_over_rows_against_numpy(client):
    rng, T, own = np.random.default_rng(0), 0.7, np.eye(3)[y]
    w, W, V = rng.uniform(0.5, 2, 400), *(B - B.mean(axis=0) for B in rng.normal(0, 0.3, (2, 3, 6)))
    opened = link.Link(client, graph.partition_tasks(spread(X), spread(y), spread(w)), 1)
    try:
        data = ClusterData(opened, None, Team(1))
        problem = data.linear(LinearMCL()._settings().for_problem(3))
        rows, A, w = problem.rows, np.c_[X - problem.shift, np.ones(400)], w / data.weight_unit
        omega = softmax((A @ W.T + 1 - own) / T, axis=1)
        gradient = (w[:, None] * (omega - own)).T @ A
        curvature = w[:, None, None] * (omega[:, :, None] * np.eye(3) - omega[:, :, None] * omega[:, None, :]) / T
        product = np.einsum("ijk,ik->ij", curvature, A @ V.T).T @ A
        assert (rows.count, rows.shape, rows.total_weight) == (400, (3, 6), pytest.approx(w.sum()))
        np.testing.assert_allclose(rows.class_weights, w @ own)

        rows.prepare(np.ones(6))
        assert 0 < rows.rounding(W, T) < 1e-9
        assert rows.measure(W, T) == pytest.approx(w @ loss_values(A @ W.T, y, temperature=T))
        settings = dict.fromkeys(Evaluation.__annotations__, 0) | {"temperature": T}
        np.testing.assert_allclose(rows.evaluate(settings)[0], gradient, atol=1e-9)
        assert rows.select(np.full(3, 1e12), 1 / T, 0, False) == pytest.approx(400)
        np.testing.assert_allclose(rows.hessian_product(V), product, atol=1e-8)
        np.testing.assert_allclose(rows.hessian_diagonal() / T, np.einsum("ijj->ji", curvature) @ A**2, atol=1e-8)
        blocks = rows.hessian_blocks(np.full(3, 1e12), 1 / T, 0, False, False, None)[:, :6, :6]
        np.testing.assert_allclose(np.triu(blocks), np.triu(np.einsum("ijj,ia,ib->jab", curvature, A, A)), atol=1e-8)
        np.testing.assert_allclose(rows.line(V, 0, T, 0)[1:], [(gradient * V).sum(), (product * V).sum()])
        rows.line(0 * V, 0, T, 0)  # so that the predicted multipliers are those at W
        flows = rows.flows(None, True) * (1 - np.eye(3))
        np.testing.assert_allclose(flows, own.T @ (w[:, None] * omega * (1 - own)), atol=1e-9)
        payoff, dual_gradient = rows.dual_terms(None, None, T)
        assert payoff == pytest.approx(w @ (omega * (1 - own) + T * entr(omega)).sum(axis=1))
        np.testing.assert_allclose(dual_gradient, gradient, atol=1e-9)
    finally:
        opened.close()


def test_only_the_products_of_c_and_the_weights_matter(client):
    model = closs.dask.fit(LinearMCL(1e170, tol=1e-7), spread(X), spread(y), sample_weight=spread(np.full(400, 1e-170)))
    assert model.report_.objective == pytest.approx(one_machine(LinearMCL(), X, y), rel=1e-6)


COLUMNS = [f"x{k}" for k in range(5)]


@pytest.fixture
def eight_files(tmp_path):
    frame = pd.DataFrame(X, columns=COLUMNS).assign(label=y, weight=1 + np.arange(400) % 3, key=np.arange(400) % 17)
    dd.from_pandas(frame, npartitions=8).to_parquet(tmp_path, write_index=False)
    return tmp_path


@pytest.mark.parametrize("route", ["one table", "two tables", "shuffled", "shuffled and persisted"])
def test_frames_keep_their_rows_in_step(client, eight_files, route):
    table = dd.read_parquet(eight_files)
    if "shuffled" in route:
        table = table.shuffle("key", shuffle_method="disk").map_partitions(lambda part: part.reset_index(drop=True))
    if "persisted" in route:
        table = table.persist()
    other = dd.read_parquet(eight_files, columns=["label", "weight"]) if route == "two tables" else table
    parts = [table[COLUMNS], other["label"], other["weight"]]
    rows, labels, weights = [part.values for part in parts] if "persisted" in route else parts
    model = closs.dask.fit(LinearMCL(tol=1e-7), rows, labels, sample_weight=weights)
    assert model.report_.objective == pytest.approx(one_machine(model, X, y, 1 + np.arange(400) % 3), rel=1e-6)


@pytest.mark.parametrize("labels_too", [False, True])
def test_separate_shuffles_are_refused(client, labels_too):
    frame = pd.DataFrame(X, columns=COLUMNS).assign(label=y, key=np.arange(400) % 17)
    table = dd.from_pandas(frame, npartitions=4).shuffle("key", shuffle_method="disk")
    with pytest.raises(ValueError, match="separate shuffles"):
        closs.dask.fit(LinearMCL(), table[COLUMNS].values, table["label"].values if labels_too else table["label"])


@pytest.mark.parametrize(
    "model",
    [
        GentleBoostC(3),
        LogisticRegression(max_iter=1000),
        PathSearchCV(make_pipeline(StandardScaler(), LinearMCL()), {"linearmcl__C": [0.1, 1]}, cv=2),
    ],
)
def test_any_classifier_predicts_lazily(model):
    model.fit(X, y)
    expected, settings = [model.predict(X), model.predict_proba(X)], repr(model)
    lazy = [method(model, spread(X)) for method in (closs.dask.predict, closs.dask.predict_proba)]
    assert repr(model) == settings
    model.fit(X, 2 - y)
    for result, values in zip(lazy, expected, strict=True):
        np.testing.assert_allclose(result.compute(scheduler="threads"), values)


def test_a_pipeline_predicts_from_a_series_of_text():
    texts, labels = pd.Series(["red apple", "green pear", "red cherry", "green lime"]), ["warm", "cool"] * 2
    model = make_pipeline(TfidfVectorizer(), LinearMCL()).fit(texts, labels)
    assert closs.dask.predict(model, dd.from_pandas(texts, 2)).compute(scheduler="threads").tolist() == labels
    with pytest.raises(ValueError, match="takes a classifier"):
        closs.dask.predict(LinearRegression().fit(X, y), spread(X))


def test_a_transfer_may_outlast_the_polling(client, monkeypatch):
    monkeypatch.setattr(link, "POLL_SECONDS", 1e-4)
    assert_optimal(closs.dask.fit(LinearMCL(), spread(X), spread(y)), X, y, optimum(X, y, 1, 1))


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
        (PathSearchCV(LinearMCL(), {}), spread(X), spread(y), "cross-validates"),
        (LinearMCLCV(), spread(X), spread(y), "cross-validates"),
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


def test_a_worker_that_returns_empty_changes_nothing(client, monkeypatch):
    """A worker that restarts at its old address is there, but its memory is not."""
    calls = at_call(9, lambda fit: client.run(lambda: worker.SHARES.clear(), workers=fit.holders[:1]), monkeypatch)
    model = closs.dask.fit(LinearMCL(tol=1e-6), spread(X), spread(y))
    assert calls.count("prepare") == 2
    assert_optimal(model, X, y, one_machine(model, X, y))


def pause_at(share, dask_worker):
    dask_worker.memory_manager.memory_pause_fraction = share
    return dask_worker.status.name


def set_pause(client, address, share, status):
    while client.run(pause_at, share, workers=[address])[address] != status:
        time.sleep(0.02)


@pytest.mark.parametrize(("max_time", "patience", "resumes"), [(None, 0.1, False), (0.1, 1e6, False), (None, 60, True)])
def test_a_paused_worker(client, monkeypatch, max_time, patience, resumes):
    paused = []

    def pause(fit):
        paused.append(fit.holders[0])
        set_pause(client, paused[0], 1e-6, "paused")
        if resumes:
            threading.Timer(0.3, set_pause, [client, paused[0], 0.8, "running"]).start()

    monkeypatch.setattr(link, "PAUSED_SECONDS", patience)
    monkeypatch.setattr(link, "POLL_SECONDS", 0.1)
    at_call(2, pause, monkeypatch)
    try:
        with contextlib.nullcontext() if resumes else pytest.raises(MemoryError, match="paused"):
            assert closs.dask.fit(LinearMCL(max_time=max_time), spread(X), spread(y)).report_.status == "converged"
    finally:
        set_pause(client, paused[0], 0.8, "running")


@pytest.mark.parametrize(("max_time", "patience"), [(None, 0.1), (0.1, 1e6)])
def test_a_cluster_without_workers(monkeypatch, max_time, patience):
    monkeypatch.setattr(link, "EMPTY_SECONDS", patience)
    with cluster(0) as running, Client(running, set_as_default=False) as own:  # noqa: SIM117
        with pytest.raises(TimeoutError, match="no workers"):
            closs.dask.fit(LinearMCL(max_time=max_time), spread(X), spread(y), client=own)
