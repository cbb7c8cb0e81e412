#include "runtime/matmul.h"
#include "runtime/blas.h"

/* BLAS takes over when every dimension reaches this: its packing is then a small part of the product. */
enum { BLAS_FROM = 96 };

/* 4 x 3 vectors of sums, three of B and one of A fill the sixteen registers of AVX2. */
enum { TILE_ROWS = 4, TILE_VECTORS = 3, TILE_COLUMNS = TILE_VECTORS * REAL_LANES };

INLINE void outer_tile(const int rows, const int vectors, Update update, index_t depth, const real *a, index_t a_row,
                       index_t a_depth, const real *b, index_t ldb, real *c, index_t ldc) {
    vreal sums[TILE_ROWS][TILE_VECTORS] = {{{0}}};
    for (index_t k = 0; k < depth; k++, a += a_depth, b += ldb) {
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
static void outer_strip(Update update, index_t rows, index_t vectors, index_t depth, const real *a, index_t a_row,
                        index_t a_depth, const real *b, index_t ldb, real *c, index_t ldc) {
    while (rows > 0) {
        /* Three rows still hide the latency of a multiply-add; one or two do not. */
        index_t now = rows == 5 || rows == 6 || rows == 9 ? 3 : MIN(rows, TILE_ROWS);
#define CASE(R, V)                                                                                                     \
    case R * 4 + V: outer_tile(R, V, update, depth, a, a_row, a_depth, b, ldb, c, ldc); break;
#define CASES(R) CASE(R, 1) CASE(R, 2) CASE(R, 3)
        switch (now * 4 + vectors) { CASES(1) CASES(2) CASES(3) CASES(4) }
        rows -= now, a += now * a_row, c += now * ldc;
    }
}

static index_t strip_columns(index_t left) { return left == 4 * REAL_LANES ? left / 2 : MIN(left, TILE_COLUMNS); }

static void gemm(const char *b_form, const char *a_form, Update update, blas_int rows, blas_int columns, blas_int depth,
                 const real *a, blas_int lda, const real *b, blas_int ldb, real *c, blas_int ldc) {
    const real alpha = update == SUBTRACT ? -1 : 1, beta = update != ASSIGN;
    ((Gemm)BLAS.gemm)(b_form, a_form, &columns, &rows, &depth, &alpha, b, &ldb, a, &lda, &beta, c, &ldc);
}

void matmul(Update update, index_t rows, index_t columns, index_t depth, const real *a, index_t a_row, index_t a_depth,
            const real *b, index_t ldb, real *c, index_t ldc) {
    if (MIN(MIN(rows, columns), depth) >= BLAS_FROM) {
        gemm("N", a_depth == 1 ? "N" : "T", update, rows, columns, depth, a, MAX(a_row, a_depth), b, ldb, c, ldc);
        return;
    }
    for (index_t j = 0, now; j < columns; j += now) {
        now = strip_columns(columns - j);
        outer_strip(update, rows, now / REAL_LANES, depth, a, a_row, a_depth, b + j, ldb, c + j, ldc);
    }
}

void gram_update(Update update, index_t order, index_t depth, const real *a, index_t lda, real *c, index_t ldc) {
    if (order >= 4 * BLAS_FROM && depth >= BLAS_FROM) {
        const real alpha = update == SUBTRACT ? -1 : 1, beta = update != ASSIGN;
        const blas_int n = order, k = depth, a_step = lda, c_step = ldc;
        ((Syrk)BLAS.syrk)("L", "N", &n, &k, &alpha, a, &a_step, &beta, c, &c_step);
        return;
    }
    const index_t columns = round_up(order, REAL_LANES);
    for (index_t j = 0, now; j < columns; j += now) {
        now = strip_columns(columns - j);
        outer_strip(update, MIN(order, j + now), now / REAL_LANES, depth, a, 1, lda, a + j, lda, c + j, ldc);
    }
}

/* out[v] = the sum of the lanes of sums[v], for four vectors */
INLINE void sum_four(const vreal sums[4], real *out) {
#if defined(__AVX2__) && defined(CLOSS_SINGLE)
    __m256 all = _mm256_hadd_ps(_mm256_hadd_ps(sums[0], sums[1]), _mm256_hadd_ps(sums[2], sums[3]));
    _mm_storeu_ps(out, _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1));
#elif defined(__AVX2__)
    __m256d low = _mm256_unpacklo_pd(sums[0], sums[1]) + _mm256_unpackhi_pd(sums[0], sums[1]);
    __m256d high = _mm256_unpacklo_pd(sums[2], sums[3]) + _mm256_unpackhi_pd(sums[2], sums[3]);
    AT(out) = _mm256_blend_pd(low, high, 12) + _mm256_permute2f128_pd(low, high, 0x21);
#else
    UNROLLED(int v = 0; v < 4; v++) {
        real sum = 0;
        UNROLLED(int l = 0; l < REAL_LANES; l++) sum += sums[v][l];
        out[v] = sum;
    }
#endif
}

INLINE void inner_tile(const int rows, index_t depth, const real *a, const real *b, real *c, index_t ldc) {
    vreal sums[3][4] = {{{0}}};
    for (index_t k = 0; k < depth; k += REAL_LANES) {
        vreal left[3];
        UNROLLED(int i = 0; i < rows; i++) left[i] = REAL_AT(a + i * depth + k);
        UNROLLED(int j = 0; j < 4; j++) {
            vreal right = REAL_AT(b + j * depth + k);
#ifdef __AVX2__
            __asm__("" : "+x"(right)); /* load it once, not once per product */
#endif
            UNROLLED(int i = 0; i < rows; i++) sums[i][j] += left[i] * right;
        }
    }
    UNROLLED(int i = 0; i < rows; i++) sum_four(sums[i], c + i * ldc);
}

void matmul_transposed(index_t rows, index_t columns, index_t depth, const real *a, const real *b, real *c,
                       index_t ldc) {
    if (MIN(MIN(rows, columns), depth) >= BLAS_FROM) {
        gemm("T", "N", ASSIGN, rows, columns, depth, a, depth, b, depth, c, ldc);
        return;
    }
    while (rows > 0) {
        index_t now = rows == 4 ? 2 : MIN(rows, 3);
        for (index_t j = 0; j < columns; j += 4) {
            if (now == 3) inner_tile(3, depth, a, b + j * depth, c + j, ldc);
            if (now == 2) inner_tile(2, depth, a, b + j * depth, c + j, ldc);
            if (now == 1) inner_tile(1, depth, a, b + j * depth, c + j, ldc);
        }
        rows -= now, a += now * depth, c += now * ldc;
    }
}

void transpose(index_t rows, index_t columns, const real *from, index_t from_step, real *to, index_t to_step) {
    for (index_t k = 0; k < columns; k += 4) {
        index_t i = 0;
#if defined(__SSE2__) && defined(CLOSS_SINGLE)
        for (__m128 block[4]; k + 4 <= columns && i + 4 <= rows; i += 4) {
            UNROLLED(int r = 0; r < 4; r++) block[r] = _mm_loadu_ps(from + (i + r) * from_step + k);
            _MM_TRANSPOSE4_PS(block[0], block[1], block[2], block[3]);
            UNROLLED(int r = 0; r < 4; r++) _mm_storeu_ps(to + (k + r) * to_step + i, block[r]);
        }
#elif defined(__AVX2__)
        for (; k + 4 <= columns && i + 4 <= rows; i += 4) UNROLLED(int c = 0; c < 4; c += 2) {
                const double *at = from + i * from_step + k + c; /* two columns, from rows 0 and 2, and rows 1 and 3 */
                const __m256d even = _mm256_loadu2_m128d(at + 2 * from_step, at);
                const __m256d odd = _mm256_loadu2_m128d(at + 3 * from_step, at + from_step);
                AT(to + (k + c) * to_step + i) = _mm256_unpacklo_pd(even, odd);
                AT(to + (k + c + 1) * to_step + i) = _mm256_unpackhi_pd(even, odd);
            }
#endif
        for (index_t c = k; c < MIN(k + 4, columns); c++)
            for (index_t r = i; r < rows; r++) to[c * to_step + r] = from[r * from_step + c];
    }
}
