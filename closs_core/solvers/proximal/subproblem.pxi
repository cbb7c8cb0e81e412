# The subproblem of a proximal Newton step. subproblem.h describes the fields of these records.

SubproblemTolerance = namedtuple("SubproblemTolerance", "forcing certifying largest squares intercept_unit products")
Damping = namedtuple("Damping", "ridge sensitivity diagonal_share")  # the first two by column
Outcome = namedtuple("Outcome", "solution penalty_change solved certifies products least_pivot")


cdef int multiply_hessian(void *context, const double *vector, double *out) noexcept with gil:
    cdef Subproblem problem = <Subproblem>context
    try:
        return problem.multiply(vector, out)
    except BaseException as error:
        problem.team.error = error
        c.team_stop(&problem.team.raw, c.INTERRUPTED)
        return 1


cdef class Subproblem:
    """On the working set that `rows` have selected, with `scale` times their Hessian.

    Call one of the `use_` methods, for an estimate of that Hessian, and then `solve`. Large arrays come from `space`,
    which takes a number of float64 entries.
    """

    cdef c.Subproblem raw
    cdef Team team
    cdef Coordinates working_set
    cdef const index_t[::1] starts
    cdef object rows, estimate, space
    cdef double scale, deadline

    def __cinit__(self, rows, SparsePenalty penalty not None, Coordinates working_set not None, double scale, space):
        self.rows, self.team, self.working_set, self.scale, self.space = rows, penalty.team, working_set, scale, space
        self.starts = np.flatnonzero(np.diff(working_set.columns, prepend=-1, append=-1))
        self.raw.team, self.raw.multiply, self.raw.context = &self.team.raw, multiply_hessian, <void *>self
        self.raw.set = c.CoefficientSet(
            penalty=penalty.raw, size=working_set.size, features=len(self.starts) - 1, starts=&self.starts[0],
            columns=&working_set.columns[0], classes=&working_set.classes[0], class_count=working_set.shape[0],
            intercept=penalty.intercept,
        )

    cdef bint multiply(self, const double *vector, double *out) except -1:
        """Returns whether time is up. The rows get a vector of size 1, so that float32 has range to spare."""
        cdef index_t a, size = self.raw.set.size
        cdef double unit = 1e-300
        for a in range(size):
            unit = max(unit, fabs(vector[a]))
        given = np.empty(size)
        cdef double *scaled = <double *>address(given)
        for a in range(size):
            scaled[a] = vector[a] / unit
        product = self.rows.working_product(given)
        cdef const double *found = sized(product, size)
        for a in range(size):
            out[a] = found[a] * unit * self.scale
        return time.perf_counter() > self.deadline

    cdef double *reserve(self, index_t count) except NULL:
        self.space = self.space(count)
        return <double *>sized(self.space, count)

    def use_diagonal(self, diagonal):
        """From `working_diagonal`."""
        self.estimate = self.scale * diagonal
        self.raw.diagonal = sized(self.estimate, self.raw.set.size)

    def use_blocks(self, blocks):
        """From `working_blocks`. They are overwritten."""
        self.raw.triangles = self.working_set.triangles()
        self.estimate = np.multiply(blocks, self.scale, out=blocks)
        self.raw.blocks = sized(self.estimate, self.working_set.triangle_entries)
        cdef index_t order, count = 0
        for order in np.diff(self.working_set.starts).tolist():
            count += order * c.matrix_stride(order)
        self.raw.factors = self.reserve(count)

    def use_matrix(self, blocks, *, bint pairs):
        """From the Gram blocks of `hessian_blocks`, which has applied the scale."""
        m, columns = self.working_set.shape
        expected = (m * (m - 1) // 2 if pairs else m, columns, padded(columns))
        if blocks.shape != expected or blocks.dtype not in (np.float32, np.float64) or not blocks.flags.c_contiguous:
            raise ValueError(f"expected contiguous Gram blocks of shape {expected}")
        cdef c.Blocks given = c.Blocks(
            blocks=address(blocks), ridge=NULL, classes=m, columns=columns, width=padded(columns), pairs=pairs, jitter=0
        )
        cdef index_t count = self.raw.set.size * c.matrix_stride(self.raw.set.size)
        cdef double *matrix = self.reserve(2 * count)
        cdef bint single = blocks.itemsize == 4
        with nogil:
            c.assemble_hessian(self.raw.team, &self.raw.set, &given, single, matrix)
        self.team.work.add(COEFFICIENT, count)
        self.team.check()
        self.raw.matrix, self.raw.factors = matrix, matrix + count

    def solve(self, coefficients, gradient, damping, tolerance, double deadline):
        """From tables of the coefficients and the loss's gradient."""
        if (self.raw.diagonal != NULL) + (self.raw.blocks != NULL) + (self.raw.matrix != NULL) != 1:
            raise ValueError("expected one estimate of the Hessian")
        columns, solution = np.asarray(self.working_set.columns), np.empty(self.raw.set.size)
        vectors = (
            self.working_set.gather(coefficients), self.working_set.gather(gradient), damping.ridge[columns],
            damping.sensitivity[columns],
        )
        self.raw.start, self.raw.gradient = sized(vectors[0], len(columns)), sized(vectors[1], len(columns))
        self.raw.ridge, self.raw.sensitivity = sized(vectors[2], len(columns)), sized(vectors[3], len(columns))
        self.raw.solution, self.raw.diagonal_share = <double *>address(solution), damping.diagonal_share
        self.raw.tolerance, self.deadline = tolerance._asdict(), deadline
        with nogil:
            c.solve_subproblem(&self.raw)
        self.team.work.matrix_terms(self.raw.factor_terms, False).reads(self.raw.values_read, False)
        self.team.check()
        table = np.zeros_like(coefficients)
        self.working_set.scatter(self.raw.solution, table)
        return Outcome(
            table, self.raw.penalty_change, self.raw.solved, self.raw.certifies, self.raw.products,
            self.raw.least_pivot,
        )
