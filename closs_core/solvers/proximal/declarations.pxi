cdef extern from "solvers/proximal/subproblem.h" nogil:
    ctypedef struct CoefficientSet:
        SparsePenalty penalty
        index_t size, features
        const index_t *starts
        const index_t *columns
        const index_t *classes
        int class_count, intercept
    ctypedef struct SubproblemTolerance:
        double forcing, certifying, largest, squares, intercept_unit
        index_t products
    ctypedef struct Subproblem:
        Team *team
        CoefficientSet set
        SubproblemTolerance tolerance
        const double *start
        const double *gradient
        const double *ridge
        const double *sensitivity
        double diagonal_share
        int (*multiply)(void *, const double *, double *) noexcept nogil
        void *context
        const double *diagonal
        const double *blocks
        Triangles triangles
        const double *matrix
        double *factors
        double *solution
        double penalty_change, least_pivot, factor_terms, values_read
        index_t products
        bint certifies, solved
    index_t matrix_stride(index_t)
    void solve_subproblem "DISPATCH(solve_subproblem)"(Subproblem *)
    void assemble_hessian "DISPATCH(assemble_hessian)"(Team *, const CoefficientSet *, const Blocks *, int, double *)
