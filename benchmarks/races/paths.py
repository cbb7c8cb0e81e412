"""Paths against cold fits, and PathSearchCV against scikit-learn's searches."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import GridSearchCV, StratifiedKFold

from closs import KernelMCL, LinearMCL, PathSearchCV, regularization_path, temperature_path

from ..datasets import load
from .harness import Entry, geometric_mean, loosest, objective, print_header, print_race, print_row, timed

TEMPERATURES, CS = np.logspace(0, -2, 12), np.logspace(-2, 2, 12)
SEARCH_ACCURACY = 1e-4


def _gain(path: Any, values: Any, estimator: Any, X: Any, y: Any) -> float:
    warm, models = timed(lambda: path(estimator, X, y, values), 2)
    cold, twins = timed(lambda: [clone(model).fit(X, y) for model in models], 2)
    ours, theirs = ([model.report_.objective for model in fits] for fits in (models, twins))
    np.testing.assert_allclose(ours, theirs, rtol=1.1 * estimator.tol)
    return cold / warm


def against_cold_fits(linear: Sequence[str], kernel: Sequence[str]) -> None:
    for estimator, names in ((LinearMCL(), linear), (KernelMCL(10), kernel)):
        print_header(
            f"{estimator}: 12 cold fits' time over a path's", ["set", "T from 1 to 0.01", "C from 0.01 to 100"]
        )
        table = []
        for name in names:
            X, y, *_ = load(name)
            table.append(
                [
                    _gain(temperature_path, TEMPERATURES, estimator, X, y),
                    _gain(regularization_path, CS, estimator, X, y),
                ]
            )
            print_row(name, *table[-1])
        print_row("geometric mean", *map(geometric_mean, zip(*table, strict=True)))


def _grid_search(name: str) -> tuple[str, float, Entry]:
    X, y, *_ = load(name)
    options = {"param_grid": {"C": CS[::2], "temperature": [1, 0.5, 0.25]}, "scoring": "neg_log_loss", "cv": 3}
    (ours, search), (theirs, grid) = (
        timed(functools.partial(kind(LinearMCL(), **options).fit, X, y), 2) for kind in (PathSearchCV, GridSearchCV)
    )
    difference = np.abs(search.cv_results_["mean_test_score"] / grid.cv_results_["mean_test_score"] - 1).max()
    return name, ours, Entry(f"scores within {difference:.0e}", theirs)


def _logistic_search(name: str, limit: float) -> tuple[str, float, Entry]:
    X, y, *_ = load(name)
    folds = list(StratifiedKFold(3).split(X, y))
    ours, _ = timed(lambda: PathSearchCV(LinearMCL(margin=0, tol=SEARCH_ACCURACY), {"C": CS}, cv=folds).fit(X, y), 2)
    X_fold, y_fold = X[folds[0][0]], y[folds[0][0]]  # accuracy is judged along the first fold's path
    best = regularization_path(LinearMCL(margin=0, tol=SEARCH_ACCURACY / 100), X_fold, y_fold, CS)

    def accurate(search: Any) -> bool:
        return all(
            objective(X_fold, y_fold, weights[:, :-1], weights[:, -1], model.C, 1, 0)
            <= model.report_.objective * (1 + SEARCH_ACCURACY)
            for weights, model in zip(
                np.stack([search.coefs_paths_[c][0] for c in search.classes_], axis=1), best, strict=True
            )
        )

    def fit(solver: str, tol: float) -> Any:
        return LogisticRegressionCV(Cs=CS, cv=folds, scoring="neg_log_loss", solver=solver, tol=tol, max_iter=5000).fit(
            X, y
        )

    fastest = Entry("unfinished", limit, reached=False)
    for solver in ("newton-cg", "newton-cholesky", "lbfgs"):
        entry = loosest(solver, functools.partial(fit, solver), accurate, fastest.seconds, first=1e-3, repeats=1)
        fastest = entry if entry.reached and entry.seconds < fastest.seconds else fastest
    return name, ours, fastest


def searches(names: Sequence[str], limit: float) -> None:
    print_race("PathSearchCV against GridSearchCV, 6 C x 3 T x 3 folds", map(_grid_search, names))
    title = "PathSearchCV at margin 0 against LogisticRegressionCV, 12 C x 3 folds, to 1e-4"
    print_race(title, (_logistic_search(name, limit) for name in names))
