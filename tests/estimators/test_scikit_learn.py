import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from closs import GentleBoostC, KernelMCL, LinearMCL, PathSearchCV


@parametrize_with_checks(
    [
        LinearMCL(tol=1e-13),
        LinearMCL(tol=1e-13, loss="weston_watkins"),
        KernelMCL(tol=1e-13),
        GentleBoostC(10),
    ],
)
def test_estimator_checks(estimator, check):
    check(estimator)


@parametrize_with_checks(
    [LinearMCL(), LinearMCL(temperature=0), KernelMCL(), PathSearchCV(LinearMCL(), {"C": [0.1, 1]}, cv=2)]
)
def test_estimator_checks_at_default_tolerances(estimator, check):
    if "sample_weight_equivalence" in check.func.__name__:
        pytest.skip("it needs a tight tol, and has it above")
    check(estimator)
