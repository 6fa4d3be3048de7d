"""`mbmrl check`: runs the robot's launch with the checker instead of the controller and guard."""

import sys
from argparse import Namespace

from mbmrl_ros.cli import run
from mbmrl_ros.config import load_settings
from mbmrl_ros.ros.launch_plan import plan_launch
from mbmrl_ros.utils.errors import MbmrlError


def run_command(args: Namespace) -> None:
    """Prompts the operator for confirmation, and runs the wiring check.

    Without a terminal, the checker node waits for its confirmation service instead.
    """
    overrides = args.overrides | {"check": True}
    settings = load_settings(overrides)
    if not settings.confirmed and sys.stdin and sys.stdin.isatty():
        plan_launch("robot", overrides)  # Reports invalid settings before the prompt.
        _require_confirmation(settings.robot)
        overrides["confirmed"] = True
    run.run_command(Namespace(launch="robot", overrides=overrides))


def _require_confirmation(robot: str) -> None:
    prompt = f"{robot} will move. Does it hang or lie free, with nobody in reach? [y/N] "
    print(prompt, end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise MbmrlError("the check was not confirmed; nothing was sent to the robot")
