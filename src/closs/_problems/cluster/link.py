"""The client's link to the workers that hold a fit's rows. Dask's own tasks carry every message."""

import contextlib
import math
import pkgutil
import time
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from distributed import Client, Future, KilledWorker
from distributed.comm import CommClosedError

from . import worker
from .partitions import Partitions
from .worker import WorkerLostError

FAN_IN = 8  # results added by one task of the tree
POLL_SECONDS = 0.5  # between looks at whether the workers are still there
PAUSED_SECONDS = 10  # for a paused worker to spill other data and resume; it cannot spill a fit's rows
EMPTY_SECONDS = 30  # for a cluster without workers to start one, unless the fit has a deadline; a restart takes a few


def check_installed(client: Client) -> None:
    """The scheduler unpickles every task, so it needs closs as much as the workers do."""
    for where, run in (("The Dask scheduler", client.run_on_scheduler), ("A Dask worker", client.run)):
        try:
            run(pkgutil.resolve_name, "closs.dask:__name__")
        except ImportError as error:
            raise ImportError(
                f"{where} cannot import closs.dask: {error}. Install closs, with its dask extra, on the scheduler and "
                "on every worker."
            ) from None
        except (OSError, CommClosedError):
            continue  # a worker has just left, and the fit can do without it


class Link:
    """Loads a fit's partitions on the workers, and calls functions where they lie."""

    def __init__(
        self, client: Client, partitions: Partitions, n_threads: int | None, deadline: float = math.inf
    ) -> None:
        """`deadline` is on the clock of time.perf_counter."""
        self.client, self.partitions, self.n_threads, self.deadline = client, partitions, n_threads, deadline
        self.fit = ""  # names the workers' state, afresh at each opening
        self.inputs: list[Future] = []
        self.stays: list[Future] = []  # a task on each holder that runs until the fit ends
        self.holders: list[str] = []  # addresses of the workers that hold rows

    def open(self) -> list[tuple[int, int]]:
        """Has each partition adopted by the worker where it lies, and returns their shapes. After a worker's loss,
        Dask recomputes what it held."""
        client = self.client
        self._forget()
        self.fit, self.holders = uuid.uuid4().hex, []
        self._compute_inputs()
        places = client.who_has(self.inputs)
        owners = [min(places.get(raw.key) or [""]) for raw in self.inputs]
        self.holders = sorted(set(owners))
        self._check_holders(client.nthreads())
        try:
            client.run(worker.open_share, self.fit, self.n_threads, workers=self.holders)
        except (OSError, CommClosedError) as error:
            raise WorkerLostError(str(error)) from error
        self.stays = [client.submit(worker.stay, self.fit, workers=[holder], pure=False) for holder in self.holders]
        shapes = self.results([
            client.submit(worker.load, self.fit, index, raw, workers=[owner], pure=False)
            for index, (raw, owner) in enumerate(zip(self.inputs, owners, strict=True))
        ])  # fmt: skip
        self.holders = sorted({owner for owner, shape in zip(owners, shapes, strict=True) if shape[0]})
        return shapes

    def close(self) -> None:
        self._forget()
        _release(self.inputs)
        self.inputs = []

    def _compute_inputs(self) -> None:
        """If a worker is lost meanwhile, Dask may pair a piece of X from one run of a shuffle with a piece of y from
        the next. So where the order may vary, the partitions are only accepted from one undisturbed run."""
        client, order_may_vary = self.client, self.partitions.order_may_vary
        if order_may_vary:
            _release(self.inputs)
            self.inputs, self.holders = [], list(client.nthreads())
        self.inputs = self.inputs or client.compute(self.partitions.tasks, optimize_graph=False)
        self.results([client.submit(bool, raw, pure=False) for raw in self.inputs])  # waits, and moves no rows
        self._check_holders(client.nthreads())

    def _forget(self) -> None:
        _release(self.stays)
        self.stays = []
        if self.fit and self.client.status == "running":
            with contextlib.suppress(OSError):  # a cluster that is gone holds nothing
                self.client.run(worker.close_share, self.fit, on_error="ignore")

    def _check_holders(self, present: Iterable[str]) -> None:
        if missing := set(self.holders) - set(present):
            raise WorkerLostError(f"Workers that held rows have left the cluster: {sorted(missing)}")

    def _check_cluster(self, last_able: float) -> float:
        """Raises if the cluster has been unable to go on for too long. Returns the last time that it was able."""
        statuses = self.client.run_on_scheduler(
            lambda dask_scheduler: {address: state.status.name for address, state in dask_scheduler.workers.items()}
        )
        self._check_holders(statuses)
        now, paused = time.perf_counter(), sorted(address for address in statuses if statuses[address] == "paused")
        if not statuses:
            if now > (last_able + EMPTY_SECONDS if self.deadline == math.inf else self.deadline):
                raise TimeoutError(
                    "The Dask cluster has no workers. Start some, or call client.wait_for_workers before the fit."
                )
        elif len(paused) == len(statuses) or set(paused) & set(self.holders):
            if now > min(last_able + PAUSED_SECONDS, self.deadline):
                raise MemoryError(
                    f"Dask has paused the workers {paused}, which are near their memory limit, so the fit cannot go "
                    "on. Its rows cannot be spilled: add workers, or raise their memory_limit."
                )
        else:
            return now
        return last_able

    def results(self, futures: list[Future], feeding: Iterable[Future] = ()) -> list[Any]:
        """A task tied to a lost or paused worker would wait for ever, hence the polling. The results are fetched in a
        thread, because a timeout of Dask's own would cancel a transfer that is only slow."""
        fetcher, last_able = ThreadPoolExecutor(1, "closs-fetch"), time.perf_counter()
        try:
            fetched = fetcher.submit(self.client.gather, futures)
            while not wait([fetched], POLL_SECONDS).done:
                last_able = self._check_cluster(last_able)
            return list(fetched.result())
        except KilledWorker as error:
            raise WorkerLostError(str(error)) from error
        finally:
            _release([*futures, *feeding])  # ends the fetch; and a traceback would keep them alive
            fetcher.shutdown(wait=False)

    def _ask(self, function: Callable[..., Any], *arguments: Any) -> list[Future]:
        message = _Message(function, (self.fit, *arguments))
        return [self.client.submit(_Message.deliver, message, workers=[holder], pure=False) for holder in self.holders]

    def by_partition(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """The results for the partitions that have rows, in order."""
        merged = {
            index: value for share in self.results(self._ask(function, *arguments)) for index, value in share.items()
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
        return worker.add(*self.results(level, feeding))


class _Message:
    """Opaque to Dask, which would otherwise search the arguments for keys and tasks."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments = function, arguments

    def deliver(self) -> Any:
        return self.function(*self.arguments)


def _release(futures: Iterable[Future]) -> None:
    for future in futures:
        future.release()
