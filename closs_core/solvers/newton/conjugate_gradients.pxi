# Preconditioned conjugate gradients on the Newton equations (Nocedal and Wright 2006, algorithms 5.3 and 7.1).

# When to stop. With r the residual and M the preconditioner, r'M^-1 r must fall to the share `forcing` of its first
# value. If `superlinear_scale` is positive, that share shrinks to sqrt(decrement / superlinear_scale), but not below
# `least_forcing`. A step with a decrement under `final_decrement` may end the fit. Its residual enters the duality gap,
# so it must also have |r|^2 <= final_residual. As r'M^-1 r is a squared norm, `forcing` is the square of their eta.
Tolerance = namedtuple("Tolerance", "forcing least_forcing superlinear_scale final_decrement final_residual deadline")

cdef double ROUNDING_REDUCTION = 1e-10  # of r'M^-1 r: float32 products can resolve no more


cdef class ConjugateGradients:
    """Solves H d = -g from d = 0, where H v = rows.hessian_product(v) + ridge * v. All are classes x columns.

    `run` may be called again with another preconditioner, and goes on from the d reached.
    """

    cdef object rows
    cdef const double[::1] ridge
    cdef Vector gradient, solution, residual  # all divided by `unit`, so that float32 products have range to spare
    cdef double unit
    cdef double forcing, least_forcing, superlinear_scale, final_decrement, final_residual, deadline

    def __init__(self, rows, gradient, const double[::1] ridge not None, tolerance):
        if gradient.shape != rows.shape or ridge.shape[0] != gradient.shape[1]:
            raise ValueError(f"a gradient of shape {gradient.shape} and a ridge of {ridge.shape[0]} for {rows.shape}")
        self.rows, self.ridge = rows, ridge
        self.forcing, self.least_forcing, self.superlinear_scale = tolerance[:3]
        self.final_decrement, self.final_residual, self.deadline = tolerance[3:]
        self.gradient = Vector(gradient, rows.order).copy()
        self.unit = max(self.gradient.largest(), 1e-300)
        self.gradient.scale(1 / self.unit)
        self.solution, self.residual = self.gradient.zeros(), self.gradient.zeros()
        self.residual.add(-1, self.gradient)

    def direction(self):
        return self.solution.array * self.unit

    def run(self, Preconditioner preconditioner not None, double most_iterations, double forcing_factor):
        """Returns the iterations made, and whether the tolerance is met. `forcing_factor` multiplies `forcing`."""
        cdef Vector search = preconditioner.apply(self.residual), product, preconditioned
        cdef double norm = self.residual.dot(search), old_norm, curvature
        cdef double first_norm = norm - self.gradient.dot(self.solution)  # about g'H^-1 g, wherever this run starts
        cdef int iterations = 0
        while iterations < most_iterations:
            product = search.like(self.rows.hessian_product(search.array))
            product.centre()
            c.add_scaled_columns(search.raw, &self.ridge[0], product.raw.at)
            curvature = search.dot(product)
            if not (norm > 0 and curvature > 0):  # only rounding is left
                return iterations, True
            iterations += 1
            self.solution.add(norm / curvature, search)
            self.residual.add(-norm / curvature, product)
            preconditioned = preconditioner.apply(self.residual)
            old_norm, norm = norm, self.residual.dot(preconditioned)
            if self.is_solved(norm / first_norm, forcing_factor):
                return iterations, True
            search.scale(norm / old_norm)
            search.add(1, preconditioned)
        return iterations, False

    cdef bint is_solved(self, double reduction, double forcing_factor) except -1:
        if reduction <= ROUNDING_REDUCTION or time.perf_counter() > self.deadline:
            return True
        cdef double decrement = -self.gradient.dot(self.solution) * self.unit * self.unit, forcing = self.forcing
        if self.superlinear_scale > 0:
            forcing = min(forcing, max(sqrt(fabs(decrement) / self.superlinear_scale), self.least_forcing))
        if reduction > forcing_factor * forcing:
            return False
        if decrement >= self.final_decrement:
            return True
        return self.residual.dot(self.residual) * self.unit * self.unit <= self.final_residual
