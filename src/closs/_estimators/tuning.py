"""The search behind LinearMCLCV and KernelMCLCV: which candidates to try, and in what order.

Each fold's problem stays open, and every candidate is fitted on all folds before the next is chosen.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .._core import Team
from .._solvers.stopping import StoppingRule
from .base import BaseMCL
from .calibration import default_score, fit_scale
from .folds import Fold, FoldFit
from .paths import cheapest_order
from .scoring import Measures

# The ratios between the values tried. Scores are flat near their peak, so the nearest value loses under about 1%.
C_RATIO, GAMMA_RATIO = 4.0, 2.5
MOST_STEPS = 20  # in one direction; it only ends a search whose score rises for ever
# A change of score is taken for none if it is under this share of the score, or under what this share of one row adds.
FLAT_SHARE, FLAT_ROWS = 0.003, 0.1


class Candidate(NamedTuple):
    C: float
    temperature: float
    gamma: float | str | None = None


@dataclass(frozen=True)
class Space:
    """The candidates. Where a list is None, the search goes outwards from the first value in whole steps."""

    Cs: Sequence[float] | None
    temperatures: Sequence[float]
    gammas: Sequence[float | str | None] | None
    first_C: float
    first_gamma: float = 1.0


@dataclass(frozen=True)
class Trial:
    """A candidate's results on all folds."""

    candidate: Candidate
    scale: float  # of the probabilities
    score: float  # the mean over the folds, by the user's scorer if there is one
    default_score: float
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
    scorer: Callable[[Fold, FoldFit, float], float] | None  # given the scale of the probabilities
    map: Callable[..., Iterator[FoldFit]]  # the built-in, or a thread pool's
    on_trial: Callable[[Trial], None]
    team: Team
    trials: dict[Candidate, Trial] = field(default_factory=dict)
    fits: dict[Candidate, list[FoldFit]] = field(default_factory=dict)

    @property
    def best(self) -> Trial:
        return max(self.trials.values(), key=lambda trial: trial.rank)

    def run(self, space: Space) -> None:
        """Raises OutOfTime only once there is a trial."""
        if space.gammas is None:
            self._climb(lambda step: self._best_at(space, space.first_gamma * GAMMA_RATIO**step, probe=True), 0)
        else:
            for gamma in space.gammas:
                self._best_at(space, gamma, probe=False)

    def _best_at(self, space: Space, gamma: float | str | None, *, probe: bool) -> Trial:
        """The best trial at this gamma. To `probe` is to look at one C, and at others only if that is promising."""
        if space.Cs is not None:
            pairs = cheapest_order([(C, temperature) for C in space.Cs for temperature in space.temperatures])
            trials = [self._trial(Candidate(C, temperature, gamma)) for C, temperature in pairs]
        else:
            trials = [self._best_C(space.first_C, T, gamma, probe) for T in sorted(space.temperatures, reverse=True)]
        return max(trials, key=lambda trial: trial.rank)

    def _best_C(self, first_C: float, temperature: float, gamma: float | str | None, probe: bool) -> Trial:
        def at(step: int) -> Trial:
            return self._trial(Candidate(first_C * C_RATIO**step, temperature, gamma))

        if not self.trials:
            return self._climb(at, 0)
        best = self.best
        step = round(math.log(best.candidate.C / first_C, C_RATIO))
        if probe and isinstance(gamma, float) and isinstance(best.candidate.gamma, float):
            step += gamma < best.candidate.gamma  # a wider kernel varies less, so the same fit needs a larger C
            if self._change(best, at(step)) < 0:
                return at(step)
        return self._climb(at, step)

    def _climb(self, at: Callable[[int], Trial], start: int) -> Trial:
        """The best trial on a line of whole steps: upwards while the score rises, or else downwards."""
        first = best = at(start)
        for direction in (1, -1):
            for distance in range(1, MOST_STEPS + 1):
                trial = at(start + direction * distance)
                change = self._change(best, trial)
                best = max(best, trial, key=lambda trial: trial.rank)
                if change <= 0:
                    break
            if self._change(first, best) > 0:
                break
        return best

    def _change(self, old: Trial, new: Trial) -> int:
        """1 if either score has clearly risen; otherwise -1 if the default one has clearly fallen, or 0."""
        gain, flat = new.default_score - old.default_score, max(FLAT_SHARE * -old.default_score, FLAT_ROWS / self.rows)
        if gain > flat or new.score - old.score > max(FLAT_SHARE * abs(old.score), FLAT_ROWS / self.rows):
            return 1
        return -1 if gain < -flat else 0

    def _trial(self, candidate: Candidate) -> Trial:
        if candidate in self.trials:
            return self.trials[candidate]
        if self.trials and time.perf_counter() >= self.rule.deadline:
            raise OutOfTime
        nearest = min(self.fits, key=lambda other: _distance(candidate, other), default=None)
        fits = self._fit(candidate, nearest)
        if self.trials and any(fit.model.report_.status == "max_time" for fit in fits):
            raise OutOfTime
        guess = None if nearest is None else self.trials[nearest].scale
        scale = fit_scale([fit.held_out for fit in fits], self.rows, self.team, guess)
        defaults, measures = [], []
        for fold, fit in zip(self.folds, fits, strict=True):
            started = time.perf_counter()
            defaults.append(default_score(fit.held_out, scale, self.team))
            score = self.scorer(fold, fit, scale) if self.scorer else defaults[-1]
            seconds = fit.score_time + time.perf_counter() - started
            measures.append({"fit_time": fit.model.report_.seconds, "score_time": seconds, "test_score": score})
        score = sum(fold["test_score"] for fold in measures) / len(fits)
        self.trials[candidate] = trial = Trial(candidate, scale, score, sum(defaults) / len(fits), measures)
        best = self.best.candidate
        self.fits = {best: self.fits.get(best, fits), candidate: fits}
        self.on_trial(trial)
        return trial

    def _fit(self, candidate: Candidate, nearest: Candidate | None) -> list[FoldFit]:
        """Each fold starts from its own fit at `nearest`. Another's would leak held-out rows into a loose fit."""
        if self.trials and candidate.gamma != next(reversed(self.trials)).gamma:
            for fold in self.folds:
                fold.problem = None
        starts = [None] * len(self.folds) if nearest is None else [fit.point for fit in self.fits[nearest]]
        model = self.model_for(candidate)
        return list(self.map(lambda fold, start: fold.fit(model, start, self.rule), self.folds, starts))


def _distance(one: Candidate, other: Candidate) -> tuple[bool, float, float]:
    return one.gamma != other.gamma, abs(math.log(one.C / other.C)), abs(one.temperature - other.temperature)
