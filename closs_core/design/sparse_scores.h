/* Scores from coefficients in CSR form. `out` is rows x classes, and holds zeros. A row with an entry that is not
 * finite gets scores that are not, as it would from dense coefficients. */
#pragma once
#include "design/matrix.h"
#include "runtime/team.h"

/* From classes x features. Each row reads all the coefficients. */
PER_LEVEL(void(Team *, const Matrix *x, const Matrix *coefficients, double *out), scores_by_class);

/* From features x classes, for CSR rows. Each row reads the coefficients of its own features. */
PER_LEVEL(void(Team *, const Matrix *x, const Matrix *transposed, double *out), scores_by_feature);
