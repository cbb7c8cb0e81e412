/* Products of cached kernel rows with changes of their coefficients. */
#include "kernels/cache/cache.h"
#include "runtime/algebra/matmul.h"

/* Rows are taken GROUP at a time across half of SPAN columns, which stay in L1 while each class with a coefficient uses
 * them. When most coefficients are not 0, DEPTH rows at a time meet all classes in register tiles instead. */
enum { GROUP = 8, SPAN = 2064, DEPTH = 16 };
#define DENSE_SHARE 0.4 /* of the coefficients not 0, from which register tiles were faster */
/* Of the largest amount. Smaller ones are lost in rounding, and their products could be subnormal, which is slow. */
#define MIN_AMOUNT (sizeof(real) == SINGLE ? 1e-12 : 1e-100)

typedef struct {
    index_t count;
    struct {
        const char *row;
        real amount;
    } terms[GROUP];
} Group;

typedef struct {
    KernelRows k;
    index_t classes, columns, span;
    const Group *groups; /* by group of rows, then by class; null for register tiles */
    const real *amounts; /* rows x classes */
    real *sums;
    double scale;
    Table scores;
    Task beside;
    void *context;
} Product;

INLINE void add_terms(const Storage storage, const int count, const Group *group, index_t first, index_t length,
                      real *sums) {
    const char *rows[GROUP];
    real amounts[GROUP];
    for (int t = 0; t < count; t++)
        rows[t] = group->terms[t].row + first * storage, amounts[t] = group->terms[t].amount;
    for (index_t k = 0; k < length; k += REAL_LANES) {
        vreal sum = REAL_AT(sums + k);
        _Pragma("GCC unroll 8") for (int t = 0; t < count; t++) sum +=
            amounts[t] * stored_vector(storage, rows[t] + k * storage);
        REAL_AT(sums + k) = sum;
    }
}

INLINE void add_groups(const Storage storage, const Product *p, index_t first, index_t length, real *sums) {
    for (index_t g = 0; g < ceil_div(p->k.count, GROUP); g++)
        for (index_t j = 0; j < p->classes; j++) {
            const Group *group = p->groups + g * p->classes + j;
#define CASE(N)                                                                                                        \
    case N: add_terms(storage, N, group, first, length, sums + j * SPAN); break;
            switch (group->count) { CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) }
        }
}

/* The first classes' tile reads the cache's `rows`, and leaves their values in `kept` for the other tiles. */
INLINE void add_tile(const Storage storage, const int reads, const int classes, const int vectors,
                     const char *const *rows, vreal kept[][3], index_t depth, index_t k, const real *amounts,
                     index_t step, real *sums) {
    vreal tile[TILE_ROWS][3];
    UNROLLED(int j = 0; j < classes; j++)
    UNROLLED(int v = 0; v < vectors; v++) tile[j][v] = REAL_AT(sums + j * SPAN + k + v * REAL_LANES);
    for (index_t i = 0; i < depth; i++, amounts += step) {
        vreal values[3];
        UNROLLED(int v = 0; v < vectors; v++) {
            values[v] = reads ? stored_vector(storage, rows[i] + (k + v * REAL_LANES) * storage) : kept[i][v];
            if (reads) kept[i][v] = values[v];
        }
        UNROLLED(int j = 0; j < classes; j++)
        UNROLLED(int v = 0; v < vectors; v++) tile[j][v] += amounts[j] * values[v];
    }
    UNROLLED(int j = 0; j < classes; j++)
    UNROLLED(int v = 0; v < vectors; v++) REAL_AT(sums + j * SPAN + k + v * REAL_LANES) = tile[j][v];
}

INLINE void add_all_classes(const Storage storage, const Product *p, index_t first, index_t length, real *sums) {
    const index_t m = p->classes;
    for (index_t top = 0; top < p->k.count; top += DEPTH) {
        const index_t depth = MIN(DEPTH, p->k.count - top);
        const char *rows[2 * DEPTH];
        vreal kept[DEPTH][3];
        for (index_t i = 0; i < 2 * DEPTH; i++)
            rows[i] = cached_row(p->k, MIN(top + i, p->k.count - 1)) + first * storage;
        for (index_t k = 0, vectors, fetched = 0, row = DEPTH, at = 0; k < length; k += vectors * REAL_LANES) {
            vectors = length - k >= 3 * REAL_LANES ? 3 : 1;
            /* The next rows are fetched meanwhile, one after another: memory is slow to serve them side by side. */
            for (; fetched < DEPTH * (k + vectors * REAL_LANES) && row < 2 * DEPTH; fetched += CACHE_LINE / storage) {
                __builtin_prefetch(rows[row] + at * storage, 0, 2);
                if ((at += CACHE_LINE / storage) >= length) fetched -= at - length, at = 0, row++;
            }
            for (index_t j = 0, now; j < m; j += now) {
                now = next_tile_rows(m - j, TILE_ROWS);
#define TILE(R, C, V) add_tile(storage, R, C, V, rows, kept, depth, k, p->amounts + top * m + j, m, sums + j * SPAN)
#define TILES(C) j == 0 ? (vectors == 3 ? TILE(1, C, 3) : TILE(1, C, 1)) : vectors == 3 ? TILE(0, C, 3) : TILE(0, C, 1)
                WITH_CONSTANT(now, TILE_ROWS, TILES)
            }
        }
    }
}

INLINE void add_span(const Storage storage, const Product *p, index_t first, index_t length, real *sums) {
    if (p->groups)
        add_groups(storage, p, first, length, sums);
    else
        add_all_classes(storage, p, first, length, sums);
}

static void multiply_span(void *context, index_t task, int thread) {
    const Product *p = context;
    if (p->beside && task-- == 0) {
        p->beside(p->context, 0, thread);
        return;
    }
    const index_t first = task * p->span, count = MIN(p->span, p->columns - first), length = round_up(count, PAD);
    real *sums = p->sums + thread * p->classes * SPAN;
    memset(sums, 0, p->classes * SPAN * sizeof(real));
    if (sizeof(real) == SINGLE && p->k.storage == COARSE)
        add_span(COARSE, p, first, length, sums);
    else
        add_span((Storage)sizeof(real), p, first, length, sums);
    for (index_t j = 0; j < p->classes; j++)
        for (index_t k = 0; k < count; k++)
            p->scores.at[j * p->scores.class_step + first + k] += p->scale * sums[j * SPAN + k];
}

void TYPED(cache_product)(Team *team, KernelChange change, index_t columns, Table scores, Task beside, void *context) {
    const KernelRows k = change.rows;
    const index_t classes = change.classes;
    const size_t sum_bytes = team->threads * classes * SPAN * sizeof(real);
    const index_t group_count = ceil_div(k.count, GROUP) * classes;
    char *memory = team_memory(team, sum_bytes + group_count * sizeof(Group) + k.count * classes * sizeof(real));
    if (!memory) return;
    Group *groups = (Group *)(memory + sum_bytes);
    real *amounts = (real *)(groups + group_count);
    index_t present = 0;
    double scale = 0;
    for (index_t e = 0; e < k.count * classes; e++) scale = MAX(scale, fabs(change.amounts[e]));
    const double inverse = 1 / MAX(scale, 1e-300);
    for (index_t e = 0; e < k.count * classes; e++) {
        const double amount = change.amounts[e] * inverse;
        amounts[e] = fabs(amount) > MIN_AMOUNT ? (real)amount : 0;
        present += amounts[e] != 0;
    }
    if (present > DENSE_SHARE * k.count * classes) groups = NULL;
    for (index_t g = 0; groups && g < group_count; g++) groups[g].count = 0;
    for (index_t i = 0; groups && i < k.count; i++)
        for (index_t j = 0; j < classes; j++) {
            Group *group = groups + i / GROUP * classes + j;
            group->terms[group->count].row = cached_row(k, i);
            group->terms[group->count].amount = amounts[i * classes + j];
            group->count += amounts[i * classes + j] != 0;
        }
    /* A column's sum does not depend on the span that holds it, so the spans may follow the number of threads. */
    const index_t spans = MAX(round_up(ceil_div(columns, groups ? SPAN / 2 : SPAN), 4), 2 * team->threads);
    const index_t span = round_up(ceil_div(columns, spans), 3 * PAD);
    team_run(team, (present ? ceil_div(columns, span) : 0) + (beside != NULL), multiply_span,
             &(Product){k, classes, columns, span, groups, amounts, (real *)memory, unit_of(k.storage) / inverse,
                        scores, beside, context});
}
