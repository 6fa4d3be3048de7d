"""A reading of the motors' and the battery's condition."""

from typing import NamedTuple

import numpy as np

SERVO_MODE = 1
"""The mode in which a motor follows its command."""


class Health(NamedTuple):
    """One reading of the motors and the battery. A field that is not measured is zero.

    Attributes:
        temperatures: Motor temperatures (joints,) in °C.
        modes: Motor mode codes (joints,).
        charge: The battery's state of charge in percent.
        voltage: Battery voltage in V.
        current: Battery current in A.
    """

    temperatures: np.ndarray
    modes: np.ndarray
    charge: int
    voltage: float
    current: float
