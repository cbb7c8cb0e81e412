/* The multiclass C-loss, T log sum_j exp(z_j / T), and at T = 0 the Crammer-Singer hinge, max_j z_j.
 * Its multipliers are a distribution over all the classes, the row's own included. */
#include "losses/tile.h"

/* Each row's largest violation, and its sum of exp((z_j - top) / T) less the 1 of one top class, so that a tiny loss
 * keeps its digits. The terms go to `terms`, whose classes lie `step` apart. */
INLINE void sum_terms(const Tile *tile, const double *z, double T, double *tops, double *rests, double *terms,
                      index_t step) {
    const double coldness = coldness_of(T);
    EACH_VECTOR(tile) AT(tops + i) = AT(z + i);
    for (index_t j = 1; j < tile->classes; j++)
        EACH_VECTOR(tile) AT(tops + i) = vmax(AT(tops + i), AT(z + j * tile->stride + i));
    if (!terms) return;
    double ties[MAX_TILE_ROWS];
    EACH_VECTOR(tile) AT(rests + i) = splat(0), AT(ties + i) = splat(-1);
    for (index_t j = 0; j < tile->classes; j++, terms += step, z += tile->stride) {
        EACH_VECTOR(tile) AT(terms + i) = (AT(z + i) - AT(tops + i)) * coldness;
        exp_array(terms, tile->rows);
        EACH_VECTOR(tile) {
            vec term = AT(terms + i), tie = only(term == 1.0, term);
            AT(rests + i) += term - tie, AT(ties + i) += tie;
        }
    }
    EACH_VECTOR(tile) AT(rests + i) += AT(ties + i);
}

static void value(const Tile *tile, const double *z, double T, double *values) {
    double rests[MAX_TILE_ROWS], terms[MAX_TILE_ROWS];
    sum_terms(tile, z, T, values, rests, T > 0 ? terms : NULL, 0);
    if (T > 0) EACH_VECTOR(tile) AT(values + i) += T * vlog1p(AT(rests + i));
}

static void derive(const Tile *tile, double *z, double T, double *weights, double *values) {
    double tops[MAX_TILE_ROWS], rests[MAX_TILE_ROWS];
    sum_terms(tile, z, T, tops, rests, z, tile->stride);
    if (values) EACH_VECTOR(tile) AT(values + i) = AT(tops + i) + T * vlog1p(AT(rests + i));
    EACH_VECTOR(tile) AT(rests + i) = 1.0 / (1.0 + AT(rests + i));
    for (index_t j = 0; j < tile->classes; j++, z += tile->stride, weights += tile->stride)
        EACH_VECTOR(tile) AT(weights + i) = AT(z + i) = AT(z + i) * AT(rests + i);
}

static void invert(const Tile *tile, double *omega, const double *floors) {
    EACH_VECTOR(tile) {
        const vec floor = AT(floors + i), least = vlog(floor);
        EACH_CLASS(tile) AT(omega + at) = any(AT(omega + at) > floor) ? vlog(vmax(AT(omega + at), floor)) : least;
    }
}

static void project(const Tile *tile, double *omega) {
    EACH_VECTOR(tile) {
        vec labels = load_ints(tile->labels + i), wrong = {0};
        EACH_CLASS(tile) wrong += AT(omega + at) = unless(OWN(labels), vmax(AT(omega + at), splat(0)));
        vec share = 1.0 / vmax(wrong, splat(1)), own = vmax(1.0 - wrong, splat(0));
        EACH_CLASS(tile) AT(omega + at) = choose(OWN(labels), own, AT(omega + at) * share);
    }
}

static void entropy(const Tile *tile, const double *omega, double *values) {
    EACH_VECTOR(tile) {
        vec labels = load_ints(tile->labels + i), wrong = {0}, sum = {0};
        EACH_CLASS(tile) {
            vec share = unless(OWN(labels), AT(omega + at));
            if (any(share > 0.0)) wrong += share, sum -= share * vlog(share);
        }
        AT(values + i) = sum - only(wrong < 1.0, (1.0 - wrong) * vlog1p(-wrong));
    }
}

/* The Euclidean projection of `target` onto the distributions, by Michelot's method. */
static void project_row(int size, const double *target, double *omega) {
    vec top = AT(target);
    for (int j = 0; j < size; j += LANES) top = vmax(top, AT(target + j));
    const double highest = max_lanes(top); /* measured from it, the entries that count are small and exact */
    double level = -1;
    for (double before = size + 1;;) {
        vec sum = {0}, count = {0};
        for (int j = 0; j < size; j += LANES) {
            vec entry = AT(target + j) - highest;
            sum += only(entry >= level, entry), count += only(entry >= level, splat(1));
        }
        double above = sum_lanes(count);
        if (!(above < before && above > 0)) break;
        level = (sum_lanes(sum) - 1) / above, before = above;
    }
    for (int j = 0; j < size; j += LANES) AT(omega + j) = vmax(AT(target + j) - highest - level, splat(0));
}

/* Solves log(omega_j) + stiffness * omega_j = target_j - level and sum(omega) = 1, by Newton's method on the
 * logarithms and the level together. It starts from the omega given. */
static void soften_row(int size, int own, const double *target, double stiffness, double *omega, double *logs,
                       double *damping) {
    int heaviest = own;
    for (int j = 0; omega[own] < 0.1 && j < own; j++) heaviest = omega[j] > omega[heaviest] ? j : heaviest;

    double level = target[heaviest] - stiffness * omega[heaviest] - log(omega[heaviest]);
    for (int j = 0; j < size; j += LANES)
        AT(logs + j) = vmin(AT(target + j) - level - stiffness * AT(omega + j), splat(0));
    for (int iteration = 0; iteration < 100; iteration++) {
        vec mass = {0}, pull = {0}, slope = {0}, change = {0};
        for (int j = 0; j < size; j += LANES) AT(omega + j) = AT(logs + j);
        exp_array(omega, size);
        for (int j = 0; j < size; j += LANES) {
            vec share = AT(omega + j);
            vec damp = AT(damping + j) = 1.0 / (1.0 + stiffness * share);
            mass += share, slope += share * damp;
            pull += share * damp * (AT(target + j) - level - AT(logs + j) - stiffness * share);
        }
        level += (sum_lanes(mass + pull) - 1) / sum_lanes(slope);
        for (int j = 0; j < size; j += LANES) {
            vec move = (AT(target + j) - level - AT(logs + j) - stiffness * AT(omega + j)) * AT(damping + j);
            AT(logs + j) = vmin(AT(logs + j) + move, splat(0));
            /* A share that vanishes in one move counts too: cutting it off at 0 below adds to the mass. */
            change = vmax(change, only((AT(logs + j) > -700.0) | (AT(omega + j) * move < -1e-17), vabs(move)));
            AT(omega + j) *= vmax(1.0 + move, splat(0)); /* linearised, so that the mass is exact */
        }
        if (max_lanes(change) < 0.05) return; /* the error left is about the square of the last move */
    }
    vec mass = {0};
    for (int j = 0; j < size; j += LANES) mass += AT(omega + j) = vexp(AT(logs + j));
    for (int j = 0; j < size; j += LANES) AT(omega + j) /= sum_lanes(mass);
}

static void dual_step(int count, double *z, double *omega, double q_ii, double T, double *work) {
    const int size = round_up(count + 1, LANES);
    const int hard = T <= 1e-12 * q_ii; /* entropy is below rounding */
    const double scale = 1 / (hard ? q_ii : T), stiffness = q_ii * scale;
    vec wrong = {0};
    for (int j = 0; j < size; j += LANES) wrong += only(lane_numbers(j) < (double)count, AT(omega + j));
    const vec own = splat(MAX(1 - sum_lanes(wrong), 0));
    for (int j = 0; j < size; j += LANES) { /* the row's own class follows the wrong ones */
        const mask is_wrong = lane_numbers(j) < (double)count, is_own = lane_numbers(j) == (double)count;
        const vec share = AT(omega + j) = choose(is_wrong, AT(omega + j), only(is_own, own));
        AT(z + j) = choose(is_wrong, AT(z + j) * scale, unless(is_own, splat(-1e300))) + stiffness * share;
    }
    if (hard)
        project_row(size, z, omega);
    else
        soften_row(size, count, z, stiffness, omega, work, work + size);
}

/* P_c is proportional to e_c (e_c + exp(u / T) * the sum of the other e_l), with e = exp(g / T). */
static void log_probabilities(const Tile *tile, double *g, double T, double margin, Team *team, int thread) {
    (void)team, (void)thread;
    const double coldness = coldness_of(T), bonus = margin * coldness;
    EACH_VECTOR(tile) {
        vec top = AT(g + i), second = splat(-INFINITY), rest = {0}, leader = {0};
        EACH_CLASS(tile) {
            if (j > 0) second = vmax(second, vmin(top, AT(g + at)));
            leader = choose(AT(g + at) > top, splat((double)j), leader), top = vmax(top, AT(g + at));
        }
        EACH_CLASS(tile) rest += unless(OWN(leader), vexp(vmin(AT(g + at) - second, splat(0)) * coldness));
        /* The log of the sum over all but the leader, which the leader needs without cancellation. */
        vec log_rest = vmax((second - top) * coldness, splat(-1e300)) + vlog(rest), others = vexp(log_rest);
        vec log_leader = vlogaddexp(splat(-bonus), log_rest);
        const double kept = -expm1(-bonus);
        EACH_CLASS(tile) {
            vec below = vmax((AT(g + at) - top) * coldness, splat(-1e300));
            AT(g + at) = choose(OWN(leader), log_leader, below + vlog1p(others - kept * vexp(below)));
        }
    }
    normalise_logs(tile, g);
}

const Loss LEVEL(crammer_singer) = {"crammer_singer", ALL_PAIRS, value,         derive,    invert,
                                    project,          entropy,   balance_flows, dual_step, log_probabilities};
