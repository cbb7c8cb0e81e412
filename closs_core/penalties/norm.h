/* What a sparsity penalty provides. The penalty is l1 * norm(b) + l2 / 2 * |b|^2, summed over the features, where b is
 * one feature's coefficients. Every function sees `count` of those, for any classes, and takes the others to be 0.
 *
 * A face is a set of coefficients on which the norm is smooth: those with the same zeros, and the same signs. */
#pragma once
#include "runtime/base.h"

typedef struct {
    const char *name;
    int separable; /* the norm is a sum over single coefficients, and nothing ties them */
    int grouped;   /* a feature's coefficients become 0 all at once */
    int centred;   /* they are held to a sum of zero */

    double (*value)(int count, const double *b);

    /* value(to) - value(from), without cancellation. */
    double (*change)(int count, const double *from, const double *to);

    /* The dual norm: the least threshold at which `shrink` sends v to 0. */
    double (*dual)(int count, const double *v);

    /* Overwrites b with the proximal point of threshold * norm. `work` holds `count` numbers. */
    void (*shrink)(int count, double *b, double threshold, double *work);

    /* Fills in the gradient u on b's face. Returns k, where the Hessian there is k (I - u u'). */
    double (*derive)(int count, const double *b, double *u);

    /* The step size at which b + step * direction leaves b's face; infinite if it never does. */
    double (*reach)(int count, const double *b, const double *direction);

    /* Moves `to` back to the edge of b's face, if it lies on or beyond it. Returns whether it did. */
    int (*clip)(int count, const double *b, double *to);

    /* Adds to all the coefficients the number that minimises the penalty. Null if they are centred. */
    void (*translate)(int count, double *b, double l1, double l2, double *work);
} Norm;

typedef struct {
    const Norm *norm;
    double l1, l2;
} SparsePenalty;

extern const Norm lasso, centred_lasso, group_lasso, unpenalised;

/* Shared by the two kinds of lasso. */
double lasso_value(int count, const double *b);
double lasso_change(int count, const double *from, const double *to);
double lasso_derive(int count, const double *b, double *u);
double lasso_reach(int count, const double *b, const double *direction);
int lasso_clip(int count, const double *b, double *to);
void sort_numbers(int count, double *numbers);

/* A coefficient that a step leaves with less than this share of its size has reached 0, but for rounding. */
#define ROUNDING_SHARE 1e-14

INLINE double soft_threshold(double b, double threshold) {
    return b > threshold ? b - threshold : b < -threshold ? b + threshold : 0;
}

INLINE double mean_of(int count, const double *b) {
    double sum = 0;
    for (int j = 0; j < count; j++) sum += b[j];
    return sum / count;
}

INLINE void subtract_mean(int count, double *b) {
    const double mean = mean_of(count, b);
    for (int j = 0; j < count; j++) b[j] -= mean;
}
