#include "kernels/tile.h"
#include "runtime/algebra/matmul.h"

#define REAL_EPSILON (1.0 / (double)(1ull << FRACTION_BITS))
#define LARGEST_HALF_NORM (sizeof(real) == sizeof(float) ? 1e30 : 1e300) /* beyond it, a product could overflow */

static double packing_scale(const Kernel *kernel) {
    const double rate = 2 * LOG2_E * kernel->gamma;
    return kernel->kind == RBF ? sqrt(rate) : kernel->kind == LAPLACIAN ? rate : 1;
}

static void pack_dense(const Kernel *kernel, Side side, index_t first, index_t count, real *out, real *half_norms) {
    const index_t width = round_up(side.matrix->columns, PAD);
    const real scale = (real)packing_scale(kernel);
    for (index_t i = 1; i <= count; i++) memset(out + i * width - PAD, 0, PAD * sizeof(real));
    pack_rows(side.matrix, kernel->centre, side.rows + first, count, out, width);
    for (index_t i = 0; decays(kernel) && i < count; i++, out += width) {
        for (index_t k = 0; k < width; k += REAL_LANES) REAL_AT(out + k) *= scale;
        real norm = kernel->kind == RBF ? dot(out, out, width) : 0;
        for (index_t k = 0; kernel->kind == LAPLACIAN && k < width; k++) norm += (real)fabs(out[k]);
        half_norms[i] = norm / 2;
    }
}

/* Returns the half norm. The shifted columns come first; where the row stores one, its own entry becomes 0. */
static real pack_sparse(const Kernel *kernel, const Matrix *x, index_t row, int32_t *indices, real *values) {
    const double scale = packing_scale(kernel);
    index_t count = 0, next = 0;
    for (; count < kernel->shifted_count; count++) {
        indices[count] = (int32_t)kernel->shifted[count];
        values[count] = (real)(-scale * kernel->centre[indices[count]]);
    }
    EACH_STORED(x, row) {
        const index_t column = matrix_index(x, x->indices, e);
        while (next < kernel->shifted_count && kernel->shifted[next] < column) next++;
        const int shifted = next < kernel->shifted_count && kernel->shifted[next] == column;
        if (shifted) values[next] = (real)(scale * (matrix_value(x, e) - kernel->centre[column]));
        indices[count] = (int32_t)column, values[count++] = shifted ? 0 : (real)(scale * matrix_value(x, e));
    }
    double norm = 0;
    for (index_t t = 0; t < count; t++) norm += distance_term(kernel, values[t]);
    return (real)(norm / 2);
}

void pack_left(const Kernel *kernel, const PackedRows *left, index_t first, index_t count) {
    const Matrix *x = left->side.matrix;
    const Compressed out = left->sparse;
    for (index_t i = first; i < first + count; i += x->indptr ? 1 : PAD) {
        if (x->indptr)
            left->half_norms[i] =
                pack_sparse(kernel, x, left->side.rows[i], out.indices + out.starts[i], out.values + out.starts[i]);
        else
            pack_dense(kernel, left->side, i, MIN(PAD, first + count - i), left->dense + i * round_up(x->columns, PAD),
                       left->half_norms + i);
    }
}

static void pack_dense_panel(const Kernel *kernel, const Panel *p) {
    const index_t columns = p->side.matrix->columns, width = round_up(columns, PAD);
    for (index_t first = 0; first < p->padded; first += PAD) {
        const index_t count = MIN(PAD, p->side.count - first);
        if (count < PAD) memset(p->scratch, 0, PAD * width * sizeof(real));
        pack_dense(kernel, p->side, first, count, p->scratch, p->half_norms + first);
        transpose(PAD, columns, p->scratch, width, p->entries + first, p->padded);
    }
}

static void pack_sparse_panel(const Kernel *kernel, const Panel *p) {
    int32_t used = 1;
    memset(p->entries, 0, p->padded * sizeof(real));
    for (index_t i = 0; i < p->side.count; i++) {
        p->half_norms[i] = pack_sparse(kernel, p->side.matrix, p->side.rows[i], p->indices, p->scratch);
        for (index_t t = 0, count = packed_length(kernel, p->side.matrix, p->side.rows[i]); t < count; t++) {
            int32_t *slot = p->slots + p->indices[t];
            if (!*slot) *slot = used++, memset(p->entries + *slot * p->padded, 0, p->padded * sizeof(real));
            p->entries[*slot * p->padded + i] += p->scratch[t];
        }
    }
}

void pack_panel(const Kernel *kernel, Panel *p) {
    p->padded = round_up(p->side.count, PAD);
    memset(p->half_norms, 0, p->padded * sizeof(real));
    (p->side.matrix->indptr ? pack_sparse_panel : pack_dense_panel)(kernel, p);
    p->largest_half_norm = 0;
    for (index_t i = 0; i < p->side.count; i++)
        p->largest_half_norm = isnan(p->half_norms[i]) ? INFINITY : MAX(p->largest_half_norm, p->half_norms[i]);
}

void clear_slots(const Kernel *kernel, const Panel *p) {
    const Matrix *x = p->side.matrix;
    for (index_t t = 0; t < kernel->shifted_count; t++) p->slots[kernel->shifted[t]] = 0;
    for (index_t i = 0; i < p->side.count; i++)
        EACH_STORED(x, p->side.rows[i]) p->slots[matrix_index(x, x->indices, e)] = 0;
}

/* One CSR row's products with `vectors` vectors of a panel, summed in registers. */
INLINE void sparse_strip(const int vectors, const int overlap, Compressed left, index_t i, const Panel *p, index_t k,
                         real *out) {
    vreal sums[STRIP_VECTORS];
    EACH_HELD(vectors) sums[v] = (vreal){0};
    for (index_t t = left.starts[i]; t < left.starts[i + 1]; t++) {
        const real value = left.values[t], *entries = p->entries + p->slots[left.indices[t]] * p->padded + k;
        const vreal size = real_abs(value - (vreal){0});
        const real sign = value < 0 ? -1 : 1;
        EACH_HELD(vectors) {
            const vreal other = REAL_AT(entries + v * REAL_LANES);
            if (overlap) {
                const vreal alike = (vreal)((real_bits)(sign * other) & (real_bits)(sign * other > 0));
                const real_bits less = (real_bits)(alike < size);
                sums[v] += (vreal)(((real_bits)alike & less) | ((real_bits)size & ~less));
            } else {
                sums[v] += value * other;
            }
        }
    }
    EACH_HELD(vectors) REAL_AT(out + k + v * REAL_LANES) = sums[v];
}

INLINE void sparse_products(const int overlap, Compressed left, index_t first, index_t count, const Panel *p,
                            real *out) {
    for (index_t i = first; i < first + count; i++, out += p->padded) {
        index_t k = 0;
        for (; k + STRIP <= p->padded; k += STRIP) sparse_strip(STRIP_VECTORS, overlap, left, i, p, k, out);
        for (; k < p->padded; k += PAD) sparse_strip(PAD / REAL_LANES, overlap, left, i, p, k, out);
    }
}

enum { LAPLACIAN_VECTORS = 2 + (TILE_ROWS > 4) }; /* a difference takes a register too */

/* log2 of the Laplacian kernel for four dense rows and `vectors` vectors of a panel. */
INLINE void laplacian_block(const int vectors, const real *rows[4], const Panel *p, index_t k, real *out) {
    vreal sums[4][LAPLACIAN_VECTORS] = {{{0}}};
    for (index_t f = 0; f < p->side.matrix->columns; f++) UNROLLED(int r = 0; r < 4; r++) {
            EACH_HELD(vectors)
            sums[r][v] += real_abs(rows[r][f] - REAL_AT(p->entries + f * p->padded + k + v * REAL_LANES));
        }
    UNROLLED(int r = 0; r < 4; r++)
    EACH_HELD(vectors) REAL_AT(out + r * p->padded + k + v * REAL_LANES) = sums[r][v] * (real)-0.5;
}

static void laplacian_exponents(const real *left, index_t width, index_t count, const Panel *p, real *out) {
    for (index_t i = 0; i < count; i += 4, out += 4 * p->padded) {
        const real *rows[4];
        for (int r = 0; r < 4; r++) rows[r] = left + MIN(i + r, count - 1) * width;
        index_t k = 0;
        for (; k + LAPLACIAN_VECTORS * REAL_LANES <= p->padded; k += LAPLACIAN_VECTORS * REAL_LANES)
            laplacian_block(LAPLACIAN_VECTORS, rows, p, k, out);
        for (; k < p->padded; k += REAL_LANES) laplacian_block(1, rows, p, k, out);
    }
}

/* Recomputes the exponents of left row i whose rounding, which is in proportion to the half norms, could show in the
 * value. The others are so negative that the value's error is no more than it is between two rows that are not far. */
static void recompute_close_pairs(const Kernel *kernel, const PackedRows *left, index_t i, const Panel *p, real *row) {
    const Matrix *x = left->side.matrix;
    const index_t terms = x->indptr ? x->longest_row + kernel->shifted_count : x->columns;
    const real own = left->half_norms[i], slack = (real)((terms + 4) * REAL_EPSILON);
    const real cutoff = (real)-log2(2 + 2 * own / FAR_EXPONENT);
    for (index_t k = 0; k < p->padded; k += REAL_LANES) {
        const real_bits suspect = ~(real_bits)(REAL_AT(row + k) + slack * (own + REAL_AT(p->half_norms + k)) < cutoff);
        if (!any((mask)suspect != 0)) continue;
        for (index_t l = 0; l < MIN(REAL_LANES, p->side.count - k); l++)
            if (suspect[l])
                row[k + l] = (real)direct_exponent(kernel, x, left->side.rows[i], p->side.matrix, p->side.rows[k + l]);
    }
}

void compute_tile(const Kernel *kernel, const PackedRows *left, index_t first, index_t count, const Panel *p,
                  real *values) {
    const Matrix *x = left->side.matrix;
    const index_t width = round_up(x->columns, PAD), padded = p->padded;
    const int products = x->indptr || kernel->kind != LAPLACIAN;
    if (x->indptr && kernel->kind == LAPLACIAN)
        sparse_products(1, left->sparse, first, count, p, values);
    else if (x->indptr)
        sparse_products(0, left->sparse, first, count, p, values);
    else if (products)
        matmul(ASSIGN, count, padded, x->columns, left->dense + first * width, width, 1, p->entries, padded, values,
               padded);
    else
        laplacian_exponents(left->dense + first * width, width, count, p, values);
    if (kernel->kind == POLY) apply_polynomial(kernel, values, count * padded);
    if (!decays(kernel)) return;

    const real *others = p->half_norms, largest = p->largest_half_norm;
    for (index_t i = first; i < first + count; i++, values += padded) {
        const real own = left->half_norms[i];
        /* Unless both rows are far, either their half norms are small or their kernel value is. */
        const int accurate = MIN(own, largest) <= FAR_EXPONENT && own + largest < LARGEST_HALF_NORM;
        if (products && accurate && 2 * (own + largest) < -MIN_EXPONENT) { /* by the triangle inequality */
            exp2_of_products(values, padded, own, others);
            continue;
        }
        for (index_t k = 0; products && k < padded; k += REAL_LANES) REAL_AT(values + k) -= own + REAL_AT(others + k);
        if (!accurate) recompute_close_pairs(kernel, left, i, p, values);
        exp2_reals(values, padded);
    }
}
