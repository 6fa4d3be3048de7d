"""The base of PPO's environments: thousands of episodes, advanced by one compiled function."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from mbmrl_ros.jit.batch_program import BatchProgram
from mbmrl_ros.models.context import find_traits
from mbmrl_ros.robot.bases.floating import euler_to_quaternion
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.sim.batched.ground import Ground
from mbmrl_ros.sim.batched.plant import BatchedPlant, PlantParameters, PlantState
from mbmrl_ros.sim.batched.rigid_body import BodyState
from mbmrl_ros.sim.batched.spatial import dot
from mbmrl_ros.sim.plant import MAX_STABLE_VELOCITY, Plant
from mbmrl_ros.training.domain_randomization import filter_schedule, sample_robot_variation
from mbmrl_ros.utils.arrays import (
    Array,
    as_float32,
    concatenate,
    flatten_record,
    split_record,
    to_tensor,
)

MAX_ROBOT_COUNT = 1024
"""Robots in the pool of initial conditions, which is sampled once."""
EPISODES_PER_ROBOT = 24
SELF_COLLISION_MARGIN = 0.04
"""Distance between two limbs, as a fraction of the robot's radius, below which a cost applies."""
FULL_CONTACT_FRACTION = 0.1
"""Fraction of the robot's weight from which a contact counts fully."""
PARAMETER_SIGNS = (1, 1, -1, 1, 1, 1, 1, 1, 1, 1)
"""The signs of the values of `_summarize_parameters` for a robot's mirror image."""
IMPACT_THRESHOLD = 1.5
"""Contact force, in multiples of the robot's weight, above which a contact is an impact."""


class StepResult(NamedTuple):
    """The result of one step of each episode.

    Attributes:
        policy_inputs: (episodes, values) the next observation.
        privileged_inputs: (episodes, values) true values that only PPO's critic reads.
        reward: (episodes, 1)
        error: (episodes, 1) the tracking error, for reports.
        is_terminal: (episodes, 1) whether the robot has failed, so that no reward follows.
        is_valid: (episodes, 1) whether the action took effect. The step after an episode's last
            starts a new one, and is not valid.
    """

    policy_inputs: Array
    privileged_inputs: Array
    reward: Array
    error: Array
    is_terminal: Array
    is_valid: Array


class Collisions(NamedTuple):
    """Measures (episodes, 1) of undesired contacts, each about 1 for one such contact."""

    trunk: Array
    limbs: Array
    impacts: Array
    self_penetration: Array


class BatchedEnvironment(ABC):
    """Runs `episode_count` episodes, whose state is a record of nested named tuples.

    Attributes:
        states: (episodes, values) the flattened records.
        action_count: The number of joints.
    """

    NOISE_SIZE = 64
    """Gaussian values that each episode gets in each step."""

    def __init__(
        self, robot: Robot, episode_count: int, device: str, rng: np.random.Generator
    ) -> None:
        plant = Plant(robot)
        self.action_count = len(robot.joints)
        self._robot = robot
        self._kinematics = plant.kinematics
        self._plant = BatchedPlant(plant.kinematics)
        self._weight = (
            -plant.model.opt.gravity[2] * plant.model.body_subtreemass[plant.kinematics.trunk]
        )
        traits = find_traits(plant.kinematics)
        rows = []
        for _ in range(min(episode_count // 4, MAX_ROBOT_COUNT)):
            variation = sample_robot_variation(plant.kinematics, traits, rng)
            plant.reset(rng, {})
            plant.set_faults(filter_schedule(plant, {0: variation})[0])
            parameters = self._plant.read_parameters(plant, Ground(0, 1, variation.get("bumps", 0)))
            for _ in range(EPISODES_PER_ROBOT):
                self._template = self._sample_episode(parameters, rng)
                rows.append(np.hstack(flatten_record(self._template)))
        self._pool = to_tensor(as_float32(rows), device)
        self._program = BatchProgram(self._trace_step)
        self.states = self._pool[:1].repeat(episode_count, 1)

    def step(self, action: torch.Tensor, difficulty: float) -> StepResult:
        """Applies `action` (episodes, joints). `difficulty` (0 to 1) applies to new episodes."""
        count = len(action)
        rows = torch.randint(len(self._pool), (count,), device=action.device)
        noise = torch.randn(count, self.NOISE_SIZE + 4 * action.shape[1], device=action.device)
        difficulties = action.new_full((count, 1), difficulty)
        self.states, *results = self._program(
            self.states, self._pool[rows], action, noise, difficulties
        )
        return StepResult._make(result.nan_to_num_(0, 0, 0) for result in results)

    def get_mirrors(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Returns the mirrors of all inputs and of the action; None if there is no symmetry."""
        return None

    @abstractmethod
    def _sample_episode(self, parameters: PlantParameters, rng: np.random.Generator) -> Any:
        """Returns the initial record, without a batch axis, of an episode of that robot."""

    @abstractmethod
    def _advance_episodes(
        self, episode: Any, candidate: Any, action: Array, noise: "Noise", difficulty: Array
    ) -> tuple[Any, StepResult]:
        """Steps `episode`, or replaces it by the initial record `candidate` if it has ended."""

    def _trace_step(
        self, states: Array, candidates: Array, action: Array, noise: Array, difficulty: Array
    ) -> Sequence[Array]:
        episode, candidate = (split_record(array, self._template) for array in (states, candidates))
        episode, result = self._advance_episodes(
            episode, candidate, action, Noise(noise), difficulty
        )
        return [concatenate(flatten_record(episode)), *result]

    def _make_plant_state(
        self, position: Sequence[float], euler_angles: Sequence[float], angles: np.ndarray
    ) -> PlantState:
        """Returns a robot at rest whose drives hold `angles`, without a batch axis."""
        zeros = 0 * angles
        orientation = np.array(euler_to_quaternion(*euler_angles))
        body = BodyState(np.array(position), orientation, angles, np.zeros(6), zeros)
        action = ((angles - self._robot.stance_angles) / self._robot.reach).clip(-1, 1)
        return PlantState(body, zeros, zeros, action, action)

    def _summarize_parameters(self, parameters: PlantParameters) -> Array:
        """Returns the robot's main differences from its description, each of order 1."""
        body = parameters.body
        nominal = self._plant.tree.inertias[0]
        return concatenate(
            [
                2 * (body.base_inertia.mass / nominal.mass - 1),
                15 * (body.base_inertia.centre - nominal.centre) / self._kinematics.radius,
                2 * (body.friction - 1),
                body.gravity[..., :1] / 2,
                20 * body.ground.bump_height / self._kinematics.radius,
                5 * (parameters.gain.mean(-1, keepdims=True) - 1),
                25 * (parameters.damping / self._robot.limits).mean(-1, keepdims=True),
                2 * (parameters.latency + parameters.torque_lag) / self._robot.dt - 1,
            ]
        )

    def _measure_collisions(self, body: BodyState, forces: Array) -> Collisions:
        """Evaluates `forces` (episodes, shapes), as `BatchedPlant.step` returns them."""
        shapes = self._plant.tree.shapes
        is_trunk = np.array([shape.link == 0 for shape in shapes], float)
        is_limb = np.array([shape.link and not shape.is_foot for shape in shapes], float)
        loads = forces / self._weight
        contacts = (loads / FULL_CONTACT_FRACTION).clip(max=1)
        margin = SELF_COLLISION_MARGIN * self._kinematics.radius
        return Collisions(
            trunk=dot(contacts, is_trunk).clip(max=1),
            limbs=dot(contacts, is_limb),
            impacts=(loads - IMPACT_THRESHOLD).clip(0, 2).sum(-1, keepdims=True),
            self_penetration=self._plant.compute_self_penetration(body, margin).clip(max=3),
        )


class Noise:
    """Hands out the columns of an array of independent unit Gaussian values, each once."""

    def __init__(self, values: Array) -> None:
        self._values = values

    def draw_values(self, count: int) -> Array:
        """Returns (episodes, count) new values."""
        values = self._values[..., :count]
        self._values = self._values[..., count:]
        return values


def select_record[T](condition: Array, if_true: T, if_false: T) -> T:
    """Applies `np.where` to each leaf of two records. `condition` is (episodes, 1)."""
    if not isinstance(if_true, tuple):
        return np.where(condition, if_true, if_false)  # type: ignore[call-overload]
    pairs = zip(if_true, if_false, strict=True)  # type: ignore[call-overload]
    return if_true._make(select_record(condition, *pair) for pair in pairs)  # type: ignore[attr-defined]


def is_stable(body: BodyState) -> Array:
    """Returns (episodes, 1): whether the velocities are finite and moderate."""
    return dot(body.rates, body.rates) + dot(body.twist, body.twist) < MAX_STABLE_VELOCITY**2 / 10
