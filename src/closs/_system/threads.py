"""How many threads to use, and keeping BLAS from adding its own."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController

from .. import _core

_usable_cores = functools.cache(joblib.cpu_count)  # respects affinity and cgroups


def thread_count(n_threads: int | None, *, inherit: bool = True) -> int:
    """Unless `inherit`, the limits that a parent process set for OpenMP are passed over."""
    if n_threads is not None or not inherit:
        return n_threads or _usable_cores()
    limits = [_usable_cores(), _core.default_threads()]
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdigit():  # OpenMP read it once, but it may have been set since
        limits.append(int(asked))
    return min(limit for limit in limits if limit > 0)


@functools.cache
def _blas_pools() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _SerialBlas:
    """The limit is process-wide, so the first of any concurrent fits sets it and the last restores it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.users = 0

    def __enter__(self) -> None:
        with self.lock:
            if self.users == 0:
                self.limit = _blas_pools().limit(limits=1)
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if self.users == 0:
                self.limit.restore_original_limits()


serial_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas.reset)  # the lock's holder does not exist in the child


@contextmanager
def thread_team(n_threads: int | None) -> Iterator[_core.Team]:
    """The core's threads. BLAS runs serially inside them, since two pools would spin against each other."""
    with serial_blas:
        yield _core.Team(thread_count(n_threads))
