"""Tests planned joint motions for contact between the robot's own parts."""

import math
from itertools import product
from typing import NamedTuple

import mujoco
import numpy as np

from mbmrl_ros.robot.kinematics import Kinematics

CLEARANCE = 0.03
"""Minimum distance (m) between parts. It covers tracking error and simplified geometry."""
CONTACT_TOLERANCE = 0.005
"""Parts within this distance (m) are in contact. A deeper overlap is an error of the model."""
PATH_RESOLUTION = 0.04
"""Maximum joint step (rad) between two tested poses of a path."""
CLEARING_OFFSETS = (0.4, -0.4, 0.8, -0.8)
"""Offsets (rad) by which a second joint may be moved to clear the path of a sweep."""


class SweepPath(NamedTuple):
    """Joint targets (joints,) in rad. The path is stance, `start`, `goal`, and back."""

    start: np.ndarray
    goal: np.ndarray


class SelfCollisionChecker:
    """Plans joint motions that are free of self-collision.

    It uses every collision geom, also where the model's contact masks disable self-collision.
    It skips geoms of one body or of a parent and its child, and geoms that overlap in the stance.
    """

    def __init__(self, kinematics: Kinematics) -> None:
        self._kinematics = kinematics
        model = kinematics.model
        is_collidable = (model.geom_contype | model.geom_conaffinity) != 0
        is_collidable[np.r_[model.pair_geom1, model.pair_geom2]] = True
        bodies = model.body_weldid[model.geom_bodyid]
        parents = model.body_weldid[model.body_parentid[bodies]]
        is_collidable &= bodies != 0
        is_adjacent = (bodies[:, None] == bodies) | (bodies[:, None] == parents)
        is_tested = np.outer(is_collidable, is_collidable) & ~is_adjacent & ~is_adjacent.T
        self._pairs = np.argwhere(np.triu(is_tested))
        self._pairs = self._pairs[self._compute_distances(kinematics.robot.stance_angles) > 0]

    def compute_free_fraction(
        self, start: np.ndarray, goal: np.ndarray, clearance: float = CLEARANCE
    ) -> float:
        """Finds how much of a straight path in joint space is free of self-collision.

        Args:
            start: Joint angles (joints,) in rad. Geoms that overlap here by more than
                `CONTACT_TOLERANCE` are skipped.
            goal: Joint targets (joints,) in rad. A joint stays at its limit beyond its range.
            clearance: Required distance in m, up to `CLEARANCE`. Geoms that are closer than twice
                this at `start` may lose half of their distance, or `CONTACT_TOLERANCE`.

        Returns:
            The free fraction of the path from `start`, in [0, 1].
        """
        lower, upper = self._kinematics.ranges
        lower = np.minimum(lower, start)
        upper = np.maximum(upper, start)
        initial = self._compute_distances(start)
        required = np.minimum(initial / 2, initial - CONTACT_TOLERANCE).clip(max=clearance)
        required[initial < -CONTACT_TOLERANCE] = -np.inf
        step_count = math.ceil(abs(goal - start).max() / PATH_RESOLUTION)
        for step in range(step_count):
            angles = start + (goal - start) * (step + 1) / step_count
            if (self._compute_distances(angles.clip(lower, upper)) < required).any():
                return step / step_count
        return 1.0

    def plan_separation(self, angles: np.ndarray, offset: float) -> np.ndarray:
        """Finds a nearby pose that separates parts which are closer than `CLEARANCE`.

        Args:
            angles: Joint angles (joints,) in rad.
            offset: The change in rad of each joint that is moved.

        Returns:
            Joint targets (joints,) in rad; `angles` itself if no parts are in contact.
        """

        def compute_deficit(pose: np.ndarray) -> float:
            return float((CLEARANCE - self._compute_distances(pose)).clip(min=0).sum())

        if not (self._compute_distances(angles) < CONTACT_TOLERANCE).any():
            return angles
        goal = angles
        deficit = compute_deficit(goal)
        for unit, sign in product(np.eye(len(angles)), (1, -1)):
            candidate = goal + sign * offset * unit
            remaining = compute_deficit(candidate)
            is_better = remaining < deficit - CONTACT_TOLERANCE
            if is_better and self.compute_free_fraction(angles, candidate) == 1:
                goal = candidate
                deficit = remaining
        return goal

    def plan_sweep(self, index: int, target: float) -> SweepPath:
        """Plans the longest collision-free motion of one joint from the stance towards `target`.

        Args:
            index: The joint's index.
            target: Its target in rad, which may be beyond its range.

        Returns:
            A path whose start is the stance, or has one other joint moved to clear the path.
        """
        stance = self._kinematics.robot.stance_angles
        lower, upper = self._kinematics.ranges
        units = np.eye(len(stance))
        starts = [
            np.clip(stance + offset * unit, lower, upper)
            for offset, unit in product(CLEARING_OFFSETS, np.delete(units, index, 0))
        ]
        best_fraction = 0.0
        best_path = SweepPath(stance, stance)
        for start in [stance, *starts]:
            if self.compute_free_fraction(stance, start) < 1:
                continue
            motion = (target - start[index]) * units[index]
            fraction = self.compute_free_fraction(start, start + motion)
            if fraction > best_fraction:
                best_fraction = fraction
                best_path = SweepPath(start, start + fraction * motion)
            if fraction == 1:
                break
        return best_path

    def _compute_distances(self, angles: np.ndarray) -> np.ndarray:
        """Returns each geom pair's signed distance (pairs,) in m, capped at twice `CLEARANCE`."""
        model = self._kinematics.model
        state = self._kinematics.robot.make_rest_state()
        state[self._kinematics.robot.layout.angles] = angles
        data = self._kinematics.forward_kinematics(state)
        first, second = self._pairs.T
        separations = np.linalg.norm(data.geom_xpos[first] - data.geom_xpos[second], axis=1)
        cap = 2 * CLEARANCE
        is_near = separations - model.geom_rbound[first] - model.geom_rbound[second] < cap
        distances = np.full(len(self._pairs), cap)
        distances[is_near] = [
            mujoco.mj_geomDistance(model, data, *pair, cap, None)
            for pair in self._pairs[is_near].tolist()
        ]
        return distances
