"""Each column of a table as coordinates, in which Manhattan distance says how unlike two values are.

A column has a few states: the knots of a number or the levels of a category, and last a state for anything else. A code
gives each state a point. Codes start from the column's own distribution, and `metric.py` stretches them.
"""

import math
import re
import warnings
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._inputs.tables import ISO_DATE, MISSING, NUMERAL, Column, ColumnError, level_of_value
from .._types import Floats, Indices

MAX_KNOTS = 128
SOFT_CLIP = 3.0  # standard deviations
TRIMMED_SHARE = 0.01  # of the rows at each end are drawn in before the mean and the deviation are taken
USUAL_LEVELS, MIN_LEVEL_ROWS, LEVEL_HEIGHT = 40, 3, 0.7
# Each level widens the rows. So one beyond the usual number needs more rows, and this share of all of them. The most
# that a column may have is what a byte can count, and falls on long tables to keep rows x levels within a limit.
MIN_FURTHER_ROWS, MIN_FURTHER_SHARE, MAX_LEVELS, MAX_LEVEL_ENTRIES = 5, 1e-3, 250, 50_000_000
# Text is parsed if so many of its distinct values can be, and few cannot: this many, or this share of the others.
MIN_PARSED, MAX_STRAYS, MAX_STRAY_SHARE = 10, 3, 0.05


@dataclass(frozen=True, eq=False)
class NumberCode:
    """A rising, piecewise linear function, level beyond its ends. A missing value takes the median's position.

    If the fit had missing values, a second coordinate is `missing_height` for them, and 0 for the others.
    """

    knots: Floats
    shares: Floats  # of the rows in each state
    positions: Floats  # of the knots, with the median at 0
    missing_height: float
    is_text: bool = False  # whether the numbers are parsed from text
    is_time: bool = False

    @classmethod
    def of(cls, column: Column, counts: Floats) -> Self:
        """The mean of two transforms with about unit variance: the rank, and a softly clipped standard score."""
        values = np.nan_to_num(column.numbers(), nan=np.nan)  # infinity becomes the largest number
        finite = np.isfinite(values) & (counts > 0)
        distinct, places = np.unique(values[finite], return_inverse=True)
        totals = np.bincount(places, counts[finite]) / counts[finite].sum()
        ranks, positions = np.cumsum(totals) - totals / 2, np.zeros(len(distinct))
        if len(distinct) > 1:
            positions = (math.sqrt(12) * ranks + _clipped_scores(distinct, totals, ranks)) / 2
            positions -= positions[np.searchsorted(np.cumsum(totals), 0.5 - 1e-9)]
        kept = evenly_spaced(positions, MAX_KNOTS) if len(distinct) > MAX_KNOTS else np.arange(len(distinct))
        if len(kept):  # the median's knot
            positions -= positions[kept][np.abs(positions[kept]).argmin()]
        code = cls(distinct[kept], np.empty(0), positions[kept], 0.0, is_time=column.is_time)
        shares = np.bincount(code._states(values), counts, len(kept) + 1) / counts.sum()
        return replace(code, shares=shares, missing_height=float(0 < shares[-1] < 1))

    @cached_property
    def points(self) -> Floats:
        points = np.zeros((len(self.knots) + 1, 2))
        points[:-1, 0], points[-1, 1] = self.positions, self.missing_height
        return points[:, points.any(axis=0)]

    def encode(self, column: Column) -> Floats:
        values = self._numbers(column)
        missing, coordinates = np.isnan(values), []
        if self.positions.any():  # halves, so that no difference of two values overflows
            coordinates.append(np.where(missing, 0, np.interp(values / 2, self.knots / 2, self.positions)))
        return np.transpose(coordinates + ([self.missing_height * missing] if self.missing_height else []))

    def states(self, column: Column) -> Indices:
        return self._states(self._numbers(column))

    def _numbers(self, column: Column) -> Floats:
        if column.has_text:
            pattern = ISO_DATE if self.is_time else NUMERAL
            parsed, strays = _matching(column, pattern)
            if len(strays) > (max(MAX_STRAYS, len(parsed)) if self.is_text else 0):
                raise ColumnError(
                    f"Column {column.label} has text such as {strays[0]!r}, unlike the values of the fit."
                )
            column = column.parsed(pattern)
        values = column.numbers()
        if self.is_time and not (column.is_time or np.isnan(values).all()):
            raise ColumnError(f"Column {column.label} held dates or durations in the fit, but has numbers. Convert it.")
        return values

    def _states(self, values: Floats) -> Indices:
        nearest = np.searchsorted(self.knots[:-1] / 2 + self.knots[1:] / 2, values)
        return np.where(np.isnan(values), len(self.knots), nearest)

    def mean_distance(self) -> float:
        """Between two rows drawn at random."""
        missing = self.shares[-1]
        below = np.cumsum(self.shares[:-2]) + missing * (self.positions[:-1] >= 0)
        return float(
            2 * (below * (1 - below) @ np.diff(self.positions) + missing * (1 - missing) * self.missing_height)
        )

    @property
    def lengths(self) -> Floats:
        """All that stretching changes."""
        return np.append(self.positions, self.missing_height)

    def with_lengths(self, lengths: Floats) -> Self:
        return replace(self, positions=lengths[:-1], missing_height=float(lengths[-1]))


@dataclass(frozen=True, eq=False)
class LevelCode:
    """Each common level lies at its own height from the origin, where the rare and the unseen levels lie.

    That is one-hot coding in half the width: two levels on opposite sides of one axis are as far apart as on two axes.
    """

    levels: list[str]
    shares: Floats  # of the rows in each state
    heights: Floats
    is_text: bool  # or else the levels stand for numbers, which float64 holds exactly

    @classmethod
    def of(cls, column: Column, counts: Floats) -> Self:
        text, totals = column.text(), dict[str, float]()
        for level, total in zip(text.levels, np.bincount(text.indices, counts, len(text.levels)), strict=True):
            totals[level] = totals.get(level, 0) + total
        row = (1 - 1e-9) * min(counts[counts > 0].mean(), 1)  # small weights count only as shares
        ranked = sorted(
            (level for level in totals if MIN_LEVEL_ROWS * row <= totals[level]),
            key=lambda level: (-np.float32(totals[level]), level),
        )
        further = ranked[USUAL_LEVELS : min(MAX_LEVELS, MAX_LEVEL_ENTRIES // int(np.count_nonzero(counts)))]
        least = max(MIN_FURTHER_ROWS * row, MIN_FURTHER_SHARE * counts.sum())
        levels = sorted(ranked[:USUAL_LEVELS] + [level for level in further if least <= totals[level]])
        shares = np.array([totals[level] for level in levels]) / counts.sum()
        heights = LEVEL_HEIGHT * (shares < 1 - 1e-9)
        is_text = column.has_text or any(2**53 <= abs(float(level or 0)) < math.inf for level in levels)
        return cls(levels, np.append(shares, max(1 - shares.sum(), 0)), heights, is_text)

    @cached_property
    def points(self) -> Floats:
        levels = np.arange(len(self.levels))
        points = np.zeros((len(levels) + 1, (len(levels) + 1) // 2))
        points[levels, levels // 2] = self.heights * (-1) ** levels
        return points[:, points.any(axis=0)]

    def encode(self, column: Column) -> Floats:
        return self.points[self.states(column)]

    def states(self, column: Column) -> Indices:
        """A file's reader may have parsed a column in the fit and not now, or the reverse. Values are then compared."""
        (given, indices), known = column.text(), self.levels
        if self.is_text != column.has_text:
            given, known = ([level_of_value(level) for level in levels] for levels in (given, known))
            if self.is_text and set(given) != {MISSING} and not any(re.fullmatch(NUMERAL, level) for level in known):
                message = f"Column {column.label} held text in the fit, so its numbers count as unseen levels."
                warnings.warn(message, stacklevel=2)
        places = {level: place for place, level in enumerate(known)}
        return np.array([places.get(level, len(known)) for level in given])[indices]

    def mean_distance(self) -> float:
        return float(2 * (self.shares * (1 - self.shares))[:-1] @ self.heights)

    @property
    def lengths(self) -> Floats:
        return self.heights

    def with_lengths(self, lengths: Floats) -> Self:
        return replace(self, heights=lengths)


Code = NumberCode | LevelCode


def _first_code(column: Column, is_category: bool, counts: Floats) -> Code:
    if not (is_category or column.has_text):
        return replace(NumberCode.of(column, counts), is_text=column.is_empty_text)
    code = LevelCode.of(column, counts)
    for pattern in () if is_category else (NUMERAL, ISO_DATE):
        if _should_parse(column, pattern, code):
            return replace(NumberCode.of(column.parsed(pattern), counts), is_text=True)
    return code


def _matching(column: Column, pattern: str) -> tuple[list[str], list[str]]:
    """The levels that match, and the others that are not missing."""
    levels = dict.fromkeys(level for level in column.text().levels if level != MISSING)
    matches = dict.fromkeys(filter(re.compile(pattern).fullmatch, levels))
    return list(matches), [level for level in levels if level not in matches]


def _should_parse(column: Column, pattern: str, code: LevelCode) -> bool:
    """Whether a column of text is one of numbers or dates, as when one "?" has kept a file's reader from parsing it.

    Bare digits may be meant as codes or keys. They count as numbers only if they are too varied for `code`, yet repeat.
    """
    parsed, strays = _matching(column, pattern)
    if len(parsed) < MIN_PARSED or len(strays) > max(MAX_STRAYS, MAX_STRAY_SHARE * len(parsed)):
        return False
    if any(level.isdigit() and level != str(int(level)) for level in parsed):  # only codes have leading zeros
        return False
    is_varied = bool(code.shares[-1] > 0.5) and len(column.values) < len(column.text().indices)
    return bool(strays) or is_varied or not all(level.isdigit() for level in parsed)


@dataclass(frozen=True, eq=False)
class Encoding:
    """A code for each column. The columns' coordinates lie side by side; a column that never varied has none."""

    codes: list[Code]

    @classmethod
    def of(cls, columns: list[Column], categorical: list[bool], counts: Floats) -> "Encoding":
        """The first one, which the labels have no part in. `counts` are the rows' sample weights."""
        codes = [_first_code(*pair, counts) for pair in zip(columns, categorical, strict=True)]
        return cls(codes).normalised()

    def saved(self) -> list[dict[str, Any]]:
        return [{field.name: getattr(code, field.name) for field in fields(code)} for code in self.codes]

    @classmethod
    def loaded(cls, saved: list[dict[str, Any]]) -> Self:
        return cls([LevelCode(**code) if "levels" in code else NumberCode(**code) for code in saved])

    @cached_property
    def blocks(self) -> list[slice]:
        ends = np.cumsum([code.points.shape[1] for code in self.codes]).tolist()
        return [slice(*pair) for pair in zip([0, *ends], ends, strict=False)]

    @property
    def used(self) -> list[int]:
        return [place for place, block in enumerate(self.blocks) if block.stop > block.start]

    def encode(self, columns: dict[int, Column], rows: int) -> Floats:
        """`columns` holds at least the used ones. With none of those, there is one column of zeros."""
        X = np.zeros((rows, max(self.blocks[-1].stop, 1)))
        for place in self.used:
            X[:, self.blocks[place]] = self.codes[place].encode(columns[place])
        return X

    def mean_distances(self) -> Floats:
        return np.array([code.mean_distance() for code in self.codes])

    def normalised(self) -> "Encoding":
        """Scaled so that the mean distance between two rows is 1."""
        total = self.mean_distances().sum() or 1.0
        return Encoding([code.with_lengths(code.lengths / total) for code in self.codes])

    @staticmethod
    def mean(encodings: "list[Encoding]") -> "Encoding":
        each = zip(*(encoding.codes for encoding in encodings), strict=True)
        return Encoding([codes[0].with_lengths(np.mean([code.lengths for code in codes], axis=0)) for codes in each])


def evenly_spaced(positions: Floats, count: int) -> Indices:
    """The places of at most `count` of some rising positions: the ends, and those nearest to even steps between."""
    steps = np.linspace(positions[0], positions[-1], count)[1:-1]
    nearest = np.searchsorted((positions[:-1] + positions[1:]) / 2, steps + 1e-9 * (positions[-1] - positions[0]))
    return np.unique(np.r_[0, nearest, len(positions) - 1])


def _clipped_scores(values: Floats, shares: Floats, ranks: Floats) -> Floats:
    """Standard scores, bent so that they stay within SOFT_CLIP. The values rise."""
    low, high = np.minimum(np.searchsorted(ranks, [TRIMMED_SHARE, 1 - TRIMMED_SHARE]), len(values) - 1)
    low, high = min(low, len(values) - 2), max(high - 1, min(low, len(values) - 2) + 1)
    with np.errstate(over="ignore"):
        scaled = np.clip((values / 2 - values[low] / 2) / (values[high] / 2 - values[low] / 2), -1e100, 1e100)
    trimmed = np.clip(scaled, 0, 1)
    mean = shares @ trimmed
    scores = (scaled - mean) / math.sqrt(shares @ (trimmed - mean) ** 2)
    return np.asarray(scores / np.hypot(1, scores / SOFT_CLIP))
