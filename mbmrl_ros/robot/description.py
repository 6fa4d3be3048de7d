"""The robot description. `robot_file` parses it, and docs/robots.md explains each field."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mbmrl_ros.config import parse_pairs
from mbmrl_ros.robot.bases import Base, FloatingBase, PlanarBase, Spatial
from mbmrl_ros.robot.drives import Drive, PdDrive, TorqueDrive
from mbmrl_ros.utils.errors import SettingError, make_unknown_name_error

NANOSECONDS = 1_000_000_000
EPISODE_GAP_NS = NANOSECONDS
"""Timestamps that differ by at least this, in either direction, belong to different episodes."""
LAG_KEYS = ("latency", "torque_lag", "velocity_filter")
"""The keys of `plant` that delay the measured response to a command, each in s."""
ROBOT_KEYS = {
    "name": "name",
    "mjcf": "mjcf",
    "dt": "dt",
    "base": "base",
    "base_height": "base_height",
    "joints": "joints",
    "feet": "feet",
    "reward": "reward",
    "fall": "fall",
    "reset": "reset",
    "noise": "noise",
    "senses": "senses",
    "stance": "stance",
    "lying": "lying",
    "held": "held",
    "envelope": "envelope",
    "pd": "pd",
    "follow": "follow",
    "plant": "plant",
    "variation": "variation",
}
"""Key map of a `Robot` in robot files, checkpoints, sweeps and `controller/info`."""


class Layout(NamedTuple):
    """Slices of a measured state, in order.

    Attributes:
        pose: The base's pose, in m and rad or as a quaternion (see the subclasses of `Base`).
        angles: The joint angles, in rad.
        twist: The base's velocity, in m/s and rad/s.
        rates: The joint velocities, in rad/s.
    """

    pose: slice
    angles: slice
    twist: slice
    rates: slice

    @property
    def size(self) -> int:
        """The length of a measured state."""
        return self.rates.stop


@dataclass(frozen=True)
class Robot:
    """The validated contents of a robot file.

    Attributes:
        name: The name that identifies the robot in checkpoints.
        mjcf: The MJCF or URDF file: an absolute path, `mbmrl_ros:NAME` or `gymnasium:NAME`.
        dt: The control period, in s.
        base: The joints of a planar base; empty for a floating base.
        base_height: A planar base's height when its vertical joint is at 0, in m.
        joints: The torque limit in N·m of each actuated joint, in the order of an action.
        feet: The names of the feet's geoms or bodies.
        reward: The reward weights of the `run` task.
        fall: The tilt (rad) and height (m) thresholds that define a fall.
        reset: The standard deviations of the initial positions and velocities.
        noise: The standard deviations of the sensor noise.
        senses: The base's sensor: `odometry` or `imu`.
        stance: The angle of each joint when the robot stands, in rad; may be empty.
        lying: The angle of each joint when the robot lies on the floor, in rad; may be empty.
        held: The constant angle in rad of each joint that is not in `joints`, such as an arm's.
        envelope: The guard's limits on joint position, velocity and sustained torque.
        pd: `kp`, `kd` and `reach` by joint (see `PdDrive`); empty for a torque drive.
        follow: The command ranges and gait parameters of the `follow` task; may be empty.
        plant: The properties of the simulated actuators and sensors, by name in `PLANT_KEYS`: a
            value, or for a name in `JOINT_FAULTS` a value for each joint.
        variation: The domain randomization's (minimum, maximum), by name in `ROBOT_FAULTS`.
    """

    name: str
    mjcf: str
    dt: float
    base: tuple[str, ...]
    base_height: float
    joints: dict[str, float]
    feet: tuple[str, ...]
    reward: dict[str, float]
    fall: dict[str, float]
    reset: dict[str, float]
    noise: dict[str, float]
    senses: str = "odometry"
    stance: dict[str, float] = field(default_factory=dict)
    lying: dict[str, float] = field(default_factory=dict)
    held: dict[str, float] = field(default_factory=dict)
    envelope: dict[str, float] = field(default_factory=dict)
    pd: dict[str, dict[str, float]] = field(default_factory=dict)
    follow: dict[str, Any] = field(default_factory=dict)
    plant: dict[str, Any] = field(default_factory=dict)
    variation: dict[str, tuple[float, float]] = field(default_factory=dict)

    @cached_property
    def body(self) -> Base:
        """The planar or floating base, which defines the base's coordinates."""
        return (PlanarBase if self.base else FloatingBase)(self.base_height)

    @cached_property
    def drive(self) -> Drive:
        """The torque or PD drive, which defines the meaning of an action."""
        if not self.pd:
            return TorqueDrive(self.limits)
        gains = {key: np.array(list(values.values())) for key, values in self.pd.items()}
        return PdDrive(self.limits, self.stance_angles, **gains)

    @cached_property
    def layout(self) -> Layout:
        """The slices of a measured state."""
        joint_count = len(self.joints)
        sizes = [self.body.POSE_SIZE, joint_count, self.body.size, joint_count]
        offsets = np.cumsum([0, *sizes]).tolist()
        return Layout(*map(slice, offsets, offsets[1:]))

    @cached_property
    def coordinates(self) -> tuple[str, ...]:
        """The joint names that `joint_states` may contain: a planar base's, then the actuated."""
        return (*self.base, *self.joints)

    @cached_property
    def limits(self) -> np.ndarray:
        """(joints,) torque limits, in N·m."""
        return np.array(list(self.joints.values()))

    @cached_property
    def stance_angles(self) -> np.ndarray:
        """(joints,) standing angles in rad; zeros if the robot has no `stance`."""
        return np.array([self.stance.get(joint, 0.0) for joint in self.joints])

    @cached_property
    def reach(self) -> np.ndarray:
        """(joints,) a PD drive's `reach`, in rad."""
        return np.array(list(self.pd["reach"].values()))

    @cached_property
    def period(self) -> int:
        """The control period `dt`, in nanoseconds."""
        return round(self.dt * NANOSECONDS)

    @cached_property
    def sensor_noise(self) -> tuple[np.ndarray, np.ndarray]:
        """The noise standard deviations (coordinates,) of the centred positions and velocities."""
        counts = [self.body.size, len(self.joints)]
        noise = self.noise
        return (
            np.repeat([noise["base_position"], noise["position"]], counts),
            np.repeat([noise["base_velocity"], noise["velocity"]], counts),
        )

    @property
    def has_lag(self) -> bool:
        """Whether a step may depend on the preceding action, through a delay or a filter."""
        return any(self.plant.get(name) or any(self.variation.get(name, ())) for name in LAG_KEYS)

    @property
    def is_biped(self) -> bool:
        """Whether a floating base has too few feet to stand on points, and must balance."""
        return not self.base and len(self.feet) <= 2

    def count_steps(self, seconds: float) -> int:
        """Returns the number of control periods in `seconds`, rounded, with a minimum of 1."""
        return max(1, round(seconds / self.dt))

    def to_centred(
        self, measured: np.ndarray, slope_tilt: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Converts a measured state to centred coordinates.

        Args:
            measured: (layout.size,) measured state.
            slope_tilt: (tilts,) angles to subtract from the base's tilts, in rad.

        Returns:
            The positions (coordinates,) and the velocities (coordinates,), as in `State`.
        """
        pose, angles, twist, rates = (measured[part] for part in self.layout)
        positions, velocities = self.body.to_centred(pose, twist, slope_tilt)
        return np.concatenate([positions, angles]), np.concatenate([velocities, rates])

    def to_measured(self, positions: np.ndarray, velocities: np.ndarray) -> np.ndarray:
        """Converts centred coordinates to a measured state. The inverse of `to_centred`."""
        pose, twist = self.body.to_measured(positions, velocities)
        joints = self.body.joints
        return np.concatenate([pose, positions[joints], twist, velocities[joints]])

    def to_spatial(self, measured: np.ndarray) -> Spatial:
        """Returns the base's three-dimensional pose and twist from a measured state."""
        return self.body.to_spatial(measured[self.layout.pose], measured[self.layout.twist])

    def make_rest_state(self) -> np.ndarray:
        """Returns a measured state with a zero base pose, the stance angles and zero velocity."""
        positions = np.concatenate([np.zeros(self.body.size), self.stance_angles])
        return self.to_measured(positions, 0 * positions)

    def resolve_message_names(self, joint_names: str) -> tuple[str, ...]:
        """Returns the name that each of `coordinates` has in ROS messages.

        Args:
            joint_names: The setting of that name: comma-separated `joint=message_name` pairs.
        """
        name_map = parse_pairs(joint_names.split(","), "=")
        for name in name_map:
            if name not in self.coordinates:
                raise make_unknown_name_error("joint", name, self.coordinates)
        names = tuple(name_map.get(name, name) for name in self.coordinates)
        if len(set(names)) < len(names):
            raise SettingError(f"joint_names maps two joints to the same name: {', '.join(names)}")
        return names

    def resolve_joint_name(self, joint: str) -> str:
        """Returns the name of an actuated `joint`, which is a name or a decimal index."""
        names = {name: name for name in self.joints}
        names |= {str(index): name for index, name in enumerate(self.joints)}
        if joint not in names:
            raise make_unknown_name_error("joint", joint, names)
        return names[joint]


def compute_action_scale(source: Robot, target: Robot) -> np.ndarray:
    """Returns the factors (joints,) from an action of `source` to the same command on `target`."""
    if not (source.pd and target.pd):
        return np.ones(len(target.joints), np.float32)
    return (source.reach / target.reach).astype(np.float32)
