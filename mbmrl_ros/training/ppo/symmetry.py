"""Left-right symmetry. A network that is symmetric by construction needs half of the samples.

A *mirror* is the signed permutation matrix that maps a vector of values to its mirror image.
"""

from typing import NamedTuple

import numpy as np
import torch

from mbmrl_ros.models.network import Layer, Weights
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.sim.batched.tree import KinematicTree

REFLECTION = np.array([1, -1, 1])
"""The signs of a position's or a linear velocity's components in the mirror image."""
TOLERANCE = 1e-3
"""Of mirrored positions (m), axes, angles (rad) and gait phases (cycles)."""


class RobotMirrors(NamedTuple):
    """The mirrors of a robot's joint angles (joints, joints) and of its feet (feet, feet)."""

    joints: np.ndarray
    feet: np.ndarray


def find_robot_mirrors(kinematics: Kinematics, tree: KinematicTree) -> RobotMirrors | None:
    """Returns None unless the robot is symmetric, and its gait alternates left and right."""
    robot = kinematics.robot
    origins = tree.origins[1:]
    is_opposite = abs(origins[:, None] - REFLECTION * origins).max(-1) < TOLERANCE
    alignments = -(REFLECTION * tree.axes) @ tree.axes.T  # An axis is a pseudovector.
    joints = is_opposite * (abs(alignments) > 1 - TOLERANCE) * np.sign(alignments)
    limbs = np.array([np.isin(range(len(joints)), limb) for limb in kinematics.limbs], float)
    feet = ((limbs @ abs(joints))[:, None] == limbs).all(-1).astype(float)
    if any((abs(mirror).sum(0) != 1).any() for mirror in (joints, feet)):
        return None
    phases = np.array(robot.follow["phases"])
    differences = (
        robot.stance_angles @ joints - robot.stance_angles,
        robot.reach @ abs(joints) - robot.reach,
        (phases @ feet - phases) % 1 - 0.5,
    )
    is_symmetric = all(abs(values).max() < TOLERANCE for values in differences)
    return RobotMirrors(joints, feet) if is_symmetric else None


def is_symmetric(weights: Weights) -> bool:
    """Whether `weights`, which are NumPy arrays, are a result of `expand_weights`."""
    matrix = weights.second.matrix
    return np.array_equal(matrix, np.roll(matrix, len(matrix) // 2, (0, 1)))


def halve_weights(weights: Weights) -> Weights:
    """Returns the free parameters of a symmetric network that is as wide as `weights`."""
    half = len(weights.second.matrix) // 2
    first, second = (Layer(*(array[:, :half] for array in layer)) for layer in weights.layers[:2])
    return Weights(first, second, Layer(weights.last.matrix[:half], weights.last.bias))


def expand_weights(
    weights: Weights, input_mirror: torch.Tensor, output_mirror: torch.Tensor
) -> Weights:
    """Returns the network whose outputs are mirrored when its inputs are.

    Args:
        weights: As from `halve_weights`. Mirroring swaps the two halves of each hidden layer.
        input_mirror: (inputs, inputs)
        output_mirror: (outputs, outputs)
    """
    first, second, last = weights.layers
    swapped_matrix = second.matrix.roll(len(last.matrix), 0)
    return Weights(
        Layer(torch.cat([first.matrix, input_mirror @ first.matrix], 1), first.bias.repeat(1, 2)),
        Layer(torch.cat([second.matrix, swapped_matrix], 1), second.bias.repeat(1, 2)),
        Layer(
            torch.cat([last.matrix, last.matrix @ output_mirror]),
            (last.bias + last.bias @ output_mirror) / 2,
        ),
    )
