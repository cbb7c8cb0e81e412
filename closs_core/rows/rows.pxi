# Labelled rows under a loss, and the sums over them that solvers use.

# Packed rows kept between Hessian products: an eighth of the data, within these bounds.
cdef double MIN_PACKED_BYTES = 8e6, MAX_PACKED_BYTES = 64e6
cdef double OUTLIER_LEVERAGE = 10  # times the median

OMEGA_DOT_Z, SMOOTHED_LOSS = c.OMEGA_DOT_Z, c.SMOOTHED_LOSS  # places in the totals of `evaluate`

cdef dict FORMULAS = {
    "value": c.VALUE,
    "gradient": c.GRADIENT,
    "hessian": c.HESSIAN,
    "hessian_diagonal": c.HESSIAN_DIAGONAL,
    "probabilities": c.PROBABILITIES,
    "log_probabilities": c.LOG_PROBABILITIES,
}


cdef pad(values, index_t length, dtype):
    out = np.zeros(length, dtype)
    out[:len(values)] = values
    return out


cdef padded_labels(labels, int classes):
    out = pad(labels, padded(len(labels)), np.int32)
    if out.view(np.uint32).max(initial=0) >= classes:
        raise ValueError(f"labels must be from 0 to {classes - 1}")
    return out


cdef const double *sized(const double[::1] values, index_t length) except? NULL:
    if values is None or values.shape[0] != length:
        raise ValueError(f"expected a vector of {length} numbers")
    return &values[0]


cdef index_t MAX_FORMULA_ENTRIES = 2**18  # in a tile


def loss_formula(Team team not None, formula, loss, scores, labels, double temperature, double margin):
    """One of FORMULAS for each row of `scores`. Probabilities need no labels; the Hessian's diagonal comes times T."""
    n, m = scores.shape
    cdef c.Data data = tiled(team, n, m)
    # With very many classes, lower tiles keep the workspace small and Ctrl-C prompt. No formula sums over rows.
    data.tile_rows = min(data.tile_rows, padded(1 + MAX_FORMULA_ENTRIES // m))
    cdef c.Rows rows
    cdef c.Formula kind = FORMULAS[formula]
    cdef c.Table given = table(scores.T, m, n)
    if labels is not None and len(labels) != n:
        raise ValueError(f"{len(labels)} labels for {n} rows")
    labels = np.zeros(padded(n), np.int32) if labels is None else padded_labels(labels, m)
    rows.loss, rows.margin, rows.labels = find_loss(loss), margin, <int32_t *>address(labels)
    out = np.empty({"value": (n,), "hessian": (n, m, m)}.get(formula, (n, m)))
    cdef double *start = <double *>address(out)
    with nogil:
        c.rows_formula(&data, &rows, kind, given, temperature, start)
    team.check()
    return out


cdef class ScoredRows:
    """Labelled, weighted rows whose scores the caller provides. Tables are classes x rows, in any layout."""

    cdef c.Data data
    cdef c.Rows raw
    cdef c.Evaluation evaluation  # the last
    cdef readonly Team team
    cdef readonly object loss, labels, weights, class_weights
    cdef readonly index_t count
    cdef readonly int classes
    cdef readonly bint intercept
    cdef readonly double margin, total_weight
    cdef list arrays

    def __init__(self, Team team not None, labels, weights, int classes, loss, double margin, bint intercept):
        if len(labels) != len(weights):
            raise ValueError(f"{len(labels)} labels for {len(weights)} weights")
        self.team, self.loss, self.margin, self.intercept = team, loss, margin, intercept
        self.count, self.classes = len(labels), classes
        self.data = tiled(team, self.count, classes)
        self.arrays = []
        self.raw.loss = find_loss(loss)
        self.raw.margin = margin
        self.labels = padded_labels(labels, classes)[:self.count]
        self.weights = pad(weights, padded(self.count), np.float64)[:self.count]
        self.raw.labels = <int32_t *>address(self.labels)
        self.raw.weights = <double *>address(self.weights)
        self.class_weights = np.bincount(self.labels, self.weights, classes)
        self.total_weight = self.weights.sum()

    cdef void *hold(self, array) except? NULL:
        self.arrays.append(array)
        return address(array)

    cdef count_losses(self):
        self.team.work.losses(self.count, self.classes)

    def gaps(self, scores, const double[::1] intercept not None, multipliers, double temperature,
             double[::1] out not None):
        """Fills `out` with each row's weighted share of the duality gap, at `scores` plus `intercept`.

        Returns the weighted sums of the loss, of margin x multipliers, of T x entropy, and of violations x multipliers.
        """
        cdef c.Table given = table(scores, self.classes, self.count), omega = self.multiplier_table(multipliers)
        sized(intercept, self.classes)
        sized(out, self.count)
        totals = np.empty(4)
        cdef double *sums = <double *>address(totals)
        with nogil:
            c.rows_gaps(&self.data, &self.raw, given, &intercept[0], omega, temperature, &out[0], sums)
        self.count_losses()
        self.team.check()
        return totals

    def flows(self, multipliers, bint predicted=False):
        """Projects the multipliers onto their domain, and returns their sums by own and other class.

        If `predicted`, they are first set to what the last Newton direction predicts. Without an intercept
        nothing needs the sums, and they are empty.
        """
        out = np.empty((self.classes * self.intercept, self.classes))
        cdef c.Table omega = self.multiplier_table(multipliers)
        cdef double *sums = <double *>address(out) if self.intercept else NULL
        with nogil:
            c.rows_flows(&self.data, &self.raw, omega, &self.evaluation if predicted else NULL, sums)
        self.count_losses()
        self.team.check()
        return out

    def dual_terms(self, multipliers, keep, double temperature):
        """Thins the multipliers by `keep`. Returns their part of the dual objective, and their gradient if any."""
        gradient = self.empty_gradient()
        cdef c.Table omega = self.multiplier_table(multipliers)
        cdef const double *shares = NULL
        if keep is not None:
            keep = np.ravel(keep)
            shares = sized(keep, self.classes * self.classes)
        cdef double *sums = <double *>address(gradient)
        cdef double dual_loss
        with nogil:
            dual_loss = c.rows_dual_terms(&self.data, &self.raw, omega, shares, temperature, sums)
        self.count_losses()
        self.team.check()
        return dual_loss, gradient

    cdef c.Table multiplier_table(self, multipliers) except *:
        return table(multipliers, self.classes, self.count)

    cdef empty_gradient(self):
        return None


cdef class Rows(ScoredRows):
    """Rows with a design, and the per-row state of a Newton fit. `RowSums` in closs/_rows.py describes the methods."""

    cdef readonly Design design
    cdef public Design blocks_design  # for the Hessian's blocks; a subclass may have another
    cdef readonly tuple shape
    cdef readonly object order, multipliers
    cdef readonly double row_entries, block_term_cost
    cdef readonly bint allows_single
    cdef c.Data product_data
    cdef object packed
    cdef bint is_packed
    cdef double sampled  # rows, for Hessian products
    cdef bint single

    def __init__(self, Design design not None, labels, weights, loss, double margin):
        super().__init__(design.team, labels, weights, design.shape[0], loss, margin, design.data.design.constant != 0)
        if self.count != design.matrix.raw.rows:
            raise ValueError(f"{self.count} labels for {design.matrix.raw.rows} rows")
        self.design, self.shape, self.order = design, design.shape, design.order
        self.blocks_design = design
        self.data = self.product_data = design.data
        self.row_entries = design.matrix.stored / max(self.count, 1) + self.intercept
        self.allows_single = not design.matrix.sparse and design.matrix.raw.compute == NULL
        self.block_term_cost = 1

    def prepare(self, units):
        step, m = self.count + -self.count % self.data.tile_rows, self.classes
        leverage = np.ones(self.count)
        if units is not None:
            column = Design(self.design.matrix, self.team, 1, self.design.shift, self.intercept)
            leverage = np.clip(column.product(units[None], "squares")[:, 0], 1e-30, 1e30)
        self.raw.leverage = <float *>self.hold(pad(leverage, step, np.float32))
        sample = np.sort(leverage[::max(self.count // 256, 1)])
        self.raw.ordinary_leverage = OUTLIER_LEVERAGE * sample[len(sample) // 2] if len(sample) else 1
        state = aligned_empty((4, m, step))
        self.raw.violations = <double *>self.hold(state[0])
        self.raw.slopes = <double *>self.hold(state[1])
        self.raw.offsets = <double *>self.hold(state[3])
        self.raw.curvature = <double *>self.hold(state[2])
        self.raw.reweighting = <float *>self.hold(np.zeros(step, np.float32))
        self.raw.sampled = <index_t *>self.hold(np.empty(step, np.int64))
        self.raw.sampled_labels = <int32_t *>self.hold(np.zeros(step, np.int32))
        self.raw.many = <index_t *>self.hold(np.zeros(self.data.parts, np.int64))
        self.raw.few = <index_t *>self.hold(np.zeros(self.data.parts, np.int64))
        self.hold_multipliers()

    cdef hold_multipliers(self):
        if self.multipliers is None:
            self.multipliers = np.empty((self.classes, self.count))

    cdef c.Table multiplier_table(self, multipliers) except *:
        return table(self.multipliers if multipliers is None else multipliers, self.classes, self.count)

    cdef empty_gradient(self):
        self.design.count_pass()
        return self.design.empty()

    def measure(self, coefficients, double temperature):
        coefficients = self.design.conform(coefficients)
        cdef const double *start = <double *>address(coefficients)
        cdef double loss
        with nogil:
            loss = c.rows_measure(&self.data, &self.raw, start, temperature)
        self.count_losses()
        self.design.count_pass()
        self.team.check()
        return loss

    def rounding(self, coefficients, double temperature):
        coefficients = self.design.conform(coefficients)
        squared, buffer = coefficients ** 2, aligned_empty((self.data.ops.model_bytes(&self.data.design),), np.uint8)
        cdef const double *start = <double *>address(coefficients)
        cdef const double *squares = <double *>address(squared)
        cdef void *space = address(buffer)
        cdef double rise
        with nogil:
            rise = c.rows_rounding(&self.data, &self.raw, start, squares, space, temperature)
        self.count_losses()
        self.design.count_pass()
        self.design.count_pass()
        self.team.check()
        return rise

    def survey(self, coefficients, double temperature, chances):
        coefficients, metric = self.design.conform(coefficients), self.design.conform(chances.metric)
        floors = np.require(chances.floors, np.float64, "CA")
        self.hold_multipliers()
        gradient, factors = self.design.empty(), np.empty(self.count, np.float32)
        buffer = aligned_empty((self.data.ops.model_bytes(&self.data.design),), np.uint8)
        cdef c.Survey survey = c.Survey(
            temperature, chances.smoothing, chances.gradient_share, sized(floors, self.classes),
            <double *>address(metric), chances.seed, self.multiplier_table(None), <float *>address(factors),
        )
        cdef c.Data data = self.data
        data.tile_rows = data.design.chunk_rows
        cdef const double *start = <double *>address(coefficients)
        cdef double *sums = <double *>address(gradient)
        cdef void *space = address(buffer)
        cdef double loss
        with nogil:
            loss = c.rows_survey(&data, &self.raw, survey, start, sums, space)
        self.count_losses()
        self.count_losses()
        self.team.work.products(self.design.size(), self.count, 3, False)
        self.team.check()
        drawn = np.flatnonzero(factors > 0)
        return loss, gradient, drawn, factors[drawn]

    def evaluate(self, settings):
        self.evaluation = settings
        cdef c.Table given = self.multiplier_table(None)
        gradient, totals = self.design.empty(), np.empty(c.TRACES + self.classes)
        cdef double *sums = <double *>address(gradient)
        cdef double *scalars = <double *>address(totals)
        with nogil:
            c.rows_evaluate(&self.data, &self.raw, self.evaluation, given, sums, scalars)
        self.count_losses()
        self.count_losses()
        self.design.count_pass()
        self.team.check()
        return gradient, totals

    def line(self, direction, double step_size, double temperature, double tau):
        direction = None if direction is None else self.design.conform(direction)
        totals = np.empty(4)
        cdef const double *start = <double *>address(direction)
        cdef double *scalars = <double *>address(totals)
        with nogil:
            c.rows_line(&self.data, &self.raw, start, step_size, temperature, tau, scalars)
        self.count_losses()
        if direction is not None:
            self.design.count_pass()
        self.team.check()
        return totals

    def select(self, const double[::1] importance not None, double scale, uint64_t seed, bint single):
        cdef double count
        cdef c.Sampling sampling = c.Sampling(sized(importance, self.classes), scale, seed)
        self.product_data = self.design.data_in(single)
        with nogil:
            count = c.rows_select(&self.data, &self.raw, sampling)
        self.sampled, self.single = count, single
        self.count_losses()
        self.team.check()
        self.is_packed = False
        if not self.design.matrix.sparse:
            if self.packed is None:
                size = min(max(self.design.matrix.stored / 2, MIN_PACKED_BYTES), MAX_PACKED_BYTES)
                self.packed = aligned_empty((int(size),), np.uint8)
                self.raw.packed = <char *>address(self.packed)
            chunk_bytes = self.product_data.ops.chunk_bytes(&self.data.design)
            self.raw.packed_chunks = len(self.packed) // (chunk_bytes * self.data.parts)
        return count

    def hessian_product(self, vector):
        vector, out = self.design.conform(vector), self.design.empty()
        cdef const double *start = <double *>address(vector)
        cdef double *sums = <double *>address(out)
        with nogil:
            c.rows_hessian_product(&self.product_data, &self.raw, self.is_packed, start, sums)
        self.team.work.products(self.design.size(), self.sampled, 2, self.single)
        self.team.check()
        self.is_packed = True
        return out

    def hessian_diagonal(self):
        out = self.design.empty()
        cdef double *sums = <double *>address(out)
        with nogil:
            c.rows_hessian_diagonal(&self.data, &self.raw, sums)
        self.design.count_pass()
        self.team.check()
        return out

    def hessian_blocks(self, const double[::1] importance not None, double scale, uint64_t seed, bint single,
                       bint pairs, spare=None):
        cdef c.Sampling sampling = c.Sampling(sized(importance, self.classes), scale, seed)
        m, columns = self.shape
        shape = (m * (m - 1) // 2 if pairs else m, columns, padded(columns))
        out = reuse(spare, shape, np.float32 if single else np.float64)
        cdef void *blocks = address(out)
        cdef c.Data data = self.design.data_in(single)  # the rows' state is laid out in this design's tiles
        data.design.matrix = self.blocks_design.data.design.matrix
        data.design.shift = self.blocks_design.data.design.shift
        cdef index_t terms
        with nogil:
            terms = c.rows_hessian_blocks(&data, &self.raw, sampling, pairs, single, blocks)
        self.count_losses()
        self.team.work.grams(self.design.size(), terms, single).reads(out.size, single)
        self.team.check()
        return out
