"""What a second thread gains, on idle cores and beside a busy program; and how much of a fit is serial."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np

from closs import KernelMCL, LinearMCL, _core

from ...datasets import load
from ..harness import geometric_mean, print_header, print_row

# Dense, sparse, embedding and kernel fits: the data set, the estimator and its parameters.
FITS = {
    "letter": ("letter", LinearMCL, {"temperature": 0}),
    "connect4": ("connect4", LinearMCL, {}),
    "usps": ("usps", LinearMCL, {}),
    "news20": ("news20", LinearMCL, {}),
    "clinc150": ("clinc150", LinearMCL, {"temperature": 0}),
    "clinc150_minilm": ("clinc150_minilm", LinearMCL, {}),
    "usps-kernel": ("usps", KernelMCL, {"C": 10}),
    "letter-kernel": ("letter", KernelMCL, {"C": 10, "temperature": 0}),
}
LARGE_FITS = {
    "fashion": ("fashion", LinearMCL, {}),
    "fashion-kernel": ("fashion_20k", KernelMCL, {"C": 10}),
    "fashion-cold-kernel": ("fashion_20k", KernelMCL, {"C": 10, "temperature": 0.1}),
}
ROUNDS, ROUND_SECONDS = 7, 1.5  # one thread and two take turns, up to this often within about this time
MANY_THREADS = 32


def _fitter(name: str) -> Callable[[int], float]:
    """A function from a number of threads to the seconds that a fit takes."""
    data, estimator, parameters = (FITS | LARGE_FITS)[name]
    X, y, *_ = load(data)

    def seconds(threads: int) -> float:
        started = time.perf_counter()
        estimator(n_threads=threads, **parameters).fit(X, y)
        return time.perf_counter() - started

    return seconds


@contextlib.contextmanager
def _busy_program() -> Iterator[None]:
    """Another process that keeps one core busy until this one lets go of it."""
    code = f"import os\nprint(flush=True)\nwhile os.getppid() == {os.getpid()}: sum(range(10**5))"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        try:
            yield
        finally:
            program.kill()


def speedup(names: list[str], *, busy: bool) -> None:
    """Medians, because the best time beside a busy program is the luck of the scheduler. Meant for two cores."""
    print_header("Beside a busy program" if busy else "Idle cores", ["fit", "1 thread (s)", "2 threads (s)", "ratio"])
    ratios = []
    for name in names:
        seconds, rounds = _fitter(name), []
        with _busy_program() if busy else contextlib.nullcontext():
            while len(rounds) < ROUNDS and np.sum(rounds) < ROUND_SECONDS:
                rounds.append((seconds(1), seconds(2)))
        one, two = np.median(rounds, axis=0)
        ratios.append(one / two)
        print_row(name, one, two, f"{ratios[-1]:.2f}")
    print_row("geometric mean, least", "", "", f"{geometric_mean(ratios):.2f}, {min(ratios):.2f}")


def _profile(seconds: Callable[[int], float], threads: int) -> tuple[float, np.ndarray, float]:
    """One core's seconds for a fit cut for `threads`; those in jobs, by log2 of their tasks; the projected seconds."""
    total: list[float] = []
    by_tasks, projected = _core.profile_jobs(lambda: total.append(seconds(threads)))
    return total[0], np.array(by_tasks), total[0] - sum(by_tasks) + projected


def shares(names: list[str]) -> None:
    """The projection takes tasks to be as quick on many cores as on one, and so ignores the limits of memory."""
    columns = ["fit", "1 thread (s)", "serial", "in jobs of 2 to 31 tasks", "of 32 or more"]
    print_header("Serial share", [*columns, f"projected gain, {MANY_THREADS} threads"])
    for name in names:
        seconds = _fitter(name)
        total, by_tasks, _ = _profile(seconds, 2)
        serial = 1 - by_tasks[1:].sum() / total
        _, by_tasks, projected = _profile(seconds, MANY_THREADS)
        few, many = (1 - serial) * np.array([by_tasks[1:5].sum(), by_tasks[5:].sum()]) / (by_tasks[1:].sum() or 1)
        print_row(name, total, f"{serial:.0%}", f"{few:.0%}", f"{many:.0%}", f"{total / projected:.1f}")
