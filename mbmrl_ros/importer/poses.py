"""Finds the standing and the lying pose by inverse kinematics."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from mbmrl_ros.importer.skeleton import Leg, Skeleton
from mbmrl_ros.utils.errors import SettingError


@dataclass(frozen=True)
class PoseConfig:
    """Distances from the hips to the soles are in leg lengths.

    Attributes:
        standing_distance: On point feet.
        biped_distance: On flat feet.
        keyframe_distances: The range in which a keyframe serves as the stance on point feet.
        lying_distance: As far as the joints' ranges allow.
        knee_bend: The angle (rad) by which a straight knee is bent before the search.
        range_margin: The distance (rad) that each joint keeps from its limits.
        min_pitch_alignment: A joint pitches if its axis has at least this lateral component.
    """

    standing_distance: float = 0.72
    biped_distance: float = 0.965
    keyframe_distances: tuple[float, float] = (0.55, 0.85)
    lying_distance: float = 0.3
    knee_bend: float = 0.6
    range_margin: float = 0.07
    min_pitch_alignment: float = 0.5


CONFIG = PoseConfig()


def list_pitch_joints(skeleton: Skeleton, leg: Leg) -> list[int]:
    """Returns the ids of the joints that move `leg` forward and back, from the hip outward.

    Raises:
        SettingError: If there are fewer than two, as in a leg that points sideways.
    """
    axes = skeleton.set_pose(skeleton.initial_pose).xaxis
    joints = [joint for joint in leg.joints if abs(axes[joint, 1]) > CONFIG.min_pitch_alignment]
    if len(joints) < 2:
        raise SettingError(
            f"{skeleton.path}: the leg of {', '.join(skeleton.get_names(leg.joints))} needs a hip "
            "and a knee that turn about the base's y axis; describe a sprawling robot by hand"
        )
    return joints


def find_stance(skeleton: Skeleton) -> np.ndarray:
    """Returns the `qpos` of the stance: a keyframe with bent knees, or each foot under its hip.

    A biped's soles are level, and under its centre of mass.
    """
    pose = skeleton.initial_pose.copy()
    low, high = CONFIG.keyframe_distances
    distances = [_measure_distance(skeleton, leg, pose) for leg in skeleton.legs]
    if (
        skeleton.model.nkey
        and not skeleton.is_biped
        and low < min(distances) <= max(distances) < high
    ):
        return pose
    for leg in skeleton.legs:
        _bend_knee(skeleton, leg, pose)
    distance = CONFIG.biped_distance if skeleton.is_biped else CONFIG.standing_distance
    return _solve_pose(skeleton, pose, distance)


def find_lying_pose(skeleton: Skeleton, stance: np.ndarray) -> np.ndarray:
    """Returns the `qpos` with the legs folded under the hips."""
    return _solve_pose(skeleton, stance, CONFIG.lying_distance)


def measure_height(skeleton: Skeleton, pose: np.ndarray) -> float:
    """Returns the base's height above the soles in `pose`, in m."""
    data = skeleton.set_pose(pose)
    return float(np.mean([leg.foot_size[-1] - leg.locate_foot(data)[2] for leg in skeleton.legs]))


def _locate_hip(skeleton: Skeleton, leg: Leg) -> np.ndarray:
    """Returns the position (3,) of the first pitch joint; a biped's height is its first joint's."""
    joint = list_pitch_joints(skeleton, leg)[0]
    hip = skeleton.data.xanchor[joint].copy()
    if skeleton.is_biped:
        hip[2] = skeleton.data.xanchor[leg.joints[0], 2]
    return hip


def _measure_distance(skeleton: Skeleton, leg: Leg, pose: np.ndarray) -> float:
    hip_height = _locate_hip(skeleton, leg)[2]
    sole_height = leg.locate_foot(skeleton.set_pose(pose))[2] - leg.foot_size[-1]
    return float(hip_height - sole_height) / skeleton.leg_length


def _bend_knee(skeleton: Skeleton, leg: Leg, pose: np.ndarray) -> None:
    """Bends the knee in `pose`, towards its wider range; else forward, or towards the centre."""
    joints = list_pitch_joints(skeleton, leg)
    knee = joints[1]
    low, high = skeleton.ranges[:, knee].clip(-np.pi, np.pi)
    if abs(low + high) > CONFIG.knee_bend:
        pose[knee + 6] = (low + high) / 2
        return
    data = skeleton.data
    points_forward = skeleton.is_biped or data.xanchor[leg.joints[0], 0] < 0
    sign = np.sign(data.xaxis[joints[:2], 1]) * (1 if points_forward else -1)
    pose[np.add(joints[:2], 6)] += CONFIG.knee_bend * sign * (-1, 2)


def _solve_pose(skeleton: Skeleton, initial_pose: np.ndarray, distance: float) -> np.ndarray:
    """Moves the pitch joints until each sole is `distance` leg lengths below its hip."""
    joints = [joint for leg in skeleton.legs for joint in list_pitch_joints(skeleton, leg)]
    hips = [_locate_hip(skeleton, leg) for leg in skeleton.legs]
    indices = np.add(joints, 6)
    pose = initial_pose.copy()

    def compute_residuals(angles: np.ndarray) -> np.ndarray:
        pose[indices] = angles
        data = skeleton.set_pose(pose)
        residuals = [1e-3 * (angles - initial_pose[indices])]
        for leg, hip in zip(skeleton.legs, hips, strict=True):
            x, _, z = leg.locate_foot(data)
            target_x = data.subtree_com[skeleton.base, 0] if skeleton.is_biped else hip[0]
            errors = np.array([3 * (x - target_x), hip[2] - z + leg.foot_size[-1]])
            residuals.append(errors / skeleton.leg_length - (0, distance))
            if leg.has_flat_foot:
                residuals.append((data.xmat[leg.link].reshape(3, 3) @ leg.foot_rotation)[:2, 2])
        return np.concatenate(residuals)

    ranges = skeleton.ranges[:, joints]
    bounds = ranges + np.minimum(CONFIG.range_margin, np.ptp(ranges, axis=0) / 4) * [[1], [-1]]
    start = initial_pose[indices].clip(*bounds)
    pose[indices] = least_squares(compute_residuals, start, bounds=bounds).x
    return pose.round(2)
