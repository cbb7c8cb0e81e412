"""Memory, interrupts, forks and threads."""

import multiprocessing
import os
import platform
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_info

from closs import GentleBoostC, KernelMCL, LinearMCL, _core
from support import assert_same_scores, blobs, run_python

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.mark.parametrize("kind", [LinearMCL, KernelMCL])
def test_a_million_sparse_columns(kind):
    X, y = blobs(60)
    wide = sp.csr_array((X.ravel(), np.tile([3, 70_000, 500_000, 999_999], 60), np.arange(61) * 4), shape=(60, 10**6))
    options = {"tol": 1e-6, "max_iter": 5000, **({"gamma": 0.2} if kind is KernelMCL else {})}
    assert_same_scores(kind(**options).fit(X, y), kind(**options).fit(wide, y), X, wide, atol=0.02)


def test_every_label_distinct(make):
    X, _ = blobs(15)
    assert make().fit(X, np.arange(15)).predict_proba(X).shape == (15, 15)


@pytest.mark.parametrize(
    ("model", "shape", "classes"),
    [
        (LinearMCL(solver="newton-cholesky"), (60, 10**6), 3),
        (LinearMCL(), (400_000, 2), 400_000),
        (LinearMCL(solver="dual"), (400_000, 2), 400_000),
        (KernelMCL(), (400_000, 2), 400_000),
        (KernelMCL(solver="newton-cg"), (10**6, 2), 3),
        (KernelMCL(n_components=10**6), (10**6, 2), 3),
        (GentleBoostC(), (400_000, 2), 400_000),
    ],
)
def test_what_cannot_fit_is_refused_with_its_size(model, shape, classes):
    entries = np.arange(max(shape))  # one in every column, since empty columns take no memory
    X = sp.csr_array((np.ones(len(entries)), (entries % shape[0], entries % shape[1])))
    with pytest.raises(ValueError, match=r"needs [\d,.]+ GB") as error:
        model.fit(X, np.arange(shape[0]) % classes)
    assert isinstance(error.value, MemoryError)


@linux_only
def test_offsets_past_two_to_the_31(tmp_path):
    X, y = blobs()
    step = 2**31 // 25  # the file is a hole but for these rows
    spaced = np.memmap(tmp_path / "X", np.float32, "w+", shape=(30, step))[:, :4]
    spaced[:] = X
    for kind in (LinearMCL, KernelMCL):
        assert_same_scores(kind().fit(spaced, y), kind().fit(np.array(spaced), y), spaced, atol=1e-12)


@linux_only
@pytest.mark.unsanitized
def test_a_file_larger_than_the_memory_allowed(tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (200_000, 400))
    block, _ = blobs(10_000, 400, 2)
    X.reshape(20, 10_000, 400)[:] = block
    X.flush()
    output = run_python(f"""
        import re, resource, numpy as np, closs
        X, y = np.load({str(tmp_path / "X.npy")!r}, mmap_mode="r"), np.arange(200_000) % 2
        closs.LinearMCL(solver="newton-cholesky", n_threads=1).fit(X[:5000], y[:5000])  # maps the buffer of BLAS
        used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
        resource.setrlimit(resource.RLIMIT_DATA, (used + X.nbytes // 2, -1))
        model = closs.LinearMCL(n_threads=1).fit(X, y)
        print(model.report_.status, model.score(X, y) > 0.9)
    """)
    assert output.split() == ["converged", "True"]


@pytest.mark.parametrize(
    "model",
    [
        LinearMCL(temperature=0, tol=1e-12, solver="newton-cholesky"),
        LinearMCL(1e4, solver="dual", max_iter=10**6),
        KernelMCL(1000, cache_size=50),
        GentleBoostC(1000, max_leaf_nodes=200),
    ],
)
def test_ctrl_c(model):
    """Each fit takes over twenty times as long as the signal does to arrive."""
    X, y = blobs(12_000, 40 if isinstance(model, GentleBoostC) else 300, 12, spread=1)
    before, pools, sent = model.set_params(n_threads=2).fit(*blobs()).margin_vectors(X[:5, :4]), threadpool_info(), []
    timer = threading.Timer(0.1, lambda: (sent.append(time.process_time()), signal.raise_signal(signal.SIGINT)))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        try:
            model.fit(X, y)
        finally:
            timer.cancel()
    assert time.process_time() - sent[0] < (20 if "ASAN_OPTIONS" in os.environ else 2)  # a second on each thread
    assert threadpool_info() == pools
    np.testing.assert_array_equal(model.margin_vectors(X[:5, :4]), before)
    np.testing.assert_array_equal(model.fit(*blobs()).margin_vectors(X[:5, :4]), before)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_fit_fork_fit(make):
    X, y = blobs(600, 20)
    expected = make(n_threads=2).fit(X, y).margin_vectors(X)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(make(n_threads=2).fit(X, y).margin_vectors(X), expected)
    )
    child.start()
    child.join(120)
    code = child.exitcode
    child.kill()
    assert code == 0


def test_fits_in_threads_give_the_serial_answers(make):
    problems, pools = [blobs(300, 10, seed=seed) for seed in range(8)], threadpool_info()

    def scores(problem):
        return make().fit(*problem).margin_vectors(problem[0])

    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(list(pool.map(scores, problems)), [scores(problem) for problem in problems])
    assert threadpool_info() == pools


def test_grid_search_in_processes(make):
    searches = (
        GridSearchCV(make(), {"temperature": [1, 2]}, scoring="neg_log_loss", cv=2, n_jobs=jobs) for jobs in (1, 2)
    )
    np.testing.assert_allclose(*(search.fit(*blobs()).cv_results_["mean_test_score"] for search in searches))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="asks glibc's malloc")
@pytest.mark.unsanitized
def test_memory_stays_flat_over_many_fits():
    """It counts the bytes that malloc has handed out, Python's objects included. Resident pages vary by megabytes."""
    code = """
        import contextlib, ctypes, gc, numpy as np, closs
        mallinfo = ctypes.CDLL(None).mallinfo
        mallinfo.restype = type("Counts", (ctypes.Structure,), {"_fields_": [("fields", ctypes.c_int * 10)]})
        y = np.arange(30) % 3
        X = np.random.default_rng(0).normal(size=(30, 4)) + 2 * np.eye(3, 4)[y]
        models = [closs.LinearMCL(), closs.LinearMCL(0.1, solver="dual")]
        models += [closs.KernelMCL(), closs.KernelMCL(n_components=5)]
        for fit in range(421):
            if fit in (140, 420):
                gc.collect()
                fields = mallinfo().fields
                print(fields[4] + fields[7])  # hblkhd and uordblks: the bytes in mapped blocks and in heaps
            with contextlib.suppress(ValueError):
                models[fit % 4].fit(X * (np.nan if fit % 7 == 0 else 1), y).predict_proba(X)
    """
    before, after = map(int, run_python(code, {**os.environ, "PYTHONMALLOC": "malloc"}).split())
    assert after - before < 280 * 500


def test_a_failed_allocation_in_the_core_is_a_memory_error():
    classes = 2**31 - 1  # the threads' tiles would take more than any address space
    design = _core.Design(_core.Matrix(np.ones((8, 0))), _core.Team(64), classes)
    with pytest.raises(MemoryError, match="workspace"):
        design.transposed_product(np.broadcast_to(1.0, (8, classes)))
