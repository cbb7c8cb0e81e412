"""From Dask collections to one task for each partition, in which X, y and the weights keep their rows in step."""

from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.utils import key_split

from .worker import RawPartition

_ADVICE = "Pass columns of one Dask DataFrame as they are, without .values, or arrays with the same chunks."


def whole_rows(data: Any, name: str) -> Any:
    """The collection, with each partition holding whole rows."""
    if not (dask.is_dask_collection(data) and hasattr(data, "to_delayed") and hasattr(data, "ndim")):
        raise ValueError(f"{name} must be a Dask array, DataFrame or Series, not {type(data).__name__}.")
    return data.rechunk(dict.fromkeys(range(1, data.ndim), -1)) if isinstance(data, da.Array) else data


def blocks_of(data: Any, *, optimise: bool) -> list[Delayed]:
    blocks = data.to_delayed(optimize_graph=optimise)
    return list(blocks.flat if isinstance(blocks, np.ndarray) else blocks)


def partition_tasks(X: Any, y: Any, sample_weight: Any) -> list[Delayed]:
    """Tasks that each return a RawPartition.

    Dask optimises a frame for the columns that it needs. Optimised apart, X and y can get different partitions, or a
    shuffle each. So they are optimised together, or not at all.
    """
    named = {"X": X, "y": y} | ({} if sample_weight is None else {"sample_weight": sample_weight})
    collections = [whole_rows(data, name) for name, data in named.items()]
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, not {X.ndim}.")
    blocks = [blocks_of(data, optimise=False) for data in collections]
    if len(set(map(len, blocks))) > 1:
        counts = ", ".join(f"{name} has {len(found)}" for name, found in zip(named, blocks, strict=True))
        raise ValueError(f"The partitions do not line up: {counts}. {_ADVICE}")
    keys = [set(found[0].dask) for found in blocks]
    if not any(isinstance(data, da.Array) for data in collections) and set.intersection(*keys):
        joint = X.map_partitions(
            RawPartition, *collections[1:], meta=(None, object), enforce_metadata=False, align_dataframes=False
        )
        return blocks_of(joint, optimise=True)
    # A shuffle on disk orders its rows by chance, and `.values` has already optimised its frame apart.
    if len({frozenset(key for key in found if "diskshuffle" in key_split(key)) for found in keys}) > 1:
        raise ValueError(
            f"{' and '.join(named)} come from separate shuffles, so their rows would not line up. Pass columns of the "
            "shuffled DataFrame as they are, without .values, or persist it first."
        )
    return [dask.delayed(RawPartition)(*pieces) for pieces in zip(*blocks, strict=True)]
