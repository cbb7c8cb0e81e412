/* Epochs of mini-batch dual coordinate ascent on a linear problem (Takac, Bijral, Richtarik and Srebro 2013).
 *
 * The coefficients are B = B_0 + sum_i a_i x_i', where the dual coefficients a_i = -C w_i r_i, `amounts` in the code,
 * follow from row i's multipliers (r_i is the gradient in the scores that they stand for). A step sets one row's
 * multipliers to their best values, the others held. The rows of a batch step at once, from the same scores, so a batch
 * is two rounds of tasks:
 *
 *     by slices of columns: apply the last batch's changes to B, and compute this batch's partial scores;
 *     by groups of rows:    step.
 *
 * With threads to spare, several share each slice, and the first round becomes two.
 *
 * Steps that are taken together can overshoot. The update measures by how much, and the size of the batches follows. */
#pragma once
#include "design/slices/slices.h"
#include "losses/loss.h"
#include "runtime/team.h"

enum { UNLISTED = -1 }; /* as the length of a row's list of active classes: too many to be worth listing */
enum { MAX_SLICES = 8 };

typedef struct {
    double C, T, margin;
    double intercept_step;  /* the intercepts move by this times the change in the sum of the amounts */
    double negligible;      /* a smaller multiplier is set to 0 */
    double least_violation; /* a class without a multiplier is active if its violation is larger */
    double relaxation;      /* steps are lengthened by this factor */

    /* Shrinking (Hsieh, Chang, Lin, Keerthi and Sundararajan 2008). After one epoch over all rows and classes come
     * epochs over the active classes of the rows that gained over `least_share` of the mean in the epoch before. They
     * end once the gain has fallen by the factor `reduction`, or before their work exceeds `effort` full epochs. */
    double least_share, reduction, effort;
} EpochSettings;

typedef struct {
    double rows;    /* for the next batch */
    double ceiling; /* half of a size at which the dual objective fell */
} BatchSize;

typedef struct {
    Team *team;
    const Loss *loss;
    const Design *design;
    const SliceOps *ops;
    const int32_t *labels;
    const double *weights;
    const double *norms; /* |x|^2 */
    double *multipliers; /* rows x classes; a row's entry for its own class is ignored */
    double *gains;       /* by row: about what its last step added to the dual objective */
    double *intercepts;  /* padded */
    double batches;      /* so far */
    Slice slices[MAX_SLICES];
    index_t slice_count;

    /* The active set. A row's list is a ClassList that ends in its own class, and covers all its multipliers. */
    index_t *active, active_count;
    int32_t *lists; /* rows x list_stride */
    index_t list_stride;

    BatchSize sizes[2]; /* for epochs over the active set, and for full ones */
    index_t most_rows, most_entries;
    uint64_t seed;
} Epochs;

typedef struct {
    /* Lists the classes that have multipliers. */
    void (*list_classes)(Epochs *);
    /* A full epoch and those over the active set. Returns their work, in full epochs. */
    double (*run)(Epochs *, EpochSettings);
    /* out[i * classes + j] = the score of class j on rows[i], without the intercept, under the slices' coefficients
     * moved by `offset` bytes. */
    void (*scores)(const Epochs *, ptrdiff_t offset, const index_t *rows, index_t count, double *out);
} EpochOps;

PER_LEVEL(const EpochOps, epoch_ops_f64);
PER_LEVEL(const EpochOps, epoch_ops_f32);
