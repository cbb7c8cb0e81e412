cdef extern from "solvers/newton/cholesky.h" nogil:
    ctypedef struct Blocks:
        void *blocks
        const double *ridge
        index_t classes, columns, width
        int pairs
        double jitter
    ctypedef struct CholeskyOps:
        double (*factor_whole)(Team *, const Blocks *, void *, index_t) noexcept nogil
        double (*factor_blocks)(Team *, const Blocks *) noexcept nogil
        void (*solve)(Team *, const void *, index_t, index_t, index_t, void *) noexcept nogil
    const CholeskyOps cholesky_ops_f64 "DISPATCH(cholesky_ops_f64)"
    const CholeskyOps cholesky_ops_f32 "DISPATCH(cholesky_ops_f32)"
