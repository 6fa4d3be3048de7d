"""Trains the task's policy and the self-righting policy, before the dynamics model."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mbmrl_ros.config import Settings
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.dynamics import Dynamics
from mbmrl_ros.models.network import Weights
from mbmrl_ros.robot.faults import TRAINING_STEPS
from mbmrl_ros.tasks import Task
from mbmrl_ros.training.ppo.algorithm import Ppo, PpoConfig
from mbmrl_ros.training.ppo.policy_inputs import extract_network
from mbmrl_ros.training.ppo.righting import RightingEnvironment
from mbmrl_ros.training.ppo.walking import WalkingEnvironment


@dataclass(frozen=True)
class PolicyTrainerConfig:
    """The sizes of the two trainings.

    Attributes:
        episode_count: Episodes of the task that run at once. Self-righting has half as many.
        righting_fraction: Steps of self-righting for each step of the task.
        min_righting_steps: With fewer in all, self-righting cannot be learned from random weights,
            and is not trained.
        max_righting_error: Fraction of its episodes' time that the self-righting policy may spend
            on the floor. A worse one is left out of the checkpoint, so that the robot stays down.
        fine_tuning_start: The fraction of PPO's schedules at which fine-tuning starts.
    """

    episode_count: int = 2048
    righting_fraction: float = 1 / 6
    min_righting_steps: int = 15_000_000
    max_righting_error: float = 0.5
    fine_tuning_start: float = 0.6


CONFIG = PolicyTrainerConfig()
WALKING_CONFIG = PpoConfig(action_stds=(0.17, 0.045), target_divergences=(0.06, 0.008))
"""Its `width` and `discount` are replaced by the settings'."""
RIGHTING_CONFIG = PpoConfig(
    action_stds=(0.35, 0.12),
    target_divergences=(0.08, 0.015),
    discount=0.99,
    width=128,
    minibatch_count=8,
    distillation_fraction=0,
    averaging_fraction=0,
)


def is_ppo_used(task: Task, settings: Settings, initial_checkpoint: Checkpoint | None) -> bool:
    """Whether `ppo_steps` applies: it needs a floating base, a PD drive and a commanded velocity.

    A policy from gradients through the model continues to be trained that way.
    """
    robot = task.robot
    is_supported = robot.pd and not robot.base and robot.follow and task.ranges.any()
    can_continue = not initial_checkpoint or initial_checkpoint.has_ppo_policy
    return bool(settings.ppo_steps and settings.guide_updates and is_supported and can_continue)


class PolicyTrainer:
    """Runs PPO for `settings.rounds` rounds.

    Args:
        task: The task and its robot.
        dynamics: With `make_nominal_scales`.
        settings: All settings.
        discount: The task's discount factor per step.
        initial_checkpoint: Its policies are fine-tuned, if it is given.
    """

    def __init__(
        self,
        task: Task,
        dynamics: Dynamics,
        settings: Settings,
        discount: float,
        initial_checkpoint: Checkpoint | None,
    ) -> None:
        rng = np.random.default_rng([settings.seed, 1])
        self._round_count = settings.rounds
        self._start = CONFIG.fine_tuning_start if initial_checkpoint else 0
        walking_networks = {}
        righting_networks = {}
        if initial_checkpoint:
            networks = initial_checkpoint.networks
            walking_networks = {
                name: extract_network(networks[name], initial_checkpoint.dynamics, task)
                for name in ("policy", "critic")
            }
            if "righting" in networks:
                righting_networks = {"policy": networks["righting"]}

        config = replace(WALKING_CONFIG, width=settings.guide_width, discount=discount)
        count = min(CONFIG.episode_count, 64 * math.ceil(settings.ppo_steps / TRAINING_STEPS / 64))
        walking = WalkingEnvironment(task, dynamics, count, settings.device, rng)
        self._learners = {"walking": Ppo(walking, config, walking_networks, rng)}
        righting_steps = CONFIG.righting_fraction * settings.ppo_steps
        is_long_enough = righting_steps * settings.rounds >= CONFIG.min_righting_steps
        if righting_networks or (is_long_enough and not task.robot.is_biped):
            righting = RightingEnvironment(task.robot, count // 2, settings.device, rng)
            self._learners["righting"] = Ppo(righting, RIGHTING_CONFIG, righting_networks, rng)
        self._step_counts = {"walking": settings.ppo_steps, "righting": righting_steps}
        self._righting_error: float | None = None

    def train_round(self, index: int) -> dict[str, Any]:
        """Runs the round with the given `index`, and returns the metrics of the task's policy."""
        metrics = {}
        for name, ppo in self._learners.items():
            iteration_count = math.ceil(self._step_counts[name] / ppo.iteration_size)
            fractions = (index + np.linspace(0, 1, iteration_count + 1)[1:]) / self._round_count
            progress = self._start + (1 - self._start) * fractions
            metrics[name] = np.mean([ppo.run_iteration(value) for value in progress], 0).tolist()
        reward, error, fall_rate = metrics["walking"]
        if "righting" in metrics:
            _, self._righting_error, _ = metrics["righting"]
        return {
            "steps": (index + 1) * self._step_counts["walking"],
            "reward": TRAINING_STEPS * reward,
            "tracking_error": error,
            "falls": TRAINING_STEPS * fall_rate,
            "righting_error": self._righting_error,
        }

    def get_networks(self) -> dict[str, Weights]:
        """Returns `policy` and `critic` on PPO's inputs, and `righting` if it is good enough."""
        walking = self._learners["walking"]
        networks = {name: walking.get_weights(name) for name in ("policy", "critic")}
        if self._righting_error is not None and self._righting_error <= CONFIG.max_righting_error:
            networks["righting"] = self._learners["righting"].get_weights("policy")
        return networks

    def get_state(self) -> dict[str, Any]:
        """Returns the tensors and plain values from which `restore_state` resumes exactly."""
        return {name: ppo.get_state() for name, ppo in self._learners.items()}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Loads the result of `get_state`, which may be on another device."""
        for name, ppo in self._learners.items():
            ppo.restore_state(state[name])
