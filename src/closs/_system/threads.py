"""How many threads to use, and the team that runs the core's work on them."""

import functools
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager

import joblib
import numpy as np

from .._core import Team
from .blas import serial_blas

_usable_cores = functools.cache(joblib.cpu_count)  # respects affinity and cgroups


def thread_count(n_threads: int | None, *, inherit: bool = True) -> int:
    """`n_threads`; for -1 the usable cores; for None those within OpenMP's limits, unless `inherit` is false.

    closs does not run on OpenMP, but scikit-learn does, so that is where joblib, threadpoolctl and users put limits.
    """
    if n_threads is not None and n_threads > 0:
        return n_threads
    if n_threads is not None or not inherit:
        return _usable_cores()
    limits = [_usable_cores(), *serial_blas.openmp_limits()]
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:  # OpenMP read it once, but it may have been set since
        limits.append(int(asked))
    return min(limits)


@contextmanager
def thread_team(n_threads: int | None) -> Iterator[Team]:
    """The core's threads, with BLAS serial inside them. Underflow is harmless, whatever `np.seterr` was told."""
    with serial_blas, np.errstate(under="ignore"):
        yield Team(thread_count(n_threads))


@contextmanager
def time_limit(team: Team, seconds: float | None) -> Iterator[None]:
    """Work that the core does on `team` raises TimeoutError once `seconds` have passed, leaving its output unusable."""
    team.stop_after(math.inf if seconds is None else seconds)
    try:
        yield
    finally:
        team.stop_after(math.inf)
