# Cholesky factors of the Newton matrix, or of its diagonal blocks.

cdef class Cholesky:
    """Factors of Gram blocks plus a ridge, in the blocks' precision."""

    cdef Team team
    cdef readonly object factors

    def __cinit__(self, Team team not None):
        self.team = team

    def factor(self, blocks, int classes, const double[::1] ridge not None, double jitter, bint pairs, bint whole):
        """Returns the least ratio of a pivot to its diagonal entry, which is 0 on failure.

        Unless `whole`, each block is factored on its own, in place.
        """
        shape = (classes * (classes - 1) // 2 if pairs else classes, ridge.shape[0], padded(ridge.shape[0]))
        if blocks.shape != shape or blocks.dtype not in (np.float32, np.float64) or not blocks.flags.carray:
            raise ValueError(f"expected contiguous float blocks of shape {shape}, got {blocks.shape}")
        cdef c.Blocks given = c.Blocks(
            blocks=address(blocks), ridge=&ridge[0], classes=classes, columns=blocks.shape[1], width=blocks.shape[2],
            pairs=pairs, jitter=jitter,
        )
        cdef const c.CholeskyOps *ops = &c.cholesky_ops_f32 if blocks.itemsize == 4 else &c.cholesky_ops_f64
        cdef index_t order = (classes - 1) * given.columns, stride = row_stride(order)
        self.factors = reuse(self.factors, (1, order, stride), blocks.dtype) if whole else blocks
        cdef void *out = address(self.factors)
        cdef Team team = self.team
        cdef double least
        with nogil:
            least = ops.factor_whole(&team.raw, &given, out, stride) if whole else ops.factor_blocks(&team.raw, &given)
        team.work.factors(len(self.factors), self.factors.shape[1], blocks.itemsize == 4)
        team.check()
        return least

    def solve(self, vectors):
        """The solutions for `vectors`, which lie one after another in C order."""
        cdef index_t count, order, stride
        count, order, stride = self.factors.shape
        out = np.array(vectors, self.factors.dtype, order="C")
        if out.size != count * order:
            raise ValueError(f"expected {count} vectors of length {order}, got shape {out.shape}")
        cdef const c.CholeskyOps *ops = &c.cholesky_ops_f32 if out.itemsize == 4 else &c.cholesky_ops_f64
        cdef void *factors = address(self.factors)
        cdef void *start = address(out)
        cdef Team team = self.team
        with nogil:
            ops.solve(&team.raw, factors, count, order, stride, start)
        team.work.reads(count * order * order, out.itemsize == 4)
        team.check()
        return out.astype(np.float64, copy=False)
