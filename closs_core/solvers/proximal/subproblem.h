/* The subproblem of a proximal Newton step (Lee, Sun and Saunders 2014): to minimise a quadratic model of the loss plus
 * the sparsity penalty, over a working set of coefficients. */
#pragma once
#include "penalties/norm.h"
#include "rows/working/working_rows.h"
#include "runtime/team.h"
#include "solvers/newton/cholesky.h"

/* Vectors hold the working set's coefficients, feature by feature. The intercepts, if any, are the last feature. */
typedef struct {
    SparsePenalty penalty;
    index_t size, features;
    const index_t *starts;  /* by feature, and one more */
    const index_t *columns; /* by coefficient: its column of the design */
    const index_t *classes; /* by coefficient */
    int class_count, intercept;
} CoefficientSet;

/* One feature of a working set. */
typedef struct {
    const Norm *norm;
    double l1, l2;
    index_t first;
    int count;
} Feature;

INLINE Feature feature_of(const CoefficientSet *set, index_t k) {
    const index_t first = set->starts[k];
    const int count = (int)(set->starts[k + 1] - first);
    if (set->intercept && k == set->features - 1) return (Feature){&unpenalised, 0, 0, first, count};
    return (Feature){set->penalty.norm, set->penalty.l1, set->penalty.l2, first, count};
}

#define EACH_FEATURE(set, f)                                                                                           \
    for (index_t k = 0, once = 1; k < (set)->features; k++, once = 1)                                                  \
        for (const Feature f = feature_of(set, k); once; once = 0)
#define EACH_COEFFICIENT(f, a) for (index_t a = (f).first; a < (f).first + (f).count; a++)

/* When to stop. The residual is that of the optimality conditions, in the units of the gradient. */
typedef struct {
    double forcing; /* the share of its first squared norm to fall to, in the metric of the diagonal */
    /* If the model falls by less than `certifying`, the residual must also meet one of the next two limits. */
    double certifying, largest, squares;
    double intercept_unit; /* what an intercept's residual counts for in those */
    index_t products;      /* the most to make */
} SubproblemTolerance;

typedef struct {
    Team *team;
    CoefficientSet set;
    SubproblemTolerance tolerance;
    const double *start, *gradient;
    /* The Hessian's diagonal is raised by ridge + sensitivity * |residual at the start| (Doikov 2023). Without
     * curvature, a coefficient then moves by no more than 1 / sensitivity. */
    const double *ridge, *sensitivity;
    double diagonal_share; /* and by this share of itself (Marquardt 1963) */

    /* out = Hessian * vector. Nonzero to stop. */
    int (*multiply)(void *context, const double *vector, double *out);
    void *context;

    /* Exactly one estimate of the Hessian, from the cheapest to the best. */
    const double *diagonal;
    const double *blocks; /* each class's own, laid out by `triangles` */
    Triangles triangles;
    const double *matrix; /* the whole, from `assemble_hessian` */
    double *factors;      /* space for those of the blocks, or of the matrix: order x matrix_stride(order) for each */

    double *solution;
    double penalty_change;
    int certifies;      /* it meets the limits, even with the damping counted as an error */
    double least_pivot; /* as a share of its diagonal entry, over all factorisations */
    index_t products;
    double factor_terms, values_read; /* the multiply-adds of factorisations, and the entries read from matrices */
    int solved;
} Subproblem;

/* The row length of `matrix`. Its rows end in at least one zero, and do not compete for the same cache sets. */
INLINE index_t matrix_stride(index_t order) { return round_up(order + 1, PAD) + PAD / 2; }

PER_LEVEL(void(Subproblem *), solve_subproblem);

/* The working set's part of the Hessian that Gram blocks stand for, with both triangles. */
PER_LEVEL(void(Team *, const CoefficientSet *, const Blocks *, int single, double *matrix), assemble_hessian);
