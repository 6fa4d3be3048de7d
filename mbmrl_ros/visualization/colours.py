"""The colours that are common to the report and the video."""

from collections.abc import Collection
from itertools import cycle

import numpy as np

TEXT_COLOUR = "#1d2329"
SECONDARY_TEXT_COLOUR = "#66707a"
FAULT_COLOUR = "#db1a1a"
"""Red, which is reserved for faults."""
JOINT_HUE_RANGE = (0.07, 0.88)
"""From orange to pink, as fractions of the colour circle. It omits red."""
JOINT_LIGHTNESSES = (0.5, 0.27, 0.4)
"""Cycled, so that joints with similar hues differ in lightness."""


def make_joint_colours(joints: Collection[str]) -> dict[str, str]:
    """Returns a distinct CSS colour for each of `joints`, by name."""
    hues = np.linspace(*JOINT_HUE_RANGE, len(joints))
    return {
        joint: f"hsl({360 * hue:.1f},80%,{lightness:.0%})"
        for joint, hue, lightness in zip(joints, hues, cycle(JOINT_LIGHTNESSES))
    }
