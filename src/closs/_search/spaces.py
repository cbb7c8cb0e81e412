"""Where a linear search and a kernel search start, and how far they may have to go."""

import math
from dataclasses import dataclass, replace

import numpy as np

from .._core import Team
from .._inputs.targets import Targets
from .._paths.kernel import KernelSettings
from .._paths.linear import LinearPath, LinearSettings
from .._paths.path import PathSettings
from .._types import Floats, Table
from .folds import Gamma
from .outward import C_RATIO, GAMMA_RATIO, STRIDE, Space
from .repeats.distinct import DistinctRows
from .scales import MIN_ROWS, Scales

# The first C is one of these over the rows' total variance, in the features or in the kernel's feature space. On most
# sets the best C times that variance lies between 1 and 100. The search starts low, since fits at large C cost more.
FIRST_LINEAR_C, FIRST_KERNEL_C = 4.0, 3.0
# A direction's onset is the C from which it affects the model.
# With n rows, the ridge penalty stops shrinking a direction of variance v at about C = RIDGE_ONSET / (n v). The lasso
# lets in a feature of that variance by chance from about C = LASSO_ONSET / sqrt(n v).
RIDGE_ONSET, LASSO_ONSET = 30.0, 4.0
# A direction needs a far step only if its onset is over this many times the first C. The climb reaches any other.
MIN_FAR_ONSET = 32.0
# Embeddings have a few nearly constant columns, and a fit at their onset is very slow. So with over MANY_DIRECTIONS
# directions, a far step is tried only if it serves over MIN_SCALE_SHARE of them.
MANY_DIRECTIONS, MIN_SCALE_SHARE = 200, 0.01
MAX_KERNEL_C_STEP = 10  # beyond it, rounding of the kernel's values keeps a fit from being certified
# If more columns than this share the variance, a curved kernel at a far C fits the noise with those alone. That is very
# slow, and the small directions never come to matter.
MAX_LARGE_COLUMNS = 10
# Beside a column that is 1e15 times as large, no linear fit that uses the others can be certified. It is still chosen,
# and warned of, if every certified one has this many times its held-out loss.
MAX_LOSS_RATIO = 1.1
# In units of the margin: the temperature at which C and gamma are searched, and then the others to try in turn.
# Cold kernel fits are quicker, but where classes overlap a warmer model often has better probabilities.
LINEAR_TEMPERATURES, KERNEL_TEMPERATURES = [0.5, 1.0], [0.1, 0.4, 1.0]


@dataclass(frozen=True)
class Given:
    """The user's lists of values, or None."""

    Cs: list[float] | None
    temperatures: list[float] | None
    gammas: list[Gamma] | None = None


def search_space(
    X: Table, targets: Targets, distinct: DistinctRows, rows: float, settings: PathSettings, given: Given, team: Team
) -> Space:
    """`rows` is how many independent rows the data amount to. Only the products of C and the weights matter."""
    row_weight = targets.weights.sum() / rows
    if isinstance(settings, KernelSettings):
        space, temperatures = _kernel_space(X, distinct, rows, settings, given, team), KERNEL_TEMPERATURES
    else:
        assert isinstance(settings, LinearSettings)
        space, temperatures = _linear_space(Scales.of(X, distinct), rows, settings), LINEAR_TEMPERATURES
    space = replace(space, Cs=given.Cs, first_C=float(space.first_C / row_weight))
    if distinct.is_common_and_mixed.any():  # a cold model gives such a row much the same score, whatever its odds
        temperatures = temperatures[-1:]
    first, *others = (settings.margin * temperature for temperature in temperatures)
    if given.temperatures or not settings.margin:  # without a margin the temperature only rescales C
        space = replace(space, temperatures=given.temperatures or [1.0])
    else:
        space = replace(space, temperatures=[first], later_temperatures=others)
    if isinstance(settings, LinearSettings) and settings.l1_ratio > 0 and given.Cs is None:
        path = settings.open(X, targets, team)
        assert isinstance(path, LinearPath)
        empty_C = min(map(path.largest_empty_C, space.temperatures))
        space = replace(space, empty_C=empty_C if empty_C < math.inf else 0.0)
    return space


def _linear_space(scales: Scales, rows: float, settings: LinearSettings) -> Space:
    """An elastic net's C is the mix of the ridge's and the lasso's, so it is continuous in `l1_ratio`."""
    ridge, lasso = (1 - settings.l1_ratio) * (settings.margin or 1), settings.l1_ratio * LASSO_ONSET / math.sqrt(rows)
    first_C = ridge * FIRST_LINEAR_C * _inverse(scales.variances.sum())
    first_C += lasso * math.sqrt(_inverse(scales.variances.max()))
    variances = np.append(scales.direction_variances(), scales.rare_variances(rows))
    variances = np.maximum(variances, 1e-100 * scales.variances.max())
    onsets = ridge * RIDGE_ONSET / (rows * variances) + lasso / np.sqrt(variances)
    return Space(None, [None], [], first_C, far_C_steps=_far_C_steps(onsets / first_C), max_loss_ratio=MAX_LOSS_RATIO)


def _kernel_space(
    X: Table, distinct: DistinctRows, rows: float, settings: KernelSettings, given: Given, team: Team
) -> Space:
    """The first gamma makes the kernel's argument about 2 between typical rows, or 1 for "poly"."""
    kernel, first_C = settings.kernel, FIRST_KERNEL_C * (settings.margin or 1)
    space = Space(None, [None], [], first_C, max_C_step=MAX_KERNEL_C_STEP)
    if callable(kernel) or kernel == "precomputed":
        return replace(space, first_C=first_C * _inverse(_feature_variance(X, distinct, settings, team)))
    scales = Scales.of(X, distinct)
    variance = scales.variances.sum()
    if kernel != "laplacian":  # the others are smooth, so each direction acts as in a linear model
        onsets = RIDGE_ONSET / FIRST_KERNEL_C / rows * variance / np.maximum(scales.direction_variances(), 1e-100)
        steps = {min(step, MAX_KERNEL_C_STEP) for step in _far_C_steps(onsets) if step <= MAX_KERNEL_C_STEP + STRIDE}
        if kernel != "linear" and variance**2 > MAX_LARGE_COLUMNS * (scales.variances @ scales.variances):
            steps &= {STRIDE}
        space = replace(space, far_C_steps=sorted(steps))
    if kernel == "linear":
        return replace(space, first_C=first_C * _inverse(variance))
    if kernel == "poly":
        gamma = _inverse(variance + scales.means @ scales.means)
        gammas = given.gammas or (None if settings.coef0 else [gamma])  # without coef0, gamma only rescales C
        first = replace(settings, gamma=gammas[0] if gammas and isinstance(gammas[0], float) else gamma)
        first_C *= _inverse(_feature_variance(X, distinct, first, team))
        return replace(space, gammas=gammas, first_C=first_C, first_gamma=gamma)
    # The square root approximates a column's mean absolute difference, whether it is dense or mostly zero.
    gamma = _inverse(variance if kernel == "rbf" else np.sqrt(scales.variances * scales.densities).sum())
    narrowest = 1 / scales.neighbour_distance(squared=kernel == "rbf")
    last_step = int(math.log(max(narrowest / gamma, 1), GAMMA_RATIO))
    return replace(space, gammas=given.gammas, first_gamma=gamma, far_gamma_steps=range(STRIDE, last_step + 1, STRIDE))


def _far_C_steps(onsets: Floats) -> list[int]:
    """The far steps for these onsets, which are multiples of the first C.

    Each onset is rounded up to a multiple of STRIDE steps, or down if it lies within one step above such a multiple.
    """
    strides = np.ceil((np.log(onsets) / math.log(C_RATIO) - 1) / STRIDE)
    strides, counts = np.unique(strides[onsets > MIN_FAR_ONSET], return_counts=True)
    least = MIN_SCALE_SHARE * len(onsets) if len(onsets) > MANY_DIRECTIONS else 0
    return [STRIDE * int(stride) for stride in strides[counts > least]]


def _feature_variance(X: Table, distinct: DistinctRows, settings: KernelSettings, team: Team) -> float:
    """The mean of K(x, x) less the mean of K(x, z)."""
    rows, shares = distinct.rows[:MIN_ROWS], distinct.counts[:MIN_ROWS] / distinct.counts[:MIN_ROWS].sum()
    K = settings.spec(1).between(X, X, team).values(rows, rows)
    with np.errstate(all="ignore"):
        return float(shares @ K.diagonal() - shares @ K @ shares)


def _inverse(size: float) -> float:
    """1 / size, or 1 if the size is zero because all the rows are equal."""
    if not math.isfinite(size):
        raise ValueError("X holds values too large for float64, so the kernel overflows; scale the features.")
    return 1 / float(size) if size > 1e-300 else 1.0
