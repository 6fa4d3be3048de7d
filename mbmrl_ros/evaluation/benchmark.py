"""Timing benchmarks of the control step and of planning, compared with peer libraries."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from mbmrl_ros.config import Settings
from mbmrl_ros.control.loop import ControlLoop, load_loop
from mbmrl_ros.evaluation.timing import Percentiles, Stopwatch, time_interleaved
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.network import Weights, initialize_weights
from mbmrl_ros.planning.planner import Model, Planner
from mbmrl_ros.robot.state import State
from mbmrl_ros.sim.simulator import Simulator
from mbmrl_ros.tasks import Task
from mbmrl_ros.utils.arrays import as_float32
from mbmrl_ros.utils.errors import MbmrlError

WARM_UP_STEPS = 3
PACKAGE_LABEL = "mbmrl"
PEER_MODULES = {"pytorch-mppi": "pytorch_mppi", "torchrl-cem": "torchrl"}
"""The import name of each peer library, by its label."""

type BenchmarkCase = Callable[[int], object]
"""Runs the timed work for the step with the given index."""


class PlanningProblem(NamedTuple):
    """The arguments of `Planner.plan`."""

    model: Model
    state: State
    memory: np.ndarray


class BenchmarkSample(NamedTuple):
    """One recorded step of a simulated run.

    Attributes:
        stamp: Simulation time, in nanoseconds.
        measured: Measured state, laid out by `Robot.layout`.
        cmd_vel: Commanded forward (m/s), left (m/s) and yaw (rad/s) velocity.
        action: The controller's action, shape (joints,).
        problem: The planner's arguments in this step.
    """

    stamp: int
    measured: np.ndarray
    cmd_vel: np.ndarray
    action: np.ndarray
    problem: PlanningProblem


def list_installed_peers() -> list[str]:
    """Returns the labels of the peer libraries that can be imported."""
    return [name for name, module in PEER_MODULES.items() if find_spec(module)]


def time_steps(settings: Settings, repeats: int, compiled: bool) -> dict[str, Any]:
    """Times the control step on a recorded run, in which a joint fails halfway.

    Args:
        settings: The configuration to time.
        repeats: Number of timed steps.
        compiled: Whether to also time the peers with torch.compile.

    Returns:
        The report of `mbmrl bench --json`. A label with the suffix " step", " estimate" or " adapt"
        times that stage, and one without a suffix times planning.
    """
    controller = load_loop(settings).controller
    checkpoint = controller.checkpoint
    stopwatch = Stopwatch()
    step_count = checkpoint.window + WARM_UP_STEPS + repeats
    fault_step = step_count - repeats // 2
    samples = record_run(replace(settings, steps=0, fault_step=fault_step), step_count)
    variants = _make_variants(settings)
    cases = [
        _make_replay_case(name, variant, samples, stopwatch) for name, variant in variants.items()
    ]
    problems = [sample.problem for sample in samples]
    cases += _make_peer_cases(controller.task, checkpoint, settings, problems, stopwatch, compiled)
    time_interleaved(cases, step_count)

    durations = stopwatch.durations
    for name in variants:
        if settings.guide:
            durations[name] = np.add(durations[name], durations.pop(f"{name} ahead")).tolist()
        step_durations = np.array(durations[f"{name} step"])
        adapt_durations = step_durations - durations[f"{name} estimate"] - durations[name]
        durations[f"{name} adapt"] += adapt_durations.tolist()
    width = checkpoint.meta.first.bias.size
    return _make_report(settings, {width: stopwatch.compute_percentiles(repeats)})


def time_widths(
    settings: Settings, widths: list[int], repeats: int, compiled: bool
) -> dict[str, Any]:
    """Times planning for a robot at rest, with randomly initialised dynamics networks.

    Args:
        settings: The configuration to time.
        widths: Hidden layer widths of the networks.
        repeats: Number of timed calls for each width.
        compiled: Whether to also time the peers with torch.compile.

    Returns:
        The report of `mbmrl bench --widths ... --json`.
    """
    if not list_installed_peers():
        raise MbmrlError("no peer is installed; install this package's `dev` extra")
    controller = load_loop(settings).controller
    task = controller.task
    checkpoint = controller.checkpoint
    state = controller.kinematics.to_centred(task.robot.make_rest_state())
    input_count = len(checkpoint.meta.first.matrix)
    output_count = checkpoint.meta.last.bias.size
    timings = {}
    for width in widths:
        weights = initialize_weights(input_count, width, output_count, np.random.default_rng(width))
        resized = replace(checkpoint, networks=checkpoint.networks | {"meta": weights})
        model = Model(weights, checkpoint.dynamics.context_space.nominal)
        memory = as_float32([[0] * task.memory_size])
        problems = [PlanningProblem(model, state, memory)] * (WARM_UP_STEPS + repeats)
        stopwatch = Stopwatch()
        cases = []
        for name, variant in _make_variants(settings).items():
            timed_plan = stopwatch.wrap_function(name, Planner(task, resized, variant).plan)
            cases.append(_make_planning_case(timed_plan, problems))
        cases += _make_peer_cases(task, resized, settings, problems, stopwatch, compiled)
        matmul_case = _make_matmul_case(weights, settings)
        cases.append(stopwatch.wrap_function("float32 products alone", matmul_case))
        time_interleaved(cases, len(problems))
        timings[width] = stopwatch.compute_percentiles(repeats)
    return _make_report(settings, timings)


def record_run(settings: Settings, step_count: int) -> list[BenchmarkSample]:
    """Simulates a run, and records the controller's first `step_count` inputs and actions."""
    loop = _load_planning_loop(settings)
    problems = []
    samples: list[BenchmarkSample] = []
    planner: Any = loop.controller.planner
    method_name = "follow_plan" if settings.guide else "plan"
    original_method = getattr(planner, method_name)

    def record_and_plan(model: Model, state: State, memory: np.ndarray, *args: Any) -> np.ndarray:
        model = model._replace(context=model.context.copy())
        problems.append(PlanningProblem(model, state.map(np.copy), memory.copy()))
        return original_method(model, state, memory, *args)

    setattr(planner, method_name, record_and_plan)
    simulator = Simulator(loop.controller.robot, settings)
    simulator.reset(settings.seed)
    while len(samples) < step_count:
        stamp = simulator.clock
        measured = simulator.read_sensors()
        if measured is not None:
            loop.set_cmd_vel(stamp, simulator.cmd_vel)
            action = loop.step(stamp, measured)
            loop.record_action(stamp, action)
            simulator.set_setpoint(simulator.robot.drive.to_setpoint(action))
            samples.append(
                BenchmarkSample(stamp, measured, simulator.cmd_vel, action, problems[-1])
            )
        simulator.step()
    return samples


def _load_planning_loop(settings: Settings) -> ControlLoop:
    """Loads a control loop that plans at every step, even after a fall."""
    loop = load_loop(settings)
    loop.righting = None
    return loop


def _make_variants(settings: Settings) -> dict[str, Settings]:
    return {
        PACKAGE_LABEL: settings,
        f"{PACKAGE_LABEL} float32": replace(settings, precision="float32"),
    }


def _make_replay_case(
    name: str, settings: Settings, samples: list[BenchmarkSample], stopwatch: Stopwatch
) -> BenchmarkCase:
    """Builds a case that replays the recorded states and actions through a timed control loop."""
    loop = _load_planning_loop(settings)
    controller: Any = loop.controller
    timed_step = stopwatch.wrap_function(f"{name} step", loop.step)
    controller.estimate_state = stopwatch.wrap_function(
        f"{name} estimate", controller.estimate_state
    )
    stopwatch.durations[f"{name} adapt"] = []  # Inserted here to fix the order in the report.
    controller.act = stopwatch.wrap_function(name, controller.act)
    if settings.guide:
        controller.plan_ahead = stopwatch.wrap_function(f"{name} ahead", controller.plan_ahead)

    def replay_step(index: int) -> None:
        sample = samples[index]
        loop.set_cmd_vel(sample.stamp, sample.cmd_vel)
        timed_step(sample.stamp, sample.measured)
        loop.record_action(sample.stamp, sample.action)

    return replay_step


def _make_planning_case(
    plan: Callable[..., object], problems: Sequence[PlanningProblem]
) -> BenchmarkCase:
    return lambda index: plan(*problems[index])


def _make_peer_cases(
    task: Task,
    checkpoint: Checkpoint,
    settings: Settings,
    problems: Sequence[PlanningProblem],
    stopwatch: Stopwatch,
    compiled: bool,
) -> list[BenchmarkCase]:
    """Builds the installed peers' cases; none at `iterations` = 0, where there is no search."""
    if not (settings.iterations and list_installed_peers()):
        return []
    from mbmrl_ros.evaluation.peers import PeerPlanner

    peers = {
        name + suffix: PeerPlanner(name, task, checkpoint, settings, compiled=bool(suffix))
        for suffix in (["", " compiled"] if compiled else [""])
        for name in list_installed_peers()
    }
    return [
        _make_planning_case(stopwatch.wrap_function(name, peer.plan), problems)
        for name, peer in peers.items()
    ]


def _make_matmul_case(weights: Weights, settings: Settings) -> BenchmarkCase:
    """Builds a case of only the network's matrix products: a lower bound for a float32 planner."""
    import torch

    ones = partial(torch.ones, device=settings.device)
    operands = [
        (ones(settings.samples, rows), ones(rows, columns), ones(settings.samples, columns))
        for rows, columns in (layer.matrix.shape for layer in weights.layers)
    ]

    def multiply_matrices(_: int) -> float:
        for inputs, matrix, outputs in operands * (settings.horizon * settings.iterations):
            torch.mm(inputs, matrix, out=outputs)
        return outputs[0, 0].item()  # Synchronises with the GPU.

    return multiply_matrices


def _make_report(settings: Settings, timings: dict[int, Percentiles]) -> dict[str, Any]:
    """Combines the settings, the `timings` by width, and the speedup over the fastest peer."""
    speedups = {}
    for width, percentiles in timings.items():
        medians = {name: values["median"] for name, values in percentiles.items()}
        peer_medians = [medians[name] for name in medians if name.startswith(tuple(PEER_MODULES))]
        if peer_medians:
            speedups[width] = min(peer_medians) / medians[PACKAGE_LABEL]
    setting_names = ("config", "samples", "horizon", "iterations", "precision", "device")
    return {name: getattr(settings, name) for name in setting_names} | {
        "threads": int(os.environ["OMP_NUM_THREADS"]),
        "milliseconds": timings,
        "speedup_over_peer": speedups,
    }
