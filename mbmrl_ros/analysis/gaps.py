"""The time intervals in which a topic's messages are missing from a bag."""

from typing import NamedTuple

import numpy as np

from mbmrl_ros.analysis.clock import MAX_DROPOUT_NS


class Gaps(NamedTuple):
    """Open time intervals, which may overlap.

    Attributes:
        starts: (gaps,) start stamps in ns.
        ends: (gaps,) end stamps in ns.
    """

    starts: np.ndarray
    ends: np.ndarray

    @staticmethod
    def from_stamps(
        stamps: np.ndarray, bounds: np.ndarray, tolerance: int = MAX_DROPOUT_NS
    ) -> "Gaps":
        """Finds the intervals without a message.

        Args:
            stamps: (messages,) sorted stamps in ns.
            bounds: (episodes, 2) first and last stamp between which messages are expected.
            tolerance: The longest interval (ns) that is not a gap.
        """
        episode_gaps = []
        for first, last in bounds:
            inner_stamps = stamps[slice(*np.searchsorted(stamps, [first, last]))]
            edges = np.concatenate([[first], inner_stamps, [last]])
            indices = np.flatnonzero(np.diff(edges) > tolerance)
            episode_gaps.append(Gaps(edges[indices], edges[indices + 1]))
        return merge_gaps(*episode_gaps)

    def has_overlap(self, first: float = -np.inf, last: float = np.inf) -> bool:
        """Whether a gap overlaps the interval from `first` to `last` (ns)."""
        return bool(((self.starts < last) & (self.ends > first)).any())

    def get_mask(self, stamps: np.ndarray) -> np.ndarray:
        """Returns whether each of `stamps` (ns) lies within a gap."""
        started_counts = np.searchsorted(np.sort(self.starts), stamps)
        ended_counts = np.searchsorted(np.sort(self.ends), stamps, side="right")
        return started_counts > ended_counts


def merge_gaps(*gaps: Gaps) -> Gaps:
    """Returns the union of `gaps`."""
    empty = Gaps(np.empty(0, int), np.empty(0, int))
    return Gaps(*map(np.concatenate, zip(empty, *gaps, strict=True)))
