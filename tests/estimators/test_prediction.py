"""Prediction, of one row or many, against the formula on the public attributes."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from closs import KernelMCL, LinearMCL
from support import blobs, gram

SIZES = (1, 3, 40)


def dense(X):
    return np.asarray(X.toarray() if sp.issparse(X) else X, float)


def formula(model, X):
    if isinstance(model, LinearMCL):
        return dense(X) @ model.coef_.T + model.intercept_
    K = X[:, model.support_] if model.kernel == "precomputed" else gram(model, dense(X), dense(model.support_vectors_))
    return K @ model.dual_coef_.T + model.intercept_


def assert_follows_formula(model, X):
    for size in SIZES:
        np.testing.assert_allclose(model.decision_function(X[:size]), formula(model, X[:size]), atol=1e-10)


@pytest.mark.parametrize("kernel", [None, "linear", "rbf", "poly", "laplacian"])
@pytest.mark.parametrize("p", [1, 4, 7])
def test_every_storage_and_size_of_request(kernel, p):
    X, y = blobs(61, p)
    X[np.abs(X) < 0.5] = 0
    storages = [np.asfortranarray(X), X.astype(np.float32), sp.csr_array(X), sp.csr_matrix(X.astype(np.float32))]
    for stored in storages:
        model = KernelMCL(kernel=kernel, gamma=0.3, coef0=1) if kernel else LinearMCL()
        model.set_params(temperature=0.1).fit(stored, y)
        for request in [*storages, X.round().astype(int)]:
            assert_follows_formula(model, request)


def test_one_row_of_a_large_model_is_the_same_on_any_threads():
    model, rng = KernelMCL(gamma=0.05).fit(*blobs(30, 21)), np.random.default_rng(0)
    model.support_, model.support_vectors_ = np.arange(150_001), rng.normal(size=(150_001, 21))
    model.dual_coef_, row = rng.normal(size=(3, 150_001)), rng.normal(size=(1, 21))
    one, three = (model.set_params(n_threads=threads).decision_function(row) for threads in (1, 3))
    np.testing.assert_array_equal(one, three)
    np.testing.assert_allclose(one, formula(model, row), atol=1e-10)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_predictions_follow_edits_and_reassignments(storage):
    X, y = blobs(60)
    model = pickle.loads(pickle.dumps(KernelMCL(gamma=0.3, temperature=0).fit(storage(X), y)))
    assert_follows_formula(model, X)
    model.dual_coef_[model.dual_coef_ == 0] = 0.5
    model.intercept_[0] = 3
    (model.support_vectors_.data if sp.issparse(model.support_vectors_) else model.support_vectors_)[...] *= 0.9
    assert_follows_formula(model, X)
    model.support_, model.dual_coef_ = model.support_[::2], model.dual_coef_[:, ::2].astype(np.float32)
    for vectors in (X[: len(model.support_)], sp.csc_array(X[: len(model.support_)]), X[::-1][: len(model.support_)]):
        model.support_vectors_ = vectors
        assert_follows_formula(model, X)
    twin = copy.copy(model)
    twin.gamma_ = twin.gamma = 2
    assert_follows_formula(twin, X)
    assert_follows_formula(model, X)


def spoil_indices(vectors):
    vectors = sp.csr_array(vectors)
    vectors.indices[-1] = 10**6
    return vectors


@pytest.mark.parametrize(
    ("kernel", "name", "change"),
    [
        *((kernel, "support_", lambda a: np.r_[a, a]) for kernel in ("rbf", "linear", "precomputed")),
        *((kernel, "dual_coef_", lambda a: a[:, :-1]) for kernel in ("rbf", "precomputed", rbf_kernel)),
        ("rbf", "dual_coef_", lambda a: a[:2]),
        ("rbf", "dual_coef_", np.ravel),
        ("rbf", "support_vectors_", lambda a: a[:-1]),
        ("rbf", "support_vectors_", lambda a: a[:, 0]),
        ("rbf", "support_vectors_", spoil_indices),
        ("linear", "support_vectors_", lambda a: a[:, :-1]),
        ("precomputed", "support_", lambda a: a + 60),
        ("precomputed", "support_", lambda a: a - 60),
        ("precomputed", "support_", lambda a: a + 0.5),
        (None, "coef_", lambda a: a[:, :-1]),
        (None, "coef_", np.ravel),
    ],
)
def test_attributes_that_disagree_are_refused(kernel, name, change):
    X, y = blobs(60)
    X = rbf_kernel(X) if kernel == "precomputed" else X
    model = (KernelMCL(kernel=kernel) if kernel else LinearMCL()).fit(X, y)
    setattr(model, name, change(getattr(model, name)))
    for size in SIZES:
        with pytest.raises(ValueError, match=r"disagree|support_|shape|2D"):
            model.predict(X[:size])


def test_precomputed_rows():
    X, y = blobs(60)
    assert_follows_formula(KernelMCL(kernel="precomputed", temperature=0).fit(rbf_kernel(X), y), rbf_kernel(X + 1, X))


@pytest.mark.parametrize("kind", [LinearMCL, KernelMCL])
def test_one_row_is_validated_as_many_are(kind):
    X, y = blobs(60)
    frame = pd.DataFrame(X, columns=list("abcd"))
    plain, named = kind().fit(X, y), kind().fit(frame, y)
    expected = plain.predict_proba(X)[:1]
    for model, row in [(plain, X[:1].tolist()), (named, frame[:1]), (named, frame[:1].astype("Float64"))]:
        np.testing.assert_allclose(model.predict_proba(row), expected, atol=1e-9)
    for model, row in [(named, X[:1]), (plain, frame[:1])]:
        with pytest.warns(UserWarning, match="feature names"):
            model.predict(row)
    for model, row, message in [
        (named, frame[list("bacd")][:1], "same order"),
        (plain, X[:1, :3], "3 features"),
        (plain, sp.csr_array(X[:1, :3]), "3 features"),
        (plain, X[0], "2D"),
        (plain, X[:0], "0 sample"),
        (plain, X[:1] * [1, 1, np.nan, 1], "NaN"),
        (plain, sp.csr_array(X[:1] * [1, np.inf, 1, 1]), "infinity"),
        (plain, X[:1] + 1j, "Complex"),
        (plain, spoil_indices(X[:1]), "corrupt"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(row)


@pytest.mark.parametrize("gamma", ["scale", "auto", 0.7])
def test_gamma_is_the_one_used(gamma):
    X, y = blobs(60)
    model = KernelMCL(gamma=gamma).fit(X, y).set_params(gamma=9)
    assert model.gamma_ == pytest.approx({"scale": 1 / (4 * X.var()), "auto": 1 / 4}.get(gamma, gamma))
    assert not hasattr(model, "coef_")
    assert not hasattr(KernelMCL(kernel="linear").fit(X, y), "gamma_")
    for name in ("gamma_", "coef_"):
        with pytest.raises(NotFittedError):
            getattr(KernelMCL(), name)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_matrix])
def test_the_linear_kernel_has_the_coef_of_svc(storage):
    X, y = blobs(80, 4, 2)
    model = KernelMCL(kernel="linear", temperature=0, tol=1e-9).fit(storage(X), y)
    np.testing.assert_allclose(model.coef_, SVC(C=2, kernel="linear", tol=1e-8).fit(X, y).coef_, atol=1e-3)
    np.testing.assert_allclose(X @ model.coef_[0] + model.intercept_, model.decision_function(X), atol=1e-10)
    with pytest.raises(ValueError, match="read-only"):
        model.coef_[0] = 0


def test_a_model_of_format_1_has_its_gamma():
    saved = pickle.loads((Path(__file__).parents[1] / "fixtures/format1/kernel.pickle").read_bytes())
    assert saved["model"].gamma_ == pytest.approx(1 / (4 * saved["X"].var()))
