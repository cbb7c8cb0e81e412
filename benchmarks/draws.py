"""The campaign's random problems. Each depends only on its number."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp
from numpy.random import Generator
from numpy.typing import NDArray

from closs import KernelMCL, LinearMCL

from .long_double import kernel_matrix

FAMILIES = ("linear", "lasso", "kernel", "nystrom")  # "lasso" is a linear model with l1_ratio > 0
# Of odd length, so that each family gets both the ordinary problems and the hard ones, which alternate.
_FAMILY_CYCLE = ("linear", "kernel", "lasso", "linear", "kernel", "nystrom", "kernel")
LOSSES = ("crammer_singer", "crammer_singer", "weston_watkins", "lee_lin_wahba")  # the default counts twice
SOLVERS = ("auto", "newton-cholesky", "newton-cg", "dual", "dual")
FILL_VALUES = (-999, 99999, 2147483647, 4294967295, 1e12)
STORAGE: dict[str, Callable[[Any], Any]] = {
    "C order": np.ascontiguousarray,
    "F order": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=0)[::2],
    "CSR": sp.csr_array,
    "CSC": sp.csc_array,
}

Floats = NDArray[np.float64]
Option = TypeVar("Option")


@dataclass(frozen=True)
class Draw:
    family: str
    ordinary: bool  # standardised columns, C from 1e-3 to 1e4, and the default solver and tol
    parameters: dict[str, Any]
    earlier: dict[str, float]  # the C and temperature of a fit to start from, if any
    X: NDArray[np.floating]  # dense; the kernel matrix itself if that is precomputed
    y: NDArray[np.intp]
    sample_weight: Floats | None
    storage: str
    traits: list[str]

    def estimator(self) -> LinearMCL | KernelMCL:
        return (KernelMCL if "kernel" in self.parameters else LinearMCL)(n_threads=1, **self.parameters)

    def stored(self) -> Any:
        return STORAGE[self.storage](self.X)

    def weights(self) -> Floats:
        """Sample weight times class weight."""
        weights = np.ones(len(self.y)) if self.sample_weight is None else self.sample_weight
        if "class_weight" not in self.parameters:
            return weights
        totals = np.bincount(self.y, weights)
        return weights * (totals.mean() / totals)[self.y]

    def __str__(self) -> str:
        settings = " ".join(f"{name}={value}" for name, value in self.parameters.items())
        data = f"{self.X.shape[0]}x{self.X.shape[1]} {self.X.dtype} {self.storage}, {self.y.max() + 1} classes"
        traits = self.traits + [f"after {self.earlier}"] * bool(self.earlier)
        return f"{'ordinary' if self.ordinary else 'hard'} {self.family}: {settings}; {', '.join([data, *traits])}"


def kind_of(number: int) -> tuple[str, bool]:
    """A problem's family, and whether it is ordinary."""
    return _FAMILY_CYCLE[number % len(_FAMILY_CYCLE)], number % 2 == 0


def pick(rng: Generator, options: Sequence[Option]) -> Option:
    return options[rng.integers(len(options))]


def log_uniform(rng: Generator, low: float, high: float) -> float:
    """With three digits, so that a printed value is the exact one."""
    return float(f"{np.exp(rng.uniform(np.log(low), np.log(high))):.3g}")


def draw_rows(rng: Generator, traits: list[str]) -> tuple[Floats, NDArray[np.intp]]:
    """Gaussian classes, from overlapping to separable, in standardised columns."""
    classes, columns = pick(rng, (2, 2, 3, 3, 3, 4, 5, 7)), round(log_uniform(rng, 1, 30))
    count = 2 * classes + round(log_uniform(rng, 4, 100) if rng.random() < 0.97 else rng.uniform(150, 400))
    shares = rng.dirichlet(np.full(classes, pick(rng, (1, 20))))
    y = rng.permutation(np.r_[np.arange(2 * classes) % classes, rng.choice(classes, count - 2 * classes, p=shares)])
    X = rng.normal(size=(count, columns)) + pick(rng, (0, 0.5, 1, 1, 3)) * rng.normal(size=(classes, columns))[y]
    if rng.random() < 0.25:
        traits.append("correlated")
        X = X @ (rng.normal(size=(columns, columns)) * np.geomspace(1, 0.01, columns)[:, None])
    if rng.random() < 0.15:
        traits.append("few values")
        X = np.round(X)
    if rng.random() < 0.2:
        traits.append("duplicate rows")
        X[rng.integers(count, size=count // 3)] = X[rng.integers(count, size=count // 3)]
    if rng.random() < 0.1:
        traits.append("duplicate column")
        X[:, 0] = X[:, -1]
    spread = X.std(axis=0)
    return (X - X.mean(axis=0)) / np.where(spread > 1e-9, spread, 1), y


def distort(rng: Generator, X: Floats, traits: list[str]) -> Floats:
    """Columns as they are before anyone standardises them."""
    if rng.random() < 0.25:
        traits.append("mostly zeros")
        X = X * (rng.random(X.shape) < 0.3)
    if rng.random() < 0.3:
        traits.append(f"scale {(scale := log_uniform(rng, 1e-6, 1e6)):g}")
        X = X * scale
    if rng.random() < 0.3:
        traits.append("column scales")
        X = X * 10 ** rng.uniform(-3, 3, X.shape[1])
    if rng.random() < 0.25:
        traits.append(f"offset {(offset := pick(rng, (10, 1e3, 1e6, 1.7e9))):g}")
        X = X + offset * (np.arange(X.shape[1]) < pick(rng, (1, X.shape[1])))
    return X


def draw_weights(rng: Generator, y: NDArray[np.intp], ordinary: bool, traits: list[str]) -> Floats | None:
    if rng.random() < 0.65:
        return None
    traits.append(f"{(kind := pick(rng, ('count', 'mild') if ordinary else ('count', 'mild', 'wild')))} weights")
    if kind != "count":
        return rng.lognormal(0, 1 if kind == "mild" else 5, len(y))
    weights = rng.integers(4, size=len(y)).astype(float)
    weights[np.unique(y, return_index=True)[1]] += 1  # no class is emptied
    return weights


def draw_temperature(rng: Generator, ordinary: bool) -> float:
    return pick(rng, (0.0, 0.0, 1.0, 1.0, log_uniform(rng, 1e-3, 10) if ordinary else log_uniform(rng, 1e-4, 100)))


def draw_settings(rng: Generator, ordinary: bool) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "C": log_uniform(rng, 1e-3, 1e4) if ordinary else log_uniform(rng, 1e-6, 1e6),
        "temperature": draw_temperature(rng, ordinary),
        "loss": pick(rng, LOSSES),
    }
    if rng.random() < 0.25:
        settings["margin"] = pick(rng, (0.1, 3.0, 0.0) if settings["temperature"] else (0.1, 3.0))
    if rng.random() < 0.2:
        settings["fit_intercept"] = False
    if rng.random() < 0.1:
        settings["class_weight"] = "balanced"
    if not ordinary:
        settings["solver"] = pick(rng, SOLVERS)
        settings["max_iter"] = pick(rng, (3, 200, 200, 200, 200))  # a fit that is cut short must report truly too
        if rng.random() < 0.3:
            settings["tol"] = pick(rng, (1e-2, 1e-6, 1e-8))
    return settings


def draw_kernel(rng: Generator, X: Floats, family: str, ordinary: bool) -> dict[str, Any]:
    kernel = pick(rng, ("rbf", "rbf", "rbf", "laplacian", "poly", "poly", "linear", "precomputed"))
    width = X.shape[1] * (np.mean(X**2) if kernel == "poly" else X.var(axis=0).mean()) or 1.0
    if kernel == "laplacian":
        width = np.sqrt(X.shape[1] * width)
    factor = log_uniform(rng, 0.01, 10) if ordinary else log_uniform(rng, 1e-3, 100)
    settings: dict[str, Any] = {"kernel": kernel, "gamma": float(f"{factor / width:.3g}")}
    if kernel == "poly":
        settings |= {"degree": pick(rng, (2, 3)), "coef0": pick(rng, (0.0, 1.0))}
    if family == "nystrom":
        settings["n_components"] = round(log_uniform(rng, 2, min(len(X), 80)))
    if not ordinary and rng.random() < 0.2:
        settings["cache_size"] = log_uniform(rng, 1e-3, 0.1)
    return settings


def draw(number: int) -> Draw:
    rng, (family, ordinary) = np.random.default_rng(number), kind_of(number)
    traits: list[str] = []
    X, y = draw_rows(rng, traits)
    if not ordinary:
        X = distort(rng, X, traits)
    parameters = draw_settings(rng, ordinary)
    if family == "lasso":
        parameters |= {
            "l1_ratio": pick(rng, (1.0, 1.0, 0.99, 0.5, 0.01)),
            "sparsity": pick(rng, ("weights", "features")),
        }
        if parameters.get("solver") == "dual":  # which takes only the ridge penalty
            parameters["solver"] = "auto"
    elif family != "linear":
        parameters |= draw_kernel(rng, X, family, ordinary)
    if not ordinary and rng.random() < 0.15:  # after gamma is chosen, which should suit the other rows
        traits.append(f"fill value {(fill := pick(rng, FILL_VALUES)):g}")
        X[rng.integers(len(X), size=pick(rng, (1, 1, 3))), rng.integers(X.shape[1])] = fill
    storage, dtype = pick(rng, ("C order", *STORAGE)), pick(rng, (np.float64, np.float64, np.float64, np.float32))
    if parameters.get("kernel") == "precomputed":
        X = kernel_matrix(X.astype(np.longdouble), X.astype(np.longdouble), "rbf", parameters["gamma"])
        storage, dtype = pick(rng, ("C order", "F order")), np.float64
    sample_weight, earlier = draw_weights(rng, y, ordinary, traits), {}
    if rng.random() < 0.1:
        temperature = draw_temperature(rng, ordinary) if parameters.get("margin", 1) else 1.0
        earlier = {"C": parameters["C"] * pick(rng, (0.01, 0.25, 4)), "temperature": temperature}
    return Draw(family, ordinary, parameters, earlier, X.astype(dtype), y, sample_weight, storage, traits)
