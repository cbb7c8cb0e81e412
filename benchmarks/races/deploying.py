"""The time to predict one row, in Python and in onnxruntime, and the size of each file."""

import pickle
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np

from closs import KernelMCL, LinearMCL

from ..datasets import load
from .harness import print_header, print_row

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
