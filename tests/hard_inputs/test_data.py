"""Labels, weights, containers and mistakes."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.base import clone

from closs import GentleBoostC, KernelMCL, LinearMCL
from support import assert_same_scores, blobs

X, y = blobs()
NAMES = np.array(["pear", "apple", "fig"])[y]
LABELS = {
    "strings": NAMES,
    "numbers": np.array([7, -2, 100])[y],
    "bool": y == 1,
    "list": NAMES.tolist(),
    "Int64": pd.Series(y * 3, dtype="Int64"),
    "boolean": pd.Series(y == 1, dtype="boolean"),
    "category": pd.Series(NAMES, dtype="category"),
    "string": pd.Series(NAMES, dtype="string"),
    "polars": pl.Series(NAMES),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_come_back_as_given(make, kind):
    given = list(LABELS[kind])
    classes, codes = np.unique(given, return_inverse=True)
    model, plain = make().fit(X, LABELS[kind]), make().fit(X, codes)
    assert [(type(label), label) for label in model.classes_.tolist()] == [
        (type(label), label) for label in classes.tolist()
    ]
    assert model.predict(X).tolist() == classes[plain.predict(X)].tolist()
    np.testing.assert_allclose(model.predict_proba(X), plain.predict_proba(X))


def test_two_classes_have_scikit_learns_shapes(make):
    model = make().fit(X, y == 0)
    g = model.margin_vectors(X)
    assert (g.shape, model.predict_proba(X).shape) == ((30, 2), (30, 2))
    np.testing.assert_allclose(model.decision_function(X), g[:, 1] - g[:, 0])
    np.testing.assert_allclose(g.sum(axis=1), 0, atol=1e-12)


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 2.0, 2: 0.5}])
def test_weights_are_repeats(mcl, class_weight):
    weights = np.random.default_rng(0).integers(4, size=30)
    repeated = mcl(class_weight=class_weight).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_same_scores(mcl(class_weight=class_weight).fit(X, y, weights), repeated, X)


def test_balanced_weights_are_inverse_frequencies(mcl):
    labels = np.repeat([0, 1, 2], [20, 6, 4])
    explicit = mcl(class_weight={0: 10 / 20, 1: 10 / 6, 2: 10 / 4}).fit(X, labels)
    assert_same_scores(mcl(class_weight="balanced").fit(X, labels), explicit, X)


@pytest.mark.parametrize("m", [3, 4])
def test_an_emptied_class_is_left_out(make, m):
    rows, labels = blobs(40, m=m)
    kept = labels != 1
    model, deleted, others = make().fit(rows, labels, kept), make().fit(rows[kept], labels[kept]), np.arange(m) != 1
    assert model.classes_.tolist() == list(range(m))
    np.testing.assert_allclose(
        model.margin_vectors(rows[kept])[:, others], deleted.margin_vectors(rows[kept]), atol=2e-4
    )
    np.testing.assert_allclose(model.predict_proba(rows[kept])[:, others], deleted.predict_proba(rows[kept]), atol=2e-4)
    assert np.isfinite(model.predict_log_proba(rows)).all()
    assert 1 not in model.predict(np.r_[rows, rows * 1e3, -rows * 1e3])


def test_a_class_of_one_row(make):
    rows, labels = np.r_[X, [[0, 0, 0, 30]]], np.r_[y, 3]
    assert make().fit(rows, labels).predict_proba(rows)[:, 3].argmax() == 30


def messy_csr(dense):
    """int64 indices, in falling order, with each entry split in two."""
    rows, columns = np.nonzero(dense[:, ::-1])
    columns = dense.shape[1] - 1 - columns
    matrix = sp.csr_matrix(dense.shape)
    matrix.data, matrix.indices = np.repeat(dense[rows, columns] / 2, 2), np.repeat(columns, 2).astype(np.int64)
    matrix.indptr = 2 * np.r_[0, np.cumsum((dense != 0).sum(axis=1))].astype(np.int64)
    return matrix


@pytest.mark.parametrize("form", [messy_csr, sp.csc_matrix, sp.coo_array, sp.csr_array, sp.lil_matrix])
def test_sparse_forms_give_the_dense_result(make, form):
    dense = X * (np.abs(X) > 0.6) * (np.arange(30) % 7 != 0)[:, None]
    assert_same_scores(make().fit(dense, y), make().fit(form(dense), y), dense, form(dense))


def test_a_messy_matrix_is_not_tidied_in_place(make):
    matrix, twin = messy_csr(X), messy_csr(X)
    make().fit(matrix, y).predict(matrix)
    for part in ("data", "indices", "indptr"):
        np.testing.assert_array_equal(getattr(matrix, part), getattr(twin, part))


def memmap(values, folder):
    np.save(folder / "X.npy", values)
    return np.load(folder / "X.npy", mmap_mode="r")


FORMS = {
    "memmap": memmap,
    "fortran": lambda values, _: np.asfortranarray(values),
    "strided": lambda values, _: np.repeat(values[::-1], 2, axis=1)[::-1, ::2],
    "float32": lambda values, _: values.astype(np.float32),
    "integers": lambda values, _: values.astype(np.int16),
    "big-endian": lambda values, _: values.astype(">f8"),
    "unaligned": lambda values, _: np.frombuffer(b"\0" + values.tobytes(), offset=1).reshape(values.shape),
}


@pytest.mark.parametrize("form", FORMS)
def test_array_forms_are_read_and_never_written(make, form, tmp_path):
    whole = np.round(X * 4)
    rows, labels, weights = FORMS[form](whole, tmp_path), y.copy(), np.ones(30)
    for array in (rows, labels, weights):
        array.flags.writeable = False
    assert_same_scores(make().fit(whole, y), make().fit(rows, labels, weights), whole, rows)
    np.testing.assert_array_equal(rows, whole)


@pytest.mark.parametrize("model", [LinearMCL(), KernelMCL(n_components=10)])
@pytest.mark.parametrize(("dtype", "order"), [(np.float32, "C"), (np.float64, "F")])
def test_float_input_is_not_copied(model, dtype, order):
    rows, labels = blobs(60_000, 200)
    rows = np.asarray(rows, dtype, order)
    tracemalloc.start()
    model.fit(rows, labels).predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * rows.size * 4


@pytest.mark.parametrize("frame", [pd.DataFrame, lambda columns: pd.DataFrame(columns, dtype="Float64"), pl.DataFrame])
def test_data_frames(make, frame):
    columns = dict(zip("abcd", X.T, strict=True))
    model = make().fit(frame(columns), y)
    assert model.feature_names_in_.tolist() == list("abcd")
    assert_same_scores(make().fit(X, y), model, X, frame(columns))
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame(dict(reversed(columns.items()))))
    assert not hasattr(model.fit(X, y), "feature_names_in_")


def spoiled(value):
    rows = X[:, :3].copy()
    rows[7, 1] = value
    return rows


def corrupt():
    matrix = sp.csr_array(X)
    matrix.indices[5] = 99
    return matrix


MISTAKES = {
    "NaN": ((spoiled(np.nan), y), "NaN"),
    "NaN at weight 0": ((spoiled(np.nan), y, np.arange(30) != 7), "NaN"),
    "sparse NaN": ((sp.csr_array(spoiled(np.nan)), y), "NaN"),
    "inf": ((spoiled(np.inf), y), "infinity"),
    "huge": ((spoiled(1e300), y), "too large"),
    "text": ((pd.DataFrame({"a": X[:, 0], "b": NAMES}), y), "convert string"),
    "corrupt": ((corrupt(), y), "corrupt"),
    "one class": ((X, 0 * y), "one class"),
    "no rows": ((X[:0], y[:0]), "0 sample"),
    "lengths": ((X, y[:-1]), "inconsistent"),
    "continuous": ((X, X[:, 0]), "continuous"),
    "missing label": ((X, pd.Series([None, *NAMES[1:]])), "missing"),
    "None as a label": ((X, [None, *NAMES[1:]]), "missing labels"),
    "labels as objects": ((X, (y > 0).astype(object)), "astype"),
    "raw texts": ((list(NAMES), y), "TfidfVectorizer"),
    "a column of vectors": ((pd.Series(list(X)), y), "np.stack"),
    "mixed labels": ((X, np.array(["a", *y[1:]], object)), "types"),
    "negative weight": ((X, y, -np.ones(30)), "negative"),
    "zero weights": ((X, y, np.zeros(30)), "zero"),
    "NaN weight": ((X, y, np.full(30, np.nan)), "sample_weight contains NaN"),
    "short weights": ((X, y, np.ones(3)), "sample_weight"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_bad_data_is_named_and_the_earlier_fit_stays(make, mistake):
    (data, cause), model = MISTAKES[mistake], make().fit(X, NAMES)
    if mistake == "huge" and isinstance(model, GentleBoostC):
        pytest.skip("trees only compare values, so any finite one will do")
    before, attributes = model.predict_proba(X), set(vars(model))
    with pytest.raises(ValueError, match=cause):
        model.fit(*data)
    np.testing.assert_array_equal(model.predict_proba(X), before)
    assert (set(vars(model)), model.classes_.tolist()) == (attributes, ["apple", "fig", "pear"])


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_bad_data_at_prediction(make, value, cause):
    with pytest.raises(ValueError, match=cause):
        make().fit(X[:, :3], y).predict(spoiled(value))


BAD_PARAMETERS = {
    LinearMCL(): {
        "C": [0, np.inf, "1"], "temperature": [-1, np.nan], "margin": [-1], "loss": ["hinge"], "fit_intercept": ["no"],
        "class_weight": ["auto", {0: -1}, {9: 1}], "solver": ["lbfgs"], "tol": [0], "max_iter": [0, 1.5],
        "max_time": [0], "n_threads": [0], "random_state": ["x"], "verbose": [-1],
    },
    LinearMCL(temperature=0): {"margin": [0]},
    KernelMCL(kernel="poly"): {
        "kernel": ["sigmoid", "cosine"], "gamma": [-1, "x"], "degree": [1.5], "coef0": [-1], "n_components": [0],
        "cache_size": [0],
    },
    GentleBoostC(): {
        "n_estimators": [0], "temperature": [0], "max_leaf_nodes": [1], "learning_rate": [0], "max_response": [0],
    },
}  # fmt: skip


@pytest.mark.parametrize(
    ("model", "name", "value"),
    [
        (model, name, value)
        for model, table in BAD_PARAMETERS.items()
        for name, values in table.items()
        for value in values
    ],
)
def test_bad_parameters_are_named(model, name, value):
    with pytest.raises(ValueError, match=rf"\b{name}\b"):  # as a whole word, since "C" is in "LinearMCL"
        clone(model).set_params(**{name: value}).fit(X, y)
