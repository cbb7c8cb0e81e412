# One proximal Newton step (Lee, Sun and Saunders 2014). closs/_solvers/proximal/ chooses what it works on.

cdef double SLOPE_ROUNDING = 1e-13  # of the objective: the line search cannot judge a smaller decrement


cdef class Chord(Penalty):
    """The line through a convex penalty's values at the two ends of a step, which lies above it in between."""

    cdef double change

    cdef (double, double) line_derivatives(self, Vector point, Vector direction, double step_size) except *:
        return self.change, 0


cdef class ProximalNewton(Newton):
    """Newton's method for a SparsePenalty. `gradient` is that of the loss's term alone.

    A step is `linearise`, then the solution of a Subproblem, then `move_towards` it. Tables hold only the columns that
    the rows use.
    """

    @property
    def working_coefficients(self):
        return self.point.array

    @property
    def objective(self):
        return self.penalty.value_at(self.point) + self.C * self.loss

    @property
    def least_gain(self):
        """A feature that has only just entered gains far less than its penalty."""
        return 0.0

    cdef int complete_gradient(self) except -1:
        return 0

    def confine(self, coefficients, gradient):
        """Replaces the point and its gradient by tables of other columns. Both must hold all the nonzero ones."""
        self.point = self.penalty.checked(coefficients, self.rows.order)
        self.slope = self.point.like(gradient)

    def move_towards(self, solution, double penalty_change):
        """A step never passes the solution, whose zeros are the point of it."""
        cdef Vector target = self.point.like(solution), along = target.copy()
        along.add(-1, self.point)
        cdef Chord chord = Chord(0)
        chord.change = penalty_change
        cdef double decrement = max(-self.slope.dot(along) - penalty_change, 0)
        cdef double rounding = SLOPE_ROUNDING * self.objective
        self.pending_step, self.loss = line_search(
            self.rows, chord, self.point, along, self.C, self.temperature, self.tau, decrement + rounding,
            self.smoothed_loss, 1
        )
        if self.pending_step < 1:
            target = self.point.copy()
            target.add(self.pending_step, along)
        self.point = target
        return Step(self.objective, decrement, self.pending_step, self.near_margin)

    def predict_along(self, direction):
        """A step that stays at the point, but whose multipliers are those predicted at the end of `direction`."""
        self.rows.line(self.point.like(direction).array, 0, self.temperature, self.tau)
        return Step(self.objective, 0, 1, self.near_margin)
