"""Tune models and look along a path, and draw the pictures of docs/choosing.md into the folder given."""

import sys
from pathlib import Path

from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import train_test_split

from closs import KernelMCL, KernelMCLCV, LinearMCL, plot, temperature_path

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X / 16, y, stratify=y, random_state=0)

search = KernelMCLCV().fit(X_train, y_train)
print(f"C = {search.C_:.3g}, gamma = {search.gamma_:.3g}, test accuracy {search.score(X_test, y_test):.3f}")

noisy_X, noisy_y = make_classification(20_000, n_informative=6, n_classes=3, random_state=0)
tuned = KernelMCLCV().fit(noisy_X[:1000], noisy_y[:1000])
calibration = plot.calibration(tuned, noisy_X[1000:], noisy_y[1000:])

models = temperature_path(KernelMCL(C=10), X_train, y_train, [1, 0.5, 0.25, 0.1, 0.05, 0.02, 0.01, 0])
convergence = None
for temperature in (1, 0.1, 0):
    model = LinearMCL(temperature=temperature, tol=1e-7).fit(X_train, y_train)
    convergence = plot.convergence(model, ax=convergence)

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
pictures = {"losses": plot.losses(), "path": plot.path(models, X_test, y_test), "search": plot.search(search)}
for name, ax in {**pictures, "convergence": convergence, "calibration": calibration}.items():
    ax.figure.savefig(folder / f"{name}.png", dpi=90)
