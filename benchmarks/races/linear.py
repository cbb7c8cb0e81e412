"""LinearMCL against LIBLINEAR and the logistic solvers. closs runs at tol = the accuracy, which it certifies."""

import contextlib
import functools
import io
import math
from collections.abc import Iterator, Sequence
from typing import Any

import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from closs import LinearMCL, _core

from ..datasets import generate, load, with_constant
from .harness import (
    TOLERANCES,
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

SVM_ACCURACY, LOGISTIC_ACCURACY = 1e-3, 1e-6
LARGEST_PEER_HESSIAN = 5000  # unknowns; beyond, newton-cholesky cannot win and may not fit
FORCED = ["newton-cholesky", "newton-cg", "dual"]
TURNS = 5  # our solvers are timed in turn, so that a slow spell of the machine falls on all alike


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


def _scikit_learn(solver: str, iterations: int, X: Any, y: Any, threads: int, tol: float) -> Any:
    model = LogisticRegression(solver=solver, tol=tol, max_iter=iterations).fit(X, y)
    return model.coef_, model.intercept_


def _cyanure(epochs: int, X: Any, y: Any, threads: int, tol: float) -> Any:
    from cyanure.estimators import Classifier

    model = Classifier(
        loss="multiclass-logistic", penalty="l2", lambda_1=1 / len(y), tol=tol, max_iter=epochs, n_threads=threads,
        duality_gap_interval=5, verbose=False,
    )  # fmt: skip
    with contextlib.redirect_stderr(io.StringIO()):
        model.fit(X, y)
    return model.coef_.T, model.intercept_.ravel()


def fastest_logistic(X: Any, y: Any, accurate: Any, limit: float, solvers: Sequence[str]) -> Entry:
    best = Entry("every peer unfinished", limit, reached=False)
    for solver in solvers:
        fit, tol = _cyanure if solver == "cyanure" else functools.partial(_scikit_learn, solver), TOLERANCES[0]
        for threads in (2, 1):
            with threadpool_limits(threads):
                iterations = 1000
                if not solver.startswith("newton"):  # these can run for minutes, so they get thrice what could win
                    one, six = (timed(functools.partial(fit, count, X, y, threads, 1e-12), 1)[0] for count in (1, 6))
                    iterations = 50 + int(3 * best.seconds / max((six - one) / 5, six / 30))
                name = f"{solver}, {threads} thread{'s' * (threads > 1)}"
                capped = functools.partial(fit, iterations, X, y, threads)
                entry = loosest(name, capped, accurate, 1.3 * best.seconds, first=tol)
            tol = entry.tol  # the number of threads does not change the iterates
            if entry.reached and entry.seconds < best.seconds:
                best = entry
    return best


def _logistic(name: str, limit: float) -> tuple[str, float, Entry]:
    X, y, *_ = load(name)
    seconds, accurate = _ours(X, y, LOGISTIC_ACCURACY, margin=0)
    small = int(y.max() + 1) * X.shape[1] <= LARGEST_PEER_HESSIAN and not sp.issparse(X)
    return (
        name,
        seconds,
        fastest_logistic(X, y, accurate, limit, ["newton-cg", *["newton-cholesky"] * small, "lbfgs", "cyanure"]),
    )


def svm(names: Sequence[str], limit: float) -> None:
    print_race("T = 0, to 1e-3, against LIBLINEAR's Crammer-Singer solver", (_svm(name, limit) for name in names))


def logistic(names: Sequence[str], limit: float) -> None:
    print_race(
        "Margin 0, T = 1, to 1e-6, against the fastest logistic peer", (_logistic(name, limit) for name in names)
    )


def many_classes(limit: float) -> None:
    def results() -> Iterator[tuple[str, float, Entry]]:
        X, y = generate(50_000, 256, 1000, separation=5)
        X /= 4
        seconds, accurate = _ours(X, y, 1e-4, margin=0)
        entries = []
        for solver in ("lbfgs", "newton-cg"):
            entries.append(
                loosest(solver, functools.partial(_scikit_learn, solver, 1000, X, y, 2), accurate, limit, first=1e-2)
            )
        yield "50,000 x 256, 1,000 classes", seconds, min(entries, key=lambda entry: entry.seconds)

    print_race("Margin 0, T = 1, to 1e-4, against LogisticRegression", results())


def _solver_times(X: Any, y: Any, temperature: float, tol: float) -> list[float]:
    """Of auto and each forced solver; infinite for one that needs over four times as long as auto."""
    models = {"auto": LinearMCL(temperature=temperature, tol=tol)}
    cap = 4 * timed(functools.partial(models["auto"].fit, X, y), 1)[0]
    too_large = (y.max() + 1) * X.shape[1] > 10_000
    for solver in FORCED[1:] if too_large else FORCED:
        model = LinearMCL(temperature=temperature, tol=tol, solver=solver, max_time=cap)
        if timed(functools.partial(model.fit, X, y), 1)[1].report_.status == "converged":
            models[solver] = model.set_params(max_time=None)
    best = dict.fromkeys(["auto", *FORCED], math.inf)
    for _ in range(TURNS):
        for solver, model in models.items():
            best[solver] = min(best[solver], timed(functools.partial(model.fit, X, y), 1)[0])
    return list(best.values())


def solvers(names: Sequence[str]) -> None:
    print_header("solver='auto' against the forced solvers (s)", ["set", "T", "auto", *FORCED, "auto / best"])
    for name in names:
        X, y, *_ = load(name)
        for temperature, tol in ((1, 1e-4), (0, 1e-3)):
            auto, *times = _solver_times(X, y, temperature, tol)
            print_row(name, temperature, auto, *times, auto / min(times))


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
