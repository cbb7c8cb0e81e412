"""Models from closs.onnx.export, run by onnxruntime."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from closs import GentleBoostC, KernelMCL, KernelMCLCV, LinearMCL, LinearMCLCV, PathSearchCV
from closs.onnx import export
from onnx_support import assert_agrees, run_export, session
from support import LOSSES, blobs, run_python

X, y = blobs(90)
X = X.astype(np.float32)
NEW = np.random.default_rng(1).normal(0.5, 2, (200, 4)).astype(np.float32)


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
    assert max(table.ByteSize() for table in export(model).graph.initializer) < 8 * model.coef_.nnz * 5 + 200


def test_a_precomputed_kernel():
    assert_agrees(KernelMCL(kernel="precomputed", temperature=0.05).fit(rbf_kernel(X), y), rbf_kernel(NEW, X))


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize(("fill", "offset"), [(1e12, 0), (0, 1.7e9)])
def test_fill_values_and_offsets(kernel, fill, offset):
    rows = X.astype(float) + offset
    rows[:2, 0] += fill
    assert_agrees(KernelMCL(kernel=kernel, gamma=0.25).fit(rows, y), rows)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("temperature", [0.3, 0])
@pytest.mark.parametrize("emptied", [0, 2])
def test_an_emptied_class(mcl, loss, temperature, emptied):
    assert_agrees(mcl(loss=loss, temperature=temperature, tol=1e-3).fit(X, y, y != emptied), NEW)


@pytest.mark.parametrize(("labels", "weights"), [(y, None), (y == 1, None), (y, y != 1)])
@pytest.mark.parametrize("leaves", [2, 12])
def test_the_booster(labels, weights, leaves):
    model = GentleBoostC(10, max_leaf_nodes=leaves).fit(X, labels, weights)
    thresholds = model._model().trees.nodes["threshold"]
    assert_agrees(model, np.r_[NEW, X, np.tile(thresholds[:, None], 4)])


def test_a_booster_without_splits():
    assert_agrees(GentleBoostC(3).fit(0 * X, y, 1 + y), NEW)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["$5-$10", "süß", ""])[y],
        pd.Series(np.array(["b", "c", "a"])[y]),
        np.array([2**40, -3, 7])[y],
        np.array([1, 2**63 + 1, 2**63 + 5], np.uint64)[y],
        y.astype(np.uint8),
        2.0 * y,
        y == 1,
    ],
)
def test_labels(labels):
    assert_agrees(LinearMCL().fit(X, labels), NEW)


EVERY_GRAPH = [
    *(LinearMCL(loss=loss) for loss in LOSSES),
    LinearMCL(temperature=0),
    LinearMCL(1e-4, l1_ratio=1),  # reads no column
    *(KernelMCL(kernel=kernel) for kernel in ("rbf", "poly", "laplacian")),
    GentleBoostC(3),
]


@pytest.mark.parametrize("model", EVERY_GRAPH)
@pytest.mark.parametrize("m", [2, 3])
def test_empty_batches_and_rows_that_are_not_finite(model, m):
    rows = NEW[:5].astype(float)
    expected = run_export(model.fit(X, y % m), rows)[1]
    assert [output.shape for output in run_export(model, rows[:0])] == [(0,), (0, *expected.shape[1:])]
    rows[[0, 1, 2], [3, 1, 2]] = np.nan, np.inf, -np.inf
    values = run_export(model, rows)[1]
    assert np.isnan(values[:3]).all()
    np.testing.assert_array_equal(values[3:], expected[3:])


def test_the_names_of_inputs_and_outputs():
    def names(model):
        runner = session(export(model))
        return [entry.name for entry in runner.get_inputs() + runner.get_outputs()]

    frame = pd.DataFrame(X, columns=["d", "c c", "b", "ä"])
    assert names(LinearMCL().fit(X, y)) == ["X", "label", "probabilities"]
    model = LinearMCL(temperature=0).fit(frame, y)
    assert names(model) == [*frame, "label", "scores"]
    assert_agrees(model, frame)


@pytest.mark.parametrize("search", [None, PathSearchCV, GridSearchCV])
@pytest.mark.parametrize("scaler", [StandardScaler(), StandardScaler(with_mean=False), "passthrough"])
def test_pipelines_and_searches(search, scaler):
    model = make_pipeline(scaler, KernelMCL())
    model = search(model, {"kernelmcl__C": [0.1, 1]}, cv=2) if search else model
    assert_agrees(model.fit(5.0 * X.astype(float) + 3, y), 5.0 * NEW.astype(float) + 3)


def table(rows, towns):
    """Numbers, codes, flags and text, with gaps."""
    frame = pd.DataFrame(rows.astype(float), columns=list("abcd")).assign(
        empty=np.nan,
        code=np.where(rows[:, 0] > 2, np.nan, rows[:, 1] > 0),
        flag=rows[:, 2] > 0,
        town=pd.Series(np.array(towns, object)[np.arange(len(rows)) % len(towns)], dtype=object),
        note=np.where(rows[:, 3] > 0, "Very good", "not good"),
    )
    frame.loc[::7, "b"] = np.nan
    return frame


@pytest.mark.filterwarnings("ignore:Skipping features", "ignore:Found unknown categories")
@pytest.mark.parametrize(
    "front",
    [
        make_column_transformer(
            (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), ["b", "empty", "a"]),
            (OneHotEncoder(handle_unknown="ignore"), ["town", "code", "flag"]),
            (TfidfVectorizer(), "note"),
        ),
        make_column_transformer(
            (SimpleImputer(strategy="median", keep_empty_features=True), slice("a", "empty")),
            (make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")), ["town"]),
            (OneHotEncoder(drop="first", handle_unknown="ignore"), [-3, 7]),
            (StandardScaler(), []),
        ),
        ColumnTransformer(
            [("drop", "drop", np.arange(9) > 3), ("fill", SimpleImputer(), make_column_selector("^b$"))],
            remainder="passthrough",
            transformer_weights={"fill": 3},
        ),
    ],
)
def test_tables(front):
    model = make_pipeline(front, LinearMCL()).fit(table(X, ["Bern", "Zürich", np.nan, "Bern"]), y)
    new = table(NEW, ["Bern", "Zürich", np.nan, "Basel"])
    assert_agrees(model, new)
    assert run_export(model, new[:0])[1].shape == (0, 3)


def test_a_category_that_python_refuses_gives_nan():
    model = make_pipeline(OneHotEncoder(), LinearMCL()).fit(table(X, ["Bern", "Chur"])[["town"]], y)
    P = run_export(model, pd.DataFrame({"town": ["Bern", "Basel"]}))[1]
    assert np.isnan(P).tolist() == [[False] * 3, [True] * 3]


def test_a_fill_value_in_float32_is_its_category():
    rows = np.resize(np.float32([0.1, 0.2, 0.4, np.nan]), (len(y), 1))
    assert_agrees(make_pipeline(SimpleImputer(), OneHotEncoder(), LinearMCL()).fit(rows, y), rows, atol=1e-6)


def texts(words):
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(words[label:], 8)) for label in y]


@pytest.mark.parametrize(
    "vectorizer",
    [
        TfidfVectorizer(sublinear_tf=True),
        TfidfVectorizer(ngram_range=(1, 3), norm="l1", min_df=2),
        TfidfVectorizer(ngram_range=(2, 2), use_idf=False, binary=True),
        TfidfVectorizer(stop_words="english", norm=None),
        CountVectorizer(lowercase=False),
    ],
)
@pytest.mark.parametrize("more", [[], ["Über", "ÉTÉ", "привет", "日本語"]])
def test_text(vectorizer, more):
    words = ["refund", "The", "card,", "it's", "a", "x_1", "e-mail", "42", "LATE!", *more]
    model = make_pipeline(vectorizer, LinearMCL()).fit(texts(words), y)
    assert_agrees(model, [*texts(words), "", "?", "CARD\tcard\ncard naïve cardé", "ПРИВЕТ über été"])
    assert_agrees(model, [""])
    assert run_export(model, [])[1].shape == (0, 3)


def test_it_needs_no_skl2onnx():
    code = "import sys; sys.modules['skl2onnx'] = None; import closs.onnx; "
    code += "print(closs.onnx.export(closs.LinearMCL().fit([[0], [1]], [0, 1])).graph.output[0].name)"
    assert run_python(code).strip() == "label"


def wide():
    model = KernelMCL().fit(X, y)
    model.support_, model.dual_coef_ = np.arange(90), np.ones((len(model.dual_coef_), 90))
    model.support_vectors_ = sp.eye(90, 10**7, format="csr")
    return model


def imputed(columns, **settings):
    steps = SimpleImputer(**settings), OneHotEncoder(), LinearMCL()
    return make_pipeline(*steps).fit(
        pd.DataFrame(np.resize(columns, (len(y), len(columns[0]))), dtype=object).add_prefix("c"), y
    )


def after(step, rows=X):
    return make_pipeline(clone(step), LinearMCL()).fit(rows, y)


@pytest.mark.parametrize(
    ("make_model", "cause"),
    [
        (lambda: KernelMCL(kernel=rbf_kernel).fit(X, y), "callable kernel"),
        (lambda: PathSearchCV(LinearMCL(), {}, refit=False).fit(X, y), "refit=False"),
        (wide, r"7\.2 GB"),
        (lambda: CalibratedClassifierCV(LinearMCL()).fit(X, y), "CalibratedClassifierCV"),
        (lambda: after(PCA()), "PCA"),
        (lambda: after(SimpleImputer(missing_values=0)), "missing_values=0"),
        (lambda: after(OneHotEncoder(max_categories=2)), "infrequent"),
        (lambda: after(OneHotEncoder(), np.array([["a", "b"], ["c", "d"]])[y % 2]), "DataFrame"),
        (lambda: after(OneHotEncoder(), table(X, ["", None])[["town"]]), "tell apart"),
        (lambda: after(OneHotEncoder(), 2**60 + y[:, None]), "tell apart"),
        (lambda: imputed([["a"], ["a"], [None]], strategy="constant"), "Replace them by NaN"),
        (lambda: imputed([["a"], ["a"], [""]], strategy="most_frequent"), "Replace them by NaN"),
        (lambda: imputed(np.array([["a", 1], ["b", 2]], object), strategy="constant"), "numbers of column 'c1'"),
        (lambda: after(TfidfVectorizer(analyzer="char"), texts(list("abcd"))), "analyzer='char'"),
        (lambda: LinearMCL().fit(pd.DataFrame(X, columns=["a", "b", "c", "label"]), y), "called 'label'"),
    ],
)
def test_refusals_name_their_cause(make_model, cause):
    model = make_model()
    with pytest.raises(ValueError, match=cause):
        export(model)


@pytest.mark.parametrize(
    "model", [LinearMCL(), make_pipeline(StandardScaler(), LinearMCL()), PathSearchCV(LinearMCL(), {})]
)
def test_a_model_that_is_not_fitted(model):
    with pytest.raises(NotFittedError):
        export(model)
