"""Domain randomization: the robots, floors and faults on which the actor-critic is trained."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from mbmrl_ros.models.context import Trait
from mbmrl_ros.robot.description import LAG_KEYS, Robot
from mbmrl_ros.robot.faults import (
    DISTURBANCE_KEYS,
    JOINT_DYNAMICS_FIELDS,
    TRAINING_STEPS,
    Faults,
    Schedule,
    get_fault_spec,
)
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.sim.plant import Plant
from mbmrl_ros.utils.errors import SettingError
from mbmrl_ros.utils.files import list_resources

MEAN_FAULT_STEPS = 170
"""Mean number of steps between two changes of the faults, and so between two pushes."""
SHARED_KEYS = ("payload", "timestep", "dampers", "stairs")
"""The faults on whose values it depends whether another fault can act."""
EVENT_KEYS = ("stairs", "push", "hanging")
"""The disturbances that depend on the joints' faults, or start within an episode."""
SENSOR_BIAS_KEYS = ("zero_error", "imu_tilt", "gyro_bias")
MAX_UNIFORM_ASYMMETRY = 6
"""Ratio of a range's part above nominal to its part below, beyond which low values are favoured."""
EFFECT_GROUPS = (("rotor",), ("stiction", "damping"), LAG_KEYS)
"""Traits that another simulator may lack altogether. Independent samples rarely reach that case."""
BRAKE_GAIN_RANGE = (0.5, 8.0)
"""Damping of a motor that only brakes, in multiples of its drive's `kd`."""


class FaultType(IntEnum):
    """The categories that `sample_faults` draws from."""

    NONE = 0
    DEAD_JOINT = 1
    LOCKED_JOINT = 2
    WEAK_JOINT = 3
    DEAD_LIMB = 4
    TWO_JOINTS = 5
    TWO_DEAD_JOINTS = 6


@dataclass(frozen=True)
class FaultProbabilities:
    """Probabilities of each randomization.

    Attributes:
        variation: That a robot differs from its description at all.
        trait: That such a robot differs in a given trait.
        absent_effect: That one of `EFFECT_GROUPS` is at its minimum.
        slope: That the floor is inclined.
        bumps: That the floor has bumps.
        stairs: That an episode is on stairs.
        healthy_on_stairs: That such an episode has no faults. Otherwise its steps are lower.
        timestep: That the simulator's timestep is changed.
        disturbance: That any other disturbance differs from its nominal value.
        hanging: That the base is held up between two changes of the faults.
        brake: That a dead motor with a PD drive brakes.
        fault_types: Of each `FaultType`.
        delay: That a planned episode has one step of delay.
        loss: That a planned episode loses 1% of its messages.
    """

    variation: float = 0.75
    trait: float = 0.75
    absent_effect: float = 0.17
    slope: float = 0.3
    bumps: float = 0.35
    stairs: float = 0.0
    healthy_on_stairs: float = 0.55
    timestep: float = 0.4
    disturbance: float = 0.5
    hanging: float = 0.05
    brake: float = 0.2
    fault_types: tuple[float, ...] = (0.27, 0.3, 0.25, 0.08, 0.04, 0.06, 0)
    delay: float = 0.15
    loss: float = 0.3


PROBABILITIES = FaultProbabilities()
PPO_PROBABILITIES = FaultProbabilities(
    stairs=0.3, fault_types=(0.27, 0.25, 0.21, 0.07, 0.05, 0.05, 0.1)
)
"""For a policy from PPO, which also copes with stairs and with any two dead joints."""
BIPED_PROBABILITIES = FaultProbabilities(fault_types=(0.3, 0.12, 0.32, 0.26, 0, 0, 0))
"""A biped cannot survive the loss of several joints."""
FAULTY_STEP_FRACTION = 0.6
"""The highest step for a robot with a faulty joint, as a fraction of `variation.stairs`."""


def sample_sensor_settings(rng: np.random.Generator) -> dict[str, Any]:
    """Samples the settings `noise`, `delay` and `loss` for a planned episode."""
    has_delay, has_loss = rng.random(2) < (PROBABILITIES.delay, PROBABILITIES.loss)
    return {"noise": rng.random() ** 2, "delay": int(has_delay), "loss": 0.01 * has_loss}


def remove_sensor_biases(robot: Robot) -> Robot:
    """Returns `robot` without the errors that `PerceptionTrainer` adds to recorded states."""
    plant = {name: value for name, value in robot.plant.items() if name not in SENSOR_BIAS_KEYS}
    return replace(robot, plant=plant)


def validate_variation(plant: Plant) -> None:
    """Raises SettingError if a range in the robot's `variation` cannot act on its model.

    A range that is inherited from a bundled robot is exempt: `filter_schedule` narrows it.
    """
    for name, bounds in plant.robot.variation.items():
        find_error = plant.fault_validator.find_fault_error
        problem = max(find_error({"payload": 1, name: value}) for value in bounds)
        if name in JOINT_DYNAMICS_FIELDS:  # `find_traits` narrows it for joints with lower values.
            problem *= bool(-bounds[0] > plant.kinematics.get_joint_parameters(name).max())
        bundled_bounds = (
            load_robot(robot).variation.get(name) for robot in list_resources("robot")
        )
        if problem and bounds not in bundled_bounds:
            raise SettingError(f"variation.{name}: {problem}")


def filter_schedule(plant: Plant, schedule: Schedule) -> Schedule:
    """Returns `schedule` without the faults that cannot act, which would be mislabelled data."""
    return {step: _filter_faults(plant, faults) for step, faults in schedule.items()}


def _filter_faults(plant: Plant, faults: Faults) -> Faults:
    find_error = plant.fault_validator.find_fault_error
    shared = {name: faults[name] for name in SHARED_KEYS if name in faults}
    shared = {name: value for name, value in shared.items() if not find_error({name: value})}
    return {name: value for name, value in faults.items() if not find_error(shared | {name: value})}


def sample_faults(
    kinematics: Kinematics,
    rng: np.random.Generator,
    type_probabilities: tuple[float, ...] = PROBABILITIES.fault_types,
) -> Faults:
    """Samples the joint faults of a random `FaultType`."""
    joint_names = list(kinematics.robot.joints)

    def sample_joint_fault(type_index: int) -> Faults:
        """`type_index` is 0 for a dead joint, 1 for a locked one and 2 for a weak one."""
        joint = joint_names[rng.integers(len(joint_names))]
        return ({joint: 0.0}, {f"{joint}.lock": 1.0}, {joint: rng.uniform(0.1, 0.8)})[type_index]

    fault_type = int(rng.choice(len(FaultType), p=type_probabilities))
    if fault_type == FaultType.NONE:
        return {}
    if fault_type == FaultType.DEAD_LIMB:
        limb = kinematics.limbs[rng.integers(len(kinematics.limbs))]
        return {joint_names[joint]: 0.0 for joint in limb}
    if fault_type == FaultType.TWO_JOINTS:
        return sample_joint_fault(int(rng.integers(3))) | sample_joint_fault(int(rng.integers(3)))
    if fault_type == FaultType.TWO_DEAD_JOINTS:
        return sample_joint_fault(0) | sample_joint_fault(0)
    faults = sample_joint_fault(fault_type - FaultType.DEAD_JOINT)
    pd = kinematics.robot.pd
    if pd and fault_type == FaultType.DEAD_JOINT and rng.random() < PROBABILITIES.brake:
        (joint,) = faults
        gain = math.exp(rng.uniform(*np.log(BRAKE_GAIN_RANGE)))
        return {f"{joint}.brake": gain * pd["kd"][joint]}
    return faults


def sample_trait(trait: Trait, rng: np.random.Generator) -> Faults:
    """Returns the faults that set `trait` to a random value in its range."""
    nominal = get_fault_spec(trait.fault_name).default
    is_asymmetric = 0 < MAX_UNIFORM_ASYMMETRY * (nominal - trait.low) < trait.high - nominal
    fraction = rng.random() ** (3 if is_asymmetric else 1)
    return trait.to_faults(trait.low + fraction * (trait.high - trait.low))


def sample_robot_variation(
    kinematics: Kinematics, traits: tuple[Trait, ...], rng: np.random.Generator
) -> Faults:
    """Samples `traits` and the constant disturbances from the ranges in the robot's `variation`."""
    variation = kinematics.robot.variation
    faults: Faults = {}
    if rng.random() < PROBABILITIES.variation:
        for trait in traits:
            if rng.random() < PROBABILITIES.trait:
                faults |= sample_trait(trait, rng)
    for names in EFFECT_GROUPS:
        group = [trait for trait in traits if trait.fault_name in names]
        if group and rng.random() < PROBABILITIES.absent_effect:
            for trait in group:
                faults |= trait.to_faults(trait.low)
    for name in DISTURBANCE_KEYS:
        probability = getattr(PROBABILITIES, name, PROBABILITIES.disturbance)
        if name in variation and name not in EVENT_KEYS and rng.random() < probability:
            faults[name] = rng.uniform(*variation[name])
    return faults


def sample_schedule(
    kinematics: Kinematics,
    traits: tuple[Trait, ...],
    rng: np.random.Generator,
    probabilities: FaultProbabilities = PROBABILITIES,
) -> Schedule:
    """Samples an episode's schedule: a robot variation, changing faults, pushes and lifts."""
    schedule = {0: sample_robot_variation(kinematics, traits, rng)}
    stairs_range = kinematics.robot.variation.get("stairs")
    if probabilities.stairs and stairs_range and rng.random() < probabilities.stairs:
        return _add_stairs(schedule[0], kinematics, rng)
    push_range = kinematics.robot.variation.get("push")
    hanging_range = kinematics.robot.variation.get("hanging")
    step = int(rng.integers(MEAN_FAULT_STEPS // 2))
    faults: Faults = {}
    while step < TRAINING_STEPS:
        cleared_faults = {name: get_fault_spec(name).default for name in faults}
        faults = sample_faults(kinematics, rng, probabilities.fault_types)
        if hanging_range and rng.random() < PROBABILITIES.hanging:
            faults["hanging"] = rng.uniform(*hanging_range)
        schedule.setdefault(step, {}).update(cleared_faults | faults)
        duration = int(rng.integers(MEAN_FAULT_STEPS // 3, 5 * MEAN_FAULT_STEPS // 3))
        if push_range and "hanging" not in faults:
            push = rng.uniform(*push_range) * rng.random() ** 0.5
            schedule[step + int(rng.integers(1, duration))] = {"push": push}
        step += duration
    return schedule


def _add_stairs(variation: Faults, kinematics: Kinematics, rng: np.random.Generator) -> Schedule:
    """Returns a schedule with a flight ahead of the robot or in another direction."""
    bound = kinematics.robot.variation["stairs"][int(rng.random() < 0.6)]
    heading = rng.choice([0, 0, 0, math.pi, rng.uniform(-math.pi, math.pi)]) + rng.normal(0, 0.25)
    is_healthy = rng.random() < PROBABILITIES.healthy_on_stairs
    height = bound * rng.uniform(0.25, 0.95) * (1 if is_healthy else FAULTY_STEP_FRACTION)
    schedule = {
        0: variation | {"bumps": 0, "slope": 0, "stairs": height, "stairs_heading": heading}
    }
    if not is_healthy:
        schedule[int(rng.integers(1, MEAN_FAULT_STEPS))] = sample_faults(kinematics, rng)
    return schedule
