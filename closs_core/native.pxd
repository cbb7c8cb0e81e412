# Declarations of the C side. The headers say what each means.

from libc.stdint cimport int32_t, int64_t, uint64_t

include "runtime/declarations.pxi"
include "runtime/algebra/declarations.pxi"
include "losses/declarations.pxi"
include "design/declarations.pxi"
include "trees/declarations.pxi"
include "penalties/sparse_declarations.pxi"
include "rows/declarations.pxi"
include "rows/working/declarations.pxi"
include "kernels/values_declarations.pxi"
include "solvers/newton/declarations.pxi"
include "solvers/ascent/declarations.pxi"
include "solvers/proximal/declarations.pxi"
include "solvers/kernel/declarations.pxi"
