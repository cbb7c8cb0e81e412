/* The level that every processor has: 16-byte vectors, which the compiler turns into SSE2 or NEON.
 * Every level's header defines the names that this one does. */
#pragma once
#define VECTOR_BYTES 16
#include "runtime/simd/types.h"

/* Register tiles. A sum of outer products holds TILE_ROWS x 3 vectors, and one of inner products INNER_TILE_ROWS x 4.
 * With their operands, these fill the registers. */
enum { TILE_ROWS = 4, INNER_TILE_ROWS = 3 };

/* Makes the compiler load a vector once, and not again for each product that uses it. */
#define HOLD_IN_REGISTER(v) (void)(v)

/* Until the mode that it returns is restored, this thread may take subnormal numbers as 0, if they would be slow. */
INLINE unsigned flush_subnormals(void) { return 0; }
INLINE void restore_mode(unsigned mode) { (void)mode; }

INLINE vec load_floats(const float *p) { return (vec){p[0], p[1]}; }
INLINE vec load_ints(const int32_t *p) { return (vec){p[0], p[1]}; }

INLINE vreal load_counts(const uint16_t *p) {
    typedef uint16_t counts __attribute__((vector_size(REAL_LANES * sizeof(uint16_t)), aligned(2)));
    typedef int32_t words __attribute__((vector_size(REAL_LANES * sizeof(int32_t))));
    return __builtin_convertvector(__builtin_convertvector(*(const counts *)p, words), vreal);
}

/* `a` in the lanes where the mask is set, and `b` in the others. */
INLINE vec choose(mask m, vec a, vec b) { return (vec)((m & (mask)a) | (~m & (mask)b)); }
/* Both give `b` where either is not a number. */
INLINE vec vmax(vec a, vec b) { return choose(a > b, a, b); }
INLINE vec vmin(vec a, vec b) { return choose(a < b, a, b); }
INLINE int any(mask m) { return (m[0] | m[1]) != 0; }
INLINE double sum_lanes(vec a) { return a[0] + a[1]; }
INLINE double max_lanes(vec a) { return MAX(a[0], a[1]); }

INLINE real sum_reals(vreal a) {
    real sum = 0;
    UNROLLED(int l = 0; l < REAL_LANES; l += 2) sum += a[l] + a[l + 1];
    return sum;
}

/* out[v] = the sum of the lanes of sums[v], for four vectors */
INLINE void sum_four(const vreal sums[4], real *out) { UNROLLED(int v = 0; v < 4; v++) out[v] = sum_reals(sums[v]); }

/* to = from', for a block of 4 x 4 */
INLINE void transpose_four(const real *restrict from, index_t from_step, real *restrict to, index_t to_step) {
    UNROLLED(int c = 0; c < 4; c++) UNROLLED(int r = 0; r < 4; r++) to[c * to_step + r] = from[r * from_step + c];
}
