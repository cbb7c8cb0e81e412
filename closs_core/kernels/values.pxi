# Kernel values.

cdef dict KERNELS = {"linear": c.LINEAR, "rbf": c.RBF, "poly": c.POLY, "laplacian": c.LAPLACIAN}
COARSE_STEPS, FAR_EXPONENT = c.COARSE_STEPS, c.FAR_EXPONENT


cdef const index_t *indices_below(const index_t[::1] indices, index_t limit) except? NULL:
    """The start of `indices`, which must all lie in range(limit)."""
    cdef index_t i
    cdef bint outside = False
    for i in range(indices.shape[0]):
        outside |= <uint64_t>indices[i] >= <uint64_t>limit
    if outside:
        raise ValueError(f"a row index is not in range({limit})")
    return &indices[0]


cdef c.Side side(Matrix matrix, const index_t[::1] rows) except *:
    if rows is None:
        raise ValueError("expected an array of row indices")
    return c.Side(&matrix.raw, indices_below(rows, matrix.raw.rows), rows.shape[0])


cdef int check_sides(Matrix left, Matrix right, index_t columns) except -1:
    if left.sparse != right.sparse or not left.raw.columns == right.raw.columns == columns:
        raise ValueError("a kernel needs two matrices of one storage and width")
    if left.raw.compute != NULL or right.raw.compute != NULL or not 0 < columns < 2**31 - 1:
        raise ValueError("a kernel needs stored matrices, with at least one column and fewer than 2**31 - 1")
    return 0


cdef c.Kernel kernel_function(name, double gamma, double coef0, int degree) except *:
    """A kernel without a centre."""
    if name not in KERNELS:
        raise ValueError(f"there is no compiled kernel called {name!r}")
    return c.Kernel(KERNELS[name], gamma, coef0, degree, NULL, NULL, 0)


cdef class Kernel:
    """A compiled kernel function. Each call takes chosen rows of two matrices, both dense or both CSR.

    If both sides are the very same objects, only half of the values are computed. With `single`, they are computed in
    float32.
    """

    cdef c.Kernel raw
    cdef const double[::1] centre
    cdef const index_t[::1] shifted

    def __cinit__(self, name, double gamma, double coef0, int degree, const double[::1] centre not None):
        self.centre, self.shifted = centre, np.flatnonzero(centre)
        self.raw = kernel_function(name, gamma, coef0, degree)
        self.raw.centre, self.raw.shifted, self.raw.shifted_count = &centre[0], &self.shifted[0], len(self.shifted)

    cdef int run(self, Team team, Matrix left, left_rows, Matrix right, right_rows, c.Sink sink, bint single) except -1:
        check_sides(left, right, self.centre.shape[0])
        sink.symmetric = left is right and left_rows is right_rows and sink.slots == NULL
        cdef c.Side a = side(left, left_rows), b = side(right, right_rows)
        with nogil:
            if single:
                c.kernel_values_f32(&team.raw, &self.raw, a, b, &sink)
            else:
                c.kernel_values_f64(&team.raw, &self.raw, a, b, &sink)
        cdef double count = <double>a.count * b.count, computed = count / 2 if sink.symmetric else count
        team.work.kernel_values(computed, left.stored / max(left.raw.rows, 1), left.sparse, single)
        team.work.matrix_terms(count * sink.classes, single).add_bytes(count * sink.storage)
        return team.check()

    def values(self, Team team not None, Matrix left not None, left_rows, Matrix right not None, right_rows, out,
               const index_t[::1] slots=None, bint single=False):
        """Writes K(left, right) to the start of the rows `slots` of `out`, or of its first rows.

        `out` is float64, float32, or for kernels between 0 and 1 uint16, which counts steps of 1 / COARSE_STEPS.
        """
        rows, columns = len(left_rows), len(right_rows)
        if rows == 0 or columns == 0:
            return
        if out.dtype not in (np.float64, np.float32, np.uint16) or not (out.flags.writeable and out.flags.aligned):
            raise ValueError(f"expected a writeable, aligned array of float64, float32 or uint16, got {out.dtype}")
        if out.ndim != 2 or out.shape[1] < columns or (len(out) < rows if slots is None else len(slots) != rows):
            raise ValueError(f"{rows} x {columns} kernel values do not fit these rows of an array of shape {out.shape}")
        if columns > 1 and out.strides[1] != out.itemsize:
            raise ValueError("each row of kernel values must be contiguous")
        cdef c.Sink sink
        memset(&sink, 0, sizeof(sink))
        sink.values = address(out)
        if slots is not None:
            sink.slots = indices_below(slots, len(out))
        sink.stride = out.strides[0] // out.itemsize
        sink.storage = out.itemsize
        self.run(team, left, left_rows, right, right_rows, sink, single)

    def add_scores(self, Team team not None, Matrix left not None, left_rows, coefficients, Matrix right not None,
                   right_rows, scores, bint single=False):
        """scores (classes x right rows) += coefficients' K(left, right). Zero coefficients are skipped."""
        if not (coefficients.flags.aligned and coefficients.flags.forc):
            coefficients = coefficients.copy()
        if not (scores.flags.writeable and scores.flags.aligned):
            raise ValueError("the scores must be writeable and aligned")
        cdef c.Sink sink
        memset(&sink, 0, sizeof(sink))
        sink.classes = len(scores)
        sink.coefficients = table(coefficients.T, sink.classes, len(left_rows))
        sink.scores = table(scores, sink.classes, len(right_rows))
        if sink.classes:
            self.run(team, left, left_rows, right, right_rows, sink, single)


def few_row_scores(Team team not None, name, double gamma, double coef0, int degree, Matrix support not None,
                   const double[:, ::1] coefficients not None, Matrix x not None):
    """K(x, support) coefficients', with no set-up and no BLAS. It takes a pass over the model for each row of x."""
    check_sides(support, x, x.raw.columns)
    is_contiguous = support.sparse or support.raw.column_step == 1 or support.raw.columns == 1
    if support.chosen is not None or not is_contiguous:
        raise ValueError("the support vectors must be a whole stored matrix, with contiguous rows")
    if coefficients.shape[1] != support.raw.rows:
        raise ValueError(f"{coefficients.shape[1]} coefficients for {support.raw.rows} support vectors")
    cdef c.Kernel kernel = kernel_function(name, gamma, coef0, degree)
    cdef index_t classes = coefficients.shape[0]
    scores = np.empty((x.raw.rows, classes))
    cdef double *out = <double *>address(scores)
    with nogil:
        c.few_row_scores(&team.raw, &kernel, &support.raw, &coefficients[0, 0], classes, &x.raw, out)
    team.check()
    return scores


def nearest_centres(Team team not None, Matrix x not None, const double[:, ::1] directions not None,
                    const double[::1] constants not None, index_t count):
    """The places and the values of the `count` smallest entries in each row of x directions + constants.

    The length of `constants` must be `padded`.
    """
    cdef index_t centres = constants.shape[0]
    check_sides(x, x, directions.shape[0])
    if not 0 < count <= centres == directions.shape[1] == padded(centres):
        raise ValueError("the shapes of the arguments disagree")
    places, values = np.empty((x.raw.rows, count), np.int64), np.empty((x.raw.rows, count))
    cdef void *at = address(places)
    cdef void *out = address(values)
    with nogil:
        c.nearest_centres(
            &team.raw, &x.raw, &directions[0, 0], &constants[0], centres, count, <index_t *>at, <double *>out
        )
    team.check()
    return places, values


def cell_scores(Team team not None, name, double gamma, Matrix vectors not None,
                const double[:, ::1] coefficients not None, sizes, Matrix x not None, cells):
    """K(x, vectors) coefficients', where each row of x meets only the vectors of its cell.

    The cells' vectors lie end to end, and `sizes` counts them. Both matrices are dense, and the kernel decays.
    """
    check_sides(vectors, x, x.raw.columns)
    if x.sparse or vectors.chosen is not None or not (vectors.raw.column_step == 1 or x.raw.columns == 1):
        raise ValueError("the support vectors must be a whole dense matrix, with contiguous rows")
    counts, ends = np.bincount(cells, minlength=len(sizes)), np.cumsum(sizes)
    if not (len(cells) == x.raw.rows > 0 and len(counts) == len(sizes) and 0 < min(sizes) <= max(sizes) <= ends[-1]
            == vectors.raw.rows == coefficients.shape[1]):
        raise ValueError("the shapes of the arguments disagree")
    cdef const index_t[:, ::1] tasks = np.array([
        (ends[cell] - sizes[cell], ends[cell], first, min(first + c.CELL_TASK_ROWS, end))
        for cell, end in enumerate(np.cumsum(counts))
        for first in range(end - counts[cell], end, c.CELL_TASK_ROWS)
    ], np.int64)
    cdef const index_t[::1] rows = np.argsort(cells, kind="stable")
    cdef c.Kernel kernel = kernel_function(name, gamma, 0, 1)
    scores = np.empty((x.raw.rows, coefficients.shape[0]))
    cdef c.CellScores s = c.CellScores(
        &kernel, &vectors.raw, &x.raw, &coefficients[0, 0], coefficients.shape[0], &rows[0],
        <const c.CellTask *>&tasks[0, 0], <double *>address(scores),
    )
    with nogil:
        c.cell_scores(&team.raw, &s, tasks.shape[0])
    team.check()
    return scores


SHAPLEY_NODES, SHAPLEY_VECTORS = c.SHAPLEY_NODES, c.SHAPLEY_VECTORS


def shapley_sums(name, double gamma, const double[:, ::1] x not None, const double[:, ::1] background not None,
                 const double[:, ::1] vectors not None, const double[:, ::1] coefficients not None,
                 const index_t[::1] starts not None, const double[:, ::1] quadrature not None):
    """Shapley values, rows x groups x outputs, summed over the background. See kernels/shapley.h for the shapes.

    `quadrature` has a row of nodes and a row of weights.
    """
    cdef c.Kernel kernel = kernel_function(name, gamma, 0, 1)
    cdef c.Shapley s
    s.rows, s.background_rows, s.groups = x.shape[0], background.shape[0], starts.shape[0] - 1
    s.count, s.outputs, s.node_count = vectors.shape[1], coefficients.shape[0], quadrature.shape[1]
    if (
        min(s.rows, s.background_rows, s.groups, s.count, s.outputs, s.node_count, x.shape[1]) < 1
        or not x.shape[1] == background.shape[1] == vectors.shape[0] == starts[s.groups]
        or coefficients.shape[1] != s.count or s.count % c.SHAPLEY_VECTORS
        or quadrature.shape[0] != 2 or s.node_count % c.SHAPLEY_NODES
    ):
        raise ValueError("the shapes of the arguments disagree")
    s.starts = indices_below(starts, x.shape[1] + 1)
    s.x, s.background, s.vectors, s.coefficients = &x[0, 0], &background[0, 0], &vectors[0, 0], &coefficients[0, 0]
    s.nodes, s.weights = &quadrature[0, 0], &quadrature[1, 0]
    scratch = np.empty((2 * s.rows + 1 + c.SHAPLEY_NODES) * s.groups * c.SHAPLEY_VECTORS)
    values = np.zeros((s.rows, s.groups, s.outputs))
    s.scratch, s.values = <double *>address(scratch), <double *>address(values)
    with nogil:
        c.add_shapley_values(&kernel, &s)
    return values
