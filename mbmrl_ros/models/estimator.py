"""Inputs and outputs of the state estimator network, for a robot with only an IMU and encoders.

Those sensors do not measure the base's height and linear velocity, or the floor's shape. A foot in
contact is stationary, so leg kinematics determine all three. The network learns from the last few
steps which feet are in contact, and whether they slip.
"""

import numpy as np

from mbmrl_ros.models.actor_critic import CONTACT_HEIGHT_SCALE
from mbmrl_ros.models.dynamics import Dynamics
from mbmrl_ros.robot.state import State
from mbmrl_ros.utils.arrays import Array, ArrayContainer, as_float32, concatenate

FRAME_COUNT = 6
"""Number of consecutive frames that the network reads, the newest first."""
HEIGHT_SCALE = 0.03
"""Scale (m) of the outputs for the base's height and the floor's heights."""
VELOCITY_SCALE = 0.15
"""Scale (m/s) of the outputs for the base's linear velocity."""
SLOPE_TILT_SCALE = 0.1
"""Scale (rad) of the outputs for the slope tilt."""


class Estimator(ArrayContainer):
    """Converts between states and the estimator network's inputs and outputs.

    A *masked* state holds only what the sensors measure. Its tilts are relative to gravity, its
    height is the training data's mean, and its other unmeasured values are 0.

    Attributes:
        dynamics: The dynamics model, for its kinematics and normalization scales.
        output_count: The number of outputs: the height (1), the linear velocity (3), the slope
            tilt (2), and the floor's height under each contact point.
    """

    def __init__(self, dynamics: Dynamics) -> None:
        self.dynamics = dynamics
        base = dynamics.body
        identity = np.eye(dynamics.size)
        self._translation_axes = as_float32(identity[base.translation_indices])
        self._tilt_axes = as_float32(identity[base.tilts])
        self._measured_mask = 1 - self._translation_axes.sum(0)
        self._height_axis = self._translation_axes[-1]
        self._mean_height_offset = dynamics.scales.state_mean[0] * self._height_axis

        part_scales = [HEIGHT_SCALE, VELOCITY_SCALE, SLOPE_TILT_SCALE, HEIGHT_SCALE]
        part_sizes = [1, 3, 2, dynamics.contacts.point_count]
        self._output_scale = as_float32(np.repeat(part_scales, part_sizes))
        self.output_count = len(self._output_scale)

    def mask_unmeasured(self, state: State) -> State:
        """Returns the masked state of `state`."""
        measured_positions = state.positions * self._measured_mask + state.lean @ self._tilt_axes
        positions = measured_positions + self._mean_height_offset
        velocities = state.velocities * self._measured_mask
        return state._replace(positions=positions, velocities=velocities).with_flat_floor()

    def compute_frame(self, masked_state: State) -> Array:
        """Returns the network's inputs (..., frame size) for one result of `mask_unmeasured`."""
        dynamics = self.dynamics
        motion = dynamics.compute_motion(masked_state)
        torques = dynamics.compute_torques(masked_state, masked_state.action)
        point_heights = (motion.heights / CONTACT_HEIGHT_SCALE).clip(-3, 3)
        point_velocities = motion.speeds / dynamics.scales.speed_scale
        scaled_torques = 4 * dynamics.scales.torque_scale * torques
        return concatenate([motion.standard, point_heights, point_velocities, scaled_torques])

    def compute_targets(self, state: State) -> Array:
        """Returns the training targets, shape (..., output_count), for a ground-truth `state`."""
        height_deviation = (state.positions - self._mean_height_offset) @ self._height_axis[:, None]
        linear_velocity = state.velocities @ self._translation_axes.T
        relative_floor_heights = state.ground - height_deviation
        targets = [height_deviation, linear_velocity, state.lean, relative_floor_heights]
        return concatenate(targets) / self._output_scale

    def complete_state(self, masked_state: State, outputs: Array) -> State:
        """Fills in the unmeasured values of a state. It is the inverse of `compute_targets`.

        Args:
            masked_state: The result of `mask_unmeasured`.
            outputs: The network's outputs, shape (..., output_count).
        """
        estimates = outputs * self._output_scale
        height_deviation = estimates[..., 0:1]
        linear_velocity = estimates[..., 1:4]
        slope_tilt = estimates[..., 4:6]
        relative_floor_heights = estimates[..., 6:]

        positions = masked_state.positions + height_deviation * self._height_axis
        positions = positions - slope_tilt @ self._tilt_axes
        velocities = masked_state.velocities + linear_velocity @ self._translation_axes
        ground = relative_floor_heights + height_deviation
        return State(positions, velocities, slope_tilt, ground, masked_state.action)
