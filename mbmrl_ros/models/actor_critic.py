"""The actor-critic: a policy that CEM samples around, and a critic for its terminal value.

Both networks read the state, the task's inputs and the estimated context.
"""

from dataclasses import dataclass

from mbmrl_ros.models.context import Context
from mbmrl_ros.models.dynamics import SLOPE_SCALE
from mbmrl_ros.models.network import Network
from mbmrl_ros.robot.state import Motion
from mbmrl_ros.tasks import Task
from mbmrl_ros.utils.arrays import Array, concatenate, library

REVERSAL_THRESHOLD = -0.15
"""Motor strength below which the policy's action for that motor is negated."""
CONTACT_HEIGHT_SCALE = 0.05
"""Normalization scale (m) of a contact point's height."""


@dataclass(frozen=True)
class ContextFeatures:
    """A context, encoded for the actor-critic.

    Attributes:
        features: Motor weaknesses, locks and traits, shape (..., 2 * joints + traits).
        direction: -1 for a reversed motor and 1 for any other, shape (..., joints).
    """

    features: Array
    direction: Array

    @staticmethod
    def from_context(context: Context) -> "ContextFeatures":
        """Encodes `context`. Encoder offsets are omitted: the state is corrected for them."""
        strength = context.strength
        weakness = 2 * (1 - abs(strength).clip(0, 1.2))
        direction = library(strength).sign(strength - REVERSAL_THRESHOLD)
        return ContextFeatures(concatenate([weakness, 2 * context.lock, context.traits]), direction)

    def compute_inputs(self, task: Task, motion: Motion, memory: Array) -> Array:
        """Builds the input vector of the policy and the critic.

        Args:
            task: The task, which appends its own inputs.
            motion: The state and its kinematics.
            memory: The task's memory, shape (..., task.memory_size).

        Returns:
            The network inputs, shape (..., inputs).
        """
        heights = (motion.heights / CONTACT_HEIGHT_SCALE).clip(-1, 4)
        slope_tilt = motion.lean / SLOPE_SCALE
        return concatenate(
            [motion.standard, self.features, heights, slope_tilt, *task.inputs(motion, memory)]
        )


@dataclass(frozen=True)
class ActorCritic:
    """A policy and its critic.

    Attributes:
        policy: Maps inputs to actions before the tanh.
        critic: Maps inputs to the discounted return, expressed as a mean reward per step.
        discount: Discount factor per step.
    """

    policy: Network
    critic: Network
    discount: float

    def compute_action(self, inputs: Array, context_features: ContextFeatures) -> Array:
        """Evaluates the policy, and negates the actions of reversed motors.

        Args:
            inputs: The result of `ContextFeatures.compute_inputs`, shape (..., inputs).
            context_features: The encoded context that `inputs` was built from.

        Returns:
            Actions in [-1, 1], shape (..., joints).
        """
        return context_features.direction * library(inputs).tanh(self.policy(inputs))

    def compute_value(self, inputs: Array) -> Array:
        """Returns the discounted return, shape (...), for `inputs` of shape (..., inputs)."""
        return self.critic(inputs)[..., 0] / (1 - self.discount)
