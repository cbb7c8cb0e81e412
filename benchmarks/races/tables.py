"""TabularMCL, with no arguments, against boosted trees with their defaults, on raw tables."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from closs import TabularMCL

from ..datasets import Split, Unavailable
from .harness import geometric_mean, print_header, print_row, timed
from .tuned import quality

LARGE = ["adult", "bank_marketing", "electricity", "kropt", "sleep", "fars", "flights_delay", "covertype"]
TRAINING_SHARE, TEST_ROWS = 0.7, 4000
# Added before a ratio is taken, so that a table with hardly any errors does not decide the mean.
ERROR_FLOOR, LOG_LOSS_FLOOR = 0.5, 0.01


def names(folder: str) -> list[str]:
    """Those of the Parquet files in this subfolder of the data."""
    found = sorted(path.stem for path in Path(os.environ.get("CLOSS_DATA", ""), folder).glob("*.parquet"))
    if not found:
        raise Unavailable(f"put Parquet files, whose label is `target`, in the subfolder {folder} of CLOSS_DATA")
    return found


def split(name: str, rows: int | None) -> Split:
    (path,) = Path(os.environ["CLOSS_DATA"]).glob(f"*/{name}.parquet")
    table = pd.read_parquet(path)
    y = np.unique(table.pop("target"), return_inverse=True)[1]
    size = min(rows or len(y), int(TRAINING_SHARE * len(y)))
    train, test = train_test_split(np.arange(len(y)), train_size=size, stratify=y, random_state=0)
    return Split(table.iloc[train], y[train], table.iloc[test[:TEST_ROWS]], y[test[:TEST_ROWS]])


def _for_trees(data: Split) -> Split:
    """Text as categories with the training rows' levels, and names that LightGBM takes."""
    X, X_test = (each.set_axis([f"x{j}" for j in range(each.shape[1])], axis=1) for each in data[::2])
    for name in X.columns[[dtype.kind not in "biuf" for dtype in X.dtypes]]:
        train, test = (each[name].astype(object).fillna("missing") for each in (X, X_test))
        levels = pd.CategoricalDtype(sorted({"missing", *train}))
        X[name], X_test[name] = train.astype(levels), test.where(test.isin(levels.categories), "missing").astype(levels)
    return Split(X, data[1], X_test, data[3])


def _peer(name: str, X: Any) -> Any:
    if name == "LightGBM":
        from lightgbm import LGBMClassifier

        return LGBMClassifier(verbose=-1)
    from catboost import CatBoostClassifier

    categories = list(X.select_dtypes("category"))
    return CatBoostClassifier(cat_features=categories, verbose=0, allow_writing_files=False)


def _result(model: Any, data: Split) -> list[float]:
    seconds, model = timed(functools.partial(model.fit, *data[:2]), 2, 0.5)
    return [seconds, *quality(model, *data[2:])[:2]]


def against(peer: str, sets: Sequence[str], rows: int | None) -> None:
    """Every other set, from the first, was in view when the estimator was designed. So their means stand apart."""
    size = f"up to {rows}" if rows else "all"
    title = f"TabularMCL() against default {peer}, on {size} rows; pairs are closs, then {peer}"
    print_header(title, ["set", "seconds", "error %", "log loss"])
    ratios, floors = [], np.array([0, ERROR_FLOOR, LOG_LOSS_FLOOR])
    for name in sets:
        data = split(name, rows)
        prepared = _for_trees(data)
        ours, theirs = _result(TabularMCL(), data), _result(_peer(peer, prepared[0]), prepared)
        ratios.append((ours + floors) / (theirs + floors))
        print_row(name, *(f"{one:.3g}, {other:.3g}" for one, other in zip(ours, theirs, strict=True)))
    for label, part in [("odd sets", ratios[::2]), ("even sets", ratios[1::2]), ("all sets", ratios)]:
        if part:
            print_row(label, *(f"{geometric_mean(column):.3f} of {peer}'s" for column in zip(*part, strict=True)))
