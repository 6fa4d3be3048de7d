"""The states of a joint between which the diagnosis decides."""

from typing import NamedTuple

from mbmrl_ros.robot.description import Robot

HEALTHY = ""
DEAD = "dead"
LOCKED = "locked"


class Hypothesis(NamedTuple):
    """A state that one joint may be in.

    Attributes:
        kind: The kind of fault in the diagnosis, or `HEALTHY`.
        strength: The fraction of its torque that the motor delivers.
        strength_range: The strengths that this kind covers.
        cost_rate: The prior's negative log-likelihood per second.
    """

    kind: str
    strength: float
    strength_range: tuple[float, float]
    cost_rate: float


HYPOTHESES = (
    Hypothesis(HEALTHY, 1.0, (0.55, 1.45), 0),
    Hypothesis(HEALTHY, 0.75, (0.55, 1.45), 12),
    Hypothesis("weak", 0.35, (0.2, 0.55), 15),
    Hypothesis(DEAD, 0.0, (-0.19, 0.19), 5),
    Hypothesis("reversed", -0.7, (-2, -0.2), 12),
    Hypothesis("too strong", 1.8, (1.45, 2), 12),
    Hypothesis(LOCKED, 1.0, (0.55, 1.45), 35),
)
"""The nominal joint is the first, and the lock is the last."""


def list_hypotheses(robot: Robot) -> list[Hypothesis]:
    """Returns those of `HYPOTHESES` that overlap the strengths that the robot's drive adapts to."""
    low, high = robot.drive.STRENGTH_RANGE
    return [
        hypothesis
        for hypothesis in HYPOTHESES
        if hypothesis.strength_range[0] < high and hypothesis.strength_range[1] > low
    ]
