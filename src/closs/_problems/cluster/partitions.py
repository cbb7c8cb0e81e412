"""From Dask collections to one task for each partition, in which X, y and the weights keep their rows in step."""

import functools
import itertools
import uuid
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from distributed import Client

from .lineage import Lineage
from .worker import RawPartition

ADVICE = (
    "Pass columns of one Dask DataFrame as they are, or arrays with the same chunks. If you need .values or "
    ".persist(), persist the whole DataFrame first, and take X and y from the result."
)


@dataclass(frozen=True)
class Partitions:
    """Tasks that each return a RawPartition."""

    tasks: list[Delayed]
    order_may_vary: bool = False  # whether the rows can come in another order if Dask has to compute them again


def whole_rows(data: Any, name: str) -> Any:
    """The collection, with each partition holding whole rows."""
    if not (dask.is_dask_collection(data) and hasattr(data, "to_delayed") and hasattr(data, "ndim")):
        raise ValueError(f"{name} must be a Dask array, DataFrame or Series, not {type(data).__name__}.")
    return data.rechunk(dict.fromkeys(range(1, data.ndim), -1)) if isinstance(data, da.Array) else data


def blocks_of(data: Any) -> list[Delayed]:
    """The collection's partitions, from its graph as it stands."""
    blocks = data.to_delayed(optimize_graph=False)
    if isinstance(blocks, np.ndarray):
        return list(blocks.flat)
    return [block for block in blocks if block.key in block.dask]  # persisted columns may claim more than they have


def pair_partitions(client: Client, X: Any, y: Any, sample_weight: Any) -> Partitions:
    """Pairs the inputs' partitions by position, or raises if their rows cannot be shown to be in the same order.

    The graph that is checked is the graph that runs. It is not optimised, because the optimiser may give X and y a
    copy each of a step that they share. Only columns of a DataFrame that no step reorders are optimised, together, so
    that a file's other columns are not read.
    """
    given = {"X": X, "y": y} | ({} if sample_weight is None else {"sample_weight": sample_weight})
    inputs = {name: whole_rows(data, name) for name, data in given.items()}
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, not {X.ndim}.")
    blocks = [blocks_of(data) for data in inputs.values()]
    if len(set(map(len, blocks))) > 1:
        counts = ", ".join(f"{name} has {len(found)}" for name, found in zip(inputs, blocks, strict=True))
        raise ValueError(f"The partitions do not line up: {counts}. {ADVICE}")
    graph = {key: task for found in blocks for key, task in found[0].dask.items()}
    for (name, data), found in zip(inputs.items(), blocks, strict=True):
        if isinstance(graph[found[0].key], np.ndarray) and np.isnan(data.shape[0]):
            raise ValueError(f"{name} was persisted off the cluster, so the order of its rows is not known. {ADVICE}")
    keys = [[block.key for block in found] for found in blocks]
    lineage = Lineage(client, graph, keys)
    _check_order(lineage, inputs)

    joined = functools.partial(RawPartition, columns=list(X.columns) if hasattr(X, "columns") else None)
    moves_rows = any(step.moves_rows for step in lineage.lazy.values())
    if lineage.shared and not moves_rows and not any(isinstance(data, da.Array) for data in inputs.values()):
        joint = X.map_partitions(
            joined,
            *list(inputs.values())[1:],
            meta=(None, object),
            enforce_metadata=False,
            align_dataframes=False,
        )
        return Partitions(joint.to_delayed())
    prefix = f"closs-partition-{uuid.uuid4().hex}"
    paired = {(prefix, index): (joined, *parts) for index, parts in enumerate(zip(*keys, strict=True))}
    graph |= paired
    return Partitions([Delayed(key, graph) for key in paired], moves_rows)


def _check_order(lineage: Lineage, inputs: dict[str, Any]) -> None:
    # An array's graph may hold steps that the optimiser copied. A lazy DataFrame's holds only those that the user
    # wrote, so its own summaries, such as the means that centre X, do not reorder its rows.
    functions, suspects = {}, {}
    for index, (name, data) in enumerate(inputs.items()):
        steps = lineage.private_steps(index, ignore_broadcasts=not isinstance(data, da.Array))
        functions[name] = {function for step in steps for function in step.functions}
        suspects[name] = {function for step in steps if step.may_be_copy for function in step.functions}
        if any(step.moves_rows for step in steps):
            raise ValueError(
                f"The rows of {' and '.join(inputs)} may not line up: {name} has a run of its own of a step that "
                f"combines a DataFrame's partitions, such as a shuffle, sort, join or groupby. {ADVICE}"
            )
    for first, second in itertools.combinations(functions, 2):
        if repeated := functions[first] & functions[second] & (suspects[first] | suspects[second]):
            raise ValueError(
                f"The rows of {first} and {second} may not line up: each has a run of its own of the function "
                f"{min(repeated)}, which might order them differently each time. {ADVICE}"
            )
