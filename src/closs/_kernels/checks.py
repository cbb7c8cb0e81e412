"""Refusal of kernels that the certificate would be false for."""

import numpy as np
from scipy.linalg.lapack import dpotrf

from .._types import Floats, Indices
from .blocks import KernelBlocks

LARGEST_VALUE = 1e30  # the cache is float32
CHECKED_ROWS = 1500  # all of a kernel up to this size is checked; of a larger one, random principal blocks
PROBES = 2
ROUNDING = 2e-6  # allowed in each entry, relative to the diagonal: a kernel may have been computed in float32
DOUBLE_ROUNDING = 1e-13  # likewise in float64, where the factor has a floor of its own
COARSEST_NOISE = 1e-3  # values that are off by more than this share of the mean diagonal entry are not just rounded
GRID_SAMPLE = 4096  # entries from which to tell how the values were rounded


def checked_diagonal(blocks: KernelBlocks, rows: Indices, seed: int) -> Floats:
    """The kernel's diagonal, once the kernel has proved finite, symmetric and positive semidefinite.

    A user's kernel need be so only up to the rounding that its values show, which becomes `blocks.noise`.
    """
    diagonal = blocks.diagonal(rows)
    if not np.abs(diagonal).max() < LARGEST_VALUE:
        raise ValueError(
            f"The kernel overflows: its values must be finite and below {LARGEST_VALUE:g}. "
            "Scale the features, or lower gamma or degree."
        )
    if blocks.spec.compiled:  # semidefinite by construction
        return diagonal
    rng, coarsest = np.random.default_rng(seed), COARSEST_NOISE * np.abs(diagonal).mean()
    for _ in range(1 if len(rows) <= CHECKED_ROWS else PROBES):
        chosen = np.sort(rng.permutation(len(rows))[:CHECKED_ROWS])
        sizes = np.sqrt(np.abs(diagonal[chosen]) + 1e-9 * np.abs(diagonal).max() + 1e-100)
        noise = _checked_noise(blocks.values(rows[chosen], rows[chosen]), sizes, coarsest)
        blocks.noise = max(blocks.noise, noise)
    if diagonal.min() < -blocks.noise:
        raise ValueError("The kernel is indefinite (not positive semidefinite): its diagonal has a negative entry.")
    return np.maximum(diagonal, 0)


def _checked_noise(block: Floats, sizes: Floats, coarsest: float) -> float:
    """The error in each entry that it takes to explain a principal block's faults; 0 if it has none."""
    asymmetry, order = np.abs(block - block.T), len(block)
    if asymmetry.max() > coarsest and (asymmetry / sizes / sizes[:, None]).max() > 10 * ROUNDING:
        raise ValueError("The kernel is not symmetric: K(a, b) differs from K(b, a).")

    def is_definite(shift: Floats | float) -> bool:
        """With `shift` times the diagonal added to it."""
        scaled = block / sizes / sizes[:, None]
        scaled[np.diag_indices(order)] += shift
        return bool(dpotrf(scaled.T, overwrite_a=True)[1] == 0)

    if is_definite(DOUBLE_ROUNDING * order):
        return 0.0
    noise = max(float(asymmetry.max()), _rounding_error(block.ravel()[:: max(block.size // GRID_SAMPLE, 1)]))
    if noise > coarsest:  # such as whole numbers, which are no sign of rounding
        noise = 0.0
    # Errors of up to `noise` move an eigenvalue by up to order * noise, and those of centring come near that.
    if not is_definite(ROUNDING * np.sqrt(order) + order * noise / sizes**2):
        raise indefinite()
    return noise


def _rounding_error(values: Floats) -> float:
    """How far out the values may be, if they lie on a grid; else about 0.

    Rounding to some decimals leaves a decimal grid. Cancellation, as in centring a float32 matrix, leaves a binary one,
    and errors of a few of its steps.
    """
    values = np.abs(values[values != 0])
    if len(values) == 0:
        return 0.0
    fractions, exponents = np.frexp(values)
    digits = np.ldexp(fractions, 53).astype(np.int64)
    error = 2 * float(np.median(np.ldexp(digits & -digits, exponents - 53)))  # by each value's last bit that is set
    for decimals in range(8):
        steps = values * 10.0**decimals
        off_grid = np.abs(steps - np.round(steps))
        if (off_grid <= np.minimum(np.finfo(np.float32).eps * steps, 0.25)).all():  # it may be stored in float32
            return max(error, 0.5 * 10.0**-decimals)
    return error


def indefinite() -> ValueError:
    return ValueError(
        "The kernel is indefinite (not positive semidefinite), so the problem has no optimum to certify. "
        "Clip its negative eigenvalues, or add a multiple of the identity."
    )
