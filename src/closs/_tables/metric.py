"""A search that first learns the table's metric, inside each fold, so that no held-out row has shaped it."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from .._core import Team
from .._inputs.tables import Column
from .._models.kernel import KernelModel
from .._models.model import AffineModel
from .._paths.path import Fit
from .._search.calibration import Calibration
from .._search.cell_tuning import one_cell_size
from .._search.folds import Candidate, Fold, FoldFit
from .._search.outward import Space
from .._search.spaces import MAX_KERNEL_C_STEP, Given
from .._search.splits import Split, Splits
from .._search.tuning import Outcome, Tuning
from .._system.side_by_side import side_by_side
from .._types import Floats, Table
from .encoding import Encoding
from .stretching import stretched

TableScorer = Callable[[Encoding, Fit, AffineModel, Calibration, Fold], float]

# The encoded rows have a known scale, so the search can start close to its end. C is for rows of weight 1.
# Classes overlap in most tables, where a warm fit is both the better and the quicker.
FIRST_C, FIRST_GAMMA, FIRST_TEMPERATURE, COLDER = 4.0, 1.0, 1.0, 0.3
MAX_ROUNDS, MIN_GAIN = 3, 0.01  # another round follows one that lowered the held-out loss by this share
MAX_LEARNING_SAMPLE = 5000  # examples
LEARNING_SHARE = 0.25  # of `max_time`


class Round(NamedTuple):
    """An encoding for each fold, and its fit."""

    encodings: list[Encoding]
    fits: list[FoldFit]
    score: float
    importances: Floats  # of the columns, in the fits of the round before


@dataclass(eq=False)
class MetricTuning:
    """It stands in for a `Tuning` of the table under the first encoding, and leaves its results in the last fields."""

    columns: dict[int, Column]
    first: Encoding
    scorer: TableScorer | None
    tuning: Tuning = field(init=False)
    states: np.ndarray = field(init=False)  # columns x rows
    encoded: list[tuple[Table, Encoding]] = field(default_factory=list)  # the rows of the search, and their encodings
    final: Encoding = field(init=False)
    importances: Floats = field(init=False)

    def around(self, tuning: Tuning) -> Self:
        self.tuning, self.states = tuning, np.zeros((len(self.columns), len(tuning.X)), np.uint8)
        for place in self.first.used:
            self.states[place] = self.first.codes[place].states(self.columns[place])
        return self

    def space(self, _: Given, splits: Splits) -> Space:
        C = FIRST_C * splits.effective_rows / float(self.tuning.targets.weights.sum())
        return Space(
            None, None, [FIRST_TEMPERATURE], C, FIRST_GAMMA, max_C_step=MAX_KERNEL_C_STEP, later_temperatures=[COLDER]
        )

    def run(self, space: Space, splits: Splits, calibration_splits: Splits, _: object) -> Outcome:
        """The refit has the mean of the folds' metrics. Cells all share one metric, so they get a single fold."""
        tuning = self.tuning
        has_cells = len(tuning.distinct.used) > one_cell_size(None)
        if has_cells:
            splits = calibration_splits = replace(calibration_splits, each=calibration_splits.each[:1])
        searched = splits.for_search()
        size = min(tuning.search_size(space.first, searched), MAX_LEARNING_SAMPLE)
        size = size if size < tuning.examples_of_largest(searched) else math.inf
        count, best = self._best_round(space.first, searched, size)
        self.final = Encoding.mean(best.encodings)

        if not has_cells:
            learned = dict(zip(searched.each, best.encodings, strict=True))
            needed = dict.fromkeys(splits.each + calibration_splits.each)
            if others := [split for split in needed if split not in learned]:
                encodings = self._encodings_after(count, space.first, replace(splits, each=others), size)
                learned |= zip(others, encodings, strict=True)
            own = {split: replace(split, X=self._kept_rows(encoding)) for split, encoding in learned.items()}
            splits, calibration_splits = (
                replace(group, each=[own[split] for split in group.each]) for group in (splits, calibration_splits)
            )
            tuning = replace(tuning, starts=best.fits if size == math.inf else [])
        tuning = replace(tuning, X=self._kept_rows(self.final))
        outcome = tuning.run(space, splits, calibration_splits, self._score if self.scorer else None)
        if outcome.fold is not None:
            self.final = self._encoding_of(outcome.fold)
        return outcome

    def _best_round(self, candidate: Candidate, splits: Splits, size: float) -> tuple[int, Round]:
        rounds: list[Round] = []
        for latest in self._rounds(candidate, splits, size):
            is_last = bool(rounds) and latest.score - rounds[-1].score < MIN_GAIN * abs(rounds[-1].score)
            rounds.append(latest)
            if is_last or len(rounds) > MAX_ROUNDS:
                break
        self.importances = rounds[-1].importances
        best = int(np.argmax([each.score for each in rounds])) if splits.in_sample_units is None else 0
        return best, rounds[best]

    def _encodings_after(self, count: int, candidate: Candidate, splits: Splits, size: float) -> Sequence[Encoding]:
        """After so many rounds of stretching, or as many as there is time for."""
        if count == 0:
            return [self.first] * len(splits.each)
        return [each.encodings for each in itertools.islice(self._rounds(candidate, splits, size), count + 1)][-1]

    def _rounds(self, candidate: Candidate, splits: Splits, size: float) -> Iterator[Round]:
        """Fits every fold, stretches its encoding by its fit, and starts again, until time runs out."""
        rule, encodings, fits = self.tuning.fold_rule, [self.first] * len(splits.each), list[FoldFit]()
        deadline = rule.started + LEARNING_SHARE * (rule.deadline - rule.started)
        importances = np.full(len(self.columns), 1 / len(self.columns))
        while True:
            each = [self._encoded(split, encoding) for split, encoding in zip(splits.each, encodings, strict=True)]
            with self.tuning.validation(replace(splits, each=each, is_given=False), size, deadline) as validation:
                fits = [replace(fit, path=None) for fit in validation.fit(candidate, fits)]
                trial = validation.score(candidate, fits)
            self.tuning.on_trial(trial)
            yield Round(encodings, fits, trial.score if trial.status != "max_time" else -math.inf, importances)
            if trial.status == "max_time" or not self.first.used:
                return
            results = side_by_side(self._stretched, list(zip(encodings, fits, strict=True)), self.tuning.team)
            encodings = [encoding for encoding, _ in results]
            importances = np.mean([effects / effects.sum() for _, effects in results], axis=0)

    def _stretched(self, fitted: tuple[Encoding, FoldFit], team: Team) -> tuple[Encoding, Floats]:
        encoding, model = fitted[0], fitted[1].fit.model()
        assert isinstance(model, KernelModel)
        order = np.argsort(self.tuning.distinct.examples_of(model.support))
        return stretched(self.first, encoding, model, self.states[:, model.support], order, team)

    def _encoded(self, split: Split, encoding: Encoding) -> Split:
        rows = self.tuning.X if encoding is self.first else encoding.encode(self.columns, len(self.tuning.X))
        return replace(split, X=rows)

    def _kept_rows(self, encoding: Encoding) -> Table:
        self.encoded.append((encoding.encode(self.columns, len(self.tuning.X)), encoding))
        return self.encoded[-1][0]

    def _encoding_of(self, fold: Fold) -> Encoding:
        return next(encoding for rows, encoding in self.encoded if rows is fold.X)

    def _score(self, fit: Fit, model: AffineModel, calibration: Calibration, fold: Fold) -> float:
        assert self.scorer is not None
        return self.scorer(self._encoding_of(fold), fit, model, calibration, fold)
