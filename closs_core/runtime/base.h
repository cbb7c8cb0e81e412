/* What every C file needs: index type, rounding, and the names of per-level and per-precision symbols. */
#pragma once
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/dispatch.h"

typedef int64_t index_t;

#define INLINE static inline __attribute__((always_inline))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* Padded lengths are multiples of this: a whole number of vectors at every level and precision. */
enum { PAD = 16 };
/* Classes are few, so they are padded less: to whole vectors of doubles, and to whole SHORT_VECTORS of floats. */
enum { CLASS_PAD = 8 };
enum { TILE_REACH = 3 * PAD }; /* the columns of the widest register tile */

INLINE index_t ceil_div(index_t a, index_t b) { return (a + b - 1) / b; }
INLINE index_t round_up(index_t a, index_t b) { return ceil_div(a, b) * b; }

/* SplitMix64 (Steele, Lea and Flood 2014): advances the state and returns a uniform number in [0, 1). */
INLINE double uniform(uint64_t *state) {
    uint64_t z = (*state += 0x9E3779B97F4A7C15u);
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9u;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBu;
    return (double)((z ^ (z >> 31)) >> 11) * 0x1p-53;
}

/* The build compiles each source once per SIMD level (CLOSS_LEVEL), and sources written in terms of `real` once more
 * with CLOSS_SINGLE. These suffixes keep the copies apart. */
#define JOIN_(a, b) a##_##b
#define JOIN(a, b) JOIN_(a, b)
#define LEVEL(name) JOIN(name, CLOSS_LEVEL)
#ifdef CLOSS_SINGLE
typedef float real;
#define TYPED(name) LEVEL(name##_f32)
#else
typedef double real;
#define TYPED(name) LEVEL(name##_f64)
#endif
