/* The loss and its first derivatives: at given coefficients, at the current point, and along a line. */
#include "losses/tile.h"
#include "rows/rows.h"

typedef struct {
    const Rows *rows;
    double T;
} Measurement;

static void visit_measure(Work *w, void *context) {
    const Measurement *c = context;
    const Rows *rows = c->rows;
    const Tile tile = tile_of(w, rows);
    double *z = rows->violations ? held(w, rows->violations, w->first) : w->tiles[0], *values = w->columns[0];
    tile_scores(w, VALUES, z);
    to_violations(rows->loss, &tile, z, rows->margin);
    rows->loss->value(&tile, z, c->T, values);
    w->totals[0] += dot(values, rows->weights + w->first, w->padded);
}

double LEVEL(rows_measure)(const Data *data, const Rows *rows, const double *coefficients, double T) {
    double loss = 0;
    sweep(data, (Pass){visit_measure, &(Measurement){rows, T}, coefficients, NULL, &loss, 1});
    return loss;
}

typedef struct {
    const Rows *rows;
    double T;
    const void *squared; /* the squared coefficients, in the design's inner form */
} Rounding;

/* A score is a sum of products x_k b_k, and rounding moves it by about epsilon times the root of the sum of their
 * squares (Higham and Mary 2019). A violation is allowed this many times that for each of its two scores. */
#define ROUNDING_UNITS (4 * 0x1p-52)

static void visit_rounding(Work *w, void *context) {
    const Rounding *c = context;
    const Tile tile = tile_of(w, c->rows);
    const void *coefficients = w->coefficients;
    double *z = w->tiles[0], *errors = w->tiles[1], *losses = w->columns[0], *raised = w->columns[1];
    tile_scores(w, VALUES, z);
    w->coefficients = c->squared, tile_scores(w, SQUARES, errors), w->coefficients = coefficients;
    to_violations(c->rows->loss, &tile, z, c->rows->margin);
    c->rows->loss->value(&tile, z, c->T, losses);
    for (index_t i = 0; i < w->count; i++)
        for (index_t j = 0, own = tile.labels[i]; j < tile.classes; j++)
            if (j != own)
                z[j * w->stride + i] += ROUNDING_UNITS * sqrt(errors[j * w->stride + i] + errors[own * w->stride + i]);
    c->rows->loss->value(&tile, z, c->T, raised);
    for (index_t i = 0; i < w->count; i++) w->totals[0] += c->rows->weights[w->first + i] * (raised[i] - losses[i]);
}

double LEVEL(rows_rounding)(const Data *data, const Rows *rows, const double *coefficients, const double *squared,
                            void *buffer, double T) {
    double rise = 0;
    Rounding context = {rows, T, data->ops->import_coefficients(&data->design, squared, buffer)};
    sweep(data, (Pass){visit_rounding, &context, coefficients, NULL, &rise, 1});
    return rise;
}

typedef struct {
    const Rows *rows;
    Evaluation e;
    Table given;
} Point;

static void update_multipliers(Work *w, const Point *p) {
    const Rows *rows = p->rows;
    const Tile tile = tile_of(w, rows);
    const double tau = p->e.tau, extra_margin = p->e.extra_margin;
    double *z = w->tiles[0], *floors = w->columns[0], *offsets = held(w, rows->offsets, w->first);
    if (p->e.floor >= 1) {
        EACH_ENTRY(&tile) AT(offsets + at) = splat(0);
        return;
    }
    if (p->e.old_temperature > 0) {
        derive_at(w, rows, p->e.old_temperature, p->e.old_tau, z, w->tiles[1], NULL);
    } else {
        read_tile(w, p->given, z);
        rows->loss->project(&tile, z);
    }
    EACH_VECTOR(&tile) {
        const vec weight = vmax(AT(rows->weights + w->first + i), splat(p->e.heavy_weight));
        AT(floors + i) = p->e.floor * (p->e.heavy_weight / weight);
    }
    rows->loss->invert(&tile, z, floors);
    EACH_VECTOR(&tile) {
        vec labels = load_ints(tile.labels + i);
        EACH_CLASS(&tile) AT(offsets + at) = tau * AT(z + at) + unless(OWN(labels), splat(extra_margin));
    }
}

/* Moves each row's curvature weights up to halfway towards 1 / classes. */
static void damp(const Tile *tile, const float *leverage, double damping, double *s) {
    EACH_VECTOR(tile) {
        const vec share = vmin(damping * load_floats(leverage + i), splat(0.5));
        EACH_CLASS(tile) AT(s + at) += share * (1.0 / classes - AT(s + at));
    }
}

/* A row counts as fully near the margin once the trace of its curvature reaches the inverse of this. */
#define NEAR_MARGIN_SCALE 100.0

static void visit_evaluate(Work *w, void *context) {
    const Rows *rows = ((const Point *)context)->rows;
    const Evaluation e = ((const Point *)context)->e;
    const Tile tile = tile_of(w, rows);
    const double *weights = rows->weights + w->first, *slopes = held(w, rows->slopes, w->first);
    double *violations = held(w, rows->violations, w->first), *curvature = held(w, rows->curvature, w->first);
    double *omega = w->tiles[0], *s = w->tiles[1], *factors = w->columns[0], *sizes = w->columns[1];

    if (e.step_size != 0) EACH_ENTRY(&tile) AT(violations + at) += e.step_size * AT(slopes + at);
    if (e.update_multipliers && e.tau > 0) update_multipliers(w, context);
    derive_at(w, rows, e.temperature, e.tau, omega, e.memory > 0 ? s : curvature, sizes);
    w->totals[SMOOTHED_LOSS] += dot(sizes, weights, w->padded);
    if (e.memory > 0) EACH_ENTRY(&tile) AT(curvature + at) = AT(s + at) + e.memory * (AT(curvature + at) - AT(s + at));
    if (e.damping > 0) damp(&tile, rows->leverage + w->first, e.damping, curvature);
    curvature_diagonal(rows->loss, &tile, curvature, s);

    vec mass = {0}, squared_mass = {0}, unweighted_mass = {0}, near_margin = {0}, omega_dot_z = {0};
    EACH_VECTOR(&tile) {
        vec labels = load_ints(tile.labels + i), wrong = {0}, trace = {0}, gain = {0}, weight = AT(weights + i);
        EACH_CLASS(&tile) {
            wrong += unless(OWN(labels), AT(omega + at)), trace += AT(s + at);
            gain += AT(omega + at) * AT(violations + at);
        }
        mass += weight * wrong, squared_mass += weight * wrong * wrong, omega_dot_z += weight * gain;
        unweighted_mass += only(weight > 0, wrong);
        near_margin += weight * vmin(NEAR_MARGIN_SCALE * trace, splat(1));
        AT(factors + i) = only(wrong > e.negligible, weight);
        AT(sizes + i) = weight * vmin(load_floats(rows->leverage + w->first + i), splat(rows->ordinary_leverage));
    }
    w->totals[MASS] += sum_lanes(mass), w->totals[SQUARED_MASS] += sum_lanes(squared_mass);
    w->totals[UNWEIGHTED_MASS] += sum_lanes(unweighted_mass);
    w->totals[NEAR_MARGIN] += sum_lanes(near_margin), w->totals[OMEGA_DOT_Z] += sum_lanes(omega_dot_z);
    for (int j = 0; j < tile.classes; j++) w->totals[TRACES + j] += dot(s + j * w->stride, sizes, w->padded);

    to_gradient(rows->loss, &tile, omega, factors, NULL);
    tile_accumulate(w, VALUES, omega, factors);
}

void LEVEL(rows_evaluate)(const Data *data, const Rows *rows, Evaluation e, Table given, double *gradient,
                          double *totals) {
    sweep(data,
          (Pass){visit_evaluate, &(Point){rows, e, given}, NULL, gradient, totals, TRACES + data->design.classes});
}

typedef struct {
    const Rows *rows;
    double step_size, T, tau;
} Line;

static void visit_line(Work *w, void *context) {
    const Line line = *(const Line *)context;
    const Rows *rows = line.rows;
    const Tile tile = tile_of(w, rows);
    const double *weights = rows->weights + w->first;
    const double *violations = held(w, rows->violations, w->first), *offsets = held(w, rows->offsets, w->first);
    double *z = w->tiles[0], *s = w->tiles[1], *d = held(w, rows->slopes, w->first), *values = w->columns[0];
    if (w->coefficients) {
        tile_scores(w, VALUES, d);
        to_violations(rows->loss, &tile, d, 0);
    }
    EACH_ENTRY(&tile) AT(z + at) = AT(violations + at) + line.step_size * AT(d + at);
    if (line.tau > 0) {
        rows->loss->value(&tile, z, line.T, values);
        EACH_ENTRY(&tile) AT(z + at) += AT(offsets + at);
    }
    double *smoothed = line.tau > 0 ? w->columns[1] : values;
    rows->loss->derive(&tile, z, line.T + line.tau, s, smoothed);

    const double coupled = rows->loss->curvature == ALL_PAIRS;
    vec first = {0}, second = {0};
    EACH_VECTOR(&tile) {
        vec mean = {0}, square = {0};
        EACH_CLASS(&tile) mean += AT(z + at) * AT(d + at), square += AT(s + at) * AT(d + at) * AT(d + at);
        first += AT(weights + i) * mean, second += AT(weights + i) * (square - coupled * mean * mean);
    }
    w->totals[0] += dot(values, weights, w->padded), w->totals[3] += dot(smoothed, weights, w->padded);
    w->totals[1] += sum_lanes(first), w->totals[2] += sum_lanes(second) / (line.T + line.tau);
}

void LEVEL(rows_line)(const Data *data, const Rows *rows, const double *direction, double step_size, double T,
                      double tau, double *totals) {
    sweep(data, (Pass){visit_line, &(Line){rows, step_size, T, tau}, direction, NULL, totals, 4});
}
