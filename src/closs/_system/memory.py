"""How much memory a fit may take, so that it can choose a method that fits or refuse before allocating."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

import psutil

from .threads import THREAD_ADDRESSES, address_room, thread_count

ALWAYS_AVAILABLE = 32e6  # smaller requests are not worth asking the system about
FEWER_CLASSES = "That grows with the number of classes; check that y holds classes and not identifiers."

_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For each version of cgroups, by the controller that /proc names (none in version 2): the file that holds the limit,
# and the entries of memory.stat that the kernel cannot reclaim. The rest is mostly cached files.
_CGROUP_FILES = {
    "": ("memory.max", ("anon", "shmem")),
    "memory": ("memory.limit_in_bytes", ("total_rss", "total_shmem")),
}


def _cgroup_room(total: float) -> Iterator[float]:
    """Bytes left under the limit of this process's control group, and of each group above it."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []:
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        limit_file, held = _CGROUP_FILES[controller]
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            folder = _CGROUP_ROOT / controller / group
            with contextlib.suppress(OSError, ValueError):  # a group that a container hides, or a limit of "max"
                limit = int((folder / limit_file).read_text())
                if limit >= total:  # as version 1 writes "no limit"; memory.stat is slow to read
                    continue
                usage = dict(entry.split() for entry in (folder / "memory.stat").read_text().splitlines())
                yield limit - sum(int(usage.get(name, 0)) for name in held)


def _rlimit_room() -> float:
    """Bytes left under `ulimit -v` and `ulimit -d`, less what as many threads as a fit may have will map."""
    room = address_room()
    return room - min(THREAD_ADDRESSES * thread_count(-1), room / 2)


def free_memory() -> float:
    """Bytes that this process can still allocate, under its control groups and its resource limits."""
    machine = psutil.virtual_memory()
    return max(min([machine.available, *_cgroup_room(machine.total), _rlimit_room()]), 0)


class TooLargeError(MemoryError, ValueError):
    """Both a lack of memory and a fault of the parameters, so that either handler catches it."""


class Budget:
    """The free memory, read at most once, when a request first needs it.

    A problem keeps one budget for all its solves, and asks it about its whole need. Its own arrays and other programs
    then cannot change its choice of method between two points of a path.
    """

    @functools.cached_property
    def free(self) -> float:
        return free_memory()

    def fits(self, needed: float) -> bool:
        return needed <= ALWAYS_AVAILABLE or needed <= self.free

    def require(self, needed: float, what: str, advice: str) -> None:
        if not self.fits(needed):
            raise TooLargeError(
                f"{what} needs {needed / 1e9:,.2f} GB of memory, but only {self.free / 1e9:,.2f} GB is free. {advice}"
            )

    def kernel_cap(self, cache_size: float | None) -> float:
        """Bytes for kernel values, from megabytes or None. The default does not follow the free memory, so that fits
        repeat. Only a lack of memory lowers the cap, to leave room for the solver and for the caller."""
        return min(psutil.virtual_memory().total / 3 if cache_size is None else cache_size * 2**20, 0.8 * self.free)


def kernel_cap(cache_size: float | None) -> float:
    return Budget().kernel_cap(cache_size)


def fits(needed: float) -> bool:
    return Budget().fits(needed)


def require(needed: float, what: str, advice: str) -> None:
    """For an allocation that is made once, and at once."""
    Budget().require(needed, what, advice)
