"""MuJoCo's viewer, in a separate process so that it cannot delay control."""

import os
import threading
import time

import mujoco
import mujoco.viewer
import numpy as np

from mbmrl_ros.config.groups import Common
from mbmrl_ros.robot.faults import parse_fault_names
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.stairs import Stairs
from mbmrl_ros.ros.components.viewer_input import ViewerInput
from mbmrl_ros.ros.nodes.base import BaseNode
from mbmrl_ros.visualization.shapes import (
    FAULTY_COLOUR,
    HEALTHY_COLOUR,
    TREAD_COLOURS,
    TREAD_HALF_SIZES,
    compute_shapes,
)

FRAME_PERIOD = 1 / 30
"""Time (s) between two rendered frames."""
NICENESS = 19
"""The lowest CPU priority."""
CAMERA_DISTANCE = 3.0
"""Distance from the camera to the robot, in robot lengths."""
CAMERA_ELEVATION_DEGREES = -15
CLOSE_TIMEOUT = 5.0
"""Time (s) to wait for the window's thread to exit."""


class ViewerNode(BaseNode):
    """Renders the latest state, and highlights the links of faulty joints."""

    SETTINGS_GROUP = Common

    def __init__(self) -> None:
        super().__init__("viewer")
        os.nice(NICENESS)
        kinematics = Kinematics(self.robot)
        self._kinematics = kinematics
        kinematics.model.geom_size[kinematics.model.geom_bodyid == 0, :2] = 0  # An infinite plane.
        self._window = mujoco.viewer.launch_passive(
            kinematics.model, kinematics.data, show_left_ui=False, show_right_ui=False
        )
        camera = self._window.cam
        camera.type = mujoco.mjtCamera.mjCAMERA_TRACKING
        camera.trackbodyid = kinematics.trunk
        state = self.robot.make_rest_state()
        points = [end for shape in compute_shapes(kinematics, state) for end in shape.ends]
        robot_length = np.ptp(points, 0).max()
        camera.distance = CAMERA_DISTANCE * robot_length
        camera.elevation = CAMERA_ELEVATION_DEGREES
        self._plane_alphas = kinematics.model.geom_rgba[kinematics.terrain.horizontal_planes, 3]
        self._next_frame_time = 0.0
        self._input = ViewerInput(self, kinematics)

    def process_pending(self) -> float:
        self.is_finished = not self._window.is_running()
        if time.monotonic() >= self._next_frame_time:
            self._input.take_messages()
            self._show_stairs(self._input.stairs)
            state = self._input.compute_world_state()
            fault_names = parse_fault_names(self._input.fault_text or "")
            for shape in compute_shapes(self._kinematics, state):
                colour = FAULTY_COLOUR if shape.joint in fault_names else HEALTHY_COLOUR
                self._kinematics.model.geom_rgba[shape.geom, :3] = colour
            mujoco.mj_forward(self._kinematics.model, self._kinematics.data)
            self._window.sync()
            self._next_frame_time = time.monotonic() + FRAME_PERIOD
        return FRAME_PERIOD

    def close(self) -> None:
        self._window.close()
        # The window's thread must stop using GLFW before the interpreter terminates GLFW.
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            thread.join(CLOSE_TIMEOUT)

    def _show_stairs(self, stairs: Stairs | None) -> None:
        """Draws `stairs` instead of the floor."""
        kinematics = self._kinematics
        alphas = 0 if stairs else self._plane_alphas
        kinematics.model.geom_rgba[kinematics.terrain.horizontal_planes, 3] = alphas
        scene = self._window.user_scn
        scene.ngeom = len(TREAD_HALF_SIZES) if stairs else 0
        if stairs:
            for index, centre in enumerate(stairs.compute_centres(TREAD_HALF_SIZES)):
                mujoco.mjv_initGeom(
                    scene.geoms[index],
                    mujoco.mjtGeom.mjGEOM_BOX,
                    TREAD_HALF_SIZES[index],
                    np.add(centre, (0, 0, kinematics.terrain.plane_height)),
                    stairs.rotation.ravel(),
                    np.array([*TREAD_COLOURS[index % 2], 1]),
                )
