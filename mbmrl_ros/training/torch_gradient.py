"""The policy gradient on a GPU: torch's automatic differentiation, replayed as one CUDA graph."""

from functools import partial
from typing import Any

import torch

from mbmrl_ros.models.actor_critic import ActorCritic
from mbmrl_ros.models.dynamics import Dynamics
from mbmrl_ros.models.network import Weights
from mbmrl_ros.robot.state import State
from mbmrl_ros.tasks import Step, Task
from mbmrl_ros.training.rollout_loss import RolloutStorage, clip_gradients, compute_rollout_loss
from mbmrl_ros.training.rollout_sampler import RolloutBatch
from mbmrl_ros.utils.arrays import to_numpy, to_tensor
from mbmrl_ros.utils.cuda_graph import CudaGraphFunction
from mbmrl_ros.utils.errors import TracingError


class TorchPolicyGradient:
    """As `TracedPolicyGradient`, in float32 on the device of `policy` and `critic`."""

    def __init__(
        self,
        task: Task,
        dynamics: Dynamics,
        model: Weights,
        policy: Weights,
        critic: Weights,
        discount: float,
    ) -> None:
        self._to_tensor = partial(to_tensor, device=policy.first.matrix.device.type)
        self._task = task.map(self._to_tensor)
        self._dynamics = dynamics.map(self._to_tensor)
        self._model = model.map(self._to_tensor)
        self._policy = policy.map(torch.detach)
        self._critic = critic.map(torch.detach)
        self._discount = discount
        self._compute_gradient = CudaGraphFunction(self._differentiate_loss)

    def __call__(self, batch: RolloutBatch) -> tuple[Weights, RolloutStorage]:
        """Returns the gradient as tensors, and the results of `batch` as NumPy arrays."""
        gradient, storage = self._compute_gradient(*map(self._to_tensor, batch))
        return Weights.from_arrays(gradient), RolloutStorage(*map(to_numpy, storage))

    def _differentiate_loss(self, *tensors: torch.Tensor) -> Any:
        def compute_loss(policy: list[torch.Tensor]) -> tuple[torch.Tensor, RolloutStorage]:
            actor_critic = ActorCritic(Weights.from_arrays(policy), self._critic, self._discount)
            loss, storage = compute_rollout_loss(
                self._task,
                self._dynamics,
                self._model,
                actor_critic,
                _GradientClipping.apply,
                RolloutBatch(*tensors),
            )
            return loss.sum(), storage

        # Under plain autograd, the backward pass of `prod` reads a value, which a graph forbids.
        return torch.func.grad(compute_loss, has_aux=True)(list(self._policy))


class _GradientClipping(torch.autograd.Function):
    """The identity, whose gradient passes through `clip_gradients`."""

    @staticmethod
    def forward(values: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
        return values.view_as(values)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        return clip_gradients(gradients[0], ctx.saved_tensors[0], torch.mean), None


def check_torch_support(task: Task, dynamics: Dynamics) -> None:
    """Raises TracingError if torch cannot differentiate a method of `task` that rollouts call."""
    to_cpu_tensor = partial(to_tensor, device="cpu")
    joint_count = len(task.robot.joints)
    sizes = (task.memory_size, joint_count, *dynamics.state_sizes)
    memory, action, *state = (torch.ones(2, size, requires_grad=True).clone() for size in sizes)
    motion = dynamics.map(to_cpu_tensor).compute_motion(State(*state))
    try:
        tensor_task = task.map(to_cpu_tensor)
        results = [
            *tensor_task.inputs(motion, memory),
            tensor_task.remember(memory, action),
            tensor_task.compute_survival(motion),
            tensor_task.objective(Step(memory, action, action, motion), torch.zeros_like(action)),
        ]
        torch.cat([result.flatten() for result in results]).sum().backward()
    except Exception as error:  # User code can raise any type.
        raise TracingError(
            f"{type(task).__name__} fails on torch tensors, which training on a GPU uses: {error}; "
            "take functions from library(array), keep constant arrays as attributes, "
            "and modify no array in place"
        ) from error
