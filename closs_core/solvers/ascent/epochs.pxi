# The state of dual ascent on a linear problem. epochs.h describes an epoch, and momentum.h the step between epochs.

# A slice has at least this many of a row's entries, or adding up the partial scores would rival computing them.
cdef double DENSE_SLICE_ENTRIES = 192, SPARSE_SLICE_ENTRIES = 64
cdef index_t MIN_BATCHES = 32  # in an epoch, so that their size can adapt
cdef double BATCH_BYTES = 1e6  # of the coefficients that a sparse batch reads, so that its update finds them in L2
cdef index_t LISTED_CLASS_COST = 6  # a class handled alone costs about this many times what it costs among all classes


cdef slice_boundaries(Matrix matrix, index_t first, index_t end):
    """The first column of each slice, and then `end`. The slices store about as much each."""
    cdef double least = SPARSE_SLICE_ENTRIES if matrix.sparse else DENSE_SLICE_ENTRIES
    cdef index_t count = 2
    while count < c.MAX_SLICES and 2 * count * least * matrix.raw.rows <= matrix.stored:
        count *= 2
    shares = np.arange(1, count) / count
    if matrix.sparse and matrix.stored:
        sample = np.sort(matrix.stored_columns(<index_t>(matrix.stored / 4096) | 1))
        inner = sample[(shares * len(sample)).astype(np.int64)]
    else:
        inner = first + c.PAD * np.round(shares * (end - first) / c.PAD)
    return np.array([first, *inner.clip(first, end), end], np.int64)


cdef class Epochs:
    """Ascent on `multipliers` (rows x classes), in place. Only the slice `columns` of the design takes
    part, and `norms` are the rows' |x|^2 over those.

    It holds three sets of coefficients, all 0 at first, in float32 if `single`: 0 is the current B, 1 the proximal
    centre, and 2 the B of the last `extrapolate`. The intercepts are apart, for the caller to read and move.
    """

    cdef c.Epochs raw
    cdef const c.EpochOps *ops
    cdef Rows rows
    cdef list arrays
    cdef object iterates
    cdef list blocks  # for each slice, its columns and a view of `iterates` as sets x classes x columns
    cdef readonly object intercepts, gains

    def __init__(
        self, Rows rows not None, columns, double[:, ::1] multipliers not None, norms, uint64_t seed, *, bint single
    ):
        cdef Matrix matrix = rows.design.matrix
        if (multipliers.shape[0], multipliers.shape[1]) != (rows.count, rows.classes) or matrix.raw.compute != NULL:
            raise ValueError("dual ascent needs stored rows, and a multiplier for each row and class")
        self.rows, self.arrays = rows, [multipliers, norms]
        self.intercepts = np.zeros(padded_classes(rows.classes))[:rows.classes]
        self.ops = &c.epoch_ops_f32 if single else &c.epoch_ops_f64
        cdef c.Epochs *e = &self.raw
        e.team, e.loss, e.design, e.seed = &rows.team.raw, rows.raw.loss, &rows.data.design, seed
        e.labels, e.weights, e.norms = rows.raw.labels, rows.raw.weights, sized(norms, rows.count)
        e.multipliers, e.intercepts = &multipliers[0, 0], <double *>address(self.intercepts)
        self.gains = np.zeros(rows.count)
        e.gains = <double *>address(self.gains)
        e.active = <index_t *>self.hold(np.empty(rows.count, np.int64))
        e.list_stride = 2 + min(rows.classes - 1, max(6, rows.classes // LISTED_CLASS_COST))
        e.lists = <int32_t *>self.hold(aligned_empty((rows.count + 1, e.list_stride), np.int32))
        e.most_rows = min(c.MAX_BATCH_ROWS, 1 + rows.count // MIN_BATCHES)
        e.sizes[0] = e.sizes[1] = c.BatchSize(rows=1, ceiling=e.most_rows)
        first, end, _ = columns.indices(matrix.raw.columns)
        dtype = np.dtype(np.float32 if single else np.float64)
        self.cut_slices(matrix, slice_boundaries(matrix, first, max(first, end)), dtype)
        self.ops.list_classes(e)

    cdef void *hold(self, array) except? NULL:
        self.arrays.append(array)
        return address(array)

    cdef cut_slices(self, Matrix matrix, const index_t[::1] firsts, dtype):
        cdef c.Epochs *e = &self.raw
        cdef index_t m = self.rows.classes, stride = padded_classes(m), s, width, used = 0
        cdef index_t *entries = NULL
        cdef c.Slice *own
        e.slice_count = firsts.shape[0] - 1
        if matrix.sparse:
            e.ops = &c.csr_slice_ops_f32 if dtype == np.float32 else &c.csr_slice_ops_f64
            e.most_entries = max(matrix.raw.longest_row, <index_t>(BATCH_BYTES / (stride * dtype.itemsize)))
            entries = <index_t *>self.hold(np.empty((matrix.raw.rows, e.slice_count + 1), np.int64))
            c.csr_slice_rows(&matrix.raw, &firsts[0], e.slice_count, entries)
        else:
            e.ops = &c.dense_slice_ops_f32 if dtype == np.float32 else &c.dense_slice_ops_f64
        widths = [padded(width) for width in np.diff(firsts)]
        self.iterates, self.blocks = aligned_empty((3, sum(widths) * stride), dtype), []
        self.iterates.fill(0)
        for s, width in enumerate(widths):
            block = self.iterates[:, used:used + width * stride]
            used += width * stride
            own = &e.slices[s]
            own.first, own.columns, own.stride = firsts[s], firsts[s + 1] - firsts[s], stride
            own.coefficients, own.scores = address(block), self.hold(np.zeros((e.most_rows + 1, stride), dtype))
            own.packed = self.hold(aligned_empty((e.ops.packed_bytes(own, e.most_rows, e.most_entries),), np.uint8))
            if matrix.sparse:
                own.entries, own.entries_step = entries + s, e.slice_count + 1
            block = block.reshape(3, width, stride).swapaxes(1, 2) if matrix.sparse else block.reshape(3, stride, width)
            self.blocks.append((slice(firsts[s], firsts[s + 1]), block[:, :m, :own.columns]))

    def write(self, int which, coefficients):
        """Sets one set of coefficients, from classes x columns."""
        for columns, block in self.blocks:
            block[which] = coefficients[:, columns]

    def read(self, int which, out):
        for columns, block in self.blocks:
            out[:, columns] = block[which]

    def run(self, c.EpochSettings settings):
        """A full epoch, and some over the active set. Returns their work, in full epochs."""
        cdef double work, earlier_batches = self.raw.batches
        with nogil:
            work = self.ops.run(&self.raw, settings)
        cdef Size size = self.rows.design.size()
        cdef double steps = work * size.rows
        self.rows.team.work.products(size, steps, 2, True).dual_steps(steps, steps * size.classes, settings.T)
        if not size.sparse:  # a batch reads the coefficients twice and writes them once, however few its rows
            self.rows.team.work.add(STORED_BYTE, 3 * (self.raw.batches - earlier_batches) * self.iterates[0].nbytes)
        self.rows.team.check()
        return work

    def extrapolate(self, double momentum, double along, double away):
        """The step of momentum.h. Returns |B|^2 and |B - Y|^2 from before it."""
        cdef c.Iterates x = c.Iterates(
            address(self.iterates[0]), address(self.iterates[1]), address(self.iterates[2]), self.iterates.shape[1]
        )
        cdef c.MomentumTotals totals
        with nogil:
            if self.ops == &c.epoch_ops_f32:
                totals = c.extrapolate_f32(self.raw.team, x, momentum, along, away)
            else:
                totals = c.extrapolate_f64(self.raw.team, x, momentum, along, away)
        self.rows.team.work.add(COEFFICIENT, x.size)
        self.rows.team.check()
        return totals.current, totals.from_centre

    def scores(self, int which, const index_t[::1] chosen not None):
        """The chosen rows' scores under one set of coefficients, rows x classes, without the intercepts."""
        if not 0 <= which < 3 or not 0 <= np.min(chosen) <= np.max(chosen) < self.rows.count:
            raise ValueError("no such rows or coefficients")
        cdef double[:, ::1] out = np.empty((chosen.shape[0], self.rows.classes))
        cdef ptrdiff_t offset = which * self.iterates.strides[0]
        with nogil:
            self.ops.scores(&self.raw, offset, &chosen[0], chosen.shape[0], &out[0, 0])
        self.rows.team.work.products(self.rows.design.size(), chosen.shape[0], 1, True).calls(1)
        self.rows.team.check()
        return out.base
