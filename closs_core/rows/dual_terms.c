/* The sums that make up the dual objective, from the multipliers. */
#include "losses/tile.h"
#include "rows/rows.h"

typedef struct {
    const Rows *rows;
    Table multipliers;
    const Evaluation *last;
    int wanted; /* the flows, and not the projection alone */
} Flows;

/* The multipliers that the Newton step predicts. Leaving out the rows that the gradient left out, and using the
 * sample's own weights, makes them meet the optimality conditions as well as the step met the Newton equations. */
static void predict(Work *w, const Rows *rows, Evaluation e, double *omega) {
    const Tile tile = tile_of(w, rows);
    const double *slopes = held(w, rows->slopes, w->first);
    double *d = w->tiles[1];
    derive_at(w, rows, e.temperature, e.tau, omega, d, NULL);
    EACH_ENTRY(&tile) AT(d + at) = AT(slopes + at);
    curvature_product(rows->loss, &tile, held(w, rows->curvature, w->first), d);
    EACH_VECTOR(&tile) {
        vec labels = load_ints(tile.labels + i), wrong = {0};
        vec factor = load_floats(rows->reweighting + w->first + i) / e.temperature;
        EACH_CLASS(&tile) wrong += unless(OWN(labels), AT(omega + at));
        EACH_CLASS(&tile) AT(omega + at) = only(wrong > e.negligible, AT(omega + at)) + factor * AT(d + at);
    }
}

static void visit_flows(Work *w, void *context) {
    const Flows *c = context;
    const Rows *rows = c->rows;
    const Tile tile = tile_of(w, rows);
    double *omega = w->tiles[0];
    if (c->last)
        predict(w, rows, *c->last, omega);
    else
        read_tile(w, c->multipliers, omega);
    rows->loss->project(&tile, omega);
    write_tile(w, omega, c->multipliers);
    if (!c->wanted) return;
    for (index_t i = 0; i < w->count; i++) {
        double *flows = w->totals + (index_t)tile.labels[i] * tile.classes, weight = rows->weights[w->first + i];
        for (index_t j = 0; j < tile.classes; j++) flows[j] += weight * omega[j * w->stride + i];
    }
}

/* Parts cost m^2 doubles each here, so with many classes there are fewer. */
#define FLOW_BYTES 32e6

void LEVEL(rows_flows)(const Data *data, const Rows *rows, Table multipliers, const Evaluation *last, double *flows) {
    const index_t size = flows ? (index_t)data->design.classes * data->design.classes : 0;
    Data coarser = *data;
    coarser.parts *= coarser.pieces, coarser.pieces = 1;
    while (coarser.parts > 2 && coarser.parts * size * sizeof(double) > FLOW_BYTES) coarser.parts /= 2;
    sweep(&coarser, (Pass){visit_flows, &(Flows){rows, multipliers, last, size > 0}, NULL, NULL, flows, size});
}

typedef struct {
    const Rows *rows;
    Table multipliers;
    const double *keep;
    double T;
    int gradient;
} Dual;

static void visit_terms(Work *w, void *context) {
    const Dual *c = context;
    const Rows *rows = c->rows;
    const Tile tile = tile_of(w, rows);
    const double *weights = rows->weights + w->first;
    double *omega = w->tiles[0], *values = w->columns[0];
    read_tile(w, c->multipliers, omega);
    if (c->keep) {
        for (index_t i = 0; i < w->count; i++) {
            const double *keep = c->keep + (index_t)tile.labels[i] * tile.classes;
            for (index_t j = 0; j < tile.classes; j++) omega[j * w->stride + i] *= keep[j];
        }
        rows->loss->project(&tile, omega);
        write_tile(w, omega, c->multipliers);
    }
    if (c->T > 0) {
        rows->loss->entropy(&tile, omega, values);
        w->totals[0] += c->T * dot(values, weights, w->padded);
    }
    to_gradient(rows->loss, &tile, omega, weights, values);
    w->totals[0] += rows->margin * dot(values, weights, w->padded);
    for (index_t i = 0; i < w->count; i++) values[i] *= weights[i];
    if (c->gradient) tile_accumulate(w, VALUES, omega, values);
}

double LEVEL(rows_dual_terms)(const Data *data, const Rows *rows, Table multipliers, const double *keep, double T,
                              double *gradient) {
    double dual_loss = 0;
    sweep(data,
          (Pass){visit_terms, &(Dual){rows, multipliers, keep, T, gradient != NULL}, NULL, gradient, &dual_loss, 1});
    return dual_loss;
}

typedef struct {
    const Rows *rows;
    Table scores, multipliers;
    const double *intercept;
    double T, *gaps;
} Gaps;

static void visit_gaps(Work *w, void *context) {
    const Gaps *c = context;
    const Rows *rows = c->rows;
    const Tile tile = tile_of(w, rows);
    const double centring = is_relative(rows->loss) ? 0 : 1.0 / tile.classes;
    double *z = w->tiles[0], *omega = w->tiles[1], *losses = w->columns[0], *entropies = w->columns[1];
    read_tile(w, c->scores, z), read_tile(w, c->multipliers, omega);
    EACH_VECTOR(&tile) {
        vec sum = {0};
        EACH_CLASS(&tile) sum += AT(z + at) += c->intercept[j];
        if (centring) EACH_CLASS(&tile) AT(z + at) -= centring * sum;
    }
    to_violations(rows->loss, &tile, z, rows->margin);
    rows->loss->value(&tile, z, c->T, losses);
    if (c->T > 0) rows->loss->entropy(&tile, omega, entropies);
    vec totals[4] = {{0}};
    EACH_VECTOR(&tile) {
        vec labels = load_ints(tile.labels + i), weight = AT(rows->weights + w->first + i), mass = {0}, pull = {0};
        vec entropy = c->T > 0 ? (vec)(c->T * AT(entropies + i)) : splat(0);
        EACH_CLASS(&tile) mass += unless(OWN(labels), AT(omega + at)), pull += AT(omega + at) * AT(z + at);
        totals[0] += weight * AT(losses + i), totals[1] += weight * rows->margin * mass;
        totals[2] += weight * entropy, totals[3] += weight * pull;
        AT(losses + i) = weight * vmax(AT(losses + i) - pull - entropy, splat(0));
    }
    for (int t = 0; t < 4; t++) w->totals[t] += sum_lanes(totals[t]);
    memcpy(c->gaps + w->first, losses, w->count * sizeof(double));
}

void LEVEL(rows_gaps)(const Data *data, const Rows *rows, Table scores, const double *intercept, Table multipliers,
                      double T, double *gaps, double *totals) {
    sweep(data, (Pass){visit_gaps, &(Gaps){rows, scores, multipliers, intercept, T, gaps}, NULL, NULL, totals, 4});
}
