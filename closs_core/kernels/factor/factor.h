/* The dense linear algebra of a pivoted Cholesky factor K = F F' + E, in float64. The factor is held transposed, so
 * that a block of its columns is a block of long rows, which threads share by pieces. */
#pragma once
#include "runtime/team.h"

/* A row-major matrix. */
typedef struct {
    double *at;
    index_t rows, columns, stride;
} Block;

/* c -= a b */
PER_LEVEL(void(Team *, Block a, Block b, Block c), subtract_product);

/* b = lower^-1 b, and residual[k] -= |column k of b|^2, but not below 0. `b.columns` is a multiple of PAD. */
PER_LEVEL(void(Team *, Block lower, Block b, double *residual), solve_columns);

/* b = b lower^-T */
PER_LEVEL(void(Team *, Block lower, Block b), solve_rows);

/* to = from' */
PER_LEVEL(void(Team *, Block from, Block to), transpose_block);

/* Cuts the columns of `a` into parts, and writes the upper triangle of each part's a a' to `out`. */
PER_LEVEL(void(Team *, Block a, index_t parts, double *out), partial_grams);

/* Eliminates up to `most` candidates from `corner`, their block of E. One is eligible while its diagonal entry exceeds
 * its threshold. Without `overlap` they go in order. With `overlap`, their block of E E, the next is the one that
 * removes most of E's trace. Row t of `columns` gets the Cholesky column of candidate order[t]. All the matrices are
 * count x count, and the first two are overwritten. Returns how many were eliminated. */
PER_LEVEL(index_t(index_t count, double *corner, double *overlap, const double *thresholds, index_t most,
                  index_t *order, double *columns),
          eliminate_candidates);
