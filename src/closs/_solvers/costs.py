"""Estimates of what each method costs, for choosing between them.

The unit is one float32 multiply-add in a large matrix product. The rates were measured with AVX2 on two cores. Only
their ratios matter, and a factor of two in any of them changes a fit's time by little. No choice depends on the clock,
so that a fit is reproducible.
"""

import math
from typing import NamedTuple

from .._core import is_relative, padded
from .._rows import RowSums
from .._types import Indices

CALL = 2e6  # a call into the core, with its Python
# For each entry and class, in a product with a row and one with its transpose.
SINGLE_ENTRY, DOUBLE_ENTRY, SPARSE_ENTRY = 2.5, 5, 16
CLASS_TERM = 30  # the arithmetic on one row and class between those products
SAMPLING = 40  # for each row and class
VECTOR_UPDATES = 100  # for each unknown, in an iteration of conjugate gradients
DIAGONAL_SOLVE = 40  # for each unknown
GRAM_TERM, GRAM_READ = 500, 30  # to add a row's outer product to a block: for the row, and for each entry read
DENSE_GRAM_ENTRY, SPARSE_GRAM_ENTRY = 0.6, 8  # for each pair of its entries
FACTOR_CUBE, FACTOR_SQUARE = 0.2, 40  # a Cholesky factor, by the powers of its order
TRIANGULAR_SOLVES = 12  # for each entry of the square; they wait for memory

# Terms to sample for each unknown. With 12, the spectrum of a full Hessian is within about 30% of the true one. Class
# blocks are rough in any case, and gain more from being cheap enough to rebuild at every step.
FULL_TERMS, BLOCK_TERMS = 12, 4
TERMS_PER_ROW, TERMS_PER_CLASS = 3, 0.125  # about what a row with curvature contributes: the larger of the two


class Size(NamedTuple):
    """Of a linear problem."""

    rows: int
    classes: int
    columns: int
    row_entries: float  # stored in an average row
    relative: bool  # whether the loss is

    @classmethod
    def of(cls, rows: RowSums) -> "Size":
        return cls(rows.count, *rows.shape, rows.row_entries, is_relative(rows.loss))

    @property
    def is_dense(self) -> bool:
        return self.row_entries >= self.columns


def hessian_product(size: Size, sampled: float, *, single: bool) -> float:
    """One iteration of conjugate gradients over `sampled` rows, without its preconditioner."""
    _, m, columns, entries, _ = size
    rate = SINGLE_ENTRY if single else DOUBLE_ENTRY if size.is_dense else SPARSE_ENTRY
    return sampled * (m + 2) * (rate * entries + CLASS_TERM) + VECTOR_UPDATES * m * columns + CALL


class DiagonalCosts:
    """It takes no memory to speak of, and is rebuilt at every step."""

    memory, terms = 0.0, 0.0

    def __init__(self, size: Size) -> None:
        self.unknowns = size.classes * size.columns

    def build(self, sampled: float, *, single: bool) -> float:
        return 0

    def solve(self, *, single: bool) -> float:
        return DIAGONAL_SOLVE * self.unknowns


class CholeskyCosts:
    """Of one factor for the `full` Hessian, or else of one for each class. `memory` is in bytes."""

    def __init__(self, size: Size, *, full: bool) -> None:
        n, m, columns, entries, relative = size
        blocks = m * (m - 1) // 2 if full and relative else m
        count, order = (1, (m - 1) * columns) if full else (m, columns)
        self.memory = 8.0 * (blocks * columns * padded(columns) + full * order**2)
        self.entries = count * order**2
        self.factor = self.entries * (FACTOR_CUBE * order + FACTOR_SQUARE)
        self.term = GRAM_TERM + GRAM_READ * entries
        self.term += (DENSE_GRAM_ENTRY if size.is_dense else SPARSE_GRAM_ENTRY) * entries**2
        self.terms_per_row = min(blocks, max(TERMS_PER_ROW, TERMS_PER_CLASS * m))
        self.sampling = SAMPLING * n * m
        # Sample enough terms for the unknowns, or as many as cost a part of the step's other work.
        affordable = CALL + self.factor / 4 + n * m * (entries + CLASS_TERM)
        self.terms = max((FULL_TERMS if full else BLOCK_TERMS) * m * columns, affordable / self.term)

    def build(self, sampled: float, *, single: bool) -> float:
        terms = min(self.terms, sampled * self.terms_per_row)
        return (self.factor + terms * self.term) * (1 if single else 2) + self.sampling

    def solve(self, *, single: bool) -> float:
        return self.entries * TRIANGULAR_SOLVES * (1 if single else 2)


# Whole linear fits. They only decide whether dual ascent gets a try; its observed rate then decides whether it goes on.
ASCENT_ROUND, ASCENT_ROW, ASCENT_CLASS = 1.5e7, 1e4, 600  # a pass: its Python, each row, and each class of a row
ASCENT_DENSE_ENTRY, ASCENT_SPARSE_ENTRY = (150, 3), (600, 8)  # each entry, and each class of it
ASCENT_UNKNOWN = 150  # the momentum step
CERTIFICATE_PASSES = 3
NEWTON_STEP, NEWTON_CLASS = 2e7, 700  # a step besides its equations and its two products: Python; each row and class
ROW_READ = 70  # for each entry of a dense row that comes from memory


class Difficulty(NamedTuple):
    curvature: float  # C w |x|^2 of an average row, over the margin plus the temperature
    halvings: float  # of the temperature from the margin down to T, up to the number after which it is as good as 0

    @classmethod
    def of(cls, mean_square: float, C: float, temperature: float, margin: float) -> "Difficulty":
        halvings = min(math.log2(max(margin / max(temperature, 1e-300), 1)), 7)
        return cls(C * mean_square / max(margin, temperature), halvings)


def dual_pass(size: Size) -> float:
    n, m, columns, entries, _ = size
    entry, class_entry = ASCENT_DENSE_ENTRY if size.is_dense else ASCENT_SPARSE_ENTRY
    row = ASCENT_ROW + ASCENT_CLASS * m + entries * (entry + class_entry * m)
    return ASCENT_ROUND + n * row + ASCENT_UNKNOWN * m * columns


def dual_passes(size: Size, difficulty: Difficulty, tol: float) -> float:
    """What the ascent tends to need. With more unknowns than rows the classes separate, and a larger C adds little.
    With fewer, a cold ascent needs passes in proportion to the curvature, and not to its root."""
    (curvature, halvings), is_wide = difficulty, size.classes * size.columns > size.rows
    accelerated = (4 + 2 * math.sqrt(min(curvature, 200) if is_wide else curvature)) * (1 + 0.4 * halvings)
    settling = 3 * math.log(1 / min(max(curvature, 1e-9), 1)) / (1 + halvings)  # of the intercept, at small C
    digits = max(math.log(tol) / math.log(1e-4), 1)  # further digits cost the ascent in proportion, and Newton little
    return CERTIFICATE_PASSES + digits * (accelerated + settling + (0 if is_wide else 0.04 * halvings**2 * curvature))


def newton_fit(size: Size, difficulty: Difficulty) -> float:
    """What Newton's method tends to cost, under the best of its preconditioners."""
    (n, m, _, entries, _), single = size, size.is_dense
    logarithm = math.log1p(difficulty.curvature)
    steps = 4 + logarithm + difficulty.halvings * (1.7 + 0.2 * logarithm)
    product = hessian_product(size, n, single=single)
    # Under the diagonal. Cold steps need more, but over fewer rows, which makes up for it if they are dense.
    iterations = (6 + 3 * logarithm) * (1 if size.is_dense else 1 + 0.1 * difficulty.halvings)
    options: list[tuple[DiagonalCosts | CholeskyCosts, float]] = [
        (DiagonalCosts(size), iterations),
        (CholeskyCosts(size, full=False), 2 + iterations / 3),
        (CholeskyCosts(size, full=True), 3),
    ]
    equations = min(
        option.build(n, single=single) + count * (product + option.solve(single=single)) for option, count in options
    )
    passes = hessian_product(size, n, single=False) + n * (NEWTON_CLASS * m + 2 * ROW_READ * entries)
    return steps * (NEWTON_STEP + passes + equations)


def gram_factor(size: Size) -> float:
    """The Gram matrix of dense rows in float64, and its pivoted Cholesky factor."""
    return size.rows**2 * (3 * size.columns + 2 * size.rows)


# Exact kernel fits
KERNEL_VALUE, PYTHON_VALUE = 20, 500  # beyond its inner product, in float32; and for a callable or precomputed kernel
CACHED_VALUE, GATHERED_VALUE = 12, 40  # to use a stored value in a product, and to copy it into a Gram matrix
HINGE_STEP, ENTROPY_STEP = 4e3, 1.5e4  # a row's step in a working set, at T = 0 and above
HINGE_GAP, ENTROPY_GAP = 500, 1200  # a pair's share of computing the rows' gaps
GRAM_VALUE = 7  # to read one in a step
ROUND, ROUND_TERM = 1.5e7, 600  # a round's Python, and its passes over the scores, for each row and class
DENSE_PASSES = 4  # the ascent seldom needs fewer when every row supports
NEWTON_FIT = 2.5e8  # the least that a fit by Newton's method costs
NEWTON_TERM, COLD_NEWTON_FACTOR = 250, 2.5  # a whole fit, for each row, class and column; and how much more when cold
NEWTON_ROW_COLUMNS = 60  # the arithmetic on a row, as a number of columns


def kernel_value(entries: float, *, compiled: bool) -> float:
    return entries + (KERNEL_VALUE if compiled else PYTHON_VALUE)


def pair_ascent(steps: float, gaps: float, values: float, temperature: float) -> float:
    step, gap = (ENTROPY_STEP, ENTROPY_GAP) if temperature > 0 else (HINGE_STEP, HINGE_GAP)
    return steps * step + gaps * gap + values * GRAM_VALUE


def ascent_round(rows: int, classes: int) -> float:
    return ROUND + ROUND_TERM * rows * classes


def batched_row(rows: int, classes: int) -> float:
    """A row's steps in a batch, and its change to all the scores."""
    return 3 * ENTROPY_STEP + 2500 * classes + rows * (CACHED_VALUE / 2 + classes)


def dense_ascent(rows: int, classes: int, value: float) -> float:
    """The least for a fit in which every row supports: the cache, the passes and the certificate."""
    return rows * (rows * (1.5 * value + 2 * classes) + DENSE_PASSES * batched_row(rows, classes))


def sample_factor(rows: int, value: float) -> float:
    """LAPACK's pivoted Cholesky factor of the kernel matrix of some rows."""
    return rows**2 * (2 * value + 2 * rows)


def factored_newton(rows: int, classes: int, rank: float, value: float, *, cold: bool) -> float:
    """A factor of this rank, and a fit by Newton's method on its columns."""
    factor = rows * rank * (4 * value + 2 * rank)
    fit = NEWTON_FIT + NEWTON_TERM * rows * (classes + 2) * (rank + NEWTON_ROW_COLUMNS)
    return factor + fit * (COLD_NEWTON_FACTOR if cold else 1)


PACKED_ENTRY = 3  # for each class, in a float32 product with a packed sparse row and one with its transpose
COORDINATE_SWEEPS = 150  # for each entry of a subproblem's matrix: to assemble it, and for coordinate descent on it
WORKING_BLOCK_TERMS = 8  # for each unknown; a class's few unknowns are cheap to sample for
FACES = 3  # factorisations in a subproblem


def is_sparse(rows: RowSums) -> bool:
    """Whether they are stored as CSR, however full."""
    return rows.order == "F"


class EstimateCosts(NamedTuple):
    build: float  # with its factors
    iteration: float
    memory: float  # bytes
    terms: float  # to sample


class SubproblemCosts:
    """Of the estimates of the Hessian in a proximal Newton step, on columns that hold `stored` entries.

    `counts` are the working coefficients of each class, and `sampled` the rows that products run over.
    """

    def __init__(
        self, rows: RowSums, shape: tuple[int, ...], stored: float, counts: Indices, sampled: float, *, single: bool
    ) -> None:
        (self.classes, self.columns), self.counts, self.size = shape, counts.astype(float), float(counts.sum())
        self.rows, self.sampled, self.is_sparse = rows, sampled, is_sparse(rows)
        self.entries, precision = stored / rows.count + 1, 1 if single else 2
        rate = precision * (PACKED_ENTRY if self.is_sparse else SINGLE_ENTRY)
        self.product = (
            sampled * (self.classes + 2) * (rate * self.entries + CLASS_TERM) + VECTOR_UPDATES * self.size + CALL
        )
        gram_entry = SPARSE_GRAM_ENTRY if self.is_sparse else precision * DENSE_GRAM_ENTRY
        self.term = GRAM_TERM + GRAM_READ * self.entries + gram_entry * self.entries**2

    def diagonal(self) -> EstimateCosts:
        return EstimateCosts(self.product, self.product, 0, 0)

    def blocks(self) -> EstimateCosts:
        entries, terms = float(self.counts @ self.counts), WORKING_BLOCK_TERMS * self.size
        if self.is_sparse:  # a class's block reads only its own features
            own = self.entries * self.size / (self.classes * self.columns)
            gram, memory = terms * (GRAM_TERM + GRAM_READ * self.entries + SPARSE_GRAM_ENTRY * own**2), 0.0
        else:
            gram, memory = terms * self.term, 8.0 * self.classes * self.columns * padded(self.columns)
        factors = FACES * 2 * float(self.counts**2 @ (FACTOR_CUBE * self.counts + FACTOR_SQUARE))
        build = gram + factors + SAMPLING * self.rows.count * self.classes
        return EstimateCosts(build, self.product + TRIANGULAR_SOLVES * entries, memory + 16 * entries, terms)

    def matrix(self) -> EstimateCosts:
        m, entries = self.classes, self.size**2
        blocks = m * (m - 1) // 2 if is_relative(self.rows.loss) else m
        gram_entries = blocks * self.columns * padded(self.columns)
        terms = max(FULL_TERMS * self.size, CALL / self.term)
        gram = (
            min(terms, self.sampled * blocks) * self.term
            + FACTOR_SQUARE * gram_entries / 4
            + SAMPLING * self.rows.count * m
        )
        factors = FACES * 2 * entries * (FACTOR_CUBE * self.size + FACTOR_SQUARE) + COORDINATE_SWEEPS * entries
        return EstimateCosts(
            gram + factors, self.product + 2 * TRIANGULAR_SOLVES * entries, 8 * gram_entries + 24 * entries, terms
        )
