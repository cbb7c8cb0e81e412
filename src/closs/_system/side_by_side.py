"""Many independent pieces of work, shared among Python threads. The core releases the GIL while it computes."""

from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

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

    with threaded_map(jobs, running.values()) as map_jobs:
        return list(map_jobs(call, range(len(items))))


@contextmanager
def threaded_map(jobs: int, teams: Collection[Team]) -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` that makes so many calls at once. An exception stops the `teams` that those calls work on."""
    with ThreadPoolExecutor(jobs) as pool:
        try:
            yield map if jobs == 1 else pool.map
        except BaseException:  # Ctrl-C reaches only this thread, and the pool would wait for the others
            pool.shutdown(wait=False, cancel_futures=True)
            for team in list(teams):
                team.stop_after(0)
            raise
