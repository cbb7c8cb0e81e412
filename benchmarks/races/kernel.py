"""KernelMCL against SVC: speed at C = 10; and its choice of solver."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.svm import SVC

from closs import KernelMCL

from ..datasets import load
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


def _rows(name: str) -> tuple[Any, Any]:
    return TOYS[name]() if name in TOYS else tuple(part[:SOLVER_ROWS] for part in load(name)[:2])


def solvers(names: Sequence[str]) -> None:
    title = f"Time of solver='auto' over the best solver's, on up to {SOLVER_ROWS} rows"
    print_header(title, ["set", "T", *(f"C = {C:g}" for C in SOLVER_CS)])
    for name, T in itertools.product(names, TEMPERATURES):
        X, y = _rows(name)
        print_row(name, T, *(f"{auto_over_best(X, y, KernelMCL, C=C, temperature=T):.2f}" for C in SOLVER_CS))
