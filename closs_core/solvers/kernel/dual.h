/* Dual ascent on the exact kernel problem.
 *
 * Row i, of class c and cost C w_i, has a multiplier omega_ij for each wrong class j. They give the coefficients
 *
 *     beta_ij = -C w_i omega_ij,   and for a relative loss   beta_ic = C w_i sum_j omega_ij,
 *
 * and class j's scores are K beta_j + a_j. A free intercept a asks that each class's coefficients sum to zero. That
 * constraint is met by an augmented Lagrangian, whose multipliers are the intercepts. */
#pragma once
#include "kernels/cache/cache.h"
#include "losses/loss.h"

typedef struct {
    const Loss *loss;
    index_t rows;
    int classes;
    const int32_t *labels;
    const double *weights, *diagonal; /* by row: w_i and K_ii */
    double C, T, margin;
    double *multipliers; /* rows x classes; the entry of a row's own class is not used */
    Table scores;        /* without the intercept */
    double *intercept;
    double *imbalance;       /* each class's sum of coefficients */
    double intercept_weight; /* of the augmented Lagrangian; it acts as a constant added to the kernel would */
    double least_gap;        /* at T > 0, a multiplier stays at 0 while that adds less than this to the gap */
} KernelDual;

/* ---- Choosing a working set (pair_selection.c) */

/* The least_gap at which the multipliers left at 0 add about `budget` to the gap in all. */
PER_LEVEL(double(const KernelDual *, double budget, uint64_t seed), pairs_least_gap);

typedef struct {
    const double *gaps; /* each row's share of the duality gap, over C */
    double lookahead;   /* pairs whose violation is within this of mattering are listed too */
    index_t most_new;   /* rows from outside the support */
    int new_classes;    /* a row may gain this many, or as many as already have a multiplier */
    uint64_t seed;
} Selection;

/* Writes the chosen rows in rising order, and for each a line of `listed`, which marks its classes, its own included.
 * Returns their number, or -1 if out of memory. `waiting` counts the rows that the two limits left out, whole or in
 * part. */
PER_LEVEL(index_t(const KernelDual *, Selection, index_t *chosen, uint8_t *listed, index_t *waiting), pairs_select);

/* ---- Solving it (pair_ascent.c) */

typedef struct {
    int32_t block, place; /* its class, and its row of that class's Gram matrix */
    double score;         /* when the working set was made, without the intercept */
    double multiplier;
    float alignment; /* (x - mu)'mu in feature space, if its block is centred on mu */

    /* At the last extrapolation: the multiplier and the change of the score before it, and how far it moved the former
     */
    double last_multiplier;
    float last_change, extrapolated;
} Pair;

typedef struct {
    index_t row;
    Pair *pairs; /* `count` wrong classes, then the row's own */
    int count;
    double cost, curvature; /* C w, and the q of the loss's dual_step */
    double negligible;      /* a smaller multiplier is set to 0 */
} PairRow;

/* The rows that are paired with one class. Classes with the same rows may share a Gram matrix. */
typedef struct {
    Gram gram;
    int32_t loaded;                        /* the pairs that pairs_load has placed here so far */
    float *changes;                        /* of the rows' scores since the working set was made; padded */
    double centre_norm;                    /* |mu|^2, if it is centred on mu */
    double last_intercept, last_imbalance; /* before the last extrapolation */
} ClassBlock;

typedef struct {
    KernelDual *dual;
    index_t count, pair_count;
    PairRow *rows;
    Pair *pairs;
    ClassBlock *blocks; /* by class */
    uint64_t seed;
    double values_read;         /* from the Gram matrices, so far */
    double steps;               /* of rows, so far */
    double gap;                 /* the rows' share of the duality gap, as each stood when the last epoch reached it */
    index_t strays;             /* rows that the last epoch found with a multiplier beyond the target's slack */
    int epochs, extrapolations; /* the latter since momentum was last restarted */
    double least_gap;           /* since then */
    int idle;                   /* extrapolations since that gap */
    int solved;
} PairSet;

typedef struct {
    double gap;        /* stop at this, */
    double reduction;  /* or at this share of the first epoch's, */
    double most_steps; /* or after this many more steps; another call goes on from there */
    double momentum;   /* the most that may be used */
    int whole;         /* the set holds enough of the problem to decide the intercept, which each epoch then updates */
    double slack;      /* if positive, go on while a pair with a multiplier lies this far outside the margin */
} PairTarget;

/* Makes the set from `chosen` rows and their `listed` classes, or all classes if that is null. Each block's rows are in
 * the order of `chosen`. The caller provides the space, and the blocks with their Gram matrices. */
PER_LEVEL(void(PairSet *, const index_t *chosen, const uint8_t *listed), pairs_load);

/* Centres each block in feature space, which lengthens the steps. Only for a whole set with an intercept. */
PER_LEVEL(void(PairSet *), pairs_centre);

/* Block coordinate ascent over the set. It updates the dual's multipliers, intercept and imbalance, but no scores. */
PER_LEVEL(void(Team *, PairSet *, PairTarget, int thread), pairs_ascend);

/* ---- One pass over many rows, a batch at a time (batch_ascent.c) */

typedef struct {
    KernelRows rows;
    const index_t *chosen;    /* which rows of the problem those are */
    index_t size;             /* each batch is this many consecutive rows, or those that are left */
    double reduction, effort; /* a batch gets `effort` steps for each row, or fewer if its gap falls by `reduction` */
    uint64_t seed;
} Batches;

/* It updates the dual's scores too. */
PER_LEVEL(void(Team *, KernelDual *, Batches), batches_ascend);
