/* Dense rows. Each chunk is packed once, which is the only place that knows the dtype, the strides and the shift. */
#include "design/design.h"
#include "runtime/algebra/matmul.h"

/* Sums are made this many columns at a time, so that their bits do not depend on how threads share the columns. It is
 * a whole number of matmul's tiles, and the least that it hands to BLAS. */
enum { BLOCK_COLUMNS = 96 };

static index_t width_of(const Design *d) { return round_up(design_columns(d), REAL_LANES); }

static size_t model_bytes(const Design *d) { return d->classes * width_of(d) * sizeof(real); }
static size_t chunk_bytes(const Design *d) { return d->chunk_rows * width_of(d) * sizeof(real); }
static size_t scratch_bytes(const Design *d) {
    return MAX(d->classes * d->chunk_rows, MIN(GRAM_ROWS, d->matrix.rows) * width_of(d)) * sizeof(real);
}

static const void *import_coefficients(const Design *d, const double *coefficients, void *buffer) {
    const index_t columns = design_columns(d), width = width_of(d);
    real *out = buffer;
    for (index_t j = 0; j < d->classes; j++, out += width, coefficients += columns) {
        for (index_t k = 0; k < columns; k++) out[k] = (real)coefficients[k];
        for (index_t k = columns; k < width; k++) out[k] = 0;
    }
    return buffer;
}

static void export_sums(const Design *d, char *sums, index_t parts, size_t step, Columns range, double *out) {
    const index_t columns = design_columns(d), width = width_of(d), count = range.last - range.first;
    for (index_t j = 0; j < d->classes; j++) {
        const index_t at = j * width + range.first;
        real *total = (real *)sums + at;
        for (index_t part = 1; part < parts; part++)
            axpy(1, (real *)(sums + part * step) + at, total, round_up(count, REAL_LANES));
        for (index_t k = 0; k < count; k++) out[j * columns + range.first + k] = total[k];
    }
}

static void pack(const Design *d, const index_t *rows, index_t count, real *out) {
    const index_t p = d->matrix.columns, width = width_of(d);
    if (width > p) {
        vreal tail = {0};
        tail[p % REAL_LANES] = (real)d->constant;
        for (index_t i = 1; i <= count; i++) REAL_AT(out + i * width - REAL_LANES) = tail;
    }
#ifndef CLOSS_SINGLE
    if (d->matrix.compute) {
        d->matrix.compute(d->matrix.source, rows, count, out, width);
        for (index_t i = 0; i < count; i++) axpy(-1, d->shift, out + i * width, p);
        return;
    }
#endif
    pack_rows(&d->matrix, d->shift, rows, count, out, width);
}

static void square(const Design *d, void *chunk, index_t count) {
    real *x = chunk;
    for (index_t k = 0, end = count * width_of(d); k < end; k += REAL_LANES) REAL_AT(x + k) *= REAL_AT(x + k);
}

static void load(const Design *d, const index_t *rows, index_t count, Entries entries, void *chunk) {
    const index_t width = width_of(d);
    real *x = chunk;
    pack(d, rows, count, x);
    memset(x + count * width, 0, (round_up(count, PAD) - count) * width * sizeof(real));
    if (entries == SQUARES) square(d, chunk, count);
}

static void multiply(const Design *d, const void *chunk, index_t count, const void *coefficients, double *out,
                     index_t stride, void *scratch, Prefetch *prefetch) {
    count = round_up(count, PAD);
#ifdef CLOSS_SINGLE
    float *scores = scratch;
    matmul_transposed(d->classes, count, width_of(d), coefficients, chunk, scores, count, prefetch);
    for (index_t j = 0; j < d->classes; j++)
        for (index_t i = 0; i < count; i += LANES) AT(out + j * stride + i) = load_floats(scores + j * count + i);
#else
    (void)scratch;
    matmul_transposed(d->classes, count, width_of(d), coefficients, chunk, out, stride, prefetch);
#endif
}

static void add_chunk(const Design *d, const real *chunk, index_t count, const double *factors, index_t stride,
                      real *sums, index_t sum_stride, void *scratch, Prefetch *prefetch) {
    const index_t width = width_of(d);
#ifdef CLOSS_SINGLE
    const index_t padded = round_up(count, PAD);
    float *narrowed = scratch;
    for (index_t j = 0; j < d->classes; j++)
        for (index_t i = 0; i < padded; i += LANES)
            store_reals(narrowed + j * padded + i, AT(factors + j * stride + i));
    const real *left = narrowed;
    stride = padded;
#else
    (void)scratch;
    const real *left = factors;
#endif
    for (index_t k = 0; k < width; k += BLOCK_COLUMNS)
        matmul_prefetching(ADD, d->classes, MIN(BLOCK_COLUMNS, width - k), count, left, stride, 1, chunk + k, width,
                           sums + k, sum_stride, prefetch);
}

static void accumulate(const Design *d, const void *chunk, index_t count, const double *factors, index_t stride,
                       void *sums, void *scratch, Prefetch *prefetch) {
    add_chunk(d, chunk, count, factors, stride, sums, width_of(d), scratch, prefetch);
}

static void gram(const Design *d, const index_t *rows, const double *weights, index_t count, void *block,
                 void *scratch) {
    const index_t width = width_of(d);
    real *x = scratch;
    pack(d, rows, count, x);
    for (index_t i = 0; i < count; i++) {
        const real root = (real)sqrt(weights[i]);
        for (index_t k = 0; k < width; k += REAL_LANES) REAL_AT(x + i * width + k) *= root;
    }
    gram_update(ADD, design_columns(d), count, x, width, block, design_width(d));
}

static void row_scores(const Design *d, void *scratch, const void *coefficients, index_t row, const int32_t *chosen,
                       int count, double *out) {
    const index_t width = width_of(d);
    pack(d, &row, 1, scratch);
    for (int t = 0; t < count; t++)
        out[t] = dot(scratch, (const real *)coefficients + (chosen ? chosen[t] : t) * width, width);
}

static void row_update(const Design *d, void *scratch, void *coefficients, index_t row, const int32_t *chosen,
                       int count, const double *amounts) {
    const index_t width = width_of(d);
    (void)row;
    for (int t = 0; t < count; t++)
        if (amounts[t] != 0)
            axpy((real)amounts[t], scratch, (real *)coefficients + (chosen ? chosen[t] : t) * width, width);
}

static void cut_columns(const Design *d, index_t blocks, index_t *bounds) {
    const index_t columns = design_columns(d);
    for (index_t b = 0; b <= blocks; b++)
        bounds[b] = MIN(columns, ceil_div(columns, BLOCK_COLUMNS) * b / blocks * BLOCK_COLUMNS);
}

static void add_columns(const Design *d, const Addition *a, Columns range, void *sums, void *chunk, void *scratch) {
    Design view = *d;
    Matrix *x = &view.matrix;
    x->values = (const char *)x->values + range.first * x->column_step * (x->single ? 4 : 8);
    x->columns = MIN(range.last, x->columns) - range.first, view.shift += range.first;
    if (range.last <= d->matrix.columns) view.constant = 0;
    real *out = (real *)sums + range.first;
    if (!a->chosen) {
        load(&view, a->rows, a->count, a->entries, chunk);
        add_chunk(&view, chunk, a->count, a->factors, a->stride, out, width_of(d), scratch, NULL);
        return;
    }
    pack(&view, a->rows, 1, scratch);
    for (int t = 0; t < a->chosen_count; t++)
        if (a->factors[t] != 0) axpy((real)a->factors[t], scratch, out + a->chosen[t] * width_of(d), width_of(&view));
}

const DesignOps TYPED(dense_ops) = {
    model_bytes, chunk_bytes, scratch_bytes, import_coefficients,      export_sums, load,       square,
    multiply,    accumulate,  gram,          {row_scores, row_update}, cut_columns, add_columns};
