cdef extern from "solvers/working_sets.h" nogil:
    ctypedef struct KernelRows:
        const char *values
        int storage
        const index_t *slots
        index_t stride, count
    ctypedef struct KernelChange:
        KernelRows rows
        const double *amounts
        index_t classes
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
    void kernel_apply "DISPATCH(kernel_apply)"(Team *, KernelChange, index_t, Table, void *, void *)
    void ascend_working_sets "DISPATCH(ascend_working_sets)"(const Ascent *, const WorkingSets *)
