/* SIMD vectors at the width of the level being compiled: AVX2, or else SSE2 / NEON through the compiler. */
#pragma once
#include "runtime/base.h"

#ifdef __SSE2__
#include <immintrin.h>
#endif

#ifdef __AVX2__
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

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

/* LANES values of a narrower type, to be converted to or from a vec. */
typedef float narrow_float __attribute__((vector_size(LANES * sizeof(float)), aligned(4)));
typedef real narrow_real __attribute__((vector_size(LANES * sizeof(real)), aligned(4)));

/* A loop over the rows or vectors of a register tile. */
#define UNROLLED _Pragma("GCC unroll 4") for

INLINE vec load_floats(const float *p) {
#ifdef __AVX2__
    return _mm256_cvtps_pd(_mm_loadu_ps(p));
#else
    return __builtin_convertvector(*(const narrow_float *)p, vec);
#endif
}

INLINE vec load_ints(const int32_t *p) {
#ifdef __AVX2__
    return _mm256_cvtepi32_pd(_mm_loadu_si128((const __m128i *)p));
#else
    return (vec){p[0], p[1]};
#endif
}

INLINE void store_reals(real *p, vec v) { *(narrow_real *)p = __builtin_convertvector(v, narrow_real); }

/* splat: x in every lane. only, unless: `a` in the lanes where the mask is set, or is not, and 0 in the others. */
INLINE vec splat(double x) { return x - (vec){0}; }
INLINE vec only(mask m, vec a) { return (vec)(m & (mask)a); }
INLINE vec unless(mask m, vec a) { return (vec)(~m & (mask)a); }
INLINE vec vabs(vec a) { return unless((mask)splat(-0.0), a); }

#ifdef __AVX2__
INLINE vec choose(mask m, vec a, vec b) { return _mm256_blendv_pd(b, a, (vec)m); }
INLINE vec vmax(vec a, vec b) { return _mm256_max_pd(a, b); }
INLINE vec vmin(vec a, vec b) { return _mm256_min_pd(a, b); }
INLINE int any(mask m) { return _mm256_movemask_pd((vec)m); }
INLINE double sum_lanes(vec a) { return (a[0] + a[2]) + (a[1] + a[3]); }
#else
INLINE vec choose(mask m, vec a, vec b) { return (vec)((m & (mask)a) | (~m & (mask)b)); }
INLINE vec vmax(vec a, vec b) { return choose(a > b, a, b); }
INLINE vec vmin(vec a, vec b) { return choose(a < b, a, b); }
INLINE int any(mask m) { return (m[0] | m[1]) != 0; }
INLINE double sum_lanes(vec a) { return a[0] + a[1]; }
#endif

INLINE double max_lanes(vec a) {
    double top = a[0];
    for (int l = 1; l < LANES; l++) top = MAX(top, a[l]);
    return top;
}

INLINE double sum_reals(vreal a) {
    double sum = 0;
    for (int l = 0; l < REAL_LANES; l++) sum += a[l];
    return sum;
}

INLINE vec vclip(vec a, double low, double high) { return vmin(vmax(a, splat(low)), splat(high)); }

/* `count` is a multiple of REAL_LANES. */
INLINE real dot(const real *a, const real *b, index_t count) {
    vreal sums[4] = {{0}};
    index_t k = 0;
    for (; k + 4 * REAL_LANES <= count; k += 4 * REAL_LANES)
        for (int v = 0; v < 4; v++) sums[v] += REAL_AT(a + k + v * REAL_LANES) * REAL_AT(b + k + v * REAL_LANES);
    for (; k < count; k += REAL_LANES) sums[0] += REAL_AT(a + k) * REAL_AT(b + k);
    vreal all = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    real sum = 0;
    for (int l = 0; l < REAL_LANES; l += 2) sum += all[l] + all[l + 1];
    return sum;
}

/* y += a x */
INLINE void axpy(real a, const real *x, real *y, index_t count) {
    index_t k = 0;
    for (; k + REAL_LANES <= count; k += REAL_LANES) REAL_AT(y + k) += a * REAL_AT(x + k);
    for (; k < count; k++) y[k] += a * x[k];
}
