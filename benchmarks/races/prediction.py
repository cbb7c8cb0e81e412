"""Prediction against scikit-learn's, for one row and for many."""

import functools
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from closs import KernelMCL, LinearMCL

from ..datasets import load
from .harness import geometric_mean, print_header, print_row, timed

MANY_ROWS = 3000
REQUESTS = 50  # of one row each, all different, in one timing
CACHE_MB = 4000


def _one_by_one(predict: Callable[[Any], Any], rows: Sequence[Any]) -> None:
    for row in rows:
        predict(row)


def seconds(model: Any, X: Any) -> tuple[float, float]:
    """For `predict` on one row and on MANY_ROWS, by a model that has been saved and loaded."""
    predict, X = pickle.loads(pickle.dumps(model)).predict, X[np.arange(MANY_ROWS) % X.shape[0]]
    one = timed(functools.partial(_one_by_one, predict, [X[row : row + 1] for row in range(REQUESTS)]), seconds=0.5)[0]
    return one / REQUESTS, timed(functools.partial(predict, X), seconds=0.5)[0]


def _race(title: str, names: Sequence[str], ours: Any, peer: Any) -> None:
    many = f"{MANY_ROWS:,} rows"
    print_header(title, ["set", "one row (µs)", "peer (µs)", "ratio", f"{many} (ms)", "peer (ms)", "ratio"])
    ratios = []
    for name in names:
        X, y, X_test, _ = load(name)
        (one, all_rows), (peer_one, peer_all) = (seconds(model.fit(X, y), X_test) for model in (ours, peer))
        ratios.append((peer_one / one, peer_all / all_rows))
        print_row(
            name, round(1e6 * one), round(1e6 * peer_one), ratios[-1][0], 1e3 * all_rows, 1e3 * peer_all, ratios[-1][1]
        )
    for label, summary in [("geometric mean", geometric_mean), ("least", min)]:
        one, all_rows = map(summary, zip(*ratios, strict=True))
        print_row(label, "", "", one, "", "", all_rows)


def kernel(names: Sequence[str]) -> None:
    title = "KernelMCL.predict at T = 0.1 against SVC.predict, RBF, C = 10"
    _race(title, names, KernelMCL(10, temperature=0.1), SVC(C=10, cache_size=CACHE_MB))


def linear(names: Sequence[str]) -> None:
    _race("LinearMCL.predict against LogisticRegression.predict", names, LinearMCL(), LogisticRegression(tol=1e-2))
