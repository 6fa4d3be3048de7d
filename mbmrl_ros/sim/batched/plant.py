"""The batched counterpart of `Plant`: rigid bodies with its motors, joints and sensors."""

from dataclasses import dataclass
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from mbmrl_ros.robot.bases.floating import MIN_PITCH_COSINE
from mbmrl_ros.robot.faults import (
    Faults,
    get_fault_value,
    get_joint_fault_values,
    get_motor_strengths,
    get_plant_value,
)
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.sim.actuators import TorqueSpeedCurve
from mbmrl_ros.sim.batched.ground import Ground
from mbmrl_ros.sim.batched.rigid_body import (
    BodyParameters,
    BodyState,
    compute_link_motions,
    step_bodies,
)
from mbmrl_ros.sim.batched.spatial import dot, quaternion_to_matrix, transform
from mbmrl_ros.sim.batched.tree import KinematicTree
from mbmrl_ros.sim.fault_validation import count_substeps
from mbmrl_ros.sim.plant import Plant
from mbmrl_ros.utils.arrays import Array, concatenate


@dataclass(frozen=True)
class JointConfig:
    """Constants of the joints. Torques are fractions of each joint's limit.

    Attributes:
        stiction_rate: Speed (rad/s) below which dry friction is viscous.
        limit_stiffness: Torque per rad beyond a limit of the joint's range.
        limit_damping: Torque per rad/s there.
        lock_damping: Torque per rad/s of a locked joint.
    """

    stiction_rate: float = 0.1
    limit_stiffness: float = 60.0
    limit_damping: float = 0.8
    lock_damping: float = 300.0


CONFIG = JointConfig()


class JointFaults(NamedTuple):
    """Each joint's fraction of delivered torque, lock (0 or 1) and brake (N·m·s/rad)."""

    strength: Array
    lock: Array
    brake: Array

    @staticmethod
    def from_faults(faults: Faults, joints: tuple[str, ...]) -> "JointFaults":
        """Converts one robot's `faults`. The arrays have the shape (joints,)."""
        lock, brake = (get_joint_fault_values(faults, joints, kind) for kind in ("lock", "brake"))
        return JointFaults(get_motor_strengths(faults, joints), lock, brake)


class PlantParameters(NamedTuple):
    """One draw of a robot's variation. The fields are named, and have units, as the faults are.

    Attributes:
        body: Those of the rigid bodies.
        gain: Each motor's delivered fraction of the commanded torque, without faults.
        zero_error: Each encoder's offset.
        imu_tilt: The errors of roll and pitch.
    """

    body: BodyParameters
    rotor: Array
    stiction: Array
    damping: Array
    gain: Array
    latency: Array
    torque_lag: Array
    velocity_filter: Array
    zero_error: Array
    imu_tilt: Array


class PlantState(NamedTuple):
    """The state of the bodies, the motors and the encoders.

    Attributes:
        body: That of the rigid bodies.
        motor_torques: The outputs of the torque lag, in N·m.
        filtered_rates: The outputs of the velocity filter, in rad/s.
        action: The last action.
        previous_action: The action before it.
    """

    body: BodyState
    motor_torques: Array
    filtered_rates: Array
    action: Array
    previous_action: Array


class BatchedPlant:
    """Simulates a robot without self-collision, backlash or encoder faults.

    Attributes:
        tree: The robot's constants.
    """

    def __init__(self, kinematics: Kinematics) -> None:
        self._kinematics = kinematics
        self._robot = kinematics.robot
        self.tree = KinematicTree(kinematics)
        self._curve = TorqueSpeedCurve(self._robot, {})
        self._substep_count = count_substeps(kinematics, 1)

    def read_parameters(self, plant: Plant, ground: Ground) -> PlantParameters:
        """Returns the parameters of `plant`, which has no joint faults, without a batch axis."""
        kinematics = self._kinematics
        model = plant.model
        faults = plant.faults
        dofs = model.jnt_dofadr[kinematics.joints]
        friction = model.geom_friction[[*kinematics.feet, *kinematics.terrain.geoms]].max(0)
        has_rolling_friction = model.geom_condim[kinematics.feet].max() == 6
        body = BodyParameters(
            base_inertia=self.tree.compute_inertia(model, 0),
            mass_scale=get_fault_value(faults, "mass"),
            gravity=model.opt.gravity.copy(),
            friction=friction[0],
            rolling_friction=friction[2] * has_rolling_friction,
            softness=get_fault_value(faults, "softness"),
            ground=ground,
        )
        return PlantParameters(
            body=body,
            rotor=model.dof_armature[dofs],
            stiction=model.dof_frictionloss[dofs],
            damping=model.dof_damping[dofs],
            gain=plant.actuators.compute_strength(0),
            latency=plant.actuators.command_delay.latency,
            torque_lag=get_plant_value(self._robot, faults, "torque_lag"),
            velocity_filter=get_plant_value(self._robot, faults, "velocity_filter"),
            zero_error=plant.actuators.read_encoders(0 * dofs, 0 * dofs)[0],
            imu_tilt=plant.imu_errors.get_tilt(faults),
        )

    def step(
        self, parameters: PlantParameters, faults: JointFaults, state: PlantState, action: Array
    ) -> tuple[PlantState, Array, Array]:
        """Follows `action` for one control period. The latency is at most two periods.

        Returns:
            The next state; the mean torques, as fractions of their limits; and the mean normal
            force (robots, shapes) on each shape, in N.
        """
        robot = self._robot
        count = self._substep_count
        dt = robot.dt / count
        body, motor_torques, filtered_rates, *old_actions = state
        torque_retention = parameters.torque_lag / (parameters.torque_lag + dt)
        rate_retention = parameters.velocity_filter / (parameters.velocity_filter + dt)
        gain = parameters.gain * faults.strength
        damping = (
            parameters.damping + faults.brake + CONFIG.lock_damping * robot.limits * faults.lock
        )
        torque_sum = 0
        force_sum = 0
        for index in range(count):
            delayed_action = old_actions[1]
            for age, newer_action in ((1, old_actions[0]), (0, action)):
                weight = (1 + index + age * count - parameters.latency / dt).clip(0, 1)
                delayed_action = delayed_action + weight * (newer_action - delayed_action)
            measured_angles = body.angles + parameters.zero_error
            fractions = robot.drive.compute_torques(delayed_action, measured_angles, body.rates)
            torques = gain * self._curve.clip_torques(robot.limits * fractions, body.rates)
            motor_torques = torques + torque_retention * (motor_torques - torques)
            passive_torques, joint_damping = self._compute_passive_terms(parameters, body, dt)
            joint_damping = joint_damping + damping
            body, forces = step_bodies(
                self.tree,
                parameters.body,
                body,
                motor_torques + passive_torques - joint_damping * body.rates,
                parameters.rotor + dt * joint_damping,
                dt,
            )
            filtered_rates = body.rates + rate_retention * (filtered_rates - body.rates)
            torque_sum = torque_sum + motor_torques
            force_sum = force_sum + forces
        next_state = PlantState(body, motor_torques, filtered_rates, action, state.action)
        return next_state, torque_sum / (count * robot.limits), force_sum / count

    def locate_contact_points(self, body: BodyState) -> Array:
        """Returns the contact points of `Kinematics` (robots, points, 3) in the world frame."""
        motions = compute_link_motions(self.tree, body)
        points = [motions[link].locate_point(point) for link, point in self.tree.contact_points]
        return body.position[..., None, :] + np.stack(points, -2)

    def compute_self_penetration(self, body: BodyState, margin: float) -> Array:
        """Returns the summed overlap (robots, 1) of different limbs, in units of `margin` (m).

        Each shape counts as one sphere at its centre, enlarged by half of `margin`.
        """
        motions = compute_link_motions(self.tree, body)
        limb_spheres = [
            [
                (motions[shape.link].locate_point(shape.points.mean(0)), shape.radius)
                for shape in self.tree.shapes
                if shape.link - 1 in limb[1:]
            ]
            for limb in self._kinematics.limbs
        ]
        overlap = 0 * body.angles[..., :1]
        for pair in combinations(limb_spheres, 2):
            for (first, first_radius), (second, second_radius) in product(*pair):
                offset = first - second
                distance = dot(offset, offset) ** 0.5 - (first_radius + second_radius)
                overlap = overlap + (1 - distance / margin).clip(0)
        return overlap

    def _compute_passive_terms(
        self, parameters: PlantParameters, body: BodyState, dt: float
    ) -> tuple[Array, Array]:
        """Returns the torques of the joint limits, and the damping of those and of dry friction."""
        limits = self._robot.limits
        excess = body.angles.clip(*self._kinematics.ranges) - body.angles
        limit_damping = limits * (CONFIG.limit_damping + dt * CONFIG.limit_stiffness)
        torques = CONFIG.limit_stiffness * limits * excess
        is_active = excess * (torques - limit_damping * body.rates) > 0
        friction_damping = parameters.stiction / abs(body.rates).clip(CONFIG.stiction_rate)
        return is_active * torques, is_active * limit_damping + friction_damping


def compute_centred_base(body: BodyState) -> tuple[Array, Array]:
    """Returns the base's positions and velocities (robots, 6) of `FloatingBase.to_centred`."""
    rotation = quaternion_to_matrix(body.orientation)
    forward_x, forward_y, forward_z = np.split(rotation[..., 0], 3, -1)
    cos_pitch = np.hypot(forward_x, forward_y) + 1e-9
    cos_yaw = forward_x / cos_pitch
    sin_yaw = forward_y / cos_pitch
    yaw, roll, pitch = np.split(
        np.arctan2(
            concatenate([forward_y, rotation[..., 2, 1:2], -forward_z]),
            concatenate([forward_x, rotation[..., 2, 2:], cos_pitch]),
        ),
        3,
        -1,
    )
    heading = np.stack([concatenate([cos_yaw, sin_yaw]), concatenate([-sin_yaw, cos_yaw])], -2)
    level_rates = transform(heading, body.twist[..., :2])
    roll_rate = level_rates[..., :1] / cos_pitch.clip(MIN_PITCH_COSINE)
    yaw_rate = body.twist[..., 2:3] - roll_rate * forward_z
    travel = transform(heading, body.twist[..., 3:5])
    return (
        concatenate([body.position[..., :2], yaw, body.position[..., 2:], roll, pitch]),
        concatenate([travel, yaw_rate, body.twist[..., 5:], roll_rate, level_rates[..., 1:]]),
    )
