"""Cool a linear classifier of scikit-learn's digits from T = 1 down to the exact SVM."""

from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from closs import LinearMCL, temperature_path

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X / 16, y, stratify=y, random_state=0)

print("    T  accuracy  log loss      gap  steps     ms")
for model in temperature_path(LinearMCL(), X_train, y_train, [1, 0.5, 0.25, 0.1, 0.03, 0]):
    report = model.report_
    loss = f"{log_loss(y_test, model.predict_proba(X_test)):.3f}" if model.temperature else "-"
    accuracy, milliseconds = model.score(X_test, y_test), 1000 * report.seconds
    print(f"{model.temperature:5g} {accuracy:9.3f} {loss:>9} {report.gap:8.1e} {report.n_iter:6d} {milliseconds:6.1f}")
