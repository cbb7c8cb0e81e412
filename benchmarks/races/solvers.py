"""LinearMCL's solver="auto" against the best forced solver, over C and T."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

from closs import LinearMCL

from ..datasets import load
from .harness import print_header, print_row, timed

SETS = ["banking77", "banking77_counts", "satimage", "dna", "optdigits"]
CS, TEMPERATURES = (0.01, 1, 30, 1000), (1, 0.2, 0)
FORCED = ["newton-cholesky", "newton-cg", "dual"]
LARGEST_HESSIAN = 10_000  # unknowns; beyond, newton-cholesky cannot win and may not fit
TURNS, CLOSE = 3, 1.1  # unless auto is this close, both run again in turn, in case the machine had a slow spell


def auto_over_best(X: Any, y: Any, estimator: Any = LinearMCL, **parameters: Any) -> float:
    """Infinite if auto does not converge. A forced solver is stopped once it can no longer be the quicker."""

    def seconds(solver: str, limit: float | None) -> float:
        model = estimator(solver=solver, max_time=limit, **parameters)
        taken = timed(functools.partial(model.fit, X, y), 1)[0]
        return taken if model.report_.status == "converged" else math.inf

    auto = seconds("auto", None)
    if auto == math.inf:
        return auto
    forced = FORCED[1:] if (y.max() + 1) * X.shape[1] > LARGEST_HESSIAN else FORCED
    best, solver = min((seconds(solver, 1.2 * auto), solver) for solver in forced)
    for _ in range(TURNS):
        if auto < CLOSE * best:
            break
        auto, best = min(auto, seconds("auto", None)), min(best, seconds(solver, None))
    return max(auto / best, 1.0)


def table(names: Sequence[str]) -> None:
    print_header("Time of solver='auto' over the best solver's", ["set", "T", *(f"C = {C:g}" for C in CS)])
    for name, T in itertools.product(names, TEMPERATURES):
        X, y, *_ = load(name)
        print_row(name, T, *(f"{auto_over_best(X, y, C=C, temperature=T):.2f}" for C in CS))
