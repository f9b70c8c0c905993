"""Fitted conversion of numbers and dates to the floats that models receive."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from foldstack.arrays import Array

# Squares and products of numbers up to this magnitude fit in float32.
MAX_MAGNITUDE = 1e15
MAX_INTEGER_MAGNITUDE = 2.0**64
# An exact factor that scales any 64-bit integer below MAX_MAGNITUDE.
INTEGER_SCALE = 2.0**-16
# A column is shifted if float32 would keep less than this fraction of its distinct values.
MIN_KEPT_FRACTION = 0.9
# Fractions that differ by less than this, relatively, differ by float64 rounding error only.
ROUNDING_TOLERANCE = 1e-15
INFINITY_MARGIN = 0.1
SECONDS_PER_DAY = 86_400
MINUTES_PER_HOUR = 60
SIGN_BIT = 2**31


class NumberEncoder:
    """An increasing map to finite floats, under which distinct values stay distinct in float32.

    It is the identity for most columns. A large offset is subtracted, extreme magnitudes are
    compressed, and values that would still collide move to the next free float32 value.

    Attributes:
        offset_: The subtracted value.
    """

    def fit(self, values: Array) -> Self:
        """Fit on floats of shape (row_count,), which may include NaN and infinities."""
        distinct_values = np.unique(values[np.isfinite(values)])
        low, high = (
            (distinct_values[0], distinct_values[-1]) if len(distinct_values) else (0.0, 0.0)
        )
        # An infinity keeps its rank, just outside the finite values.
        margin = (high - low) * INFINITY_MARGIN or max(abs(high) * INFINITY_MARGIN, 1)
        self._bounds = (low - margin, high + margin)
        self.offset_ = 0.0
        self._magnitude = max(abs(low), abs(high))
        self._moved_inputs = self._moved_outputs = np.empty(0)
        collision_count = self._count_collisions(distinct_values)
        if collision_count > (1 - MIN_KEPT_FRACTION) * len(distinct_values):
            self.offset_ = float(distinct_values[len(distinct_values) // 2])
            self._magnitude = max(self.offset_ - low, high - self.offset_)
        if collision_count:
            rounded = self._rescale_values(distinct_values).astype(np.float32)
            separated = _separate_ties(rounded)
            is_moved = separated != rounded
            self._moved_inputs, self._moved_outputs = distinct_values[is_moved], separated[is_moved]
        return self

    def transform(self, values: Array) -> Array:
        """Return float64 values of the same shape; NaN stays NaN."""
        if np.isinf(values).any():
            values = np.nan_to_num(
                values, nan=np.nan, neginf=self._bounds[0], posinf=self._bounds[1]
            )
        encoded = self._rescale_values(values)
        if len(self._moved_inputs):
            indices = np.searchsorted(self._moved_inputs[:-1], values)
            is_moved = self._moved_inputs[indices] == values
            encoded[is_moved] = self._moved_outputs[indices[is_moved]]
        return encoded

    def _rescale_values(self, values: Array) -> Array:
        shifted = values - self.offset_
        if self._magnitude > MAX_INTEGER_MAGNITUDE:
            return np.arcsinh(shifted)
        if self._magnitude > MAX_MAGNITUDE:
            shifted *= INTEGER_SCALE
        return np.clip(shifted, -2 * MAX_MAGNITUDE, 2 * MAX_MAGNITUDE)

    def _count_collisions(self, distinct_values: Array) -> int:
        rounded = self._rescale_values(distinct_values).astype(np.float32)
        is_tied = rounded[1:] == rounded[:-1]
        lower, upper = distinct_values[:-1][is_tied], distinct_values[1:][is_tied]
        is_significant = upper - lower > np.minimum(ROUNDING_TOLERANCE * np.abs(upper), 0.5)
        return int(is_significant.sum())


class DateEncoder(NamedTuple):
    """Splits datetimes into the elapsed days and calendar fields.

    Attributes:
        origin: The datetime at which the part "days" is 0.
    """

    # skrub's DatetimeEncoder scores the same, but importing skrub adds 0.9 s to every command.
    origin: pd.Timestamp

    def transform(self, dates: pd.Series) -> dict[str, Array]:
        """Return floats of shape (row_count,) by part name; NaN where the date is missing."""
        if pd.isna(self.origin):
            return {}
        parts = {
            "days": (dates - self.origin).dt.total_seconds() / SECONDS_PER_DAY,
            "year": dates.dt.year,
            "month": dates.dt.month,
            "day": dates.dt.day,
            "weekday": dates.dt.day_of_week,
            "hour": dates.dt.hour + dates.dt.minute / MINUTES_PER_HOUR,
        }
        return {name: values.to_numpy(float, na_value=np.nan) for name, values in parts.items()}


def _separate_ties(values: Array) -> Array:
    """Make sorted float32 `values` strictly increasing, by the smallest upward steps."""
    # Consecutive float32 magnitudes have consecutive bit patterns.
    magnitudes = np.abs(values).view(np.int32).astype(np.int64)
    ordinals = np.where(values < 0, -magnitudes, magnitudes)
    steps = np.arange(len(values))
    ordinals = np.maximum.accumulate(ordinals - steps) + steps
    bits = np.where(ordinals < 0, SIGN_BIT - ordinals, ordinals)
    return bits.astype(np.uint32).view(np.float32)
