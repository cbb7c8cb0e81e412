cdef extern from "design/sweep.h" nogil:
    ctypedef struct Matrix:
        index_t rows, columns, row_step, column_step, longest_row
        const void *values
        const void *indices
        const void *indptr
        const index_t *chosen
        const index_t *chosen_entries
        int single, wide
        void (*compute)(void *, const index_t *, index_t, double *, index_t) noexcept nogil
        void *source
    ctypedef struct Design:
        Matrix matrix
        const double *shift
        double constant
        int classes
        index_t chunk_rows
    ctypedef enum Entries:
        VALUES, SQUARES, PATTERN
    ctypedef struct RowOps:
        pass
    ctypedef struct DesignOps:
        size_t (*model_bytes)(const Design *) noexcept nogil
        size_t (*chunk_bytes)(const Design *) noexcept nogil
        size_t (*scratch_bytes)(const Design *) noexcept nogil
        RowOps row
    ctypedef struct Data:
        Team *team
        Design design
        const DesignOps *ops
        index_t tile_rows, parts, pieces
    ctypedef struct Table:
        double *at
        index_t class_step, row_step
    const DesignOps dense_ops_f64 "DISPATCH(dense_ops_f64)"
    const DesignOps dense_ops_f32 "DISPATCH(dense_ops_f32)"
    const DesignOps csr_ops "DISPATCH(csr_ops)"
    void design_product "DISPATCH(design_product)"(const Data *, Entries, const double *, Table)
    void design_transposed_product "DISPATCH(design_transposed_product)"(const Data *, Entries, Table, double *)

cdef extern from "design/checks.h" nogil:
    bint csr_measure_rows "DISPATCH(csr_measure_rows)"(Matrix *, index_t)
    bint csr_columns_rise "DISPATCH(csr_columns_rise)"(const Matrix *)

cdef extern from "design/sparse_scores.h" nogil:
    void scores_by_class "DISPATCH(scores_by_class)"(Team *, const Matrix *, const Matrix *, double *)
    void scores_by_feature "DISPATCH(scores_by_feature)"(Team *, const Matrix *, const Matrix *, double *)
