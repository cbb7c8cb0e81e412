"""The choice among solvers, and inputs on which it once fell off a cliff. Costs are counted work, not time."""

import math

import numpy as np
import pytest

from benchmarks.choice import counted_teams, measure
from benchmarks.datasets import generate
from benchmarks.problems import problem, text_rows
from closs import KernelMCL, LinearMCL, _core
from closs._solvers import forecasts
from closs._solvers.choice import Choice, Solver, cost
from closs._solvers.result import Certificate, Point, Result
from closs._solvers.stopping import StoppingRule
from closs._system import memory

CALL = cost(_core.Work().calls(1))


def scripted(team, name, calls, forecast):
    """A solver that converges after so many calls, and starts again from nothing in each turn."""

    def run(start, rule):
        done = 0
        while done < calls and not rule.limit():
            team.work.calls(1)
            done += 1
        certificate = Certificate(1.0, _core.Bound(float(done == calls), 1.0))
        return Result(Point(np.zeros((2, 1)), 1, 1), certificate, "converged" if done == calls else "stalled", name, ())

    return Solver(run, lambda _: forecast * CALL, False)


@pytest.mark.parametrize("slow", [1e4, math.inf])
@pytest.mark.parametrize("forecasts", [(1, 1), (1, 100), (100, 1), (10, 100), (100, 30)])
@pytest.mark.parametrize("winner", [0, 1])
def test_a_wrong_forecast_costs_a_bounded_factor(slow, forecasts, winner):
    team = _core.Team(1)
    solvers = tuple(scripted(team, k, 100 if k == winner else slow, forecasts[k]) for k in range(2))
    result = Choice(team).solve(solvers, None, StoppingRule(1e-4, math.inf, 0))
    assert (result.status, result.solver) == ("converged", winner)
    assert cost(team.work) < 6 * 100 * CALL


def test_the_next_fit_of_a_path_starts_with_the_solver_that_won():
    team = _core.Team(1)
    choice, solvers = Choice(team), (scripted(team, 0, 1e4, 10), scripted(team, 1, 100, 100))
    choice.solve(solvers, None, StoppingRule(1e-4, math.inf, 0))
    first = cost(team.work)
    choice.solve(solvers, None, StoppingRule(1e-4, math.inf, 0))
    assert first > 150 * CALL  # the loser ran until it looked dearer than the winner's forecast
    assert cost(team.work) - first == pytest.approx(100 * CALL)


def over_best(model, X, y, solver):
    auto, forced = (measure(model, X, y, name, None) for name in ("auto", solver))
    assert auto.converged
    assert forced.converged
    return auto.work / forced.work


@pytest.mark.parametrize(
    ("seed", "best"),
    [(19, "newton-cg"), (43, "dual"), (65, "newton-cg"), (70, "newton-cholesky"), (174, "dual"), (178, "newton-cg")],
)
def test_auto_is_near_the_best_solver_where_the_other_is_far_behind(seed, best):
    _, X, y, model, _ = problem(seed)
    assert over_best(model, X, y, best) < 3


@pytest.mark.parametrize("seed", range(3))
def test_large_counts_at_zero_temperature_stay_with_the_ascent(seed):
    X, y = text_rows(np.random.default_rng(seed), 4000, 5000, 8, "large counts")
    assert over_best(LinearMCL(temperature=0), X, y, "dual") < 1.5


def test_auto_comes_back_from_a_newton_forecast_that_is_far_too_low(monkeypatch):
    _, X, y, model, _ = problem(235)  # Newton's method takes ten times the work
    monkeypatch.setattr(forecasts, "NEWTON_SHARE", forecasts.NEWTON_SHARE / 100)
    assert over_best(model, X, y, "dual") < 5


@pytest.mark.parametrize("classes", [20, 50])
def test_a_cold_kernel_at_large_c_costs_little_more_than_at_small_c(classes):
    X, y = generate(900, 8, classes, separation=4)
    large, small = (measure(KernelMCL(C, temperature=0), X, y, "auto", None) for C in (200, 2))
    assert large.converged
    assert large.work < 5 * small.work


def test_a_smooth_kernel_goes_to_newton_although_one_row_is_very_heavy():
    X = np.random.default_rng(0).normal(size=(3600, 5))
    y, weights = (X[:, 0] * X[:, 1] > 0).astype(int), np.ones(len(X))
    X[1], y[:2], weights[:2] = X[0], [0, 1], [280, 120]
    with counted_teams() as teams:
        for solver in ("auto", "newton-cholesky"):
            KernelMCL(40_000, gamma=0.03, tol=0.03, solver=solver).fit(X, y, sample_weight=weights)
    assert cost(teams[0].work) < 10 * cost(teams[-1].work)


@pytest.mark.parametrize("model", [LinearMCL(10, temperature=0), LinearMCL(l1_ratio=1), KernelMCL(10, temperature=0.1)])
def test_counted_work_does_not_depend_on_the_threads(model):
    with counted_teams() as teams:
        for threads in (1, 3):
            model.set_params(n_threads=threads).fit(*generate(2000, 100, 6))
    assert teams[0].work.counts.any()
    np.testing.assert_array_equal(teams[0].work.counts, teams[-1].work.counts)


@pytest.mark.parametrize(
    "model",
    [KernelMCL(), KernelMCL(10, temperature=0), KernelMCL(n_components=500), LinearMCL(), LinearMCL(l1_ratio=1)],
)
def test_a_default_fit_repeats_exactly_whatever_the_free_memory_if_that_is_enough(model, monkeypatch):
    X, y = generate(5000, 60, 4)  # the cache takes 100 MB, and the Gram matrices as much again
    scores = []
    for free in (400e6, 1e11):
        monkeypatch.setattr(memory, "free_memory", lambda free=free: free)
        scores.append(model.fit(X, y).decision_function(X[:50]))
    np.testing.assert_array_equal(*scores)


def test_the_lasso_converges_on_large_columns_that_are_nearly_equal():
    """As a box's two ends are, if only its length tells the class."""
    X, y = generate(1500, 12, 6, separation=4)
    X[:, :2] = 2e6 * X[:, 2:3] + [0, 20] * X[:, :2]
    lasso, ridge = (measure(LinearMCL(l1_ratio=ratio), X, y, "auto", None) for ratio in (1, 0))
    assert lasso.converged
    assert lasso.work < 30 * ridge.work


def test_the_cold_lasso_costs_a_bounded_multiple_of_the_cold_ridge():
    X, y = generate(1000, 150, 5, separation=3)
    lasso, ridge = (measure(LinearMCL(temperature=0, l1_ratio=ratio), X, y, "auto", None) for ratio in (1, 0))
    assert lasso.converged
    assert lasso.work < 15 * ridge.work


@pytest.mark.parametrize("temperature", [1, 0.1])
def test_the_kernel_ascent_on_overlapping_classes_grows_as_the_root_of_c_at_most(temperature):
    X, y = generate(2000, 6, 6, separation=1)
    large, small = (
        measure(KernelMCL(C * temperature, temperature=temperature), X, y, "dual", None) for C in (2000, 20)
    )
    assert large.converged
    assert large.work < math.sqrt(2000 / 20) * small.work


def test_a_narrow_kernel_costs_little_more_at_large_c():
    X, y = generate(2500, 20, 18, separation=1)
    large, small = (measure(KernelMCL(C, gamma=0.3, temperature=0.1), X, y, "dual", None) for C in (15, 1))
    assert large.converged
    assert large.work < 1.5 * small.work


def test_swinging_intercepts_do_not_hold_up_a_kernels_ascent():
    rng = np.random.default_rng(2)
    labels = rng.random(2000) < 0.35
    rows = rng.standard_t(3, size=(2000, 30)) + 0.4 * labels[:, None]
    assert KernelMCL(0.03, temperature=0, solver="dual").fit(rows, labels).n_iter_ <= 10  # 32 without damping
