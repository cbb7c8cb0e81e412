#include "design/sparse_scores.h"

enum {
    TASK_ROWS = 128, /* enough to repay handing out a task */
    POLL_ROWS = 16,  /* enough to repay reading the clock */
};

typedef struct {
    Team *team;
    void (*score_row)(Matrix x, Matrix coefficients, index_t row, double *out);
    const Matrix *x, *coefficients;
    index_t classes;
    double *out;
} Scoring;

static void score_dense_row(Matrix x, Matrix b, index_t row, double *out) {
    for (index_t j = 0; j < b.rows; j++) {
        double sum = 0;
        for (index_t a = row_start(&b, j), end = row_end(&b, j); a < end; a++)
            sum += matrix_value(&b, a) * dense_value(&x, row, matrix_index(&b, b.indices, a));
        out[j] = sum;
    }
}

/* Merges the row's sorted columns with each class's. */
static void score_by_merging(Matrix x, Matrix b, index_t row, double *out) {
    const index_t last = row_end(&x, row);
    for (index_t j = 0; j < b.rows; j++)
        for (index_t e = row_start(&x, row), a = row_start(&b, j), end = row_end(&b, j); e < last && a < end;) {
            const index_t ours = matrix_index(&x, x.indices, e), theirs = matrix_index(&b, b.indices, a);
            if (ours == theirs) out[j] += matrix_value(&x, e) * matrix_value(&b, a);
            e += ours <= theirs, a += theirs <= ours;
        }
}

static void score_by_feature(Matrix x, Matrix b, index_t row, double *out) {
    for (index_t e = row_start(&x, row), last = row_end(&x, row); e < last; e++) {
        const index_t k = matrix_index(&x, x.indices, e);
        for (index_t a = row_start(&b, k), end = row_end(&b, k); a < end; a++)
            out[matrix_index(&b, b.indices, a)] += matrix_value(&x, e) * matrix_value(&b, a);
    }
}

static int is_finite_row(Matrix x, index_t row) {
    const index_t first = x.indptr ? row_start(&x, row) : source_row(&x, row) * x.row_step;
    const index_t step = x.indptr ? 1 : x.column_step;
    const index_t count = x.indptr ? row_end(&x, row) - first : x.columns;
    index_t faults = 0;
    for (index_t e = 0; e < count; e++) faults += !isfinite(matrix_value(&x, first + e * step));
    return faults == 0;
}

static void score_rows(void *context, index_t task, int thread) {
    const Scoring *s = context;
    for (index_t row = task * TASK_ROWS; row < MIN((task + 1) * TASK_ROWS, s->x->rows); row++) {
        if (row % POLL_ROWS == POLL_ROWS - 1 && team_stopped(s->team, thread)) return;
        double *out = s->out + row * s->classes;
        if (is_finite_row(*s->x, row))
            s->score_row(*s->x, *s->coefficients, row, out);
        else
            for (index_t j = 0; j < s->classes; j++) out[j] = NAN;
    }
}

void LEVEL(scores_by_class)(Team *team, const Matrix *x, const Matrix *coefficients, double *out) {
    Scoring s = {team, x->indptr ? score_by_merging : score_dense_row, x, coefficients, coefficients->rows, out};
    team_run(team, ceil_div(x->rows, TASK_ROWS), score_rows, &s);
}

void LEVEL(scores_by_feature)(Team *team, const Matrix *x, const Matrix *transposed, double *out) {
    Scoring s = {team, score_by_feature, x, transposed, transposed->columns, out};
    team_run(team, ceil_div(x->rows, TASK_ROWS), score_rows, &s);
}
