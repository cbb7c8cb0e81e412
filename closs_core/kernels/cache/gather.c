/* Chosen columns of cached kernel rows. */
#include "kernels/cache/cache.h"
#include "runtime/algebra/matmul.h"

enum {
    TASK_ROWS = 32,     /* their mirror image fills whole cache lines */
    TASK_COLUMNS = 128, /* a tile of TASK_ROWS by this many values stays in L1 */
    ROWS_AHEAD = 4      /* of the row being read, for prefetching */
};

INLINE void gather_stored(const Storage from, const Storage to, const char *row, const char *ahead,
                          const index_t *columns, index_t count, char *out) {
    UNROLLED(index_t t = 0; t < count; t++) {
        const index_t k = columns[t];
        if (t % 4 == 0) __builtin_prefetch(ahead + k * from);
        if (from == COARSE && to == COARSE) {
            ((uint16_t *)out)[t] = ((const uint16_t *)row)[k];
            continue;
        }
        const float value = from == COARSE   ? ((const uint16_t *)row)[k] * unit_of(COARSE)
                            : from == SINGLE ? ((const float *)row)[k]
                                             : (float)((const double *)row)[k];
        if (to == COARSE)
            ((uint16_t *)out)[t] = (uint16_t)(int32_t)(value * COARSE_STEPS + 0.5f);
        else /* products with tiny values would be subnormal, and very slow */
            ((float *)out)[t] = from == DOUBLE && fabsf(value) < 1e-30f ? 0 : value;
    }
    memset(out + count * to, 0, (round_up(count, PAD) - count) * to);
}

/* out = the values of row i in `count` columns, padded with zeros */
static void gather_row(KernelRows k, index_t i, const index_t *columns, index_t count, Storage to, char *out) {
    const char *row = cached_row(k, i), *ahead = cached_row(k, MIN(i + ROWS_AHEAD, k.count - 1));
#define CASE(FROM, TO)                                                                                                 \
    if (k.storage == FROM && to == TO) gather_stored(FROM, TO, row, ahead, columns, count, out);
    CASE(COARSE, COARSE) CASE(COARSE, SINGLE) CASE(SINGLE, COARSE) CASE(SINGLE, SINGLE);
    CASE(DOUBLE, COARSE) CASE(DOUBLE, SINGLE);
}

typedef struct {
    KernelRows rows;
    const index_t *columns;
    Gram gram;
} Gather;

static void gather_rows(void *context, index_t task, int thread) {
    const Gather *g = context;
    const Gram gram = g->gram;
    const index_t top = task * TASK_ROWS, bottom = MIN(g->rows.count, top + TASK_ROWS), step = gram.stride;
    (void)thread;
    for (index_t i = top; i < bottom; i++)
        gather_row(g->rows, i, g->columns, gram.size, gram.storage, gram.values + i * step * gram.storage);
    for (index_t k = g->rows.count; k < gram.size; k++)
        for (index_t i = top; i < bottom; i++)
            if (gram.storage == COARSE)
                ((uint16_t *)gram.values)[k * step + i] = ((uint16_t *)gram.values)[i * step + k];
            else
                ((float *)gram.values)[k * step + i] = ((float *)gram.values)[i * step + k];
}

void LEVEL(cache_gather)(Team *team, KernelRows rows, const index_t *columns, Gram gram) {
    team_run(team, ceil_div(rows.count, TASK_ROWS), gather_rows, &(Gather){rows, columns, gram});
}

typedef struct {
    KernelChange change;
    const index_t *columns;
    index_t count;
    float *amounts, *scores;
} Product;

static void multiply_columns(void *context, index_t task, int thread) {
    const Product *p = context;
    const KernelRows rows = p->change.rows;
    const index_t m = p->change.classes, step = round_up(p->count, PAD), first = task * TASK_COLUMNS;
    const index_t count = MIN(TASK_COLUMNS, p->count - first), width = round_up(count, PAD);
    float tile[TASK_ROWS * TASK_COLUMNS];
    (void)thread;
    for (index_t j = 0; j < m; j++) memset(p->scores + j * step + first, 0, width * sizeof(float));
    for (index_t top = 0; top < rows.count; top += TASK_ROWS) {
        const index_t depth = MIN(TASK_ROWS, rows.count - top);
        for (index_t i = 0; i < depth; i++)
            gather_row(rows, top + i, p->columns + first, count, SINGLE, (char *)(tile + i * width));
        matmul(ADD, m, width, depth, p->amounts + top * m, 1, m, tile, width, p->scores + first, step);
    }
}

void LEVEL(cache_gather_product)(Team *team, KernelChange change, const index_t *columns, index_t count,
                                 float *scores) {
    const index_t entries = change.rows.count * change.classes;
    float *amounts = (float *)team_memory(team, entries * sizeof(float));
    if (!amounts) return;
    for (index_t e = 0; e < entries; e++) amounts[e] = fabs(change.amounts[e]) > 1e-30 ? (float)change.amounts[e] : 0;
    team_run(team, ceil_div(count, TASK_COLUMNS), multiply_columns,
             &(Product){change, columns, count, amounts, scores});
}
