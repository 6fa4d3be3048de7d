"""The report's foot-contact plot: a lane for each foot of each run."""

from typing import Any

import numpy as np

from mbmrl_ros.analysis.foot_contacts import estimate_foot_contacts
from mbmrl_ros.analysis.run_analysis import Analysis
from mbmrl_ros.visualization.panels import escape_markup

MAX_EVALUATED_STATES = 50_000
"""The states of a longer run are sampled, since each needs forward kinematics."""
MAX_SAMPLED_BINS = 2000
"""The time bins of such a run, few enough for each to have many samples."""


def make_contact_trace(
    analysis: Analysis, first_lane: int, colour: str, max_bin_count: int
) -> dict[str, Any]:
    """Returns a Plotly heat map of the fraction of each time bin for which a foot is in contact.

    Args:
        analysis: The run.
        first_lane: The y coordinate of its first foot.
        colour: The run's CSS colour.
        max_bin_count: The maximum number of time bins. A bin is a whole number of steps.
    """
    times = analysis.columns["time"]
    dt = analysis.run.robot.dt
    # A random sample, because a regular one could alias with the gait.
    rows = np.random.default_rng(0).permutation(len(times))[:MAX_EVALUATED_STATES]
    contacts = estimate_foot_contacts(analysis.run.kinematics, analysis.states[rows])
    if len(rows) < len(times):
        max_bin_count = min(max_bin_count, MAX_SAMPLED_BINS)
    steps = np.rint(times[rows] / dt).astype(int).clip(0)
    bin_size = int(steps.max()) // max_bin_count + 1
    bins = steps // bin_size
    counts = np.bincount(bins)
    sums = np.array([np.bincount(bins, foot_contacts) for foot_contacts in contacts.T])
    return {
        "type": "heatmap",
        "z": (sums / np.where(counts, counts, np.nan)).astype(np.float32),
        "x0": (bin_size - 1) * dt / 2,
        "dx": bin_size * dt,
        "y0": first_lane,
        "dy": 1,
        "ygap": 3,
        "zmin": 0,
        "zmax": 1,
        "colorscale": [(0, "white"), (1, colour)],
        "showscale": False,
        "hoverongaps": False,
        "meta": [escape_markup(analysis.run.name)],
        "hovertemplate": "%{meta[0]}<br>%{y}: %{z:.0%} contact at %{x:.2f} s<extra></extra>",
    }
