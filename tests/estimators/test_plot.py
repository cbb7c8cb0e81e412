import numpy as np
import pytest
from matplotlib import pyplot
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline

from closs import KernelMCL, LinearMCL, PathSearchCV, plot, temperature_path
from support import blobs

X, y = blobs(60)


@pytest.fixture(autouse=True)
def _render():
    yield
    pyplot.gcf().canvas.draw()
    pyplot.close("all")


def test_losses():
    ax = pyplot.subplots()[1]
    assert plot.losses([1, 0], ax=ax) is ax
    leads, hinge = ax.lines[1].get_data()
    np.testing.assert_allclose(hinge, np.maximum(1 - leads, 0), atol=1e-12)


def test_convergence():
    model = LinearMCL(temperature=0).fit(X, y)
    np.testing.assert_array_equal(plot.convergence(model).lines[0].get_ydata(), model.report_.history.gap)


def test_path():
    warm, frozen = models = temperature_path(KernelMCL(), X, y, [1, 0])
    errors, log_losses, sizes = (ax.lines[0].get_ydata() for ax in plot.path(models, X, y).figure.axes)
    assert errors[1] == pytest.approx(100 * (warm.predict(X) != y).mean())
    np.testing.assert_allclose(log_losses, [np.nan, log_loss(y, warm.predict_proba(X))])
    assert list(sizes) == [len(frozen.support_), len(warm.support_)]


def test_search():
    search = PathSearchCV(
        make_pipeline(LinearMCL()), {"linearmcl__C": [0.1, 1, 10], "linearmcl__temperature": [0.5, 1]}
    ).fit(X, y)
    np.testing.assert_allclose(
        plot.search(search).images[0].get_array(), search.cv_results_["mean_test_score"].reshape(3, 2).T
    )
