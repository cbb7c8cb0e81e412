import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._types import Floats, Indices
from .design import Matrix
from .runtime import Team

TREE_NODE: np.dtype[np.void]
MAX_TREE_ROWS: int

class SortedColumns:
    columns: int
    def __init__(
        self, rows: int, features: ArrayLike, starts: ArrayLike, entry_rows: Indices, entry_values: Floats
    ) -> None: ...
    def grow(
        self, team: Team, responses: Floats, weights: Floats, priority: Indices, max_leaves: int
    ) -> tuple[NDArray[np.void], Floats]: ...

class Trees:
    nodes: NDArray[np.void]
    node_counts: Indices
    features: int
    classes: int
    rounds: int
    def __init__(self, nodes: NDArray[np.void], node_counts: ArrayLike, features: int, classes: int) -> None: ...
    def add_values(self, team: Team, X: Matrix, first: int, end: int, totals: Floats) -> None: ...
