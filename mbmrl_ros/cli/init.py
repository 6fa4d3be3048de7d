"""`mbmrl init`: writes a robot file and a config for a maker's MJCF or URDF file."""

import shlex
from argparse import Namespace

from mbmrl_ros.importer.robot_import import FILE_NAMES, import_robot
from mbmrl_ros.utils.errors import SettingError
from mbmrl_ros.utils.text import escape_control_characters


def run_command(args: Namespace) -> None:
    """Prints what it has found. Raises SettingError if the robot file needs editing."""
    directory = args.out.expanduser()
    summary, problems = import_robot(args.model, directory)
    for line in (*summary, f"wrote {', '.join(FILE_NAMES)} in {directory}"):
        print(escape_control_characters(line), flush=True)
    if problems:
        raise SettingError(f"edit {directory / 'robot.yaml'}: {'. Also, '.join(problems)}")
    print(f"next: mbmrl train config:={shlex.quote(str(directory / 'config.yaml'))}")
