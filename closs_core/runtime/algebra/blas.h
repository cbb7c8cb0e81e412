/* SciPy's BLAS, as a table of function pointers filled at import, so that the extension links no BLAS of its own. */
#pragma once
#include "runtime/base.h"

typedef CLOSS_BLAS_INT blas_int;

typedef struct {
    void *gemm, *syrk, *trsv;
} Blas;

extern Blas closs_blas[2]; /* float64, float32 */

#define BLAS (closs_blas[sizeof(real) == sizeof(float)])
typedef void (*Gemm)(const char *, const char *, const blas_int *, const blas_int *, const blas_int *, const real *,
                     const real *, const blas_int *, const real *, const blas_int *, const real *, real *,
                     const blas_int *);
typedef void (*Syrk)(const char *, const char *, const blas_int *, const blas_int *, const real *, const real *,
                     const blas_int *, const real *, real *, const blas_int *);
typedef void (*Trsv)(const char *, const char *, const char *, const blas_int *, const real *, const blas_int *, real *,
                     const blas_int *);
