"""Measures RATES for closs/_solvers/choice.py, on an idle machine: python -m benchmarks.work_rates

Each fit below is dominated by one or two kinds of work. The rates are those that best explain all the fits' times.
Kinds that always come together cannot be told apart, so a weak penalty holds each rate near its present value.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from closs import KernelMCL, LinearMCL, _core
from closs._solvers.choice import RATES

from .choice import measure
from .datasets import generate
from .problems import text_rows

REPEATS = 2  # the quickest counts
INERTIA = 0.4  # a rate's change by some factor weighs as this share of one fit's error by that factor


def fits() -> Iterator[tuple[Any, Any, Any, str]]:
    """An estimator, its data and its solver."""
    rng = np.random.default_rng(0)
    dense = [(60, 4, 3), (30_000, 3, 2), (5000, 3, 30), (3000, 300, 2), (2000, 300, 30), (30_000, 400, 2)]
    text = [(5000, 3000, 2), (3000, 3000, 30), (500, 20_000, 30)]
    for X, y in [generate(*shape) for shape in dense] + [text_rows(rng, *shape, "tfidf") for shape in text]:
        for temperature in (1, 0):
            yield LinearMCL(10, temperature=temperature, tol=1e-9, max_iter=8), X, y, "newton-cg"
            yield LinearMCL(10, temperature=temperature, tol=1e-9, max_iter=20), X, y, "dual"
    for shape in [(2000, 100, 10), (2000, 300, 10), (10_000, 500, 2)]:
        yield LinearMCL(10, max_iter=3), *generate(*shape), "newton-cholesky"
    for shape in [(200, 5, 2), (3000, 10, 2), (7000, 10, 3), (2000, 10, 20), (3000, 600, 3)]:
        for temperature in (1, 0):
            yield KernelMCL(30, temperature=temperature, max_iter=20), *generate(*shape), "dual"
    yield KernelMCL(30, max_iter=5), *generate(1500, 10, 3), "newton-cg"


def main() -> None:
    timed = [min((measure(*fit, None) for _ in range(REPEATS)), key=lambda each: each.seconds) for fit in fits()]
    # A last kind takes the time of the estimator around a fit, which is about a millisecond.
    relative = np.array([np.append(fit.counts, 1) / (1e9 * fit.seconds) for fit in timed])
    present = np.array([*(RATES[kind] for kind in _core.WORK_KINDS), 1e6])

    def errors(changes: Any) -> Any:
        return np.append(np.log(relative @ (present * np.exp(changes))), INERTIA * changes)

    rates = present * np.exp(least_squares(errors, np.zeros(len(present))).x)
    print(*(f'    "{kind}": {rate:.2g},' for kind, rate in zip(_core.WORK_KINDS, rates, strict=False)), sep="\n")
    print("Counted work over time, least, median and greatest:", np.percentile(relative @ rates, [0, 50, 100]).round(2))


if __name__ == "__main__":
    main()
