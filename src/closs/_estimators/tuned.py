"""What LinearMCLCV and KernelMCLCV share: a search, a refit on all rows, and calibrated probabilities."""

import copy
import math
import numbers
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import model_selection
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_consistent_length

from .._inputs.matrices import take_rows
from .._inputs.targets import Targets, check_labels
from .._models.model import AffineModel, InverseLink
from .._paths.path import Fit, PathSettings
from .._search.calibration import Calibration
from .._search.folds import MAX_OPEN_FOLDS, Candidate, Fold, Scorer, Trial
from .._search.repeats.distinct import DistinctRows
from .._search.scoring import one_scorer, results_table
from .._search.spaces import Given
from .._search.splits import TOO_FEW_TO_HOLD_OUT, Splits, default_splits, given_splits
from .._search.tuning import Outcome, Tuning, sampled_targets
from .._solvers.stopping import SHARE_OF_GAIN, StoppingRule, shortfall
from .._system.progress import Bar, SearchBar, progress_bar
from .._system.threads import thread_count, thread_team
from .._types import Floats, MatrixLike, Table
from . import parameters as check
from .base import BaseMCL
from .classifier import Attributes

# If at most this share of the rows are repeats, an integer `cv` means scikit-learn's folds, which may part equal rows.
MAX_REPEATED_SHARE = 0.02
# A fold that trains on under this share of the weight is too unlike the refit to calibrate it.
MIN_CALIBRATING_SHARE = 0.6
# The most rows that are used for each second of `max_time`, and the fewest seconds that are counted. Finding the equal
# rows among so many and dealing them into folds takes a good part of that time, and cannot be cut short.
MAX_SORTING_RATE, MIN_SECONDS = 300_000, 0.5

_PLAIN_SPLITTERS = (
    model_selection.GroupKFold,
    model_selection.GroupShuffleSplit,
    model_selection.KFold,
    model_selection.LeaveOneGroupOut,
    model_selection.LeaveOneOut,
    model_selection.RepeatedKFold,
    model_selection.RepeatedStratifiedKFold,
    model_selection.ShuffleSplit,
    model_selection.StratifiedGroupKFold,
    model_selection.StratifiedKFold,
    model_selection.StratifiedShuffleSplit,
)
_RULES = {"n_jobs": check.N_JOBS, "scoring": check.SCORING}


class TunedMCL(BaseMCL):
    Cs: Iterable[float] | None
    temperatures: Iterable[float] | None
    cv: Any
    scoring: Any
    n_jobs: int | None

    C_: float
    temperature_: float
    probability_scale_: float
    calibration_offsets_: Floats
    best_score_: float
    best_index_: int
    best_params_: dict[str, Any]
    cv_results_: dict[str, Any]

    _default_tol: ClassVar[float]
    _search_tol: ClassVar[float]  # the folds' gap, at which scores err by less than neighbouring candidates differ

    def fit(self, X: MatrixLike, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the parameters by cross-validation, calibrate, and fit on all rows to a certified optimum.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            Non-negative. It weighs the rows in the fits, the scores and the calibration.
        groups : array of shape (n_samples,) or (n_samples, n_columns), optional
            Goes to the splitter. The default folds, and a number of folds, keep each group whole. With several
            columns, each combination of their values is a group.
        """
        started, name = time.perf_counter(), type(self).__name__
        self._check_parameters()
        X, targets, columns = self._check_data(X, y, sample_weight)
        self._refuse_non_finite(X)  # before any statistic of X is taken
        check_consistent_length(targets.labels, groups)
        labels = check_labels(y, name) if self.cv is not None or self.scoring is not None else None
        return self._publish(self._tune(X, labels, targets, columns, groups, self._settings(), started, self._adapted))

    def _check_data(self, X: MatrixLike, y: Any, sample_weight: Any) -> tuple[Table, Targets, Attributes]:
        X, targets, columns = super()._check_data(X, y, sample_weight)
        return X, self._in_time(targets), columns

    def _in_time(self, targets: Targets, max_rate: float = math.inf) -> Targets:
        """Leaves out the rows that `max_time` could never fit, since even dividing them would take too long."""
        size = self._rows_in_time(thread_count(self.n_threads), max_rate)
        return sampled_targets(targets, size, self._settings().seed) if size < len(targets.labels) else targets

    def _rows_in_time(self, threads: int, max_rate: float = math.inf) -> float:
        seconds = math.inf if self.max_time is None else max(self.max_time, MIN_SECONDS)
        return min(MAX_SORTING_RATE, max_rate) * seconds

    def _tune(
        self,
        X: Table,
        labels: Any,
        targets: Targets,
        columns: Attributes,
        groups: Any,
        settings: PathSettings,
        started: float,
        adapted: Callable[[Tuning, Bar], Tuning],
        name: str | None = None,
    ) -> Attributes:
        """The fitted attributes. On a cluster, X is a sample, and `adapted` gives a tuning that refits on all rows."""
        name, scorer = name or type(self).__name__, self._scorer(X, labels, targets, columns)
        self._warn_if_slow(X, targets)

        with thread_team(self.n_threads) as team, progress_bar(self.verbose, name, " fits") as bar:
            is_kernel_matrix = self.__sklearn_tags__().input_tags.pairwise
            distinct = DistinctRows.of(X, targets, settings.seed, team, is_kernel_matrix=is_kernel_matrix)
            splits, calibration_splits = self._splits(X, labels, targets, distinct, groups, settings.seed)
            shown = SearchBar(bar)

            def show(trial: Trial) -> None:
                shown.show_trial(_parameters(trial.candidate), trial.score, len(trial.measures))

            rule = self._stopping_rule(started, shown.show_step if self.verbose else None)
            tuning = Tuning(X, targets, distinct, settings, self._fold_rule(rule), rule, team, self._jobs(), show)
            tuning = adapted(tuning, bar)
            outcome = tuning.run(tuning.space(self._given(), splits), splits, calibration_splits, scorer)
            bar.update()

        trials, best = outcome.trials, outcome.best
        table = results_table([_parameters(trial.candidate) for trial in trials], [trial.measures for trial in trials])
        model = outcome.calibration.applied(outcome.fit.model(), targets.active)
        attributes = columns | self._calibrated_attributes(outcome.fit, model, outcome.calibration, targets)
        index = trials.index(best)
        attributes |= {"cv_results_": table, "best_index_": index, "best_params_": table["params"][index]}
        attributes["best_score_"] = float(table["mean_test_score"][index])
        self._warn_of_outcome(outcome, calibration_splits, targets)
        return attributes

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "cv_results_" in state and "best_index_" not in state:  # as in format 2
            table = self.cv_results_
            chosen = Candidate(self.C_, self.temperature_, getattr(self, "gamma_", None))._asdict()
            tied = np.flatnonzero(table["rank_test_score"] == 1)
            self.best_index_ = int(max(tied, key=lambda index: len(table["params"][index].items() & chosen.items())))
            self.best_params_ = table["params"][self.best_index_]
            self.calibration_offsets_ = np.zeros(np.shape(self.intercept_))

    def _link(self) -> InverseLink:
        return InverseLink.softmax(self.probability_scale_)

    def _has_probabilities(self) -> bool:
        return True

    def _given(self) -> Given:
        Cs = given_values("Cs", self.Cs, check.POSITIVE)
        gammas = given_values("gammas", vars(self).get("gammas"), check.POSITIVE | check.one_of(["scale", "auto"]))
        return Given(Cs, given_values("temperatures", self.temperatures, check.NON_NEGATIVE), gammas)

    def _check_parameters(self) -> None:
        check.check_parameters(type(self).__name__, vars(self), _RULES)
        super()._check_parameters()
        for temperature in self._given().temperatures or ():
            self._check_temperature(temperature)

    def _warn_if_slow(self, X: Table, targets: Targets) -> None:
        """A subclass whose refit can take very long says so here, before the search."""

    def _adapted(self, tuning: Tuning, bar: Bar) -> Tuning:
        """A subclass may tune in another way, within the same budgets."""
        return tuning

    def _splits(
        self, X: Table, labels: Any, targets: Targets, distinct: DistinctRows, groups: Any, seed: int
    ) -> tuple[Splits, Splits]:
        """The splits for the search, and those for calibration. They can differ only if the user gave `cv`."""
        if self.cv is None:
            splits = default_splits(X, targets, distinct, groups, seed)
            return splits, splits
        splitter = model_selection.check_cv(self.cv, labels, classifier=True)
        has_repeats = distinct.place_count < (1 - MAX_REPEATED_SHARE) * len(distinct.used)
        if isinstance(self.cv, numbers.Integral) and (groups is not None or has_repeats):
            splits = default_splits(X, targets, distinct, groups, seed, int(self.cv))
            if int(self.cv) > 2:
                return splits, splits
        else:
            splits = given_splits(splitter.split(X, labels, groups), targets, distinct)
        given = replace(splits, is_given=True)
        shares = np.array([split.train_counts.sum() for split in splits.each]) / targets.counts().sum()
        # The default folds can stand in for a splitter that knows no more about the rows than they do.
        is_plain = type(splitter) in _PLAIN_SPLITTERS
        if is_plain and (shares.max() < MIN_CALIBRATING_SHARE or has_repeats or len(shares) > MAX_OPEN_FOLDS):
            default = default_splits(X, targets, distinct, groups, seed)
            if default.in_sample_units is None:
                return given, default
        least = min(MIN_CALIBRATING_SHARE, 0.9 * shares.max())
        largest_first = [splits.each[index] for index in np.argsort(-shares, kind="stable") if shares[index] >= least]
        return given, replace(splits, each=largest_first)

    def _jobs(self) -> int | None:
        if self.n_jobs is None or self.n_jobs > 0:
            return self.n_jobs
        return max(thread_count(self.n_threads) + 1 + self.n_jobs, 1)

    def _fold_rule(self, rule: StoppingRule) -> StoppingRule:
        """Loose, unless `tol` is below its default: the folds' tolerance then falls as its square, down to `tol`."""
        tol = max(self._search_tol * min(self.tol / self._default_tol, 1) ** 2, self.tol)
        return replace(rule, tol=tol, share_of_gain=max(SHARE_OF_GAIN, 3 * tol))

    def _calibrated_attributes(
        self, fit: Fit, model: AffineModel, calibration: Calibration, targets: Targets
    ) -> Attributes:
        return self._attributes(fit, model) | {
            "C_": fit.point.C,
            "temperature_": fit.point.temperature,
            "probability_scale_": float(calibration.scale),
            "calibration_offsets_": calibration.public_offsets(model, targets.active),
        }

    def _scorer(self, X: Table, labels: Any, targets: Targets, columns: Attributes) -> Scorer | None:
        if self.scoring is None:
            return None
        score_rows = one_scorer(self, self.scoring)
        if not hasattr(X, "columns"):  # only a callable kernel's rows are still a frame
            columns = {name: value for name, value in columns.items() if name != "feature_names_in_"}

        def score(fit: Fit, model: AffineModel, calibration: Calibration, fold: Fold) -> float:
            fitted = copy.copy(self)._publish(columns | self._calibrated_attributes(fit, model, calibration, targets))
            return score_rows(fitted, take_rows(X, fold.split.test), labels[fold.split.test], fold.test_weights)

        return score

    def _warn_of_outcome(self, outcome: Outcome, splits: Splits, targets: Targets) -> None:
        if outcome.rows_fitted is not None:
            message = (
                f"max_time left no time to fit all the rows. The model was fitted on {outcome.rows_fitted:,} of them, "
                "and calibrated on others."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        elif outcome.fit.report.status != "converged":
            warnings.warn(shortfall(outcome.fit.report, self.tol), ConvergenceWarning, stacklevel=4)
        self._warn_if_constant(outcome.fit, targets.class_totals(), stacklevel=4)
        if splits.in_sample_units is not None:
            warnings.warn(TOO_FEW_TO_HOLD_OUT, stacklevel=4)
        elif not outcome.search_finished:
            message = f"max_time ended the search after {len(outcome.trials)} candidates; the best of those was taken."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        else:
            self._warn_of_edges(outcome.best.candidate)

    def _warn_of_edges(self, best: Candidate) -> None:
        for name, value in best._asdict().items():
            values = {each for each in getattr(self._given(), f"{name}s", None) or () if isinstance(each, float)}
            if len(values) > 1 and value in (min(values), max(values)) and value != 0:  # nothing lies beyond 0
                side = "largest" if value == max(values) else "smallest"
                warnings.warn(
                    f"The best {name}, {value:g}, is at the edge of {name}s: it is the {side} given, so a better one "
                    f"may lie beyond. Extend {name}s, or leave it None.",
                    stacklevel=5,
                )


def given_values(name: str, values: Any, rule: check.Rule) -> list[Any] | None:
    """The distinct values of a list such as `Cs`."""
    if values is None:
        return None
    listed = list(values) if np.iterable(values) and hasattr(values, "__len__") and not isinstance(values, str) else []
    if not listed or not all(map(rule.holds, listed)):
        raise ValueError(f"{name!r} must be None or a non-empty list, each {rule.text}. Got {values!r} instead.")
    return list(dict.fromkeys(value if isinstance(value, str) else float(value) for value in listed))


def _parameters(candidate: Candidate) -> dict[str, Any]:
    return {name: value for name, value in candidate._asdict().items() if value is not None}
