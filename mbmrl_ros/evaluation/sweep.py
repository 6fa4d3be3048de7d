"""Parameter sweeps over scenarios × joints × faults × adapters × k, all on the same seeds."""

import hashlib
import inspect
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from math import nan
from pathlib import Path
from typing import Any

from mbmrl_ros.adaptation import load_adapter_class
from mbmrl_ros.analysis.measures import Summary
from mbmrl_ros.analysis.statistics import summarise_episodes
from mbmrl_ros.config import Settings
from mbmrl_ros.config.groups import Control, Simulation
from mbmrl_ros.config.plugins import ADAPTERS, TASKS
from mbmrl_ros.control.startup_log import format_run_header, format_startup_log
from mbmrl_ros.evaluation.grid import AXES, Grid
from mbmrl_ros.evaluation.job import Job
from mbmrl_ros.evaluation.response import RESPONSE_KEYS, summarise_responses
from mbmrl_ros.evaluation.store import CELL_KEYS, SweepStore
from mbmrl_ros.models.storage import load_checkpoint
from mbmrl_ros.robot.description import ROBOT_KEYS
from mbmrl_ros.robot.mjcf import resolve_mjcf_path
from mbmrl_ros.tasks import load_task
from mbmrl_ros.utils.errors import SettingError
from mbmrl_ros.utils.files import list_resources
from mbmrl_ros.utils.records import to_record

UNCHECKED_SETTINGS = (
    *AXES,
    *("episodes", "seed", "config", "checkpoint", "trust_checkpoint", "link", "robot"),
)
"""Settings that may vary within one store, or that name a file whose content is stored instead."""
FIXED_SETTINGS = [
    name for name in Control.get_specs() | Simulation.get_specs() if name not in UNCHECKED_SETTINGS
]
"""Settings that must be equal for all episodes in one store."""
STUDY_HEADER_SETTINGS = ("episodes", "steps", "fault_step")
"""The settings whose defaults differ in a fault study, which prints them."""


class Sweep:
    """A resumable grid of evaluation episodes.

    Args:
        overrides: As for `Grid`.
        directory: Directory of the `SweepStore`.

    Attributes:
        store: The completed episodes.
        requested_episodes: The cell and seed of every episode in the sweep.
        startup_log: The run header and any warnings.
    """

    def __init__(self, overrides: Mapping[str, Any], directory: Path) -> None:
        store = SweepStore(directory)
        self.store = store
        stored_settings = {
            name: value
            for name, value in store.conditions.items()
            if store.is_read_only and name in FIXED_SETTINGS
        }
        grid = Grid(overrides, stored_settings)
        self._grid = grid
        self._robot = grid.robot
        base = grid.settings
        self.requested_episodes = [(cell, seed) for seed in grid.seeds for cell in grid.cells]
        self._checkpoint = load_checkpoint(base.checkpoint, self._robot)
        conditions = self._collect_conditions(base)
        if store.is_read_only:
            self._check_stored_conditions(base, conditions)
            self._select_stored_episodes(base, overrides)
        else:
            header_values: dict[str, Any] = {
                axis: ",".join(grid.axes[axis]) for axis in ("adapter", "k")
            }
            if grid.is_fault_study:
                header_values |= {axis: ",".join(grid.axes[axis]) for axis in grid.given_axes}
                header_values |= {name: getattr(base, name) for name in STUDY_HEADER_SETTINGS}
            self.startup_log = format_startup_log(base, **header_values)
            store.write_header(conditions | self._hash_plugin_sources(base))

    def list_pending_jobs(self) -> list[Job]:
        """Returns a job for each requested episode that is not in the store."""
        jobs = []
        for cell, seed in self.requested_episodes:
            if (cell, seed) not in self.store.episodes:
                settings, schedule = self._grid.cells[cell]
                jobs.append(Job(cell, seed, settings, self._robot, self._checkpoint, schedule))
        return jobs

    def summarise_results(self, pool_joints: bool = False) -> list[Summary]:
        """Returns the axis values and statistics of each cell. No job may be pending.

        Args:
            pool_joints: Whether to merge the cells that differ only in their joint.
        """
        keys_by_cell = defaultdict(list)
        for cell, seed in self.requested_episodes:
            keys_by_cell[cell._replace(joint=None) if pool_joints else cell].append((cell, seed))
        summaries = []
        for cell, keys in keys_by_cell.items():
            summary = summarise_episodes([self.store.episodes[key] for key in keys])
            fall_count = nan if summary["falls"] is None else summary["falls"]
            responses = [self.store.responses.get(key) for key in keys]
            records = [response and to_record(response, RESPONSE_KEYS) for response in responses]
            summaries.append(
                to_record(cell, CELL_KEYS)
                | summary
                | {"up_fraction": 1 - fall_count / len(keys)}
                | summarise_responses(responses)
                | {"responses": records}
            )
        return summaries

    def _collect_conditions(self, base: Settings) -> dict[str, Any]:
        """Returns the settings and file contents that the results depend on."""
        mjcf_digest = hashlib.sha256(resolve_mjcf_path(self._robot.mjcf).read_bytes()).hexdigest()
        schedules = {
            f"scenario {cell.scenario!r}" + (f" on {cell.joint}" if cell.joint else ""): schedule
            for cell, (_, schedule) in self._grid.cells.items()
            if cell.scenario
        }
        return (
            {name: getattr(base, name) for name in FIXED_SETTINGS}
            | {"checkpoint": self._checkpoint.digest}
            | {"robot": to_record(replace(self._robot, mjcf=mjcf_digest), ROBOT_KEYS)}
            | schedules
        )

    def _hash_plugin_sources(self, base: Settings) -> dict[str, str]:
        """Hashes the modules of custom adapters and tasks, since an edit invalidates results."""
        custom_adapters = {cell.adapter for cell in self._grid.cells} - ADAPTERS.keys()
        plugins: dict[str, type] = {
            name: load_adapter_class(name) for name in sorted(custom_adapters)
        }
        if base.task not in TASKS:
            plugins[base.task] = type(load_task(base.task, self._robot))
        digests = {}
        for name, plugin_class in plugins.items():
            if name.startswith("__main__:"):
                raise SettingError(f"a sweep's workers cannot import {name}; move it to a module")
            source = Path(inspect.getfile(plugin_class)).read_bytes()
            digests[f"the source of {name}"] = hashlib.sha256(source).hexdigest()[:12]
        return digests

    def _check_stored_conditions(self, base: Settings, conditions: dict[str, Any]) -> None:
        """Checks `conditions` against another release's store, except those a release changes."""
        if base.checkpoint in list_resources("checkpoint"):
            del conditions["checkpoint"]  # Releases replace the bundled checkpoints.
        if conditions["robot"]["mjcf"] == self.store.conditions.get("robot", {}).get("mjcf"):
            del conditions["robot"]  # Releases add fields to robot descriptions.
        self.store.check_conditions(conditions)

    def _select_stored_episodes(self, base: Settings, overrides: Mapping[str, Any]) -> None:
        """Sets `requested_episodes` and `startup_log` from the store of another release.

        An axis that `overrides` omit takes all its stored values, and so do the seeds.
        """
        store = self.store
        requested_values = {
            axis: {getattr(cell, axis) for cell in self._grid.cells} - {None}
            for axis in self._grid.given_axes
        }
        cells = [
            cell
            for cell in dict.fromkeys(cell for cell, _ in store.episodes)
            if all(
                getattr(cell, axis) in (None, *values) for axis, values in requested_values.items()
            )
        ]
        joint_indices = {joint: index for index, joint in enumerate(self._robot.joints)}
        cells.sort(key=lambda cell: (str(cell.fault), cell.adapter, str(cell.k)))
        cells.sort(key=lambda cell: (cell.scenario, joint_indices.get(cell.joint or "", -1)))
        if overrides.keys() & {"seed", "episodes"}:
            requested_seeds = dict.fromkeys(seed for _, seed in self.requested_episodes)
            self.requested_episodes = list(product(cells, requested_seeds))
        else:
            stored_seeds = sorted({seed for _, seed in store.episodes})
            self.requested_episodes = [
                key for key in product(cells, stored_seeds) if key in store.episodes
            ]

        stored_values = {
            axis: dict.fromkeys(getattr(cell, axis) for cell in cells) for axis in AXES
        }
        missing_episodes = self.requested_episodes - store.episodes.keys()
        has_missing_value = any(
            values - stored_values[axis].keys() for axis, values in requested_values.items()
        )
        if missing_episodes or has_missing_value:
            raise SettingError(
                f"{store.directory} lacks some of these episodes, and holds those of release "
                f"{store.release}, whose controller differs; choose another --out"
            )
        header_values = {
            axis: ",".join(str(value) for value in stored_values[axis] if value is not None)
            for axis in ("adapter", "k")
        }
        header_values["config"] = overrides.get("config", "unknown")
        warning = (
            f"these are the results of release {store.release}; "
            "choose another --out to run the current controller"
        )
        self.startup_log = format_run_header(base, warning, **header_values)
