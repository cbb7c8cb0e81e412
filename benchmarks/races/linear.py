"""LinearMCL against LIBLINEAR and the logistic solvers. closs runs at tol = the accuracy, which it certifies."""

import contextlib
import functools
import io
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC, LinearSVC
from threadpoolctl import threadpool_limits

from closs import LinearMCL, _core

from ..datasets import TUNED_C, generate, hashed, load, with_constant
from .harness import (
    REPEAT_SECONDS,
    Entry,
    geometric_mean,
    loosest,
    objective,
    print_header,
    print_race,
    print_row,
    timed,
    timed_within,
)

SVM_ACCURACY, LOGISTIC_ACCURACY, DEFAULT_ACCURACY = 1e-3, 1e-6, 1e-4
LARGEST_PEER_HESSIAN = 5000  # unknowns; beyond, newton-cholesky cannot win and may not fit
FEW_ITERATIONS = 5  # to choose a peer's number of threads, and to time an iteration
NO_TOLERANCE = 1e-14  # so that only the count of iterations stops a peer
MAX_STEPS, ITERATION_STEP = 200, 0.15
RIVAL_MARGIN = 1.15  # a peer may take this many times the best one's time before it is dropped


def _ours(X: Any, y: Any, accuracy: float, **parameters: Any) -> tuple[float, Any]:
    """Our time, and a test of whether (coef, intercept) is as accurate."""
    best = LinearMCL(tol=accuracy / 30, **parameters).fit(X, y)
    value = functools.partial(objective, X, y, C=best.C, temperature=best.temperature, margin=best.margin)
    target = value(best.coef_, best.intercept_) * (1 + accuracy)
    seconds, model = timed(lambda: LinearMCL(tol=accuracy, **parameters).fit(X, y))
    if value(model.coef_, model.intercept_) > target:
        raise AssertionError("closs missed the accuracy that it certified")
    return seconds, lambda solution: value(*solution) <= target


def _svm(name: str, limit: float) -> tuple[str, float, Entry]:
    # LIBLINEAR penalises its intercept, so both sides get a constant column instead.
    X, y = with_constant(load(name).X), load(name).y
    seconds, accurate = _ours(X, y, SVM_ACCURACY, temperature=0, fit_intercept=False)

    def fit(tol: float) -> Any:
        return LinearSVC(multi_class="crammer_singer", fit_intercept=False, tol=tol, random_state=0).fit(X, y).coef_, 0

    return name, seconds, loosest("LinearSVC", fit, accurate, limit, functools.partial(timed_within, limit))


def _scikit_learn(solver: str, C: float, X: Any, y: Any, threads: int, iterations: int) -> Any:
    model = LogisticRegression(C=C, solver=solver, tol=NO_TOLERANCE, max_iter=iterations).fit(X, y)
    return model.coef_, model.intercept_


def _cyanure(C: float, X: Any, y: Any, threads: int, epochs: int) -> Any:
    from cyanure.estimators import Classifier

    model = Classifier(
        loss="multiclass-logistic", penalty="l2", lambda_1=1 / (C * len(y)), tol=NO_TOLERANCE, max_iter=epochs,
        n_threads=threads, duality_gap_interval=epochs, verbose=False,
    )  # fmt: skip
    with contextlib.redirect_stderr(io.StringIO()):
        model.fit(X, y)
    return model.coef_.T, model.intercept_.ravel()


def _newton_steps(solver: str, C: float, X: Any, y: Any, accurate: Any, limit: float) -> int | None:
    """The steps that a Newton peer needs, taken one at a time. None if they take longer than `limit`."""
    model, spent = LogisticRegression(C=C, solver=solver, tol=NO_TOLERANCE, max_iter=1, warm_start=True), 0.0
    overhead = timed(lambda: clone(model).set_params(max_iter=0, solver="lbfgs").fit(X, y), 1)[0]
    for steps in range(1, MAX_STEPS):
        spent += timed(lambda: model.fit(X, y), 1)[0] - overhead
        if accurate((model.coef_, model.intercept_)):
            return steps
        if spent > limit:
            break
    return None


def _fewest_iterations(fit: Callable[[int], Any], accurate: Any, most: int) -> int | None:
    """By bisection, to within ITERATION_STEP, rounded in the peer's favour. None if `most` are too few."""
    low, high = 0, most
    if not accurate(timed(lambda: fit(most), 1)[1]):
        return None
    while high - low > max(1, ITERATION_STEP * high):
        middle = (low + high) // 2
        low, high = (low, middle) if accurate(timed(functools.partial(fit, middle), 1)[1]) else (middle, high)
    return low + 1


def _logistic_peer(solver: str, C: float, X: Any, y: Any, accurate: Any, rival: float) -> Entry | None:
    """A peer on the better of one thread and two, stopped by its count of iterations. None if it cannot beat the
    `rival`'s seconds."""
    peer = functools.partial(_cyanure, C) if solver == "cyanure" else functools.partial(_scikit_learn, solver, C)

    def seconds(threads: int, iterations: int, patience: float = 0.3) -> float:
        with threadpool_limits(threads):
            return timed(functools.partial(peer, X, y, threads, iterations), seconds=patience)[0]

    is_newton = solver.startswith("newton")
    few, threads = min((seconds(threads, 2 if is_newton else FEW_ITERATIONS), threads) for threads in (1, 2))
    with threadpool_limits(threads):
        if is_newton:
            iterations = _newton_steps(solver, C, X, y, accurate, RIVAL_MARGIN * rival)
        else:
            each = max((few - seconds(threads, 1)) / (FEW_ITERATIONS - 1), few / FEW_ITERATIONS / 2)
            most = 1 + int(RIVAL_MARGIN * rival / each)
            iterations = _fewest_iterations(functools.partial(peer, X, y, threads), accurate, most)
    if iterations is None:
        return None
    name = f"{solver}, {threads} thread{'s' * (threads > 1)}, {iterations} iterations"
    return Entry(name, seconds(threads, iterations, REPEAT_SECONDS))


def fastest_logistic(X: Any, y: Any, accurate: Any, limit: float, solvers: Sequence[str], C: float = 1) -> Entry:
    best = Entry("every peer unfinished", limit, reached=False)
    for solver in solvers:
        entry = _logistic_peer(solver, C, X, y, accurate, best.seconds)
        best = entry if entry and (entry.seconds < best.seconds) else best
    return best


def _logistic(name: str, limit: float, C: float = 1, accuracy: float = LOGISTIC_ACCURACY) -> tuple[str, float, Entry]:
    X, y, *_ = load(name)
    seconds, accurate = _ours(X, y, accuracy, C=C, margin=0)
    small = int(y.max() + 1) * X.shape[1] <= LARGEST_PEER_HESSIAN and not sp.issparse(X)
    solvers = ["newton-cg", *["newton-cholesky"] * small, "lbfgs", "cyanure"]
    return name, seconds, fastest_logistic(X, y, accurate, limit, solvers, C)


def svm(names: Sequence[str], limit: float) -> None:
    print_race("T = 0, to 1e-3, against LIBLINEAR's Crammer-Singer solver", (_svm(name, limit) for name in names))


def logistic(names: Sequence[str], limit: float) -> None:
    print_race(
        "Margin 0, T = 1, to 1e-6, against the fastest logistic peer", (_logistic(name, limit) for name in names)
    )


def tuned_C(names: Sequence[str], limit: float) -> None:
    results = (_logistic(name, limit, TUNED_C[name], DEFAULT_ACCURACY) for name in names)
    print_race("Margin 0, T = 1, at the tuned C, to 1e-4, against the fastest logistic peer", results)


def many_classes(limit: float) -> None:
    def results() -> Iterator[tuple[str, float, Entry]]:
        X, y = generate(50_000, 256, 1000, separation=5)
        X /= 4
        seconds, accurate = _ours(X, y, DEFAULT_ACCURACY, margin=0)

        def fit(tol: float) -> Any:
            model = LogisticRegression(tol=tol, max_iter=1000).fit(X, y)
            return model.coef_, model.intercept_

        yield "50,000 x 256, 1,000 classes", seconds, loosest("lbfgs", fit, accurate, limit, first=1e-4)

    print_race("Margin 0, T = 1, to 1e-4, against LogisticRegression's lbfgs", results())


def wide() -> None:
    def results() -> Iterator[tuple[str, float, Entry]]:
        for classes in (2, 10):
            X, y = generate(200, 20_000, classes, separation=10)
            seconds = timed(functools.partial(LinearMCL(temperature=0).fit, X, y))[0]
            peer = timed(functools.partial(SVC(kernel="linear").fit, X, y))[0]
            yield f"200 x 20,000, {classes} classes", seconds, Entry("SVC", peer)

    print_race("T = 0, against SVC(kernel='linear'), at default tolerances", results())


def empty_columns(names: Sequence[str]) -> None:
    columns = ["set", "own columns (s)", "among 2^20 (s)", "of which filling coef_ (s)", "ratio without that"]
    print_header("Text among empty columns, at C = 100", columns)
    for name in names:
        X, y, *_ = load(name)
        narrow, _ = timed(functools.partial(LinearMCL(100).fit, X, y))
        spread, model = timed(functools.partial(LinearMCL(100).fit, hashed(X), y), seconds=10)
        filling, _ = timed(functools.partial(np.ones, model.coef_.shape), seconds=10)
        print_row(name, narrow, spread, filling, (spread - filling) / narrow)


def losses(names: Sequence[str]) -> None:
    others = _core.LOSSES[1:]
    columns = [f"{loss}, T = {T}" for T in (1, 0) for loss in others]
    print_header("Time of each loss over that of the C-loss", ["set", *columns])
    table = []
    for name in names:
        X, y, *_ = load(name)
        row = []
        for T in (1, 0):
            base, *rest = (
                timed(functools.partial(LinearMCL(temperature=T, loss=loss).fit, X, y))[0] for loss in _core.LOSSES
            )
            row += [seconds / base for seconds in rest]
        table.append(row)
        print_row(name, *row)
    print_row("geometric mean", *map(geometric_mean, zip(*table, strict=True)))
