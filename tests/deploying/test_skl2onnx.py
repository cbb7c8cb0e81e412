"""Models converted by skl2onnx. test_onnx.py covers the arithmetic, which both routes share."""

import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import onnx_support
from closs import GentleBoostC, KernelMCL, KernelMCLCV, LinearMCL, LinearMCLCV, PathSearchCV
from onnx_support import session
from support import LOSSES, blobs

X, y = blobs(90)
X = X.astype(np.float32)
NEW = np.random.default_rng(1).normal(0.5, 2, (200, 4)).astype(np.float32)
TENSORS = {"zipmap": False}


def run(model, rows, options=TENSORS, **more):
    return session(to_onnx(model, rows[:1], options=options, **more)).run(None, {"X": rows})


def assert_agrees(model, rows, outputs=None, atol=1e-6):
    onnx_support.assert_agrees(model, rows, outputs or run(model, rows), atol)


@pytest.mark.filterwarnings("ignore:.*edge")
@pytest.mark.parametrize(
    "model",
    [
        LinearMCL(temperature=0),
        KernelMCL(kernel="laplacian"),
        LinearMCLCV(Cs=[1], temperatures=[0], cv=2),
        KernelMCLCV(Cs=[1], gammas=[0.2], temperatures=[1], cv=2),
        GentleBoostC(5),
    ],
)
def test_every_estimator(model):
    assert_agrees(model.fit(X, y), NEW)
    assert session(to_onnx(model, X[:1], options=TENSORS)).run(None, {"X": X[:0]})[1].shape == (0, 3)


@pytest.mark.parametrize(
    "wrapper",
    [
        CalibratedClassifierCV(LinearMCL(temperature=0), cv=2),
        CalibratedClassifierCV(KernelMCL(), cv=2),
        OneVsRestClassifier(LinearMCL()),
        StackingClassifier([("a", LinearMCL())], LinearMCL(), cv=2, stack_method="decision_function"),
        VotingClassifier([("a", LinearMCL()), ("b", KernelMCL())], voting="soft", flatten_transform=False),
        StackingClassifier([("a", LinearMCL()), ("b", KernelMCL())], LinearMCL(), cv=2),
        StackingClassifier([("a", LinearMCL(temperature=0))], LinearMCL(), cv=2),
        BaggingClassifier(LinearMCL(), 2, random_state=0),
        AdaBoostClassifier(LinearMCL(30), n_estimators=2, random_state=0),
        GridSearchCV(LinearMCL(), {"C": [0.1, 1]}, cv=2),
    ],
    ids=lambda wrapper: type(wrapper).__name__,
)
@pytest.mark.parametrize("labels", [y, np.array(["a", "b"])[y % 2]], ids=["three", "two"])
def test_inside_a_wrapper(wrapper, labels):
    assert_agrees(wrapper.fit(X, labels), NEW, atol=1e-4)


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
    assert_agrees(model, frame, run_on_frame(model, frame[list("dbca")]))
    with pytest.raises(ValueError, match="was fitted on"):
        run_on_frame(model, frame.rename(columns={"a": "e"}))
    with pytest.raises(ValueError, match="StandardScaler by position"):
        run_on_frame(make_pipeline(StandardScaler(), LinearMCL()).fit(frame, y), frame[list("dbca")])


@pytest.mark.parametrize("last", [LinearMCL(10), KernelMCL(10)])
def test_tf_idf(last):
    words = np.random.default_rng(0).integers(12, size=(90, 6)) + 5 * y[:, None]
    texts = [" ".join(f"word{word}" for word in row) for row in words]
    model = make_pipeline(TfidfVectorizer(), last).fit(texts, y)
    options = {TfidfVectorizer: {"locale": "C"}, type(last): TENSORS}
    exported = session(to_onnx(model, initial_types=[("text", StringTensorType([None, 1]))], options=options))
    assert_agrees(model, texts, exported.run(None, {"text": np.array(texts)[:, None]}), atol=1e-4)


def sublinear():
    model = make_pipeline(TfidfVectorizer(sublinear_tf=True), LinearMCL()).fit(["red red", "green"], [0, 1])
    return to_onnx(model, initial_types=[("text", StringTensorType([None, 1]))])


@pytest.mark.parametrize(
    ("convert", "error", "cause"),
    [
        (lambda: run(LinearMCL(), X), NotFittedError, "not fitted"),
        (lambda: run(LinearMCL().fit(X, y), X[:, :3]), ValueError, "3 features"),
        (lambda: run(LinearMCL().fit(X, y), X, target_opset=12), ValueError, "target_opset"),
        (lambda: run(PathSearchCV(LinearMCL(), {}, refit=False).fit(X, y), X), ValueError, "refit=False"),
        (lambda: run(LinearMCL().fit(X, np.array([1, 2**63, 2**63 + 5], np.uint64)[y]), X), ValueError, "int64"),
        (sublinear, ValueError, "sublinear_tf"),
    ],
)
def test_refusals_name_their_cause(convert, error, cause):
    with pytest.raises(error, match=cause):
        convert()
