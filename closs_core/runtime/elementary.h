/* Vector exp and log, good to a few units in the last place. Both split off a power of two, with ln 2 in two parts
 * (Cody and Waite 1980), and sum a short series for the rest. */
#pragma once
#include "runtime/vector.h"

#define LN2_HIGH 0x1.62e42fee00000p-1 /* ends in zero bits, so its product with an exponent is exact */
#define LN2_LOW 0x1.a39ef35793c76p-33
#define LOG2_E 0x1.71547652b82fep0

/* Below these, exp is taken as 0. The first is where float64 turns subnormal. The second is far above that point for
 * float32, so that products of the results stay normal too: subnormal operands are slow. */
#define EXP_CUT -708.0
#define SINGLE_EXP_CUT -50.0f

#define EACH(count) UNROLLED(int v = 0; v < (count); v++)

/* exp(x) for x <= 709, in place, on up to four vectors. Results that would be subnormal are 0. The vectors advance in
 * step because one alone is a chain of dependent operations, which leaves the processor mostly waiting. */
INLINE void exp_together(vec *x, const int count) {
    static const double taylor[] = {1.0 / 39916800, 1.0 / 3628800, 1.0 / 362880, 1.0 / 40320, 1.0 / 5040, 1.0 / 720,
                                    1.0 / 120,      1.0 / 24,      1.0 / 6,      1.0 / 2,     1,          1};
    const double rounder = 0x1.8p52; /* adding it leaves the nearest integer in the low bits */
    vec power[4], r[4], series[4];
    EACH(count) power[v] = x[v] * LOG2_E + rounder;
    EACH(count) r[v] = (x[v] - (power[v] - rounder) * LN2_HIGH) - (power[v] - rounder) * LN2_LOW; /* |r| <= ln(2) / 2 */
    EACH(count) power[v] = unless(x[v] < EXP_CUT, (vec)(((bits)power[v] + 1023) << 52));
    EACH(count) r[v] = unless(x[v] < EXP_CUT, r[v]), series[v] = splat(1.0 / 479001600);
    _Pragma("GCC unroll 12") for (int term = 0; term < 12; term++) EACH(count) series[v] =
        series[v] * r[v] + taylor[term];
    EACH(count) x[v] = series[v] * power[v];
}

INLINE vec vexp(vec x) { return exp_together(&x, 1), x; }

/* x[i] = exp(x[i]); `count` is a multiple of LANES. */
INLINE void exp_array(double *x, index_t count) {
    index_t i = 0;
    for (vec four[4]; i + 4 * LANES <= count; i += 4 * LANES) {
        EACH(4) four[v] = AT(x + i + v * LANES);
        exp_together(four, 4);
        EACH(4) AT(x + i + v * LANES) = four[v];
    }
    for (; i < count; i += LANES) AT(x + i) = vexp(AT(x + i));
}

/* log(x) for normal x > 0. It is finite at 0, so that x log(x) is 0 there. */
INLINE vec vlog(vec x) {
    /* x = 2^k f with sqrt(1/2) <= f < sqrt(2); log f = 2 atanh(s) with s = (f - 1) / (f + 1) */
    const uint64_t one = 0x3FF0000000000000u, root_half = 0x3FE6A09E667F3BCDu, fraction = 0x000FFFFFFFFFFFFFu;
    bits moved = (bits)x + (one - root_half);
    vec k = (vec)((moved >> 52) | (bits)splat(0x1p52)) - (0x1p52 + 1023);
    vec f = (vec)((moved & fraction) + root_half);
    vec s = (f - 1.0) / (f + 1.0), s2 = s * s, s4 = s2 * s2;
    vec even = s4 * (2.0 / 19) + 2.0 / 15, odd = s4 * (2.0 / 21) + 2.0 / 17;
    even = even * s4 + 2.0 / 11, odd = odd * s4 + 2.0 / 13;
    even = even * s4 + 2.0 / 7, odd = odd * s4 + 2.0 / 9;
    even = even * s4 + 2.0 / 3, odd = odd * s4 + 2.0 / 5;
    return k * LN2_HIGH + (2.0 * s + (s * s2 * (odd * s2 + even) + k * LN2_LOW));
}

/* log(1 + x) for x > -1, with the digits that 1 + x rounds away put back. */
INLINE vec vlog1p(vec x) {
    vec sum = 1.0 + x;
    return vlog(sum) + (x - (sum - 1.0)) / sum;
}

/* log(exp(a) + exp(b)) for finite a and b */
INLINE vec vlogaddexp(vec a, vec b) { return vmax(a, b) + vlog1p(vexp(-vabs(a - b))); }
