"""PPO's environment for the task's policy: flat ground and stairs, with faulty joints."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from mbmrl_ros.models.actor_critic import ContextFeatures
from mbmrl_ros.models.context import Context
from mbmrl_ros.models.dynamics import Dynamics
from mbmrl_ros.planning.rollout import compute_fault_severity
from mbmrl_ros.robot.faults import TRAINING_STEPS, Faults
from mbmrl_ros.robot.stairs import STEP_DEPTH
from mbmrl_ros.robot.state import Motion, State
from mbmrl_ros.sim.batched.ground import Ground
from mbmrl_ros.sim.batched.plant import (
    JointFaults,
    PlantParameters,
    PlantState,
    compute_centred_base,
)
from mbmrl_ros.sim.batched.spatial import dot
from mbmrl_ros.tasks import Step, Task
from mbmrl_ros.tasks.follow import FollowTask
from mbmrl_ros.training.domain_randomization import BIPED_PROBABILITIES, sample_faults
from mbmrl_ros.training.ppo.context_errors import ContextEstimate
from mbmrl_ros.training.ppo.environment import (
    PARAMETER_SIGNS,
    BatchedEnvironment,
    Collisions,
    Noise,
    StepResult,
    is_stable,
    select_record,
)
from mbmrl_ros.training.ppo.policy_inputs import list_measured_inputs, make_input_mirror
from mbmrl_ros.training.ppo.symmetry import REFLECTION, find_robot_mirrors
from mbmrl_ros.utils.arrays import Array, concatenate


@dataclass(frozen=True)
class EpisodeConfig:
    """The distribution of the episodes. A triple is for no, one and several faulty joints.

    Attributes:
        fault_types: Probability of each `FaultType`.
        fault_timings: Probability that the faults start later, are constant, or are repaired.
        stairs_probabilities: That an episode is on stairs.
        step_heights: The highest step, as a fraction of `variation.stairs`.
        step_depths: Range of the steps' depth, in multiples of `STEP_DEPTH`.
        stairs_speed: Highest commanded speed on stairs, as a fraction of the task's highest.
        crossing_probability: That a robot on stairs is headed across them, with little turning.
        crossing_std: Of its direction of travel, in rad.
        crouch_probability: That a robot starts between its stance and its lying pose.
        event_interval: Mean time (s) between two commands, and between two pushes.
        velocity_stds: Range of the std of the estimated linear velocity's error, in m/s.
        stairs_velocity_std: The increase of that std per m of step height, in 1/s.
        velocity_correlation: Of that error between consecutive steps.
        trunk_terminations: Probability that a step with the trunk on level ground ends the episode,
            with at most one and with several faulty joints. Below 1, the policy still learns to go
            on after such a contact.
    """

    fault_types: tuple[float, ...] = (0.36, 0.25, 0.12, 0.04, 0.04, 0.04, 0.15)
    fault_timings: tuple[float, ...] = (0.55, 0.38, 0.07)
    stairs_probabilities: tuple[float, ...] = (0.6, 0.4, 0.08)
    step_heights: tuple[float, ...] = (1.0, 0.65, 0.4)
    step_depths: tuple[float, float] = (0.85, 1.25)
    stairs_speed: float = 0.65
    crossing_probability: float = 0.8
    crossing_std: float = 0.3
    crouch_probability: float = 0.25
    event_interval: float = 7.0
    velocity_stds: tuple[float, float] = (0.008, 0.045)
    stairs_velocity_std: float = 0.35
    velocity_correlation: float = 0.7
    trunk_terminations: tuple[float, float] = (0.3, 0.04)


@dataclass(frozen=True)
class RewardConfig:
    """The terms that PPO adds to the task's objective. Those named as in `Collisions` are costs.

    Attributes:
        alive: A bonus that exceeds the usual costs, including those of exploration.
        floor: A lower reward is compressed to stay positive, so that a fall never gains.
        faulty_limbs: The fraction of `limbs` that applies to a robot with a faulty joint.
        drift: On the moving average of the travel velocity's error: linear, and yaw.
        drift_time_constant: Of that average, in s.
        standing: On the mean joint speed at a zero command, in rad/s.
    """

    alive: float = 5.5
    floor: float = 2.0
    trunk: float = 3.0
    limbs: float = 0.5
    faulty_limbs: float = 0.2
    impacts: float = 0.3
    self_penetration: float = 1.0
    drift: tuple[float, float] = (3.0, 1.5)
    drift_time_constant: float = 0.25
    standing: float = 0.5


EPISODES = EpisodeConfig()
REWARDS = RewardConfig()
BIPED_NOISE_SCALE = 0.4
"""Factor on the noise of a biped's initial pose."""
SCAN_OFFSETS = np.linspace(-1, 1, 9)
"""Distances along x at which the critic reads the ground's height, in robot radii."""


class WalkingEpisode(NamedTuple):
    """The state of an episode.

    Attributes:
        parameters: The robot and its ground.
        plant: The robot's state.
        faults: The faults until `fault_step`.
        later_faults: The faults from then on.
        fault_step: Index of the step at which the faults change.
        step: The number of steps so far.
        is_done: Whether the next step starts a new episode.
        memory: The task's memory.
        estimate: The errors of the adapted context.
        noise_scale: Factor on the sensor noise.
        velocity_std: Of `velocity_error`, in m/s.
        velocity_error: The error of the estimated linear velocity, in m/s.
        drift: The moving average of the travel velocity minus the command.
    """

    parameters: PlantParameters
    plant: PlantState
    faults: JointFaults
    later_faults: JointFaults
    fault_step: Array
    step: Array
    is_done: Array
    memory: Array
    estimate: ContextEstimate
    noise_scale: Array
    velocity_std: Array
    velocity_error: Array
    drift: Array

    @property
    def active_faults(self) -> JointFaults:
        """The faults of the current step."""
        return select_record(self.step < self.fault_step, self.faults, self.later_faults)


class WalkingEnvironment(BatchedEnvironment):
    """The policy reads what `ContextFeatures.compute_inputs` builds for `task` and `dynamics`.

    The base's height, the ground and the traits are constant in those inputs, and the tilts are
    relative to gravity. The other arguments are those of `BatchedEnvironment`.
    """

    def __init__(
        self,
        task: Task,
        dynamics: Dynamics,
        episode_count: int,
        device: str,
        rng: np.random.Generator,
    ) -> None:
        self._task = task
        self._dynamics = dynamics
        self._input_indices = list_measured_inputs(dynamics, task)
        self._max_stairs_speed = EPISODES.stairs_speed * abs(task.ranges[:, :2]).max()
        self._stance_height = -dynamics.contacts.compute_heights(
            task.robot.to_centred(task.robot.make_rest_state())[0]
        ).min()
        super().__init__(task.robot, episode_count, device, rng)

    def get_mirrors(self) -> tuple[np.ndarray, np.ndarray] | None:
        if type(self._task) is not FollowTask:
            return None
        if not (mirrors := find_robot_mirrors(self._kinematics, self._plant.tree)):
            return None
        joints, feet = mirrors
        travel = np.diag([1, -1, -1])
        faults = block_diag(abs(joints), abs(joints))
        privileged = block_diag(
            *(np.eye(len(SCAN_OFFSETS)), feet, feet, np.kron(feet, np.eye(2)), -1, 1),
            *(travel, np.diag(REFLECTION), faults, 1, np.diag(PARAMETER_SIGNS)),
        )
        return block_diag(make_input_mirror(self._robot, joints), privileged), joints

    def _sample_episode(
        self, parameters: PlantParameters, rng: np.random.Generator
    ) -> WalkingEpisode:
        robot = self._robot
        joints = tuple(robot.joints)
        fault_types = (BIPED_PROBABILITIES if robot.is_biped else EPISODES).fault_types
        faults = sample_faults(self._kinematics, rng, fault_types)
        timings: list[tuple[Faults, Faults]] = [({}, faults), (faults, faults), (faults, {})]
        timing = timings[rng.choice(len(timings), p=EPISODES.fault_timings)]
        memory = np.zeros(self._task.memory_size)
        memory[:3] = self._task.random_commands(1, rng)[0]

        yaw = rng.uniform(-math.pi, math.pi)
        severity = min(len(faults), 2)
        if "stairs" in robot.variation and rng.random() < EPISODES.stairs_probabilities[severity]:
            bound = robot.variation["stairs"][int(rng.random() < 0.7)]
            height = bound * EPISODES.step_heights[severity] * rng.random() ** 0.5
            ground = Ground(height, STEP_DEPTH * rng.uniform(*EPISODES.step_depths), 0)
            gravity = self._kinematics.model.opt.gravity
            body = parameters.body._replace(ground=ground, gravity=gravity)
            parameters = parameters._replace(body=body)
            if rng.random() < EPISODES.crossing_probability:
                memory[1:3] *= rng.random() ** 2
                yaw = rng.normal(-math.atan2(memory[1], memory[0]), EPISODES.crossing_std)

        ground = parameters.body.ground
        noise_scale = BIPED_NOISE_SCALE if robot.is_biped else 1
        angles = robot.stance_angles + rng.normal(0, 0.1 * noise_scale, len(joints))
        if robot.lying and rng.random() < EPISODES.crouch_probability:
            angles += rng.random() * (np.array(list(robot.lying.values())) - robot.stance_angles)
        angles = angles.clip(*self._kinematics.ranges)
        tilts = rng.normal(0, 0.06 * noise_scale, 2)
        heights = self._dynamics.contacts.compute_heights(np.r_[0, 0, 0, 0, tilts, angles])
        x = ground.step_depth * rng.uniform(0, 1.4)
        position = (x, rng.random(), ground.bump_height / 2 - heights.min())
        velocity_std = rng.uniform(*EPISODES.velocity_stds)
        velocity_std += EPISODES.stairs_velocity_std * abs(ground.step_height) * rng.random()
        return WalkingEpisode(
            parameters=parameters,
            plant=self._make_plant_state(position, (*tilts, yaw), angles),
            faults=JointFaults.from_faults(timing[0], joints),
            later_faults=JointFaults.from_faults(timing[1], joints),
            fault_step=rng.integers(TRAINING_STEPS // 2),
            step=rng.integers(TRAINING_STEPS // 8),
            is_done=1,
            memory=memory,
            estimate=ContextEstimate.from_rng(len(joints), rng),
            noise_scale=1.5 * rng.random(),
            velocity_std=velocity_std,
            velocity_error=np.zeros(3),
            drift=np.zeros(3),
        )

    def _advance_episodes(
        self,
        episode: WalkingEpisode,
        candidate: WalkingEpisode,
        action: Array,
        noise: Noise,
        difficulty: Array,
    ) -> tuple[WalkingEpisode, StepResult]:
        task = self._task
        action = action.clip(-1, 1)
        if (
            "stairs" not in self._robot.variation
        ):  # Constant zeros remove their code from the trace.
            episode = _scale_stairs(episode, 0)
        is_new = episode.is_done
        memory = episode.memory
        faults = episode.active_faults
        plant, applied, forces = self._plant.step(
            episode.parameters, faults, self._apply_push(episode.plant, noise), action
        )
        episode = episode._replace(plant=plant, memory=task.remember(memory, action))
        episode = select_record(is_new, _scale_stairs(candidate, difficulty), episode)
        ground = episode.parameters.body.ground
        motion = self._compute_true_motion(episode)

        error = motion.velocities[..., :3] - memory[..., :3]
        drift_gain = (1 - is_new) * self._robot.dt / REWARDS.drift_time_constant
        drift = episode.drift + drift_gain * (error - episode.drift)
        collisions = self._measure_collisions(episode.plant.body, forces)
        step = Step(memory, action, applied, motion)
        reward = self._compute_reward(step, episode, collisions, drift)
        is_upright = task.compute_fall_margin(motion.positions)[..., None] > 0
        if self._robot.fall["trunk"]:
            has_contact = (1 - is_new) * collisions.trunk > 0
            is_upright = is_upright * (1 - has_contact * _draw_termination(episode, noise))
        is_terminal = 1 - is_upright * is_stable(episode.plant.body)

        is_on_stairs = abs(ground.step_height) > 0
        correlation = EPISODES.velocity_correlation
        innovation = (1 - correlation**2) ** 0.5 * episode.velocity_std * noise.draw_values(3)
        episode = episode._replace(
            step=episode.step + 1,
            is_done=np.maximum(is_terminal, episode.step >= TRAINING_STEPS),
            memory=self._update_command(episode.memory, candidate.memory, is_on_stairs, noise),
            estimate=episode.estimate.update_estimate(
                episode.active_faults,
                candidate.later_faults,
                is_on_stairs,
                _is_standing(memory),
                noise,
            ),
            velocity_error=correlation * episode.velocity_error + innovation,
            drift=drift,
        )
        policy_inputs, memory = self._observe_robot(episode, motion, noise)
        privileged_inputs = self._compute_privileged_inputs(episode, motion)
        speed_error = dot(drift[..., :2], drift[..., :2]) ** 0.5
        result = StepResult(
            policy_inputs, privileged_inputs, reward, speed_error, is_terminal, 1 - is_new
        )
        return episode._replace(memory=memory), result

    def _draw_event(self, noise: Noise) -> Array:
        """Returns (episodes, 1): 1 with a mean interval of `event_interval`."""
        return noise.draw_values(1) < NormalDist().inv_cdf(self._robot.dt / EPISODES.event_interval)

    def _apply_push(self, plant: PlantState, noise: Noise) -> PlantState:
        max_speed = max(map(abs, self._robot.variation.get("push", [0])))
        push = self._draw_event(noise) * max_speed / 3 * noise.draw_values(2)
        twist = plant.body.twist + push @ np.eye(2, 6, 3)
        return plant._replace(body=plant.body._replace(twist=twist))

    def _update_command(
        self, memory: Array, other_memory: Array, is_on_stairs: Array, noise: Noise
    ) -> Array:
        command = np.where(self._draw_event(noise), other_memory[..., :3], memory[..., :3])
        speed = dot(command[..., :2], command[..., :2]) ** 0.5
        scale = self._max_stairs_speed / (is_on_stairs * speed).clip(self._max_stairs_speed)
        return concatenate([scale * command, memory[..., 3:]])

    def _compute_true_motion(self, episode: WalkingEpisode) -> Motion:
        """Returns the state relative to the mean ground height under the contact points."""
        body = episode.plant.body
        base_positions, base_velocities = compute_centred_base(body)
        points = self._plant.locate_contact_points(body)
        ground = episode.parameters.body.ground.compute_heights(points[..., 0], points[..., 1])
        mean_height = ground.mean(-1, keepdims=True)
        positions = concatenate([base_positions - mean_height * np.eye(6)[3], body.angles])
        velocities = concatenate([base_velocities, body.rates])
        lean = 0 * positions[..., :2]
        state = State(positions, velocities, lean, ground - mean_height, episode.plant.action)
        return self._dynamics.compute_motion(state)

    def _compute_reward(
        self, step: Step, episode: WalkingEpisode, collisions: Collisions, drift: Array
    ) -> Array:
        severity = compute_fault_severity(*episode.active_faults[:2])
        limb_scale = 1 - (1 - REWARDS.faulty_limbs) * severity.max(-1, keepdims=True)
        collisions = collisions._replace(limbs=limb_scale * collisions.limbs)
        cost = sum(getattr(REWARDS, name) * value for name, value in collisions._asdict().items())
        for weight, errors in zip(REWARDS.drift, (drift[..., :2], drift[..., 2:]), strict=True):
            cost = cost + weight * dot(errors, errors) ** 0.5
        mean_speed = abs(episode.plant.body.rates).mean(-1, keepdims=True)
        cost = cost + REWARDS.standing * _is_standing(step.memory) * mean_speed
        reward = REWARDS.alive + self._task.objective(step, severity)[..., None] - cost
        floor = REWARDS.floor
        return np.where(reward > floor, reward, floor**2 / (2 * floor - reward))

    def _observe_robot(
        self, episode: WalkingEpisode, motion: Motion, noise: Noise
    ) -> tuple[Array, Array]:
        """Returns the policy's inputs, and the memory that includes the measured state."""
        robot = self._robot
        parameters = episode.parameters
        size = self._dynamics.size
        gravity = parameters.body.gravity
        slope = gravity[..., :1] / gravity[..., 2:]
        yaw = motion.positions[..., 2:3]
        tilts = motion.positions[..., 4:6] - slope * concatenate([np.sin(yaw), np.cos(yaw)])
        angles = episode.plant.body.angles + parameters.zero_error
        positions = concatenate(
            [0 * motion.positions[..., :4], tilts + parameters.imu_tilt, angles]
        )
        velocity_errors = episode.velocity_error @ np.eye(6)[robot.body.translation_indices]
        base_velocities = motion.velocities[..., :6] + velocity_errors
        velocities = concatenate([base_velocities, episode.plant.filtered_rates])
        is_measured = 1 - np.eye(size)[robot.body.translation_indices].sum(0)
        positions, velocities = (
            values + episode.noise_scale * (is_measured * std * noise.draw_values(size))
            for values, std in zip((positions, velocities), robot.sensor_noise, strict=True)
        )
        state = State(positions, velocities, motion.lean, 0 * motion.ground, motion.action)

        traits = 0 * yaw * np.ones(len(self._dynamics.context_space.traits))
        strength, lock = episode.estimate.sample_values(noise)
        features = ContextFeatures.from_context(Context(strength, lock, 0 * lock, traits))
        measured_motion = self._dynamics.compute_motion(state)
        inputs = features.compute_inputs(self._task, measured_motion, episode.memory)
        return inputs[..., self._input_indices], self._task.record_state(episode.memory, state)

    def _compute_privileged_inputs(self, episode: WalkingEpisode, motion: Motion) -> Array:
        parameters = episode.parameters
        body = episode.plant.body
        ground = parameters.body.ground
        radius = self._kinematics.radius
        x, y, z = np.split(body.position, 3, -1)
        scan = ground.compute_heights(x + radius * SCAN_OFFSETS, y) + (self._stance_height - z)
        feet_x = self._plant.locate_contact_points(body)[..., ::2, 0]
        edge_x, left, right = ground.find_edge(feet_x)
        yaw = motion.positions[..., 2:3]
        faults = episode.active_faults
        return concatenate(
            [
                4 * scan / radius,
                4 * (right - left) / radius,
                abs(np.sign(right - left)) * 3 * (feet_x - edge_x) / ground.step_depth,
                ((motion.heights - motion.ground) * 8 / radius).clip(-2, 2),
                np.sin(yaw),
                np.cos(yaw),
                5 * episode.drift,
                10 * episode.velocity_error,
                2 - 2 * faults.strength,
                2 * faults.lock,
                4 * abs(ground.step_height) / radius,
                self._summarize_parameters(parameters),
            ]
        )


def _draw_termination(episode: WalkingEpisode, noise: Noise) -> Array:
    """Returns (episodes, 1): 1 with a probability of `trunk_terminations`, and 0 on stairs."""
    fault_count = compute_fault_severity(*episode.active_faults[:2]).sum(-1, keepdims=True)
    threshold = np.where(fault_count <= 1, *map(NormalDist().inv_cdf, EPISODES.trunk_terminations))
    is_level = abs(episode.parameters.body.ground.step_height) <= 0
    return is_level * (noise.draw_values(1) < threshold)


def _is_standing(memory: Array) -> Array:
    return dot(memory[..., :3], memory[..., :3]) <= 0


def _scale_stairs(episode: WalkingEpisode, scale: Array) -> WalkingEpisode:
    body = episode.parameters.body
    body = body._replace(ground=body.ground._replace(step_height=scale * body.ground.step_height))
    return episode._replace(parameters=episode.parameters._replace(body=body))
