import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from closs import KernelMCL, LinearMCL, regularization_path, temperature_path
from support import SOLVERS, blobs, objective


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
