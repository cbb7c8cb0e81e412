"""Many independent pieces of work, shared among Python threads. The core releases the GIL while it computes."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from .._core import Team
from .threads import thread_team

Item = TypeVar("Item")
Value = TypeVar("Value")


def side_by_side(
    function: Callable[[Item, Team], Value], items: Iterable[Item], team: Team, max_jobs: int | None = None
) -> list[Value]:
    """`function` of each item, in order. Each call gets a team of its own, with its share of `team`'s threads."""
    items = list(items)
    jobs = min(team.threads, len(items), max_jobs or team.threads)
    if jobs <= 1:
        return [function(item, team) for item in items]
    running: dict[int, Team] = {}

    def call(index: int) -> Value:
        own = running[index] = Team(team.threads // jobs)
        try:
            with thread_team(1):  # some BLAS libraries keep a limit for each thread that calls them
                return function(items[index], own)
        finally:
            del running[index]

    with ThreadPoolExecutor(jobs) as pool:
        try:
            return list(pool.map(call, range(len(items))))
        except BaseException:  # Ctrl-C reaches only this thread, and the pool would wait for the others
            pool.shutdown(wait=False, cancel_futures=True)
            for own in list(running.values()):
                own.stop_after(0)
            raise
