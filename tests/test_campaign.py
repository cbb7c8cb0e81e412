"""A slice of the campaign in benchmarks/campaign.py, and proof that it notices each kind of fault."""

import os
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import campaign
from benchmarks.draws import FAMILIES, draw
from benchmarks.long_double import evaluate
from closs import KernelMCL, LinearMCL
from support import LOSSES, blobs, objective


@pytest.mark.parametrize("family", FAMILIES)
def test_ordinary_problems_converge(family):
    for number in campaign.select(30, families=[family], only_ordinary=True):
        verdict, detail = campaign.judge(draw(number))
        assert verdict == "converged", f"problem {number}: {detail}"


@pytest.mark.parametrize("family", FAMILIES)
def test_hard_problems_show_no_fault(family):
    for number in campaign.select(60, families=[family]):
        if not (problem := draw(number)).ordinary:
            verdict, detail = campaign.judge(problem)
            assert verdict in campaign.STATUSES, f"problem {number}: {verdict}: {detail}"


@pytest.mark.parametrize(("number", "statuses"), [(7590, {"converged"}), (18643, {"converged", "stalled", "max_iter"})])
def test_a_sparse_lee_lin_wahba_model_is_held_to_its_sum_of_zero(number, statuses):
    """The second has intercepts of 4e12, whose rounding alone puts it 3e-5 above the optimum."""
    problem = draw(number)
    verdict, detail = campaign.judge(problem)
    assert verdict in statuses, detail


def test_a_fill_value_leaves_the_intercepts_summing_to_zero():
    problem = draw(6751)
    assert np.abs(problem.X).max() > 1e9
    assert campaign.fit(problem).intercept_.sum() == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("temperature", [0, 0.3])
@pytest.mark.parametrize("model", [LinearMCL(), KernelMCL(gamma=0.2), KernelMCL(kernel="poly", gamma=0.2, coef0=1)])
def test_long_double_agrees_with_the_other_oracle(model, loss, temperature):
    X, y = blobs()
    weights = np.linspace(0.5, 2, len(y))
    model.set_params(loss=loss, temperature=temperature).fit(X, y, weights)
    assert evaluate(model, X, y, weights).objective == pytest.approx(objective(model, X, y, weights), rel=1e-11)


def spoil_coefficients(model):
    model.coef_ = 1.5 * model.coef_


def claim_an_early_iterate_is_optimal(model):
    model.report_ = replace(model.report_, status="converged", gap=0.0)


def spoil_scores(model):
    scores = model.margin_vectors
    model.margin_vectors = lambda X: 1.001 * scores(X)


@pytest.mark.parametrize(
    ("spoil", "max_iter", "verdict", "evidence"),
    [
        (spoil_coefficients, 100, "false certificate", "but the model has"),
        (claim_an_early_iterate_is_optimal, 1, "false certificate", "another solver's model"),
        (spoil_scores, 100, "wrong scores", "margin_vectors"),
    ],
)
def test_faults_are_noticed(monkeypatch, spoil, max_iter, verdict, evidence):
    X, y = blobs()
    problem = replace(draw(0), X=X, y=y, sample_weight=None, earlier={}, parameters={"C": 10, "max_iter": max_iter})
    honest_fit = campaign.fit

    def spoilt_fit(problem, **changes):
        model = honest_fit(problem, **changes)
        spoil(model)
        return model

    assert campaign.judge(problem)[0] in campaign.STATUSES
    monkeypatch.setattr(campaign, "fit", spoilt_fit)
    found, detail = campaign.judge(problem)
    assert found == verdict
    assert evidence in detail


def test_a_dead_worker_is_a_crash():
    worker = campaign.Worker()
    worker.pool.submit(os._exit, 1)
    assert worker.run(0).verdict == "crash"
    worker.pool.shutdown()
