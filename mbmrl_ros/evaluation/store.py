"""Storage of a sweep: its conditions in sweep.json, and its results in episodes.jsonl."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from mbmrl_ros import __version__
from mbmrl_ros.analysis.statistics import EPISODE_KEYS, Episode
from mbmrl_ros.evaluation.response import RESPONSE_KEYS, FaultResponse
from mbmrl_ros.robot.faults import DEFAULT_FAULT_KIND, parse_fault_names
from mbmrl_ros.utils.errors import SettingError
from mbmrl_ros.utils.files import list_resources, write_text
from mbmrl_ros.utils.records import read_fields, to_record

FORMAT_VERSION = 3
FIRST_RELEASE = "0.1.0"
"""The release that wrote format version 1, whose header has no `release` key."""
CELL_KEYS = {
    "scenario": "scenario",
    "adapter": "adapter",
    "k": "k",
    "joint": "joint",
    "fault": "fault",
}
"""Key map of a `Cell` in episodes.jsonl."""


class Cell(NamedTuple):
    """One point of a sweep's grid. An axis that has no effect there, such as `k`, is None."""

    scenario: str
    joint: str | None
    fault: str | None
    adapter: str
    k: float | str | None


class SweepStore:
    """An append-only store of a sweep's episodes.

    Attributes:
        directory: The directory that holds the two files.
        episodes: The stored episodes, by cell and seed.
        responses: Their fault responses, which format versions 1 and 2 do not have.
        conditions: The settings and digests in the header; empty if no episode is stored.
        release: The release that wrote the store.
        is_read_only: Whether another release wrote it, whose controller may give other results.

    Raises:
        SettingError: If the files are corrupt, or have a newer format version.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._header_path = directory / "sweep.json"
        self._episodes_path = directory / "episodes.jsonl"
        self.episodes: dict[tuple[Cell, int], Episode] = {}
        self.responses: dict[tuple[Cell, int], FaultResponse] = {}
        content = self._episodes_path.read_bytes() if self._episodes_path.exists() else b""
        # The last line may be truncated if the process was killed.
        lines = [line for line in content.splitlines(keepends=True) if line.endswith(b"\n")]
        self._valid_byte_count = sum(map(len, lines))
        try:
            self.conditions: dict[str, Any] = (
                json.loads(self._header_path.read_bytes()) if lines else {}
            )
            version = self.conditions.get("format_version", FORMAT_VERSION)
            if version > FORMAT_VERSION:
                raise SettingError(
                    f"{directory} has format version {version}, "
                    f"but this release reads versions up to {FORMAT_VERSION}"
                )
            for record in map(json.loads, lines):
                cell = Cell(**read_fields(self._migrate_cell(record["cell"]), CELL_KEYS))
                episode = Episode(**read_fields(record["episode"], EPISODE_KEYS))
                self.episodes[cell, episode.seed] = episode
                if "response" in record:
                    response = FaultResponse(**read_fields(record["response"], RESPONSE_KEYS))
                    self.responses[cell, episode.seed] = response
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise SettingError(f"the results in {directory} are damaged: {error}") from None
        self.release = self.conditions.get("release", FIRST_RELEASE) if lines else __version__
        self.is_read_only = self.release != __version__

    def check_conditions(self, conditions: dict[str, Any]) -> None:
        """Raises `SettingError` if `conditions` conflict with the stored ones.

        A key that only one side has, such as an additional scenario's schedule, is no conflict.
        Nor is an empty section of the robot that the stored description does not have.
        """
        for name, requested in json.loads(json.dumps(conditions)).items():
            stored = self.conditions.get(name, requested)
            if name == "robot":
                stored = {key: value for key, value in requested.items() if value == {}} | stored
            if stored != requested:
                raise SettingError(
                    f"{self.directory} holds results with {name} = {stored}, "
                    f"not {requested}; choose another --out"
                )

    def write_header(self, conditions: dict[str, Any]) -> None:
        """Checks and stores `conditions`, and removes a truncated line. Call it before adding."""
        self.check_conditions(conditions)
        header = {"format_version": FORMAT_VERSION, "release": __version__}
        header |= self.conditions | conditions | header
        write_text(self._header_path, json.dumps(header, indent=2))
        with self._episodes_path.open("ab") as file:
            file.truncate(self._valid_byte_count)

    def add_episode(self, cell: Cell, episode: Episode, response: FaultResponse) -> None:
        """Adds `episode` and its `response`, and appends them to episodes.jsonl."""
        self.episodes[cell, episode.seed] = episode
        self.responses[cell, episode.seed] = response
        record = {
            "cell": to_record(cell, CELL_KEYS),
            "episode": to_record(episode, EPISODE_KEYS),
            "response": to_record(response, RESPONSE_KEYS),
        }
        with self._episodes_path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")

    def _migrate_cell(self, record: dict[str, Any]) -> dict[str, Any]:
        """Adds `joint` and `fault` to a cell of format version 1 or 2, from the header.

        A resumed store keeps such lines and the header's keys, so no episode is ever rewritten.
        """
        if "joint" in record:
            return record
        header = self.conditions
        scenario = record["scenario"]
        joints = list(header["robot"]["joints"])
        joint = None
        fault = None
        if scenario in list_resources("scenario"):
            # The first joint that a bundled scenario named has become its `$joint`.
            schedule = header[f"scenario {scenario!r}"]
            names = (name for step in schedule if step != "0" for name in schedule[step])
            (first_name,) = parse_fault_names(next(names, "")) or {""}
            joint = first_name if first_name in joints else None
        elif not scenario and header["fault_step"] >= 0:
            joint = header["joint"] if header["joint"] in joints else joints[int(header["joint"])]
            fault = DEFAULT_FAULT_KIND
        return record | {"joint": joint, "fault": fault}
