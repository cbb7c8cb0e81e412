"""What LinearMCLCV and KernelMCLCV share: a search, a refit on all rows, and calibrated probabilities."""

import math
import numbers
import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv
from sklearn.utils import check_consistent_length

from .._core import Team
from .._inputs.targets import Targets, check_labels
from .._solvers.result import Point
from .._solvers.stopping import SHARE_OF_GAIN, StoppingRule, shortfall
from .._system.progress import progress_bar
from .._system.threads import thread_count, thread_team
from .._types import Floats, MatrixLike, Table
from . import parameters as check
from .base import BaseMCL
from .calibration import softmax
from .folds import Fold, FoldFit, Split, default_splits, usable_splits
from .scoring import Scorers, call_scorer, results_table
from .search import N_JOBS
from .spread import row_weight
from .tuning import Candidate, OutOfTime, Search, Space, Trial

SEARCH_SHARE_OF_TIME = 0.7  # of `max_time`; the refit starts from the folds' models, and has the rest
# The range of a fold's rows x classes in which folds are quicker side by side. Smaller ones spend their time in Python,
# and larger ones keep all the cores busy alone.
SIDE_BY_SIDE_SCORES = range(5000, 100_000)

_RULES = {
    "n_jobs": N_JOBS,
    "scoring": check.NONE | check.instance("a scorer's name", str) | check.Rule("a callable", callable),
}


class TunedMCL(BaseMCL):
    """Stands before LinearMCL or KernelMCL among a class's bases. Subclasses say where the search starts."""

    Cs: Iterable[float] | None
    temperatures: Iterable[float] | None
    cv: Any
    scoring: Any
    n_jobs: int | None

    C_: float
    temperature_: float
    probability_scale_: float
    best_score_: float
    cv_results_: dict[str, Any]

    _default_tol: ClassVar[float]
    _search_tol: ClassVar[float]  # the folds' gap, at which scores err by less than neighbouring candidates differ
    _temperature_per_margin: ClassVar[float]  # the default

    def _space(self, X: Table, targets: Targets, team: Team) -> Space:
        raise NotImplementedError

    def _copies_rows(self, X: Table, folds: int) -> bool:
        """Whether each fold takes a copy of its training rows."""
        raise NotImplementedError

    def _sharing_memory(self, rows: int, problems: int) -> Self:
        """An estimator that leaves room for so many problems to be open at once."""
        return self

    def _candidate(self, candidate: Candidate) -> Self:
        """A twin that has the plain estimator's parameters too."""
        twin = self._twin()
        twin.C, twin.temperature, twin.warm_start = candidate.C, candidate.temperature, False
        return twin

    def _lists(self) -> dict[str, list[Any] | None]:
        """The values that the user gave, by the plain estimator's name for the parameter."""
        return {
            "C": given_values("Cs", self.Cs, check.POSITIVE),
            "temperature": given_values("temperatures", self.temperatures, check.NON_NEGATIVE),
        }

    def _temperatures(self) -> list[float]:
        """Without a margin the temperature only rescales C."""
        return self._lists()["temperature"] or [self._temperature_per_margin * self.margin or 1.0]

    def _scaled_C(self, C: float, targets: Targets) -> float:
        """What corresponds, at this margin and these weights, to C at margin 1 and unit weights."""
        mean_class_weight = targets.weights.sum() / targets.counts().sum()
        return float(C * (self.margin or 1) / (row_weight(targets.counts()) * mean_class_weight))

    def fit(self, X: MatrixLike, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the parameters by cross-validation, calibrate, and fit on all rows to a certified optimum.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            Non-negative. It weighs the rows in the fits, the scores and the calibration.
        groups : array of shape (n_samples,), optional
            Goes to the splitter. The default folds keep each group whole.
        """
        started, name = time.perf_counter(), type(self).__name__
        check.check_parameters(name, vars(self), _RULES | check.COMMON_RULES)
        pairs = [(1.0, temperature) for temperature in self._temperatures()]
        self._candidate(Candidate(*pairs[0]))._check_parameters(pairs)
        shared = self._blank()
        X, targets = shared._check_data(X, y, sample_weight)
        shared._refuse_non_finite(X)  # before any statistic of X is taken
        labels = check_labels(y, name) if self.cv is not None or self.scoring is not None else None
        splits = shared._splits(X, labels, targets, groups)

        with thread_team(self.n_threads) as team, progress_bar(self.verbose, name, " fits") as bar:

            def show(trial: Trial) -> None:
                values = ", ".join(f"{key}={_shown(value)}" for key, value in _parameters(trial.candidate).items())
                bar.set_postfix_str(f"{values}, score={trial.score:.4g}", refresh=self.verbose > 1)
                bar.update(len(splits))

            search, finished = shared._search(X, labels, targets, splits, team, started, show)
            best, trials = search.best, list(search.trials.values())
            start = _mean_point(search.fits[best.candidate], targets)
            del search  # and with it the folds' memory
            model = shared._candidate(best.candidate)
            rule = replace(model._stopping_rule(started), started=time.perf_counter())
            problem = model._problem(X, targets, team)
            model._solve(problem, start and replace(start, C=model.C * problem.settings.weight_unit), rule)
            bar.update()

        shared.__dict__.update({key: value for key, value in vars(model).items() if self._is_learned(key)})
        shared.C_, shared.temperature_, shared.probability_scale_ = model.C, model.temperature, best.scale
        shared.cv_results_ = results_table([_parameters(t.candidate) for t in trials], [t.measures for t in trials])
        shared.best_score_ = float(shared.cv_results_["mean_test_score"][trials.index(best)])
        if model.report_.status != "converged":
            warnings.warn(shortfall(model.report_, self.tol), ConvergenceWarning, stacklevel=2)
        model._warn_if_constant(targets)
        if finished:
            self._warn_of_edges(best.candidate)
        else:
            message = f"max_time ended the search after {len(trials)} candidates; the best of those was taken."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self._adopt(shared)

    def _splits(self, X: Table, labels: Any, targets: Targets, groups: Any) -> list[Split]:
        check_consistent_length(targets.labels, groups)
        if self.cv is not None:
            splits = usable_splits(check_cv(self.cv, labels, classifier=True).split(X, labels, groups), targets)
            if not splits:
                raise ValueError(
                    "cv gives no fold with two classes among its training rows and one among its test rows."
                )
            return splits
        splits = usable_splits(default_splits(targets, groups, check.draw_seed(self.random_state)), targets)
        if not splits:
            warnings.warn(
                "No row can be held out while its class stays among the training rows, so the parameters and the "
                "probabilities are fitted to the training rows, and will be too confident.",
                stacklevel=3,
            )
        return splits or [(np.flatnonzero(targets.weights),) * 2]

    def _search(
        self,
        X: Table,
        labels: Any,
        targets: Targets,
        splits: list[Split],
        team: Team,
        started: float,
        show: Callable[[Trial], None],
    ) -> tuple[Search, bool]:
        """The search, and whether it ran to its end."""
        threads, unit = team.threads, row_weight(targets.counts())
        jobs = min(self._jobs(threads, len(splits[0][0]) * int(targets.active.sum()), len(splits)), len(splits))
        copy_rows = self._copies_rows(X, len(splits))
        teams = [team if jobs == 1 else Team(max(threads // jobs, 1)) for _ in splits]
        full_weight = self.cv is None and self.Cs is None  # given either, the scores are those of GridSearchCV
        folds = [
            Fold(X, targets, split, own, copy_rows=copy_rows, full_weight=full_weight)
            for split, own in zip(splits, teams, strict=True)
        ]
        space = self._space(X, targets, team)
        held_out = np.bincount(np.concatenate([fold.test for fold in folds]), minlength=len(targets.labels)) > 0
        rows = float(targets.sample_weights @ held_out) / unit
        open_gammas = 1 if space.gammas and len(space.gammas) == 1 else 2  # the best, and the one being tried
        with ThreadPoolExecutor(jobs) as pool:
            search = Search(
                folds,
                self._sharing_memory(len(targets.labels), len(folds) * open_gammas)._candidate,
                self._search_rule(started),
                rows,
                self.margin or 1.0,
                self._scorer(labels, targets),
                map if jobs == 1 else pool.map,
                show,
                team,
            )
            try:
                search.run(space)
            except OutOfTime:
                return search, False
            except BaseException:  # Ctrl-C reaches only this thread, and the pool would wait for the other folds
                for own in teams:
                    own.stop_after(0)
                raise
        return search, True

    def _jobs(self, threads: int, scores: int, folds: int) -> int:
        if self.n_jobs is None:
            return folds if threads > 1 and scores in SIDE_BY_SIDE_SCORES else 1
        return self.n_jobs if self.n_jobs > 0 else max(thread_count(self.n_threads) + 1 + self.n_jobs, 1)

    def _search_rule(self, started: float) -> StoppingRule:
        """Loose, unless `tol` is below its default: the folds' tolerance then falls as its square, down to `tol`."""
        tol = max(self._search_tol * min(self.tol / self._default_tol, 1) ** 2, self.tol)
        deadline = math.inf if self.max_time is None else started + SEARCH_SHARE_OF_TIME * self.max_time
        share = max(SHARE_OF_GAIN, 3 * tol)
        return replace(self._stopping_rule(started), tol=tol, deadline=deadline, share_of_gain=share)

    def _scorer(self, labels: Any, targets: Targets) -> Callable[[Fold, FoldFit, float], float] | None:
        if self.scoring is None:
            return None
        scorer, weighted = Scorers(self, self.scoring).quickest("score"), (targets.sample_weights != 1).any()

        def score(fold: Fold, fit: FoldFit, scale: float) -> float:
            model = fit.model._twin()
            model.__dict__.update(probability_scale_=scale)
            model.__dict__.pop("feature_names_in_", None)  # the rows are an array by now
            metadata = {"sample_weight": targets.sample_weights[fold.test]} if weighted else {}
            result = call_scorer(scorer, model, fold.X_test, labels[fold.test], metadata)
            if isinstance(result, dict):
                raise ValueError(f"scoring must return one number. For several, use PathSearchCV. Got {result!r}.")
            return float(result)

        return score

    def _warn_of_edges(self, best: Candidate) -> None:
        for name, given in self._lists().items():
            values, value = {each for each in given or () if isinstance(each, numbers.Real)}, getattr(best, name)
            if len(values) > 1 and value in (min(values), max(values)) and value != 0:  # nothing lies beyond 0
                side = "largest" if value == max(values) else "smallest"
                warnings.warn(
                    f"The best {name}, {value:g}, is at the edge of {name}s: it is the {side} given, so a better one "
                    f"may lie beyond. Extend {name}s, or leave it None.",
                    stacklevel=3,
                )

    def predict_proba(self, X: MatrixLike) -> Floats:
        """``softmax(probability_scale_ * margin_vectors(X))``, at any temperature."""
        return self._calibrated(self._of_active(self.margin_vectors(X)), log=False)

    def predict_log_proba(self, X: MatrixLike) -> Floats:
        """The logarithms of the probabilities, finite even where those underflow."""
        return self._calibrated(self._of_active(self.margin_vectors(X)), log=True)

    def _calibrated(self, scores: Floats, *, log: bool) -> Floats:
        with thread_team(self.n_threads) as team:
            values = softmax(self.probability_scale_ * scores, team, log=log)
        predicted = scores.argmax(axis=1)
        tied = np.flatnonzero(values.argmax(axis=1) != predicted)  # by rounding, where the scores all but tie
        values[tied, predicted[tied]] = np.nextafter(values[tied].max(axis=1), np.inf)
        return self._among_all_classes(values, log=log)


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


def _shown(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.3g}"


def _mean_point(fits: list[FoldFit], targets: Targets) -> Point | None:
    """A start for the refit: the mean of the folds' models that have all the classes."""
    points = [fit.point for fit in fits if len(fit.point.coefficients) == targets.active.sum()]
    if not points:
        return None
    coefficients = sum((point.coefficients for point in points[1:]), points[0].coefficients) / len(points)
    return replace(points[0], coefficients=coefficients, multipliers=None)
