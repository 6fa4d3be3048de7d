"""The settings, from which ROS parameters, launch arguments, flags and the manual's tables derive.

The default values constitute the `default` config.
"""

import re
from dataclasses import dataclass

from mbmrl_ros.config.declaration import CLASS_PLACEHOLDER, Group, declare_setting
from mbmrl_ros.config.plugins import ADAPTERS, TASKS
from mbmrl_ros.utils.errors import SettingError

MAX_PLAN_STEPS = 4_000_000
SIMULATION_LINK_PREFIX = "sim"
SEED_RANGE = (0, 2**31 - 1)


@dataclass(frozen=True)
class Common(Group):
    """Settings that every node and command reads."""

    config: str = declare_setting(
        "default", "a bundled config, a YAML file of settings or a parameter file"
    )
    robot: str = declare_setting("half_cheetah", "a bundled robot or a robot's YAML file")
    mode: str = declare_setting(
        "lockstep",
        "whether the simulator waits for each command or runs in real time",
        choices=("lockstep", "realtime", "hardware"),
    )
    joint_names: str = declare_setting(
        "", "the joint names in the robot's messages, as `bthigh=rear_hip,...`"
    )
    task: str = declare_setting(
        "run", "run at maximum speed, or follow `cmd_vel`", choices=(*TASKS, CLASS_PLACEHOLDER)
    )
    stamped_cmd_vel: bool = declare_setting(False, "`cmd_vel` is a TwistStamped instead of a Twist")
    interface: str = declare_setting(
        "ros2_control",
        "the robot's ROS interface in hardware mode",
        choices=("ros2_control", "unitree"),
    )
    wait_for: str = declare_setting("", "nodes that must have subscribed before this one starts")
    link: str = declare_setting(
        "manual", "identifier in a run's private topic names; a launch generates its own"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch("[A-Za-z0-9]{1,64}", self.link):
            raise SettingError(f"link must be 1 to 64 letters and digits, not {self.link!r}")

    @property
    def is_simulated(self) -> bool:
        """Whether these nodes and a simulator form a closed loop, as in a launch."""
        return self.link.startswith(SIMULATION_LINK_PREFIX)

    @property
    def is_on_robot(self) -> bool:
        """Whether nodes with these settings may be connected to a real robot."""
        return self.mode == "hardware" and not self.is_simulated


@dataclass(frozen=True)
class Control(Common):
    """Settings of adaptation and planning."""

    checkpoint: str = declare_setting(
        "default", "a bundled checkpoint or a file from `mbmrl train`"
    )
    trust_checkpoint: bool = declare_setting(
        False, "control a robot whose physics model differs from the checkpoint's"
    )
    adapter: str = declare_setting(
        "blend", "the algorithm that adapts the model", choices=(*ADAPTERS, CLASS_PLACEHOLDER)
    )
    k: float | str = declare_setting(
        "auto",
        "fraction of the last adapted weights in the blend",
        (0, 1),
        choices=("auto",),
        value_type=float,
    )
    mole_models: int = declare_setting(4, "maximum number of models in MOLe's mixture", (1, 64))
    horizon: int = declare_setting(14, "planning horizon H", (1, 1000), "steps")
    samples: int = declare_setting(64, "plans N sampled per iteration", (2, 16384))
    iterations: int = declare_setting(2, "CEM iterations; 0 runs the policy alone", (0, 100))
    elites: int = declare_setting(
        16, "number of best plans that CEM averages, at most half of `samples`", (1, 16384)
    )
    spread: float = declare_setting(0.5, "standard deviation of sampled actions", (0, 10))
    correlation: float = declare_setting(0.5, "correlation of the noise between steps", (0, 1))
    warm_start: float = declare_setting(
        1.0, "fraction of the previous plan kept as the next mean", (0, 1)
    )
    guide: bool = declare_setting(
        True, "use the actor-critic: sample around the policy and add the critic's terminal value"
    )
    top_speed: float | str = declare_setting(
        "auto",
        "speed above which plans are penalized; `auto` is about the training data's maximum",
        (0, 1000),
        "m/s",
        choices=("auto", "off"),
        value_type=float,
    )
    planner_seed: int = declare_setting(0, "seed of the planner's noise", SEED_RANGE)
    precision: str = declare_setting(
        "int8", "numeric precision of the wide layers, on a CPU", choices=("int8", "float32")
    )
    device: str = declare_setting(
        "cpu", "compute device for planning and training", choices=("cpu", "cuda")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.samples * self.horizon > MAX_PLAN_STEPS:
            raise SettingError(f"samples × horizon must be at most {MAX_PLAN_STEPS}")
        if not (self.guide or self.iterations):
            raise SettingError("iterations is 0, which runs the policy alone, but guide is false")


@dataclass(frozen=True)
class Simulation(Common):
    """Settings of the simulated robot and the evaluation protocol."""

    episodes: int = declare_setting(1, "number of episodes", (1, 100_000))
    steps: int = declare_setting(
        800, "length of an episode; 0 is unlimited", (0, 100_000_000), "steps"
    )
    seed: int = declare_setting(0, "seed of the first episode, or of training", SEED_RANGE)
    joint: str = declare_setting("1", "the joint to disable, by name or index")
    fault_step: int = declare_setting(
        400, "the step at which `joint` is disabled; -1 is never", (-1, 100_000_000)
    )
    scenario: str = declare_setting(
        "", "a bundled scenario or a schedule file, instead of `fault_step`"
    )
    faults: str = declare_setting("", "faults active from the start, as `bthigh=-1,payload=3`")
    cmd_vel: str = declare_setting(
        "", "the commanded velocity, as `forward,left,turn` in m/s and rad/s"
    )
    delay: int = declare_setting(0, "additional delay of each command", (0, 10), "steps")
    noise: float = declare_setting(
        0.0, "sensor noise, in multiples of the robot's `noise`", (0, 100)
    )
    loss: float = declare_setting(0.0, "fraction of states and commands that are lost", (0, 0.5))
    arm: bool = declare_setting(False, "in hardware mode, stand up and arm as each episode starts")
    emulate_robot: bool = declare_setting(
        False,
        "when standalone in hardware mode, use a real robot's state and command topics",
    )


@dataclass(frozen=True)
class Safety(Common):
    """Settings of the guard and the wiring check."""

    torque_limit: float | str = declare_setting(
        "auto",
        "maximum torque, as a fraction of each joint's limit; "
        "`auto` is 0.2, or 0.8 with a PD drive",
        (0, 1),
        choices=("auto",),
        value_type=float,
    )
    torque_rate: float | str = declare_setting(
        "auto",
        "maximum rate of change of torque; `auto` is from 0 to `torque_limit` in 20 ms",
        (0.1, 1e4),
        "limits/s",
        choices=("auto",),
        value_type=float,
    )
    ramp: float = declare_setting(
        0.5, "time to reach `torque_limit` after arming or after it is increased", (0, 60), "s"
    )
    timeout: float | str = declare_setting(
        "auto",
        "age at which a state or command is stale; `auto` is 0.04, or 2.5 periods below 50 Hz",
        (0.005, 5),
        "s",
        choices=("auto",),
        value_type=float,
    )
    damping: float | str = declare_setting(
        "auto",
        "gain of the damping command; `auto` is 0.01, or 0.06 with a PD drive",
        (0, 1),
        "limits per rad/s",
        choices=("auto",),
        value_type=float,
    )
    confirmed: bool = declare_setting(
        False, "the operator has confirmed that the wiring check may move"
    )


@dataclass(frozen=True)
class Recording(Common):
    """Settings of the recorder."""

    bag: str = declare_setting(
        "auto",
        "the bag's directory; `auto` is a timestamped one in bags/, `none` disables recording",
    )


@dataclass(frozen=True)
class Launching(Common):
    """Settings of the launch files and `mbmrl run`."""

    namespace: str = declare_setting("", "the nodes' namespace")
    params_file: str = declare_setting("", "a ROS parameter file, which overrides `config`")
    use_sim_time: bool = declare_setting(False, "the nodes take their ROS time from /clock")
    viewer: bool | str = declare_setting(
        False,
        "open MuJoCo's window, or with `web` serve a live view to a browser",
        choices=("web",),
    )
    check: bool = declare_setting(False, "check the robot's wiring instead of controlling it")


@dataclass(frozen=True)
class Training(Common):
    """Settings of `mbmrl train`."""

    rounds: int = declare_setting(50, "rounds of data collection and training", (1, 10_000))
    round_episodes: int = declare_setting(8, "episodes of 500 steps collected per round", (1, 1000))
    planned_episodes: int = declare_setting(
        2, "episodes per round that the planner controls", (0, 1000)
    )
    width: int = declare_setting(192, "units in each hidden layer of the model", (8, 2048))
    guide_width: int = declare_setting(
        160, "units in each hidden layer of the actor-critic", (8, 2048)
    )
    foresight: float = declare_setting(1.0, "discount horizon of the actor-critic", (0.1, 100), "s")
    imagined_steps: int = declare_setting(
        18, "length of the actor-critic's model-based training rollouts", (1, 1000), "steps"
    )
    exploration: float = declare_setting(
        0.45, "standard deviation of the exploration noise on actions", (0, 2)
    )
    window: int = declare_setting(
        16, "transitions M to adapt on, and K to evaluate the meta-loss on", (1, 200)
    )
    loss_function: str = declare_setting(
        "huber", "the adaptation loss", choices=("huber", "squared")
    )
    step_size: float = declare_setting(
        0.01, "adaptation step size α, or its initial value", (1e-9, 10)
    )
    learn_step_sizes: bool = declare_setting(
        False, "without an actor-critic, meta-learn an α per weight"
    )
    fit_updates: int = declare_setting(
        850, "supervised updates of the model per round", (0, 1_000_000)
    )
    guide_updates: int = declare_setting(
        400, "updates of the actor-critic per round", (0, 1_000_000)
    )
    ppo_steps: int = declare_setting(
        0,
        "model-free steps per round that train the policies, instead of `guide_updates`",
        (0, 1_000_000_000),
    )
    meta_updates: int = declare_setting(24, "meta-training updates per round", (0, 1_000_000))


@dataclass(frozen=True)
class Settings(Training, Launching, Recording, Safety, Simulation, Control):
    """The settings of all groups."""


NODE_SETTINGS: dict[str, type[Group]] = {
    "simulator": Simulation,
    "controller": Control,
    "guard": Safety,
    "checker": Safety,
    "recorder": Recording,
    "viewer": Common,
    "web_viewer": Common,
}
"""The settings group that each node declares as its ROS parameters."""
