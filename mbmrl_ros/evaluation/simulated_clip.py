"""Simulates an episode for `mbmrl render`."""

from pathlib import Path

import numpy as np

from mbmrl_ros.config import Settings
from mbmrl_ros.control.loop import load_loop
from mbmrl_ros.control.startup_log import format_run_header
from mbmrl_ros.evaluation.protocol import step_controller
from mbmrl_ros.robot.faults import format_faults
from mbmrl_ros.robot.stairs import add_stairs_height
from mbmrl_ros.sim.simulator import Simulator
from mbmrl_ros.visualization.clip import Clip


def simulate_clip(settings: Settings, max_duration: float) -> Clip:
    """Runs the first episode for up to `max_duration` (s), and returns it for a video."""
    loop = load_loop(settings)
    robot = loop.controller.robot
    simulator = Simulator(robot, settings)
    simulator.reset(settings.seed)
    plant = simulator.plant
    task = simulator.task
    max_steps = robot.count_steps(max_duration) + 1
    rows = []
    stairs = []
    for _ in range(min(settings.steps or max_steps, max_steps)):
        step_controller(simulator, loop)
        simulator.step()
        speed = task.speed(simulator.positions, simulator.travel)
        stairs.append(plant.ground.stairs)
        state = add_stairs_height(plant.kinematics, plant.state, plant.ground.stairs)
        rows.append((state, speed, format_faults(plant.faults), simulator.fallen))
    states, speeds, faults, is_fallen = map(np.array, zip(*rows, strict=True))
    commanded_speeds = np.full(len(rows), task.limit_command(simulator.cmd_vel)[0])
    return Clip(
        Path(settings.checkpoint).name,
        format_run_header(settings),
        plant.kinematics,
        robot.dt * np.arange(len(rows)),
        states.__getitem__,
        speeds,
        commanded_speeds if task.ranges.any() else None,
        faults,
        is_fallen,
        stairs,
    )
