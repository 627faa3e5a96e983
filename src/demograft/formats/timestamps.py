"""A file's timestamps as seconds, from numbers, dates or text."""

from contextlib import suppress

import numpy as np
import pandas as pd

from demograft.formats.source import Source

# Clocks that count from 1970 show their unit by their size: these are the years 2001 to 2128.
CLOCK_SECONDS, TICKS_A_SECOND = (1e9, 5e9), (1e3, 1e6, 1e9)


def read_timestamps(source: Source) -> None:
    """Make the source's timestamps float64 seconds, or ignore them if they are no times."""
    if (column := source.columns.pop("timestamp", None)) is None:
        return
    if column.shape and np.prod(column.shape[1:]) == 1:
        seconds = _seconds(np.ravel(column[:]))
        if np.isfinite(seconds).any():
            source.columns["timestamp"] = seconds
            return
    source.ignored.append(source.names.pop("timestamp", "timestamp"))


def _seconds(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "OSU":
        values = _parsed(values)
    if values.dtype.kind == "M":
        values = values - np.datetime64(0, "s")
    if values.dtype.kind == "m":
        return np.asarray(values / np.timedelta64(1, "s"))
    if values.dtype.kind not in "iuf":
        return np.zeros(0)
    seconds, known = values.astype(np.float64), values[np.isfinite(values)]
    for ticks in TICKS_A_SECOND if len(known) else ():
        if CLOCK_SECONDS[0] <= known.min() / ticks and known.max() / ticks < CLOCK_SECONDS[1]:
            return seconds / ticks
    return seconds


def _parsed(values: np.ndarray) -> np.ndarray:
    """Numbers with either decimal mark, ISO dates, or times such as 00:01:02.5."""
    text = pd.Series(values).astype("string").str.replace(",", ".")
    with suppress(ValueError, TypeError):
        return text.astype("Float64").to_numpy(np.float64, na_value=np.nan)
    with suppress(ValueError):
        return pd.to_datetime(text, format="ISO8601", utc=True).dt.tz_localize(None).to_numpy()
    with suppress(ValueError):
        return pd.to_timedelta(text).to_numpy()
    return np.zeros(0)
