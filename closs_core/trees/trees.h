/* Regression trees for boosting: weighted least squares, with exact splits (CART: Breiman, Friedman, Olshen and Stone
 * 1984), grown best first (Friedman, Hastie and Tibshirani 2000). Values are compared in float64. */
#pragma once
#include "design/matrix.h"
#include "runtime/team.h"

enum { NO_CHILD = -1, UNDEFINED = -2 }; /* a leaf's children, and its feature and threshold, as scikit-learn has them */

/* A row goes to the left if its feature is at most the threshold. Children are numbered within their tree, and come
 * after their parent. */
typedef struct {
    index_t left_child, right_child, feature;
    double threshold;
    double value, impurity; /* the weighted mean and variance of the responses of the node's rows */
    index_t n_node_samples;
    double weighted_n_node_samples;
} TreeNode;

/* The non-zero entries of X, column by column, and by rising value within each. Empty columns are left out. */
typedef struct {
    index_t rows, columns;
    const index_t *features; /* each column's place in X */
    const index_t *starts;   /* columns + 1 offsets into the two arrays below */
    const int32_t *entry_rows;
    const double *entry_values;
} SortedColumns;

/* Fits one tree, and returns its number of nodes; `nodes` has room for 2 * max_leaves - 1. Rows of weight 0 take no
 * part, and their `fitted` values are 0. Among equally good columns, the first in the permutation `priority` wins. */
index_t grow_tree(Team *team, const SortedColumns *data, const double *responses, const double *weights,
                  const index_t *priority, index_t max_leaves, TreeNode *nodes, double *fitted);

/* totals[i * classes + t % classes] += the value of tree t at row i, for t below `trees`. Tree t starts at
 * nodes[roots[t]]. */
void add_tree_values(Team *team, const Matrix *x, const TreeNode *nodes, const index_t *roots, index_t trees,
                     index_t classes, double *totals);
