"""The client's link to the workers that hold a fit's rows. Dask's own tasks carry every message."""

import contextlib
import uuid
from collections.abc import Callable, Iterable
from typing import Any

from distributed import Client, Future, KilledWorker
from distributed.comm import CommClosedError

from . import worker

FAN_IN = 8  # results added by one task of the tree
POLL_SECONDS = 0.5  # between looks at whether the workers are still there


class WorkerLostError(RuntimeError):
    """A worker that held rows has left the cluster."""


class Link:
    def __init__(self, client: Client, partitions: list[list[Any]], n_threads: int | None) -> None:
        """`partitions` holds, for each, the delayed X, y and perhaps sample weights."""
        self.client, self.partitions, self.n_threads = client, partitions, n_threads
        self.fit = ""
        self.inputs: list[list[Future]] = []
        self.holders: list[str] = []

    def open(self) -> list[tuple[int, int]]:
        """Has each partition adopted by the worker where it lies, and returns their shapes. After a worker's loss,
        Dask recomputes what it held."""
        client, width = self.client, len(self.partitions[0])
        self._forget()
        self.fit, self.holders = uuid.uuid4().hex, []
        if not self.inputs:
            flat = client.compute([piece for pieces in self.partitions for piece in pieces])
            self.inputs = [flat[first : first + width] for first in range(0, len(flat), width)]
        client.gather([client.submit(type, piece, pure=False) for pieces in self.inputs for piece in pieces])
        places = client.who_has([pieces[0] for pieces in self.inputs])
        owners = [min(places.get(pieces[0].key) or [""]) for pieces in self.inputs]
        self.holders = sorted(set(owners))
        self._check_holders()
        try:
            client.run(worker.open_share, self.fit, self.n_threads, workers=self.holders)
        except (OSError, CommClosedError) as error:
            raise WorkerLostError(str(error)) from error
        shapes = self._results([
            client.submit(worker.load, self.fit, index, *pieces, workers=[owner], pure=False)
            for index, (pieces, owner) in enumerate(zip(self.inputs, owners, strict=True))
        ])  # fmt: skip
        self.holders = sorted({owner for owner, shape in zip(owners, shapes, strict=True) if shape[0]})
        return shapes

    def close(self) -> None:
        self._forget()
        for pieces in self.inputs:
            _release(pieces)
        self.inputs = []

    def _forget(self) -> None:
        if self.fit and self.client.status == "running":
            with contextlib.suppress(OSError):  # a cluster that is gone holds nothing
                self.client.run(worker.close_share, self.fit, on_error="ignore")

    def _check_holders(self) -> None:
        missing = set(self.holders) - set(self.client.nthreads())
        if missing:
            raise WorkerLostError(f"Workers that held rows have left the cluster: {sorted(missing)}")

    def _results(self, futures: list[Future], feeding: Iterable[Future] = ()) -> list[Any]:
        """A task tied to a lost worker would wait for ever, hence the polling."""

        def result(future: Future) -> Any:
            while True:
                try:
                    return future.result(POLL_SECONDS)
                except TimeoutError:
                    self._check_holders()
                except KilledWorker as error:
                    raise WorkerLostError(str(error)) from error

        try:
            return [result(future) for future in futures]
        finally:
            _release([*futures, *feeding])  # a traceback would keep them alive

    def _ask(self, function: Callable[..., Any], *arguments: Any) -> list[Future]:
        message = _Message(function, (self.fit, *arguments))
        return [self.client.submit(_Message.deliver, message, workers=[holder], pure=False) for holder in self.holders]

    def by_partition(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """The results for the partitions that have rows, in order."""
        merged = {
            index: value for share in self._results(self._ask(function, *arguments)) for index, value in share.items()
        }
        return [merged[index] for index in sorted(merged)]

    def total(self, method: str, *arguments: Any) -> Any:
        """A sum over all rows: within each worker, then up a tree, whose last few branches the client adds."""
        level, feeding = self._ask(worker.total, method, *arguments), []
        while len(level) > FAN_IN:
            feeding += level
            level = [
                self.client.submit(worker.add, *level[i : i + FAN_IN], pure=False) for i in range(0, len(level), FAN_IN)
            ]
        return worker.add(*self._results(level, feeding))


class _Message:
    """Opaque to Dask, which would otherwise search the arguments for keys and tasks."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments = function, arguments

    def deliver(self) -> Any:
        return self.function(*self.arguments)


def _release(futures: Iterable[Future]) -> None:
    for future in futures:
        future.release()
