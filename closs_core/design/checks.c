#include "design/checks.h"

int LEVEL(csr_measure_rows)(Matrix *x, index_t capacity) {
    x->longest_row = 0;
    if (matrix_index(x, x->indptr, 0) != 0) return 0;
    for (index_t i = 0, last_end = 0; i < x->rows; i++) {
        const index_t start = row_start(x, i), end = row_end(x, i);
        if (start < last_end || end < start || end > capacity) return 0;
        x->longest_row = MAX(x->longest_row, end - start);
        last_end = end;
    }
    return 1;
}

static int chosen_columns_rise(const Matrix *x) {
    index_t faults = 0;
    for (index_t i = 0; i < x->rows; i++) {
        index_t last = -1;
        for (index_t e = row_start(x, i), end = row_end(x, i); e < end; e++) {
            const index_t column = matrix_index(x, x->indices, e);
            faults += column <= last, last = column;
        }
        faults += last >= x->columns;
    }
    return faults == 0;
}

/* Rows are often too short for vectors. So this counts the places where the whole array of indices fails to rise, and
 * requires them all to be starts of rows. */
INLINE int columns_rise(const Matrix *given, const int wide) {
    const Matrix x = {.wide = wide};
    const void *indices = given->indices, *indptr = given->indptr;
    const index_t stored = matrix_index(&x, indptr, given->rows);
    index_t falls = 0;
    for (index_t e = 1; e < stored; e++) falls += matrix_index(&x, indices, e) <= matrix_index(&x, indices, e - 1);
    for (index_t i = 0; i < given->rows; i++) {
        const index_t start = matrix_index(&x, indptr, i), end = matrix_index(&x, indptr, i + 1);
        if (start == end) continue;
        const index_t first = matrix_index(&x, indices, start);
        if (first < 0 || matrix_index(&x, indices, end - 1) >= given->columns) return 0;
        falls -= start > 0 && first <= matrix_index(&x, indices, start - 1);
    }
    return falls == 0;
}

int LEVEL(csr_columns_rise)(const Matrix *x) {
    if (x->chosen) return chosen_columns_rise(x);
    return x->wide ? columns_rise(x, 1) : columns_rise(x, 0);
}
