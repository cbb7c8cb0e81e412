"""Refusal of kernels that the certificate would be false for."""

import numpy as np
from scipy.linalg.lapack import dpotrf

from ..._types import Floats, Indices
from .blocks import KernelBlocks

LARGEST_VALUE = 1e30  # the cache is float32
CHECKED_ROWS = 1500  # all of a kernel up to this size is checked; of a larger one, random principal blocks
PROBES = 2
ROUNDING = 2e-6  # allowed in each entry, relative to the diagonal: a kernel may have been computed in float32


def checked_diagonal(blocks: KernelBlocks, rows: Indices, seed: int) -> Floats:
    """The kernel's diagonal, once the kernel has proved finite, symmetric and positive semidefinite."""
    diagonal = blocks.diagonal(rows)
    if not np.abs(diagonal).max() < LARGEST_VALUE:
        raise ValueError(
            f"The kernel overflows: its values must be finite and below {LARGEST_VALUE:g}. "
            "Scale the features, or lower gamma or degree."
        )
    if diagonal.min() < 0:
        raise ValueError("The kernel is indefinite (not positive semidefinite): its diagonal has a negative entry.")
    if blocks.spec.compiled:  # definite by construction
        return diagonal
    rng = np.random.default_rng(seed)
    for _ in range(1 if len(rows) <= CHECKED_ROWS else PROBES):
        chosen = np.sort(rng.permutation(len(rows))[:CHECKED_ROWS])
        sizes = np.sqrt(diagonal[chosen] + 1e-9 * diagonal.max() + 1e-100)
        block = blocks.values(rows[chosen], rows[chosen]) / sizes / sizes[:, None]
        if np.abs(block - block.T).max() > 10 * ROUNDING:
            raise ValueError("The kernel is not symmetric: K(a, b) differs from K(b, a).")
        block[np.diag_indices_from(block)] += ROUNDING * np.sqrt(len(chosen))
        if dpotrf(block.T, overwrite_a=True)[1] != 0:
            raise indefinite()
    return diagonal


def indefinite() -> ValueError:
    return ValueError(
        "The kernel is indefinite (not positive semidefinite), so the problem has no optimum to certify. "
        "Clip its negative eigenvalues, or add a multiple of the identity."
    )
