"""`mbmrl bench`: times the control step, or planning for several model widths."""

import json
from argparse import Namespace
from typing import Any

from mbmrl_ros.config import Settings, load_settings
from mbmrl_ros.config.declaration import Spec
from mbmrl_ros.evaluation.benchmark import time_steps, time_widths
from mbmrl_ros.utils.text import format_table

REPEATS_SPEC = Spec(int, 1, "", (1, 100_000))
DEFAULT_WIDTHS = [128, 256, 512]
STAGE_SUFFIXES = {"whole step": " step", "estimate": " estimate", "adapt": " adapt", "plan": ""}
"""The suffix of a benchmark case's name for each timed stage, by column heading."""


def run_command(args: Namespace) -> None:
    """Runs the benchmark, and prints its timings in ms as a table or as JSON."""
    times_full_step = "config" in args.overrides and not args.widths
    default_repeats = 400 if times_full_step else 100
    repeats = REPEATS_SPEC.parse(
        "--repeats", default_repeats if args.repeats is None else args.repeats
    )
    if times_full_step:
        result = time_steps(load_settings(args.overrides), repeats, args.compile)
    else:
        settings = load_settings({"config": "paper"} | args.overrides, {"guide": False})
        width_spec = Settings.get_specs()["width"]
        widths = [width_spec.parse("--widths", text) for text in args.widths or DEFAULT_WIDTHS]
        result = time_widths(settings, widths, repeats, args.compile)
    if args.json:
        print(json.dumps(result))
        return
    print(
        "Milliseconds, median (p10-p90): config {config}, N {samples}, H {horizon}, "
        "iterations {iterations}, {precision}, threads {threads}, {device}".format(**result)
    )
    rows = _make_stage_table(result) if times_full_step else _make_width_table(result)
    if speedups := [f"{ratio:.2f}" for ratio in result["speedup_over_peer"].values()]:
        empty_cells = [""] * (len(rows[0]) - 1 - len(speedups))
        rows.append(["speed-up over the fastest peer", *empty_cells, *speedups])
    print(format_table(rows))
    if result["iterations"] and not speedups:
        print("No peer is installed; they come with this package's `dev` extra.")


def _make_stage_table(result: dict[str, Any]) -> list[list[str]]:
    (timings,) = result["milliseconds"].values()
    stage_suffixes = tuple(filter(None, STAGE_SUFFIXES.values()))
    names = [name for name in timings if not name.endswith(stage_suffixes)]
    rows = []
    for name in names:
        stage_timings = [timings.get(name + suffix) for suffix in STAGE_SUFFIXES.values()]
        rows.append([name, *map(_format_percentiles, stage_timings)])
    return [["", *STAGE_SUFFIXES], *rows]


def _make_width_table(result: dict[str, Any]) -> list[list[str]]:
    columns = list(result["milliseconds"].values())
    rows = [
        [name, *(_format_percentiles(timings[name]) for timings in columns)] for name in columns[0]
    ]
    return [["planning at width", *map(str, result["milliseconds"])], *rows]


def _format_percentiles(percentiles: dict[str, float] | None) -> str:
    return "{median:.2f} ({p10:.2f}-{p90:.2f})".format(**percentiles) if percentiles else ""
