# One Newton step on the smoothed objective. closs/_solvers/newton/ gives the method and drives it.

# `decrement` is -g'd for the gradient g and the direction d. `near_margin` is the weight of the rows with curvature.
# Unless `may_certify`, the multipliers that the step predicts are known to give a poor bound.
Step = namedtuple("Step", "objective decrement step_size near_margin may_certify", defaults=[True])

# `near_margin` is capped at this many times the sum of the multipliers, so that a hard margin, whose multipliers are
# all tiny, is solved as tightly as a soft one.
cdef double NEAR_MARGIN_PER_MASS = 5
cdef double CURVATURE_MEMORY = 0.3  # share of the last step's curvature kept, for rows that cross the margin to and fro
cdef double LONG_STEP = 3  # a longer step shows that the curvature was overstated, so none of it is kept
# The offsets treat smaller multipliers as this share of a typical one. A row pulls with its weight times its
# multiplier, so a very heavy row's floor is lower, such that it pulls no harder there than a typical row does.
cdef double MULTIPLIER_FLOOR = 0.02
cdef double LARGEST_SKIPPED = 1e-4  # the gradient never leaves out a row whose multipliers sum to more
cdef double INTERCEPT_DAMPING = 1e-3  # the unpenalised intercept's ridge in the Newton matrix, in the units of the data

# Where a direction has almost no curvature, as for a class that is absent from a rare level, the Newton step along it
# is huge, and the line search cuts the whole step short. So, as in Levenberg and Marquardt's method, a short step turns
# on damping. Each row gets curvature in proportion to its leverage, so that one row's gradient moves a score by about
# margin / damping, whatever the columns' scales. The damping fades after full steps, and faster after longer ones.
cdef double SHORT_STEP = 0.5, FULL_STEP = 0.9, OVERDAMPED_STEP = 1.2
cdef double FIRST_DAMPING = 0.5, DAMPING_RISE = 3, MAX_DAMPING = 30, DAMPING_FALL = 0.5, FAST_DAMPING_FALL = 0.1
# The rows near the margin, for each coefficient. With fewer, the damping would outweigh their own curvature.
cdef double MIN_DAMPED_ROWS = 100


cdef class Newton:
    """Steps on F(B) = R(B) + C sum_i w_i loss(z_i(B) + offsets_i), with the loss at temperature T + tau.

    B is classes x columns, and z_i are row i's violations (losses/loss.h). The rows hold the violations and offsets.
    A step is `linearise`, then a solution of the equations that `gradient` and `curvature` give, then `advance`.
    `squares` is the rows' weighted sum of |x|^2.
    """

    cdef readonly object rows
    cdef readonly Penalty penalty
    cdef readonly double squares, tau, C, temperature
    cdef Vector point, slope  # B, and the gradient of F there
    cdef readonly double smoothing  # T + tau at the last linearisation; 0 before the first
    cdef double loss  # summed at `point`, at temperature T
    cdef double smoothed_loss  # likewise at the last linearisation, at T + tau and with the offsets
    cdef double pending_step  # along the last direction, which the rows' violations have yet to take
    cdef double damping
    cdef double typical_multiplier  # 0 if the rows hold no multipliers
    cdef double usual_weight  # the mean of the rows' weights, by their multipliers
    cdef readonly double near_margin
    cdef object totals
    cdef readonly uint64_t seed

    def __init__(self, rows, Penalty penalty not None, double squares, uint64_t seed):
        self.rows, self.penalty, self.squares, self.seed = rows, penalty, squares, seed

    @property
    def coefficients(self):
        """B. No later step changes the array."""
        return self.point.array

    def snapshot(self):
        """A function that returns the present `coefficients`, however many steps later it is called."""
        coefficients = self.coefficients
        return lambda: coefficients

    @property
    def least_gain(self):
        """About the least that the features gain over a model without them: under the ridge, their penalty."""
        return self.penalty.value_at(self.point)

    @property
    def gradient(self):
        return self.slope.array

    def start(self, coefficients, double C, double temperature, *, bint has_multipliers=False):
        """Begins a problem, and returns its objective. If `has_multipliers`, the rows' own give the first offsets."""
        self.C, self.temperature, self.tau, self.smoothing, self.damping = C, temperature, 0, 0, 0
        self.typical_multiplier = (self.typical_multiplier or 1) if has_multipliers else 0
        return self.move_to(coefficients)

    def move_to(self, coefficients):
        """Computes the violations afresh at `coefficients`, and returns the objective."""
        self.point, self.pending_step = self.penalty.checked(coefficients, self.rows.order), 0
        self.loss = self.rows.measure(self.point.array, self.temperature)
        return self.penalty.value_at(self.point) + self.C * self.loss

    def linearise(self, double tau, double negligible, double extra_margin, *, bint update_multipliers, bint averaged):
        """Computes the gradient and curvature at T + tau.

        Rows that could change the objective by `negligible` in all are left out of the gradient. A multiplier update
        aims `extra_margin` above the margin. If `averaged`, the curvature keeps a share of the last step's.

        Returns the complementarity gap: the duality gap that would remain at the minimiser of F, if the multipliers
        stayed as they are. It is 0 at tau = 0.
        """
        rows = self.rows
        cdef double smoothing = self.temperature + tau, mass, squared_mass, unweighted_mass, omega_dot_z
        averaged = averaged and self.smoothing > 0 and tau > 0.01 * self.temperature and self.pending_step <= LONG_STEP
        gradient, self.totals = rows.evaluate(c.Evaluation(
            step_size=self.pending_step,
            temperature=smoothing,
            tau=tau,
            update_multipliers=update_multipliers or self.smoothing == 0,
            old_temperature=self.smoothing,
            old_tau=self.tau,
            floor=MULTIPLIER_FLOOR * self.typical_multiplier if self.typical_multiplier else 1,
            heavy_weight=(self.usual_weight or rows.total_weight) / MULTIPLIER_FLOOR,
            extra_margin=extra_margin,
            memory=CURVATURE_MEMORY if averaged else 0,
            damping=self.damping * rows.shape[0] * smoothing / max(rows.margin, self.temperature),
            negligible=min(negligible / max(self.C * rows.total_weight * smoothing, 1e-300), LARGEST_SKIPPED),
        ))
        self.slope = Vector(gradient, rows.order)
        self.slope.scale(self.C)
        self.complete_gradient()

        totals = self.totals[:c.TRACES].tolist()
        mass, squared_mass, unweighted_mass, self.near_margin, omega_dot_z, self.smoothed_loss = totals
        self.tau, self.smoothing, self.pending_step, self.seed = tau, smoothing, 0, self.seed + 2
        self.typical_multiplier = min(max(squared_mass / mass, 1e-100), 1) if mass > 0 else 1e-100
        self.usual_weight = mass / unweighted_mass if unweighted_mass > 0 else 0
        self.near_margin = min(self.near_margin, NEAR_MARGIN_PER_MASS * mass)
        return self.C * (self.loss - omega_dot_z) if tau > 0 else 0.0

    cdef int complete_gradient(self) except -1:
        """From the loss's gradient to that of F, on the coefficients that sum to zero."""
        self.penalty.add_gradient(self.point, self.point.like(self.slope.array))
        self.slope.centre()
        return 0

    def curvature(self, double effort):
        """The Newton matrix at the last linearisation, with samples `effort` times the usual size."""
        cdef double scale = self.C / self.smoothing, total_weight = self.rows.total_weight
        ridge = np.empty(self.point.raw.columns)
        self.penalty.hessian_diagonal(self.point, ridge)
        if self.rows.intercept:
            mean_square = 1 + self.squares / total_weight
            ridge[-1] = INTERCEPT_DAMPING * min(1 / mean_square, scale * total_weight / self.rows.count)
        return Curvature(scale, ridge, *self.sampling(effort), self.seed)

    cpdef tuple sampling(self, double effort):
        """The `importance` and `oversampling` of a Curvature."""
        traces = self.totals[c.TRACES:]
        # Each class gets an equal share of any sample, so that rare ones keep their curvature.
        importance = 1 / (len(traces) * (traces + (1e-12 * traces.max() + 1e-100)))
        # When few rows are near the margin, sample more densely, or the sampled Hessian is singular along directions
        # that only rows of low curvature span.
        return importance, effort / max(self.totals[c.NEAR_MARGIN] / self.rows.total_weight, 1e-6)

    def advance(self, direction):
        """Moves along `direction` as far as the line search says. The step's objective is at temperature T."""
        cdef Vector along = self.point.like(direction)
        cdef double decrement = -self.slope.dot(along)
        self.pending_step, self.loss = line_search(
            self.rows, self.penalty, self.point, along, self.C, self.temperature, self.tau, decrement,
            self.smoothed_loss, INFINITY
        )
        self.point = self.point.copy()
        self.point.add(self.pending_step, along)
        if self.pending_step < SHORT_STEP and self.near_margin > MIN_DAMPED_ROWS * direction.size:
            self.damping = min(max(DAMPING_RISE * self.damping, FIRST_DAMPING), MAX_DAMPING)
        elif self.pending_step > FULL_STEP:
            self.damping *= FAST_DAMPING_FALL if self.pending_step > OVERDAMPED_STEP else DAMPING_FALL
        objective = self.penalty.value_at(self.point) + self.C * self.loss
        return Step(objective, decrement, self.pending_step, self.near_margin)

    def bound(self, *, bint predicted=True, bint for_display=False):
        """The lower bound from the rows' multipliers. If `predicted`, those first become what the last step predicts.

        A subclass may learn from a bound, but not from one `for_display`, so that showing progress changes no result.
        """
        return dual_bound(self.rows, self.penalty, None, self.C, self.temperature, predicted=predicted)[0]
