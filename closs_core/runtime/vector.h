/* SIMD vectors at the level being compiled, whose header is in simd/.
 *
 * A file whose vectors run across the classes of a sparse row, or along a short row, defines SHORT_VECTORS before its
 * includes. Its vectors then have at most 32 bytes, since longer ones would hold mostly padding. */
#pragma once
#ifdef CLOSS_LEVEL_HEADER
#include CLOSS_LEVEL_HEADER
#else /* a file that is compiled only once */
#include "runtime/simd/baseline.h"
#endif

INLINE void store_reals(real *p, vec v) { *(narrow_real *)p = __builtin_convertvector(v, narrow_real); }

/* splat: x in every lane. only, unless: `a` in the lanes where the mask is set, or is not, and 0 in the others. */
INLINE vec splat(double x) { return x - (vec){0}; }
INLINE vec only(mask m, vec a) { return (vec)(m & (mask)a); }
INLINE vec unless(mask m, vec a) { return (vec)(~m & (mask)a); }
INLINE vec vabs(vec a) { return unless((mask)splat(-0.0), a); }
/* first, first + 1, and so on. A mask made of these spares a loop that pads an array, whose scalar stores would stall
 * the next vector load. */
INLINE vec lane_numbers(int first) {
    static const double numbers[] = {0, 1, 2, 3, 4, 5, 6, 7};
    return (double)first + AT(numbers);
}

INLINE vec vclip(vec a, double low, double high) { return vmin(vmax(a, splat(low)), splat(high)); }

/* `count` is a multiple of REAL_LANES. */
INLINE real dot(const real *a, const real *b, index_t count) {
    vreal sums[4] = {{0}};
    index_t k = 0;
    for (; k + 4 * REAL_LANES <= count; k += 4 * REAL_LANES)
        for (int v = 0; v < 4; v++) sums[v] += REAL_AT(a + k + v * REAL_LANES) * REAL_AT(b + k + v * REAL_LANES);
    for (; k < count; k += REAL_LANES) sums[0] += REAL_AT(a + k) * REAL_AT(b + k);
    return sum_reals((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

/* y += a x */
INLINE void axpy(real a, const real *x, real *y, index_t count) {
    index_t k = 0;
    for (; k + REAL_LANES <= count; k += REAL_LANES) REAL_AT(y + k) += a * REAL_AT(x + k);
    for (; k < count; k++) y[k] += a * x[k];
}
