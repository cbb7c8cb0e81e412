import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

from closs import KernelMCL, LinearMCL, _core
from closs._problems.kernel import nystrom
from support import LOSSES, SOLVERS, assert_optimal, assert_same_scores, blobs, features_of, gram, objective, optimum


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("T", [1, 0.1, 0])
@pytest.mark.parametrize(("kernel", "intercept"), [("rbf", True), ("poly", True), ("laplacian", False)])
def test_the_optimum_of_an_independent_solver(loss, T, kernel, intercept):
    X, y = blobs(40, spread=1.5)
    weights = np.random.default_rng(0).choice([0, 1, 2.5], len(y))
    options = {"C": 2.0, "temperature": T, "loss": loss, "fit_intercept": intercept}
    model = KernelMCL(kernel=kernel, gamma=0.2, degree=2, coef0=1, tol=1e-6, max_iter=20_000, **options)
    best = optimum(features_of(gram(model, X, X)), y, weights=weights, **options)
    for solver in ["auto", *SOLVERS]:
        model.set_params(solver=solver).fit(X, y, weights)
        assert_optimal(model, X, y, best, weights)
        assert weights[model.support_].all()
        formula = gram(model, X, model.support_vectors_) @ model.dual_coef_.T + model.intercept_
        np.testing.assert_allclose(model.decision_function(X), formula, atol=1e-7)


def test_the_linear_kernel_is_linear_mcl():
    X, y = blobs(300)
    X = X * [1, 10, 100, 1] + 5
    assert_same_scores(KernelMCL(kernel="linear", tol=1e-9).fit(X, y), LinearMCL(tol=1e-11).fit(X, y), X, atol=2e-3)


@pytest.mark.parametrize("gamma", ["scale", "auto"])
def test_two_classes_at_zero_temperature_are_svc_at_twice_c(gamma):
    X, y = blobs(200, 4, 2, spread=1.5)
    ours, theirs = KernelMCL(temperature=0, gamma=gamma, tol=1e-9).fit(X, y), SVC(C=2, gamma=gamma, tol=1e-8).fit(X, y)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)
    assert set(ours.support_[np.abs(ours.dual_coef_[0]) > 1e-4]) == set(theirs.support_)
    assert len(ours.support_) < 1.2 * len(theirs.support_)


@pytest.mark.parametrize("T", [1, 0.1, 0])
@pytest.mark.parametrize("idle_columns", [0, 100])
def test_working_sets_certify_the_model_returned_whatever_the_cache(T, idle_columns):
    X, y = blobs(2500, 6, 5, spread=4)
    X = np.pad(X, ((0, 0), (0, idle_columns)))
    whole, tiny = (KernelMCL(5, gamma=0.1, temperature=T, cache_size=size).fit(X, y) for size in (None, 0.1))
    for model in (whole, tiny):
        assert model.report_.solver == "dual"
        assert model.report_.objective == pytest.approx(objective(model, X, y), rel=1e-10)
        assert len(model.support_) < len(y) * (1 if T == 1 else 0.5)
    assert tiny.report_.objective == pytest.approx(whole.report_.objective, rel=1e-3)


@pytest.mark.parametrize("T", [1, 0])
@pytest.mark.parametrize(
    ("cache_size", "solver"), [(None, "auto"), (None, "dual"), (0.01, "auto"), (1e-6, "newton-cg")]
)
def test_nystrom_on_every_row_is_the_exact_fit(T, cache_size, solver):
    X, y = blobs(70)
    exact = KernelMCL(gamma=0.3, temperature=T, tol=1e-9).fit(X, y)
    model = KernelMCL(gamma=0.3, temperature=T, tol=1e-7, n_components=99, cache_size=cache_size, solver=solver).fit(
        X, y
    )
    assert_optimal(model, X, y, exact.report_.objective)


def test_rows_that_pull_one_way_bring_others_to_make_room():
    X, y = blobs(3000, 4, 6, spread=2)
    assert max(KernelMCL(C, solver="dual").fit(X, y).n_iter_ for C in (0.1, 0.3, 1)) <= 10


@pytest.mark.parametrize("T", [1, 0.1, 0])
def test_auto_notices_a_kernel_of_low_numerical_rank(T):
    X, y = make_moons(2000, noise=0.3, random_state=0)
    model = KernelMCL(1000, gamma=1, temperature=T).fit(X, y)
    assert model.report_.solver.startswith("newton")
    assert model.report_.status == "converged"
    assert model.report_.objective == pytest.approx(objective(model, X, y), rel=1e-7)


def test_a_tight_tolerance_on_few_rows_gives_accurate_scores():
    (X, y), counts = blobs(15), 1 + np.arange(15) % 3
    model = KernelMCL(3, gamma=0.3, temperature=0.1, tol=1e-13)
    repeated = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).decision_function(X)
    np.testing.assert_allclose(model.fit(X, y, counts).decision_function(X), repeated, rtol=0, atol=1e-9)


@pytest.mark.parametrize("T", [0.05, 0])
def test_a_cold_fits_memory_follows_its_support(T):
    X, y = blobs(20_000, 12, 4, spread=7)
    tracemalloc.start()
    model = KernelMCL(10, temperature=T, solver="dual").fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(model.support_) < len(y) / 5
    assert peak < len(y) ** 2 / 4  # an eighth of the matrix in 16 bits


def test_landmarks_solve_their_own_problem_and_beat_uniform_ones():
    X, y = blobs(400, 3, 3)

    def best_on(rows):
        root = np.linalg.cholesky(rbf_kernel(X[rows], gamma=0.5))
        return optimum(np.linalg.solve(root, rbf_kernel(X[rows], X, gamma=0.5)).T, y)

    models = [KernelMCL(gamma=0.5, n_components=25, tol=1e-7, random_state=seed).fit(X, y) for seed in range(8)]
    assert len(models[0].support_) == 25
    assert_optimal(models[0], X, y, best_on(models[0].support_))
    uniform = [best_on(np.random.default_rng(seed).permutation(400)[:25]) for seed in range(8)]
    assert np.mean([model.report_.objective for model in models]) < np.mean(uniform)


@pytest.mark.parametrize(
    "options", [{"solver": "dual"}, {}, {"n_components": 20}, {"n_components": 20, "cache_size": 1e-3}]
)
def test_callable_precomputed_and_sparse_forms_agree(options):
    (X, y), (Z, _) = blobs(60), blobs(9, seed=1)
    options = {**options, "tol": 1e-10, "gamma": 0.3}
    model = KernelMCL(**options).fit(X, y)
    assert_same_scores(model, KernelMCL(kernel=lambda A, B: rbf_kernel(A, B, gamma=0.3), **options).fit(X, y), Z)
    precomputed = KernelMCL(kernel="precomputed", **options).fit(rbf_kernel(X, gamma=0.3), y)
    assert_same_scores(model, precomputed, Z, rbf_kernel(Z, X, gamma=0.3))
    assert_same_scores(model, KernelMCL(**options).fit(sp.csr_array(X), y), sp.csr_array(Z), Z)


def test_precomputed_inside_cross_validation():
    X, y = blobs(60, spread=1)
    scores = cross_val_score(
        KernelMCL(kernel="precomputed", tol=1e-9), rbf_kernel(X, gamma=0.3), y, scoring="neg_log_loss"
    )
    np.testing.assert_allclose(
        scores, cross_val_score(KernelMCL(gamma=0.3, tol=1e-9), X, y, scoring="neg_log_loss"), atol=1e-4
    )


def test_an_error_in_a_callable_kernel_comes_out_of_the_cores_threads():
    calls = []

    def kernel(A, B):
        calls.append(len(A))
        if len(calls) > 30:
            raise KeyError("from the kernel")
        return rbf_kernel(A, B)

    with pytest.raises(KeyError, match="from the kernel"):
        KernelMCL(kernel=kernel, n_components=10, cache_size=1e-3).fit(*blobs(3000))


@pytest.mark.parametrize("T", [1, 0])
@pytest.mark.parametrize(("n", "k"), [(5000, None), (20_000, 100)])
def test_memory_stays_within_the_cap_and_the_state_that_the_docs_size(T, n, k):
    (X, y), m, cap = blobs(n), 3, 6
    tracemalloc.start()
    KernelMCL(temperature=T, n_components=k, cache_size=cap, solver="auto" if k else "dual").fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    newton = k and 40 * n * m + 50 * n + 110 * m * k + 12 * (m * k) ** 2 + 64 * k**2 + 8e6  # the last, packed rows
    assert peak < cap * 2**20 + (newton or 100 * n * m + 200 * n + X.nbytes + 2e6)  # the last, a Gram matrix


def test_a_fit_that_lacks_cache_says_so_first():
    with pytest.warns(ConvergenceWarning), pytest.warns(UserWarning, match="very slow.*n_components"):
        KernelMCL(cache_size=1, max_time=1e-3).fit(*blobs(80_000))


@pytest.mark.parametrize("loss", LOSSES)
def test_many_rows_on_many_landmarks_are_not_whitened(loss, monkeypatch):
    (X, y), whitened, solve_rows = blobs(6000, 5, 3, spread=1), [], _core.solve_rows
    model = KernelMCL(gamma=0.2, loss=loss, n_components=12, tol=1e-7)
    best = model.fit(X, y).report_.objective
    monkeypatch.setattr(nystrom, "COSTLY_LANDMARKS", 10)
    monkeypatch.setattr(_core, "solve_rows", lambda *given: whitened.append(len(given[-1])) or solve_rows(*given))
    assert_optimal(model.fit(X, y), X, y, best)
    assert max(whitened, default=0) < len(y)
