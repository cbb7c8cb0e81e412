cdef extern from "runtime/algebra/coefficients.h" nogil:
    ctypedef struct Coefficients:
        double *at
        index_t classes, columns
        bint column_major
    void centre_columns "DISPATCH(centre_columns)"(Coefficients, const double *)
    void add_scaled_columns "DISPATCH(add_scaled_columns)"(Coefficients, const double *, double *)
    void multiply_entries "DISPATCH(multiply_entries)"(Coefficients, const double *, double *)
