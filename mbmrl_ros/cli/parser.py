"""Command-line syntax: a setting is given as `--name value` or, as in ROS, `name:=value`."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from mbmrl_ros import __version__
from mbmrl_ros.config import Settings, parse_pairs
from mbmrl_ros.config.declaration import Group
from mbmrl_ros.config.groups import Common, Control, Safety, Simulation, Training
from mbmrl_ros.robot.faults import FAULT_KINDS
from mbmrl_ros.utils.errors import SettingError, make_unknown_name_error

ASSIGNMENT_PATTERN = re.compile(r"\w+:=")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Parses the command line.

    Returns:
        The subcommand's name as `command`, its options, and the given settings as `overrides`.

    Raises:
        SettingError: If an argument is unknown, or the subcommand does not use a given setting.
    """
    assignments = [argument for argument in argv if ASSIGNMENT_PATTERN.match(argument)]
    args, unknown_arguments = _build_parser().parse_known_args(
        [argument for argument in argv if argument not in assignments]
    )
    if unknown_arguments:
        option_names = [
            name
            for name in vars(args) | Settings.get_specs()
            if name not in ("command", "unused_settings")
        ]
        if unknown_arguments[0].startswith("--"):
            raise make_unknown_name_error(
                "option", unknown_arguments[0], map(_format_flag, option_names)
            )
        raise SettingError(
            f"unexpected argument {unknown_arguments[0]!r}; give a setting as name:=value"
        )
    flag_settings = {
        name: value for name, value in vars(args).items() if name in Settings.get_specs()
    }
    args.overrides = flag_settings | parse_pairs(assignments, ":=")
    if unused_names := args.unused_settings & args.overrides.keys():
        raise SettingError(f"{args.command} has no use for {', '.join(sorted(unused_names))}")
    return args


def _format_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mbmrl", description="Keeps a robot running when a joint fails.", epilog=__doc__
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True)

    def add_command(
        name: str,
        summary: str,
        *groups: type[Group],
        extra_settings: Sequence[str] = (),
        has_json_option: bool = True,
    ) -> argparse.ArgumentParser:
        """Adds a subcommand that accepts the settings of `groups` and `extra_settings`."""
        subparser = subparsers.add_parser(
            name, help=summary, description=summary, allow_abbrev=False
        )
        if has_json_option:
            subparser.add_argument("--json", action="store_true", help="print the results as JSON")
        settings_section = subparser.add_argument_group("settings, also as name:=value")
        specs = {key: spec for group in groups for key, spec in group.get_specs().items()}
        specs |= {key: Settings.get_specs()[key] for key in extra_settings}
        subparser.set_defaults(unused_settings=Settings.get_specs().keys() - specs)
        for setting, spec in specs.items():
            settings_section.add_argument(
                _format_flag(setting), default=argparse.SUPPRESS, metavar="X", help=spec.help_text
            )
        return subparser

    run = add_command(
        "run",
        "start the nodes of a launch file, without ROS 2's launch",
        Settings,
        has_json_option=False,
    )
    run.add_argument("launch", choices=["eval", "sim", "robot"])

    summary = (
        "move a robot's joints slightly, one at a time, and check its wiring against the model"
    )
    add_command(
        "check", summary, Safety, extra_settings=["namespace", "params_file"], has_json_option=False
    )

    summary = "write a robot file and a config for a robot's MJCF or URDF file"
    init = add_command("init", summary, has_json_option=False)
    init.add_argument("model", metavar="MODEL", help="a path, or a package:// URI")
    init.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="its name becomes the robot's"
    )

    train = add_command(
        "train",
        "train a checkpoint; given `checkpoint` or --bags, fine-tune it",
        Training,
        Control,
        extra_settings=["seed"],
    )
    train.add_argument(
        "--out", type=Path, help="the config's checkpoint if it is missing, or else runs/model.npz"
    )
    train.add_argument("--bags", type=Path, nargs="+", help="train on these bags only")

    add_command("eval", "run the evaluation protocol in one process", Simulation, Control)

    sweep = add_command(
        "sweep",
        "evaluate each combination; joint, fault, adapter, k and scenario take lists as a,b,c",
        Simulation,
        Control,
    )
    sweep.add_argument("--out", type=Path, default=Path("runs/sweep"), help="%(default)s")
    sweep.add_argument("--fault", metavar="KINDS", help=f"any of {', '.join(FAULT_KINDS)}")
    sweep.add_argument("--workers", type=int, help="local processes; by default one for each core")
    sweep.add_argument("--ray", metavar="ADDRESS", help="run on this Ray cluster")

    analyze = add_command("analyze", "summarise and compare bags, and write a report", Common)
    analyze.add_argument("bags", type=Path, nargs="+", metavar="BAG")
    analyze.add_argument("--out", type=Path, default=Path("report.html"), help="%(default)s")
    analyze.add_argument("--csv", type=Path, help="also write every step to this file")

    render = add_command(
        "render",
        "render a video of bags side by side, or of a simulated episode",
        Simulation,
        Control,
        has_json_option=False,
    )
    render.add_argument("bags", type=Path, nargs="*", metavar="BAG")
    render.add_argument(
        "--out", type=Path, default=Path("run.mp4"), help=".mp4 or .gif; %(default)s"
    )
    render.add_argument("--start", type=float, default=0, help="start time in the run, in seconds")
    render.add_argument("--duration", type=float, default=60, help="at most %(default)s seconds")
    render.add_argument("--height", type=int, default=360, help="%(default)s pixels")

    bench = add_command(
        "bench",
        "time the control step of a `config`, or else planning by width, against peer libraries",
        Control,
        extra_settings=["joint", "scenario", "faults", "cmd_vel", "noise", "seed"],
    )
    bench.add_argument("--widths", type=int, nargs="+", help="hidden layer widths; 128 256 512")
    bench.add_argument("--repeats", type=int, help="400 steps of a config, or 100 for each width")
    bench.add_argument(
        "--compile", action="store_true", help="also time the peers through torch.compile"
    )
    return parser
