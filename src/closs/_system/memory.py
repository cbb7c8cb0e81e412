"""How much memory a fit may take, so that it can choose a method that fits or refuse before allocating."""

import contextlib
import os
import re
import sys
from pathlib import Path

ALWAYS_AVAILABLE = 32e6  # smaller requests are not worth asking the system about
FEWER_CLASSES = "That grows with the number of classes; check that y holds classes and not identifiers."
_FALLBACK = 4e9  # where the system does not say


def _field(path: str, name: str) -> float:
    """The number after `name` in a file of the kernel's, in bytes."""
    found = re.search(rf"^{name}\s*(\d+)( kB)?", Path(path).read_text(), re.MULTILINE)
    if not found:
        raise OSError(f"no {name} in {path}")
    return float(found[1]) * (1024 if found[2] else 1)


def _physical() -> float:
    with contextlib.suppress(OSError):
        return _field("/proc/meminfo", "MemAvailable:")
    if sys.platform != "win32":
        with contextlib.suppress(OSError, ValueError):
            return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2
    return _FALLBACK


def free_memory() -> float:
    """Bytes that this process can still allocate, under its cgroup and its resource limits."""
    limits = [_physical()]
    for folder, limit, used in [("", "memory.max", "anon"), ("memory/", "memory.limit_in_bytes", "total_rss")]:
        with contextlib.suppress(OSError):
            root = f"/sys/fs/cgroup/{folder}"
            limits.append(_field(root + limit, "") - _field(root + "memory.stat", used))
    for limit, used in [("Max address space", "VmSize:"), ("Max data size", "VmData:")]:
        with contextlib.suppress(OSError):
            limits.append(_field("/proc/self/limits", limit) - _field("/proc/self/status", used))
    return max(min(limits), 0)


def kernel_cap(cache_size: float | None) -> float:
    """Bytes for kernel values, from megabytes or None."""
    free = free_memory()
    return free / 3 if cache_size is None else min(cache_size * 2**20, 0.8 * free)


def fits(needed: float) -> bool:
    return needed <= ALWAYS_AVAILABLE or needed <= free_memory()


class TooLargeError(MemoryError, ValueError):
    """Both a lack of memory and a fault of the parameters, so that either handler catches it."""


def require(needed: float, what: str, advice: str) -> None:
    if not fits(needed):
        raise TooLargeError(
            f"{what} needs {needed / 1e9:,.2f} GB of memory, but only {free_memory() / 1e9:,.2f} GB is free. {advice}"
        )
