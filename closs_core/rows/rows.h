/* A design and a loss together: the per-row state of a fit, and the sums over rows that the solvers ask for. */
#pragma once
#include "design/sweep.h"
#include "losses/tile.h"

/* Arrays run to the padded number of rows, which have weight 0. Those by class are whole tiles, one after
 * another. */
typedef struct {
    const Loss *loss;
    double margin;
    const int32_t *labels;
    const double *weights;
    const float *leverage; /* |x|^2 with each column in its own units: how much a row can matter */
    double
        ordinary_leverage; /* traces count no row as more, so that outliers do not crowd the others out of a sample */

    double *violations; /* at the current coefficients */
    double *slopes;     /* their change along the search direction; before that, the curvature of the sampled rows */
    double *offsets;    /* the method of multipliers' shift of the violations */
    double *curvature;  /* weights, averaged over steps */

    /* The sample that Hessian products run over. Within each part, rows with many active classes are listed from its
     * start and rows with few from its end. */
    float *reweighting; /* 1 / the chance that a row had of being sampled, or 0 if it was not */
    index_t *sampled;
    int32_t *sampled_labels; /* or, for a row with few active classes, their number */
    index_t *many, *few;     /* counts, by part */
    char *packed;            /* the first chunks of each part's sample, kept between products */
    index_t packed_chunks;
} Rows;

typedef struct {
    double step_size;   /* how far to move along the last direction first */
    double temperature; /* T + tau */
    double tau;
    int update_multipliers; /* move the offsets to the multipliers... */
    double old_temperature; /* ...that hold at this temperature, or if it is 0 to those given */
    double old_tau;
    double floor;        /* for Loss.invert; 1 clears the offsets */
    double heavy_weight; /* a heavier row's floor is lower, in proportion */
    double extra_margin; /* added to the margin */
    double memory;       /* share of the old curvature to keep */
    double damping;      /* times a row's leverage: how far its curvature moves towards an even one */
    double negligible;   /* rows whose multipliers sum to less are left out */
} Evaluation;

/* The totals of an evaluation, summed with the rows' weights unless named otherwise. A row's mass is the sum of its
 * multipliers. Each class's share of the Hessian's trace follows. */
enum { MASS, SQUARED_MASS, UNWEIGHTED_MASS, NEAR_MARGIN, OMEGA_DOT_Z, SMOOTHED_LOSS, TRACES };

/* How to sample curvature: a term is kept with chance min(1, weight * leverage * importance of its classes). */
typedef struct {
    const double *importance;
    double scale; /* multiplies the Hessian */
    uint64_t seed;
} Sampling;

/* A pass that needs none of the per-row state above. It draws row i, of weight w, with the chance
 *
 *     w sum_j (h_j + floors[j] + gradient_share |r_j|) sum_k metric[j, k] x_k^2,
 *
 * where r is the gradient of its loss at `temperature`, and h the diagonal of T times its Hessian at `smoothing`. */
typedef struct {
    double temperature, smoothing, gradient_share;
    const double *floors, *metric;
    uint64_t seed;
    Table multipliers; /* for the result */
    float *factors;    /* for the result: 1 / the row's chance, or 0 if it is not drawn */
} Survey;

typedef enum { VALUE, GRADIENT, HESSIAN, HESSIAN_DIAGONAL /* times T */, PROBABILITIES, LOG_PROBABILITIES } Formula;

INLINE Tile tile_of(const Work *w, const Rows *rows) {
    return (Tile){w->data->design.classes, w->padded, w->stride, rows->labels + w->first};
}

/* A row's entry for class 0 in an array by class; its other entries follow at the tile's stride. */
INLINE double *held(const Work *w, double *array, index_t row) {
    return array + row / w->stride * w->stride * w->data->design.classes + row % w->stride;
}

/* The multipliers and curvature weights at the current point, and the smoothed losses if `values` is given. */
INLINE void derive_at(const Work *w, const Rows *rows, double T, double tau, double *omega, double *s, double *values) {
    const Tile tile = tile_of(w, rows);
    const double *violations = held(w, rows->violations, w->first), *offsets = held(w, rows->offsets, w->first);
    if (tau > 0)
        EACH_ENTRY(&tile) AT(omega + at) = AT(violations + at) + AT(offsets + at);
    else
        EACH_ENTRY(&tile) AT(omega + at) = AT(violations + at);
    rows->loss->derive(&tile, omega, T, s, values);
}

PER_LEVEL(double(const Data *, const Rows *, const double *coefficients, double T), rows_measure);
/* `buffer` takes the design's model_bytes. */
PER_LEVEL(double(const Data *, const Rows *, const double *coefficients, const double *squared, void *buffer, double T),
          rows_rounding);
/* Returns the loss. `buffer` takes the design's model_bytes, and a tile must be one chunk. */
PER_LEVEL(double(const Data *, const Rows *, Survey, const double *coefficients, double *gradient, void *buffer),
          rows_survey);
PER_LEVEL(void(const Data *, const Rows *, Evaluation, Table given, double *gradient, double *totals), rows_evaluate);
PER_LEVEL(void(const Data *, const Rows *, const double *direction, double step_size, double T, double tau,
               double *totals),
          rows_line);
PER_LEVEL(index_t(const Data *, const Rows *, Sampling, int pairs, int single, void *out), rows_hessian_blocks);
PER_LEVEL(void(const Data *, Rows *, double *out), rows_hessian_diagonal);
PER_LEVEL(double(const Data *, const Rows *, Sampling), rows_select);
PER_LEVEL(void(const Data *, const Rows *, int packed, const double *vector, double *out), rows_hessian_product);
PER_LEVEL(void(const Data *, const Rows *, Table multipliers, const Evaluation *last, double *flows), rows_flows);
PER_LEVEL(double(const Data *, const Rows *, Table multipliers, const double *keep, double T, double *gradient),
          rows_dual_terms);
PER_LEVEL(void(const Data *, const Rows *, Table scores, const double *intercept, Table multipliers, double T,
               double *gaps, double *totals),
          rows_gaps);
PER_LEVEL(void(const Data *, const Rows *, Formula, Table scores, double T, double *out), rows_formula);
