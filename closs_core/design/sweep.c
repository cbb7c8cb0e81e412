#include "design/sweep.h"

typedef struct {
    const Data *data;
    Pass pass;
    const void *coefficients;
    char *threads, *parts;
    size_t tile_bytes, column_bytes, chunk_bytes, thread_bytes, sum_bytes, part_bytes;
} Sweep;

static void run_part(void *context, index_t part, int thread) {
    const Sweep *s = context;
    const Data *data = s->data;
    char *own = s->threads + thread * s->thread_bytes, *sums = s->parts + part * s->part_bytes;
    Work w = {.data = data, .part = part, .stride = data->tile_rows, .coefficients = s->coefficients, .sums = sums};
    w.totals = (double *)(sums + s->sum_bytes);
    memset(sums, 0, s->part_bytes);
    for (int t = 0; t < 3; t++, own += s->tile_bytes) w.tiles[t] = (double *)own;
    for (int t = 0; t < 2; t++, own += s->column_bytes) w.columns[t] = (double *)own;
    w.rows = (index_t *)own, w.chunk = own + s->column_bytes, w.scratch = own + s->column_bytes + s->chunk_bytes;
    const index_t end = part_start(data, part + 1);
    for (w.first = part_start(data, part); w.first < end && !team_stopped(data->team, thread); w.first += w.count) {
        w.count = MIN(data->tile_rows, end - w.first), w.padded = round_up(w.count, PAD);
        s->pass.visit(&w, s->pass.context);
    }
}

void sweep(const Data *data, Pass pass) {
    const Design *design = &data->design;
    const DesignOps *ops = data->ops;
    const size_t model_bytes = ops ? round_up(ops->model_bytes(design), CACHE_LINE) : 0;
    Sweep s = {.data = data, .pass = pass};
    s.column_bytes = data->tile_rows * sizeof(double);
    s.tile_bytes = design->classes * s.column_bytes;
    s.chunk_bytes = ops ? round_up(ops->chunk_bytes(design), CACHE_LINE) : 0;
    s.thread_bytes = 3 * s.tile_bytes + 3 * s.column_bytes + s.chunk_bytes;
    s.thread_bytes += ops ? round_up(ops->scratch_bytes(design), CACHE_LINE) : 0;
    s.sum_bytes = pass.sums ? model_bytes : 0;
    s.part_bytes = s.sum_bytes + round_up(pass.total_count * sizeof(double), CACHE_LINE);
    s.threads =
        team_memory(data->team, data->team->threads * s.thread_bytes + data->parts * s.part_bytes + model_bytes);
    if (!s.threads) return;
    s.parts = s.threads + data->team->threads * s.thread_bytes;
    if (pass.coefficients)
        s.coefficients = ops->import_coefficients(design, pass.coefficients, s.parts + data->parts * s.part_bytes);

    team_run(data->team, data->parts, run_part, &s);
    if (data->team->stopped) return;

    if (pass.sums) ops->export_sums(design, s.parts, data->parts, s.part_bytes, pass.sums);
    if (pass.totals) memset(pass.totals, 0, pass.total_count * sizeof(double));
    for (index_t part = 0; pass.totals && part < data->parts; part++)
        axpy(1, (double *)(s.parts + part * s.part_bytes + s.sum_bytes), pass.totals, pass.total_count);
}

void tile_scores(Work *w, Entries entries, double *out) {
    const Design *design = &w->data->design;
    for (index_t i = 0; i < w->count; i++) w->rows[i] = w->first + i;
    for (index_t i = 0; i < w->count; i += design->chunk_rows) {
        const index_t count = MIN(design->chunk_rows, w->count - i);
        w->data->ops->load(design, w->rows + i, count, entries, w->chunk);
        w->data->ops->multiply(design, w->chunk, count, w->coefficients, out + i, w->stride, w->scratch);
    }
}

void tile_accumulate(Work *w, Entries entries, double *factors, const double *activity) {
    const Design *design = &w->data->design;
    index_t active = 0;
    for (index_t i = 0; i < w->count; i++) {
        w->rows[active] = w->first + i;
        active += !activity || activity[i] != 0;
    }
    for (index_t j = 0; active < w->count && j < design->classes; j++)
        for (index_t i = 0; i < active; i++)
            factors[j * w->stride + i] = factors[j * w->stride + w->rows[i] - w->first];
    for (index_t i = 0; i < active; i += design->chunk_rows) {
        const index_t count = MIN(design->chunk_rows, active - i);
        w->data->ops->load(design, w->rows + i, count, entries, w->chunk);
        w->data->ops->accumulate(design, w->chunk, count, factors + i, w->stride, w->sums, w->scratch);
    }
}

typedef struct {
    Entries entries;
    Table table;
} Product;

static void visit_product(Work *w, void *context) {
    const Product *p = context;
    tile_scores(w, p->entries, w->tiles[0]);
    write_tile(w, w->tiles[0], p->table);
}

void LEVEL(design_product)(const Data *data, Entries entries, const double *coefficients, Table out) {
    sweep(data, (Pass){.visit = visit_product, .context = &(Product){entries, out}, .coefficients = coefficients});
}

static void visit_transposed(Work *w, void *context) {
    const Product *p = context;
    read_tile(w, p->table, w->tiles[0]);
    tile_accumulate(w, p->entries, w->tiles[0],
                    w->data->design.classes == 1 && p->table.row_step == 1 ? p->table.at + w->first : NULL);
}

void LEVEL(design_transposed_product)(const Data *data, Entries entries, Table factors, double *sums) {
    sweep(data, (Pass){.visit = visit_transposed, .context = &(Product){entries, factors}, .sums = sums});
}
