"""Type names shared by the package."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.integer[Any]]
MatrixLike: TypeAlias = Any  # what callers pass: an array, a sparse matrix, a DataFrame or nested lists
Table: TypeAlias = Any  # what validation returns: a float array or a canonical CSR matrix
