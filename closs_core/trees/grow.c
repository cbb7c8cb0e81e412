/* Growing a tree. The columns are sorted once for all trees (as in SLIQ: Mehta, Agrawal and Rissanen 1996), so one pass
 * over them finds the best splits of both children of the last split. */
#include "trees/trees.h"

/* Gains that differ by less than this share of their scale count as equal, and the earlier split is kept. It is well
 * above the rounding of the sums, so neither the order of the rows nor repeating a row in place of weighting it changes
 * the tree. */
#define TIE 1e-12
/* The least share of a tree's weight that a leaf may hold. A lighter one would not change the weighted loss, so rows
 * given a negligible weight claim no region, and sums found by subtraction keep ten digits. */
#define MIN_LEAF_SHARE 1e-6
/* Leaves' values are multiples of this, some 1e5 times their rounding error. Their sums are then exact, and classes
 * that tie in exact arithmetic tie in the scores. */
#define VALUE_STEP 0x1p-36
#define ENTRY_WORK 10 /* multiply-adds that take as long as scanning one entry */

enum { LEFT, RIGHT, ELSEWHERE };

typedef struct {
    double weight, response; /* sums of w, and of w z */
} Sums;

typedef struct {
    double gain; /* the fall in the weighted sum of squares; -INFINITY if there is no split */
    double threshold;
    index_t column;
} Split;

/* One of the two newest leaves. */
typedef struct {
    index_t count;
    double weight, response, absolute, square; /* sums of w, w z, w |z| and w z^2 */
} Leaf;

typedef struct {
    const SortedColumns *data;
    const double *responses;
    Sums *rows;
    int32_t *node_of_row; /* -1 for a row of weight 0 */
    uint8_t *side_of_row; /* which of `newest` holds it */
    Leaf newest[2];
    Split *column_splits; /* for each column, and each of `newest` */
    Split *node_splits;   /* for each node that is still a leaf */
    int32_t *members;     /* scratch: for each thread and side, room for the longest column and one more */
    double least_weight;
    index_t longest_column, parts;
    Team *team;
} Grower;

INLINE double tie_margin(const Leaf *leaf) { return TIE * leaf->absolute * (leaf->absolute / leaf->weight); }

INLINE int beats(double gain, double best, double margin) { return gain > best * (1 + TIE) + margin; }

INLINE int is_pure(const Leaf *leaf) {
    return leaf->count < 2 || leaf->square - leaf->response * (leaf->response / leaf->weight) <= TIE * leaf->square;
}

/* A pass along one column, through one leaf's rows. */
typedef struct {
    Sums left;
    double last_value;
    double weight, mean, margin, least_weight;
    Split best;
} Scan;

/* Tries a split just below `value`, then moves the rows that have that value to the left.
 * With weights W_L + W_R = W, the gain is W (S_L - W_L mean)^2 / (W_L W_R), where S_L is the left sum of w z. */
INLINE void advance(Scan *scan, double value, Sums rows) {
    const double left = scan->left.weight, right = scan->weight - left;
    const double excess = scan->left.response - left * scan->mean;
    const double gain = excess * excess * scan->weight / (left * right);
    if (beats(gain, scan->best.gain, scan->margin) && value > scan->last_value &&
        MIN(left, right) >= scan->least_weight) {
        const double middle = scan->last_value / 2 + value / 2;
        scan->best.gain = gain;
        scan->best.threshold = middle < value ? middle : scan->last_value; /* adjacent doubles have no midpoint */
    }
    scan->left.weight += rows.weight, scan->left.response += rows.response;
    scan->last_value = value;
}

/* `members` lists the column's entries that lie in the leaf. Its other rows hold zeros, which move as one. */
static Split best_in_column(const Grower *g, const Leaf *leaf, index_t column, const int32_t *members, index_t count) {
    const int32_t *rows = g->data->entry_rows + g->data->starts[column];
    const double *values = g->data->entry_values + g->data->starts[column];
    Scan scan = {.weight = leaf->weight,
                 .mean = leaf->response / leaf->weight,
                 .margin = tie_margin(leaf),
                 .least_weight = g->least_weight,
                 .best = {-INFINITY, 0, column}};
    index_t k = 0;
    if (count < leaf->count) {
        Sums zeros = {leaf->weight, leaf->response};
        for (index_t e = 0; e < count; e++) {
            const Sums row = g->rows[rows[members[e]]];
            zeros.weight -= row.weight, zeros.response -= row.response;
        }
        for (; k < count && values[members[k]] < 0; k++) advance(&scan, values[members[k]], g->rows[rows[members[k]]]);
        advance(&scan, 0, zeros);
    }
    for (; k < count; k++) advance(&scan, values[members[k]], g->rows[rows[members[k]]]);
    return scan.best;
}

static void scan_columns(void *context, index_t part, int thread) {
    const Grower *g = context;
    const SortedColumns *data = g->data;
    int32_t *left = g->members + 2 * thread * (g->longest_column + 1), *right = left + g->longest_column + 1;
    const int32_t *members[2] = {left, right};
    for (index_t column = data->columns * part / g->parts; column < data->columns * (part + 1) / g->parts; column++) {
        const int32_t *rows = data->entry_rows + data->starts[column];
        const index_t length = data->starts[column + 1] - data->starts[column];
        index_t counts[2] = {0, 0};
        for (index_t e = 0; e < length; e++) { /* without branches, which could not be predicted */
            const uint8_t side = g->side_of_row[rows[e]];
            left[counts[LEFT]] = right[counts[RIGHT]] = (int32_t)e;
            counts[LEFT] += side == LEFT, counts[RIGHT] += side == RIGHT;
        }
        for (int side = LEFT; side <= RIGHT; side++)
            g->column_splits[2 * column + side] =
                counts[side] && !is_pure(&g->newest[side])
                    ? best_in_column(g, &g->newest[side], column, members[side], counts[side])
                    : (Split){-INFINITY, 0, column};
    }
}

/* Records the best split of each of the `count` leaves from node `first`. */
static void find_splits(Grower *g, const index_t *priority, index_t first, int count) {
    team_run(g->team, g->parts, scan_columns, g);
    if (team_stopped(g->team, 0)) return;
    for (int side = 0; side < count; side++) {
        Split *best = &g->node_splits[first + side];
        const double margin = tie_margin(&g->newest[side]);
        for (index_t k = 0; k < g->data->columns; k++) {
            const Split candidate = g->column_splits[2 * priority[k] + side];
            if (beats(candidate.gain, best->gain, margin)) *best = candidate;
        }
    }
}

/* Makes nodes of the `count` leaves from node `first`, whose rows `node_of_row` already gives. */
static void add_leaves(Grower *g, TreeNode *nodes, index_t first, int count) {
    Leaf sums[3] = {{0}};
    for (index_t i = 0; i < g->data->rows; i++) {
        const uint8_t side = g->node_of_row[i] < first ? ELSEWHERE : g->node_of_row[i] - first;
        const Sums row = g->rows[i];
        Leaf *leaf = &sums[side];
        g->side_of_row[i] = side;
        leaf->count++, leaf->weight += row.weight, leaf->response += row.response;
        leaf->absolute += fabs(row.response), leaf->square += row.response * g->responses[i];
    }
    g->newest[LEFT] = sums[LEFT], g->newest[RIGHT] = sums[RIGHT];
    for (int side = 0; side < count; side++) {
        const Leaf leaf = sums[side];
        const double mean = leaf.response / leaf.weight, variance = MAX(leaf.square / leaf.weight - mean * mean, 0);
        const double value = rint(mean / VALUE_STEP) * VALUE_STEP;
        nodes[first + side] =
            (TreeNode){NO_CHILD, NO_CHILD, UNDEFINED, UNDEFINED, value, variance, leaf.count, leaf.weight};
        g->node_splits[first + side].gain = -INFINITY;
    }
}

/* Sends the rows of `parent` to the nodes `left` and `left + 1`. */
static void split_node(Grower *g, TreeNode *nodes, int32_t parent, int32_t left) {
    const SortedColumns *data = g->data;
    const Split split = g->node_splits[parent];
    for (index_t e = data->starts[split.column]; e < data->starts[split.column + 1]; e++) {
        int32_t *node = &g->node_of_row[data->entry_rows[e]];
        *node = *node == parent ? left + (data->entry_values[e] > split.threshold) : *node;
    }
    const int32_t child_of_zeros = left + (0 > split.threshold);
    for (index_t i = 0; i < data->rows; i++)
        g->node_of_row[i] = g->node_of_row[i] == parent ? child_of_zeros : g->node_of_row[i];
    nodes[parent].left_child = left, nodes[parent].right_child = left + 1;
    nodes[parent].feature = data->features[split.column], nodes[parent].threshold = split.threshold;
    g->node_splits[parent].gain = -INFINITY;
}

/* Takes the grower's arrays from the team's workspace. Returns 0 if there is no memory. */
static int allocate(Grower *g, index_t most_nodes) {
    const SortedColumns *data = g->data;
    for (index_t k = 0; k < data->columns; k++)
        g->longest_column = MAX(g->longest_column, data->starts[k + 1] - data->starts[k]);
    const size_t members = 2 * (size_t)g->team->threads * (g->longest_column + 1);
    char *memory = team_memory(g->team, (2 * data->columns + most_nodes) * sizeof(Split) + members * sizeof(int32_t) +
                                            data->rows * (sizeof(Sums) + sizeof(int32_t) + sizeof(uint8_t)));
    if (!memory) return 0;
    g->rows = (Sums *)memory;
    g->column_splits = (Split *)(g->rows + data->rows);
    g->node_splits = g->column_splits + 2 * data->columns;
    g->members = (int32_t *)(g->node_splits + most_nodes);
    g->node_of_row = g->members + members;
    g->side_of_row = (uint8_t *)(g->node_of_row + data->rows);
    return 1;
}

index_t grow_tree(Team *team, const SortedColumns *data, const double *responses, const double *weights,
                  const index_t *priority, index_t max_leaves, TreeNode *nodes, double *fitted) {
    const index_t most_nodes = 2 * max_leaves - 1;
    const double work = ENTRY_WORK * (double)data->starts[data->columns];
    Grower g = {.data = data, .responses = responses, .team = team, .parts = team_parts(work, data->columns)};
    if (!allocate(&g, most_nodes)) return 0;
    for (index_t i = 0; i < data->rows; i++) {
        g.rows[i] = (Sums){weights[i], weights[i] * responses[i]};
        g.node_of_row[i] = weights[i] > 0 ? 0 : -1;
    }
    add_leaves(&g, nodes, 0, 1);
    const double margin = tie_margin(&g.newest[LEFT]);
    g.least_weight = MIN_LEAF_SHARE * g.newest[LEFT].weight;
    index_t count = 1;
    for (int added = 1; count < most_nodes; count += added = 2) {
        find_splits(&g, priority, count - added, added);
        index_t parent = 0;
        for (index_t node = 1; node < count; node++)
            if (beats(g.node_splits[node].gain, g.node_splits[parent].gain, margin)) parent = node;
        if (g.node_splits[parent].gain == -INFINITY) break;
        split_node(&g, nodes, (int32_t)parent, (int32_t)count);
        add_leaves(&g, nodes, count, 2);
        if (team_stopped(team, 0)) break;
    }
    for (index_t i = 0; i < data->rows; i++) fitted[i] = g.node_of_row[i] < 0 ? 0 : nodes[g.node_of_row[i]].value;
    return count;
}
