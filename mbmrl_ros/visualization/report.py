"""The self-contained HTML report on one or more runs."""

from collections import defaultdict
from itertools import cycle
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from mbmrl_ros.analysis.comparison import TEXT_HEADINGS, make_tables
from mbmrl_ros.analysis.run_analysis import Analysis
from mbmrl_ros.utils.files import DATA_DIRECTORY
from mbmrl_ros.visualization.figure import make_overlay_figure

RUN_COLOURS = (
    *("#1f6fc5", "#e8790c", "#17965a", "#9455c9", "#12a3b4"),
    *("#d4499b", "#8a5a3c", "#9aa213", "#263a73", "#6f7a85"),
)
"""The colour cycle of the runs. It omits red, which is reserved for faults."""
PLOTLY_CONFIG = {
    "displaylogo": False,
    "modeBarButtons": [["zoom2d", "pan2d", "resetScale2d"]],
    "doubleClick": "reset",
}


def render_report(analyses: list[Analysis], comparison: dict[str, Any]) -> str:
    """Returns the HTML page for `analyses`. `comparison` is their result of `compare_runs`."""
    colours = dict(zip((analysis.run.name for analysis in analyses), cycle(RUN_COLOURS)))
    analyses_by_robot: dict[str, list[Analysis]] = defaultdict(list)
    for analysis in analyses:
        analyses_by_robot[analysis.run.robot.name].append(analysis)
    plots = {}
    for robot_name, robot_analyses in analyses_by_robot.items():
        figure = make_overlay_figure(robot_analyses, colours)
        plots[robot_name] = figure.to_html(PLOTLY_CONFIG, include_plotlyjs=False, full_html=False)
    runs = comparison["runs"]
    settings = {
        name: [str(run["settings"].get(name, "")) for run in runs]
        for name in sorted({name for run in runs for name in run["settings"]})
    }
    template = jinja2.Template((DATA_DIRECTORY / "report.html").read_text("utf-8"), autoescape=True)
    return template.render(
        runs=runs,
        colours=colours,
        tables=make_tables(comparison),
        text_headings=TEXT_HEADINGS,
        plots=plots,
        settings=settings,
        plotly_js=get_plotlyjs(),
    )
