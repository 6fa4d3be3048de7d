"""Renders the current state of a simulated robot."""

import numpy as np

from mbmrl_ros.analysis.events import parse_faulty_joints
from mbmrl_ros.robot.faults import format_faults
from mbmrl_ros.robot.stairs import add_stairs_height
from mbmrl_ros.sim.plant import Plant
from mbmrl_ros.visualization.renderer import Renderer
from mbmrl_ros.visualization.video import SUPERSAMPLING

FRAME_WIDTH = 480
FRAME_HEIGHT = 320


class PlantRenderer:
    """Draws `plant` as the video does, with its faulty joints in red and without captions."""

    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        self._renderer = Renderer(
            plant.kinematics,
            SUPERSAMPLING * FRAME_WIDTH,
            SUPERSAMPLING * FRAME_HEIGHT,
            plant.robot.dt,
        )

    def render_frame(self) -> np.ndarray:
        """Returns a (FRAME_HEIGHT, FRAME_WIDTH, 3) uint8 image."""
        plant = self._plant
        stairs = plant.ground.stairs
        state = add_stairs_height(plant.kinematics, plant.state, stairs)
        faulty_joints = parse_faulty_joints(format_faults(plant.faults))
        image = self._renderer.render_frame(state, faulty_joints, stairs)
        return np.array(image.reduce(SUPERSAMPLING))
