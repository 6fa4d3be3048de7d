"""Planners from other libraries, run with this package's networks and objective for comparison.

Each library passes all its sampled plans to the objective in one call. Stepping the model through
the library would be slower: it would copy each state, and compute kinematics and reward per step.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from mbmrl_ros.config.groups import Control
from mbmrl_ros.models.actor_critic import ActorCritic, ContextFeatures
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.network import Weights
from mbmrl_ros.planning.planner import Model
from mbmrl_ros.planning.rollout import RolloutModel, RolloutState
from mbmrl_ros.planning.scoring import PlanScorer
from mbmrl_ros.robot.state import Motion, State
from mbmrl_ros.tasks import Task
from mbmrl_ros.utils.arrays import Array, to_numpy, to_tensor
from mbmrl_ros.utils.errors import MbmrlError

type ReturnFunction = Callable[[torch.Tensor], torch.Tensor]
"""Maps plans (samples, horizon, joints) to their returns (samples,)."""
type Search = Callable[[], torch.Tensor]
"""Optimises a plan, and returns its first step, shape (joints,)."""


def build_mppi_search(
    compute_returns: ReturnFunction, settings: Control, joint_count: int
) -> Search:
    """Builds a pytorch-mppi search whose only cost is a terminal cost: the negated return."""
    from pytorch_mppi import MPPI

    ones = torch.ones(joint_count, device=settings.device)
    zero_costs = ones.new_zeros(settings.samples)
    dummy_state = ones.new_zeros(1)
    planner = MPPI(
        lambda states, actions: states,
        lambda states, actions: zero_costs,
        len(dummy_state),
        max(settings.spread**2, 1e-12) * ones.diag(),
        num_samples=settings.samples,
        horizon=settings.horizon,
        device=settings.device,
        terminal_state_cost=lambda states, plans: -compute_returns(plans[0]),
        u_min=-ones,
        u_max=ones,
    )
    return lambda: [
        planner.command(dummy_state, shift_nominal_trajectory=iteration == 0)
        for iteration in range(settings.iterations)
    ][-1]


def build_torchrl_search(
    compute_returns: ReturnFunction, settings: Control, joint_count: int
) -> Search:
    """Builds a TorchRL CEM search over a one-step environment whose action is a whole plan."""
    from tensordict import TensorDict
    from tensordict.nn import TensorDictModule
    from torchrl.data import Bounded, Composite, Unbounded
    from torchrl.envs.model_based import ModelBasedEnvBase
    from torchrl.modules import CEMPlanner

    class Environment(ModelBasedEnvBase):
        def _reset(self, tensordict: Any, **_: Any) -> Any:
            return tensordict.select("state")

    reward_module = TensorDictModule(
        lambda plans: compute_returns(plans.unflatten(1, (-1, joint_count)))[:, None],
        ["action"],
        ["reward"],
    )
    environment = Environment(reward_module, device=settings.device)
    environment.state_spec = Composite(state=Unbounded(1))
    environment.observation_spec = Composite(state=Unbounded(1))
    environment.action_spec = Bounded(-1, 1, (settings.horizon * joint_count,))
    environment.reward_spec = Unbounded(1)
    elite_count = min(settings.elites, settings.samples)
    planner = CEMPlanner(environment, 1, settings.iterations, settings.samples, elite_count)
    dummy_state = TensorDict({"state": torch.zeros(1)}, [], device=settings.device)
    return lambda: planner.planning(dummy_state)[:joint_count]


SEARCH_BUILDERS = {"pytorch-mppi": build_mppi_search, "torchrl-cem": build_torchrl_search}


class CompiledFunction:
    """Applies torch.compile at the first call, after tracing with make_fx to avoid graph breaks."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compiled: Callable[..., Any] | None = None

    def __call__(self, *tensors: torch.Tensor) -> Any:
        if self._compiled is not None:
            return self._compiled(*tensors)
        graph = make_fx(lambda *arguments: self._function(*arguments))(*tensors)
        self._compiled = torch.compile(graph)
        try:
            return self._compiled(*tensors)
        except RuntimeError as error:
            raise MbmrlError(f"torch.compile failed: {str(error).splitlines()[0]}") from error


class PeerPlanner:
    """A replacement for `Planner` that uses a peer library, with torch in float32.

    Args:
        name: A key of `SEARCH_BUILDERS`.
        task: Defines the objective.
        checkpoint: Provides the networks.
        settings: The planner settings and the device.
        compiled: Whether to use torch.compile.
    """

    def __init__(
        self, name: str, task: Task, checkpoint: Checkpoint, settings: Control, compiled: bool
    ) -> None:
        self._to_device = partial(to_tensor, device=settings.device)
        self._task = task.map(self._to_device)
        self._dynamics = checkpoint.dynamics.map(self._to_device)
        self._weights = checkpoint.meta
        self._device_weights = checkpoint.meta.map(self._to_device)
        self._actor_critic = None
        if settings.guide:
            policy = checkpoint.get_network("policy").map(self._to_device)
            critic = checkpoint.get_network("critic").map(self._to_device)
            self._actor_critic = ActorCritic(policy, critic, checkpoint.discount)

        self._scorer = PlanScorer(task, checkpoint, settings)
        self._search = SEARCH_BUILDERS[name](self.compute_returns, settings, len(task.robot.joints))
        self._shared_inputs_function, self._returns_function, self._action_function = (
            CompiledFunction(function) if compiled else function
            for function in (self._compute_shared_inputs, self._score_plans, self._compute_action)
        )

    @torch.inference_mode()
    def plan(self, model: Model, state: State, memory: np.ndarray) -> np.ndarray:
        """Returns the next action, shape (1, joints). The arguments are as in `Planner.plan`."""
        if model.weights is not self._weights:
            self._weights = model.weights
            self._device_weights = model.weights.map(self._to_device)
        tensors = map(self._to_device, (model.context[None], memory, *state))
        self._inputs = (*self._device_weights, *self._shared_inputs_function(*tensors))
        return to_numpy(self._action_function(self._search()[None], *self._inputs))

    @torch.inference_mode()
    def compute_returns(self, plans: Array) -> Array:
        """Scores `plans` (samples, horizon, joints) from the state of the last `plan` call."""
        return self._returns_function(plans, *self._inputs)

    def _compute_shared_inputs(
        self, context: Array, memory: Array, *state: Array
    ) -> tuple[Array, ...]:
        """Computes the inputs that are equal for all samples, each of shape (1, values)."""
        context_features = ContextFeatures.from_context(self._dynamics.context_space.split(context))
        motion = self._dynamics.compute_motion(State(*state))
        return context, memory, context_features.features, context_features.direction, *motion

    def _prepare_rollout(
        self, inputs: tuple[Array, ...], sample_count: int
    ) -> tuple[RolloutModel, RolloutState]:
        """Builds the rollout model and start state from the weights followed by shared inputs."""
        weight_count = len(list(self._weights))
        weights = Weights.from_arrays(inputs[:weight_count])
        shared_inputs = inputs[weight_count:]
        if sample_count > 1:
            shared_inputs = tuple(row.expand(sample_count, -1) for row in shared_inputs)
        context, memory, features, direction, *motion = shared_inputs
        rollout_model = RolloutModel(
            self._task,
            self._dynamics,
            weights,
            self._dynamics.context_space.split(context),
            self._actor_critic,
            ContextFeatures(features, direction),
        )
        return rollout_model, RolloutState(Motion(*motion), memory)

    def _score_plans(self, plans: Array, *inputs: Array) -> Array:
        return self._scorer.compute_returns(*self._prepare_rollout(inputs, len(plans)), plans)

    def _compute_action(self, offset: Array, *inputs: Array) -> Array:
        rollout_model, start = self._prepare_rollout(inputs, 1)
        return rollout_model.compute_action(start, offset)
