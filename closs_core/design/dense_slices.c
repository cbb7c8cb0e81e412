/* Slices of dense rows. Rows that use all classes go through matrix products, and the others class by class. */
#include "design/slices.h"
#include "runtime/matmul.h"

static index_t width_of(const Slice *s) { return round_up(s->columns, PAD); }

/* The rows, then room for their amounts and for the change of the coefficients. */
static size_t packed_bytes(const Slice *s, index_t rows, index_t entries) {
    (void)entries;
    return (rows * (width_of(s) + s->stride) + s->stride * width_of(s)) * sizeof(real);
}

static void scores(const Design *d, const Slice *s, const Batch *batch) {
    const index_t width = width_of(s);
    const real *coefficients = s->coefficients;
    real *x = s->packed, *out = s->scores;
    Matrix columns = d->matrix;
    columns.values = (const char *)columns.values + s->first * columns.column_step * (columns.single ? 4 : 8);
    columns.columns = s->columns;
    pack_rows(&columns, d->shift + s->first, batch->rows, batch->count, x, width);
    for (index_t i = 0; i < batch->count; i++)
        for (index_t k = s->columns; k < width; k++) x[i * width + k] = 0;
    matmul_transposed(batch->unlisted, round_up(d->classes, 4), width, x, coefficients, out, s->stride);
    for (index_t i = batch->unlisted; i < batch->count; i++)
        for (int t = 0; t < batch->lists[i][0]; t++)
            out[i * s->stride + t] = dot(x + i * width, coefficients + batch->lists[i][1 + t] * width, width);
}

/* to += factor * step. Returns the change in |to|^2 / 2. */
INLINE double add_step(real factor, const real *step, real *to, index_t length) {
    vreal sums = {0};
    for (index_t k = 0; k < length; k += REAL_LANES) {
        const vreal move = factor * REAL_AT(step + k), old = REAL_AT(to + k);
        sums += move * (old + (real)0.5 * move), REAL_AT(to + k) = old + move;
    }
    double change = 0;
    for (int l = 0; l < REAL_LANES; l++) change += sums[l];
    return change;
}

static double update(const Design *d, const Slice *s, index_t count, const ClassList *lists, const void *all_amounts) {
    const index_t width = width_of(s);
    const real *amounts = all_amounts;
    real *x = s->packed, *coefficients = s->coefficients, *kept = x + count * width, *step = kept + count * s->stride;
    index_t unlisted = 0;
    double change = 0;
    for (index_t i = 0; i < count; i++) {
        for (int t = 0; lists[i] && t < lists[i][0]; t++)
            change +=
                add_step(amounts[i * s->stride + t], x + i * width, coefficients + lists[i][1 + t] * width, width);
        if (lists[i]) continue;
        if (unlisted < i) memcpy(x + unlisted * width, x + i * width, width * sizeof(real));
        memcpy(kept + unlisted++ * s->stride, amounts + i * s->stride, s->stride * sizeof(real));
    }
    if (unlisted == 0) return change;
    matmul(ASSIGN, d->classes, width, unlisted, kept, 1, s->stride, x, width, step, width);
    for (index_t j = 0; j < d->classes; j++) change += add_step(1, step + j * width, coefficients + j * width, width);
    return change;
}

const SliceOps TYPED(dense_slice_ops) = {packed_bytes, scores, update, 1};
