/* Sums over rows that only a fit with a sparsity penalty needs. */
#pragma once
#include "rows/rows.h"

/* A sampled row of a CSR matrix. */
typedef struct {
    index_t first; /* of its entries */
    int32_t count, label;
    double coupling;      /* 1 / the sum of its curvature weights, if its Hessian has a rank-one part; else 0 */
    double own_curvature; /* its Hessian's diagonal entry for its own class */
} PackedRow;

/* The Hessian of CSR rows on a working set of coefficients. A subproblem makes many products with it, so the sampled
 * rows are packed for them: only the working features, and each row's classes side by side in one precision. Each tile
 * packs from its own start in the arrays. */
typedef struct {
    index_t size, features;
    const index_t *classes, *columns; /* by coefficient */
    const int32_t *places;            /* by column of the design: its number among the working features, or -1 */
    index_t width;                    /* the classes, padded */

    PackedRow *rows;
    index_t *counts; /* of rows, by tile */
    void *entries;   /* an int32 place and a value, in the space of two values, for each stored entry and intercept */
    void *curvature; /* rows x width: the weights of the wrong classes */
    void *table;     /* features x width, and 0 outside the working set */
    double *traces;  /* by class: the sum of the rows' diagonal entries */
} PackedHessian;

/* Where a working set's coefficients lie in lower triangles, one for each class, that are packed by row. */
typedef struct {
    const index_t *starts;  /* by class, and one more, in `members` */
    const index_t *members; /* the coefficients, by class */
    const index_t *ranks;   /* by coefficient: its place in its class */
    const index_t *rows;    /* by coefficient: the start of its row */
} Triangles;

/* None of these applies the sampling's `scale`. */
typedef struct {
    /* Returns the number of rows sampled. */
    double (*pack)(const Data *, const Rows *, const PackedHessian *, Sampling);
    /* out = the Hessian times `vector`; or its diagonal, if that is null. */
    void (*multiply)(const Data *, const Rows *, const PackedHessian *, const double *vector, double *out);
    /* Each class's own block, from about `terms` rows for each of its coefficients. */
    void (*class_blocks)(const Data *, const PackedHessian *, Triangles, double terms, uint64_t seed, double *out);
} PackedOps;

PER_LEVEL(const PackedOps, packed_ops_f64);
PER_LEVEL(const PackedOps, packed_ops_f32);

/* Each shifted column's weighted sum of absolute values. */
PER_LEVEL(void(const Data *, const Rows *, double *sums), rows_absolute_sums);
