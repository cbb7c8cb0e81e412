"""Keeps BLAS to one thread while the core's threads call it, since two pools would compete for the cores."""

import ctypes
import functools
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from threadpoolctl import LibController, ThreadpoolController

from .. import _core


class _Control(NamedTuple):
    """The functions that read and set a library's number of threads."""

    get: Callable[[], int]
    set: Any  # takes the number; a C function if the limit is for one thread


class _Libraries(NamedTuple):
    process_wide: list[_Control]  # BLAS with one limit for all threads
    per_thread: list[_Control]  # BLAS with a limit for each thread that calls it
    openmp: list[Callable[[], int]]  # for each OpenMP runtime, what reads its limit


def _is_per_thread(library: LibController) -> bool:
    if library.internal_api == "openblas" and library.threading_layer == "openmp":
        return hasattr(library.dynlib, "omp_set_num_threads")  # Windows does not find it through OpenBLAS
    return library.internal_api == "mkl"


def _process_wide_control(library: LibController) -> _Control:
    if library.internal_api != "openblas":
        return _Control(library.get_num_threads, library.set_num_threads)
    # From 3.8, threadpoolctl lets only the thread that limited OpenBLAS lift the limit, but any fit may end last.
    getter = next(name for name in library.check_symbols if hasattr(library.dynlib, name))
    return _Control(library.dynlib[getter], library.dynlib[getter.replace("_get_", "_set_")])


def _per_thread_control(library: LibController) -> _Control:
    """Whether threadpoolctl sets one thread's limit or all depends on its version, so this calls the library."""
    if library.internal_api == "openblas":
        return _Control(library.dynlib["omp_get_max_threads"], library.dynlib["omp_set_num_threads"])
    exchange = library.dynlib["MKL_Set_Num_Threads_Local"]

    def own_limit() -> int:
        """0 if the thread follows MKL's global limit, as it must again after a fit. Only the setter tells."""
        limit: int = exchange(0)
        exchange(limit)
        return limit

    return _Control(own_limit, exchange)


@functools.cache
def _libraries() -> _Libraries:
    loaded = ThreadpoolController()
    runtimes = loaded.select(user_api="openmp").lib_controllers
    found = _Libraries([], [], [runtime.dynlib.omp_get_max_threads for runtime in runtimes])
    for library in loaded.select(user_api="blas").lib_controllers:
        if _is_per_thread(library):
            found.per_thread.append(control := _per_thread_control(library))
            _core.limit_workers(ctypes.cast(control.set, ctypes.c_void_p).value or 0)
        else:
            found.process_wide.append(_process_wide_control(library))
    return found


class _Limit:
    """Holds some libraries at one thread, from the first `acquire` to the last `release`."""

    def __init__(self) -> None:
        self.users = 0
        self.previous: list[tuple[_Control, int]] = []

    def acquire(self, controls: list[_Control]) -> None:
        if self.users == 0:
            self.previous = [(control, count) for control in controls if (count := control.get()) != 1]
            for control, _ in self.previous:
                control.set(1)
        self.users += 1

    def release(self) -> None:
        self.users -= 1
        if self.users == 0:
            self.restore()

    def restore(self) -> None:
        while self.previous:
            control, count = self.previous.pop()
            control.set(count)


class _ThreadLimit(_Limit, threading.local):
    hidden: list[int] = []  # OpenMP's limits before ours, which share a setting with a BLAS built on OpenMP


class _SerialBlas:
    """A context manager for any number of threads at once, which may be nested.

    Every Python thread that calls BLAS for a fit must enter it, since some libraries keep a limit for each thread.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.process, self.thread = _Limit(), _ThreadLimit()

    def __enter__(self) -> None:
        with self.lock:  # so that only one thread searches for the libraries
            libraries = _libraries()
        if libraries.per_thread:
            self.thread.hidden = self.openmp_limits()
        self.thread.acquire(libraries.per_thread)
        with self.lock:
            self.process.acquire(libraries.process_wide)

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.process.release()
        self.thread.release()

    def openmp_limits(self) -> list[int]:
        """The limits that the user, through threadpoolctl or the environment, has put on this thread's OpenMP."""
        if self.thread.previous:
            return self.thread.hidden
        with self.lock:
            return [read() for read in _libraries().openmp]

    def forget_other_threads(self) -> None:
        """A forked child has only the thread that forked."""
        self.lock = threading.RLock()
        self.process.users = self.thread.users
        if self.process.users == 0:
            self.process.restore()


# OpenBLAS maps a buffer at its first call, and hangs or ends the process if the data have used up the address space by
# then. NumPy and SciPy may each have their own OpenBLAS, so both are called now.
np.linalg.cholesky(np.eye(2))
scipy.linalg.lapack.dpotrf(np.eye(2))

serial_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas.forget_other_threads)
