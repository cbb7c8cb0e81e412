"""The objective of a kernel model as its public attributes hold it, with an allowance for rounding.

An ill-conditioned kernel matrix can give huge coefficients that cancel. Rounding each kernel value by a share e then
moves the score of row i by about e sqrt(K_ii sum_k beta_k^2 K_kk), and float64 may be unable to evaluate the model.
"""

import math

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from ... import _core
from ..._core import Bound, ScoredRows
from ..._kernels.blocks import EPSILON, KernelBlocks
from ..._kernels.matrix import support_product
from ..._types import Floats, Indices
from ..result import Certificate
from ..stopping import StoppingRule

# A score's rounding is taken as this many times its typical size. The errors of many rows also partly cancel.
DEVIATIONS = 4
NEGLIGIBLE_ROUNDING = 1e-2  # a crude allowance for rounding will do while it is under this share of the gap allowed
EXTENDED_WORK = 1e8  # multiply-adds in long double, without SIMD: under a second
EXTENDED_VALUE_WORK = 30  # for a kernel value, beyond its inner product
EXTENDED_BLOCK = 2**18  # entries of a temporary array
HAS_EXTENDED = np.finfo(np.longdouble).eps < EPSILON / 1000  # on some platforms long double is float64


class Certifier:
    """Models are classes x (the rows `used` of `blocks`, then the intercept)."""

    def __init__(self, blocks: KernelBlocks, used: Indices, rows: ScoredRows, diagonal: Floats) -> None:
        self.blocks, self.used, self.rows, self.diagonal = blocks, used, rows, diagonal
        self.norms, self.mean_diagonal = np.sqrt(diagonal), float(diagonal @ rows.weights) / rows.total_weight

    def curvature(self, C: float, T: float) -> float:
        """C w K(x, x) / max(margin, T) for an average row. The larger it is, the slower every solver."""
        return C * self.mean_diagonal * self.rows.total_weight / self.rows.count / max(self.rows.margin, T)

    def scores(self, model: Floats) -> Floats:
        """Classes x rows, without the intercept."""
        support, scores = np.flatnonzero(model[:, :-1].any(axis=0)), np.zeros((len(model), len(self.used)))
        if len(support):
            support_product(self.blocks, self.used, support, model[:, support].T, scores)
        return scores

    def certify(
        self,
        model: Floats,
        scores: Floats,
        C: float,
        T: float,
        bound: Bound,
        rule: StoppingRule,
        objective: float | None = None,
    ) -> Certificate:
        """`scores` are the model's in float64. A caller whose bound comes from them too passes their `objective`."""
        rows = self.rows
        squares = np.square(model[:, :-1]) @ self.diagonal
        error = DEVIATIONS * self.blocks.rounding()
        in_penalty, in_scores = error * float(squares.sum()), error * math.sqrt(squares.max()) * self.norms
        if objective is None:
            objective = 0.5 * max(float(np.vdot(model[:, :-1], scores)), 0) + self._loss(scores, model, C, T)
        else:
            bound = Bound(max(bound.value - in_penalty, 0), bound.penalty)
        rounding = in_penalty + 2 * (rows.classes - 1) * C * float(rows.weights @ in_scores)
        if rounding <= NEGLIGIBLE_ROUNDING * rule.allowed_gap(objective, bound.penalty):
            return Certificate(objective, bound, rounding)
        support = np.flatnonzero(model[:, :-1].any(axis=0))
        work = len(support) * rows.count * (self._width() + rows.classes + EXTENDED_VALUE_WORK)
        if HAS_EXTENDED and work <= EXTENDED_WORK:
            extended = self._extended_scores(model, support)
            penalty = 0.5 * max(float((model[:, :-1] * extended).sum()), 0)
            extended += model[:, -1:]  # before rounding, since the intercept may cancel too
            accurate = penalty + self._loss(extended.astype(np.float64), np.zeros((len(model), 1)), C, T)
            return Certificate(accurate, bound, abs(objective - accurate))
        worst = scores + in_scores
        worst[rows.labels, np.arange(rows.count)] -= in_scores * (2 if _core.is_relative(rows.loss) else rows.classes)
        return Certificate(
            objective, bound, in_penalty + self._loss(worst, model, C, T) - self._loss(scores, model, C, T)
        )

    def largest_violations(self, scores: Floats, intercept: Floats) -> Floats:
        """Each row's, over its wrong classes."""
        rows, scores = self.rows, scores + intercept[:, None]
        own = rows.labels, np.arange(rows.count)
        reference = scores[own] if _core.is_relative(rows.loss) else scores.mean(axis=0)
        scores[own] = -np.inf
        return np.asarray(scores.max(axis=0) - reference + rows.margin)

    def _loss(self, scores: Floats, model: Floats, C: float, T: float) -> float:
        totals = self.rows.gaps(scores, model[:, -1].copy(), np.zeros(scores.shape), T, np.empty(self.rows.count))
        return C * float(totals[0])

    def _width(self) -> int:
        return int(self.blocks.left.shape[1]) if self.blocks.spec.compiled else 1

    def _extended_scores(self, model: Floats, support: Indices) -> NDArray[np.longdouble]:
        coefficients, sources = model[:, support].astype(np.longdouble), self.used[support]
        pieces = min(1 + len(support) * len(self.used) * self._width() // EXTENDED_BLOCK, len(self.used))
        return np.hstack(
            [coefficients @ self._extended_values(sources, piece) for piece in np.array_split(self.used, pieces)]
        )

    def _extended_values(self, rows: Indices, columns: Indices) -> NDArray[np.longdouble]:
        blocks, spec = self.blocks, self.blocks.spec
        if not spec.compiled:  # the user's values are the kernel
            return blocks.values(rows, columns).astype(np.longdouble)
        left, right = (
            (part.toarray() if sp.issparse(part) else part).astype(np.longdouble)
            for part in (blocks.left[rows], blocks.left[columns])
        )
        with np.errstate(under="ignore"):
            if spec.decays:
                differences = np.abs(left[:, None] - right)
                return np.asarray(
                    np.exp(-spec.gamma * (differences**2 if spec.kernel == "rbf" else differences).sum(axis=2))
                )
            products: NDArray[np.longdouble] = left @ right.T
            return (spec.gamma * products + spec.coef0) ** spec.degree if spec.kernel == "poly" else products
