"""asv: LinearMCL on the benchmark sets, and its growth in rows, features and classes."""

from typing import Any

import numpy as np

from closs import LinearMCL, regularization_path

from .datasets import DENSE, SPARSE, SPARSE_MODEL_CS, TUNED_C, generate, hashed, load
from .races.harness import timed
from .races.large import READ_FITS, READ_SETS, read_seconds


class _Fit:
    """Subclasses set `model`, `X` and `y` in `setup`."""

    timeout = 600
    model: Any
    X: Any
    y: Any

    def time_fit(self, *_: Any) -> None:
        self.model.fit(self.X, self.y)

    def peakmem_fit(self, *_: Any) -> None:
        self.model.fit(self.X, self.y)

    def track_steps(self, *_: Any) -> int:
        return self.model.fit(self.X, self.y).n_iter_

    track_steps.unit = "steps"


class Sets(_Fit):
    params, param_names = [[*DENSE, *SPARSE], [1, 0]], ["set", "temperature"]

    def setup(self, name: str, temperature: float) -> None:
        self.X, self.y, *_ = load(name)
        self.model = LinearMCL(temperature=temperature)


class TunedC(_Fit):
    params, param_names = [list(TUNED_C)], ["set"]

    def setup(self, name: str) -> None:
        self.X, self.y, *_ = load(name)
        self.model = LinearMCL(TUNED_C[name], margin=0)


class Hashed(_Fit):
    def setup(self) -> None:
        X, self.y, *_ = load("news20")
        self.X, self.model = hashed(X), LinearMCL(100)


class Wide(_Fit):
    def setup(self) -> None:
        self.X, self.y = generate(200, 20_000, 10, separation=10)
        self.model = LinearMCL(temperature=0)


class SparseModels(_Fit):
    params, param_names = [list(SPARSE_MODEL_CS), ["weights", "features"]], ["set", "sparsity"]

    def setup(self, name: str, sparsity: str) -> None:
        self.X, self.y, *_ = load(name)
        self.model = LinearMCL(SPARSE_MODEL_CS[name], margin=0, l1_ratio=1, sparsity=sparsity)


class SparsePrediction:
    params, param_names = [[False, True]], ["sparsified"]

    def setup(self, sparsified: bool) -> None:
        X, y, self.X, _ = load("news20")
        self.model, self.row = LinearMCL(l1_ratio=1).fit(X, y), self.X[:1]
        if sparsified:
            self.model.sparsify()

    def time_all_rows(self, _: bool) -> None:
        self.model.predict(self.X)

    def time_one_row(self, _: bool) -> None:
        self.model.predict(self.row)


class Growth(_Fit):
    params = [
        ["50000 50 5", "500000 100 5", "5000000 100 5", "50000 200 5", "50000 800 5", "50000 50 50", "50000 256 1000"]
    ]
    param_names = ["n p m"]

    def setup(self, shape: str) -> None:
        self.X, self.y = generate(*map(int, shape.split()), dtype=np.float32)
        self.model = LinearMCL()


class ManyRows(_Fit):
    params, param_names = [list(READ_SETS), list(READ_FITS)], ["set", "fit"]

    def setup(self, name: str, fit: str) -> None:
        (self.X, self.y), self.model = READ_SETS[name](), READ_FITS[fit]

    def track_reads(self, *_: Any) -> float:
        return timed(lambda: self.model.fit(self.X, self.y), 3)[0] / read_seconds(self.X)

    track_reads.unit = "reads of X"


class Reuse:
    def setup(self) -> None:
        self.X, self.y = generate(20_000, 50, 10)
        self.model = LinearMCL().fit(self.X, self.y)

    def time_path(self) -> None:
        regularization_path(self.model, self.X, self.y, np.logspace(-2, 2, 12))

    def time_predict_proba(self) -> None:
        self.model.predict_proba(self.X)
