"""Formats the results of a sweep as text tables and as CSV rows."""

from itertools import product

from mbmrl_ros.analysis.measures import (
    Measure,
    Summary,
    format_condition,
    format_method,
    has_fault_axes,
    select_measures,
)
from mbmrl_ros.analysis.statistics import (
    ERROR_LABELS,
    FAILURE_COUNT_KEYS,
    REWARD_PARTS,
    format_mean,
    format_number,
)
from mbmrl_ros.evaluation.response import FRACTION_KEYS, MEAN_KEYS
from mbmrl_ros.utils.text import format_table

STATISTICS = ("mean", "sd", "se")


def format_results(results: list[Summary], pooled_results: list[Summary]) -> str:
    """Formats the tables that suit the axes of `results`.

    Args:
        results: The output of `Sweep.summarise_results`.
        pooled_results: The same with `pool_joints`.
    """
    if not has_fault_axes(results):
        return _format_scenario_tables(results)
    tables = [_format_study_table(results, "-")]
    if len(pooled_results) < len(results):
        tables.append(_format_study_table(pooled_results, "all"))
    return "\n\n".join(tables)


def _format_measure(measure: Measure, summary: Summary) -> str:
    return format_mean(measure.get_statistics(summary), measure.digits) or "-"


def _format_study_table(results: list[Summary], no_joint_label: str) -> str:
    """Formats a row for each cell, and a column for each measure."""
    measures = select_measures(results)
    rows = [["joint", "fault", "adapter", "episodes", *(measure.label for measure in measures)]]
    for cell in results:
        labels = [cell["joint"] or no_joint_label, format_condition(cell), format_method(cell)]
        values = [_format_measure(measure, cell) for measure in measures]
        rows.append([*labels, str(len(cell["episodes"])), *values])
    return format_table(rows)


def _format_scenario_tables(results: list[Summary]) -> str:
    """Formats a table per scenario like the paper's Table 1, with a column per adapter and k."""
    tables = []
    for scenario in dict.fromkeys(cell["scenario"] for cell in results):
        cells = [cell for cell in results if cell["scenario"] == scenario]
        rows = [
            [scenario or "adapter", *(cell["adapter"] for cell in cells)],
            ["k", *("-" if cell["k"] is None else str(cell["k"]) for cell in cells)],
        ]
        for part, letter in zip(REWARD_PARTS, "abc", strict=True):
            labels = (f"({letter}) {part}: mean", "    SD", "    SE")
            for statistic, label in zip(STATISTICS, labels, strict=True):
                rows.append([label, *(format_number(cell[part][statistic]) for cell in cells)])
        for name in cells[0]["errors"]:
            errors = (format_mean(cell["errors"][name], 3) for cell in cells)
            rows.append([ERROR_LABELS.get(name, name), *errors])
        rows += [
            [name, *(format_number(cell[name], 0) for cell in cells)] for name in FAILURE_COUNT_KEYS
        ]
        rows += [
            [measure.label, *(_format_measure(measure, cell) for cell in cells)]
            for measure in select_measures(cells)
            if measure.key not in cells[0]["errors"]
        ]
        tables.append(format_table(rows))
    return "\n\n".join(tables)


def make_csv_rows(results: list[Summary]) -> list[list[object]]:
    """Returns a header row, then one row for each cell in `results`."""
    records = [
        {axis: cell[axis] for axis in ("scenario", "adapter", "k")}
        | {"episodes": len(cell["episodes"]), "flips": cell["flips"]}
        | {
            f"{part}_{statistic}": cell[part][statistic]
            for part, statistic in product(REWARD_PARTS, STATISTICS)
        }
        | {"falls": cell["falls"]}
        | {
            f"{name}_{statistic}": cell["errors"][name][statistic]
            for name, statistic in product(cell["errors"], STATISTICS)
        }
        | {key: cell[key] for key in ("joint", "fault", "up_fraction", *FRACTION_KEYS)}
        | {
            f"{key}_{statistic}": cell[key][statistic]
            for key, statistic in product(MEAN_KEYS, STATISTICS)
        }
        for cell in results
    ]
    header: list[object] = list(records[0])
    return [header, *(list(record.values()) for record in records)]
