"""Which candidates to try, and in what order.

The search moves outwards from a first C and gamma in whole steps, one parameter at a time, while the score rises. Where
the data have several scales the score has plateaus between them, so it also tries a step within each scale.
"""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from .._paths.path import cheapest_order
from .folds import Candidate, CrossValidation, FoldFit, Gamma, Trial, best_trial

# The ratios between the values tried. Scores are flat near their peak, so the nearest value loses under about 1%.
C_RATIO, GAMMA_RATIO = 4.0, 2.5
STRIDE = 3  # steps between the candidates that cross a plateau
MAX_STEPS = 20  # in one direction; it only ends a search whose score rises for ever
MAX_WIDER_STEPS = 6  # of gamma; so wide a kernel is all but linear, and its fits lose their digits
STEPS_BEFORE_GAMMA = 2  # of C; a need for more points to a kernel that is too wide, where fits at large C are slow
GAMMA_PATIENCE = 3  # steps without a change, as where a kernel acts as a linear one, that the search goes up through
# A change of score is no reason to go on if it is under this share of the score, which is below the error of a loose
# fit, or under what this share of one row's unit loss adds to the mean.
FLAT_SHARE, FLAT_ROWS = 0.001, 0.05
# On separable rows the score creeps up with C without end, so past the first few steps it must gain this larger share.
FAR_FLAT_SHARE, NEAR_STEPS = 0.005, 3
# A model whose scores vary by under this share of the margin is all but its limit as C falls to 0. A smaller C would
# change nothing, and a level score is no reason to stop raising C.
UNDERFIT_SPREAD, MIN_GROWTH = 0.2, 1.1  # the second is of that spread in one step


@dataclass(frozen=True)
class Space:
    """The candidates. A list that the user gave is tried in full. For None, the search goes outwards from the first."""

    Cs: Sequence[float] | None
    gammas: Sequence[Gamma] | None
    temperatures: Sequence[float]
    first_C: float
    first_gamma: float = 1.0
    far_C_steps: Sequence[int] = ()  # at which the smaller scales of the data begin to count
    far_gamma_steps: Sequence[int] = ()
    max_C_step: float = math.inf
    empty_C: float = 0.0  # the largest at which a sparsity penalty leaves no features, if there is one
    later_temperatures: Sequence[float] = ()  # to try in turn at the best C and gamma, while the score rises

    @property
    def first(self) -> Candidate:
        C = min(self.Cs) if self.Cs else self.first_C * C_RATIO ** max(self.min_C_step, 0)
        return Candidate(C, max(self.temperatures), self.gammas[0] if self.gammas else self.first_gamma)

    @property
    def min_C_step(self) -> int:
        return math.floor(math.log(self.empty_C / self.first_C, C_RATIO)) + 1 if self.empty_C else -MAX_STEPS


class OutOfTime(Exception):
    """The search's share of `max_time` is used up."""


@dataclass
class Search:
    """Only the fits of the best candidate and of the latest are kept, as starts."""

    validation: CrossValidation
    space: Space
    on_trial: Callable[[Trial], None]
    trials: dict[Candidate, Trial] = field(default_factory=dict)
    failed: dict[Candidate, Trial] = field(default_factory=dict)  # whose fits did not converge; they cannot be chosen
    fits: dict[Candidate, list[FoldFit]] = field(default_factory=dict)

    @property
    def best(self) -> Trial:
        return best_trial(self.trials.values())

    def run(self, *, has_held_out_rows: bool = True) -> None:
        """Raises OutOfTime only once there is a trial. Training rows cannot choose, so they get one middling trial."""
        space = self.space
        if not has_held_out_rows:
            self.trial(space.first._replace(C=statistics.median_low(space.Cs or [space.first.C])))
            return
        if space.gammas is None:
            self._search_gamma()
        for gamma in space.gammas or ():
            self._search_C(gamma)
        for temperature in space.later_temperatures:
            best = self.best
            if self._change(best, self.trial(best.candidate._replace(temperature=temperature)), FLAT_SHARE) <= 0:
                break

    def _search_gamma(self) -> None:
        """Searches C, then gamma, then C again."""
        space = self.space
        first = self._search_C(space.first_gamma, STEPS_BEFORE_GAMMA)
        rising = self._best_C_step() == STEPS_BEFORE_GAMMA

        def at(step: int) -> Trial:
            return self._try_gamma(space.first_gamma * GAMMA_RATIO**step) if step else first

        self._climb(at, 0, -MAX_WIDER_STEPS, MAX_STEPS, GAMMA_PATIENCE)
        near = self.best
        highest = max(float(candidate.gamma or 0) for candidate in self.trials)
        for step in space.far_gamma_steps:
            if (gamma := space.first_gamma * GAMMA_RATIO**step) > highest:
                self._try_gamma(gamma, far=True)
        if self._change(near, self.best, FLAT_SHARE) > 0:
            start = round(math.log(self._best_gamma() / space.first_gamma, GAMMA_RATIO))
            self._climb(at, start, 0, start + MAX_STEPS)
        gamma = self._best_gamma()
        if rising or gamma > space.first_gamma * GAMMA_RATIO:  # one step narrower hardly moves the best C
            self._search_C(gamma, cross_plateaus=False)
        elif gamma < space.first_gamma:  # C was raised by more than the wider kernel needs
            self._search_C(gamma, self._best_C_step(), cross_plateaus=False)

    def _try_gamma(self, gamma: float, *, far: bool = False) -> Trial:
        """At the best C so far, or at the first C if this gamma belongs to another scale of the data."""
        if self.space.Cs is not None:
            return self._search_C(gamma)
        wider = gamma < self.space.first_gamma  # a wider kernel varies less, so the same fit needs a larger C
        step = 0 if far else int(min(self._best_C_step() + wider, self.space.max_C_step))
        return self._at_C_step(self.best.candidate.temperature, gamma, step)

    def _search_C(self, gamma: Gamma, highest: float = math.inf, *, cross_plateaus: bool = True) -> Trial:
        """The best trial at this gamma."""
        space = self.space
        if space.Cs is not None:
            pairs = cheapest_order([(C, temperature) for C in space.Cs for temperature in space.temperatures])
            return best_trial([self.trial(Candidate(C, temperature, gamma)) for C, temperature in pairs])
        found = []
        for temperature in sorted(space.temperatures, reverse=True):
            at, start = partial(self._at_C_step, temperature, gamma), max(self._best_C_step(), space.min_C_step)
            if space.empty_C:
                found.append(self.trial(Candidate(space.empty_C, temperature, gamma)))
            best = at(start)
            for step in space.far_C_steps if cross_plateaus else ():
                if step > start and self._change(best, at(step), FAR_FLAT_SHARE) > 0:
                    best, start = at(step), step
            top = min(max(highest, start), space.max_C_step, start + MAX_STEPS)
            found.append(self._climb(at, start, space.min_C_step, int(top)))
        return best_trial(found)

    def _at_C_step(self, temperature: float, gamma: Gamma, step: int) -> Trial:
        return self.trial(Candidate(self.space.first_C * C_RATIO**step, temperature, gamma))

    def _best_C_step(self) -> int:
        return round(math.log(self.best.candidate.C / self.space.first_C, C_RATIO)) if self.trials else 0

    def _best_gamma(self) -> float:
        return float(self.best.candidate.gamma or 0)

    def _climb(self, at: Callable[[int], Trial], start: int, lowest: int, highest: int, patience: int = 0) -> Trial:
        """The best trial on a line of whole steps: upwards while the score rises, or else downwards.

        It goes upwards through as many as `patience` steps that change nothing, and through all underfitted models.
        A kernel that is too narrow has faint held-out scores too, but they do not grow.
        """
        first = best = trial = at(start)
        for steps in (range(start + 1, highest + 1), range(start - 1, lowest - 1, -1)):
            for step in steps:
                last, trial = trial, at(step)
                far = trial.candidate.gamma == first.candidate.gamma and step > NEAR_STEPS
                change, best = (
                    self._change(best, trial, FAR_FLAT_SHARE if far else FLAT_SHARE),
                    best_trial([best, trial]),
                )
                underfitted = trial.calibration.spread < UNDERFIT_SPREAD
                if change < 0 or (step < start and (underfitted or change == 0)):
                    break
                grows = trial.candidate.gamma is None or trial.calibration.spread > MIN_GROWTH * last.calibration.spread
                if change > 0:
                    patience = 0
                elif not (underfitted and grows):
                    patience -= 1
                if patience < 0:
                    break
            if self._change(first, best, FLAT_SHARE) > 0:
                break
        return best

    def _change(self, old: Trial, new: Trial, share: float) -> int:
        """1 if either score rises by this share, -1 if the default one falls by over its standard error, or else 0."""
        rows = self.validation.effective_rows

        def flat(score: float) -> float:
            return max(share * abs(score), FLAT_ROWS / rows)

        if new.candidate in self.failed or old.candidate in self.failed:
            return -1 if new.candidate in self.failed else 1
        gain = new.default_score - old.default_score
        if gain > flat(old.default_score) or new.score - old.score > flat(old.score):
            return 1
        error = math.sqrt(self.validation.shares @ (old.losses - new.losses - gain) ** 2 / rows)
        return -1 if -gain > max(flat(old.default_score), error) else 0

    def trial(self, candidate: Candidate) -> Trial:
        if known := self.trials.get(candidate) or self.failed.get(candidate):
            return known
        if self.trials and time.perf_counter() >= self.validation.rule.deadline:
            raise OutOfTime
        fits = self.validation.fit(candidate, self._take_starts(candidate))
        if self.trials and any(each.fit.report.status == "max_time" for each in fits):
            raise OutOfTime
        trial = self.validation.score(candidate, fits)
        self.on_trial(trial)
        if trial.status != "converged" and self.space.Cs is None and self.trials and self.best.status == "converged":
            self.failed[candidate] = replace(trial, score=-math.inf, default_score=-math.inf)
            return self.failed[candidate]
        self.trials[candidate] = trial
        best = self.best.candidate
        self.fits = {best: self.fits.get(best, fits), candidate: fits}
        return trial

    def _take_starts(self, candidate: Candidate) -> list[FoldFit]:
        """The nearest fits that are kept. Only the best's stay, so that at most two values of gamma are ever open."""
        if not self.fits:
            return []
        nearest = min(self.fits, key=partial(_distance, candidate))
        starts = self.fits[nearest]
        self.fits = {self.best.candidate: self.fits[self.best.candidate]} if self.trials else {}
        return starts if nearest.gamma == candidate.gamma else [replace(each, path=None) for each in starts]


def _distance(one: Candidate, other: Candidate) -> tuple[bool, float, float]:
    return one.gamma != other.gamma, abs(math.log(one.C / other.C)), abs(one.temperature - other.temperature)
