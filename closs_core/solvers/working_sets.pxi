# Dual ascent on cached rows of a kernel matrix.

cdef c.KernelRows cached_rows(cache, const index_t[::1] slots) except *:
    if cache.dtype not in (np.uint16, np.float32) or not cache.flags.c_contiguous:
        raise ValueError("a kernel cache must be contiguous uint16 or float32")
    return c.KernelRows(<char *>address(cache), cache.itemsize, &slots[0], cache.shape[1], slots.shape[0])


def add_cached_scores(Team team, cache, slots, const double[:, ::1] coefficients, double[:, ::1] scores):
    """scores += coefficients' cache[slots], in float32."""
    cdef c.KernelChange change
    change.rows = cached_rows(cache, slots)
    change.amounts, change.classes = &coefficients[0, 0], scores.shape[0]
    cdef c.Table out = c.Table(&scores[0, 0], scores.shape[1], 1)
    with nogil:
        c.kernel_apply(&team.raw, change, scores.shape[1], out, NULL, NULL)
    team.check()


cdef class WorkingSetAscent(Ascent):
    """The rows `chosen`, in sets of `size`. They lie in `slots` of `cache`; `diagonal` and `multipliers`
    are theirs alone. It keeps `scores` (classes x the cache's width) and `intercept` up to date."""

    cdef c.WorkingSets sets

    def __init__(self, ScoredRows rows not None, double C, double temperature, multipliers, const index_t[::1] chosen,
                 index_t size, cache, slots, diagonal, double[:, ::1] scores, double[::1] intercept, double stiffness,
                 seed):
        labels, costs = rows.labels.take(chosen), C * rows.weights.take(chosen)
        self.setup(rows, labels, costs, diagonal + stiffness, multipliers, temperature, seed)
        self.arrays += [chosen, cache, slots, scores, intercept]
        self.design.classes = rows.classes
        cdef c.WorkingSets *sets = &self.sets
        sets.rows = cached_rows(cache, slots)
        sets.columns, sets.size = &chosen[0], size
        sets.scores = table(np.asarray(scores), rows.classes, cache.shape[1])
        sets.intercept, sets.stiffness = &intercept[0], stiffness
        size = padded(size)
        sets.gram = <float *>self.hold(aligned_empty((size, size), np.float32))
        sets.score_changes = <float *>self.hold(aligned_empty((rows.classes, size), np.float32))
        sets.start = <double *>self.hold(np.empty((size, rows.classes)))
        for k in range(2):
            sets.amounts[k] = <double *>self.hold(np.empty((size, rows.classes)))
        sets.slots = <index_t *>self.hold(np.empty(size, np.int64))

    cdef int advance(self) except -1:
        with nogil:
            c.ascend_working_sets(&self.raw, &self.sets)
        return 0
