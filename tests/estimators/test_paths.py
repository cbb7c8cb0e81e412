import time

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from closs import KernelMCL, LinearMCL, regularization_path, temperature_path
from support import LOSSES, SOLVERS, blobs, objective


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
@pytest.mark.parametrize(
    "estimator", [LinearMCL(), LinearMCL(temperature=0), KernelMCL(gamma=0.2), KernelMCL(gamma=0.2, n_components=20)]
)
@pytest.mark.parametrize(
    ("path", "name", "values"),
    [(temperature_path, "temperature", [0.1, 1, 0, 0.5, 0.1, 0.25]), (regularization_path, "C", [3, 0.01, 1, 0.1, 10])],
)
def test_a_path_gives_the_cold_optima_in_the_order_asked(estimator, solver, path, name, values):
    (X, y), weights = blobs(90), np.arange(90) % 4
    estimator = clone(estimator).set_params(solver=solver, tol=1e-6, max_iter=20_000)
    models = path(estimator, X, y, values, sample_weight=weights)
    assert [getattr(model, name) for model in models] == values
    assert not hasattr(estimator, "classes_")
    for model in models:
        assert model.report_.gap <= 1e-6
        assert objective(model, X, y, weights) == pytest.approx(
            clone(model).fit(X, y, weights).report_.objective, rel=2e-6
        )


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("rounding", ["usual", "hidden"])
def test_a_kernel_path_certifies_each_point_in_float64(loss, rounding, monkeypatch):
    if rounding == "hidden":  # 16 bits are then far too few, so the points pass on the cache and fail in float64
        for name in (
            "_kernels.matrix.COARSE_ERROR",
            "_kernels.matrix.TINY_BYTES",
            "_solvers.kernel.ascent.SMALL_VALUES",
        ):
            monkeypatch.setattr(f"closs.{name}", 1e-30)
    (X, y), weights = blobs(300, 6, 4, spread=3), np.arange(300) % 5
    estimator = KernelMCL(3, gamma=0.1, loss=loss, solver="dual", tol=1e-8 if rounding == "hidden" else 1e-3)
    for model in temperature_path(estimator, X, y, [2, 1, 0.5, 0.25, 0.05, 0.01], sample_weight=weights):
        best = clone(model).set_params(solver="newton-cholesky", tol=1e-11).fit(X, y, weights).report_.objective
        assert model.report_.objective == pytest.approx(objective(model, X, y, weights), rel=1e-12)
        assert model.report_.objective * (1 - model.report_.gap) <= best
        assert model.report_.gap <= model.tol


def test_a_paths_times_are_each_points_own():
    started = time.perf_counter()
    models = regularization_path(KernelMCL(solver="dual"), *blobs(300), np.logspace(-1, 1, 8))
    assert 0 < sum(model.report_.seconds for model in models) <= time.perf_counter() - started


def test_a_path_takes_fewer_steps_than_cold_fits():
    X, y = blobs(1000, 10, 5)
    for models in (
        temperature_path(LinearMCL(), X, y, np.logspace(0, -2, 12)),
        regularization_path(LinearMCL(), X, y, np.logspace(-2, 2, 12)),
    ):
        assert sum(model.n_iter_ for model in models) < 0.6 * sum(clone(model).fit(X, y).n_iter_ for model in models)


def test_theorem_15_coefficients_converge_as_temperature_falls():
    *warm, frozen = temperature_path(LinearMCL(tol=1e-11), *blobs(90), [1, 0.1, 1e-2, 1e-3, 1e-4, 0])
    distances = [np.linalg.norm(model.coef_ - frozen.coef_) for model in warm]
    assert (np.diff(distances) < 0).all()
    assert distances[-1] < 2e-3


def test_a_path_shows_one_bar(capsys):
    regularization_path(LinearMCL(verbose=1), *blobs(), [0.1, 1, 10])
    assert "3/3" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("estimator", "values", "cause"),
    [
        (LinearMCL(), [], "at least one"),
        (LinearMCL(), [1, -1], "'C'"),
        (LinearMCL(), 3, "sequence"),
        (LogisticRegression(), [1], "LinearMCL"),
    ],
)
def test_bad_paths(estimator, values, cause):
    with pytest.raises(ValueError, match=cause):
        regularization_path(estimator, *blobs(), values)


@pytest.mark.parametrize("routing", [False, True])
def test_a_path_of_pipelines_is_the_pipeline_fitted_at_each_point(routing):
    (X, y), weights = blobs(90), np.arange(90) % 4 + 0.5
    with config_context(enable_metadata_routing=routing):
        scaler, model = StandardScaler(), LinearMCL(tol=1e-10)
        if routing:
            scaler.set_fit_request(sample_weight=True), model.set_fit_request(sample_weight=True)
        pipeline = Pipeline([("scale", scaler), ("mcl", model)])
        for fitted, C in zip(
            regularization_path(pipeline, X, y, [3, 0.1], sample_weight=weights), [3, 0.1], strict=True
        ):
            expected = clone(pipeline).set_params(mcl__C=C)
            expected.fit(X, y, **{"sample_weight" if routing else "mcl__sample_weight": weights})
            np.testing.assert_allclose(fitted.predict_proba(X), expected.predict_proba(X), atol=1e-4)
    assert not hasattr(scaler, "mean_")
