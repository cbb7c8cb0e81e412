"""Shapley values, against their definition and against shap."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from matplotlib.figure import Figure
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.pipeline import make_pipeline

from closs import GentleBoostC, KernelMCL, KernelMCLCV, LinearMCL, LinearMCLCV, LocalKernelMCLCV, TabularMCL, plot
from closs.explain import shapley_values
from support import blobs

X, y = blobs(90, 5, 3)
X = np.where(np.abs(X) < 0.4, 0, X)
X[:20, 4] = 1  # the rows explained and the background agree in this column


def by_definition(score, x, background):
    """The weighted mean, over all sets of the other columns, of what a column adds to the set."""
    p = len(x)
    sets = list(itertools.product([False, True], repeat=p))
    scores = score(np.where(np.array(sets)[:, None], x, background).reshape(-1, p))
    worth = dict(zip(sets, scores.reshape(len(sets), len(background), *scores.shape[1:]).mean(axis=1), strict=True))
    return [
        sum((worth[(*S[:j], True, *S[j + 1 :])] - worth[S]) / (p * math.comb(p - 1, sum(S))) for S in sets if not S[j])
        for j in range(p)
    ]


@pytest.mark.parametrize("classes", [2, 3, "one without weight"])
@pytest.mark.parametrize(
    "model",
    [
        LinearMCL(),
        LinearMCL(l1_ratio=1),
        LinearMCLCV(Cs=[1], temperatures=[1]),
        KernelMCL(kernel="linear"),
        KernelMCL(temperature=0),
        KernelMCL(kernel="laplacian", gamma=2, n_components=21),
        KernelMCLCV(kernel="laplacian", Cs=[3], gammas=[0.2], temperatures=[1]),
    ],
    ids=repr,
)
def test_the_definition(model, classes):
    model.fit(X, y % 2) if classes == 2 else model.fit(X, y, None if classes == 3 else y != 1)
    result = shapley_values(model, X[:10], X[10:17])
    for row in (0, 9):
        np.testing.assert_allclose(
            result.values[row], by_definition(model.decision_function, X[row], X[10:17]), atol=1e-11
        )
    np.testing.assert_allclose(
        result.base_values + result.values.sum(axis=1), model.decision_function(X[:10]), atol=1e-11
    )


@pytest.mark.parametrize("make", [LinearMCL, KernelMCL])
@pytest.mark.parametrize(("fitted", "given"), list(itertools.product([sp.csr_matrix, np.float32], repeat=2)))
def test_sparse_and_single_rows(make, fitted, given):
    model, rows = make().fit(fitted(X), y), X.astype(np.float32).astype(float)
    expected = by_definition(model.decision_function, rows[0], rows[10:17])
    np.testing.assert_allclose(
        shapley_values(model, given(rows[:1]), fitted(rows[10:17])).values[0], expected, atol=1e-11
    )


@pytest.mark.parametrize(("kernel", "gamma"), [("rbf", 0.002), ("rbf", 0.05), ("laplacian", 0.01), ("laplacian", 0.5)])
def test_many_columns_need_few_nodes(kernel, gamma):
    rows, labels = blobs(30, 120, 2)
    model = KernelMCL(kernel=kernel, gamma=gamma).fit(rows, labels)
    a, c = (
        np.array(
            [
                pairwise_kernels(model.support_vectors_[:, [j]], [[row[j]]], kernel, gamma=gamma)[:, 0]
                for j in range(120)
            ]
        )
        for row in rows[:2]
    )
    nodes, weights = np.polynomial.legendre.leggauss(60)  # exact for 120 columns
    factors = c + (nodes[:, None, None] + 1) / 2 * (a - c)
    integrals = np.tensordot(weights / 2, factors.prod(axis=1, keepdims=True) / factors, 1)
    expected = ((a - c) * integrals) @ model.dual_coef_[0]
    np.testing.assert_allclose(shapley_values(model, rows[:1], rows[1:2]).values[0], expected, atol=1e-13)


def test_an_outlier_and_a_row_that_is_its_own_background():
    model, far = KernelMCL().fit(X, y), X[:1] + np.array([1e200, 0, 0, 50, 0])
    expected = by_definition(model.decision_function, far[0], X[:5])
    np.testing.assert_allclose(shapley_values(model, far, X[:5]).values[0], expected, atol=1e-11)
    assert not shapley_values(model, X[:1], X[:1]).values.any()


def test_a_row_is_explained_by_its_own_cell():
    model = LocalKernelMCLCV(cell_sizes=[30], Cs=[3], gammas=[0.2], temperatures=[1]).fit(X, y)
    result, ends = shapley_values(model, X[:6], X[30:35]), np.r_[0, np.cumsum(model.n_support_)]
    assert len(set(model.apply(X[:6]))) > 1
    for row, cell in enumerate(model.apply(X[:6])):
        own = slice(ends[cell], ends[cell + 1])

        def score(rows, own=own):
            return pairwise_kernels(rows, model.support_vectors_[own], "rbf", gamma=0.2) @ model.dual_coef_[:, own].T

        np.testing.assert_allclose(result.values[row], by_definition(score, X[row], X[30:35]), atol=1e-11)
    np.testing.assert_allclose(
        result.base_values + result.values.sum(axis=1), model.decision_function(X[:6]), atol=1e-11
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_a_table_is_explained_by_raw_column(classes):
    colours = np.array(["red", "green", "blue", "grey", None])[(X[:, 0] > 1) * 2 + np.arange(90) % 3]
    table = pd.DataFrame({"same": 1, "colour": colours, "empty": np.nan, "size": np.where(X[:, 2], X[:, 1], np.nan)})
    model = TabularMCL().fit(table, y % classes)
    result, rows = shapley_values(model, table[:4][table.columns[::-1]], table[30:37]), table.to_numpy(object)

    def score(rows):
        return model.decision_function(pd.DataFrame(rows, columns=table.columns))

    np.testing.assert_allclose(result.values[3], by_definition(score, rows[3], rows[30:37]), atol=1e-11)
    np.testing.assert_allclose(result.base_values + result.values.sum(axis=1), score(rows[:4]), atol=1e-11)
    assert result.feature_names == ["same", "colour", "empty", "size"]
    assert result.values[:, [1, 3]].all()


@pytest.mark.parametrize("classes", [2, 3])
def test_shap_agrees_and_takes_the_result(classes):
    shap = pytest.importorskip("shap", exc_type=ImportError)  # its Numba lags behind NumPy
    model = KernelMCL(10).fit(X, y % classes)
    ours, theirs = shapley_values(model, X[:2], X[20:30]), shap.KernelExplainer(model.decision_function, X[20:30])
    np.testing.assert_allclose(ours.values, theirs.shap_values(X[:2], l1_reg=False, silent=True), atol=1e-9)
    np.testing.assert_allclose(shap.Explanation(**ours._asdict())[1].base_values, theirs.expected_value)


def test_threads_change_no_bit(monkeypatch):
    monkeypatch.setattr("closs._models.shapley.CALL_TERMS", 1)
    model = KernelMCL().fit(X, y)
    one, three = (shapley_values(model.set_params(n_threads=threads), X[:3], X).values for threads in (1, 3))
    np.testing.assert_array_equal(one, three)


def test_refusals():
    frame = pd.DataFrame(X, columns=list("abcde"))
    for model, rows, cause in [
        (KernelMCL(kernel="poly").fit(X, y), X, "poly"),
        (GentleBoostC(2).fit(X, y), X, "trees"),
        (make_pipeline(LinearMCL()).fit(X, y), X, "last step"),
        (LinearMCL().fit(X, y), X * np.nan, "NaN"),
        (KernelMCL().fit(X, y), X[:0], "0 sample"),
        (LinearMCL().fit(frame, y), frame[list("bacde")], "same order"),
    ]:
        with pytest.raises(ValueError, match=cause):
            shapley_values(model, frame if hasattr(rows, "columns") else X, rows)
    with pytest.raises(NotFittedError):
        shapley_values(LinearMCL(), X, X)


@pytest.mark.parametrize(("classes", "columns"), [(2, 4), (3, 30)])
def test_the_plot(classes, columns):
    rows, labels = blobs(60, columns, classes)
    frame = pd.DataFrame(rows).add_prefix("$\\bad$")
    model = LinearMCL().fit(frame, labels)
    result = shapley_values(model, frame, frame)
    effects = (rows - rows.mean(axis=0))[:, :, None] * model.coef_.T
    own = effects[1, :, model.predict(frame)[1] if classes > 2 else 0]
    for row, lengths in [(1, own), (None, np.abs(effects).mean(axis=0).sum(axis=1))]:
        ax = plot.explanation(result, row, ax=Figure().subplots())
        ax.figure.draw_without_rendering()
        widths, top = [bar.get_width() for bar in ax.patches], np.abs(lengths).argmax()
        assert (len(widths), ax.get_yticklabels()[0].get_text()) == (min(columns, 15), frame.columns[top])
        np.testing.assert_allclose([widths[0], sum(widths)], [lengths[top], lengths.sum()])
    with pytest.raises(ValueError, match="60 rows"):
        plot.explanation(result, 60)
