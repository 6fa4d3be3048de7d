"""The training entry point for Python programs and for `mbmrl train`."""

import os
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mbmrl_ros.adaptation import load_adapter_class
from mbmrl_ros.config import load_settings
from mbmrl_ros.config.keywords import convert_keywords
from mbmrl_ros.control.startup_log import check_physics_digest, format_run_header
from mbmrl_ros.models.storage import check_policy_inputs, load_checkpoint
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.tasks import load_task
from mbmrl_ros.utils.errors import CheckpointError, SettingError, require_train_extra
from mbmrl_ros.utils.files import list_resources
from mbmrl_ros.visualization.plots import plot_learning_curve

if TYPE_CHECKING:
    from mbmrl_ros.training.trainer import Trainer

DEFAULT_OUTPUT_PATH = Path("runs/model.npz")
FINE_TUNING_DEFAULTS = {"rounds": 10}


def train(
    out: str | Path | None = None, bags: str | Path | Iterable[str | Path] = (), **settings: Any
) -> list[dict[str, Any]]:
    """Trains a checkpoint, and writes it with a plot of its learning curve.

    An interrupted training resumes when it is called again. Progress goes to standard error.
    For `out` = NAME.npz, NAME_logs/ receives TensorBoard scalars, and NAME_latest.npz holds the
    last round's checkpoint until the training ends.

    Args:
        out: The checkpoint's output path; by default that of `get_default_output_path`. The plot
            is written to the same directory.
        bags: One or more bags. If given, they are the only training data.
        **settings: Any setting. With `checkpoint`, that checkpoint is fine-tuned.

    Returns:
        The learning curve: the metrics of each round.
    """
    # torch reads it on import. A spinning thread would slow training tenfold on a busy computer.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    require_train_extra("training")
    require_train_extra("training", "tensorboard")
    from mbmrl_ros.training.progress import report_rounds

    output_path = Path(out).expanduser() if out else get_default_output_path(**settings)
    bags = [bags] if isinstance(bags, str | Path) else bags
    bag_paths = [Path(bag).expanduser() for bag in bags]
    with _configure_torch():
        trainer = _make_trainer(output_path, bag_paths, convert_keywords(settings))
        log_directory = output_path.with_name(f"{output_path.stem}_logs")
        _print_progress(f"latest checkpoint: {trainer.latest_path}")
        _print_progress(f"curves: tensorboard --logdir {shlex.quote(str(log_directory))}")
        round_count = trainer.settings.rounds
        if trainer.needs_policy_training:
            _print_progress("the policies train first; the latest checkpoint appears afterwards")
            rounds = trainer.train_policies()
            completed_count = len(trainer.policy_curve)
            report_rounds(rounds, completed_count, round_count, log_directory / "ppo", "PPO round")
        report_rounds(trainer.run(), len(trainer.curve), round_count, log_directory)
    plot_learning_curve(trainer.curve, get_plot_path(output_path))
    return trainer.curve


def get_default_output_path(**settings: Any) -> Path:
    """Returns the checkpoint that the user's `config` names, or else `DEFAULT_OUTPUT_PATH`."""
    config = {key: value for key, value in convert_keywords(settings).items() if key == "config"}
    checkpoint = load_settings(config).checkpoint
    is_missing = checkpoint not in (*list_resources("checkpoint"), "none")
    return Path(checkpoint) if is_missing and not Path(checkpoint).exists() else DEFAULT_OUTPUT_PATH


def get_plot_path(checkpoint_path: Path) -> Path:
    """Returns the path of the learning curve plot that belongs to a checkpoint."""
    return checkpoint_path.with_name(f"{checkpoint_path.stem}_curve.png")


def _make_trainer(output_path: Path, bags: list[Path], overrides: dict[str, Any]) -> "Trainer":
    """Validates the settings, loads the initial checkpoint and bags, and creates the trainer."""
    from mbmrl_ros.training.learner import select_training_robot
    from mbmrl_ros.training.trainer import Trainer
    from mbmrl_ros.training.transfer import transfer_checkpoint

    has_starting_point = bags or "checkpoint" in overrides
    is_fine_tuning = has_starting_point and load_settings(overrides).checkpoint != "none"
    settings = load_settings(
        overrides, FINE_TUNING_DEFAULTS if is_fine_tuning else {}, override_bundled=True
    )
    robot = load_robot(settings.robot)
    kinematics = Kinematics(robot)
    initial_checkpoint = None
    bag_dataset = None
    physics_warning = ""
    for name in (settings.adapter, settings.task):
        if name.startswith("__main__:"):
            raise SettingError(f"training's workers cannot import {name}; move it to a module")
    # An invalid adapter would otherwise fail only after the first round.
    load_adapter_class(settings.adapter)
    if is_fine_tuning:
        initial_checkpoint = load_checkpoint(
            settings.checkpoint, robot, allows_other_robot=not bags
        )
        if initial_checkpoint.robot.name != robot.name:
            initial_checkpoint = transfer_checkpoint(initial_checkpoint, robot, settings.task)
        task = load_task(settings.task, select_training_robot(robot, initial_checkpoint))
        check_policy_inputs(initial_checkpoint, task)
        if (
            bags
            and initial_checkpoint.has_actor_critic
            and initial_checkpoint.task != settings.task
        ):
            raise CheckpointError(
                f"the checkpoint was trained for task:={initial_checkpoint.task}, and bags cannot "
                f"train its actor-critic for task:={settings.task}"
            )
        physics_warning = check_physics_digest(initial_checkpoint, kinematics, settings)
    if bags:
        from mbmrl_ros.analysis.loading import read_runs
        from mbmrl_ros.training.bag_dataset import make_bag_dataset

        runs = read_runs(bags, overrides)
        task = load_task(settings.task, select_training_robot(robot, initial_checkpoint))
        bag_dataset = make_bag_dataset(runs, task, initial_checkpoint, settings.guide_updates > 0)

    trainer = Trainer(robot, settings, output_path, initial_checkpoint, bag_dataset)
    _print_progress(format_run_header(settings, physics_warning))
    if trainer.curve:
        _print_progress(f"resuming after round {len(trainer.curve)}")
    elif trainer.policy_curve:
        _print_progress(f"resuming after PPO round {len(trainer.policy_curve)}")
    else:
        _print_progress(
            f"starting from {settings.checkpoint if initial_checkpoint else 'random weights'}"
        )
    return trainer


@contextmanager
def _configure_torch() -> Iterator[None]:
    """Flushes denormals, which are slow, to zero. Restores torch's thread count on exit."""
    import torch

    thread_count = torch.get_num_threads()
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
        torch.set_flush_denormal(False)


def _print_progress(text: str) -> None:
    print(text, file=sys.stderr)
