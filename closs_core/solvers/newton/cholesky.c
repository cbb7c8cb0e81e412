#include "solvers/newton/cholesky.h"
#include "runtime/algebra/blas.h"
#include "runtime/algebra/matmul.h"

/* A right-looking factorisation in panels, with its own threads over serial BLAS: OpenBLAS's pool would spin against
 * ours, could not be interrupted, and is slow at the orders of a few hundred that most fits have. */
typedef struct {
    real *u;
    index_t order, columns, stride; /* columns: the order, padded */
    index_t first, last;            /* the panel's rows */
    index_t strip;                  /* columns to a task */
    real *inverses;                 /* of the panel's pivots */
} Panel;

enum { BLOCK = MAX(8, REAL_LANES) }; /* rows that are eliminated together, in registers */

/* Factors a block on the diagonal, and overwrites what lies below it. False if a pivot is not positive. */
INLINE int factor_corner(real *corner, index_t rows, index_t stride, real *inverses) {
    for (index_t i = 0; i < rows; i++) {
        real *row = corner + i * stride;
        for (index_t k = 0; k < BLOCK; k += REAL_LANES) {
            vreal entry = REAL_AT(row + k);
            for (index_t l = 0; l < i; l++) entry -= corner[l * stride + i] * REAL_AT(corner + l * stride + k);
            REAL_AT(row + k) = entry;
        }
        if (!(row[i] > 0 && row[i] < INFINITY)) return 0;
        inverses[i] = (real)(1 / sqrt(row[i]));
        for (index_t k = 0; k < BLOCK; k++) row[k] = k < i ? 0 : row[k] * inverses[i];
    }
    return 1;
}

/* Applies the panel's rows from `first` up to each row, to that row's columns in [from, to), and scales it. On the
 * diagonal block this also finds the pivots; false if one is not positive. */
static int eliminate(const Panel *p, index_t from, index_t to) {
    const int diagonal = from == p->first;
    const index_t stride = p->stride;
    for (index_t top = p->first; top < p->last; top += BLOCK) {
        const index_t rows = MIN(BLOCK, p->last - top), start = MAX(from, top);
        const real *above = p->u + p->first * stride;
        matmul(SUBTRACT, rows, to - start, top - p->first, above + top, 1, stride, above + start, stride,
               p->u + top * stride + start, stride);
        real *corner = p->u + top * stride + top, *inverses = p->inverses + top - p->first;
        if (diagonal && !factor_corner(corner, rows, stride, inverses)) return 0;
        for (index_t k = diagonal ? top + BLOCK : from; k < to; k += REAL_LANES) {
            vreal solved[BLOCK];
            _Pragma("GCC unroll 16") for (index_t i = 0; i < BLOCK; i++) {
                if (i == rows) break;
                vreal entry = REAL_AT(p->u + (top + i) * stride + k);
                _Pragma("GCC unroll 16") for (index_t l = 0; l < i; l++) entry -= corner[l * stride + i] * solved[l];
                REAL_AT(p->u + (top + i) * stride + k) = solved[i] = entry * inverses[i];
            }
        }
    }
    return 1;
}

static void solve_strip(void *context, index_t task, int thread) {
    const Panel *p = context;
    const index_t from = p->last + task * p->strip;
    (void)thread;
    eliminate(p, from, MIN(from + p->strip, p->columns));
}

static void update_strip(void *context, index_t task, int thread) {
    const Panel *p = context;
    const index_t from = p->last + task * p->strip, rows = MIN(p->strip, p->order - from), rest = from + p->strip;
    const real *panel = p->u + p->first * p->stride;
    real *out = p->u + from * p->stride;
    (void)thread;
    gram_update(SUBTRACT, rows, p->last - p->first, panel + from, p->stride, out + from, p->stride);
    if (rest < p->columns)
        matmul(SUBTRACT, rows, p->columns - rest, p->last - p->first, panel + from, 1, p->stride, panel + rest,
               p->stride, out + rest, p->stride);
}

/* Small orders keep their panels in L1 and L2; large ones need deep panels for BLAS to reach its rate. */
enum { SMALL_PANEL = 48, LARGE_PANEL = 288, LARGE_ORDER = 1600 };

/* Within a task the strips run in turn, and still stop when the team does. */
static void run_strips(Team *team, int thread, index_t strips, Task task, Panel *p) {
    if (thread == ALL_THREADS && strips > 2)
        team_run(team, strips, task, p);
    else
        for (index_t t = 0; t < strips && !team_stopped(team, MAX(thread, 0)); t++) task(p, t, 0);
}

static double factor(Team *team, int thread, real *u, index_t order, index_t stride) {
    real inverses[LARGE_PANEL], *diagonal = malloc((order + 1) * sizeof(real));
    if (!diagonal) return 0;
    for (index_t i = 0; i < order; i++) diagonal[i] = u[i * stride + i];
    Panel p = {.u = u, .order = order, .columns = round_up(order, PAD), .stride = stride, .inverses = inverses};
    double least = 1;
    for (; p.first < order && least > 0 && !team_stopped(team, MAX(thread, 0)); p.first = p.last) {
        p.strip = order - p.first >= LARGE_ORDER ? LARGE_PANEL : SMALL_PANEL;
        p.last = MIN(order, p.first + p.strip);
        if (!eliminate(&p, p.first, round_up(p.last, PAD))) least = 0;
        for (index_t i = p.first; i < p.last && least > 0; i++)
            least = MIN(least, pow(u[i * stride + i], 2) / diagonal[i]);
        const index_t strips = least > 0 ? ceil_div(order - p.last, p.strip) : 0;
        run_strips(team, thread, strips, solve_strip, &p);
        run_strips(team, thread, strips, update_strip, &p);
    }
    free(diagonal);
    return least;
}

typedef struct {
    const Blocks *b;
    real *u;
    index_t stride;
} Assembly;

static real *block_at(const Blocks *b, index_t index) { return (real *)b->blocks + index * b->columns * b->width; }

/* out = sign * the symmetric matrix whose upper triangle `block` holds */
static void spread(const Blocks *b, const real *block, real sign, real *out, index_t stride) {
    const index_t d = b->columns, width = b->width;
    for (index_t top = 0; top < d; top += PAD) {
        const index_t bottom = MIN(d, top + PAD);
        for (index_t k = 0; k < bottom; k++)
            for (index_t i = MAX(top, k + 1); i < bottom; i++) out[i * stride + k] = sign * block[k * width + i];
        for (index_t i = top; i < bottom; i++)
            for (index_t k = i; k < d; k++) out[i * stride + k] = sign * block[i * width + k];
    }
}

/* One block row. With pairs, the last class is held at 0 and the result centred afterwards, so the penalty's class
 * matrix is I - 1/m. With single classes the last is minus the sum of the others, and that matrix is I + 1. */
static void assemble_class(void *context, index_t j, int thread) {
    const Assembly *a = context;
    const Blocks *b = a->b;
    const index_t m = b->classes, d = b->columns, order = (m - 1) * d, stride = a->stride;
    const double coupling = b->pairs ? -1.0 / m : 1;
    real *rows = a->u + j * d * stride;
    (void)thread;
    for (index_t i = 0; i < d; i++) {
        const index_t from = MAX(0, j * d + i - TILE_REACH);
        memset(rows + i * stride + from, 0, ((j + 1) * d - from) * sizeof(real));
        memset(rows + i * stride + order, 0, (round_up(order, PAD) - order) * sizeof(real));
    }
    for (index_t k = 0; k < m; k++) {
        if (b->pairs ? k == j : k != j && k != m - 1) continue;
        const real *block = block_at(b, b->pairs ? pair_index(m, MIN(j, k), MAX(j, k)) : k);
        for (index_t i = 0; i < d; i++) axpy(1, block + i * b->width + i, rows + i * stride + j * d + i, d - i);
    }
    for (index_t k = j + 1; k < m - 1; k++) {
        spread(b, block_at(b, b->pairs ? pair_index(m, j, k) : m - 1), b->pairs ? -1 : 1, rows + k * d, stride);
        for (index_t i = 0; i < d; i++) rows[i * stride + k * d + i] += (real)(coupling * b->ridge[i]);
    }
    for (index_t i = 0; i < d; i++) {
        real *entry = rows + i * stride + j * d + i;
        *entry = (real)((*entry + (1 + coupling) * b->ridge[i]) * (1 + b->jitter));
    }
}

static double factor_whole(Team *team, const Blocks *b, void *u, index_t stride) {
    const index_t order = (b->classes - 1) * b->columns;
    team_run(order > 128 ? team : NULL, b->classes - 1, assemble_class, &(Assembly){b, u, stride});
    return factor(team, ALL_THREADS, u, order, stride);
}

static double factor_block(Team *team, int thread, const Blocks *b, index_t j) {
    real *block = block_at(b, j);
    for (index_t i = 0; i < b->columns; i++) {
        real *entry = block + i * b->width + i;
        *entry = (real)((*entry + b->ridge[i]) * (1 + b->jitter));
    }
    return factor(team, thread, block, b->columns, b->width);
}

typedef struct {
    Team *team;
    const Blocks *b;
    double *least; /* by class */
} BlockFactors;

static void factor_class(void *context, index_t j, int thread) {
    const BlockFactors *f = context;
    f->least[j] = factor_block(f->team, thread, f->b, j);
}

static double factor_blocks(Team *team, const Blocks *b) {
    double *least = calloc(b->classes, sizeof(double)), result = 1;
    if (!least) return team_stop(team, OUT_OF_MEMORY), 0;
    team_run(b->columns > 32 ? team : NULL, b->classes, factor_class, &(BlockFactors){team, b, least});
    for (index_t j = 0; j < b->classes; j++) result = MIN(result, least[j]);
    free(least);
    return result;
}

typedef struct {
    const real *factors;
    blas_int order, stride;
    real *vectors;
} Solves;

static void solve_one(void *context, index_t j, int thread) {
    const Solves *s = context;
    const real *u = s->factors + j * s->order * s->stride;
    const blas_int step = 1;
    (void)thread;
    ((Trsv)BLAS.trsv)("L", "N", "N", &s->order, u, &s->stride, s->vectors + j * s->order, &step);
    ((Trsv)BLAS.trsv)("L", "T", "N", &s->order, u, &s->stride, s->vectors + j * s->order, &step);
}

static void solve(Team *team, const void *factors, index_t count, index_t order, index_t stride, void *vectors) {
    team_run(order > 64 ? team : NULL, count, solve_one, &(Solves){factors, order, stride, vectors});
}

const CholeskyOps TYPED(cholesky_ops) = {factor_whole, factor_blocks, factor_block, solve};
