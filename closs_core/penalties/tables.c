#include "penalties/tables.h"

enum { TASK_ENTRIES = 16384 }; /* some tens of microseconds */

typedef struct Visit {
    /* `own` is space for three numbers for each class. */
    void (*feature)(const struct Visit *, index_t k, double *own);
    SparsePenalty penalty;
    Layout layout;
    const double *coefficients, *gradient, *metric;
    double *out, *squares;
    double *space;
} Visit;

static index_t task_features(Layout layout) { return ceil_div(TASK_ENTRIES, layout.classes); }
static index_t thread_space(Layout layout) { return round_up(3 * layout.classes, PAD); }

static void run_task(void *context, index_t task, int thread) {
    const Visit *v = context;
    const index_t first = task * task_features(v->layout),
                  end = MIN(v->layout.features, first + task_features(v->layout));
    for (index_t k = first; k < end; k++) v->feature(v, k, v->space + thread * thread_space(v->layout));
}

static void visit_features(Team *team, Visit v) {
    v.space = (double *)team_memory(team, team->threads * thread_space(v.layout) * sizeof(double));
    if (v.space) team_run(team, ceil_div(v.layout.features, task_features(v.layout)), run_task, &v);
}

static void read_feature(Layout layout, const double *table, index_t k, double *out) {
    for (index_t j = 0; j < layout.classes; j++) out[j] = table[j * layout.class_step + k * layout.feature_step];
}

static double sum_of_squares(int count, const double *b) {
    double sum = 0;
    for (int j = 0; j < count; j++) sum += b[j] * b[j];
    return sum;
}

static void feature_value(const Visit *v, index_t k, double *b) {
    const int m = (int)v->layout.classes;
    read_feature(v->layout, v->coefficients, k, b);
    v->out[k] = v->penalty.l1 * v->penalty.norm->value(m, b) + v->penalty.l2 / 2 * sum_of_squares(m, b);
}

void penalty_values(Team *team, SparsePenalty penalty, Layout layout, const double *coefficients, double *values) {
    visit_features(team, (Visit){feature_value, penalty, layout, .coefficients = coefficients, .out = values});
}

static void feature_duals(const Visit *v, index_t k, double *g) {
    const int m = (int)v->layout.classes;
    read_feature(v->layout, v->gradient, k, g);
    v->out[k] = v->penalty.norm->dual(m, g), v->squares[k] = 0;
    if (v->out[k] <= v->penalty.l1) return;
    v->penalty.norm->shrink(m, g, v->penalty.l1, g + m); /* Moreau's decomposition */
    v->squares[k] = sum_of_squares(m, g);
}

void penalty_duals(Team *team, SparsePenalty penalty, Layout layout, const double *gradient, double *norms,
                   double *squares) {
    visit_features(team,
                   (Visit){feature_duals, penalty, layout, .gradient = gradient, .out = norms, .squares = squares});
}

static void feature_priorities(const Visit *v, index_t k, double *b) {
    const Norm *norm = v->penalty.norm;
    const int m = (int)v->layout.classes;
    double *moved = b + m, shared = 0;
    read_feature(v->layout, v->coefficients, k, b), read_feature(v->layout, v->gradient, k, moved);
    for (int j = 0; j < m; j++) moved[j] = v->metric[k] * b[j] - moved[j];
    norm->shrink(m, moved, v->penalty.l1, moved + m);
    if (norm->grouped)
        shared = norm->value(m, b) > 0 ? INFINITY : norm->value(m, moved);
    else if (!norm->separable)
        for (int j = 0; j < m; j++) shared = MAX(shared, b[j] == 0 ? fabs(moved[j]) : 0);
    for (int j = 0; j < m; j++) {
        const double entering = norm->separable ? fabs(moved[j]) : norm->grouped || moved[j] != 0 ? shared : 0;
        v->out[j * v->layout.class_step + k * v->layout.feature_step] = b[j] != 0 ? INFINITY : entering;
    }
}

void penalty_priorities(Team *team, SparsePenalty penalty, Layout layout, const double *coefficients,
                        const double *gradient, const double *metric, double *priorities) {
    visit_features(team,
                   (Visit){feature_priorities, penalty, layout, coefficients, gradient, metric, .out = priorities});
}
