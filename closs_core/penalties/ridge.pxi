# The ridge penalty.

cdef class Ridge(Penalty):
    """R(B) = |B|^2 / 2, which is its own conjugate."""

    cdef double value_at(self, Vector point) except? -1:
        return 0.5 * point.dot_leading(point, self.features)

    cdef double conjugate(self, Vector dual) except? -1:
        return self.value_at(dual)

    cdef int add_gradient(self, Vector point, Vector gradient) except -1:
        cdef double[::1] diagonal = np.zeros(point.raw.columns)
        self.hessian_diagonal(point, diagonal)
        c.add_scaled_columns(point.raw, &diagonal[0], gradient.raw.at)
        return 0

    cdef int hessian_diagonal(self, Vector point, double[::1] out) except -1:
        out[:self.features] = 1
        return 0

    cdef (double, double) line_derivatives(self, Vector point, Vector direction, double step_size) except *:
        cdef double second = direction.dot_leading(direction, self.features)
        return point.dot_leading(direction, self.features) + step_size * second, second
