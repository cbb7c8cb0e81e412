"""Choose T and C on scikit-learn's digits, and draw the pictures of docs/choosing.md into the folder given."""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from closs import KernelMCL, LinearMCL, PathSearchCV, plot, temperature_path

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X / 16, y, stratify=y, random_state=0)

grid = {"C": np.logspace(-1.5, 2, 8), "temperature": [1, 0.5, 0.25, 0.1]}
search = PathSearchCV(LinearMCL(), grid).fit(X_train, y_train)
print("best:", search.best_params_, f"test log loss {-search.score(X_test, y_test):.3f}")

models = temperature_path(KernelMCL(C=10), X_train, y_train, [1, 0.5, 0.25, 0.1, 0.05, 0.02, 0.01, 0])
convergence = None
for temperature in (1, 0.1, 0):
    model = LinearMCL(temperature=temperature, tol=1e-7).fit(X_train, y_train)
    convergence = plot.convergence(model, ax=convergence)

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
pictures = {"losses": plot.losses(), "path": plot.path(models, X_test, y_test), "search": plot.search(search)}
for name, ax in {**pictures, "convergence": convergence}.items():
    ax.figure.savefig(folder / f"{name}.png", dpi=90)
