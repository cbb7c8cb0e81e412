cdef extern from "trees/trees.h" nogil:
    enum: NO_CHILD

    ctypedef struct TreeNode:
        index_t left_child, right_child, feature
        double threshold, value, impurity
        index_t n_node_samples
        double weighted_n_node_samples
    ctypedef struct SortedColumns:
        index_t rows, columns
        const index_t *features
        const index_t *starts
        const int32_t *entry_rows
        const double *entry_values
    index_t grow_tree(
        Team *, const SortedColumns *, const double *, const double *, const index_t *, index_t, TreeNode *, double *
    )
    void add_tree_values(Team *, const Matrix *, const TreeNode *, const index_t *, index_t, index_t, double *)
