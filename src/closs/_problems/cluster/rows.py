"""Sums over a cluster's rows, and samples of them."""

from collections.abc import Callable

import numpy as np

from ..._core import Team
from ..._rows import Evaluation
from ..._solvers.sampled.samples import Chances, Sample, joined
from ..._types import Floats, Indices
from ..problem import Settings
from . import worker
from .link import Link


class ClusterRows:
    """`WorkingSums` for all partitions: each of its sums is the sum of theirs. The multipliers stay on the workers."""

    multipliers = None

    def __init__(self, link: Link, settings: Settings, team: Team) -> None:
        self.link, self.team = link, team
        self.before_step: Callable[[], None] = lambda: None  # called as each Newton step asks for its gradient
        self.loss, self.margin, self.intercept = settings.loss, settings.margin, settings.intercept
        parts: list[worker.Description] = link.by_partition(worker.describe_rows)
        self.shape, self.order = parts[0].shape, parts[0].order
        self.count = sum(part.count for part in parts)
        self.total_weight = sum(part.total_weight for part in parts)
        self.class_weights: Floats = worker.add(*(part.class_weights for part in parts))
        self.row_entries = sum(part.row_entries * part.count for part in parts) / self.count
        self.allows_single = all(part.allows_single for part in parts)
        self.block_term_cost = max(part.block_term_cost for part in parts)

    def prepare(self, units: Floats | None) -> None:
        self.link.total("prepare", units)

    def measure(self, coefficients: Floats, temperature: float) -> float:
        return self.link.total("measure", coefficients, temperature)

    def rounding(self, coefficients: Floats, temperature: float) -> float:
        return self.link.total("rounding", coefficients, temperature)

    def evaluate(self, settings: Evaluation) -> tuple[Floats, Floats]:
        self.before_step()
        return self.link.total("evaluate", settings)

    def line(self, direction: Floats | None, step_size: float, temperature: float, tau: float) -> Floats:
        return self.link.total("line", direction, step_size, temperature, tau)

    def select(self, importance: Floats, scale: float, seed: int, single: bool) -> float:
        return self.link.total("select", importance, scale, seed, single)

    def hessian_product(self, vector: Floats) -> Floats:
        return self.link.total("hessian_product", vector)

    def hessian_diagonal(self) -> Floats:
        return self.link.total("hessian_diagonal")

    def hessian_blocks(
        self, importance: Floats, scale: float, seed: int, single: bool, pairs: bool, spare: Floats | None
    ) -> Floats:
        return self.link.total("hessian_blocks", importance, scale, seed, single, pairs, None)

    def flows(self, multipliers: Floats | None, predicted: bool) -> Floats:
        assert multipliers is None
        return self.link.total("flows", None, predicted)

    def dual_terms(self, multipliers: Floats | None, keep: Floats | None, temperature: float) -> tuple[float, Floats]:
        assert multipliers is None
        return self.link.total("dual_terms", None, keep, temperature)

    def absolute_sums(self) -> Floats:
        return self.link.total("absolute_sums")

    def use_columns(self, columns: Indices | None) -> float:
        return self.link.total("use_columns", columns)

    def select_coefficients(
        self, classes: Indices, columns: Indices, importance: Floats, seed: int, single: bool
    ) -> float:
        return self.link.total("select_coefficients", classes, columns, importance, seed, single)

    def working_product(self, vector: Floats) -> Floats:
        return self.link.total("working_product", vector)

    def working_diagonal(self) -> Floats:
        return self.link.total("working_diagonal")

    def working_blocks(self, importance: Floats, terms: float, seed: int) -> Floats:
        return self.link.total("working_blocks", importance, terms, seed)


class ClusterSampler:
    """The `Sampler` of all partitions. Each call is one round trip. `offsets` gives each partition's first row."""

    def __init__(self, link: Link, offsets: dict[int, int]) -> None:
        self.link, self.offsets = link, offsets
        self.sizes: list[int] = []  # of each partition's part of the last sample

    def draw(self, by_class: Floats, seed: int) -> Sample:
        return joined(self.link.by_partition(worker.each, "draw", self.offsets, by_class, seed))

    def survey(self, coefficients: Floats, temperature: float, chances: Chances) -> tuple[float, Floats, Sample]:
        parts = self.link.by_partition(worker.each, "survey", self.offsets, coefficients, temperature, chances)
        losses, gradients, samples = zip(*parts, strict=True)
        self.sizes = [len(sample.labels) for sample in samples]
        return sum(losses), worker.add(*gradients), joined(samples)

    def set_multipliers(self, multipliers: Floats) -> None:
        parts = np.split(multipliers, np.cumsum(self.sizes)[:-1], axis=1)
        firsts = sorted(set(self.offsets.values()))[:-1]  # of the partitions that have rows
        self.link.by_partition(worker.each, "set_multipliers", self.offsets, dict(zip(firsts, parts, strict=True)))
