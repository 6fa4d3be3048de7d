"""Proximal policy optimization (Schulman et al.), with a critic that reads privileged inputs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from mbmrl_ros.models.network import Weights, initialize_weights
from mbmrl_ros.training.ppo.environment import BatchedEnvironment, StepResult
from mbmrl_ros.training.ppo.symmetry import expand_weights, halve_weights, is_symmetric
from mbmrl_ros.training.soap import Soap
from mbmrl_ros.utils.arrays import to_numpy


@dataclass(frozen=True)
class PpoConfig:
    """Hyperparameters. A pair holds the values at the start and at the end of the training.

    Attributes:
        action_stds: Std of the exploration noise, which decays geometrically.
        target_divergences: KL divergence of the policy in one iteration, to which its learning rate
            is adapted. It decays geometrically.
        discount: Discount factor per step.
        width: Units in each hidden layer.
        rollout_steps: Steps of each episode in one iteration.
        minibatch_count: Updates in one iteration, which use each transition once.
        critic_learning_rates: They decay geometrically.
        gae_lambda: λ of the generalized advantage estimate.
        clip_range: Of the probability ratio.
        saturation_cost: Weight of the squared policy outputs beyond ±2, before the tanh.
        value_offset: Typical reward per step, which the critics' outputs start from.
        curriculum_fraction: Fraction of the training after which the difficulty is 1.
        distillation_fraction: Final fraction of the training in which the planner's critic learns.
        averaging_fraction: Final fraction over which the resulting weights are averaged.
        warm_up_iterations: Iterations for which a given policy is fixed while its critic learns.
    """

    action_stds: tuple[float, float]
    target_divergences: tuple[float, float]
    discount: float = 0.98
    width: int = 192
    rollout_steps: int = 24
    minibatch_count: int = 12
    critic_learning_rates: tuple[float, float] = (2e-3, 3e-4)
    gae_lambda: float = 0.92
    clip_range: float = 0.3
    saturation_cost: float = 0.01
    value_offset: float = 3.0
    curriculum_fraction: float = 0.2
    distillation_fraction: float = 0.15
    averaging_fraction: float = 0.04
    warm_up_iterations: int = 40


LEARNING_RATE_RANGE = (1e-5, 3e-3)
"""Bounds on the policy's learning rate."""


class RolloutStorage(NamedTuple):
    """Transitions, each array of shape (transitions, values).

    Attributes:
        inputs: The policy's inputs, followed by the privileged ones.
        means: The policy's actions without noise.
        actions: The applied actions.
        advantages: Standardized; 0 for a transition that is not valid.
        returns: The λ-returns, as mean rewards per step.
        is_valid: Whether the action took effect.
    """

    inputs: torch.Tensor
    means: torch.Tensor
    actions: torch.Tensor
    advantages: torch.Tensor
    returns: torch.Tensor
    is_valid: torch.Tensor


class Ppo:
    """Trains a policy, whose action is the tanh of its outputs, in `environment`.

    Besides PPO's privileged critic, it fits a `critic` that reads only the policy's inputs.

    Args:
        environment: Its first step starts the episodes.
        config: The hyperparameters.
        initial_networks: Any of `policy` and `critic`, as NumPy arrays. The rest start at random.
        rng: Source of those weights. Everything else uses torch's generator.
    """

    def __init__(
        self,
        environment: BatchedEnvironment,
        config: PpoConfig,
        initial_networks: dict[str, Weights],
        rng: np.random.Generator,
    ) -> None:
        self._environment = environment
        self._config = config
        states = environment.states
        action_count = environment.action_count
        first = environment.step(states.new_zeros(len(states), action_count), difficulty=0)
        self._inputs = torch.cat(first[:2], 1)
        self._policy_input_count = first.policy_inputs.shape[1]
        shapes = {
            "policy": (self._policy_input_count, action_count),
            "critic": (self._policy_input_count, 1),
            "privileged_critic": (self._inputs.shape[1], 1),
        }
        mirrors = environment.get_mirrors()
        self._optimizers = {}
        self._mirrors = {}
        for name, (input_count, output_count) in shapes.items():
            weights = initialize_weights(input_count, config.width, output_count, rng)
            weights.last.bias[:] = 0 if name == "policy" else config.value_offset
            weights = initial_networks.get(name, weights)
            can_halve = is_symmetric(weights) if name in initial_networks else config.width % 2 == 0
            if mirrors and can_halve:
                weights = halve_weights(weights)
                input_mirror = mirrors[0][:input_count, :input_count]
                output_mirror = mirrors[1] if name == "policy" else np.eye(1)
                self._mirrors[name] = list(map(states.new_tensor, (input_mirror, output_mirror)))
            self._optimizers[name] = Soap(weights, states.device.type)
        self._learning_rate = 1e-4 if initial_networks else 1e-3
        self._averages: dict[str, list[torch.Tensor]] = {}
        self._average_count = 0
        self._warm_up_count = config.warm_up_iterations if initial_networks else 0

    @property
    def iteration_size(self) -> int:
        """The number of transitions of one call of `run_iteration`."""
        return self._config.rollout_steps * len(self._inputs)

    def get_weights(self, name: str) -> Weights:
        """Returns a copy of the network `policy` or `critic`, as NumPy arrays."""
        weights = Weights.from_arrays(self._averages.get(name) or self._get_network(name))
        return weights.map(lambda tensor: to_numpy(tensor).copy())

    def run_iteration(self, progress: float) -> np.ndarray:
        """Collects transitions and updates the networks.

        Args:
            progress: The fraction of the training that is complete after this call.

        Returns:
            The means over the valid steps of `reward`, `error` and `is_terminal`.
        """
        config = self._config

        def get_scheduled_value(values: tuple[float, float]) -> float:
            return float(values[0] * (values[1] / values[0]) ** progress)

        action_std = get_scheduled_value(config.action_stds)
        difficulty = min(1, 0.25 + 0.75 * progress / config.curriculum_fraction)
        storage, metrics = self._collect_rollouts(action_std, difficulty)
        critic_rate = get_scheduled_value(config.critic_learning_rates)
        target_divergence = get_scheduled_value(config.target_divergences)
        divergence = target_divergence
        order = torch.randperm(self.iteration_size, device=self._inputs.device)
        for rows in order.chunk(config.minibatch_count):
            batch = RolloutStorage._make(column[rows] for column in storage)
            policy_inputs = batch.inputs[:, : self._policy_input_count]
            if not self._warm_up_count:
                divergence = float(self._update_policy(batch, policy_inputs, action_std))
            self._update_critic("privileged_critic", batch, batch.inputs, critic_rate)
            if progress > 1 - config.distillation_fraction:
                rate = critic_rate * (0.2 + 4 * (1 - progress) / config.distillation_fraction)
                self._update_critic("critic", batch, policy_inputs, rate)
        self._warm_up_count = max(0, self._warm_up_count - 1)
        ratio = target_divergence / (divergence + 1e-9)
        learning_rate = self._learning_rate * np.clip(ratio, 0.2, 2) ** 0.25
        self._learning_rate = float(np.clip(learning_rate, *LEARNING_RATE_RANGE))
        if progress > 1 - config.averaging_fraction:
            self._update_averages()
        return to_numpy(metrics)

    def get_state(self) -> dict[str, Any]:
        """Returns the tensors and plain values from which `restore_state` resumes exactly."""
        return {
            "networks": {
                name: ([tensor.detach() for tensor in optimizer.weights], optimizer.state)
                for name, optimizer in self._optimizers.items()
            },
            "episodes": (self._environment.states, self._inputs),
            "learning_rate": self._learning_rate,
            "warm_up_count": self._warm_up_count,
            "averages": (self._averages, self._average_count),
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        """Loads the result of `get_state`, which may be on another device."""
        for name, (tensors, optimizer_state) in state["networks"].items():
            optimizer = self._optimizers[name]
            for tensor, saved_tensor in zip(optimizer.weights, tensors, strict=True):
                tensor.detach().copy_(saved_tensor)
            optimizer.restore_state(optimizer_state)
        self._environment.states.copy_(state["episodes"][0])
        self._inputs.copy_(state["episodes"][1])
        self._learning_rate = state["learning_rate"]
        self._warm_up_count = state["warm_up_count"]
        self._averages, self._average_count = state["averages"]

    def _update_averages(self) -> None:
        self._average_count += 1
        for name in ("policy", "critic"):
            tensors = [tensor.detach().cpu() for tensor in self._get_network(name)]
            pairs = zip(self._averages.get(name, tensors), tensors, strict=True)
            self._averages[name] = [old.lerp(new, 1 / self._average_count) for old, new in pairs]

    def _get_network(self, name: str) -> Weights:
        weights = self._optimizers[name].weights
        return expand_weights(weights, *self._mirrors[name]) if name in self._mirrors else weights

    @torch.no_grad()
    def _collect_rollouts(
        self, action_std: float, difficulty: float
    ) -> tuple[RolloutStorage, torch.Tensor]:
        config = self._config
        policy = self._get_network("policy")
        inputs = [self._inputs]
        steps = []
        for _ in range(config.rollout_steps):
            means = policy(inputs[-1][:, : self._policy_input_count]).tanh()
            actions = means + action_std * torch.randn_like(means)
            result = self._environment.step(actions, difficulty)
            inputs.append(torch.cat(result[:2], 1).clamp_(-10, 10))
            steps.append((means, actions, *result[2:]))
        self._inputs = inputs[-1]
        all_inputs = torch.stack(inputs)
        means, actions, *outcomes = map(torch.stack, zip(*steps, strict=True))
        results = StepResult(None, None, *outcomes)
        is_valid = results.is_valid

        values = self._get_network("privileged_critic")(all_inputs)
        discounts = config.discount * (1 - results.is_terminal)
        targets = (1 - config.discount) * results.reward + discounts * values[1:]
        advantages = is_valid * (targets - values[:-1])
        decays = config.gae_lambda * discounts * is_valid
        for step in reversed(range(config.rollout_steps - 1)):
            advantages[step].addcmul_(decays[step], advantages[step + 1])
        returns = values[:-1] + advantages
        valid_count = is_valid.sum().clamp(min=1)
        advantages = is_valid * (advantages - advantages.sum() / valid_count)
        advantages /= advantages.std() + 1e-9

        columns = (all_inputs[:-1], means, actions, advantages, returns, is_valid)
        metrics = torch.stack(
            [(is_valid * outcome).sum() / valid_count for outcome in outcomes[:3]]
        )
        return RolloutStorage._make(column.flatten(0, 1) for column in columns), metrics

    def _update_policy(
        self, batch: RolloutStorage, inputs: torch.Tensor, action_std: float
    ) -> torch.Tensor:
        """Takes one step, and returns the KL divergence from the collecting policy before it."""
        config = self._config
        optimizer = self._optimizers["policy"]
        outputs = self._get_network("policy")(inputs)
        means = outputs.tanh()
        log_ratios = (batch.actions - batch.means).square() - (batch.actions - means).square()
        ratios = (log_ratios.sum(1, keepdim=True) / (2 * action_std**2)).clamp(max=2).exp()
        clipped_ratios = ratios.clamp(1 - config.clip_range, 1 + config.clip_range)
        objective = torch.minimum(ratios * batch.advantages, clipped_ratios * batch.advantages)
        saturation = (outputs.abs() - 2).relu().square().sum(1, keepdim=True)
        loss = (config.saturation_cost * saturation - objective).mean()
        optimizer.step(loss, self._learning_rate, max_norm=2.0)
        shifts = batch.is_valid * (means.detach() - batch.means)
        return shifts.square().sum(1).mean() / (2 * action_std**2)

    def _update_critic(
        self, name: str, batch: RolloutStorage, inputs: torch.Tensor, learning_rate: float
    ) -> None:
        optimizer = self._optimizers[name]
        errors = batch.is_valid * (self._get_network(name)(inputs) - batch.returns)
        optimizer.step(errors.square().mean(), learning_rate, max_norm=1.0)
