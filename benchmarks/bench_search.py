"""asv: the estimators that tune themselves, and PathSearchCV."""

import numpy as np

from closs import KernelMCLCV, LinearMCL, LinearMCLCV, PathSearchCV

from .bench_linear import _Fit
from .datasets import load
from .races.tuned import KERNEL_ROWS, TUNED_KERNEL, TUNED_LINEAR, prepared, quality


class _Tuned(_Fit):
    """A search can be made quicker by making it worse, so its test scores are tracked too."""

    param_names = ["set"]
    kind: type
    rows: int | None

    def setup(self, name: str) -> None:
        self.X, self.y, *self.test = prepared(name, self.rows)
        self.model = self.kind()

    def track_candidates(self, _: str) -> int:
        return len(self.model.fit(self.X, self.y).cv_results_["params"])

    def track_error(self, _: str) -> float:
        return quality(self.model.fit(self.X, self.y), *self.test).error

    def track_log_loss(self, _: str) -> float:
        return quality(self.model.fit(self.X, self.y), *self.test).log_loss

    track_candidates.unit, track_error.unit, track_log_loss.unit = "candidates", "%", "nats"


class TunedLinear(_Tuned):
    params, kind, rows = TUNED_LINEAR, LinearMCLCV, None


class TunedKernel(_Tuned):
    params, kind, rows = TUNED_KERNEL, KernelMCLCV, KERNEL_ROWS


class Grid:
    params, param_names = ["satimage", "dna"], ["set"]

    def setup(self, name: str) -> None:
        self.X, self.y, *_ = load(name)

    def time_search(self, _: str) -> None:
        grid = {"C": np.logspace(-2, 2, 6), "temperature": [1, 0.5, 0.25]}
        PathSearchCV(LinearMCL(), grid, cv=3).fit(self.X, self.y)
