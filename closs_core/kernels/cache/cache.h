/* Stored rows of a kernel matrix: their products with coefficients, and blocks gathered from them. */
#pragma once
#include "kernels/values.h"

/* Some rows of a cache. Its rows are finite up to a padded length. */
typedef struct {
    const char *values;
    Storage storage;
    index_t stride;
    const index_t *slots; /* where each of the rows lies */
    index_t count;
} KernelRows;

INLINE const char *cached_row(KernelRows k, index_t i) { return k.values + k.slots[i] * k.stride * k.storage; }

/* Changes of the coefficients of some cached rows. */
typedef struct {
    KernelRows rows;
    const double *amounts; /* rows x classes */
    index_t classes;
} KernelChange;

/* The kernel value that a stored 1 stands for. */
INLINE float unit_of(Storage storage) { return storage == COARSE ? 1.0f / COARSE_STEPS : 1; }

/* A vector of stored values, in units of unit_of. The storage is COARSE, or that of `real`. */
INLINE vreal stored_vector(const Storage storage, const char *at) {
#ifdef CLOSS_SINGLE
    if (storage == COARSE) return load_counts((const uint16_t *)at);
#endif
    (void)storage;
    return REAL_AT(at);
}

/* Adds a change's effect to all scores, while one thread runs the task `beside`, if given. The float64 copy takes
 * DOUBLE rows, and the float32 copy the others. */
typedef void CacheProduct(Team *, KernelChange, index_t columns, Table scores, Task beside, void *context);
PER_LEVEL(CacheProduct, cache_product_f64);
PER_LEVEL(CacheProduct, cache_product_f32);

/* A square matrix of kernel values, COARSE or SINGLE, whose rows are padded with zeros. */
typedef struct {
    char *values;
    Storage storage;
    index_t size, stride;
} Gram;

/* Fills the first rows of a Gram matrix from the cached `rows`, and their mirror image in the other rows. */
PER_LEVEL(void(Team *, KernelRows rows, const index_t *columns, Gram), cache_gather);

/* scores (classes x padded count) = a change's effect on these columns alone */
PER_LEVEL(void(Team *, KernelChange, const index_t *columns, index_t count, float *scores), cache_gather_product);
