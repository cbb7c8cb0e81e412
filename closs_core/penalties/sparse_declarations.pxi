cdef extern from "penalties/norm.h" nogil:
    ctypedef struct Norm:
        bint separable, grouped, centred
    ctypedef struct SparsePenalty:
        const Norm *norm
        double l1, l2
    const Norm lasso, centred_lasso, group_lasso

cdef extern from "penalties/tables.h" nogil:
    ctypedef struct Layout:
        index_t classes, features, class_step, feature_step
    void penalty_values(Team *, SparsePenalty, Layout, const double *, double *)
    void penalty_duals(Team *, SparsePenalty, Layout, const double *, double *, double *)
    void penalty_priorities(Team *, SparsePenalty, Layout, const double *, const double *, const double *, double *)
