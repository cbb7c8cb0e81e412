/* The vector types, for a level's header to include once it has defined VECTOR_BYTES. */
#pragma once
#include "runtime/base.h"

typedef double vec __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t mask __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t bits __attribute__((vector_size(VECTOR_BYTES)));
typedef real vreal __attribute__((vector_size(VECTOR_BYTES)));
enum { LANES = VECTOR_BYTES / sizeof(double), REAL_LANES = VECTOR_BYTES / sizeof(real) };

/* AT(p) is the vector of doubles at p, and REAL_AT(p) the vector of reals, to read or assign; p need not be aligned. */
typedef double loose_vec __attribute__((vector_size(VECTOR_BYTES), aligned(8)));
typedef real loose_vreal __attribute__((vector_size(VECTOR_BYTES), aligned(4)));
#define AT(p) (*(loose_vec *)(p))
#define REAL_AT(p) (*(loose_vreal *)(p))

/* LANES reals, to be converted to or from a vec. */
typedef real narrow_real __attribute__((vector_size(LANES * sizeof(real)), aligned(4)));

/* A loop over the rows or vectors of a register tile. */
#define UNROLLED _Pragma("GCC unroll 8") for
