#include "runtime/algebra/blas.h"

Blas closs_blas[2];
