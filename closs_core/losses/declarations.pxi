cdef extern from "losses/loss.h" nogil:
    ctypedef struct Loss:
        const char *name
        int (*balance)(int, const double *, double *) noexcept nogil
    bint is_relative(const Loss *)
    const Loss **losses "DISPATCH(losses)"
