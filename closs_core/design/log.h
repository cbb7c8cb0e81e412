/* A record of additions to the sums, for other threads to make later. */
#pragma once
#include "design/sweep.h"

/* Additions, each followed by the arrays that it points to. */
struct Log {
    char *start, *end, *limit;
};

/* A bound on what `rows` rows take, whether they come in chunks or singly with chosen classes. */
INLINE size_t log_capacity(index_t rows, index_t classes) {
    return (rows + PAD) * (sizeof(Addition) + (classes + 2) * (sizeof(double) + sizeof(int32_t)));
}

INLINE size_t logged_bytes(const Addition *a, index_t classes) {
    const index_t factors = a->chosen ? a->chosen_count : classes * round_up(a->count, PAD);
    return sizeof(Addition) + (a->count + factors) * sizeof(double) + round_up(a->chosen_count, 2) * sizeof(int32_t);
}

INLINE void write_log(Log *log, const Addition *a, index_t classes) {
    const index_t padded = round_up(a->count, PAD);
    Addition *copy = (Addition *)log->end;
    index_t *rows = (index_t *)(copy + 1);
    double *factors = (double *)(rows + a->count);
    *copy = *a;
    copy->rows = memcpy(rows, a->rows, a->count * sizeof(index_t)), copy->factors = factors, copy->stride = padded;
    if (a->chosen) {
        memcpy(factors, a->factors, a->chosen_count * sizeof(double));
        copy->chosen = memcpy(factors + a->chosen_count, a->chosen, a->chosen_count * sizeof(int32_t));
    } else {
        for (index_t j = 0; j < classes; j++)
            memcpy(factors + j * padded, a->factors + j * a->stride, padded * sizeof(double));
    }
    log->end += logged_bytes(a, classes);
}
