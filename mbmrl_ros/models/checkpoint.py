"""A checkpoint: the trained networks, and the metadata needed to interpret them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mbmrl_ros.models import inference
from mbmrl_ros.models.actor_critic import ActorCritic, ContextFeatures
from mbmrl_ros.models.dynamics import Dynamics, Transition
from mbmrl_ros.models.estimator import FRAME_COUNT, Estimator
from mbmrl_ros.models.network import Weights
from mbmrl_ros.models.righting import RightingEncoder
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.state import State
from mbmrl_ros.tasks import Task
from mbmrl_ros.utils.arrays import as_float32
from mbmrl_ros.utils.errors import CheckpointError

NETWORK_DESCRIPTIONS = {
    "policy": "actor-critic; use it with config:=paper",
    "recurrent": "recurrent network; train one with guide:=true, or choose another adapter",
    "estimator": "state estimator, which a robot that senses only an IMU needs",
}
"""The end of the error message for each optional network that a checkpoint lacks."""


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """The trained networks for one robot and one task.

    Attributes:
        robot: The robot description used in training, with the torque limits of the robot that
            the checkpoint was loaded for.
        task: Name of the training task.
        discount: The critic's discount factor per step.
        window: M, the number of transitions in the loss of one adaptation step.
        dynamics: The dynamics model without its parameters θ.
        networks: Weights by network name. `meta` and `error_model` are always present; the other
            keys of `compute_network_shapes` are present if they were trained.
        training: Training metadata: the settings, the step count and the learning curve.
        physics: `compute_physics_digest` of the MuJoCo model used in training; empty if unknown.
        digest: SHA-256 of the file that the checkpoint was loaded from.
    """

    robot: Robot
    task: str
    discount: float
    window: int
    dynamics: Dynamics
    networks: dict[str, Weights]
    training: dict[str, Any]
    physics: str
    digest: str = ""

    @property
    def meta(self) -> Weights:
        """The meta-learned weights of the dynamics network: its part of θ*."""
        return self.networks["meta"]

    @property
    def has_actor_critic(self) -> bool:
        """Whether the checkpoint contains an actor-critic."""
        return "policy" in self.networks

    @property
    def has_ppo_policy(self) -> bool:
        """Whether PPO has trained the policy, instead of gradients through the model."""
        return bool(self.training.get("ppo"))

    @property
    def training_error(self) -> float:
        """The RMS error of θ* at the end of training, in standard deviations of the targets."""
        return float(self.training["curve"][-1]["model_error"])

    def get_network(self, name: str) -> Weights:
        """Returns the weights of the network `name`, or raises `CheckpointError` if absent."""
        if name not in self.networks:
            raise CheckpointError(f"the checkpoint has no {NETWORK_DESCRIPTIONS.get(name, name)}")
        return self.networks[name]

    def get_actor_critic(self) -> ActorCritic:
        """Returns the policy and the critic, or raises `CheckpointError` if they are absent."""
        return ActorCritic(self.get_network("policy"), self.get_network("critic"), self.discount)


def compute_network_shapes(dynamics: Dynamics, task: Task) -> dict[str, tuple[int, int]]:
    """Computes the size of each network that a checkpoint may contain.

    The sizes are measured by building each network's inputs for a zero state.

    Returns:
        (input count, output count) by network name.
    """
    context_space = dynamics.context_space
    coordinate_count = dynamics.size
    joint_count = len(context_space.joints)
    hidden_size = context_space.size + inference.HIDDEN_SIZE

    state = State(*(as_float32(np.zeros((1, size))) for size in dynamics.state_sizes))
    context = context_space.split(context_space.nominal[None])
    action = as_float32(np.zeros((1, joint_count)))
    memory = np.zeros((1, task.memory_size))
    batch = dynamics.make_batch(Transition(state, action, state), context)
    motion = dynamics.compute_motion(state)
    policy_inputs = ContextFeatures.from_context(context).compute_inputs(task, motion, memory)
    recurrent_inputs = inference.compute_recurrent_inputs(dynamics, batch, batch.targets)

    dynamics_shape = (batch.inputs.size, batch.targets.size)
    shapes = {
        "meta": dynamics_shape,
        "step_sizes": dynamics_shape,
        "error_model": (
            batch.inputs.size + coordinate_count,
            (2 + coordinate_count) * coordinate_count,
        ),
        "policy": (policy_inputs.size, joint_count),
        "critic": (policy_inputs.size, 1),
        "recurrent": (recurrent_inputs.size + hidden_size, 2 * hidden_size),
    }
    if task.robot.senses == "imu":
        estimator = Estimator(dynamics)
        frame_size = estimator.compute_frame(state).size
        shapes["estimator"] = (FRAME_COUNT * frame_size, estimator.output_count)
    if task.robot.pd and not task.robot.base:
        shapes["righting"] = (RightingEncoder(task.robot).input_count, joint_count)
    return shapes
