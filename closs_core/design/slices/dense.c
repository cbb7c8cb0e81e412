/* Slices of dense rows. Rows that use all classes go through matrix products, and the others class by class.
 *
 * The products are never BLAS's, whose rounding depends on how a product is divided. */
#include "design/slices/slices.h"
#include "runtime/algebra/matmul.h"

enum { CACHED_CLASSES = 32 }; /* their coefficients stay in L1 while the rows pass; too few for BLAS to take over */

static index_t width_of(const Slice *s) { return round_up(s->columns, PAD); }

static index_t block_start(const Slice *s, index_t block) { return width_of(s) / PAD * block / SLICE_BLOCKS * PAD; }

/* Each column's change in half the squared norm, and then the rows. */
static size_t packed_bytes(const Slice *s, index_t rows, index_t entries) {
    (void)entries;
    return (1 + rows) * width_of(s) * sizeof(real);
}

static real *packed_rows(const Slice *s) { return (real *)s->packed + width_of(s); }

static void scores(const Design *d, const Slice *s, const Batch *batch, Range rows) {
    const index_t width = width_of(s), first = rows.first, unlisted_end = MAX(first, MIN(rows.end, batch->unlisted));
    const real *coefficients = s->coefficients;
    real *x = packed_rows(s), *out = s->scores;
    Matrix columns = d->matrix;
    columns.values = (const char *)columns.values + s->first * columns.column_step * (columns.single ? 4 : 8);
    columns.columns = s->columns;
    pack_rows(&columns, d->shift + s->first, batch->rows + first, rows.end - first, x + first * width, width);
    for (index_t i = first; i < rows.end; i++)
        for (index_t k = s->columns; k < width; k++) x[i * width + k] = 0;
    for (index_t j = 0; j < d->classes; j += CACHED_CLASSES)
        matmul_transposed(unlisted_end - first, MIN(CACHED_CLASSES, round_up(d->classes - j, 4)), width,
                          x + first * width, coefficients + j * width, out + first * s->stride + j, s->stride, NULL);
    for (index_t i = unlisted_end; i < rows.end; i++)
        for (int t = 0; t < batch->lists[i][0]; t++)
            out[i * s->stride + t] = dot(x + i * width, coefficients + batch->lists[i][1 + t] * width, width);
}

/* Adds `move` to the coefficients at `to`. Returns the change in half their squares. */
INLINE vreal add_move(vreal move, real *to) {
    const vreal old = REAL_AT(to);
    REAL_AT(to) = old + move;
    return move * (old + (real)0.5 * move);
}

/* The rows that change all classes, each with its amounts. */
typedef struct {
    const real *x, *amounts;
} FullRow;

/* Applies `count` such rows to the tile of coefficients that starts at class j and column k. */
INLINE void update_tile(const int classes, const int vectors, const Slice *s, const FullRow *rows, index_t count,
                        index_t j, index_t k) {
    vreal moves[TILE_ROWS][TILE_VECTORS] = {{{0}}};
    for (index_t i = 0; i < count; i++) {
        vreal x[TILE_VECTORS];
        UNROLLED(int v = 0; v < vectors; v++) x[v] = REAL_AT(rows[i].x + k + v * REAL_LANES);
        UNROLLED(int c = 0; c < classes; c++) {
            UNROLLED(int v = 0; v < vectors; v++) moves[c][v] += rows[i].amounts[j + c] * x[v];
        }
    }
    const index_t width = width_of(s);
    real *coefficients = (real *)s->coefficients + j * width + k, *column_changes = (real *)s->packed + k;
    UNROLLED(int v = 0; v < vectors; v++) {
        vreal change = REAL_AT(column_changes + v * REAL_LANES);
        UNROLLED(int c = 0; c < classes; c++) {
            change += add_move(moves[c][v], coefficients + c * width + v * REAL_LANES);
        }
        REAL_AT(column_changes + v * REAL_LANES) = change;
    }
}

INLINE void update_classes(const int classes, const Slice *s, const FullRow *rows, index_t count, index_t j,
                           index_t first, index_t end) {
    index_t k = first;
    for (; k + TILE_VECTORS * REAL_LANES <= end; k += TILE_VECTORS * REAL_LANES)
        update_tile(classes, TILE_VECTORS, s, rows, count, j, k);
    if (end - k == 2 * REAL_LANES) update_tile(classes, 2, s, rows, count, j, k);
    if (end - k == REAL_LANES) update_tile(classes, 1, s, rows, count, j, k);
}

static void update(const Design *d, const Slice *s, const Changes *changes, Range blocks, double *norm_changes) {
    const index_t width = width_of(s), first = block_start(s, blocks.first), end = block_start(s, blocks.end);
    real *column_changes = s->packed;
    FullRow full[MAX_BATCH_ROWS];
    index_t full_count = 0;
    memset(column_changes + first, 0, (end - first) * sizeof(real));
    for (index_t i = 0; i < changes->count; i++) {
        ClassList list = changes->lists[i];
        const real *x = packed_rows(s) + i * width, *amounts = (const real *)changes->amounts + i * s->stride;
        if (!list) full[full_count++] = (FullRow){x, amounts};
        for (int t = 0; list && t < list[0]; t++) {
            real *to = (real *)s->coefficients + list[1 + t] * width;
            const real amount = amounts[t];
            for (index_t k = first; k < end; k += REAL_LANES)
                REAL_AT(column_changes + k) += add_move(amount * REAL_AT(x + k), to + k);
        }
    }
    for (index_t j = 0, now; full_count && j < d->classes; j += now) {
        now = next_tile_rows(d->classes - j, TILE_ROWS);
#define UPDATE(classes) update_classes(classes, s, full, full_count, j, first, end)
        WITH_CONSTANT(now, TILE_ROWS, UPDATE)
    }
    for (index_t b = blocks.first, k = first; b < blocks.end; b++) {
        vreal sums = {0};
        for (const index_t next = block_start(s, b + 1); k < next; k += REAL_LANES) sums += REAL_AT(column_changes + k);
        norm_changes[b] = sum_reals(sums);
    }
}

const SliceOps TYPED(dense_slice_ops) = {packed_bytes, scores, update, .counts_own_terms = 1, .task_work = 5e4};
