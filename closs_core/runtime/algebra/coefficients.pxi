# Coefficient matrices as the vectors of an optimiser, on BLAS.

ctypedef double (*Dot)(c.blas_int *, double *, c.blas_int *, double *, c.blas_int *) noexcept nogil
ctypedef void (*Axpy)(c.blas_int *, double *, double *, c.blas_int *, double *, c.blas_int *) noexcept nogil
ctypedef void (*Scal)(c.blas_int *, double *, double *, c.blas_int *) noexcept nogil

cdef Dot ddot = <Dot>blas_function("ddot")
cdef Axpy daxpy = <Axpy>blas_function("daxpy")
cdef Scal dscal = <Scal>blas_function("dscal")
cdef c.blas_int UNIT_STEP = 1


@cython.final
cdef class Vector:
    """A float64 array of classes x columns, contiguous in `order`. It is `values` itself if that has this form.

    Vectors that are combined must have one shape and order.
    """

    cdef readonly object array, order
    cdef c.Coefficients raw
    cdef c.blas_int size

    def __cinit__(self, values, order):
        self.array, self.order = np.asarray(values, np.float64, order), order
        self.raw.classes, self.raw.columns = self.array.shape
        self.raw.at, self.raw.column_major = <double *>address(self.array), order == "F"
        self.size = self.raw.classes * self.raw.columns
        if self.size != self.raw.classes * self.raw.columns:
            raise ValueError(f"{self.array.size:,} coefficients are more than BLAS can index")

    cdef Vector like(self, values):
        """`values` as a vector that can be combined with this one."""
        if values.shape != self.array.shape:
            raise ValueError(f"expected coefficients of shape {self.array.shape}, got {values.shape}")
        return Vector(values, self.order)

    cdef Vector copy(self):
        return Vector(self.array.copy(self.order), self.order)

    cdef Vector zeros(self):
        return Vector(np.zeros(self.array.shape, order=self.order), self.order)

    cdef double dot(self, Vector other) noexcept:
        return ddot(&self.size, self.raw.at, &UNIT_STEP, other.raw.at, &UNIT_STEP)

    cdef double dot_leading(self, Vector other, index_t columns) noexcept:
        """The inner product over the first `columns` columns."""
        cdef c.blas_int length = columns * self.raw.classes if self.raw.column_major else columns
        cdef index_t j, step = self.raw.columns
        cdef double total = 0
        for j in range(1 if self.raw.column_major else self.raw.classes):
            total += ddot(&length, self.raw.at + j * step, &UNIT_STEP, other.raw.at + j * step, &UNIT_STEP)
        return total

    cdef double largest(self) noexcept:
        """The largest absolute value."""
        cdef index_t at
        cdef double top = 0
        for at in range(self.size):
            top = max(top, fabs(self.raw.at[at]))
        return top

    cdef void add(self, double factor, Vector other) noexcept:
        daxpy(&self.size, &factor, other.raw.at, &UNIT_STEP, self.raw.at, &UNIT_STEP)

    cdef void scale(self, double factor) noexcept:
        dscal(&self.size, &factor, self.raw.at, &UNIT_STEP)

    cdef void centre(self) noexcept:
        """Projects onto the coefficients that sum to zero over the classes."""
        c.centre_columns(self.raw, NULL)


def centred(coefficients):
    """Subtracts each column's mean over the classes, in place, and returns the array."""
    coefficients -= np.add.reduce(coefficients, 0) / len(coefficients)
    return coefficients


def shift_intercepts(double[:, :] coefficients not None, const double[::1] shift not None):
    """Adds coefficients[:, :-1] @ shift to the last column, as if in twice the precision.

    A column far from 0 makes the terms cancel. This is Dot2 of Ogita, Rump and Oishi (2005).
    """
    cdef index_t j, k, last = shift.shape[0]
    cdef double total, error, product, new_total, added
    if coefficients.shape[1] != last + 1:
        raise ValueError(f"a shift of {last} features for {coefficients.shape[1]} columns")
    cdef const index_t[::1] shifted = np.flatnonzero(shift).astype(np.int64)
    for j in range(coefficients.shape[0]):
        total, error = coefficients[j, last], 0
        for k in shifted:
            product = fma(coefficients[j, k], shift[k], 0)  # as a call, it cannot be fused with the sum below
            new_total = total + product
            added = new_total - total
            error += fma(coefficients[j, k], shift[k], -product) + (total - (new_total - added)) + (product - added)
            total = new_total
        coefficients[j, last] = total + error
