"""Fault definitions, and the schedules that apply faults during an episode."""

from collections.abc import Iterable, Mapping

import numpy as np

from mbmrl_ros.config import load_settings, parse_pairs
from mbmrl_ros.config.declaration import Spec
from mbmrl_ros.config.groups import Simulation
from mbmrl_ros.robot.description import LAG_KEYS, Robot
from mbmrl_ros.robot.scenario import read_scenario
from mbmrl_ros.utils.errors import SettingError, make_unknown_name_error
from mbmrl_ros.utils.files import list_resources

type Faults = dict[str, float]
"""Fault values by name.

A name is a joint (its motor's strength), a joint with a key of `JOINT_FAULTS` as in `knee.lock`, or
a key of `ROBOT_FAULTS`.
"""
type Schedule = dict[int, Faults]
"""Maps a step index to the fault values that take effect immediately before that step."""

STRENGTH_SPEC = Spec(
    float, 1.0, "fraction of the commanded torque that the motor delivers", (-2, 2)
)
ROBOT_FAULTS = {
    "motors": Spec(float, 1.0, "scale factor for all motor torques", (0, 2)),
    "payload": Spec(float, 0.0, "mass added to the base", (0, 1000), "kg"),
    "payload_x": Spec(float, 0.0, "payload's distance ahead of the base's centre", (-2, 2), "m"),
    "payload_y": Spec(float, 0.0, "payload's distance left of the base's centre", (-2, 2), "m"),
    "payload_z": Spec(float, 0.0, "payload's distance above the base's centre", (-2, 2), "m"),
    "mass": Spec(float, 1.0, "scale factor for all masses and inertias", (0.1, 10)),
    "balance": Spec(float, 0.0, "forward shift of the base's centre of mass", (-1, 1), "m"),
    "friction": Spec(float, 1.0, "scale factor for the floor friction", (0.01, 10)),
    "rolling": Spec(float, 1.0, "scale factor for rolling and torsional friction", (0.01, 10)),
    "softness": Spec(float, 1.0, "scale factor for the contacts' time constant", (0.1, 10)),
    "springs": Spec(float, 1.0, "scale factor for all joint stiffnesses", (0, 4)),
    "dampers": Spec(float, 1.0, "scale factor for all joint damping", (0, 10)),
    "rotor": Spec(float, 0.0, "inertia added to every joint", (-10, 10), "kg·m²"),
    "stiction": Spec(float, 0.0, "dry friction added to every joint", (-100, 100), "N·m"),
    "damping": Spec(float, 0.0, "damping added to every joint", (-100, 100), "N·m·s/rad"),
    "latency": Spec(float, 0.0, "time added until a command reaches the motors", (-0.2, 0.2), "s"),
    "latency_error": Spec(float, 0.0, "added bound on a random latency error", (-0.2, 0.2), "s"),
    "torque_lag": Spec(float, 0.0, "added time constant of the torques", (-0.2, 0.2), "s"),
    "gain_error": Spec(float, 0.0, "added bound on each motor's random gain error", (-1, 1)),
    "gear_loss": Spec(float, 0.0, "added fraction of the torque limit lost in driving", (-1, 1)),
    "corner_speed": Spec(float, 0.0, "speed at which driving torque declines", (0, 1e3), "rad/s"),
    "no_load_speed": Spec(float, 0.0, "speed at which driving torque is zero", (0, 1e3), "rad/s"),
    "velocity_filter": Spec(float, 0.0, "added time constant of measured rates", (-0.2, 0.2), "s"),
    "zero_error": Spec(float, 0.0, "added bound on each encoder's random offset", (-1, 1), "rad"),
    "imu_tilt": Spec(float, 0.0, "added tilt of the IMU, about a random axis", (-1, 1), "rad"),
    "gyro_bias": Spec(float, 0.0, "added gyro bias, about a random axis", (-1, 1), "rad/s"),
    "self_collision": Spec(int, 0, "1 makes the links collide; -1 undoes the robot's 1", (-1, 1)),
    "slope": Spec(float, 0.0, "uphill slope of the floor", (-0.7, 0.7), "rad"),
    "bumps": Spec(float, 0.0, "height of random bumps, 10 cm apart", (0, 0.2), "m"),
    "stairs": Spec(float, 0.0, "rise of 5 steps, 0.3 m deep, from 1 m ahead", (-0.5, 0.5), "m"),
    "stairs_heading": Spec(float, 0.0, "direction of the stairs, to the left", (-7, 7), "rad"),
    "overturn": Spec(int, 0, "1 drops the robot on its back or, at random, a side", (0, 1)),
    "push": Spec(float, 0.0, "velocity impulse to the left; forward if planar", (-10, 10), "m/s"),
    "hanging": Spec(float, 0.0, "height by which the base is lifted and fixed", (0, 10), "m"),
    "timestep": Spec(float, 1.0, "scale factor for the physics time step", (0.05, 10)),
}
"""Faults of the whole robot or its environment. Each default is the fault-free value."""
JOINT_FAULTS = {
    "lock": Spec(int, 0, "1 locks the joint at its current angle", (0, 1)),
    "brake": Spec(float, 0.0, "damping of a motor that only brakes", (0, 100), "N·m·s/rad"),
    "offset": Spec(float, 0.0, "offset added to the encoder reading", (-7, 7), "rad"),
    "frozen": Spec(int, 0, "1 makes the encoder repeat its last angle, with zero velocity", (0, 1)),
    "backlash": Spec(float, 0.0, "backlash between the motor and the link", (0, 1), "rad"),
    "fade": Spec(float, 0.0, "time for the motor's strength to ramp to zero", (0, 1e4), "s"),
    "intermittent": Spec(float, 0.0, "fraction of each second with no motor torque", (0, 1)),
    "rotor": Spec(float, 0.0, "inertia added to the joint", (-10, 10), "kg·m²"),
    "stiction": Spec(float, 0.0, "dry friction added to the joint", (-100, 100), "N·m"),
    "damping": Spec(float, 0.0, "damping added to the joint", (-100, 100), "N·m·s/rad"),
    "corner_speed": Spec(float, 0.0, "`corner_speed` of the joint", (0, 1e3), "rad/s"),
    "no_load_speed": Spec(float, 0.0, "`no_load_speed` of the joint", (0, 1e3), "rad/s"),
}
"""Faults of a single joint, which are named `joint.kind`."""
FAULT_KINDS = {
    "dead": ("", 0.0),
    "weak": ("", 0.3),
    "locked": (".lock", 1),
    "reversed": ("", -1.0),
    "braking": (".brake", 2.0),
    "fading": (".fade", 3.0),
    "intermittent": (".intermittent", 0.5),
    "backlash": (".backlash", 0.2),
    "offset": (".offset", 0.25),
    "frozen": (".frozen", 1),
}
"""The values of a sweep's `fault`: each one's suffix to a joint's name, and its fault value."""
DEFAULT_FAULT_KIND = "dead"
JOINT_DYNAMICS_FIELDS = {
    "rotor": "dof_armature",
    "stiction": "dof_frictionloss",
    "damping": "dof_damping",
}
"""The `MjModel` array to which each of these faults is added."""
IMPULSE_KEYS = ("push", "overturn")
"""The faults that act once, and do not stay active."""
SPEED_KEYS = ("corner_speed", "no_load_speed")
"""The faults that replace the robot's own value, where all others are added to it."""
PLANT_KEYS = (
    *JOINT_DYNAMICS_FIELDS,
    *("latency", "latency_error", "torque_lag", "gain_error", "gear_loss", *SPEED_KEYS),
    *("velocity_filter", "zero_error", "imu_tilt", "gyro_bias", "self_collision"),
)
"""The faults that a robot file's `plant` section can make permanent."""
TRAIT_KEYS = (
    *("motors", "payload", "payload_x", "payload_y", "payload_z", "mass", "balance", "friction"),
    *("springs", "dampers", *JOINT_DYNAMICS_FIELDS, *LAG_KEYS),
)
"""The keys of a robot's `variation` that the context contains."""
DISTURBANCE_KEYS = (
    *("slope", "bumps", "timestep", "softness", "rolling", "gain_error", "gear_loss"),
    *("stairs", "push", "hanging"),
)
"""The keys of a robot's `variation` that training randomizes, but the context does not contain."""
JOINT_FAULT_SPECS = tuple(JOINT_FAULTS.values())
STEP_SPEC = Spec(int, 0, "", (0, 100_000_000))

TRAINING_STEPS = 500
"""The length of a training episode."""
TRAINING_FAULT_RATE = 0.005
"""The probability per step that a joint is disabled, in the paper's training schedule."""


def parse_faults(faults: str | Mapping[str, object], robot: Robot) -> Faults:
    """Parses faults from a mapping, or from text such as `knee=0,hip.lock=1,payload=3`.

    Raises:
        SettingError: If a name is unknown or a value is out of range.
    """
    joint_fault_names = [f"{joint}.{kind}" for joint in robot.joints for kind in JOINT_FAULTS]
    names = [*robot.joints, *ROBOT_FAULTS, *joint_fault_names]
    pairs = faults if isinstance(faults, Mapping) else parse_pairs(str(faults).split(","), "=")
    for name in pairs:
        if name not in names:
            raise make_unknown_name_error("joint or fault", name, names)
    return {name: get_fault_spec(name).parse(name, value) for name, value in pairs.items()}


def get_fault_spec(name: str) -> Spec:
    """Returns the type, default, range and unit of the fault `name`."""
    joint, _, kind = name.rpartition(".")
    return (JOINT_FAULTS if joint else ROBOT_FAULTS).get(kind, STRENGTH_SPEC)


def get_fault_value(faults: Faults, name: str) -> float:
    """Returns the value of `name` in `faults`, or its fault-free default."""
    return faults.get(name, get_fault_spec(name).default)


def get_joint_fault_values(faults: Faults, joints: Iterable[str], kind: str) -> np.ndarray:
    """Returns the values (joints,) of a `kind` in `JOINT_FAULTS`, plus its robot-wide value."""
    return np.array([faults.get(f"{joint}.{kind}", 0.0) for joint in joints]) + faults.get(kind, 0)


def get_plant_value(robot: Robot, faults: Faults, name: str) -> float:
    """Returns the sum of the robot-wide fault `name` and its value in `robot.plant`."""
    return float(robot.plant.get(name, 0) + faults.get(name, 0))


def get_joint_plant_values(robot: Robot, faults: Faults, kind: str) -> np.ndarray:
    """Returns the values (joints,) of a `kind` in `JOINT_FAULTS`, combined with `robot.plant`."""
    own_values = np.array([robot.plant.get(kind, {}).get(joint, 0.0) for joint in robot.joints])
    if kind not in SPEED_KEYS:
        return own_values + get_joint_fault_values(faults, robot.joints, kind)
    speeds = [faults.get(f"{joint}.{kind}") or faults.get(kind, 0) for joint in robot.joints]
    return np.where(speeds, speeds, own_values)


def find_speed_error(robot: Robot, faults: Faults) -> str:
    """Returns why a joint's torque-speed curve is invalid, or an empty string."""
    speeds = (get_joint_plant_values(robot, faults, kind) for kind in SPEED_KEYS)
    for joint, corner_speed, no_load_speed in zip(robot.joints, *speeds, strict=True):
        if corner_speed and no_load_speed <= corner_speed:
            return (
                f"{joint} has a corner_speed of {corner_speed:g} rad/s; "
                "give `no_load_speed` a higher value, or lower `corner_speed`"
            )
    return ""


def get_motor_strengths(faults: Faults, joints: Iterable[str]) -> np.ndarray:
    """Returns each joint's own strength (joints,), which is 0 for a motor that only brakes."""
    return np.array(
        [0 if faults.get(f"{joint}.brake") else faults.get(joint, 1) for joint in joints], float
    )


def format_faults(faults: Faults) -> str:
    """Formats `faults` as the text that `parse_faults` reads."""
    return ",".join(f"{name}={value:g}" for name, value in faults.items())


def parse_fault_names(text: str) -> set[str]:
    """Returns the joints and robot faults named in `format_faults` output or a list of joints."""
    names = (pair.partition("=")[0] for pair in text.split(",") if pair)
    return {
        name.rpartition(".")[0] if get_fault_spec(name) in JOINT_FAULT_SPECS else name
        for name in names
    }


def filter_active_faults(faults: Faults) -> Faults:
    """Returns `faults` without the entries that have their fault-free value."""
    return {name: value for name, value in faults.items() if value != get_fault_spec(name).default}


def make_evaluation_schedule(
    settings: Simulation, robot: Robot, fault_kind: str = DEFAULT_FAULT_KIND
) -> Schedule:
    """Builds the schedule from the settings `faults`, `scenario`, `joint` and `fault_step`.

    Without a scenario, `joint` gets the fault `fault_kind`, a key of `FAULT_KINDS`.

    Raises:
        SettingError: If a fault is invalid, conflicts with another, or starts after the last step.
    """
    joint = robot.resolve_joint_name(settings.joint)
    schedule: Schedule = {}
    if settings.scenario:
        scenario = read_scenario(settings, robot)
        for step, faults in scenario.entries.items():
            try:
                schedule[STEP_SPEC.parse("a step", step)] = parse_faults(faults, robot)
            except SettingError as error:
                raise SettingError(f"{scenario.path}: {error}") from None
    elif settings.fault_step >= 0:
        suffix, fault_value = FAULT_KINDS[fault_kind]
        schedule[settings.fault_step] = {joint + suffix: fault_value}
    initial_faults = parse_faults(settings.faults, robot)
    for name, value in schedule.get(0, {}).items():
        if initial_faults.get(name, value) != value:
            raise SettingError(
                f"faults sets {name}={initial_faults[name]:g}, "
                f"but the schedule sets {name}={value:g} at step 0; remove one of them"
            )
    schedule[0] = initial_faults | schedule.get(0, {})
    _validate_fault_steps(schedule, settings)
    return schedule


def _validate_fault_steps(schedule: Schedule, settings: Simulation) -> None:
    """Raises SettingError if a requested fault would start after the episode ends.

    The `joint` and `fault_step` of a bundled config are defaults, which a short run may skip.
    """
    last_step = max(
        (step for step, faults in schedule.items() if filter_active_faults(faults)), default=0
    )
    if not 0 < settings.steps <= last_step:
        return
    if settings.scenario:
        raise SettingError(
            f"scenario {settings.scenario} has a fault at step {last_step}, "
            f"but an episode ends after steps={settings.steps}; "
            f"give steps:={last_step + 1} or more"
        )
    configs = (load_settings({"config": name}) for name in list_resources("config"))
    if (settings.joint, last_step) not in {(config.joint, config.fault_step) for config in configs}:
        raise SettingError(
            f"fault_step={last_step} is never reached in an episode of steps={settings.steps}; "
            "give a lower fault_step, more steps, or fault_step:=-1 for no fault"
        )


def sample_training_schedule(robot: Robot, rng: np.random.Generator) -> Schedule:
    """Samples the paper's schedule: each step may disable a random joint, until one does."""
    step = int(rng.geometric(TRAINING_FAULT_RATE)) - 1
    return {step: {str(rng.choice(list(robot.joints))): 0.0}}
