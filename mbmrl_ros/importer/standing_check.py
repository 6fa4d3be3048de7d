"""Simulates a robot whose drives hold its stance."""

from typing import NamedTuple

import numpy as np

from mbmrl_ros.robot.description import Robot
from mbmrl_ros.sim.plant import Plant

DURATION = 4.0
"""In s."""
MAX_TILT = 0.15
"""In rad."""
MAX_SAG = 0.19
"""The loss of height, as a fraction of the stance's."""


class StandingResult(NamedTuple):
    """The state at the end of the check.

    Attributes:
        state: (layout.size,) the measured state.
        tilt: The base's largest angle from upright in the last half, in rad.
        sag: The base's loss of height, as a fraction of its initial height.
        load: The highest torque, as a fraction of the joint's limit.
    """

    state: np.ndarray
    tilt: float
    sag: float
    load: float

    @property
    def is_standing(self) -> bool:
        """Whether the tilt and the sag are within their limits."""
        return self.tilt < MAX_TILT and self.sag < MAX_SAG

    def __str__(self) -> str:
        return (
            f"its base sinks by {self.sag:.0%} and tilts by {self.tilt:.2f} rad, "
            f"and its most loaded joint needs {self.load:.0%} of its torque limit"
        )


def simulate_standing(robot: Robot) -> StandingResult:
    """Commands a zero action for `DURATION`, with the robot file's lags, but no random errors."""
    plant = Plant(robot)
    plant.set_faults({name: -robot.plant[name] for name in ("zero_error", "gain_error")})
    setpoint = robot.drive.to_setpoint(np.zeros(len(robot.joints)))
    initial_height = plant.state[2]
    tilts = []
    for _ in range(robot.count_steps(DURATION)):
        plant.step(setpoint)
        tilts.append(robot.body.compute_tilt(robot.to_centred(plant.state)[0]))
    sag = 1 - plant.state[2] / initial_height
    return StandingResult(plant.state, max(tilts[len(tilts) // 2 :]), sag, abs(plant.applied).max())
