/* Stored float32 rows of a kernel matrix: the design that dual ascent sees in a kernel problem. */
#include "level.h"

/* A working set, as a design whose matrix is its own Gram matrix, and whose weights are its scores. */
static void row_scores(const Design *d, void *scratch, const void *weights, index_t row, const int32_t *chosen,
                       int count, double *out) {
    /* The scores at the start are in `shift`; the weights hold only the change, for which float32 is enough. */
    (void)scratch;
    for (int t = 0; t < count; t++) {
        const index_t j = chosen ? chosen[t] : t;
        out[t] = d->shift[row * d->classes + j] + ((const float *)weights)[j * d->matrix.row_step + row];
    }
}

static void row_update(const Design *d, void *scratch, void *weights, index_t row, const int32_t *chosen, int count,
                       const double *amounts) {
    const index_t step = d->matrix.row_step;
    const float *values = (const float *)d->matrix.values + row * step;
    (void)scratch;
    for (int t = 0; t < count; t++) {
        float *scores = (float *)weights + (chosen ? chosen[t] : t) * step, amount = (float)amounts[t];
        _Pragma("GCC unroll 4") for (index_t k = 0; k < step; k += REAL_LANES) REAL_AT(scores + k) +=
            amount * REAL_AT(values + k);
    }
}

const RowOps LEVEL(working_set_ops) = {row_scores, row_update};

typedef struct {
    KernelRows k;
    const index_t *columns;
    float *out;
} Gather;

enum { GATHER_ROWS = 16 };

static void gather_rows(void *context, index_t task, int thread) {
    const Gather *g = context;
    const index_t count = g->k.count, stride = round_up(count, PAD);
    (void)thread;
    for (index_t i = task * GATHER_ROWS; i < MIN(count, (task + 1) * GATHER_ROWS); i++)
        for (index_t k = 0; k < count; k++)
            g->out[i * stride + k] = g->k.values[g->k.slots[i] * g->k.stride + g->columns[k]];
}

void LEVEL(kernel_gather)(Team *team, KernelRows k, const index_t *columns, float *out) {
    team_run(team, ceil_div(k.count, GATHER_ROWS), gather_rows, &(Gather){k, columns, out});
}

/* Rows are taken GROUP at a time across SPAN columns, which stay in L1 while each class with a coefficient uses them.
 * When most coefficients are not 0, DEPTH rows at a time meet all classes in register tiles instead. */
enum { GROUP = 8, SPAN = 1008, DEPTH = 16 };
#define DENSE_SHARE 0.4

typedef struct {
    index_t count;
    struct {
        index_t offset;
        float amount;
    } terms[GROUP];
} Group;

typedef struct {
    KernelRows k;
    index_t classes, columns, span;
    const Group *groups;  /* by group of rows, then by class; null for register tiles */
    const float *amounts; /* rows x classes */
    float *sums;
    double scale;
    Table scores;
} Product;

INLINE void add_terms(const int count, const Group *group, const float *values, index_t length, float *sums) {
    const float *rows[GROUP];
    float amounts[GROUP];
    for (int t = 0; t < count; t++) rows[t] = values + group->terms[t].offset, amounts[t] = group->terms[t].amount;
    for (index_t k = 0; k < length; k += REAL_LANES) {
        vreal sum = REAL_AT(sums + k);
        _Pragma("GCC unroll 8") for (int t = 0; t < count; t++) sum += amounts[t] * REAL_AT(rows[t] + k);
        REAL_AT(sums + k) = sum;
    }
}

INLINE void add_tile(const int classes, const int vectors, const float *const *rows, index_t ahead, index_t depth,
                     index_t k, const float *amounts, index_t step, float *sums) {
    vreal tile[4][3];
    UNROLLED(int j = 0; j < classes; j++)
    UNROLLED(int v = 0; v < vectors; v++) tile[j][v] = REAL_AT(sums + j * SPAN + k + v * REAL_LANES);
    for (index_t i = 0; i < depth; i++, amounts += step) {
        vreal values[3];
        UNROLLED(int v = 0; v < vectors; v++) values[v] = REAL_AT(rows[i] + k + v * REAL_LANES);
        __builtin_prefetch(rows[DEPTH + i] + k + ahead, 0, 2); /* for the next group of rows */
        UNROLLED(int j = 0; j < classes; j++)
        UNROLLED(int v = 0; v < vectors; v++) tile[j][v] += amounts[j] * values[v];
    }
    UNROLLED(int j = 0; j < classes; j++)
    UNROLLED(int v = 0; v < vectors; v++) REAL_AT(sums + j * SPAN + k + v * REAL_LANES) = tile[j][v];
}

static void add_all_classes(const Product *p, index_t first, index_t length, float *sums) {
    const index_t m = p->classes;
    for (index_t top = 0; top < p->k.count; top += DEPTH) {
        const index_t depth = MIN(DEPTH, p->k.count - top);
        const float *rows[2 * DEPTH];
        for (index_t i = 0; i < 2 * DEPTH; i++)
            rows[i] = p->k.values + p->k.slots[MIN(top + i, p->k.count - 1)] * p->k.stride + first;
        for (index_t k = 0, vectors; k < length; k += vectors * REAL_LANES) {
            vectors = length - k >= 3 * REAL_LANES ? 3 : 1;
            for (index_t j = 0, now; j < m; j += now) {
                now = m - j == 5 || m - j == 6 ? 3 : MIN(4, m - j);
#define TILE(C, V)                                                                                                     \
    case C * 4 + V:                                                                                                    \
        add_tile(C, V, rows, j ? 16 : 0, depth, k, p->amounts + top * m + j, m, sums + j * SPAN);                      \
        break;
#define TILES(C) TILE(C, 1) TILE(C, 3)
                switch (now * 4 + vectors) { TILES(1) TILES(2) TILES(3) TILES(4) }
            }
        }
    }
}

static void multiply_span(void *context, index_t task, int thread) {
    const Product *p = context;
    const index_t first = task * p->span, count = MIN(p->span, p->columns - first), length = round_up(count, PAD);
    float *sums = p->sums + thread * p->classes * SPAN;
    memset(sums, 0, p->classes * SPAN * sizeof(float));
    if (!p->groups) add_all_classes(p, first, length, sums);
    for (index_t g = 0; p->groups && g < ceil_div(p->k.count, GROUP); g++)
        for (index_t j = 0; j < p->classes; j++) {
            const Group *group = p->groups + g * p->classes + j;
#define CASE(N)                                                                                                        \
    case N: add_terms(N, group, p->k.values + first, length, sums + j * SPAN); break;
            switch (group->count) { CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) }
        }
    for (index_t j = 0; j < p->classes; j++)
        for (index_t k = 0; k < count; k++)
            p->scores.at[j * p->scores.class_step + first + k] += p->scale * sums[j * SPAN + k];
}

void LEVEL(kernel_apply)(Team *team, KernelRows k, const double *coefficients, double scale, index_t classes,
                         index_t columns, Table scores) {
    const size_t sum_bytes = team->threads * classes * SPAN * sizeof(float);
    const index_t group_count = ceil_div(k.count, GROUP) * classes, spans = round_up(ceil_div(columns, SPAN), 2);
    char *memory = team_memory(team, sum_bytes + group_count * sizeof(Group) + k.count * classes * sizeof(float));
    if (!memory) return;
    Group *groups = (Group *)(memory + sum_bytes);
    float *amounts = (float *)(groups + group_count);
    index_t present = 0;
    for (index_t e = 0; e < k.count * classes; e++)
        amounts[e] = fabs(coefficients[e]) > 1e-12 ? (float)coefficients[e] : 0, present += amounts[e] != 0;
    if (present > DENSE_SHARE * k.count * classes) groups = NULL;
    for (index_t g = 0; groups && g < group_count; g++) groups[g].count = 0;
    for (index_t i = 0; groups && i < k.count; i++)
        for (index_t j = 0; j < classes; j++) {
            Group *group = groups + i / GROUP * classes + j;
            group->terms[group->count].offset = k.slots[i] * k.stride;
            group->terms[group->count].amount = amounts[i * classes + j];
            group->count += amounts[i * classes + j] != 0;
        }
    const index_t span = round_up(ceil_div(columns, spans), 6 * PAD);
    team_run(team, ceil_div(columns, span), multiply_span,
             &(Product){k, classes, columns, span, groups, amounts, (float *)memory, scale, scores});
}
