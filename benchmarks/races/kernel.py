"""KernelMCL against SVC: speed at C = 10, and quality with C chosen by cross-validation."""

import functools
from collections.abc import Sequence
from typing import Any

from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from closs import KernelMCL, PathSearchCV

from ..datasets import load
from .harness import geometric_mean, print_header, print_row, timed

CACHE_MB = 4000  # SVC's default of 200 would hold it back
QUALITY_ROWS, QUALITY_GRID = 4000, {"C": [1, 10, 100, 1000]}


def speed(names: Sequence[str]) -> None:
    ratios = ["T = 1 against SVC", "T = 1 against calibrated SVC", "T = 0 against SVC", "predict_proba against predict"]
    print_header("RBF, C = 10: the peer's time over ours", ["set", "SVC fit (s)", *ratios, "error %: T = 0, SVC"])
    table = []
    for name in names:
        X, y, X_test, y_test = load(name)
        peer = SVC(C=10, cache_size=CACHE_MB)
        models = [KernelMCL(10), KernelMCL(10, temperature=0), peer]
        warm, frozen, svc = (timed(functools.partial(model.fit, X, y))[0] for model in models)
        calibrate = functools.partial(CalibratedClassifierCV(peer, ensemble=False).fit, X, y)
        calibrated = None if name.startswith("fashion") else timed(calibrate)[0] / warm
        ours, _ = timed(functools.partial(models[0].predict_proba, X_test))
        theirs, predicted = timed(functools.partial(peer.predict, X_test))
        errors = f"{100 * (1 - models[1].score(X_test, y_test)):.1f}, {100 * (predicted != y_test).mean():.1f}"
        table.append([svc / warm, calibrated, svc / frozen, theirs / ours])
        print_row(name, svc, *(cell or "" for cell in table[-1]), errors)
    print_row("geometric mean", "", *(geometric_mean(filter(None, column)) for column in zip(*table, strict=True)), "")


def _cell(model: Any, X: Any, y: Any) -> str:
    loss = f"{log_loss(y, model.predict_proba(X)):.3f}" if hasattr(model, "predict_proba") else "-"
    return f"{100 * (model.predict(X) != y).mean():.1f} / {loss}"


def quality(names: Sequence[str]) -> None:
    columns = ["set", "KernelMCL, T = 1", "KernelMCL, T = 0", "SVC", "calibrated SVC", "LogisticRegression"]
    print_header(f"Test error % / log loss, from the first {QUALITY_ROWS} rows, C by 3-fold cross-validation", columns)
    for name in names:
        X, y, X_test, y_test = load(name)
        X, y = X[:QUALITY_ROWS], y[:QUALITY_ROWS]
        svc = GridSearchCV(SVC(), QUALITY_GRID, cv=3, n_jobs=2).fit(X, y)
        logistic = LogisticRegression(solver="newton-cg")
        models = [
            PathSearchCV(KernelMCL(), QUALITY_GRID, cv=3).fit(X, y),
            PathSearchCV(KernelMCL(temperature=0), QUALITY_GRID, scoring="accuracy", cv=3).fit(X, y),
            svc,
            CalibratedClassifierCV(svc.best_estimator_, ensemble=False, n_jobs=2).fit(X, y),
            GridSearchCV(logistic, {"C": [0.01, 0.1, 1, 10, 100]}, scoring="neg_log_loss", cv=3, n_jobs=2).fit(X, y),
        ]
        print_row(name, *(_cell(model, X_test, y_test) for model in models))
