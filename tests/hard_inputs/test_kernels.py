"""Kernels on fill values and offsets, rounded Gram matrices, rows that are not numbers, and limits on the set-up."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel, sigmoid_kernel
from sklearn.preprocessing import KernelCenterer

from benchmarks.long_double import evaluate
from closs import KernelMCL, LinearMCL
from closs._problems.kernel import nystrom
from closs._system import memory
from support import LOSSES, assert_same_scores, blobs

ROUTES = [{}, {"solver": "dual"}, {"solver": "newton-cholesky"}, {"n_components": 12}]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_a_fill_value_spoils_no_other_row(route, kernel):
    X, y = blobs(30)

    def scores(fill):
        X[0, 0] = fill
        model = KernelMCL(kernel=kernel, gamma=0.25, tol=1e-8, **route).fit(X, y)
        return np.vstack([model.margin_vectors(X), model.margin_vectors(X[:2])])

    expected = scores(1e4)
    for fill in (2147483647, 4294967295, 1e12, -3.4e38):
        np.testing.assert_allclose(scores(fill), expected, atol=1e-3)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_a_sparse_column_with_a_large_offset(route, kernel):
    X, y = blobs(30)
    far = sp.csr_array(X + np.array([0, 1.7e9, 0, 0]))
    near, shifted = (KernelMCL(kernel=kernel, gamma=0.25, tol=1e-8, **route).fit(rows, y) for rows in (X, far))
    for size in (1, 30):
        assert_same_scores(near, shifted, X[:size], far[:size], atol=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")  # float64 cannot hold these models
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_an_offset_never_makes_an_inner_product_indefinite(route, kernel):
    X, y = blobs(30)
    far = sp.csr_array(X + np.array([0, 1.7e9, 0, 0]))
    model = KernelMCL(kernel=kernel, max_iter=50, **route).fit(far, y)
    assert np.isfinite(model.margin_vectors(far)).all()
    # A shift changes only a linear model's intercepts. The bound of a fit on landmarks is for those landmarks alone.
    if kernel == "linear" and "n_components" not in route:
        best = LinearMCL(tol=1e-10).fit(X, y).report_.objective
        assert model.report_.objective * (1 - model.report_.gap) <= best * (1 + 1e-9)


@pytest.mark.parametrize("solver", ["auto", "dual", "newton-cholesky"])
@pytest.mark.parametrize("temperature", [1, 0])
def test_features_that_rounding_drops_from_the_kernel_leave_no_false_bound(solver, temperature):
    X, y = blobs(30)
    far = sp.csr_array(np.c_[X, np.full(30, 2.0**32)])  # every inner product rounds to exactly 2^64
    with pytest.warns(ConvergenceWarning):
        report = KernelMCL(kernel="linear", temperature=temperature, solver=solver, max_iter=50).fit(far, y).report_
    assert report.objective * (1 - report.gap) <= LinearMCL(temperature=temperature).fit(X, y).report_.objective


def test_gamma_scale_keeps_its_digits_far_from_the_origin():
    X, y = blobs(30)
    far = sp.csr_array(np.vstack([X + 1.7e9, np.zeros(4)]))
    model = KernelMCL().fit(far, np.r_[y, 0], np.r_[np.ones(30), 0])
    assert model.gamma_ == pytest.approx(1 / (4 * X.var()), rel=1e-6)


@pytest.mark.parametrize("route", [*ROUTES, {"n_components": 12, "cache_size": 1e-3}])
@pytest.mark.parametrize("kernel", ["rbf", "precomputed", lambda A, B: rbf_kernel(A, B, gamma=40)])
def test_a_narrow_kernel_when_numpy_raises_on_underflow(route, kernel):
    X, y = blobs(60)
    X = rbf_kernel(X, gamma=40) if kernel == "precomputed" else X
    expected = KernelMCL(kernel=kernel, gamma=40, **route).fit(X, y).predict_proba(X)
    with np.errstate(all="raise"):
        model = KernelMCL(kernel=kernel, gamma=40, **route).fit(X, y)
        for size in (1, 60):
            np.testing.assert_allclose(model.predict_proba(X[:size]), expected[:size], atol=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("T", [1, 0])
@pytest.mark.parametrize(("components", "cache_size"), [(20, None), (60, 0.05), (300, None)])
def test_a_nystrom_report_is_true_of_coefficients_that_cancel(T, components, cache_size):
    X, y = load_breast_cancer(return_X_y=True)
    model = KernelMCL(kernel="poly", gamma=1e-3, temperature=T, n_components=components, cache_size=cache_size)
    report = model.set_params(max_iter=100).fit(X, y).report_
    true = evaluate(model, X, y, np.ones(len(y)))
    assert abs(true.objective - report.objective) <= report.gap * report.objective + true.rounding
    assert report.status != "converged" or report.gap <= model.tol


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("T", [1, 0])
@pytest.mark.parametrize("solver", ["auto", "dual", "newton-cholesky"])
def test_an_exact_report_is_true_of_coefficients_that_cancel(T, solver):
    X, y = load_breast_cancer(return_X_y=True)
    model = KernelMCL(
        kernel="poly", gamma=1e-3, temperature=T, solver=solver, max_iter=100 if solver == "dual" else 1000
    ).fit(X, y)
    report, true = model.report_, evaluate(model, X, y, np.ones(len(y)))
    assert abs(true.objective - report.objective) <= 0.01 * model.tol * true.objective + true.rounding
    assert report.status != "converged" or report.gap <= model.tol


@pytest.mark.parametrize("T", [1, 0.1, 0])
def test_a_linear_kernel_on_large_columns_at_large_c(T):
    X, y = blobs(400, seed=2)
    model = KernelMCL(1e4, kernel="linear", gamma=1, temperature=T).fit(100 * X, y)
    assert model.report_.status == "converged"
    best = LinearMCL(1e4, temperature=T, tol=1e-6).fit(100 * X, y).report_.objective
    assert evaluate(model, 100 * X, y, np.ones(len(y))).objective == pytest.approx(best, rel=model.tol)


@pytest.mark.parametrize("solver", ["auto", "dual", "newton-cholesky"])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_support_vectors_at_zero_temperature_lie_on_or_inside_the_margin(kernel, solver):
    X, y = blobs(90)
    model = KernelMCL(50, kernel=kernel, temperature=0, solver=solver).fit(X, y == 0)
    margins = np.where(y == 0, 1, -1) * model.decision_function(X)
    assert margins[model.support_].max() < 1.05


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("C", [1e-3, 0.1])
def test_dual_ascent_finds_the_intercept_when_every_multiplier_is_at_a_bound(loss, C):
    (X, y), weights = blobs(60, spread=1), np.array([0.9, 1, 1.05] * 20)
    model = KernelMCL(C, gamma=0.025, temperature=0, margin=3, loss=loss, solver="dual", tol=1e-5).fit(X, y, weights)
    best = clone(model).set_params(solver="newton-cholesky").fit(X, y, weights).report_.objective
    assert model.report_.status == "converged"
    assert evaluate(model, X, y, weights).objective == pytest.approx(best, rel=1e-5)


def test_a_nearly_cold_step_keeps_its_multipliers_feasible():
    model = KernelMCL(gamma=1, temperature=1e-3, fit_intercept=False, solver="dual", tol=1e-6)
    assert model.fit(np.zeros((2, 2)), [0, 1]).report_.objective == pytest.approx(2, rel=1e-6)


def test_max_time_covers_newtons_factor(monkeypatch):
    monkeypatch.setattr(memory, "free_memory", lambda: 8e9)  # the fit stops long before it would use that
    X, y = blobs(12_000, 10)
    with pytest.warns(ConvergenceWarning, match="Raise max_time"):
        model = KernelMCL(solver="newton-cg", max_time=0.3).fit(X, y)
    assert model.report_.status == "max_time"
    assert len(model.support_) < 3000
    assert model.score(X, y) > 0.8


def test_max_time_covers_the_choice_of_landmarks():
    X, y = blobs(20_000, 10)
    with pytest.warns(ConvergenceWarning, match="Raise max_time"):
        model = KernelMCL(n_components=6000, max_time=0.2).fit(X, y)
    assert model.report_.status == "max_time"
    assert model.report_.gap >= 1
    assert len(model.support_) < 3000
    assert model.score(X, y) > 0.8


def test_a_nystrom_fit_is_sized_to_the_free_memory_before_it_starts(monkeypatch):
    (X, y), calls = blobs(30_000, m=4), []

    def kernel(A, B):
        calls.append(len(A))
        return rbf_kernel(A, B)

    monkeypatch.setattr(memory, "free_memory", lambda: 100e6)
    for options in ({"n_components": 2000}, {"n_components": 1000, "solver": "newton-cholesky"}):
        with pytest.raises(MemoryError, match=r"n_components=.*needs 0\.\d\d GB"):
            KernelMCL(kernel=kernel, **options).fit(X, y)
    assert not calls


def float32_centred(X):
    return KernelCenterer().fit_transform((X @ X.T).astype(np.float32))


@pytest.mark.parametrize("route", [{}, {"solver": "dual"}, {"solver": "newton-cg"}, {"n_components": 50}])
@pytest.mark.parametrize("T", [1, 0])
@pytest.mark.parametrize("n", [90, 600])
def test_a_rounded_gram_matrix_fits_as_the_exact_one(route, T, n):
    X, y = blobs(n)
    smooth, centred = rbf_kernel(X, gamma=0.02), X - X.mean(axis=0)
    for exact, rounded in [
        (smooth, smooth.round(5)),
        (smooth, smooth.round(6).astype(np.float32)),
        (centred @ centred.T, float32_centred(X + 10)),
    ]:
        first, second = (KernelMCL(kernel="precomputed", temperature=T, **route).fit(K, y) for K in (exact, rounded))
        assert second.report_.objective == pytest.approx(first.report_.objective, rel=3e-3)
        assert np.mean(first.predict(exact) == second.predict(rounded)) > 0.98


@pytest.mark.parametrize("route", [{}, {"n_components": 50}])
def test_an_indefinite_matrix_is_refused_though_it_is_rounded(route):
    X, y = blobs(90)
    smooth = rbf_kernel(X, gamma=0.02)
    for K in (sigmoid_kernel(X, gamma=0.02).round(5), (smooth - 0.01 * np.eye(90)).round(5), smooth.round(1)):
        with pytest.raises(ValueError, match="indefinite"):
            KernelMCL(kernel="precomputed", **route).fit(K, y)


def letter_counts(words):
    return np.array([[word.count(letter) for letter in "abc"] for word in words], float)


def given_rows():
    """Rows, a check of what a kernel receives, and its features."""
    rng, y = np.random.default_rng(0), np.arange(45) % 3
    words = ["".join(rng.choice(list("abc" + 2 * "abc"[label]), rng.integers(3, 9))) for label in y]
    counts = letter_counts(words)
    frame = pd.DataFrame({"word": words, "size": range(45)}, index=rng.permutation(45))
    return y, {
        "list of strings": (words, lambda A: type(A) is list, letter_counts),
        "array of strings": (np.array(words), lambda A: A.dtype.kind == "U", letter_counts),
        "lists of tokens": ([list(word) for word in words], lambda A: type(A[0]) is list, letter_counts),
        "series": (frame["word"], lambda A: A.name == "word", letter_counts),
        "frame": (frame, lambda A: list(A) == ["word", "size"], lambda A: letter_counts(A["word"])),
        "row numbers": (np.arange(45)[:, None], lambda A: A.dtype.kind == "i", lambda A: counts[A[:, 0]]),
        "booleans": (counts > 1, lambda A: A.dtype == bool, lambda A: (~A).astype(float)),
        "lists of numbers": (counts.tolist(), lambda A: A.dtype == float, np.asarray),
        "missing values": (np.where(counts == 1, np.nan, counts), lambda A: A.dtype == float, np.nan_to_num),
    }


@pytest.mark.parametrize("route", [{}, {"n_components": 9}])
@pytest.mark.parametrize("form", given_rows()[1])
def test_a_callable_kernel_gets_the_rows_as_given(route, form):
    y, forms = given_rows()
    X, is_as_given, features = forms[form]

    def kernel(A, B):
        assert is_as_given(A)
        assert is_as_given(B)
        return rbf_kernel(features(A), features(B), gamma=0.2)

    weights, plain = np.arange(45) % 4, features(X)
    model = KernelMCL(kernel=kernel, tol=1e-9, **route).fit(X, y, weights)
    expected = KernelMCL(gamma=0.2, tol=1e-9, **route).fit(plain, y, weights)
    for size in (1, 45):
        assert_same_scores(model, expected, X[:size], plain[:size])
    with pytest.raises(ValueError, match="inconsistent numbers"):
        model.fit(X[:-1], y)


def test_with_no_time_for_the_first_block_of_landmarks_fewer_are_chosen(monkeypatch):
    choose = nystrom.choose_basis

    def for_countless_rows(*arguments):
        return choose(*arguments[:6], 10**15)

    monkeypatch.setattr(nystrom, "choose_basis", for_countless_rows)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = KernelMCL(n_components=400, max_time=100).fit(*blobs(2000, 10))
    assert len(model.support_) == 8
    assert model.report_.gap >= 1
