#include "kernels/factor/factor.h"
#include "runtime/algebra/blas.h"
#include "runtime/algebra/matmul.h"

/* Right-hand sides in one task: enough to repay BLAS's packing of the other operand, and few enough to stay in L2. */
enum { PIECE = 192 };

typedef struct {
    Block a, b, c;
    index_t parts;
    double *out;
} Operands;

static void subtract_piece(void *context, index_t task, int thread) {
    const Operands *o = context;
    const index_t first = task * PIECE;
    const blas_int rows = o->c.rows, columns = MIN(PIECE, o->c.columns - first), depth = o->a.columns;
    const blas_int lda = o->a.stride, ldb = o->b.stride, ldc = o->c.stride;
    const double minus = -1, one = 1;
    (void)thread;
    ((Gemm)BLAS.gemm)("N", "N", &columns, &rows, &depth, &minus, o->b.at + first, &ldb, o->a.at, &lda, &one,
                      o->c.at + first, &ldc);
}

void LEVEL(subtract_product)(Team *team, Block a, Block b, Block c) {
    if (a.rows && a.columns) team_run(team, ceil_div(c.columns, PIECE), subtract_piece, &(Operands){a, b, c, 0, NULL});
}

/* Forward substitution by halves, so that nearly all of it is matrix products. */
static void substitute(const double *lower, index_t ldl, index_t order, double *b, index_t ldb, index_t columns) {
    if (order > 4) {
        const index_t half = round_up(order / 2, 4);
        substitute(lower, ldl, half, b, ldb, columns);
        matmul(SUBTRACT, order - half, columns, half, lower + half * ldl, ldl, 1, b, ldb, b + half * ldb, ldb);
        substitute(lower + half * (ldl + 1), ldl, order - half, b + half * ldb, ldb, columns);
        return;
    }
    for (index_t i = 0; i < order; i++) {
        const double inverse = 1 / lower[i * ldl + i];
        for (index_t k = 0; k < columns; k += LANES) {
            vec rest = AT(b + i * ldb + k);
            for (index_t j = 0; j < i; j++) rest -= lower[i * ldl + j] * AT(b + j * ldb + k);
            AT(b + i * ldb + k) = rest * inverse;
        }
    }
}

static void solve_column_piece(void *context, index_t task, int thread) {
    const Operands *o = context;
    const index_t first = task * PIECE, columns = MIN(PIECE, o->b.columns - first);
    double *b = o->b.at + first, *residual = o->out + first;
    (void)thread;
    substitute(o->a.at, o->a.stride, o->a.rows, b, o->b.stride, columns);
    for (index_t i = 0; i < o->b.rows; i++, b += o->b.stride)
        for (index_t k = 0; k < columns; k += LANES)
            AT(residual + k) = vmax(AT(residual + k) - AT(b + k) * AT(b + k), splat(0));
}

void LEVEL(solve_columns)(Team *team, Block lower, Block b, double *residual) {
    team_run(team, ceil_div(b.columns, PIECE), solve_column_piece, &(Operands){.a = lower, .b = b, .out = residual});
}

/* `transpose`, by squares that stay in L1. */
static void transpose_in_squares(index_t rows, index_t columns, const double *from, index_t from_step, double *to,
                                 index_t to_step) {
    enum { SIDE = 32 };
    for (index_t i = 0; i < rows; i += SIDE)
        for (index_t k = 0; k < columns; k += SIDE)
            transpose(MIN(SIDE, rows - i), MIN(SIDE, columns - k), from + i * from_step + k, from_step,
                      to + k * to_step + i, to_step);
}

static void solve_row_piece(void *context, index_t task, int thread) {
    const Operands *o = context;
    const index_t order = o->a.rows, count = MIN(PIECE, o->b.rows - task * PIECE), padded = round_up(count, PAD);
    double *rows = o->b.at + task * PIECE * o->b.stride, *turned = o->out + thread * o->parts;
    if (count < padded) memset(turned, 0, order * padded * sizeof(double));
    transpose_in_squares(count, order, rows, o->b.stride, turned, padded);
    substitute(o->a.at, o->a.stride, order, turned, padded, padded);
    transpose_in_squares(order, count, turned, padded, rows, o->b.stride);
}

void LEVEL(solve_rows)(Team *team, Block lower, Block b) {
    const index_t each = lower.rows * MIN(PIECE, round_up(b.rows, PAD));
    double *turned = (double *)team_memory(team, team->threads * each * sizeof(double));
    if (turned) team_run(team, ceil_div(b.rows, PIECE), solve_row_piece, &(Operands){lower, b, {0}, each, turned});
}

static void transpose_piece(void *context, index_t task, int thread) {
    const Operands *o = context;
    const index_t first = task * PIECE;
    (void)thread;
    transpose_in_squares(o->a.rows, MIN(PIECE, o->a.columns - first), o->a.at + first, o->a.stride,
                         o->b.at + first * o->b.stride, o->b.stride);
}

void LEVEL(transpose_block)(Team *team, Block from, Block to) {
    team_run(team, ceil_div(from.columns, PIECE), transpose_piece, &(Operands){.a = from, .b = to});
}

static void gram_part(void *context, index_t part, int thread) {
    const Operands *o = context;
    const index_t first = o->a.columns * part / o->parts;
    const blas_int order = o->a.rows, depth = o->a.columns * (part + 1) / o->parts - first, lda = o->a.stride;
    const double one = 1, zero = 0;
    (void)thread;
    ((Syrk)BLAS.syrk)("L", "T", &order, &depth, &one, o->a.at + first, &lda, &zero, o->out + part * order * order,
                      &order);
}

void LEVEL(partial_grams)(Team *team, Block a, index_t parts, double *out) {
    team_run(team, parts, gram_part, &(Operands){.a = a, .parts = parts, .out = out});
}

static index_t next_candidate(index_t count, const double *corner, const double *overlap, const double *thresholds) {
    index_t best = -1;
    double best_gain = -INFINITY;
    for (index_t i = 0; i < count; i++) {
        const double residual = corner[i * (count + 1)];
        if (!(residual > MAX(thresholds[i], 0))) continue;
        if (!overlap) return i; /* residuals only fall, so those passed over stay ineligible */
        if (overlap[i * (count + 1)] / residual > best_gain) best = i, best_gain = overlap[i * (count + 1)] / residual;
    }
    return best;
}

index_t LEVEL(eliminate_candidates)(index_t count, double *corner, double *overlap, const double *thresholds,
                                    index_t most, index_t *order, double *columns) {
    index_t done = 0;
    for (index_t pick; done < most && (pick = next_candidate(count, corner, overlap, thresholds)) >= 0; done++) {
        double *column = columns + done * count;
        const double root = sqrt(corner[pick * (count + 1)]);
        order[done] = pick;
        for (index_t i = 0; i < count; i++) column[i] = corner[pick * count + i] / root;
        for (index_t i = 0; i < count; i++) axpy(-column[i], column, corner + i * count, count);
        corner[pick * (count + 1)] = 0;
        /* Row i of E loses column[i] / root times the pivot's row; apply that to both sides of E E. */
        for (index_t i = 0; overlap && i < count; i++) {
            if (i == pick) continue;
            axpy(-column[i] / root, overlap + pick * count, overlap + i * count, count);
            axpy(-overlap[i * count + pick] / root, column, overlap + i * count, count);
        }
    }
    return done;
}
