"""The axes of a sweep, their defaults, and the cells that they span."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from mbmrl_ros.adaptation import BlendAdapter, load_adapter_class
from mbmrl_ros.config import Settings
from mbmrl_ros.config.loading import merge_settings
from mbmrl_ros.evaluation.store import Cell
from mbmrl_ros.robot.faults import (
    DEFAULT_FAULT_KIND,
    FAULT_KINDS,
    Schedule,
    make_evaluation_schedule,
)
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.robot.scenario import read_scenario
from mbmrl_ros.utils.errors import SettingError, make_unknown_name_error

AXES = Cell._fields
ALL_JOINTS = "all"
MAX_CELLS = 10_000
MAX_EPISODES = 1_000_000
PAPER_K_VALUES = ["0", "0.0625", "0.125", "0.25", "0.5", "1"]
PAPER_EPISODES = 50
STUDY_EPISODES = 3
STUDY_WARMUP_DURATION = 2.0
STUDY_FAULT_DURATION = 5.0
"""Seconds for which a fault study runs after the fault."""


class Grid:
    """The cells that a sweep's settings request.

    The defaults are those of the paper's Table 1. A *fault study*, which has `fault` or several
    joints, has many more cells. So it has the config's k, and fewer and shorter episodes.

    Args:
        overrides: Settings and `fault`. Each of `AXES` may be a comma-separated list.
        defaults: Values by setting name that replace the sweep's own defaults.

    Attributes:
        robot: The robot's description.
        given_axes: The values of each axis that `overrides` or a file's list give, as text.
        is_fault_study: Whether the sweep is a fault study.
        settings: The settings that are common to all cells.
        axes: The values of every axis, as text.
        cells: The settings and the fault schedule of each cell.
        seeds: The seeds that every cell runs.
    """

    def __init__(self, overrides: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        values = merge_settings(overrides, defaults, axes=AXES)
        self.given_axes = _extract_axes(values, overrides)
        joints = self.given_axes.get("joint", [])
        self.is_fault_study = "fault" in self.given_axes or ALL_JOINTS in joints or len(joints) > 1
        self.robot = load_robot(self._make_settings(values).robot)
        if self.is_fault_study:
            defaults = self._get_study_defaults(overrides, values) | dict(defaults)
            values = merge_settings(overrides, defaults, override_bundled=True, axes=AXES)
        settings = self._make_settings({"episodes": PAPER_EPISODES} | values)
        self.settings = settings
        self.seeds = range(settings.seed, settings.seed + settings.episodes)
        self.axes = {
            "scenario": [settings.scenario],
            "joint": [settings.joint],
            "fault": [DEFAULT_FAULT_KIND],
            "adapter": [settings.adapter],
            "k": [str(settings.k)] if self.is_fault_study else PAPER_K_VALUES,
        } | self.given_axes
        self.cells = self._make_cells()

    def _make_settings(self, values: Mapping[str, Any]) -> Settings:
        return Settings(**{name: values[name] for name in values.keys() - self.given_axes.keys()})

    def _get_study_defaults(
        self, overrides: Mapping[str, Any], values: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Returns the defaults of a fault study. With a scenario, the config's `steps` stay."""
        if any(self.given_axes.get("scenario", [values.get("scenario")])):
            return {"episodes": STUDY_EPISODES}
        defaults = {"fault_step": self.robot.count_steps(STUDY_WARMUP_DURATION)}
        values = merge_settings(overrides, defaults, override_bundled=True, axes=AXES)
        fault_step = self._make_settings(values).fault_step
        step_count = fault_step + self.robot.count_steps(STUDY_FAULT_DURATION)
        return defaults | {"episodes": STUDY_EPISODES, "steps": step_count}

    def _make_cells(self) -> dict[Cell, tuple[Settings, Schedule]]:
        axes = self.axes
        if axes["joint"] == [ALL_JOINTS]:
            axes = axes | {"joint": list(self.robot.joints)}
        elif len(axes["joint"]) > 1:  # A name overrides a scenario's default joint.
            axes = axes | {"joint": list(map(self.robot.resolve_joint_name, axes["joint"]))}
        cell_count = math.prod(map(len, axes.values()))
        for name, count, limit in (
            ("combinations", cell_count, MAX_CELLS),
            ("episodes", cell_count * len(self.seeds), MAX_EPISODES),
        ):
            if count > limit:
                raise SettingError(f"{count} {name} are more than the limit of {limit}")

        cells = {}
        for scenario, joint, fault in product(axes["scenario"], axes["joint"], axes["fault"]):
            if fault not in FAULT_KINDS:
                raise make_unknown_name_error("fault", fault, FAULT_KINDS)
            fault_settings = replace(self.settings, scenario=scenario, joint=joint)
            schedule = make_evaluation_schedule(fault_settings, self.robot, fault)
            cell_joint, cell_fault = self._select_joint_and_fault(fault_settings, fault)
            for adapter, k in product(axes["adapter"], axes["k"]):
                settings = replace(fault_settings, adapter=adapter, k=k)
                has_k = issubclass(load_adapter_class(settings.adapter), BlendAdapter)
                cell_k = settings.k if has_k else None
                cell = Cell(scenario, cell_joint, cell_fault, settings.adapter, cell_k)
                cells[cell] = (settings, schedule)
        if "fault" in self.given_axes and not any(cell.fault for cell in cells):
            raise SettingError("fault has no effect with a scenario, or with fault_step:=-1")
        if self.is_fault_study and not any(cell.joint for cell in cells):
            raise SettingError(
                "joint has no effect with fault_step:=-1, or with a scenario that has no $joint"
            )
        return cells

    def _select_joint_and_fault(
        self, settings: Settings, fault: str
    ) -> tuple[str | None, str | None]:
        """Returns the joint's name and `fault`, each None if the schedule does not depend on it."""
        if settings.scenario:
            return read_scenario(settings, self.robot).joint, None
        if settings.fault_step < 0:
            return None, None
        return self.robot.resolve_joint_name(settings.joint), fault


def _extract_axes(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, list[str]]:
    """Returns the given axes' distinct values. A config's single value is a default instead."""
    axes = {}
    for axis in (axis for axis in AXES if axis in values):
        value = values[axis]
        if axis in overrides or axis == "fault" or value == ALL_JOINTS or isinstance(value, list):
            items = value if isinstance(value, list) else str(value).split(",")
            axes[axis] = list(dict.fromkeys(item.strip() for item in items))
    return axes
