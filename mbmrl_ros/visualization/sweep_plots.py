"""Matplotlib plots of a sweep's results, chosen by the axes that vary."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mbmrl_ros.analysis.measures import (
    Measure,
    Summary,
    format_condition,
    format_method,
    get_mean,
    has_fault_axes,
    select_measures,
)
from mbmrl_ros.analysis.statistics import compute_confidence_margin, format_number
from mbmrl_ros.utils.files import write_atomically

MAX_PLOTTED_METHODS = 10
"""The number of adapters and values of k that the heat maps and the bars show."""


@matplotlib.rc_context({"text.parse_math": False})
def plot_sweep(cells: list[Summary], pooled_cells: list[Summary], directory: Path) -> list[str]:
    """Saves the plots that suit the axes of `cells` in `directory`, and returns their names.

    Args:
        cells: A summary for each combination of all axes.
        pooled_cells: The same with all joints pooled.
        directory: The output directory.
    """
    figures = {}
    if has_fault_axes(cells):
        figures["joint_by_fault.png"] = _plot_heat_maps(cells)
    if len({cell["adapter"] for cell in cells}) > 1:
        figures["adapters.png"] = _plot_adapters(pooled_cells)
    if not has_fault_axes(cells) or len({cell["k"] for cell in cells} - {None}) > 1:
        figures["reward_by_k.png"] = _plot_reward_by_k(pooled_cells)
    for name, figure in figures.items():
        with write_atomically(directory / name) as temporary_path:
            figure.savefig(temporary_path, dpi=100)
    return list(figures)


def _list_methods(cells: list[Summary]) -> list[str]:
    return list(dict.fromkeys(map(format_method, cells)))[:MAX_PLOTTED_METHODS]


def _plot_heat_maps(cells: list[Summary]) -> Figure:
    """Plots joint × fault, with a row per measure and a column per adapter and k."""
    methods = _list_methods(cells)
    conditions = list(dict.fromkeys(map(format_condition, cells)))
    joints = list(dict.fromkeys(cell["joint"] for cell in cells))
    measures = select_measures(cells)
    lookup = {(format_method(cell), format_condition(cell), cell["joint"]): cell for cell in cells}
    size = (
        2 + len(methods) * max(2, 0.2 + 0.52 * len(joints)),
        1.4 + len(measures) * (0.4 + 0.27 * len(conditions)),
    )
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(len(measures), len(methods), sharex=True, sharey=True, squeeze=False)
    for measure, row in zip(measures, grid, strict=True):
        tables = np.array(
            [
                [[get_mean(measure, lookup.get((method, name, joint))) for joint in joints]]
                for method in methods
                for name in conditions
            ]
        ).reshape(len(methods), len(conditions), len(joints))
        for axes, method, table in zip(row, methods, tables, strict=True):
            _draw_heat_map(axes, table, measure, tables[np.isfinite(tables)])
            axes.set_title(f"{measure.label}: {method}", loc="left", fontsize=10)
            axes.set_yticks(range(len(conditions)), conditions)
    for axes in grid[-1]:
        labels = [joint or "no joint" for joint in joints]
        axes.set_xticks(range(len(joints)), labels, rotation=45, ha="right", rotation_mode="anchor")
    figure.suptitle("darker: worse   -: never, or not applicable", fontsize=10)
    return figure


def _draw_heat_map(axes: Axes, table: np.ndarray, measure: Measure, values: np.ndarray) -> None:
    """Draws a (conditions, joints) `table` with its numbers, on a scale that spans `values`."""
    low = values.min(initial=0)
    high = 1 if measure.is_fraction else values.max(initial=10**-measure.digits)
    severity = (table - low if measure.is_cost else high - table) / (high - low)
    colours = matplotlib.colormaps["YlOrBr"].with_extremes(bad="#e4e7ea")
    axes.imshow(severity, cmap=colours, vmin=0, vmax=1, aspect="auto")
    axes.tick_params(length=0)
    for (row, column), value in np.ndenumerate(table):
        text = format_number(None if math.isnan(value) else float(value), measure.digits)
        colour = "white" if severity[row, column] > 0.62 else "black"
        axes.text(column, row, text, ha="center", va="center", fontsize=8, color=colour)


def _plot_adapters(cells: list[Summary]) -> Figure:
    """Plots a bar for each adapter and k, grouped by fault, with a subplot per measure."""
    methods = _list_methods(cells)
    conditions = list(dict.fromkeys(map(format_condition, cells)))
    measures = [*select_measures(cells), Measure("total", "total reward", 1, is_cost=False)]
    lookup = {(format_method(cell), format_condition(cell)): cell for cell in cells}
    subplot_width = max(3, 0.2 * len(conditions) * (len(methods) + 1))
    figure = Figure(figsize=(4 * min(subplot_width, 8), 6), layout="constrained")
    bar_width = 0.8 / len(methods)
    for subplot_index, measure in enumerate(measures, 1):
        axes = figure.add_subplot(2, 4, subplot_index)
        for index, method in enumerate(methods):
            row = [lookup.get((method, condition)) for condition in conditions]
            means = [get_mean(measure, cell) for cell in row]
            errors = [(cell and measure.get_statistics(cell)["se"]) or math.nan for cell in row]
            positions = np.arange(len(conditions)) - 0.4 + bar_width * (index + 0.5)
            axes.bar(positions, means, bar_width, yerr=errors, label=method, color=f"C{index}")
        rotation = 90 if len(conditions) > 3 else 0
        axes.set_xticks(range(len(conditions)), conditions, rotation=rotation)
        axes.set(title=measure.label, xlim=(-0.6, len(conditions) - 0.4))
        if measure.is_fraction:
            axes.set_ylim(0, 1.05)
        elif measure.is_cost:
            axes.set_ylim(bottom=0)
    figure.legend(
        *axes.get_legend_handles_labels(),
        loc="outside upper center",
        ncols=5,
        title="mean ± standard error, over all joints and seeds",
        frameon=False,
    )
    return figure


def _plot_reward_by_k(cells: list[Summary]) -> Figure:
    """Plots the total reward against k, with 95% intervals and a subplot per scenario or fault."""
    scenarios: dict[str, dict[str, list[Summary]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        scenarios[format_condition(cell)][cell["adapter"]].append(cell)
    k_values = list(dict.fromkeys(cell["k"] for cell in cells if cell["k"] is not None))
    column_count = min(3, len(scenarios))
    row_count = math.ceil(len(scenarios) / column_count)
    figure = Figure(figsize=(1 + 4.5 * column_count, 3.4 * row_count), layout="constrained")
    for subplot_index, (scenario, adapters) in enumerate(scenarios.items(), 1):
        axes = figure.add_subplot(row_count, column_count, subplot_index)
        for adapter_index, (adapter, adapter_cells) in enumerate(adapters.items()):
            means = [cell["total"]["mean"] for cell in adapter_cells]
            margins = [
                compute_confidence_margin(cell["total"]["se"], len(cell["episodes"])) or 0
                for cell in adapter_cells
            ]
            colour = f"C{adapter_index}"
            style: dict[str, Any] = {"color": colour, "label": adapter}
            if adapter_cells[0]["k"] is None:
                axes.axhline(means[0], linestyle="--", **style)
                axes.axhspan(means[0] - margins[0], means[0] + margins[0], color=colour, alpha=0.1)
            else:
                k_indices = [k_values.index(cell["k"]) for cell in adapter_cells]
                axes.errorbar(k_indices, means, margins, marker="o", capsize=3, **style)
        axes.set_xticks(range(len(k_values)), map(str, k_values))
        axes.set(xlabel="k", ylabel="total reward, 95% interval (Student's t)")
        axes.set_title(scenario)
        axes.legend()
    return figure
