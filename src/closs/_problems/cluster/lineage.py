"""Reads a Dask task graph, to tell whether X, y and the weights must have their rows in the same order.

A Dask array has a fixed row order, but a DataFrame does not. After a sort, a join, a groupby or a shuffle, the order
can depend on which worker finished first, and on how the optimiser split the input. Such a step is harmless if it runs
once, for all the inputs. It is unsafe if it runs for one input alone, which is what `.values` and `.persist()` lead to
when they are called on X and on y. The step is recognised by its shape, whatever method it uses: it is a task of
DataFrame code that reads several partitions of one collection.
"""

import io
import re
import sys
import time
import types
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
from dask.core import get_dependencies
from distributed import Client, Future

# A graph holds these packages' functions for its own purposes. Any other function was passed by the user.
LIBRARIES = {"dask", "distributed", "fsspec", "numpy", "pandas", "pyarrow", "scipy", "toolz", *sys.stdlib_module_names}
JOINS_IN_ORDER = re.compile(r"repartition[a-z-]*-[0-9a-f]{32}")  # the one such step that is known to keep the order
POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Step:
    """What matters here of one task."""

    needs: frozenset[Hashable]
    persisted: bool
    # Whether the optimiser may have given each input a copy of it. For arrays it does so by fusing a step with the
    # slicing of its result. Other steps may share a function, such as one that reads the files of both X and y.
    may_be_copy: bool
    moves_rows: bool  # whether it combines partitions of a DataFrame
    functions: frozenset[str]  # the user's functions that it calls, which may be random


class Lineage:
    """The tasks that make each input. Those behind a persisted result come from the scheduler, which remembers them."""

    def __init__(self, client: Client, graph: Mapping[Any, Any], outputs: list[list[Hashable]]) -> None:
        futures = [task for task in graph.values() if isinstance(task, Future)]
        while True:  # `persist` returns before the scheduler has read its graph
            pending = {future.key for future in futures if future.status == "pending"}
            self.history: dict[Hashable, Step] = client.run_on_scheduler(_history, set(graph))
            if pending <= self.history.keys():
                break
            time.sleep(POLL_SECONDS)
        self.persisted = {key for key, step in self.history.items() if step.persisted}
        self.lazy = _steps(
            (key, graph[key], get_dependencies(graph, key), False) for key in graph.keys() - self.persisted
        )
        self.outputs = outputs
        self._readers = Counter((_name(key), needed) for key, step in self.lazy.items() for needed in step.needs)
        # A task runs once for all the inputs if they all need it from now on, or if its result has been kept. One that
        # was run for a persisted input, and then forgotten, would be run again for another.
        self.shared = set.intersection(*(_reachable(keys, self._lazy_needs) for keys in outputs))
        common = set.intersection(*(set(map(_name, _reachable(keys, self._all_needs))) for keys in outputs))
        self.shared |= {key for key in self.persisted if _name(key) in common}

    def private_steps(self, index: int, *, ignore_broadcasts: bool) -> list[Step]:
        """The steps of one input that do not run once for all the inputs.

        A broadcast is a result that several partitions read beside their own rows, such as the columns' means.
        """

        def lazy_needs(key: Hashable) -> frozenset[Hashable]:
            needs = self._lazy_needs(key)
            own = frozenset(needed for needed in needs if self._readers[_name(key), needed] == 1)
            return (own if own and ignore_broadcasts else needs) - self.shared

        kept = self.shared & self.persisted
        to_run = _reachable(set(self.outputs[index]) - self.shared, lazy_needs)
        past = _reachable(to_run & self.persisted, lambda key: self.history[key].needs - kept)
        return [self.lazy[key] for key in to_run & self.lazy.keys()] + [self.history[key] for key in past]

    def _lazy_needs(self, key: Hashable) -> frozenset[Hashable]:
        return self.lazy[key].needs if key in self.lazy else frozenset()

    def _all_needs(self, key: Hashable) -> frozenset[Hashable]:
        return self.history[key].needs if key in self.history else self._lazy_needs(key)


def _history(keys: set[Hashable], dask_scheduler: Any) -> dict[Hashable, Step]:
    """Runs on the scheduler. Returns the steps that led to those of `keys` that are persisted."""
    tasks = dask_scheduler.tasks

    def needs(key: Hashable) -> frozenset[Hashable]:
        return frozenset(task.key for task in tasks[key].dependencies)

    history = _reachable((key for key in keys & tasks.keys() if tasks[key].who_wants), needs)
    return _steps((key, tasks[key].run_spec, needs(key), bool(tasks[key].who_wants)) for key in history)


def _reachable(keys: Iterable[Hashable], needs: Callable[[Hashable], frozenset[Hashable]]) -> set[Hashable]:
    found = set(keys)
    pending = list(found)
    while pending:
        new = needs(pending.pop()) - found
        found |= new
        pending += new
    return found


def _name(key: Hashable) -> Hashable:
    """The key of a partition is its collection's name, followed by its position."""
    return key[0] if isinstance(key, tuple) else key


def _steps(tasks: Iterable[tuple[Hashable, Any, Any, bool]]) -> dict[Hashable, Step]:
    """Each task is given as its key, its definition, the keys that it reads, and whether it is persisted."""
    steps: dict[Hashable, Step] = {}
    codes: dict[Any, _Code] = {}  # one task is examined for all those of its collection that look alike
    for key, task, needs, persisted in tasks:
        name, combines = _name(key), len(set(map(_name, needs))) < len(needs)
        kind = (name, type(task), len(needs), len(key) if isinstance(key, tuple) else 0)
        code = codes[kind] = codes.get(kind) or _Code(task)
        moves_rows = code.handles_frames and combines and not JOINS_IN_ORDER.fullmatch(str(name))
        may_be_copy = code.handles_frames or "getitem" in str(name)
        steps[key] = Step(frozenset(needs), persisted, may_be_copy, moves_rows, code.functions)
    return steps


class _Code(cloudpickle.Pickler):
    """The code that a task refers to. Pickling visits all of it, however Dask has nested or fused the task."""

    def __init__(self, task: Any) -> None:
        super().__init__(io.BytesIO())
        self.handles_frames = False
        self.functions: frozenset[str] = frozenset()
        self.dump(task)

    def persistent_id(self, item: Any) -> str | None:
        """Called for each object. The contents of the object are skipped if this returns a string."""
        is_code = isinstance(item, type | types.FunctionType)
        module = str((item if is_code else type(item)).__module__)
        package = module.partition(".")[0]
        self.handles_frames |= package == "pandas" or module.startswith("dask.dataframe")
        if isinstance(item, types.FunctionType):
            is_pandas_method = package == "pandas" and "." in item.__qualname__  # such as DataFrame.sample
            if package not in LIBRARIES or is_pandas_method:
                self.functions |= {f"{item.__qualname__} ({item.__code__.co_filename}:{item.__code__.co_firstlineno})"}
        elif type(item).__name__ == "methodcaller":  # Dask's or the standard library's; Dask calls most methods so
            self.functions |= {repr(item)} if "sample" in repr(item) else set()
        elif package not in LIBRARIES and callable(item) and isinstance(type(item).__call__, types.FunctionType):
            self.functions |= {type(item).__qualname__}
        return "skipped" if is_code or package == "pandas" or isinstance(item, np.ndarray) else None
