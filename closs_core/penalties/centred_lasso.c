/* The sum of absolute values, of coefficients that must sum to zero over the classes. */
#include "penalties/norm.h"

/* Half the range: the largest absolute value, after the constraint's multiplier has made that least. */
static double dual(int count, const double *v) {
    double low = v[0], high = v[0];
    for (int j = 1; j < count; j++) low = MIN(low, v[j]), high = MAX(high, v[j]);
    return (high - low) / 2;
}

/* Restores a sum of zero and keeps the signs, by scaling down whichever sign outweighs the other. */
static void balance_signs(int count, double *b) {
    double positive = 0, negative = 0;
    for (int j = 0; j < count; j++) positive += MAX(b[j], 0), negative -= MIN(b[j], 0);
    const double kept = MIN(positive, negative);
    for (int j = 0; j < count; j++)
        b[j] = b[j] == 0 || kept == 0 ? 0 : b[j] * (kept / (b[j] > 0 ? positive : negative));
}

/* Soft thresholding about the centre at which the results sum to zero. That sum is piecewise linear in the centre. As
 * the centre rises, the sorted coefficients first stop being positive, and then turn negative. */
static void shrink(int count, double *b, double threshold, double *sorted) {
    if (dual(count, b) <= threshold) {
        memset(b, 0, count * sizeof(double));
        return;
    }
    memcpy(sorted, b, count * sizeof(double));
    sort_numbers(count, sorted);
    int negative = 0, first_positive = 0;
    double sum = count * (mean_of(count, b) - threshold), centre;
    for (;;) {
        const double leaves = sorted[first_positive] - threshold, enters = sorted[negative] + threshold;
        centre = sum / (negative + count - first_positive);
        if (centre <= MIN(leaves, enters)) break;
        if (enters < leaves)
            sum += enters, negative++;
        else if (first_positive < count - 1)
            sum -= leaves, first_positive++;
        else
            break;
    }
    for (int j = 0; j < count; j++) b[j] = soft_threshold(b[j] - centre, threshold);
    balance_signs(count, b); /* for the rounding */
}

static int clip(int count, const double *b, double *to) {
    if (!lasso_clip(count, b, to)) return 0;
    balance_signs(count, to);
    return 1;
}

const Norm centred_lasso = {.name = "centred_lasso",
                            .centred = 1,
                            .value = lasso_value,
                            .change = lasso_change,
                            .dual = dual,
                            .shrink = shrink,
                            .derive = lasso_derive,
                            .reach = lasso_reach,
                            .clip = clip};
