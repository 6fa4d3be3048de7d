"""Measures the round trip, from a state's publication until the simulator has the command.

python benchmarks/round_trip.py [--busy 2] [--seconds 20] [--client chromium] [config:=go2 ...]

It runs the nodes of eval.launch.py in real time, and reads the metrics from their bag.
With --client it alternates runs without a viewer, and runs with viewer:=web and that client
connected. `chromium` runs the page without rasterizing it, which would take every core without a
GPU. `protocol` only receives the messages, as the host does for a browser on another computer.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.highlevel import AnyReader

from mbmrl_ros.config import load_settings, parse_pairs
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.ros.launch_plan import NodeSpec, make_node_command, plan_launch

TEST_DIRECTORY = Path(__file__).parents[1] / "test"
ROUND_TRIP_KEY = "simulator/round_trip_ms"


def run_nodes(settings: dict[str, object], busy_process_count: int, client_kind: str) -> float:
    """Runs the nodes alongside busy-looping processes. Returns the controller's peak RSS in MB.

    With a `client_kind`, the web viewer runs too, and has that client before the episode begins.
    """
    with ExitStack() as stack:

        def start_process(command: list[str], **options: Any) -> subprocess.Popen:
            process = subprocess.Popen(command, **{"stdout": subprocess.DEVNULL, **options})
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        def start_node(spec: NodeSpec, **options: Any) -> subprocess.Popen:
            command = make_node_command(spec.name, spec.arguments)
            return start_process(command, env=os.environ | spec.environment, **options)

        viewer_setting = {"viewer": "web"} if client_kind else {}
        specs = {spec.name: spec for spec in plan_launch("eval", settings | viewer_setting)[1]}
        if client_kind:
            viewer = start_node(specs.pop("web_viewer"), stderr=subprocess.PIPE, text=True)
            url = next(word for line in viewer.stderr for word in line.split() if "http:" in word)
            client = start_process(
                ["nice", "-n19", sys.executable, "-m", "support.web_clients", client_kind, url],
                cwd=TEST_DIRECTORY,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            if not client.stdout.readline():
                sys.exit("the client has not connected")
        for _ in range(busy_process_count):
            start_process([sys.executable, "-c", "while True: pass"])
        nodes = {name: start_node(spec) for name, spec in specs.items()}
        if nodes["simulator"].wait():
            sys.exit("the simulator has failed")
        status = Path(f"/proc/{nodes['controller'].pid}/status").read_text()
        if client_kind:
            client.communicate()
            if client.returncode:
                sys.exit("the client has not received the run")
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def read_metrics(bag: Path) -> dict[str, list[str]]:
    """Returns the time series of the nodes' metrics, by `node/key`."""
    series = defaultdict(list)
    with AnyReader([bag]) as reader:
        for connection, _, data in reader.messages():
            if connection.topic.endswith("/metrics"):
                (status,) = reader.deserialize(data, connection.msgtype).status
                for pair in status.values:
                    series[f"{status.name}/{pair.key}"].append(pair.value)
    return series


def measure_run(args: argparse.Namespace, client_kind: str = "") -> np.ndarray:
    """Prints the statistics of one run, and returns its round trips (steps,) in ms."""
    overrides = parse_pairs(args.settings, ":=")
    steps = load_robot(load_settings(overrides).robot).count_steps(args.seconds)
    with tempfile.TemporaryDirectory() as directory:
        bag = Path(directory, "bag")
        defaults = {"mode": "realtime", "seed": 10_000, "steps": steps, "bag": bag}
        peak_memory = run_nodes(defaults | overrides, args.busy, client_kind)
        series = read_metrics(bag)
    for key in (ROUND_TRIP_KEY, "controller/step_ms"):
        median, p99, maximum = np.nanpercentile(np.array(series[key], float), [50, 99, 100])
        print(f"{key}: median {median:.2f}, p99 {p99:.2f}, max {maximum:.2f}")
    print(f"missed deadlines: {series['simulator/missed'][-1]} of {steps}")
    print(f"falls: {series['simulator/fell'][-1]}")
    print(f"the controller's peak memory: {peak_memory:.0f} MB")
    return np.array(series[ROUND_TRIP_KEY], float)


def compare_viewer(args: argparse.Namespace) -> None:
    """Prints how much the viewer and its client change the p99, over all runs of each kind."""
    round_trips: dict[str, list[float]] = {"": [], args.client: []}
    for client_kind in args.pairs * list(round_trips):
        print(f"--- client: {client_kind or 'none'}", flush=True)
        round_trips[client_kind].extend(measure_run(args, client_kind))
    baseline, with_viewer = (np.nanpercentile(values, 99) for values in round_trips.values())
    print(
        f"--- p99: {baseline:.2f} ms without a viewer, {with_viewer:.2f} ms with it "
        f"({with_viewer / baseline - 1:+.0%})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--busy", type=int, default=0, help="processes that each saturate a core")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--client", choices=("chromium", "protocol"), help="of the web viewer")
    parser.add_argument("--pairs", type=int, default=3, help="runs with and without --client")
    parser.add_argument("settings", nargs="*", metavar="name:=value")
    args = parser.parse_args()
    if args.client:
        compare_viewer(args)
    else:
        measure_run(args)


if __name__ == "__main__":
    main()
