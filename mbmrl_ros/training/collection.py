"""Collection of training episodes in the simulator, in jobs that worker processes can run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

import numpy as np

from mbmrl_ros.config import Settings
from mbmrl_ros.control.controller import Controller
from mbmrl_ros.control.loop import ControlLoop
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.context import ContextSpace, Trait
from mbmrl_ros.models.network import Weights
from mbmrl_ros.planning.cem import sample_correlated_noise
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.faults import (
    TRAINING_STEPS,
    Faults,
    Schedule,
    get_fault_value,
    sample_training_schedule,
)
from mbmrl_ros.sim.simulator import Simulator
from mbmrl_ros.training.collection_policies import ActorPolicy, CollectionPolicy, ControllerPolicy
from mbmrl_ros.training.domain_randomization import (
    BIPED_PROBABILITIES,
    PPO_PROBABILITIES,
    PROBABILITIES,
    filter_schedule,
    remove_sensor_biases,
    sample_schedule,
    sample_sensor_settings,
)
from mbmrl_ros.training.replay_buffer import ReplayBuffer
from mbmrl_ros.utils.arrays import as_float32

FALL_TIMEOUT = 0.3
"""Time (s) after which a fallen robot is reset, if `resets_on_fall` is set."""
MEAN_COMMAND_DURATION = 3.0
"""Mean time (s) between two random commands."""
STAIRS_SPEED_RANGE = (0.2, 0.6)
"""The commanded speed towards stairs, as a fraction of the highest forward speed."""
STAIRS_END_DISTANCE = 1.7
"""Distance (m) beyond the first step at which a robot is reset."""
MAX_EPISODES_PER_JOB = 12
"""Maximum number of episodes that the policy controls as one batch."""
RANDOM_ACTION_STD = 1.8
"""Std of the actions before there is a checkpoint, in multiples of `exploration`."""


class EpisodeMetrics(NamedTuple):
    """The results of one training episode, exploration noise included.

    Attributes:
        reward: Sum of the rewards.
        tracking_error: Mean of the task's first error, such as the speed error in m/s. None for a
            task without errors.
        falls: Number of times that the robot fell.
    """

    reward: float
    tracking_error: float | None
    falls: int


type CollectionResult = tuple[ReplayBuffer, list[EpisodeMetrics]]
"""The recorded rows of a job, and the metrics of each of its episodes."""


def average_metrics(episodes: list[EpisodeMetrics]) -> dict[str, float | None]:
    """Returns the mean of each field over `episodes`, or None if it has no values."""
    columns = {name: [getattr(row, name) for row in episodes] for name in EpisodeMetrics._fields}
    return {
        name: fmean(values) if values and None not in values else None
        for name, values in columns.items()
    }


@dataclass
class TrainingEpisode:
    """An episode of `TRAINING_STEPS` steps, within which a flipped robot is reset.

    Attributes:
        simulator: Runs the episode.
        contexts: Encodes the true context of each step.
        sample_schedule: Returns the fault schedule for each reset.
        resets_on_fall: Whether a robot that stays fallen is reset too. The actor-critic does not
            use the states after a fall.
        rng: Source of seeds and commands.
        initial_state: Measured state for the first reset, or None to start at rest.
        reward: Sum of the rewards so far.
        fall_count: Number of falls so far.
        velocity_errors: Each step's travel velocity minus its command, in m/s and rad/s.
        rows: One single-row buffer for each recorded state.
    """

    simulator: Simulator
    contexts: ContextSpace
    sample_schedule: Callable[[], Schedule]
    resets_on_fall: bool
    rng: np.random.Generator
    initial_state: np.ndarray | None = None
    reward: float = 0.0
    fall_count: int = 0
    velocity_errors: list[np.ndarray] = field(default_factory=list)
    rows: list[ReplayBuffer] = field(default_factory=list)
    _encoded_faults: Faults | None = None

    def reset(self) -> None:
        """Resets the simulator with a new fault schedule and command, and records the state."""
        simulator = self.simulator
        simulator.schedule = filter_schedule(simulator.plant, self.sample_schedule())
        simulator.reset(int(self.rng.integers(2**31)), self.initial_state)
        self.initial_state = None
        simulator.cmd_vel = simulator.task.random_commands(1, self.rng)[0]
        if simulator.schedule.get(0, {}).get("stairs"):
            heading = get_fault_value(simulator.schedule[0], "stairs_heading")
            direction = np.array([np.cos(heading), np.sin(heading), 0]) + self.rng.normal(0, 0.1, 3)
            speed = self.rng.uniform(*STAIRS_SPEED_RANGE) * simulator.task.ranges[1, 0]
            simulator.cmd_vel = simulator.task.limit_command(speed * direction)
        self._fallen_steps = 0
        self._record_state(as_float32(np.zeros((1, simulator.task.memory_size))))

    def step(self, action: np.ndarray, memory: np.ndarray) -> None:
        """Applies `action` (joints,), and records the next state with the task's `memory`."""
        simulator = self.simulator
        robot = simulator.robot
        task = simulator.task
        simulator.set_setpoint(robot.drive.to_setpoint(action))
        self.reward += simulator.step()
        self.velocity_errors.append(simulator.travel - simulator.cmd_vel[robot.body.travel])
        stairs = simulator.plant.ground.stairs
        if self.rng.random() < robot.dt / MEAN_COMMAND_DURATION and not stairs:
            simulator.cmd_vel = task.random_commands(1, self.rng)[0]
        self._record_state(memory[None])
        self._fallen_steps = self._fallen_steps + 1 if simulator.fallen else 0
        self.fall_count += self._fallen_steps == 1
        has_timed_out = self._fallen_steps >= robot.count_steps(FALL_TIMEOUT)
        has_passed = stairs and stairs.compute_distances(simulator.positions) > STAIRS_END_DISTANCE
        is_flipped = task.is_flipped(simulator.positions)
        if (self.resets_on_fall and has_timed_out) or is_flipped or has_passed:
            self.reset()

    def compute_metrics(self) -> EpisodeMetrics:
        """Summarises the steps so far."""
        errors = self.simulator.task.errors(np.array(self.velocity_errors))
        tracking_error = next((float(values.mean()) for values in errors.values()), None)
        return EpisodeMetrics(self.reward, tracking_error, self.fall_count)

    def _record_state(self, memory: np.ndarray) -> None:
        simulator = self.simulator
        plant = simulator.plant
        action = simulator.robot.drive.to_action(simulator.active_setpoint)[None]
        if plant.faults is not self._encoded_faults:
            self._encoded_faults = plant.faults
            self._context = self.contexts.encode_faults(plant.faults)
        context = self._context[None].copy()
        # `motors` is a trait, so it is not part of each joint's strength.
        common_strength = get_fault_value(plant.faults, "motors") or 1
        context[:, self.contexts.parts.strength] = plant.strength / common_strength
        state = plant.get_centred_state()._replace(action=action)
        is_hanging = "hanging" in plant.faults
        self.rows.append(ReplayBuffer(*state, context, memory, [plant.steps], [is_hanging]))


def collect_episodes(
    episodes: list[TrainingEpisode],
    policy: CollectionPolicy,
    noise_stds: np.ndarray,
    rng: np.random.Generator,
) -> ReplayBuffer:
    """Runs `episodes` as one batch, and returns their rows, one episode after another.

    Args:
        episodes: They are reset first.
        policy: Selects the actions.
        noise_stds: (episodes,) std of the time-correlated noise on the actions.
        rng: Source of that noise.
    """
    shape = (TRAINING_STEPS, len(episodes[0].simulator.robot.joints))
    noise = [std * sample_correlated_noise(rng, shape, rng.uniform(0, 0.9)) for std in noise_stds]
    simulators = [episode.simulator for episode in episodes]
    for episode in episodes:
        episode.reset()
    for step_noise in np.stack(noise, 1):
        latest_rows = ReplayBuffer.from_parts([episode.rows[-1] for episode in episodes])
        actions, memories = policy.act(simulators, latest_rows, step_noise)
        for episode, action, memory in zip(episodes, actions, memories, strict=True):
            episode.step(action, memory)
    return ReplayBuffer.from_parts([row for episode in episodes for row in episode.rows])


@dataclass(frozen=True)
class CollectionJob:
    """A picklable description of episodes to collect.

    Attributes:
        robot: The simulated robot.
        settings: For the simulator and the controller.
        traits: Those in the context, which are randomized.
        checkpoint: Selects the actions. Without one they are random.
        uses_planner: Whether the whole controller acts, instead of its policy alone.
        initial_states: For each episode a measured state, or None to start at rest.
        rng: Source of all randomness.
    """

    robot: Robot
    settings: Settings
    traits: tuple[Trait, ...]
    checkpoint: Checkpoint | None
    uses_planner: bool
    initial_states: list[np.ndarray | None]
    rng: np.random.Generator

    def split(self) -> Iterator["CollectionJob"]:
        """Yields one job for each planned episode, and one for each batch of the others."""
        settings = self.settings
        count = len(self.initial_states)
        max_planned = min(settings.planned_episodes, count) if settings.guide else count
        planned_count = max_planned if self.uses_planner else 0
        bounds = [*range(planned_count), *range(planned_count, count, MAX_EPISODES_PER_JOB), count]
        for start, stop, rng in zip(bounds, bounds[1:], self.rng.spawn(len(bounds)), strict=False):
            yield replace(
                self,
                uses_planner=start < planned_count,
                initial_states=self.initial_states[start:stop],
                rng=rng,
            )

    def with_policy(self, policy: Weights) -> "CollectionJob":
        """Returns this job with `policy` in its checkpoint."""
        assert self.checkpoint
        networks = self.checkpoint.networks | {"policy": policy}
        return replace(self, checkpoint=replace(self.checkpoint, networks=networks))

    def run(self) -> CollectionResult:
        """Collects the episodes."""
        robot = self.robot
        settings = self.settings
        rng = self.rng
        count = len(self.initial_states)
        if self.uses_planner and settings.guide:
            settings = replace(settings, **sample_sensor_settings(rng))
        simulators = [
            Simulator(remove_sensor_biases(robot), settings, {0: {}}) for _ in range(count)
        ]
        has_actor_critic = settings.guide_updates > 0
        if has_actor_critic:
            plant = simulators[0].plant
            has_ppo_policy = self.checkpoint and self.checkpoint.has_ppo_policy
            probabilities = PPO_PROBABILITIES if has_ppo_policy else PROBABILITIES
            probabilities = BIPED_PROBABILITIES if robot.is_biped else probabilities
            schedule_sampler = partial(
                sample_schedule, plant.kinematics, self.traits, rng, probabilities
            )
        else:
            schedule_sampler = partial(sample_training_schedule, robot, rng)
        contexts = ContextSpace(robot, self.traits)
        episodes = [
            TrainingEpisode(simulator, contexts, schedule_sampler, has_actor_critic, rng, state)
            for simulator, state in zip(simulators, self.initial_states, strict=True)
        ]
        scales = rng.random(count) ** 2 if self.checkpoint else np.full(count, RANDOM_ACTION_STD)
        rows = collect_episodes(episodes, self._make_policy(), settings.exploration * scales, rng)
        return rows, [episode.compute_metrics() for episode in episodes]

    def _make_policy(self) -> CollectionPolicy:
        if not self.checkpoint:
            return CollectionPolicy()
        if not self.uses_planner:
            return ActorPolicy(self.checkpoint, self.rng)
        # Small plans are faster on the CPU, and a speed limit would prevent learning new speeds.
        settings = replace(self.settings, device="cpu", top_speed="off")
        return ControllerPolicy(ControlLoop(Controller(self.robot, self.checkpoint, settings)))
