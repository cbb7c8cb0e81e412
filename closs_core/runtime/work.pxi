# Counts of the work that the core does. They depend on the problem alone, and never on the clock or the threads, so a
# choice of solver that rests on them is reproducible. closs/_solvers/choice.py holds what each kind costs.

# An operation in float64 counts as two of a kind that is described for float32.
cdef enum:
    CALL  # a call into the core, with the Python around it
    DENSE_ENTRY  # to read an entry of a dense row
    DENSE_TERM  # to multiply that entry by one class's coefficient, in float32
    SPARSE_ENTRY  # likewise for a sparse row
    SPARSE_TERM
    CLASS_TERM  # plain arithmetic on one row and class
    LOSS_TERM  # the loss or its derivatives, for one row and class
    COEFFICIENT  # the vector operations on one coefficient that go with a pass over the rows
    MATRIX_TERM  # a multiply-add of a large matrix product or a factorisation, in float32
    STORED_BYTE  # a byte that is read from a factor, a Gram matrix or a kernel cache
    MEMORY_BYTE  # what a byte costs besides, if its array is too large for the processor's caches
    DUAL_STEP  # a row's step of dual ascent
    DUAL_TERM  # each class of that step at T = 0; above, it counts as ENTROPY_TERM
    ENTROPY_TERM
    KERNEL_VALUE  # a kernel value in float32, beyond its inner product
    KINDS

WORK_KINDS = (
    "call", "dense_entry", "dense_term", "sparse_entry", "sparse_term", "class_term", "loss_term", "coefficient",
    "matrix_term", "stored_byte", "memory_byte", "dual_step", "dual_term", "entropy_term", "kernel_value",
)
cdef double CACHED_BYTES = 16e6  # about a core's share of the last cache


@cython.final
cdef class Size:
    """The shape of a linear problem. `entries` are those stored in an average row."""

    cdef readonly double rows, classes, columns, entries
    cdef readonly bint sparse

    def __cinit__(self, double rows, double classes, double columns, double entries, bint sparse):
        self.rows, self.classes, self.columns, self.entries, self.sparse = rows, classes, columns, entries, sparse


@cython.final
cdef class Work:
    """A count of each of WORK_KINDS. Every method adds an operation and returns the object, so that a new `Work` gives
    the forecast of an operation by the formula that counts it."""

    cdef double raw[KINDS]

    @property
    def counts(self):
        return np.array(self.raw)

    cdef void add(self, int kind, double count) noexcept:
        self.raw[kind] += rint(count)  # sums of whole numbers are exact, whatever was counted before

    cdef void add_bytes(self, double count) noexcept:
        self.add(STORED_BYTE, count)
        self.add(MEMORY_BYTE, max(count - CACHED_BYTES, 0))

    cpdef Work calls(self, double count):
        self.add(CALL, count)
        return self

    cpdef Work products(self, Size size, double rows, double count, bint single):
        """One pass over `rows` rows, with `count` products of each with the coefficients or their transpose."""
        cdef double entries = rows * size.entries, precision = 1 if single else 2
        self.add(SPARSE_ENTRY if size.sparse else DENSE_ENTRY, entries * precision)
        cdef double classes = padded_classes(<index_t>size.classes) if size.sparse else size.classes
        self.add(SPARSE_TERM if size.sparse else DENSE_TERM, entries * classes * count * precision)
        self.add(MEMORY_BYTE, max(8 * entries - CACHED_BYTES, 0))
        self.add(CLASS_TERM, rows * (size.classes + 2) * count)
        self.add(COEFFICIENT, size.classes * size.columns * count)
        return self

    cpdef Work losses(self, double rows, double classes):
        self.add(LOSS_TERM, rows * classes)
        return self

    cpdef Work grams(self, Size size, double terms, bint single):
        """Adding `terms` outer products of rows to Gram blocks."""
        cdef double precision = 1 if single else 2
        self.add(SPARSE_ENTRY if size.sparse else DENSE_ENTRY, 2 * terms * size.entries * precision)
        self.add(SPARSE_TERM if size.sparse else MATRIX_TERM, terms * size.entries * size.entries * precision / 2)
        self.add(LOSS_TERM, terms)
        return self

    cpdef Work factors(self, double count, double order, bint single):
        """Assembling `count` matrices, and their Cholesky factors."""
        return self.matrix_terms(count * order * order * order / 6, single).reads(4 * count * order * order, single)

    cpdef Work matrix_terms(self, double count, bint single):
        self.add(MATRIX_TERM, count * (1 if single else 2))
        return self

    cpdef Work reads(self, double values, bint single):
        self.add_bytes(values * (4 if single else 8))
        return self

    cpdef Work dual_steps(self, double rows, double pairs, double temperature):
        """Steps of `rows` rows, over `pairs` (row, class) pairs in all."""
        self.add(DUAL_STEP, rows)
        self.add(ENTROPY_TERM if temperature > 0 else DUAL_TERM, pairs)
        return self

    cpdef Work kernel_values(self, double count, double entries, bint sparse, bint single):
        """Of rows that store so many entries."""
        cdef double precision = 1 if single else 2
        self.add(KERNEL_VALUE, count * precision)
        self.add(SPARSE_TERM if sparse else MATRIX_TERM, count * entries * precision)
        return self
