"""A user's frame or array as columns of numbers and columns of text. Nothing here changes the caller's data."""

import contextlib
import datetime
import decimal
import math
import numbers
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array

from .._types import Floats, Indices, MatrixLike

MISSING = ""  # the level of a missing value
_DATE = re.compile(r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4})($|[ T])")  # the year first or last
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
    is_time: bool = False  # whether its dtype is a date or a duration

    @classmethod
    def of_objects(cls, label: str, objects: Sequence[Any], *, is_category: bool = False) -> Self:
        places: dict[Any, int] = {}
        try:
            indices = np.array([places.setdefault(value, len(places)) for value in objects], np.intp)
        except TypeError:
            raise _refusal(label, next(type(value).__name__ for value in objects if not _is_plain(value))) from None
        values = [getattr(value, "start_time", value) for value in places]  # of pandas's periods
        if is_category:  # its levels may be anything, such as intervals
            values = [value if _is_plain(value) else str(value) for value in values]
        if odd := [value for value in values if not _is_plain(value)]:
            raise _refusal(label, type(odd[0]).__name__)
        return cls(label, [None if _is_missing(value) else value for value in values], indices, is_category)

    @property
    def has_text(self) -> bool:
        return isinstance(self.values, list) and any(isinstance(value, str | bytes) for value in self.values)

    @property
    def is_unparsed(self) -> bool:
        """Whether it is text that mostly reads as dates or fractions. Whole numbers may be keys or codes."""
        return self.has_text and 2 * sum(map(_is_date_or_fraction, self.values)) > len(self.values)

    def numbers(self) -> Floats:
        """With NaN for missing. Dates are Unix seconds, and durations are seconds."""
        if not isinstance(self.values, list):
            return self.values
        if self.has_text:
            example = next(value for value in self.values if isinstance(value, str | bytes))
            raise ColumnError(f"Column {self.label} held numbers or dates in the fit, but has the text {example!r}.")
        return np.array([_number(value) for value in self.values], np.float64)[self.indices]

    def text(self) -> Text:
        values, indices = self.values, self.indices
        if indices is None:
            values, indices = np.unique(values, return_inverse=True)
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
            return cls(frame, frame.columns if all(isinstance(name, str) for name in frame.columns) else None)
        if np.ma.isMaskedArray(X):
            X = np.where(np.ma.getmaskarray(X), np.array(None), X.data.astype(object))
        elif isinstance(X, list | tuple):  # NumPy would turn the numbers in a row with text into text
            X = np.array(X, object)
        return cls(check_array(X, dtype=None, ensure_all_finite=False, estimator=owner, input_name="X"), None)

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.data.shape
        return rows, columns

    def column(self, place: int) -> Column:
        label = repr(self.names[place]) if self.names else str(place)
        values = self.data[:, place]
        return _of_array(label, values) if isinstance(values, np.ndarray) else _of_series(label, values)

    def take(self, rows: Indices) -> MatrixLike:
        """These rows, in the form that the user gave."""
        return self.data[rows] if isinstance(self.data, np.ndarray) else self.data[rows].to_native()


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


def _is_date_or_fraction(value: Any) -> bool:
    if value is not None and _is_numeral(value):
        return float(value) % 1 > 0
    return isinstance(value, str) and bool(_DATE.match(value))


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
    return Column.of_objects(label, objects, is_category=isinstance(dtype, nw.Categorical | nw.Enum))


def _are_exact_as_floats(integers: np.ndarray[Any, Any]) -> bool:
    """Long keys that are categories would run together as floats."""
    return bool(np.abs(integers.astype(np.float64)).max(initial=0) < 2**53)


def _refusal(label: str, kind: str) -> ColumnError:
    return ColumnError(
        f"Column {label} holds values of type {kind}, but each argument must be a string, a number, a date or a "
        "duration. Drop the column, or make such columns from it."
    )


def _is_plain(value: object) -> bool:
    times = datetime.date | datetime.time | datetime.timedelta | np.datetime64 | np.timedelta64
    is_scalar = isinstance(value, str | bytes | numbers.Real | decimal.Decimal | np.bool_ | times)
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
