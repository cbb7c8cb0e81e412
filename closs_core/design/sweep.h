/* One threaded pass over the rows of a design, a tile at a time. Every sum over rows is a visitor of this loop. */
#pragma once
#include "design/design.h"
#include "runtime/team.h"

typedef struct {
    Team *team;
    Design design;
    const DesignOps *ops; /* null for rows whose scores come from elsewhere */
    index_t tile_rows;    /* a multiple of design.chunk_rows */
    index_t parts;        /* runs of tiles, each with its own sums */
    index_t pieces;       /* runs of tiles within a part, each with its own totals */
} Data;

typedef struct Log Log;

/* What a visitor gets: its rows, and space of its own. */
typedef struct {
    const Data *data;
    int thread;
    index_t part, first, count;
    index_t padded, stride; /* of the tiles below */
    double *tiles[3];       /* classes x stride */
    double *columns[2];     /* a number for each row */
    index_t *rows;
    void *chunk, *scratch;
    const void *coefficients; /* in the design's inner form */
    void *sums;               /* the part's, in that form */
    Log *log;                 /* if set, additions to the sums are written here, and made later */
    double *totals;           /* the piece's */
    Prefetch prefetch;        /* for `multiply` and `accumulate` */
} Work;

typedef struct {
    void (*visit)(Work *, void *context);
    void *context;
    const double *coefficients; /* optional */
    double *sums;               /* optional; of the shape of the coefficients */
    double *totals;             /* optional */
    index_t total_count;
} Pass;

#define sweep LEVEL(sweep)
void sweep(const Data *, Pass);

/* For a visitor that keeps something for each part: one thread then visits all of a part's tiles, in order. */
INLINE void sweep_by_parts(const Data *data, Pass pass) {
    Data whole = *data;
    whole.pieces = 1;
    sweep(&whole, pass);
}

INLINE index_t part_start(const Data *data, index_t part) {
    const index_t n = data->design.matrix.rows;
    return MIN(n, ceil_div(n, data->tile_rows) * part / data->parts * data->tile_rows);
}

/* Has the next so many `products` on a chunk fetch the chunk that starts at row `first`, if it is one run of memory. */
#define plan_prefetch LEVEL(plan_prefetch)
void plan_prefetch(Work *, index_t first, int products);

/* out = the scores of the tile's rows under the pass's coefficients */
#define tile_scores LEVEL(tile_scores)
void tile_scores(Work *, Entries, double *out);

/* Adds to the part's sums; a tile may add as many rows as it has. `loaded` is the chunk that holds the rows, or for
 * chosen classes, the scratch in which `row.scores` left the row. */
#define add_to_sums LEVEL(add_to_sums)
void add_to_sums(Work *, const Addition *, void *loaded);

/* Adds the tile's rows, times `factors`, to the part's sums. Rows whose `activity`, if given, is 0 may be skipped, and
 * `factors` overwritten. */
#define tile_accumulate LEVEL(tile_accumulate)
void tile_accumulate(Work *, Entries, double *factors, const double *activity);

/* An array with an entry for each class and row, in any layout; steps are in elements. */
typedef struct {
    double *at;
    index_t class_step, row_step;
} Table;

INLINE void read_tile(const Work *w, Table table, double *tile) {
    for (index_t j = 0; j < w->data->design.classes; j++, tile += w->stride) {
        const double *from = table.at + j * table.class_step + w->first * table.row_step;
        if (table.row_step == 1)
            memcpy(tile, from, w->count * sizeof(double));
        else
            for (index_t i = 0; i < w->count; i++) tile[i] = from[i * table.row_step];
        for (index_t i = w->count; i < w->padded; i++) tile[i] = 0;
    }
}

INLINE void write_tile(const Work *w, const double *tile, Table table) {
    for (index_t j = 0; j < w->data->design.classes; j++, tile += w->stride) {
        double *to = table.at + j * table.class_step + w->first * table.row_step;
        if (table.row_step == 1)
            memcpy(to, tile, w->count * sizeof(double));
        else
            for (index_t i = 0; i < w->count; i++) to[i * table.row_step] = tile[i];
    }
}

PER_LEVEL(void(const Data *, Entries, const double *coefficients, Table out), design_product);
PER_LEVEL(void(const Data *, Entries, Table factors, double *sums), design_transposed_product);
