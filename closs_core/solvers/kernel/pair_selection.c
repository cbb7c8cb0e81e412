/* The choice of a working set of (row, class) pairs: those that have a multiplier, and some that violate the optimality
 * (KKT) conditions or nearly do. */
#include "solvers/kernel/dual.h"

/* Fills z with the row's violations, less the level above which a class wants a multiplier. At the optimum a multiplier
 * is then at most about exp(z_j / T). The own class gets -infinity. */
static void excess_violations(const KernelDual *d, index_t row, double *z) {
    const int m = d->classes, own = d->labels[row];
    const double *omega = d->multipliers + row * m;
    double mean = 0, level = 0;
    for (int j = 0; j < m; j++) mean += z[j] = d->scores.at[j * d->scores.class_step + row] + d->intercept[j];
    const double reference = (is_relative(d->loss) ? z[own] : mean / m) - d->margin;
    z[own] = reference;
    if (d->loss->curvature == ALL_PAIRS) /* the classes compete for one unit of mass */
        for (int j = 0; j < m; j++) level += omega[j] * (z[j] - reference);
    for (int j = 0; j < m; j++) z[j] -= reference + level;
    z[own] = -INFINITY;
}

/* A multiplier left at 0 adds about C w T exp(z / T) to the gap. Those costs are counted in bins of their logarithm,
 * below the budget's, on a regular sample of the rows. */
enum { BINS_PER_UNIT = 4, BINS = 24 * BINS_PER_UNIT, SAMPLED_ROWS = 2048 };

double LEVEL(pairs_least_gap)(const KernelDual *d, double budget, uint64_t seed) {
    if (!(d->T > 0 && budget > 0)) return 0;
    const index_t step = ceil_div(d->rows, SAMPLED_ROWS);
    double counts[BINS + 1] = {0}, *z = malloc(d->classes * sizeof(double)), spent = 0;
    if (!z) return 0; /* no multiplier is then negligible, which is always safe */
    for (index_t first = 0; first < d->rows; first += step) {
        const index_t row = first + (index_t)(uniform(&seed) * (double)MIN(step, d->rows - first));
        const double top = log(budget / (d->C * d->weights[row] * d->T)), coldness = 1 / d->T;
        excess_violations(d, row, z);
        for (int j = 0; j < d->classes; j++) {
            const double bin = (top - z[j] * coldness) * BINS_PER_UNIT;
            counts[bin >= 0 && bin < BINS ? (int)bin : BINS]++;
        }
    }
    free(z);
    int bin = BINS - 1;
    for (; bin >= 0; bin--)
        if ((spent += (double)step * counts[bin] * exp(-(bin + 0.5) / BINS_PER_UNIT)) > 1) break;
    /* A sample can miss a few costly pairs, so that none may cost as much as the whole budget. */
    return budget * MIN(exp(-(bin + 1.0) / BINS_PER_UNIT), 0.25 / (double)step);
}

/* The excess violation below which a pair is of no interest. */
static double threshold_of(const KernelDual *d, const Selection *s, index_t row) {
    const double invisible = d->T > 0 ? d->T * log(MAX(d->least_gap / (d->C * d->weights[row] * d->T), 1e-300)) : 0;
    return MIN(invisible, 0) - s->lookahead;
}

typedef enum { LEFT_OUT, CANDIDATE, FREE } Role;

/* Rows whose multipliers are all held firmly at a bound are left out (shrinking: Joachims 1999). */
static Role role_of(const KernelDual *d, const Selection *s, index_t row, double *z) {
    const double *omega = d->multipliers + row * d->classes, threshold = threshold_of(d, s, row);
    const int competing = d->loss->curvature == ALL_PAIRS;
    int supports = 0, moving = 0;
    excess_violations(d, row, z);
    for (int j = 0; j < d->classes; j++) {
        if (j == d->labels[row] || !(omega[j] > 0)) {
            moving |= z[j] > threshold;
            continue;
        }
        /* Where classes compete, the level is this class's own violation, and the rival to beat is the true class. */
        const Table g = d->scores;
        const int own = d->labels[row];
        const double lead = competing ? g.at[j * g.class_step + row] - g.at[own * g.class_step + row] +
                                            d->intercept[j] - d->intercept[own] + d->margin
                                      : z[j];
        supports = 1;
        moving |= lead < -threshold || d->C * s->gaps[row] > d->least_gap + 1e-12 * d->C * d->weights[row] * lead;
    }
    return !moving ? LEFT_OUT : supports ? FREE : CANDIDATE;
}

/* Returns whether the limit left a class out. */
static int list_classes(const KernelDual *d, Selection *s, index_t row, double *z, uint8_t *listed) {
    const int m = d->classes;
    const double threshold = threshold_of(d, s, row);
    int held = -1; /* wrong classes with a multiplier */
    excess_violations(d, row, z);
    for (int j = 0; j < m; j++) {
        listed[j] = j == d->labels[row] || d->multipliers[row * m + j] > 0;
        if (listed[j]) z[j] = -INFINITY, held++;
    }
    for (int added = 0;; added++) {
        int best = -1;
        double highest = threshold;
        /* Ties, as at the start, go to a random class. */
        for (int t = 0, j = (int)(uniform(&s->seed) * m); t < m; t++, j = j + 1 < m ? j + 1 : 0)
            if (z[j] > highest) best = j, highest = z[j];
        if (best < 0 || added == MAX(s->new_classes, held)) return best >= 0;
        listed[best] = 1, z[best] = -INFINITY;
    }
}

/* The factor that makes min(1, factor * priority) sum to `wanted` over the rows, by Newton's method from below. */
static double chance_factor(const double *priorities, index_t count, double wanted) {
    double factor = 0;
    for (int iteration = 0; iteration < 30; iteration++) {
        double certain = 0, rest = 0;
        for (index_t i = 0; i < count; i++)
            if (factor * priorities[i] >= 1)
                certain++;
            else
                rest += priorities[i];
        if (!(rest > 0) || certain + factor * rest > 0.95 * wanted) break;
        factor = (wanted - certain) / rest;
    }
    return factor;
}

/* Candidates are drawn with chances in proportion to their gaps. The worst alone would be mostly outliers. */
index_t LEVEL(pairs_select)(const KernelDual *d, Selection s, index_t *chosen, uint8_t *listed, index_t *waiting) {
    double *priorities = malloc((d->rows + d->classes) * sizeof(double));
    if (!priorities) return -1;
    double *z = priorities + d->rows;
    index_t found = 0, free_rows = 0, count = 0, cut = 0;
    for (index_t row = 0; row < d->rows; row++) {
        const Role role = role_of(d, &s, row, z);
        if (role == LEFT_OUT) continue;
        /* Rows that are only near the margin fill the room that violators leave. */
        const double least = 1e-3 * d->weights[row] * (s.lookahead + 1e-9 * (d->margin + d->T));
        chosen[found] = row, priorities[found++] = role == FREE ? INFINITY : MAX(s.gaps[row], least);
        free_rows += role == FREE;
    }
    /* Free rows are certain. They are masked here, as 0 * infinity is not a number. */
    for (index_t i = 0; i < found; i++) priorities[i] = priorities[i] == INFINITY ? 0 : priorities[i];
    const double factor =
        found - free_rows <= s.most_new ? INFINITY : chance_factor(priorities, found, (double)s.most_new);
    for (index_t i = 0; i < found; i++) {
        if (priorities[i] > 0 && uniform(&s.seed) >= factor * priorities[i]) continue;
        cut += list_classes(d, &s, chosen[i], z, listed + count * d->classes);
        chosen[count++] = chosen[i];
    }
    *waiting = found - count + cut;
    free(priorities);
    return count;
}
