"""Time and memory at large n: in one process, with kernels, and on a local Dask cluster."""

import itertools
import math
import os
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from closs import KernelMCL, LinearMCL

from ..datasets import covertype, generate, load
from .harness import print_header, print_row, timed

CLASSES = 5


def traced(call: Callable[[], Any]) -> tuple[float, float, Any]:
    """Seconds, peak bytes allocated through Python and NumPy, and the result."""
    tracemalloc.start()
    try:
        seconds, result = timed(call, 1)
        return seconds, tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


def cluster_fit(X: Any, y: Any, partitions: int = 8) -> tuple[float, float]:
    """Seconds and the client's peak bytes for a fit by two one-thread workers that already hold the rows."""
    import dask
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    import closs.dask

    def spread(values: Any, path: Path) -> Any:
        np.save(path, values)
        edges = np.linspace(0, len(values), partitions + 1).astype(int)
        read = dask.delayed(lambda start, stop: np.array(np.load(path, mmap_mode="r")[start:stop]))
        pieces = itertools.pairwise(edges)
        return da.concatenate(
            [da.from_delayed(read(a, b), (b - a, *values.shape[1:]), values.dtype) for a, b in pieces]
        )

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        mock.patch.dict(os.environ),  # a LocalCluster leaves OMP_NUM_THREADS=1 behind, which later fits would obey
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(**options) as cluster,
        Client(cluster),
    ):
        rows, labels = dask.persist(spread(X, Path(folder, "X.npy")), spread(y, Path(folder, "y.npy")))
        wait([rows, labels])
        peak = traced(lambda: closs.dask.fit(LinearMCL(), rows, labels))[1]  # tracing is slow, so it is not timed
        started = time.perf_counter()
        closs.dask.fit(LinearMCL(), rows, labels)
        return time.perf_counter() - started, peak


def rows() -> None:
    columns = ["rows", "fit (s)", "rounds", "doubles a row and class", "two workers (s)", "client's peak (MB)"]
    print_header(f"LinearMCL on n x 100 float32, {CLASSES} classes", columns)
    for n in (500_000, 5_000_000):
        X, y = generate(n, 100, CLASSES, dtype=np.float32)
        seconds, model = timed(lambda X=X, y=y: LinearMCL().fit(X, y), 3, math.inf)
        peak = traced(lambda X=X, y=y: LinearMCL().fit(X, y))[1]
        cluster_seconds, client_peak = cluster_fit(X, y)
        print_row(f"{n:,}", seconds, model.n_iter_, peak / (8 * n * CLASSES), cluster_seconds, client_peak / 1e6)


READ_SETS = {"generated": lambda: generate(4_000_000, 80, CLASSES, dtype=np.float32), "covertype": covertype}
READ_FITS = {
    "logistic": LinearMCL(margin=0),
    "T = 0.1": LinearMCL(temperature=0.1),
    "T = 0": LinearMCL(temperature=0),
    "lasso": LinearMCL(0.01, margin=0, l1_ratio=1),
}


def read_seconds(X: Any) -> float:
    """One threaded product of X with a vector."""
    return timed(lambda: X @ np.ones(X.shape[1], X.dtype))[0]


def reads(names: list[str]) -> None:
    print_header("LinearMCL, in reads of X", ["set", "fit", "seconds", "iterations", "reads"])
    for name in names:
        X, y = READ_SETS[name]()
        read = read_seconds(X)
        for title, model in READ_FITS.items():
            seconds, _ = timed(lambda X=X, y=y, model=model: model.fit(X, y), 3, math.inf)
            print_row(name, title, seconds, model.n_iter_, round(seconds / read))


KERNEL_FITS = {
    "fashion-cold": (lambda: load("fashion")[:2], KernelMCL(10, temperature=0.1, cache_size=2000)),
    "fashion-warm": (lambda: load("fashion")[:2], KernelMCL(10, cache_size=8000)),
    "landmarks": (lambda: generate(10**6, 20, 3), KernelMCL(n_components=2000, cache_size=4000)),
}


def kernels(names: list[str]) -> None:
    print_header(
        "KernelMCL at large n", ["problem", "cap (MB)", "peak beyond the data (MB)", "fit (s)", "gap", "support"]
    )
    for name in names:
        make, model = KERNEL_FITS[name]
        X, y = make()
        seconds, peak, _ = traced(lambda X=X, y=y, model=model: model.fit(X, y))
        print_row(name, model.cache_size, round(peak / 2**20), seconds, model.report_.gap, len(model.support_))
