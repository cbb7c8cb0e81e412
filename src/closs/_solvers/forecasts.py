"""What a whole fit tends to cost by each solver, in the units of choice.py. A forecast only decides which solver runs
first and for how long, so it can be rough."""

import math

from .._core import Size, Work
from .choice import cost
from .newton.equations import CholeskyCosts, DiagonalCosts, product_cost

CALLS_PER_STEP = 10  # into the core, for a Newton step or a round of ascent
MAX_PASSES = 60
CROWDED_ROWS = 2.5  # for each coefficient: beyond, many dense rows compete for each kink, which slows a cold ascent
KERNEL_STEPS = 12  # for each support vector
# Newton's steps sample the rows and reuse their factors, which leaves this share of their full cost.
NEWTON_SHARE = 0.55
# Of Newton's steps on a linear problem, that are left once an ascent has come near the optimum. A warm start also saves
# Newton's method that much more than it saves an ascent.
WARM_SHARE = 0.6
MAX_HALVINGS = 7  # a temperature that is the margin halved more often than this is as hard as 0


def halvings(temperature: float, margin: float) -> float:
    return min(math.log2(max(margin / max(temperature, 1e-300), 1)), MAX_HALVINGS)


def linear_ascent(size: Size, curvature: float, cold: float, temperature: float, tol: float) -> float:
    """`curvature` is C w |x|^2 / max(margin, T) for an average row, and `cold` the temperature's `halvings`.

    Accelerated ascent needs passes in proportion to the root of the curvature, but far fewer if the classes separate.
    Only a trial shows whether they do, so the forecast stops at MAX_PASSES.
    """
    n, m = size.rows, size.classes
    accelerated = min((3 + 1.4 * math.sqrt(curvature)) * (1 + 0.3 * cold), MAX_PASSES)
    if cold == MAX_HALVINGS and not size.sparse and n > CROWDED_ROWS * m * size.columns:
        accelerated *= 2
    settling = 2 * math.log(1 / min(max(curvature, 1e-9), 1)) / (1 + cold)  # of the intercept, at small C
    digits = max(math.log(tol) / math.log(1e-4), 1)  # further digits cost the ascent in proportion, and Newton little
    passes = digits * (accelerated + settling)
    return passes * cost(Work().products(size, n, 2, True).dual_steps(n, n * m, temperature).calls(CALLS_PER_STEP))


def newton_steps(curvature: float, cold: float) -> float:
    return 4 + 1.7 * cold + math.log1p(curvature) * (1 + 0.2 * cold)


def newton(size: Size, curvature: float, cold: float, *, relative: bool) -> float:
    """Under the best of its preconditioners."""
    n, single, logarithm = size.rows, not size.sparse, math.log1p(curvature)
    # Under the diagonal. Cold steps need more, but over fewer rows, which makes up for it if they are dense.
    iterations = (6 + 3 * logarithm) * (1 + 0.1 * cold * size.sparse)
    options: list[tuple[DiagonalCosts | CholeskyCosts, float]] = [
        (DiagonalCosts(), iterations),
        (CholeskyCosts(size, relative=relative, full=False), 2 + iterations / 3),
        (CholeskyCosts(size, relative=relative, full=True), 3),
    ]
    product = product_cost(size, n, single=single)
    equations = min(
        option.build(n, single=single) + count * (product + option.solve(single=single)) for option, count in options
    )
    passes = Work().products(size, n, 1, False).products(size, n, 1, False).losses(5 * n, size.classes)
    return NEWTON_SHARE * newton_steps(curvature, cold) * (cost(passes.calls(CALLS_PER_STEP)) + equations)


def pivoted_factor(rows: float, rank: float, value: float) -> float:
    """A pivoted Cholesky factor of a kernel matrix, each of whose float32 values costs `value`."""
    return 2 * rows * rank * value + cost(Work().matrix_terms(rows * rank**2, False))


def kernel_ascent(rows: int, support: int, classes: int, value: float, curvature: float, temperature: float) -> float:
    """About the least that it can cost with so many support vectors: their kernel rows, and a few passes."""
    steps = support * min(KERNEL_STEPS + 2 * math.sqrt(curvature), MAX_PASSES)
    work = Work().matrix_terms(rows * steps * classes / 2, True).dual_steps(steps, steps * classes, temperature)
    return 2 * rows * support * value + cost(work.calls(4 * CALLS_PER_STEP))
