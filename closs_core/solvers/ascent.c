#include "solvers/ascent.h"

typedef struct {
    double *scores, *z, *omega, *amounts, *work;
    int32_t *classes;
} Buffers;

static void solve_row(const Ascent *a, index_t row, int count, const Buffers *b) {
    const double q = MAX(a->costs[row] * a->norms[row], 1e-100);
    a->loss->dual_step(count, b->z, b->omega, a->T > 0 ? q : q / a->relaxation, a->T, b->work);
}

/* Applies the changes of coefficients in `amounts` for `count` listed classes, which may be 0. */
static void update_listed(Ascent *a, index_t row, int count, const Buffers *b) {
    int moved = 0;
    for (int t = 0; t < count; t++) {
        const int j = b->classes[t];
        const double amount = b->amounts[t];
        b->classes[moved] = j, b->amounts[moved] = amount, moved += amount != 0, a->imbalance[j] += amount;
    }
    a->ops->update(a->design, a->scratch, a->weights, row, b->classes, moved, b->amounts);
}

/* Both steps return the squared change of the row's coefficients. */
static double step_live(Ascent *a, index_t row, const Buffers *b) {
    const int m = a->design->classes, own = a->labels[row], count = a->live_counts[row];
    double *held = a->multipliers + row * m, *scores = b->scores, total = 0, squares = 0;
    int32_t *live = a->live + row * m, kept = 0;
    for (int t = 0; t < count; t++) b->classes[t] = live[t], b->omega[t] = held[live[t]];
    b->classes[count] = own;
    a->ops->scores(a->design, a->scratch, a->weights, row, b->classes, count + 1, scores);
    for (int t = 0; t < count; t++) b->z[t] = (scores[t] - scores[count]) + a->margin;
    solve_row(a, row, count, b);
    for (int t = 0; t < count; t++) {
        const int j = b->classes[t];
        const double value = b->omega[t] > a->negligible ? b->omega[t] : 0;
        const double amount = b->amounts[t] = a->costs[row] * (held[j] - value);
        held[j] = value, total += amount, squares += amount * amount;
        live[kept] = j, kept += value > 0;
    }
    b->amounts[count] = -total, a->live_counts[row] = kept, a->work += count + 1;
    update_listed(a, row, count + 1, b);
    return squares + total * total;
}

/* A class handled alone costs about this many times what it costs among all classes. */
enum { LONE_STEP_COST = 4 };

static double step_all(Ascent *a, index_t row, const Buffers *b) {
    const int m = a->design->classes, last = m - 1, own = a->labels[row], relative = is_relative(a->loss);
    const double cost = a->costs[row], negligible = a->negligible;
    double *held = a->multipliers + row * m, *z = b->z, *omega = b->omega, *amounts = b->amounts;
    a->ops->scores(a->design, a->scratch, a->weights, row, NULL, m, z);
    double reference = relative ? z[own] : 0;
    for (int j = 0; !relative && j < m; j++) reference += z[j] / m; /* centred here, so the weights need not be */
    for (int j = 0; j < m; j += LANES) AT(z + j) = (AT(z + j) - reference) + a->margin;
    memcpy(omega, held, m * sizeof(double)), memcpy(amounts, held, m * sizeof(double));

    z[own] = z[last], omega[own] = omega[last]; /* the last class takes the place of the row's own */
    solve_row(a, row, last, b);
    omega[last] = omega[own], omega[own] = amounts[own] = 0;
    for (int j = m; j % LANES; j++) omega[j] = amounts[j] = 0;

    vec totals = {0}, squares = {0}, alive = {0};
    for (int j = 0; j < m; j += LANES) {
        vec value = AT(omega + j) = only(AT(omega + j) > negligible, AT(omega + j));
        vec amount = AT(amounts + j) = cost * (AT(amounts + j) - value);
        totals += amount, squares += amount * amount, alive += only(value > 0.0, splat(1));
    }
    const double total = relative * sum_lanes(totals), change = sum_lanes(squares) + total * total;
    const int count = (int)sum_lanes(alive), few = relative && LONE_STEP_COST * (count - 2) <= m;
    a->live_counts[row] = few ? count : ALL_LIVE, a->work += m;
    if (change == 0) return 0;
    memcpy(held, omega, m * sizeof(double));
    amounts[own] = -total;
    if (!few) {
        axpy(1, amounts, a->imbalance, m);
        a->ops->update(a->design, a->scratch, a->weights, row, NULL, m, amounts);
        return change;
    }
    int kept = 0, moved = 0;
    for (int first = 0; first < m; first += LANES) {
        if (!any((AT(omega + first) > 0.0) | (AT(amounts + first) != 0.0))) continue;
        for (int j = first; j < MIN(m, first + LANES); j++) {
            a->live[row * m + kept] = j, kept += omega[j] > 0;
            b->classes[moved] = j, amounts[moved] = amounts[j], moved += amounts[j] != 0;
        }
    }
    update_listed(a, row, moved, b);
    return change;
}

static void shuffle(index_t *rows, index_t count, uint64_t *seed) {
    for (index_t i = count - 1; i > 0; i--) {
        const index_t other = (index_t)(uniform(seed) * (double)(i + 1)), row = rows[i];
        rows[i] = rows[other], rows[other] = row;
    }
}

/* Rows come in random order, so each would start with a chain of cache misses. It must be inlined, or GCC
 * drops the call as having no effect. */
INLINE void prefetch(const Ascent *a, index_t t, int full) {
    const index_t m = a->design->classes, near = a->active[MIN(t + 2, a->active_count - 1)];
    const index_t far = a->active[MIN(t + 4, a->active_count - 1)];
    __builtin_prefetch(a->labels + far), __builtin_prefetch(a->costs + far), __builtin_prefetch(a->norms + far);
    __builtin_prefetch(a->live_counts + far), __builtin_prefetch(a->live + far * m);
    prefetch_row(&a->design->matrix, near, far);
    if (full || a->live_counts[near] == ALL_LIVE)
        for (index_t j = 0; j < MIN(m, 256); j += PAD) __builtin_prefetch(a->multipliers + near * m + j);
    else
        for (int k = 0; k < a->live_counts[near]; k++)
            __builtin_prefetch(a->multipliers + near * m + a->live[near * m + k]);
}

static void epoch(Ascent *a, int full, int thread) {
    const index_t m = a->design->classes, size = round_up(m + 1, PAD);
    double *memory = memset(a->buffers, 0, ASCENT_BUFFERS * size * sizeof(double));
    const Buffers b = {
        memory, memory + size, memory + 2 * size, memory + 3 * size, memory + 4 * size, (int32_t *)(memory + 7 * size)};
    const double least_gain = full ? 0 : a->focus * a->gain / a->visited;
    if (full) {
        for (index_t j = 0; a->intercepts && j < m; j++)
            a->intercepts[j * a->intercept_step] += a->design->constant * a->imbalance[j];
        a->active_count = 0;
        for (index_t row = 0; row < a->rows; row++)
            a->active[a->active_count] = row, a->active_count += a->costs[row] > 0;
    }
    shuffle(a->active, a->active_count, &a->seed);
    index_t kept = 0;
    a->gain = a->next_work = 0, a->visited = a->active_count;
    for (index_t t = 0; t < a->active_count; t++) {
        if (t % 256 == 255 && team_stopped(a->team, thread)) return;
        const index_t row = a->active[t];
        prefetch(a, t, full);
        const double change = full || a->live_counts[row] == ALL_LIVE ? step_all(a, row, &b) : step_live(a, row, &b);
        const double gain = change * a->norms[row];
        a->gain += gain;
        if (!(gain > least_gain) || a->live_counts[row] == 0) continue;
        a->active[kept++] = row, a->next_work += a->live_counts[row] == ALL_LIVE ? m : a->live_counts[row] + 1;
    }
    a->active_count = kept;
}

/* Returns the first epoch's gain. */
double LEVEL(ascent_run)(Ascent *a, int thread) {
    a->work = 0;
    epoch(a, 1, thread);
    const double first = a->gain, full = MAX(a->work, 1);
    while (a->gain > a->reduction * first && a->next_work > 0 && a->work + a->next_work < (1 + a->effort) * full &&
           !team_stopped(a->team, thread))
        epoch(a, 0, thread);
    a->work /= full;
    return first;
}
