"""Very many classes, labels or rows: the stack holds, and Ctrl-C is seen within a second."""

import os
import signal
import time

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from closs import GentleBoostC, KernelMCL, LinearMCL, losses
from closs._inputs.targets import check_targets
from support import blobs, run_python


def test_a_small_stack_holds_any_number_of_classes():
    output = run_python("""
        import threading, numpy as np, scipy.sparse as sp
        from closs import LinearMCL, losses

        def work(m=300_000):
            for loss in ("crammer_singer", "lee_lin_wahba"):
                print(np.allclose(m * losses.probabilities(np.zeros((1, m)), loss=loss), 1))
            model = LinearMCL.from_coefficients(np.arange(m)[:, None] * [1.0, -1], np.zeros(m), np.arange(m))
            print(model.predict(sp.csr_array(np.tile(np.eye(2), (4, 1)))).tolist() == [m - 1, 0] * 4)

        threading.stack_size(2**20)
        threading.Thread(target=work).start()
    """)
    assert output.split() == ["True"] * 3


class Enough(KeyboardInterrupt):
    pass


def longest_wait_for_a_signal(call, seconds=0.3):
    """The most processor time between two runs of a signal handler, which ends the call after `seconds` of it."""
    times = [time.thread_time()]

    def handle(*_):
        times.append(time.thread_time())
        if times[-1] - times[0] > seconds:
            signal.setitimer(signal.ITIMER_PROF, 0)
            raise Enough

    previous = signal.signal(signal.SIGPROF, handle)
    try:
        signal.setitimer(signal.ITIMER_PROF, 0.02, 0.02)
        call()
    except Enough:
        pass
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
    return np.diff([*times, time.thread_time()]).max()


def many_classes(loss):
    coefficients = 0.1 * np.random.default_rng(0).normal(size=(1000, 5))
    model = LinearMCL.from_coefficients(coefficients, 0, np.arange(1000), loss=loss, n_threads=1)
    return lambda: model.predict_proba(np.ones((250, 5)))


def many_rows(model, rows):
    model.fit(*blobs(600, 50, spread=1))
    return lambda: model.predict(rows)


LONG_CALLS = {
    "probabilities of many classes": lambda: many_classes("weston_watkins"),
    "losses.probabilities": lambda: lambda: losses.probabilities(np.zeros((1, 1500)), loss="weston_watkins"),
    "losses.optimal_scores": lambda: lambda: losses.optimal_scores(np.full((50, 200), 1 / 200), temperature=0.01),
    "kernel": lambda: many_rows(KernelMCL(kernel="laplacian"), np.broadcast_to(1.0, (10**6, 50))),
    "trees": lambda: many_rows(GentleBoostC(30), sp.csr_array((3 * 10**6, 50))),
}
needs_a_timer = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="no timer of processor time")
LIMIT = 10 if "ASAN_OPTIONS" in os.environ else 1


@needs_a_timer
@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_in_prediction_and_the_losses(name):
    assert longest_wait_for_a_signal(LONG_CALLS[name]()) < LIMIT


@needs_a_timer
@pytest.mark.parametrize("container", [np.asarray, lambda y: y.astype(str), pd.Series])
def test_ctrl_c_among_three_million_string_labels(container):
    names = np.array([f"label {k:02}" for k in range(50)], object)
    codes, found = np.random.default_rng(0).integers(50, size=3 * 10**6), []
    y = container(names[codes])
    assert longest_wait_for_a_signal(lambda: found.append(check_targets(y, y, None, None, "")), np.inf) < LIMIT
    assert found[0].classes.tolist() == names.tolist()
    np.testing.assert_array_equal(found[0].labels, codes)
