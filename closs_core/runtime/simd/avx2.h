/* AVX2 with FMA: sixteen registers of 32 bytes. baseline.h describes the names. */
#pragma once
#define VECTOR_BYTES 32
#include "runtime/simd/x86.h"

enum { TILE_ROWS = 4, INNER_TILE_ROWS = 3 };

INLINE vec load_floats(const float *p) { return _mm256_cvtps_pd(_mm_loadu_ps(p)); }
INLINE vec load_ints(const int32_t *p) { return _mm256_cvtepi32_pd(_mm_loadu_si128((const __m128i *)p)); }

INLINE vec choose(mask m, vec a, vec b) { return _mm256_blendv_pd(b, a, (vec)m); }
INLINE vec vmax(vec a, vec b) { return _mm256_max_pd(a, b); }
INLINE vec vmin(vec a, vec b) { return _mm256_min_pd(a, b); }
INLINE int any(mask m) { return _mm256_movemask_pd((vec)m); }
INLINE double sum_lanes(vec a) { return (a[0] + a[2]) + (a[1] + a[3]); }
INLINE double max_lanes(vec a) { return MAX(MAX(a[0], a[2]), MAX(a[1], a[3])); }

#ifdef CLOSS_SINGLE
INLINE vreal load_counts(const uint16_t *p) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)p)));
}

INLINE real sum_reals(vreal a) {
    const __m128 half = _mm256_castps256_ps128(a) + _mm256_extractf128_ps(a, 1);
    return (half[0] + half[2]) + (half[1] + half[3]);
}

INLINE void sum_four(const vreal sums[4], real *out) {
    const __m256 all = _mm256_hadd_ps(_mm256_hadd_ps(sums[0], sums[1]), _mm256_hadd_ps(sums[2], sums[3]));
    _mm_storeu_ps(out, _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1));
}
#else
INLINE real sum_reals(vreal a) { return sum_lanes(a); }

INLINE void sum_four(const vreal sums[4], real *out) {
    const vec low = _mm256_unpacklo_pd(sums[0], sums[1]) + _mm256_unpackhi_pd(sums[0], sums[1]);
    const vec high = _mm256_unpacklo_pd(sums[2], sums[3]) + _mm256_unpackhi_pd(sums[2], sums[3]);
    AT(out) = _mm256_blend_pd(low, high, 12) + _mm256_permute2f128_pd(low, high, 0x21);
}
#endif
