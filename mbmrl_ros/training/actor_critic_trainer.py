"""Actor-critic training by backpropagation through the learned dynamics model.

The policy maximizes the λ-return of short model-based rollouts, and the critic regresses on those
returns, as in "Accelerated Policy Learning with Parallel Differentiable Simulation" by Xu et al.
"""

from dataclasses import dataclass

import numpy as np
import torch

from mbmrl_ros.config.groups import Training
from mbmrl_ros.models.dynamics import Dynamics
from mbmrl_ros.models.network import Weights
from mbmrl_ros.tasks import Task
from mbmrl_ros.training.replay_buffer import ReplayBuffer, release_memory
from mbmrl_ros.training.rollout_loss import RolloutStorage
from mbmrl_ros.training.rollout_sampler import RolloutSampler
from mbmrl_ros.training.soap import Soap
from mbmrl_ros.training.torch_gradient import TorchPolicyGradient
from mbmrl_ros.training.traced_gradient import TracedPolicyGradient

POLICY_LEARNING_RATE = 3e-3
CRITIC_LEARNING_RATE = 1.5e-3


@dataclass(frozen=True)
class ActorCriticTrainer:
    """One round of actor-critic training, picklable so that a worker process can run it.

    All fields and results are in host memory, so no CUDA tensor crosses a process boundary.

    Attributes:
        policy: Optimizer that holds the policy's weights.
        critic: Optimizer that holds the critic's weights.
        task: Provides the objective.
        dynamics: On NumPy arrays.
        model: Weights of the dynamics model, as NumPy arrays. They are not updated.
        initial_states: Recorded states in which rollouts may start.
        discount: Discount factor per step.
        settings: Training settings.
        rate_scale: Factor on the learning rates. It also scales the exploration noise.
        rng: Source of all randomness.
        device: Torch device on which the updates run.
    """

    policy: Soap
    critic: Soap
    task: Task
    dynamics: Dynamics
    model: Weights
    initial_states: ReplayBuffer
    discount: float
    settings: Training
    rate_scale: float
    rng: np.random.Generator
    device: str = "cpu"

    def train_round(self) -> tuple[Soap, Soap]:
        """Returns copies of `policy` and `critic` after `guide_updates` updates."""
        torch.set_flush_denormal(True)
        release_memory()
        policy = self.policy.copy_to(self.device)
        critic = self.critic.copy_to(self.device)
        sampler = self.make_sampler()
        gradient_class = TracedPolicyGradient if self.device == "cpu" else TorchPolicyGradient
        compute_gradient = gradient_class(
            self.task, self.dynamics, self.model, policy.weights, critic.weights, self.discount
        )
        for _ in range(self.settings.guide_updates):
            gradient, storage = compute_gradient(sampler.sample_batch())
            sampler.continue_rollouts(storage.is_alive, *storage[3:])
            policy.apply_gradients(list(gradient), POLICY_LEARNING_RATE * self.rate_scale, 1.0)
            critic_loss = compute_critic_loss(critic.weights, storage)
            critic.step(critic_loss, CRITIC_LEARNING_RATE * self.rate_scale)
        return policy.copy_to("cpu"), critic.copy_to("cpu")

    def make_sampler(self) -> RolloutSampler:
        """Returns the sampler of this round's rollouts."""
        input_shape = (self.settings.imagined_steps, len(self.policy.weights.first.matrix))
        action_std = self.settings.exploration * (0.25 + 0.75 * self.rate_scale)
        return RolloutSampler(
            self.task, self.dynamics, self.initial_states, input_shape, action_std, self.rng
        )


def compute_critic_loss(critic: Weights, storage: RolloutStorage) -> torch.Tensor:
    """Returns the Huber loss between the critic's values and the λ-returns."""
    inputs, returns = (
        torch.as_tensor(array, device=critic.first.matrix.device).flatten(0, 1)
        for array in (storage.critic_inputs, storage.returns)
    )
    return torch.nn.functional.huber_loss(critic(inputs)[:, 0], returns, delta=2.0)
