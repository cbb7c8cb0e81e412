/* The data as the solvers see it: the caller's matrix less a shift, with a constant column if there is an intercept.
 * A design knows no loss. It works on chunks of chosen rows, and on single rows with chosen classes. */
#pragma once
#include "design/matrix.h"
#include "runtime/prefetch.h"

typedef struct {
    Matrix matrix;
    const double *shift; /* one per column; for CSR, null or zero wherever a column has unstored entries */
    double constant;     /* the value of the intercept's column; 0 for no such column */
    int classes;
    index_t chunk_rows; /* a multiple of PAD */
} Design;

INLINE index_t design_columns(const Design *d) { return d->matrix.columns + (d->constant != 0); }
INLINE index_t design_width(const Design *d) { return round_up(design_columns(d), PAD); }

/* Rows gathered for one Gram update: enough to amortise reading the block, few enough to stay in L2. */
enum { GRAM_ROWS = 128 };

typedef enum { VALUES, SQUARES, PATTERN /* 1 for each stored entry of a CSR matrix */ } Entries;

/* One row at a time, on coefficients in their inner form. `chosen` lists `count` classes, or is null for all of them.
 */
typedef struct {
    void (*scores)(const Design *, void *scratch, const void *coefficients, index_t row, const int32_t *chosen,
                   int count, double *out);
    /* Adds amounts[t] times the row last given to `scores` to the coefficients of each chosen class. */
    void (*update)(const Design *, void *scratch, void *coefficients, index_t row, const int32_t *chosen, int count,
                   const double *amounts);
} RowOps;

/* Rows, times factors, to add to sums: the arguments of `accumulate`, or if `chosen` is set, of one row's `update`. */
typedef struct {
    const index_t *rows;
    index_t count;
    Entries entries;
    const double *factors;
    index_t stride;
    const int32_t *chosen;
    int chosen_count;
} Addition;

typedef struct {
    index_t first, last;
} Columns;

/* Coefficients outside the design are float64, classes x columns: row-major for dense data, column-major for CSR.
 * Inside it they, and sums of their shape, take `model_bytes` in a form of its own. */
typedef struct {
    size_t (*model_bytes)(const Design *);
    size_t (*chunk_bytes)(const Design *);
    size_t (*scratch_bytes)(const Design *);

    /* Returns the inner form, for which `buffer` may be used. */
    const void *(*import_coefficients)(const Design *, const double *coefficients, void *buffer);
    /* These columns of out = the sum of `parts` inner sums that lie `step` bytes apart. The first may be overwritten.
     */
    void (*export_sums)(const Design *, char *sums, index_t parts, size_t step, Columns, double *out);

    void (*load)(const Design *, const index_t *rows, index_t count, Entries, void *chunk);
    /* Turns a chunk of VALUES into one of SQUARES. */
    void (*square)(const Design *, void *chunk, index_t count);
    /* out[j * stride + i] = row i . coefficients of class j, and 0 for the rows that pad `count` */
    void (*multiply)(const Design *, const void *chunk, index_t count, const void *coefficients, double *out,
                     index_t stride, void *scratch, Prefetch *);
    /* sums of class j += the sum over i of factors[j * stride + i] * row i */
    void (*accumulate)(const Design *, const void *chunk, index_t count, const double *factors, index_t stride,
                       void *sums, void *scratch, Prefetch *);
    /* Adds weights[i] x_i x_i' for up to GRAM_ROWS distinct rows to the upper triangle of `block`, which is
     * columns x width in the design's precision. */
    void (*gram)(const Design *, const index_t *rows, const double *weights, index_t count, void *block, void *scratch);

    RowOps row;

    /* Cuts the columns into blocks of about equal work, some perhaps empty, at bounds[0 .. blocks]. */
    void (*cut_columns)(const Design *, index_t blocks, index_t *bounds);
    /* Makes the addition to one such block of the sums, bit for bit as `accumulate` or `row.update` would. */
    void (*add_columns)(const Design *, const Addition *, Columns, void *sums, void *chunk, void *scratch);
} DesignOps;

PER_LEVEL(const DesignOps, dense_ops_f64);
PER_LEVEL(const DesignOps, dense_ops_f32);
PER_LEVEL(const DesignOps, csr_ops);
