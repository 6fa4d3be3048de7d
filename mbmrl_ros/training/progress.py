"""Reports of a running training: a progress bar, a line for each round, and TensorBoard scalars."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from mbmrl_ros.analysis.statistics import format_number

SCALAR_DECIMALS = {
    "reward": 0,
    "tracking_error": 3,
    "falls": 2,
    "model_error": 3,
    "righting_error": 2,
}
"""The keys of a round's metrics that are reported, with the decimals to print."""


def report_rounds(
    rounds: Iterator[dict[str, Any]],
    completed_count: int,
    round_count: int,
    log_directory: Path,
    label: str = "round",
) -> None:
    """Runs a stage of a training to its end, and reports on standard error and to TensorBoard.

    Args:
        rounds: Yields each round's metrics.
        completed_count: Rounds of an interrupted run that are complete already.
        round_count: Total number of rounds.
        log_directory: Receives the event files. The scalars' step is the round's number.
        label: The name of a round in the printed lines.
    """
    with (
        SummaryWriter(str(log_directory), purge_step=completed_count + 1) as writer,
        tqdm(total=round_count, initial=completed_count, unit="round", disable=None) as bar,
    ):
        for number, metrics in enumerate(rounds, completed_count + 1):
            scalars = {key: metrics[key] for key in SCALAR_DECIMALS if metrics.get(key) is not None}
            for key, value in scalars.items():
                writer.add_scalar(key, value, number)
            writer.flush()

            values = "".join(
                f"{key.replace('_', ' ')} {format_number(value, SCALAR_DECIMALS[key])}, "
                for key, value in scalars.items()
            )
            remaining_minutes = (round_count - number) * metrics["seconds"] / 60
            bar.update()
            bar.write(
                f"{label} {number}/{round_count}: {metrics['steps']} steps, "
                f"{values}{remaining_minutes:.0f} min left",
                sys.stderr,
            )
            if number == round_count and "model_error" in metrics:
                bar.write("training the final networks", sys.stderr)
