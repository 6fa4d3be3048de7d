"""The dynamics model p̂θ, and the loss that adaptation minimizes.

The network predicts each velocity's change, and a small correction to the integration of each
position. The context's known effects are built in: a motor's strength scales its torque, and a
locked joint has zero velocity. The network learns the rest, such as the effect on the other joints.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mbmrl_ros.models.contacts import Contacts
from mbmrl_ros.models.context import Context, ContextSpace, Trait
from mbmrl_ros.models.network import Network, Weights
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.state import Motion, State
from mbmrl_ros.utils.arrays import Array, ArrayContainer, as_float32, concatenate

HUBER_THRESHOLD = 1.0
"""Error, in standard deviations of a target, above which the Huber loss is linear."""
FLOOR_PENETRATION_SCALE = 0.01
"""Floor penetration (m) at which the network's contact input saturates."""
LIMIT_PENETRATION_SCALE = 0.03
"""Angle (rad) beyond a joint limit at which the network's joint limit input saturates."""
CLEARANCE_SCALE = 0.02
"""Normalization scale (m) of a contact point's clearance."""
TORQUE_CHANGE_GAIN = 6.0
"""Factor on the preceding action's torque minus the new one's, as fractions of the limits."""
SLOPE_SCALE = 0.15
"""Normalization scale (rad) of the slope tilt."""


class Transition(NamedTuple):
    """One control step.

    Attributes:
        before: The state at the start of the step.
        action: The action applied during the step, in [-1, 1], shape (..., joints).
        after: The state at the end of the step.
    """

    before: State
    action: Array
    after: State


class ModelBatch(NamedTuple):
    """Transitions as inputs and targets of the dynamics network.

    Attributes:
        inputs: Network inputs, shape (..., transitions, inputs).
        targets: Normalized velocity changes, then normalized position corrections, shape
            (..., transitions, 2 * coordinates).
        unlocked_mask: 0 for the outputs of locked joints and 1 for all others, shaped as `targets`.
    """

    inputs: Array
    targets: Array
    unlocked_mask: Array

    def select_rows(self, index: slice) -> "ModelBatch":
        """Returns the transitions at `index`."""
        return ModelBatch(*(array[..., index, :] for array in self))

    def compute_errors(self, network: Network) -> Array:
        """Returns the predictions of `network` minus the targets, shaped as `targets`."""
        return network(self.inputs) * self.unlocked_mask - self.targets

    def compute_error_norms(self, network: Network) -> tuple[Array, Array]:
        """Returns the mean absolute and the RMS velocity error, each (..., transitions)."""
        coordinate_count = self.targets.shape[-1] // 2
        errors = self.compute_errors(network)[..., :coordinate_count]
        mean_absolute_error = abs(errors).sum(-1) / coordinate_count
        mean_squared_error = (errors * errors).sum(-1) / coordinate_count
        return mean_absolute_error, mean_squared_error**0.5


@dataclass(frozen=True)
class Scales(ArrayContainer):
    """Normalization statistics of the training data.

    Attributes:
        state_mean: Mean of the state features, which are the positions without the planar pose
            (m, rad) and then all velocities (m/s, rad/s), shape (features,).
        state_scale: Scale of the state features, shape (features,).
        speed_scale: Scale (m/s) of the contact points' velocities, shape (3 * points,).
        target_scale: Scale (m/s, rad/s) of the velocity changes, shape (coordinates,).
        correction_scale: Scale (m, rad) of the position corrections, shape (coordinates,). It is
            0 for a position that gets no correction.
        integration_weight: Fraction of a velocity's change that moves its position within the
            same step, shape (1,).
        torque_scale: The robot's torque limits divided by the limits that the networks' torque
            inputs are relative to, shape (joints,) or (1,).
    """

    state_mean: Array
    state_scale: Array
    speed_scale: Array
    target_scale: Array
    correction_scale: Array
    integration_weight: Array
    torque_scale: Array = field(default_factory=lambda: as_float32([1]))

    @property
    def statistics(self) -> tuple[Array, ...]:
        """The fields that are fitted to the training data: all but `torque_scale`."""
        return (
            self.state_mean,
            self.state_scale,
            self.speed_scale,
            self.target_scale,
            self.correction_scale,
            self.integration_weight,
        )

    @staticmethod
    def get_shapes(coordinate_count: int, planar_count: int, point_count: int) -> list[tuple[int]]:
        """Returns the expected shape of each array in `statistics`.

        Args:
            coordinate_count: The number of positions, which equals that of velocities.
            planar_count: The number of planar pose coordinates, which the networks do not read.
            point_count: The number of contact points.
        """
        feature_shape = (2 * coordinate_count - planar_count,)
        target_shape = (coordinate_count,)
        return [feature_shape, feature_shape, (3 * point_count,), target_shape, target_shape, (1,)]


class Dynamics(ArrayContainer):
    """The dynamics model without its parameters θ: input features, targets, integration and loss.

    Attributes:
        dt: The control period (s).
        body: The robot's base, which defines the coordinates.
        drive: The robot's drive, which converts actions to torques.
        contacts: The contact points' kinematics.
        scales: The normalization statistics.
        huber: Whether the loss is the Huber loss instead of the squared error.
        has_lag: Whether the network also reads the preceding action.
        context_space: The layout of the context vector.
        size: The number of coordinates: the length of the positions, and of the velocities.
    """

    def __init__(
        self,
        robot: Robot,
        contacts: Contacts,
        traits: tuple[Trait, ...],
        scales: Scales,
        huber: bool,
        has_lag: bool,
    ) -> None:
        self.dt = robot.dt
        self.body = robot.body
        self.drive = robot.drive
        self.contacts = contacts
        self.scales = scales
        self.huber = huber
        self.has_lag = has_lag
        self.context_space = ContextSpace(robot, traits)
        self.size = self.body.size + len(robot.joints)
        self._joints_to_coordinates = as_float32(np.eye(self.size)[self.body.joints])
        is_corrected = scales.correction_scale > 0
        self._inverse_correction_scale = as_float32(
            is_corrected / np.where(is_corrected, scales.correction_scale, 1)
        )

    @property
    def state_sizes(self) -> tuple[int, ...]:
        """The length of each field of a `State`."""
        body = self.body
        joint_count = self.size - body.size
        return self.size, self.size, len(body.TILT_AXES), self.contacts.point_count, joint_count

    def compute_motion(self, state: State) -> Motion:
        """Extends `state` with its standardized features and its contact points' kinematics."""
        features = concatenate([state.positions[..., self.body.height_index :], state.velocities])
        standardized = (features - self.scales.state_mean) / self.scales.state_scale
        contact_kinematics = self.contacts.compute_kinematics(state.positions, state.velocities)
        return Motion(*state, standardized, *contact_kinematics)

    def get_planar_velocity(self, std_count: float) -> Array:
        """Returns the planar velocity (m/s, rad/s) at the training mean plus `std_count` stds."""
        features = self.scales.state_mean + std_count * self.scales.state_scale
        velocities = features[-self.size :]
        return velocities[self.body.travel]

    def compute_torques(self, state: State | Motion, action: Array) -> Array:
        """Returns the torques that `action` commands in `state`, as fractions of the limits.

        `action` and the result have shape (..., joints).
        """
        joints = self.body.joints
        return self.drive.compute_torques(
            action, state.positions[..., joints], state.velocities[..., joints]
        )

    def clip_action(self, state: State | Motion, action: Array, low: Array, high: Array) -> Array:
        """Returns the action nearest to `action` whose torques in `state` are within bounds.

        Args:
            state: The state in which the action is applied.
            action: The unclipped action, shape (..., joints).
            low: Lower torque bounds, as fractions of the limits, broadcastable to `action`.
            high: Upper torque bounds, in the same form.
        """
        joints = self.body.joints
        return self.drive.clip_action(
            action, state.positions[..., joints], state.velocities[..., joints], low, high
        )

    def remove_encoder_offset(self, state: State, offset: Array) -> State:
        """Subtracts `offset` (rad), shape (..., joints), from the angles and targets of `state`."""
        return state._replace(
            positions=state.positions - offset @ self._joints_to_coordinates,
            action=self.drive.shift_action(state.action, -offset),
        )

    def compute_clearance(self, motion: Motion) -> Array:
        """Returns each contact point's normalized height above the floor, shape (..., points)."""
        return ((motion.heights - motion.ground) / CLEARANCE_SCALE).clip(-1, 3)

    def compute_inputs(self, motion: Motion, applied_torques: Array, context: Context) -> Array:
        """Builds the dynamics network's inputs.

        The dynamics are discontinuous where a foot reaches the floor or a joint reaches its
        limit, so both penetrations are explicit inputs.

        Args:
            motion: The state and its kinematics.
            applied_torques: Commanded torques times motor strengths, as fractions of the limits,
                shape (..., joints).
            context: The context to predict in.

        Returns:
            The network inputs, shape (..., inputs).
        """
        angles = motion.positions[..., self.body.joints]
        clearance = self.compute_clearance(motion)
        torque_scale = (1 - context.lock) * self.scales.torque_scale
        torques = applied_torques * torque_scale
        lag_inputs = []
        if self.has_lag:
            previous_torques = context.strength * self.compute_torques(motion, motion.action)
            lag_inputs = [TORQUE_CHANGE_GAIN * (previous_torques * torque_scale - torques)]
        floor_penetration = (clearance * (-CLEARANCE_SCALE / FLOOR_PENETRATION_SCALE)).clip(0, 1)
        angles_beyond_limits = angles - angles.clip(*self.contacts.joint_ranges)
        limit_penetration = (angles_beyond_limits / LIMIT_PENETRATION_SCALE).clip(-1, 1)
        return concatenate(
            [
                motion.standard,
                floor_penetration,
                limit_penetration,
                *self.drive.compute_model_inputs(torques, context.strength),
                *lag_inputs,
                clearance,
                motion.speeds / self.scales.speed_scale,
                motion.lean / SLOPE_SCALE,
                context.lock,
                context.traits,
            ]
        )

    def step(self, network: Network, motion: Motion, action: Array, context: Context) -> State:
        """Predicts the state after `action` (..., joints), with `network` in `context`."""
        applied_torques = context.strength * self.compute_torques(motion, action)
        scales = self.scales
        outputs = network(self.compute_inputs(motion, applied_torques, context))
        unlocked_mask = 1 - context.lock @ self._joints_to_coordinates
        velocity_change = outputs[..., : self.size] * scales.target_scale
        next_velocities = unlocked_mask * (motion.velocities + velocity_change)
        correction = unlocked_mask * outputs[..., self.size :] * scales.correction_scale
        displacement = self._integrate_velocities(motion.velocities, next_velocities)
        next_positions = motion.positions + displacement + correction
        return State(next_positions, next_velocities, motion.lean, motion.ground, action)

    def make_batch(self, transition: Transition, context: Context) -> ModelBatch:
        """Converts measured transitions to network inputs and targets: the inverse of `step`.

        Args:
            transition: Transitions as measured, including any encoder offset.
            context: The context that is assumed for them.
        """
        before = self.remove_encoder_offset(transition.before, context.offset)
        after = self.remove_encoder_offset(transition.after, context.offset)
        commanded_torques = self.compute_torques(transition.before, transition.action)
        applied_torques = context.strength * commanded_torques
        unlocked_mask = 1 - context.lock @ self._joints_to_coordinates

        velocity_change = after.velocities - unlocked_mask * before.velocities
        displacement = after.positions - before.positions
        correction = displacement - self._integrate_velocities(before.velocities, after.velocities)
        velocity_targets = velocity_change / self.scales.target_scale
        correction_targets = correction * self._inverse_correction_scale
        targets = concatenate([velocity_targets, correction_targets])

        inputs = self.compute_inputs(self.compute_motion(before), applied_torques, context)
        return ModelBatch(inputs, targets, concatenate([unlocked_mask, unlocked_mask]))

    def compute_loss(self, errors: Array) -> Array:
        """Computes equation 2: the mean negative log-likelihood, without its constant.

        Args:
            errors: Normalized prediction errors, shape (..., transitions, outputs).

        Returns:
            The loss, averaged over the transitions, shape (...).
        """
        derivative = self._compute_loss_derivative(errors)
        return (derivative * (errors - derivative / 2)).sum(-1).mean(-1)

    def compute_gradient(self, weights: Weights, batch: ModelBatch) -> Weights:
        """Returns the gradient of the loss on `batch` with respect to `weights`."""
        transition_count = batch.inputs.shape[-2]

        def compute_output_gradient(outputs: Array) -> Array:
            derivative = self._compute_loss_derivative(outputs - batch.targets)
            return derivative * batch.unlocked_mask / transition_count

        return weights.compute_gradient(batch.inputs, compute_output_gradient)

    def _integrate_velocities(self, velocities: Array, next_velocities: Array) -> Array:
        """Returns the displacement over one step, before the network's correction."""
        weight = self.scales.integration_weight
        return self.dt * (velocities + weight * (next_velocities - velocities))

    def _compute_loss_derivative(self, errors: Array) -> Array:
        return errors.clip(-HUBER_THRESHOLD, HUBER_THRESHOLD) if self.huber else errors
