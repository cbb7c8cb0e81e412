/* The norm that is 0 everywhere, which lets the intercepts be treated as one more feature. They only sum to zero. */
#include "penalties/norm.h"

static double value(int count, const double *b) { return (void)count, (void)b, 0; }

static double change(int count, const double *from, const double *to) { return (void)count, (void)from, (void)to, 0; }

static void shrink(int count, double *b, double threshold, double *work) {
    (void)threshold, (void)work;
    subtract_mean(count, b);
}

static double derive(int count, const double *b, double *u) {
    (void)b;
    memset(u, 0, count * sizeof(double));
    return 0;
}

static double reach(int count, const double *b, const double *direction) {
    return (void)count, (void)b, (void)direction, INFINITY;
}

static int clip(int count, const double *b, double *to) { return (void)count, (void)b, (void)to, 0; }

/* It has no dual norm: the dual's constraint on the intercepts is met by balancing the multipliers. */
const Norm unpenalised = {.name = "unpenalised",
                          .grouped = 1,
                          .centred = 1,
                          .value = value,
                          .change = change,
                          .shrink = shrink,
                          .derive = derive,
                          .reach = reach,
                          .clip = clip};
