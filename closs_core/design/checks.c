#include "design/checks.h"

int LEVEL(csr_measure_rows)(Matrix *x, index_t capacity) {
    index_t start = 0;
    x->longest_row = 0;
    if (matrix_index(x, x->indptr, 0) != 0) return 0;
    for (index_t i = 1; i <= x->rows; i++) {
        const index_t end = matrix_index(x, x->indptr, i);
        if (end < start) return 0;
        x->longest_row = MAX(x->longest_row, end - start);
        start = end;
    }
    return start <= capacity;
}

/* Read as unsigned, a negative index is larger than any valid one, so one vectorised maximum checks both ends. */
int LEVEL(csr_columns_in_range)(const Matrix *x) {
    const index_t stored = matrix_index(x, x->indptr, x->rows);
    if (stored == 0) return 1;
    if (x->wide) {
        uint64_t largest = 0;
        for (index_t e = 0; e < stored; e++) largest = MAX(largest, ((const uint64_t *)x->indices)[e]);
        return largest < (uint64_t)x->columns;
    }
    uint32_t largest = 0;
    for (index_t e = 0; e < stored; e++) largest = MAX(largest, ((const uint32_t *)x->indices)[e]);
    return largest <= INT32_MAX && largest < x->columns;
}
