# cython: language_level=3, boundscheck=False, nonecheck=True, annotation_typing=False, infer_types=False
"""The compiled core of closs. Each layer uses only those included before it."""

cimport cython
cimport native as c
from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_CheckSignals
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.math cimport INFINITY, fabs, fma, rint, sqrt
from libc.stdint cimport int32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memset
from native cimport index_t

import math
import os
import time
from collections import namedtuple

import numpy as np
from scipy.linalg import cython_blas

include "runtime/work.pxi"
include "runtime/runtime.pxi"
include "runtime/algebra/coefficients.pxi"
include "penalties/penalty.pxi"
include "penalties/ridge.pxi"
include "penalties/sparse.pxi"
include "losses/losses.pxi"
include "design/design.pxi"
include "design/sparse_scores.pxi"
include "trees/trees.pxi"
include "rows/rows.pxi"
include "rows/working/working_rows.pxi"
include "kernels/values.pxi"
include "kernels/factor/factor.pxi"
include "kernels/cache/cache.pxi"
include "solvers/newton/cholesky.pxi"
include "solvers/newton/preconditioners.pxi"
include "solvers/newton/conjugate_gradients.pxi"
include "solvers/newton/line_search.pxi"
include "solvers/duality.pxi"
include "solvers/newton/newton.pxi"
include "solvers/ascent/epochs.pxi"
include "solvers/proximal/subproblem.pxi"
include "solvers/proximal/proximal_newton.pxi"
include "solvers/kernel/ascent.pxi"
