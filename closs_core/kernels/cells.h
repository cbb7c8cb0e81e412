/* The two steps of a local model: finding each row's nearest centres, and scoring it by its own cell's kernel model. */
#pragma once
#include "kernels/values.h"

/* For each row of x, dense or CSR, the `count` smallest entries of x directions + constants, in rising order, and their
 * places. Ties go to the earlier place. `directions` is x's columns by `centres`, which is a multiple of PAD. */
PER_LEVEL(void(Team *, const Matrix *x, const double *directions, const double *constants, index_t centres,
               index_t count, index_t *places, double *values),
          nearest_centres);

enum { CELL_TASK_ROWS = 352 }; /* no power of two, at which a table's rows would compete for the same cache sets */

/* Some rows of one cell: at most CELL_TASK_ROWS. The cell has at least one support vector. */
typedef struct {
    index_t first_vector, end_vector, first_row, end_row;
} CellTask;

typedef struct {
    const Kernel *kernel;       /* one that decays; it needs no centre */
    const Matrix *vectors, *x;  /* dense; the vectors in contiguous rows */
    const double *coefficients; /* classes by vectors */
    index_t classes;
    const index_t *rows; /* of x, which the tasks' ranges refer to */
    const CellTask *tasks;
    double *scores; /* rows of x by classes */
} CellScores;

/* For each task, scores[its rows] = K(its rows, its vectors) coefficients'. */
PER_LEVEL(void(Team *, const CellScores *, index_t tasks), cell_scores);
