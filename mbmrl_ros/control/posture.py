"""Position feedback that keeps a standing robot's base centred over its feet."""

import math

import numpy as np

from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.state import State

TIME_CONSTANT = 0.25
"""An offset counts as the velocity that would cover it in this time, in s."""
MAX_VELOCITY = 0.1
"""Bound on that velocity, in m/s and rad/s."""


class PostureFeedback:
    """Adds the base's offset from its feet to the velocity that the policy regulates.

    The policy tracks a velocity of zero, so any bias in it makes the base lean further and further,
    which loads some legs more than others. The robot needs a floating base.
    """

    def __init__(self, kinematics: Kinematics) -> None:
        self._kinematics = kinematics
        rest_state = kinematics.to_centred(kinematics.robot.make_rest_state())
        stance_feet = self._locate_feet(rest_state)
        self._stance_centre = stance_feet.mean()
        self._stance_pattern = stance_feet - self._stance_centre

    def correct_state(self, state: State) -> State:
        """Returns `state`, a batch of one, with the feedback added to its planar velocity."""
        feet = self._locate_feet(state)
        offset = self._stance_centre - feet.mean()
        rotation = np.vdot(feet, self._stance_pattern)
        offsets = np.array([offset.real, offset.imag, math.atan2(rotation.imag, rotation.real)])
        velocities = state.velocities.copy()
        velocities[0, :3] += (offsets / TIME_CONSTANT).clip(-MAX_VELOCITY, MAX_VELOCITY)
        return state._replace(velocities=velocities)

    def _locate_feet(self, state: State) -> np.ndarray:
        """Returns the feet's positions (feet,) from the base in m, as forward + i × left."""
        kinematics = self._kinematics
        body = kinematics.robot.body
        positions = state.positions[0].copy()
        positions[body.travel] = 0
        measured = kinematics.robot.to_measured(positions, 0 * positions)
        return kinematics.forward_kinematics(measured).geom_xpos[kinematics.feet] @ (1, 1j, 0)
