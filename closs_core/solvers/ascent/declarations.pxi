cdef extern from "solvers/ascent/epochs.h" nogil:
    enum: MAX_SLICES, MAX_BATCH_ROWS
    ctypedef struct Slice:
        index_t first, columns, stride, entries_step
        void *coefficients
        void *scores
        void *packed
        const index_t *entries
    ctypedef struct SliceOps:
        size_t (*packed_bytes)(const Slice *, index_t, index_t) noexcept nogil
    const SliceOps dense_slice_ops_f64 "DISPATCH(dense_slice_ops_f64)"
    const SliceOps dense_slice_ops_f32 "DISPATCH(dense_slice_ops_f32)"
    const SliceOps csr_slice_ops_f64 "DISPATCH(csr_slice_ops_f64)"
    const SliceOps csr_slice_ops_f32 "DISPATCH(csr_slice_ops_f32)"
    void csr_slice_rows "DISPATCH(csr_slice_rows)"(const Matrix *, const index_t *, index_t, index_t *)

    ctypedef struct EpochSettings:
        double C, T, margin, intercept_step, negligible, least_violation, relaxation
        double least_share, reduction, effort
    ctypedef struct BatchSize:
        double rows, ceiling
    ctypedef struct Epochs:
        Team *team
        const Loss *loss
        const Design *design
        const SliceOps *ops
        const int32_t *labels
        const double *weights
        const double *norms
        double *multipliers
        double *gains
        double batches
        double *intercepts
        Slice slices[MAX_SLICES]
        index_t *active
        int32_t *lists
        index_t slice_count, list_stride, most_rows, most_entries
        BatchSize sizes[2]
        uint64_t seed
    ctypedef struct EpochOps:
        void (*list_classes)(Epochs *) noexcept nogil
        double (*run)(Epochs *, EpochSettings) noexcept nogil
        void (*scores)(const Epochs *, ptrdiff_t, const index_t *, index_t, double *) noexcept nogil
    const EpochOps epoch_ops_f64 "DISPATCH(epoch_ops_f64)"
    const EpochOps epoch_ops_f32 "DISPATCH(epoch_ops_f32)"

cdef extern from "solvers/ascent/momentum.h" nogil:
    ctypedef struct Iterates:
        void *current
        void *centre
        void *previous
        index_t size
    ctypedef struct MomentumTotals:
        double current, from_centre
    MomentumTotals extrapolate_f64 "DISPATCH(extrapolate_f64)"(Team *, Iterates, double, double, double)
    MomentumTotals extrapolate_f32 "DISPATCH(extrapolate_f32)"(Team *, Iterates, double, double, double)
