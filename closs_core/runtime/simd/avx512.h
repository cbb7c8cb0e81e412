/* AVX-512: thirty-two registers of 64 bytes. baseline.h describes the names. */
#pragma once
#ifdef SHORT_VECTORS
#include "runtime/simd/avx2.h"
#else
#define VECTOR_BYTES 64
#include "runtime/simd/x86.h"

enum { TILE_ROWS = 8, INNER_TILE_ROWS = 6 };

INLINE vec load_floats(const float *p) { return _mm512_cvtps_pd(_mm256_loadu_ps(p)); }
INLINE vec load_ints(const int32_t *p) { return _mm512_cvtepi32_pd(_mm256_loadu_si256((const __m256i *)p)); }

/* Written without intrinsics, so that the compiler keeps a comparison's result in a mask register. */
INLINE vec choose(mask m, vec a, vec b) { return (vec)((m & (mask)a) | (~m & (mask)b)); }
INLINE vec vmax(vec a, vec b) { return _mm512_max_pd(a, b); }
INLINE vec vmin(vec a, vec b) { return _mm512_min_pd(a, b); }
INLINE int any(mask m) { return _mm512_movepi64_mask((__m512i)m); }
INLINE double sum_lanes(vec a) { return _mm512_reduce_add_pd(a); }
INLINE double max_lanes(vec a) { return _mm512_reduce_max_pd(a); }

#ifdef CLOSS_SINGLE
INLINE vreal load_counts(const uint16_t *p) {
    return _mm512_cvtepi32_ps(_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)p)));
}

INLINE real sum_reals(vreal a) { return _mm512_reduce_add_ps(a); }

INLINE void sum_four(const vreal sums[4], real *out) {
    const vreal low = _mm512_unpacklo_ps(sums[0], sums[1]) + _mm512_unpackhi_ps(sums[0], sums[1]);
    const vreal high = _mm512_unpacklo_ps(sums[2], sums[3]) + _mm512_unpackhi_ps(sums[2], sums[3]);
    const vreal all = _mm512_shuffle_ps(low, high, 0x44) + _mm512_shuffle_ps(low, high, 0xEE);
    const __m256 half = _mm512_castps512_ps256(all) + _mm512_extractf32x8_ps(all, 1);
    _mm_storeu_ps(out, _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1));
}
#else
INLINE real sum_reals(vreal a) { return sum_lanes(a); }

INLINE void sum_four(const vreal sums[4], real *out) {
    const vec low = _mm512_unpacklo_pd(sums[0], sums[1]) + _mm512_unpackhi_pd(sums[0], sums[1]);
    const vec high = _mm512_unpacklo_pd(sums[2], sums[3]) + _mm512_unpackhi_pd(sums[2], sums[3]);
    const __m512i across = _mm512_setr_epi64(2, 3, 8, 9, 6, 7, 12, 13);
    const vec all = _mm512_mask_blend_pd(0xCC, low, high) + _mm512_permutex2var_pd(low, across, high);
    _mm256_storeu_pd(out, _mm512_castpd512_pd256(all) + _mm512_extractf64x4_pd(all, 1));
}
#endif
#endif
