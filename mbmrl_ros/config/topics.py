"""Topic and service names and message types, common to the nodes and the bag readers."""

from mbmrl_ros.config.groups import Common

JOINT_STATES = "joint_states"
ODOMETRY = "odom"
IMU = "imu"
CMD_VEL = "cmd_vel"
JOY = "joy"
STICKS = "teleop/sticks"
COMMANDS = "joint_commands"
EFFORTS = "effort_controller/commands"
FORWARD_TOPICS = {
    "position": "position_controller/commands",
    "kp": "kp_controller/commands",
    "kd": "kd_controller/commands",
    "effort": EFFORTS,
}
"""ros2_control's topic for each field of a setpoint."""
LOW_STATE = "/lowstate"
LOW_COMMAND = "/lowcmd"
APPLIED = "guard/applied"
LIMITS = "guard/limits"
PHASE = "guard/phase"
ARM = "guard/arm"
STAND_UP = "guard/stand_up"
LIE_DOWN = "guard/lie_down"
ESTOP = "guard/estop"
SIMULATOR_METRICS = "simulator/metrics"
CONTROLLER_METRICS = "controller/metrics"
CONTROLLER_ODOMETRY = "controller/odom"
CONTROLLER_INFO = "controller/info"
SIMULATOR_INFO = "simulator/info"
GUARD_INFO = "guard/info"
INFO_TOPICS = (CONTROLLER_INFO, SIMULATOR_INFO, GUARD_INFO)
"""Latched JSON, with the node's settings."""
SHAPE = "controller/shape"
STAIRS = "simulator/stairs"
PLAN = "controller/plan"
TF = "tf"
"""Relative, as in Nav2, so that robots in several namespaces have a tree each."""
DIAGNOSTICS = "/diagnostics"
CLOCK = "/clock"

MESSAGE_TYPES = {
    JOINT_STATES: "sensor_msgs/msg/JointState",
    ODOMETRY: "nav_msgs/msg/Odometry",
    IMU: "sensor_msgs/msg/Imu",
    CONTROLLER_ODOMETRY: "nav_msgs/msg/Odometry",
    COMMANDS: "sensor_msgs/msg/JointState",
    EFFORTS: "std_msgs/msg/Float64MultiArray",
    APPLIED: "sensor_msgs/msg/JointState",
    SIMULATOR_METRICS: "diagnostic_msgs/msg/DiagnosticArray",
    CONTROLLER_METRICS: "diagnostic_msgs/msg/DiagnosticArray",
    **dict.fromkeys(INFO_TOPICS, "std_msgs/msg/String"),
    DIAGNOSTICS: "diagnostic_msgs/msg/DiagnosticArray",
}
RECORDED_TOPICS = [topic for topic in MESSAGE_TYPES if topic != EFFORTS]
"""Excludes the topics whose playback would move a robot. `APPLIED` holds the commands that the
drives received, and `CMD_VEL_KEYS` the velocity from `CMD_VEL` or `STICKS`."""
CMD_VEL_TIMEOUT_NS = 500_000_000
"""Age after which `CMD_VEL` and `JOY` count as zero."""
CMD_VEL_KEYS = ("cmd_vel/forward", "cmd_vel/left", "cmd_vel/turn")
"""Keys of the controller's and the simulator's metrics, in the task `follow`."""
VELOCITY_KEYS = ("velocity/forward", "velocity/left", "velocity/turn")
"""Keys of the simulator's metrics: the components of the true planar velocity that the base has."""
GUARD_LINK_TOPICS = (COMMANDS, APPLIED, LIMITS, PHASE, STICKS)
"""The topics between a guard and its controller."""
RELAYED_TOPICS = (JOINT_STATES, IMU)
"""The topics on which the guard republishes Unitree's states."""

SIMULATED_FRAME_ID = "simulation"
"""The `frame_id` of a simulated state, which a robot's controller and guard ignore."""
GETTING_UP_FRAME_ID = "getting_up"
"""The frame ID of a command with which the controller would get a fallen robot up."""
ARMED_FRAME_ID = "armed"
"""The `frame_id` of a `guard/applied` message that carries the controller's command."""


def get_forward_topics(pd: bool) -> dict[str, str]:
    """Returns ros2_control's topics by setpoint field, for a PD drive or else a torque drive."""
    return FORWARD_TOPICS if pd else {"effort": EFFORTS}


def resolve_route(name: str, settings: Common) -> str:
    """Returns the name on which the control loop uses the topic or service `name`.

    A simulation's whole control loop, and the topics between a guard and its controller, use
    hidden names that contain the run's `link`. This isolates them from other runs, robots and bag
    playback.
    """
    guard_topics = (
        GUARD_LINK_TOPICS + RELAYED_TOPICS if settings.interface == "unitree" else GUARD_LINK_TOPICS
    )
    is_private = settings.is_simulated or (settings.mode == "hardware" and name in guard_topics)
    return get_private_name(name, settings) if is_private else name


def get_private_name(name: str, settings: Common) -> str:
    """Returns the hidden ROS name of `name` that is specific to this run's `link`."""
    return f"_link_{settings.link}/{name.lstrip('/')}"
