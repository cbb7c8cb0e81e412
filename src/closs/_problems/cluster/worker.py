"""What a worker holds during a fit: some partitions of the rows, and the core's state for them."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from dask.sizeof import sizeof
from distributed import get_worker, secede

from ..._core import Matrix, Rows, Team
from ..._inputs.matrices import as_matrix, explain_non_finite
from ..._inputs.statistics import centre, column_squares
from ..._inputs.targets import check_labels, check_weights, encode, weigh
from ..._kernels.blocks import entry_moments
from ..._solvers.sampled.samples import Chances, LocalSampler, Sample
from ..._system import memory
from ..._system.threads import serial_blas, thread_count
from ..._types import Floats, Indices
from ..kernel.features import Basis, nystrom_rows
from ..kernel.nystrom import pool_keys
from ..linear import local_rows
from ..problem import Settings
from .examples import Examples, Keys, row_keys

SHARES: dict[tuple[str, str], "Share"] = {}  # by fit and worker, since workers may be threads of one process


class WorkerLostError(RuntimeError):
    """A worker that held rows has left the cluster, or has come back without them."""


class RawPartition:
    """A partition as Dask computed it. Being one result, its parts are kept, lost and recomputed together."""

    def __init__(self, X: Any, y: Any, weights: Any = None, *, columns: list[Any] | None = None) -> None:
        """`columns` are those that a DataFrame claims. Dask does not check that each partition has them in order."""
        if columns is not None and len(X) and list(X.columns) != columns:
            if set(X.columns) != set(columns):
                raise ValueError(f"A partition of X has the columns {list(X.columns)}, and not {columns}.")
            X = X[columns]
        self.X, self.y, self.weights = X, y, weights

    def __sizeof__(self) -> int:
        """Dask places tasks, and sizes an adaptive cluster, by the bytes that results hold."""
        return sizeof(self.X) + sizeof(self.y) + sizeof(self.weights)


class Partition:
    """One partition. Its methods run in the order below."""

    def __init__(self, X: Any, y: Any, weights: Any, team: Team) -> None:
        self.X, self.y, self.team = as_matrix(X), check_labels(y, "closs.dask.fit"), team
        explain_non_finite(self.X)
        self.sample_weights = check_weights(weights, len(self.y))

    def class_totals(self) -> tuple[Any, Any, bool]:
        """Its classes, their sample weights, and whether it is sparse."""
        classes, codes = encode(self.y)
        return classes, np.bincount(codes, self.sample_weights), sp.issparse(self.X)

    def weigh(self, classes: Any, factors: Floats, held_out: tuple[int, Keys] | None = None) -> tuple[float, float]:
        """`held_out` is a seed, and for each active class the key below which its rows get no weight."""
        self.targets = weigh(classes, np.searchsorted(classes, self.y).astype(np.int32), self.sample_weights, factors)
        if held_out:
            kept = row_keys(self.X, held_out[0]) >= held_out[1][self.targets.labels]
            self.targets = replace(self.targets, weights=self.targets.weights * kept)
        return float(self.targets.weights.sum()), float(self.targets.counts().sum())

    def centre(self) -> Floats | None:
        return centre(Matrix(self.X), self.targets.weights, self.team) if self.targets.weights.any() else None

    def moments(self) -> tuple[float, float]:
        return entry_moments(self.X, self.targets.counts(), self.team) if self.targets.weights.any() else (0, 0)

    def smallest_keys(self, offset: int, seed: int, size: int) -> tuple[Floats, Indices]:
        keys, rows = pool_keys(self.targets.counts(), offset, seed, size)
        return keys, rows + offset

    def take(self, offset: int, rows: Indices) -> Any:
        return self.X[rows[(rows >= offset) & (rows < offset + len(self.y))] - offset]

    def linear_rows(self, settings: Settings, shift: Floats) -> Floats:
        self.rows = local_rows(self.X, self.targets.labels, self.targets.weights, settings, self.team, _usable(shift))
        return column_squares(self.rows.design, self.rows.weights)

    def draw(self, offset: int, by_class: Floats, seed: int) -> Sample:
        self.sampler = LocalSampler(self.rows)
        return self.sampler.draw(by_class, seed + offset)

    def survey(
        self, offset: int, coefficients: Floats, temperature: float, chances: Chances
    ) -> tuple[float, Floats, Sample]:
        return self.sampler.survey(coefficients, temperature, chances._replace(seed=chances.seed + offset))

    def set_multipliers(self, offset: int, by_offset: dict[int, Floats]) -> None:
        self.sampler.set_multipliers(by_offset[offset])

    def kernel_rows(self, settings: Settings, basis: Basis, cap: float) -> None:
        self.rows = nystrom_rows(self.X, self.targets.labels, self.targets.weights, settings, self.team, basis, cap)


@dataclass(frozen=True)
class Description:
    """The attributes of a partition's `Rows` that the client needs."""

    shape: tuple[int, int]
    order: Literal["C", "F"]
    count: int
    total_weight: float
    class_weights: Floats
    row_entries: float
    allows_single: bool
    block_term_cost: float


class Share:
    """A worker's partitions of one fit."""

    def __init__(self, threads: int) -> None:
        self.team = Team(threads)
        self.partitions: dict[int, Partition] = {}
        self.closed = threading.Event()


def _share(fit: str) -> Share:
    address = get_worker().address
    if (fit, address) not in SHARES:
        raise WorkerLostError(f"The worker at {address} has restarted, and no longer holds its rows.")
    return SHARES[fit, address]


def open_share(fit: str, n_threads: int | None, dask_worker: Any) -> None:
    SHARES[fit, dask_worker.address] = Share(
        thread_count(n_threads) if n_threads else min(dask_worker.state.nthreads, thread_count(None, inherit=False))
    )


def close_share(fit: str, dask_worker: Any) -> None:
    if share := SHARES.pop((fit, dask_worker.address), None):
        share.closed.set()


def stay(fit: str) -> None:
    """Runs until the fit ends, without taking one of the worker's threads. An adaptive cluster never retires a worker
    with such a task. It would otherwise find the worker idle between two calls."""
    if share := SHARES.get((fit, get_worker().address)):
        secede()
        share.closed.wait()


def load(fit: str, index: int, raw: RawPartition) -> tuple[int, int]:
    """Adopts a partition, and returns its shape."""
    X, y, weights = raw.X, raw.y, raw.weights
    for name, other in (("y", y), ("sample_weight", weights)):
        indexed = hasattr(X, "iloc") and hasattr(other, "iloc")
        if other is not None and (len(other) != X.shape[0] or (indexed and not X.index.equals(other.index))):
            raise ValueError(
                f"The partitions of X and {name} do not line up: partition {index} has {X.shape[0]} rows of X and "
                f"{len(other)} of {name}{', or their indexes differ' if indexed else ''}. Rechunk them alike."
            )
    if X.shape[0]:
        share = _share(fit)
        share.partitions[index] = Partition(X, y, weights, share.team)
    return X.shape


def each(fit: str, method: str, offsets: dict[int, int] | None, *arguments: Any) -> dict[int, Any]:
    """A method's result for each partition. Given `offsets`, its first argument is the partition's first row."""
    with serial_blas:
        return {
            index: getattr(partition, method)(*([offsets[index]] if offsets else []), *arguments)
            for index, partition in _share(fit).partitions.items()
        }


def on_examples(
    function: Callable[[Examples], Any], raw: RawPartition, offset: int, seed: int, classes: Any, factors: Floats
) -> Any:
    """`function` of the partition's rows that have weight. It needs no `Share`, so Dask may run it anywhere."""
    partition = Partition(raw.X, raw.y, raw.weights, Team(1))
    partition.weigh(classes, factors)
    X, targets, rows = partition.X, partition.targets, np.arange(len(partition.y))
    part = Examples(X, row_keys(X, seed), targets.labels, targets.sample_weights, offset + rows, np.zeros(len(rows)))
    return function(part if targets.weights.all() else part.take(np.flatnonzero(targets.weights)))


def sample_of(size: int, select: Callable[[Examples], Examples] | None, *parts: Examples) -> Examples:
    joined = parts[0] if len(parts) == 1 else Examples.joined(parts)
    return (select(joined) if select else joined).merged(size)


def open_kernel_rows(fit: str, settings: Settings, basis: Basis, cache_size: float | None) -> dict[int, Any]:
    """The worker's cap on kernel values is shared among its partitions by their rows."""
    partitions, limit = _share(fit).partitions.values(), get_worker().memory_manager.memory_limit
    cap = min(memory.kernel_cap(cache_size), limit / 3 if limit else np.inf)
    basis = replace(basis, vectors=as_matrix(basis.vectors), mean=_usable(basis.mean))
    total = sum(len(partition.y) for partition in partitions)
    with serial_blas:
        for partition in partitions:
            partition.kernel_rows(settings, basis, cap * len(partition.y) / total)
    return {}


def describe_rows(fit: str) -> dict[int, Description]:
    return {
        index: Description(*(getattr(partition.rows, field.name) for field in fields(Description)))
        for index, partition in _share(fit).partitions.items()
    }


def _usable(value: Any) -> Any:
    """Arrays come out of a message read-only, and at any address."""
    return np.require(value, requirements=["A", "W"]) if isinstance(value, np.ndarray) else value


def add(*results: Any) -> Any:
    """The sum of numbers, arrays, or tuples of them."""
    if isinstance(results[0], tuple):
        return tuple(add(*parts) for parts in zip(*results, strict=True))
    return None if results[0] is None else _usable(functools.reduce(np.add, results))


def total(fit: str, method: str, *arguments: Any) -> Any:
    """A method of `Rows`, summed over this worker's partitions."""
    parts: list[Rows] = [partition.rows for _, partition in sorted(_share(fit).partitions.items())]
    with serial_blas:
        return functools.reduce(add, (getattr(rows, method)(*map(_usable, arguments)) for rows in parts))
