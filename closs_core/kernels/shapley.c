#include "kernels/shapley.h"
#include "kernels/functions.h"

/* Each group's factor k_j(row, s), for LANES vectors s from `first` on. */
static void group_factors(const Kernel *kernel, const Shapley *s, const double *row, index_t first, double *factors) {
    for (index_t j = 0; j < s->groups; j++) {
        vec distance = splat(0);
        for (index_t k = s->starts[j]; k < s->starts[j + 1]; k++) {
            const vec difference = AT(s->vectors + k * s->count + first) - row[k];
            distance += kernel->kind == RBF ? difference * difference : vabs(difference);
        }
        AT(factors + j * LANES) = -(kernel->gamma * distance) * LOG2_E;
    }
    exp2_reals(factors, s->groups * LANES);
}

/* Adds the terms of SHAPLEY_NODES nodes to each group's sum. The product over the other groups is that of the earlier
 * ones times that of the later ones, since a factor may be 0 and so cannot be divided out. */
INLINE void add_nodes(const Shapley *s, index_t node, const double *a, const double *c, double *earlier, double *sums) {
    const index_t groups = s->groups;
    vec t[SHAPLEY_NODES], product[SHAPLEY_NODES];
    EACH_HELD(SHAPLEY_NODES) t[v] = splat(s->nodes[node + v]), product[v] = splat(s->weights[node + v]);
    for (index_t j = 0; j < groups; j++) {
        const vec base = AT(c + j * LANES), change = AT(a + j * LANES) - base;
        EACH_HELD(SHAPLEY_NODES) {
            AT(earlier + (j * SHAPLEY_NODES + v) * LANES) = product[v];
            product[v] *= base + t[v] * change;
        }
    }
    EACH_HELD(SHAPLEY_NODES) product[v] = splat(1);
    for (index_t j = groups - 1; j >= 0; j--) {
        const vec base = AT(c + j * LANES), change = AT(a + j * LANES) - base;
        vec integral = splat(0);
        EACH_HELD(SHAPLEY_NODES) {
            integral += AT(earlier + (j * SHAPLEY_NODES + v) * LANES) * product[v];
            product[v] *= base + t[v] * change;
        }
        AT(sums + j * LANES) += change * integral;
    }
}

void LEVEL(add_shapley_values)(const Kernel *kernel, const Shapley *s) {
    const index_t columns = s->starts[s->groups], width = s->groups * LANES;
    double *a = s->scratch, *sums = a + s->rows * width, *c = sums + s->rows * width, *earlier = c + width;
    for (index_t first = 0; first < s->count; first += LANES) {
        for (index_t i = 0; i < s->rows; i++) group_factors(kernel, s, s->x + i * columns, first, a + i * width);
        memset(sums, 0, s->rows * width * sizeof(double));
        for (index_t b = 0; b < s->background_rows; b++) {
            group_factors(kernel, s, s->background + b * columns, first, c);
            for (index_t i = 0; i < s->rows; i++)
                for (index_t node = 0; node < s->node_count; node += SHAPLEY_NODES)
                    add_nodes(s, node, a + i * width, c, earlier, sums + i * width);
        }
        for (index_t pair = 0; pair < s->rows * s->groups; pair++) /* of a row and a group */
            for (index_t k = 0; k < s->outputs; k++)
                s->values[pair * s->outputs + k] +=
                    sum_lanes(AT(sums + pair * LANES) * AT(s->coefficients + k * s->count + first));
    }
}
