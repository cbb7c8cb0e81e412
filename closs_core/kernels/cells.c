#include "kernels/cells.h"
#include "kernels/functions.h"

enum { HELD = 4 };   /* SIMD vectors whose sums are held in registers */
enum { BLOCK = 32 }; /* rows, or support vectors, that pass over one strip of a table while it is in L1 */

/* Nearest centres */

typedef struct {
    const Matrix *x;
    const double *directions, *constants;
    index_t centres, count, *places;
    double *values;
    index_t width; /* the most entries in a row */
    char *memory;  /* for each thread, the entries of a block of rows */
} Nearest;

typedef struct {
    const double *direction;
    double value;
} Entry;

/* The entries of a row that are not 0. Returns their number. */
static index_t load_entries(const Nearest *n, index_t row, Entry *out) {
    const Matrix *x = n->x;
    index_t count = 0;
    if (x->indptr) EACH_STORED(x, row) {
            out[count++] = (Entry){n->directions + matrix_index(x, x->indices, e) * n->centres, matrix_value(x, e)};
        }
    for (index_t f = 0; !x->indptr && f < x->columns; f++) {
        out[count] = (Entry){n->directions + f * n->centres, dense_value(x, row, f)};
        count += out[count].value != 0;
    }
    return count;
}

/* Offers one row the centres of `held` SIMD vectors, from `first` on. */
INLINE void offer_strip(const int held, const Nearest *n, index_t row, const Entry *entries, index_t length,
                        index_t first) {
    double *values = n->values + row * n->count;
    index_t *places = n->places + row * n->count;
    vec sums[2 * HELD];
    EACH_HELD(held) sums[v] = AT(n->constants + first + v * LANES);
    for (index_t t = 0; t < length; t++)
        EACH_HELD(held) sums[v] += entries[t].value * AT(entries[t].direction + first + v * LANES);
    EACH_HELD(held) {
        if (!any(sums[v] < values[n->count - 1])) continue;
        double offered[LANES];
        AT(offered) = sums[v];
        for (int lane = 0; lane < LANES; lane++) {
            index_t k = n->count - 1;
            if (!(offered[lane] < values[k])) continue;
            for (; k > 0 && offered[lane] < values[k - 1]; k--) values[k] = values[k - 1], places[k] = places[k - 1];
            values[k] = offered[lane], places[k] = first + v * LANES + lane;
        }
    }
}

static void nearest_task(void *context, index_t task, int thread) {
    const Nearest *n = context;
    Entry *entries = (Entry *)n->memory + thread * BLOCK * n->width;
    const index_t top = task * BLOCK, rows = MIN(BLOCK, n->x->rows - top);
    index_t lengths[BLOCK], first = 0;
    for (index_t i = 0; i < rows; i++) lengths[i] = load_entries(n, top + i, entries + i * n->width);
    for (index_t k = top * n->count; k < (top + rows) * n->count; k++) n->values[k] = INFINITY, n->places[k] = 0;
    for (; first + 2 * HELD * LANES <= n->centres; first += 2 * HELD * LANES)
        for (index_t i = 0; i < rows; i++) offer_strip(2 * HELD, n, top + i, entries + i * n->width, lengths[i], first);
    for (; first < n->centres; first += 2 * LANES)
        for (index_t i = 0; i < rows; i++) offer_strip(2, n, top + i, entries + i * n->width, lengths[i], first);
}

void LEVEL(nearest_centres)(Team *team, const Matrix *x, const double *directions, const double *constants,
                            index_t centres, index_t count, index_t *places, double *values) {
    Nearest n = {x, directions, constants, centres, count, places, values, x->indptr ? x->longest_row : x->columns, 0};
    n.memory = team_memory(team, team->threads * BLOCK * n.width * sizeof(Entry));
    if (n.memory) team_run(team, ceil_div(x->rows, BLOCK), nearest_task, &n);
}

/* Scores */

/* A thread's own memory. SIMD vectors run across the task's rows. */
typedef struct {
    double *panel;    /* columns x rows */
    double *sums;     /* classes x rows */
    double *block;    /* BLOCK support vectors x columns */
    index_t *columns; /* first those that vary within the block, then the others */
    index_t varying;
} Workspace;

typedef struct {
    const CellScores *s;
    Team *team;
    double *memory;
    index_t doubles; /* for each thread */
} Scoring;

/* Most indicator columns are constant within a block, so their part of a row's distances is computed only once. */
static void load_block(const Matrix *vectors, index_t first, index_t count, Workspace *w) {
    const index_t p = vectors->columns;
    for (index_t i = 0; i < count; i++) {
        const index_t start = (first + i) * vectors->row_step;
        if (vectors->single)
            for (index_t f = 0; f < p; f++) w->block[i * p + f] = ((const float *)vectors->values)[start + f];
        else
            memcpy(w->block + i * p, (const double *)vectors->values + start, p * sizeof(double));
    }
    index_t constant = w->varying = 0;
    for (index_t f = 0; f < p; f += LANES) { /* the last vector of a row reads on into the next, or into the padding */
        mask varies = {0};
        for (index_t i = 1; i < count; i++) varies |= AT(w->block + i * p + f) != AT(w->block + f);
        for (index_t k = f; k < MIN(f + LANES, p); k++) w->columns[varies[k - f] ? w->varying++ : p - ++constant] = k;
    }
}

/* Adds to the distances between one support vector and `held` SIMD vectors of rows, in some of the listed columns. */
INLINE void add_distances(const int held, const int laplacian, const double *panel, const double *vector,
                          const index_t *columns, index_t count, vec *sums) {
    for (index_t t = 0; t < count; t++) {
        const loose_vec *column = (const loose_vec *)(panel + columns[t] * CELL_TASK_ROWS);
        EACH_HELD(held) {
            const vec difference = column[v] - vector[columns[t]];
            sums[v] += laplacian ? vabs(difference) : difference * difference;
        }
    }
}

/* Adds the terms of a block of support vectors to the sums of `held` SIMD vectors of rows, from row `at` on. */
INLINE void add_strip(const int held, const int laplacian, const CellScores *s, const Workspace *w, index_t first,
                      index_t count, index_t at) {
    const index_t p = s->x->columns;
    const double gamma = s->kernel->gamma;
    double values[BLOCK * HELD * LANES];
    vec shared[HELD] = {{0}}, sums[HELD];
    add_distances(held, laplacian, w->panel + at, w->block, w->columns + w->varying, p - w->varying, shared);
    for (index_t i = 0; i < count; i++) {
        EACH_HELD(held) sums[v] = shared[v];
        add_distances(held, laplacian, w->panel + at, w->block + i * p, w->columns, w->varying, sums);
        EACH_HELD(held) AT(values + (i * held + v) * LANES) = -(gamma * sums[v]) * LOG2_E;
    }
    exp2_reals(values, count * held * LANES);
    for (index_t j = 0; j < s->classes; j++) {
        const double *coefficients = s->coefficients + j * s->vectors->rows + first;
        double *out = w->sums + j * CELL_TASK_ROWS + at;
        EACH_HELD(held) sums[v] = AT(out + v * LANES);
        for (index_t i = 0; i < count; i++)
            EACH_HELD(held) sums[v] += coefficients[i] * AT(values + (i * held + v) * LANES);
        EACH_HELD(held) AT(out + v * LANES) = sums[v];
    }
}

INLINE void add_block(const int laplacian, const CellScores *s, const Workspace *w, index_t first, index_t count,
                      index_t padded) {
    index_t at = 0;
    for (; at + HELD * LANES <= padded; at += HELD * LANES) add_strip(HELD, laplacian, s, w, first, count, at);
    for (; at < padded; at += LANES) add_strip(1, laplacian, s, w, first, count, at);
}

static void scoring_task(void *context, index_t index, int thread) {
    const Scoring *job = context;
    const CellScores *s = job->s;
    const CellTask task = s->tasks[index];
    const index_t p = s->x->columns, *rows = s->rows + task.first_row;
    const index_t row_count = task.end_row - task.first_row, padded = round_up(row_count, LANES);
    Workspace w = {.panel = job->memory + thread * job->doubles};
    w.sums = w.panel + p * CELL_TASK_ROWS, w.block = w.sums + s->classes * CELL_TASK_ROWS;
    w.columns = (index_t *)(w.block + BLOCK * p + LANES);
    for (index_t i = 0; i < padded; i++)
        for (index_t f = 0; f < p; f++)
            w.panel[f * CELL_TASK_ROWS + i] = dense_value(s->x, rows[MIN(i, row_count - 1)], f);
    memset(w.sums, 0, s->classes * CELL_TASK_ROWS * sizeof(double));
    for (index_t first = task.first_vector; first < task.end_vector; first += BLOCK) {
        if (team_stopped(job->team, thread)) return;
        const index_t count = MIN(BLOCK, task.end_vector - first);
        load_block(s->vectors, first, count, &w);
        if (s->kernel->kind == LAPLACIAN)
            add_block(1, s, &w, first, count, padded);
        else
            add_block(0, s, &w, first, count, padded);
    }
    for (index_t i = 0; i < row_count; i++)
        for (index_t j = 0; j < s->classes; j++) s->scores[rows[i] * s->classes + j] = w.sums[j * CELL_TASK_ROWS + i];
}

void LEVEL(cell_scores)(Team *team, const CellScores *s, index_t tasks) {
    const index_t p = s->x->columns;
    Scoring job = {s, team, NULL, (p + s->classes) * CELL_TASK_ROWS + round_up((BLOCK + 1) * p + LANES, PAD)};
    job.memory = (double *)team_memory(team, team->threads * job.doubles * sizeof(double));
    if (job.memory) team_run(team, tasks, scoring_task, &job);
}
