"""LinearMCLCV and KernelMCLCV, with no arguments, against scikit-learn's tuned and calibrated classifiers."""

import functools
import signal
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from closs import KernelMCLCV, LinearMCLCV

from ..datasets import DENSE, SPARSE, Split, generate, load
from .harness import geometric_mean, print_header, print_row, timed

SMALL = ["segmentation", "vowel", "waveform"]  # `load` leaves them raw, and the races here standardise them
TUNED_KERNEL = [*SMALL, *DENSE]
TUNED_LINEAR = [*TUNED_KERNEL, "clinc150_minilm", *SPARSE]
KERNEL_ROWS = 4000
CALIBRATION_BINS = 15
REPEATS = 3  # the best of up to this many runs, within about a second


class Quality(NamedTuple):
    error: float  # in percent
    log_loss: float
    calibration_error: float


def quality(model: Any, X: Any, y: Any) -> Quality:
    """The calibration error is the mean distance between confidence and accuracy over bins of the confidence."""
    P = model.predict_proba(X)
    seen = np.isin(y, model.classes_)  # a sample of the training rows can lack a rare class
    confidence, right = P.max(axis=1), model.classes_[P.argmax(axis=1)] == y
    bins = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    return Quality(
        100 * float(np.mean(np.ravel(model.predict(X)) != y)),
        float(log_loss(y[seen], P[seen], labels=model.classes_)),
        float(np.abs(np.bincount(bins, confidence - right)).sum() / len(y)),
    )


def prepared(name: str, rows: int | None = None) -> Split:
    """A set, with a seeded sample of its training rows if it has more than `rows`."""
    X, y, X_test, y_test = load(name)
    if name in SMALL:
        scaler = StandardScaler().fit(X)
        X, X_test = scaler.transform(X), scaler.transform(X_test)
    if rows is not None and len(y) > rows:
        kept = np.sort(np.random.default_rng(0).permutation(len(y))[:rows])
        X, y = X[kept], y[kept]
    return Split(X, y, X_test, y_test)


def tuned_svc(X: Any, y: Any, n_jobs: int = 2) -> Any:
    grid = {"C": [0.3, 1, 3, 10, 30, 100], "gamma": np.array([0.3, 1, 3]) / (X.shape[1] * X.var())}
    best = GridSearchCV(SVC(), grid, cv=3, n_jobs=n_jobs, refit=False).fit(X, y).best_params_
    return SVC(**best, probability=True, random_state=0).fit(X, y)


def tuned_logistic(X: Any, y: Any, n_jobs: int = 2) -> Any:
    return LogisticRegressionCV(cv=3, scoring="neg_log_loss", max_iter=1000, n_jobs=n_jobs).fit(X, y)


def _within(limit: float, call: Callable[[], Any]) -> tuple[float, Any]:
    """`timed`, with None for a result if time ran out. On the alarm's exception, joblib stops its own workers."""

    def expire(*_: object) -> None:
        raise TimeoutError

    earlier = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, limit)
    try:
        return timed(call, REPEATS, 1.0)
    except TimeoutError:
        return limit, None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


def _race(
    kind: type, peer: Callable[..., Any], title: str, names: Sequence[str], rows: int | None, limit: float
) -> None:
    columns = ["set", "closs (s)", "peer (s)", "ratio", "error %", "log loss", "calibration error"]
    print_header(f"{kind.__name__}() against {title}; pairs are closs, then the peer", columns)
    timed(lambda: peer(*generate(300, 4, 3)), 2)  # starts the peer's worker processes
    speeds, qualities = [], []
    for name in names:
        X, y, X_test, y_test = prepared(name, rows)
        seconds, model = timed(functools.partial(kind().fit, X, y), REPEATS, 1.0)
        peer_seconds, peer_model = _within(limit, functools.partial(peer, X, y))
        ours = quality(model, X_test, y_test)
        speeds.append(peer_seconds / seconds)
        if peer_model is None:
            print_row(name, seconds, f"> {limit:g}", f"> {speeds[-1]:.1f}", *(f"{value:.3g}, -" for value in ours))
            continue
        theirs = quality(peer_model, X_test, y_test)
        qualities.append(np.divide(ours, theirs))
        pairs = (f"{one:.3g}, {other:.3g}" for one, other in zip(ours, theirs, strict=True))
        print_row(name, seconds, peer_seconds, f"{speeds[-1]:.1f}", *pairs)
    bound = "> " if len(qualities) < len(speeds) else ""
    ratios = (f"{geometric_mean(column):.3f} of the peer's" for column in zip(*qualities, strict=True))
    print_row("geometric mean", "", "", f"{bound}{geometric_mean(speeds):.1f}", *ratios)


def kernel(names: Sequence[str], limit: float) -> None:
    title = f"GridSearchCV(SVC()) and SVC(probability=True), on up to {KERNEL_ROWS} rows"
    _race(KernelMCLCV, tuned_svc, title, names, KERNEL_ROWS, limit)


def linear(names: Sequence[str], limit: float) -> None:
    _race(LinearMCLCV, tuned_logistic, "LogisticRegressionCV", names, None, limit)
