/* A kernel model's scores for a few rows. It reads the model's arrays once for each row, where they lie, so there is
 * nothing to pack beforehand and nothing that an edit of those arrays could leave stale. */
#pragma once
#include "kernels/values.h"

/* scores (rows of x by classes) = K(x, support) coefficients'. Both matrices are CSR, or both dense with `support` in
 * contiguous rows. `coefficients` is classes x support rows. The kernel needs no centre. */
PER_LEVEL(void(Team *, const Kernel *, const Matrix *support, const double *coefficients, index_t classes,
               const Matrix *x, double *scores),
          few_row_scores);
