/* Stored rows of a kernel matrix: what dual ascent sees of a kernel problem. */
#pragma once
#include "kernels/values.h"

/* Some rows of a cache, coarse or single. Its rows are finite up to a padded length. */
typedef struct {
    const char *values;
    Storage storage;
    index_t stride;
    const index_t *slots;
    index_t count;
} KernelRows;

INLINE const char *cached_row(KernelRows k, index_t i) { return k.values + k.slots[i] * k.stride * k.storage; }

/* Changes of the coefficients of some cached rows. */
typedef struct {
    KernelRows rows;
    const double *amounts; /* rows x classes */
    index_t classes;
} KernelChange;

INLINE float unit_of(Storage storage) { return storage == COARSE ? 1.0f / COARSE_STEPS : 1; }

/* Amounts below a floor are left out, since subnormal products are very slow. */
INLINE float narrowed(double amount, double floor) { return fabs(amount) > floor ? (float)amount : 0; }

/* A working set is a design whose matrix is its own Gram matrix, and whose shift is its scores at the start. These are
 * its weights: what has changed since. */
typedef struct {
    float *scores;        /* classes x padded rows */
    double *coefficients; /* rows x classes */
} WorkingSet;

/* The rows' Gram matrix plus a constant, and what the last change adds to their scores; both with padded rows. */
PER_LEVEL(void(Team *, KernelRows, const index_t *columns, float constant, KernelChange last, float *gram,
               float *scores),
          kernel_gather);
/* Adds a change's effect to all scores, while one thread runs the task `beside`, if given. */
PER_LEVEL(void(Team *, KernelChange, index_t columns, Table scores, Task beside, void *context), kernel_apply);
