"""The multinomial lasso and group lasso, against other solvers and against our own ridge fit.

glmnet needs R (Debian's r-cran-glmnet), and adelie needs NumPy 1. A missing peer is left out, with a note.
"""

import functools
import importlib
import importlib.util
import math
import pickle
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from closs import LinearMCL

from ...datasets import SPARSE_MODEL_CS, load
from ..harness import Entry, geometric_mean, print_header, print_race, print_row, timed, timed_within
from . import sparse_peers as peers
from .sparse_peers import Lasso

ACCURACY = 1e-4
# A peer is stopped once it has taken so many times as long as closs, but never before MIN_SECONDS.
LASSO_PATIENCE, SAGA_PATIENCE, GROUP_PATIENCE, MIN_SECONDS = 8, 33, 11, 3.0
OVERRUN = 1.4  # of the limit: a run of so many epochs is killed there
PATH_POINTS = 10  # glmnet and adelie are made for paths, and reach one strength sooner along a short one
FIRST_TOLERANCES = {"glmnet": 1e-5, "adelie": 1e-4}  # too loose even for the easiest set
REPEATS, REPEAT_SECONDS = 3, 0.5  # a peer's run is repeated only if it is shorter than this

Error = Callable[[Any], float]  # a solution's relative distance from the optimum, in the objective
Contestant = Callable[[Lasso, Error, float], Entry]  # given the seconds that it may take


def _model(problem: Lasso, tol: float = ACCURACY) -> LinearMCL:
    return LinearMCL(problem.C, margin=0, l1_ratio=1, sparsity="features" if problem.grouped else "weights", tol=tol)


def _ours(problem: Lasso) -> tuple[float, Error]:
    seconds, model = timed(lambda: _model(problem).fit(problem.X, problem.y))
    reached = problem.objective(model.coef_, model.intercept_)
    model.set_params(tol=ACCURACY / 30, warm_start=True).fit(problem.X, problem.y)
    best = problem.objective(model.coef_, model.intercept_)
    if reached > best * (1 + ACCURACY):
        raise AssertionError("closs missed the accuracy that it certified")
    return seconds, lambda solution: math.inf if solution is None else problem.objective(*solution) / best - 1


def _by_epochs(name: str, fit: Callable[[int], Any], error: Error, limit: float) -> Entry:
    """Runs as many epochs as fit in the limit, and halves them until the result is inaccurate. The time is interpolated
    in the logarithm of the error, so the peer pays for no test of its own."""

    def run(epochs: int) -> tuple[float, float]:
        once = functools.partial(timed_within, OVERRUN * limit, functools.partial(fit, epochs))
        seconds, solution = once(1)
        seconds = min(seconds, once(REPEATS)[0]) if seconds < REPEAT_SECONDS else seconds
        return seconds, max(error(solution), 1e-12)

    epochs, seconds, found = 1, 0.0, math.inf
    while found > ACCURACY and seconds < 0.9 * limit:  # the first runs only measure the pace
        epochs = 4 * epochs if seconds < limit / 20 else math.ceil(1.1 * epochs * limit / seconds)
        earlier, (seconds, found) = (seconds, found), run(epochs)
        if found == math.inf and epochs == 4:
            return Entry(f"{name}, stopped in its first 4 epochs", min(seconds, limit), reached=False)
        if found == math.inf:  # only the last run that ended shows anything
            seconds, found = earlier
            break
    if found > ACCURACY:
        return Entry(f"{name}, stopped at an error of {found:.0e}", seconds, reached=False)
    while epochs > 1:
        epochs //= 2
        shorter, worse = run(epochs)
        if worse > ACCURACY:
            return Entry(name, shorter + (seconds - shorter) * math.log(worse / ACCURACY) / math.log(worse / found))
        seconds, found = shorter, worse
    return Entry(name, seconds)


def _by_tolerance(name: str, run: Callable[[float], tuple[float, Any]], error: Error, limit: float) -> Entry:
    """Tightens the tolerance until the result is accurate: by a decade, or by half of one when it is nearly so."""
    tol, found = FIRST_TOLERANCES[name], math.inf
    while tol > 1e-16:
        seconds, solution = run(tol)
        if solution is None and seconds >= limit:
            note = f" at an error of {found:.0e}" if found < math.inf else ""
            return Entry(f"{name}, stopped{note}", limit, reached=False)
        if (found := error(solution)) <= ACCURACY:
            again = [run(tol)[0] for _ in range(REPEATS - 1) if seconds < REPEAT_SECONDS]
            return Entry(f"{name}, tol {tol:.0e}", min([seconds, *again]))
        tol /= 10 if found > 10 * ACCURACY else math.sqrt(10)
    return Entry(f"{name}, never accurate", limit, reached=False)


def _saga(problem: Lasso, error: Error, limit: float) -> Entry:
    return _by_epochs("saga", functools.partial(peers.saga, problem), error, limit)


def _cyanure(problem: Lasso, error: Error, limit: float) -> Entry:
    """Its default solver, QNing around MISO, was its fastest or nearly so on every set tried."""
    importlib.import_module("cyanure.estimators")
    return _by_epochs("cyanure", functools.partial(peers.cyanure, problem), error, limit)


def _glmnet(problem: Lasso, error: Error, limit: float) -> Entry:
    with peers.glmnet(problem, limit) as fit:
        return _by_tolerance("glmnet", functools.partial(fit, problem.path(PATH_POINTS)), error, limit)


def _adelie(problem: Lasso, error: Error, limit: float) -> Entry:
    fit = functools.partial(peers.adelie(problem), problem.path(PATH_POINTS))
    return _by_tolerance("adelie", lambda tol: timed_within(limit, functools.partial(fit, tol), 1), error, limit)


def _installed(*names: str) -> list[Contestant]:
    contestants = {"cyanure": _cyanure, "glmnet": _glmnet, "adelie": _adelie}
    found = [
        name for name in names if (shutil.which("Rscript") if name == "glmnet" else importlib.util.find_spec(name))
    ]
    if missing := [name for name in names if name not in found]:
        print(f"Not installed: {', '.join(missing)}", file=sys.stderr)
    return [contestants[name] for name in found]


def _results(
    names: Sequence[str], contestants: Sequence[Contestant], patience: float, limit: float, *, grouped: bool
) -> Iterator[tuple[str, float, Entry]]:
    """The fastest peer on each set. One that arrives sets the limit for those after it."""
    for name in names if contestants else ():
        problem = Lasso(*load(name)[:2], SPARSE_MODEL_CS.get(name, 1.0), grouped)
        seconds, error = _ours(problem)
        allowed, entries = min(max(patience * seconds, MIN_SECONDS), limit), []
        for contestant in contestants:
            entries.append(contestant(problem, error, allowed))
            allowed = min(allowed, entries[-1].seconds) if entries[-1].reached else allowed
        best = min(entries, key=lambda entry: (entry.seconds, not entry.reached))
        yield name, seconds, Entry("; ".join(entry.name for entry in entries), best.seconds, best.reached)


def lasso(names: Sequence[str], limit: float) -> None:
    results = _results(names, _installed("cyanure", "glmnet"), LASSO_PATIENCE, limit, grouped=False)
    print_race("Lasso, margin 0, to 1e-4, against the faster of cyanure and glmnet", results)


def saga(names: Sequence[str], limit: float) -> None:
    print_race("Lasso, margin 0, to 1e-4, against saga", _results(names, [_saga], SAGA_PATIENCE, limit, grouped=False))


def groups(names: Sequence[str], limit: float) -> None:
    results = _results(names, _installed("adelie", "glmnet"), GROUP_PATIENCE, limit, grouped=True)
    print_race("Group lasso, margin 0, to 1e-4, against the faster of adelie and glmnet", results)


def groups_by_cyanure(names: Sequence[str], limit: float) -> None:
    results = _results(names, _installed("cyanure"), LASSO_PATIENCE, limit, grouped=True)
    print_race("Group lasso, margin 0, to 1e-4, against cyanure", results)


def against_ridge(names: Sequence[str]) -> None:
    print_header(
        "Lasso against our ridge fit, margin 0, to 1e-4", ["set", "C", "lasso (s)", "ridge (s)", "lasso / ridge"]
    )
    ratios = []
    for name in names:
        (X, y, *_), C = load(name), SPARSE_MODEL_CS.get(name, 1.0)
        sparse, ridge = (timed(functools.partial(LinearMCL(C, margin=0, l1_ratio=r).fit, X, y))[0] for r in (1, 0))
        ratios.append(sparse / ridge)
        print_row(name, C, sparse, ridge, ratios[-1])
    print_row("geometric mean", "", "", "", geometric_mean(ratios))


def model_sizes(name: str) -> None:
    X, y, X_test, y_test = load(name)
    columns = ["penalty", "C", "features", "non-zero coefficients", "saved (kB)", "test accuracy (%)"]
    print_header(f"Accuracy against size on {name}", columns)
    penalties: list[tuple[str, dict[str, Any], list[float]]] = [
        ("ridge", {}, [1, 10, 100]),
        ("lasso", {"l1_ratio": 1}, [0.3, 1, 3, 10]),
        ("group lasso", {"l1_ratio": 1, "sparsity": "features"}, [0.1, 0.3, 1, 3]),
    ]
    for penalty, parameters, Cs in penalties:
        for C in Cs:
            model = LinearMCL(C, **parameters).fit(X, y)
            counts = int(model.coef_.any(axis=0).sum()), np.count_nonzero(model.coef_), len(pickle.dumps(model)) // 1000
            print_row(penalty, C, *(f"{count:,}" for count in counts), f"{100 * model.score(X_test, y_test):.1f}")
