/* The operations on a coefficient matrix that BLAS lacks. */
#pragma once
#include "runtime/base.h"

/* A contiguous matrix of classes x columns. */
typedef struct {
    double *at;
    index_t classes, columns;
    int column_major;
} Coefficients;

/* Makes each column sum to zero. Entry (j, k) gives up a share of the column's sum in proportion to shares[j, k], or an
 * equal share if `shares` is null. */
PER_LEVEL(void(Coefficients x, const double *shares), centre_columns);

/* out[j, k] += scales[k] * x[j, k] */
PER_LEVEL(void(Coefficients x, const double *scales, double *out), add_scaled_columns);

/* out[j, k] = factors[j, k] * x[j, k] */
PER_LEVEL(void(Coefficients x, const double *factors, double *out), multiply_entries);
