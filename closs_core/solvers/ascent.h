/* Dual block ascent: each row's multipliers in turn are set to their best values, the others held. */
#pragma once
#include "design/design.h"
#include "losses/loss.h"
#include "runtime/team.h"

enum { ALL_LIVE = -1 }; /* as a row's count of live classes: too many to be worth listing */

enum { ASCENT_BUFFERS = 8 };

typedef struct {
    Team *team;
    const Loss *loss;
    const Design *design;
    const RowOps *ops;
    void *weights, *scratch; /* the design's */
    index_t rows;
    const int32_t *labels;
    const double *costs; /* C times the row's weight */
    const double *norms; /* |x|^2, with the constant column */
    double *multipliers; /* rows x classes */
    double *imbalance;   /* by class: the sum of the rows' coefficients, which a free intercept wants at 0 */
    double
        *intercepts; /* optional: the constant column's weights, re-centred on the imbalance before each full epoch */
    index_t intercept_step;
    double margin, T;
    double negligible; /* a smaller multiplier is set to 0 */
    double relaxation; /* at T = 0, steps are lengthened by this factor */
    double focus;      /* a row rests until the next full epoch once it gains less than this share of the mean */
    /* After one epoch over all rows and classes come epochs over the live ones, until the gain has fallen by
     * `reduction` or they have done `effort` times as much work. */
    double reduction, effort;
    uint64_t seed;
    double *buffers; /* ASCENT_BUFFERS of them, each for classes + 1 numbers, padded */

    /* The rows that still move, and each row's wrong classes that have a multiplier. A full epoch rebuilds both. */
    index_t *active, active_count;
    int32_t *live, *live_counts;

    double gain;      /* of the last epoch: the sum of |x|^2 |change of coefficients|^2, in units of the objective */
    index_t visited;  /* rows, in the last epoch */
    double work;      /* classes visited in a run; when it ends, its work in full epochs */
    double next_work; /* classes that an epoch over the active rows would visit */
} Ascent;

PER_LEVEL(double(Ascent *, int thread), ascent_run);
