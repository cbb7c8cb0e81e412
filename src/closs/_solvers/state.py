"""What one fit hands to the next."""

from dataclasses import dataclass

from .._types import Floats


@dataclass
class State:
    """A point to start from, and the problem that it solved."""

    weights: Floats  # classes x (features, then the intercept if there is one)
    C: float
    temperature: float
    tau: float = 0.0  # the extra temperature that the cooling had come down to
    multipliers: Floats | None = None  # classes x rows; pickles leave it out, and it is only ever a hint
    draft: bool = False  # its certificate rests on cached scores, and awaits float64 ones
