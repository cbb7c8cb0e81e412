/* What the AVX levels share. */
#pragma once
#include <immintrin.h>

#include "runtime/simd/types.h"

#define HOLD_IN_REGISTER(v) __asm__("" : "+v"(v))

INLINE unsigned flush_subnormals(void) {
    const unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
    return mode;
}
INLINE void restore_mode(unsigned mode) { _mm_setcsr(mode); }

INLINE void transpose_four(const real *from, index_t from_step, real *to, index_t to_step) {
#ifdef CLOSS_SINGLE
    __m128 block[4];
    UNROLLED(int r = 0; r < 4; r++) block[r] = _mm_loadu_ps(from + r * from_step);
    _MM_TRANSPOSE4_PS(block[0], block[1], block[2], block[3]);
    UNROLLED(int r = 0; r < 4; r++) _mm_storeu_ps(to + r * to_step, block[r]);
#else
    UNROLLED(int c = 0; c < 4; c += 2) { /* two columns, from rows 0 and 2, and from rows 1 and 3 */
        const __m256d even = _mm256_loadu2_m128d(from + 2 * from_step + c, from + c);
        const __m256d odd = _mm256_loadu2_m128d(from + 3 * from_step + c, from + from_step + c);
        _mm256_storeu_pd(to + c * to_step, _mm256_unpacklo_pd(even, odd));
        _mm256_storeu_pd(to + (c + 1) * to_step, _mm256_unpackhi_pd(even, odd));
    }
#endif
}
