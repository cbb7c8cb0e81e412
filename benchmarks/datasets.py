"""Benchmark data: public sets, prepared as the races use them, and generated rows of any size.

A set is read from NAME.npz in the folder that CLOSS_DATA names, and otherwise fetched by name.
"""

import functools
import gzip
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.datasets import fetch_20newsgroups, fetch_covtype, fetch_openml
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder, StandardScaler

DENSE = ["satimage", "letter", "dna", "optdigits", "pendigits", "shuttle", "usps", "connect4"]
SPARSE = ["news20", "clinc150", "banking77"]
# The C that cross-validation picks at margin 0, on tf-idf text and on sentence embeddings.
TUNED_C = {"news20": 256, "clinc150": 64, "banking77": 64, "clinc150_minilm": 100}
KERNEL = ["satimage", "pendigits", "usps", "letter", "shuttle", "banking77", "connect4_20k", "fashion_20k"]
SPARSE_MODEL_CS = {"dna": 0.3, "usps": 0.3, "letter": 1.0, "banking77": 10.0, "news20": 10.0}
STANDARDISED = {"satimage", "letter", "optdigits", "pendigits", "shuttle"}
DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")  # from the package dataset-fashion-mnist

# OpenML name and version, and the number of training rows. These copies need not keep the standard order of rows.
OPENML = {
    "satimage": ("satimage", 1, 4435),
    "letter": ("letter", 1, 16000),
    "dna": ("dna", 1, 2000),
    "optdigits": ("optdigits", 1, 3823),
    "pendigits": ("pendigits", 1, 7494),
    "shuttle": ("shuttle", 1, 43500),
    "usps": ("USPS", 2, 7291),
    "connect4": ("connect-4", 2, 47289),
    "vowel": ("vowel", 2, 528),
    "waveform": ("waveform-5000", 1, 3500),
    "segmentation": ("segment", 1, 210),
    "fashion": ("Fashion-MNIST", 1, 60000),
}


class Split(NamedTuple):
    X: Any
    y: Any
    X_test: Any
    y_test: Any


class Unavailable(NotImplementedError):
    """asv skips a benchmark whose setup raises NotImplementedError."""


def _from_file(path: Path) -> Split:
    with np.load(path) as file:

        def matrix(name: str) -> Any:
            if name in file:
                return file[name]
            parts = tuple(file[f"{name}_{part}"] for part in ("data", "indices", "indptr"))
            return sp.csr_matrix(parts, shape=tuple(file[f"{name}_shape"]))

        return Split(matrix("X_train"), file["y_train"], matrix("X_test"), file["y_test"])


def _from_debian() -> Split:
    def read(name: str, header: int) -> Any:
        return np.frombuffer(
            gzip.decompress((DEBIAN_FASHION / f"{name}-ubyte.gz").read_bytes()), np.uint8, offset=header
        )

    X, X_test = (read(f"{part}-images-idx3", 16).reshape(-1, 784) for part in ("train", "t10k"))
    return Split(X, read("train-labels-idx1", 8), X_test, read("t10k-labels-idx1", 8))


def _fetched(name: str) -> Split:
    if name == "news20":
        train, test = (fetch_20newsgroups(subset=part) for part in ("train", "test"))
        words = CountVectorizer()
        return Split(words.fit_transform(train.data), train.target, words.transform(test.data), test.target)
    if name not in OPENML:
        raise Unavailable(f"{name} has no copy to fetch; put {name}.npz in the folder that CLOSS_DATA names")
    title, version, count = OPENML[name]
    frame, labels = fetch_openml(title, version=version, return_X_y=True, as_frame=True)
    if name == "connect4":
        X = OneHotEncoder(sparse_output=False).fit_transform(frame)
    else:
        X = {"vowel": frame.iloc[:, -10:], "waveform": frame.iloc[:, :21]}.get(name, frame).to_numpy(float)
    y = np.unique(labels, return_inverse=True)[1]
    shuffled = name in ("connect4", "waveform", "segmentation")
    X, X_test, y, y_test = train_test_split(
        X, y, train_size=count, shuffle=shuffled, stratify=y if shuffled else None, random_state=0
    )
    return Split(X, y, X_test, y_test)


def raw(name: str) -> Split:
    path = Path(os.environ.get("CLOSS_DATA", "")) / f"{name}.npz"
    if "CLOSS_DATA" in os.environ and path.exists():
        return _from_file(path)
    if name == "fashion" and DEBIAN_FASHION.exists():
        return _from_debian()
    try:
        return _fetched(name)
    except OSError as error:
        raise Unavailable(f"{name} is not in CLOSS_DATA, and fetching it failed: {error}") from error


@functools.lru_cache(maxsize=1)
def load(name: str) -> Split:
    """A set in float64: standardised, as tf-idf, divided by 255 or as stored, as the docs list.

    NAME_20k is the first 20,000 rows of a set, and NAME_counts a text set as word counts.
    """
    X, y, X_test, y_test = raw(name.removesuffix("_20k").removesuffix("_counts"))
    if name.endswith("_20k"):
        X, y = X[:20_000], y[:20_000]
    X, X_test = X.astype(np.float64), X_test.astype(np.float64)
    if name.startswith("fashion"):
        X, X_test = X / 255, X_test / 255
    elif name in STANDARDISED or name in SPARSE:
        step = TfidfTransformer() if name in SPARSE else StandardScaler()
        X, X_test = step.fit_transform(X), step.transform(X_test)
    if sp.issparse(X):
        X, X_test = X.sorted_indices(), X_test.sorted_indices()
    else:
        X, X_test = np.ascontiguousarray(X), np.ascontiguousarray(X_test)
    return Split(X, y.astype(np.int64), X_test, y_test.astype(np.int64))


@functools.lru_cache(maxsize=1)
def covertype(rows: int = 500_000) -> Any:
    """A random choice of its rows, standardised. The file is large/covertype.parquet, with a column "target"."""
    path = Path(os.environ.get("CLOSS_DATA", "")) / "large/covertype.parquet"
    try:
        frame = pd.read_parquet(path) if path.exists() else None
        X, y = fetch_covtype(return_X_y=True) if frame is None else (frame.drop(columns="target"), frame["target"])
    except OSError as error:
        raise Unavailable(f"covertype is not in CLOSS_DATA, and fetching it failed: {error}") from error
    chosen = np.random.default_rng(0).permutation(len(y))[:rows]
    X = StandardScaler().fit_transform(np.asarray(X, np.float64)[chosen])
    return np.ascontiguousarray(X), np.unique(y, return_inverse=True)[1][chosen]


def generate(n: int, p: int, m: int, *, dtype: Any = np.float64, separation: float = 2.0, seed: int = 0) -> Any:
    """Unit Gaussians around class means of length about `separation`. It needs little memory beyond the result."""
    rng = np.random.default_rng(seed)
    means = (np.random.default_rng(0).standard_normal((m, p)) * separation / np.sqrt(p)).astype(dtype)
    y = rng.integers(m, size=n)
    X = rng.standard_normal((n, p), dtype=dtype)
    for start in range(0, n, 10_000):
        X[start : start + 10_000] += means[y[start : start + 10_000]]
    return X, y


def hashed(X: Any, columns: int = 2**20) -> Any:
    """Sparse X with its columns scattered among many empty ones, as feature hashing leaves them."""
    places = np.random.default_rng(0).choice(columns, X.shape[1], replace=False).astype(X.indices.dtype)
    return sp.csr_matrix((X.data, places[X.indices], X.indptr), (X.shape[0], columns)).sorted_indices()


def with_constant(X: Any) -> Any:
    """X and a column of ones, for races against solvers that penalise their intercept."""
    ones = np.ones((X.shape[0], 1))
    return sp.hstack([X, ones], format="csr") if sp.issparse(X) else np.hstack([X, ones])
