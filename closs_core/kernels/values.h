/* Kernel values between chosen rows of two matrices, both dense or both CSR, made in tiles. */
#pragma once
#include "design/sweep.h"

typedef enum { LINEAR, RBF, POLY, LAPLACIAN } KernelKind;

typedef struct {
    KernelKind kind;
    double gamma, coef0;
    int degree;
    const double *centre; /* taken from dense rows, so that distances far from the origin keep their digits */
} Kernel;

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

    const double *coefficients; /* left x classes */
    index_t classes;
    Table scores;  /* classes by right rows */
    int symmetric; /* left and right are the same rows, so only half of the values are made */
} Sink;

typedef void KernelValues(Team *, const Kernel *, Side left, Side right, const Sink *);
PER_LEVEL(KernelValues, kernel_values_f64);
PER_LEVEL(KernelValues, kernel_values_f32);
