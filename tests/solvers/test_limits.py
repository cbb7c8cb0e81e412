"""max_time and Ctrl-C, on fits of which one operation alone would outlast them. The clock is the processor time of
the fit's one thread, so that a busy machine does not matter."""

import itertools
import signal
import time

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from benchmarks.datasets import generate
from closs import KernelMCL, LinearMCL, regularization_path
from closs._core import ScoredRows, Team
from closs._solvers import stopping
from support import objective

pytestmark = pytest.mark.unsanitized

LONG_OPERATIONS = {
    "gram factor": (LinearMCL(solver="newton-cg"), (2500, 5000, 3)),
    "whole factor": (LinearMCL(solver="newton-cholesky"), (3000, 500, 16)),
    "lasso subproblem": (LinearMCL(temperature=0, l1_ratio=1), (3000, 60, 60)),
    "group lasso subproblem": (
        LinearMCL(9, l1_ratio=1, sparsity="features", solver="newton-cholesky"),
        (2000, 200, 30),
    ),
    "linear ascent": (LinearMCL(100, temperature=0, solver="dual"), (12_000, 100, 200)),
    "cold kernel": (KernelMCL(10, temperature=0), (30_000, 200, 3)),
    "warm kernel": (KernelMCL(10), (30_000, 200, 3)),
    "callable kernel": (KernelMCL(10, kernel=rbf_kernel), (20_000, 20, 3)),
    "kernel factor": (KernelMCL(solver="newton-cholesky", cache_size=100), (4000, 20, 10)),
    "streamed landmarks": (KernelMCL(100, temperature=0, n_components=300, cache_size=1), (30_000, 20, 5)),
}


@pytest.fixture(params=LONG_OPERATIONS)
def long_fit(request, monkeypatch):
    monkeypatch.setattr(time, "perf_counter", time.process_time)
    model, shape = LONG_OPERATIONS[request.param]
    return model.set_params(n_threads=1, max_time=None), *generate(*shape)


def test_max_time_is_kept_and_the_model_is_the_one_reported(long_fit):
    (model, X, y), started = long_fit, time.process_time()
    with pytest.warns(ConvergenceWarning, match="Raise max_time"):
        model.set_params(max_time=0.2).fit(X, y)
    assert time.process_time() - started < 1.2
    assert model.report_.status == "max_time"
    if isinstance(model, LinearMCL) and not model.l1_ratio:
        assert model.report_.objective == pytest.approx(objective(model, X, y), rel=1e-9)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="no timer of processor time")
def test_ctrl_c_is_prompt(long_fit):
    model, X, y = long_fit
    previous, started = signal.signal(signal.SIGPROF, signal.default_int_handler), time.process_time()
    try:
        signal.setitimer(signal.ITIMER_PROF, 0.2)
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
    assert time.process_time() - started < 1.2


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [
        LinearMCL(solver="newton-cholesky"),
        LinearMCL(temperature=0, solver="dual"),
        KernelMCL(gamma=0.02, temperature=0, solver="dual", cache_size=1),
        KernelMCL(gamma=0.02, solver="dual", cache_size=1),
        KernelMCL(gamma=0.02, solver="newton-cg", tol=0.1),
    ],
)
def test_work_that_is_abandoned_spoils_neither_the_certificate_nor_the_next_fit(model, monkeypatch):
    """Each reading of this clock is a second later, so the deadline falls at a later place in each path."""
    X, y = generate(800, 50, 3)
    optima = [fit.report_.objective for fit in regularization_path(model, X, y, [1, 2, 3])]
    monkeypatch.setattr(stopping.StoppingRule, "reserving", lambda rule, seconds: rule)
    for readings in range(3, 40, 3):
        monkeypatch.setattr(time, "perf_counter", itertools.count().__next__)
        path = regularization_path(clone(model).set_params(max_time=readings), X, y, [1, 2, 3])
        for fit, optimum in zip(path, optima, strict=True):
            assert fit.report_.objective == pytest.approx(objective(fit, X, y), rel=1e-9)
            assert fit.report_.objective * (1 - fit.report_.gap) <= optimum


@pytest.mark.parametrize("totals", [[5, 4, 3, 1], [9, 2, 1], [1, 1]])
def test_the_best_hinge_model_without_features_is_known(totals):
    """It scores all classes alike, or else the largest one a margin above the others."""
    m = len(totals)
    rows = ScoredRows(Team(1), np.arange(m), np.array(totals, float), m, "crammer_singer", 1.0, True)
    rule = stopping.StoppingRule(1e-4, 1, 0).for_problem(rows, 2.0, 0)
    assert rule.intercept_only == pytest.approx(2 * min(sum(totals), 2 * (sum(totals) - max(totals))))
