/* Slices of CSR rows. A column's coefficients are contiguous, so each stored entry meets one run of memory. */
#include "design/slices.h"

typedef struct {
    real *coefficients; /* of the entry's column */
    real value;
} Entry;

/* The packed batch: where each row ends, and then its entries. */
INLINE Entry *entries_after(const index_t *ends, index_t rows) { return (Entry *)(ends + rows); }

static size_t packed_bytes(const Slice *s, index_t rows, index_t entries) {
    (void)s;
    return rows * sizeof(index_t) + entries * sizeof(Entry);
}

/* Rows come in random order, so they are fetched this many rows early, and their positions twice as early. */
enum { AHEAD = 4, PREFETCHED_LINES = 6 };

INLINE void prefetch_entries(const Matrix *x, const Slice *s, const Batch *batch, index_t i) {
    __builtin_prefetch(s->entries + batch->rows[MIN(i + AHEAD, batch->count - 1)] * s->entries_step);
    if (i >= batch->count) return;
    const index_t *span = s->entries + batch->rows[i] * s->entries_step;
    const index_t item = x->single ? sizeof(float) : sizeof(double), index = x->wide ? 8 : 4;
    for (index_t e = span[0], end = MIN(span[1] + 7, e + 8 * PREFETCHED_LINES); e < end; e += 8) {
        __builtin_prefetch((const char *)x->values + e * item);
        __builtin_prefetch((const char *)x->indices + e * index);
    }
    if (batch->lists[i]) __builtin_prefetch(batch->lists[i]);
}

INLINE index_t pack_row(const int single, const int wide, const Design *d, const Slice *s, index_t row, Entry *out) {
    const Matrix x = {.values = d->matrix.values, .indices = d->matrix.indices, .single = single, .wide = wide};
    const index_t start = s->entries[row * s->entries_step], count = s->entries[row * s->entries_step + 1] - start;
    const index_t first = s->first, stride = s->stride;
    const double *shift = d->shift;
    real *coefficients = s->coefficients;
    for (index_t e = 0; e < count; e++) {
        const index_t column = matrix_index(&x, x.indices, start + e);
        const double value = matrix_value(&x, start + e);
        out[e] = (Entry){coefficients + (column - first) * stride, (real)(shift ? value - shift[column] : value)};
    }
    return count;
}

/* Classes are taken this many vectors at a time, in registers. */
enum { MOST_VECTORS = 6 };
#define BY_VECTORS(stride, CALL)                                                                                       \
    for (index_t j = 0; j < (stride); j += MOST_VECTORS * REAL_LANES) switch (((stride) - j) / REAL_LANES) {           \
        case 1: CALL(1); break;                                                                                        \
        case 2: CALL(2); break;                                                                                        \
        case 3: CALL(3); break;                                                                                        \
        case 4: CALL(4); break;                                                                                        \
        case 5: CALL(5); break;                                                                                        \
        default: CALL(MOST_VECTORS);                                                                                   \
        }
#define EACH_VECTOR_OF(vectors) _Pragma("GCC unroll 6") for (int v = 0; v < (vectors); v++)

INLINE void gather(const int vectors, const Entry *row, index_t count, index_t j, real *out) {
    vreal sums[MOST_VECTORS] = {{0}};
    for (index_t e = 0; e < count; e++)
        EACH_VECTOR_OF(vectors) sums[v] += row[e].value * REAL_AT(row[e].coefficients + j + v * REAL_LANES);
    EACH_VECTOR_OF(vectors) REAL_AT(out + j + v * REAL_LANES) = sums[v];
}

/* Listed classes are taken in pairs, which share the reads of the entries. */
INLINE void gather_listed(const Entry *row, index_t count, ClassList list, real *out) {
    for (int t = 0; t < list[0]; t += 2) {
        const index_t first = list[1 + t], second = list[MIN(2 + t, list[0])];
        real sums[2] = {0, 0};
        for (index_t e = 0; e < count; e++)
            sums[0] += row[e].value * row[e].coefficients[first], sums[1] += row[e].value * row[e].coefficients[second];
        out[t] = sums[0], out[t + 1] = sums[1];
    }
}

static void scores(const Design *d, const Slice *s, const Batch *batch) {
    const Matrix *x = &d->matrix;
    index_t *ends = s->packed, used = 0;
    Entry *entries = entries_after(ends, batch->count);
    for (index_t i = 0; i < AHEAD; i++) prefetch_entries(x, s, batch, i);
    for (index_t i = 0; i < batch->count; i++) {
        prefetch_entries(x, s, batch, i + AHEAD);
#define PACK(single, wide) pack_row(single, wide, d, s, batch->rows[i], entries + used)
        ends[i] = used += x->single ? (x->wide ? PACK(1, 1) : PACK(1, 0)) : (x->wide ? PACK(0, 1) : PACK(0, 0));
    }
    for (index_t i = 0, start = 0; i < batch->count; start = ends[i++]) {
        real *out = (real *)s->scores + i * s->stride;
#define GATHER(vectors) gather(vectors, entries + start, ends[i] - start, j, out)
        if (batch->lists[i])
            gather_listed(entries + start, ends[i] - start, batch->lists[i], out);
        else
            BY_VECTORS(s->stride, GATHER)
    }
}

/* Both return the inner product of the amounts with the row's scores before its update. */
INLINE vreal scatter(const int vectors, const Entry *row, index_t count, index_t j, const real *amounts) {
    vreal held[MOST_VECTORS], before[MOST_VECTORS] = {{0}}, product = {0};
    EACH_VECTOR_OF(vectors) held[v] = REAL_AT(amounts + j + v * REAL_LANES);
    for (index_t e = 0; e < count; e++) {
        const Entry entry = row[e];
        EACH_VECTOR_OF(vectors) {
            const vreal old = REAL_AT(entry.coefficients + j + v * REAL_LANES);
            before[v] += entry.value * old;
            REAL_AT(entry.coefficients + j + v * REAL_LANES) = old + entry.value * held[v];
        }
    }
    EACH_VECTOR_OF(vectors) product += held[v] * before[v];
    return product;
}

INLINE double scatter_listed(const Entry *row, index_t count, ClassList list, const real *amounts) {
    double product = 0;
    for (int t = 0; t < list[0]; t++) {
        const index_t j = list[1 + t];
        const real amount = amounts[t];
        real before = 0;
        for (index_t e = 0; e < count; e++) {
            const Entry entry = row[e];
            before += entry.value * entry.coefficients[j], entry.coefficients[j] += entry.value * amount;
        }
        product += (double)amount * before;
    }
    return product;
}

static double update(const Design *d, const Slice *s, index_t count, const ClassList *lists, const void *all_amounts) {
    const index_t *ends = s->packed;
    const Entry *entries = entries_after(ends, count);
    double change = 0;
    (void)d;
    for (index_t i = 0, start = 0; i < count; start = ends[i++]) {
        const real *amounts = (const real *)all_amounts + i * s->stride;
        vreal product = {0};
#define SCATTER(vectors) product += scatter(vectors, entries + start, ends[i] - start, j, amounts)
        if (lists[i]) {
            change += scatter_listed(entries + start, ends[i] - start, lists[i], amounts);
            continue;
        }
        BY_VECTORS(s->stride, SCATTER)
        for (int l = 0; l < REAL_LANES; l++) change += product[l];
    }
    return change;
}

const SliceOps TYPED(csr_slice_ops) = {packed_bytes, scores, update, 0};

#ifndef CLOSS_SINGLE
void LEVEL(csr_slice_rows)(const Matrix *x, const index_t *firsts, index_t count, index_t *entries) {
    for (index_t i = 0; i < x->rows; i++) {
        index_t low = *entries++ = matrix_index(x, x->indptr, i);
        for (index_t s = 1; s <= count; s++) {
            for (index_t high = matrix_index(x, x->indptr, i + 1); low < high;) {
                const index_t middle = (low + high) / 2;
                if (s == count || matrix_index(x, x->indices, middle) < firsts[s])
                    low = middle + 1;
                else
                    high = middle;
            }
            *entries++ = low;
        }
    }
}
#endif
