cdef extern from "kernels/values.h" nogil:
    ctypedef enum KernelKind:
        LINEAR, RBF, POLY, LAPLACIAN
    ctypedef struct Kernel:
        KernelKind kind
        double gamma, coef0
        int degree
        const double *centre
        const index_t *shifted
        index_t shifted_count
    ctypedef struct Side:
        const Matrix *matrix
        const index_t *rows
        index_t count
    enum: COARSE_STEPS, FAR_EXPONENT
    ctypedef struct Sink:
        void *values
        const index_t *slots
        index_t stride, classes
        int storage, symmetric
        Table coefficients, scores
    void kernel_values_f64 "DISPATCH(kernel_values_f64)"(Team *, const Kernel *, Side, Side, const Sink *)
    void kernel_values_f32 "DISPATCH(kernel_values_f32)"(Team *, const Kernel *, Side, Side, const Sink *)

cdef extern from "kernels/factor/factor.h" nogil:
    ctypedef struct Block:
        double *at
        index_t rows, columns, stride
    void subtract_product "DISPATCH(subtract_product)"(Team *, Block, Block, Block)
    void solve_columns "DISPATCH(solve_columns)"(Team *, Block, Block, double *)
    void solve_rows "DISPATCH(solve_rows)"(Team *, Block, Block)
    void transpose_block "DISPATCH(transpose_block)"(Team *, Block, Block)
    void partial_grams "DISPATCH(partial_grams)"(Team *, Block, index_t, double *)
    index_t eliminate_candidates "DISPATCH(eliminate_candidates)"(
        index_t, double *, double *, const double *, index_t, index_t *, double *
    )

cdef extern from "kernels/few_rows.h" nogil:
    void few_row_scores "DISPATCH(few_row_scores)"(
        Team *, const Kernel *, const Matrix *, const double *, index_t, const Matrix *, double *
    )

cdef extern from "kernels/cells.h" nogil:
    enum:
        CELL_TASK_ROWS
    ctypedef struct CellTask:
        pass
    ctypedef struct CellScores:
        const Kernel *kernel
        const Matrix *vectors
        const Matrix *x
        const double *coefficients
        index_t classes
        const index_t *rows
        const CellTask *tasks
        double *scores
    void cell_scores "DISPATCH(cell_scores)"(Team *, const CellScores *, index_t)
    void nearest_centres "DISPATCH(nearest_centres)"(
        Team *, const Matrix *, const double *, const double *, index_t, index_t, index_t *, double *
    )

cdef extern from "kernels/shapley.h" nogil:
    enum:
        SHAPLEY_NODES, SHAPLEY_VECTORS
    ctypedef struct Shapley:
        const double *x
        const double *background
        const double *vectors
        const double *coefficients
        const index_t *starts
        const double *nodes
        const double *weights
        index_t rows, background_rows, groups, count, outputs, node_count
        double *scratch
        double *values
    void add_shapley_values "DISPATCH(add_shapley_values)"(const Kernel *, const Shapley *)
