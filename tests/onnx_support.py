"""Runs ONNX models, and compares them with the Python models that they came from."""

import numpy as np
import onnx
import onnxruntime

import closs.onnx


def session(exported):
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(exported.SerializeToString(), options, providers=["CPUExecutionProvider"])


def run_export(model, rows):
    """`rows` is what `predict` takes: an array, a DataFrame, or a list of texts."""
    runner, feed = session(closs.onnx.export(model)), {}
    for entry in runner.get_inputs():
        values = rows[[entry.name]] if hasattr(rows, "columns") else rows
        if entry.type == "tensor(string)":
            feed[entry.name] = np.array(
                values.astype(object).fillna("") if hasattr(values, "fillna") else values, object
            ).reshape(-1, 1)
        else:
            if hasattr(values, "columns") and values.dtypes.iloc[0].kind in "mM":
                zero = np.datetime64(0, "s") if values.dtypes.iloc[0].kind == "M" else np.timedelta64(0, "s")
                values = (values.to_numpy() - zero) / np.timedelta64(1, "s")
            feed[entry.name] = np.asarray(values, float)
    return runner.run(None, feed)


def assert_agrees(model, rows, outputs=None, atol=1e-7):
    """The `outputs`, by default those of `closs.onnx.export`, are the model's labels, and probabilities or scores."""
    labels, values = outputs or run_export(model, rows)
    assert labels.tolist() == model.predict(rows).tolist()
    if hasattr(model, "predict_proba"):
        np.testing.assert_allclose(values, model.predict_proba(rows), atol=atol, rtol=0)
    else:
        np.testing.assert_allclose(values, model.decision_function(rows), atol=atol, rtol=1e-6)
