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
        self.raw.buffers = <double *>self.hold(aligned_empty((c.ASCENT_BUFFERS, padded(m + 1))))

    cdef int advance(self) except -1:
        raise NotImplementedError

    def run(self, double reduction, double effort, double negligible, double relaxation, double headroom):
        """Under the settings of ascent.h; `headroom` is a share by which to raise the margin."""
        self.raw.reduction, self.raw.effort, self.raw.focus = reduction, effort, FOCUS
        self.raw.negligible, self.raw.relaxation, self.raw.margin = negligible, relaxation, self.margin * (1 + headroom)
        self.advance()
        self.team.check()


cdef class LinearAscent(Ascent):
    """`weights` must start as those that the multipliers imply, and is kept so. Its intercept is in units of
    `constant`, and moves as that feature's weight would under an augmented Lagrangian."""

    cdef readonly object weights
    cdef readonly double gain, work  # of the last run's first epoch; of that run, in full epochs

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

    cdef int advance(self) except -1:
        with nogil:
            self.gain = c.ascent_run(&self.raw, 0)
        self.work = self.raw.work
        return 0
