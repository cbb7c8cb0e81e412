"""The time to predict one row, in Python and in onnxruntime, the size of each file, and the time to explain a row."""

import pickle
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.svm import SVC

from closs import KernelMCL, LinearMCL
from closs.explain import shapley_values

from ..datasets import generate, load
from .harness import print_header, print_row, timed

MODELS = {
    "linear": LinearMCL(n_threads=1),
    "RBF, exact": KernelMCL(10, n_threads=1),
    "RBF, 300 landmarks": KernelMCL(10, n_components=300, n_threads=1),
    "Laplacian, 300 landmarks": KernelMCL(10, kernel="laplacian", n_components=300, n_threads=1),
}
CALLS = 100  # in each timing, of which the best of five is kept


def microseconds(call: Callable[[], object]) -> str:
    return f"{1e6 * min(timeit.repeat(call, number=CALLS)) / CALLS:.0f}"


def one_row(name: str) -> None:
    import onnxruntime  # here, as the other races do not need the onnx extra

    import closs.onnx

    X, y, X_test, _ = load(name)
    rows, options = X_test.astype(np.float64), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    columns = ["model", "closs (µs)", "onnxruntime (µs)", "pickle (kB)", "ONNX (kB)", "largest difference"]
    print_header(f"Probabilities for one row of {name}, on one thread", columns)
    for label, model in MODELS.items():
        exported = closs.onnx.export(model.fit(X, y)).SerializeToString()
        session = onnxruntime.InferenceSession(exported, options, providers=["CPUExecutionProvider"])
        print_row(
            label,
            microseconds(partial(model.predict_proba, rows[:1])),
            microseconds(partial(session.run, None, {"X": rows[:1]})),
            len(pickle.dumps(model)) // 1000,
            len(exported) // 1000,
            f"{np.abs(session.run(None, {'X': rows})[1] - model.predict_proba(rows)).max():.0e}",
        )


def shapley(columns: int = 20, vectors: int = 3000, background_rows: int = 100) -> None:
    """Both models have about `vectors` support vectors, since the classes overlap almost wholly."""
    import shap

    X, y = generate(vectors + 100, columns, 2, separation=0.2)
    ours, peer, background = KernelMCL().fit(X[:vectors], y[:vectors]), SVC().fit(X, y), X[:background_rows]
    seconds, _ = timed(lambda: shapley_values(ours, X[-1:], background))
    explainer = shap.KernelExplainer(peer.decision_function, background)
    peer_seconds, _ = timed(lambda: explainer.shap_values(X[-1:], silent=True), 1)
    print_header("Shapley values of one row", ["support vectors", "closs (s)", "KernelExplainer on SVC (s)", "ratio"])
    print_row(f"{len(ours.support_)}, {len(peer.support_)}", seconds, peer_seconds, round(peer_seconds / seconds))
