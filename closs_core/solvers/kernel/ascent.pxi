# Dual ascent on the exact kernel problem. solvers/kernel/dual.h has the formulas.

cdef double ROUNDING_CHANGE = 1e-15  # of a row's largest coefficient


cdef class KernelIterate:
    """A point of the dual, and the model that it implies. The arrays are changed in place, and never replaced.

    `multipliers` and `coefficients` are rows x classes; the coefficients of a loss that is not relative are not yet
    centred over the classes. `scores` is classes x padded rows, without the intercept. `sizes` holds each row's largest
    coefficient, and `imbalance` each class's sum.
    """

    cdef c.KernelDual raw
    cdef readonly ScoredRows rows
    cdef readonly object diagonal, multipliers, coefficients, sizes, scores, intercept, imbalance

    def __init__(self, ScoredRows rows not None, diagonal):
        cdef index_t n = rows.count, m = rows.classes
        self.rows, self.diagonal = rows, np.ascontiguousarray(diagonal, np.float64).reshape(n)
        self.multipliers, self.coefficients, self.sizes = np.zeros((n, m)), np.zeros((n, m)), np.zeros(n)
        self.scores, self.intercept, self.imbalance = np.zeros((m, row_stride(n))), np.zeros(m), np.zeros(m)
        self.raw.loss, self.raw.rows, self.raw.classes = rows.raw.loss, n, m
        self.raw.labels, self.raw.weights = rows.raw.labels, rows.raw.weights
        self.raw.diagonal = <double *>address(self.diagonal)
        self.raw.multipliers = <double *>address(self.multipliers)
        self.raw.scores = table(self.scores, m, row_stride(n))
        self.raw.intercept = <double *>address(self.intercept)
        self.raw.imbalance = <double *>address(self.imbalance)

    def pose(self, double C, double temperature, double margin, double intercept_weight):
        """Sets the problem that the steps solve."""
        self.raw.C, self.raw.T, self.raw.margin, self.raw.intercept_weight = C, temperature, margin, intercept_weight

    def neglect(self, double budget, uint64_t seed):
        """Lets the smallest multipliers stay at 0, at a cost to the duality gap of about `budget`."""
        self.raw.least_gap = c.pairs_least_gap(&self.raw, budget, seed)

    def update_coefficients(self, const index_t[::1] chosen not None):
        """Makes these rows' coefficients follow their multipliers. Returns the rows that moved, and their changes."""
        cdef double[:, ::1] coefficients = self.coefficients, changes = np.empty((chosen.shape[0], self.raw.classes))
        cdef double[::1] sizes = self.sizes
        cdef index_t[::1] moved = np.empty(chosen.shape[0], np.int64)
        cdef index_t i, j, row, count = 0
        cdef double size, largest
        cdef double *change
        cdef double *held
        check_range(chosen, self.raw.rows)
        for i in range(chosen.shape[0]):
            row = moved[count] = chosen[i]
            change, held = &changes[count, 0], &coefficients[row, 0]
            imply_row(self.rows, self.raw.C, row, self.raw.multipliers + row * self.raw.classes, change)
            size = largest = 0
            for j in range(self.raw.classes):
                held[j], change[j] = change[j], change[j] - held[j]
                size, largest = max(size, fabs(held[j])), max(largest, fabs(change[j]))
            sizes[row] = size
            count += largest > ROUNDING_CHANGE * size
        return moved.base[:count], changes.base[:count]

    def select(self, const double[::1] gaps not None, double lookahead, index_t most_new, int new_classes,
               uint64_t seed):
        """A working set: its rows in rising order, a mask of their classes (rows x classes), and the number of rows
        that the two limits left out, whole or in part."""
        if gaps.shape[0] != self.raw.rows:
            raise ValueError("each row needs a gap")
        cdef index_t[::1] chosen = np.empty(self.raw.rows, np.int64)
        cdef unsigned char[:, ::1] listed = np.empty((self.raw.rows, self.raw.classes), np.uint8)
        cdef c.Selection selection = c.Selection(&gaps[0], lookahead, most_new, new_classes, seed)
        cdef index_t count, waiting = 0
        with nogil:
            count = c.pairs_select(&self.raw, selection, &chosen[0], &listed[0, 0], &waiting)
        if count < 0:
            raise MemoryError
        return chosen.base[:count], listed.base[:count].view(bool), waiting

    def ascend_batches(self, const index_t[::1] chosen not None, index_t size, cache, slots, double reduction,
                       double effort, uint64_t seed):
        """One pass over the rows `chosen`, which lie in `slots` of `cache`, in batches of `size`. It updates the
        scores, but not the coefficients."""
        cdef c.Batches batches = c.Batches(cached_rows(cache, slots), &chosen[0], size, reduction, effort, seed)
        cdef Team team = self.rows.team
        check_range(chosen, self.raw.rows)
        if batches.rows.count != chosen.shape[0] or cache.shape[1] != self.scores.shape[1]:
            raise ValueError("the cache must hold these rows of the kernel matrix")
        with nogil:
            c.batches_ascend(&team.raw, &self.raw, batches)
        cdef double steps = effort * chosen.shape[0]
        count_cached(team, batches.rows, self.raw.classes)
        team.work.dual_steps(steps, steps * self.raw.classes, self.raw.T)
        team.work.matrix_terms(steps * size * self.raw.classes, True)
        team.check()


cdef class PairAscent:
    """A working set: the rows `chosen`, each paired with the classes that `listed` marks, which include its own.

    `grams[j]` is the kernel matrix of the rows paired with class j, in their order. If `centred`, the steps take it as
    centred in feature space, which is valid only with an intercept.
    """

    cdef c.PairSet raw
    cdef KernelIterate iterate
    cdef list arrays

    def __init__(self, KernelIterate iterate not None, const index_t[::1] chosen not None, listed, list grams not None,
                 bint centred, uint64_t seed):
        cdef const unsigned char[:, ::1] marks = listed.view(np.uint8)
        cdef index_t i, m = iterate.raw.classes, start = 0
        check_range(chosen, iterate.raw.rows)
        if listed.shape != (chosen.shape[0], m) or [len(gram) for gram in grams] != listed.sum(axis=0).tolist():
            raise ValueError("each class needs a Gram matrix of the rows paired with it")
        for i in range(chosen.shape[0]):
            if not marks[i, iterate.raw.labels[chosen[i]]]:
                raise ValueError("each row must be paired with its own class")
        self.iterate, self.arrays = iterate, [grams]
        cdef index_t pairs = np.count_nonzero(listed)
        self.raw.dual, self.raw.count, self.raw.seed = &iterate.raw, chosen.shape[0], seed
        self.raw.rows = <c.PairRow *>self.zeros(chosen.shape[0] * sizeof(c.PairRow))
        self.raw.pairs = <c.Pair *>self.zeros(pairs * sizeof(c.Pair))
        self.raw.blocks = <c.ClassBlock *>self.zeros(m * sizeof(c.ClassBlock))
        cdef float *changes = <float *>self.zeros((pairs + m * c.PAD) * sizeof(float))
        for i in range(m):
            self.raw.blocks[i].gram, self.raw.blocks[i].changes = gram_matrix(grams[i]), changes + start
            start += padded(self.raw.blocks[i].gram.size)
        with nogil:
            c.pairs_load(&self.raw, &chosen[0], &marks[0, 0])
            if centred:
                c.pairs_centre(&self.raw)

    cdef void *zeros(self, index_t size) except NULL:
        self.arrays.append(np.zeros(size + c.CACHE_LINE, np.uint8))
        cdef char *start = <char *>address(self.arrays[-1])
        return start + (c.CACHE_LINE - <size_t>start % c.CACHE_LINE) % c.CACHE_LINE

    def run(self, double gap, double most_steps, double momentum, double slack):
        """Runs epochs until the set's share of the duality gap is down to `gap`, which it returns True for, or until it
        has taken `most_steps` more steps. It updates neither coefficients nor scores.

        If `slack` is positive, it also waits until no pair so far outside the margin has a multiplier.
        """
        cdef c.PairTarget target = c.PairTarget(gap, 0, most_steps, momentum, True, slack)
        cdef Team team = self.iterate.rows.team
        cdef c.PairSet before = self.raw
        with nogil:
            c.pairs_ascend(&team.raw, &self.raw, target, 0)
        cdef double steps = self.raw.steps - before.steps, pairs = self.raw.pair_count
        team.work.dual_steps(steps, steps * pairs / max(self.raw.count, 1), self.iterate.raw.T)
        team.work.losses(self.raw.epochs - before.epochs, pairs)
        team.work.add(STORED_BYTE, (self.raw.values_read - before.values_read) * self.raw.blocks[0].gram.storage)
        team.check()
        return self.raw.solved

    @property
    def steps(self):
        """The steps of rows taken so far."""
        return self.raw.steps


cdef void imply_row(ScoredRows rows, double C, index_t row, const double *multipliers, double *out) noexcept:
    cdef double cost = C * rows.raw.weights[row], total = 0
    cdef int j, own = rows.raw.labels[row]
    for j in range(rows.classes):
        out[j] = 0 if j == own else -cost * multipliers[j]
        total -= out[j]
    if c.is_relative(rows.raw.loss):
        out[own] = total


def implied_coefficients(ScoredRows rows not None, double C, const double[:, ::1] multipliers not None):
    """The coefficients that multipliers imply, rows x classes. Only a relative loss's are centred over the classes."""
    if (multipliers.shape[0], multipliers.shape[1]) != (rows.count, rows.classes):
        raise ValueError("multipliers must be rows x classes")
    cdef double[:, ::1] out = np.empty((rows.count, rows.classes))
    cdef index_t row
    for row in range(rows.count):
        imply_row(rows, C, row, &multipliers[row, 0], &out[row, 0])
    return out.base
