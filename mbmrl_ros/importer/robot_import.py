"""Writes the files of `mbmrl init`."""

import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from mbmrl_ros.importer.parameters import RobotParameters
from mbmrl_ros.importer.plain_model import format_plain_model
from mbmrl_ros.importer.skeleton import Skeleton
from mbmrl_ros.importer.standing_check import StandingResult, simulate_standing
from mbmrl_ros.importer.yaml_files import (
    CHECKPOINT_NAME,
    CONFIG_COMMENTS,
    ROBOT_COMMENTS,
    format_yaml,
    make_config,
)
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.robot_file import parse_robot
from mbmrl_ros.robot.urdf import resolve_uri
from mbmrl_ros.utils.errors import SettingError
from mbmrl_ros.utils.files import write_text
from mbmrl_ros.visualization.renderer import Renderer

FILE_NAMES = ("robot.yaml", "config.yaml", "model.xml", "stance.png")
GAIN_SCALES = (1, 1.3, 1.7, 2.2)
"""The factors on the derived gains that are tried, until the robot stands."""
PICTURE_SIZE = (800, 600)


class ImportResult(NamedTuple):
    """What `import_robot` has found.

    Attributes:
        summary: Lines that describe the robot.
        problems: What the user must change in the robot file before training, one line each.
    """

    summary: list[str]
    problems: list[str]


def import_robot(model: str, output_directory: Path) -> ImportResult:
    """Writes `FILE_NAMES` for an MJCF or URDF file, which is a path or a ROS URI.

    Raises:
        SettingError: If the model is unsupported, or a file exists. Nothing is written then.
    """
    for name in (*FILE_NAMES, CHECKPOINT_NAME):
        if (output_directory / name).exists():
            raise SettingError(f"{output_directory / name} exists already; choose another --out")
    path = resolve_uri(model, Path()).expanduser()
    if not path.is_file():
        raise SettingError(f"the model {path} is not a file")
    skeleton = Skeleton(path)
    name = re.sub(r"\W+", "_", output_directory.resolve().name)
    with TemporaryDirectory() as temporary_name:
        directory = Path(temporary_name)
        for gain_scale in GAIN_SCALES:
            parameters = RobotParameters(skeleton, gain_scale)
            values: dict[str, Any] = {"name": name, "mjcf": "model.xml"} | parameters.make_values()
            result = _check_robot(skeleton, parameters, values, directory)
            if result.is_standing:
                break
        config = make_config(values, skeleton.is_biped)
        values["joints"] |= dict.fromkeys(parameters.unknown_limits)
        write_text(directory / "robot.yaml", format_yaml(values, ROBOT_COMMENTS))
        write_text(directory / "config.yaml", format_yaml(config, CONFIG_COMMENTS))
        output_directory.mkdir(parents=True, exist_ok=True)
        for file_name in FILE_NAMES:
            shutil.copyfile(directory / file_name, output_directory / file_name)

    summary = [
        f"{name}: {skeleton.mass:.3g} kg, {len(skeleton.legs)} legs of "
        f"{skeleton.leg_length:.2f} m, "
        f"{len(skeleton.joints)} leg joints and {len(skeleton.held_joints)} held joints"
    ]
    problems = _describe_unknown_limits(parameters.unknown_limits)
    if result.is_standing:
        summary.append(f"it stands under its gains: {result}")
    else:
        problems.append(f"the robot does not stand: {result}; change `stance`, `pd` or `joints`")
    return ImportResult(summary, problems)


def _check_robot(
    skeleton: Skeleton, parameters: RobotParameters, values: dict[str, Any], directory: Path
) -> StandingResult:
    """Writes the plain model to `directory`, simulates it, and draws the result there."""
    poses = [pose for pose in (parameters.stance, parameters.lying_pose) if pose is not None]
    limits = parameters.stated_limits | dict.fromkeys(parameters.unknown_limits, 0)
    text = format_plain_model(skeleton, limits, parameters.rules.timestep, poses)
    write_text(directory / "model.xml", text)
    robot = parse_robot(values, directory)
    result = simulate_standing(robot)
    renderer = Renderer(Kinematics(robot), *PICTURE_SIZE, frame_interval=robot.dt)
    renderer.render_frame(result.state, ()).save(directory / "stance.png")
    return result


def _describe_unknown_limits(limits: dict[str, float]) -> list[str]:
    problems = []
    for limit in sorted(set(limits.values())):
        names = ", ".join(name for name, value in limits.items() if value == limit)
        cause = f"a placeholder torque limit of {limit:g} N·m" if limit else "no torque limit"
        problems.append(f"the model has {cause} for {names}; give the real ones under `joints`")
    return problems
