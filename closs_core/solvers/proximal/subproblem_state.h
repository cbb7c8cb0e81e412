/* What the subproblem's solver and its preconditioners share. */
#pragma once
#include "runtime/vector.h"
#include "solvers/proximal/subproblem.h"

/* Vectors are padded with at least one zero. */
typedef struct {
    Subproblem *problem;
    const CoefficientSet *set;
    index_t size;
    int estimating; /* the model's Hessian is the matrix, and not the products */
    int stopped;
    double *x, *r; /* the point, and the gradient there of the model's quadratic part */
    double *damping;
    double *diagonal; /* with the damping */
    double *metric;   /* of proximal steps; the same for coefficients that the norm ties together */
    double lipschitz; /* multiplies the metric, in steps on all coefficients at once */
    double decrease;  /* of the model so far */
    double target;    /* for the squared residual */

    /* The face of x: 1 for each free coefficient, the norm's gradient, and by feature the penalty's curvature. */
    double *free, *unit, *curvatures;

    /* The last factors, and their face. The matrix's is of the unknowns e_a - e_partner where a sum of zero ties them,
     * and of e_a elsewhere. Each class's is of its `orders` unknowns, listed from the start of its members. */
    double *factored_face;
    index_t order, *unknowns, *partners, *orders, *factor_starts;

    double *direction, *direction_product, *residual, *search, *preconditioned; /* of conjugate gradients */
    double *saved, *saved_product, *turns; /* a direction before its turns, and theirs; null if it takes none */
    double *trial, *move, *product, *work;                                      /* any function may overwrite these */
} SubproblemState;

/* Prepares for `precondition` on the current face. */
#define factor_face LEVEL(factor_face)
void factor_face(SubproblemState *);

/* out = an estimate of the inverse of the model's Hessian on the face, times `residual` */
#define precondition LEVEL(precondition)
void precondition(SubproblemState *, const double *residual, double *out);

INLINE void copy(const SubproblemState *s, const double *from, double *to) {
    memcpy(to, from, s->size * sizeof(double));
}
INLINE void clear(const SubproblemState *s, double *vector) { memset(vector, 0, s->size * sizeof(double)); }
INLINE const double *matrix_row(const SubproblemState *s, index_t a) {
    return s->problem->matrix + a * matrix_stride(s->size);
}

/* Projects a feature's part of `vector` onto the directions that stay on the face. */
INLINE void project(const SubproblemState *s, Feature f, double *vector) {
    double sum = 0, count = 0;
    if (f.norm->centred) EACH_COEFFICIENT(f, a) sum += s->free[a] * vector[a], count += s->free[a];
    const double mean = count > 0 ? sum / count : 0;
    EACH_COEFFICIENT(f, a) vector[a] = s->free[a] * (vector[a] - mean);
}

/* out += the Hessian of feature k's penalty on the face, times `vector` */
INLINE void add_penalty_product(const SubproblemState *s, Feature f, index_t k, const double *vector, double *out) {
    const double curvature = s->curvatures[k];
    double along = 0;
    if (curvature > 0) EACH_COEFFICIENT(f, a) along += s->unit[a] * vector[a];
    EACH_COEFFICIENT(f, a) out[a] += f.l2 * vector[a] + curvature * (vector[a] - along * s->unit[a]);
}
