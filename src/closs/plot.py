"""Plots of losses, fits, paths, searches, calibration and explanations.

They need matplotlib: ``pip install ".[plot]"``. Each function draws on `ax`, or on a new figure, and returns the axes.
"""

import contextlib
import copy
import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from . import losses as _losses
from ._inputs.matrices import check_sparse
from ._search.pipelines import last_step
from ._types import Floats, MatrixLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

__all__ = ["calibration", "convergence", "explanation", "losses", "path", "search"]

_COLOURS = 10  # in matplotlib's default cycle, and so the most classes or features that a legend can tell apart
_MAX_LINES = 500  # more coefficients than this take long to draw, and only fill the picture
_MAX_BARS = 15  # the last bar of an explanation is the sum of the rest
_MAX_WRITTEN_CELLS = 100  # beyond this, the scores no longer fit in their cells
_AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}  # or "$5-$10" is set as a formula


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError('closs.plot needs matplotlib. Install the "plot" extra: pip install ".[plot]"') from error
    return pyplot.subplots(figsize=(7, 4.2), layout="constrained")[1]


def _legend(ax: "Axes", lines: Sequence["Line2D"], **options: Any) -> None:
    """Shows each line's label as typed. matplotlib would leave out one that begins with an underscore."""
    legend = ax.legend(lines, ["label"] * len(lines), **options)
    for text, line in zip(legend.get_texts(), lines, strict=True):
        text.set(text=line.get_label(), **_AS_TYPED)


def losses(
    temperatures: Sequence[float] = (1.0, 0.5, 0.2, 0.0),
    *,
    loss: str = "crammer_singer",
    margin: float = 1.0,
    n_classes: int = 3,
    ax: "Axes | None" = None,
) -> "Axes":
    """The loss at each temperature, against the true class's lead over the other classes, which are level."""
    if n_classes < 2:
        raise ValueError(f"n_classes must be at least 2. Got {n_classes}.")
    reach = max(margin, 1) * (n_classes if loss == "lee_lin_wahba" else 1)
    leads = np.linspace(-2 * reach, 4 * reach, 601)
    scores = np.outer(leads, np.eye(n_classes)[0] - 1 / n_classes)
    curves = [
        _losses.value(scores, np.zeros(len(leads), int), loss=loss, temperature=T, margin=margin) for T in temperatures
    ]
    ax = _axes(ax)
    for temperature, curve in zip(temperatures, curves, strict=True):
        ax.plot(leads, curve, label=f"T = {temperature:g}", color=None if temperature else "black")
    ax.set(xlabel="lead of the true class", ylabel="loss", title=f"{loss}, margin {margin:g}, {n_classes} classes")
    ax.legend()
    return ax


def convergence(model: Any, *, ax: "Axes | None" = None) -> "Axes":
    """The relative gap against time, a point for each iteration of a fitted MCL estimator."""
    model = last_step(model)[0]
    check_is_fitted(model)
    if not hasattr(model, "report_"):
        raise ValueError(f"{type(model).__name__} has no report_; pass a fitted LinearMCL or KernelMCL.")
    history, ax = model.report_.history, _axes(ax)
    parameters = getattr(model, "best_params_", None) or model.get_params()
    C, temperature = parameters["C"], parameters["temperature"]
    ax.semilogy(history.seconds, history.gap, marker="o", markersize=3, label=f"C = {C:g}, T = {temperature:g}")
    ax.set(xlabel="seconds", ylabel="relative duality gap")
    ax.set_xlim(left=0, auto=None)
    ax.legend()
    return ax


def _own_classes(model: Any, y: Any) -> np.ndarray[Any, Any]:
    """Rows x classes: whether the row is of the class."""
    own = np.asarray(y).reshape(-1, 1) == model.classes_
    if not own.any(axis=1).all():
        raise ValueError("y holds classes that the model was not fitted on.")
    return own


def _log_loss(model: Any, X: MatrixLike, y: Any) -> float:
    if not hasattr(model, "predict_log_proba"):
        return np.nan
    return float(-model.predict_log_proba(X)[_own_classes(model, y)].mean())


def _scale_axis(ax: "Axes", values: Floats) -> None:
    """Logarithmic, with room for a temperature of 0."""
    if values.min() > 0:
        ax.set_xscale("log")
    elif values.max() > 0:
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(values[values > 0].min())), linscale=0.4)


def path(
    models: Sequence[Any], X: MatrixLike = None, y: Any = None, *, show: str = "scores", ax: "Axes | None" = None
) -> "Axes":
    """How the models of a path, or the Pipelines that end in them, change with C or the temperature.

    Parameters
    ----------
    models : list, as from `regularization_path` or `temperature_path`
    X, y : the rows to score; only for ``show="scores"``
    show : {"scores", "coefficients", "count"}, default="scores"
        "scores": error and log loss, and for kernel models the number of support vectors. "coefficients": a line for
        each of a linear model's largest coefficients, in colour for the ten largest features. "count": the numbers of
        non-zero coefficients and of features in use.
    """
    if len(models) == 0:
        raise ValueError("models is empty.")
    if show not in ("scores", "coefficients", "count"):
        raise ValueError(f"show must be 'scores', 'coefficients' or 'count'. Got {show!r}.")
    name = "C" if len({last_step(model)[0].C for model in models}) > 1 else "temperature"
    models = sorted(models, key=lambda model: getattr(last_step(model)[0], name))
    values = np.array([getattr(last_step(model)[0], name) for model in models], float)
    if show == "scores":
        ax = _draw_series(values, _path_scores(models, X, y), ax)
    elif show == "count":
        used = [_coefficients(model).nonzero()[1] for model in models]
        counts = {"non-zero coefficients": list(map(len, used)), "features in use": [len(set(each)) for each in used]}
        ax = _draw_series(values, counts, ax)
    else:
        ax = _draw_coefficients(values, models, ax)
    _scale_axis(ax, values)
    ax.set_xlabel(name)
    return ax


def _path_scores(models: Sequence[Any], X: MatrixLike, y: Any) -> dict[str, list[float]]:
    if X is None or y is None:
        raise ValueError("Scores along a path need X and y. Pass them, or show='coefficients' or show='count'.")
    check_sparse(X)
    series = {  # on copies, which a step with copy=False may overwrite
        "error (%)": [100 * (1 - model.score(copy.deepcopy(X), y)) for model in models],
        "log loss": [_log_loss(model, copy.deepcopy(X), y) for model in models],
    }
    if hasattr(last_step(models[0])[0], "support_"):
        series["support vectors"] = [len(last_step(model)[0].support_) for model in models]
    return {label: heights for label, heights in series.items() if not np.isnan(heights).all()}


def _draw_series(values: Floats, series: Mapping[str, Sequence[float]], ax: "Axes | None") -> "Axes":
    """Each on a vertical axis of its own."""
    ax = _axes(ax)
    for index, (label, heights) in enumerate(series.items()):
        own = ax.twinx() if index else ax
        if index > 1:
            own.spines["right"].set_position(("outward", 55))
        own.plot(values, heights, marker="os^"[index], markersize=4, color=f"C{index}", label=label)
        own.set_ylabel(label, color=f"C{index}")
        own.tick_params(axis="y", labelcolor=f"C{index}")
    return ax


def _coefficients(model: Any) -> Any:
    """`coef_`, which may be sparse."""
    model = last_step(model)[0]
    if not hasattr(model, "coef_"):
        raise ValueError(f"This {type(model).__name__} has no coef_ to show; it needs a fitted linear model.")
    return model.coef_


def _feature_names(model: Any) -> Sequence[str]:
    """Of the columns that the last step sees."""
    last = last_step(model)[0]
    if hasattr(last, "feature_names_in_"):
        return last.feature_names_in_
    if model is not last and len(model) > 1 and model[-1] is last:
        with contextlib.suppress(AttributeError):  # a step gives no names
            return model[:-1].get_feature_names_out()
    return [f"x{column}" for column in range(last.n_features_in_)]


def _draw_coefficients(values: Floats, models: Sequence[Any], ax: "Axes | None") -> "Axes":
    sizes = np.max([abs(sp.csr_array(_coefficients(model))).sum(axis=0) for model in models], axis=0)
    lines_per_feature = _coefficients(models[0]).shape[0]
    largest = np.argsort(-sizes, kind="stable")[: max(_MAX_LINES // lines_per_feature, _COLOURS)]
    largest = largest[sizes[largest] > 0]
    heights = np.array([sp.csr_array(_coefficients(model))[:, largest].toarray() for model in models])
    ax, names, named = _axes(ax), _feature_names(models[0]), []
    for place, feature in enumerate(largest):
        style = {"color": f"C{place}"} if place < _COLOURS else {"color": "0.8", "zorder": 1}
        lines = ax.plot(values, heights[:, :, place], linewidth=1, **style)
        if place < _COLOURS:
            lines[0].set_label(str(names[feature]))
            named.append(lines[0])
    _legend(ax, named, fontsize=8, loc="upper left")
    ax.set_ylabel("coefficient")
    return ax


def _grid_values(search: Any) -> dict[str, list[Any]]:
    """Each candidate's C, temperature and any gamma, by the name to show."""
    candidates = search.cv_results_["params"]
    model, prefix = last_step(getattr(search, "estimator", search))
    found = {}
    for name in ("C", "temperature"):
        own = [params.get(prefix.removesuffix("__"), model) for params in candidates]  # the grid may set the last step
        found[name] = [
            params.get(prefix + name, getattr(step, name, None)) for params, step in zip(candidates, own, strict=True)
        ]
    for key in dict.fromkeys(key for params in candidates for key in params if key.rpartition("__")[2] == "gamma"):
        found[key.removeprefix(prefix)] = [params.get(key) for params in candidates]
    return found


def _levels(columns: list[list[Any]]) -> tuple[list[str], list[int]]:
    """Labels for the distinct combinations of some parameters, in order, and each candidate's place among them."""
    combinations = list(zip(*columns, strict=True))
    distinct = sorted(
        set(combinations), key=lambda values: [(0, v) if isinstance(v, numbers.Real) else (1, str(v)) for v in values]
    )
    labels = [", ".join(f"{v:.3g}" if isinstance(v, numbers.Real) else str(v) for v in values) for values in distinct]
    return labels, [distinct.index(values) for values in combinations]


def search(search: Any, *, ax: "Axes | None" = None) -> "Axes":
    """The mean test score of a `PathSearchCV`, `LinearMCLCV` or `KernelMCLCV`. The best cell is outlined.

    C runs across, and gamma and the temperature run up. A cell shows the best over any other parameters.
    """
    search = last_step(search)[0]
    check_is_fitted(search)
    if not hasattr(search, "cv_results_"):
        raise ValueError(f"{type(search).__name__} has no cv_results_; pass a fitted CV estimator or PathSearchCV.")
    metrics = [key.removeprefix("mean_test_") for key in search.cv_results_ if key.startswith("mean_test_")]
    metric = search.refit if getattr(search, "refit", None) in metrics else metrics[0]
    found = _grid_values(search)
    upward = [name for name in sorted(found) if name != "C" and len(set(found[name])) > 1] or ["temperature"]
    (x_labels, across), (y_labels, up) = _levels([found["C"]]), _levels([found[name] for name in upward])
    grid = np.full((len(y_labels), len(x_labels)), np.nan)
    scores = search.cv_results_[f"mean_test_{metric}"]
    np.fmax.at(grid, (up, across), np.where(np.isfinite(scores), scores, np.nan))
    if np.isnan(grid).all():
        raise ValueError("No candidate has a finite score to show.")

    ax = _axes(ax)
    floor = np.nanquantile(grid, 0.25)  # a few poor cells would otherwise take the whole colour range
    image = ax.imshow(grid, origin="lower", aspect="auto", vmin=floor)
    label = search.scoring if isinstance(search.scoring, str) else metric
    ax.figure.colorbar(image, ax=ax, extend="min").set_label(f"mean test {label}", **_AS_TYPED)
    for (row, cell), score in np.ndenumerate(grid):
        if grid.size <= _MAX_WRITTEN_CELLS and not np.isnan(score):
            colour = "black" if score > (floor + np.nanmax(grid)) / 2 else "white"
            ax.text(cell, row, f"{score:.3g}", ha="center", va="center", fontsize=8, color=colour)
    row, cell = np.unravel_index(np.nanargmax(grid), grid.shape)
    ax.plot(cell + np.array([-1, 1, 1, -1, -1]) / 2, row + np.array([-1, -1, 1, 1, -1]) / 2, color="red", clip_on=False)
    ax.set_xticks(range(len(x_labels)), x_labels)
    ax.set_yticks(range(len(y_labels)), y_labels, **_AS_TYPED)
    ax.set_ylabel(", ".join(upward), **_AS_TYPED)
    ax.set(xlabel="C", xlim=(-0.5, len(x_labels) - 0.5), ylim=(-0.5, len(y_labels) - 0.5))
    return ax


def calibration(model: Any, X: MatrixLike, y: Any, *, n_bins: int = 10, ax: "Axes | None" = None) -> "Axes":
    """A reliability diagram of any fitted classifier: how often a class is right, against the probability given to it.

    With two classes it shows the second. With more, it shows each row's predicted class, and then each class against
    the rest if there are at most ten. Use rows that the model was not fitted on.
    """
    from sklearn.calibration import CalibrationDisplay, calibration_curve  # slow to import

    check_sparse(X)
    P, own = model.predict_proba(X), _own_classes(model, y)
    check_consistent_length(P, own)
    curves: list[tuple[str, Any, Floats, dict[str, Any]]] = []  # label, whether right, probability, style
    if len(model.classes_) == 2:
        curves.append((str(model.classes_[1]), own[:, 1], P[:, 1], {}))
    else:
        predicted = np.arange(len(P)), P.argmax(axis=1)
        curves.append(("predicted class", own[predicted], P[predicted], {"color": "black", "zorder": 3}))
        if len(model.classes_) <= _COLOURS:
            thin = {"linewidth": 0.8, "markersize": 3, "alpha": 0.6}
            curves += [(str(name), own[:, j], P[:, j], thin) for j, name in enumerate(model.classes_)]
    ax = _axes(ax)
    for label, right, probability, style in curves:
        observed, expected = calibration_curve(right, probability, pos_label=True, n_bins=n_bins)
        CalibrationDisplay(observed, expected, probability).plot(ax=ax, name="curve", **style).line_.set_label(label)
    _legend(ax, ax.lines, fontsize=8, loc="upper left")
    ax.set(xlabel="predicted probability", ylabel="observed frequency")
    return ax


def explanation(values: Any, row: int | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """Bars of `closs.explain.shapley_values`: one row's values, or by default their mean sizes over all rows.

    With several classes, a row's bars are those of its predicted class, and the mean sizes are added over the classes.
    """
    table, names = np.asarray(values.values), list(values.feature_names)
    if row is None:
        lengths, label, title = np.abs(table).mean(axis=0).reshape(len(names), -1).sum(axis=1), "mean |value|", ""
    else:
        if not (isinstance(row, numbers.Integral) and -len(table) <= row < len(table)):
            raise ValueError(f"row must be None, or the place of one of the {len(table)} rows explained. Got {row!r}.")
        own, bases = table[row].reshape(len(names), -1), np.ravel(values.base_values[row])
        best = int(np.argmax(bases + own.sum(axis=0)))
        lengths, label = own[:, best], "change of the score"
        title = f"class {values.output_names[best]}: " if table.ndim == 3 else ""
        title += f"score {bases[best] + lengths.sum():.3g}, against {bases[best]:.3g} on the background"
    order = np.argsort(-np.abs(lengths), kind="stable")
    lengths, names = lengths[order], [names[index] for index in order]
    if (rest := len(names) - _MAX_BARS + 1) > 1:
        lengths, names = np.r_[lengths[:-rest], lengths[-rest:].sum()], [*names[:-rest], f"{rest} other columns"]
    ax = _axes(ax)
    ax.barh(range(len(names)), lengths, color=np.where(lengths < 0, "C1", "C0").tolist())
    ax.set_yticks(range(len(names)), names, **_AS_TYPED)
    ax.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))
    ax.set_title(title, **_AS_TYPED)
    return ax
