"""asv: KernelMCL, exact and with landmarks."""

from sklearn.datasets import make_moons

from closs import KernelMCL, regularization_path

from .bench_linear import _Fit
from .datasets import KERNEL, generate, load
from .races.kernel import LANDMARK_FITS, RANGE, RANGE_SETS, range_problem


class Exact(_Fit):
    params, param_names = [KERNEL, [1, 0.1, 0]], ["set", "temperature"]

    def setup(self, name: str, temperature: float) -> None:
        self.X, self.y, *_ = load(name)
        self.model = KernelMCL(10, temperature=temperature)


class SearchRange(_Fit):
    params, param_names = [RANGE_SETS, ["rbf", "laplacian"], RANGE], ["set", "kernel", "SVC's C and gamma"]

    def setup(self, name: str, kernel: str, point: tuple[float, float]) -> None:
        self.X, self.y, unit = range_problem(name, kernel)
        self.model = KernelMCL(point[0] / 2, kernel=kernel, gamma=point[1] * unit, temperature=0.1)


class Landmarks(_Fit):
    params, param_names = [list(LANDMARK_FITS)], ["set"]
    rounds, repeat, number, warmup_time = 1, 1, 1, 0

    def setup(self, name: str) -> None:
        make, self.model = LANDMARK_FITS[name]
        self.X, self.y = make()


class LowRank(_Fit):
    """Two moons, where "auto" should hand over to Newton as C grows."""

    params, param_names = [[1, 1000], [1, 0]], ["C", "temperature"]

    def setup(self, C: float, temperature: float) -> None:
        self.X, self.y = make_moons(3000, noise=0.3, random_state=0)
        self.model = KernelMCL(C, temperature=temperature)


class Path:
    """Small warm-started fits, as a search makes them."""

    params, param_names = [300, 2000], ["rows"]

    def setup(self, rows: int) -> None:
        self.X, self.y = (part[:rows] for part in load("satimage")[:2])

    def time_path(self, _: int) -> None:
        regularization_path(KernelMCL(temperature=0.1), self.X, self.y, [0.3, 1, 3, 10, 30, 100])


class Predict:
    params, param_names = [["satimage", "usps", "banking77"], [1, 3000]], ["set", "rows"]
    timeout = 600

    def setup(self, name: str, rows: int) -> None:
        X, y, *_ = load(name)
        self.model, self.X = KernelMCL(10, temperature=0.1).fit(X, y), X[:rows]

    def time_predict(self, *_: object) -> None:
        self.model.predict(self.X)


class Large(_Fit):
    params, param_names = [["fashion", "cold fashion", "landmarks"]], ["problem"]
    timeout, rounds, repeat, number, warmup_time = 3600, 1, 1, 1, 0

    def setup(self, problem: str) -> None:
        if problem == "fashion":
            (self.X, self.y, *_), self.model = load("fashion"), KernelMCL(10, cache_size=8000)
        elif problem == "cold fashion":
            (self.X, self.y, *_), self.model = load("fashion"), KernelMCL(10, temperature=0.1, cache_size=2000)
        else:
            (self.X, self.y), self.model = generate(10**6, 20, 3), KernelMCL(n_components=2000, cache_size=4000)
