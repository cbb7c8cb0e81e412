"""Seeded problems on which solver="auto" is compared with the forced solvers. None needs a data file."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfTransformer

from closs import KernelMCL, LinearMCL

COUNT = 240
MAX_HESSIAN_ORDER = 4000  # beyond it, "newton-cholesky" cannot win
LOSSES = ["crammer_singer"] * 4 + ["weston_watkins", "lee_lin_wahba"]


class Problem(NamedTuple):
    name: str
    X: Any
    y: Any
    estimator: Any
    solvers: list[str]  # those worth forcing


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def dense_rows(rng: np.random.Generator, n: int, p: int, m: int, kind: str) -> tuple[Any, Any]:
    """Gaussian classes: "plain", "correlated" as pixels are, "unscaled" as raw tables are, or of "unit" length."""
    y = rng.permutation(n) % m
    X = rng.normal(size=(n, p)) + (rng.normal(size=(m, p)) * _log_uniform(rng, 1.5, 6) / math.sqrt(p))[y]
    if kind == "correlated":
        factors = min(p, 12)
        X = 0.3 * X + X[:, :factors] @ rng.normal(size=(factors, p)) / math.sqrt(factors)
    if kind == "unscaled":
        X = (X + rng.normal(size=p)) * 10 ** rng.uniform(-1, 2, p)
    return X / math.sqrt(p) if kind == "unit" else X, y


def text_rows(rng: np.random.Generator, n: int, words: int, m: int, kind: str) -> tuple[Any, Any]:
    """Documents with Zipf's word frequencies, as "counts", as "tfidf", or as "large counts". A class is a mixture of
    several topics."""
    topics = rng.permutation(n) % (m * rng.choice([1, 8]))
    rows = np.repeat(np.arange(n), 3 + rng.lognormal(rng.uniform(1.5, 3.5), 0.7, n).astype(int))
    ranks = (words ** rng.random(len(rows))).astype(int) - 1
    columns = np.where(rng.random(len(rows)) < 0.35, (ranks + 97 * (1 + topics[rows])) % words, ranks)
    X = sp.csr_array((np.ones(len(rows)), (rows.astype(np.int32), columns.astype(np.int32))), shape=(n, words))
    if kind != "counts":
        X = sp.csr_array(TfidfTransformer().fit_transform(X)).sorted_indices()
    if kind == "large counts":
        X.data = np.ceil(12 * X.data)
    return X, topics % m


def problem(seed: int) -> Problem:
    """Of every eight seeds, three are dense, one is text, one has a sparsity penalty, one is text or has such a
    penalty in turn, and two have a kernel."""
    rng = np.random.default_rng([seed, 1])
    family = ["dense", "kernel", "text", "dense", "lasso", "kernel", "dense", ("text", "lasso")[seed // 8 % 2]][
        seed % 8
    ]
    m = int(rng.choice([2, 3, 5, 10, 30]))
    options: dict[str, Any] = {
        "temperature": float(rng.choice([1, 1, 0.2, 0.05, 0, 0])),
        "loss": str(rng.choice(LOSSES)),
    }
    kind = str(rng.choice(["plain", "correlated", "unscaled", "unit"]))
    if family == "kernel":
        n, p = int(_log_uniform(rng, 300, 3000)), int(_log_uniform(rng, 2, 100))
        kind = "plain" if kind == "unscaled" else kind
        X, y = dense_rows(rng, n, p, m, kind)
        options |= {"kernel": str(rng.choice(["rbf", "rbf", "rbf", "laplacian", "poly"])), "coef0": 1}
        options |= {"C": _log_uniform(rng, 0.1, 300), "gamma": _log_uniform(rng, 0.2, 3) / (p * X.var())}
    elif family == "text" or (family == "lasso" and rng.random() < 0.4):
        n, p = int(_log_uniform(rng, 1000, 8000)), int(_log_uniform(rng, 500, 10_000))
        kind = str(rng.choice(["counts", "tfidf", "tfidf", "large counts"]))
        X, y = text_rows(rng, n // (2 if family == "lasso" else 1), p, m, kind)
        options["C"] = _log_uniform(rng, 0.1, 100) / (1 if kind == "tfidf" else 10)
    else:
        n = int(_log_uniform(rng, 200, 4000 if family == "lasso" else 30_000))
        p = int(min(_log_uniform(rng, 5, 200 if family == "lasso" else 3000), 5e6 / n / (m + 2) + 5))
        X, y = dense_rows(rng, n, p, m, kind)
        options["C"] = _log_uniform(rng, 0.01, 100)
    if family == "lasso":
        options |= {"l1_ratio": float(rng.choice([1, 1, 0.5])), "sparsity": str(rng.choice(["weights", "features"]))}
        options["C"] = math.sqrt(options["C"]) / 2
    solvers = ["newton-cg"] + ["dual"] * (family != "lasso")
    solvers += ["newton-cholesky"] * (family in ("kernel", "lasso") or m * min(X.shape) <= MAX_HESSIAN_ORDER)
    shown = {name: f"{value:.3g}" if isinstance(value, float) else value for name, value in options.items()}
    words = [f"{name}={value}" for name, value in shown.items() if name != "coef0" and value != LOSSES[0]]
    name = f"{family}, {kind}, {X.shape[0]} x {X.shape[1]}, {m} classes, {' '.join(words)}"
    return Problem(name, X, y, (KernelMCL if family == "kernel" else LinearMCL)(**options), solvers)
