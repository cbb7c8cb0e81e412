"""The record of a fit."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

Status = Literal["converged", "max_iter", "max_time", "stalled"]
HISTORY_DTYPE = np.dtype([("seconds", "f8"), ("temperature", "f8"), ("objective", "f8"), ("gap", "f8")])


@dataclass(frozen=True)
class FitReport:
    """How a fit ended, and how close to optimal its model provably is.

    Attributes
    ----------
    status : {"converged", "max_iter", "max_time", "stalled"}
    objective : float
        The objective of the model returned.
    gap : float
        ``(objective - lower bound) / objective``, where the bound comes from a feasible dual point.
    solver : str
        The solver that finished the fit.
    n_iter : int
        Newton steps, or full passes' worth of dual work.
    seconds : float
    history : record array
        A row for each iteration: ``seconds`` since the start, the ``temperature`` worked at, the best ``objective``
        so far, and its ``gap`` to the final lower bound.
    """

    status: Status
    objective: float
    gap: float
    solver: str
    n_iter: int
    seconds: float
    history: np.recarray[Any, Any] = field(repr=False, compare=False)


FitReport.__module__ = "closs"
