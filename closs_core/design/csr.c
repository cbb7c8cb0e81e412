/* CSR rows. Coefficients keep their classes contiguous, so each stored entry meets one run of memory. */
#define SHORT_VECTORS
#include "design/design.h"

typedef struct {
    Entries entries;
    index_t rows[];
} Chunk;

typedef struct {
    index_t column;
    double value;
} RowEntry;

/* A row in one form, whatever the types of the matrix. */
typedef struct {
    index_t count;
    RowEntry at[];
} Row;

static size_t model_bytes(const Design *d) { return d->classes * design_columns(d) * sizeof(double); }
static size_t chunk_bytes(const Design *d) { return sizeof(Chunk) + d->chunk_rows * sizeof(index_t); }

/* The scratch holds one Row, and then a number for each class. */
static size_t row_bytes(const Design *d) {
    return round_up(sizeof(Row) + (d->matrix.longest_row + 1) * sizeof(RowEntry), CLASS_PAD * sizeof(double));
}
static size_t scratch_bytes(const Design *d) { return row_bytes(d) + d->classes * sizeof(double); }
static double *class_scratch(const Design *d, void *scratch) { return (double *)((char *)scratch + row_bytes(d)); }

static const void *import_coefficients(const Design *d, const double *coefficients, void *buffer) {
    (void)d, (void)buffer;
    return coefficients;
}

static void export_sums(const Design *d, char *sums, index_t parts, size_t step, Columns range, double *out) {
    const index_t at = range.first * d->classes, count = (range.last - range.first) * d->classes;
    memcpy(out + at, (double *)sums + at, count * sizeof(double));
    for (index_t part = 1; part < parts; part++) axpy(1, (double *)(sums + part * step) + at, out + at, count);
}

INLINE Row *read_entries(const Design *d, index_t start, index_t count, Entries entries, void *scratch) {
    const Matrix x = d->matrix;
    Row *row = scratch;
    for (index_t e = 0; e < count; e++) {
        row->at[e].column = matrix_index(&x, x.indices, start + e);
        row->at[e].value = matrix_value(&x, start + e);
    }
    if (d->shift)
        for (index_t e = 0; e < count; e++) row->at[e].value -= d->shift[row->at[e].column];
    if (entries != VALUES)
        for (index_t e = 0; e < count; e++) row->at[e].value = entries == SQUARES ? pow(row->at[e].value, 2) : 1;
    row->at[count].column = x.columns, row->at[count].value = d->constant;
    row->count = count + (d->constant != 0);
    return row;
}

INLINE Row *read_row(const Design *d, index_t i, Entries entries, void *scratch) {
    const Matrix *x = &d->matrix;
    const index_t start = row_start(x, i);
    return read_entries(d, start, row_end(x, i) - start, entries, scratch);
}

INLINE void dot_vectors(const int vectors, const Row *row, const double *coefficients, index_t m, double *out) {
    vec sums[6] = {{0}};
    for (index_t e = 0; e < row->count; e++)
        for (int v = 0; v < vectors; v++)
            sums[v] += row->at[e].value * AT(coefficients + row->at[e].column * m + v * LANES);
    for (int v = 0; v < vectors; v++) AT(out + v * LANES) = sums[v];
}

INLINE double dot_class(const Row *row, const double *coefficients, index_t m) {
    double even = 0, odd = 0;
    index_t e = 0;
    for (; e + 1 < row->count; e += 2) {
        even += row->at[e].value * coefficients[row->at[e].column * m];
        odd += row->at[e + 1].value * coefficients[row->at[e + 1].column * m];
    }
    return even + odd + (e < row->count ? row->at[e].value * coefficients[row->at[e].column * m] : 0);
}

static void dot_classes(const Row *row, const double *coefficients, index_t m, double *out) {
    index_t j = 0;
    for (; m - j >= 6 * LANES; j += 6 * LANES) dot_vectors(6, row, coefficients + j, m, out + j);
#define CASE(V)                                                                                                        \
    case V: dot_vectors(V, row, coefficients + j, m, out + j); break;
    switch ((m - j) / LANES) { CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) }
    if (m % LANES && m > LANES) dot_vectors(1, row, coefficients + m - LANES, m, out + m - LANES);
    if (m < LANES)
        for (j = 0; j < m; j++) out[j] = dot_class(row, coefficients + j, m);
}

static void add_classes(const Row *row, const double *restrict amounts, index_t m, double *coefficients) {
    for (index_t e = 0; e < row->count; e++) axpy(row->at[e].value, amounts, coefficients + row->at[e].column * m, m);
}

static void load(const Design *d, const index_t *rows, index_t count, Entries entries, void *buffer) {
    (void)d;
    Chunk *chunk = buffer;
    chunk->entries = entries;
    memcpy(chunk->rows, rows, count * sizeof(index_t));
}

static void square(const Design *d, void *chunk, index_t count) {
    (void)d, (void)count;
    ((Chunk *)chunk)->entries = SQUARES;
}

static void multiply(const Design *d, const void *buffer, index_t count, const void *coefficients, double *out,
                     index_t stride, void *scratch, Prefetch *prefetch) {
    (void)prefetch;
    const Chunk *chunk = buffer;
    const int m = d->classes;
    double *scores = class_scratch(d, scratch);
    for (index_t i = 0; i < round_up(count, PAD); i++) {
        if (i < count) dot_classes(read_row(d, chunk->rows[i], chunk->entries, scratch), coefficients, m, scores);
        for (int j = 0; j < m; j++) out[j * stride + i] = i < count ? scores[j] : 0;
    }
}

static void accumulate(const Design *d, const void *buffer, index_t count, const double *factors, index_t stride,
                       void *sums, void *scratch, Prefetch *prefetch) {
    (void)prefetch;
    const Chunk *chunk = buffer;
    const int m = d->classes;
    double *amounts = class_scratch(d, scratch);
    for (index_t i = 0; i < count; i++) {
        for (int j = 0; j < m; j++) amounts[j] = factors[j * stride + i];
        add_classes(read_row(d, chunk->rows[i], chunk->entries, scratch), amounts, m, sums);
    }
}

static void gram(const Design *d, const index_t *rows, const double *weights, index_t count, void *block,
                 void *scratch) {
    const index_t width = design_width(d);
    for (index_t i = 0; i < count; i++) {
        const Row *row = read_row(d, rows[i], VALUES, scratch);
        for (index_t e = 0; e < row->count; e++) {
            double *out = (double *)block + row->at[e].column * width, factor = weights[i] * row->at[e].value;
            for (index_t f = e; f < row->count; f++) out[row->at[f].column] += factor * row->at[f].value;
        }
    }
}

static void row_scores(const Design *d, void *scratch, const void *coefficients, index_t i, const int32_t *chosen,
                       int count, double *out) {
    const Row *row = read_row(d, i, VALUES, scratch);
    if (!chosen) dot_classes(row, coefficients, d->classes, out);
    for (int t = 0; chosen && t < count; t++)
        out[t] = dot_class(row, (const double *)coefficients + chosen[t], d->classes);
}

static void row_update(const Design *d, void *scratch, void *coefficients, index_t i, const int32_t *chosen, int count,
                       const double *amounts) {
    (void)i;
    const Row *row = scratch;
    const index_t m = d->classes;
    if (!chosen) add_classes(row, amounts, m, coefficients);
    for (int t = 0; chosen && t < count; t++) {
        double *column = (double *)coefficients + chosen[t], amount = amounts[t];
        for (index_t e = 0; e < row->count; e++) column[row->at[e].column * m] += amount * row->at[e].value;
    }
}

static int compare_indices(const void *a, const void *b) {
    return (*(const index_t *)a > *(const index_t *)b) - (*(const index_t *)a < *(const index_t *)b);
}

/* At quantiles of a sample of the entries, since a few columns often hold most of them. */
static void cut_columns(const Design *d, index_t blocks, index_t *bounds) {
    enum { SAMPLES = 256 }; /* several for each block, and sorted in some microseconds */
    const Matrix *x = &d->matrix;
    const index_t stored = entries_before(x, x->rows);
    index_t sample[SAMPLES] = {0};
    uint64_t state = 0;
    for (int s = 0; stored && s < SAMPLES; s++) {
        const index_t entry = (index_t)(uniform(&state) * (double)(stored - 1));
        index_t row = 0; /* the one that holds the entry, by bisection */
        for (index_t high = x->rows; high - row > 1;) {
            const index_t middle = row + (high - row) / 2;
            if (entries_before(x, middle) <= entry)
                row = middle;
            else
                high = middle;
        }
        sample[s] = matrix_index(x, x->indices, row_start(x, row) + entry - entries_before(x, row));
    }
    qsort(sample, SAMPLES, sizeof(index_t), compare_indices);
    for (index_t b = 1; b < blocks; b++) bounds[b] = sample[b * SAMPLES / blocks];
    bounds[0] = 0, bounds[blocks] = design_columns(d);
}

/* The first of the entries low .. high - 1 whose column is at least `column`, or else `high`. */
static index_t find_entry(const Matrix *x, index_t low, index_t high, index_t column) {
    while (low < high) {
        const index_t middle = low + (high - low) / 2;
        if (matrix_index(x, x->indices, middle) < column)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void add_columns(const Design *d, const Addition *a, Columns range, void *sums, void *chunk, void *scratch) {
    (void)chunk;
    const Matrix *x = &d->matrix;
    double *amounts = class_scratch(d, scratch);
    for (index_t i = 0; i < a->count; i++) {
        const index_t end = row_end(x, a->rows[i]);
        const index_t start = find_entry(x, row_start(x, a->rows[i]), end, range.first);
        Row *row = read_entries(d, start, find_entry(x, start, end, range.last) - start, a->entries, scratch);
        if (range.last < design_columns(d)) row->count -= d->constant != 0; /* that column is in the last block */
        if (row->count == 0) continue;
        for (int j = 0; !a->chosen && j < d->classes; j++) amounts[j] = a->factors[j * a->stride + i];
        row_update(d, row, sums, a->rows[i], a->chosen, a->chosen_count, a->chosen ? a->factors : amounts);
    }
}

const DesignOps LEVEL(csr_ops) = {
    model_bytes, chunk_bytes, scratch_bytes, import_coefficients,      export_sums, load,       square,
    multiply,    accumulate,  gram,          {row_scores, row_update}, cut_columns, add_columns};
