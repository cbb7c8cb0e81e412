/* Sums of trees' values. */
#include "trees/trees.h"

enum { TASK_ROWS = 128 }; /* go through every tree together, so that both they and the tree stay in cache */

typedef struct {
    const Matrix *x;
    const TreeNode *nodes;
    const index_t *roots;
    index_t trees, classes;
    double *totals;
} Prediction;

static double sparse_entry(const Matrix *x, index_t row, index_t column) {
    const index_t end = row_end(x, row);
    index_t low = row_start(x, row), high = end;
    while (low < high) {
        const index_t middle = (low + high) / 2;
        if (matrix_index(x, x->indices, middle) < column)
            low = middle + 1;
        else
            high = middle;
    }
    return low < end && matrix_index(x, x->indices, low) == column ? matrix_value(x, low) : 0;
}

INLINE double tree_value(const TreeNode *root, const Matrix *x, index_t row) {
    const TreeNode *node = root;
    while (node->left_child != NO_CHILD) {
        const double entry = x->indptr ? sparse_entry(x, row, node->feature) : dense_value(x, row, node->feature);
        node = root + (entry <= node->threshold ? node->left_child : node->right_child);
    }
    return node->value;
}

static void predict_tile(void *context, index_t tile, int thread) {
    (void)thread;
    const Prediction *job = context;
    const Matrix x = *job->x;
    const index_t first = tile * TASK_ROWS, end = MIN(first + TASK_ROWS, x.rows);
    for (index_t t = 0; t < job->trees; t++) {
        double *totals = job->totals + t % job->classes;
        for (index_t i = first; i < end; i++) totals[i * job->classes] += tree_value(job->nodes + job->roots[t], &x, i);
    }
}

void add_tree_values(Team *team, const Matrix *x, const TreeNode *nodes, const index_t *roots, index_t trees,
                     index_t classes, double *totals) {
    Prediction job = {x, nodes, roots, trees, classes, totals};
    team_run(team, ceil_div(x->rows, TASK_ROWS), predict_tile, &job);
}
