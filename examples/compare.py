"""A tuned, calibrated kernel classifier of scikit-learn's digits: KernelMCLCV beside a grid search over SVC."""

import time

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.svm import SVC

from closs import KernelMCLCV


def tuned_closs(X, y):
    return KernelMCLCV().fit(X, y)


def tuned_svc(X, y):
    grid = {"C": [0.3, 1, 3, 10, 30, 100], "gamma": np.array([0.3, 1, 3]) / (X.shape[1] * X.var())}
    best = GridSearchCV(SVC(), grid, cv=3, n_jobs=-1, refit=False).fit(X, y).best_params_
    return CalibratedClassifierCV(SVC(**best), ensemble=False, n_jobs=-1).fit(X, y)


X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

print(f"{'':20} {'seconds':>8} {'error %':>8} {'log loss':>9}")
for name, fit in [("KernelMCLCV()", tuned_closs), ("GridSearchCV(SVC())", tuned_svc)]:
    fit(X_train[:200], y_train[:200])  # so that starting threads and worker processes is not timed
    started = time.perf_counter()
    model = fit(X_train, y_train)
    seconds = time.perf_counter() - started
    error, loss = 100 * (1 - model.score(X_test, y_test)), log_loss(y_test, model.predict_proba(X_test))
    print(f"{name:20} {seconds:8.2f} {error:8.2f} {loss:9.3f}")
