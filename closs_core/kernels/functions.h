/* The kernel functions, from inner products or distances. */
#pragma once
#include "kernels/values.h"
#include "runtime/elementary.h"

#define EACH_STORED(x, row) for (index_t e = row_start(x, row), end = row_end(x, row); e < end; e++)

/* A loop over the vectors that are held in registers together. */
#define EACH_HELD(count) _Pragma("GCC unroll 12") for (int v = 0; v < (count); v++)

/* Minimax coefficients of (2^r - 1) / r for |r| <= 1/2, highest first. The relative error of 2^r is 9e-8 in float32,
 * and 2e-16 in float64. Below MIN_EXPONENT a value is 0; in float32 that keeps its products clear of subnormals. */
#ifdef CLOSS_SINGLE
typedef uint32_t real_bits __attribute__((vector_size(VECTOR_BYTES)));
enum { FRACTION_BITS = 23, MIN_EXPONENT = -72 };
static const real EXP2_SERIES[] = {1.326475001e-3f, 9.671520652e-3f, 5.550733763e-2f, 0.2402224196f, 0.6931469775f};
#else
typedef bits real_bits;
enum { FRACTION_BITS = 52, MIN_EXPONENT = -1021 };
static const real EXP2_SERIES[] = {7.038177891332519e-09,  1.0208323524263622e-07, 1.3215653609044763e-06,
                                   1.5252659425385001e-05, 1.5403529994212597e-04, 1.3333558225803596e-03,
                                   9.618129107983164e-03,  5.55041086644818e-02,   0.240226506959091,
                                   0.6931471805599492};
#endif

INLINE vreal real_abs(vreal x) { return (vreal)((real_bits)x & ~(real_bits)(-(vreal){0})); }

/* 2^t on `count` vectors, which advance in step to hide the latency of Horner's rule. */
INLINE void exp2_vectors(const int count, const int in_range, real *x, real own, const real *others) {
    const real rounder = (real)(3ull << (FRACTION_BITS - 1)); /* adding it leaves the nearest integer in the low bits */
    vreal r[6], series[6];
    EACH_HELD(count) {
        vreal t = REAL_AT(x + v * REAL_LANES);
        if (in_range) t -= own + REAL_AT(others + v * REAL_LANES);
        const vreal rounded = t + rounder;
        r[v] = t - (rounded - rounder), series[v] = EXP2_SERIES[0] * r[v] + EXP2_SERIES[1];
        if (in_range) REAL_AT(x + v * REAL_LANES) = (vreal)((real_bits)rounded << FRACTION_BITS);
    }
    __asm__("" ::: "memory"); /* x is read again below; keeping it in registers would push the series out */
    _Pragma("GCC unroll 10") for (size_t term = 2; term < sizeof(EXP2_SERIES) / sizeof(real); term++) {
        EACH_HELD(count) series[v] = series[v] * r[v] + EXP2_SERIES[term];
    }
    EACH_HELD(count) {
        const vreal t = REAL_AT(x + v * REAL_LANES);
        const real_bits power = in_range ? (real_bits)t : (real_bits)(t + rounder) << FRACTION_BITS;
        const real_bits value = (real_bits)(series[v] * r[v] + 1) + power;
        REAL_AT(x + v * REAL_LANES) = (vreal)(in_range ? value : value & ~(real_bits)(t < (real)MIN_EXPONENT));
    }
}

/* x[k] = 2^(x[k] - own - others[k]), where no exponent is below MIN_EXPONENT. `count` is a multiple of REAL_LANES. */
INLINE void exp2_of_products(real *x, index_t count, real own, const real *others) {
    index_t k = 0;
    for (; k + 6 * REAL_LANES <= count; k += 6 * REAL_LANES) exp2_vectors(6, 1, x + k, own, others + k);
    for (; k < count; k += REAL_LANES) exp2_vectors(1, 1, x + k, own, others + k);
}

/* x[k] = 2^x[k], for any exponents up to about 0. */
INLINE void exp2_reals(real *x, index_t count) {
    index_t k = 0;
    for (; k + 6 * REAL_LANES <= count; k += 6 * REAL_LANES) exp2_vectors(6, 0, x + k, 0, NULL);
    for (; k < count; k += REAL_LANES) exp2_vectors(1, 0, x + k, 0, NULL);
}

/* x[k] = (gamma x[k] + coef0)^degree, by repeated squaring. `count` is a multiple of REAL_LANES. */
INLINE void apply_polynomial(const Kernel *kernel, real *x, index_t count) {
    const real gamma = (real)kernel->gamma, coef0 = (real)kernel->coef0;
    for (index_t k = 0; k < count; k += REAL_LANES) {
        vreal base = gamma * REAL_AT(x + k) + coef0, power = (vreal){0} + 1;
        for (int degree = kernel->degree; degree > 0; degree /= 2, base *= base)
            if (degree % 2) power *= base;
        REAL_AT(x + k) = power;
    }
}

/* What one column adds to a distance: squared for the RBF kernel, absolute for the Laplacian. */
INLINE double distance_term(const Kernel *kernel, double difference) {
    return kernel->kind == LAPLACIAN ? fabs(difference) : difference * difference;
}

/* log2 K(a[i], b[k]) for a kernel that decays, from the rows' differences, so without cancellation. */
INLINE double direct_exponent(const Kernel *kernel, const Matrix *a, index_t i, const Matrix *b, index_t k) {
    double sum = 0;
    if (a->indptr) {
        index_t at = row_start(b, k);
        const index_t stop = row_end(b, k);
        EACH_STORED(a, i) {
            const index_t column = matrix_index(a, a->indices, e);
            while (at < stop && matrix_index(b, b->indices, at) < column)
                sum += distance_term(kernel, matrix_value(b, at++));
            const int shared = at < stop && matrix_index(b, b->indices, at) == column;
            sum += distance_term(kernel, matrix_value(a, e) - (shared ? matrix_value(b, at++) : 0));
        }
        while (at < stop) sum += distance_term(kernel, matrix_value(b, at++));
    } else {
        for (index_t f = 0; f < a->columns; f++)
            sum += distance_term(kernel, dense_value(a, i, f) - dense_value(b, k, f));
    }
    return -(kernel->gamma * sum) * LOG2_E;
}
