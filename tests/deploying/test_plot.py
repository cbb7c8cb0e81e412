import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.calibration import calibration_curve
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from closs import KernelMCL, LinearMCL, PathSearchCV, TabularMCL, plot, regularization_path, temperature_path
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


def test_a_table_model_shows_its_convergence_but_has_no_search_to_show():
    model = TabularMCL().fit(X, y)
    np.testing.assert_array_equal(plot.convergence(model).lines[0].get_ydata(), model.report_.history.gap)
    with pytest.raises(ValueError, match="TabularMCL has no cv_results_"):
        plot.search(model)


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


def texts(artists):
    assert not any(artist.get_parse_math() for artist in artists)
    return [artist.get_text() for artist in artists]


def test_a_path_of_pipelines_leaves_the_rows_alone():
    rows = 5 * X + 30
    models = regularization_path(make_pipeline(StandardScaler(copy=False), KernelMCL()), rows.copy(), y, [1, 10])
    log_losses = plot.path(models, rows, y).figure.axes[1].lines[0].get_ydata()
    np.testing.assert_allclose(log_losses, [log_loss(y, model.predict_proba(5 * X + 30)) for model in models])


@pytest.mark.parametrize("piped", [False, True])
def test_coefficients_along_a_path_are_named_as_typed(piped):
    frame = pd.DataFrame(X[:, :3] * [1, 0, 1], columns=["$5-$10", "empty", r"_a$\bad$"])
    estimator = make_pipeline(StandardScaler(), LinearMCL()) if piped else LinearMCL()
    models = regularization_path(estimator, frame, y, [10, 0.1])
    ax = plot.path(models, show="coefficients")
    names = texts(ax.get_legend().get_texts())
    assert sorted(names) == ["$5-$10", r"_a$\bad$"]
    expected = [(model[-1] if piped else model).coef_[:, frame.columns.get_loc(names[0])] for model in models[::-1]]
    np.testing.assert_array_equal(np.transpose([line.get_ydata() for line in ax.lines[:3]]), expected)
    counts = [ax.lines[0].get_ydata().tolist() for ax in plot.path(models, show="count").figure.axes]
    assert counts == [[6, 6], [2, 2]]


@pytest.mark.parametrize(("options", "cause"), [({}, "X and y"), ({"show": "count"}, "coef_"), ({"show": "?"}, "show")])
def test_bad_path_plots(options, cause):
    with pytest.raises(ValueError, match=cause):
        plot.path(regularization_path(KernelMCL(), X, y, [1, 2]), **options)


@pytest.mark.parametrize(
    ("temperatures", "name", "labels"),
    [
        ([1], "gamma", ["0.1", "scale"]),
        ([0.5, 1], "gamma, temperature", ["0.1, 0.5", "0.1, 1", "scale, 0.5", "scale, 1"]),
    ],
)
def test_search_shows_gamma(temperatures, name, labels):
    grid = {"C": [1, 10], "gamma": [0.1, "scale"], "temperature": temperatures}
    search = PathSearchCV(KernelMCL(), grid, cv=2).fit(X, y)
    ax = plot.search(search)
    assert (ax.get_ylabel(), texts(ax.get_yticklabels())) == (name, labels)
    np.testing.assert_allclose(ax.images[0].get_array(), search.cv_results_["mean_test_score"].reshape(2, -1).T)


@pytest.mark.parametrize("classes", [2, 3])
def test_calibration_is_scikit_learns_curve_with_labels_as_typed(classes):
    names = np.array(["$5-$10", r"_b$\bad$", "c"])[:classes]
    labels = names[y % classes]
    model = LinearMCL(0.1).fit(X, labels)
    ax, P = plot.calibration(model, X, labels, n_bins=5), model.predict_proba(X)
    shown = [names[1]] if classes == 2 else ["predicted class", *names]
    assert texts(ax.get_legend().get_texts())[1:] == shown
    np.testing.assert_allclose(ax.lines[-1].get_data()[::-1], calibration_curve(labels == names[-1], P[:, -1]))
    if classes > 2:
        right = model.predict(X) == labels
        np.testing.assert_allclose(ax.lines[1].get_data()[::-1], calibration_curve(right, P.max(axis=1)))
