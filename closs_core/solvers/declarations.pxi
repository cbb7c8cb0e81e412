cdef extern from "solvers/cholesky.h" nogil:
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

cdef extern from "solvers/ascent.h" nogil:
    ctypedef struct Ascent:
        Team *team
        const Loss *loss
        const Design *design
        const RowOps *ops
        void *weights
        void *scratch
        const int32_t *labels
        const double *costs
        const double *norms
        double *multipliers
        double *imbalance
        index_t *active
        int32_t *live
        int32_t *live_counts
        double *intercepts
        double *buffers
        index_t rows, active_count, intercept_step
        double margin, T, negligible, relaxation, focus, reduction, effort, work
        uint64_t seed
    enum: ASCENT_BUFFERS
    double ascent_run "DISPATCH(ascent_run)"(Ascent *, int)
