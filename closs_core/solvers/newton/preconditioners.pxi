# Approximate inverses of the Newton matrix, on the coefficients that sum to zero over the classes.

# The Newton matrix is scale * (a sampled sum of the rows' Hessians) + diag(ridge), with `ridge` by column. A term of
# that sum is sampled with a chance in proportion to the `importance` of its classes. `oversampling` multiplies the size
# of every sample.
Curvature = namedtuple("Curvature", "scale ridge importance oversampling seed")

# The share by which the diagonal is raised, to outweigh the rounding of the sums whatever a column's scale.
cdef double SINGLE_JITTER = 3e-7, DOUBLE_JITTER = 1e-14
cdef double MIN_SINGLE_PIVOT = 3e-6  # below this share of its diagonal entry, a float32 pivot is mostly jitter


cdef class Preconditioner:
    """`build(curvature, terms, single=...)` makes it from about that many terms of the Hessian, in float32 if `single`,
    and returns False if float32 proves too coarse."""

    cdef object rows

    def __init__(self, rows):
        self.rows = rows

    cdef Vector apply(self, Vector residual):
        raise NotImplementedError

    def solve(self, residual):
        """The approximate inverse, times `residual`."""
        if residual.shape != self.rows.shape:
            raise ValueError(f"expected a residual of shape {self.rows.shape}, got {residual.shape}")
        return self.apply(Vector(residual, self.rows.order)).array


cdef class Diagonal(Preconditioner):
    """Jacobi's preconditioner, from the rows that are sampled for Hessian products."""

    cdef Vector inverse

    def build(self, curvature, double terms, *, bint single):
        self.inverse = Vector(1 / (curvature.scale * self.rows.hessian_diagonal() + curvature.ridge), self.rows.order)
        return True

    cdef Vector apply(self, Vector residual):
        cdef Vector out = self.inverse.zeros()
        c.multiply_entries(residual.raw, self.inverse.raw.at, out.raw.at)
        c.centre_columns(out.raw, self.inverse.raw.at)  # the projection in the diagonal's own metric
        return out


cdef class ClassBlocks(Preconditioner):
    """Block Jacobi: a Cholesky factor of each class's own block, which leaves out the coupling between classes."""

    cdef Cholesky cholesky
    cdef object blocks
    cdef bint whole, pairs  # whether one factor covers all classes; whether there is a block for each pair of them

    def __init__(self, rows):
        super().__init__(rows)
        self.cholesky = Cholesky(rows.team)

    def build(self, curvature, double terms, *, bint single):
        cdef double jitter = SINGLE_JITTER if single else DOUBLE_JITTER, least_pivot
        importance = curvature.importance * (terms * curvature.oversampling)
        while jitter < 1:
            self.blocks = self.rows.hessian_blocks(
                importance, curvature.scale, curvature.seed + 1, single, self.pairs, self.blocks
            )
            least_pivot = self.cholesky.factor(
                self.blocks, self.rows.shape[0], curvature.ridge, jitter, self.pairs, self.whole
            )
            if single or least_pivot > 0:
                return not single or least_pivot > MIN_SINGLE_PIVOT
            jitter *= 100
        raise FloatingPointError("the Hessian overflows")

    cdef Vector apply(self, Vector residual):
        cdef Vector out = Vector(self.cholesky.solve(residual.array), residual.order)
        out.centre()
        return out


cdef class FullHessian(ClassBlocks):
    """A Cholesky factor of the whole matrix. The sum of zero eliminates the last class, as cholesky.c describes."""

    def __init__(self, rows):
        super().__init__(rows)
        self.whole, self.pairs = True, is_relative(rows.loss)

    cdef Vector apply(self, Vector residual):
        cdef Vector out = residual.zeros()
        if self.pairs:
            out.array[:-1] = self.cholesky.solve(residual.array[:-1])
            out.centre()
        else:
            out.array[:-1] = self.cholesky.solve(residual.array[:-1] - residual.array[-1])
            out.array[-1] = -out.array.sum(0)
        return out
