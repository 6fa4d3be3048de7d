"""PPO's environment for the self-righting policy: get up from any pose, with any one fault."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from mbmrl_ros.models.righting import RightingEncoder, SensorReading
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.sim.batched.plant import JointFaults, PlantParameters, PlantState
from mbmrl_ros.sim.batched.spatial import dot, quaternion_to_matrix, transform
from mbmrl_ros.training.domain_randomization import sample_faults
from mbmrl_ros.training.ppo.environment import (
    PARAMETER_SIGNS,
    BatchedEnvironment,
    Noise,
    StepResult,
    is_stable,
    select_record,
)
from mbmrl_ros.training.ppo.symmetry import REFLECTION, find_robot_mirrors
from mbmrl_ros.utils.arrays import Array, concatenate


@dataclass(frozen=True)
class EpisodeConfig:
    """The distribution of the episodes. A robot is dropped, and the policy takes over later.

    Attributes:
        duration: Of the policy's control, in s.
        max_settling_time: Longest time (s) before it.
        fault_types: Probability of each `FaultType`.
        overturned_probability: That the roll is beyond 90°; otherwise it is uniform.
        limp_probability: That the motors only brake at first; otherwise they hold their angles.
        limp_damping: Their damping then, in limits per rad/s.
    """

    duration: float = 3.5
    max_settling_time: float = 0.8
    fault_types: tuple[float, ...] = (0.3, 0.55, 0.05, 0.03, 0.02, 0.02, 0.03)
    overturned_probability: float = 0.7
    limp_probability: float = 0.5
    limp_damping: float = 0.06


@dataclass(frozen=True)
class RewardConfig:
    """The weights of the reward's terms. Those named as in `Collisions` are costs.

    Attributes:
        upright: On π minus the tilt, in rad.
        height: On the base's height as a fraction of `follow.height`, up to `full_height`.
        full_height: See `height`.
        pose: On the closeness to the stance at rest. It and `height` count only when upright.
        upright_cosines: The cosines of the tilt between which the robot becomes upright.
        effort: On the squared torques, as fractions of their limits.
        smoothness: On the squared change of the action.
        joint_speed: On the squared joint rates, in (rad/s)².
        base_speed: On the base's squared angular velocity, in (rad/s)².
    """

    upright: float = 1.0
    height: float = 2.0
    full_height: float = 0.85
    pose: float = 1.0
    upright_cosines: tuple[float, float] = (0.6, 0.97)
    effort: float = 0.05
    smoothness: float = 0.12
    joint_speed: float = 0.0004
    base_speed: float = 0.008
    trunk: float = 0.5
    impacts: float = 0.3
    self_penetration: float = 0.5


EPISODES = EpisodeConfig()
REWARDS = RewardConfig()


class RightingEpisode(NamedTuple):
    """The state of an episode.

    Attributes:
        parameters: The robot and its ground.
        plant: The robot's state.
        faults: The robot's faults.
        settling_faults: Those that apply until the policy takes over.
        step: The number of steps since then, which is negative before.
        is_done: Whether the next step starts a new episode.
        averages: The moving averages of `RightingEncoder`.
    """

    parameters: PlantParameters
    plant: PlantState
    faults: JointFaults
    settling_faults: JointFaults
    step: Array
    is_done: Array
    averages: Array


class RightingEnvironment(BatchedEnvironment):
    """The policy reads the inputs of `RightingEncoder`. Its error is 1 until the robot stands."""

    def __init__(
        self, robot: Robot, episode_count: int, device: str, rng: np.random.Generator
    ) -> None:
        self._encoder = RightingEncoder(robot)
        super().__init__(robot, episode_count, device, rng)

    def get_mirrors(self) -> tuple[np.ndarray, np.ndarray] | None:
        if not (mirrors := find_robot_mirrors(self._kinematics, self._plant.tree)):
            return None
        joints = mirrors.joints
        vector = np.diag(REFLECTION)
        values = block_diag(vector, joints, joints)
        privileged = block_diag(1, vector, abs(joints), abs(joints), np.diag(PARAMETER_SIGNS))
        return block_diag(values, values, -vector, joints, joints, privileged), joints

    def _sample_episode(
        self, parameters: PlantParameters, rng: np.random.Generator
    ) -> RightingEpisode:
        robot = self._robot
        faults = sample_faults(self._kinematics, rng, EPISODES.fault_types)
        joint_faults = JointFaults.from_faults(faults, tuple(robot.joints))
        settling_faults = joint_faults
        if rng.random() < EPISODES.limp_probability:
            brake = EPISODES.limp_damping * robot.limits
            settling_faults = joint_faults._replace(strength=0 * brake, brake=brake)
        max_offset = 1 / 2 if rng.random() < EPISODES.overturned_probability else 1
        roll = math.pi * (1 + rng.uniform(-max_offset, max_offset))
        offsets = rng.random() ** 0.5 * rng.uniform(-1, 1, len(robot.joints))
        angles = (robot.stance_angles + robot.reach * offsets).clip(*self._kinematics.ranges)
        height = robot.follow["height"] * rng.uniform(1.1, 1.3)
        euler_angles = (roll, rng.normal(0, 0.25), rng.uniform(-math.pi, math.pi))
        return RightingEpisode(
            parameters=parameters,
            plant=self._make_plant_state((0, 0, height), euler_angles, angles),
            faults=joint_faults,
            settling_faults=settling_faults,
            step=-rng.integers(robot.count_steps(EPISODES.max_settling_time)),
            is_done=1,
            averages=np.zeros(self._encoder.average_count),
        )

    def _advance_episodes(
        self,
        episode: RightingEpisode,
        candidate: RightingEpisode,
        action: Array,
        noise: Noise,
        difficulty: Array,
    ) -> tuple[RightingEpisode, StepResult]:
        is_new = episode.is_done
        is_active = episode.step >= 0
        previous_action = episode.plant.action
        action = self._encoder.limit_action(action, _read_sensors(episode))
        action = np.where(is_active, action, previous_action)
        faults = select_record(is_active, episode.faults, episode.settling_faults)
        plant, applied, forces = self._plant.step(episode.parameters, faults, episode.plant, action)
        episode = episode._replace(plant=plant, averages=is_active * episode.averages)
        episode = select_record(is_new, candidate, episode)

        reading = _read_sensors(episode)
        reward, is_standing = self._compute_reward(
            episode, reading, applied, forces, action - previous_action
        )
        position_noise, velocity_noise = self._robot.sensor_noise
        stds = (4 * position_noise[:3], velocity_noise[:3], position_noise[6:], velocity_noise[6:])
        noisy_reading = SensorReading._make(
            values + std * noise.draw_values(len(std))
            for values, std in zip(reading, stds, strict=True)
        )
        inputs, averages = self._encoder.compute_inputs(
            noisy_reading, episode.plant.action, episode.averages
        )
        body = episode.plant.body
        rotation = quaternion_to_matrix(body.orientation)
        privileged_inputs = [
            3 * body.position[..., 2:] / self._robot.follow["height"] - 2,
            transform(rotation.swapaxes(-1, -2), body.twist[..., 3:]),
            2 - 2 * episode.faults.strength,
            2 * episode.faults.lock,
            self._summarize_parameters(episode.parameters),
        ]
        is_terminal = 1 - is_stable(body)
        is_over = episode.step >= self._robot.count_steps(EPISODES.duration)
        episode = episode._replace(
            step=episode.step + 1, is_done=np.maximum(is_terminal, is_over), averages=averages
        )
        is_valid = is_active * (1 - is_new)
        return episode, StepResult(
            inputs, concatenate(privileged_inputs), reward, 1 - is_standing, is_terminal, is_valid
        )

    def _compute_reward(
        self,
        episode: RightingEpisode,
        reading: SensorReading,
        applied: Array,
        forces: Array,
        action_change: Array,
    ) -> tuple[Array, Array]:
        """Returns the reward, and whether the robot stands, each (episodes, 1)."""
        body = episode.plant.body
        collisions = self._measure_collisions(body, forces)
        cosine = reading.up[..., 2:]
        low, high = REWARDS.upright_cosines
        uprightness = ((cosine - low) / (high - low)).clip(0, 1)
        height = body.position[..., 2:] / (REWARDS.full_height * self._robot.follow["height"])
        deviations = episode.faults.strength * (body.angles - self._robot.stance_angles)
        motion = dot(deviations, deviations) + dot(body.twist, body.twist)
        standing_reward = REWARDS.height * height.clip(0, 1) + REWARDS.pose / (1 + motion)
        reward = REWARDS.upright * np.arccos(-cosine.clip(-1, 1))
        reward = reward + uprightness * (standing_reward + REWARDS.trunk * (1 - collisions.trunk))
        reward = reward - REWARDS.impacts * collisions.impacts
        reward = reward - REWARDS.self_penetration * collisions.self_penetration
        for weight, values in (
            (REWARDS.effort, applied),
            (REWARDS.smoothness, action_change),
            (REWARDS.joint_speed, body.rates),
            (REWARDS.base_speed, body.twist[..., :3]),
        ):
            reward = reward - weight * dot(values, values)
        return reward, (uprightness * height > 2 / 3) * (collisions.trunk <= 0)


def _read_sensors(episode: RightingEpisode) -> SensorReading:
    """Returns the reading without noise."""
    body = episode.plant.body
    gravity = episode.parameters.body.gravity
    to_base = quaternion_to_matrix(body.orientation).swapaxes(-1, -2)
    return SensorReading(
        up=transform(to_base, gravity / -(dot(gravity, gravity) ** 0.5)),
        angular_velocity=transform(to_base, body.twist[..., :3]),
        angles=body.angles + episode.parameters.zero_error,
        rates=episode.plant.filtered_rates,
    )
