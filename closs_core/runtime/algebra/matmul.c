#include "runtime/algebra/matmul.h"
#include "runtime/algebra/blas.h"

/* BLAS takes over when every dimension reaches this: its packing is then a small part of the product. */
enum { BLAS_FROM = 96 };

enum { TILE_COLUMNS = TILE_VECTORS * REAL_LANES };

/* Products of small entries underflow in float32, and on Intel's processors each then takes a hundred times as long.
 * They are lost in the sums anyway. No certificate rests on float32. */
#ifdef CLOSS_SINGLE
#define BEGIN_PRODUCT const unsigned mode = flush_subnormals()
#define END_PRODUCT restore_mode(mode)
#else
#define BEGIN_PRODUCT
#define END_PRODUCT
#endif

INLINE void outer_tile(const int rows, const int vectors, Update update, index_t depth, const real *a, index_t a_row,
                       index_t a_depth, const real *b, index_t ldb, real *c, index_t ldc, uintptr_t *ahead,
                       uintptr_t stride) {
    vreal sums[TILE_ROWS][TILE_VECTORS] = {{{0}}};
    for (index_t k = 0; k < depth; k++, a += a_depth, b += ldb) {
        if (ahead) request_lines(ahead, stride);
        vreal right[TILE_VECTORS];
        UNROLLED(int v = 0; v < vectors; v++) right[v] = REAL_AT(b + v * REAL_LANES);
        UNROLLED(int i = 0; i < rows; i++) {
            UNROLLED(int v = 0; v < vectors; v++) sums[i][v] += a[i * a_row] * right[v];
        }
    }
    const real sign = update == SUBTRACT ? -1 : 1;
    UNROLLED(int i = 0; i < rows; i++) {
        UNROLLED(int v = 0; v < vectors; v++) {
            real *out = c + i * ldc + v * REAL_LANES;
            REAL_AT(out) = update == ASSIGN ? sums[i][v] : (vreal)(REAL_AT(out) + sign * sums[i][v]);
        }
    }
}

/* One strip of C, up to TILE_VECTORS wide, whose panel of B stays in L1. */
INLINE void outer_tiles(Update update, index_t rows, index_t vectors, index_t depth, const real *a, index_t a_row,
                        index_t a_depth, const real *b, index_t ldb, real *c, index_t ldc, uintptr_t *ahead,
                        uintptr_t stride) {
    while (rows > 0) {
        const index_t now = next_tile_rows(rows, TILE_ROWS);
#define OUTER(R, V) outer_tile(R, V, update, depth, a, a_row, a_depth, b, ldb, c, ldc, ahead, stride)
#define OUTER_TILE(R) vectors == 3 ? OUTER(R, 3) : vectors == 2 ? OUTER(R, 2) : OUTER(R, 1)
        WITH_CONSTANT(now, TILE_ROWS, OUTER_TILE)
        rows -= now, a += now * a_row, c += now * ldc;
    }
}

/* Products that prefetch get loops of their own, so that the others pay nothing for it. */
static void outer_strip(Update update, index_t rows, index_t vectors, index_t depth, const real *a, index_t a_row,
                        index_t a_depth, const real *b, index_t ldb, real *c, index_t ldc, Prefetch *prefetch) {
    const uintptr_t stride = request_stride(prefetch, (double)rows / ceil_div(rows, TILE_ROWS) * vectors * REAL_LANES);
    if (stride == 0) {
        outer_tiles(update, rows, vectors, depth, a, a_row, a_depth, b, ldb, c, ldc, NULL, 0);
        return;
    }
    uintptr_t ahead = prefetch->at;
    outer_tiles(update, rows, vectors, depth, a, a_row, a_depth, b, ldb, c, ldc, &ahead, stride);
    prefetch->at = ahead;
}

static index_t strip_columns(index_t left) { return left == 4 * REAL_LANES ? left / 2 : MIN(left, TILE_COLUMNS); }

static void gemm(const char *b_form, const char *a_form, Update update, blas_int rows, blas_int columns, blas_int depth,
                 const real *a, blas_int lda, const real *b, blas_int ldb, real *c, blas_int ldc) {
    const real alpha = update == SUBTRACT ? -1 : 1, beta = update != ASSIGN;
    ((Gemm)BLAS.gemm)(b_form, a_form, &columns, &rows, &depth, &alpha, b, &ldb, a, &lda, &beta, c, &ldc);
}

void matmul_prefetching(Update update, index_t rows, index_t columns, index_t depth, const real *a, index_t a_row,
                        index_t a_depth, const real *b, index_t ldb, real *c, index_t ldc, Prefetch *prefetch) {
    BEGIN_PRODUCT;
    if (MIN(MIN(rows, columns), depth) >= BLAS_FROM) {
        gemm("N", a_depth == 1 ? "N" : "T", update, rows, columns, depth, a, MAX(a_row, a_depth), b, ldb, c, ldc);
    } else {
        for (index_t j = 0, now; j < columns; j += now) {
            now = strip_columns(columns - j);
            outer_strip(update, rows, now / REAL_LANES, depth, a, a_row, a_depth, b + j, ldb, c + j, ldc, prefetch);
        }
    }
    END_PRODUCT;
}

void gram_update(Update update, index_t order, index_t depth, const real *a, index_t lda, real *c, index_t ldc) {
    BEGIN_PRODUCT;
    if (order >= 4 * BLAS_FROM && depth >= BLAS_FROM) {
        const real alpha = update == SUBTRACT ? -1 : 1, beta = update != ASSIGN;
        const blas_int n = order, k = depth, a_step = lda, c_step = ldc;
        ((Syrk)BLAS.syrk)("L", "N", &n, &k, &alpha, a, &a_step, &beta, c, &c_step);
    } else {
        const index_t columns = round_up(order, REAL_LANES);
        for (index_t j = 0, now; j < columns; j += now) {
            now = strip_columns(columns - j);
            outer_strip(update, MIN(order, j + now), now / REAL_LANES, depth, a, 1, lda, a + j, lda, c + j, ldc, NULL);
        }
    }
    END_PRODUCT;
}

INLINE void inner_tile(const int rows, index_t depth, const real *a, const real *b, real *c, index_t ldc,
                       uintptr_t *ahead, uintptr_t stride) {
    vreal sums[INNER_TILE_ROWS][4] = {{{0}}};
    for (index_t k = 0; k < depth; k += REAL_LANES) {
        if (ahead) request_lines(ahead, stride);
        vreal left[INNER_TILE_ROWS];
        UNROLLED(int i = 0; i < rows; i++) left[i] = REAL_AT(a + i * depth + k);
        UNROLLED(int j = 0; j < 4; j++) {
            vreal right = REAL_AT(b + j * depth + k);
            HOLD_IN_REGISTER(right);
            UNROLLED(int i = 0; i < rows; i++) sums[i][j] += left[i] * right;
        }
    }
    UNROLLED(int i = 0; i < rows; i++) sum_four(sums[i], c + i * ldc);
}

INLINE void inner_tiles(index_t rows, index_t columns, index_t depth, const real *a, const real *b, real *c,
                        index_t ldc, uintptr_t *ahead, uintptr_t stride) {
    while (rows > 0) {
        const index_t now = next_tile_rows(rows, INNER_TILE_ROWS);
#define INNER_TILES(R)                                                                                                 \
    for (index_t j = 0; j < columns; j += 4) inner_tile(R, depth, a, b + j * depth, c + j, ldc, ahead, stride)
        WITH_CONSTANT(now, INNER_TILE_ROWS, INNER_TILES)
        rows -= now, a += now * depth, c += now * ldc;
    }
}

void matmul_transposed(index_t rows, index_t columns, index_t depth, const real *a, const real *b, real *c, index_t ldc,
                       Prefetch *prefetch) {
    const uintptr_t stride = request_stride(prefetch, (double)rows / ceil_div(rows, INNER_TILE_ROWS) * 4 * REAL_LANES);
    BEGIN_PRODUCT;
    if (MIN(MIN(rows, columns), depth) >= BLAS_FROM) {
        gemm("T", "N", ASSIGN, rows, columns, depth, a, depth, b, depth, c, ldc);
    } else if (stride == 0) {
        inner_tiles(rows, columns, depth, a, b, c, ldc, NULL, 0);
    } else {
        uintptr_t ahead = prefetch->at;
        inner_tiles(rows, columns, depth, a, b, c, ldc, &ahead, stride);
        prefetch->at = ahead;
    }
    END_PRODUCT;
}

void transpose(index_t rows, index_t columns, const real *from, index_t from_step, real *to, index_t to_step) {
    for (index_t k = 0; k < columns; k += 4) {
        index_t i = 0;
        for (; k + 4 <= columns && i + 4 <= rows; i += 4)
            transpose_four(from + i * from_step + k, from_step, to + k * to_step + i, to_step);
        for (index_t c = k; c < MIN(k + 4, columns); c++)
            for (index_t r = i; r < rows; r++) to[c * to_step + r] = from[r * from_step + c];
    }
}
