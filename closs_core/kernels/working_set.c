/* A working set of cached kernel rows: its Gram matrix, and the design that it makes. */
#include "runtime/matmul.h"
#include "kernels/cache.h"

static void row_scores(const Design *d, void *scratch, const void *weights, index_t row, const int32_t *chosen,
                       int count, double *out) {
    const WorkingSet *set = weights;
    (void)scratch;
    for (int t = 0; t < count; t++) {
        const index_t j = chosen ? chosen[t] : t;
        out[t] = d->shift[row * d->classes + j] + set->scores[j * d->matrix.row_step + row];
    }
}

static void row_update(const Design *d, void *scratch, void *weights, index_t row, const int32_t *chosen, int count,
                       const double *amounts) {
    const WorkingSet *set = weights;
    const index_t step = d->matrix.row_step;
    const float *values = (const float *)d->matrix.values + row * step;
    (void)scratch;
    for (int t = 0; t < count; t++) {
        const index_t j = chosen ? chosen[t] : t;
        float *scores = set->scores + j * step, amount = (float)amounts[t];
        set->coefficients[row * d->classes + j] += amounts[t];
        UNROLLED(index_t k = 0; k < step; k += REAL_LANES) REAL_AT(scores + k) += amount * REAL_AT(values + k);
    }
}

const RowOps LEVEL(working_set_ops) = {row_scores, row_update};

enum { GATHER_ROWS = 32, GATHER_COLUMNS = 128, GATHER_AHEAD = 4 };

typedef struct {
    KernelRows rows;
    const index_t *columns;
    KernelChange last;
    float constant, *amounts, *gram, *scores;
    index_t strips; /* of columns; the tasks after them take rows of the Gram matrix */
} Gather;

INLINE float stored_value(const Storage storage, const char *row, index_t k) {
    return storage == COARSE ? ((const uint16_t *)row)[k] : ((const float *)row)[k];
}

INLINE void gather_stored(const Storage storage, const char *row, const char *ahead, const index_t *columns,
                          index_t count, float constant, float *out) {
    index_t t = 0;
    for (; t + 4 <= count; t += 4) {
        __builtin_prefetch(ahead + columns[t] * storage);
        UNROLLED(index_t e = t; e < t + 4; e++)
        out[e] = stored_value(storage, row, columns[e]) * unit_of(storage) + constant;
    }
    for (; t < round_up(count, PAD); t++)
        out[t] = t < count ? stored_value(storage, row, columns[t]) * unit_of(storage) + constant : 0;
}

/* out = the values of row i in `count` columns, plus a constant, padded with zeros */
static void gather_row(KernelRows k, index_t i, const index_t *columns, index_t count, float constant, float *out) {
    const char *row = cached_row(k, i), *ahead = cached_row(k, MIN(i + GATHER_AHEAD, k.count - 1));
    if (k.storage == COARSE)
        gather_stored(COARSE, row, ahead, columns, count, constant, out);
    else
        gather_stored(SINGLE, row, ahead, columns, count, constant, out);
}

static void gather(void *context, index_t task, int thread) {
    const Gather *g = context;
    const index_t n = g->rows.count, step = round_up(n, PAD), m = g->last.classes;
    (void)thread;
    if (task >= g->strips) {
        const index_t top = (task - g->strips) * GATHER_ROWS;
        for (index_t i = top; i < MIN(n, top + GATHER_ROWS); i++)
            gather_row(g->rows, i, g->columns, n, g->constant, g->gram + i * step);
        return;
    }
    const index_t first = task * GATHER_COLUMNS, count = MIN(GATHER_COLUMNS, n - first), width = round_up(count, PAD);
    float tile[GATHER_ROWS * GATHER_COLUMNS];
    for (index_t j = 0; j < m; j++) memset(g->scores + j * step + first, 0, width * sizeof(float));
    for (index_t top = 0; top < g->last.rows.count; top += GATHER_ROWS) {
        const index_t depth = MIN(GATHER_ROWS, g->last.rows.count - top);
        for (index_t i = 0; i < depth; i++)
            gather_row(g->last.rows, top + i, g->columns + first, count, 0, tile + i * width);
        matmul(ADD, m, width, depth, g->amounts + top * m, 1, m, tile, width, g->scores + first, step);
    }
}

void LEVEL(kernel_gather)(Team *team, KernelRows rows, const index_t *columns, float constant, KernelChange last,
                          float *gram, float *scores) {
    float *amounts = (float *)team_memory(team, last.rows.count * last.classes * sizeof(float));
    if (!amounts) return;
    for (index_t e = 0; e < last.rows.count * last.classes; e++) amounts[e] = narrowed(last.amounts[e], 1e-30);
    Gather g = {rows, columns, last, constant, amounts, gram, scores, ceil_div(rows.count, GATHER_COLUMNS)};
    team_run(team, g.strips + ceil_div(rows.count, GATHER_ROWS), gather, &g);
}
