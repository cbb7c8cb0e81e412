/* Exact interventional Shapley values of an RBF or Laplacian expansion.
 *
 * Such a kernel is a product over groups of columns, K(x, s) = prod_j k_j(x, s). For a background row b, write
 * a_j = k_j(x, s) and c_j = k_j(b, s). By the multilinear extension of Owen (1972), group j's value is
 *
 *     (a_j - c_j) times the integral over t in [0, 1] of prod_{l != j} (c_l + t (a_l - c_l)). */
#pragma once
#include "kernels/values.h"

/* Quadrature nodes come in multiples of the first. The second is a multiple of every level's LANES. */
enum { SHAPLEY_NODES = 4, SHAPLEY_VECTORS = 8 };

typedef struct {
    const double *x, *background;          /* rows by columns */
    const double *vectors, *coefficients;  /* columns by `count`, and outputs by `count` */
    const index_t *starts;                 /* each group's first column, and then the number of columns */
    const double *nodes, *weights;         /* of the quadrature */
    index_t rows, background_rows, groups; /* `count` is a multiple of SHAPLEY_VECTORS */
    index_t count, outputs, node_count;
    double *scratch; /* (2 rows + 1 + SHAPLEY_NODES) x groups x SHAPLEY_VECTORS */
    double *values;  /* rows x groups x outputs; the sums over the vectors and the background rows are added */
} Shapley;

PER_LEVEL(void(const Kernel *, const Shapley *), add_shapley_values);
