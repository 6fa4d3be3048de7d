"""Groups runs by their settings, and builds the tables for the terminal and the HTML report."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from mbmrl_ros.analysis.run_analysis import Analysis, summarise_runs
from mbmrl_ros.analysis.statistics import (
    ERROR_LABELS,
    FAILURE_COUNT_KEYS,
    REWARD_PARTS,
    UNKNOWN,
    format_mean,
    format_number,
)
from mbmrl_ros.config import Settings

METHOD_KEYS = ("adapter", "k")
"""The settings that label runs whose conditions are all equal."""
IGNORED_KEYS = ("seed", "episodes", "planner_seed", "wait_for", "link", "joint_names", "config")
"""The settings in which runs of one group may differ."""
TEXT_HEADINGS = ("bag", "bags", "settings", "faults", "diagnosis", "joint")
"""The headings of the non-numeric columns."""

type Summary = dict[str, Any]
"""The statistics of a run or a group, as in `mbmrl analyze --json`."""
type Row = tuple[Summary, dict[str, str]]
"""A table row: the summary that it describes, and its cells by heading."""


def compare_runs(analyses: list[Analysis]) -> dict[str, list[Summary]]:
    """Summarises each run under `runs`, and runs with equal settings and faults under `groups`."""
    groups: dict[str, list[Analysis]] = defaultdict(list)
    group_keys = _find_differing_keys(analyses) or METHOD_KEYS
    for analysis in analyses:
        groups[_format_conditions(_get_conditions(analysis), group_keys)].append(analysis)
    comparison: dict[str, list[Summary]] = {"groups": [], "runs": []}
    for group_name, members in groups.items():
        labels = {"group": group_name, "label": format_label(members[0], analyses)}
        bag_names = [analysis.run.name for analysis in members]
        comparison["groups"].append(labels | {"bags": bag_names} | summarise_runs(members))
        comparison["runs"] += [analysis.make_summary() | labels for analysis in members]
    return comparison


def format_label(analysis: Analysis, analyses: list[Analysis]) -> str:
    """Formats a run's config, and its non-default settings that vary within that config.

    Args:
        analysis: The run to label.
        analyses: All runs that are compared, including `analysis`.
    """
    config = analysis.run.settings.get("config")
    conditions = _get_conditions(analysis)
    same_config = [other for other in analyses if other.run.settings.get("config") == config]
    differing_keys = _find_differing_keys(same_config) or METHOD_KEYS
    defaults = {
        key: spec.default for key, spec in Settings.get_specs().items() if key not in METHOD_KEYS
    }
    keys = [key for key in differing_keys if conditions.get(key) != defaults.get(key)]
    return _format_conditions(conditions | {"config": config}, ["config", *keys])


def make_tables(comparison: dict[str, list[Summary]]) -> dict[str, list[list[Any]]]:
    """Returns the non-empty tables for the result of `compare_runs`, by title.

    A table's first row is its header. The first cell of every other row is a list of bag names.
    """
    groups = comparison["groups"]
    runs = comparison["runs"]
    rows_by_title = {
        "Reward (mean ± standard error)": [_make_reward_row(group) for group in groups],
        "Following cmd_vel": [_make_tracking_row(group) for group in groups if group["errors"]],
        "Faults": [row for run in runs for row in _make_fault_rows(run)],
        "False alarms": [row for run in runs for row in _make_false_alarm_rows(run)],
        "Runs": [_make_run_row(run) for run in runs],
    }
    return {title: _make_table(rows) for title, rows in rows_by_title.items() if rows}


def _make_table(rows: list[Row]) -> list[list[Any]]:
    headings = list(dict.fromkeys(heading for _, cells in rows for heading in cells))
    first_summary, _ = rows[0]
    table: list[list[Any]] = [["bags" if "bags" in first_summary else "bag", "settings", *headings]]
    for summary, cells in rows:
        bag_names = summary.get("bags") or [summary["bag"]]
        values = [cells.get(heading) or "-" for heading in headings]
        table.append([bag_names, summary["label"], *values])
    return table


def _make_reward_row(group: Summary) -> Row:
    return group, {
        "episodes": str(len(group["episodes"])),
        **{heading: format_mean(group[part], 1) for part, heading in REWARD_PARTS.items()},
        "SD of total": format_number(group["total"]["sd"]),
        **{name: _format_count(group[name]) for name in FAILURE_COUNT_KEYS},
    }


def _make_tracking_row(group: Summary) -> Row:
    errors = group["errors"]
    return group, {ERROR_LABELS.get(name, name): format_mean(errors[name], 3) for name in errors}


def _make_fault_rows(run: Summary) -> Iterator[Row]:
    for event in run["events"]:
        cells = {
            "at (s)": format_number(event["time"], 2),
            "faults": event["faults"],
            "noticed after (s)": _format_delay(event, "noticed_after"),
            "recovered after (s)": _format_delay(event, "recovered_after"),
            "diagnosis": event["diagnosis"],
        }
        yield run, cells


def _make_false_alarm_rows(run: Summary) -> Iterator[Row]:
    for alarm in run["false_alarms"] or ():
        yield run, {"at (s)": format_number(alarm["time"], 2), "joint": alarm["joint"]}


def _make_run_row(run: Summary) -> Row:
    alarms = run["false_alarms"]
    return run, {
        "states": str(run["states"]),
        "mean speed (m/s)": format_number(run["mean_speed"], 2),
        "falls": _format_count(run["falls"]),
        "false alarms": UNKNOWN if alarms is None else str(len(alarms)),
        "missed deadlines": _format_count(run["missed_deadlines"]),
        "latency p99 (ms)": format_number(run["latency_ms"].get("p99"), 2),
    }


def _format_delay(event: dict[str, Any], key: str) -> str:
    return UNKNOWN if key in event["unknown"] else format_number(event[key], 2)


def _format_count(count: int | None) -> str:
    return UNKNOWN if count is None else str(count)


def _find_differing_keys(analyses: list[Analysis]) -> list[str]:
    """Returns the keys of the conditions that are not equal in all `analyses`."""
    run_conditions = list(map(_get_conditions, analyses))
    keys = dict.fromkeys(key for conditions in run_conditions for key in conditions)
    return [
        key
        for key in keys
        if len({json.dumps(conditions.get(key)) for conditions in run_conditions}) > 1
    ]


def _format_conditions(conditions: dict[str, Any], keys: Sequence[str]) -> str:
    known_keys = (key for key in keys if conditions.get(key) is not None)
    return " ".join(f"{key}={conditions[key]}" for key in known_keys) or "unknown settings"


def _get_conditions(analysis: Analysis) -> dict[str, Any]:
    """Returns the settings and the simulated faults that determine a run's group."""
    run = analysis.run
    conditions = {key: value for key, value in run.settings.items() if key not in IGNORED_KEYS}
    if run.episodes:
        faults = dict.fromkeys(text for _, text in run.simulator.changes if text)
        conditions["faults"] = ";".join(faults) or "none"
    return conditions
