"""Paths of linear models."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._core import Team
from .._inputs.matrices import is_sparse
from .._inputs.targets import Targets
from .._models.linear import LinearModel
from .._models.model import InverseLink
from .._problems.linear import LinearProblem
from .._problems.problem import Settings
from .._problems.sparsity import SparseProblem
from .._problems.used_columns import UsedColumnsProblem, on_used_columns, used_columns, with_columns
from .._problems.wide import WIDE, WideProblem
from .._types import Floats, Table
from .path import Path, PathSettings


@dataclass(frozen=True)
class LinearSettings(PathSettings):
    l1_ratio: float
    sparsity: str

    def for_problem(self, classes: int, unit: float = 1.0) -> Settings:
        return replace(super().for_problem(classes, unit), l1_ratio=self.l1_ratio, sparsity=self.sparsity)

    def _open(self, X: Table, targets: Targets, settings: Settings, team: Team) -> "LinearPath":
        is_wide = not is_sparse(X) and X.shape[1] >= WIDE * X.shape[0]
        kind = SparseProblem if settings.l1_ratio > 0 else WideProblem if is_wide else LinearProblem
        used = used_columns(X, settings.classes)
        linear = kind.of(X if used is None else with_columns(X, used), targets.labels, targets.weights, settings, team)
        problem = linear if used is None else UsedColumnsProblem(linear, used, X.shape[1])
        return LinearPath(problem, targets.classes, targets.active)


class LinearPath(Path):
    def largest_empty_C(self, temperature: float) -> float:
        """Under a sparsity penalty, the largest C at which the model has no features. It may be infinite."""
        problem = on_used_columns(self.problem)
        assert isinstance(problem, SparseProblem)
        return problem.largest_empty_C(temperature) / problem.settings.weight_unit

    @property
    def _is_centred(self) -> bool:
        """Whether each feature's coefficients sum to zero over the classes."""
        problem = on_used_columns(self.problem)
        return not isinstance(problem, SparseProblem) or problem.penalty.centred

    def _model(self, link: InverseLink, intercept: Floats, coefficients: Floats) -> Callable[[], LinearModel]:
        # Fits of sparse rows leave the classes contiguous, which is also how prediction on such rows reads them.
        coef = coefficients if coefficients.flags.f_contiguous else np.ascontiguousarray(coefficients)
        return functools.partial(LinearModel, self.classes, self.active, link, intercept, coef, self._is_centred)

    def _public_coefficients(self, model: LinearModel) -> Floats:
        coef = model.dense_coef()
        return coef - coef[self.active].mean(axis=0) if self._is_centred and not model.centred else coef
