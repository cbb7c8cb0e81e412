"""A campaign of the tuned estimators over generated tables that are awkward in the ways that real ones are.

Usage: python -m benchmarks.awkward_tables [tables] [first seed]

The true boundaries are linear, so logistic regression on standardised columns is a fair peer. Each table takes some of:
few rows, noise, rare classes, repeated rows, counts, weights, groups, unlike scales, sorted rows, and a given cv.
"""

import math
import sys
import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.preprocessing import StandardScaler

from closs import KernelMCLCV, LinearMCLCV

TEST_ROWS = 3000


class Table(NamedTuple):
    model: Any
    X: np.ndarray
    y: np.ndarray
    arguments: dict[str, Any]  # of `fit`
    X_test: np.ndarray
    y_test: np.ndarray
    independent_rows: float  # Kish's effective number
    traits: list[str]


class Result(NamedTuple):
    log_loss: float
    base_rate: float  # its log loss
    logistic: float  # likewise
    overconfidence: float  # mean confidence less accuracy
    faults: list[str]


def draw(seed: int) -> Table:
    rng = np.random.default_rng(seed)
    names = ["noise", "rare", "repeats", "counts", "weights", "groups", "scales", "sorted", "cv", "lasso"]
    traits = [name for name in names if rng.random() < 0.2]
    n, p, m = int(15 * 100 ** rng.random()), int(2 * 15 ** rng.random()), int(rng.integers(2, 6))
    shares = rng.dirichlet(np.full(m, 10.0)) * (0.15 ** np.arange(m).clip(0, 2) if "rare" in traits else 1)
    shares /= shares.sum()
    centres = rng.normal(size=(m, p)) * ("noise" not in traits) * rng.uniform(0.5, 3) / math.sqrt(p)
    y, y_test = np.r_[np.arange(m), rng.choice(m, n - m, p=shares)], rng.choice(m, TEST_ROWS, p=shares)
    y = rng.permutation(y)
    X, X_test = (centres[labels] + rng.normal(size=(len(labels), p)) for labels in (y, y_test))

    weights, source = np.ones(n), np.arange(n)
    if "counts" in traits and "groups" not in traits:  # 30 independent labels for each row, as weighted copies
        P = softmax(X @ centres.T - (centres**2).sum(axis=1) / 2 + np.log(shares), axis=1)
        counts = rng.multinomial(29, P) + np.eye(m, dtype=int)[y]
        source, y = np.nonzero(counts)
        X, weights = X[source], counts[source, y].astype(float)
    if "weights" in traits:
        weights = weights * rng.lognormal(0, 0.8, n)[source] * 10 ** rng.uniform(-3, 3)
    if "repeats" in traits or "groups" in traits:
        copies = np.repeat(np.arange(len(y)), rng.integers(1, 6, n)[source])
        X, y, weights, source = X[copies], y[copies], weights[copies], source[copies]
    if "groups" in traits:
        X = X + 0.05 * rng.normal(size=X.shape)
    order = np.argsort(y, kind="stable") if "sorted" in traits else np.arange(len(y))
    X, y, weights, source = X[order], y[order], weights[order], source[order]

    is_kernel = seed % 3 == 0
    if "scales" in traits:  # one kernel has one width, so its columns differ less
        units = 10 ** (rng.uniform(-6, 6) + rng.uniform(-1, 1, p) * (0.2 if is_kernel else 2))
        X, X_test = (X + 5) * units, (X_test + 5) * units
    model = KernelMCLCV() if is_kernel else LinearMCLCV(l1_ratio=rng.choice([0.5, 1]) if "lasso" in traits else 0)
    if "cv" in traits:
        is_plain = not {"repeats", "counts", "groups", "sorted"} & set(traits) and n > 100
        splitters = [TimeSeriesSplit(), KFold(4, shuffle=True, random_state=0)] if is_plain else []
        choices = [2, 5, *splitters] if np.bincount(y).max() >= 5 else [2]
        model.set_params(cv=choices[rng.integers(len(choices))])
    arguments = {"sample_weight": weights, "groups": source if "groups" in traits else None}
    totals = np.bincount(source, weights)
    return Table(model, X, y, arguments, X_test, y_test, totals.sum() ** 2 / (totals @ totals), traits)


def judge(table: Table) -> Result:
    """The allowances shrink as sampling errors do: a log loss's as 1 / n, and a proportion's as 1 / sqrt(n)."""
    X, y, weights, n = table.X, table.y, table.arguments["sample_weight"], table.independent_rows
    with warnings.catch_warnings(action="ignore"):
        model = table.model.fit(X, y, **table.arguments)
        scaler = StandardScaler().fit(X)
        peer = LogisticRegression(max_iter=1000).fit(scaler.transform(X), y, weights * n / weights.sum())

    def log_loss(P: np.ndarray) -> float:
        return -float(np.log(np.maximum(P[np.arange(TEST_ROWS), table.y_test], 1e-15)).mean())

    P = model.predict_proba(table.X_test)
    ours, logistic = log_loss(P), log_loss(peer.predict_proba(scaler.transform(table.X_test)))
    base_rate = log_loss(np.tile(np.bincount(y, weights) / weights.sum(), (TEST_ROWS, 1)))
    overconfidence = float(P.max(axis=1).mean() - np.mean(P.argmax(axis=1) == table.y_test))
    allowance = 0.02 + 4 * len(model.classes_) / n
    checks = {
        "behind the base rate": ours > 1.05 * base_rate + allowance,
        "behind logistic regression": ours > 1.2 * logistic + allowance,
        "miscalibrated": abs(overconfidence) > 0.03 + 1.5 / math.sqrt(n),
        "not certified": model.report_.status != "converged",
    }
    return Result(ours, base_rate, logistic, overconfidence, [fault for fault, found in checks.items() if found])


def main(tables: int = 2000, first: int = 0) -> None:
    results = []
    for seed in range(first, first + tables):
        table = draw(seed)
        results.append(result := judge(table))
        if result.faults:
            figures = ", ".join(f"{name} {value:.3f}" for name, value in zip(Result._fields, result[:4], strict=False))
            shape = f"{table.independent_rows:.0f} x {table.X.shape[1]}, {table.y.max() + 1} classes"
            print(f"seed {seed}: {result.faults}; {table.model}, {shape}, {table.traits}; {figures}", flush=True)
    ours, base_rate, logistic, overconfidence = np.transpose([result[:4] for result in results])
    print(f"{sum(bool(result.faults) for result in results)} of {tables} tables have a fault.")
    for name, theirs in [("the base rate", base_rate), ("logistic regression", logistic)]:
        ratios = ours / theirs
        print(f"Log loss over that of {name}: {np.exp(np.log(ratios).mean()):.3f} in geometric mean,", end=" ")
        print(f"{np.quantile(ratios, 0.99):.2f} at the 99th percentile, {ratios.max():.2f} at worst.")
    size = np.abs(overconfidence).mean()
    print(f"Confidence less accuracy: {overconfidence.mean():+.3f} on average, {size:.3f} in size.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
