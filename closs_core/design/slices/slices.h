/* A design cut into slices of columns, as dual ascent sees it. Each slice has its own coefficients, so the thread that
 * works on it keeps them in its cache. A row's scores are the sum of the slices' partial scores.
 *
 * Several threads can also share a slice: its scores by rows, and its update by blocks of columns. However they divide
 * it, each sum gets the same terms in the same order.
 *
 * The `void` arrays hold float32 or float64, by the operations chosen. There is no constant column here. */
#pragma once
#include "design/design.h"

enum {
    SLICE_BLOCKS = 16,    /* of columns, in each slice */
    MAX_BATCH_ROWS = 256, /* enough for matrix products to reach their rate */
};

/* Rows of a batch, or blocks of a slice, from `first` up to but not including `end`. */
typedef struct {
    index_t first, end;
} Range;

/* Some classes: their number, and then the classes. A null list stands for all of them. */
typedef const int32_t *ClassList;

/* Rows whose scores are wanted. Row i's go to scores[i * stride + t], for the t-th class of its list. */
typedef struct {
    index_t count;
    index_t unlisted; /* the first rows, whose lists are null */
    const index_t *rows;
    const ClassList *lists;
    const index_t *next_rows; /* at least one row that is likely to follow, for prefetching */
    index_t next_count;
} Batch;

typedef struct {
    index_t first, columns;
    index_t stride;     /* the classes, padded */
    void *coefficients; /* dense: stride x padded columns. CSR: columns x stride */
    void *scores;
    void *packed;           /* the slice's part of the last batch; it takes `packed_bytes` */
    const index_t *entries; /* CSR: row i's entries in this slice run from entries[i * entries_step] to the next */
    index_t entries_step;
} Slice;

/* What the rows of the last batch add to the coefficients: row i times amounts[i * stride + t], to those of the t-th
 * class of lists[i]. With a null list, the amounts are padded with zeros to the stride. */
typedef struct {
    index_t count;
    const ClassList *lists;
    const void *amounts;
} Changes;

typedef struct {
    /* For batches of up to `rows` rows that store up to `entries` entries. */
    size_t (*packed_bytes)(const Slice *, index_t rows, index_t entries);
    void (*scores)(const Design *, const Slice *, const Batch *, Range rows);
    /* Applies the changes to some blocks. Sets norm_changes[b] to the change in half the squared norm of block b... */
    void (*update)(const Design *, const Slice *, const Changes *, Range blocks, double *norm_changes);
    int counts_own_terms; /* ...or, if this is 0, to that less the sum of |amounts|^2 |x|^2 / 2 over the rows */
    double task_work;     /* the multiply-adds that take a few microseconds, and so are worth a task */
} SliceOps;

PER_LEVEL(const SliceOps, dense_slice_ops_f64);
PER_LEVEL(const SliceOps, dense_slice_ops_f32);
PER_LEVEL(const SliceOps, csr_slice_ops_f64);
PER_LEVEL(const SliceOps, csr_slice_ops_f32);

/* entries[i * (count + 1) + s] = where row i's columns reach firsts[s], for s up to and including `count`. */
PER_LEVEL(void(const Matrix *, const index_t *firsts, index_t count, index_t *entries), csr_slice_rows);
