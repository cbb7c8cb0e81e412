# Kernel values.

cdef dict KERNELS = {"linear": c.LINEAR, "rbf": c.RBF, "poly": c.POLY, "laplacian": c.LAPLACIAN}
COARSE_STEPS = c.COARSE_STEPS


cdef c.Side side(Matrix matrix, const index_t[::1] rows):
    return c.Side(&matrix.raw, &rows[0], rows.shape[0])


cdef class Kernel:
    """A compiled kernel function. Each call takes chosen rows of two matrices, both dense or both CSR."""

    cdef c.Kernel raw
    cdef const double[::1] centre

    def __cinit__(self, name, double gamma, double coef0, int degree, const double[::1] centre):
        self.centre = centre
        self.raw = c.Kernel(KERNELS[name], gamma, coef0, degree, &centre[0])

    cdef run(self, Team team, Matrix left, left_rows, Matrix right, right_rows, c.Sink sink, bint single):
        if left.sparse != right.sparse or not left.raw.columns == right.raw.columns == self.centre.shape[0]:
            raise ValueError("a kernel needs two matrices of one storage and width")
        sink.symmetric = left is right and left_rows is right_rows and sink.slots == NULL
        cdef c.Side a = side(left, left_rows), b = side(right, right_rows)
        with nogil:
            if single:
                c.kernel_values_f32(&team.raw, &self.raw, a, b, &sink)
            else:
                c.kernel_values_f64(&team.raw, &self.raw, a, b, &sink)
        team.check()

    def values(self, Team team, Matrix left, left_rows, Matrix right, right_rows, out, slots=None, bint single=False):
        """Writes K(left, right) to the rows `slots` of `out`, computed in float32 if `single`.

        `out` is float64, float32, or for kernels between 0 and 1 uint16, which counts steps of 1 / COARSE_STEPS.
        """
        cdef c.Sink sink
        memset(&sink, 0, sizeof(sink))
        sink.values = address(out)
        sink.slots = <index_t *>address(slots)
        sink.stride = out.strides[0] // out.itemsize
        sink.storage = out.itemsize
        self.run(team, left, left_rows, right, right_rows, sink, single)

    def add_scores(self, Team team, Matrix left, left_rows, const double[:, ::1] coefficients, Matrix right, right_rows,
                   scores):
        """Adds coefficients' K(left, right) to `scores`, which is classes x right rows, all in float64."""
        cdef c.Sink sink
        memset(&sink, 0, sizeof(sink))
        sink.coefficients = &coefficients[0, 0]
        sink.classes = coefficients.shape[1]
        sink.scores = table(scores, sink.classes, len(right_rows))
        self.run(team, left, left_rows, right, right_rows, sink, False)
