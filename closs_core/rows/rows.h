/* A design and a loss together: the per-row state of a fit, and the sums over rows that the solvers ask for. */
#pragma once
#include "design/sweep.h"
#include "losses/loss.h"

/* Arrays run to the padded number of rows, which have weight 0. Those by class are classes x step, class-major. */
typedef struct {
    const Loss *loss;
    double margin;
    index_t step;
    const int32_t *labels;
    const double *weights;
    const float *leverage; /* |x|^2 with each column in its own units: how much a row can matter */

    double *violations;  /* at the current weights */
    double *slopes;      /* their change along the search direction; before that, the curvature of the sampled rows */
    double *offsets;     /* the method of multipliers' shift of the violations */
    double *multipliers;
    double *curvature; /* lagged weights */

    /* The sample that Hessian products run over. Within each part, rows with many live classes are listed from its
     * start and rows with few from its end. */
    float *boost; /* 1 / the chance that a row had of being sampled, or 0 if it was not */
    index_t *sampled;
    int32_t *sampled_labels; /* or, for a row with few live classes, their number */
    index_t *many, *few;     /* counts, by part */
    char *packed;            /* the first chunks of each part's sample, kept between products */
    index_t packed_chunks;
} Rows;

typedef struct {
    double distance;    /* how far to move along the last direction first */
    double temperature; /* T + tau */
    double tau;
    int recentre;           /* move the offsets to the multipliers... */
    double old_temperature; /* ...that hold at this temperature, or if it is 0 to those stored */
    double old_tau;
    double floor;      /* for Loss.invert */
    double lag;        /* share of the old curvature to keep */
    double negligible; /* rows whose multipliers sum to less are left out */
} Evaluation;

/* The totals of an evaluation, each summed with the rows' weights. Each class's share of the Hessian's trace follows. */
enum { MASS, SQUARED_MASS, UNDECIDED, PAYOFF, TRACES };

/* How to sample curvature: a term is kept with chance min(1, weight * leverage * importance of its classes). */
typedef struct {
    const double *importance;
    double scale; /* multiplies the Hessian */
    uint64_t seed;
} Sampling;

typedef enum { VALUE, GRADIENT, HESSIAN, HESSIAN_DIAGONAL /* times T */, PROBABILITIES, LOG_PROBABILITIES } Formula;

INLINE Tile tile_of(const Work *w, const Rows *rows) {
    return (Tile){w->data->design.classes, w->padded, w->stride, rows->labels + w->first};
}

/* Loops over a tile in memory order: `at` is the offset in a tile, `held` in a per-row array. */
#define EACH_ENTRY(w, rows)                                                                                            \
    for (index_t j = 0, end = (w)->padded; j < (w)->data->design.classes; j++)                                         \
        for (index_t i = 0, at = j * (w)->stride, held = j * (rows)->step + (w)->first; i < end;                       \
             i += LANES, at += LANES, held += LANES)

/* Where a block of the Hessian lies in the list of blocks: pairs j < k in lexical order. */
INLINE index_t pair_index(index_t m, index_t j, index_t k) { return j * (2 * m - j - 3) / 2 + k - 1; }
