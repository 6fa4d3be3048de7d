"""The states of the guard's state machine."""

from enum import StrEnum

from mbmrl_ros.config import topics


class Phase(StrEnum):
    """A state of the guard, as published on `guard/phase`."""

    DISARMED = "disarmed"
    STANDING_UP = "standing_up"
    GETTING_UP = topics.GETTING_UP_FRAME_ID
    STANDING = "standing"
    ARMED = topics.ARMED_FRAME_ID
    HALTING = "halting"
    LYING_DOWN = "lying_down"
    LYING = "lying"
    CHECKING = "checking"
    STOPPED = "stopped"
