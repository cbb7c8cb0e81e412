# Dual block ascent, on a design or on a working set of a kernel problem.

cdef double FOCUS = 0.01  # see ascent.h; larger shares lose more to full epochs than they save


cdef class Ascent:
    """Ascent on `multipliers` (rows x classes), in place. `imbalance` gathers the change in the rows' coefficients."""

    cdef c.Ascent raw
    cdef c.Design design
    cdef Team team
    cdef double margin
    cdef list arrays
    cdef readonly object imbalance

    cdef void *hold(self, array) except? NULL:
        self.arrays.append(array)
        return address(array)

    cdef setup(self, ScoredRows rows, labels, costs, norms, double[:, ::1] multipliers, double temperature, seed):
        n, m = multipliers.shape[0], multipliers.shape[1]
        self.team, self.arrays, self.imbalance = rows.team, [], np.zeros(m)
        self.raw.team, self.raw.loss, self.raw.design = &rows.team.raw, rows.raw.loss, &self.design
        self.raw.rows, self.margin, self.raw.T, self.raw.seed = n, rows.margin, temperature, seed
        self.raw.labels = <int32_t *>self.hold(np.ascontiguousarray(labels, np.int32))
        self.raw.costs = <double *>self.hold(np.ascontiguousarray(costs, np.float64))
        self.raw.norms = <double *>self.hold(np.ascontiguousarray(norms, np.float64))
        self.raw.multipliers = <double *>self.hold(multipliers)
        self.raw.imbalance = <double *>address(self.imbalance)
        self.raw.active = <index_t *>self.hold(np.empty(n, np.int64))
        self.raw.live = <int32_t *>self.hold(np.empty((n, m), np.int32))
        self.raw.live_counts = <int32_t *>self.hold(np.empty(n, np.int32))

    def run(self, double reduction, double effort, double negligible, double relaxation, double headroom):
        """One epoch over all rows and classes, then epochs over the live ones until the gain falls by `reduction` or
        they have done `effort` times as much work. Returns the first epoch's gain, and the work in full epochs."""
        cdef double first, full
        self.raw.negligible, self.raw.relaxation, self.raw.work = negligible, relaxation, 0
        self.raw.margin, self.raw.focus = self.margin * (1 + headroom), FOCUS
        with nogil:
            level.ascent_epoch(&self.raw, True)
            first, full = self.raw.gain, max(self.raw.work, 1)
            while self.raw.gain > reduction * first and 0 < self.raw.next_work < (1 + effort) * full - self.raw.work:
                if self.raw.team.stopped:
                    break
                level.ascent_epoch(&self.raw, False)
        self.team.check()
        return first, self.raw.work / full


cdef class LinearAscent(Ascent):
    """`weights` must start as those that the multipliers imply, and is kept so. Its intercept is in units of
    `constant`, and moves as that feature's weight would under an augmented Lagrangian."""

    cdef readonly object weights

    def __init__(self, Rows rows not None, double C, double temperature, multipliers, norms, double constant, seed):
        self.setup(rows, rows.labels, C * rows.weights, norms + constant ** 2, multipliers, temperature, seed)
        self.arrays.append(rows)
        self.design = rows.data.design
        self.design.constant = constant
        self.raw.ops = &rows.data.ops.row
        self.raw.scratch = self.hold(aligned_empty((rows.data.ops.scratch_bytes(&self.design),), np.uint8))
        inner_weights = aligned_empty((rows.data.ops.model_bytes(&self.design) // 8,))
        inner_weights.fill(0)
        self.raw.weights = self.hold(inner_weights)
        self.weights = inner_weights.reshape((rows.classes, -1), order=rows.order)[:, :rows.shape[1]]
        if constant:
            self.raw.intercepts = <double *>address(self.weights[:, -1])
            self.raw.intercept_step = self.weights.strides[0] // 8


cdef class WorkingSetAscent(Ascent):
    """The rows `chosen`, with their float32 Gram matrix, whose rows are padded, and their scores, rows x classes."""

    def __init__(self, ScoredRows rows not None, double C, double temperature, multipliers, chosen,
                 const float[:, ::1] gram, const double[:, ::1] scores, seed):
        norms = np.asarray(gram).diagonal()
        self.setup(rows, rows.labels[chosen], C * rows.weights[chosen], norms, multipliers, temperature, seed)
        self.design.classes = rows.classes
        self.design.matrix.values = self.hold(gram)
        self.design.matrix.single = True
        self.design.matrix.row_step = gram.shape[1]
        self.design.shift = <double *>self.hold(scores)
        self.raw.ops = level.working_set
        changes = aligned_empty((rows.classes, gram.shape[1]), np.float32)
        changes.fill(0)
        self.raw.weights = self.hold(changes)
