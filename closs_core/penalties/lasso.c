/* The sum of absolute values (Tibshirani 1996), for a loss that sees only differences of scores. */
#include "penalties/norm.h"

double lasso_value(int count, const double *b) {
    double sum = 0;
    for (int j = 0; j < count; j++) sum += fabs(b[j]);
    return sum;
}

double lasso_change(int count, const double *from, const double *to) {
    double sum = 0;
    for (int j = 0; j < count; j++) sum += fabs(to[j]) - fabs(from[j]);
    return sum;
}

static double dual(int count, const double *v) {
    double largest = 0;
    for (int j = 0; j < count; j++) largest = MAX(largest, fabs(v[j]));
    return largest;
}

static void shrink(int count, double *b, double threshold, double *work) {
    (void)work;
    for (int j = 0; j < count; j++) b[j] = soft_threshold(b[j], threshold);
}

double lasso_derive(int count, const double *b, double *u) {
    for (int j = 0; j < count; j++) u[j] = (b[j] > 0) - (b[j] < 0);
    return 0;
}

double lasso_reach(int count, const double *b, const double *direction) {
    double step = INFINITY;
    for (int j = 0; j < count; j++)
        if (b[j] > 0 ? direction[j] < 0 : b[j] < 0 && direction[j] > 0) step = MIN(step, -b[j] / direction[j]);
    return step;
}

int lasso_clip(int count, const double *b, double *to) {
    int clipped = 0;
    for (int j = 0; j < count; j++)
        if (b[j] != 0 && to[j] / b[j] <= ROUNDING_SHARE) to[j] = 0, clipped = 1;
    return clipped;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

void sort_numbers(int count, double *numbers) { qsort(numbers, count, sizeof(double), compare); }

/* The centre lies between the median and the mean (Friedman, Hastie and Tibshirani 2010, section 4.1). With `below`
 * coefficients under it, the penalty's slope is l1 (2 below - count) + l2 count (centre - mean). */
static void translate(int count, double *b, double l1, double l2, double *sorted) {
    memcpy(sorted, b, count * sizeof(double));
    sort_numbers(count, sorted);
    double centre;
    if (l2 == 0) { /* Either middle value is a median. Each makes a zero, and the smaller moves the least. */
        const double low = sorted[(count - 1) / 2], high = sorted[count / 2];
        centre = fabs(low) < fabs(high) ? low : high;
    } else {
        const double mean = mean_of(count, b), rate = l1 / (l2 * count);
        int below = 0;
        while (below < count && mean + rate * (count - 2 * below) > sorted[below]) below++;
        centre = mean + rate * (count - 2 * below);
        if (below > 0) centre = MAX(centre, sorted[below - 1]);
    }
    for (int j = 0; j < count; j++) b[j] -= centre;
}

const Norm lasso = {.name = "lasso",
                    .separable = 1,
                    .value = lasso_value,
                    .change = lasso_change,
                    .dual = dual,
                    .shrink = shrink,
                    .derive = lasso_derive,
                    .reach = lasso_reach,
                    .clip = lasso_clip,
                    .translate = translate};
