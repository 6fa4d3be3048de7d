"""The report's figure: the runs of one robot, overlaid in subplots with a common time axis."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
from plotly.graph_objects import Figure
from plotly.subplots import make_subplots

from mbmrl_ros.analysis.run_analysis import Analysis
from mbmrl_ros.visualization.colours import SECONDARY_TEXT_COLOUR, TEXT_COLOUR, make_joint_colours
from mbmrl_ros.visualization.contact_plot import make_contact_trace
from mbmrl_ros.visualization.panels import PANELS, Panel, escape_markup, make_traces, select_columns
from mbmrl_ros.visualization.timeline import make_lane_traces


@dataclass(frozen=True)
class FigureConfig:
    """Sizes and limits of the figure.

    Attributes:
        total_point_count: Points per trace, to be divided among the runs.
        min_point_count: Minimum number of points per trace for one run.
        max_event_lines: Number of fault times above which their vertical lines are omitted.
        max_name_length: Characters of a run's name that are shown.
        max_listed_joints: Number of suspect joints that a title lists by name.
        lane_height: Height (px) of one run's lane in the timeline.
        foot_lane_height: Height (px) of one foot's lane in the contact plot.
        first_panel_height: Height (px) of the first panel.
        panel_height: Height (px) of each other panel.
        spacing: Vertical distance (px) between subplots.
    """

    total_point_count: int = 16_000
    min_point_count: int = 4000
    max_event_lines: int = 20
    max_name_length: int = 28
    max_listed_joints: int = 4
    lane_height: int = 30
    foot_lane_height: int = 18
    first_panel_height: int = 210
    panel_height: int = 115
    spacing: int = 62


CONFIG = FigureConfig()
MARGINS_PX = {"l": 60, "r": 200, "t": 36, "b": 44}
JOINT_DASHES = ("solid", "dash", "dot", "dashdot", "longdash", "longdashdot")
"""The line styles that tell the runs apart in the per-joint panels."""
CONTACT_ROW = 3
"""The contact plot follows the timeline and the first panel."""
GRID_STYLE = {"gridcolor": "#e9edf0", "zeroline": False}
JOINT_LEGEND_STYLE = {"x": 1.005, "yanchor": "top", "itemclick": False, "itemdoubleclick": False}
TIME_AXIS_STYLE = {
    "ticksuffix": " s",
    "tickformat": ",~f",
    "showline": True,
    "linecolor": "#c5cdd4",
}


def make_overlay_figure(analyses: list[Analysis], colours: Mapping[str, str]) -> Figure:
    """Plots the event timeline, the foot contacts and each panel that has data.

    Args:
        analyses: Runs of one robot.
        colours: CSS colour by run name.
    """
    panels = [panel for panel in PANELS if _has_data(panel, analyses)]
    heights = [CONFIG.lane_height * len(analyses), CONFIG.first_panel_height]
    heights += [CONFIG.panel_height] * len(panels[1:])
    titles = ["<b>Events</b>", *(_format_title(panel, analyses) for panel in panels)]
    feet = [foot for analysis in analyses for foot in analysis.run.robot.feet]
    heights.insert(CONTACT_ROW - 1, CONFIG.foot_lane_height * len(feet))
    contact_details = ["filled while on the floor, as estimated from each foot's height"]
    titles.insert(CONTACT_ROW - 1, _join_title("Foot contact", contact_details))
    panel_rows = [row for row in range(2, len(heights) + 1) if row != CONTACT_ROW]
    duration = max(analysis.columns["time"][-1] for analysis in analyses)
    figure = _make_empty_figure(heights, titles, duration)

    names = [_shorten_name(analysis.run.name) for analysis in analyses]
    figure.update_yaxes(_make_lane_axis(names), row=1, side="right", ticklabelstandoff=10)
    foot_labels = [_shorten_name(foot) for foot in feet]
    figure.update_yaxes(_make_lane_axis(foot_labels), row=CONTACT_ROW, automargin=True)
    figure.layout.shapes = _make_event_lines(analyses, top=figure.layout.yaxis.domain[0])

    traces = [trace | {"legend": "legend2"} for trace in make_lane_traces(analyses)]
    rows = [1] * len(traces)
    joint_row = next(
        (row for row, panel in zip(panel_rows, panels, strict=True) if panel.is_per_joint), 0
    )
    if joint_row:
        traces += _make_joint_legend(analyses, names)
        rows += [joint_row] * (len(traces) - len(rows))
        figure.update_layout(
            legend3=JOINT_LEGEND_STYLE | {"y": figure.layout[f"yaxis{joint_row}"].domain[1]}
        )
    point_count = max(CONFIG.min_point_count, CONFIG.total_point_count // len(analyses))
    first_lane = 0
    for name, analysis, dash in zip(names, analyses, cycle(JOINT_DASHES)):
        colour = colours[analysis.run.name]
        legend_entry = {"name": name, "legendgroup": escape_markup(analysis.run.name)}
        traces.append(make_contact_trace(analysis, first_lane, colour, point_count) | legend_entry)
        rows.append(CONTACT_ROW)
        first_lane += len(analysis.run.robot.feet)
        first_index = len(traces)
        for row, panel in zip(panel_rows, panels, strict=True):
            for trace in make_traces(analysis, panel, colour, dash, point_count):
                traces.append(trace | legend_entry | {"showlegend": len(traces) == first_index})
                rows.append(row)
    return figure.add_traces(traces, rows=rows, cols=1)


def _make_lane_axis(labels: list[str]) -> dict[str, Any]:
    """Returns the properties of a y axis with a lane for each of `labels`, from the top."""
    return {
        "tickvals": list(range(len(labels))),
        "ticktext": labels,
        "range": [len(labels) - 0.5, -0.5],
        "fixedrange": True,
    }


def _make_joint_legend(analyses: list[Analysis], names: list[str]) -> list[dict[str, Any]]:
    """Returns empty traces that label each joint's colour and, for several runs, line styles."""
    joint_colours = make_joint_colours(analyses[0].run.robot.joints)
    entries = [
        (_shorten_name(joint), {"color": colour, "width": 3})
        for joint, colour in joint_colours.items()
    ]
    if len(analyses) > 1:
        entries += [
            (name, {"color": SECONDARY_TEXT_COLOUR, "dash": dash, "width": 1.5})
            for name, dash in zip(names, cycle(JOINT_DASHES))
        ]
    empty_trace = {"x": [None], "y": [None], "mode": "lines", "legend": "legend3"}
    return [empty_trace | {"name": name, "line": line} for name, line in entries]


def _make_empty_figure(heights: list[int], titles: list[str], duration: float) -> Figure:
    """Returns a column of subplots with `heights` in px, whose time axes span `duration` s."""
    total_height = sum(heights) + CONFIG.spacing * (len(heights) - 1)
    figure = make_subplots(
        rows=len(heights),
        cols=1,
        shared_xaxes=True,
        row_heights=heights,
        vertical_spacing=CONFIG.spacing / total_height,
        subplot_titles=titles,
        figure=Figure(layout={"template": "none"}),
    )
    # `shared_xaxes` labels only the bottom axis, which is off screen in so tall a figure.
    figure.update_xaxes(GRID_STYLE | TIME_AXIS_STYLE, range=[0, duration], showticklabels=True)
    figure.update_yaxes(GRID_STYLE, nticks=6)
    figure.update_annotations(
        x=0, xanchor="left", yshift=4, font={"size": 14, "color": TEXT_COLOUR}
    )
    panels_top = figure.layout.yaxis2.domain[1]
    return figure.update_layout(
        height=total_height + MARGINS_PX["t"] + MARGINS_PX["b"],
        margin=MARGINS_PX,
        font={"family": "system-ui, sans-serif", "size": 12, "color": SECONDARY_TEXT_COLOUR},
        hovermode="closest",
        showlegend=True,
        legend={"x": 1.005, "y": panels_top, "yanchor": "top", "tracegroupgap": 2},
        legend2={"x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom", "orientation": "h"},
    )


def _has_data(panel: Panel, analyses: list[Analysis]) -> bool:
    """Whether a run has a non-zero value for `panel`; for the first panel, any value."""
    return any(
        panel is PANELS[0] or np.nan_to_num(values).any()
        for analysis in analyses
        for values in select_columns(analysis, panel).values()
    )


def _format_title(panel: Panel, analyses: list[Analysis]) -> str:
    details = [panel.description]
    if any(panel.reference_key in analysis.columns for analysis in analyses):
        details.append(f"dotted: {panel.reference_label}")
    if panel.is_per_joint:
        suspect_joints = sorted(set().union(*(analysis.suspect_joints for analysis in analyses)))
        if 0 < len(suspect_joints) <= CONFIG.max_listed_joints:
            details.append(f"bold: {escape_markup(', '.join(suspect_joints))}")
        elif suspect_joints:
            details.append("bold: faulty or diagnosed")
    return _join_title(panel.title, details)


def _join_title(title: str, details: list[str]) -> str:
    style = f"font-size:12px;color:{SECONDARY_TEXT_COLOUR}"
    return f'<b>{title}</b>   <span style="{style}">{" · ".join(details)}</span>'


def _make_event_lines(analyses: list[Analysis], top: float) -> list[dict[str, Any]]:
    """Returns a vertical line at each fault change, up to `top` in paper coordinates."""
    times = {
        event.time
        for analysis in analyses
        for event in analysis.events
        if "time" not in event.unknown
    }
    if len(times) > CONFIG.max_event_lines:
        return []
    shape = {"type": "line", "yref": "paper", "y0": 0, "y1": top, "layer": "below"}
    style = {"color": "#f0b9b5", "width": 1}
    return [shape | {"line": style, "x0": time, "x1": time} for time in sorted(times)]


def _shorten_name(name: str) -> str:
    max_length = CONFIG.max_name_length
    return escape_markup(name if len(name) <= max_length else f"…{name[1 - max_length :]}")
