/* Checks of a CSR matrix's structure, which every other function takes on trust. If rows are chosen, only those are
 * checked, and only those may be read. */
#pragma once
#include "design/matrix.h"

/* Whether indptr rises from 0 to at most `capacity`. Sets longest_row. */
PER_LEVEL(int(Matrix *, index_t capacity), csr_measure_rows);

/* Whether each row's column indices rise strictly, within the matrix. Needs a sound indptr. */
PER_LEVEL(int(const Matrix *), csr_columns_rise);
