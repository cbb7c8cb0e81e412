"""The float64 scores of kernel models on their training rows, from as few passes over the kernel as pays."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._types import Floats, Indices
from .blocks import KernelBlocks

VALUE_COST = 35  # multiply-adds for a kernel value beyond its inner product, most of them for exp
MOST_COLUMNS = 128  # of coefficients in one pass; the kernel values are then a small part of it


def exact_scores(blocks: KernelBlocks, rows: Indices, models: Sequence[Floats]) -> Iterator[Floats]:
    """Each model's scores, classes x rows, from its coefficients, rows x classes. Neighbours may share a pass."""

    def cost(supporting: np.ndarray[Any, Any], columns: int) -> float:
        share = float(supporting.mean())
        return share * ((1 - share / 2) * (blocks.entries_per_row() + VALUE_COST) + columns)

    first, m = 0, models[0].shape[1]
    while first < len(models):
        union, count = np.asarray(models[first].any(axis=1)), 1
        for model in models[first + 1 : first + MOST_COLUMNS // m]:
            own = np.asarray(model.any(axis=1))
            if cost(union | own, (count + 1) * m) > cost(union, count * m) + cost(own, m):
                break
            union, count = union | own, count + 1
        yield from np.split(_one_pass(blocks, rows, models[first : first + count], union), count)
        first += count


def _one_pass(
    blocks: KernelBlocks, rows: Indices, models: Sequence[Floats], supporting: np.ndarray[Any, Any]
) -> Floats:
    sources, coefficients = rows[supporting], np.hstack([model[supporting] for model in models])
    out = np.zeros((coefficients.shape[1], len(rows)))
    # The support's own block is taken apart from the rest, since it is symmetric.
    for chosen, targets in ((supporting, sources), (~supporting, rows[~supporting])):
        if len(sources) and len(targets):
            scores = np.zeros((len(out), len(targets)))
            blocks.add_scores(sources, coefficients, targets, scores)
            out[:, chosen] = scores
    return out
