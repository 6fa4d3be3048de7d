"""All trainable networks with their optimizers, and one round of training them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from mbmrl_ros.config import Settings
from mbmrl_ros.config.plugins import TASKS
from mbmrl_ros.models.checkpoint import Checkpoint, compute_network_shapes
from mbmrl_ros.models.contacts import Contacts, fit_contacts
from mbmrl_ros.models.context import find_traits
from mbmrl_ros.models.dynamics import Dynamics, Scales
from mbmrl_ros.models.estimator import Estimator
from mbmrl_ros.models.network import Weights, initialize_weights
from mbmrl_ros.planning.task_validation import validate_task
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.digest import compute_physics_digest
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.sim.plant import Plant
from mbmrl_ros.tasks import load_task
from mbmrl_ros.training.actor_critic_trainer import ActorCriticTrainer
from mbmrl_ros.training.domain_randomization import validate_variation
from mbmrl_ros.training.fitting import (
    fit_model,
    make_frozen_network,
    make_training_batch,
    sample_recent_rows,
    select_rows_by_age,
)
from mbmrl_ros.training.meta import MetaLearner
from mbmrl_ros.training.perception import PerceptionTrainer
from mbmrl_ros.training.ppo.policy_inputs import convert_network, make_nominal_scales
from mbmrl_ros.training.ppo.trainer import PolicyTrainer, is_ppo_used
from mbmrl_ros.training.replay_buffer import ReplayBuffer
from mbmrl_ros.training.soap import Soap
from mbmrl_ros.training.torch_gradient import check_torch_support
from mbmrl_ros.utils.arrays import as_float32, to_numpy, to_tensor

MIN_SCALE = 1e-3
"""Lower bound on a std, for values that are constant."""
MAX_SCALE_TRANSITIONS = 50_000
"""Maximum number of transitions from which the scales are computed."""
CORRECTION_WEIGHT = 1 / 4
"""Weight of a position's correction in the loss, relative to a velocity's change."""
HIDDEN_WIDTHS = {"error_model": 160, "estimator": 192, "recurrent": 160}
ACTOR_CRITIC_NETWORKS = ("policy", "critic")
"""Kept on the CPU between rounds, since they are sent to a worker process for training."""
INITIAL_STATE_COUNT = 20_000
"""Recorded states in which a round's model-based rollouts may start."""
MAX_ERROR_MODEL_UPDATES = 40
"""Per round. A model without an actor-critic has far more `meta_updates`."""
VALIDATION_SIZE = 5000
"""Maximum number of transitions on which the model's RMS error is reported."""


def compute_scales(robot: Robot, contacts: Contacts, replay_buffer: ReplayBuffer) -> Scales:
    """Returns the statistics of `replay_buffer` that normalize the model's inputs and targets."""
    rows = np.flatnonzero(replay_buffer.age * (replay_buffer.is_hanging == 0))
    stride = 1 + len(rows) // MAX_SCALE_TRANSITIONS
    before, _, after = replay_buffer.get_transitions(rows[::stride])
    height_index = robot.body.height_index
    states = np.hstack([before.positions[:, height_index:], before.velocities], dtype=float)
    contact_speeds = contacts.compute_kinematics(before.positions, before.velocities)[1]

    velocity_change = after.velocities - before.velocities
    euler_residual = (after.positions - before.positions) / robot.dt - before.velocities
    joints = robot.body.joints
    covariance = (euler_residual * velocity_change)[:, joints].sum()
    integration_weight = covariance / (np.square(velocity_change[:, joints]).sum() + MIN_SCALE)

    # Where integration is exact, as with one Euler step, the position needs no correction.
    residual_std = (euler_residual - integration_weight * velocity_change).std(0)
    target_scale = _compute_std(velocity_change)
    is_model_input = np.arange(len(residual_std)) >= height_index
    is_corrected = is_model_input & (residual_std > 0.01 * target_scale)
    correction_scale = is_corrected * robot.dt * residual_std / CORRECTION_WEIGHT
    scales = (
        states.mean(0),
        _compute_std(states),
        _compute_std(contact_speeds),
        target_scale,
        correction_scale,
        [integration_weight],
    )
    return Scales(*map(as_float32, scales))


def _compute_std(values: np.ndarray) -> np.ndarray:
    return np.maximum(values.std(0), MIN_SCALE)


def select_training_robot(robot: Robot, initial_checkpoint: Checkpoint | None) -> Robot:
    """Returns `robot` with the reach and the history that `initial_checkpoint` has, if any."""
    if not initial_checkpoint:
        return robot
    trained_robot = initial_checkpoint.robot
    follow = {key: value for key, value in robot.follow.items() if key != "history"}
    if follow and "history" in trained_robot.follow:
        follow["history"] = trained_robot.follow["history"]
    return replace(robot, pd=trained_robot.pd, follow=follow)


class Learner:
    """Trains from random weights, or from `initial_checkpoint`, whose scales it then keeps.

    With `is_offline`, the data comes from bags, and no simulator is used.

    Attributes:
        robot: The result of `select_training_robot`.
        task: The task that the setting `task` names.
        traits: The traits in the context.
        trains_actor_critic: Whether each round includes actor-critic training.
        uses_ppo: Whether a `PolicyTrainer` trains the actor-critic instead, before the rounds.
        ppo_networks: Its result, which the caller sets.
    """

    def __init__(
        self,
        robot: Robot,
        settings: Settings,
        initial_checkpoint: Checkpoint | None,
        is_offline: bool = False,
    ) -> None:
        robot = select_training_robot(robot, initial_checkpoint)
        self.robot = robot
        self.settings = settings
        self._has_actor_critic = settings.guide_updates > 0
        self._initial_checkpoint = initial_checkpoint
        self._to_tensor = partial(to_tensor, device=settings.device)
        kinematics = Kinematics(robot)
        self._physics_digest = compute_physics_digest(kinematics.model)
        self.task = load_task(settings.task, robot, kinematics)
        self.uses_ppo = not is_offline and is_ppo_used(self.task, settings, initial_checkpoint)
        self.trains_actor_critic = self._has_actor_critic and not self.uses_ppo
        if self._has_actor_critic and not is_offline:
            validate_variation(Plant(robot))
        self.ppo_networks: dict[str, Weights] = {}
        if initial_checkpoint:
            self._discount = initial_checkpoint.discount
            self._contacts = initial_checkpoint.dynamics.contacts
            self._has_lag = initial_checkpoint.dynamics.has_lag
            self.traits = initial_checkpoint.dynamics.context_space.traits
        else:
            self._discount = max(0.5, 1 - robot.dt / settings.foresight)
            self._contacts = fit_contacts(kinematics)
            self._has_lag = robot.has_lag
            self.traits = find_traits(kinematics) if self._has_actor_critic else ()

        unscaled_dynamics = self._make_unscaled_dynamics()
        self._scales = (
            initial_checkpoint.dynamics if initial_checkpoint else unscaled_dynamics
        ).scales
        if settings.task not in TASKS:
            validate_task(self.task, unscaled_dynamics)
            if self.trains_actor_critic and settings.device != "cpu":
                check_torch_support(self.task, unscaled_dynamics)
        networks = self._initialize_networks(unscaled_dynamics)
        if initial_checkpoint:
            networks |= initial_checkpoint.networks
        step_sizes = networks.pop("step_sizes", None)
        self._optimizers = {
            name: Soap(
                weights,
                device="cpu" if name in ACTOR_CRITIC_NETWORKS else settings.device,
                weight_decay=0.01 if name == "meta" else 0.0,
            )
            for name, weights in networks.items()
        }
        self._model = self._optimizers["meta"].weights
        self._meta_learner = None
        if not self._has_actor_critic:
            self._meta_learner = MetaLearner(
                self._model, settings, step_sizes and step_sizes.map(self._to_tensor)
            )

    def train_round(self, replay_buffer: ReplayBuffer, rate_scale: float) -> float:
        """Trains the dynamics model, the estimator and the error model for one round.

        Args:
            replay_buffer: All data so far, as NumPy arrays.
            rate_scale: Factor on the learning rates.

        Returns:
            The model's RMS error in the normalized velocity changes of the latest transitions.
        """
        settings = self.settings
        if not self._initial_checkpoint:
            self._scales = compute_scales(self.robot, self._contacts, replay_buffer)
        dynamics, buffer, perception = self._prepare_tensors(replay_buffer)
        fit_model(self._optimizers["meta"], dynamics, buffer, settings.fit_updates, rate_scale)
        if self._meta_learner:
            self._meta_learner.train_round(dynamics, buffer, rate_scale)

        perception.fit_estimator(2 * settings.fit_updates // 3, rate_scale)
        update_count = min(settings.meta_updates, MAX_ERROR_MODEL_UPDATES) // 2
        model = make_frozen_network(self._model)
        perception.fit_inference_networks(["error_model"], model, update_count, rate_scale)
        with torch.no_grad():
            latest_rows = select_rows_by_age(buffer, 1)[-VALIDATION_SIZE:]
            errors = make_training_batch(dynamics, buffer, latest_rows).compute_errors(self._model)
            return float(errors[:, : dynamics.size].square().mean().sqrt())

    def make_actor_critic_trainer(
        self,
        replay_buffer: ReplayBuffer,
        rate_scale: float,
        rng: np.random.Generator,
        round_count: int = 1,
    ) -> ActorCriticTrainer:
        """Returns `round_count` rounds of actor-critic training in a copy of the current model."""
        free_rows = torch.from_numpy(np.flatnonzero(replay_buffer.is_hanging == 0))
        rows = sample_recent_rows(free_rows, INITIAL_STATE_COUNT).numpy()
        return ActorCriticTrainer(
            policy=self._optimizers["policy"],
            critic=self._optimizers["critic"],
            task=self.task,
            dynamics=self._make_dynamics(),
            model=self._model.map(lambda tensor: to_numpy(tensor).copy()),
            initial_states=ReplayBuffer(*(column[rows] for column in replay_buffer)),
            discount=self._discount,
            settings=replace(
                self.settings, guide_updates=round_count * self.settings.guide_updates
            ),
            rate_scale=rate_scale,
            rng=rng,
            device=self.settings.device,
        )

    def make_policy_trainer(self) -> PolicyTrainer:
        """Returns the trainer of `ppo_networks`."""
        dynamics = self._make_dynamics(make_nominal_scales(self.robot, self._scales))
        return PolicyTrainer(
            self.task,
            dynamics,
            self.settings,
            self._discount,
            self._initial_checkpoint,
        )

    def set_actor_critic(self, policy: Soap, critic: Soap) -> None:
        """Stores the result of `ActorCriticTrainer.train_round`."""
        self._optimizers.update(policy=policy, critic=critic)

    def train_final_networks(self, replay_buffer: ReplayBuffer) -> None:
        """Fits the estimator, the error model and the recurrent network to the final model."""
        settings = self.settings
        update_count = settings.rounds * min(settings.meta_updates, MAX_ERROR_MODEL_UPDATES)
        names = ["error_model", "recurrent"] if self._has_actor_critic else ["error_model"]
        *_, perception = self._prepare_tensors(replay_buffer)
        perception.fit_estimator(update_count, rate_scale=0.3)
        model = make_frozen_network(self._model)
        perception.fit_inference_networks(names, model, update_count, rate_scale=1)

    def make_checkpoint(self, metadata: dict[str, Any]) -> Checkpoint:
        """Returns a checkpoint with copies of all weights, and `metadata` as its `training`."""
        networks = {name: optimizer.weights for name, optimizer in self._optimizers.items()}
        if self._meta_learner:
            networks["step_sizes"] = self._meta_learner.step_sizes
        networks = {
            name: weights.map(lambda tensor: to_numpy(tensor).copy())
            for name, weights in networks.items()
        }
        dynamics = self._make_dynamics()
        initial = self._initial_checkpoint
        for name, weights in self.ppo_networks.items():
            if name == "righting":
                networks[name] = weights
            else:
                networks[name] = convert_network(weights, dynamics, self.task)
        keeps_ppo_policy = bool(initial and initial.has_ppo_policy and not self.trains_actor_critic)
        return Checkpoint(
            robot=self.robot,
            task=self.settings.task,
            discount=self._discount,
            window=self.settings.window,
            dynamics=dynamics,
            networks=networks,
            training=metadata | {"ppo": self.uses_ppo or keeps_ppo_policy},
            physics=self._physics_digest,
        )

    def get_state(self) -> dict[str, Any]:
        """Returns the tensors and plain values from which `restore_state` resumes exactly."""
        return {
            "tensors": [tensor.detach() for tensor in self._list_parameters()],
            "scales": list(map(torch.tensor, vars(self._scales).values())),
            "soap": {name: optimizer.state for name, optimizer in self._optimizers.items()},
            "ppo": {
                name: list(map(torch.tensor, weights))
                for name, weights in self.ppo_networks.items()
            },
            "adam": self._meta_learner and self._meta_learner.optimizer.state_dict(),
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        """Loads the result of `get_state`, which may be on another device."""
        for tensor, saved_tensor in zip(self._list_parameters(), state["tensors"], strict=True):
            tensor.detach().copy_(saved_tensor)
        self._scales = Scales(*map(to_numpy, state["scales"]))
        self.ppo_networks = {
            name: Weights.from_arrays(map(to_numpy, tensors))
            for name, tensors in state["ppo"].items()
        }
        for name, optimizer in self._optimizers.items():
            optimizer.restore_state(state["soap"][name])
        if self._meta_learner:
            self._meta_learner.optimizer.load_state_dict(state["adam"])

    def _prepare_tensors(
        self, replay_buffer: ReplayBuffer
    ) -> tuple[Dynamics, ReplayBuffer, PerceptionTrainer]:
        """Returns the dynamics, the buffer and a perception trainer on the training device."""
        numpy_dynamics = self._make_dynamics()
        dynamics = numpy_dynamics.map(self._to_tensor)
        buffer = ReplayBuffer(*map(self._to_tensor, replay_buffer))
        estimator = None
        if "estimator" in self._optimizers:
            estimator = Estimator(numpy_dynamics).map(self._to_tensor)
        perception = PerceptionTrainer(self.robot, dynamics, estimator, buffer, self._optimizers)
        return dynamics, buffer, perception

    def _list_parameters(self) -> list[torch.Tensor]:
        weights = [
            tensor for optimizer in self._optimizers.values() for tensor in optimizer.weights
        ]
        return [*weights, *(self._meta_learner.log_step_sizes if self._meta_learner else ())]

    def _make_unscaled_dynamics(self) -> Dynamics:
        """Returns dynamics with unit scales, which give the shapes before there is any data."""
        body = self.robot.body
        shapes = Scales.get_shapes(
            body.size + len(self.robot.joints), body.height_index, self._contacts.point_count
        )
        unit_scales = Scales(*(as_float32(np.ones(shape)) for shape in shapes))
        return Dynamics(
            self.robot, self._contacts, self.traits, unit_scales, huber=False, has_lag=self._has_lag
        )

    def _initialize_networks(self, dynamics: Dynamics) -> dict[str, Weights]:
        settings = self.settings
        rng = np.random.default_rng(settings.seed)
        widths = HIDDEN_WIDTHS | {"meta": settings.width}
        if self._has_actor_critic:
            widths |= dict.fromkeys(ACTOR_CRITIC_NETWORKS, settings.guide_width)
        else:
            del widths["recurrent"]
        shapes = compute_network_shapes(dynamics, self.task)
        networks = {
            name: initialize_weights(input_count, widths[name], output_count, rng)
            for name, (input_count, output_count) in shapes.items()
            if name in widths
        }
        # A lock or a trait that never occurs in the training data must not affect the prediction.
        networks["meta"].first.matrix[-len(self.robot.joints) - len(self.traits) :] = 0
        return networks

    def _make_dynamics(self, scales: Scales | None = None) -> Dynamics:
        is_huber = self.settings.loss_function == "huber"
        return Dynamics(
            self.robot, self._contacts, self.traits, scales or self._scales, is_huber, self._has_lag
        )
