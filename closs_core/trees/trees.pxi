# The regression trees of the booster.

TREE_NODE = np.dtype([
    ("left_child", "i8"), ("right_child", "i8"), ("feature", "i8"), ("threshold", "f8"), ("value", "f8"),
    ("impurity", "f8"), ("n_node_samples", "i8"), ("weighted_n_node_samples", "f8"),
])
MAX_TREE_ROWS = 2**30  # rows and nodes are numbered in 32 bits, and a tree has up to two nodes a row


cdef bint all_within(indices, index_t limit) except -1:
    return len(indices) == 0 or (indices.min() >= 0 and indices.max() < limit)


cdef class SortedColumns:
    """The training rows, in the layout that trees.h describes."""

    cdef c.SortedColumns raw
    cdef tuple arrays

    def __cinit__(self, index_t rows, features, starts, entry_rows, entry_values):
        features, starts = np.ascontiguousarray(features, np.int64), np.ascontiguousarray(starts, np.int64)
        entry_rows = np.ascontiguousarray(entry_rows, np.int32)
        entry_values = np.ascontiguousarray(entry_values, np.float64)
        if not (
            0 < rows <= MAX_TREE_ROWS
            and starts.shape == (features.size + 1,)
            and starts[0] == 0
            and all_within(np.diff(starts), rows + 1)
            and entry_rows.shape == entry_values.shape == (starts[-1],)
            and all_within(entry_rows, rows)
        ):
            raise ValueError("the sorted columns do not agree with their shape")
        self.arrays = features, starts, entry_rows, entry_values
        self.raw = c.SortedColumns(
            rows, features.size, <index_t *>address(features), <index_t *>address(starts),
            <int32_t *>address(entry_rows), <double *>address(entry_values),
        )

    @property
    def columns(self):
        return self.raw.columns

    def grow(
        self, Team team not None, const double[::1] responses not None, const double[::1] weights not None, priority,
        index_t max_leaves,
    ):
        """A tree's nodes, and its value at each row."""
        priority = np.ascontiguousarray(priority, np.int64)
        if not responses.shape[0] == weights.shape[0] == self.raw.rows or max_leaves < 1:
            raise ValueError(f"expected {self.raw.rows} responses and weights, and room for a leaf")
        if priority.shape != (self.raw.columns,) or not all_within(priority, self.raw.columns):
            raise ValueError(f"expected a permutation of {self.raw.columns} columns")
        max_leaves = min(max_leaves, self.raw.rows)
        nodes, fitted = np.empty(2 * max_leaves - 1, TREE_NODE), np.empty(self.raw.rows)
        cdef const index_t *order = <index_t *>address(priority)
        cdef c.TreeNode *room = <c.TreeNode *>address(nodes)
        cdef double *values = <double *>address(fitted)
        cdef index_t count
        with nogil:
            count = c.grow_tree(&team.raw, &self.raw, &responses[0], &weights[0], order, max_leaves, room, values)
        team.check()
        return nodes[:count].copy(), fitted


cdef class Trees:
    """Trees whose nodes lie end to end: a tree for each class in the first round, then the second round's, and so on.

    It keeps a read-only copy of the nodes, checked so that every walk ends at a leaf of its own tree.
    """

    cdef readonly object nodes, node_counts
    cdef readonly index_t features, classes, rounds
    cdef index_t[::1] roots

    def __cinit__(self, nodes, node_counts, index_t features, index_t classes):
        nodes, counts = np.array(nodes, TREE_NODE), np.array(node_counts, np.int64)
        if not (
            nodes.ndim == counts.ndim == 1
            and 0 < classes <= len(counts)
            and len(counts) % classes == 0
            and all_within(counts - 1, len(nodes))
            and counts.sum() == len(nodes)
        ):
            raise ValueError("The trees are corrupt: their sizes do not match their nodes and classes.")
        roots = np.cumsum(counts) - counts
        splits = nodes["left_child"] != c.NO_CHILD
        places, sizes = (np.arange(len(nodes)) - roots.repeat(counts))[splits], counts.repeat(counts)[splits]
        for children in (nodes["left_child"][splits], nodes["right_child"][splits]):
            if ((children <= places) | (children >= sizes)).any():
                raise ValueError("The trees are corrupt: a child index is outside its tree, or before its parent.")
        if not all_within(nodes["feature"][splits], features):
            raise ValueError(f"The trees are corrupt: a feature index is outside the {features} features.")
        nodes.flags.writeable = counts.flags.writeable = False
        self.nodes, self.node_counts, self.roots = nodes, counts, roots
        self.features, self.classes, self.rounds = features, classes, len(counts) // classes

    def add_values(self, Team team not None, Matrix X not None, index_t first, index_t end,
                   double[:, ::1] totals not None):
        """Adds the values of the rounds from `first` to before `end` to `totals`, which is rows x classes."""
        if X.raw.columns != self.features or X.raw.compute != NULL:
            raise ValueError(f"expected stored rows of {self.features} features")
        if totals.shape[0] != X.raw.rows or totals.shape[1] != self.classes:
            raise ValueError(f"expected totals of shape {(X.raw.rows, self.classes)}")
        if not 0 <= first < end <= self.rounds:
            raise ValueError(f"expected rounds within the {self.rounds} that there are")
        cdef const c.TreeNode *nodes = <c.TreeNode *>address(self.nodes)
        with nogil:
            c.add_tree_values(
                &team.raw, &X.raw, nodes, &self.roots[first * self.classes], (end - first) * self.classes,
                self.classes, &totals[0, 0],
            )
        team.check()
