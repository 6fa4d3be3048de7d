"""Helpers that simulate a robot in the test's process."""

from functools import cache
from itertools import pairwise

import numpy as np

from mbmrl_ros.config import load_settings
from mbmrl_ros.control.loop import load_loop
from mbmrl_ros.evaluation.protocol import step_controller
from mbmrl_ros.models.dynamics import Transition
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.sim.simulator import Simulator

ROBOTS = ("half_cheetah", "walker2d", "ant", "go2")


@cache
def load_kinematics(name):
    return Kinematics(load_robot(name))


def sample_state(robot, seed):
    """Returns random centred positions and velocities, with the pitch well below 90 degrees."""
    return np.random.default_rng(seed).uniform(-1.2, 1.2, (2, robot.body.size + len(robot.joints)))


def run_steps(step_count, schedule=None, loop=None, **overrides):
    """Yields the simulator and the loop after each step. By default the policy runs without CEM."""
    settings = load_settings({"fault_step": -1} | overrides, {"iterations": 0})
    loop = loop or load_loop(settings)
    simulator = Simulator(loop.controller.robot, settings, schedule)
    simulator.reset(settings.seed)
    for _ in range(step_count):
        step_controller(simulator, loop)
        simulator.step()
        yield simulator, loop


def collect_metrics(*arguments, **overrides):
    return [loop.get_metrics() for _, loop in run_steps(*arguments, **overrides)]


def collect_transitions(*arguments, **overrides):
    """Returns the ground-truth transition of each step except the first."""
    states = [
        simulator.plant.get_centred_state()._replace(
            action=np.float32(
                [loop.controller.task.robot.drive.to_action(simulator.active_setpoint)]
            )
        )
        for simulator, loop in run_steps(*arguments, **overrides)
    ]
    return [Transition(before, after.action, after) for before, after in pairwise(states)]
