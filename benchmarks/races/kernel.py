"""KernelMCL against SVC: speed at C = 10, and quality with C chosen by cross-validation; and its choice of solver."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from closs import KernelMCL, PathSearchCV

from ..datasets import load
from .harness import geometric_mean, print_header, print_row, timed
from .solvers import auto_over_best

CACHE_MB = 4000  # SVC's default of 200 would hold it back
QUALITY_ROWS, QUALITY_GRID = 4000, {"C": [1, 10, 100, 1000]}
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


def _cell(model: Any, X: Any, y: Any) -> str:
    loss = f"{log_loss(y, model.predict_proba(X)):.3f}" if hasattr(model, "predict_proba") else "-"
    return f"{100 * (model.predict(X) != y).mean():.1f} / {loss}"


def quality(names: Sequence[str]) -> None:
    columns = ["set", "KernelMCL, T = 1", "KernelMCL, T = 0", "SVC", "calibrated SVC", "LogisticRegression"]
    print_header(f"Test error % / log loss, from the first {QUALITY_ROWS} rows, C by 3-fold cross-validation", columns)
    for name in names:
        X, y, X_test, y_test = load(name)
        X, y = X[:QUALITY_ROWS], y[:QUALITY_ROWS]
        svc = GridSearchCV(SVC(), QUALITY_GRID, cv=3, n_jobs=2).fit(X, y)
        logistic = LogisticRegression(solver="newton-cg")
        models = [
            PathSearchCV(KernelMCL(), QUALITY_GRID, cv=3).fit(X, y),
            PathSearchCV(KernelMCL(temperature=0), QUALITY_GRID, scoring="accuracy", cv=3).fit(X, y),
            svc,
            CalibratedClassifierCV(svc.best_estimator_, ensemble=False, n_jobs=2).fit(X, y),
            GridSearchCV(logistic, {"C": [0.01, 0.1, 1, 10, 100]}, scoring="neg_log_loss", cv=3, n_jobs=2).fit(X, y),
        ]
        print_row(name, *(_cell(model, X_test, y_test) for model in models))
