# Declarations of the C side. The headers say what each means.

from libc.stdint cimport int32_t, int64_t, uint64_t


cdef extern from "runtime/blas.h":
    ctypedef int blas_int
    ctypedef struct Blas:
        void *gemm
        void *syrk
        void *trsv
    Blas closs_blas[2]

cdef extern from "level.h" nogil:
    ctypedef int64_t index_t
    enum: PAD, CACHE_LINE, RUNNING, INTERRUPTED, OUT_OF_MEMORY, TRACES

    ctypedef struct Team:
        int threads, stopped
        int (*poll)(void *) noexcept nogil
        void *context
        void *memory
    void team_setup()
    void team_stop(Team *, int)
    int team_default_threads()
    index_t team_parts(double, double)

    ctypedef struct Loss:
        const char *name
        int (*balance)(int, const double *, double *) noexcept nogil
    bint is_relative(const Loss *)

    ctypedef struct Matrix:
        index_t rows, columns, row_step, column_step, longest_row
        const void *values
        const void *indices
        const void *indptr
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
        index_t tile_rows, parts
    ctypedef struct Table:
        double *at
        index_t class_step, row_step

    ctypedef enum KernelKind:
        LINEAR, RBF, POLY, LAPLACIAN
    ctypedef struct Kernel:
        KernelKind kind
        double gamma, coef0
        int degree
        const double *centre
    ctypedef struct Side:
        const Matrix *matrix
        const index_t *rows
        index_t count
    enum: COARSE_STEPS
    ctypedef struct Sink:
        void *values
        const index_t *slots
        const double *coefficients
        index_t stride, classes
        int storage, symmetric
        Table scores
    ctypedef void (*KernelValues)(Team *, const Kernel *, Side, Side, const Sink *) noexcept nogil
    ctypedef struct KernelRows:
        const char *values
        int storage
        const index_t *slots
        index_t stride, count
    ctypedef struct KernelChange:
        KernelRows rows
        const double *amounts
        index_t classes

    ctypedef struct Rows:
        const Loss *loss
        double margin, ordinary_leverage
        index_t packed_chunks
        const int32_t *labels
        const double *weights
        const float *leverage
        double *violations
        double *slopes
        double *offsets
        double *curvature
        float *boost
        index_t *sampled
        int32_t *sampled_labels
        index_t *many
        index_t *few
        char *packed
    ctypedef struct Evaluation:
        double distance, temperature, tau, old_temperature, old_tau, floor, headroom, lag, negligible
        int recentre
    ctypedef struct Sampling:
        const double *importance
        double scale
        uint64_t seed
    ctypedef enum Formula:
        VALUE, GRADIENT, HESSIAN, HESSIAN_DIAGONAL, PROBABILITIES, LOG_PROBABILITIES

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
    ctypedef struct WorkingSets:
        KernelRows rows
        const index_t *columns
        index_t size
        Table scores
        double *intercept
        double stiffness
        float *gram
        float *score_changes
        double *start
        double *amounts[2]
        index_t *slots

    ctypedef struct Level:
        const char *name
        const Loss **losses
        const DesignOps *dense[2]
        const DesignOps *csr
        KernelValues kernel_values[2]
        const CholeskyOps *cholesky[2]
        void design_product(const Data *, Entries, const double *, Table) nogil
        void design_transposed_product(const Data *, Entries, Table, double *) nogil
        void kernel_apply(Team *, KernelChange, index_t, Table, void *, void *) nogil
        double rows_measure(const Data *, const Rows *, const double *, double) nogil
        void rows_evaluate(const Data *, const Rows *, Evaluation, Table, double *, double *) nogil
        void rows_line(const Data *, const Rows *, const double *, double, double, double, double *) nogil
        void rows_hessian_blocks(const Data *, const Rows *, Sampling, int, int, void *) nogil
        void rows_hessian_diagonal(const Data *, Rows *, double *) nogil
        double rows_select(const Data *, const Rows *, Sampling) nogil
        void rows_hessian_product(const Data *, const Rows *, int, const double *, double *) nogil
        void rows_flows(const Data *, const Rows *, Table, const Evaluation *, double *) nogil
        double rows_dual_terms(const Data *, const Rows *, Table, const double *, double, double *) nogil
        void rows_gaps(const Data *, const Rows *, Table, const double *, Table, double, double *, double *) nogil
        void rows_formula(const Data *, const Rows *, Formula, Table, double, double *) nogil
        double ascent_run(Ascent *, int) nogil
        void ascend_working_sets(const Ascent *, const WorkingSets *) nogil
    const Level *available_level(int)
