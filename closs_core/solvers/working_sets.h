/* Dual ascent on cached rows of a kernel matrix, a working set at a time. */
#pragma once
#include "kernels/cache.h"
#include "solvers/ascent.h"

typedef struct {
    KernelRows rows;
    const index_t *columns; /* each row's own */
    index_t size;           /* each set is this many consecutive rows, or those that are left */
    Table scores;           /* of every column, without the intercept */
    double *intercept;
    double stiffness; /* the intercept moves as a constant of this size in the kernel would move it */

    /* Space, for the rows of one set, padded */
    float *gram, *score_changes;
    double *start, *amounts[2];
    index_t *slots;
} WorkingSets;

PER_LEVEL(void(const Ascent *, const WorkingSets *), ascend_working_sets);
