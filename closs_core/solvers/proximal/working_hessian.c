/* The Hessian on a working set, as one matrix. */
#include "solvers/proximal/subproblem.h"

#define SINGLE_JITTER 3e-7 /* outweighs the rounding of float32 blocks, which could make the matrix indefinite */
enum { STRIP_ROWS = 32 };  /* to a task: a square of this side stays in L1 while it is mirrored */

typedef struct {
    const CoefficientSet *set;
    const Blocks *blocks;
    int single;
    double *matrix;
} Assembly;

INLINE double block_entry(const Assembly *s, index_t block, index_t row, index_t column) {
    const Blocks *b = s->blocks;
    const index_t at = (block * b->columns + row) * b->width + column;
    return s->single ? ((const float *)b->blocks)[at] : ((const double *)b->blocks)[at];
}

/* The pair of classes j and l adds its block to (j, j) and (l, l), and takes it from (j, l). */
INLINE double hessian_entry(const Assembly *s, index_t j, index_t l, index_t row, index_t column) {
    const index_t m = s->blocks->classes;
    if (!s->blocks->pairs) return j == l ? block_entry(s, j, row, column) : 0;
    if (j != l) return -block_entry(s, pair_index(m, MIN(j, l), MAX(j, l)), row, column);
    double sum = 0;
    for (l = 0; l < j; l++) sum += block_entry(s, pair_index(m, l, j), row, column);
    for (l = j + 1; l < m; l++) sum += block_entry(s, pair_index(m, j, l), row, column);
    return sum;
}

static void assemble_strip(void *context, index_t strip, int thread) {
    const Assembly *s = context;
    const index_t *classes = s->set->classes, *columns = s->set->columns;
    const index_t size = s->set->size, stride = matrix_stride(size);
    const index_t top = strip * STRIP_ROWS, bottom = MIN(size, top + STRIP_ROWS);
    (void)thread;
    for (index_t a = top; a < bottom; a++) {
        double *row = s->matrix + a * stride;
        for (index_t b = a; b < size; b++) row[b] = hessian_entry(s, classes[a], classes[b], columns[a], columns[b]);
        if (s->single) row[a] *= 1 + SINGLE_JITTER;
        memset(row + size, 0, (stride - size) * sizeof(double));
    }
    for (index_t b = top; b < size; b++)
        for (index_t a = top; a < MIN(bottom, b); a++) s->matrix[b * stride + a] = s->matrix[a * stride + b];
}

void LEVEL(assemble_hessian)(Team *team, const CoefficientSet *set, const Blocks *blocks, int single, double *matrix) {
    const index_t strips = ceil_div(set->size, STRIP_ROWS);
    team_run(strips > 4 ? team : NULL, strips, assemble_strip, &(Assembly){set, blocks, single, matrix});
}
