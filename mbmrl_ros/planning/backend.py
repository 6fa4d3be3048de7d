"""The device and the numeric precision with which the planner runs rollouts."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from mbmrl_ros.config.groups import Control
from mbmrl_ros.jit.program import Program
from mbmrl_ros.jit.symbols import wrap_opaque
from mbmrl_ros.models.actor_critic import ActorCritic, ContextFeatures
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.int8 import Int8Network, convert_precision
from mbmrl_ros.models.network import Network, Weights
from mbmrl_ros.planning.limits import TorqueLimits
from mbmrl_ros.planning.rollout import RolloutModel, RolloutState
from mbmrl_ros.robot.state import State
from mbmrl_ros.tasks import Task
from mbmrl_ros.utils.arrays import Array, to_numpy, to_tensor


class Backend:
    """Runs functions of the rollout model: traced on the CPU, or with torch on another device."""

    def __init__(self, task: Task, checkpoint: Checkpoint, settings: Control) -> None:
        self._settings = settings
        self._task = task
        self._dynamics = checkpoint.dynamics
        self._to_device = partial(to_tensor, device=settings.device)
        if settings.device != "cpu":
            self._task = task.map(self._to_device)
            self._dynamics = self._dynamics.map(self._to_device)
        self._actor_critic = None
        if settings.guide:
            policy = checkpoint.get_network("policy")
            critic = checkpoint.get_network("critic")
            self._actor_critic = ActorCritic(
                wrap_opaque(self._convert_weights(policy), policy.output_count),
                wrap_opaque(self._convert_weights(critic), critic.output_count),
                checkpoint.discount,
            )
        self._weights = checkpoint.meta
        self._network = self._convert_weights(checkpoint.meta)

    def set_weights(self, weights: Weights) -> None:
        """Sets the dynamics network's weights, also for functions that are already compiled."""
        if weights is self._weights:
            return
        self._weights = weights
        if isinstance(self._network, Int8Network):
            self._network.set_weights(weights)
        else:
            self._network = self._convert_weights(weights)

    def prepare_rollout(
        self, context_vector: Array, limits: Array, memory: Array, torques: Array, *state: Array
    ) -> tuple[RolloutModel, RolloutState]:
        """Builds the rollout model and the start state from plain arrays.

        Args:
            context_vector: The context, shape (samples, context).
            limits: The fields of `TorqueLimits`, shape (samples, 2).
            memory: The task's memory, shape (samples, memory_size).
            torques: The previous step's torques as fractions of their limits, (samples, joints).
            *state: The fields of `State`, each of shape (samples, values).
        """
        dynamics = self._dynamics
        context = dynamics.context_space.split(context_vector)
        # The lambda defers the attribute lookup, so that `set_weights` takes effect.
        is_int8 = isinstance(self._network, Int8Network)
        network = self._network if is_int8 else lambda inputs: self._network(inputs)
        rollout_model = RolloutModel(
            self._task,
            dynamics,
            wrap_opaque(network, self._weights.output_count),
            context,
            self._actor_critic,
            ContextFeatures.from_context(context),
            TorqueLimits(limits[:, :1], limits[:, 1:]),
        )
        return rollout_model, RolloutState(dynamics.compute_motion(State(*state)), memory, torques)

    def compile_function(
        self, function: Callable[..., Sequence[Array]], argument_count: int = 1
    ) -> Callable[..., list[np.ndarray]]:
        """Compiles `function(rollout_model, start_state, *arguments)` for this backend.

        Returns:
            A function of NumPy arrays: the `argument_count` `arguments`, the first with all
            samples, then those of `prepare_rollout`. A single row is broadcast to all samples.
        """

        def call_with_arrays(*arrays: Array) -> Sequence[Array]:
            rollout = self.prepare_rollout(*arrays[argument_count:])
            return function(*rollout, *arrays[:argument_count])

        def call_on_device(*arrays: np.ndarray) -> list[np.ndarray]:
            sample_count = len(arrays[0])
            tensors = (
                self._to_device(array).expand(sample_count, *array.shape[1:]) for array in arrays
            )
            return list(map(to_numpy, call_with_arrays(*tensors)))

        return Program(call_with_arrays) if self._settings.device == "cpu" else call_on_device

    def _convert_weights(self, weights: Weights) -> Network:
        if self._settings.device == "cpu":
            return convert_precision(weights, self._settings.precision)
        return weights.map(self._to_device)
