"""Exported models, run by onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import closs.onnx  # noqa: F401
from closs import KernelMCL, KernelMCLCV, LinearMCL, LinearMCLCV, PathSearchCV
from support import LOSSES, blobs

X, y = blobs(90)
X = X.astype(np.float32)
NEW = np.random.default_rng(1).normal(0.5, 2, (200, 4)).astype(np.float32)
TENSORS = {"zipmap": False}


def session(exported):
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(exported.SerializeToString(), options, providers=["CPUExecutionProvider"])


def run(model, rows, options=TENSORS, **more):
    return session(to_onnx(model, rows[:1], options=options, **more)).run(None, {"X": rows})


def assert_agrees(model, rows, outputs=None, atol=1e-6):
    labels, values = outputs or run(model, rows)
    assert labels.tolist() == model.predict(rows).tolist()
    if hasattr(model, "predict_proba"):
        np.testing.assert_allclose(values, model.predict_proba(rows), atol=atol, rtol=0)
    else:
        np.testing.assert_allclose(values, model.decision_function(rows).reshape(len(rows), -1), atol=atol, rtol=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("temperature", [1, 0.05, 1e-4, 0])
@pytest.mark.parametrize("m", [2, 3, 7])
def test_losses_and_temperatures(loss, temperature, m):
    model = LinearMCL(temperature=temperature, loss=loss, margin=0.8).fit(*blobs(90, m=m))
    assert_agrees(model, np.r_[NEW, 1e4 * NEW])


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "laplacian"])
@pytest.mark.parametrize(
    ("settings", "form"),
    [
        ({"C": 100, "temperature": 0.05}, np.asarray),
        ({"n_components": 10}, sp.csr_array),
        ({"temperature": 0}, np.asarray),
    ],
)
def test_kernels(kernel, settings, form):
    assert_agrees(KernelMCL(kernel=kernel, coef0=0.5, **settings).fit(form(X), y), NEW)


@pytest.mark.filterwarnings("ignore:.*edge")
@pytest.mark.parametrize("model", [LinearMCLCV(Cs=[1]), KernelMCLCV(Cs=[1], gammas=[0.2])])
@pytest.mark.parametrize("temperature", [0, 0.05])
@pytest.mark.parametrize(("labels", "weights"), [(y, None), (y == 1, None), (y, y != 1)])
def test_the_cv_estimators(model, temperature, labels, weights):
    assert_agrees(model.set_params(temperatures=[temperature], cv=2).fit(X, labels, weights), NEW)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("sparsity", ["weights", "features"])
@pytest.mark.parametrize(("C", "temperature"), [(0.1, 0.05), (0.1, 0), (1e-4, 1)])
def test_sparse_models(loss, sparsity, C, temperature):
    rows, labels = blobs(100, 300, 5, spread=3)
    weights = (labels != 1) * (1 + labels / 10)
    model = LinearMCL(C, temperature=temperature, loss=loss, l1_ratio=1, sparsity=sparsity).fit(rows, labels, weights)
    assert_agrees(model, rows)
    assert_agrees(model.sparsify(), rows)
    exported = to_onnx(model, rows[:1]).graph
    assert max(field.t.ByteSize() for node in exported.node for field in node.attribute) < 8 * model.coef_.nnz * 5 + 200


def test_a_precomputed_kernel():
    assert_agrees(KernelMCL(kernel="precomputed", temperature=0.05).fit(rbf_kernel(X), y), rbf_kernel(NEW, X))


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize(("fill", "offset"), [(1e12, 0), (0, 1.7e9)])
def test_fill_values_and_offsets(kernel, fill, offset):
    rows = X.astype(float) + offset
    rows[:2, 0] += fill
    assert_agrees(KernelMCL(kernel=kernel, gamma=0.25).fit(rows, y), rows)


LABELS = {
    "text": np.array(["$5-$10", "süß", ""])[y],
    "objects": pd.Series(np.array(["b", "c", "a"])[y]),
    "large": np.array([2**40, -3, 7])[y],
    "floats": 2.0 * y,
    "bool": y == 1,
}


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_labels_and_the_default_outputs(kind, dtype):
    model, rows = LinearMCL().fit(X, LABELS[kind]), NEW.astype(dtype)
    labels, maps = run(model, rows, None)
    assert_agrees(model, rows, (labels, [[row[label] for label in model.classes_.tolist()] for row in maps]))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("temperature", [0.3, 0])
@pytest.mark.parametrize("emptied", [0, 2])
def test_an_emptied_class(mcl, loss, temperature, emptied):
    assert_agrees(mcl(loss=loss, temperature=temperature, tol=1e-3).fit(X, y, y != emptied), NEW)


@pytest.mark.parametrize("m", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        None,
        TENSORS,
        {"zipmap": "columns"},
        TENSORS | {"raw_scores": True},
        {"nocl": True},
        TENSORS | {"output_class_labels": True},
    ],
)
def test_outputs_are_those_of_logistic_regression(options, m):
    labels = np.array(["a", "b", "c"])[y % m]
    ours = LinearMCL(1 if m == 3 else 0.5, margin=0, tol=1e-12).fit(X, labels)
    theirs = LogisticRegression(solver="newton-cg", tol=1e-10).fit(X.astype(float), labels)
    sessions = [session(to_onnx(model, X[:1], options=options)) for model in (ours, theirs)]
    assert [(out.name, out.type) for out in sessions[0].get_outputs()] == [
        (out.name, out.type) for out in sessions[1].get_outputs()
    ]
    for found, expected in zip(*(each.run(None, {"X": NEW}) for each in sessions), strict=True):
        pd.testing.assert_frame_equal(pd.DataFrame(found), pd.DataFrame(expected), atol=1e-4)


@pytest.mark.parametrize("m", [2, 3])
def test_scores_are_laid_out_as_linear_svcs(m):
    ours, theirs = (session(to_onnx(model.fit(X, y % m), X[:1])) for model in (LinearMCL(temperature=0), LinearSVC()))
    assert [out.name for out in ours.get_outputs()] == [out.name for out in theirs.get_outputs()]
    assert [out.shape for out in ours.run(None, {"X": NEW})] == [out.shape for out in theirs.run(None, {"X": NEW})]


@pytest.mark.parametrize("opset", [13, 17, 18, 21])
@pytest.mark.parametrize("loss", LOSSES)
def test_opsets(opset, loss):
    model = KernelMCL(kernel="laplacian", loss=loss).fit(X, y)
    assert_agrees(model, NEW, run(model, NEW, target_opset=opset))


def searched(pipeline):
    return PathSearchCV(pipeline, {f"{pipeline.steps[-1][0]}__C": [0.1, 1]}, cv=2)


@pytest.mark.parametrize("wrap", [clone, searched])
@pytest.mark.parametrize("last", [LinearMCL(temperature=0.05), KernelMCL()])
def test_a_scaler(wrap, last):
    model = wrap(make_pipeline(StandardScaler(), last)).fit(5 * X + 3, y)
    assert_agrees(model, 5 * NEW + 3, atol=1e-4)
    np.testing.assert_allclose(
        run(model, NEW, {type(last): TENSORS | {"raw_scores": True}})[1], model.decision_function(NEW), atol=1e-4
    )


def test_a_search_of_a_plain_estimator():
    search = PathSearchCV(LinearMCL(), {"C": [0.1, 1]}, cv=2).fit(X, y)
    assert_agrees(search, NEW)
    assert_agrees(search, NEW, run(search, NEW, {LinearMCL: TENSORS}))
    assert isinstance(run(search, NEW, None)[1][0], dict)


def run_on_frame(model, frame):
    exported = session(to_onnx(model, frame[:1], options=TENSORS))
    return exported.run(None, {name: frame[[name]].to_numpy() for name in frame})


@pytest.mark.parametrize("wrap", [clone, searched])
def test_a_column_transformer(wrap):
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": pd.Series(np.where(X[:, 2] > 1, "u", "v"), dtype=object)})
    front = make_column_transformer((StandardScaler(), ["a", "b"]), (OneHotEncoder(), ["kind"]))
    model = wrap(make_pipeline(front, LinearMCL())).fit(frame, y)
    assert_agrees(model, frame, run_on_frame(model, frame), atol=1e-4)


def test_a_frame_without_a_transformer():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = KernelMCL().fit(frame, y)
    assert_agrees(model, frame, run_on_frame(model, frame))


@pytest.mark.parametrize("last", [LinearMCL(10), KernelMCL(10)])
def test_tf_idf(last):
    words = np.random.default_rng(0).integers(12, size=(90, 6)) + 5 * y[:, None]
    texts = [" ".join(f"word{word}" for word in row) for row in words]
    model = make_pipeline(TfidfVectorizer(), last).fit(texts, y)
    options = {TfidfVectorizer: {"locale": "C"}, type(last): TENSORS}
    exported = session(to_onnx(model, initial_types=[("text", StringTensorType([None, 1]))], options=options))
    assert_agrees(model, texts, exported.run(None, {"text": np.array(texts)[:, None]}), atol=1e-4)


def wide():
    model = KernelMCL().fit(X, y)
    model.support_vectors_ = sp.eye(30, 10**7, format="csr")
    return model


@pytest.mark.parametrize(
    ("convert", "error", "cause"),
    [
        (lambda: run(KernelMCL(kernel=rbf_kernel).fit(X, y), X), ValueError, "callable kernel"),
        (lambda: run(LinearMCL(), X), NotFittedError, "not fitted"),
        (lambda: run(LinearMCL().fit(X, y), X[:, :3]), ValueError, "3 features"),
        (lambda: run(LinearMCL().fit(X, y), X, target_opset=12), ValueError, "target_opset"),
        (lambda: run(PathSearchCV(LinearMCL(), {}, refit=False).fit(X, y), X), ValueError, "refit=False"),
        (lambda: run(wide(), X), ValueError, r"2\.4 GB"),
    ],
)
def test_refusals_name_their_cause(convert, error, cause):
    with pytest.raises(error, match=cause):
        convert()
