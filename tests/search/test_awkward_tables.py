"""A slice of the campaign in benchmarks/awkward_tables.py, and proof that it notices a bad model."""

import pytest

from benchmarks.awkward_tables import draw, judge
from closs import LinearMCL, LinearMCLCV


@pytest.mark.parametrize("seed", range(40))
def test_log_loss_and_confidence(seed):
    assert judge(draw(seed)).faults == []


class Untuned(LinearMCL):
    def fit(self, X, y, sample_weight, groups):
        return super().fit(X, y, sample_weight / sample_weight.mean())


@pytest.mark.parametrize(
    ("model", "fault"),
    [
        (Untuned(temperature=0.05), "miscalibrated"),
        (Untuned(temperature=0.05), "behind the base rate"),
        (Untuned(1e-9, margin=0), "behind logistic regression"),
        (LinearMCLCV(max_iter=1), "not certified"),
    ],
)
def test_faults_are_noticed(model, fault):
    assert any(fault in judge(draw(seed)._replace(model=model)).faults for seed in range(40))
