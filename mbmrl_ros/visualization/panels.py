"""The report's time-series panels, and their Plotly traces for one run."""

import html
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mbmrl_ros.analysis.run_analysis import Analysis
from mbmrl_ros.analysis.series import compute_moving_mean, select_extremes
from mbmrl_ros.analysis.statistics import VELOCITY_WINDOW
from mbmrl_ros.config import topics
from mbmrl_ros.visualization.colours import make_joint_colours

HEALTHY_POINT_DIVISOR = 4
"""Factor by which the point count is reduced for a joint that was never faulty or diagnosed."""


class Panel(NamedTuple):
    """The definition of one subplot.

    Attributes:
        title: The subplot's title.
        key: Its key in `Analysis.columns`, or a prefix that ends in `/` for one column per joint.
        description: The unit and the meaning of the values.
        window: Seconds over which the values are averaged; 0 for raw values.
        reference_key: The key of a column to draw as a dotted line.
        reference_label: The label of that line.
    """

    title: str
    key: str
    description: str = ""
    window: float = 0
    reference_key: str = ""
    reference_label: str = ""

    @property
    def is_per_joint(self) -> bool:
        """Whether the panel has one trace per joint."""
        return self.key.endswith("/")


def _make_velocity_panel(title: str, key: str, unit: str, cmd_vel_key: str) -> Panel:
    description = f"{unit}, mean over {VELOCITY_WINDOW} s"
    return Panel(title, key, description, VELOCITY_WINDOW, cmd_vel_key, "cmd_vel")


PANELS = (
    _make_velocity_panel("Speed", "speed", "m/s", topics.CMD_VEL_KEYS[0]),
    _make_velocity_panel(
        "Lateral velocity", topics.VELOCITY_KEYS[1], "m/s", topics.CMD_VEL_KEYS[1]
    ),
    _make_velocity_panel("Yaw rate", topics.VELOCITY_KEYS[2], "rad/s", topics.CMD_VEL_KEYS[2]),
    Panel("Reward", "reward", "per step, mean over 0.2 s", 0.2),
    Panel("Prediction error", "error_adapted", "mean over 0.2 s", 0.2, "error_meta", "unadapted"),
    Panel("Motor effectiveness", "effectiveness/", "as estimated: 1 is healthy, 0 is dead"),
    Panel("Lock", "lock/", "as estimated: 0 is free, 1 is locked"),
    Panel("Encoder offset", "offset/", "rad, as estimated"),
    Panel("Commanded torque", "torque/", "N·m, RMS over 0.3 s; a faulty motor delivers less", 0.3),
    Panel("k", "k", "fraction of the last adapted weights in the blend"),
    Panel("Latency", "latency_ms", "ms from a state to its command"),
    Panel("Missed deadlines", "missed", "cumulative"),
    Panel("Samples", "samples", "plans sampled per step; fewer under load"),
)


def select_columns(analysis: Analysis, panel: Panel) -> dict[str, np.ndarray]:
    """Returns the (states,) columns of `panel` that have a finite value in the run, by key."""
    columns = dict(analysis.columns)
    if analysis.missed_counts is not None:
        columns["missed"] = analysis.missed_counts
    suffixes = analysis.run.robot.joints if panel.is_per_joint else [""]
    keys = [*(panel.key + suffix for suffix in suffixes), panel.reference_key]
    return {key: columns[key] for key in keys if np.isfinite(columns.get(key, np.nan)).any()}


def make_traces(
    analysis: Analysis, panel: Panel, colour: str, joint_dash: str, point_count: int
) -> Iterator[dict[str, Any]]:
    """Yields a run's Plotly traces for `panel`.

    Each joint has its own colour. If any joint is suspect, the others are dimmed.

    Args:
        analysis: The run.
        panel: The subplot.
        colour: The run's CSS colour.
        joint_dash: The line style that identifies the run where colours identify joints.
        point_count: The approximate maximum number of points per trace.
    """
    joint_colours = make_joint_colours(analysis.run.robot.joints)
    for key, values in select_columns(analysis, panel).items():
        joint = key.removeprefix(panel.key) if panel.is_per_joint else ""
        is_healthy = bool(joint) and joint not in analysis.suspect_joints
        is_dimmed = is_healthy and bool(analysis.suspect_joints)
        is_reference = key == panel.reference_key
        if panel.window and key not in topics.CMD_VEL_KEYS:
            values = _smooth_values(analysis, values, panel)
        max_count = point_count // HEALTHY_POINT_DIVISOR if is_healthy else point_count
        times, values = _downsample_values(analysis, values, max_count)
        label = panel.reference_label if is_reference else escape_markup(joint)
        yield {
            "x": times,
            "y": values,
            "mode": "lines",
            "line": {
                "color": joint_colours[joint] if joint else colour,
                "width": 1.2 if is_healthy else 2.6 if joint else 1.7,
                "dash": joint_dash if joint else "dot" if is_reference else None,
            },
            "opacity": 0.6 if is_dimmed else 1,
            "meta": [escape_markup(analysis.run.name), label],
            "hovertemplate": "%{meta[0]}<br>%{y:.3~f} at %{x:.2f} s %{meta[1]}<extra></extra>",
        }


def escape_markup(text: str) -> str:
    """Escapes the HTML tags in `text`, which Plotly would otherwise interpret."""
    return html.escape(text, quote=False)


def _smooth_values(analysis: Analysis, values: np.ndarray, panel: Panel) -> np.ndarray:
    """Returns the moving mean within each episode; for torques, the moving RMS."""
    window = analysis.run.robot.count_steps(panel.window)
    is_rms = panel.key == "torque/"
    values = values**2 if is_rms else values
    means = np.concatenate(
        [compute_moving_mean(values[rows], window) for rows in analysis.run.episode_slices]
    )
    return abs(means) ** 0.5 if is_rms else means


def _downsample_values(
    analysis: Analysis, values: np.ndarray, max_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns float32 times (s) and values, with a NaN at each reset and gap to break the line."""
    run = analysis.run
    rows = np.flatnonzero(np.isfinite(values))
    rows = rows[select_extremes(values[rows], max_count)]
    gap_ends = np.searchsorted(run.states.stamps, run.gaps["states"].ends)
    segment_starts = np.union1d([episode.start for episode in run.episode_slices], gap_ends)
    segment_indices = np.searchsorted(segment_starts, rows, side="right")
    break_indices = np.flatnonzero(np.diff(segment_indices)) + 1
    times = np.insert(analysis.columns["time"][rows], break_indices, np.nan)
    values = np.insert(values[rows], break_indices, np.nan)
    return times.astype(np.float32), values.astype(np.float32)
