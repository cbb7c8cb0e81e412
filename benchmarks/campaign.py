"""A seeded search for false certificates, crashes and undocumented exceptions.

    python -m benchmarks.campaign                      # 20,000 problems
    python -m benchmarks.campaign --count 500 --family kernel nystrom --ordinary
    python -m benchmarks.campaign --replay 1234        # one problem, step by step, in this process

A problem depends only on its number. Each returned model's objective is recomputed from its public attributes in long
double, and its lower bound is compared with the objective that another solver reaches. The exit status is 1 if any
problem shows a fault.
"""

import argparse
import faulthandler
import itertools
import multiprocessing
import os
import queue
import sys
import time
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from closs import KernelMCL, LinearMCL

from .draws import FAMILIES, Draw, draw, kind_of
from .long_double import Evaluation, evaluate

STATUSES = ("converged", "stalled", "max_iter", "refused")  # "refused" is a documented error
FAULTS = ("false certificate", "wrong scores", "exception", "crash")
HANG_SECONDS = 300  # a thousand times the usual fit, so that a busy machine is not mistaken for a hang
RIVAL_ITERATIONS = 60  # nearly all Newton fits need fewer, and an unfinished model is still an upper bound
RIVAL_ROWS = 150  # larger problems would double the campaign's time
REPORT_SLACK = 0.01  # of tol: a reported objective or gap may be this far from the recomputed one
SCORE_ACCURACY = 1e-8  # of a score's absolute terms plus the loss's own scale; far above rounding


@dataclass(frozen=True)
class Outcome:
    number: int
    verdict: str  # one of STATUSES or FAULTS
    detail: str
    seconds: float


def fit(problem: Draw, **changes: object) -> LinearMCL | KernelMCL:
    model = problem.estimator().set_params(**changes)
    if problem.earlier:
        final = {name: model.get_params()[name] for name in problem.earlier}
        model.set_params(warm_start=True, **problem.earlier).fit(problem.stored(), problem.y, problem.sample_weight)
        model.set_params(**final)
    return model.fit(problem.stored(), problem.y, problem.sample_weight)


def rival_objective(problem: Draw, model: LinearMCL | KernelMCL) -> float:
    """An upper bound on the optimum, from another solver's model of the same problem."""
    if len(problem.y) > RIVAL_ROWS:
        return np.inf
    second_choice = "newton-cg" if problem.family == "lasso" else "dual"
    solver = second_choice if model.report_.solver == "newton-cholesky" else "newton-cholesky"
    rival = problem.estimator().set_params(solver=solver, tol=model.tol / 10, max_iter=RIVAL_ITERATIONS, verbose=0)
    if problem.family == "kernel" and rival.kernel == "linear":  # the same problem, free of the kernel's rounding
        shared = rival.get_params().keys() & LinearMCL().get_params().keys()
        rival = LinearMCL(**{name: getattr(rival, name) for name in shared})
    try:
        rival.fit(problem.stored(), problem.y, problem.sample_weight)
    except ValueError as error:
        if is_documented(error):
            return np.inf
        raise
    if problem.family == "nystrom" and not np.isin(rival.support_, model.support_).all():
        return np.inf  # other landmarks pose another problem
    value = evaluate(rival, problem.X, problem.y, problem.weights())
    return value.objective + value.rounding


def is_documented(error: ValueError) -> bool:
    return isinstance(error, MemoryError) or "too large" in str(error) or "overflows" in str(error)


def certificate_fault(model: LinearMCL | KernelMCL, value: Evaluation, upper_bound: float) -> str | None:
    """What is untrue in the model's report, given its true objective and an upper bound on the optimum."""
    report, objective = model.report_, value.objective
    bound = report.objective * (1 - report.gap)
    slack = REPORT_SLACK * model.tol * objective + value.rounding
    if not (np.isfinite(objective) and np.isfinite(report.objective) and report.gap >= 0):
        return f"objective {report.objective}, gap {report.gap}, recomputed objective {objective}"
    if report.status == "converged" and (report.gap > model.tol or objective - bound > model.tol * objective + slack):
        return f"converged at {report.objective:.10g} with gap {report.gap:.2g}, but the model has {objective:.10g}"
    if report.gap >= 1:  # claims nothing
        return None
    if abs(objective - report.objective) > report.gap * objective + slack:
        return f"{report.status} at {report.objective:.10g} with gap {report.gap:.2g}; the model has {objective:.10g}"
    if bound > upper_bound + slack:
        return f"{report.status} with lower bound {bound:.10g}, but another solver's model has {upper_bound:.10g}"
    return None


def judge(problem: Draw, verbose: int = 0) -> tuple[str, str]:
    """The verdict on a problem, and its evidence. Undocumented exceptions and warnings are raised."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", UserWarning)
        try:
            model = fit(problem, verbose=verbose)
        except ValueError as error:
            if problem.ordinary or not is_documented(error):
                raise
            return "refused", str(error)
        value = evaluate(model, problem.X, problem.y, problem.weights())
        if fault := certificate_fault(model, value, rival_objective(problem, model)):
            return "false certificate", f"{model.report_.solver}: {fault}"
        error = np.abs(model.margin_vectors(problem.stored()) - value.scores).max(axis=1)
    if not (error <= SCORE_ACCURACY * (value.score_sizes + model.margin + model.temperature)).all():
        return "wrong scores", f"margin_vectors is out by up to {error.max():.3g}"
    report = model.report_
    return report.status, f"{report.solver}, gap {report.gap:.2g}, {report.n_iter} iterations"


def run(number: int) -> Outcome:
    """Runs in a worker, which a hang or a fatal signal ends with a traceback."""
    faulthandler.enable()
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
    started = time.process_time()
    try:
        verdict, detail = judge(draw(number))
    except Exception as error:
        verdict, detail = "exception", f"{type(error).__name__}: {error}"
    faulthandler.cancel_dump_traceback_later()
    return Outcome(number, verdict, detail, time.process_time() - started)


class Worker:
    """A process that takes one problem at a time, so that its death is charged to the right one."""

    def __init__(self) -> None:
        self.pool = self._start()

    @staticmethod
    def _start() -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def run(self, number: int) -> Outcome:
        try:
            return self.pool.submit(run, number).result()
        except BrokenProcessPool:
            self.pool = self._start()
            return Outcome(number, "crash", "the process died or hung; its traceback is on stderr", 0.0)


def outcomes(numbers: list[int], jobs: int) -> Iterator[Outcome]:
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for _ in range(jobs):
        idle.put(Worker())

    def run_on_idle_worker(number: int) -> Outcome:
        worker = idle.get()
        try:
            return worker.run(number)
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(jobs) as threads:
        yield from threads.map(run_on_idle_worker, numbers)
    while not idle.empty():
        idle.get().pool.shutdown()


def select(count: int, first: int = 0, families: Collection[str] = FAMILIES, only_ordinary: bool = False) -> list[int]:
    """The first `count` numbers from `first` whose problems pass the filters."""

    def wanted(number: int) -> bool:
        family, ordinary = kind_of(number)
        return family in families and (ordinary or not only_ordinary)

    return list(itertools.islice(filter(wanted, itertools.count(first)), count))


def summarise(results: list[Outcome]) -> None:
    columns = (*STATUSES, *FAULTS)
    print(f"\n| problems | count | {' | '.join(columns)} | converged, % | CPU s |\n|---|{'--:|' * (len(columns) + 3)}")
    for ordinary, family in itertools.product((True, False), FAMILIES):
        if group := [result for result in results if kind_of(result.number) == (family, ordinary)]:
            counts = Counter(result.verdict for result in group)
            print(
                f"| {'ordinary' if ordinary else 'hard'} {family} | {len(group)} | "
                f"{' | '.join(str(counts[column]) for column in columns)} | "
                f"{100 * counts['converged'] / len(group):.2f} | {sum(result.seconds for result in group):.0f} |"
            )
    slowest = sorted(results, key=lambda result: -result.seconds)[:5]
    print("\nSlowest:", ", ".join(f"{result.number} ({result.seconds:.1f} s)" for result in slowest))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=20_000, help="problems to run, after the filters")
    parser.add_argument("--first", type=int, default=0, help="the number to start from")
    parser.add_argument("--family", nargs="+", choices=FAMILIES, default=FAMILIES, help="kernel means exact")
    parser.add_argument("--ordinary", action="store_true", help="standardised columns, C in [1e-3, 1e4], solver='auto'")
    parser.add_argument("--unconverged", action="store_true", help="list the hard problems that did not converge too")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="worker processes")
    parser.add_argument("--replay", type=int, metavar="NUMBER")
    options = parser.parse_args()
    if options.replay is not None:
        faulthandler.enable()
        problem = draw(options.replay)
        print(problem)
        verdict, detail = judge(problem, verbose=2)
        print(f"{verdict}: {detail}")
        return verdict in FAULTS
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the workers, which already fill the cores
    results = []
    for result in outcomes(select(options.count, options.first, options.family, options.ordinary), options.jobs):
        results.append(result)
        listed = options.unconverged or kind_of(result.number)[1]
        if result.verdict in FAULTS or (listed and result.verdict != "converged"):
            print(f"{result.number}: {result.verdict}: {result.detail}\n    {draw(result.number)}", flush=True)
    summarise(results)
    return any(result.verdict in FAULTS for result in results)


if __name__ == "__main__":
    sys.exit(main())
