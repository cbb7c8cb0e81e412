"""The thread pool, and the limits on its threads and on BLAS's."""

import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import psutil
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from threadpoolctl import ThreadpoolController, threadpool_limits

from closs import KernelMCL, LinearMCL
from closs._core import Design, Matrix, Team
from closs._system import threads
from closs._system.blas import serial_blas
from closs._system.threads import thread_count, thread_team
from support import blobs, run_python

WAIT = 60  # seconds after which a thread that should have come is taken to be lost


class Watched:
    """A matrix of ones that calls `visit` whenever a thread computes some of its rows."""

    shape = (4000, 100)

    def __init__(self, visit):
        self.visit = visit

    def compute(self, rows, out):
        self.visit()
        out[...] = 1

    def multiply(self, team):
        scores = Design(Matrix(self), team, 8).product(np.ones((8, 100)))
        np.testing.assert_array_equal(scores, 100)


def ask_each_thread(team, question):
    """The answer of each of the team's threads, all of which must be in a task at the same time."""
    answers, meeting = {}, threading.Barrier(team.threads)

    def visit():
        if threading.get_ident() not in answers:
            answers[threading.get_ident()] = question()
            meeting.wait(WAIT)

    Watched(visit).multiply(team)
    return list(answers.values())


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(threads, "_usable_cores", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with threadpool_limits(8, "openmp"):
        yield


@pytest.fixture
def blas_threads():
    """Gives BLAS two threads, and yields a function that reads its limits as the calling thread sees them."""
    pools = ThreadpoolController().select(user_api="blas")
    with pools.limit(limits=2):
        threaded = [library for library in pools.lib_controllers if library.num_threads == 2]
        if not threaded:
            pytest.skip("no BLAS with threads that threadpoolctl can set")
        yield lambda: {library.num_threads for library in threaded}


@pytest.mark.parametrize(
    "model",
    [
        *(LinearMCL(), LinearMCL(temperature=0), LinearMCL(solver="newton-cg")),
        *(KernelMCL(0.3), KernelMCL(10, temperature=0.1), KernelMCL(10, temperature=0, kernel=rbf_kernel)),
    ],
)
def test_the_thread_count_changes_no_bit(model):
    X, y = blobs(2500, 30, 6)
    first, *others = (model.set_params(n_threads=n).fit(X, y).margin_vectors(X) for n in (1, 2, 5))
    for scores in others:
        np.testing.assert_array_equal(scores, first)


@pytest.mark.parametrize("count", [7, 2, 3])
def test_every_thread_is_woken_and_no_other_takes_part(count):
    time.sleep(0.02)
    assert len(ask_each_thread(Team(count), int)) == count


def test_jobs_of_many_sizes_from_many_threads():
    def work(seed):
        rng = np.random.default_rng(seed)
        X, factors = rng.integers(9, size=(6000, 8)).astype(float), rng.integers(9, size=(6000, 4)).astype(float)
        for n, count in zip(rng.integers(1, 6000, 150), rng.integers(1, 7, 150), strict=True):
            sums = Design(Matrix(X[:n]), Team(count), 4).transposed_product(factors[:n])
            np.testing.assert_array_equal(sums, np.einsum("ij,ik", factors[:n], X[:n]))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_all_jobs_together_keep_within_the_buffers_of_blas():
    inside, counts = set(), []

    def visit():
        inside.add(threading.get_ident())
        time.sleep(0.1)
        counts.append(len(inside))
        inside.remove(threading.get_ident())

    with ThreadPoolExecutor(16) as pool:  # each job has 16 tasks, so 256 threads could be at work
        list(pool.map(lambda _: Watched(visit).multiply(Team(192)), range(16)))
    assert 32 < max(counts) <= 64 + 16


@pytest.mark.skipif(sys.platform != "linux" or joblib.cpu_count() < 2, reason="needs CPU affinity, and two cores")
def test_the_default_follows_a_change_of_affinity():
    cores = os.sched_getaffinity(0)
    assert thread_count(-1) > 1
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert thread_count(-1) == thread_count(None) == 1
    finally:
        os.sched_setaffinity(0, cores)
    assert thread_count(-1) > 1


@pytest.mark.unsanitized
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_under_an_address_limit_a_fit_ends_or_raises():
    """OpenBLAS spins or exits if it cannot map a buffer."""
    output = run_python("""
        import resource, numpy as np, psutil
        from closs import KernelMCL, LinearMCL
        y = np.arange(2000) % 3
        X = np.random.default_rng(0).normal(size=(2000, 200)) + 2 * np.eye(3, 200)[y]
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        for megabytes in (20, 70, 700):
            resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + megabytes * 2**20, -1))
            for model in (LinearMCL(solver="newton-cholesky"), KernelMCL(n_components=100), KernelMCL()):
                try:
                    print(model.set_params(n_threads=64).fit(X, y).report_.status)
                except MemoryError:
                    print("refused")
    """).split()
    assert set(output) <= {"converged", "refused"}
    assert output[6:] == ["converged"] * 3


def pinned_counts():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    assert thread_count(None) == threads.quick_team(None).threads == 1


@pytest.mark.skipif(sys.platform != "linux" or joblib.cpu_count() < 2, reason="needs CPU affinity, and two cores")
def test_a_child_pinned_to_one_core_forgets_its_parents_count():
    assert thread_count(-1) == threads.quick_team(-1).threads > 1
    with multiprocessing.get_context("fork").Pool(1) as child:
        child.apply_async(pinned_counts).get(WAIT)


def test_a_task_may_start_a_job():
    Watched(lambda: Design(Matrix(np.ones((4000, 20))), Team(2), 4).product(np.ones((4, 20)))).multiply(Team(2))


def test_idle_workers_sleep():
    ask_each_thread(Team(4), int)
    time.sleep(0.3)  # for BLAS's threads too
    before = sum(psutil.Process().cpu_times()[:2])
    time.sleep(0.5)
    assert sum(psutil.Process().cpu_times()[:2]) - before < 0.2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_forked_child_has_threads_of_its_own():
    ask_each_thread(Team(3), int)
    child = multiprocessing.get_context("fork").Process(target=ask_each_thread, args=(Team(3), int))
    child.start()
    child.join(2 * WAIT)
    code = child.exitcode
    child.kill()
    assert code == 0


@pytest.mark.parametrize("count", [1, 2])
def test_a_time_limit_cuts_a_job_short_and_is_lifted(count):
    team, visits = Team(count), []
    team.stop_after(0.01)
    with pytest.raises(TimeoutError):
        Watched(lambda: visits.append(time.sleep(0.1))).multiply(team)
    team.stop_after(np.inf)
    whole = []
    Watched(lambda: whole.append(None)).multiply(team)
    assert len(visits) < len(whole) / 2


def test_the_default_obeys_each_limit(eight_cores, monkeypatch):
    assert thread_count(None) == 8
    for api in (None, "openmp"):
        with threadpool_limits(3, api):
            assert (thread_count(None), thread_count(5), thread_count(-1)) == (3, 5, 8)
    monkeypatch.setenv("OMP_NUM_THREADS", "2,1")
    assert (thread_count(None), thread_count(None, inherit=False)) == (2, 8)


def test_the_default_obeys_joblib():
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)(joblib.delayed(thread_count)(None) for _ in range(2)) == [1, 1]


def test_our_limit_on_blas_does_not_limit_us(eight_cores):
    """It would with a BLAS built on OpenMP, since the two limits are then one setting."""
    with thread_team(None) as outer, thread_team(None) as inner:
        assert (outer.threads, inner.threads) == (8, 8)
    assert thread_count(None) == 8


def test_blas_is_serial_in_every_thread_of_a_team(blas_threads):
    with thread_team(3) as team:
        assert ask_each_thread(team, blas_threads) == [{1}] * 3
    assert blas_threads() == {2}


def test_blas_is_serial_in_threads_that_enter_the_limit_during_a_fit(blas_threads):
    def fold(_):
        with serial_blas:
            return ask_each_thread(Team(2), blas_threads)

    with thread_team(1), ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fold, range(8))) == [[{1}, {1}]] * 8
        assert blas_threads() == {1}
    assert blas_threads() == {2}


def test_a_thread_follows_the_global_limit_of_mkl_again_after_a_fit():
    libraries = ThreadpoolController().select(internal_api="mkl").lib_controllers
    if not libraries:
        pytest.skip("needs MKL")

    def own_limit_after_a_fit():
        LinearMCL().fit(*blobs())
        return libraries[0].dynlib.MKL_Set_Num_Threads_Local(0)

    with ThreadPoolExecutor(1) as new_thread:
        assert new_thread.submit(own_limit_after_a_fit).result() == 0


def test_overlapping_fits_restore_blas_when_the_first_ends_first(blas_threads):
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        fits = {pool: thread_team(1) for pool in (first, second)}
        before = second.submit(blas_threads).result()
        for pool, fit in fits.items():
            pool.submit(fit.__enter__).result()
        for pool, fit in fits.items():
            assert pool.submit(blas_threads).result() == {1}
            pool.submit(fit.__exit__, None, None, None).result()
        assert (blas_threads(), second.submit(blas_threads).result()) == ({2}, before)
