"""asv: KernelMCL, exact and with landmarks."""

from closs import KernelMCL

from .bench_linear import _Fit
from .datasets import KERNEL, generate, load


class Exact(_Fit):
    params, param_names = [KERNEL, [1, 0]], ["set", "temperature"]

    def setup(self, name: str, temperature: float) -> None:
        self.X, self.y, *_ = load(name)
        self.model = KernelMCL(10, temperature=temperature)


class Large(_Fit):
    params, param_names = [["fashion", "landmarks"]], ["problem"]
    timeout, rounds, repeat, number, warmup_time = 3600, 1, 1, 1, 0

    def setup(self, problem: str) -> None:
        if problem == "fashion":
            (self.X, self.y, *_), self.model = load("fashion"), KernelMCL(10, cache_size=8000)
        else:
            (self.X, self.y), self.model = generate(10**6, 20, 3), KernelMCL(n_components=2000, cache_size=4000)
