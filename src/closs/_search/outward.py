"""Which candidates to try, and in what order.

Candidates lie on a geometric grid: step k of C is first_C * C_RATIO**k, and likewise for gamma. The search is a
coordinate ascent on that grid, which starts at step 0 and goes on while the score rises. If the columns have very
different scales, the score has a plateau between each two. So it also tries "far" steps, one for each scale.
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
STRIDE = 3  # far steps are multiples of this
MAX_STEPS = 20  # in one direction; this only ends a search whose score rises for ever
MAX_WIDER_STEPS = 6  # Below this step of gamma the kernel is nearly linear, and its fits lose precision.
# C rises by at most so many steps before gamma is searched. If the score wants a larger C than that, the kernel is
# probably too wide, and fits of a wide kernel at large C are slow.
MAX_C_STEPS_BEFORE_GAMMA = 2
GAMMA_PATIENCE = 3  # The score is flat while a kernel acts as a linear one, so gamma rises through so many flat steps.
# A score has improved if it gains over max(MIN_GAIN * |score|, MIN_GAIN_IN_ROWS / held-out rows). A smaller gain is
# within the error of the folds' loose fits.
MIN_GAIN, MIN_GAIN_IN_ROWS = 0.001, 0.05
# On separable rows the score creeps up with C without end. So beyond NEAR_STEPS, MIN_FAR_GAIN replaces MIN_GAIN.
MIN_FAR_GAIN, NEAR_STEPS = 0.005, 3
# A model is underfitted if the spread of its held-out scores is under this share of the margin. A smaller C would then
# only rescale it. A larger C is tried even if the score is flat, while each step widens the spread by this factor.
UNDERFIT_SPREAD, MIN_SPREAD_GROWTH = 0.2, 1.1


@dataclass(frozen=True)
class Space:
    """The candidates. A list that the user gave is tried in full. For None, the search goes outwards from the first."""

    Cs: Sequence[float] | None
    gammas: Sequence[Gamma] | None
    temperatures: Sequence[float]
    first_C: float
    first_gamma: float = 1.0
    far_C_steps: Sequence[int] = ()  # the steps at which columns of smaller scale begin to affect the model
    far_gamma_steps: Sequence[int] = ()
    max_C_step: float = math.inf
    empty_C: float = 0.0  # the largest C at which a sparsity penalty leaves no features; 0 without such a penalty
    later_temperatures: Sequence[float] = ()  # to try in turn at the best C and gamma, while the score rises
    max_loss_ratio: float = math.inf  # a certified model is preferred, unless its loss is so many times another's

    def can_replace(self, certified: Trial, uncertified: Trial) -> bool:
        return not -certified.default_score > self.max_loss_ratio * -uncertified.default_score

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
    """The state of one search. It keeps the fits of the best candidate and of the latest, as warm starts."""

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
        """Tries candidates until the score stops rising. It raises OutOfTime only after at least one trial.

        Scores on training rows cannot choose a candidate, so without held-out rows it makes just one trial.
        """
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
            if self._change(best, self.trial(best.candidate._replace(temperature=temperature)), MIN_GAIN) <= 0:
                break

    def _search_gamma(self) -> None:
        """Searches C, then gamma, then C again."""
        space = self.space
        first = self._search_C(space.first_gamma, MAX_C_STEPS_BEFORE_GAMMA)
        rising = self._best_C_step() == MAX_C_STEPS_BEFORE_GAMMA

        def at(step: int) -> Trial:
            return self._try_gamma(space.first_gamma * GAMMA_RATIO**step) if step else first

        self._climb(at, 0, -MAX_WIDER_STEPS, MAX_STEPS, GAMMA_PATIENCE)
        near = self.best
        highest = max(float(candidate.gamma or 0) for candidate in self.trials)
        for step in space.far_gamma_steps:
            if (gamma := space.first_gamma * GAMMA_RATIO**step) > highest:
                self._try_gamma(gamma, far=True)
        if self._change(near, self.best, MIN_GAIN) > 0:
            start = round(math.log(self._best_gamma() / space.first_gamma, GAMMA_RATIO))
            self._climb(at, start, 0, start + MAX_STEPS)
        gamma = self._best_gamma()
        if rising or gamma > space.first_gamma * GAMMA_RATIO:  # one step narrower hardly moves the best C
            self._search_C(gamma, cross_plateaus=False)
        elif gamma < space.first_gamma:  # C was raised by more than the wider kernel needs
            self._search_C(gamma, self._best_C_step(), cross_plateaus=False)

    def _try_gamma(self, gamma: float, *, far: bool = False) -> Trial:
        """Tries this gamma at the best C so far. A far gamma belongs to another scale, so it takes the first C."""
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
                change = self._change(best, at(step), MIN_FAR_GAIN) if step > start else 0
                if change > 0:
                    best, start = at(step), step
                elif change < 0 and gamma is not None:  # a curved kernel that fits noise would fit more, and slowly
                    break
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
        """A line search over the steps from `lowest` to `highest`. `at` gives the trial at a step.

        It goes up from `start` while the score rises, and goes down only if that gained nothing. On the way up it
        passes as many as `patience` flat steps, and any underfitted models. A kernel that is too narrow looks
        underfitted too, since its held-out scores are near zero, but their spread does not grow from step to step.
        """
        first = best = trial = at(start)
        for steps in (range(start + 1, highest + 1), range(start - 1, lowest - 1, -1)):
            for step in steps:
                last, trial = trial, at(step)
                far = trial.candidate.gamma == first.candidate.gamma and step > NEAR_STEPS
                change = self._change(best, trial, MIN_FAR_GAIN if far else MIN_GAIN)
                best, spread = best_trial([best, trial]), trial.calibration.spread
                underfitted = spread < UNDERFIT_SPREAD
                if change < 0 or (step < start and (underfitted or change == 0)):
                    break
                grows = trial.candidate.gamma is None or spread > MIN_SPREAD_GROWTH * last.calibration.spread
                if change > 0:
                    patience = 0
                elif not (underfitted and grows):
                    patience -= 1
                if patience < 0:
                    break
            if self._change(first, best, MIN_GAIN) > 0:
                break
        return best

    def _change(self, old: Trial, new: Trial, share: float) -> int:
        """Returns 1 if the new trial is better, -1 if it is worse, and 0 if the score is flat.

        It is better if the user's score or the default one gains this share of itself. It is worse if the default one
        loses that much, and more than the standard error of the rows' differences in loss.
        """
        rows = self.validation.effective_rows

        def flat(score: float) -> float:
            return max(share * abs(score), MIN_GAIN_IN_ROWS / rows)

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
        is_uncertified = trial.status != "converged" and self.space.Cs is None
        if (
            is_uncertified
            and self.trials
            and self.best.status == "converged"
            and self.space.can_replace(self.best, trial)
        ):
            self.failed[candidate] = replace(trial, score=-math.inf, default_score=-math.inf)
            return self.failed[candidate]
        self.trials[candidate] = trial
        best = self.best.candidate
        self.fits = {best: self.fits.get(best, fits), candidate: fits}
        return trial

    def _take_starts(self, candidate: Candidate) -> list[FoldFit]:
        """The fits of the nearest candidate that is kept, as warm starts.

        It then drops all but the best candidate's fits, so at most two gammas hold kernel caches at once.
        """
        if not self.fits:
            return []
        nearest = min(self.fits, key=partial(_distance, candidate))
        starts = self.fits[nearest]
        self.fits = {self.best.candidate: self.fits[self.best.candidate]} if self.trials else {}
        return starts if nearest.gamma == candidate.gamma else [replace(each, path=None) for each in starts]


def _distance(one: Candidate, other: Candidate) -> tuple[bool, float, float]:
    return one.gamma != other.gamma, abs(math.log(one.C / other.C)), abs(one.temperature - other.temperature)
