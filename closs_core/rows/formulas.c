/* A loss on its own, applied to a table of scores with the code that the solvers use. */
#include "losses/tile.h"
#include "rows/rows.h"

typedef struct {
    const Rows *rows;
    Formula formula;
    Table scores;
    double T, *out;
} Request;

static void write_hessians(Work *w, const Request *c, const Tile *tile, const double *s) {
    const index_t m = tile->classes;
    double *column = w->tiles[0];
    for (index_t k = 0; k < m && !team_stopped(w->data->team, w->thread); k++) {
        EACH_VECTOR(tile) EACH_CLASS(tile) AT(column + at) = splat(j == k);
        curvature_product(c->rows->loss, tile, s, column);
        /* A dominant class has a tiny diagonal entry, which only the others give without cancellation. */
        if (is_relative(c->rows->loss)) EACH_VECTOR(tile) {
                vec others = {0};
                EACH_CLASS(tile) others += AT(column + at) * (double)(j != k);
                AT(column + k * tile->stride + i) = -others;
            }
        EACH_VECTOR(tile) EACH_CLASS(tile) AT(column + at) /= c->T;
        write_tile(w, column, (Table){c->out + k * m, 1, m * m});
    }
}

static void visit(Work *w, void *context) {
    const Request *c = context;
    const Loss *loss = c->rows->loss;
    const Tile tile = tile_of(w, c->rows);
    const Table out = {c->out, 1, tile.classes};
    double *z = w->tiles[0], *s = w->tiles[1];
    read_tile(w, c->scores, z);
    if (c->formula == LOG_PROBABILITIES || c->formula == PROBABILITIES) {
        loss->log_probabilities(&tile, z, c->T, c->rows->margin, w->data->team, w->thread);
        if (c->formula == PROBABILITIES) EACH_VECTOR(&tile) EACH_CLASS(&tile) AT(z + at) = vexp(AT(z + at));
        write_tile(w, z, out);
        return;
    }
    to_violations(loss, &tile, z, c->rows->margin);
    if (c->formula == VALUE) {
        loss->value(&tile, z, c->T, w->columns[0]);
        memcpy(c->out + w->first, w->columns[0], w->count * sizeof(double));
        return;
    }
    loss->derive(&tile, z, c->T, s, NULL);
    if (c->formula == GRADIENT) to_gradient(loss, &tile, z, NULL, NULL), write_tile(w, z, out);
    if (c->formula == HESSIAN_DIAGONAL) curvature_diagonal(loss, &tile, s, s), write_tile(w, s, out);
    if (c->formula == HESSIAN) write_hessians(w, c, &tile, s);
}

void LEVEL(rows_formula)(const Data *data, const Rows *rows, Formula formula, Table scores, double T, double *out) {
    sweep(data, (Pass){.visit = visit, .context = &(Request){rows, formula, scores, T, out}});
}
