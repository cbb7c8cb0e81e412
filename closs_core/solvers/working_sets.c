/* A set's ascent is serial, and adding its change to all the scores mostly waits for memory. So each set is solved
 * while the other threads add the change of the one before, of which it needs only its own columns. */
#include "solvers/working_sets.h"

extern const RowOps LEVEL(working_set_ops);

static void solve(void *ascent, index_t task, int thread) { (void)task, LEVEL(ascent_run)(ascent, thread); }

/* The change of the rows that moved, which it packs to the front of `amounts`. */
static KernelChange moved_rows(KernelRows rows, double *amounts, index_t m, index_t *slots) {
    index_t count = 0;
    for (index_t i = 0; i < rows.count; i++) {
        int moved = 0;
        for (index_t j = 0; j < m; j++) moved |= (amounts[count * m + j] = amounts[i * m + j]) != 0;
        slots[count] = rows.slots[i], count += moved;
    }
    return (KernelChange){{rows.values, rows.storage, rows.stride, slots, count}, amounts, m};
}

void LEVEL(ascend_working_sets)(const Ascent *all, const WorkingSets *w) {
    const index_t m = all->design->classes;
    KernelChange last = {.classes = m};
    for (index_t k = 0, first = 0; first < all->rows && !all->team->stopped; k++, first += w->size) {
        const index_t n = MIN(w->size, all->rows - first), *columns = w->columns + first;
        const KernelRows rows = {w->rows.values, w->rows.storage, w->rows.stride, w->rows.slots + first, n};
        WorkingSet set = {w->score_changes, w->amounts[k % 2]};
        const Design design = {{.values = w->gram, .single = 1, .row_step = round_up(n, PAD)}, w->start, 0, m, 0};
        Ascent a = *all;
        a.design = &design, a.ops = &LEVEL(working_set_ops), a.weights = &set, a.rows = n, a.seed += k;
        a.labels += first, a.costs += first, a.norms += first, a.multipliers += first * m;
        for (index_t j = 0; j < m; j++)
            for (index_t i = 0; i < n; i++)
                w->start[i * m + j] = w->scores.at[j * w->scores.class_step + columns[i]] + w->intercept[j];
        memset(set.coefficients, 0, n * m * sizeof(double)), memset(a.imbalance, 0, m * sizeof(double));

        LEVEL(kernel_gather)(a.team, rows, columns, (float)w->stiffness, last, w->gram, set.scores);
        LEVEL(kernel_apply)(a.team, last, rows.stride, w->scores, solve, &a);
        last = moved_rows(rows, set.coefficients, m, w->slots);
        axpy(w->stiffness, a.imbalance, w->intercept, m);
    }
    LEVEL(kernel_apply)(all->team, last, w->rows.stride, w->scores, NULL, NULL);
}
