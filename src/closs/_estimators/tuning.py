"""The search behind LinearMCLCV and KernelMCLCV: which candidates to try, and in what order.

Every candidate is fitted on all folds before the next is chosen. Each fold walks a path: its problem stays open, and
each fit starts from an earlier one.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import repeat
from typing import NamedTuple

import numpy as np

from .._core import Team
from .._problems.problem import Problem
from .._solvers.result import Point
from .._solvers.stopping import StoppingRule
from .._types import Floats
from .base import BaseMCL
from .calibration import fit_scale, row_losses, without_outliers
from .folds import Fold, FoldFit
from .paths import cheapest_order
from .scoring import Measures

Gamma = float | str | None  # None for a model that has none

# The ratios between the values tried. Scores are flat near their peak, so the nearest value loses under about 1%.
C_RATIO, GAMMA_RATIO = 4.0, 2.5
MOST_STEPS = 20  # in one direction; it only ends a search whose score rises for ever
STEPS_BEFORE_GAMMA = 2  # of C; a need for more points to a kernel that is too wide, where fits at large C are slow
# A change of score is no reason to go on if it is under this share of the score, which is below the error of a loose
# fit, or under what this share of one row's unit loss adds to the mean.
FLAT_SHARE, FLAT_ROWS = 0.001, 0.05
# On separable rows the score creeps up with C without end, so past the first few steps it must gain this larger share.
FAR_FLAT_SHARE, NEAR_STEPS = 0.005, 3
# The score is level where a kernel is so wide that it acts as a linear one, and where a sparse model has next to no
# features. The search goes up through this many such steps.
PATIENCE = 3
# A model whose scores need this scale, per unit of margin, is all but the limit as C falls to 0. Its score is level
# too. A smaller C could change only the intercepts' share of the scores, which does not carry over to the refit.
FAINT_SCALE = 50.0


class Candidate(NamedTuple):
    C: float
    temperature: float
    gamma: Gamma = None


@dataclass(frozen=True)
class Space:
    """The candidates. Where a list is None, the search goes outwards from the first value in whole steps."""

    Cs: Sequence[float] | None
    temperatures: Sequence[float]
    gammas: Sequence[Gamma] | None
    first_C: float
    first_gamma: float = 1.0
    empty_at_first_C: bool = False  # as under a sparsity penalty, so that no smaller C is worth trying
    last_temperature: float | None = None  # tried once, at the best of the other candidates


@dataclass(frozen=True, eq=False)
class Trial:
    """A candidate's results on all folds."""

    candidate: Candidate
    scale: float  # of the probabilities
    score: float  # the mean over the folds, by the user's scorer if there is one
    default_score: float
    losses: Floats  # of each held-out row; minus their weighted mean is the default score
    measures: list[Measures]

    @property
    def rank(self) -> tuple[float, float]:
        """Larger is better. The default score breaks ties, which are common for accuracy."""
        return -math.inf if math.isnan(self.score) else self.score, self.default_score


class OutOfTime(Exception):
    """The search's share of `max_time` is used up."""


@dataclass
class Search:
    """Tries candidates on the folds. Only the fits of the best and the latest are kept, as starts."""

    folds: list[Fold]
    model_for: Callable[[Candidate], BaseMCL]  # an unfitted one
    rule: StoppingRule
    rows: float  # held out, in effect
    margin: float  # the size of a well-fitted model's scores
    scorer: Callable[[Fold, FoldFit, float], float] | None  # given the scale of the probabilities
    map: Callable[..., Iterator[FoldFit]]  # the built-in, or a thread pool's
    on_trial: Callable[[Trial], None]
    team: Team
    trials: dict[Candidate, Trial] = field(default_factory=dict)
    fits: dict[Candidate, list[FoldFit]] = field(default_factory=dict)

    @property
    def best(self) -> Trial:
        return _best(self.trials.values())

    @cached_property
    def _shares(self) -> Floats:
        """Each held-out row's weight in a mean over the folds."""
        weights = [fold.test_weights / fold.test_weights.sum() for fold in self.folds]
        return np.concatenate(weights) / len(weights)

    def run(self, space: Space) -> None:
        """Tries the lists that were given in full, and searches each other parameter in turn.

        Raises OutOfTime only once there is a trial.
        """
        if space.gammas is None:
            self._search_gamma(space)
        for gamma in space.gammas or ():
            self._search_C(space, gamma)
        if space.last_temperature is not None:
            self._trial(self.best.candidate._replace(temperature=space.last_temperature))

    def _search_gamma(self, space: Space) -> None:
        """Searches C, then gamma, then C again."""
        first, probe = self._search_C(space, space.first_gamma, STEPS_BEFORE_GAMMA), partial(self._probe, space)
        rising = self._best_step(space) == STEPS_BEFORE_GAMMA
        self._climb(lambda step: probe(space.first_gamma * GAMMA_RATIO**step) if step else first, 0, PATIENCE)
        gamma = self.best.candidate.gamma
        assert isinstance(gamma, float)
        if rising or gamma > space.first_gamma * GAMMA_RATIO:  # one step narrower hardly moves the best C
            self._search_C(space, gamma)
        elif gamma < space.first_gamma:  # the probes raised C by more than the wider kernel needs
            self._search_C(space, gamma, self._best_step(space))

    def _search_C(self, space: Space, gamma: Gamma, highest: int = MOST_STEPS) -> Trial:
        """The best trial at this gamma."""
        if space.Cs is not None:
            pairs = cheapest_order([(C, temperature) for C in space.Cs for temperature in space.temperatures])
            return _best([self._trial(Candidate(C, temperature, gamma)) for C, temperature in pairs])
        lines = [partial(self._at_step, space, T, gamma) for T in sorted(space.temperatures, reverse=True)]
        patience, lowest = (PATIENCE, 0) if space.empty_at_first_C else (0, -MOST_STEPS)
        return _best([self._climb(line, self._best_step(space), patience, lowest, highest) for line in lines])

    def _probe(self, space: Space, gamma: float) -> Trial:
        """A trial of this gamma beside the best so far."""
        if space.Cs is not None:
            return self._search_C(space, gamma)
        best = self.best.candidate
        wider = gamma < space.first_gamma  # a wider kernel varies less, so the same fit needs a larger C
        return self._at_step(space, best.temperature, gamma, self._best_step(space) + wider)

    def _at_step(self, space: Space, temperature: float, gamma: Gamma, step: int) -> Trial:
        return self._trial(Candidate(space.first_C * C_RATIO**step, temperature, gamma))

    def _best_step(self, space: Space) -> int:
        return round(math.log(self.best.candidate.C / space.first_C, C_RATIO)) if self.trials else 0

    def _climb(
        self,
        at: Callable[[int], Trial],
        start: int,
        patience: int,
        lowest: int = -MOST_STEPS,
        highest: int = MOST_STEPS,
    ) -> Trial:
        """The best trial on a line of whole steps: upwards while the score rises, or else downwards.

        It goes upwards through as many as `patience` steps that change nothing, and through all faint models.
        """
        first = best = at(start)
        for steps in (range(start + 1, highest + 1), range(start - 1, lowest - 1, -1)):
            for step in steps:
                trial = at(step)
                far = trial.candidate.gamma == first.candidate.gamma and step > NEAR_STEPS
                change, best = self._change(best, trial, FAR_FLAT_SHARE if far else FLAT_SHARE), _best([best, trial])
                faint = trial.scale * self.margin > FAINT_SCALE
                if change < 0 or (step < start and (faint or change == 0)):
                    break
                patience = 0 if change > 0 else patience - (not faint)
                if patience < 0:
                    break
            if self._change(first, best, FLAT_SHARE) > 0:
                break
        return best

    def _change(self, old: Trial, new: Trial, share: float) -> int:
        """1 if either score rises by this share, -1 if the default one falls by over its standard error, or else 0."""

        def flat(score: float) -> float:
            return max(share * abs(score), FLAT_ROWS / self.rows)

        gain = new.default_score - old.default_score
        if gain > flat(old.default_score) or new.score - old.score > flat(old.score):
            return 1
        error = math.sqrt(self._shares @ (old.losses - new.losses - gain) ** 2 / self.rows)
        return -1 if -gain > max(flat(old.default_score), error) else 0

    def _trial(self, candidate: Candidate) -> Trial:
        if candidate in self.trials:
            return self.trials[candidate]
        if self.trials and time.perf_counter() >= self.rule.deadline:
            raise OutOfTime
        nearest = min(self.fits, key=lambda other: _distance(candidate, other), default=None)
        fits = self._fit(candidate, nearest)
        if self.trials and any(fit.model.report_.status == "max_time" for fit in fits):
            raise OutOfTime
        self.trials[candidate] = trial = self._scored(candidate, fits)
        best = self.best.candidate
        self.fits = {best: self.fits.get(best, fits), candidate: fits}
        self.on_trial(trial)
        return trial

    def _fit(self, candidate: Candidate, nearest: Candidate | None) -> list[FoldFit]:
        """Each fold starts from its own fit at `nearest`. Another's would leak held-out rows into a loose fit."""
        problems: list[Problem | None] = [None] * len(self.folds)
        starts: list[Point | None] = [None] * len(self.folds)
        if nearest is not None:
            starts = [fit.point for fit in self.fits[nearest]]
            if nearest.gamma == candidate.gamma:
                problems = [fit.problem for fit in self.fits[nearest]]
            self.fits = {self.best.candidate: self.fits[self.best.candidate]}  # so that at most two gammas are open
        model = self.model_for(candidate)
        return list(self.map(Fold.fit, self.folds, repeat(model), problems, starts, repeat(self.rule)))

    def _scored(self, candidate: Candidate, fits: list[FoldFit]) -> Trial:
        scale = fit_scale(without_outliers([fit.held_out for fit in fits], self.margin), self.rows, self.team)
        losses, measures = [], []
        for fold, fit in zip(self.folds, fits, strict=True):
            started = time.perf_counter()
            losses.append(row_losses(fit.held_out, scale, self.team))
            if self.scorer is None:
                score = -float(losses[-1] @ fold.test_weights / fold.test_weights.sum())
            else:
                score = self.scorer(fold, fit, scale)
            seconds = fit.score_time + time.perf_counter() - started
            measures.append({"fit_time": fit.model.report_.seconds, "score_time": seconds, "test_score": score})
        mean, every = float(np.mean([fold["test_score"] for fold in measures])), np.concatenate(losses)
        return Trial(candidate, scale, mean, -float(self._shares @ every), every, measures)


def _best(trials: Iterable[Trial]) -> Trial:
    return max(trials, key=lambda trial: trial.rank)


def _distance(one: Candidate, other: Candidate) -> tuple[bool, float, float]:
    return one.gamma != other.gamma, abs(math.log(one.C / other.C)), abs(one.temperature - other.temperature)
