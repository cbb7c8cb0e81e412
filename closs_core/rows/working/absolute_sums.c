#include "rows/working/working_rows.h"

static void visit_rows(Work *w, void *context) {
    const Rows *rows = context;
    const Matrix x = w->data->design.matrix;
    const double *shift = w->data->design.shift;
    double *restrict sums = w->totals;
    for (index_t row = w->first; row < w->first + w->count; row++) {
        const double weight = rows->weights[row];
        if (weight == 0) continue;
        if (!x.indptr) {
            const index_t start = source_row(&x, row) * x.row_step;
            for (index_t k = 0; k < x.columns; k++)
                sums[k] += weight * fabs(matrix_value(&x, start + k * x.column_step) - shift[k]);
            continue;
        }
        for (index_t e = row_start(&x, row), end = row_end(&x, row); e < end; e++) {
            const index_t k = matrix_index(&x, x.indices, e);
            sums[k] += weight * fabs(matrix_value(&x, e) - (shift ? shift[k] : 0));
        }
    }
}

void LEVEL(rows_absolute_sums)(const Data *data, const Rows *rows, double *sums) {
    const index_t count = data->design.matrix.columns;
    sweep(data, (Pass){.visit = visit_rows, .context = (void *)rows, .totals = sums, .total_count = count});
}
