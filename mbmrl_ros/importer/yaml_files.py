"""Formats the robot file and the config as commented YAML."""

import io
import textwrap
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

CHECKPOINT_NAME = "checkpoint.npz"
ROBOT_COMMENTS = {
    "name": "Units are m, s, rad and N·m. docs/robots.md explains each key.",
    "mjcf": "The maker's links, inertias and joints, with plain collision shapes.",
    "dt": "The control period.",
    "senses": "The base's height and velocity are estimated from the IMU and the encoders.",
    "joints": "The legs' joints in the order of an action, each with its torque limit.",
    "feet": "The geoms that touch the floor.",
    "stance": "The angles when standing, around which the targets lie.",
    "lying": "The angles to which the guard lowers the robot.",
    "held": "The other joints stay at these angles. On a robot, their own drives must hold them.",
    "pd": "The drives' gains, and how far a target may be from the stance.",
    "follow": "The ranges of cmd_vel, and the gait: the base's height, the feet's lift, strides "
    "per second and each foot's phase. The rest are weights of costs, and a time constant.",
    "fall": "The robot has fallen beyond this tilt, below this height, or on its trunk.",
    "reset": "The noise on the angles at the start of an episode.",
    "envelope": "The guard's limits: beyond a joint's range, on its speed, and on its RMS torque "
    "as a fraction of its limit.",
    "plant": "The simulated drives and sensors. These are typical values, and so is any `rotor`, "
    "which adds to the model's rotor inertia. Replace those that you have measured, and then "
    "adjust `variation`, which adds to them.",
    "variation": "The [minimum, maximum] of each difference from the above in training. For "
    "stairs, add `stairs: [-0.15, 0.15]`, and raise `ppo_steps` in config.yaml to 3000000.",
}
CONFIG_COMMENTS = {
    "robot": "`mbmrl train config:=THIS_FILE` writes the checkpoint. Paths are relative to it.",
    "cmd_vel": "The evaluation's command, and the joint that it disables.",
    "horizon": "Planning.",
    "width": "Training. The counts are for each of 50 rounds.",
}
COMMENT_WIDTH = 98


def make_config(values: dict[str, Any], is_biped: bool) -> dict[str, Any]:
    """Returns the settings that run and train the robot whose file holds `values`."""
    joints = list(values["joints"])
    leg_size = len(joints) // len(values["feet"])
    return {
        "robot": "robot.yaml",
        "checkpoint": CHECKPOINT_NAME,
        "task": "follow",
        "cmd_vel": min(0.5, values["follow"]["forward"][1] / 2),
        "joint": joints[2 * leg_size - 1],
        "horizon": 8,
        "samples": 32,
        "iterations": 1,
        "spread": 0.05,
        "warm_start": 0.5,
        "width": 256,
        "guide_width": 192,
        "ppo_steps": 1_000_000 if is_biped else 800_000,
        "round_episodes": 12,
        "planned_episodes": 0,
        "exploration": 0.09,
        "fit_updates": 240,
    }


def format_yaml(values: dict[str, Any], comments: dict[str, str]) -> str:
    """Returns `values` as YAML, with a comment above each top-level key that has one."""
    document = _convert_value(values)
    for key in comments.keys() & values.keys():
        lines = textwrap.wrap(comments[key], COMMENT_WIDTH)
        document.yaml_set_comment_before_after_key(key, before="\n".join(lines))
    stream = io.StringIO()
    yaml = YAML(pure=True)
    yaml.width = COMMENT_WIDTH
    yaml.dump(document, stream)
    return stream.getvalue()


def _convert_value(value: Any) -> Any:
    """Converts containers to ruamel's, so that a list takes one line."""
    if isinstance(value, dict):
        return CommentedMap({key: _convert_value(item) for key, item in value.items()})
    if isinstance(value, list):
        value = CommentedSeq(value)
        value.fa.set_flow_style()
    return value
