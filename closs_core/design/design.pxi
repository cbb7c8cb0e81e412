# Matrices, and designs made of them.

# Packed rows stay in L1 if so many fit there, and otherwise in L2 beside the coefficients.
cdef double L1_CHUNK_BYTES = 24 * 1024, L1_CHUNK_ROWS = 32, L2_CHUNK_BYTES = 128 * 1024
cdef index_t TILE_ENTRIES = 2048  # three tiles of this many doubles stay near L1
cdef index_t MIN_TILE_ROWS = 64  # enough to repay a visit
cdef index_t BLAS_ROWS = 192  # with many classes, a chunk must be this tall to repay BLAS's packing of the coefficients
cdef double BLAS_CHUNK_BYTES = 8 * 2**20  # unless it would then outgrow a core's share of the last cache
# Entries for each column in a part, so that merging its sums costs a few hundredths of making them.
cdef double DENSE_PART_DEPTH = 1024, SPARSE_PART_DEPTH = 16
cdef double PART_BYTES = 64e6  # for all parts' sums
cdef double MAX_PIECES = 128  # in all parts together: four for each of 32 threads
cdef double LOSS_WORK = 20  # a loss costs about this many multiply-adds for each row and class


cdef void compute_rows(void *source, const index_t *rows, index_t count, double *out, index_t stride) noexcept with gil:
    cdef Design design = <Design>source
    block = np.asarray(<double[:count, :stride]>out)[:, :design.data.design.matrix.columns]
    try:
        design.matrix.source.compute(np.asarray(<index_t[:count]><index_t *>rows), block)
    except BaseException as error:
        block[...] = 0
        design.team.error = error
        c.team_stop(&design.team.raw, c.INTERRUPTED)


cdef class Matrix:
    """A view of a float array, of a canonical CSR matrix, of a `RowView` of either, or of an object with `shape` and
    `compute(rows, out)`.

    Whatever a read depends on is checked here, once. Canonical means sorted, and without duplicate entries.
    """

    cdef c.Matrix raw
    cdef readonly object source
    cdef readonly bint sparse
    cdef readonly double stored  # entries
    cdef tuple arrays  # those that `raw` points into, which a sparse source may drop
    cdef object chosen, entries_before  # the rows of a `RowView`, or None; for CSR, the entries before each row

    def __cinit__(self, source):
        if len(source.shape) != 2 or min(source.shape) < 0:
            raise ValueError(f"expected a matrix, got shape {source.shape}")
        self.source = source
        self.raw.rows, self.raw.columns = source.shape
        self.stored = <double>self.raw.rows * self.raw.columns
        if hasattr(source, "take_columns"):
            self.choose_rows(source.rows, source.X.shape)
            source = source.X
        self.sparse = hasattr(source, "indptr")
        if self.sparse:
            self.view_csr(source)
        elif hasattr(source, "compute"):
            self.raw.compute = compute_rows
        else:
            self.view_values(source)
            self.raw.row_step = source.strides[0] // source.itemsize
            self.raw.column_step = source.strides[1] // source.itemsize

    cdef choose_rows(self, rows, shape):
        self.chosen = rows = np.array(rows, np.int64)  # a copy, so that it stays as it was checked
        if rows.shape != (self.raw.rows,) or tuple(shape[1:]) != (self.raw.columns,):
            raise ValueError(f"expected a vector of row indices and a matrix, got shapes {rows.shape} and {shape}")
        if len(rows) and not (rows[0] >= 0 and rows[-1] < shape[0] and (rows[:-1] < rows[1:]).all()):
            raise ValueError(f"expected rising row indices in range({shape[0]})")
        self.raw.chosen = <index_t *>address(rows)

    cdef stored_columns(self, index_t step):
        """The column of every `step`-th entry of a CSR matrix."""
        _, indices, indptr = self.arrays
        entries = np.arange(0, <index_t>self.stored, step)
        if self.chosen is not None:
            rows = np.searchsorted(self.entries_before, entries, "right") - 1
            entries += indptr[self.chosen[rows]] - self.entries_before[rows]
        return indices[entries]

    cdef view_values(self, values):
        if not isinstance(values, np.ndarray):
            raise ValueError(f"expected an array or a CSR matrix, got {type(values).__name__}")
        if values.dtype not in (np.float32, np.float64) or not values.flags.aligned:
            raise ValueError(f"expected aligned float32 or float64 values, got {values.dtype}")
        self.raw.values = address(values)
        self.raw.single = values.itemsize == 4

    cdef view_csr(self, source):
        if source.format != "csr":
            raise ValueError(f"expected a sparse matrix in CSR format, got {source.format.upper()}")
        values, indices, indptr = self.arrays = source.data, source.indices, source.indptr
        for array in self.arrays:
            if not (isinstance(array, np.ndarray) and array.ndim == 1 and array.flags.c_contiguous):
                raise ValueError("expected the arrays of a CSR matrix to be contiguous vectors")
        if indices.dtype != indptr.dtype or indices.dtype not in (np.int32, np.int64):
            raise ValueError(f"expected int32 or int64 indices, got {indices.dtype} and {indptr.dtype}")
        if not (indices.flags.aligned and indptr.flags.aligned):
            raise ValueError("expected aligned indices")
        self.view_values(values)
        self.raw.indices = address(indices)
        self.raw.indptr = address(indptr)
        self.raw.wide = indices.itemsize == 8
        if len(indptr) - 1 != source.shape[0] or not c.csr_measure_rows(&self.raw, min(len(values), len(indices))):
            raise ValueError("corrupt sparse matrix: its indptr does not match its rows and entries")
        if not c.csr_columns_rise(&self.raw):
            raise ValueError("corrupt sparse matrix: its column indices are outside its shape, or not canonical")
        self.entries_before = indptr
        if self.chosen is not None:
            self.entries_before = np.append(0, np.cumsum(indptr[self.chosen + 1] - indptr[self.chosen], dtype=np.int64))
            self.raw.chosen_entries = <index_t *>address(self.entries_before)
        self.stored = self.entries_before[-1]


cdef c.Data tiled(Team team, index_t rows, int classes, Matrix matrix=None):
    """Cuts the rows, by the size of the problem alone. From the smallest: chunks, which are packed and multiplied at
    once; tiles, which a loss sees at once; pieces, which are tasks; and parts, which have sums of their own."""
    if classes < 1 or rows < 0:
        raise ValueError(f"expected at least one class and no negative count of rows, got {classes} and {rows}")
    cdef c.Data data
    memset(&data, 0, sizeof(data))
    cdef double columns = 1 if matrix is None else matrix.raw.columns + 1
    cdef double entries = rows + (0 if matrix is None else matrix.stored)
    cdef index_t tile = min(max(TILE_ENTRIES // classes, MIN_TILE_ROWS), c.MAX_TILE_ROWS), chunk = tile
    cdef bint dense = matrix is not None and not matrix.sparse
    if dense:
        chunk_bytes = L1_CHUNK_BYTES if 8 * columns * L1_CHUNK_ROWS <= L1_CHUNK_BYTES else L2_CHUNK_BYTES
        chunk = max(min(<index_t>(chunk_bytes / (8 * columns)), tile), c.PAD)
        wants_blas = classes >= BLAS_ROWS // 2 or matrix.raw.compute != NULL
        if wants_blas and 8 * columns * BLAS_ROWS < BLAS_CHUNK_BYTES:
            tile = chunk = BLAS_ROWS
    data.team = &team.raw
    data.design.matrix.rows = rows
    data.design.classes = classes
    data.design.chunk_rows = chunk = chunk // c.PAD * c.PAD
    data.tile_rows = tile // chunk * chunk
    cdef double max_parts = entries / (columns * (DENSE_PART_DEPTH if dense else SPARSE_PART_DEPTH))
    max_parts = max(min(max_parts, PART_BYTES / (8 * classes * columns)), 2)
    cdef double work = classes * (entries + LOSS_WORK * rows), tiles = rows / <double>tile
    data.parts = c.team_parts(work, min(max_parts, tiles))
    data.pieces = c.team_parts(work / data.parts, min(tiles, MAX_PIECES) / data.parts)
    return data


cdef class Design:
    """A matrix less a shift of each column, with a last column of `constant` unless that is 0."""

    cdef c.Data data
    cdef readonly Matrix matrix
    cdef readonly Team team
    cdef readonly object shift, order
    cdef readonly tuple shape  # of coefficients: classes x columns, in memory order `order`

    def __cinit__(self, Matrix matrix not None, Team team not None, int classes, shift=None, double constant=0):
        self.matrix, self.team = matrix, team
        self.shape = (classes, matrix.raw.columns + (constant != 0))
        self.order = "F" if matrix.sparse else "C"
        self.shift = np.zeros(matrix.raw.columns) if shift is None else np.require(shift, np.float64, "CA")
        if self.shift.shape != (matrix.raw.columns,):
            raise ValueError(f"expected a shift for each of {matrix.raw.columns} columns, got {self.shift.shape}")
        self.data = tiled(team, matrix.raw.rows, classes, matrix)
        self.data.ops = &c.csr_ops if matrix.sparse else &c.dense_ops_f64
        self.data.design.matrix = matrix.raw
        self.data.design.matrix.source = <void *>self
        self.data.design.constant = constant
        if not matrix.sparse or (shift is not None and self.shift.any()):
            self.data.design.shift = <double *>address(self.shift)

    cdef conform(self, coefficients):
        coefficients = np.asarray(coefficients, np.float64, self.order)
        if coefficients.shape != self.shape:
            raise ValueError(f"expected coefficients of shape {self.shape}, got {coefficients.shape}")
        return coefficients if coefficients.flags.aligned else coefficients.copy(self.order)

    cdef c.Data data_in(self, bint single):
        cdef c.Data data = self.data
        if single and not self.matrix.sparse:
            data.ops = &c.dense_ops_f32
        return data

    cdef Size size(self):
        cdef double rows = self.matrix.raw.rows, entries = self.matrix.stored / max(rows, 1) + 1
        return Size(rows, self.shape[0], self.shape[1], entries, self.matrix.sparse)

    cdef count_pass(self):
        self.team.work.products(self.size(), self.matrix.raw.rows, 1, False)

    cdef empty(self):
        return np.empty(self.shape, order=self.order)

    def product(self, coefficients, entries="values"):
        """The scores, rows x classes. `entries` may also be "squares", or for CSR "pattern"."""
        coefficients = self.conform(coefficients)
        out = np.empty((self.matrix.raw.rows, self.shape[0]))
        cdef c.Table scores = table(out.T, self.shape[0], self.matrix.raw.rows)
        cdef const double *start = <double *>address(coefficients)
        cdef c.Entries kind = ENTRIES[entries]
        with nogil:
            c.design_product(&self.data, kind, start, scores)
        self.count_pass()
        self.team.check()
        return out

    def transposed_product(self, factors, entries="values"):
        """The sum of the rows times `factors`, which is rows x classes, in the shape of coefficients."""
        out = self.empty()
        cdef c.Table given = table(factors.T, self.shape[0], self.matrix.raw.rows)
        cdef double *sums = <double *>address(out)
        cdef c.Entries kind = ENTRIES[entries]
        with nogil:
            c.design_transposed_product(&self.data, kind, given, sums)
        self.count_pass()
        self.team.check()
        return out


cdef dict ENTRIES = {"values": c.VALUES, "squares": c.SQUARES, "pattern": c.PATTERN}
