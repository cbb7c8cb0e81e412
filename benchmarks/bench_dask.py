"""asv: a fit by two one-thread workers."""

import numpy as np

from .datasets import generate
from .races.large import CLASSES, cluster_fit


class Cluster:
    params, param_names = [[500_000, 5_000_000]], ["rows"]
    timeout = 900

    def setup(self, n: int) -> None:
        self.seconds, self.client_peak = cluster_fit(*generate(n, 100, CLASSES, dtype=np.float32))

    def track_fit(self, _: int) -> float:
        return self.seconds

    def track_client_memory(self, _: int) -> float:
        return self.client_peak

    track_fit.unit, track_client_memory.unit = "seconds", "bytes"
