# What a penalty provides. A smooth penalty is a subclass, in a file of its own in this folder. A nonsmooth one is a
# `Norm` of norm.h, which `SparsePenalty` wraps; that needs only `value_at` of the methods below.

cdef class Penalty:
    """A convex function R of the coefficients B, which are classes x columns.

    Only the first `features` columns are penalised. A further one holds the intercepts.
    """

    cdef readonly index_t features

    def __init__(self, index_t features):
        self.features = features

    def value(self, coefficients):
        """R(B)."""
        return self.value_at(self.checked(coefficients, "F" if coefficients.flags.f_contiguous else "C"))

    cdef Vector checked(self, coefficients, order):
        if not 0 <= coefficients.shape[1] - self.features <= 1:
            raise ValueError(f"a penalty on {self.features} features got coefficients of shape {coefficients.shape}")
        return Vector(coefficients, order)

    cdef double value_at(self, Vector point) except? -1:
        raise NotImplementedError

    cdef double conjugate(self, Vector dual) except? -1:
        """The convex conjugate, R*(V) = max over B of <V, B> - R(B), which the dual objective subtracts."""
        raise NotImplementedError

    cdef int add_gradient(self, Vector point, Vector gradient) except -1:
        raise NotImplementedError

    cdef int hessian_diagonal(self, Vector point, double[::1] out) except -1:
        """Writes each feature's second derivative, which all classes share, to the start of `out`."""
        raise NotImplementedError

    cdef (double, double) line_derivatives(self, Vector point, Vector direction, double step_size) except *:
        """The first and second derivatives of t -> R(point + t direction), at t = step_size."""
        raise NotImplementedError
