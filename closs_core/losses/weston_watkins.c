/* The pairwise coherence loss, sum_j softplus_T(u + g_j - g_c), and at T = 0 the Weston-Watkins hinge. */
#include "losses/separable.h"

/* The multipliers are tied through the own class's score, which moves by the sum of their changes. That sum is the root
 * of a monotone function, found by Newton's method inside a bracket. */
static void dual_step(int count, double *z, double *omega, double q_ii, double T, double *work) {
    (void)work;
    double before = 0, change = 0;
    for (int j = 0; j < count; j++) before += omega[j];
    const int size = set_targets(count, z, omega, q_ii);
    double low = -before, high = count - before, first = 0;
    for (int iteration = 0; iteration < 100; iteration++) {
        vec sum = {0}, slopes = {0}, slope;
        for (int j = 0; j < size; j += LANES) {
            sum += AT(omega + j) = solve_multiplier(AT(z + j) - q_ii * change, q_ii, T, &slope);
            slopes += slope;
        }
        const double miss = sum_lanes(sum) - before - change;
        if (iteration == 0) first = fabs(miss);
        if (fabs(miss) <= 1e-3 * MIN(first, fabs(change)) + 1e-15 * before) break;
        *(miss > 0 ? &low : &high) = change;
        change += miss / (1 + q_ii * sum_lanes(slopes));
        if (!(change > low && change < high)) change = (low + high) / 2;
    }
}

/* A row takes m^3 / 3 steps. With fewer classes than this, a whole tile is done in a few milliseconds. */
enum { MIN_POLLED_CLASSES = 32 };

/* P is the stationary distribution of the chain that goes from c to j at the rate sigmoid((u + g_j - g_c) / T).
 * Grassmann-Taksar-Heyman elimination needs no subtraction, so it runs in logarithms, where no rate underflows. */
static void log_probabilities(const Tile *tile, double *g, double T, double margin, Team *team, int thread) {
    const index_t m = tile->classes;
    const double coldness = coldness_of(T);
    double *rates = malloc(m * m * LANES * sizeof(double));
    if (!rates) {
        team_stop(team, OUT_OF_MEMORY);
        return;
    }
#define IS_STOPPED (m >= MIN_POLLED_CLASSES && team_stopped(team, thread))
#define RATE(c, j) AT(rates + ((c) * m + (j)) * LANES)
    EACH_VECTOR(tile) {
        for (index_t c = 0; c < m && !IS_STOPPED; c++) EACH_CLASS(tile) {
                vec z = ((AT(g + at) - AT(g + c * tile->stride + i)) + margin) * coldness;
                RATE(c, j) = log_sigmoid(vclip(z, -1e290, 1e290));
            }
        for (index_t k = m - 1; k > 0 && !IS_STOPPED; k--) {
            vec leaving = RATE(k, 0);
            for (index_t j = 1; j < k; j++) leaving = vlogaddexp(leaving, RATE(k, j));
            for (index_t c = 0; c < k; c++) {
                vec through = RATE(c, k) -= leaving;
                for (index_t j = 0; j < k; j++) RATE(c, j) = vlogaddexp(RATE(c, j), through + RATE(k, j));
            }
        }
        if (IS_STOPPED) break;
        AT(g + i) = splat(0);
        for (index_t k = 1; k < m; k++) {
            vec arriving = RATE(0, k);
            for (index_t c = 1; c < k; c++) arriving = vlogaddexp(arriving, AT(g + c * tile->stride + i) + RATE(c, k));
            AT(g + k * tile->stride + i) = arriving;
        }
    }
    free(rates);
    normalise_logs(tile, g);
}

const Loss LEVEL(weston_watkins) = {"weston_watkins", OWN_CLASS_PAIRS, value,         derive,    invert,
                                    project,          entropy,         balance_flows, dual_step, log_probabilities};
