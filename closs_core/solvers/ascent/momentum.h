/* The outer step of the accelerated proximal point method. closs/_solvers/ascent/linear.py gives the method. */
#pragma once
#include "runtime/team.h"

/* Arrays of `size` coefficients, a multiple of PAD, in any one layout: B, the proximal centre Y, and the last B. */
typedef struct {
    void *current, *centre, *previous;
    index_t size;
} Iterates;

/* From before the step. */
typedef struct {
    double current;     /* |B|^2 */
    double from_centre; /* |B - Y|^2 */
} MomentumTotals;

/* With D = B - last B: the last B becomes B, Y becomes B + momentum D, and B gains along D + away (B - old Y). */
typedef MomentumTotals Extrapolate(Team *, Iterates, double momentum, double along, double away);
PER_LEVEL(Extrapolate, extrapolate_f64);
PER_LEVEL(Extrapolate, extrapolate_f32);
