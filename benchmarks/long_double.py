"""A fitted model's objective, from its public attributes alone, in long double. It shares no code with closs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from closs import KernelMCL, LinearMCL

Long = NDArray[np.longdouble]
ROUNDING = 8 * float(np.finfo(np.longdouble).eps)  # of a short sum, relative to the sum of its absolute terms


@dataclass(frozen=True)
class Evaluation:
    objective: float
    rounding: float  # how far the rounding of this evaluation may have moved the objective
    scores: Long  # (n, m) margin vectors
    score_sizes: Long  # (n,) the largest sum of absolute terms among a row's scores


def kernel_matrix(A: Long, B: Long, kernel: str, gamma: float, degree: int = 3, coef0: float = 0.0) -> Long:
    if kernel == "linear":
        return A @ B.T
    if kernel == "poly":
        return (gamma * (A @ B.T) + coef0) ** degree
    distances = np.zeros((len(A), len(B)), np.longdouble)
    for a, b in zip(A.T, B.T, strict=True):
        difference = a[:, None] - b
        distances += difference * difference if kernel == "rbf" else np.abs(difference)
    return np.exp(-gamma * distances)


def row_losses(scores: Long, y: NDArray[np.intp], loss: str, temperature: float, margin: float) -> Long:
    own = np.eye(scores.shape[1], dtype=bool)[y]
    violations = np.where(own, -np.inf, margin + scores - (0 if loss == "lee_lin_wahba" else scores[own][:, None]))
    if loss == "crammer_singer":
        if temperature == 0:
            return np.maximum(violations.max(axis=1), 0)
        return temperature * np.logaddexp.reduce(violations / temperature, axis=1, initial=0)
    if temperature == 0:
        return np.maximum(violations, 0).sum(axis=1)
    return temperature * np.logaddexp(0, violations / temperature).sum(axis=1)


def class_rows(model: LinearMCL | KernelMCL, rows: NDArray[np.float64]) -> Long:
    """A row for each class. With two classes the public attributes hold only the difference."""
    long_rows = rows.astype(np.longdouble)
    return np.concatenate([-long_rows, long_rows]) / 2 if len(model.classes_) == 2 else long_rows


def linear_penalty(model: LinearMCL, rows: Long) -> np.longdouble:
    norm = np.abs(rows).sum() if model.sparsity == "weights" else np.sqrt((rows**2).sum(axis=0)).sum()
    return (1 - model.l1_ratio) * (rows**2).sum() / 2 + model.l1_ratio * norm


def evaluate(
    model: LinearMCL | KernelMCL, X: NDArray[np.floating], y: NDArray[np.intp], weights: NDArray[np.float64]
) -> Evaluation:
    """`X` is dense, `y` holds class indices, every class has weight, and a kernel's `gamma` is a number."""
    data, intercept = X.astype(np.longdouble), class_rows(model, model.intercept_)
    if isinstance(model, LinearMCL):
        features, rows = data, class_rows(model, model.coef_)
        sizes = np.abs(features) @ np.abs(rows.T)
        products, penalty, penalty_size = features @ rows.T, linear_penalty(model, rows), 0
    else:
        rows, support = class_rows(model, model.dual_coef_), model.support_
        if model.kernel == "precomputed":
            features = data[:, support]
        else:
            features = kernel_matrix(data, data[support], model.kernel, float(model.gamma), model.degree, model.coef0)
        # A value of a bounded kernel is accurate relative to 1, however small it is itself.
        sizes = np.maximum(np.abs(features), model.kernel in ("rbf", "laplacian")) @ np.abs(rows.T)
        products = features @ rows.T
        penalty, penalty_size = (rows.T * products[support]).sum() / 2, (np.abs(rows.T) * sizes[support]).sum() / 2
    scores, sizes = products + intercept, (sizes + np.abs(intercept)).max(axis=1)
    scores -= scores.mean(axis=1, keepdims=True)

    def total_loss(margin: float | Long) -> np.longdouble:
        return model.C * (weights @ row_losses(scores, y, model.loss, model.temperature, margin))

    # Every loss grows with the margin, so a wider margin bounds the effect of an error in the scores.
    loss = total_loss(model.margin)
    rounding = total_loss(model.margin + 2 * ROUNDING * sizes[:, None]) - loss + ROUNDING * penalty_size
    return Evaluation(float(penalty + loss), float(rounding), scores, sizes)
