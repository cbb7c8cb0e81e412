"""A user's frame or array as columns of numbers and columns of text. Nothing here changes the caller's data."""

import contextlib
import datetime
import decimal
import math
import numbers
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array

from .._types import Floats, Indices, MatrixLike

MISSING = ""  # the level of a missing value
# Text that is parsed, here and in an exported graph. The limits on a numeral's digits keep it in range.
NUMERAL = r" *[-+]?([0-9]{1,99}(\.[0-9]{0,99})?|\.[0-9]{1,99})([eE][-+]?[0-9]{1,2})? *"
_TIME_IN_UTC = r"([0-9]{2}):([0-9]{2})(?::([0-9]{2}(?:\.[0-9]+)?))?(?:Z|\+00:00)?"
ISO_DATE = rf"([0-9]{{4}}-(?:0[1-9]|1[0-2]))-([0-3][0-9])(?:[ T]{_TIME_IN_UTC})?"
# Other dates and amounts as people write them, such as 31/01/20, 31 Jan 2020, $1,234.50, 12,5% and 12 kg.
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = rf"(\d{{4}}|\d\d?)[-/.]\d\d?[-/.]\d{{1,4}}([ T].*)?|(.*[-/ ])?{_MONTH}[-/. ]+\d.*"
_DATE_OR_AMOUNT = re.compile(rf"{_DATE}|[^\w#]*\d[\d,.' ]*[a-z]{{0,3}}\W*", re.IGNORECASE)
_TIME = datetime.date | datetime.time | datetime.timedelta | np.datetime64 | np.timedelta64
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


class ColumnError(ValueError, TypeError):
    """scikit-learn raises either of these for a value of the wrong type."""


class Text(NamedTuple):
    """Row i holds levels[indices[i]]. Two levels may be the same, as those of 1 and 1.0 are."""

    levels: list[str]
    indices: Indices


@dataclass(frozen=True, eq=False)
class Column:
    """Row i holds values[indices[i]], or values[i] if there are no indices."""

    label: str  # for messages
    values: Floats | list[Any]  # floats, with NaN for missing; or Python's own values, with None for missing
    indices: Indices | None = None
    is_category: bool = False  # whether its dtype is categorical
    is_time: bool = False  # whether it holds dates or durations
    is_empty_text: bool = False  # whether its dtype is for text, and all its values are missing

    @classmethod
    def of_objects(cls, label: str, objects: Sequence[Any], *, is_category: bool = False) -> Self:
        places: dict[Any, int] = {}
        try:
            indices = np.array([places.setdefault(value, len(places)) for value in objects], np.intp)
        except TypeError:
            raise _refusal(label, next(type(value).__name__ for value in objects if not _is_plain(value))) from None
        values = [getattr(value, "start_time", value) for value in places]  # of pandas's periods
        as_text = object if is_category else uuid.UUID  # a category's levels may be anything, such as intervals
        values = [str(value) if isinstance(value, as_text) and not _is_plain(value) else value for value in values]
        if odd := [value for value in values if not _is_plain(value)]:
            raise _refusal(label, type(odd[0]).__name__)
        values = [None if _is_missing(value) else value for value in values]
        return cls(label, values, indices, is_category, any(isinstance(value, _TIME) for value in values))

    @property
    def has_text(self) -> bool:
        return isinstance(self.values, list) and any(isinstance(value, str | bytes) for value in self.values)

    @property
    def is_unparsed(self) -> bool:
        """Whether it is text that mostly reads as dates or amounts. Bare digits alone may be keys or codes."""
        texts = [value for value in self.values if isinstance(value, str)] if self.has_text else []
        matches = list(filter(_DATE_OR_AMOUNT.fullmatch, texts))
        return 2 * len(matches) > len(self.values) and not all(text.isdigit() for text in matches)

    def parsed(self, pattern: str) -> Self:
        """The text that matches NUMERAL or ISO_DATE becomes numbers or dates, and any other text becomes missing."""
        if not self.has_text:
            return self
        values = [_parsed(_level(value), pattern) if isinstance(value, str | bytes) else value for value in self.values]
        return replace(self, values=values, is_time=pattern == ISO_DATE)

    def numbers(self) -> Floats:
        """Of a column without text, with NaN for missing. Dates are Unix seconds, and durations are seconds."""
        if not isinstance(self.values, list):
            return self.values
        return np.array([_number(value) for value in self.values], np.float64)[self.indices]

    def text(self) -> Text:
        values, indices = self.values, self.indices
        if indices is None:
            values, indices = np.unique(values, return_inverse=True)
        elif self.has_text:
            values = [str(value) if isinstance(value, bool | np.bool_) else value for value in values]
        return Text([_level(value) for value in values], indices)


@dataclass(frozen=True, eq=False)
class RawTable:
    """Its columns are read on demand, so one that a model does not use may hold anything."""

    data: Any  # a narwhals frame, or an array
    names: list[str] | None

    @classmethod
    def of(cls, X: MatrixLike, owner: str) -> Self:
        frame = nw.from_native(X, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            raise ValueError(f"{owner} needs the rows in memory, and X is a lazy frame. Collect or compute it first.")
        if isinstance(frame, nw.DataFrame):
            if 0 in frame.shape:
                raise ValueError(f"{owner} needs at least one row and one column, but X has the shape {frame.shape}.")
            is_numbered = frame.columns == list(range(frame.shape[1]))  # as pandas does if it is given no names
            return cls(frame, None if is_numbered else [str(name) for name in frame.columns])
        if np.ma.isMaskedArray(X):
            X = np.where(np.ma.getmaskarray(X), np.array(None), X.data.astype(object))
        elif isinstance(X, list | tuple):  # NumPy would turn the numbers in a row with text into text
            X = np.array(X, object)
        return cls(check_array(X, dtype=None, ensure_all_finite=False, estimator=owner, input_name="X"), None)

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.data.shape
        return rows, columns

    @property
    def is_frame(self) -> bool:
        return not isinstance(self.data, np.ndarray)

    def column(self, place: int) -> Column:
        label = repr(self.names[place]) if self.names else str(place)
        if not self.is_frame:
            return _of_array(label, self.data[:, place])
        return _of_series(label, self.data.get_column(self._keys[place]))

    @cached_property
    def _keys(self) -> list[Any]:
        """A frame finds a column by its place only after listing them all."""
        return list(self.data.columns)

    def take(self, rows: Indices) -> MatrixLike:
        """These rows, in the form that the user gave."""
        return self.data[rows].to_native() if self.is_frame else self.data[rows]


def first_text_column(X: MatrixLike) -> str | None:
    """The label of the first column of text or dates, which NumPy cannot read as numbers, if X is a table with one."""
    with contextlib.suppress(ValueError, TypeError):
        table = RawTable.of(X, "")
        for place in range(table.shape[1]):
            column = table.column(place)
            if column.is_time or not all(map(_is_numeral, column.values if column.indices is not None else ())):
                return column.label
    return None


def _is_numeral(value: Any) -> bool:
    try:
        float(0 if value is None else value)
    except (ValueError, TypeError):
        return False
    return True


def _parsed(text: str, pattern: str) -> float | None:
    if not (match := re.fullmatch(pattern, text)):
        return None
    if pattern == NUMERAL:
        return float(text)
    month, day, hour, minute, second = match.groups("0")
    hours = 24 * (int(day) - 1) + int(hour)
    return float(_seconds(np.datetime64(month, "s"))) + 3600 * hours + 60 * int(minute) + float(second)


def level_of_value(level: str) -> str:
    """The level that this text has once a reader of files has parsed it, as "007" and "True" become 7 and 1."""
    for pattern in (NUMERAL, ISO_DATE):
        if (number := _parsed(level, pattern)) is not None:
            return _level(int(level) if level.isdigit() else number)
    return {"false": "0", "true": "1"}.get(level.lower(), level)


def _of_array(label: str, values: np.ndarray[Any, Any]) -> Column:
    if values.dtype.kind in "bf" or (values.dtype.kind in "iu" and _are_exact_as_floats(values)):
        return Column(label, values.astype(np.float64))
    if values.dtype.kind in "mM":
        return Column(label, _seconds(values), is_time=True)
    return Column.of_objects(label, values.tolist())


def _of_series(label: str, series: Any) -> Column:
    dtype = series.dtype
    if dtype.is_nested():
        raise _refusal(label, type(dtype).__name__)
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    is_small = dtype.is_integer() and _are_exact_as_floats(series.drop_nulls().to_numpy())
    if is_small or dtype.is_float() or isinstance(dtype, nw.Datetime | nw.Duration):
        return _of_array(label, series.to_numpy())
    objects = series.to_list()
    for row in np.flatnonzero(series.is_null().to_numpy()):
        objects[row] = None
    column = Column.of_objects(label, objects, is_category=isinstance(dtype, nw.Categorical | nw.Enum))
    return replace(column, is_empty_text=dtype == nw.String and all(value is None for value in column.values))


def _are_exact_as_floats(integers: np.ndarray[Any, Any]) -> bool:
    """Long keys that are categories would run together as floats."""
    return bool(np.abs(integers.astype(np.float64)).max(initial=0) < 2**53)


def _refusal(label: str, kind: str) -> ColumnError:
    return ColumnError(
        f"Column {label} holds values of type {kind}, but each argument must be a string, a number, a date or a "
        "duration. Drop the column, or make such columns from it."
    )


def _is_plain(value: object) -> bool:
    is_scalar = isinstance(value, str | bytes | numbers.Real | decimal.Decimal | np.bool_ | _TIME)
    return is_scalar or _is_missing(value)


def _is_missing(value: object) -> bool:
    """None, empty text, or a value that does not equal itself: NaN, NaT and pandas's NA."""
    if value is None or isinstance(value, str):
        return not value
    equal = value == value
    return not equal if isinstance(equal, bool | np.bool_) else equal is value


def _seconds(values: Any) -> Any:
    zero = np.datetime64(0, "s") if values.dtype.kind == "M" else np.timedelta64(0, "s")
    return (values - zero) / np.timedelta64(1, "s")


def _number(value: Any) -> float:
    if value is None:
        return math.nan
    if isinstance(value, np.datetime64 | np.timedelta64):
        return float(_seconds(value))
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(_EPOCH, value)
    elif isinstance(value, datetime.date) and not isinstance(value, datetime.datetime):
        value = datetime.datetime.combine(value, datetime.time())
    if isinstance(value, datetime.datetime):
        return float((value if value.tzinfo else value.replace(tzinfo=datetime.UTC)).timestamp())
    return value.total_seconds() if isinstance(value, datetime.timedelta) else float(value)


def _level(value: Any) -> str:
    """A whole number has one level as an integer and as a float, since one missing value can change a column's type."""
    if isinstance(value, str | bytes):
        return str(value) if isinstance(value, str) else value.decode(errors="backslashreplace")
    if isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
        return str(int(value))
    number = _number(value)
    return MISSING if math.isnan(number) else str(int(number)) if number.is_integer() else repr(number)
