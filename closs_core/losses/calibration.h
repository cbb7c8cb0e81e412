/* The sums over rows that Newton's method needs to fit softmax(scale * scores + offsets) by log loss. */
#pragma once
#include "runtime/base.h"

/* Tables are classes x rows. A score of -inf gives its class probability 0. With weights w = roots^2, probabilities P
 * and scores z, each sum is over the rows. */
typedef struct {
    index_t classes, rows;
    const double *scores, *offsets, *roots;
    double scale;
    double *table;    /* (1 + classes) x rows: each row's mean of z under P, and then P, all times its root */
    double *totals;   /* for each class, the sum of w P */
    double *products; /* for each class, the sum of w P z */
    double log_sums;  /* the sum of w log(sum of exp(scale * z + offset)) */
    double squares;   /* the sum of w P z^2, over the classes too */
} CalibrationSums;

PER_LEVEL(int(CalibrationSums *), calibration_sums); /* nonzero if memory ran out */
