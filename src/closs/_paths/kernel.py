"""Paths of kernel models."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core import Team
from .._inputs.matrices import take_rows
from .._inputs.targets import Targets
from .._kernels.blocks import KernelSpec, entry_moments, resolve_gamma
from .._models.kernel import KernelModel
from .._models.model import InverseLink
from .._problems.kernel.exact import ExactProblem
from .._problems.kernel.nystrom import LandmarkProblem, NystromProblem
from .._problems.problem import Settings
from .._system import memory
from .._types import Floats, Table
from .path import Path, PathSettings

WITH_GAMMA = ("rbf", "poly", "laplacian")
MAX_BYTES_PER_VALUE = 32  # a bound on what an exact fit's caches and Gram matrices take for each kernel value


@dataclass(frozen=True)
class KernelSettings(PathSettings):
    kernel: Any
    degree: int
    coef0: float
    n_components: int | None
    cache_size: float | None  # MB
    gamma: float | str = "auto"

    @property
    def needs_moments(self) -> bool:
        return self.gamma == "scale" and self.kernel in WITH_GAMMA

    def spec(self, features: int, mean: float = 0.0, variance: float = 1.0) -> KernelSpec:
        """The kernel, with a number for gamma. If it `needs_moments`, they are those of the entries of X."""
        if not np.isfinite(variance):
            raise ValueError("X holds values too large to square, so the kernel overflows; scale the features.")
        return KernelSpec(self.kernel, resolve_gamma(self.gamma, mean, variance, features), self.degree, self.coef0)

    def is_small(self, rows: int) -> bool:
        """Whether an exact fit need not ask the system for its free memory, which would be much of its time."""
        return MAX_BYTES_PER_VALUE * rows**2 <= min(memory.ALWAYS_AVAILABLE, (self.cache_size or math.inf) * 2**20)

    def _open(self, X: Table, targets: Targets, settings: Settings, team: Team) -> "KernelPath":
        moments = entry_moments(X, targets.counts(), team) if self.needs_moments else ()
        shape = list(getattr(X, "shape", ()))  # a callable kernel's rows may be any objects
        blocks = self.spec(shape[1] if len(shape) == 2 else 1, *moments).between(X, X, team, targets.order)
        problem: ExactProblem | NystromProblem
        if self.n_components is not None:
            problem = NystromProblem(blocks, targets, settings, self.n_components, self.cache_size)
        else:
            cap = memory.ALWAYS_AVAILABLE if self.is_small(blocks.count) else memory.kernel_cap(self.cache_size)
            problem = ExactProblem(blocks, targets.labels, targets.weights, settings, cap, targets.order)
        return KernelPath(problem, targets.classes, targets.active)


class KernelPath(Path):
    """A path whose points have a coefficient for each class and row of X."""

    problem: ExactProblem | NystromProblem | LandmarkProblem

    def _model(self, link: InverseLink, intercept: Floats, coefficients: Floats) -> Callable[[], KernelModel]:
        X, spec, classes, active = self.problem.blocks.left, self.problem.blocks.spec, self.classes, self.active
        used = np.count_nonzero(coefficients, axis=0) > 0
        used[0] |= not used.any()  # kernel functions refuse an empty matrix
        support = np.flatnonzero(used)
        dual_coef = np.ascontiguousarray(coefficients[:, support])

        def model() -> KernelModel:
            vectors = np.empty((0, 0)) if spec.kernel == "precomputed" else take_rows(X, support)
            vectors = np.ascontiguousarray(vectors) if isinstance(vectors, np.ndarray) else vectors
            return KernelModel(classes, active, link, intercept, spec, support, vectors, dual_coef)

        return model

    def _public_coefficients(self, model: KernelModel) -> Floats | None:
        support, dual_coef = model.checked_expansion()
        if not 0 <= support.min() <= support.max() < self.problem.count:
            return None
        coefficients = np.zeros((len(dual_coef), self.problem.count))
        coefficients[:, support] = dual_coef
        return coefficients
