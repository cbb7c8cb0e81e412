/* Losses that sum softplus_T(z_j) over the wrong classes. Each multiplier lies in [0, 1] on its own, with binary
 * entropy, and the entry of the row's own class is 0. */
#pragma once
#include "losses/tile.h"

/* A product of this many factors in [1, 2] cannot overflow. */
enum { FACTORS_PER_LOG = 512 };

/* With `omega` and `weights`, also the derivatives. `omega` may be z. */
INLINE void softplus_sums(const Tile *tile, const double *z, double T, double *omega, double *weights, double *values) {
    const double coldness = coldness_of(T);
    /* One logarithm serves many classes: `excess` is the product of the (1 + e), less 1. */
    double sums[MAX_TILE_ROWS], excess[MAX_TILE_ROWS], terms[MAX_TILE_ROWS];
    EACH_VECTOR(tile) AT(sums + i) = AT(excess + i) = splat(0);
    for (index_t j = 0, at = 0; j < tile->classes; j++, at += tile->stride) {
        EACH_VECTOR(tile) AT(terms + i) = -vabs(AT(z + at + i)) * coldness;
        if (T > 0 || omega) exp_array(terms, tile->rows);
        EACH_VECTOR(tile) {
            mask own = OWN(load_ints(tile->labels + i));
            vec v = unless(own, AT(z + at + i)), e = unless(own, AT(terms + i));
            AT(sums + i) += vmax(v, splat(0));
            if (values && T > 0) AT(excess + i) = AT(excess + i) * (1.0 + e) + e;
            if (omega) {
                vec larger = 1.0 / (1.0 + e), smaller = e * larger;
                AT(omega + at + i) = choose(v > 0.0, larger, smaller), AT(weights + at + i) = smaller * larger;
            }
        }
        if (values && (j == tile->classes - 1 || j % FACTORS_PER_LOG == FACTORS_PER_LOG - 1))
            EACH_VECTOR(tile) AT(values + i) = AT(sums + i) += T * vlog1p(AT(excess + i)), AT(excess + i) = splat(0);
    }
}

static void value(const Tile *tile, const double *z, double T, double *values) {
    softplus_sums(tile, z, T, NULL, NULL, values);
}

static void derive(const Tile *tile, double *z, double T, double *weights, double *values) {
    softplus_sums(tile, z, T, z, weights, values);
}

static void invert(const Tile *tile, double *omega, const double *floors) {
    EACH_VECTOR(tile) {
        const vec floor = AT(floors + i), below_one = vmax(floor, splat(1e-15));
        EACH_CLASS(tile) AT(omega + at) = vlog(vmax(AT(omega + at), floor) / vmax(1.0 - AT(omega + at), below_one));
    }
}

static void project(const Tile *tile, double *omega) {
    EACH_VECTOR(tile) {
        vec labels = load_ints(tile->labels + i);
        EACH_CLASS(tile) AT(omega + at) = unless(OWN(labels), vclip(AT(omega + at), 0, 1));
    }
}

static void entropy(const Tile *tile, const double *omega, double *values) {
    EACH_VECTOR(tile) {
        vec labels = load_ints(tile->labels + i), sum = {0};
        EACH_CLASS(tile) {
            vec p = unless(OWN(labels), AT(omega + at));
            p = vmax(vmin(p, 1.0 - p), splat(0));
            sum -= p * vlog(p) + (1.0 - p) * vlog1p(-p);
        }
        AT(values + i) = sum;
    }
}

/* The omega with q_ii omega + T logit(omega) = target. `slope` gets its derivative in the target. */
INLINE vec solve_multiplier(vec target, double q_ii, double T, vec *slope) {
    if (T <= 1e-12 * q_ii) {
        *slope = only((target > 0.0) & (target < q_ii), splat(1 / q_ii));
        return vclip(target / q_ii, 0, 1);
    }
    /* By symmetry take omega <= 1/2. The left side is convex in the logit there, so Newton from above is monotone. */
    mask upper = target > q_ii / 2;
    target = choose(upper, q_ii - target, target);
    vec logit = vmin(vmin(target / T, vlog(2.0 * vmax(target, splat(0)) / q_ii + 80 * T / q_ii)), splat(0)),
        omega = {0};
    for (int iteration = 0; iteration < 100; iteration++) {
        vec e = vexp(logit), share = e / (1.0 + e), spread = share * (1.0 - share), rate = 1.0 / (q_ii * spread + T);
        vec move = (target - q_ii * share - T * logit) * rate;
        logit = vmin(logit + move, splat(0)), omega = share + spread * move, *slope = spread * rate;
        if (!any((vabs(move) > 1e-4) & (logit > -700.0))) break;
    }
    omega = vclip(omega, 0, 1);
    return choose(upper, 1.0 - omega, omega);
}

/* Turns violations into the targets of solve_multiplier, and returns the padded count. */
INLINE int set_targets(int count, double *z, const double *omega, double q_ii) {
    const int size = round_up(count, LANES);
    for (int j = 0; j < size; j += LANES)
        AT(z + j) = choose(lane_numbers(j) < (double)count, AT(z + j) + q_ii * AT(omega + j), splat(-1e150));
    return size;
}

/* log(1 / (1 + exp(-x))) */
INLINE vec log_sigmoid(vec x) { return vmin(x, splat(0)) - vlog1p(vexp(-vabs(x))); }
