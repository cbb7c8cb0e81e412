/* Each part of the rows has sums of its own, which are added up at the end. When the model is large beside the data,
 * that allows only a few parts. Given more threads than parts, a pass therefore takes two phases: pieces of the parts
 * are visited at once and log their additions; then blocks of columns replay the logs at once. Every entry of the sums
 * gets the same terms in the same order either way, so the number of threads changes no bit. */
#include "design/sweep.h"

#define LOG_BYTES 128e6 /* for all logs at once; a longer pass alternates the two phases */
enum {
    REPLAY_TASKS = 4,        /* for each thread, to even out the blocks' work */
    MAX_BLOCKS = 64,         /* each block searches every sparse row for its entries */
    EXPORT_COLUMNS = 64,     /* the fewest that a task adds up: several cache lines of each class */
    STREAM_WORK = 8,         /* a number read from memory and added costs about this many multiply-adds in cache */
    CACHED_BYTES = 64 << 20, /* a smaller matrix may stay in the last cache, where prefetching only costs */
};

/* A record of additions to the sums, for other threads to make later. Each is followed by the arrays it points to. */
struct Log {
    char *start, *end, *limit;
};

/* A bound on what `rows` rows take, whether they come in chunks or singly with chosen classes. */
INLINE size_t log_capacity(index_t rows, index_t classes) {
    return (rows + PAD) * (sizeof(Addition) + (classes + 2) * (sizeof(double) + sizeof(int32_t)));
}

INLINE size_t logged_bytes(const Addition *a, index_t classes) {
    const index_t factors = a->chosen ? a->chosen_count : classes * round_up(a->count, PAD);
    return sizeof(Addition) + (a->count + factors) * sizeof(double) + round_up(a->chosen_count, 2) * sizeof(int32_t);
}

INLINE void write_log(Log *log, const Addition *a, index_t classes) {
    const index_t padded = round_up(a->count, PAD);
    Addition *copy = (Addition *)log->end;
    index_t *rows = (index_t *)(copy + 1);
    double *factors = (double *)(rows + a->count);
    *copy = *a;
    copy->rows = memcpy(rows, a->rows, a->count * sizeof(index_t)), copy->factors = factors, copy->stride = padded;
    if (a->chosen) {
        memcpy(factors, a->factors, a->chosen_count * sizeof(double));
        copy->chosen = memcpy(factors + a->chosen_count, a->chosen, a->chosen_count * sizeof(int32_t));
    } else {
        for (index_t j = 0; j < classes; j++)
            memcpy(factors + j * padded, a->factors + j * a->stride, padded * sizeof(double));
    }
    log->end += logged_bytes(a, classes);
}

typedef struct {
    const Data *data;
    Pass pass;
    const void *coefficients;
    char *threads, *sums, *totals, *logs;
    size_t tile_bytes, column_bytes, chunk_bytes, thread_bytes; /* of a thread's space */
    size_t sum_bytes, total_bytes, log_bytes;                   /* of a part's sums; of a piece's totals and log */
    index_t first_piece, batch;                                 /* the pieces of each part that are being logged */
    index_t blocks, bounds[MAX_BLOCKS + 1];                     /* of columns */
} Sweep;

static Work thread_work(const Sweep *s, index_t part, int thread) {
    char *own = s->threads + thread * s->thread_bytes;
    Work w = {.data = s->data, .thread = thread, .part = part, .stride = s->data->tile_rows};
    for (int t = 0; t < 3; t++, own += s->tile_bytes) w.tiles[t] = (double *)own;
    for (int t = 0; t < 2; t++, own += s->column_bytes) w.columns[t] = (double *)own;
    w.rows = (index_t *)own, w.chunk = own + s->column_bytes, w.scratch = own + s->column_bytes + s->chunk_bytes;
    w.coefficients = s->coefficients, w.sums = s->sums + part * s->sum_bytes;
    return w;
}

static index_t piece_start(const Data *data, index_t number) {
    const index_t n = data->design.matrix.rows;
    return MIN(n, ceil_div(n, data->tile_rows) * number / (data->parts * data->pieces) * data->tile_rows);
}

static void visit_piece(const Sweep *s, index_t part, index_t piece, Log *log, int thread) {
    const Data *data = s->data;
    const index_t number = part * data->pieces + piece, end = piece_start(data, number + 1);
    Work w = thread_work(s, part, thread);
    w.log = log, w.totals = memset(s->totals + number * s->total_bytes, 0, s->total_bytes);
    for (w.first = piece_start(data, number); w.first < end && !team_stopped(data->team, thread); w.first += w.count) {
        w.count = MIN(data->tile_rows, end - w.first), w.padded = round_up(w.count, PAD);
        s->pass.visit(&w, s->pass.context);
    }
}

static void run_piece(void *context, index_t task, int thread) {
    const Sweep *s = context;
    visit_piece(s, task % s->data->parts, task / s->data->parts, NULL, thread);
}

static void run_part(void *context, index_t part, int thread) {
    const Sweep *s = context;
    memset(s->sums + part * s->sum_bytes, 0, s->sum_bytes);
    for (index_t piece = 0; piece < s->data->pieces; piece++) visit_piece(s, part, piece, NULL, thread);
}

void add_to_sums(Work *w, const Addition *a, void *loaded) {
    const Design *design = &w->data->design;
    if (w->log && logged_bytes(a, design->classes) > (size_t)(w->log->limit - w->log->end))
        team_stop(w->data->team, OUT_OF_MEMORY);
    else if (w->log)
        write_log(w->log, a, design->classes);
    else if (a->chosen)
        w->data->ops->row.update(design, loaded, w->sums, a->rows[0], a->chosen, a->chosen_count, a->factors);
    else
        w->data->ops->accumulate(design, loaded, a->count, a->factors, a->stride, w->sums, w->scratch, &w->prefetch);
}

static Log *log_of(const Sweep *s, index_t part, index_t place) {
    return (Log *)(s->logs + (place * s->data->parts + part) * s->log_bytes);
}

static void log_piece(void *context, index_t task, int thread) {
    const Sweep *s = context;
    const index_t part = task % s->data->parts, place = task / s->data->parts;
    Log *log = log_of(s, part, place);
    *log = (Log){(char *)(log + 1), (char *)(log + 1), (char *)log + s->log_bytes};
    visit_piece(s, part, s->first_piece + place, log, thread);
}

static void clear_sums(void *context, index_t task, int thread) {
    (void)thread;
    const Sweep *s = context;
    const size_t bytes = s->data->parts * s->sum_bytes, from = bytes * task / s->blocks;
    memset(s->sums + from, 0, bytes * (task + 1) / s->blocks - from);
}

static void replay_block(void *context, index_t task, int thread) {
    const Sweep *s = context;
    const Data *data = s->data;
    const index_t part = task % data->parts, block = task / data->parts;
    const Columns range = {s->bounds[block], s->bounds[block + 1]};
    const Work w = thread_work(s, part, thread);
    for (index_t place = 0; range.first < range.last && place < s->batch && !team_stopped(data->team, thread);
         place++) {
        const Log *log = log_of(s, part, place);
        for (const char *at = log->start; at < log->end; at += logged_bytes((const Addition *)at, data->design.classes))
            data->ops->add_columns(&data->design, (const Addition *)at, range, w.sums, w.chunk, w.scratch);
    }
}

static void run_in_phases(Sweep *s) {
    const Data *data = s->data;
    s->blocks = MIN(MAX_BLOCKS, ceil_div(REPLAY_TASKS * (index_t)data->team->threads, data->parts));
    data->ops->cut_columns(&data->design, s->blocks, s->bounds);
    team_run(data->team, s->blocks, clear_sums, s);
    for (s->first_piece = 0; s->first_piece < data->pieces && !data->team->stopped; s->first_piece += s->batch) {
        s->batch = MIN(s->batch, data->pieces - s->first_piece);
        team_run(data->team, data->parts * s->batch, log_piece, s);
        team_run(data->team, data->parts * s->blocks, replay_block, s);
    }
}

static void export_block(void *context, index_t block, int thread) {
    (void)thread;
    const Sweep *s = context;
    const Data *data = s->data;
    const index_t columns = design_columns(&data->design), vectors = ceil_div(columns, PAD);
    const Columns range = {vectors * block / s->blocks * PAD, MIN(columns, vectors * (block + 1) / s->blocks * PAD)};
    data->ops->export_sums(&data->design, s->sums, data->parts, s->sum_bytes, range, s->pass.sums);
}

/* Logs need rows that can be read again, by columns. They pay once the threads are twice the parts. */
static void plan_logs(Sweep *s) {
    const Data *data = s->data;
    if (!s->pass.sums || data->pieces == 1 || data->team->threads < 2 * data->parts || data->design.matrix.compute)
        return;
    const index_t tiles = ceil_div(ceil_div(data->design.matrix.rows, data->tile_rows), data->parts * data->pieces);
    s->log_bytes = round_up(sizeof(Log) + tiles * log_capacity(data->tile_rows, data->design.classes), CACHE_LINE);
    s->batch = (index_t)MAX(1, MIN(data->pieces, LOG_BYTES / (data->parts * s->log_bytes)));
}

/* Lays out the workspace, and returns the buffer for the coefficients, or null if out of memory. */
static char *allocate(Sweep *s) {
    const Data *data = s->data;
    const Design *design = &data->design;
    const DesignOps *ops = data->ops;
    const size_t model_bytes = ops ? round_up(ops->model_bytes(design), CACHE_LINE) : 0;
    s->column_bytes = data->tile_rows * sizeof(double);
    s->tile_bytes = design->classes * s->column_bytes;
    s->chunk_bytes = ops ? round_up(ops->chunk_bytes(design), CACHE_LINE) : 0;
    s->thread_bytes = 3 * s->tile_bytes + 3 * s->column_bytes + s->chunk_bytes;
    s->thread_bytes += ops ? round_up(ops->scratch_bytes(design), CACHE_LINE) : 0;
    s->sum_bytes = s->pass.sums ? model_bytes : 0;
    s->total_bytes = round_up(s->pass.total_count * sizeof(double), CACHE_LINE);

    const size_t sums = data->team->threads * s->thread_bytes, totals = sums + data->parts * s->sum_bytes;
    const size_t logs = totals + data->parts * data->pieces * s->total_bytes;
    const size_t coefficients = logs + data->parts * s->batch * s->log_bytes;
    if (!(s->threads = team_memory(data->team, coefficients + model_bytes))) return NULL;
    s->sums = s->threads + sums, s->totals = s->threads + totals, s->logs = s->threads + logs;
    return s->threads + coefficients;
}

void sweep(const Data *data, Pass pass) {
    const index_t pieces = data->parts * data->pieces;
    Sweep s = {.data = data, .pass = pass};
    plan_logs(&s);
    char *buffer = allocate(&s);
    if (!buffer) return;
    if (pass.coefficients) s.coefficients = data->ops->import_coefficients(&data->design, pass.coefficients, buffer);

    if (!pass.sums)
        team_run(data->team, pieces, run_piece, &s);
    else if (s.log_bytes)
        run_in_phases(&s);
    else
        team_run(data->team, data->parts, run_part, &s);

    if (pass.sums) {
        const index_t columns = design_columns(&data->design);
        s.blocks = team_parts((double)STREAM_WORK * data->parts * data->design.classes * columns,
                              columns / (double)EXPORT_COLUMNS);
        team_run(data->team, s.blocks, export_block, &s);
    }
    if (!pass.totals || data->team->stopped) return;
    memset(pass.totals, 0, pass.total_count * sizeof(double));
    for (index_t piece = 0; piece < pieces; piece++)
        axpy(1, (double *)(s.totals + piece * s.total_bytes), pass.totals, pass.total_count);
}

void plan_prefetch(Work *w, index_t first, int products) {
    const Design *d = &w->data->design;
    const Matrix *x = &d->matrix;
    const index_t item = x->single ? sizeof(float) : sizeof(double), bytes = x->columns * item;
    const int is_one_run = x->values && !x->indptr && !x->chosen && x->column_step == 1 && x->row_step == x->columns;
    if (is_one_run && x->rows * bytes > CACHED_BYTES)
        w->prefetch = (Prefetch){(uintptr_t)x->values + first * bytes, (double)item / (products * d->classes)};
}

void tile_scores(Work *w, Entries entries, double *out) {
    const Design *design = &w->data->design;
    for (index_t i = 0; i < w->count; i++) w->rows[i] = w->first + i;
    for (index_t i = 0; i < w->count; i += design->chunk_rows) {
        const index_t count = MIN(design->chunk_rows, w->count - i);
        w->data->ops->load(design, w->rows + i, count, entries, w->chunk);
        plan_prefetch(w, w->first + i + count, 1);
        w->data->ops->multiply(design, w->chunk, count, w->coefficients, out + i, w->stride, w->scratch, &w->prefetch);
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
        const Addition a = {w->rows + i, MIN(design->chunk_rows, active - i), entries, factors + i, w->stride, NULL, 0};
        if (!w->log) w->data->ops->load(design, a.rows, a.count, entries, w->chunk);
        w->prefetch = (Prefetch){0};
        if (4 * active > 3 * w->count) plan_prefetch(w, a.rows[a.count - 1] + 1, 1); /* few rows are skipped */
        add_to_sums(w, &a, w->chunk);
    }
}
