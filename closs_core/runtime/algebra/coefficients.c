#include "runtime/algebra/coefficients.h"

enum { STRIP = 128 }; /* columns taken together, so that their sums stay in L1 */

/* Centres `count` columns. Entry (j, k) is at j * class_step + k * column_step. */
INLINE void centre_strip(double *x, const double *shares, index_t classes, index_t count, index_t class_step,
                         index_t column_step) {
    double sums[STRIP], totals[STRIP];
    for (index_t k = 0; k < count; k++) sums[k] = totals[k] = 0;
    for (index_t j = 0; j < classes; j++)
        for (index_t k = 0, at = j * class_step; k < count; k++, at += column_step)
            sums[k] += x[at], totals[k] += shares ? shares[at] : 1;
    for (index_t k = 0; k < count; k++) sums[k] /= totals[k];
    for (index_t j = 0; j < classes; j++)
        for (index_t k = 0, at = j * class_step; k < count; k++, at += column_step)
            x[at] -= sums[k] * (shares ? shares[at] : 1);
}

void LEVEL(centre_columns)(Coefficients x, const double *shares) {
    for (index_t first = 0; first < x.columns; first += STRIP) {
        const index_t count = MIN(STRIP, x.columns - first), at = x.column_major ? first * x.classes : first;
        if (x.column_major)
            centre_strip(x.at + at, shares ? shares + at : NULL, x.classes, count, 1, x.classes);
        else
            centre_strip(x.at + at, shares ? shares + at : NULL, x.classes, count, x.columns, 1);
    }
}

void LEVEL(add_scaled_columns)(Coefficients x, const double *scales, double *out) {
    if (x.column_major)
        for (index_t k = 0; k < x.columns; k++)
            for (index_t at = k * x.classes; at < (k + 1) * x.classes; at++) out[at] += scales[k] * x.at[at];
    else
        for (index_t j = 0; j < x.classes; j++)
            for (index_t k = 0; k < x.columns; k++) out[j * x.columns + k] += scales[k] * x.at[j * x.columns + k];
}

void LEVEL(multiply_entries)(Coefficients x, const double *factors, double *out) {
    for (index_t at = 0; at < x.classes * x.columns; at++) out[at] = factors[at] * x.at[at];
}
