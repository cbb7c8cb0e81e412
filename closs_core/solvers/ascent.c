#include "level.h"

static void shuffle(index_t *rows, index_t count, uint64_t *seed) {
    for (index_t i = count - 1; i > 0; i--) {
        const index_t other = (index_t)(uniform(seed) * (double)(i + 1)), row = rows[i];
        rows[i] = rows[other], rows[other] = row;
    }
}

typedef struct {
    double *scores, *z, *omega, *amounts, *work;
    int32_t *classes, *moved;
} Buffers;

/* Updates one row, over all its classes or its live ones. Returns whether it moved. */
static int step_row(Ascent *a, index_t row, int full, const Buffers *b) {
    const int m = a->design->classes, own = a->labels[row], relative = is_relative(a->loss);
    const double cost = a->costs[row], q = MAX(cost * a->norms[row], 1e-100);
    double *held = a->multipliers + row * m, *scores = b->scores, *omega = b->omega;
    int32_t *live = a->live + row * m, *classes = b->classes;
    const int count = full ? m - 1 : a->live_counts[row];
    for (int t = 0; t < count; t++) classes[t] = full ? t + (t >= own) : live[t];
    classes[count] = own;

    /* Scores that must sum to zero are centred here, so the weights need not be. */
    if (!relative || 4 * count >= m + 4 || full) {
        a->ops->scores(a->design, a->scratch, a->weights, row, NULL, m, scores);
        double reference = relative ? scores[own] : 0;
        for (int j = 0; !relative && j < m; j++) reference += scores[j] / m;
        for (int t = 0; t < count; t++) b->z[t] = (scores[classes[t]] - reference) + a->margin;
    } else {
        a->ops->scores(a->design, a->scratch, a->weights, row, classes, count + 1, scores);
        for (int t = 0; t < count; t++) b->z[t] = (scores[t] - scores[count]) + a->margin;
    }
    for (int t = 0; t < count; t++) omega[t] = held[classes[t]];
    a->loss->dual_step(count, b->z, omega, a->T > 0 ? q : q / a->relaxation, a->T, b->work);

    int kept = 0, moved = 0;
    double total = 0, squares = 0;
    for (int t = 0; t < count; t++) {
        const int j = classes[t];
        const double value = omega[t] > a->negligible ? omega[t] : 0, change = value - held[j];
        held[j] = value, total += change, squares += change * change;
        live[kept] = j, kept += value > 0;
        b->moved[moved] = j, b->amounts[moved] = -cost * change, moved += change != 0;
    }
    a->live_counts[row] = kept, a->work += count + 1;
    if (!moved) return 0;
    if (relative) b->moved[moved] = own, b->amounts[moved++] = cost * total, squares += total * total;
    for (int t = 0; t < moved; t++) a->imbalance[b->moved[t]] += b->amounts[t];
    a->gain += cost * q * squares;
    if (4 * moved < m + 8 && moved < m) {
        a->ops->update(a->design, a->scratch, a->weights, row, b->moved, moved, b->amounts);
    } else {
        memset(scores, 0, m * sizeof(double));
        for (int t = 0; t < moved; t++) scores[b->moved[t]] = b->amounts[t];
        a->ops->update(a->design, a->scratch, a->weights, row, NULL, m, scores);
    }
    return kept > 0;
}

void LEVEL(ascent_epoch)(Ascent *a, int full) {
    const index_t size = round_up(a->design->classes + 1, PAD);
    double *memory = (double *)team_memory(a->team, 8 * size * sizeof(double));
    if (!memory) return;
    const Buffers b = {memory, memory + size, memory + 2 * size, memory + 3 * size, memory + 4 * size,
                       (int32_t *)(memory + 7 * size), (int32_t *)(memory + 7 * size) + size};
    if (full) {
        a->active_count = 0;
        for (index_t row = 0; row < a->rows; row++) a->active[a->active_count] = row, a->active_count += a->costs[row] > 0;
    }
    shuffle(a->active, a->active_count, &a->seed);
    index_t kept = 0;
    a->gain = 0;
    for (index_t t = 0; t < a->active_count; t++) {
        if (t % 256 == 255 && team_stopped(a->team, 0)) return;
        const index_t row = a->active[t];
        a->active[kept] = row, kept += step_row(a, row, full, &b);
    }
    a->active_count = kept;
}
