"""An episode's initial pose: on the ground, with the joints in range, facing along the x axis."""

import math

import mujoco
import numpy as np

from mbmrl_ros.robot.bases.floating import euler_to_quaternion, quaternion_to_euler
from mbmrl_ros.robot.collision import get_static_mask
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.mjcf import get_initial_pose
from mbmrl_ros.utils.errors import SettingError

MAX_PENETRATION = 0.002
"""The maximum depth of a contact with the terrain, in m."""
MAX_LIFT_FRACTION = 0.5
"""The fraction of the robot's radius by which it may be raised to clear the terrain."""
RANGE_TOLERANCE = 1e-3
"""The margin by which a stance angle may exceed its joint's range, in rad."""
OVERTURNED_ROLLS = (math.pi, math.pi, math.pi / 2, -math.pi / 2)
"""The equally likely rolls (rad) of an overturned robot."""
OVERTURNED_STD = 0.2
"""The standard deviation (rad) of such a robot's tilts, and of the change of its joint angles."""
DROP_FRACTION = 0.2
"""The height from which it is dropped, as a fraction of its radius."""


class InitialPose:
    """Computes initial poses, each a MuJoCo `qpos` (nq,).

    Attributes:
        nominal: (nq,) the pose before noise is added and the height is adjusted.
        ground_height: The height of the surface under the base, in m.
    """

    def __init__(self, kinematics: Kinematics) -> None:
        """Raises SettingError if the robot has no valid initial pose on its terrain."""
        robot = kinematics.robot
        self._kinematics = kinematics
        self._robot = robot
        self._joint_qpos = kinematics.qpos[-len(robot.joints) :]
        self._height_qpos = kinematics.qpos[1 if robot.base else 2]
        self._static_mask = get_static_mask(kinematics.model)
        self.nominal = self._compute_nominal_pose()
        self.ground_height = self._move_to_ground(self.nominal.copy())

    def sample_pose(self, noise: np.ndarray) -> np.ndarray:
        """Returns the nominal pose plus `noise` (nq,), which is in the order of a measured state.

        With a `stance`, only the joints get noise.
        """
        robot = self._robot
        kinematics = self._kinematics
        qpos = self.nominal.copy()
        if robot.stance:
            qpos[self._joint_qpos] += noise[-len(robot.joints) :]
        else:
            qpos[kinematics.qpos] += noise
            mujoco.mj_normalizeQuat(kinematics.model, qpos)
        if not self._is_gymnasium_model:
            qpos[self._joint_qpos] = qpos[self._joint_qpos].clip(*kinematics.ranges)
        if robot.stance or not self._is_gymnasium_model:
            self._move_to_ground(qpos)
        return qpos

    def resolve_penetration(self, qpos: np.ndarray, max_lift: float) -> bool:
        """Lifts `qpos` in place by up to `max_lift` m. Returns whether it clears the terrain."""
        model = self._kinematics.model
        data = self._kinematics.data
        max_height = qpos[self._height_qpos] + max_lift
        while qpos[self._height_qpos] <= max_height:
            self._kinematics.forward_kinematics(qpos[self._kinematics.qpos])
            mujoco.mj_collision(model, data)
            distances = data.contact.dist[self._static_mask[data.contact.geom].any(1)]
            if distances.min(initial=0) > -MAX_PENETRATION:
                return True
            qpos[self._height_qpos] += MAX_PENETRATION
        return False

    @property
    def _is_gymnasium_model(self) -> bool:
        """Whether to keep Gymnasium's initial pose, so that rewards are comparable."""
        return self._robot.mjcf.startswith("gymnasium:")

    def _compute_nominal_pose(self) -> np.ndarray:
        robot = self._robot
        kinematics = self._kinematics
        model = kinematics.model
        qpos = get_initial_pose(model)
        if robot.stance:
            self._validate_stance()
            qpos[self._joint_qpos] = robot.stance_angles
        elif not self._is_gymnasium_model:
            qpos[self._joint_qpos] = qpos[self._joint_qpos].clip(*kinematics.ranges)
        positions, _ = robot.to_centred(np.r_[qpos[kinematics.qpos], np.zeros(model.nv)])
        tilt = robot.body.compute_tilt(positions)
        if tilt > max(robot.fall["pitch"], 1):
            raise SettingError(
                f"the base of {robot.mjcf} is tilted by {tilt:.2f} rad in its initial pose; "
                "its z axis must point up, in the model and in its `home` or first keyframe"
            )
        if not robot.base:
            roll, pitch = (0.0, 0.0) if robot.stance else quaternion_to_euler(qpos[3:7])[:2]
            qpos[3:7] = euler_to_quaternion(roll, pitch, 0)
        return qpos

    def _validate_stance(self) -> None:
        robot = self._robot
        for (joint, angle), (low, high) in zip(
            robot.stance.items(), self._kinematics.ranges.T, strict=True
        ):
            if not low - RANGE_TOLERANCE <= angle <= high + RANGE_TOLERANCE:
                raise SettingError(
                    f"the stance of {joint} is {angle:g} rad, outside its range of {low:g} to "
                    f"{high:g} in {robot.mjcf}; change `stance` in the robot file"
                )

    def _move_to_ground(self, qpos: np.ndarray) -> float:
        """Sets the base's height in `qpos`, and returns the height of the chosen surface, in m.

        That is the highest surface below the base, or else the lowest higher one on which the robot
        fits without collisions.
        """
        kinematics = self._kinematics
        terrain = kinematics.terrain
        data = kinematics.forward_kinematics(qpos[kinematics.qpos])
        base_position = data.xpos[kinematics.trunk].copy()
        contact_points = kinematics.compute_contact_points(data)
        points = np.array([point for point, _ in contact_points])
        sole_heights = np.array([point[2] - radius for point, radius in contact_points])
        standing_height = max(base_position[2] - sole_heights.min(), MAX_PENETRATION)
        surfaces = terrain.find_surfaces(base_position)
        first_index = max(0, sum(surface <= base_position[2] for surface in surfaces) - 1)
        initial_height = qpos[self._height_qpos]
        max_lift = MAX_LIFT_FRACTION * kinematics.radius
        for surface in surfaces[first_index:]:
            ground_heights = terrain.find_heights(points, surface + standing_height)
            qpos[self._height_qpos] = initial_height + (ground_heights - sole_heights).max()
            if np.isfinite(ground_heights).all() and self.resolve_penetration(qpos, max_lift):
                return surface
        raise SettingError(
            f"{self._robot.mjcf} has no ground with room for the robot at "
            f"x={base_position[0]:.2f}, y={base_position[1]:.2f}; "
            "add a floor that the feet collide with, or move the base"
        )


def sample_overturned_pose(
    kinematics: Kinematics, pose: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Returns the measured positions `pose` (nq,) of a robot turned over, above a floor at 0.

    A planar robot is turned on its back, and any other on its back or on one side.
    """
    robot = kinematics.robot
    body = robot.body
    positions, velocities = robot.to_centred(np.r_[pose, np.zeros(len(kinematics.dofs))])
    positions[body.tilts] = 0
    positions[body.tilts.start] = math.pi if robot.base else rng.choice(OVERTURNED_ROLLS)
    positions[body.tilts.start :] += rng.normal(
        0, OVERTURNED_STD, len(positions) - body.tilts.start
    )
    positions[body.joints] = positions[body.joints].clip(*kinematics.ranges)
    lowest_height = kinematics.compute_lowest_height(robot.to_measured(positions, velocities))
    positions[body.height_index] += DROP_FRACTION * kinematics.radius - lowest_height
    return robot.to_measured(positions, velocities)[: len(pose)]
