/* One read of each row that gives the loss, its gradient and the multipliers, and draws a sample of the rows. */
#include "rows/sampling.h"
#include "rows/rows.h"

typedef struct {
    const Rows *rows;
    Survey s;
    const void *metric; /* in the design's inner form */
} Context;

/* A tile is one chunk here, so it is packed once for the scores and the gradient. */
static void visit(Work *w, void *context) {
    const Context *c = context;
    const Survey *s = &c->s;
    const Loss *loss = c->rows->loss;
    const Design *design = &w->data->design;
    const DesignOps *ops = w->data->ops;
    const Tile tile = tile_of(w, c->rows);
    const double *weights = c->rows->weights + w->first;
    double *omega = w->tiles[0], *spare = w->tiles[1], *curvature = w->tiles[2], *values = w->columns[0];

    for (index_t i = 0; i < w->count; i++) w->rows[i] = w->first + i;
    ops->load(design, w->rows, w->count, VALUES, w->chunk);
    plan_prefetch(w, w->first + w->count, 3);
    ops->multiply(design, w->chunk, w->count, w->coefficients, omega, w->stride, w->scratch, &w->prefetch);
    to_violations(loss, &tile, omega, c->rows->margin);
    if (s->smoothing > s->temperature) {
        EACH_ENTRY(&tile) AT(spare + at) = AT(omega + at);
        loss->derive(&tile, spare, s->smoothing, curvature, NULL);
    }
    loss->derive(&tile, omega, s->temperature, s->smoothing > s->temperature ? spare : curvature, values);
    write_tile(w, omega, s->multipliers);
    w->totals[0] += dot(values, weights, w->padded);
    to_gradient(loss, &tile, omega, weights, NULL);
    add_to_sums(w, &(Addition){w->rows, w->count, VALUES, omega, w->stride, NULL, 0}, w->chunk);

    double *leverage = spare, *chances = values, gap = first_gap(w, &(Sampling){.seed = s->seed});
    ops->square(design, w->chunk, w->count);
    ops->multiply(design, w->chunk, w->count, c->metric, leverage, w->stride, w->scratch, &w->prefetch);
    curvature_diagonal(loss, &tile, curvature, curvature);
    EACH_VECTOR(&tile) {
        vec sum = {0}, weight = AT(weights + i);
        EACH_CLASS(&tile) {
            const vec size = weight * (AT(curvature + at) + s->floors[j]) + s->gradient_share * vabs(AT(omega + at));
            sum += size * AT(leverage + at);
        }
        AT(chances + i) = sum;
    }
    for (index_t i = 0; i < w->count; i++) s->factors[w->first + i] = (float)draw(&gap, chances[i]);
}

double LEVEL(rows_survey)(const Data *data, const Rows *rows, Survey s, const double *coefficients, double *gradient,
                          void *buffer) {
    double loss = 0;
    Context context = {rows, s, data->ops->import_coefficients(&data->design, s.metric, buffer)};
    sweep(data, (Pass){visit, &context, coefficients, gradient, &loss, 1});
    return loss;
}
