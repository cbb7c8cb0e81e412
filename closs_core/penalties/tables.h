/* A sparsity penalty on whole tables of classes x features. */
#pragma once
#include "penalties/norm.h"
#include "runtime/team.h"

/* Steps are in elements. All the tables of one call have this layout. */
typedef struct {
    index_t classes, features, class_step, feature_step;
} Layout;

/* Each feature's penalty. */
void penalty_values(Team *, SparsePenalty, Layout, const double *coefficients, double *values);

/* Each feature's dual norm, and the squared distance from its dual ball of radius l1. The convex conjugate of the
 * penalty is the sum of those squares over 2 l2. */
void penalty_duals(Team *, SparsePenalty, Layout, const double *gradient, double *norms, double *squares);

/* How far a proximal gradient step would move each coefficient that is 0, in the units of the gradient, and infinity
 * for the others. Coefficients that can only move together get the same priority. `metric` is by feature. */
void penalty_priorities(Team *, SparsePenalty, Layout, const double *coefficients, const double *gradient,
                        const double *metric, double *priorities);
