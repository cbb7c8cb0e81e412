/* Dual ascent where most rows have multipliers in most classes, so that every step changes nearly all the scores.
 *
 * Rows are solved a batch at a time, on the batch's own Gram matrix, and its change reaches all the scores as one
 * matrix product. The ascent is serial, and the product mostly waits for memory. So each batch is solved while the
 * other threads add the change of the one before, of which it needs only its own columns. */
#include "solvers/kernel/dual.h"

typedef struct {
    Team *team;
    PairSet set;
    PairTarget target;
} Batch;

static void solve(void *context, index_t task, int thread) {
    Batch *batch = context;
    (void)task;
    LEVEL(pairs_ascend)(batch->team, &batch->set, batch->target, thread);
}

/* Turns `amounts` from the rows' old multipliers into the changes of their coefficients, and packs the rows that moved
 * to its front. */
static KernelChange change_of(const KernelDual *d, KernelRows rows, const index_t *chosen, double *amounts,
                              index_t *slots) {
    const int m = d->classes;
    index_t count = 0;
    for (index_t i = 0; i < rows.count; i++) {
        const double cost = d->C * d->weights[chosen[i]], *now = d->multipliers + chosen[i] * m;
        double *change = amounts + count * m, total = 0;
        int moved = 0;
        for (int j = 0; j < m; j++) {
            total += change[j] = cost * (amounts[i * m + j] - now[j]);
            moved |= change[j] != 0;
        }
        if (is_relative(d->loss)) change[d->labels[chosen[i]]] = -total;
        slots[count] = rows.slots[i];
        count += moved;
    }
    return (KernelChange){{rows.values, rows.storage, rows.stride, slots, count}, amounts, m};
}

void LEVEL(batches_ascend)(Team *team, KernelDual *d, Batches batches) {
    const index_t m = d->classes, most = round_up(batches.size, PAD), columns = batches.rows.stride;
    Batch batch = {team, {.dual = d, .seed = batches.seed}, {.reduction = batches.reduction}};
    PairSet *set = &batch.set;
    set->rows = malloc(most * sizeof(PairRow));
    set->pairs = malloc(most * m * sizeof(Pair));
    set->blocks = malloc(m * sizeof(ClassBlock));
    float *gram = malloc((most + m) * most * sizeof(float));
    double *amounts = malloc(2 * most * m * sizeof(double)); /* this batch's and the last one's */
    index_t *slots = malloc(most * sizeof(index_t));
    if (!set->rows || !set->pairs || !set->blocks || !gram || !amounts || !slots) team_stop(team, OUT_OF_MEMORY);

    CacheProduct *product = batches.rows.storage == DOUBLE ? LEVEL(cache_product_f64) : LEVEL(cache_product_f32);
    KernelChange last = {.classes = m};
    for (index_t k = 0, first = 0; first < batches.rows.count && !team->stopped; k++, first += batches.size) {
        const index_t n = MIN(batches.size, batches.rows.count - first), *chosen = batches.chosen + first;
        const KernelRows rows = {batches.rows.values, batches.rows.storage, columns, batches.rows.slots + first, n};
        const Gram shared = {(char *)gram, SINGLE, n, round_up(n, PAD)};
        float *changes = gram + most * most;
        double *held = amounts + k % 2 * most * m;
        for (index_t j = 0; j < m; j++)
            set->blocks[j] = (ClassBlock){.gram = shared, .changes = changes + j * shared.stride};
        for (index_t i = 0; i < n; i++) memcpy(held + i * m, d->multipliers + chosen[i] * m, m * sizeof(double));
        set->count = n;
        batch.target.most_steps = batches.effort * (double)n;
        LEVEL(pairs_load)(set, chosen, NULL);
        LEVEL(cache_gather)(team, rows, chosen, shared);
        LEVEL(cache_gather_product)(team, last, chosen, n, changes);
        product(team, last, columns, d->scores, solve, &batch);
        last = change_of(d, rows, chosen, held, slots);
    }
    product(team, last, columns, d->scores, NULL, NULL);
    free(set->rows), free(set->pairs), free(set->blocks), free(gram), free(amounts), free(slots);
}
