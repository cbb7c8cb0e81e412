/* Serial matrix products on row-major arrays. Large ones go to BLAS. Skinny ones, where BLAS spends more time packing
 * than multiplying, use register tiles that read the operands where they lie. */
#pragma once
#include "runtime/prefetch.h"
#include "runtime/vector.h"

enum { TILE_VECTORS = 3 }; /* across a register tile, whose rows the level sets */

/* How many of the rows that are left to take in the next register tile. The last tiles share them evenly, since one or
 * two rows cannot hide the latency of a multiply-add. */
INLINE index_t next_tile_rows(index_t left, index_t most) {
    return left > 3 * most ? most : left > 2 * most ? (left + 2) / 3 : left > most ? (left + 1) / 2 : left;
}

/* Calls CALL(count), where `count` is at most `most`, with a constant argument. */
/* clang-format off */
#define TILE_CASE(N, most, CALL) case N: if (N <= (most)) CALL(MIN(N, most)); break;
#define WITH_CONSTANT(count, most, CALL)                                                                               \
    switch (count) {                                                                                                   \
        TILE_CASE(1, most, CALL) TILE_CASE(2, most, CALL) TILE_CASE(3, most, CALL) TILE_CASE(4, most, CALL)            \
        TILE_CASE(5, most, CALL) TILE_CASE(6, most, CALL) TILE_CASE(7, most, CALL) TILE_CASE(8, most, CALL)            \
    }
/* clang-format on */

typedef enum { ASSIGN, ADD, SUBTRACT } Update;

/* C (rows x columns) gets A B, where A[i, k] is a[i * a_row + k * a_depth] and one of those steps is 1.
 * `columns` is a multiple of REAL_LANES. */
#define matmul_prefetching TYPED(matmul_prefetching)
void matmul_prefetching(Update update, index_t rows, index_t columns, index_t depth, const real *a, index_t a_row,
                        index_t a_depth, const real *b, index_t ldb, real *c, index_t ldc, Prefetch *);
#define matmul(...) matmul_prefetching(__VA_ARGS__, NULL)

/* C (rows x columns) = A B', for A and B with rows of length `depth`, a multiple of REAL_LANES.
 * `columns` is a multiple of 4. */
#define matmul_transposed TYPED(matmul_transposed)
void matmul_transposed(index_t rows, index_t columns, index_t depth, const real *a, const real *b, real *c, index_t ldc,
                       Prefetch *);

/* The upper triangle of C (order x order) gets A' A; entries up to TILE_REACH left of it may change too.
 * `order` is padded to a multiple of REAL_LANES in both. */
#define gram_update TYPED(gram_update)
void gram_update(Update update, index_t order, index_t depth, const real *a, index_t lda, real *c, index_t ldc);

/* to (columns x rows) = from' */
#define transpose TYPED(transpose)
void transpose(index_t rows, index_t columns, const real *from, index_t from_step, real *to, index_t to_step);
