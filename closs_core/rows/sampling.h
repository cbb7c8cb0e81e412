/* Sampling of curvature. No fixed cut on a term's size is safe, since small terms add up. So a small term is kept with
 * a chance in proportion to its size and reweighted, which leaves the Hessian unbiased. */
#pragma once
#include "losses/tile.h"
#include "rows/rows.h"

/* Systematic sampling: points lie one unit apart along the running sum of the chances. `gap` is the way to the next. */
INLINE double first_gap(const Work *w, const Sampling *sampling) {
    uint64_t state = sampling->seed + 0x632BE59BD9B4E019u * (uint64_t)w->first;
    return uniform(&state);
}

/* Passes over a group of terms, and returns true, if no point falls in it. */
INLINE int skip(double *gap, double chance) { return chance > *gap ? 0 : (*gap -= chance, 1); }

/* The factor to reweight a term by, or 0 to drop it. */
INLINE double draw(double *gap, double chance) {
    if (chance >= 1) return 1;
    if (skip(gap, chance)) return 0;
    *gap += 1 - chance;
    return 1 / chance;
}

/* Fills `diagonal` with the Hessians' diagonals, and `chances` with the sum of
 * the chances of each row's terms. */
INLINE void weigh_rows(const Work *w, const Rows *rows, const Sampling *sampling, double *diagonal, double *chances) {
    const Tile tile = tile_of(w, rows);
    curvature_diagonal(rows->loss, &tile, held(w, rows->curvature, w->first), diagonal);
    EACH_VECTOR(&tile) {
        vec sum = {0};
        EACH_CLASS(&tile) sum += sampling->importance[j] * AT(diagonal + at);
        AT(chances + i) = sum * AT(rows->weights + w->first + i) * load_floats(rows->leverage + w->first + i);
    }
}
