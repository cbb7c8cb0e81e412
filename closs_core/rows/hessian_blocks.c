/* The Hessian's Gram blocks, one for each pair of classes or for each class, from a sample of its terms. */
#include "rows/sampling.h"
#include "rows/rows.h"

typedef struct {
    index_t row, block;
    double weight;
} Term;

typedef struct {
    Term *terms;
    index_t count, capacity;
    char line[CACHE_LINE]; /* keeps the lists of two threads apart */
} Terms;

typedef struct {
    const Rows *rows;
    Sampling sampling;
    int pairs;
    Terms *lists; /* by part */
} Collection;

static void append(Work *w, const Collection *c, index_t row, index_t block, double weight) {
    Terms *list = c->lists + w->part;
    if (list->count == list->capacity) {
        Term *grown = realloc(list->terms, (2 * list->capacity + 2048) * sizeof(Term));
        if (!grown) {
            team_stop(w->data->team, OUT_OF_MEMORY);
            return;
        }
        list->terms = grown, list->capacity = 2 * list->capacity + 2048;
    }
    list->terms[list->count++] = (Term){row, block, weight * c->sampling.scale};
}

/* Visits the m^2 / 2 pairs of a row in O(m) per term kept, by skipping groups that hold no sample point. */
static void draw_all_pairs(Work *w, const Collection *c, index_t row, const double *s, double *gap) {
    const index_t m = w->data->design.classes, stride = w->stride;
    const double *importance = c->sampling.importance;
    const double weight = c->rows->weights[row], size = weight * c->rows->leverage[row];
    double before = 0, important_before = 0;
    for (index_t k = 0; k < m; k++) {
        const double share = s[k * stride], chance = size * share;
        if (!skip(gap, chance * (importance[k] * before + important_before)))
            for (index_t j = 0; j < k; j++) {
                double factor = draw(gap, chance * s[j * stride] * (importance[j] + importance[k]));
                if (factor > 0) append(w, c, row, pair_index(m, j, k), factor * weight * share * s[j * stride]);
            }
        before += share, important_before += share * importance[k];
    }
}

static void visit_terms(Work *w, void *context) {
    const Collection *c = context;
    const Rows *rows = c->rows;
    const index_t m = w->data->design.classes;
    const double *importance = c->sampling.importance;
    const double *s = held(w, rows->curvature, w->first);
    double *diagonal = w->tiles[1], *chances = w->columns[0], gap = first_gap(w, &c->sampling);
    weigh_rows(w, rows, &c->sampling, diagonal, chances);
    for (index_t i = 0, row = w->first; i < w->count; i++, row++) {
        if (skip(&gap, chances[i])) continue;
        if (c->pairs && rows->loss->curvature == ALL_PAIRS) {
            draw_all_pairs(w, c, row, s + i, &gap);
            continue;
        }
        for (index_t j = 0, own = rows->labels[row]; j < m; j++) {
            if (c->pairs && j == own) continue;
            double weight = rows->weights[row] * diagonal[j * w->stride + i];
            double factor = draw(&gap, weight * rows->leverage[row] * (importance[j] + c->pairs * importance[own]));
            if (factor > 0) append(w, c, row, c->pairs ? pair_index(m, MIN(j, own), MAX(j, own)) : j, factor * weight);
        }
    }
}

/* Terms sorted by block are cut into equal runs. A run that starts inside a block sums into a spare one. */
typedef struct {
    const Data *data;
    index_t blocks, runs, *starts, *rows, *spilled;
    double *weights;
    char *out, *spares, *scratch;
    size_t block_bytes, scratch_bytes;
} Grams;

static void sum_run(void *context, index_t run, int thread) {
    const Grams *g = context;
    const index_t total = g->starts[g->blocks], low = total * run / g->runs, high = total * (run + 1) / g->runs;
    g->spilled[run] = -1;
    for (index_t b = 0; b < g->blocks && !team_stopped(g->data->team, thread); b++) {
        const index_t from = MAX(low, g->starts[b]), to = MIN(high, g->starts[b + 1]);
        if (from >= to) continue;
        char *block = g->out + b * g->block_bytes;
        if (from > g->starts[b]) block = g->spares + run * g->block_bytes, g->spilled[run] = b;
        memset(block, 0, g->block_bytes);
        for (index_t at = from, now; at < to && !team_stopped(g->data->team, thread); at += now) {
            now = ceil_div(to - at, ceil_div(to - at, GRAM_ROWS));
            g->data->ops->gram(&g->data->design, g->rows + at, g->weights + at, now, block,
                               g->scratch + thread * g->scratch_bytes);
        }
    }
}

static void add_spares(const Grams *g, int single) {
    const index_t size = g->block_bytes / (single ? sizeof(float) : sizeof(double));
    for (index_t run = 0; run < g->runs; run++) {
        if (g->spilled[run] < 0) continue;
        void *to = g->out + g->spilled[run] * g->block_bytes, *from = g->spares + run * g->block_bytes;
        if (single)
            for (index_t e = 0; e < size; e++) ((float *)to)[e] += ((float *)from)[e];
        else
            axpy(1, from, to, size);
    }
}

/* A run has at least this many terms, so that adding its spare block costs little beside making it. */
#define RUN_TERMS 1024.0
#define SPARE_BYTES 64e6

static void sum_terms(const Data *data, const Terms *lists, index_t blocks, int single, void *out) {
    const index_t columns = design_columns(&data->design);
    index_t total = 0;
    for (index_t part = 0; part < data->parts; part++) total += lists[part].count;
    Grams g = {.data = data, .blocks = blocks, .out = out};
    g.block_bytes = columns * design_width(&data->design) * (single ? sizeof(float) : sizeof(double));
    g.scratch_bytes = round_up(data->ops->scratch_bytes(&data->design), CACHE_LINE);
    g.runs = team_parts(total * (double)columns * columns, MAX(2, MIN(total / RUN_TERMS, SPARE_BYTES / g.block_bytes)));
    g.scratch = team_memory(data->team, data->team->threads * g.scratch_bytes + g.runs * g.block_bytes +
                                            (2 * total + blocks + 2 + g.runs) * sizeof(index_t));
    if (!g.scratch) return;
    g.spares = g.scratch + data->team->threads * g.scratch_bytes;
    g.weights = (double *)(g.spares + g.runs * g.block_bytes);
    g.rows = (index_t *)(g.weights + total), g.spilled = g.rows + total, g.starts = g.spilled + g.runs;

    memset(g.starts, 0, (blocks + 2) * sizeof(index_t));
    for (index_t part = 0; part < data->parts; part++)
        for (index_t t = 0; t < lists[part].count; t++) g.starts[lists[part].terms[t].block + 2]++;
    for (index_t b = 0; b < blocks; b++) {
        if (g.starts[b + 2] == 0) memset(g.out + b * g.block_bytes, 0, g.block_bytes);
        g.starts[b + 2] += g.starts[b + 1];
    }
    for (index_t part = 0; part < data->parts; part++)
        for (index_t t = 0; t < lists[part].count; t++) {
            const Term term = lists[part].terms[t];
            const index_t at = g.starts[term.block + 1]++;
            g.rows[at] = term.row, g.weights[at] = term.weight;
        }
    team_run(data->team, g.runs, sum_run, &g);
    if (!data->team->stopped) add_spares(&g, single);
}

/* Returns the number of terms sampled. */
index_t LEVEL(rows_hessian_blocks)(const Data *data, const Rows *rows, Sampling sampling, int pairs, int single,
                                   void *out) {
    const index_t m = data->design.classes;
    Terms *lists = calloc(data->parts, sizeof(Terms));
    if (!lists) {
        team_stop(data->team, OUT_OF_MEMORY);
        return 0;
    }
    sweep_by_parts(data, (Pass){.visit = visit_terms, .context = &(Collection){rows, sampling, pairs, lists}});
    if (!data->team->stopped) sum_terms(data, lists, pairs ? m * (m - 1) / 2 : m, single, out);
    index_t count = 0;
    for (index_t part = 0; part < data->parts; part++) count += lists[part].count, free(lists[part].terms);
    free(lists);
    return count;
}

static void visit_diagonal(Work *w, void *context) {
    const Rows *rows = context;
    const Tile tile = tile_of(w, rows);
    double *s = w->tiles[0], *factors = w->columns[0];
    curvature_diagonal(rows->loss, &tile, held(w, rows->curvature, w->first), s);
    EACH_VECTOR(&tile) {
        AT(factors + i) = AT(rows->weights + w->first + i) * load_floats(rows->reweighting + w->first + i);
        EACH_CLASS(&tile) AT(s + at) *= AT(factors + i);
    }
    tile_accumulate(w, SQUARES, s, factors);
}

void LEVEL(rows_hessian_diagonal)(const Data *data, Rows *rows, double *out) {
    sweep(data, (Pass){.visit = visit_diagonal, .context = rows, .sums = out});
}
