#include "rows/working_rows.h"

static void visit_rows(Work *w, void *context) {
    const Rows *rows = context;
    const Matrix x = w->data->design.matrix;
    const double *shift = w->data->design.shift;
    double *restrict sums = w->totals;
    for (index_t row = w->first; row < w->first + w->count; row++) {
        const double weight = rows->weights[row];
        if (weight == 0) continue;
        if (!x.indptr) {
            for (index_t k = 0; k < x.columns; k++)
                sums[k] += weight * fabs(matrix_value(&x, row * x.row_step + k * x.column_step) - shift[k]);
            continue;
        }
        for (index_t e = matrix_index(&x, x.indptr, row), end = matrix_index(&x, x.indptr, row + 1); e < end; e++) {
            const index_t k = matrix_index(&x, x.indices, e);
            sums[k] += weight * fabs(matrix_value(&x, e) - (shift ? shift[k] : 0));
        }
    }
}

void LEVEL(rows_absolute_sums)(const Data *data, const Rows *rows, double *sums) {
    const index_t count = data->design.matrix.columns;
    sweep(data, (Pass){.visit = visit_rows, .context = (void *)rows, .totals = sums, .total_count = count});
}
