"""Timing, objectives computed outside every solver, and tables."""

import math
import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp

TOLERANCES = [10 ** (-k / 2) for k in range(-2, 25)]  # 10 down to 1e-12, in half decades
REPEATS, REPEAT_SECONDS = 7, 2.0  # the best of up to this many runs, within about this time
SETTLE_SECONDS = 0.15  # for the threads of the last contestant to stop spinning


def timed(call: Callable[[], Any], repeats: int = REPEATS, seconds: float = REPEAT_SECONDS) -> tuple[float, Any]:
    """The shortest time of some calls, and the last result."""
    times: list[float] = []
    time.sleep(SETTLE_SECONDS if repeats > 1 else 0)
    while len(times) < repeats and sum(times) < seconds:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            started = time.perf_counter()
            result = call()
            times.append(time.perf_counter() - started)
    return min(times), result


def timed_within(limit: float, call: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """`timed` in a child process, for solvers that cannot be interrupted. The result is None if time ran out."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(timed(call, repeats)))
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(limit) else (limit, None)
    finally:
        child.kill()
        child.join()


def objective(X: Any, y: Any, coef: Any, intercept: Any, C: float, temperature: float, margin: float) -> float:
    """The linear C-loss problem's objective, in NumPy."""
    scores = X @ coef.T + intercept
    own = np.arange(len(y)), y
    violations = scores - scores[own][:, None] + margin
    violations[own] = 0
    losses = temperature * logsumexp(violations / temperature, axis=1) if temperature else violations.max(axis=1)
    return float(0.5 * (coef**2).sum() + C * losses.sum())


@dataclass
class Entry:
    """A contestant's time to the accuracy asked for; only a lower bound if it never got there."""

    name: str
    seconds: float
    reached: bool = True
    tol: float = TOLERANCES[-1]  # the last one tried


def loosest(
    name: str,
    fit: Callable[[float], Any],
    accurate: Callable[[Any], bool],
    give_up: float,
    timer: Callable[..., tuple[float, Any]] = timed,
    first: float = TOLERANCES[0],
    repeats: int = REPEATS,
) -> Entry:
    """Times `fit` at the loosest tolerance that is accurate. It stops looking once a run takes `give_up` seconds."""
    for tol in (tol for tol in TOLERANCES if tol <= first):
        seconds, result = timer(lambda tol=tol: fit(tol), 1)
        if result is not None and accurate(result):
            if seconds < REPEAT_SECONDS and repeats > 1:
                seconds = min(seconds, timer(lambda tol=tol: fit(tol), repeats)[0])
            return Entry(f"{name}, tol {tol:.0e}", seconds, tol=tol)
        if seconds >= give_up:
            return Entry(f"{name}, unfinished", seconds, reached=False, tol=tol)
    return Entry(f"{name}, never accurate", math.inf, reached=False)


def geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))


def print_header(title: str, columns: Sequence[str]) -> None:
    print(f"\n### {title}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|", flush=True)


def print_row(*cells: Any) -> None:
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def print_race(title: str, results: Iterable[tuple[str, float, Entry]]) -> None:
    """A row for each set, as its result arrives, and the ratios' geometric mean."""
    print_header(title, ["set", "closs (s)", "peer (s)", "ratio", "peer"])
    ratios = []
    for name, seconds, peer in results:
        ratios.append(peer.seconds / seconds)
        bound = "" if peer.reached else "> "
        print_row(name, seconds, f"{bound}{peer.seconds:.3g}", f"{bound}{ratios[-1]:.1f}", peer.name)
    if len(ratios) > 1:
        print_row("geometric mean", "", "", f"{geometric_mean(ratios):.1f}", "")
