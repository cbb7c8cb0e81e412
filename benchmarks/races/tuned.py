"""LinearMCLCV and KernelMCLCV, with no arguments, against scikit-learn's tuned and calibrated classifiers."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from ..datasets import Split, load

SMALL = ["segmentation", "vowel", "waveform"]  # `load` leaves them raw, and the races here standardise them
KERNEL_ROWS = 4000
CALIBRATION_BINS = 15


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
        100 * float(np.mean(model.predict(X) != y)),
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
