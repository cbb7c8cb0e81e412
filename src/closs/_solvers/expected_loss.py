"""The scores that minimise a loss's expectation, for many class distributions at once."""

import numpy as np

from .. import _core
from .._core import Team
from .._types import Floats

BLOCK_ENTRIES = 2**22  # a row's Hessians under all labels take m^3 doubles
COOLING = 0.25
MAX_STEPS = 200  # at one temperature
LONGEST_STEP = 4.0  # in units of the temperature, at first: the curvature can change by e^4 over it


def minimise_expected_loss(team: Team, P: Floats, loss: str, temperature: float, margin: float) -> Floats:
    n, m = P.shape
    scores = np.zeros((n, m))
    block = max(BLOCK_ENTRIES // m**3, 1)
    for first in range(0, n, block):
        rows = slice(first, first + block)
        current, before, earlier = max(temperature, margin), scores[rows].copy(), None
        while True:
            scores[rows] = _newton(team, P[rows], scores[rows], loss, current, margin)
            if current == temperature:
                break
            following, reached = max(current * COOLING, temperature), scores[rows].copy()
            if earlier is not None:  # once cold, the minimiser moves along a line
                scores[rows] += (reached - before) * (following - current) / (current - earlier)
            before, earlier, current = reached, current, following
    return _core.centred(scores.T).T


def _newton(team: Team, P: Floats, start: Floats, loss: str, temperature: float, margin: float) -> Floats:
    """Damped Newton steps, judged by slopes alone: the expected loss itself cannot resolve a very unlikely class."""
    m = P.shape[1]

    def expected(formula: str, scores: Floats, shares: Floats) -> Floats:
        labels = np.tile(np.arange(m), len(scores))
        values = _core.loss_formula(team, formula, loss, np.repeat(scores, m, axis=0), labels, temperature, margin)
        return np.einsum("ic,ic...->i...", shares, values.reshape(len(scores), m, *values.shape[1:]))

    scores, live, reach = start.copy(), np.arange(len(P)), np.full(len(P), LONGEST_STEP * temperature)
    for _ in range(MAX_STEPS):
        shares, here = P[live], scores[live]
        gradient, hessian = expected("gradient", here, shares), expected("hessian", here, shares)
        step, noise = _step(gradient, hessian, shares, _core.is_relative(loss), temperature)
        length = np.abs(step).max(axis=1)
        clipped = length > reach[live]
        step[clipped] *= (reach[live] / np.maximum(length, 1e-300))[clipped, None]
        slope = -np.einsum("ij,ij->i", gradient, step)
        for _ in range(30):
            overshot = np.einsum(
                "ij,ij->i", expected("gradient", here + step, shares), step
            ) > 0.5 * slope + noise * np.abs(step).max(axis=1)
            if not overshot.any():
                break
            step[overshot] /= 2
        scores[live] += step
        taken = np.abs(step).max(axis=1)
        reach[live] = np.maximum(2 * taken, LONGEST_STEP * temperature)
        live = live[taken > 1e-11 * temperature + 1e-15 * np.abs(here).max(axis=1)]
        if len(live) == 0:
            break
    return scores


def _step(gradient: Floats, hessian: Floats, P: Floats, relative: bool, temperature: float) -> tuple[Floats, float]:
    """The Newton step among scores that sum to zero, and the rounding of a slope."""
    n, m = P.shape
    noise = 4e-16 * m
    system = np.zeros((n, m + 1, m + 1))
    system[:, :m, :m] = temperature * hessian
    # Damping at the size of each gradient entry's rounding keeps flat directions still.
    system[:, range(m), range(m)] += 1e-13 * (P if relative else 1)
    # A relative loss is held at its likeliest class instead, which keeps the rare classes' equations apart.
    system[:, m, :m] = system[:, :m, m] = np.eye(m)[P.argmax(axis=1)] if relative else 1
    right = np.append(-temperature * gradient, np.zeros((n, 1)), axis=1)
    return np.linalg.solve(system, right[..., None])[:, :m, 0].astype(np.float64), noise
