#include "runtime/blas.h"

Blas closs_blas[2];
