/* The loop over the tiles of a kernel matrix, and what becomes of each tile.
 *
 * The left rows are packed once, a batch at a time. A task packs one panel of right rows, and takes it through the
 * left rows a tile at a time. */
#include "kernels/tile.h"
#include "runtime/algebra/matmul.h"

/* Rows of a tile and of a panel. A narrow tile stays in L1 between its steps; from WIDE_FROM columns on, where matmul
 * turns to BLAS, tiles are large enough to repay its packing. Stored values need long runs of each row. */
enum { TILE = 48, WIDE_FROM = 96, WIDE_TILE = 192, WIDE_PANEL = 384, STORED_PANEL = 192 };
enum { ENOUGH_TASKS = 64 }; /* two for each of 32 threads */
enum { GROUP_ROWS = 768 };  /* the fewest left rows for which a panel is packed anew: it then costs 2% or so */

#define LEFT_BYTES 16e6   /* of one batch */
#define MIRROR_BYTES 16e6 /* for all parts' mirrored scores */
#define VALUE_WORK 24     /* multiply-adds that a value costs beside its inner product, as measured for RBF */
#define MERGE_WORK 256    /* multiply-adds of values for each mirrored score, so that merging them costs 2% or so */
#define DENSE_SHARE 0.7   /* of the coefficients: from here on it is faster to multiply the zeros than to skip them */

/* The non-zero coefficients of some rows, in CSR form by class, divided by `unit` so that float32 can hold them. */
typedef struct {
    Compressed by_class;
    double unit;
    Table dense;
    index_t rows;
} Coefficients;

/* A thread's own memory. */
typedef struct {
    Panel panel;
    int has_slots;
    real *values, *turned; /* a tile, and its transpose */
    double *sums;          /* classes x padded */
    Coefficients coefficients;
} Workspace;

typedef struct {
    Team *team;
    const Kernel *kernel;
    const Sink *sink;
    PackedRows left; /* the batch */
    index_t first;   /* the batch's place among all left rows */
    Side right;
    index_t tile, panel;
    index_t parts, groups;      /* a task takes every parts-th panel through one group of the batch's tiles */
    Coefficients *coefficients; /* of each tile */
    double *mirrored;           /* for a symmetric product: parts x classes x padded rows of the batch */
    Workspace *workspaces;
} Job;

/* Products with coefficients */

static void compress(const Sink *sink, index_t first, index_t count, Coefficients *out) {
    Table from = sink->coefficients;
    from.at += first * from.row_step;
    double unit = 1, least = 0;
#ifdef CLOSS_SINGLE
    unit = 0x1p-1000;
    for (index_t j = 0; j < sink->classes; j++)
        for (index_t i = 0; i < count; i++) unit = MAX(unit, fabs(from.at[j * from.class_step + i * from.row_step]));
    least = 0x1p-40; /* smaller ones are lost in the sums, and would lead to subnormals */
#endif
    const Compressed to = out->by_class;
    const double scale = 1 / unit;
    index_t used = to.starts[0] = 0;
    for (index_t j = 0; j < sink->classes; j++) {
        for (index_t i = 0; i < count; i++) {
            const double value = scale * from.at[j * from.class_step + i * from.row_step];
            to.indices[used] = (int32_t)i, to.values[used] = (real)value;
            used += !(fabs(value) <= least);
        }
        to.starts[j + 1] = used;
    }
    out->unit = unit, out->dense = from, out->rows = count;
}

INLINE void add_strip(const int vectors, const Coefficients *c, index_t classes, const real *values, index_t step,
                      double *sums, index_t sum_step) {
    const Compressed rows = c->by_class;
    const double unit = c->unit;
    for (index_t j = 0; j < classes; j++, sums += sum_step) {
        if (rows.starts[j] == rows.starts[j + 1]) continue;
        vreal held[STRIP_VECTORS];
        EACH_HELD(vectors) held[v] = (vreal){0};
        for (index_t t = rows.starts[j]; t < rows.starts[j + 1]; t++) {
            const real *row = values + rows.indices[t] * step;
            EACH_HELD(vectors) held[v] += rows.values[t] * REAL_AT(row + v * REAL_LANES);
        }
        EACH_HELD(vectors) {
#ifdef CLOSS_SINGLE
            const union {
                vreal whole;
                float lanes[REAL_LANES];
            } both = {held[v]};
            AT(sums + v * REAL_LANES) += unit * load_floats(both.lanes);
            AT(sums + v * REAL_LANES + LANES) += unit * load_floats(both.lanes + LANES);
#else
            AT(sums + v * LANES) += unit * held[v];
#endif
        }
    }
}

/* sums (classes x columns) += the coefficients times values (rows x columns). `columns` is a multiple of PAD. */
static void add_product(const Coefficients *c, index_t classes, const real *values, index_t columns, double *sums,
                        index_t sum_step) {
#ifndef CLOSS_SINGLE
    const Table dense = c->dense;
    if (c->by_class.starts[classes] > DENSE_SHARE * classes * c->rows) {
        matmul(ADD, classes, columns, c->rows, dense.at, dense.class_step, dense.row_step, values, columns, sums,
               sum_step);
        return;
    }
#endif
    index_t k = 0;
    for (; k + STRIP <= columns; k += STRIP)
        add_strip(STRIP_VECTORS, c, classes, values + k, columns, sums + k, sum_step);
    for (; k + STRIP / 2 <= columns && STRIP / 2 % PAD == 0; k += STRIP / 2)
        add_strip(STRIP_VECTORS / 2, c, classes, values + k, columns, sums + k, sum_step);
    for (; k < columns; k += PAD) add_strip(PAD / REAL_LANES, c, classes, values + k, columns, sums + k, sum_step);
}

static void add_mirrored(void *context, index_t task, int thread) {
    const Job *job = context;
    const Table scores = job->sink->scores;
    const index_t m = job->sink->classes, rows = job->left.side.count, padded = round_up(rows, PAD);
    const index_t first = task * job->tile, count = MIN(job->tile, rows - first);
    (void)thread;
    for (index_t j = 0; j < m; j++) {
        double *total = job->mirrored + j * padded + first;
        for (index_t part = 1; part < job->parts; part++)
            for (index_t i = 0; i < count; i += LANES) AT(total + i) += AT(total + part * m * padded + i);
        for (index_t i = 0; i < count; i++)
            scores.at[j * scores.class_step + (job->first + first + i) * scores.row_step] += total[i];
    }
}

/* Stored values */

static char *stored_row(const Sink *sink, index_t row) {
    return (char *)sink->values + (sink->slots ? sink->slots[row] : row) * sink->stride * sink->storage;
}

/* Stores a block at a row and column of the sink's matrix. */
static void store(const Sink *sink, index_t row, index_t column, index_t rows, index_t columns, const real *values,
                  index_t step) {
    for (index_t i = row; i < row + rows; i++, values += step) {
        void *out = stored_row(sink, i) + column * sink->storage;
        if (sink->storage == COARSE)
            for (index_t k = 0; k < columns; k++) {
                const int32_t steps = (int32_t)(values[k] * COARSE_STEPS + 0.5f); /* a value may round to above 1 */
                ((uint16_t *)out)[k] = MIN(steps, COARSE_STEPS);
            }
        else if (sink->storage == SINGLE)
            for (index_t k = 0; k < columns; k++) ((float *)out)[k] = (float)values[k];
        else
            for (index_t k = 0; k < columns; k++) ((double *)out)[k] = values[k];
    }
}

/* Asks for a block's place, whose rows are too far apart for the hardware's prefetcher, while it is computed. */
static void prefetch_stored(const Sink *sink, index_t row, index_t column, index_t rows, index_t columns) {
    for (index_t i = row; i < row + rows; i++)
        for (index_t at = 0; at < columns * sink->storage; at += CACHE_LINE)
            __builtin_prefetch(stored_row(sink, i) + column * sink->storage + at, 1, 2);
}

/* Threads would otherwise meet at each new page of the sink, and both clear it. */
enum { PAGE = 4096, TOUCH_BYTES = 4 << 20 };

static void touch_rows(void *context, index_t task, int thread) {
    const Job *job = context;
    const index_t length = job->right.count * job->sink->storage, rows = ceil_div(TOUCH_BYTES, length);
    (void)thread;
    for (index_t i = task * rows; i < MIN(job->left.side.count, (task + 1) * rows); i++)
        for (index_t at = 0; at < length; at += PAGE) stored_row(job->sink, i)[at] = 0;
}

/* The tasks */

static void pack_tile(void *context, index_t task, int thread) {
    const Job *job = context;
    const index_t first = task * job->tile, count = MIN(job->tile, job->left.side.count - first);
    (void)thread;
    pack_left(job->kernel, &job->left, first, count);
    if (!job->sink->values) compress(job->sink, job->first + first, count, job->coefficients + task);
}

/* Uses a tile below the diagonal a second time, for its image above. */
static void mirror(const Job *job, const Workspace *w, index_t part, index_t column, index_t first, index_t count) {
    const Sink *sink = job->sink;
    const Panel *p = &w->panel;
    const index_t step = round_up(count, PAD), padded = round_up(job->left.side.count, PAD);
    memset(w->values + count * p->padded, 0, (step - count) * p->padded * sizeof(real));
    transpose(step, p->padded, w->values, p->padded, w->turned, step);
    if (sink->values)
        store(sink, column, job->first + first, p->side.count, count, w->turned, step);
    else
        add_product(&w->coefficients, sink->classes, w->turned, step,
                    job->mirrored + part * sink->classes * padded + first, padded);
}

/* Takes the panel of right rows that starts at `column` through the batch's rows from `start` to `stop`. */
static void run_panel(const Job *job, index_t part, index_t column, index_t start, index_t stop, int thread) {
    const Sink *sink = job->sink;
    const Matrix *x = job->right.matrix;
    Workspace *w = job->workspaces + thread;
    Panel *p = &w->panel;
    p->side = (Side){x, job->right.rows + column, MIN(job->panel, job->right.count - column)};
    /* Of a symmetric matrix, the rows above the panel's own are not needed, and those below them serve twice. */
    const index_t below = sink->symmetric ? column + p->side.count - job->first : stop;
    if (sink->symmetric) start = MAX(start, column - job->first);
    if (start >= stop) return;

    if (x->indptr && !w->has_slots) memset(p->slots, 0, x->columns * sizeof(int32_t)), w->has_slots = 1;
    pack_panel(job->kernel, p);
    memset(w->sums, 0, sink->classes * p->padded * sizeof(double));
    if (below < stop && !sink->values) compress(sink, column, p->side.count, &w->coefficients);
    for (index_t first = start; first < stop && !team_stopped(job->team, thread); first += job->tile) {
        const index_t count = MIN(job->tile, stop - first);
        if (sink->values && job->tile == TILE) prefetch_stored(sink, job->first + first, column, count, p->side.count);
        compute_tile(job->kernel, &job->left, first, count, p, w->values);
        if (sink->values)
            store(sink, job->first + first, column, count, p->side.count, w->values, p->padded);
        else
            add_product(job->coefficients + first / job->tile, sink->classes, w->values, p->padded, w->sums, p->padded);
        if (first >= below) mirror(job, w, part, column, first, count);
    }
    if (x->indptr) clear_slots(job->kernel, p);
    for (index_t j = 0; j < sink->classes; j++)
        for (index_t k = 0; k < p->side.count; k++)
            sink->scores.at[j * sink->scores.class_step + (column + k) * sink->scores.row_step] +=
                w->sums[j * p->padded + k];
}

static void run_task(void *context, index_t task, int thread) {
    const Job *job = context;
    const index_t part = task % job->parts, group = task / job->parts, rows = job->left.side.count;
    const index_t tiles = ceil_div(rows, job->tile), size = job->sink->classes * round_up(rows, PAD);
    const index_t start = tiles * group / job->groups * job->tile, stop = tiles * (group + 1) / job->groups * job->tile;
    if (job->sink->symmetric) memset(job->mirrored + part * size, 0, size * sizeof(double));
    for (index_t column = part * job->panel; column < job->right.count; column += job->parts * job->panel)
        if (!team_stopped(job->team, thread)) run_panel(job, part, column, start, MIN(stop, rows), thread);
}

/* Memory */

/* Hands out pieces of one allocation. With a null base, it only adds up their sizes. */
typedef struct {
    char *base;
    size_t used;
} Arena;

static void *take(Arena *arena, size_t count, size_t item) {
    void *piece = arena->base ? arena->base + arena->used : NULL;
    arena->used += round_up(count * item, CACHE_LINE);
    return piece;
}

static Compressed take_compressed(Arena *arena, index_t rows, index_t entries) {
    Compressed out;
    out.starts = take(arena, rows + 1, sizeof(index_t));
    out.indices = take(arena, entries, sizeof(int32_t));
    out.values = take(arena, entries, sizeof(real));
    return out;
}

static Workspace take_workspace(Arena *arena, const Job *job) {
    const Matrix *x = job->right.matrix;
    const index_t m = job->sink->classes, symmetric = job->sink->symmetric;
    const index_t longest = x->indptr ? x->longest_row + job->kernel->shifted_count : 0;
    const index_t columns = x->indptr ? MIN(x->columns, longest * job->panel) + 1 : x->columns;
    Workspace w = {0};
    w.panel.half_norms = take(arena, job->panel, sizeof(real));
    w.values = take(arena, job->tile * job->panel, sizeof(real));
    w.turned = take(arena, symmetric * job->tile * job->panel, sizeof(real));
    w.sums = take(arena, m * job->panel, sizeof(double));
    w.coefficients.by_class = take_compressed(arena, m, symmetric * m * job->panel);
    w.panel.scratch = take(arena, x->indptr ? longest : PAD * round_up(x->columns, PAD), sizeof(real));
    w.panel.indices = take(arena, longest, sizeof(int32_t));
    w.panel.slots = take(arena, x->indptr ? x->columns : 0, sizeof(int32_t));
    w.panel.entries = take(arena, columns * job->panel, sizeof(real));
    return w;
}

static index_t packed_entries(const Kernel *kernel, Side side) {
    if (!side.matrix->indptr) return side.count * round_up(side.matrix->columns, PAD);
    index_t entries = 0;
    for (index_t i = 0; i < side.count; i++) entries += packed_length(kernel, side.matrix, side.rows[i]);
    return entries;
}

/* Lays out the memory for the batch, and returns its size. */
static size_t lay_out(Job *job, char *base) {
    Arena arena = {base, 0};
    const Side left = job->left.side;
    const index_t m = job->sink->classes, tiles = ceil_div(left.count, job->tile);
    const index_t entries = packed_entries(job->kernel, left);
    job->left.half_norms = take(&arena, left.count, sizeof(real));
    if (left.matrix->indptr) {
        index_t *starts = (job->left.sparse = take_compressed(&arena, left.count, entries)).starts;
        for (index_t i = 0; base && i <= left.count; i++)
            starts[i] = i ? starts[i - 1] + packed_length(job->kernel, left.matrix, left.rows[i - 1]) : 0;
    } else {
        job->left.dense = take(&arena, entries, sizeof(real));
    }
    job->coefficients = take(&arena, m ? tiles : 0, sizeof(Coefficients));
    for (index_t t = 0; m && t < tiles; t++) {
        const Compressed by_class = take_compressed(&arena, m, m * job->tile);
        if (base) job->coefficients[t].by_class = by_class;
    }
    job->mirrored = take(&arena, job->sink->symmetric * job->parts * m * round_up(left.count, PAD), sizeof(double));
    job->workspaces = take(&arena, job->team->threads, sizeof(Workspace));
    for (int thread = 0; thread < job->team->threads; thread++) {
        const Workspace w = take_workspace(&arena, job);
        if (base) job->workspaces[thread] = w;
    }
    return arena.used;
}

/* Sets the sizes of tiles and panels. A panel of a symmetric matrix is a whole number of tiles. */
static void choose_tiles(Job *job) {
    const Matrix *x = job->right.matrix;
    const Sink *sink = job->sink;
    const index_t count = job->right.count;
    if (!x->indptr && x->columns >= WIDE_FROM) {
        job->tile = count < 4 * WIDE_TILE ? WIDE_TILE / 2 : WIDE_TILE;
        job->panel = count < ENOUGH_TASKS / 2 * WIDE_PANEL ? job->tile : WIDE_PANEL;
        if (!sink->symmetric) job->tile = WIDE_PANEL;
    } else {
        job->tile = TILE;
        job->panel = sink->values && !x->indptr && count >= 4 * STORED_PANEL ? STORED_PANEL : round_up(STRIP, TILE);
    }
    if (!sink->symmetric) job->panel = MIN(job->panel, round_up(count, PAD));
}

void TYPED(kernel_values)(Team *team, const Kernel *kernel, Side left, Side right, const Sink *sink) {
    if (left.count == 0 || right.count == 0) return;
    Job job = {.team = team, .kernel = kernel, .sink = sink, .left.side = left, .right = right};
    choose_tiles(&job);
    const double row_entries = (double)packed_entries(kernel, left) / left.count, value_work = row_entries + VALUE_WORK;
    const double row_bytes = (row_entries + sink->classes + 1) * sizeof(real) + sink->classes * sizeof(int32_t);
    double batch_rows = LEFT_BYTES / row_bytes;
    job.parts = ceil_div(right.count, job.panel);
    if (sink->symmetric && !sink->values) {
        const double affordable = right.count * value_work / (2 * MERGE_WORK * sink->classes);
        job.parts = team_parts(INFINITY, MAX(2, MIN(MIN(job.parts, affordable), ENOUGH_TASKS / 2)));
        batch_rows = MIN(batch_rows, MIRROR_BYTES / (job.parts * sink->classes * sizeof(double)));
    }
    const index_t batch = round_up(ceil_div(left.count, 1 + (index_t)(left.count / batch_rows)), job.tile);
    Team *workers = team_parts(value_work * left.count * right.count, 2) > 1 ? team : NULL;

    const index_t stored_bytes = right.count * sink->storage;
    if (sink->values && left.count * stored_bytes > TOUCH_BYTES)
        team_run(team, ceil_div(left.count, ceil_div(TOUCH_BYTES, stored_bytes)), touch_rows, &job);
    for (; job.first < left.count && !team->stopped; job.first += batch) {
        job.left.side = (Side){left.matrix, left.rows + job.first, MIN(batch, left.count - job.first)};
        const index_t tiles = ceil_div(job.left.side.count, job.tile);
        job.groups = sink->values ? MIN(ceil_div(ENOUGH_TASKS, job.parts), ceil_div(batch, GROUP_ROWS)) : 1;
        char *memory = team_memory(team, lay_out(&job, NULL));
        if (!memory) return;
        lay_out(&job, memory);
        team_run(workers, tiles, pack_tile, &job);
        team_run(workers, job.parts * job.groups, run_task, &job);
        if (sink->symmetric && !sink->values && !team->stopped) team_run(workers, tiles, add_mirrored, &job);
    }
}
