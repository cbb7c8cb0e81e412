/* The outer step of the accelerated proximal point method. closs/_solvers/linear_ascent.py gives the method. */
#pragma once
#include "runtime/team.h"

/* Arrays of `size` coefficients, a multiple of PAD, in any one layout: B, the proximal centre Y, and the last B. */
typedef struct {
    void *current, *centre, *previous;
    index_t size;
} Iterates;

/* Squared norms and an inner product, from before the step. */
typedef struct {
    double current;     /* |B|^2 */
    double from_centre; /* |B - Y|^2 */
    double alignment;   /* <B - Y, B - last B>, which is negative once the momentum points uphill */
} MomentumTotals;

/* With N = B + momentum (B - last B): the last B becomes B, B gains pull (N - Y), and Y becomes N. */
typedef MomentumTotals Extrapolate(Team *, Iterates, double momentum, double pull);
PER_LEVEL(Extrapolate, extrapolate_f64);
PER_LEVEL(Extrapolate, extrapolate_f32);
