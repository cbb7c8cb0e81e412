/* Maps between scores and violations, and the curvature of a tile: what all losses share. */
#pragma once
#include "losses/loss.h"
#include "runtime/elementary.h"

/* Loops over a tile's vectors of rows (i), then over its classes (j, at offset `at`; `own` marks true classes). */
#define EACH_VECTOR(tile) for (index_t i = 0, end = (tile)->rows; i < end; i += LANES)
#define EACH_CLASS(tile) for (index_t j = 0, at = i, classes = (tile)->classes; j < classes; j++, at += (tile)->stride)
#define EACH_ENTRY(tile)                                                                                               \
    for (index_t j = 0; j < (tile)->classes; j++)                                                                      \
        for (index_t at = j * (tile)->stride, end = at + (tile)->rows; at < end; at += LANES)
#define OWN(labels) ((labels) == splat((double)j))

/* Scores become violations. With margin 0, a change of scores becomes a change of violations. */
INLINE void to_violations(const Loss *loss, const Tile *tile, double *g, double margin) {
    const int relative = is_relative(loss);
    EACH_VECTOR(tile) {
        vec labels = load_ints(tile->labels + i), reference = {0};
        if (relative) EACH_CLASS(tile) reference += only(OWN(labels), AT(g + at));
        EACH_CLASS(tile) AT(g + at) = unless(OWN(labels), (AT(g + at) - reference) + margin);
    }
}

/* The transpose of that map: multipliers become the gradient in the scores, times each row's weight.
 * `masses`, if given, gets each row's sum of wrong-class multipliers. */
INLINE void to_gradient(const Loss *loss, const Tile *tile, double *omega, const double *weights, double *masses) {
    const double relative = is_relative(loss);
    EACH_VECTOR(tile) {
        vec labels = load_ints(tile->labels + i), mass = {0}, weight = weights ? (vec)AT(weights + i) : splat(1);
        EACH_CLASS(tile) mass += unless(OWN(labels), AT(omega + at));
        EACH_CLASS(tile) AT(omega + at) = weight * choose(OWN(labels), -relative * mass, AT(omega + at));
        if (masses) AT(masses + i) = mass;
    }
}

/* Overwrites d, a change of scores or of violations, with its product with the Hessian of weights s. The weights of a
 * row may be scaled by any factor, and the product scales with them. */
INLINE void curvature_product(const Loss *loss, const Tile *tile, const double *s, double *d) {
    if (loss->curvature == ALL_PAIRS) {
        EACH_VECTOR(tile) {
            vec total = splat(1e-300), mean = {0};
            EACH_CLASS(tile) total += AT(s + at), mean += AT(s + at) * AT(d + at);
            mean /= total;
            EACH_CLASS(tile) AT(d + at) = AT(s + at) * (AT(d + at) - mean);
        }
        return;
    }
    to_violations(loss, tile, d, 0);
    EACH_VECTOR(tile) EACH_CLASS(tile) AT(d + at) *= AT(s + at);
    to_gradient(loss, tile, d, NULL, NULL);
}

/* The diagonal of that Hessian. `out` may be s. */
INLINE void curvature_diagonal(const Loss *loss, const Tile *tile, const double *s, double *out) {
    const Curvature kind = loss->curvature;
    EACH_VECTOR(tile) {
        vec labels = load_ints(tile->labels + i), wrong = {0};
        if (kind != SINGLE_CLASSES) EACH_CLASS(tile) wrong += unless(OWN(labels), AT(s + at));
        if (kind == ALL_PAIRS)
            EACH_CLASS(tile) AT(out + at) = AT(s + at) * choose(OWN(labels), wrong, vabs(1.0 - AT(s + at)));
        else
            EACH_CLASS(tile) AT(out + at) = choose(OWN(labels), wrong, AT(s + at));
    }
}

/* 1 / T, kept finite. At T = 0 it sends exp(x / T) to its limit, 0 or 1, for any x <= 0 that is not itself tiny. */
INLINE double coldness_of(double T) { return 1 / MAX(T, 1e-300); }

/* Shifts logarithms so that their exponentials sum to 1 over the classes. */
INLINE void normalise_logs(const Tile *tile, double *logs) {
    EACH_VECTOR(tile) {
        vec top = AT(logs + i), rest = {0}, ties = splat(-1);
        EACH_CLASS(tile) top = vmax(top, AT(logs + at));
        EACH_CLASS(tile) {
            vec below = AT(logs + at) - top;
            rest += only(below < 0.0, vexp(below)), ties += only(below == 0.0, splat(1));
        }
        vec excess = vlog1p(rest + ties);
        EACH_CLASS(tile) AT(logs + at) = (AT(logs + at) - top) - excess;
    }
}
