/* One row's step of dual ascent, over its active classes or over all of them. */
#pragma once
#include "solvers/ascent/epochs.h"

/* Sums over a task's steps, with d_i the change of row i's amounts. */
typedef struct {
    double gain;
    double own_terms;   /* |d_i|^2 |x_i|^2 / 2 */
    double score_terms; /* <d_i, scores> */
} StepTotals;

/* What one task works with. The arrays hold a number for each class, with the padding that Loss.dual_step needs. */
typedef struct {
    const Epochs *epochs;
    EpochSettings settings;
    double *intercepts; /* as the task's own steps have moved them */
    double *scores;     /* of the row in hand, without the intercepts */
    double *z, *omega, *old, *work;
    int32_t *candidates;
    StepTotals totals;
} Stepper;

enum { STEPPER_ARRAYS = 8 }; /* beside the intercepts; `work` takes three */

INLINE int32_t *list_of(const Epochs *e, index_t row) { return e->lists + row * e->list_stride; }

/* Steps on the `count` classes in s->z and s->omega, and leaves the multipliers from before in s->old.
 * Returns about the gain in the dual objective, less the part from the row's own class. */
INLINE double solve_row(Stepper *s, int count, double cost, double norm) {
    const double q_ii = MAX(cost * norm, 1e-100), T = s->settings.T, negligible = s->settings.negligible;
    for (int j = 0; j < count; j += LANES) AT(s->old + j) = only(lane_numbers(j) < (double)count, AT(s->omega + j));
    s->epochs->loss->dual_step(count, s->z, s->omega, q_ii / s->settings.relaxation, T, s->work);
    vec gain = {0};
    for (int j = 0; j < count; j += LANES) {
        const mask is_kept = (lane_numbers(j) < (double)count) & (AT(s->omega + j) > negligible);
        const vec omega = AT(s->omega + j) = only(is_kept, AT(s->omega + j));
        const vec change = omega - AT(s->old + j);
        gain += change * change * (T > 0 ? q_ii + 2 * T / (omega + AT(s->old + j) + 1e-100) : splat(q_ii));
    }
    return 0.5 * cost * sum_lanes(gain);
}

/* Steps on the classes of `list`, whose scores lie in its order. Writes the row's new list, and the classes that moved
 * with the changes of their amounts. Returns the gain. */
static double step_listed(Stepper *s, index_t row, ClassList list, int32_t *moved, real *amounts) {
    const Epochs *e = s->epochs;
    const int count = list[0] - 1, own = list[1 + count];
    const double cost = s->settings.C * e->weights[row], step = s->settings.intercept_step, norm = e->norms[row] + step;
    const double reference = s->scores[count] + s->intercepts[own] - s->settings.margin;
    double *held = e->multipliers + row * e->design->classes, total = 0, squares = 0, products = 0;
    for (int t = 0; t < count; t++)
        s->z[t] = s->scores[t] + s->intercepts[list[1 + t]] - reference, s->omega[t] = held[list[1 + t]];
    const double gain = count ? solve_row(s, count, cost, norm) : 0;

    int32_t *kept = list_of(e, row), kept_count = 0, moved_count = 0;
    for (int t = 0; t < count; t++) {
        const int j = list[1 + t];
        const double amount = cost * (s->old[t] - s->omega[t]);
        const double violation = s->scores[t] + s->intercepts[j] - reference;
        kept[1 + kept_count] = j, kept_count += s->omega[t] > 0 || violation > s->settings.least_violation;
        if (amount == 0) continue;
        held[j] = s->omega[t], s->intercepts[j] += step * amount;
        total += amount, squares += amount * amount, products += amount * s->scores[t];
        amounts[moved_count] = (real)amount, moved[++moved_count] = j;
    }
    kept[1 + kept_count] = own, kept[0] = kept_count + 1;
    if (total != 0) amounts[moved_count] = (real)-total, moved[++moved_count] = own;
    moved[0] = moved_count, s->intercepts[own] -= step * total;
    s->totals.own_terms += 0.5 * (squares + total * total) * e->norms[row];
    s->totals.score_terms += products - total * s->scores[count];
    return gain + 0.5 * total * total * norm;
}

/* Lists the wrong classes with a multiplier in `omega`, if they fit, or else marks the row UNLISTED. */
INLINE void relist(const Epochs *e, index_t row, const double *omega) {
    const int m = e->design->classes, most = is_relative(e->loss) ? (int)e->list_stride - 2 : -1;
    int32_t *list = list_of(e, row), count = 0;
    for (int j = 0; j < m && count <= most; j++) list[1 + count] = j, count += omega[j] > 0;
    list[0] = count <= most ? count + 1 : UNLISTED;
    if (count <= most) list[1 + count] = e->labels[row];
}

/* Steps on all classes, whose violations are in s->z. Writes the changes of all amounts, and returns the gain. */
static double step_all(Stepper *s, index_t row, real *amounts) {
    const Epochs *e = s->epochs;
    const int m = e->design->classes, last = m - 1, own = e->labels[row];
    const double cost = s->settings.C * e->weights[row], step = s->settings.intercept_step, norm = e->norms[row] + step;
    double *held = e->multipliers + row * m, *omega = s->omega, *old = s->old;
    memcpy(omega, held, m * sizeof(double));
    s->z[own] = s->z[last], omega[own] = omega[last]; /* the last class takes the place of the row's own */
    const double gain = solve_row(s, last, cost, norm);
    omega[last] = omega[own], old[last] = old[own], omega[own] = old[own] = 0;
    memcpy(held, omega, m * sizeof(double));
    relist(e, row, omega);

    /* The amounts sum to zero: through the row's own class for a relative loss, and otherwise by centring. */
    vec totals = {0}, squares = {0}, products = {0};
    for (int j = 0; j < m; j += LANES)
        totals += AT(old + j) = only(lane_numbers(j) < (double)m, cost * (AT(old + j) - AT(omega + j)));
    const double total = sum_lanes(totals);
    if (is_relative(e->loss))
        old[own] = -total;
    else
        for (int j = 0; j < m; j++) old[j] -= total / m;
    for (int j = 0; j < m; j += LANES) {
        const vec amount = AT(old + j);
        squares += amount * amount, products += amount * AT(s->scores + j), AT(s->intercepts + j) += step * amount;
        store_reals(amounts + j, amount);
    }
    for (index_t j = round_up(m, LANES); j < e->slices->stride; j++) amounts[j] = 0;
    s->totals.own_terms += 0.5 * sum_lanes(squares) * e->norms[row], s->totals.score_terms += sum_lanes(products);
    return gain + is_relative(e->loss) * 0.5 * total * total * norm;
}

/* Lists the classes of a listed row that have a multiplier or a large enough violation. False if they do not fit. */
INLINE int find_candidates(Stepper *s, index_t row) {
    const Epochs *e = s->epochs;
    const int m = e->design->classes, own = e->labels[row], most = (int)e->list_stride - 2;
    const double least = s->settings.least_violation, *held = e->multipliers + row * m;
    ClassList list = list_of(e, row);
    int32_t *found = s->candidates, count = 0;
    for (int t = 1; t < list[0]; t++)
        found[1 + count] = list[t], count += !(s->z[list[t]] > least) && held[list[t]] > 0;
    for (int first = 0; first < m; first += LANES) {
        if (!any(AT(s->z + first) > least)) continue;
        for (int j = first; j < MIN(m, first + LANES); j++) found[1 + count] = j, count += s->z[j] > least && j != own;
        if (count > most) return 0;
    }
    found[1 + count] = own, found[0] = count + 1;
    return 1;
}

/* Steps on a row whose scores for all classes are known. Returns the gain, and in `changed` the list of the classes
 * that `amounts` is for. */
static double step_scored(Stepper *s, index_t row, int32_t *moved, real *amounts, ClassList *changed) {
    const Epochs *e = s->epochs;
    const int m = e->design->classes, own = e->labels[row];
    const double reference = (is_relative(e->loss) ? s->scores[own] + s->intercepts[own] : 0) - s->settings.margin;
    for (int j = 0; j < m; j += LANES) AT(s->z + j) = AT(s->scores + j) + AT(s->intercepts + j) - reference;
    if (list_of(e, row)[0] == UNLISTED || !find_candidates(s, row)) return *changed = NULL, step_all(s, row, amounts);
    for (int t = 0; t < s->candidates[0]; t++) s->z[t] = s->scores[s->candidates[1 + t]];
    for (int t = 0; t < s->candidates[0]; t++) s->scores[t] = s->z[t];
    return *changed = moved, step_listed(s, row, s->candidates, moved, amounts);
}
