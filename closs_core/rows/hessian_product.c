/* Products with the Hessian, over the rows and classes that matter. */
#include "rows/sampling.h"
#include "rows/rows.h"

/* A class handled alone costs about this many times what it costs in a tile of all classes. */
enum { LONE_CLASS_COST = 6 };

/* A class is dropped from a row when its terms' chance is below this over the number of classes. All of a row's dropped
 * terms are then a hundredth of one that is certain to be kept. */
#define INACTIVE_CLASS 1e-2

typedef struct {
    const Rows *rows;
    Sampling sampling;
} Selection;

/* Lists a row's active classes, its own first, as (class, weight) down its column of `slopes`, if they are few. */
static int list_few(Work *w, const Selection *c, index_t i, double factor) {
    const Rows *rows = c->rows;
    const index_t m = w->data->design.classes, most = m / LONE_CLASS_COST, row = w->first + i, own = rows->labels[row];
    if (most < 2) return 0;
    const double *s = held(w, rows->curvature, row), *diagonal = w->tiles[1] + i;
    const double least = INACTIVE_CLASS * MIN(1, w->columns[0][i]) / (m * rows->weights[row] * rows->leverage[row]);
    index_t *active = (index_t *)w->tiles[2], count = 1;
    active[0] = own;
    for (index_t j = 0; j < m && count <= most; j++) {
        active[count] = j;
        count += j != own && diagonal[j * w->stride] * c->sampling.importance[j] > least;
    }
    if (count > most) return 0;
    const index_t at = part_start(w->data, w->part + 1) - ++rows->few[w->part];
    rows->sampled[at] = row, rows->sampled_labels[at] = count;
    double *list = held(w, rows->slopes, at);
    for (index_t t = 0; t < count; t++)
        list[2 * t * w->stride] = active[t], list[(2 * t + 1) * w->stride] = factor * s[active[t] * w->stride];
    return 1;
}

static void visit_select(Work *w, void *context) {
    const Selection *c = context;
    const Rows *rows = c->rows;
    const double *s = held(w, rows->curvature, w->first);
    double *chances = w->columns[0], *factors = w->columns[1], gap = first_gap(w, &c->sampling);
    const index_t start = part_start(w->data, w->part) + rows->many[w->part];
    index_t count = 0, kept = 0;
    weigh_rows(w, rows, &c->sampling, w->tiles[1], chances);
    for (index_t i = 0, row = w->first; i < w->count; i++, row++) {
        rows->reweighting[row] = (float)draw(&gap, chances[i]);
        if (rows->reweighting[row] == 0) continue;
        const double factor = rows->reweighting[row] * rows->weights[row] * c->sampling.scale;
        kept++;
        if (list_few(w, c, i, factor)) continue;
        rows->sampled[start + count] = row, rows->sampled_labels[start + count] = rows->labels[row];
        w->rows[count] = i, factors[count++] = factor;
    }
    for (index_t done = 0, now; done < count; done += now) { /* the sample's positions may straddle two tiles */
        double *out = held(w, rows->slopes, start + done);
        now = MIN(count - done, w->stride - (start + done) % w->stride);
        for (index_t j = 0; j < w->data->design.classes; j++)
            for (index_t t = 0; t < now; t++) /* raised, so that float32 products meet no subnormal numbers */
                out[j * w->stride + t] = factors[done + t] * (s[j * w->stride + w->rows[done + t]] + 1e-24);
    }
    rows->many[w->part] += count;
    w->totals[0] += count + (kept - count) * 0.5;
}

double LEVEL(rows_select)(const Data *data, const Rows *rows, Sampling sampling) {
    double work = 0;
    memset(rows->many, 0, data->parts * sizeof(index_t)), memset(rows->few, 0, data->parts * sizeof(index_t));
    sweep_by_parts(data, (Pass){visit_select, &(Selection){rows, sampling}, NULL, NULL, &work, 1});
    return work;
}

typedef struct {
    const Rows *rows;
    int packed; /* an earlier product filled rows->packed */
} Product;

static void multiply_many(Work *w, const Product *p, index_t at, index_t count) {
    const Rows *rows = p->rows;
    const Design *design = &w->data->design;
    const DesignOps *ops = w->data->ops;
    const index_t number = (at - part_start(w->data, w->part)) / design->chunk_rows;
    const int kept = number < rows->packed_chunks;
    void *chunk = kept ? rows->packed + (w->part * rows->packed_chunks + number) * ops->chunk_bytes(design) : w->chunk;
    const Tile tile = {design->classes, round_up(count, PAD), w->stride, rows->sampled_labels + at};
    double *d = w->tiles[0];
    if (!kept || !p->packed) ops->load(design, rows->sampled + at, count, VALUES, chunk);
    ops->multiply(design, chunk, count, w->coefficients, d, w->stride, w->scratch, NULL);
    curvature_product(rows->loss, &tile, held(w, rows->slopes, at), d);
    add_to_sums(w, &(Addition){rows->sampled + at, count, VALUES, d, w->stride, NULL, 0}, chunk);
}

static void multiply_few(Work *w, const Rows *rows, index_t at) {
    static const int32_t own_first[LANES];
    const int count = rows->sampled_labels[at];
    const RowOps *ops = &w->data->ops->row;
    double *d = w->tiles[0], *s = w->tiles[1], *values = w->tiles[2];
    int32_t *active = (int32_t *)(values + count);
    const double *list = held(w, rows->slopes, at);
    for (index_t t = 0; t < count; t++)
        active[t] = (int32_t)list[2 * t * w->stride], AT(s + t * LANES) = splat(list[(2 * t + 1) * w->stride]);
    ops->scores(&w->data->design, w->scratch, w->coefficients, rows->sampled[at], active, count, values);
    for (int t = 0; t < count; t++) AT(d + t * LANES) = splat(values[t]);
    curvature_product(rows->loss, &(Tile){count, LANES, LANES, own_first}, s, d);
    for (int t = 0; t < count; t++) values[t] = d[t * LANES];
    add_to_sums(w, &(Addition){rows->sampled + at, 1, VALUES, values, 0, active, count}, w->scratch);
}

/* Here a tile stands for a range of positions in the sample, not of rows. */
static void visit_product(Work *w, void *context) {
    const Product *p = context;
    const index_t end = w->first + w->count, chunk_rows = w->data->design.chunk_rows;
    const index_t many_end = MIN(end, part_start(w->data, w->part) + p->rows->many[w->part]);
    const index_t few_start = MAX(w->first, part_start(w->data, w->part + 1) - p->rows->few[w->part]);
    for (index_t at = w->first; at < many_end; at += chunk_rows)
        multiply_many(w, p, at, MIN(chunk_rows, many_end - at));
    for (index_t at = few_start; at < end; at++) multiply_few(w, p->rows, at);
}

void LEVEL(rows_hessian_product)(const Data *data, const Rows *rows, int packed, const double *vector, double *out) {
    sweep(data, (Pass){visit_product, &(Product){rows, packed}, vector, out, NULL, 0});
}
