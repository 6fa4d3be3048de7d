"""The context: the low-dimensional part of θ that describes the robot's faults and traits."""

from typing import NamedTuple

import numpy as np

from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.faults import (
    JOINT_FAULTS,
    ROBOT_FAULTS,
    TRAIT_KEYS,
    Faults,
    get_fault_value,
    get_joint_fault_values,
    get_motor_strengths,
)
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.utils.arrays import Array, ArrayContainer, as_float32

MIN_JOINT_PARAMETER_FRACTION = 0.05
"""A trait's range leaves a joint at least this fraction of its armature, friction or damping."""
MAX_OFFSET = 0.6
"""Largest encoder offset (rad) that adaptation may estimate."""


class Context(NamedTuple):
    """A context, split into its parts.

    Attributes:
        strength: Fraction of the commanded torque that each motor delivers, shape (..., joints).
        lock: 1 for a locked joint and 0 for an unlocked one, shape (..., joints).
        offset: Each encoder's reading minus the true angle (rad), shape (..., joints).
        traits: Normalized physical parameters that vary between robots of one model, shape
            (..., traits).
    """

    strength: Array
    lock: Array
    offset: Array
    traits: Array


class Trait(NamedTuple):
    """A physical parameter that training randomizes and adaptation estimates.

    Attributes:
        fault_name: The parameter's key in `ROBOT_FAULTS`.
        joints: The joint group, such as all knees, if the parameter has one value per group;
            otherwise empty.
        low: Lower bound of the training range, in the fault's unit.
        high: Upper bound of the training range, in the fault's unit.
    """

    fault_name: str
    joints: tuple[str, ...]
    low: float
    high: float

    def normalize_value(self, value: float) -> float:
        """Scales `value` so that the nominal value is 0 and the training range has length 2."""
        return 2 * (value - ROBOT_FAULTS[self.fault_name].default) / (self.high - self.low)

    def get_value(self, faults: Faults) -> float:
        """Returns the trait's unnormalized value in `faults`, averaged over its joint group."""
        if self.joints:
            return float(get_joint_fault_values(faults, self.joints, self.fault_name).mean())
        return get_fault_value(faults, self.fault_name)

    def to_faults(self, value: float) -> Faults:
        """Returns the faults that set the trait to the unnormalized `value`."""
        if self.joints:
            return {f"{joint}.{self.fault_name}": value for joint in self.joints}
        return {self.fault_name: value}


def find_traits(kinematics: Kinematics) -> tuple[Trait, ...]:
    """Lists the traits that the robot's `variation` randomizes.

    A joint parameter gives one trait per joint group. Joints with the same depth in their limbs
    form a group, and so do all joints outside the limbs.
    """
    robot = kinematics.robot
    depths = {joint: depth for limb in kinematics.limbs for depth, joint in enumerate(limb)}
    joint_groups: dict[int, list[int]] = {}
    for index in range(len(robot.joints)):
        joint_groups.setdefault(depths.get(index, -1), []).append(index)
    joint_names = list(robot.joints)
    traits = []
    for name, (low, high) in robot.variation.items():
        if name not in TRAIT_KEYS or low == high:
            continue
        if name not in JOINT_FAULTS:
            traits.append(Trait(name, (), low, high))
            continue
        for group in joint_groups.values():
            nominal = float(kinematics.get_joint_parameters(name)[group].min())
            group_low = max(low, (MIN_JOINT_PARAMETER_FRACTION - 1) * nominal)
            traits.append(Trait(name, tuple(joint_names[i] for i in group), group_low, high))
    return tuple(trait for trait in traits if trait.low < trait.high)


class ContextSpace(ArrayContainer):
    """The layout and the bounds of a context as a flat vector, as equations 5 and 6 use it.

    Attributes:
        joints: The joint names.
        traits: The traits, in vector order.
        parts: The slice of the vector that holds each part.
        size: The vector's length.
        nominal: The context of the robot as described, its part of θ*, shape (size,).
        lower: Lower bounds for adaptation, shape (size,).
        upper: Upper bounds for adaptation, shape (size,).
    """

    def __init__(self, robot: Robot, traits: tuple[Trait, ...]) -> None:
        self.joints = tuple(robot.joints)
        self.traits = traits
        joint_count = len(self.joints)
        boundaries = np.cumsum([0, joint_count, joint_count, joint_count, len(traits)]).tolist()
        self.parts = Context(*map(slice, boundaries, boundaries[1:]))
        self.size = boundaries[-1]

        # The context has a payload's moments, since its position alone has no effect.
        names = [trait.fault_name for trait in traits]
        self._payload_position_indices = [
            index for index, name in enumerate(names) if name.startswith("payload_")
        ]
        self._max_payload = traits[names.index("payload")].high if "payload" in names else 1.0

        min_strength, max_strength = robot.drive.STRENGTH_RANGE
        min_traits = [trait.normalize_value(trait.low) for trait in traits]
        max_traits = [trait.normalize_value(trait.high) for trait in traits]
        self.nominal: Array = self.to_vector(Context(strength=1, lock=0, offset=0, traits=0))
        self.lower = self.to_vector(Context(min_strength, 0, -MAX_OFFSET, min_traits))
        self.upper = self.to_vector(Context(max_strength, 1, MAX_OFFSET, max_traits))

    def split(self, vector: Array) -> Context:
        """Returns views of the parts of `vector`, which has shape (..., size)."""
        return Context._make([vector[..., part] for part in self.parts])

    def to_vector(self, context: Context) -> np.ndarray:
        """Flattens `context` to shape (size,). A scalar part is broadcast to all its entries."""
        vector = np.empty(self.size, np.float32)
        for part, values in zip(self.parts, context, strict=True):
            vector[part] = values
        return vector

    def encode_faults(self, faults: Faults) -> np.ndarray:
        """Returns the true context (size,), which training uses and the controller never gets."""
        strength = get_motor_strengths(faults, self.joints)
        lock = get_joint_fault_values(faults, self.joints, "lock")
        offset = get_joint_fault_values(faults, self.joints, "offset")
        traits = np.array([trait.normalize_value(trait.get_value(faults)) for trait in self.traits])
        payload_fraction = get_fault_value(faults, "payload") / self._max_payload
        traits[self._payload_position_indices] *= payload_fraction
        return self.to_vector(Context(strength, lock, offset, as_float32(traits)))

    def round_locks(self, vector: np.ndarray) -> np.ndarray:
        """Copies `vector`, shape (..., size), with each lock rounded to 0 or 1 as in training."""
        lock_index = (..., self.parts.lock)
        rounded = vector.copy()
        rounded[lock_index] = np.rint(vector[lock_index])
        return rounded
