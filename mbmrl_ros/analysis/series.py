"""Time series: resampling, smoothing and downsampling."""

import math
from typing import NamedTuple

import numpy as np

type TextChanges = list[tuple[int, str]]
"""A piecewise-constant string, as the stamp (ns) and the new value of each change."""


class Series(NamedTuple):
    """A time series.

    Attributes:
        stamps: (samples,) stamps in ns, in ascending order.
        values: (samples, ...) values.
    """

    stamps: np.ndarray
    values: np.ndarray

    @staticmethod
    def from_unsorted(stamps: np.ndarray, values: np.ndarray) -> "Series":
        """Sorts (samples,) `stamps` in ns and (samples, ...) `values` by stamp."""
        order = stamps.argsort(kind="stable")
        return Series(stamps[order], values[order])

    def sample_hold(self, stamps: np.ndarray, max_age: float = math.inf) -> np.ndarray:
        """Resamples the series with a zero-order hold.

        Args:
            stamps: (queries,) stamps in ns.
            max_age: Time (ns) for which a sample is held.

        Returns:
            (queries, ...) last sample at or before each stamp; NaN if none is recent enough.
        """
        padded_rows = np.searchsorted(self.stamps, stamps, side="right")
        is_recent = stamps - np.append(0, self.stamps)[padded_rows] <= max_age
        padded_values = np.concatenate([np.full((1, *self.values.shape[1:]), np.nan), self.values])
        return padded_values[padded_rows * is_recent]


def compute_moving_mean(values: np.ndarray, window: int) -> np.ndarray:
    """Returns the trailing mean of (samples,) `values` over `window` samples.

    Non-finite values are ignored. The mean is NaN where the window has no finite value.
    """
    is_finite = np.isfinite(values)
    sums = np.cumsum(np.where(is_finite, values, 0))
    counts = np.cumsum(is_finite)
    for cumulative in (sums, counts):
        cumulative[window:] -= cumulative[: len(cumulative[window:])].copy()
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)


def sample_texts(changes: TextChanges, stamps: np.ndarray) -> np.ndarray:
    """Returns the string at each of (queries,) `stamps` in ns; empty before the first change."""
    texts = np.array(["", *(text for _, text in changes)], object)
    return texts[np.searchsorted([stamp for stamp, _ in changes], stamps, side="right")]


def select_extremes(values: np.ndarray, max_count: int) -> np.ndarray:
    """Downsamples (samples,) `values` to at most about `max_count` samples, preserving peaks.

    Returns:
        The sorted indices of both endpoints, and of the minimum and maximum of each equal bin.
    """
    bin_size = math.ceil(2 * len(values) / max_count)
    if bin_size <= 2:
        return np.arange(len(values))
    bins = np.pad(values, (0, -len(values) % bin_size), "edge").reshape(-1, bin_size)
    bin_starts = bin_size * np.arange(len(bins))
    extremes = [bin_starts + bins.argmin(1), bin_starts + bins.argmax(1)]
    return np.union1d(extremes, [0, len(values) - 1])
