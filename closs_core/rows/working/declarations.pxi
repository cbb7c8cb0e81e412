cdef extern from "rows/working/working_rows.h" nogil:
    ctypedef struct PackedRow:
        pass
    ctypedef struct PackedHessian:
        index_t size, features, width
        const index_t *classes
        const index_t *columns
        const int32_t *places
        PackedRow *rows
        index_t *counts
        void *entries
        void *curvature
        void *table
        double *traces
    ctypedef struct Triangles:
        const index_t *starts
        const index_t *members
        const index_t *ranks
        const index_t *rows
    ctypedef struct PackedOps:
        double (*pack)(const Data *, const Rows *, const PackedHessian *, Sampling) noexcept nogil
        void (*multiply)(const Data *, const Rows *, const PackedHessian *, const double *, double *) noexcept nogil
        void (*class_blocks)(const Data *, const PackedHessian *, Triangles, double, uint64_t, double *) noexcept nogil
    const PackedOps packed_ops_f64 "DISPATCH(packed_ops_f64)"
    const PackedOps packed_ops_f32 "DISPATCH(packed_ops_f32)"
    void rows_absolute_sums "DISPATCH(rows_absolute_sums)"(const Data *, const Rows *, double *)
