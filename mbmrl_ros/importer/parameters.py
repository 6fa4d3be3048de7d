"""Derives the values of a robot file from the robot's mass, leg length and torque limits.

The rules keep dimensionless groups constant, such as stiffness over weight times leg length.
"""

import math
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from mbmrl_ros.importer.plain_model import get_foot_name
from mbmrl_ros.importer.poses import find_lying_pose, find_stance, list_pitch_joints, measure_height
from mbmrl_ros.importer.skeleton import Skeleton
from mbmrl_ros.models.context import MIN_JOINT_PARAMETER_FRACTION
from mbmrl_ros.robot.mjcf import find_torque_limits
from mbmrl_ros.robot.urdf import read_urdf

GRAVITY = 9.81
CONTROL_PERIOD = 0.02


@dataclass(frozen=True)
class ScalingRules:
    """The rules for one kind of robot, with m its mass and L its leg length.

    Attributes:
        stiffness: kp, in m·g·L per rad.
        damping_time: kd / kp, in s.
        max_reaches: Of a pitch joint at the hip, of another pitch joint, and of any other, in rad.
        speeds: The highest speeds backward, forward and sideways, in √(g·L).
        turn_rate: In √(g/L).
        cadence: Strides per √(L/g).
        clearance: Of a swinging foot, in L.
        payload: The highest in training, in m.
        push: The highest in training, in √(g·L).
        slope: The steepest in training, in rad.
        bumps: The highest in training, in L.
        timestep: Of the simulation, in s.
    """

    stiffness: float
    damping_time: float
    max_reaches: tuple[float, float, float]
    speeds: tuple[float, float, float]
    turn_rate: float
    cadence: float
    clearance: float
    payload: float
    push: float
    slope: float
    bumps: float
    timestep: float


POINT_FEET_RULES = ScalingRules(
    stiffness=0.38,
    damping_time=0.024,
    max_reaches=(2.6, 1.4, 1.05),
    speeds=(0.33, 0.6, 0.22),
    turn_rate=0.25,
    cadence=0.47,
    clearance=0.16,
    payload=0.25,
    push=0.5,
    slope=0.17,
    bumps=0.08,
    timestep=0.005,
)
BIPED_RULES = ScalingRules(
    stiffness=1.0,
    damping_time=0.018,
    max_reaches=(0.9, 0.9, 0.45),
    speeds=(0.2, 0.42, 0.12),
    turn_rate=0.21,
    cadence=0.38,
    clearance=0.1,
    payload=0.15,
    push=0.25,
    slope=0.08,
    bumps=0.03,
    timestep=0.004,
)
MIN_WALKING_HEIGHT = 0.77
"""The least distance from hip to sole in a gait, in leg lengths."""
MAX_PLAUSIBLE_TORQUE = 2.0
"""A torque limit above this, in m·g·L, is a placeholder. Real legs have at most half of it."""
TYPICAL_TORQUE = 0.45
"""In m·g·L. It stands in for an unknown limit while the other values are derived."""
MAX_PLAUSIBLE_SPEED = 200.0
"""A URDF's velocity limit above this, in rad/s, is a placeholder."""
REACH_RANGE = (0.75, 3.6)
"""Bounds on the reach, in multiples of the angle at which a drive reaches its torque limit."""
MAX_DAMPING_STEP = 1.4
"""Bound on kd × time step / inertia. From 2, a simulated drive is unstable."""


class RobotParameters:
    """The derived values. Arrays have one entry for each of `skeleton.joints`.

    Args:
        skeleton: The maker's model.
        gain_scale: Factor on the stiffness of `rules`.

    Attributes:
        rules: Those for this kind of robot.
        stance: (nq,) the standing pose.
        lying_pose: (nq,) or None for a biped, which cannot lie down in a controlled way.
        stated_limits: The torque limit that the model states for each joint, in N·m.
        unknown_limits: Those of the legs' joints that are 0 or a placeholder.
        limits: The legs' torque limits, with estimates for the unknown ones.
    """

    def __init__(self, skeleton: Skeleton, gain_scale: float) -> None:
        self._skeleton = skeleton
        self._names = skeleton.get_names(skeleton.joints)
        self.rules = BIPED_RULES if skeleton.is_biped else POINT_FEET_RULES
        self.stance = find_stance(skeleton)
        self.lying_pose = None if skeleton.is_biped else find_lying_pose(skeleton, self.stance)
        torque_unit = skeleton.mass * GRAVITY * skeleton.leg_length
        self.stated_limits = find_torque_limits(skeleton.model)
        limits = np.array([self.stated_limits[name] for name in self._names])
        is_known = (limits > 0) & (limits < MAX_PLAUSIBLE_TORQUE * torque_unit)
        self.unknown_limits = {
            name: limit
            for name, limit, flag in zip(self._names, limits, is_known, strict=True)
            if not flag
        }
        self.limits = np.where(is_known, limits, TYPICAL_TORQUE * torque_unit)

        pitch_joints = [list_pitch_joints(skeleton, leg) for leg in skeleton.legs]
        is_pitch = np.isin(skeleton.joints, np.concatenate(pitch_joints))
        is_hip = np.isin(skeleton.joints, [joints[:1] for joints in pitch_joints])
        self._max_reaches = np.select([is_hip, is_pitch, True], self.rules.max_reaches)
        self._kp = np.full(len(limits), gain_scale * self.rules.stiffness * torque_unit)
        if skeleton.is_biped:  # Only the pitch joints must hold up an inverted pendulum.
            self._kp = np.where(is_pitch, self._kp, np.minimum(self._kp, 1.1 * self.limits))
        self._kd = self.rules.damping_time * self._kp

    def make_values(self) -> dict[str, Any]:
        """Returns the contents of the robot file, without `name` and `mjcf`."""
        skeleton = self._skeleton
        held_names = skeleton.get_names(skeleton.held_joints)
        stance_angles = self._get_angles(self.stance)
        travel = abs(skeleton.ranges[:, skeleton.joints] - stance_angles).max(0)
        saturation_angles = self.limits / self._kp
        reach = np.minimum(
            travel.clip(*np.outer(REACH_RANGE, saturation_angles)), self._max_reaches
        )
        height = measure_height(skeleton, self.stance)
        plant, variation = self._make_joint_dynamics()
        no_load_speeds = self._read_no_load_speeds()
        values = {
            "dt": CONTROL_PERIOD,
            "senses": "imu",
            "joints": dict(zip(self._names, self.limits.round(3).tolist(), strict=True)),
            "feet": [get_foot_name(skeleton, leg) for leg in skeleton.legs],
            "stance": self._map_joints(stance_angles),
            "lying": self.lying_pose is not None
            and self._map_joints(self._get_angles(self.lying_pose)),
            "held": {
                name: round(float(self.stance[joint + 6]), 3)
                for name, joint in zip(held_names, skeleton.held_joints, strict=True)
            },
            "pd": {
                "kp": self._map_joints(self._kp),
                "kd": self._map_joints(self._kd),
                "reach": self._map_joints(reach),
            },
            "follow": self._make_gait(height),
            "fall": {"pitch": 0.8, "height": _round(0.65 * height)}
            if skeleton.is_biped
            else {"pitch": 1.0, "trunk": 1},
            "reset": {"position": 0.01 if skeleton.is_biped else 0.03},
            "envelope": {
                "overtravel": 0.4,
                "speed": round(max(45, 1.2 * no_load_speeds.max())),
                "torque": 0.6,
            },
            "plant": plant | self._make_plant(no_load_speeds),
            "variation": variation | self._make_variation(),
        }
        return {key: value for key, value in values.items() if value}

    def _get_angles(self, pose: np.ndarray) -> np.ndarray:
        return pose[np.add(self._skeleton.joints, 6)]

    def _map_joints(self, values: np.ndarray) -> float | dict[str, float]:
        """Returns the rounded `values` by joint name, or the one value that all joints share."""
        rounded = list(map(_round, values))
        return dict(zip(self._names, rounded, strict=True)) if np.ptp(rounded) else rounded[0]

    def _make_gait(self, stance_height: float) -> dict[str, Any]:
        skeleton = self._skeleton
        rules = self.rules
        length = skeleton.leg_length
        backward, forward, left = (round(f * math.sqrt(GRAVITY * length), 2) for f in rules.speeds)
        frequency = math.sqrt(GRAVITY / length)
        turn = round(rules.turn_rate * frequency, 1)
        hip_height = skeleton.set_pose(self.stance).xanchor[skeleton.legs[0].joints[0], 2]
        return {
            "forward": [-backward, forward],
            "left": [-left, left],
            "turn": [-turn, turn],
            "height": _round(max(stance_height, MIN_WALKING_HEIGHT * length - hip_height)),
            "clearance": _round(rules.clearance * length),
            "cadence": _round(rules.cadence * frequency),
            "phases": [0.5 * (sum(divmod(index, 2)) % 2) for index in range(len(skeleton.legs))],
            "smoothness": 1.2,
            "torque_cost": 1.5,
            "clearance_cost": 1.2,
            "history": 0.3,
        }

    def _make_joint_dynamics(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the entries of `plant` and of `variation` for rotor inertia and friction.

        A model without rotor inertia gets a typical one, and one that keeps its drives stable.
        """
        skeleton = self._skeleton
        model = skeleton.model
        data = skeleton.set_pose(self.stance)
        dofs = model.jnt_dofadr[skeleton.joints]
        mujoco.mj_makeM(model, data)
        mujoco.mj_factorM(model, data)
        forces = np.eye(model.nv)[dofs]
        accelerations = np.empty_like(forces)
        mujoco.mj_solveM(model, data, accelerations, forces)
        armature = model.dof_armature[dofs]
        link_inertias = 1 / accelerations[:, dofs].diagonal() - armature
        min_rotor = (self._kd * self.rules.timestep / MAX_DAMPING_STEP - link_inertias).clip(0)
        typical_rotor = np.maximum(2e-4 * self.limits, np.minimum(0.01, 4e-4 * self._kp))
        rotor = np.maximum(np.where(armature, armature, typical_rotor), 1.25 * min_rotor)
        rotor_margin = (rotor - min_rotor)[min_rotor > 0].min(initial=rotor.max())
        torque = np.median(self.limits) / len(skeleton.legs[0].joints) ** 2
        plant = {"rotor": self._map_joints(rotor - armature)} if (rotor > armature).any() else {}
        subtractable = {
            "rotor": rotor_margin,
            "stiction": model.dof_frictionloss[dofs].max(),
            "damping": model.dof_damping[dofs].max(),
        }
        addable = {"rotor": 2 * np.median(rotor), "stiction": torque / 4, "damping": torque / 4}
        fraction = MIN_JOINT_PARAMETER_FRACTION - 1
        return plant, {
            name: [_round(fraction * subtractable[name]), _round(addable[name])] for name in addable
        }

    def _make_plant(self, no_load_speeds: np.ndarray) -> dict[str, Any]:
        plant: dict[str, Any] = {
            "latency": 0.01,
            "latency_error": 0.002,
            "torque_lag": 0.004,
            "gain_error": 0.1,
            "velocity_filter": 0.006,
            "zero_error": 0.03,
            "imu_tilt": 0.02,
            "gyro_bias": 0.01,
            "self_collision": 1,
        }
        if no_load_speeds.any():
            plant["corner_speed"] = self._map_joints(no_load_speeds / 2)
            plant["no_load_speed"] = self._map_joints(no_load_speeds)
        return plant

    def _read_no_load_speeds(self) -> np.ndarray:
        """Returns a URDF's velocity limits in rad/s; zeros unless all are plausible."""
        urdf = read_urdf(self._skeleton.path)
        stated_speeds = {
            joint.get("name"): float(limit.get("velocity", 0))
            for joint in ([] if urdf is None else urdf.findall("joint"))
            for limit in joint.findall("limit")
        }
        speeds = np.array([stated_speeds.get(name, 0) for name in self._names])
        return speeds * (speeds.min() > 0 and speeds.max() < MAX_PLAUSIBLE_SPEED)

    def _make_variation(self) -> dict[str, Any]:
        skeleton = self._skeleton
        rules = self.rules
        length = skeleton.leg_length
        hips = skeleton.set_pose(self.stance).xanchor[[leg.joints[0] for leg in skeleton.legs]]
        offset = _round(max(abs(hips[:, 0]).max(), 0.2 * length))
        push = _round(rules.push * math.sqrt(GRAVITY * length))
        variation = {
            "motors": [0.75, 1.15],
            "latency": [-0.01, 0.01],
            "torque_lag": [-0.004, 0.004],
            "velocity_filter": [-0.006, 0.01],
            "payload": [0, _round(rules.payload * skeleton.mass)],
            "payload_x": [-offset, offset],
            "payload_y": [-_round(0.6 * offset), _round(0.6 * offset)],
            "payload_z": [0, _round(0.35 * length)],
            "mass": [0.88, 1.12],
            "friction": [0.45, 1.5],
            "rolling": [0.02, 1.5],
            "softness": [0.5, 1.5],
            "slope": [-rules.slope, rules.slope],
            "bumps": [0, _round(rules.bumps * length)],
            "push": [-push, push],
            "hanging": [0, 0.2],
            "timestep": [0.4, 1],
        }
        if skeleton.legs[0].has_flat_foot:
            del variation["rolling"]
        return variation


def _round(value: float) -> float:
    """Rounds to three significant digits."""
    return float(f"{value:.3g}") + 0.0
