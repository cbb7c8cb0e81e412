"""Containers whose column names or masks NumPy would drop."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from closs import KernelMCL, LinearMCL, LinearMCLCV, losses
from support import blobs

X, y = blobs()
NAMES = list("dcba")


@pytest.mark.filterwarnings("error", "ignore:Support for the dataframe interchange protocol")  # of scikit-learn 1.6
@pytest.mark.parametrize("fitted_on", [pl.DataFrame, pd.DataFrame])
def test_polars_columns_are_checked_by_name(make, fitted_on):
    columns = dict(zip(NAMES, X.T, strict=True))
    model, frame = make().fit(fitted_on(columns), y), pl.DataFrame(columns)
    assert model.feature_names_in_.tolist() == NAMES
    np.testing.assert_allclose(model.margin_vectors(frame), make().fit(X, y).margin_vectors(X), atol=1e-4)
    for other in (frame[sorted(NAMES)], frame[sorted(NAMES)][:1], frame.rename({"a": "e"}), frame[NAMES[:3]]):
        with pytest.raises(ValueError, match="feature names should match"):
            model.predict(other)


def masked(values):
    return np.ma.masked_array(values, np.arange(np.size(values)) == 5)


MASKED_CALLS = {
    "X": lambda model: model.fit(masked(X), y),
    "a list of rows": lambda model: model.fit(list(masked(X)), y),
    "y": lambda model: model.fit(X, masked(y)),
    "weights": lambda model: model.fit(X, y, sample_weight=masked(np.ones(len(y)))),
    "new rows": lambda model: model.fit(X, y).predict(masked(X)),
    "a list of one new row": lambda model: model.fit(X, y).predict(list(masked(X)[1:2])),
}


@pytest.mark.parametrize("call", MASKED_CALLS)
def test_masked_entries_are_refused(make, call):
    with pytest.raises(ValueError, match="masked entries"):
        MASKED_CALLS[call](make())


@pytest.mark.parametrize(
    "call",
    [
        lambda: LinearMCLCV().fit(masked(X), y),
        lambda: KernelMCL(kernel=lambda A, B: A @ B.T).fit(masked((9 * X).astype(int)), y),
        lambda: LinearMCL.from_coefficients(masked(X[:3]), 0, [0, 1, 2]),
        lambda: losses.probabilities(masked(X)),
        lambda: losses.value(X, masked(y)),
    ],
)
def test_masked_entries_are_refused_elsewhere(call):
    with pytest.raises(ValueError, match="masked entries"):
        call()


def test_a_mask_that_hides_nothing_is_accepted(make):
    model = make().fit(np.ma.masked_invalid(X), np.ma.masked_less(y, 0))
    np.testing.assert_array_equal(model.margin_vectors(X), make().fit(X, y).margin_vectors(X))
