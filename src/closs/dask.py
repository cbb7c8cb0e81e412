"""Fit and predict on a Dask cluster. It needs the "dask" extra: ``pip install ".[dask]"``."""

import time
from typing import Any, TypeVar

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

try:
    import dask
    import dask.array as da
    from distributed import Client, get_client
except ImportError as error:
    raise ImportError('closs.dask needs Dask. Install the "dask" extra: pip install ".[dask]"') from error

from ._estimators.base import BaseMCL
from ._estimators.kernel import KernelMCL
from ._problems.cluster.link import Link
from ._problems.cluster.problem import Survey, surviving
from ._problems.problem import NonFiniteError
from ._system.threads import thread_team

__all__ = ["fit", "predict", "predict_proba"]

_Estimator = TypeVar("_Estimator", bound=BaseMCL)


def _row_blocks(data: Any, name: str) -> Any:
    """The collection, with each partition holding whole rows."""
    if not (dask.is_dask_collection(data) and hasattr(data, "to_delayed") and hasattr(data, "ndim")):
        raise ValueError(f"{name} must be a Dask array, DataFrame or Series, not {type(data).__name__}.")
    if name == "X" and data.ndim != 2:
        raise ValueError(f"X must have two dimensions, not {data.ndim}.")
    return data.rechunk({1: -1}) if isinstance(data, da.Array) and data.ndim == 2 and data.numblocks[1] > 1 else data


def _partitions(collections: dict[str, Any]) -> list[list[Any]]:
    pieces = {name: _row_blocks(data, name).to_delayed() for name, data in collections.items() if data is not None}
    lists = {name: list(found.flat if isinstance(found, np.ndarray) else found) for name, found in pieces.items()}
    if len({len(found) for found in lists.values()}) > 1:
        counts = ", ".join(f"{name} has {len(found)}" for name, found in lists.items())
        raise ValueError(f"The partitions do not line up: {counts}. Rechunk them alike.")
    return [list(group) for group in zip(*lists.values(), strict=True)]


def _check_estimator(estimator: Any) -> None:
    if not isinstance(estimator, BaseMCL):
        raise ValueError(f"closs.dask.fit takes a LinearMCL or a KernelMCL, not {type(estimator).__name__}.")
    estimator._check_parameters([(estimator.C, estimator.temperature)])
    if estimator.solver == "dual":
        raise ValueError("solver='dual' visits rows one at a time, and cannot run on a cluster. Use solver='auto'.")
    if isinstance(estimator, KernelMCL) and (estimator.n_components is None or estimator.kernel == "precomputed"):
        raise ValueError(
            "An exact or precomputed kernel cannot be fitted on a cluster. Set n_components, with a kernel function."
        )


def fit(
    estimator: _Estimator, X: Any, y: Any, *, sample_weight: Any = None, client: Client | None = None
) -> _Estimator:
    """Fit an estimator to rows that stay on the workers, and return it as an ordinary fitted estimator.

    Parameters
    ----------
    estimator : LinearMCL, or KernelMCL with `n_components`
        It is fitted in place. Its `n_threads` and `cache_size` apply to each worker.
    X : Dask array, with dense or sparse blocks, or Dask DataFrame
    y, sample_weight : Dask arrays or Series, partitioned as the rows of X are
    client : distributed.Client, optional
        By default, the current one.
    """
    started = time.perf_counter()
    _check_estimator(estimator)
    if y is None:
        raise ValueError("closs.dask.fit requires y to be passed, but the target y is None.")
    partitions = _partitions({"X": X, "y": y, "sample_weight": sample_weight})
    link, shared = Link(client or get_client(), partitions, estimator.n_threads), estimator._blank()
    if hasattr(X, "columns"):
        validate_data(shared, X._meta, skip_check_array=True)
    points = [(estimator.C, estimator.temperature)]
    try:
        with thread_team(estimator.n_threads) as team:
            if isinstance(shared, KernelMCL):
                problem, pool = surviving(lambda _: Survey(link, shared, team).kernel(shared))
                (fitted,) = shared._walk(shared, problem, points, started)  # from cold: the pool may be another
                fitted.support_ = pool[fitted.support_]
            else:
                (fitted,) = estimator._walk(
                    shared, surviving(lambda _: Survey(link, shared, team).linear()), points, started
                )
    except NonFiniteError as error:
        raise ValueError(str(error)) from None
    finally:
        link.close()
    return estimator._adopt(fitted)


def _predict_block(block: Any, model: Any, method: str, empty: Any) -> Any:
    if block.shape[0] == 0:
        return empty
    if model.n_threads is None:
        model = model._twin()
        model.n_threads = 1  # Dask already runs a block on each of its threads
    return getattr(model, method)(block)


def _lazily(model: Any, X: Any, method: str, empty: Any) -> da.Array:
    X = _row_blocks(X, "X")
    validate_data(
        model, X._meta if hasattr(X, "columns") else np.empty((0, X.shape[1])), skip_check_array=True, reset=False
    )
    blocks = [block for (block,) in _partitions({"X": X})]
    lengths = X.chunks[0] if isinstance(X, da.Array) else [np.nan] * len(blocks)
    once = dask.delayed(model._twin(), traverse=False)  # one copy in the graph, of the model as it is now
    results = [dask.delayed(_predict_block)(block, once, method, empty) for block in blocks]
    shapes = [(length, *empty.shape[1:]) for length in lengths]
    return da.concatenate(
        [da.from_delayed(result, shape, meta=empty) for result, shape in zip(results, shapes, strict=True)]
    )


def predict(model: Any, X: Any) -> da.Array:
    """The predicted classes, as a lazy Dask array with a block for each partition of X."""
    check_is_fitted(model)
    return _lazily(model, X, "predict", model.classes_[:0])


def predict_proba(model: Any, X: Any) -> da.Array:
    """The class probabilities, as a lazy Dask array with a block for each partition of X."""
    check_is_fitted(model)
    _ = model.predict_proba  # a model at temperature 0 says so now, and not on a worker
    return _lazily(model, X, "predict_proba", np.empty((0, len(model.classes_))))
