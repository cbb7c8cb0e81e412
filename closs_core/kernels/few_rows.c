#define SHORT_VECTORS
#include "kernels/few_rows.h"
#include "kernels/functions.h"

enum { CHUNK = 1024 };  /* support vectors whose values are held at once, in L1 */
#define WAKING_WORK 2.0 /* times a usual task's work, since the threads are asleep between one request and the next */

typedef struct {
    const Kernel *kernel;
    const Matrix *support, *x;
    const double *coefficients;
    index_t classes, row, parts;
    double *entries; /* of the row; for CSR its stored ones, after a 0 */
    int32_t *slots;  /* CSR: each column's place in `entries` */
    double norm;     /* CSR: the row's distance from the origin */
    double *sums;    /* parts x classes */
} Request;

INLINE vec vector_term(const KernelKind kind, vec a, vec b) {
    return kind == RBF ? (a - b) * (a - b) : kind == LAPLACIAN ? vabs(a - b) : a * b;
}

/* Distances or products for four dense support vectors at a time. The last vector of a row overlaps the one before. */
INLINE void dense_sums(const KernelKind kind, const int single, const Request *r, index_t first, index_t count,
                       double *out) {
    const Matrix *s = r->support;
    const index_t last = s->columns - LANES;
    const mask fresh = lane_numbers(0) >= (double)(round_up(last, LANES) - last);
#define LOAD(at) (single ? load_floats((const float *)s->values + (at)) : (vec)AT((const double *)s->values + (at)))
    for (index_t i = 0; i < count; i += 4) {
        index_t starts[4];
        vec sums[4];
        EACH_HELD(4) starts[v] = (first + MIN(i + v, count - 1)) * s->row_step, sums[v] = splat(0);
        /* Four short streams defeat the hardware's prefetcher, so the next four rows are asked for in their order. */
        const index_t item = single ? sizeof(float) : sizeof(double);
        const char *ahead = (const char *)s->values + MIN(first + i + 4, MAX(s->rows - 4, 0)) * s->row_step * item;
        for (index_t k = 0; k < last; k += LANES) {
            for (index_t at = 0; at < 4 * LANES * item; at += CACHE_LINE) __builtin_prefetch(ahead + 4 * k * item + at);
            EACH_HELD(4) sums[v] += vector_term(kind, LOAD(starts[v] + k), AT(r->entries + k));
        }
        EACH_HELD(4) sums[v] += only(fresh, vector_term(kind, LOAD(starts[v] + last), AT(r->entries + last)));
        EACH_HELD(4) out[i + v] = sum_lanes(sums[v]);
    }
#undef LOAD
}

INLINE double scalar_term(const KernelKind kind, double a, double b) {
    return kind == RBF ? (a - b) * (a - b) : kind == LAPLACIAN ? fabs(a - b) : a * b;
}

/* Distances or products of any support vectors with the row. */
INLINE void chunk_sums(const KernelKind kind, const Request *r, index_t first, index_t count, double *out) {
    const Matrix *s = r->support;
    if (!s->indptr && s->columns >= LANES) {
        s->single ? dense_sums(kind, 1, r, first, count, out) : dense_sums(kind, 0, r, first, count, out);
        return;
    }
    for (index_t i = first; i < first + count; i++) {
        double sum = r->norm;
        if (s->indptr) EACH_STORED(s, i) {
                const double own = r->entries[r->slots[matrix_index(s, s->indices, e)]];
                sum += scalar_term(kind, matrix_value(s, e), own) - (kind == LINEAR ? 0 : scalar_term(kind, 0, own));
            }
        for (index_t k = 0; !s->indptr && k < s->columns; k++)
            sum += scalar_term(kind, matrix_value(s, i * s->row_step + k), r->entries[k]);
        out[i - first] = sum;
    }
}

static void chunk_values(const Request *r, index_t first, index_t count, double *out) {
    const Kernel *kernel = r->kernel;
    const index_t padded = round_up(count, PAD);
    memset(out + padded - PAD, 0, PAD * sizeof(double));
    if (!decays(kernel)) {
        chunk_sums(LINEAR, r, first, count, out);
        if (kernel->kind == POLY) apply_polynomial(kernel, out, padded);
        return;
    }
    if (kernel->gamma * r->norm * LOG2_E <= FAR_EXPONENT) {
        kernel->kind == RBF ? chunk_sums(RBF, r, first, count, out) : chunk_sums(LAPLACIAN, r, first, count, out);
        for (index_t i = 0; i < padded; i += LANES) AT(out + i) = -(kernel->gamma * AT(out + i)) * LOG2_E;
    } else { /* a far CSR row, whose norm would cancel */
        for (index_t i = 0; i < count; i++) out[i] = direct_exponent(kernel, r->support, first + i, r->x, r->row);
    }
    exp2_reals(out, padded);
}

static void run_part(void *context, index_t part, int thread) {
    const Request *r = context;
    const index_t n = r->support->rows, stop = n * (part + 1) / r->parts;
    double values[CHUNK], *sums = r->sums + part * r->classes;
    (void)thread;
    memset(sums, 0, r->classes * sizeof(double));
    for (index_t first = n * part / r->parts; first < stop; first += CHUNK) {
        const index_t count = MIN(CHUNK, stop - first), whole = count / LANES * LANES;
        chunk_values(r, first, count, values);
        for (index_t j = 0; j < r->classes; j++) {
            const double *coefficients = r->coefficients + j * n + first;
            double sum = dot(coefficients, values, whole);
            for (index_t i = whole; i < count; i++) sum += coefficients[i] * values[i];
            sums[j] += sum;
        }
    }
}

static void load_row(Request *r) {
    const Matrix *x = r->x;
    if (!x->indptr) {
        for (index_t k = 0; k < x->columns; k++) r->entries[k] = dense_value(x, r->row, k);
        return;
    }
    int32_t used = 1;
    memset(r->slots, 0, x->columns * sizeof(int32_t));
    r->entries[0] = r->norm = 0;
    EACH_STORED(x, r->row) {
        r->slots[matrix_index(x, x->indices, e)] = used;
        r->entries[used++] = matrix_value(x, e);
        if (decays(r->kernel)) r->norm += distance_term(r->kernel, matrix_value(x, e));
    }
}

void LEVEL(few_row_scores)(Team *team, const Kernel *kernel, const Matrix *support, const double *coefficients,
                           index_t classes, const Matrix *x, double *scores) {
    Request r = {.kernel = kernel, .support = support, .x = x, .coefficients = coefficients, .classes = classes};
    const index_t stored =
        x->indptr ? matrix_index(support, support->indptr, support->rows) : support->rows * support->columns;
    r.parts = team_parts((stored + support->rows * classes) / WAKING_WORK, support->rows);
    const index_t entries = x->indptr ? x->longest_row + 1 : x->columns, slots = x->indptr ? x->columns : 0;
    r.sums = (double *)team_memory(team, (r.parts * classes + entries) * sizeof(double) + slots * sizeof(int32_t));
    if (!r.sums) return;
    r.entries = r.sums + r.parts * classes, r.slots = (int32_t *)(r.entries + entries);
    for (; r.row < x->rows; r.row++, scores += classes) {
        load_row(&r);
        team_run(team, r.parts, run_part, &r);
        memcpy(scores, r.sums, classes * sizeof(double));
        for (index_t part = 1; part < r.parts; part++) axpy(1, r.sums + part * classes, scores, classes);
    }
}
