"""What Newton's method needs of the data."""

from typing import Literal, Protocol, TypedDict

from ._core import Team
from ._types import Floats, Indices


class Evaluation(TypedDict):
    """The settings of one gradient pass. closs_core/rows/rows.h describes the fields."""

    step_size: float
    temperature: float
    tau: float
    update_multipliers: int
    old_temperature: float
    old_tau: float
    floor: float
    heavy_weight: float
    extra_margin: float
    memory: float
    damping: float
    negligible: float


class RowSums(Protocol):
    """Labelled, weighted rows under a loss: in memory, computed on demand, or on a cluster.

    Results are weighted sums over the rows, so those for parts of the rows add up to that for all. They leave out the
    factor C, unless a `scale` brings it in. Coefficients, gradients and directions have `shape`, classes x columns,
    with the intercept in the last column.
    Multipliers are classes x rows; None stands for those that the rows hold.
    """

    team: Team
    loss: str
    margin: float
    intercept: bool
    count: int
    total_weight: float
    class_weights: Floats  # each class's total
    shape: tuple[int, int]
    order: Literal["C", "F"]  # the memory order in which coefficients are read fastest
    row_entries: float  # stored in an average row
    allows_single: bool  # whether curvature can be computed in float32
    block_term_cost: float  # of a term of `hessian_blocks`, as a multiple of its own products

    @property
    def multipliers(self) -> Floats | None:
        """Those that the rows hold, if this process can reach them."""

    def prepare(self, units: Floats | None) -> None:
        """Allocates the per-row state. `units` weighs each column's square in a row's leverage, for sampling."""

    def measure(self, coefficients: Floats, temperature: float) -> float:
        """Moves to `coefficients`, and returns the loss there."""

    def rounding(self, coefficients: Floats, temperature: float) -> float:
        """How much more than `measure` the loss could be, given the rounding of the scores."""

    def evaluate(self, settings: Evaluation) -> tuple[Floats, Floats]:
        """The gradient, and the totals that rows.h lists."""

    def line(self, direction: Floats | None, step_size: float, temperature: float, tau: float) -> Floats:
        """The loss at a step along `direction` (None: the last one); then the smoothed loss's first and second
        derivatives there, and its value."""

    def select(self, importance: Floats, scale: float, seed: int, single: bool) -> float:
        """Samples the rows for `hessian_product`, and returns about how many."""

    def hessian_product(self, vector: Floats) -> Floats:
        """The sampled Hessian, times `scale`, times `vector`."""

    def hessian_diagonal(self) -> Floats:
        """The sampled Hessian's diagonal, without `scale`."""

    def hessian_blocks(
        self, importance: Floats, scale: float, seed: int, single: bool, pairs: bool, spare: Floats | None
    ) -> Floats:
        """Upper triangles of sampled Gram blocks, by pair of classes or by class. It may reuse the array `spare`."""

    def flows(self, multipliers: Floats | None, predicted: bool) -> Floats:
        """Projects the multipliers onto their domain, and returns their sums by own and other class."""

    def dual_terms(self, multipliers: Floats | None, keep: Floats | None, temperature: float) -> tuple[float, Floats]:
        """Scales the multipliers by `keep`. Returns their margin and entropy terms in the dual, and their gradient."""


class WorkingSums(RowSums, Protocol):
    """What a fit with a sparsity penalty needs besides. A working set is some entries of a table of coefficients, and
    its vectors hold a number for each. No sum here is scaled."""

    def absolute_sums(self) -> Floats:
        """Each shifted column's sum of absolute values."""

    def use_columns(self, columns: Indices | None) -> float:
        """From now on, tables hold only these features, in rising order, and the intercepts. None stands for all. The
        rows keep their state. Returns the number of entries stored in those columns."""

    def select_coefficients(
        self, classes: Indices, columns: Indices, importance: Floats, seed: int, single: bool
    ) -> float:
        """Sets the working set, sorted by column and class, and samples rows as `select` does."""

    def working_product(self, vector: Floats) -> Floats:
        """The sampled Hessian on the working set, times `vector`."""

    def working_diagonal(self) -> Floats:
        """Its diagonal."""

    def working_blocks(self, importance: Floats, terms: float, seed: int) -> Floats:
        """An estimate of its block for each class, as lower triangles packed by row. Dense rows are sampled by
        `importance`, and sparse ones at about `terms` for each coefficient. The next call overwrites it."""
