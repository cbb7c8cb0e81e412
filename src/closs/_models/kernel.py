"""The fitted kernel model, whether exact or on landmarks."""

from dataclasses import dataclass

import numpy as np

from .._core import Team
from .._inputs.matrices import row_count
from .._kernels.blocks import KernelSpec
from .._problems.prediction import kernel_scores, precomputed_scores
from .._types import Floats, Indices, Table
from .model import AffineModel


@dataclass(frozen=True, eq=False)
class KernelModel(AffineModel):
    """The scores are K(X, vectors) @ dual_coef.T + intercept."""

    spec: KernelSpec
    support: Indices  # the support vectors' numbers among the training rows
    vectors: Table  # those rows; empty for a precomputed kernel
    dual_coef: Floats

    def margin_vectors(self, X: Table, team: Team) -> Floats:
        support, dual_coef = self.checked_expansion()
        if self.spec.kernel == "precomputed":
            return self._with_intercept(precomputed_scores(X, support, dual_coef, team))
        return self._with_intercept(kernel_scores(self.spec, X, self.vectors, dual_coef, team))

    def checked_expansion(self) -> tuple[Indices, Floats]:
        """`support` and `dual_coef` as the core reads them. The user or a file may have set them to anything."""
        support, dual_coef = np.asarray(self.support), np.ascontiguousarray(self.dual_coef, np.float64)
        count = support.size if self.spec.kernel == "precomputed" else row_count(self.vectors)
        if not (count and support.shape == dual_coef.shape[1:] == (count,) and support.dtype.kind in "iu"):
            raise ValueError(
                f"The fitted attributes disagree: each of the {count} support vectors needs an index and a column. "
                f"Got a support_ of {support.dtype} and shape {support.shape}, and a dual_coef_ of {dual_coef.shape}."
            )
        return support, dual_coef if dual_coef.flags.aligned else dual_coef.copy()
