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
