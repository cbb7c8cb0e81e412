cdef extern from "solvers/kernel/dual.h" nogil:
    ctypedef struct KernelRows:
        const char *values
        int storage
        const index_t *slots
        index_t stride, count
    ctypedef struct KernelChange:
        KernelRows rows
        const double *amounts
        index_t classes
    ctypedef struct Gram:
        char *values
        int storage
        index_t size, stride
    void cache_product_f64 "DISPATCH(cache_product_f64)"(Team *, KernelChange, index_t, Table, void *, void *)
    void cache_product_f32 "DISPATCH(cache_product_f32)"(Team *, KernelChange, index_t, Table, void *, void *)
    void cache_gather "DISPATCH(cache_gather)"(Team *, KernelRows, const index_t *, Gram)

    ctypedef struct KernelDual:
        const Loss *loss
        index_t rows
        int classes
        const int32_t *labels
        const double *weights
        const double *diagonal
        double C, T, margin, intercept_weight, least_gap
        double *multipliers
        Table scores
        double *intercept
        double *imbalance
    ctypedef struct Selection:
        const double *gaps
        double lookahead
        index_t most_new
        int new_classes
        uint64_t seed
    double pairs_least_gap "DISPATCH(pairs_least_gap)"(const KernelDual *, double, uint64_t)
    index_t pairs_select "DISPATCH(pairs_select)"(const KernelDual *, Selection, index_t *, unsigned char *, index_t *)

    ctypedef struct Pair:
        pass
    ctypedef struct PairRow:
        pass
    ctypedef struct ClassBlock:
        Gram gram
        float *changes
    ctypedef struct PairSet:
        KernelDual *dual
        index_t count, pair_count
        PairRow *rows
        Pair *pairs
        ClassBlock *blocks
        uint64_t seed
        double values_read, steps, gap
        int epochs
        bint solved
    ctypedef struct PairTarget:
        double gap, reduction, most_steps, momentum
        bint whole
        double slack
    void pairs_load "DISPATCH(pairs_load)"(PairSet *, const index_t *, const unsigned char *)
    void pairs_centre "DISPATCH(pairs_centre)"(PairSet *)
    void pairs_ascend "DISPATCH(pairs_ascend)"(Team *, PairSet *, PairTarget, int)

    ctypedef struct Batches:
        KernelRows rows
        const index_t *chosen
        index_t size
        double reduction, effort
        uint64_t seed
    void batches_ascend "DISPATCH(batches_ascend)"(Team *, KernelDual *, Batches)
