/* Kernel values between chosen rows of two matrices, both dense or both CSR. */
#pragma once
#include "design/sweep.h"

typedef enum { LINEAR, RBF, POLY, LAPLACIAN } KernelKind;

typedef struct {
    KernelKind kind;
    double gamma, coef0;
    int degree;
    const double *centre;   /* taken from every row, so that distances far from the origin keep their digits */
    const index_t *shifted; /* the columns where the centre is not 0, in order */
    index_t shifted_count;
} Kernel;

/* Whether the kernel falls from 1 towards 0 with distance. */
INLINE int decays(const Kernel *kernel) { return kernel->kind == RBF || kernel->kind == LAPLACIAN; }

/* A row is far from the centre c if K(x, c) < 2^-FAR_EXPONENT. The rounding of |x|^2 + |z|^2 - 2 x.z then costs more
 * than two digits of a value, so close pairs of far rows are recomputed from their differences. */
enum { FAR_EXPONENT = 128 };

typedef struct {
    const Matrix *matrix;
    const index_t *rows;
    index_t count;
} Side;

/* How values are stored, by their size in bytes. A coarse value counts steps of 1 / COARSE_STEPS, from 0 to 1. */
typedef enum { COARSE = 2, SINGLE = 4, DOUBLE = 8 } Storage;
enum { COARSE_STEPS = UINT16_MAX };

/* Where the values K(left[i], right[k]) go: into a matrix, or into its product with coefficients. */
typedef struct {
    void *values; /* row i is at values + (slots ? slots[i] : i) * stride elements */
    const index_t *slots;
    index_t stride;
    Storage storage;

    Table coefficients; /* classes by left rows; zeros cost nothing */
    index_t classes;
    Table scores;  /* classes by right rows; the product is added */
    int symmetric; /* left and right are the same rows, so only half of the values are made */
} Sink;

/* It takes the team's workspace. */
typedef void KernelValues(Team *, const Kernel *, Side left, Side right, const Sink *);
PER_LEVEL(KernelValues, kernel_values_f64);
PER_LEVEL(KernelValues, kernel_values_f32);
