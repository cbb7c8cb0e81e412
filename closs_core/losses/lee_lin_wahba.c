/* The constrained coherence loss, sum_j softplus_T(u + g_j), and at T = 0 the Lee-Lin-Wahba hinge. */
#include "losses/separable.h"

/* The projected probabilities hold exact zeros. They are mixed with this much of a positive distribution that ranks
 * the classes as the scores do, and whose log-odds are at most LOG_ODDS_RANGE. The mix is well within the accuracy to
 * which the formula inverts a solver's minimiser. */
#define FLOOR 1e-7
#define LOG_ODDS_RANGE 3.0

/* Centring the scores only lowers the dual's curvature, so leaving it out gives a safe step, and separate classes. */
static void dual_step(int count, double *z, double *omega, double q_ii, double T, double *work) {
    (void)work;
    const int size = set_targets(count, z, omega, q_ii);
    vec slope;
    for (int j = 0; j < size; j += LANES) AT(omega + j) = solve_multiplier(AT(z + j), q_ii, T, &slope);
}

/* P_c = 1 - (m - 1) e_c / sum(e) with e = 1 + exp(-(u + g) / T), projected onto the simplex by Michelot's method. */
static void log_probabilities(const Tile *tile, double *g, double T, double margin, Team *team, int thread) {
    (void)thread;
    const double coldness = coldness_of(T), m = tile->classes;
    double *shares = malloc(tile->classes * sizeof(vec));
    if (!shares) {
        team_stop(team, OUT_OF_MEMORY);
        return;
    }
#define SHARE(j) AT(shares + (index_t)(j) * LANES)
    EACH_VECTOR(tile) {
        vec top = AT(g + i), bottom = top, total = {0}, level = {0}, count = splat(m), floors = {0};
        EACH_CLASS(tile) top = vmax(top, AT(g + at)), bottom = vmin(bottom, AT(g + at));
#define LOG_E(score) (-log_sigmoid(vclip(((score) + margin) * coldness, -1e300, 1e300)))
#define FLOOR_WEIGHT(score) vexp(LOG_ODDS_RANGE *((score) - top) / (top - bottom + T))
        vec highest = LOG_E(bottom);
        EACH_CLASS(tile) total += SHARE(j) = vexp(LOG_E(AT(g + at)) - highest), floors += FLOOR_WEIGHT(AT(g + at));
        for (int j = 0; j < m; j++) SHARE(j) = 1.0 - (m - 1) * SHARE(j) / total;
        for (;;) {
            vec sum = {0}, above = {0};
            for (int j = 0; j < m; j++)
                sum += only(SHARE(j) > level, SHARE(j)), above += only(SHARE(j) > level, splat(1));
            mask fewer = (above < count) & (above > 0.0);
            if (!any(fewer)) break;
            level = choose(fewer, (sum - 1.0) / above, level), count = vmin(count, above);
        }
        EACH_CLASS(tile)
        AT(g + at) = vlog(vmax(SHARE(j) - level, splat(0)) + FLOOR * FLOOR_WEIGHT(AT(g + at)) / floors);
    }
    free(shares);
    normalise_logs(tile, g);
}

const Loss LEVEL(lee_lin_wahba) = {"lee_lin_wahba", SINGLE_CLASSES, value,           derive,    invert,
                                   project,         entropy,        balance_columns, dual_step, log_probabilities};
