/* The Euclidean norm of a feature's coefficients (Yuan and Lin 2006). It is least when they sum to zero, so holding
 * them there changes no optimum. */
#include "penalties/norm.h"

static double inner(int count, const double *a, const double *b) {
    double sum = 0;
    for (int j = 0; j < count; j++) sum += a[j] * b[j];
    return sum;
}

static double value(int count, const double *b) { return sqrt(inner(count, b, b)); }

static double change(int count, const double *from, const double *to) {
    double squares = 0;
    for (int j = 0; j < count; j++) squares += (to[j] - from[j]) * (to[j] + from[j]);
    return squares == 0 ? 0 : squares / (value(count, from) + value(count, to));
}

static double dual(int count, const double *v) {
    const double mean = mean_of(count, v);
    double squares = 0;
    for (int j = 0; j < count; j++) squares += (v[j] - mean) * (v[j] - mean);
    return sqrt(squares);
}

static void shrink(int count, double *b, double threshold, double *work) {
    (void)work;
    subtract_mean(count, b);
    const double size = value(count, b);
    for (int j = 0; j < count; j++) b[j] = size > threshold ? b[j] * (1 - threshold / size) : 0;
}

static double derive(int count, const double *b, double *u) {
    const double size = value(count, b), inverse = size > 0 ? 1 / size : 0;
    for (int j = 0; j < count; j++) u[j] = b[j] * inverse;
    return inverse;
}

/* A line seldom passes through 0 itself. The face is taken to end where the part of the point along b does. */
static double reach(int count, const double *b, const double *direction) {
    const double along = inner(count, b, direction);
    return along < 0 ? -inner(count, b, b) / along : INFINITY;
}

static int clip(int count, const double *b, double *to) {
    const double squares = inner(count, b, b);
    if (squares == 0 || inner(count, b, to) > ROUNDING_SHARE * squares) return 0;
    memset(to, 0, count * sizeof(double));
    return 1;
}

const Norm group_lasso = {.name = "group_lasso",
                          .grouped = 1,
                          .centred = 1,
                          .value = value,
                          .change = change,
                          .dual = dual,
                          .shrink = shrink,
                          .derive = derive,
                          .reach = reach,
                          .clip = clip};
