"""The number of rounds and the calibration, chosen on held-out rows."""

import math

import numpy as np
import scipy.sparse as sp

from .._core import Matrix, Team
from .._inputs.targets import Targets
from .._search.calibration import Calibration, HeldOut, calibrate
from .._search.folds import Fold
from .._search.splits import Splits
from .._system.progress import Bar
from .._types import Indices, Table
from .rounds import Booster, BoostSettings

MIN_GAIN = 1e-4  # more rounds are better only if they lower the held-out loss by this share
CHECK_RATIO = 1.1  # the held-out rows are scored whenever the number of rounds has grown by this factor
# Boosting stops after max(MIN_PATIENCE, PATIENCE_SHARE * the best number of rounds) rounds without a gain.
MIN_PATIENCE, PATIENCE_SHARE = 10, 0.5


class _FoldBooster:
    """A booster on a fold's training rows, and the sums of its trees on the held-out rows."""

    def __init__(self, fold: Fold, settings: BoostSettings) -> None:
        self.fold, labels, weights = fold, fold.targets.labels, np.zeros(len(fold.targets.labels))
        weights[fold.split.train] = fold.training_weights()
        self.booster = Booster(fold.X, labels, weights, settings, fold.team)
        self.is_learned = np.bincount(labels, weights, settings.classes) > 0
        self.test_rows, self.rounds = Matrix(fold.X[fold.split.test]), 0
        self.sums = np.zeros((len(fold.split.test), settings.classes))

    def held_out_after(self, rounds: int) -> HeldOut:
        for _ in range(rounds - self.rounds):
            self.booster.add_round()
        self.booster.trees(self.rounds).add_values(self.fold.team, self.test_rows, 0, rounds - self.rounds, self.sums)
        self.rounds = rounds
        scores = np.ascontiguousarray(self.booster.settings.step * (self.sums.T - self.sums.mean(axis=1)))
        scores[~self.is_learned] = -np.inf
        return HeldOut(scores, self.fold.targets.labels[self.fold.split.test], self.fold.test_weights)


def in_unit_range(X: Table, used: Indices) -> Table:
    """Divides each column by its range among the rows `used`. Trees ignore units, so the folds must too."""
    rows = X if len(used) == X.shape[0] else X[used]
    lows, highs = (np.ravel(end.toarray() if sp.issparse(end) else end) for end in (rows.min(axis=0), rows.max(axis=0)))
    ranges = np.where(lows < highs, highs.astype(np.float64) / 2 - lows / 2, np.inf)
    if sp.issparse(X):
        return sp.csr_array((X.data / ranges[X.indices], X.indices, X.indptr), X.shape)
    return (X - lows.astype(np.float64)) / ranges


def choose_rounds(
    X: Table, targets: Targets, splits: Splits, rows: float, settings: BoostSettings, team: Team, bar: Bar
) -> tuple[int, Calibration]:
    """Boosts all folds in step until their calibrated score stops rising. `rows` independent rows are held out."""
    boosters = [_FoldBooster(Fold(X, targets, split, targets.class_totals(), team), settings) for split in splits.each]
    if splits.in_sample_units is not None:  # training rows cannot say when to stop
        rounds = min(MIN_PATIENCE, len(settings.seeds))
        return rounds, calibrate(boosters[0].held_out_after(rounds), rows, settings.margin or 1.0, splits.class_totals)
    rounds, best_rounds, best_loss = 0, 0, math.inf
    while rounds < len(settings.seeds) and rounds - best_rounds < max(MIN_PATIENCE, PATIENCE_SHARE * best_rounds):
        added = min(math.ceil(CHECK_RATIO * rounds) or 1, len(settings.seeds)) - rounds
        rounds += added
        held_out = HeldOut.joined([booster.held_out_after(rounds) for booster in boosters])
        calibration = calibrate(held_out, rows, settings.margin or 1.0, splits.class_totals)
        loss = float(np.average(calibration.row_losses(held_out), weights=held_out.weights))
        if loss < (1 - MIN_GAIN) * best_loss:
            best_rounds, best_loss, best_calibration = rounds, loss, calibration
        bar.set_postfix_str(f"held-out loss={loss:.4g}", refresh=False)
        bar.update(added)
    return best_rounds, best_calibration
