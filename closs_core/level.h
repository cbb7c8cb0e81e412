/* Everything that one SIMD level offers, as the table that Cython calls through. */
#pragma once
#include "design/cache.h"
#include "rows/rows.h"
#include "solvers/ascent.h"
#include "solvers/cholesky.h"
#include "solvers/working_sets.h"

#define LEVEL_FUNCTIONS(F)                                                                                             \
    F(void, design_product, const Data *, Entries, const double *weights, Table out)                                   \
    F(void, design_transposed_product, const Data *, Entries, Table factors, double *sums)                             \
    /* The rows' Gram matrix plus a constant, and what the last change adds to their scores; both with padded rows. */ \
    F(void, kernel_gather, Team *, KernelRows, const index_t *columns, float constant, KernelChange last, float *gram, \
      float *scores)                                                                                                   \
    /* Adds a change's effect to all scores, while one thread runs the task `beside`, if given. */                     \
    F(void, kernel_apply, Team *, KernelChange, index_t columns, Table scores, Task beside, void *context)             \
    F(double, rows_measure, const Data *, const Rows *, const double *weights, double T)                               \
    F(void, rows_evaluate, const Data *, const Rows *, Evaluation, Table given, double *gradient, double *totals)      \
    F(void, rows_line, const Data *, const Rows *, const double *direction, double distance, double T, double tau,     \
      double *totals)                                                                                                  \
    F(void, rows_hessian_blocks, const Data *, const Rows *, Sampling, int pairs, int single, void *out)               \
    F(void, rows_hessian_diagonal, const Data *, Rows *, double *out)                                                  \
    F(double, rows_select, const Data *, const Rows *, Sampling)                                                       \
    F(void, rows_hessian_product, const Data *, const Rows *, int packed, const double *vector, double *out)           \
    F(void, rows_flows, const Data *, const Rows *, Table multipliers, const Evaluation *last, double *flows)          \
    F(double, rows_dual_terms, const Data *, const Rows *, Table multipliers, const double *keep, double T,            \
      double *gradient)                                                                                                \
    F(void, rows_gaps, const Data *, const Rows *, Table scores, const double *intercept, Table multipliers, double T, \
      double *gaps, double *totals)                                                                                    \
    F(void, rows_formula, const Data *, const Rows *, Formula, Table scores, double T, double *out)                    \
    F(double, ascent_run, Ascent *, int thread)                                                                        \
    F(void, ascend_working_sets, const Ascent *, const WorkingSets *)

typedef struct {
    const char *name;
    const Loss *const *losses;       /* ends in null */
    const DesignOps *dense[2], *csr; /* pairs are float64, float32 */
    KernelValues kernel_values[2];
    const CholeskyOps *cholesky[2];
#define FIELD(result, name, ...) result (*name)(__VA_ARGS__);
    LEVEL_FUNCTIONS(FIELD)
} Level;

/* The levels that this processor can run, slowest first; null past the last. */
const Level *available_level(int index);

#ifdef CLOSS_LEVEL
#define PROTOTYPE(result, name, ...) result LEVEL(name)(__VA_ARGS__);
LEVEL_FUNCTIONS(PROTOTYPE)
#endif
