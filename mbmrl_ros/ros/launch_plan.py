"""Selects the nodes of a launch and their arguments, for both `ros2 launch` and `mbmrl run`."""

import json
import os
import re
import secrets
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

from mbmrl_ros.config import Settings, load_settings
from mbmrl_ros.config.declaration import Group, Spec
from mbmrl_ros.config.groups import (
    NODE_SETTINGS,
    SIMULATION_LINK_PREFIX,
    Safety,
    Simulation,
    Training,
)
from mbmrl_ros.utils.errors import SettingError
from mbmrl_ros.utils.process import LAUNCHER_PID_VARIABLE

ENDLESS_EPISODE: dict[str, Any] = {"steps": 0, "fault_step": -1, "cmd_vel": ""}
"""Settings for an episode with no step limit, no scheduled fault and no scripted `cmd_vel`."""
EMULATION_DEFAULTS = {"interface": "ros2_control"}
"""Hardware emulation defaults to the only interface that needs no vendor's message package."""
LAUNCH_DEFAULTS: dict[str, dict[str, Any]] = {
    "eval": {"arm": True, **EMULATION_DEFAULTS},
    "sim": {"mode": "realtime", **ENDLESS_EPISODE, **EMULATION_DEFAULTS},
    "robot": {"mode": "hardware"},
}
"""Default settings by launch name. They take precedence over a bundled config."""
LAUNCH_GENERATED_SETTINGS = ("link", "wait_for")
"""Settings that a launch generates for its nodes. They are valid for that run only."""
NAMESPACE_PATTERN = re.compile(r"(/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*)?/?", re.ASCII)


@dataclass(frozen=True)
class NodeSpec:
    """How to start one node.

    Attributes:
        name: Name of the node and of its executable.
        arguments: Command-line arguments, beginning with `--ros-args`.
        environment: Additional environment variables.
        is_essential: Whether the run ends when this node exits.
    """

    name: str
    arguments: list[str]
    environment: dict[str, str]
    is_essential: bool

    def describe_failure(self, exit_code: int, is_stopping: bool) -> str:
        """Returns the error message for this node's exit, or "" if the exit is normal.

        Args:
            exit_code: Exit code of the node's process.
            is_stopping: Whether a shutdown had been requested.
        """
        may_exit = is_stopping or self.name in ("simulator", "checker") or not self.is_essential
        if exit_code == 0 and may_exit:
            return ""
        if self.name == "checker":
            return "the check has failed"
        return f"the {self.name} ended unexpectedly, with exit code {exit_code}"


def get_launch_arguments(launch_name: str) -> dict[str, Spec]:
    """Returns the specs of the settings that a launch uses, with that launch's defaults."""
    unused_names = {*LAUNCH_GENERATED_SETTINGS, *Training.get_own_specs()}
    if launch_name == "robot":
        unused_names |= {"mode", *Simulation.get_own_specs()}
    return {
        name: spec.with_default(LAUNCH_DEFAULTS[launch_name].get(name, spec.default))
        for name, spec in Settings.get_specs().items()
        if name not in unused_names
    }


def plan_launch(launch_name: str, overrides: Mapping[str, Any]) -> tuple[str, list[NodeSpec]]:
    """Selects the nodes to start.

    All input is validated here, so that an invalid value gives one error and not one per node.

    Args:
        launch_name: "eval", "sim" or "robot".
        overrides: Settings that were passed as arguments.

    Returns:
        The text to log at startup, and the nodes.

    Raises:
        MbmrlError: If a setting, or a file that it names, is invalid.
    """
    from mbmrl_ros.control.startup_log import format_startup_log

    settings = load_settings(overrides, LAUNCH_DEFAULTS[launch_name], override_bundled=True)
    is_wiring_test = settings.check
    if is_wiring_test:
        settings = replace(settings, mode="hardware", arm=False, **ENDLESS_EPISODE)
    is_simulated = launch_name != "robot"
    is_guarded = settings.mode == "hardware"
    if not (is_simulated or is_guarded):
        raise SettingError(f"mode must be hardware on a robot, not {settings.mode!r}")
    enabled_nodes = {
        "simulator": is_simulated,
        "controller": not is_wiring_test,
        "guard": is_guarded and not is_wiring_test,
        "checker": is_wiring_test,
        "recorder": settings.bag != "none" and not is_wiring_test,
        "viewer": settings.viewer is True,
        "web_viewer": settings.viewer == "web",
    }
    node_names = [name for name, is_enabled in enabled_nodes.items() if is_enabled]
    _validate_settings(settings, node_names)

    environment = {LAUNCHER_PID_VARIABLE: str(os.getpid())}
    if is_simulated and "ROS_AUTOMATIC_DISCOVERY_RANGE" not in os.environ:
        # Otherwise simulations on two hosts of one network would be conflicting publishers.
        environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    # A real robot neither waits for its recorder nor stops when the recorder exits.
    essential_nodes = {"simulator", "controller", "guard", "checker"}
    if is_simulated:
        essential_nodes.add("recorder")
    awaited_nodes = [name for name in node_names if name in essential_nodes and name != "simulator"]
    settings = replace(
        settings,
        wait_for=",".join(awaited_nodes) if is_simulated else "",
        arm=settings.arm and is_guarded,
        link=(SIMULATION_LINK_PREFIX if is_simulated else "robot") + secrets.token_hex(6),
    )

    if is_wiring_test:
        startup_log = f"checking {settings.robot}, which must hang or lie free: it will move"
    else:
        startup_log = format_startup_log(settings, settings.is_on_robot)
    unused_names = sorted(overrides.keys() - get_launch_arguments(launch_name).keys() - {"mode"})
    if unused_names:
        startup_log += (
            f"\nwarning: ignoring {', '.join(unused_names)}, which this launch does not use"
        )
    if not is_simulated:
        startup_log += _format_file_overrides(settings, overrides)
    specs = [
        NodeSpec(
            name=name,
            arguments=make_node_arguments(NODE_SETTINGS[name], settings),
            environment=environment,
            is_essential=name in essential_nodes,
        )
        for name in node_names
    ]
    return startup_log, specs


def make_node_command(name: str, arguments: list[str]) -> list[str]:
    """Returns the command line that runs the node `name` with the current interpreter."""
    return [sys.executable, "-m", __package__, name, *arguments]


def make_node_arguments(group: type[Group], settings: Settings) -> list[str]:
    """Returns the ROS arguments that set a node's namespace and the parameters in `group`."""
    arguments = ["--ros-args", "-p", f"use_sim_time:={json.dumps(settings.use_sim_time)}"]
    if namespace := settings.namespace.strip("/"):
        arguments += ["-r", f"__ns:=/{namespace}"]
    for key, value in group.extract_values(settings).items():
        arguments += ["-p", f"{key}:={json.dumps(str(value), ensure_ascii=False)}"]
    return arguments


def _format_file_overrides(settings: Settings, overrides: Mapping[str, Any]) -> str:
    """Returns a warning line for each safety setting of a robot that a file has changed."""
    specs = Settings.get_specs()
    return "".join(
        f"\nwarning: a settings file sets {name} to {getattr(settings, name)} on this robot; "
        f"the default is {specs[name].default_text}"
        for name in (*Safety.get_own_specs(), "use_sim_time")
        if name not in overrides and getattr(settings, name) != specs[name].default
    )


def _validate_settings(settings: Settings, node_names: list[str]) -> None:
    """Raises the errors that the nodes in `node_names` would raise at startup."""
    from mbmrl_ros.bags.writer import resolve_bag_path
    from mbmrl_ros.hardware import unitree
    from mbmrl_ros.models.storage import load_checkpoint
    from mbmrl_ros.robot.faults import make_evaluation_schedule
    from mbmrl_ros.robot.robot_file import load_robot
    from mbmrl_ros.robot.safe_command import resolve_timeout
    from mbmrl_ros.tasks import parse_command
    from mbmrl_ros.utils.arrays import to_tensor

    robot = load_robot(settings.robot)
    message_names = robot.resolve_message_names(settings.joint_names)
    make_evaluation_schedule(settings, robot)
    parse_command(settings.cmd_vel)
    if settings.mode == "hardware":
        resolve_timeout(robot, settings)
    if settings.mode == "hardware" and settings.interface == "unitree":
        unitree.get_motor_slots(robot, message_names)
        unitree.import_message_types()
    if "controller" in node_names:
        checkpoint = load_checkpoint(settings.checkpoint, robot)
        if settings.guide:
            checkpoint.get_actor_critic()
    if settings.device != "cpu":
        to_tensor(0, settings.device)
    if "recorder" in node_names:
        resolve_bag_path(settings.bag)
    if not NAMESPACE_PATTERN.fullmatch(settings.namespace):
        raise SettingError(f"namespace {settings.namespace!r} is not a valid ROS name")
    if "web_viewer" in node_names and not find_spec("viser"):
        raise SettingError("viewer:=web needs viser: install this package again with pip")
    has_display = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if "viewer" in node_names and not has_display:
        raise SettingError("viewer:=true needs a display; viewer:=web needs only a browser")
