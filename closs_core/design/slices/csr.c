/* Slices of CSR rows. A column's coefficients are contiguous, so each stored entry meets one run of memory. */
#define SHORT_VECTORS
#include "design/slices/slices.h"

typedef struct {
    real *coefficients; /* of the entry's column */
    real value;
    int32_t block;
} Entry;

/* Columns are dealt to the blocks in turn, which evens out their entries. Eight at a time fill whole cache lines. */
INLINE int32_t block_of(index_t column) { return (int32_t)((uint64_t)column / 8 % SLICE_BLOCKS); }

/* The packed batch: where each row ends, and then its entries. */
INLINE Entry *entries_after(const index_t *ends, index_t rows) { return (Entry *)(ends + rows); }

static size_t packed_bytes(const Slice *s, index_t rows, index_t entries) {
    (void)s;
    return rows * sizeof(index_t) + entries * sizeof(Entry);
}

/* Rows come in random order, so they are fetched this many rows early, and their positions twice as early. */
enum { AHEAD = 3, PREFETCHED_ENTRIES = 128 };

INLINE index_t row_at(const Batch *batch, index_t i) {
    return i < batch->count ? batch->rows[i] : batch->next_rows[MIN(i - batch->count, batch->next_count - 1)];
}

INLINE void prefetch_entries(const Matrix *x, const Slice *s, const Batch *batch, index_t i) {
    __builtin_prefetch(s->entries + row_at(batch, i + AHEAD) * s->entries_step);
    const index_t *span = s->entries + row_at(batch, i) * s->entries_step;
    const index_t item = x->single ? sizeof(float) : sizeof(double), index = x->wide ? 8 : 4;
    for (index_t e = span[0], end = MIN(span[1] + 7, e + PREFETCHED_ENTRIES); e < end; e += 8) {
        __builtin_prefetch((const char *)x->values + e * item);
        __builtin_prefetch((const char *)x->indices + e * index);
    }
    if (i < batch->count && batch->lists[i]) __builtin_prefetch(batch->lists[i]);
}

/* Also asks for two of each column's coefficients, which are all that a short list or few classes need. */
INLINE index_t pack_row(const int single, const int wide, const Design *d, const Slice *s, index_t row, ClassList list,
                        Entry *out) {
    const Matrix x = {.values = d->matrix.values, .indices = d->matrix.indices, .single = single, .wide = wide};
    const index_t start = s->entries[row * s->entries_step], count = s->entries[row * s->entries_step + 1] - start;
    const index_t first = s->first, stride = s->stride;
    const index_t one = list ? list[1] : 0, other = list ? list[list[0]] : MIN(stride - 1, 2 * CLASS_PAD);
    const double *shift = d->shift;
    real *coefficients = s->coefficients;
    for (index_t e = 0; e < count; e++) {
        const index_t column = matrix_index(&x, x.indices, start + e);
        const double value = matrix_value(&x, start + e);
        real *own = coefficients + (column - first) * stride;
        __builtin_prefetch(own + one), __builtin_prefetch(own + other);
        out[e] = (Entry){own, (real)(shift ? value - shift[column] : value), block_of(column - first)};
    }
    return count;
}

/* Classes are taken this many vectors at a time, in registers. */
enum { MAX_VECTORS = 6 };
#define BY_VECTORS(stride, CALL)                                                                                       \
    for (index_t j = 0; j < (stride); j += MAX_VECTORS * REAL_LANES) switch (((stride)-j) / REAL_LANES) {              \
        case 1: CALL(1); break;                                                                                        \
        case 2: CALL(2); break;                                                                                        \
        case 3: CALL(3); break;                                                                                        \
        case 4: CALL(4); break;                                                                                        \
        case 5: CALL(5); break;                                                                                        \
        default: CALL(MAX_VECTORS);                                                                                    \
        }
#define EACH_VECTOR_OF(vectors) _Pragma("GCC unroll 6") for (int v = 0; v < (vectors); v++)

INLINE void gather(const int vectors, const Entry *row, index_t count, index_t j, real *out) {
    vreal sums[MAX_VECTORS] = {{0}};
    for (index_t e = 0; e < count; e++)
        EACH_VECTOR_OF(vectors) sums[v] += row[e].value * REAL_AT(row[e].coefficients + j + v * REAL_LANES);
    EACH_VECTOR_OF(vectors) REAL_AT(out + j + v * REAL_LANES) = sums[v];
}

/* Listed classes are taken up to four at a time, which share the reads of the entries. */
INLINE void gather_some(const int classes, const Entry *row, index_t count, const int32_t *chosen, real *out) {
    real sums[4] = {0};
    for (index_t e = 0; e < count; e++)
        UNROLLED(int t = 0; t < classes; t++) sums[t] += row[e].value * row[e].coefficients[chosen[t]];
    UNROLLED(int t = 0; t < classes; t++) out[t] = sums[t];
}

#define BY_CLASSES(list, CALL)                                                                                         \
    for (int t = 0; t < (list)[0]; t += 4) switch ((list)[0] - t) {                                                    \
        case 1: CALL(1); break;                                                                                        \
        case 2: CALL(2); break;                                                                                        \
        case 3: CALL(3); break;                                                                                        \
        default: CALL(4);                                                                                              \
        }

static void scores(const Design *d, const Slice *s, const Batch *batch, Range rows) {
    const Matrix *x = &d->matrix;
    index_t *ends = s->packed, used = 0;
    Entry *entries = entries_after(ends, batch->count);
    for (index_t i = 0; i < rows.first; i++) { /* leaves room for the rows that other tasks pack */
        const index_t *span = s->entries + batch->rows[i] * s->entries_step;
        used += span[1] - span[0];
    }
    for (index_t i = rows.first, start = used; i <= rows.end; i++) {
        if (i < rows.end) { /* a row is packed one turn early, so that its coefficients have time to arrive */
            prefetch_entries(x, s, batch, i + AHEAD);
#define PACK(single, wide) pack_row(single, wide, d, s, batch->rows[i], batch->lists[i], entries + used)
            ends[i] = used += x->single ? (x->wide ? PACK(1, 1) : PACK(1, 0)) : (x->wide ? PACK(0, 1) : PACK(0, 0));
        }
        if (i == rows.first) continue;
        const index_t count = ends[i - 1] - start;
        ClassList list = batch->lists[i - 1];
        real *out = (real *)s->scores + (i - 1) * s->stride;
#define GATHER(vectors) gather(vectors, entries + start, count, j, out)
#define GATHER_SOME(classes) gather_some(classes, entries + start, count, list + 1 + t, out + t)
        if (list)
            BY_CLASSES(list, GATHER_SOME)
        else
            BY_VECTORS(s->stride, GATHER)
        start += count;
    }
}

/* For each block, the inner products of the rows' amounts with their scores before their updates. */
typedef struct {
    vreal of_vectors[SLICE_BLOCKS];
    real of_lists[SLICE_BLOCKS];
} Products;

INLINE void scatter(const index_t stride, const Entry *row, index_t count, const real *restrict amounts,
                    Products *products) {
    for (index_t e = 0; e < count; e++) {
        const Entry entry = row[e];
        vreal product = {0};
        for (index_t j = 0; j < stride; j += REAL_LANES) {
            const vreal old = REAL_AT(entry.coefficients + j), amount = REAL_AT(amounts + j);
            product += amount * old, REAL_AT(entry.coefficients + j) = old + entry.value * amount;
        }
        products->of_vectors[entry.block] += entry.value * product;
    }
}

/* So few multiply-adds do not hide a miss of the cache, so the coefficients are fetched this many entries early. */
enum { ENTRIES_AHEAD = 12 };

INLINE void scatter_listed(const int classes, const Entry *row, index_t count, const int32_t *restrict chosen,
                           const real *restrict amounts, Products *products) {
    for (index_t e = 0; e < count; e++) {
        const Entry entry = row[e];
        const real *later = row[MIN(e + ENTRIES_AHEAD, count - 1)].coefficients;
        __builtin_prefetch(later + chosen[0], 1), __builtin_prefetch(later + chosen[classes - 1], 1);
        real product = 0;
        for (int t = 0; t < classes; t++) {
            const real old = entry.coefficients[chosen[t]];
            product += amounts[t] * old, entry.coefficients[chosen[t]] = old + entry.value * amounts[t];
        }
        products->of_lists[entry.block] += entry.value * product;
    }
}

/* The commonest lengths get loops of their own, which keep the amounts in registers. */
static void update_entries(const Entry *row, index_t count, index_t stride, ClassList list, const real *amounts,
                           Products *products) {
    if (list) switch (list[0]) {
        case 2: scatter_listed(2, row, count, list + 1, amounts, products); break;
        case 3: scatter_listed(3, row, count, list + 1, amounts, products); break;
        case 4: scatter_listed(4, row, count, list + 1, amounts, products); break;
        default: scatter_listed(list[0], row, count, list + 1, amounts, products);
        }
    else
        switch (stride / CLASS_PAD) {
        case 1: scatter(CLASS_PAD, row, count, amounts, products); break;
        case 2: scatter(2 * CLASS_PAD, row, count, amounts, products); break;
        case 3: scatter(3 * CLASS_PAD, row, count, amounts, products); break;
        default: scatter(stride, row, count, amounts, products);
        }
}

enum { SIFTED_ENTRIES = 256 }; /* at a time */

/* Copies the entries that lie in the blocks, without a branch to mispredict. Returns their number. */
INLINE index_t sift(const Entry *row, index_t count, Range blocks, Entry *out) {
    index_t kept = 0;
    for (index_t e = 0; e < count; e++)
        out[kept] = row[e], kept += (uint64_t)(row[e].block - blocks.first) < (uint64_t)(blocks.end - blocks.first);
    return kept;
}

static void update(const Design *d, const Slice *s, const Changes *changes, Range blocks, double *norm_changes) {
    const index_t *ends = s->packed;
    const Entry *entries = entries_after(ends, changes->count);
    Products products = {0};
    (void)d;
    for (index_t i = 0, start = 0; i < changes->count; start = ends[i++]) {
        const real *amounts = (const real *)changes->amounts + i * s->stride;
        ClassList list = changes->lists[i];
        if (list && list[0] == 0) continue;
        if (blocks.end - blocks.first == SLICE_BLOCKS) {
            update_entries(entries + start, ends[i] - start, s->stride, list, amounts, &products);
            continue;
        }
        for (Entry own[SIFTED_ENTRIES]; start < ends[i]; start += SIFTED_ENTRIES) {
            const index_t count = sift(entries + start, MIN(SIFTED_ENTRIES, ends[i] - start), blocks, own);
            update_entries(own, count, s->stride, list, amounts, &products);
        }
    }
    for (index_t b = blocks.first; b < blocks.end; b++)
        norm_changes[b] = sum_reals(products.of_vectors[b]) + products.of_lists[b];
}

/* Each entry misses the cache, so a few microseconds hold less work than with dense rows. */
const SliceOps TYPED(csr_slice_ops) = {packed_bytes, scores, update, .counts_own_terms = 0, .task_work = 1e4};

#ifndef CLOSS_SINGLE
void LEVEL(csr_slice_rows)(const Matrix *x, const index_t *firsts, index_t count, index_t *entries) {
    for (index_t i = 0; i < x->rows; i++) {
        index_t low = row_start(x, i);
        for (index_t s = 0; s <= count; s++) {
            for (index_t high = row_end(x, i); low < high;) {
                const index_t middle = (low + high) / 2;
                if (matrix_index(x, x->indices, middle) < firsts[s])
                    low = middle + 1;
                else
                    high = middle;
            }
            *entries++ = low;
        }
    }
}
#endif
