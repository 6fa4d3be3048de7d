"""The report's timeline: one lane per run, with its faults, alarms, falls and missed deadlines."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from mbmrl_ros.analysis.run_analysis import Analysis
from mbmrl_ros.visualization.colours import FAULT_COLOUR, TEXT_COLOUR
from mbmrl_ros.visualization.panels import escape_markup

MAX_DEADLINE_MARKERS = 1000
"""Markers for missed deadlines per lane."""
BAR_STYLES = {"fault": ("#f5b5b0", 18), "diagnosis names a joint": (TEXT_COLOUR, 3)}
"""Colour and line width (px) of each event type that has a duration."""
MARKER_STYLES = {
    "missed deadline": {"symbol": "line-ns-open", "color": "#7a5af8", "size": 6},
    "false alarm": {"symbol": "triangle-up", "color": "#f5a300", "size": 13},
    "fall": {"symbol": "x", "color": FAULT_COLOUR, "size": 13},
}
"""Plotly marker of each instantaneous event type."""
LINE_BREAK = (None, None, "")

type Point = tuple[float | None, float | None, str]
"""Time (s), lane coordinate and hover text."""


def make_lane_traces(analyses: list[Analysis]) -> Iterator[dict[str, Any]]:
    """Yields one Plotly trace per event type. A run's y coordinate is its index in `analyses`."""
    points: dict[str, list[Point]] = {event_type: [] for event_type in BAR_STYLES | MARKER_STYLES}
    for lane, analysis in enumerate(analyses):
        times = analysis.columns["time"]
        true_faults = analysis.faults if analysis.run.episodes else np.full(len(times), "")
        for event_type, texts in zip(BAR_STYLES, (true_faults, analysis.alarms), strict=True):
            for start, end, text in _find_intervals(analysis, texts):
                points[event_type] += [(start, lane, text), (end, lane, text), LINE_BREAK]
        points["fall"] += [(time, lane, "") for time in analysis.fall_times]
        for alarm in analysis.false_alarms or ():
            points["false alarm"].append((alarm.time, lane, alarm.joint))
        if analysis.missed_counts is not None:
            rows = np.flatnonzero(np.diff(analysis.missed_counts, prepend=0))
            bin_indices = rows * MAX_DEADLINE_MARKERS // len(times)
            _, first_in_bin = np.unique(bin_indices, return_index=True)
            missed_times = times[rows[first_in_bin]].tolist()
            points["missed deadline"] += [(time, lane + 0.4, "") for time in missed_times]

    for event_type, event_points in points.items():
        if event_points:
            x, y, labels = zip(*event_points, strict=True)
            yield {
                "name": event_type,
                "x": x,
                "y": y,
                "text": list(map(escape_markup, labels)),
                "hovertemplate": f"{event_type} at %{{x:.2f}} s<br>%{{text}}<extra></extra>",
                **_get_trace_style(event_type),
            }


def _get_trace_style(event_type: str) -> dict[str, Any]:
    if event_type in MARKER_STYLES:
        return {"mode": "markers", "marker": MARKER_STYLES[event_type], "cliponaxis": False}
    colour, width = BAR_STYLES[event_type]
    # The end markers keep a very short interval visible.
    marker = {"symbol": "line-ns-open", "color": colour, "size": width * 0.7}
    return {"mode": "lines+markers", "line": {"color": colour, "width": width}, "marker": marker}


def _find_intervals(analysis: Analysis, texts: np.ndarray) -> Iterator[tuple[float, float, str]]:
    """Yields the start (s), end (s) and value of each constant, non-empty stretch of `texts`."""
    times = analysis.columns["time"]
    change_rows = np.flatnonzero(texts[1:] != texts[:-1]) + 1
    episode_starts = [rows.start for rows in analysis.run.episode_slices]
    boundaries = np.union1d(change_rows, [*episode_starts, len(texts)])
    for start, stop in pairwise(boundaries.tolist()):
        if texts[start]:
            yield float(times[start]), float(times[stop - 1]), texts[start]
