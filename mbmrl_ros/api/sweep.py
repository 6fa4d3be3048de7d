"""The sweep entry point for Python programs and for `mbmrl sweep`."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import loky
from tqdm import tqdm

from mbmrl_ros.analysis.statistics import replace_nan
from mbmrl_ros.config.declaration import Spec
from mbmrl_ros.config.keywords import convert_keywords
from mbmrl_ros.evaluation.job import run_job
from mbmrl_ros.evaluation.sweep import Sweep
from mbmrl_ros.evaluation.tables import format_results, make_csv_rows
from mbmrl_ros.evaluation.workers import run_locally, run_on_ray
from mbmrl_ros.utils.files import write_csv, write_text
from mbmrl_ros.visualization.sweep_plots import plot_sweep

WORKERS_SPEC = Spec(int, 1, "", (1, 1024))


class SweepOutput(NamedTuple):
    """The results of a sweep as JSON data and as text, and the names of the files written."""

    results: list[dict[str, Any]]
    table: str
    file_names: list[str]


def sweep(
    out: str | Path, workers: int | None = None, ray: str | None = None, **settings: Any
) -> list[dict[str, Any]]:
    """Evaluates each combination of the axes, and writes a table, a CSV file and plots.

    An interrupted sweep resumes when it is called again. Progress goes to standard error.

    Args:
        out: The output directory.
        workers: The number of local processes; by default one for each core.
        ray: The address of a Ray cluster to run on instead.
        **settings: Any setting, and `fault`. Each of `joint`, `fault`, `scenario`, `adapter` and
            `k` may be a list, and `joint` may be "all".

    Returns:
        The axis values and statistics of each combination, as `mbmrl sweep --json` prints them.
    """
    overrides = convert_keywords(settings)
    return run_sweep(overrides, Path(out).expanduser(), workers, ray, sys.stderr).results


def run_sweep(
    overrides: Mapping[str, Any],
    output_directory: Path,
    worker_count: int | None,
    ray_address: str | None,
    log_stream: TextIO,
) -> SweepOutput:
    """Prints the run header to `log_stream`, runs the pending episodes and writes the results."""
    worker_count = WORKERS_SPEC.parse(
        "workers", loky.cpu_count() if worker_count is None else worker_count
    )
    study = Sweep(overrides, output_directory)
    print(study.startup_log, file=log_stream, flush=True)
    jobs = study.list_pending_jobs()
    completed_jobs = (
        run_on_ray(run_job, jobs, ray_address)
        if ray_address
        else run_locally(run_job, jobs, worker_count)
    )
    episode_count = len(study.requested_episodes)
    progress = tqdm(
        completed_jobs,
        total=episode_count,
        initial=episode_count - len(jobs),
        unit="episode",
        leave=False,
    )
    for cell, episode, response in progress:
        study.store.add_episode(cell, episode, response)

    results = study.summarise_results()
    pooled_results = study.summarise_results(pool_joints=True)
    table = format_results(results, pooled_results)
    write_text(output_directory / "table.txt", table + "\n")
    write_csv(output_directory / "results.csv", make_csv_rows(results))
    plot_names = plot_sweep(results, pooled_results, output_directory)
    return SweepOutput(replace_nan(results), table, ["table.txt", "results.csv", *plot_names])
