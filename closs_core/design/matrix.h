/* A view of the caller's matrix, which is never copied whole or written to. */
#pragma once
#include "runtime/vector.h"

typedef struct {
    index_t rows, columns;
    const void *values;
    int single; /* float32 values */

    index_t row_step, column_step; /* dense: in elements */

    const void *indices, *indptr; /* CSR, without duplicate entries and with sorted indices */
    int wide;                     /* int64 indices */
    index_t longest_row;

    /* If `chosen` is set, row i is row chosen[i] of the arrays above. Read them through the functions below. */
    const index_t *chosen;
    const index_t *chosen_entries; /* CSR: the entries in the chosen rows before each one, and then in all of them */

    /* Dense rows that are computed when they are needed, from any thread; `values` is null. */
    void (*compute)(void *source, const index_t *rows, index_t count, double *out, index_t stride);
    void *source;
} Matrix;

INLINE double matrix_value(const Matrix *x, index_t at) {
    return x->single ? ((const float *)x->values)[at] : ((const double *)x->values)[at];
}

INLINE index_t matrix_index(const Matrix *x, const void *array, index_t at) {
    return x->wide ? ((const int64_t *)array)[at] : ((const int32_t *)array)[at];
}

INLINE index_t source_row(const Matrix *x, index_t row) { return x->chosen ? x->chosen[row] : row; }

INLINE double dense_value(const Matrix *x, index_t row, index_t column) {
    return matrix_value(x, source_row(x, row) * x->row_step + column * x->column_step);
}

/* The entries of a CSR row lie from row_start up to but not including row_end. */
INLINE index_t row_start(const Matrix *x, index_t row) { return matrix_index(x, x->indptr, source_row(x, row)); }
INLINE index_t row_end(const Matrix *x, index_t row) { return matrix_index(x, x->indptr, source_row(x, row) + 1); }

/* How many entries the CSR rows before this one store. `row` may also be the number of rows. */
INLINE index_t entries_before(const Matrix *x, index_t row) {
    return x->chosen ? x->chosen_entries[row] : matrix_index(x, x->indptr, row);
}

INLINE void pack_contiguous(const int single, const void *row, const double *shift, index_t p, real *out) {
    for (index_t k = 0;; k += LANES) {
        k = MIN(k, p - LANES); /* the last vector overlaps the one before */
        vec entries = single ? load_floats((const float *)row + k) : (vec)AT((const double *)row + k);
        store_reals(out + k, entries - AT(shift + k));
        if (k == p - LANES) return;
    }
}

/* out[i * stride + k] = X[rows[i], k] - shift[k] for a dense matrix in memory. The difference is taken in float64. */
INLINE void pack_rows(const Matrix *x, const double *shift, const index_t *rows, index_t count, real *out,
                      index_t stride) {
    const index_t p = x->columns, item = x->single ? sizeof(float) : sizeof(double);
    if (x->column_step == 1 && p >= LANES) {
        const char *values = x->values;
        const index_t step = x->row_step * item, ahead = MIN(p * item, 512);
        for (index_t i = 0; i < count; i++, out += stride) {
            const index_t row = source_row(x, rows[i]), later = source_row(x, rows[MIN(i + 3, count - 1)]);
            /* Gathered rows defeat the hardware's prefetcher until it has seen the start of each. */
            if (i + 3 < count && later != row + 3)
                for (index_t b = 0; b < ahead; b += 64) __builtin_prefetch(values + later * step + b);
            if (x->single)
                pack_contiguous(1, values + row * step, shift, p, out);
            else
                pack_contiguous(0, values + row * step, shift, p, out);
        }
        return;
    }
    for (index_t first = 0; first < p; first += PAD)
        for (index_t i = 0; i < count; i++) {
            const index_t start = source_row(x, rows[i]) * x->row_step;
            for (index_t k = first; k < MIN(p, first + PAD); k++)
                out[i * stride + k] = (real)(matrix_value(x, start + k * x->column_step) - shift[k]);
        }
}
