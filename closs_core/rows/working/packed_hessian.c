/* The Hessian of CSR rows on a working set of coefficients. */
#define SHORT_VECTORS
#include "rows/sampling.h"
#include "rows/working/working_rows.h"

typedef struct {
    int32_t place;
    real value;
} Entry;

#define PART_DEPTH                                                                                                     \
    16.0 /* entries for each feature in a part, so that clearing its sums costs little beside making them */
#define PART_BYTES 64e6    /* for all parts' sums */
#define MIN_WEIGHT 1e-20   /* smaller curvature weights are dropped, so that float32 meets no subnormal numbers */
enum { MAX_VECTORS = 10 }; /* of classes, held in registers while a row is read */

typedef struct {
    const Rows *rows;
    const PackedHessian *hessian;
    Sampling sampling;
} Packing;

INLINE index_t tile_count(const Data *data) { return ceil_div(data->design.matrix.rows, data->tile_rows); }

static void pack_curvature(const Work *w, const Packing *p, index_t row, double factor, index_t at) {
    const index_t m = w->data->design.classes, width = p->hessian->width, own = p->rows->labels[row];
    const double *s = held(w, p->rows->curvature, row), *diagonal = w->tiles[1] + row - w->first;
    real *out = (real *)p->hessian->curvature + at * width;
    double total = 0;
    for (index_t j = 0; j < m; j++) {
        const double weight = factor * s[j * w->stride];
        out[j] = weight > MIN_WEIGHT ? (real)weight : 0, total += weight;
        w->totals[j] += factor * diagonal[j * w->stride];
    }
    for (index_t j = m; j < width; j++) out[j] = 0;
    out[own] = 0;
    PackedRow *packed = p->hessian->rows + at;
    packed->label = (int32_t)own, packed->own_curvature = factor * diagonal[own * w->stride];
    packed->coupling = p->rows->loss->curvature == ALL_PAIRS && total > MIN_WEIGHT ? 1 / total : 0;
}

static int32_t pack_entries(const Design *design, const int32_t *places, index_t row, Entry *out) {
    const Matrix x = design->matrix;
    int32_t count = 0;
    for (index_t e = row_start(&x, row), end = row_end(&x, row); e < end; e++) {
        const index_t k = matrix_index(&x, x.indices, e);
        out[count] = (Entry){places[k], (real)(matrix_value(&x, e) - (design->shift ? design->shift[k] : 0))};
        count += places[k] >= 0;
    }
    if (design->constant != 0 && places[x.columns] >= 0)
        out[count++] = (Entry){places[x.columns], (real)design->constant};
    return count;
}

static void visit_pack(Work *w, void *context) {
    const Packing *p = context;
    const PackedHessian *h = p->hessian;
    const Matrix *x = &w->data->design.matrix;
    const index_t start = w->first;
    double *chances = w->columns[0], gap = first_gap(w, &p->sampling);
    weigh_rows(w, p->rows, &p->sampling, w->tiles[1], chances);
    index_t at = start;
    for (index_t i = 0, row = w->first; i < w->count; i++, row++) {
        const double factor = p->rows->reweighting[row] = (float)draw(&gap, chances[i]);
        if (factor == 0) continue;
        PackedRow *packed = h->rows + at;
        packed->first = at > start ? packed[-1].first + packed[-1].count : entries_before(x, start) + start;
        packed->count = pack_entries(&w->data->design, h->places, row, (Entry *)h->entries + packed->first);
        pack_curvature(w, p, row, factor * p->rows->weights[row], at++);
    }
    h->counts[start / w->stride] = at - start;
}

static double pack(const Data *data, const Rows *rows, const PackedHessian *h, Sampling sampling) {
    sweep(data, (Pass){.visit = visit_pack,
                       .context = &(Packing){rows, h, sampling},
                       .totals = h->traces,
                       .total_count = data->design.classes});
    double count = 0;
    for (index_t tile = 0; tile < tile_count(data); tile++) count += h->counts[tile];
    return count;
}

/* scores = the row times `vectors` vectors of the table's classes. With few, two sums hide the latency of an addition.
 */
INLINE void score_vectors(const int vectors, const Entry *entries, index_t count, const real *table, index_t width,
                          real *scores) {
    const int chains = vectors <= MAX_VECTORS / 2 ? 2 : 1;
    vreal sums[MAX_VECTORS] = {{0}};
    index_t e = 0;
    for (; e + chains <= count; e += chains)
        for (int c = 0; c < chains; c++)
            for (int v = 0; v < vectors; v++)
                sums[c * vectors + v] +=
                    entries[e + c].value * REAL_AT(table + entries[e + c].place * width + v * REAL_LANES);
    for (int v = 0; v < vectors; v++) {
        if (e < count) sums[v] += entries[e].value * REAL_AT(table + entries[e].place * width + v * REAL_LANES);
        REAL_AT(scores + v * REAL_LANES) = chains == 2 ? sums[v] + sums[vectors + v] : sums[v];
    }
}

/* sums += the row, or its squares, times `vectors` vectors of factors */
INLINE void add_vectors(const int vectors, const Entry *entries, index_t count, int squares, const real *factors,
                        index_t width, real *sums) {
    vreal held[MAX_VECTORS];
    for (int v = 0; v < vectors; v++) held[v] = REAL_AT(factors + v * REAL_LANES);
    for (index_t e = 0; e < count; e++) {
        const real value = squares ? entries[e].value * entries[e].value : entries[e].value;
        real *out = sums + entries[e].place * width;
        for (int v = 0; v < vectors; v++) REAL_AT(out + v * REAL_LANES) += value * held[v];
    }
}

/* Runs CALL(vectors) on each run of classes from j, with a constant number of vectors. */
#define CASE(V, CALL)                                                                                                  \
    case V:                                                                                                            \
        CALL(V);                                                                                                       \
        break;
#define EACH_RUN(width, CALL)                                                                                          \
    for (index_t j = 0; j < (width); j += MAX_VECTORS * REAL_LANES)                                                    \
        switch (MIN(MAX_VECTORS, ((width)-j) / REAL_LANES)) {                                                          \
            CASE(1, CALL)                                                                                              \
            CASE(2, CALL)                                                                                              \
            CASE(3, CALL)                                                                                              \
            CASE(4, CALL) CASE(5, CALL) CASE(6, CALL) CASE(7, CALL) CASE(8, CALL) CASE(9, CALL) CASE(10, CALL)         \
        }

/* As `curvature_product` of losses/tile.h. Scores are taken from the own class's, which may hold nearly all the weight.
 */
INLINE void row_product(const PackedRow *row, const real *s, int relative, index_t width, real *d) {
    const real own = relative ? d[row->label] : 0;
    vreal pull = {0}, total = {0};
    for (index_t j = 0; j < width; j += REAL_LANES) pull += REAL_AT(s + j) * (REAL_AT(d + j) - own);
    const real mean = sum_reals(pull) * (real)row->coupling;
    for (index_t j = 0; j < width; j += REAL_LANES)
        total += REAL_AT(d + j) = REAL_AT(s + j) * ((REAL_AT(d + j) - own) - mean);
    if (relative) d[row->label] = -sum_reals(total);
}

INLINE real row_diagonal(const PackedRow *row, const real *s, index_t j) {
    return j == row->label ? (real)row->own_curvature : s[j] * MAX(1 - s[j] * (real)row->coupling, 0);
}

typedef struct {
    const Data *data;
    const PackedHessian *hessian;
    int relative, diagonal;
    index_t parts;
    real *sums;   /* a table for each part */
    real *scores; /* a row's for each part, `score_step` apart so that no two share a cache line */
    index_t score_step;
} Product;

static void multiply_tile(const Product *p, index_t tile, real *restrict d, real *sums) {
    const PackedHessian *h = p->hessian;
    const index_t width = h->width, start = tile * p->data->tile_rows;
    for (index_t at = start; at < start + h->counts[tile]; at++) {
        const PackedRow *row = h->rows + at;
        const Entry *entries = (const Entry *)h->entries + row->first;
        const real *s = (const real *)h->curvature + at * width;
        if (p->diagonal) {
            for (index_t j = 0; j < width; j++) d[j] = s[j] * MAX(1 - s[j] * (real)row->coupling, 0);
            d[row->label] = (real)row->own_curvature;
#define ADD_SQUARES(V) add_vectors(V, entries, row->count, 1, d + j, width, sums + j)
            EACH_RUN(width, ADD_SQUARES)
            continue;
        }
#define SCORE(V) score_vectors(V, entries, row->count, (const real *)h->table + j, width, d + j)
#define ADD(V) add_vectors(V, entries, row->count, 0, d + j, width, sums + j)
        EACH_RUN(width, SCORE)
        row_product(row, s, p->relative, width, d);
        EACH_RUN(width, ADD)
    }
}

/* Tiles are dealt out in turn, which evens out the parts when the rows come sorted by class or length. */
static void multiply_part(void *context, index_t part, int thread) {
    const Product *p = context;
    const index_t entries = p->hessian->features * p->hessian->width;
    real *sums = memset(p->sums + part * entries, 0, entries * sizeof(real));
    for (index_t tile = part; tile < tile_count(p->data) && !team_stopped(p->data->team, thread); tile += p->parts)
        multiply_tile(p, tile, p->scores + part * p->score_step, sums);
}

INLINE index_t table_place(const PackedHessian *h, index_t a) {
    return h->places[h->columns[a]] * h->width + h->classes[a];
}

static void multiply(const Data *data, const Rows *rows, const PackedHessian *h, const double *vector, double *out) {
    const index_t entries = h->features * h->width;
    const double stored = (double)entries_before(&data->design.matrix, data->design.matrix.rows);
    const index_t parts = team_parts(
        stored * h->width, MAX(2, MIN(stored / (PART_DEPTH * h->features), PART_BYTES / (entries * sizeof(real)))));
    const index_t score_step = round_up(h->width, 2 * CACHE_LINE / sizeof(real));
    real *memory = (real *)team_memory(data->team, parts * (score_step + entries) * sizeof(real));
    if (!memory) return;
    Product p = {data, h, is_relative(rows->loss), !vector, parts, memory + parts * score_step, memory, score_step};
    for (index_t a = 0; vector && a < h->size; a++) ((real *)h->table)[table_place(h, a)] = (real)vector[a];
    team_run(data->team, parts, multiply_part, &p);
    for (index_t a = 0; a < h->size; a++) {
        double sum = 0;
        for (index_t part = 0, at = table_place(h, a); part < parts; part++) sum += p.sums[part * entries + at];
        out[a] = sum;
    }
}

typedef struct {
    const Data *data;
    const PackedHessian *hessian;
    Triangles triangles;
    double terms;
    uint64_t seed;
    double *out;
    char *scratch; /* by thread: a row's entries, and each feature's rank in the class */
    size_t entry_bytes, scratch_bytes;
} ClassBlocks;

static void sum_class(void *context, index_t j, int thread) {
    const ClassBlocks *b = context;
    const PackedHessian *h = b->hessian;
    const index_t *members = b->triangles.members + b->triangles.starts[j];
    const index_t order = b->triangles.starts[j + 1] - b->triangles.starts[j];
    if (order == 0) return;
    double *block = memset(b->out + b->triangles.rows[members[0]], 0, order * (order + 1) / 2 * sizeof(double));
    if (!(h->traces[j] > 0)) return;
    Entry *own = (Entry *)(b->scratch + thread * b->scratch_bytes);
    int32_t *ranks = (int32_t *)((char *)own + b->entry_bytes);
    memset(ranks, -1, h->features * sizeof(int32_t));
    for (index_t t = 0; t < order; t++) ranks[h->places[h->columns[members[t]]]] = (int32_t)t;
    uint64_t state = b->seed + (uint64_t)j;
    double gap = uniform(&state);
    const double importance = b->terms * order / h->traces[j];
    for (index_t tile = 0; tile < tile_count(b->data) && !team_stopped(b->data->team, thread); tile++)
        for (index_t at = tile * b->data->tile_rows, end = at + h->counts[tile]; at < end; at++) {
            const PackedRow *row = h->rows + at;
            double weight = row_diagonal(row, (const real *)h->curvature + at * h->width, j);
            if ((weight *= draw(&gap, weight * importance)) == 0) continue;
            index_t count = 0;
            for (const Entry *e = (const Entry *)h->entries + row->first, *last = e + row->count; e < last; e++)
                own[count] = (Entry){ranks[e->place], e->value}, count += ranks[e->place] >= 0;
            for (index_t e = 0; e < count; e++) {
                double *out = block + (index_t)own[e].place * (own[e].place + 1) / 2, factor = weight * own[e].value;
                for (index_t f = 0; f <= e; f++) out[own[f].place] += factor * own[f].value;
            }
        }
}

static void class_blocks(const Data *data, const PackedHessian *h, Triangles triangles, double terms, uint64_t seed,
                         double *out) {
    ClassBlocks b = {data, h, triangles, terms, seed, .out = out};
    b.entry_bytes = (h->features + 1) * sizeof(Entry);
    b.scratch_bytes = round_up(b.entry_bytes + h->features * sizeof(int32_t), CACHE_LINE);
    b.scratch = team_memory(data->team, data->team->threads * b.scratch_bytes);
    if (b.scratch) team_run(data->team, data->design.classes, sum_class, &b);
}

const PackedOps TYPED(packed_ops) = {pack, multiply, class_blocks};
