"""The measures that a sweep's tables and plots compare."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from mbmrl_ros.analysis.statistics import ERROR_LABELS

type Summary = dict[str, Any]
"""The axis values and statistics of a cell, or of several pooled cells."""


class Measure(NamedTuple):
    """One statistic of a `Summary`.

    Attributes:
        key: Its key in the summary, or in the summary's `errors`.
        label: Its name and unit.
        digits: The number of decimals to print.
        is_cost: Whether a lower value is better.
    """

    key: str
    label: str
    digits: int
    is_cost: bool

    @property
    def is_fraction(self) -> bool:
        """Whether it is a fraction of the episodes, which has no standard error."""
        return self.key.endswith("_fraction")

    def get_statistics(self, summary: Summary) -> dict[str, Any]:
        """Returns its `mean` and `se`. None means that it does not apply, and NaN unknown."""
        value = summary["errors"].get(self.key) or summary.get(self.key)
        return value if isinstance(value, dict) else {"mean": value, "se": None}


MEASURES = (
    Measure("up_fraction", "fraction up", 2, is_cost=False),
    Measure("speed_error", ERROR_LABELS["speed_error"], 3, is_cost=True),
    Measure("speed", "speed (m/s)", 2, is_cost=False),
    Measure("noticed_fraction", "fraction named", 2, is_cost=False),
    Measure("noticed_after", "named after (s)", 2, is_cost=True),
    Measure("recovered_fraction", "fraction recovered", 2, is_cost=False),
    Measure("recovered_after", "recovered after (s)", 2, is_cost=True),
    Measure("energy", "energy (J)", 0, is_cost=True),
)


def select_measures(summaries: Iterable[Summary]) -> list[Measure]:
    """Returns `MEASURES` with the speed error if the task has one, and else with the speed."""
    has_speed_error = any("speed_error" in summary["errors"] for summary in summaries)
    omitted_key = "speed" if has_speed_error else "speed_error"
    return [measure for measure in MEASURES if measure.key != omitted_key]


def get_mean(measure: Measure, summary: Summary | None) -> float:
    """Returns the value of `measure` to plot, or NaN if there is none."""
    mean = measure.get_statistics(summary)["mean"] if summary else None
    return math.nan if mean is None else float(mean)


def format_condition(summary: Mapping[str, Any]) -> str:
    """Returns the scenario or the kind of fault."""
    return str(summary["scenario"] or summary["fault"] or "no fault")


def format_method(summary: Mapping[str, Any]) -> str:
    """Returns the adapter, with its k if it has one."""
    return str(summary["adapter"]) + ("" if summary["k"] is None else f" k={summary['k']}")


def has_fault_axes(summaries: Iterable[Summary]) -> bool:
    """Whether the joint or the kind of fault varies within a scenario."""
    keys = {(summary["scenario"], summary["joint"], summary["fault"]) for summary in summaries}
    return len(keys) > len({scenario for scenario, _, _ in keys})
