cdef extern from "rows/rows.h" nogil:
    enum: NEAR_MARGIN, OMEGA_DOT_Z, SMOOTHED_LOSS, TRACES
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
        float *reweighting
        index_t *sampled
        int32_t *sampled_labels
        index_t *many
        index_t *few
        char *packed
    ctypedef struct Evaluation:
        double step_size, temperature, tau, old_temperature, old_tau, floor, heavy_weight
        double extra_margin, memory, damping, negligible
        int update_multipliers
    ctypedef struct Sampling:
        const double *importance
        double scale
        uint64_t seed
    ctypedef struct Survey:
        double temperature, smoothing, gradient_share
        const double *floors
        const double *metric
        uint64_t seed
        Table multipliers
        float *factors
    ctypedef enum Formula:
        VALUE, GRADIENT, HESSIAN, HESSIAN_DIAGONAL, PROBABILITIES, LOG_PROBABILITIES
    double rows_measure "DISPATCH(rows_measure)"(const Data *, const Rows *, const double *, double)
    double rows_rounding "DISPATCH(rows_rounding)"(
        const Data *, const Rows *, const double *, const double *, void *, double
    )
    double rows_survey "DISPATCH(rows_survey)"(const Data *, const Rows *, Survey, const double *, double *, void *)
    void rows_evaluate "DISPATCH(rows_evaluate)"(const Data *, const Rows *, Evaluation, Table, double *, double *)
    void rows_line "DISPATCH(rows_line)"(const Data *, const Rows *, const double *, double, double, double, double *)
    index_t rows_hessian_blocks "DISPATCH(rows_hessian_blocks)"(const Data *, const Rows *, Sampling, int, int, void *)
    void rows_hessian_diagonal "DISPATCH(rows_hessian_diagonal)"(const Data *, Rows *, double *)
    double rows_select "DISPATCH(rows_select)"(const Data *, const Rows *, Sampling)
    void rows_hessian_product "DISPATCH(rows_hessian_product)"(
        const Data *, const Rows *, int, const double *, double *
    )
    void rows_flows "DISPATCH(rows_flows)"(const Data *, const Rows *, Table, const Evaluation *, double *)
    double rows_dual_terms "DISPATCH(rows_dual_terms)"(
        const Data *, const Rows *, Table, const double *, double, double *
    )
    void rows_gaps "DISPATCH(rows_gaps)"(
        const Data *, const Rows *, Table, const double *, Table, double, double *, double *
    )
    void rows_formula "DISPATCH(rows_formula)"(const Data *, const Rows *, Formula, Table, double, double *)
