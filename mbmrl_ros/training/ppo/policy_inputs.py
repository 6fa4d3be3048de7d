"""The inputs of a policy that PPO trains, as a linear function of the actor-critic's inputs.

PPO runs without the state estimator and without adaptation. So its networks read only what does not
depend on their details, and their first layer is then rewritten for the standard inputs.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from mbmrl_ros.models.checkpoint import compute_network_shapes
from mbmrl_ros.models.dynamics import SLOPE_SCALE, Dynamics, Scales
from mbmrl_ros.models.network import Layer, Weights
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.tasks import Task
from mbmrl_ros.tasks.history import ANGLE_SCALE, RATE_SCALE
from mbmrl_ros.utils.arrays import as_float32

BASE_VELOCITY_SCALES = (0.5, 0.5, 0.8, 0.5, 1.2, 1.2)
"""Normalization scales of a floating base's centred velocities, in m/s and rad/s."""


def make_nominal_scales(robot: Robot, scales: Scales) -> Scales:
    """Returns `scales` with a state normalization that does not depend on data."""
    joint_count = len(robot.joints)
    mean = np.r_[0, 0, 0, robot.stance_angles, np.zeros(6 + joint_count)]
    scale = [*(3 + joint_count) * [ANGLE_SCALE], *BASE_VELOCITY_SCALES, *joint_count * [RATE_SCALE]]
    return replace(scales, state_mean=as_float32(mean), state_scale=as_float32(scale))


def list_measured_inputs(dynamics: Dynamics, task: Task) -> list[int]:
    """Returns the indices of all inputs but the heights, the traits and the slope tilt."""
    input_count, _ = compute_network_shapes(dynamics, task)["policy"]
    traits_start, lean_start = _locate_inputs(dynamics)
    return [*range(1, traits_start), *range(lean_start + 2, input_count)]


def make_input_mirror(robot: Robot, joints: np.ndarray) -> np.ndarray:
    """Returns the mirror of the `follow` task's measured inputs, given that of the joint angles."""
    tilts = np.diag([-1, 1])
    travel = np.diag([1, -1, -1])
    velocities = block_diag(travel, 1, tilts, joints)
    gait_phase = np.diag([-1, -1, 1])  # The mirror image is half a cycle ahead.
    blocks = [
        tilts,
        joints,
        velocities,
        abs(joints),
        abs(joints),
        travel,
        travel,
        gait_phase,
        joints,
    ]
    if robot.follow.get("history"):
        blocks += [velocities, joints, travel, tilts, joints, joints]
    return block_diag(*blocks)


def convert_network(weights: Weights, dynamics: Dynamics, task: Task) -> Weights:
    """Returns the network on the inputs of `dynamics` that equals PPO's network `weights`."""
    indices = list_measured_inputs(dynamics, task)
    _, lean_start = _locate_inputs(dynamics)
    matrix = np.zeros(
        (max(indices[-1] + 1, lean_start + 2), len(weights.second.matrix)), np.float32
    )
    matrix[indices] = weights.first.matrix
    scales = dynamics.scales
    nominal = make_nominal_scales(task.robot, scales)
    state_rows = matrix[: len(scales.state_mean)]
    state_rows /= nominal.state_scale[:, None]
    bias = weights.first.bias + (scales.state_mean - nominal.state_mean) @ state_rows
    # The tilt relative to gravity is the tilt relative to the floor plus the slope tilt.
    matrix[lean_start : lean_start + 2] = SLOPE_SCALE * state_rows[1:3]
    state_rows *= scales.state_scale[:, None]
    return replace(weights, first=Layer(matrix, bias))


def extract_network(weights: Weights, dynamics: Dynamics, task: Task) -> Weights:
    """Returns PPO's network for a result of `convert_network`, of which it is the inverse."""
    matrix = weights.first.matrix.copy()
    scales = dynamics.scales
    nominal = make_nominal_scales(task.robot, scales)
    state_rows = matrix[: len(scales.state_mean)]
    state_rows /= scales.state_scale[:, None]
    bias = weights.first.bias - (scales.state_mean - nominal.state_mean) @ state_rows
    state_rows *= nominal.state_scale[:, None]
    return replace(weights, first=Layer(matrix[list_measured_inputs(dynamics, task)], bias))


def _locate_inputs(dynamics: Dynamics) -> tuple[int, int]:
    """Returns the index of the first trait and of the slope tilt in `ContextFeatures`' inputs."""
    space = dynamics.context_space
    traits_start = len(dynamics.scales.state_mean) + 2 * len(space.joints)
    return traits_start, traits_start + len(space.traits) + dynamics.contacts.point_count
