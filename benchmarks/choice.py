"""solver="auto" against the best forced solver, on the seeded problems of problems.py.

    python -m benchmarks.choice                 all the problems
    python -m benchmarks.choice --slice 0 4     every fourth, from the first

A fit's cost is the processor time of one thread. With --save FILE, each run adds its fits to that file, and reports on
all those in it.
"""

import argparse
import json
import math
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from sklearn.base import clone

from closs import _core
from closs._solvers.choice import RATES
from closs._system import threads

from .problems import COUNT, problem
from .races.harness import geometric_mean, print_header, print_row

MAX_SECONDS = 10  # for "auto"
REPEAT_SECONDS = 0.03  # a shorter fit runs three times, and the quickest counts


class Fit(NamedTuple):
    seed: int
    solver: str
    converged: bool
    seconds: float
    counts: list[float]  # of each kind of work

    @property
    def work(self) -> float:
        """The counted work, in seconds."""
        return sum(RATES[kind] * count for kind, count in zip(_core.WORK_KINDS, self.counts, strict=True)) / 1e9


@contextmanager
def counted_teams() -> Iterator[list[_core.Team]]:
    """Collects the teams that estimators make, and with them the counts of their work."""
    teams: list[_core.Team] = []
    with mock.patch.object(threads, "Team", lambda count: teams.append(_core.Team(count)) or teams[-1]):
        yield teams


def measure(estimator: Any, X: Any, y: Any, solver: str, limit: float | None, seed: int = 0) -> Fit:
    """One fit, in which max_time counts processor time too, so that a busy machine does not cut it short."""
    model = clone(estimator).set_params(solver=solver, max_time=limit, n_threads=1)
    with warnings.catch_warnings(action="ignore"), mock.patch("time.perf_counter", time.process_time):
        with counted_teams() as teams:
            started = time.process_time()
            model.fit(X, y)
        seconds = time.process_time() - started
    counts = sum(team.work.counts for team in teams).tolist()
    return Fit(seed, solver, model.report_.status == "converged", seconds, counts)


def race(seed: int) -> Iterator[Fit]:
    """A forced solver is stopped once it is behind the quickest so far."""
    _, X, y, estimator, solvers = problem(seed)
    limit = MAX_SECONDS
    for solver in ["auto", *solvers]:
        fit = measure(estimator, X, y, solver, limit, seed)
        if fit.seconds < REPEAT_SECONDS:
            fit = min(fit, *(measure(estimator, X, y, solver, limit, seed) for _ in range(2)), key=lambda f: f.seconds)
        limit = min(limit, 1.1 * fit.seconds) if fit.converged else limit
        yield fit


def ratio(fits: list[Fit], measure: str) -> float:
    """The cost of "auto", which is the first fit, over the least of any solver that converged."""
    costs = [getattr(fit, measure) for fit in fits if fit.converged]
    return getattr(fits[0], measure) / min(costs) if fits[0].converged else math.inf if costs else 1.0


def report(fits: list[Fit]) -> None:
    by_seed: dict[int, list[Fit]] = {}
    for fit in fits:
        by_seed.setdefault(fit.seed, []).append(fit)
    print_header("The worst ratios", ["seed", "problem", "auto (s)", "time ratio", "work ratio", "best"])
    for own in sorted(by_seed.values(), key=lambda own: -ratio(own, "seconds"))[:10]:
        best = min(own, key=lambda fit: (not fit.converged, fit.seconds)).solver
        print_row(
            own[0].seed, problem(own[0].seed).name, own[0].seconds, ratio(own, "seconds"), ratio(own, "work"), best
        )
    print_header(f'"auto" over the best solver, on {len(by_seed)} problems', ["", "geometric mean", "worst"])
    for measure in ("seconds", "work"):
        ratios = [ratio(own, measure) for own in by_seed.values()]
        print_row(measure, geometric_mean(ratios), max(ratios))
    print(
        f"\nUnfinished by every solver: {[seed for seed, own in by_seed.items() if not any(f.converged for f in own)]}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--slice", nargs=2, type=int, default=[0, 1], metavar=("FIRST", "STEP"))
    parser.add_argument("--seeds", nargs=2, type=int, default=[0, COUNT], metavar=("START", "STOP"))
    parser.add_argument("--save", type=Path)
    arguments = parser.parse_args()
    seeds = range(*arguments.seeds)[arguments.slice[0] :: arguments.slice[1]]
    list(race(seeds[0]))  # a process's first fits also load libraries
    fits = [fit for seed in seeds for fit in race(seed)]
    if arguments.save:
        earlier = json.loads(arguments.save.read_text()) if arguments.save.exists() else []
        fits = [Fit(*fit) for fit in earlier if fit[0] not in seeds] + fits
        arguments.save.write_text(json.dumps(fits))
    report(fits)


if __name__ == "__main__":
    main()
