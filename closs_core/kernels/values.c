#include "kernels/values.h"
#include "runtime/elementary.h"
#include "runtime/matmul.h"

/* A task takes one panel of right rows, transposed so that vectors run across them, through all the left rows, a tile
 * at a time. Narrow data gets small tiles that stay in L1; wide data gets tiles large enough for BLAS. */
enum { NARROW_TILE = 32, WIDE_TILE = 256, WIDE_FROM = 96, PANEL = 192, WIDE_PANEL = 384, TURNED_ROWS = PAD };

/* Dense left rows are packed once for all panels, this many bytes of them at a time. */
#define LEFT_BYTES 16e6
#define MIRROR_BYTES 16e6 /* for all parts' mirrored scores */

typedef struct {
    Team *team;
    const Kernel *kernel;
    const Sink *sink;
    Side left, right;
    index_t first; /* of the left rows now packed */
    index_t tile, panel, width;
    real *packed, *sizes; /* the left rows, and their |x|^2 or |x|_1 */
    char *threads;
    size_t thread_bytes;
    index_t parts;    /* tasks; each takes every parts-th panel */
    double *mirrored; /* for a symmetric product: each part's scores of the left rows, classes x rows */
} Job;

typedef struct {
    index_t first, count, padded;
    real *sizes, *values, *entries; /* entries: features x padded */
    double *sums, *coefficients;    /* classes x padded; the latter for a symmetric product */
    int32_t *slots;                 /* CSR: each feature's row of `entries`, or 0, which is a row of zeros */
} Panel;

INLINE real size_of(const Kernel *kernel, real x) { return kernel->kind == LAPLACIAN ? (x < 0 ? -x : x) : x * x; }

INLINE vreal real_abs(vreal x) {
    typedef __typeof__(x < x) signs;
    return (vreal)((signs)x & ~(signs)(-(vreal){0}));
}

#define EACH_STORED(x, row)                                                                                            \
    for (index_t e = matrix_index(x, (x)->indptr, row), end = matrix_index(x, (x)->indptr, (row) + 1); e < end; e++)

static void pack_left(void *context, index_t task, int thread) {
    const Job *job = context;
    const Matrix *x = job->left.matrix;
    const index_t first = task * job->tile, count = MIN(job->tile, job->left.count - first);
    (void)thread;
    if (!x->indptr)
        pack_rows(x, job->kernel->centre, job->left.rows + first, count, job->packed + first * job->width, job->width);
    for (index_t i = first; i < first + count; i++) {
        double size = 0;
        if (x->indptr)
            EACH_STORED(x, job->left.rows[i]) size += size_of(job->kernel, (real)matrix_value(x, e));
        else
            for (index_t k = 0; k < x->columns; k++) size += size_of(job->kernel, job->packed[i * job->width + k]);
        job->sizes[i] = (real)size;
    }
}

static void pack_dense_panel(const Job *job, Panel *p) {
    const index_t features = job->right.matrix->columns;
    real *rows = p->entries + job->width * job->panel;
    for (index_t first = 0; first < p->padded; first += PAD) {
        const index_t count = MIN(PAD, p->count - first);
        if (count < PAD) memset(rows, 0, PAD * job->width * sizeof(real));
        pack_rows(job->right.matrix, job->kernel->centre, job->right.rows + p->first + first, count, rows, job->width);
        transpose(PAD, features, rows, job->width, p->entries + first, p->padded);
    }
    for (index_t i = 0; i < p->padded; i += REAL_LANES) {
        vreal sum = {0};
        for (index_t k = 0; k < features; k++)
            sum += REAL_AT(p->entries + k * p->padded + i) * REAL_AT(p->entries + k * p->padded + i);
        REAL_AT(p->sizes + i) = sum;
    }
}

static void pack_sparse_panel(const Job *job, Panel *p) {
    const Matrix *x = job->right.matrix;
    int32_t used = 1;
    memset(p->entries, 0, p->padded * sizeof(real)), memset(p->sizes, 0, p->padded * sizeof(real));
    for (index_t i = 0; i < p->count; i++) EACH_STORED(x, job->right.rows[p->first + i]) {
            int32_t *slot = p->slots + matrix_index(x, x->indices, e);
            if (!*slot) *slot = used++, memset(p->entries + *slot * p->padded, 0, p->padded * sizeof(real));
            p->sizes[i] += size_of(job->kernel, p->entries[*slot * p->padded + i] = (real)matrix_value(x, e));
        }
}

/* One left row's products with the panel, or for the Laplacian kernel its distances. */
static void sparse_row(const Job *job, const Panel *p, index_t i, real *out) {
    const Matrix *x = job->left.matrix;
    const int distances = job->kernel->kind == LAPLACIAN;
    for (index_t k = 0; k < p->padded; k++) out[k] = distances ? job->sizes[i] + p->sizes[k] : 0;
    EACH_STORED(x, job->left.rows[i]) {
        const int32_t slot = p->slots[matrix_index(x, x->indices, e)];
        const real value = (real)matrix_value(x, e), *entries = p->entries + slot * p->padded;
        if (slot && !distances) axpy(value, entries, out, p->padded);
        for (index_t k = 0; slot && distances && k < p->padded; k += REAL_LANES)
            REAL_AT(out + k) +=
                real_abs(value - REAL_AT(entries + k)) - real_abs(REAL_AT(entries + k)) - size_of(job->kernel, value);
    }
}

static void dense_distances(const Job *job, const Panel *p, index_t first, index_t count) {
    for (index_t k = 0; k < p->padded; k += REAL_LANES)
        for (index_t i = 0; i < count; i += 4) {
            vreal sums[4] = {{0}};
            for (index_t f = 0; f < job->left.matrix->columns; f++)
                for (int r = 0; r < 4; r++)
                    sums[r] += real_abs(job->packed[(first + MIN(i + r, count - 1)) * job->width + f] -
                                        REAL_AT(p->entries + f * p->padded + k));
            for (int r = 0; r < 4; r++) REAL_AT(p->values + (i + r) * p->padded + k) = sums[r];
        }
}

static void apply_kernel(const Kernel *kernel, const Panel *p, real size, real *row) {
    const real gamma = (real)kernel->gamma, coef0 = (real)kernel->coef0, *sizes = p->sizes;
    const index_t count = p->padded;
    for (index_t k = 0; kernel->kind == RBF && k < count; k += REAL_LANES) {
        /* Rounding can leave a squared distance just below 0. */
        REAL_AT(row + k) = -gamma * real_abs((size + REAL_AT(sizes + k)) - 2 * REAL_AT(row + k));
    }
    for (index_t k = 0; kernel->kind == LAPLACIAN && k < count; k += REAL_LANES)
        REAL_AT(row + k) = -gamma * real_abs(REAL_AT(row + k));
    if (kernel->kind == RBF || kernel->kind == LAPLACIAN) exp_reals(row, count);
    for (index_t k = 0; kernel->kind == POLY && k < count; k += REAL_LANES) {
        vreal base = gamma * REAL_AT(row + k) + coef0, power = (vreal){0} + 1;
        for (int degree = kernel->degree; degree > 0; degree /= 2, base *= base)
            if (degree % 2) power *= base;
        REAL_AT(row + k) = power;
    }
}

/* Stores a block at a row and column of the sink's matrix. */
static void store(const Sink *sink, index_t row, index_t column, index_t rows, index_t columns, const real *values,
                  index_t step) {
    for (index_t i = row; i < row + rows; i++, values += step) {
        void *out = (char *)sink->values + ((sink->slots ? sink->slots[i] : i) * sink->stride + column) * sink->storage;
        if (sink->storage == COARSE)
            for (index_t k = 0; k < columns; k++) ((uint16_t *)out)[k] = (int32_t)(values[k] * COARSE_STEPS + 0.5f);
        else if (sink->storage == SINGLE)
            for (index_t k = 0; k < columns; k++) ((float *)out)[k] = (float)values[k];
        else
            for (index_t k = 0; k < columns; k++) ((double *)out)[k] = values[k];
    }
}

static void deliver(const Job *job, const Panel *p, index_t first, index_t count) {
    const Sink *sink = job->sink;
    const index_t m = sink->classes;
    if (sink->values)
        store(sink, job->first + first, p->first, count, p->count, p->values, p->padded);
    else
        matmul(ADD, m, p->padded, count, (const real *)sink->coefficients + (job->first + first) * m, 1, m, p->values,
               p->padded, (real *)p->sums, p->padded);
}

/* Uses a tile below the diagonal a second time, for its image above. */
static void mirror(const Job *job, const Panel *p, index_t part, index_t first, index_t count) {
    const Sink *sink = job->sink;
    if (sink->values) {
        real turned[TURNED_ROWS * WIDE_TILE];
        for (index_t k = 0; k < p->count; k += TURNED_ROWS) {
            transpose(count, TURNED_ROWS, p->values + k, p->padded, turned, count);
            store(sink, p->first + k, job->first + first, MIN(TURNED_ROWS, p->count - k), count, turned, count);
        }
        return;
    }
    const index_t m = sink->classes, rows = round_up(count, 4);
    real *coefficients = (real *)p->coefficients, *products = coefficients + m * job->panel;
    matmul_transposed(m, rows, p->padded, coefficients, p->values, products, rows);
    for (index_t j = 0; j < m; j++)
        axpy(1, products + j * rows, (real *)job->mirrored + (part * m + j) * job->left.count + first, count);
}

static void run_panel(const Job *job, index_t task, int thread) {
    const Sink *sink = job->sink;
    const Matrix *x = job->right.matrix;
    Panel p = {.first = task * job->panel, .count = MIN(job->panel, job->right.count - task * job->panel)};
    p.padded = round_up(p.count, PAD);
    p.sums = (double *)(job->threads + thread * job->thread_bytes);
    /* Of a symmetric matrix, the left rows from `start` on are needed, and those from `below` on serve twice. */
    const index_t start = sink->symmetric ? MAX(p.first - job->first, 0) : 0;
    const index_t below = sink->symmetric ? MIN(p.first + p.count - job->first, job->left.count) : job->left.count;
    if (start >= job->left.count) return;
    p.coefficients = p.sums + sink->classes * job->panel;
    memset(p.sums, 0, 2 * sink->classes * job->panel * sizeof(double));
    for (index_t k = 0; sink->symmetric && k < p.count; k++)
        for (index_t j = 0; j < sink->classes; j++)
            p.coefficients[j * p.padded + k] = sink->coefficients[(p.first + k) * sink->classes + j];
    p.sizes = (real *)(p.coefficients + sink->classes * (job->panel + job->tile)), p.values = p.sizes + job->panel;
    p.entries = p.values + job->tile * job->panel;
    if (x->indptr) {
        p.slots = (int32_t *)(p.entries + job->width * job->panel);
        memset(p.slots, 0, x->columns * sizeof(int32_t));
        pack_sparse_panel(job, &p);
    } else {
        pack_dense_panel(job, &p);
    }
    for (index_t first = start, count; first < job->left.count; first += count) {
        count = MIN(job->tile, (first < below ? below : job->left.count) - first);
        if (team_stopped(job->team, thread)) return;
        if (x->indptr)
            for (index_t i = 0; i < count; i++) sparse_row(job, &p, first + i, p.values + i * p.padded);
        else if (job->kernel->kind == LAPLACIAN)
            dense_distances(job, &p, first, count);
        else
            matmul(ASSIGN, count, p.padded, x->columns, job->packed + first * job->width, job->width, 1, p.entries,
                   p.padded, p.values, p.padded);
        for (index_t i = 0; i < count; i++)
            apply_kernel(job->kernel, &p, job->sizes[first + i], p.values + i * p.padded);
        deliver(job, &p, first, count);
        if (first >= below) mirror(job, &p, task % job->parts, first, count);
    }
    for (index_t j = 0; j < sink->classes; j++)
        for (index_t k = 0; k < p.count; k++)
            sink->scores.at[j * sink->scores.class_step + (p.first + k) * sink->scores.row_step] +=
                p.sums[j * p.padded + k];
}

static void run_part(void *context, index_t part, int thread) {
    const Job *job = context;
    const index_t size = job->sink->classes * job->left.count;
    if (job->sink->symmetric) memset(job->mirrored + part * size, 0, size * sizeof(double));
    for (index_t panel = part; panel * job->panel < job->right.count && !team_stopped(job->team, thread);
         panel += job->parts)
        run_panel(job, panel, thread);
}

static void add_mirrored(const Job *job) {
    const Table scores = job->sink->scores;
    const double *from = job->mirrored;
    for (index_t part = 0; part < job->parts; part++)
        for (index_t j = 0; j < job->sink->classes; j++)
            for (index_t i = 0; i < job->left.count; i++)
                scores.at[j * scores.class_step + (job->first + i) * scores.row_step] += *from++;
}

/* Every task of the main loop writes to all rows, so threads would meet at each new page and both clear it. */
enum { PAGE = 4096, TOUCH_BYTES = 4 << 20 };

static void touch_rows(void *context, index_t task, int thread) {
    const Job *job = context;
    const Sink *sink = job->sink;
    const index_t item = sink->storage, length = job->right.count * item;
    const index_t rows = ceil_div(TOUCH_BYTES, length);
    (void)thread;
    for (index_t i = task * rows; i < MIN(job->left.count, (task + 1) * rows); i++)
        for (index_t at = 0; at < length; at += PAGE)
            ((char *)sink->values)[(sink->slots ? sink->slots[i] : i) * sink->stride * item + at] = 0;
}

/* Coefficients go with float64 only, and their product is added to the scores. */
void TYPED(kernel_values)(Team *team, const Kernel *kernel, Side left, Side right, const Sink *sink) {
    const Matrix *x = right.matrix;
    const int wide = !x->indptr && x->columns >= WIDE_FROM;
    Job job = {.team = team, .kernel = kernel, .sink = sink, .right = right, .tile = wide ? WIDE_TILE : NARROW_TILE};
    if (sink->symmetric && sink->values) job.tile = MAX(job.tile, 2 * NARROW_TILE); /* whole cache lines, mirrored */
    job.panel = x->indptr ? 8 * PAD : wide && right.count >= 8 * WIDE_PANEL ? WIDE_PANEL : PANEL;
    job.panel = MIN(job.panel, round_up(ceil_div(right.count, 2), 3 * PAD)); /* so that a small block is shared too */
    job.width = x->indptr ? MIN(x->columns, x->longest_row * job.panel) + 1 : round_up(x->columns, PAD);
    const index_t row_reals = x->indptr ? 0 : job.width;
    const index_t batch =
        MIN(left.count, round_up(1 + (index_t)(LEFT_BYTES / sizeof(real)) / (row_reals + 1), job.tile));
    job.thread_bytes = round_up(sink->classes * (2 * job.panel + job.tile) * sizeof(double) +
                                    (1 + job.tile + job.width) * job.panel * sizeof(real) +
                                    (x->indptr ? x->columns * sizeof(int32_t) : PAD * job.width * sizeof(real)),
                                CACHE_LINE);
    const size_t part_bytes = sink->symmetric * sink->classes * batch * sizeof(double);
    job.parts = ceil_div(right.count, job.panel);
    if (part_bytes) job.parts = team_parts(INFINITY, MAX(2, MIN(job.parts, MIRROR_BYTES / part_bytes)));
    job.threads = team_memory(team, team->threads * job.thread_bytes + job.parts * part_bytes +
                                        batch * (row_reals + 1) * sizeof(real));
    if (!job.threads) return;
    job.mirrored = (double *)(job.threads + team->threads * job.thread_bytes);
    job.packed = (real *)((char *)job.mirrored + job.parts * part_bytes), job.sizes = job.packed + batch * row_reals;
    const index_t row_bytes = right.count * sink->storage;
    job.left = left;
    if (sink->values && left.count * row_bytes > TOUCH_BYTES)
        team_run(team, ceil_div(left.count, ceil_div(TOUCH_BYTES, row_bytes)), touch_rows, &job);
    for (; job.first < left.count; job.first += batch) {
        job.left = (Side){left.matrix, left.rows + job.first, MIN(batch, left.count - job.first)};
        team_run(team, ceil_div(job.left.count, job.tile), pack_left, &job);
        team_run(team, job.parts, run_part, &job);
        if (sink->symmetric && !team->stopped) add_mirrored(&job);
    }
}
