/* What a loss provides. A loss knows no data: it sees the violations of a tile of rows,
 *
 *     z_j = u + g_j - g_c  (a relative loss)   or   z_j = u + g_j,   for each wrong class j,   and z_c = 0,
 *
 * and its derivatives in them are the multipliers omega_j, which are also the variables of the dual. Entry c of the
 * multipliers belongs to the loss. */
#pragma once
#include "runtime/team.h"

enum { MAX_TILE_ROWS = 256 }; /* few enough that tiles share out well, and that a loss may keep a column on its stack */

/* Some rows, laid out for vectors: entry (class j, row i) of each array is at [j * stride + i]. */
typedef struct {
    int classes;
    index_t rows; /* padded to whole vectors, and at most MAX_TILE_ROWS */
    index_t stride;
    const int32_t *labels;
} Tile;

/* T times a row's Hessian in its scores, from its curvature weights s. */
typedef enum {
    ALL_PAIRS,       /* sum over j < k of s_j s_k (e_j - e_k)(e_j - e_k)', with s summing to 1 */
    OWN_CLASS_PAIRS, /* sum over j of s_j (e_j - e_c)(e_j - e_c)' */
    SINGLE_CLASSES   /* sum over j of s_j e_j e_j'; the loss is not relative, and scores must sum to zero */
} Curvature;

typedef struct {
    const char *name;
    Curvature curvature;

    /* Each row's loss, at T >= 0. */
    void (*value)(const Tile *, const double *z, double T, double *values);

    /* Overwrites z with the multipliers (at T = 0, their limit). Fills the curvature weights, and `values` if given. */
    void (*derive)(const Tile *, double *z, double T, double *weights, double *values);

    /* Overwrites multipliers with the z / T that yields them, once each row's are at least its floor from their
     * bounds. */
    void (*invert)(const Tile *, double *omega, const double *floors);

    /* Moves a point into the dual's domain. */
    void (*project)(const Tile *, double *omega);

    /* Each row's entropy, from the multipliers of its wrong classes. */
    void (*entropy)(const Tile *, const double *omega, double *values);

    /* From flows[c, j], the multipliers of class j summed over the rows of class c: the share of each to keep so that
     * the free intercept's constraint holds. Returns 0, or -1 if out of memory. */
    int (*balance)(int classes, const double *flows, double *keep);

    /* Maximises one row's dual over `count` of its wrong classes, the other multipliers being 0.
     * `q_ii` is C w |x|^2, the dual's curvature for the row.
     * Arrays are writable up to round_up(count + 1, CLASS_PAD), and `work` to three times that. */
    void (*dual_step)(int count, double *z, double *omega, double q_ii, double T, double *work);

    /* Overwrites scores with the log-probabilities for which they minimise the expected loss, at T > 0.
     * It runs on this thread of the team. It stops the team if memory runs out, and may return early once stopped. */
    void (*log_probabilities)(const Tile *, double *scores, double T, double margin, Team *, int thread);
} Loss;

INLINE int is_relative(const Loss *loss) { return loss->curvature != SINGLE_CLASSES; }

/* Where the pair of classes j < k lies in a list of all pairs. */
INLINE index_t pair_index(index_t m, index_t j, index_t k) { return j * (2 * m - j - 3) / 2 + k - 1; }

int balance_flows(int classes, const double *flows, double *keep);
int balance_columns(int classes, const double *flows, double *keep);

PER_LEVEL(const Loss *const[], losses); /* ends in null */
