"""KernelMCL against SVC, at C = 10 and over the range of a search; its choice of solver; and landmarks."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.svm import SVC

from closs import KernelMCL

from ..datasets import KERNEL, generate, load
from .cells import encoded
from .harness import geometric_mean, print_header, print_row, timed
from .solvers import auto_over_best

CACHE_MB = 4000  # SVC's default of 200 would hold it back
TEMPERATURES, TEST_ROWS = (0, 0.1, 1), 3000

TOYS = {
    "moons": lambda: make_moons(3000, noise=0.3, random_state=0),
    "circles": lambda: make_circles(500, noise=0.15, factor=0.6, random_state=0),
    "blobs": lambda: make_blobs(2000, centers=4, cluster_std=2, random_state=0),
}
SOLVER_SETS = [*TOYS, "vowel", "satimage", "pendigits", "shuttle"]
SOLVER_ROWS, SOLVER_CS = 4000, (0.1, 1, 10, 100, 1000)

RANGE_ROWS = {"satimage": 4435, "letter": 16_000, "covertype": 12_000, "kropt": 6000, "wine_quality": 5000}
RANGE_SETS = [*RANGE_ROWS, "adult", "electricity", "sleep"]  # the last three at 5,000 rows
RANGE = [(1, 1), (30, 6), (300, 1), (300, 0.2)]  # SVC's C, of which ours is half, and gamma in multiples of "scale"
LANDMARK_FITS = {
    "covertype": (lambda: encoded("covertype")[:2], KernelMCL(100, gamma=0.3, temperature=0.1, n_components=1000)),
    "generated": (lambda: generate(500_000, 24, 3), KernelMCL(n_components=2000)),
}


def _against(peer: Any, title: str, names: Sequence[str]) -> None:
    columns = ["set", "peer (s)", *(f"T = {T}" for T in TEMPERATURES), "error %: T = 0.1, peer"]
    print_header(f"RBF, C = 10: the fit time of {title} over ours", columns)
    table = []
    for name in names:
        X, y, X_test, y_test = load(name)
        X_test, y_test = X_test[:TEST_ROWS], y_test[:TEST_ROWS]
        models = [peer(C=10, cache_size=CACHE_MB), *(KernelMCL(10, temperature=T) for T in TEMPERATURES)]
        theirs, *ours = (timed(functools.partial(model.fit, X, y))[0] for model in models)
        errors = ", ".join(f"{100 * (1 - model.score(X_test, y_test)):.1f}" for model in (models[2], models[0]))
        table.append([theirs / seconds for seconds in ours])
        print_row(name, theirs, *table[-1], errors)
    for label, summary in [("geometric mean", geometric_mean), ("least", min)]:
        print_row(label, "", *map(summary, zip(*table, strict=True)), "")


def speed(names: Sequence[str]) -> None:
    _against(SVC, "SVC", names)


def intelex(names: Sequence[str]) -> None:
    from sklearnex import svm  # it brings thread pools of its own, so keep it in an environment of its own

    _against(svm.SVC, "scikit-learn-intelex's SVC", names)


def _over_svc(X: Any, y: Any, kernel: str, C: float, gamma: float) -> float:
    """SVC has no Laplacian kernel, so it gets the matrix, whose time counts."""

    def peer() -> None:
        if kernel == "rbf":
            SVC(C=C, gamma=gamma, cache_size=CACHE_MB).fit(X, y)
        else:
            SVC(C=C, kernel="precomputed", cache_size=CACHE_MB).fit(laplacian_kernel(X, gamma=gamma), y)

    model = KernelMCL(C / 2, kernel=kernel, gamma=gamma, temperature=0.1)
    ratio = timed(peer, seconds=1)[0] / timed(functools.partial(model.fit, X, y), seconds=1)[0]
    if model.report_.status != "converged":
        raise AssertionError(model.report_)
    return ratio


def range_problem(name: str, kernel: str) -> tuple[Any, Any, float]:
    """X, y and the unit of gamma: "scale", or for the Laplacian kernel one over the mean distance between rows."""
    X, y = (part[: RANGE_ROWS.get(name, 5000)] for part in (load(name) if name in KERNEL else encoded(name))[:2])
    return X, y, 1 / (X.shape[1] * X.var() if kernel == "rbf" else np.abs(X - X[::-1]).sum(axis=1).mean())


def search_range(names: Sequence[str], kernel: str) -> None:
    print_header(f"{kernel}, T = 0.1: SVC's fit time over ours", ["set", *(f"C = {C}, gamma x {g}" for C, g in RANGE)])
    ratios = []
    for name in names:
        X, y, unit = range_problem(name, kernel)
        ratios += [_over_svc(X, y, kernel, C, multiple * unit) for C, multiple in RANGE]
        print_row(name, *ratios[-len(RANGE) :])
    print(f"\nGeometric mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


def landmarks(names: Sequence[str]) -> None:
    """The unit is the time of 2 n k^2 float32 operations, at the rate of NumPy's matrix product."""
    print_header("Fits on k landmarks", ["set", "k", "fit (s)", "units", "solver"])
    square = np.ones((2000, 2000), np.float32)
    rate = len(square) ** 3 / timed(lambda: square @ square)[0]
    for name in names:
        make, model = LANDMARK_FITS[name]
        (X, y), k = make(), model.n_components
        seconds = timed(functools.partial(model.fit, X, y), 1)[0]
        print_row(name, k, seconds, seconds * rate / (len(y) * k**2), model.report_.solver)


def _rows(name: str) -> tuple[Any, Any]:
    return TOYS[name]() if name in TOYS else tuple(part[:SOLVER_ROWS] for part in load(name)[:2])


def solvers(names: Sequence[str]) -> None:
    title = f"Time of solver='auto' over the best solver's, on up to {SOLVER_ROWS} rows"
    print_header(title, ["set", "T", *(f"C = {C:g}" for C in SOLVER_CS)])
    for name, T in itertools.product(names, TEMPERATURES):
        X, y = _rows(name)
        print_row(name, T, *(f"{auto_over_best(X, y, KernelMCL, C=C, temperature=T):.2f}" for C in SOLVER_CS))
