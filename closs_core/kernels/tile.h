/* One tile of a kernel matrix, from rows that have been packed for it.
 *
 * For a kernel that decays, packed rows are centred and scaled so that log2 K(x, z) = x.z - h(x) - h(z), where the half
 * norm h(x) is x.x / 2. For the Laplacian kernel read x.z as the overlap, the sum of min(|x_f|, |z_f|) over the columns
 * where the signs agree. */
#pragma once
#include "kernels/functions.h"

/* A strip is the columns of a tile whose sums are held in registers. With wider ones the tile would outgrow L1. */
enum { STRIP_VECTORS = MIN(12, 384 / VECTOR_BYTES), STRIP = STRIP_VECTORS * REAL_LANES };

/* Rows in CSR form. */
typedef struct {
    index_t *starts;
    int32_t *indices;
    real *values;
} Compressed;

/* The left rows, row by row. */
typedef struct {
    Side side;
    real *half_norms;
    real *dense; /* rows x padded columns */
    Compressed sparse;
} PackedRows;

/* Some right rows, transposed so that vectors run across them. */
typedef struct {
    Side side;
    index_t padded;
    real *half_norms, largest_half_norm;
    real *entries;    /* columns x padded; for CSR only the columns in use, after a row of zeros */
    int32_t *slots;   /* CSR: each column's row of `entries` */
    real *scratch;    /* PAD packed rows, or for CSR the values of one */
    int32_t *indices; /* CSR: the columns of that one */
} Panel;

/* A packed CSR row has its stored entries, and one more for each column that the centre shifts. */
INLINE index_t packed_length(const Kernel *kernel, const Matrix *x, index_t row) {
    return row_end(x, row) - row_start(x, row) + kernel->shifted_count;
}

/* For CSR, `sparse.starts` must be set. */
#define pack_left TYPED(pack_left)
void pack_left(const Kernel *, const PackedRows *, index_t first, index_t count);

/* `slots` must be all 0, as `clear_slots` leaves it. */
#define pack_panel TYPED(pack_panel)
void pack_panel(const Kernel *, Panel *);
#define clear_slots TYPED(clear_slots)
void clear_slots(const Kernel *, const Panel *);

/* values (count x padded) = K(left rows from `first`, panel). It may write up to three rows more. */
#define compute_tile TYPED(compute_tile)
void compute_tile(const Kernel *, const PackedRows *, index_t first, index_t count, const Panel *, real *values);
