import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from closs import GentleBoostC, KernelMCL, LinearMCL, PathSearchCV
from support import assert_same_scores, blobs

TIES = "On 15 rows of 30 features many splits tie, and rounding picks among them; see the test below."
EXCUSED = dict.fromkeys([f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")], TIES)


@parametrize_with_checks(
    [
        LinearMCL(tol=1e-13),
        LinearMCL(tol=1e-13, loss="weston_watkins"),
        KernelMCL(tol=1e-13),
        GentleBoostC(10),
    ],
    expected_failed_checks=lambda estimator: EXCUSED if isinstance(estimator, GentleBoostC) else {},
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


def test_boosting_equates_weights_and_repeats_but_for_tied_splits():
    """On the data of scikit-learn's check, the two models' trees cut the weighted rows into the same leaves. They can
    differ only in which of several features makes a cut, which only rows of weight 0 can tell."""
    rng = np.random.RandomState(42)
    X, y, weights = rng.rand(15, 30), rng.randint(0, 3, size=15), rng.randint(0, 5, size=15)
    for X, y, weights, seen in [(X, y, weights, weights > 0), (*blobs(400, 1), np.arange(400) % 4, slice(None))]:  # noqa: B020
        weighted = GentleBoostC(10).fit(X, y, weights)
        repeated = GentleBoostC(10).fit(X.repeat(weights, axis=0), y.repeat(weights))
        assert_same_scores(weighted, repeated, X[seen], atol=1e-9)
