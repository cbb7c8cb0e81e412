import contextlib
import gc
import operator
import os
import pickle
import signal
import sys
import threading
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.sparse as sp
from dask.sizeof import sizeof
from distributed import Client, LocalCluster, wait
from scipy.spatial.distance import cdist
from scipy.special import entr, softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import closs.dask
from closs import GentleBoostC, KernelMCL, LinearMCL, LinearMCLCV, LocalKernelMCLCV, PathSearchCV
from closs._core import Team
from closs._estimators import local_kernel_cv
from closs._problems.cluster import link, partitions, worker
from closs._problems.cluster.problem import ClusterData
from closs._rows import Evaluation
from closs._search import cells
from closs._search import cluster as cluster_tuning
from support import LOSSES, assert_optimal, blobs, loss_values, objective, optimum, run_python, words

pytestmark = pytest.mark.xdist_group("dask")

X, y = blobs(400, 5, 3)
X, y = (X + 10)[np.argsort(y)], np.sort(y)  # so that partitions lack classes
SIZES = (90, 0, 7, 203, 100)


def cluster(workers=2):
    """A scheduler in this process, which is quick to start, and a process for each worker, which is not."""
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )


@pytest.fixture(scope="module")
def shared_client():
    with cluster() as running, Client(running) as client:
        yield client


@pytest.fixture(scope="module")
def workerless():
    with cluster(0) as running, Client(running, set_as_default=False) as client:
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


@pytest.mark.parametrize(("T", "stored"), [(1, sp.csr_matrix), (0, np.asarray)])
def test_many_rows_take_few_round_trips(client, T, stored, monkeypatch):
    rows, labels = blobs(100_000, 5, 3, spread=1)
    rows, labels, sizes = rows[np.argsort(labels)], np.sort(labels), (30_000, 0, 3, 69_997)
    trips, ask = [], link.Link._ask
    monkeypatch.setattr(link.Link, "_ask", lambda *arguments: trips.append(0) or ask(*arguments))
    model = closs.dask.fit(LinearMCL(temperature=T), spread(rows, sizes).map_blocks(stored), spread(labels, sizes))
    best = clone(model).set_params(tol=1e-6).fit(rows, labels).report_.objective
    assert len(trips) <= 16
    assert model.report_.status == "converged"
    assert model.report_.objective == pytest.approx(objective(model, rows, labels))
    assert model.report_.objective * (1 - model.report_.gap) <= best


@pytest.mark.parametrize(("stored", "sparsity"), [(np.asarray, "features"), (sp.csr_matrix, "weights")])
def test_the_one_machine_lasso(client, stored, sparsity):
    rows, labels = words(120, 600, 3)
    model, blocks = LinearMCL(4, l1_ratio=1, sparsity=sparsity, tol=1e-3), spread(rows.toarray(), (50, 50, 20))
    report = closs.dask.fit(model, blocks.map_blocks(stored), spread(labels, (50, 50, 20))).report_
    norm = np.abs(model.coef_).sum() if sparsity == "weights" else np.linalg.norm(model.coef_, axis=0).sum()
    losses = loss_values(rows @ model.coef_.T + model.intercept_, labels)
    assert report.status == "converged"
    assert report.objective == pytest.approx(norm + 4 * losses.sum(), rel=1e-11)
    best = one_machine(model, rows, labels)
    assert report.objective * (1 - report.gap) <= best * (1 + 1e-12)
    assert best * (1 - 1e-9) <= report.objective


@pytest.mark.parametrize("cache_size", [None, 0.01])
def test_nystrom_picks_the_one_machine_landmarks(client, cache_size, monkeypatch):
    model = closs.dask.fit(
        KernelMCL(n_components=20, tol=1e-7, cache_size=cache_size), spread(X), spread(y), client=client
    )
    local = clone(model).fit(X, y)
    np.testing.assert_array_equal(model.support_, local.support_)
    np.testing.assert_array_equal(model.support_vectors_, X[model.support_])
    assert model.report_.objective == pytest.approx(local.report_.objective, rel=1e-6)


@pytest.mark.parametrize(("sample", "stored"), [(50_000, np.asarray), (300, np.asarray), (300, sp.csr_matrix)])
def test_a_linear_search(client, monkeypatch, sample, stored):
    monkeypatch.setattr(cluster_tuning, "MAX_LINEAR_SAMPLE", sample)
    (rows, labels), (new_rows, new_labels) = blobs(1500, 5, 3), blobs(3000, 5, 3, seed=1)
    weights, sizes = np.arange(1500) // 3 % 3.0, (700, 0, 800)
    blocks, class_weight = spread(rows, sizes).map_blocks(stored), {0: 1, 1: 1, 2: 1.2}
    model = LinearMCLCV(class_weight=class_weight, temperatures=[0.5])
    local = clone(model).fit(rows, labels, weights)
    closs.dask.fit(model, blocks, spread(labels, sizes), sample_weight=spread(weights, sizes))
    best = one_machine(LinearMCL(model.C_, temperature=0.5, class_weight=class_weight), rows, labels, weights)
    assert model.report_.objective * (1 - model.report_.gap) <= best <= model.report_.objective * (1 + 1e-8)
    assert model.report_.status == "converged"
    assert log_loss(new_labels, model.predict_proba(new_rows)) < 1.05 * log_loss(
        new_labels, local.predict_proba(new_rows)
    )


def local_model():
    return LocalKernelMCLCV(cell_sizes=[80], Cs=[3], gammas=[0.2], temperatures=[0.4])


@pytest.mark.parametrize("stored", [np.asarray, sp.csr_matrix])
def test_each_cell_is_the_exact_model_of_the_rows_near_it(client, monkeypatch, stored):
    monkeypatch.setattr(cells, "SEARCH_ROWS", 0)  # three cells each
    monkeypatch.setattr(cells, "CALIBRATION_ROWS", 0)
    rows, labels = blobs(800, 2, 3, spread=1)
    rows, labels, sizes = np.r_[rows, rows[:100]], np.r_[labels, labels[:100]], (300, 0, 7, 593)
    seen, tune = [], LocalKernelMCLCV._tune
    monkeypatch.setattr(
        LocalKernelMCLCV, "_tune", lambda self, X, *rest: seen.append(X.shape[0]) or tune(self, X, *rest)
    )
    model = closs.dask.fit(local_model(), spread(rows, sizes).map_blocks(stored), spread(labels, sizes))
    assert seen[0] < 500
    distances, total = cdist(rows, model.centers_), 0
    for near in (distances <= cells.OVERLAP * distances.min(axis=1, keepdims=True)).T:
        total += one_machine(KernelMCL(3, gamma=0.2, temperature=0.4), rows[near], labels[near])
    assert model.report_.objective * (1 - model.report_.gap) <= total <= model.report_.objective * (1 + 1e-8)
    np.testing.assert_array_equal(sp.csr_array(model.support_vectors_).toarray(), rows[model.support_])
    assert (
        log_loss(labels, model.predict_proba(rows))
        < log_loss(labels, LogisticRegression().fit(rows, labels).predict_proba(rows)) + 0.03
    )


def test_rows_that_fit_in_one_cell(client):
    model = closs.dask.fit(local_model().set_params(cell_sizes=None), spread(X), spread(y))
    np.testing.assert_array_equal(model.support_vectors_, X[model.support_])
    np.testing.assert_allclose(model.predict_proba(X), clone(model).fit(X, y).predict_proba(X), atol=0.02)


def test_the_sums_over_rows_against_numpy(client):
    rng, T, own = np.random.default_rng(0), 0.7, np.eye(3)[y]
    w, W, V = rng.uniform(0.5, 2, 400), *(B - B.mean(axis=0) for B in rng.normal(0, 0.3, (2, 3, 6)))
    opened = link.Link(client, partitions.pair_partitions(client, spread(X), spread(y), spread(w)), 1)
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
        np.testing.assert_allclose(rows.line(V, 0, T, 0)[1:3], [(gradient * V).sum(), (product * V).sum()])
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
TABLE = pd.DataFrame(X, columns=COLUMNS).assign(
    label=y, weight=1 + np.arange(400) % 3, key=np.arange(400) % 17, row=np.arange(400) * 7 % 400
)
STEPS = {
    "shuffle": lambda table: table.shuffle("key", ignore_index=True),
    "groupby": lambda table: table.groupby("row").first(split_out=4),
    "sort": lambda table: table.sort_values("key").repartition(npartitions=1),
    "join": lambda table: table.merge(dd.from_pandas(pd.DataFrame({"key": range(17)}), 4), broadcast=False),
    "random": lambda table: table.map_partitions(lambda part: part.sample(frac=1, ignore_index=True)),
    "pandas method": lambda table: table.map_partitions(pd.DataFrame.sample, frac=1, ignore_index=True),
}
REORDERINGS = [*((step, "p2p") for step in STEPS), ("shuffle", "disk"), ("groupby", "tasks")]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    dd.from_pandas(TABLE, npartitions=4).to_parquet(folder, write_index=False)
    return folder


def columns(table):
    return table[COLUMNS], table["label"], table["weight"]


def values(table):
    return [part.values for part in columns(table)]


def assert_paired(client, *inputs):
    """Every row of TABLE reaches a worker once, with its own label and weight."""
    tasks = partitions.pair_partitions(client, *inputs).tasks
    rows = np.vstack([np.c_[raw.X, raw.y, raw.weights] for raw in dask.compute(*tasks, optimize_graph=False)])
    np.testing.assert_allclose(rows[rows[:, 0].argsort()], TABLE.sort_values("x0")[[*COLUMNS, "label", "weight"]])


@pytest.mark.parametrize(("step", "method"), REORDERINGS)
def test_columns_of_one_table_stay_in_step(client, files, step, method):
    with dask.config.set({"dataframe.shuffle.method": method}):
        table = STEPS[step](dd.read_parquet(files))
        assert_paired(client, *columns(table))
        rows, labels, weights = values(table.persist())
        assert_paired(client, rows.persist(), labels, weights)


@pytest.mark.parametrize(("step", "method"), REORDERINGS)
def test_separate_runs_of_a_reordering_are_refused(workerless, files, step, method):
    """The refusal comes before anything is computed, so it needs no worker."""
    with dask.config.set({"dataframe.shuffle.method": method, "scheduler": "sync"}):  # for the quantiles of a sort
        table, persist = STEPS[step](dd.read_parquet(files)), workerless.persist
        (rows, labels, _), arrays = columns(table), values(table)[:2]
        for pair in (
            lambda: arrays,
            lambda: (arrays[0], labels.optimize()),
            lambda: [persist(array) for array in arrays],
            lambda: persist(arrays),
            lambda: (persist(rows.optimize()), labels.optimize()),
            lambda: (persist(rows.optimize()), persist(labels.optimize())),
        ):
            with pytest.raises(ValueError, match="a run of its own"):
                closs.dask.fit(LinearMCL(), *pair(), client=workerless)


class Shuffler:
    def __call__(self, frame):
        return frame.sample(frac=1, ignore_index=True)


@pytest.mark.parametrize("call", [Shuffler(), operator.methodcaller("sample", frac=1, ignore_index=True)])
def test_separate_runs_of_a_callable_object_are_refused(workerless, call):
    with pytest.raises(ValueError, match="a run of its own of the function"):
        closs.dask.fit(LinearMCL(), *values(dd.from_pandas(TABLE, 2).map_partitions(call))[:2], client=workerless)


def permuted_blocks(rows):
    both = da.from_array(np.c_[X, y], (rows, -1)).map_blocks(lambda block: np.random.permutation(block), dtype=float)
    return both[:, :-1], both[:, -1]


def test_separate_runs_of_a_function_of_an_array_are_refused(workerless):
    with pytest.raises(ValueError, match="a run of its own of the function"):
        closs.dask.fit(LinearMCL(), *map(workerless.persist, permuted_blocks(100)), client=workerless)


def test_one_run_of_a_random_function_of_an_array_is_accepted(client):
    model = closs.dask.fit(LinearMCL(), *dask.persist(*permuted_blocks(200)))
    assert_optimal(model, X, y, one_machine(model, X, y))


def test_each_partitions_columns_are_matched_by_name(client):
    parts = [TABLE[COLUMNS][:200], TABLE[COLUMNS[::-1]][200:], TABLE[COLUMNS][200:].add_prefix("other ")]
    labels = dd.from_pandas(TABLE["label"], 2)
    model = closs.dask.fit(LinearMCL(), dd.from_map(lambda k: parts[k], [0, 1], meta=parts[0][:0]), labels)
    assert model.report_.objective == pytest.approx(one_machine(model, X, y), rel=1e-4)
    with pytest.raises(ValueError, match="A partition of X has the columns"):
        closs.dask.fit(model, dd.from_map(lambda k: parts[k], [0, 2], meta=parts[0][:0]), labels)


def test_a_finished_shuffle_of_x_alone_is_refused(client, files):
    rows, labels, _ = columns(STEPS["groupby"](dd.read_parquet(files)))
    wait(rows := rows.persist())
    with pytest.raises(ValueError, match="a run of its own"):
        closs.dask.fit(LinearMCL(), rows, labels)


def test_arrays_persisted_off_the_cluster_are_refused(client):
    table = dd.from_pandas(TABLE, 4).shuffle("key", shuffle_method="disk")
    with pytest.raises(ValueError, match="persisted off the cluster"):
        closs.dask.fit(LinearMCL(), *(array.persist(scheduler="sync") for array in values(table)[:2]))


def test_steps_that_keep_the_order_are_accepted(client, files):
    table, other = dd.read_parquet(files), dd.read_parquet(files, columns=["label", "weight"])
    assert_paired(client, table[COLUMNS], other["label"], other["weight"])
    assert_paired(client, *(part.repartition(npartitions=2) for part in columns(table)))
    assert_paired(client, *values(dd.from_pandas(TABLE, 4)))
    shuffled = STEPS["shuffle"](table)
    rows, labels, weights = columns(shuffled)
    assert_paired(client, rows - 0 * rows.mean(), labels, weights + 0 * weights.sum())
    rows, labels, weights = (part.to_dask_array(lengths=True) for part in columns(shuffled.persist()))
    assert_paired(client, (rows - 0 * rows.mean(axis=0)).rechunk((150, 2)), labels.rechunk(150), weights.rechunk(150))


def test_a_shuffle_is_run_again_if_a_worker_leaves_meanwhile(client, files, monkeypatch):
    """The first list of the workers has one more, which is then missed."""
    extra, runs, nthreads, compute = [{"gone": 1}], [], client.nthreads, client.compute
    monkeypatch.setattr(client, "nthreads", lambda: nthreads() | (extra.pop() if extra else {}))
    monkeypatch.setattr(client, "compute", lambda *args, **options: runs.append(1) or compute(*args, **options))
    rows, labels, weights = columns(STEPS["groupby"](dd.read_parquet(files)))
    model = closs.dask.fit(LinearMCL(tol=1e-7), rows, labels, sample_weight=weights)
    assert len(runs) == 2
    assert model.report_.objective == pytest.approx(one_machine(model, X, y, TABLE["weight"]), rel=1e-6)


@pytest.mark.parametrize("step", [None, "groupby", "shuffle"])
def test_predictions_keep_a_frames_index_and_partitions(client, files, step):
    model = LinearMCL().fit(TABLE[COLUMNS], np.array(["a", "b", "c"])[y])
    table = STEPS[step](dd.read_parquet(files)) if step else dd.read_parquet(files)
    labels, P = (method(model, table[COLUMNS]) for method in (closs.dask.predict, closs.dask.predict_proba))
    assert labels.npartitions == P.npartitions == table.npartitions
    scored = table.assign(predicted=labels, b=P["b"]).compute()
    assert len(scored) == 400
    np.testing.assert_array_equal(scored["predicted"], model.predict(scored[COLUMNS]))
    np.testing.assert_allclose(scored["b"], model.predict_proba(scored[COLUMNS])[:, 1])
    if step == "groupby":  # its index tells the rows apart, so a result computed on its own can be matched too
        np.testing.assert_array_equal(labels.compute().loc[TABLE["row"]], model.predict(TABLE[COLUMNS]))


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
    tree = link.Link(client, partitions.Partitions([]), None)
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
        (PathSearchCV(LinearMCL(), {}), spread(X), spread(y), "Got a PathSearchCV"),
        (LinearMCLCV(cv=KFold()), spread(X), spread(y), "cv must be"),
        (LocalKernelMCLCV(), spread(X * np.nan), spread(y), "NaN"),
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


def empty_a_worker(fit):
    """As if it had restarted at its old address."""
    fit.client.run(worker.close_share, fit.fit, workers=fit.holders[:1])


def test_a_worker_that_returns_empty_changes_nothing(client, monkeypatch):
    calls = at_call(9, empty_a_worker, monkeypatch)
    model = closs.dask.fit(LinearMCL(tol=1e-6), spread(X), spread(y))
    assert calls.count("prepare") == 2
    assert_optimal(model, X, y, one_machine(model, X, y))


def test_a_lasso_resumes_whenever_a_worker_is_lost(client, monkeypatch):
    """The losses come before the solver has a point, as it changes its columns, and as the model is certified."""
    wide, total = np.c_[X, np.random.default_rng(0).normal(size=(400, 600))], link.Link.total
    losses, gradients = ["use_columns", "measure", "evaluate", "use_columns", "dual_terms"], []

    def failing(self, method, *arguments):
        gradients.extend([method] * (method == "evaluate"))
        if losses[:1] == [method] and (len(losses) > 2 or len(gradients) > 2):
            del losses[0]
            empty_a_worker(self)
        return total(self, method, *arguments)

    monkeypatch.setattr(link.Link, "total", failing)
    model = closs.dask.fit(LinearMCL(0.03, l1_ratio=1, tol=1e-5), spread(wide), spread(y))
    assert not losses
    assert model.report_.objective == pytest.approx(one_machine(model, wide, y), rel=1e-5)


def test_an_adaptive_cluster_would_retire_no_holder(client, monkeypatch):
    """The rows would fit on one worker, so only the fit keeps the other from being retired."""

    def retirable():
        return set(client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.workers_to_close(n=2)))

    seen = []
    at_call(5, lambda fit: seen.append((set(fit.holders), retirable())), monkeypatch)
    closs.dask.fit(LinearMCL(), spread(X), spread(y))
    ((holders, others),) = seen
    assert holders == set(client.nthreads()) - others
    assert sizeof(worker.RawPartition(X, y)) >= X.nbytes + y.nbytes


def test_a_scheduler_without_closs(client, monkeypatch):
    monkeypatch.setitem(sys.modules, "closs", None)  # the scheduler runs in this process
    monkeypatch.delitem(sys.modules, "closs.dask")
    with pytest.raises(ImportError, match="The Dask scheduler cannot import closs"):
        closs.dask.fit(LinearMCL(), spread(X), spread(y))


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
def test_a_cluster_without_workers(workerless, monkeypatch, max_time, patience):
    monkeypatch.setattr(link, "EMPTY_SECONDS", patience)
    with pytest.raises(TimeoutError, match="no workers"):
        closs.dask.fit(LinearMCL(max_time=max_time), spread(X), spread(y), client=workerless)


def test_a_killed_worker_changes_no_cell(client, monkeypatch):
    undisturbed, results, killed = closs.dask.fit(local_model(), spread(X), spread(y)), link.Link.results, []

    def killing(self, futures, *rest):
        if not killed and "fit_batch" in futures[0].key:
            killed.append(psutil.Process(client.run(os.getpid)[self.holders[0]]).kill())
        return results(self, futures, *rest)

    monkeypatch.setattr(link.Link, "results", killing)
    model = closs.dask.fit(local_model(), spread(X), spread(y))
    assert killed
    np.testing.assert_array_equal(model.predict_proba(X), undisturbed.predict_proba(X))


def test_a_killed_worker_changes_nothing(client, monkeypatch):
    """It comes last, so that no test waits for the worker to restart."""
    calls = at_call(40, lambda fit: psutil.Process(client.run(os.getpid)[fit.holders[0]]).kill(), monkeypatch)
    model = closs.dask.fit(LinearMCL(temperature=0, tol=1e-3), spread(X), spread(y))
    assert calls.count("prepare") == 2
    assert_optimal(model, X, y, one_machine(model, X, y))


def test_with_no_time_to_route_the_rows_the_client_fits_a_sample(client, monkeypatch):
    monkeypatch.setattr(local_kernel_cv, "MAX_THREAD_RATE", 1e-3)
    monkeypatch.setattr(local_kernel_cv, "MIN_SAMPLE", len(y) // 2)
    with pytest.warns(ConvergenceWarning, match="no time to fit all the rows"):
        model = closs.dask.fit(local_model().set_params(max_time=100), spread(X), spread(y))
    assert (model.report_.status, model.report_.gap) == ("max_time", 1)
    assert model.score(X, y) > local_model().fit(X, y).score(X, y) - 0.1
    np.testing.assert_array_equal(model.support_vectors_, X[model.support_])
