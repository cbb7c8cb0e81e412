"""The search finds the best C and gamma wherever the data's scales put them."""

import warnings

import numpy as np
import pytest
from scipy.stats import ortho_group
from sklearn.linear_model import LogisticRegression

from closs import KernelMCLCV, LinearMCLCV
from search_support import Gaussians, both


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("unit", [10, 30, 100, 1e3, 1e5])
def test_a_useless_column_in_large_units(l1_ratio, unit):
    world, units = Gaussians([1, 1, 1], 6, 1.5), np.r_[np.ones(5), unit]
    X, y = world.draw(450)
    unpenalised = world.regret(LogisticRegression(C=1e6).fit(X, y))  # which no unit changes
    assert world.regret(LinearMCLCV(l1_ratio=l1_ratio).fit(X * units, y), lambda X: X * units) < unpenalised + 0.015


@pytest.mark.parametrize("unit", [0.1, 0.03, 0.01, 1e-4])
def test_a_useful_column_in_small_units_beside_a_useful_one(unit):
    world, units = Gaussians([1, 1], 3, 2), np.array([1, unit, 1])
    X, y = world.draw(500)
    assert world.regret(LinearMCLCV().fit(X * units, y), lambda X: X * units) < 0.02


@pytest.mark.parametrize("l1_ratio", [1e-9, 1e-4, 0.03, 0.5, 1 - 1e-9])
@pytest.mark.parametrize("unit", [1e-7, 1, 1e7])
def test_every_elastic_net_at_every_scale(l1_ratio, unit):
    world = Gaussians([1, 1], 8, 1.5)
    X, y = world.draw(400)
    assert world.regret(LinearMCLCV(l1_ratio=l1_ratio).fit(X * unit, y), lambda X: X * unit) < 0.025


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_few_huge_rows(l1_ratio):
    world = Gaussians([1, 1, 1], 6, 2)
    X, y = world.draw(600)
    X[::40] *= 3e3
    best = np.mean(world.truth(world.X_test).argmax(axis=1) == world.y_test)
    assert LinearMCLCV(l1_ratio=l1_ratio).fit(X, y).score(world.X_test, world.y_test) > best - 0.04


def test_a_dead_column_of_an_embedding_does_not_send_c_far():
    X, y = Gaussians([1, 1, 1], 300, 3).draw(400)
    X[:, -1] *= 1e-7
    assert LinearMCLCV().fit(X, y).cv_results_["param_C"].max() < 100


def test_columns_of_rounding_errors_change_nothing():
    world = Gaussians([1, 1, 1], 5, 1.5)
    X, y = world.draw(200)
    turn = ortho_group.rvs(25, random_state=0)
    padded = np.c_[X, np.zeros((200, 20))] @ turn @ turn.T
    assert 1 / 5 < LinearMCLCV().fit(padded, y).C_ / LinearMCLCV().fit(X, y).C_ < 5


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize("gap", [40, 2000])
def test_a_fine_boundary_within_distant_clusters(kernel, gap):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 2))
    y = np.hypot(*X.T) > 1.2
    X[:, 0] += gap * rng.integers(3, size=1500)
    assert KernelMCLCV(kernel=kernel).fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.92


def test_a_signal_in_a_thin_direction_ends_on_a_certified_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 6))
    y = X[:, 0] + 0.2 * rng.normal(size=500) > 0
    X[:, 0] = X[:, 1] + 0.04 * X[:, 0]
    model = KernelMCLCV().fit(X, y)
    assert model.report_.status == "converged"
    assert model.report_.gap <= model.tol


@pytest.mark.parametrize("seed", range(4))
def test_on_noise_the_search_does_not_run_off_to_narrow_kernels(seed):
    rng = np.random.default_rng(seed)
    X, yes = rng.normal(size=(20, 4)), rng.binomial(30, 0.5, 20)
    model = KernelMCLCV().fit(np.r_[X, X], np.repeat([1, 0], 20), np.r_[yes, 30 - yes])
    assert model.cv_results_["param_gamma"].max() < 1000
    assert model.report_.status == "converged"


@both
def test_sorted_and_cyclic_rows_give_the_shuffled_rows_choice(kind):
    world, y = Gaussians([1, 1, 1, 1], 5, 2), np.arange(1200) % 4
    X = world.rows(y) * np.array([0.01, 1, 1, 1])[y, None]
    orders = [np.arange(1200), np.argsort(y), world.rng.permutation(1200)]
    first, *others = (kind().fit(X[order], y[order]).best_params_ for order in orders)
    assert others == [pytest.approx(first)] * 2


def test_rare_flags_beside_a_column_in_large_units():
    rng = np.random.default_rng(0)
    x, flags = rng.normal(size=100_000), rng.random((100_000, 10)) < 0.0005
    y = rng.logistic(size=100_000) < x - 5 + 10 * flags.sum(axis=1)
    X = np.c_[1e4 * x, flags]
    assert LinearMCLCV().fit(X, y).predict(X[flags.any(axis=1)]).mean() > 0.9


def test_a_column_of_nanoseconds_costs_at_most_the_certificate():
    world = Gaussians([1, 1], 2, 2)
    X, y = world.draw(200)

    def stamped(X):
        return np.c_[X, 1.7e18 + 3e17 * np.random.default_rng(0).random(len(X))]

    with warnings.catch_warnings(record=True, action="always") as caught:
        model = LinearMCLCV(max_iter=50).fit(stamped(X), y)
    assert world.regret(model, stamped) < 0.05
    assert bool(caught) == (model.report_.status != "converged")


def test_one_huge_weight_does_not_narrow_the_kernel():
    world = Gaussians([1, 1, 1], 6, 2)
    X, y = world.draw(400)
    assert KernelMCLCV().fit(X, y, np.r_[1e7, np.ones(399)]).score(world.X_test, world.y_test) > 0.8


def test_nearly_equal_columns_among_many_do_not_send_a_kernels_c_far():
    X, y = Gaussians([1, 1, 1], 20, 1).draw(300)
    X = np.c_[X, X[:, 0] + 1e-4 * np.random.default_rng(0).normal(size=300)]
    assert max(KernelMCLCV().fit(X, y).cv_results_["param_C"]) < 1e4
