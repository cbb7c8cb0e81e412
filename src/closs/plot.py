"""Plots of losses, fits, paths and searches. They need matplotlib: ``pip install ".[plot]"``.

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from . import losses as _losses
from ._types import Floats, MatrixLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["convergence", "losses", "path", "search"]


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError('closs.plot needs matplotlib. Install the "plot" extra: pip install ".[plot]"') from error
    return pyplot.subplots(figsize=(7, 4.2), layout="constrained")[1]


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
    check_is_fitted(model)
    if not hasattr(model, "report_"):
        raise ValueError(f"{type(model).__name__} has no report_; pass a fitted LinearMCL or KernelMCL.")
    history, ax = model.report_.history, _axes(ax)
    ax.semilogy(
        history.seconds, history.gap, marker="o", markersize=3, label=f"C = {model.C:g}, T = {model.temperature:g}"
    )
    ax.set(xlabel="seconds", ylabel="relative duality gap")
    ax.set_xlim(left=0, auto=None)
    ax.legend()
    return ax


def _log_loss(model: Any, X: MatrixLike, y: Any) -> float:
    if not hasattr(model, "predict_log_proba"):
        return np.nan
    own = np.asarray(y)[:, None] == model.classes_
    if not own.any(axis=1).all():
        raise ValueError("y holds classes that the models were not fitted on.")
    return float(-model.predict_log_proba(X)[own].mean())


def _scale_axis(ax: "Axes", values: Floats) -> None:
    """Logarithmic, with room for a temperature of 0."""
    if values.min() > 0:
        ax.set_xscale("log")
    elif values.max() > 0:
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(values[values > 0].min())), linscale=0.4)


def path(models: Sequence[Any], X: MatrixLike, y: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Error and log loss on (X, y) along a path in C or temperature, and for kernel models the support's size."""
    if len(models) == 0:
        raise ValueError("models is empty.")
    name = "C" if len({model.C for model in models}) > 1 else "temperature"
    models = sorted(models, key=lambda model: getattr(model, name))
    values = np.array([getattr(model, name) for model in models], float)
    series = {
        "error (%)": [100 * (1 - model.score(X, y)) for model in models],
        "log loss": [_log_loss(model, X, y) for model in models],
    }
    if hasattr(models[0], "support_"):
        series["support vectors"] = [len(model.support_) for model in models]
    ax = _axes(ax)
    shown = {label: heights for label, heights in series.items() if not np.isnan(heights).all()}
    for index, (label, heights) in enumerate(shown.items()):
        own = ax.twinx() if index else ax
        if index > 1:
            own.spines["right"].set_position(("outward", 55))
        own.plot(values, heights, marker="os^"[index], markersize=4, color=f"C{index}", label=label)
        own.set_ylabel(label, color=f"C{index}")
        own.tick_params(axis="y", labelcolor=f"C{index}")
    _scale_axis(ax, values)
    ax.set_xlabel(name)
    return ax


def search(search: Any, *, ax: "Axes | None" = None) -> "Axes":
    """The mean test score over C and temperature, at the best of any other parameters. The best cell is outlined."""
    check_is_fitted(search, "cv_results_")
    results, model = search.cv_results_, search.estimator
    while hasattr(model, "steps"):
        model = model.steps[-1][1]
    metrics = [key.removeprefix("mean_test_") for key in results if key.startswith("mean_test_")]
    metric = search.refit if search.refit in metrics else metrics[0]

    def column(name: str) -> tuple[Floats, Any]:
        found = [[v for k, v in params.items() if k.rpartition("__")[2] == name] for params in results["params"]]
        return np.unique([values[-1] if values else getattr(model, name) for values in found], return_inverse=True)

    (Cs, across), (temperatures, down) = column("C"), column("temperature")
    grid = np.full((len(temperatures), len(Cs)), np.nan)
    np.fmax.at(grid, (down, across), results[f"mean_test_{metric}"])
    ax = _axes(ax)
    # A few hopeless cells would otherwise take the whole colour range.
    floor = np.nanquantile(grid, 0.25)
    image = ax.imshow(grid, origin="lower", aspect="auto", vmin=floor)
    label = search.scoring if isinstance(search.scoring, str) else metric
    ax.figure.colorbar(image, ax=ax, label=f"mean test {label}", extend="min")
    for (row, cell), score in np.ndenumerate(grid):
        if grid.size <= 100 and not np.isnan(score):
            light = score > (floor + np.nanmax(grid)) / 2
            ax.text(
                cell, row, f"{score:.3g}", ha="center", va="center", fontsize=8, color="black" if light else "white"
            )
    row, cell = np.unravel_index(np.nanargmax(grid), grid.shape)
    ax.plot(cell + np.array([-1, 1, 1, -1, -1]) / 2, row + np.array([-1, -1, 1, 1, -1]) / 2, color="red", clip_on=False)
    ax.set_xticks(range(len(Cs)), [f"{C:.3g}" for C in Cs])
    ax.set_yticks(range(len(temperatures)), [f"{T:.3g}" for T in temperatures])
    ax.set(xlabel="C", ylabel="temperature", xlim=(-0.5, len(Cs) - 0.5), ylim=(-0.5, len(temperatures) - 0.5))
    return ax
