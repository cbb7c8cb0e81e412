from .._types import Floats
from .runtime import Team

class Penalty:
    features: int
    def __init__(self, features: int) -> None: ...
    def value(self, coefficients: Floats) -> float: ...

class Ridge(Penalty): ...

class SparsePenalty(Penalty):
    l1: float
    l2: float
    grouped: bool
    centred: bool
    def __init__(
        self, team: Team, features: int, l1_ratio: float, *, grouped: bool, centred: bool, intercept: bool
    ) -> None: ...
    def duals(self, gradient: Floats) -> tuple[Floats, float]: ...
    def priorities(self, coefficients: Floats, gradient: Floats, metric: Floats, share: float) -> Floats: ...
