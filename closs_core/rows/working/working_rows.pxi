# Rows whose sums can be confined to some columns, and whose Hessian to a working set of coefficients.

cdef class Coordinates:
    """Some entries (classes[a], columns[a]) of a table of `shape`, sorted by column. Vectors hold those."""

    cdef const index_t[::1] classes, columns
    cdef index_t size
    cdef tuple shape
    cdef const index_t[::1] starts, members, ranks, rows  # of `triangles`
    cdef index_t triangle_entries

    def __cinit__(self, classes, columns, tuple shape not None):
        self.classes, self.columns = np.require(classes, np.int64, "CA"), np.require(columns, np.int64, "CA")
        self.size, self.shape = len(classes), shape
        cdef index_t a, class_count = shape[0], column_count = shape[1]
        cdef bint valid = 0 < self.size == len(columns)
        for a in range(self.size if valid else 0):
            valid &= 0 <= self.classes[a] < class_count and 0 <= self.columns[a] < column_count
            if a > 0 and self.columns[a - 1] >= self.columns[a]:
                valid &= self.columns[a - 1] == self.columns[a] and self.classes[a - 1] < self.classes[a]
        if not valid:
            raise ValueError(f"expected distinct entries of a table of shape {shape}, sorted by column and class")

    cdef gather(self, const double[:, :] table):
        if (table.shape[0], table.shape[1]) != self.shape:
            raise ValueError(f"expected a table of shape {self.shape}")
        vector = np.empty(self.size)
        cdef double[::1] out = vector
        cdef index_t a
        for a in range(self.size):
            out[a] = table[self.classes[a], self.columns[a]]
        return vector

    cdef void scatter(self, const double *vector, double[:, :] table) noexcept:
        cdef index_t a
        for a in range(self.size):
            table[self.classes[a], self.columns[a]] = vector[a]

    cdef c.Triangles triangles(self) except *:
        classes = np.asarray(self.classes)
        counts = np.bincount(classes, minlength=self.shape[0])
        sizes, ranks = counts * (counts + 1) // 2, np.empty(self.size, np.int64)
        starts, members = np.append(0, counts.cumsum()), np.argsort(classes, kind="stable")
        ranks[members] = np.arange(self.size) - np.repeat(starts[:-1], counts)
        self.starts, self.members, self.ranks = starts, members, ranks
        self.rows, self.triangle_entries = (sizes.cumsum() - sizes)[classes] + ranks * (ranks + 1) // 2, sizes.sum()
        return c.Triangles(&self.starts[0], &self.members[0], &self.ranks[0], &self.rows[0])


cdef class WorkingRows(Rows):
    """`WorkingSums` in closs/_rows.py describes the methods."""

    cdef Design whole
    cdef list copies  # (columns, design) for the last two choices of columns
    cdef Coordinates working_set
    cdef object table  # holds the working set's part of a vector, and zeros
    cdef c.PackedHessian hessian  # for CSR
    cdef const c.PackedOps *ops
    cdef dict buffers  # that `hessian` points into

    def __init__(self, Design design not None, labels, weights, loss, double margin):
        super().__init__(design, labels, weights, loss, margin)
        self.whole, self.copies, self.buffers = design, [], {}

    def absolute_sums(self):
        sums = np.empty(self.design.matrix.raw.columns)
        cdef double *out = <double *>address(sums)
        with nogil:
            c.rows_absolute_sums(&self.data, &self.raw, out)
        self.team.check()
        return sums

    def use_columns(self, columns):
        cdef Design design = self.whole if columns is None else self.copy_of(columns)
        self.design = self.blocks_design = design
        self.shape, self.data, self.product_data = design.shape, design.data, design.data
        self.working_set = None
        return design.matrix.stored

    cdef Design copy_of(self, columns):
        cdef Design design
        for place, (chosen, design) in enumerate(self.copies):
            if np.array_equal(chosen, columns):
                self.copies.append(self.copies.pop(place))
                return design
        del self.copies[:-1]
        source = self.whole.matrix.source
        if self.whole.matrix.chosen is not None:
            matrix = Matrix(source.take_columns(columns))
        else:
            matrix = Matrix(source[:, columns] if self.whole.matrix.sparse else np.take(source, columns, axis=1))
        design = Design(matrix, self.team, self.classes, self.whole.shift[columns], self.intercept)
        # The per-row state is laid out by the whole design's tiles and parts.
        design.data.design.chunk_rows = self.whole.data.design.chunk_rows
        design.data.tile_rows, design.data.parts = self.whole.data.tile_rows, self.whole.data.parts
        design.data.pieces = self.whole.data.pieces
        self.copies.append((np.array(columns), design))
        return design

    def select_coefficients(self, classes, columns, const double[::1] importance not None, uint64_t seed,
                            bint single):
        if self.raw.curvature == NULL:
            raise ValueError("the rows are not prepared")
        self.working_set, self.single = Coordinates(classes, columns, self.shape), single
        if not self.design.matrix.sparse:
            self.table = np.zeros(self.shape)
            return self.select(importance, 1, seed, single)
        cdef c.Sampling sampling = c.Sampling(sized(importance, self.classes), 1, seed)
        cdef double count
        self.lay_out()
        with nogil:
            count = self.ops.pack(&self.data, &self.raw, &self.hessian, sampling)
        self.sampled = count
        self.count_losses()
        self.design.count_pass()
        self.team.check()
        return count

    cdef lay_out(self):
        cdef c.PackedHessian *h = &self.hessian
        cdef index_t item = 4 if self.single else 8
        self.ops = &c.packed_ops_f32 if self.single else &c.packed_ops_f64
        is_working = np.bincount(self.working_set.columns, minlength=self.shape[1]) > 0
        places = self.buffers["places"] = np.where(is_working, is_working.cumsum() - 1, -1).astype(np.int32)
        h.size, h.features, h.width = self.working_set.size, is_working.sum(), padded_classes(self.classes)
        h.classes, h.columns = &self.working_set.classes[0], &self.working_set.columns[0]
        h.places = <int32_t *>address(places)
        h.rows = <c.PackedRow *>self.buffer("rows", self.count * sizeof(c.PackedRow))
        h.counts = <index_t *>self.buffer("counts", (self.count // self.data.tile_rows + 1) * sizeof(index_t))
        h.entries = self.buffer("entries", (<index_t>self.design.matrix.stored + self.count) * 2 * item)
        h.curvature = self.buffer("curvature", self.count * h.width * item)
        h.traces = <double *>self.buffer("traces", self.classes * sizeof(double))
        h.table = memset(self.buffer("table", h.features * h.width * item), 0, h.features * h.width * item)

    cdef void *buffer(self, name, index_t size) except? NULL:
        """Memory that is kept from step to step, which saves faulting its pages in again."""
        if len(self.buffers.get(name, ())) < size:
            self.buffers[name] = aligned_empty((size + size // 2,), np.uint8)
        return address(self.buffers[name])

    cdef Coordinates selected(self):
        if self.working_set is None:
            raise ValueError("no working set is selected")
        return self.working_set

    cdef packed_product(self, const double *vector):
        product = np.empty(self.hessian.size)
        cdef double *out = <double *>address(product)
        with nogil:
            self.ops.multiply(&self.data, &self.raw, &self.hessian, vector, out)
        cdef Size size = self.design.size()  # of which the working set's columns are packed
        self.team.work.products(Size(0, size.classes, self.hessian.size / size.classes, size.entries, True),
                                self.sampled, 2, self.single)
        self.team.check()
        return product

    def working_product(self, const double[::1] vector not None):
        cdef const double *given = sized(vector, self.selected().size)
        if self.design.matrix.sparse:
            return self.packed_product(given)
        self.working_set.scatter(given, self.table)
        return self.working_set.gather(self.hessian_product(self.table))

    def working_diagonal(self):
        cdef Coordinates working_set = self.selected()
        return self.packed_product(NULL) if self.design.matrix.sparse else working_set.gather(self.hessian_diagonal())

    def working_blocks(self, importance, double terms, uint64_t seed):
        cdef Coordinates working_set = self.selected()
        cdef c.Triangles triangles = working_set.triangles()
        cdef index_t size = working_set.triangle_entries * sizeof(double)
        cdef double *out = <double *>self.buffer("triangles", size)
        packed = self.buffers["triangles"][:size].view(np.float64)
        if not self.design.matrix.sparse:
            blocks = self.hessian_blocks(importance, 1, seed, self.single, False, self.buffers.get("blocks"))
            self.buffers["blocks"] = blocks
            if self.single:
                gather_blocks[float](working_set, triangles, blocks, out)
            else:
                gather_blocks[double](working_set, triangles, blocks, out)
            return packed
        with nogil:
            self.ops.class_blocks(&self.data, &self.hessian, triangles, terms, seed, out)
        self.team.work.grams(self.design.size(), terms * working_set.size, True).reads(len(packed), False)
        self.team.check()
        # A sample can miss all the rows of a rare feature.
        diagonal = np.add(working_set.rows, working_set.ranks)
        packed[diagonal] = np.maximum(packed[diagonal], self.packed_product(NULL))
        return packed


cdef void gather_blocks(
    Coordinates working_set, c.Triangles triangles, const cython.floating[:, :, ::1] blocks, double *out
) noexcept:
    """Packs the working set's part of each class's Gram block."""
    cdef index_t a, j, rank, column
    for a in range(working_set.size):
        j = working_set.classes[a]
        for rank in range(triangles.ranks[a] + 1):
            column = working_set.columns[triangles.members[triangles.starts[j] + rank]]
            out[triangles.rows[a] + rank] = blocks[j, column, working_set.columns[a]]
