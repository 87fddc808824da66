"""Frames and series of pandas and polars, as arrays and text. Neither library is imported."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def library_of(data: object) -> str | None:
    """Which of the two a frame, series or index belongs to."""
    homes = {kind.__module__.partition(".")[0] for kind in type(data).__mro__}
    return next((name for name in ("pandas", "polars") if name in homes), None)


def columns_of(frame: Any) -> list[tuple[str, Any]]:
    """Names and series. A pandas index comes first, unless it only numbers the rows; a series is `value`."""
    if library_of(frame) == "polars":
        frame = frame.collect() if hasattr(frame, "collect") else frame
        return (
            [(one.name, one) for one in frame.get_columns()]
            if hasattr(frame, "columns")
            else [("value", frame)]
        )
    own = [("value", frame)] if frame.ndim == 1 else [(_joined(name), one) for name, one in frame.items()]
    levels = []
    for number, name in enumerate(frame.index.names):
        level = frame.index.get_level_values(number).to_series()
        if name is None and level.dtype.kind in "iu" and frame.index.nlevels == 1:
            continue
        name = str(name) if name is not None else "time" if is_time(level) else ""
        if not any(name == other and np.array_equal(level, one) for other, one in own):
            levels.append((name, level))
    return levels + own


def _joined(name: object) -> str:
    return "/".join(str(part) for part in name if part != "") if isinstance(name, tuple) else str(name)


def is_time(series: Any) -> bool:
    """Whether its type is one of dates, moments or durations."""
    return str(series.dtype).lower().startswith(("date", "timestamp", "timedelta", "duration", "period"))


def times_of(series: Any) -> tuple[NDArray[Any], bool]:
    """A series that `is_time` as datetime64 or timedelta64, and whether it has a zone. If so it is in UTC."""
    if library_of(series) == "polars":
        return series.to_numpy(), bool(getattr(series.dtype, "time_zone", None))
    if series.dtype.kind == "m":
        return series.to_numpy("m8[us]"), False
    if str(series.dtype).startswith("period"):
        series = series.dt.to_timestamp()
    if zoned := str(series.dtype).startswith(("datetime", "timestamp")) and series.dt.tz is not None:
        series = series.dt.tz_convert("UTC").dt.tz_localize(None)
    return series.to_numpy("M8[us]"), zoned


def is_float(series: Any) -> bool:
    return str(series.dtype).lower().startswith(("float", "double"))


def texts_of(series: Any) -> list[str]:
    """The cells as a CSV file would have them. Whatever is missing, NaN included, is empty."""
    if is_time(series):
        return _time_texts(*times_of(series))
    if library_of(series) == "polars":
        if series.dtype.is_nested() or str(series.dtype) in ("Object", "Binary"):
            return _texts(series.to_list())
        present = series.fill_nan(None) if is_float(series) else series
        return list(present.cast(str).fill_null("").to_list())
    if is_float(series) and series.dtype.itemsize < 8:
        # Its own shortest spelling: 20.1 in single precision is 20.100000381 in double.
        texts: list[str] = series.to_numpy(np.float32, na_value=np.nan).astype(str).tolist()
    else:
        cells = series.tolist()
        texts = _texts(cells) if series.dtype.kind in "Ob" else list(map(str, cells))
    for at in np.flatnonzero(series.isna()).tolist():
        texts[at] = ""
    return texts


def _texts(cells: Iterable[object]) -> list[str]:
    return [cell if type(cell) is str else _text(cell) for cell in cells]


def _text(cell: object) -> str:
    """A boolean is spelled as in JSON. A sequence is the samples of an uncertain reading."""
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, np.ndarray | tuple | list):
        return str(np.asarray(cell).tolist())
    return "" if cell is None else str(cell)


def _time_texts(times: NDArray[Any], zoned: bool) -> list[str]:
    distinct, which = np.unique(times, return_inverse=True)
    if times.dtype.kind == "m":
        texts = (distinct / np.timedelta64(1, "s")).astype(str)
    elif times.dtype == "M8[D]":
        texts = distinct.astype(str)
    else:
        texts = np.datetime_as_string(distinct, "us", "UTC" if zoned else "naive")
    return list(np.where(np.isnat(distinct), "", texts).astype(object)[which].tolist())
