"""How many threads to use, and the team that runs the core's work on them."""

import functools
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import joblib
import numpy as np
import psutil

from .._core import MAX_THREADS, Team
from .blas import serial_blas

if sys.platform == "linux":
    import resource

# Address space that a thread maps when it first works, and barely touches: 8 MB of stack, a 64 MB arena of glibc's
# malloc, and a buffer of OpenBLAS, which hangs or ends the process if it cannot have one. That takes 32 MB in SciPy's
# wheels, but 128 MB as conda-forge builds it.
THREAD_ADDRESSES = 200 * 2**20


@functools.cache
def _cpu_count(affinity: int) -> int:
    """joblib respects affinity and a container's quota, but reads files to do so. The argument is the cache's key."""
    return int(joblib.cpu_count())


def _usable_cores() -> int:
    return _cpu_count(len(os.sched_getaffinity(0)) if sys.platform == "linux" else 0)


_first_usable_cores = functools.cache(_usable_cores)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_cpu_count.cache_clear)
    os.register_at_fork(after_in_child=_first_usable_cores.cache_clear)


def address_room() -> float:
    """Bytes left under `ulimit -v` and `ulimit -d`, or infinity. Only Linux enforces both."""
    room = math.inf
    if sys.platform == "linux":
        for kind, used in [(resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")]:
            limit, _ = resource.getrlimit(kind)
            if limit != resource.RLIM_INFINITY:
                room = min(room, limit - getattr(psutil.Process().memory_info(), used))
    return room


def _wanted_threads(n_threads: int | None, usable_cores: Callable[[], int], inherit: bool) -> int:
    """closs does not run on OpenMP, but scikit-learn does, so joblib, threadpoolctl and users put limits there."""
    if n_threads is not None and n_threads > 0:
        return min(int(n_threads), MAX_THREADS)
    limits = [MAX_THREADS, usable_cores()]
    if n_threads is None and inherit:
        limits += serial_blas.openmp_limits()
        asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        if asked.isdecimal() and int(asked) > 0:  # OpenMP read it once, but it may have been set since
            limits.append(int(asked))
    return min(limits)


def thread_count(n_threads: int | None, *, inherit: bool = True) -> int:
    """`n_threads`; for -1 the usable cores; for None those within OpenMP's limits, unless `inherit` is false.

    The count never exceeds MAX_THREADS. Under a limit on address space, it exceeds neither the usable cores nor what
    half of the room left can hold. No result depends on it.
    """
    count = _wanted_threads(n_threads, _usable_cores, inherit)
    if count > 1 and (room := address_room()) < math.inf:
        return min(count, _usable_cores(), max(int(room / 2 / THREAD_ADDRESSES), 1))
    return count


def quick_team(n_threads: int | None) -> Team:
    """A team for the prediction of a few rows, which calls no BLAS and so needs little address space.

    Limiting BLAS and asking the system for its limits would be much of that time, so it counts the cores only once.
    """
    return Team(_wanted_threads(n_threads, _first_usable_cores, inherit=True))


@contextmanager
def thread_team(n_threads: int | None) -> Iterator[Team]:
    """The core's threads, with BLAS serial inside them. Underflow is harmless, whatever `np.seterr` was told."""
    with serial_blas, np.errstate(under="ignore"):
        yield Team(thread_count(n_threads))
