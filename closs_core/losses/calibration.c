#include "losses/calibration.h"

#include "runtime/elementary.h"

enum { VECTORS = 4, TILE = VECTORS * LANES }; /* rows at a time */

/* The last tile is padded with zeros. */
INLINE void load_tile(double *tile, const double *values, index_t count) {
    if (count == TILE) EACH(VECTORS) AT(tile + v * LANES) = AT(values + v * LANES);
    else for (int i = 0; i < TILE; i++) tile[i] = i < count ? values[i] : 0;
}

INLINE void store_tile(double *values, const vec *tile, index_t count) {
    if (count == TILE) EACH(VECTORS) AT(values + v * LANES) = tile[v];
    else memcpy(values, tile, count * sizeof(double));
}

int LEVEL(calibration_sums)(CalibrationSums *sums) {
    const index_t m = sums->classes, n = sums->rows;
    double *scores = calloc(m * 2 * (TILE + LANES), sizeof(double));
    if (!scores) return 1;
    double *exponentials = scores + m * TILE, *totals = exponentials + m * TILE, *products = totals + m * LANES;
    vec log_sums = {0}, squares = {0};
    for (index_t first = 0; first < n; first += TILE) {
        const index_t count = MIN(TILE, n - first);
        double roots[TILE];
        vec largest[VECTORS], sum[VECTORS], factor[VECTORS], mean[VECTORS], values[VECTORS];
        load_tile(roots, sums->roots + first, count);
        EACH(VECTORS) largest[v] = splat(-INFINITY), sum[v] = mean[v] = splat(0);
        for (index_t j = 0; j < m; j++) {
            load_tile(scores + j * TILE, sums->scores + j * n + first, count);
            EACH(VECTORS) {
                vec logit = sums->scale * AT(scores + j * TILE + v * LANES) + sums->offsets[j];
                AT(exponentials + j * TILE + v * LANES) = logit;
                largest[v] = vmax(largest[v], logit);
            }
        }
        for (index_t j = 0; j < m; j++) {
            EACH(VECTORS) values[v] = AT(exponentials + j * TILE + v * LANES) - largest[v];
            exp_together(values, VECTORS);
            EACH(VECTORS) AT(exponentials + j * TILE + v * LANES) = values[v], sum[v] += values[v];
        }
        EACH(VECTORS) {
            vec root = AT(roots + v * LANES);
            factor[v] = root / sum[v];
            log_sums += root * root * (largest[v] + vlog(sum[v]));
        }
        for (index_t j = 0; j < m; j++) {
            EACH(VECTORS) {
                vec root = AT(roots + v * LANES), score = AT(scores + j * TILE + v * LANES);
                score = only(score > -INFINITY, score);
                values[v] = factor[v] * AT(exponentials + j * TILE + v * LANES);
                vec product = values[v] * score;
                mean[v] += product;
                squares += root * product * score;
                AT(totals + j * LANES) += root * values[v];
                AT(products + j * LANES) += root * product;
            }
            store_tile(sums->table + (j + 1) * n + first, values, count);
        }
        store_tile(sums->table + first, mean, count);
    }
    for (index_t j = 0; j < m; j++) {
        sums->totals[j] = sum_lanes(AT(totals + j * LANES));
        sums->products[j] = sum_lanes(AT(products + j * LANES));
    }
    sums->log_sums = sum_lanes(log_sums), sums->squares = sum_lanes(squares);
    free(scores);
    return 0;
}
