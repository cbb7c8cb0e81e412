"""Fit and predict on a Dask cluster. It needs the "dask" extra: ``pip install ".[dask]"``."""

import copy
import math
import numbers
import time
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted, validate_data

try:
    import dask
    import dask.array as da
    import pandas as pd
    from distributed import Client, get_client
except ImportError as error:
    raise ImportError('closs.dask needs Dask. Install the "dask" extra: pip install ".[dask]"') from error

from ._core import Team
from ._estimators.base import BaseMCL
from ._estimators.classifier import Attributes, Columns, MarginClassifier
from ._estimators.kernel import KernelMCL
from ._estimators.linear_cv import LinearMCLCV
from ._estimators.local_kernel_cv import LocalKernelMCLCV
from ._estimators.plain import PlainMCL
from ._inputs.targets import weigh
from ._paths.kernel import KernelPath, KernelSettings
from ._paths.linear import LinearPath
from ._paths.path import Path, PathSettings
from ._problems.cluster.link import Link, check_installed
from ._problems.cluster.partitions import pair_partitions, whole_rows
from ._problems.cluster.problem import ClusterData, surviving
from ._problems.problem import NonFiniteError
from ._search.cluster import ClusterCellTuning, ClusterLinearTuning, cell_sample, plain_sample, worker_threads
from ._search.tuning import Tuning
from ._system.progress import Bar
from ._system.threads import thread_team
from ._types import Indices

__all__ = ["fit", "predict", "predict_proba"]

_Estimator = TypeVar("_Estimator", bound=BaseMCL)


def _check_estimator(estimator: Any) -> None:
    if isinstance(estimator, LinearMCLCV | LocalKernelMCLCV):
        estimator._check_parameters()
        if not isinstance(estimator.cv, numbers.Integral | None):
            raise ValueError("On a cluster, folds are drawn from a sample of the rows, so cv must be None or a number.")
    elif isinstance(estimator, PlainMCL):
        estimator._check_points([(estimator.C, estimator.temperature)])
    else:
        raise ValueError(
            "closs.dask.fit takes a LinearMCL, a LinearMCLCV, a LocalKernelMCLCV, or a KernelMCL with n_components. "
            f"Got a {type(estimator).__name__}."
        )
    if estimator.solver == "dual" and not isinstance(estimator, LocalKernelMCLCV):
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
    estimator : LinearMCL, LinearMCLCV, LocalKernelMCLCV, or KernelMCL with `n_components`
        It is fitted in place. Its `n_threads` and `cache_size` apply to each worker. A CV estimator searches on the
        client, on a sample of the rows.
    X : Dask array, with dense or sparse blocks, or Dask DataFrame
    y, sample_weight : Dask arrays or Series, partitioned as the rows of X are
        Inputs whose rows cannot be shown to be in the same order, such as those of two runs of a shuffle, are refused.
    client : distributed.Client, optional
        By default, the current one.
    """
    started = time.perf_counter()
    _check_estimator(estimator)
    if y is None:
        raise ValueError("closs.dask.fit requires y to be passed, but the target y is None.")
    client = client or get_client()
    check_installed(client)
    partitions, deadline = pair_partitions(client, X, y, sample_weight), estimator._stopping_rule(started).deadline
    link, columns = Link(client, partitions, estimator.n_threads, deadline), Columns()
    if hasattr(X, "columns"):
        validate_data(columns, X._meta, skip_check_array=True)
    try:
        with thread_team(estimator.n_threads) as team:
            fit_kind = _fit_plain if isinstance(estimator, PlainMCL) else _fit_tuned
            attributes = fit_kind(estimator, link, dict(vars(columns)), started, team)
    except NonFiniteError as error:
        raise ValueError(str(error)) from None
    finally:
        link.close()
    return estimator._publish(attributes)


def _fit_plain(estimator: Any, link: Link, columns: Attributes, started: float, team: Team) -> Attributes:
    settings = estimator._settings()
    data, path, pool = surviving(
        lambda _: _open_path(settings, ClusterData(link, estimator.class_weight, team), link.deadline)
    )
    attributes = columns | {"n_features_in_": data.features}
    # A kernel fit starts cold, since its pool may be another.
    start = estimator._warm_start(path, attributes) if pool is None else None
    (fitted,) = estimator._walk(path, [(estimator.C, estimator.temperature)], start, started)
    attributes |= estimator._attributes(fitted, fitted.model()) | {"_multipliers": None}
    if pool is not None:
        attributes["support_"] = pool[attributes["support_"]]
    estimator._warn_if_constant(fitted, data.class_weights, stacklevel=3)
    return attributes


def _fit_tuned(estimator: Any, link: Link, columns: Attributes, started: float, team: Team) -> Attributes:
    settings, data = estimator._settings(), surviving(lambda _: ClusterData(link, estimator.class_weight, team))
    is_hurried = False  # whether the client fits a sample, for want of time to send all rows to their cells
    if not isinstance(estimator, LocalKernelMCLCV):
        sample, on_client = plain_sample(data, settings.seed)
    elif data.count > estimator._rows_in_time(worker_threads(data), math.inf):
        sample, is_whole = plain_sample(data, settings.seed, int(estimator._rows_in_time(team.threads)))
        on_client, is_hurried = True, not is_whole
    else:
        sample, plans, examples = cell_sample(data, estimator._sizes(), settings.seed, team)
        on_client = not plans

    def adapted(tuning: Tuning, bar: Bar) -> Tuning:
        if on_client:
            return estimator._adapted(tuning, bar)
        if isinstance(estimator, LocalKernelMCLCV):
            fields: Attributes = vars(estimator._adapted(tuning, bar)) | {"examples": examples}
            return ClusterCellTuning(**fields, data=data, plans=plans)
        return ClusterLinearTuning(**vars(tuning), data=data, sample=sample)

    codes = np.flatnonzero(data.active).astype(np.int32)[sample.labels]
    targets = replace(weigh(data.classes, codes, sample.counts, data.class_factors), is_sample=is_hurried)
    columns = columns | {"n_features_in_": data.features}
    attributes: Attributes = estimator._tune(
        sample.X, data.classes[codes], targets, columns, None, settings, started, adapted
    )
    if on_client and "support_" in attributes:
        attributes["support_"] = sample.rows[attributes["support_"]]
    return attributes


def _open_path(settings: PathSettings, data: ClusterData, deadline: float) -> tuple[ClusterData, Path, Indices | None]:
    """The data, a path on it, and for a kernel the rows that its landmarks are drawn from."""
    own = settings.for_problem(int(data.active.sum()), data.weight_unit)
    if not isinstance(settings, KernelSettings):
        return data, LinearPath(data.linear(own), data.classes, data.active), None
    assert settings.n_components is not None
    spec = settings.spec(data.features, *(data.entry_moments() if settings.needs_moments else ()))
    problem, pool = data.nystrom(own, spec, settings.n_components, settings.cache_size, deadline)
    return data, KernelPath(problem, data.classes, data.active), pool


def _use_one_thread(model: Any) -> None:
    """Dask already runs a block on each of its threads."""
    if isinstance(model, Pipeline):
        _use_one_thread(model[-1])
    elif hasattr(model, "best_estimator_"):
        _use_one_thread(model.best_estimator_)
    elif isinstance(model, MarginClassifier) and model.n_threads is None:
        model.n_threads = 1


def _predict_block(block: Any, model: Any, method: str) -> np.ndarray:
    if block.shape[0] == 0:  # scikit-learn's estimators refuse an empty table
        return np.asarray(model.classes_)[:0] if method == "predict" else np.empty((0, len(model.classes_)))
    return np.asarray(getattr(model, method)(block))


def _predict_partition(partition: Any, model: Any, method: str) -> pd.Series | pd.DataFrame:
    values = _predict_block(partition, model, method)
    if method == "predict":
        return pd.Series(values, partition.index, name="prediction")
    return pd.DataFrame(values, partition.index, model.classes_, dtype=np.float64)


def _lazily(model: Any, X: Any, method: str) -> Any:
    check_is_fitted(model)
    getattr(model, method)  # a model that lacks it says so now, and not on a worker
    if not hasattr(model, "classes_"):
        raise ValueError(f"closs.dask.{method} takes a classifier, and {type(model).__name__} has no classes_.")
    X = whole_rows(X, "X")
    if isinstance(model, MarginClassifier):  # others have rules of their own, and may take a column of text
        if X.ndim != 2:
            raise ValueError(f"X must have two dimensions, not {X.ndim}.")
        header = X._meta if hasattr(X, "columns") else np.empty((0, X.shape[1]))
        validate_data(model, header, skip_check_array=True, reset=False)
    snapshot = copy.deepcopy(model)  # the result is lazy, and the caller may refit meanwhile
    _use_one_thread(snapshot)
    once = dask.delayed(snapshot, traverse=False)  # one copy in the graph
    if not isinstance(X, da.Array):
        meta = _predict_partition(X._meta, snapshot, method)
        return X.map_partitions(_predict_partition, once, method, meta=meta, enforce_metadata=False)
    empty = _predict_block(np.empty(0), snapshot, method)
    blocks = [
        da.from_delayed(dask.delayed(_predict_block)(block, once, method), (length, *empty.shape[1:]), meta=empty)
        for block, length in zip(X.to_delayed().flat, X.chunks[0], strict=True)
    ]
    return da.concatenate(blocks)


def predict(model: Any, X: Any) -> Any:
    """Any fitted classifier's predictions, computed lazily.

    A Dask DataFrame or Series gives a Series with its index and partitions. An array gives an array with its chunks.
    """
    return _lazily(model, X, "predict")


def predict_proba(model: Any, X: Any) -> Any:
    """Any fitted classifier's probabilities, computed lazily.

    A Dask DataFrame or Series gives a DataFrame with its index and partitions, and a column named after each class. A
    Dask array gives an array with its chunks of rows.
    """
    return _lazily(model, X, "predict_proba")
