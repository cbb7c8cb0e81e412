# The linear algebra of a pivoted Cholesky factor. factor.h says what each function does.

cdef double MAX_GRAM_PARTS = 32  # each has a Gram matrix of its own to merge


cdef c.Block block_of(array, index_t rows, index_t columns, bint written=False) except *:
    """A float64 matrix of this shape, with contiguous rows."""
    cdef const double[:, :] view = array
    if (view.shape[0], view.shape[1]) != (rows, columns) or not array.flags.aligned:
        raise ValueError(f"expected an aligned array of shape {(rows, columns)}, got {array.shape}")
    if rows and columns and (columns > 1 and view.strides[1] != 8 or rows > 1 and view.strides[0] < 8 * columns):
        raise ValueError("expected an array with contiguous rows")
    if written and not array.flags.writeable:
        raise ValueError("expected a writeable array")
    return c.Block(<double *>&view[0, 0], rows, columns, max(view.strides[0] // 8, columns))


def subtract_product(Team team not None, a, b, out):
    rows, depth, columns = len(a), len(b), b.shape[1]
    cdef c.Block left = block_of(a, rows, depth), right = block_of(b, depth, columns)
    cdef c.Block result = block_of(out, rows, columns, True)
    with nogil:
        c.subtract_product(&team.raw, left, right, result)
    team.work.matrix_terms(rows * depth * columns, False).reads(depth * columns, False)
    team.check()


def solve_columns(Team team not None, lower, b, double[::1] residual not None):
    cdef c.Block triangle = block_of(lower, len(b), len(b)), sides = block_of(b, len(b), len(residual), True)
    if sides.columns != padded(sides.columns):
        raise ValueError("expected a padded number of columns")
    with nogil:
        c.solve_columns(&team.raw, triangle, sides, &residual[0])
    team.work.matrix_terms(b.size * len(b), False)
    team.check()


def solve_rows(Team team not None, lower, b):
    cdef c.Block triangle = block_of(lower, len(lower), len(lower)), sides = block_of(b, len(b), len(lower), True)
    with nogil:
        c.solve_rows(&team.raw, triangle, sides)
    team.work.matrix_terms(b.size * len(lower) / 2, False)
    team.check()


def transposed_copy(Team team not None, a):
    out = np.empty(a.shape[::-1])
    cdef c.Block source = block_of(a, len(a), len(out)), copy = block_of(out, len(out), len(a))
    with nogil:
        c.transpose_block(&team.raw, source, copy)
    team.work.reads(4 * a.size, False)
    team.check()
    return out


def row_gram(Team team not None, a):
    """a a'"""
    cdef c.Block rows = block_of(a, len(a), a.shape[1])
    cdef index_t parts = c.team_parts(a.size * rows.rows, min(MAX_GRAM_PARTS, rows.columns // (rows.rows + 1)))
    cdef double[:, :, ::1] grams = np.zeros((parts, rows.rows, rows.rows))
    if rows.rows and rows.columns:
        with nogil:
            c.partial_grams(&team.raw, rows, parts, &grams[0, 0, 0])
    team.check()
    upper = np.sum(grams, axis=0)
    return upper + np.triu(upper, 1).T


def eliminate_candidates(corner, overlap, const double[::1] thresholds not None, index_t most):
    """The candidates chosen, in order, and the lower Cholesky factor of their block of `corner`."""
    cdef index_t count = len(thresholds), done
    corner, overlap = np.array(corner, order="C"), None if overlap is None else np.array(overlap, order="C")
    order, columns = np.empty(count, np.int64), np.empty((count, count))
    cdef double *second = NULL
    if overlap is not None:
        second = block_of(overlap, count, count).at
    done = c.eliminate_candidates(
        count, block_of(corner, count, count).at, second, &thresholds[0], min(most, count), <index_t *>address(order),
        <double *>address(columns)
    )
    return order[:done], np.tril(columns[:done].T[order[:done]])
