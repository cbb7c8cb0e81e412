"""LocalKernelMCLCV against default LightGBM on large tables, and its growth with the rows."""

import functools
import os
import resource
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from closs import LocalKernelMCLCV

from ..datasets import Split, Unavailable, generate
from .harness import print_header, print_row, timed
from .tuned import quality

TABLES = ["covertype", "adult", "electricity", "fars", "flights_delay", "sleep"]
MAX_ROWS, MAX_LEVELS = 500_000, 40


def encoded(name: str) -> Split:
    """NAME.parquet, whose label is `target`, with numbers standardised, 0/1 columns as they are, and text one-hot."""
    paths = sorted(Path(os.environ.get("CLOSS_DATA", "")).glob(f"*/{name}.parquet"))
    if not paths:
        raise Unavailable(f"put {name}.parquet in a subfolder of the folder that CLOSS_DATA names")
    table = pd.read_parquet(paths[0])
    y, numbers = pd.factorize(table.pop("target"), sort=True)[0], table.select_dtypes("number")
    columns = make_column_transformer(
        (StandardScaler(), numbers.columns[numbers.nunique() > 2]),
        (OneHotEncoder(max_categories=MAX_LEVELS, sparse_output=False), table.columns.drop(numbers.columns)),
        remainder="passthrough",
    )
    X = np.nan_to_num(np.ascontiguousarray(columns.fit_transform(table), np.float64), copy=False)
    X, X_test, y, y_test = train_test_split(X, y, train_size=MAX_ROWS if len(y) > MAX_ROWS else 0.8, random_state=0)
    return Split(X, y, X_test, y_test)


def against_lightgbm(names: Sequence[str]) -> None:
    from lightgbm import LGBMClassifier

    columns = ["set", "rows", "cell size", "seconds", "error %", "log loss", "one row (ms)", "rows/s: test, training"]
    print_header(
        'LocalKernelMCLCV(kernel="laplacian") against LGBMClassifier(); pairs are closs, then the peer', columns
    )
    for name in names:
        X, y, X_test, y_test = encoded(name)
        models = LocalKernelMCLCV(kernel="laplacian"), LGBMClassifier(verbose=-1)
        seconds = [timed(functools.partial(model.fit, X, y), 1)[0] for model in models]
        errors, losses, _ = zip(*(quality(model, X_test, y_test) for model in models), strict=True)
        one, few, many = (timed(functools.partial(models[0].predict_proba, rows))[0] for rows in (X[:1], X_test, X))
        pairs = (f"{ours:.3g}, {theirs:.3g}" for ours, theirs in (seconds, errors, losses))
        print_row(
            name, len(y), models[0].cell_size_, *pairs, 1e3 * one, f"{len(y_test) / few:.0f}, {len(y) / many:.0f}"
        )


def growth(counts: Sequence[int] = (500_000, 5_000_000)) -> None:
    """The peak is the whole process's resident memory on Linux, with the map's pages. So run this race alone."""
    title = "LocalKernelMCLCV on a memory map of generated rows, 10 float32 columns and 3 classes"
    print_header(title, ["rows", "cells", "seconds", "CPU seconds", "peak (MB)", "error %"])
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            X, y = generate(count, 10, 3, dtype=np.float32, separation=4)
            np.save(path := Path(folder, "X.npy"), X)
            X, model, started = np.load(path, mmap_mode="r"), LocalKernelMCLCV(kernel="laplacian"), time.process_time()
            seconds, _ = timed(functools.partial(model.fit, X, y), 1)
            peak, busy = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3, time.process_time() - started
        error = quality(model, *generate(20_000, 10, 3, separation=4, seed=1)).error
        print_row(count, len(model.centers_), round(seconds), round(busy), round(peak), error)
