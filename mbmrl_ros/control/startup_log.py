"""The startup log: the controller's settings, and any mismatch between checkpoint and robot."""

from mbmrl_ros.adaptation import load_adapter_class
from mbmrl_ros.config.groups import Control
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.storage import load_checkpoint, load_checkpoint_task
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.digest import compute_legacy_digests, compute_physics_digest
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.mjcf import load_model
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.utils.errors import CheckpointError, SettingError


def format_run_header(settings: Control, warning: str = "", **overrides: str) -> str:
    """Formats the config, adapter and k as one line, followed by `warning` if there is one.

    `overrides` replace the displayed values of those settings.
    """
    values = {name: getattr(settings, name) for name in ("config", "adapter", "k")} | overrides
    header = " ".join(f"{name}={value}" for name, value in values.items())
    return f"{header}\nwarning: {warning}" if warning else header


def format_startup_log(settings: Control, on_robot: bool = False, **overrides: str) -> str:
    """Formats the run header with any warnings about the checkpoint.

    It loads the checkpoint, the adapter and the task, so it raises if one of them is unusable.
    """
    kinematics = Kinematics(load_robot(settings.robot))
    checkpoint = load_checkpoint(settings.checkpoint, kinematics.robot)
    load_adapter_class(settings.adapter)
    load_checkpoint_task(checkpoint, settings, kinematics.robot)
    warning = check_physics_digest(checkpoint, kinematics, settings, on_robot)
    warnings = filter(None, [warning, _find_replaced_gait(checkpoint, kinematics.robot, settings)])
    return format_run_header(settings, "; ".join(warnings), **overrides)


def _find_replaced_gait(checkpoint: Checkpoint, robot: Robot, settings: Control) -> str:
    """Returns a warning if the checkpoint is from a release with another `follow.height`."""
    trained_height = checkpoint.robot.follow.get("height")
    height = robot.follow.get("height")
    if settings.task != checkpoint.task or settings.task == "run" or trained_height == height:
        return ""
    return (
        f"the robot walks at the checkpoint's follow.height of {trained_height} m, "
        f"not at {height} m; train a checkpoint for that"
    )


def check_physics_digest(
    checkpoint: Checkpoint, kinematics: Kinematics, settings: Control, on_robot: bool = False
) -> str:
    """Checks that `checkpoint` was trained on the robot's MuJoCo model.

    Returns:
        A warning, or an empty string if the physics match.

    Raises:
        CheckpointError: On a mismatch, if `on_robot` is set and `settings.trust_checkpoint` is not.
    """
    if _has_same_physics(checkpoint, kinematics):
        return ""
    mjcf = kinematics.robot.mjcf
    warning = f"checkpoint {settings.checkpoint} " + (
        f"was trained on other masses, joints or shapes than those in {mjcf}"
        if checkpoint.physics
        else f"cannot be checked against {mjcf}, since the MJCF file of its training is missing"
    )
    if on_robot and not settings.trust_checkpoint:
        raise CheckpointError(f"{warning}; train it on this model, or give trust_checkpoint:=true")
    return warning


def _has_same_physics(checkpoint: Checkpoint, kinematics: Kinematics) -> bool:
    mjcf = kinematics.robot.mjcf
    if mjcf == checkpoint.robot.mjcf and mjcf.startswith("mbmrl_ros:"):
        return True  # Each release's bundled model describes the same real robot.
    digest = compute_physics_digest(kinematics.model)
    if checkpoint.physics in {digest, *compute_legacy_digests(kinematics.model)}:
        return True
    # A legacy digest includes the environment. If the training model still matches that digest,
    # compare the two robots alone.
    try:
        training_model = load_model(checkpoint.robot)
    except SettingError:
        return False
    is_unchanged = checkpoint.physics in compute_legacy_digests(training_model)
    return is_unchanged and compute_physics_digest(training_model) == digest
