/* The Newton matrix, assembled from Gram blocks and factored as U'U, in float64 or float32. */
#pragma once
#include "losses/loss.h"
#include "runtime/team.h"

/* Gram blocks, upper triangles only, and the penalty that goes with them. */
typedef struct {
    void *blocks; /* each is columns x width */
    index_t classes, columns, width;
    int pairs;           /* one block for each pair of classes, or one for each class */
    const double *ridge; /* by column */
    double jitter;       /* share by which the diagonal is raised */
} Blocks;

enum { ALL_THREADS = -1 };

typedef struct {
    /* Factors the whole matrix, on the (classes - 1) * columns unknowns that a sum of zero leaves free, into `factor`.
     * Both factorisations return the least ratio of a pivot to its diagonal entry, which is not positive on failure. */
    double (*factor_whole)(Team *, const Blocks *, void *factor, index_t stride);
    /* Factors each class's block on its own, in place. */
    double (*factor_blocks)(Team *, const Blocks *);
    /* Factors one block: within a task that runs on `thread`, or on ALL_THREADS from outside any task. */
    double (*factor_block)(Team *, int thread, const Blocks *, index_t block);
    /* Solves in place with each of `count` factors that follow one another, and as many vectors. */
    void (*solve)(Team *, const void *factors, index_t count, index_t order, index_t stride, void *vectors);
} CholeskyOps;

PER_LEVEL(const CholeskyOps, cholesky_ops_f64);
PER_LEVEL(const CholeskyOps, cholesky_ops_f32);
