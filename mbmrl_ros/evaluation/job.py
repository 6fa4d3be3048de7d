"""One episode of a sweep, as a worker runs it."""

from dataclasses import dataclass

from mbmrl_ros.analysis.statistics import Episode
from mbmrl_ros.config import Settings
from mbmrl_ros.config.groups import Control
from mbmrl_ros.control.controller import Controller
from mbmrl_ros.control.loop import ControlLoop
from mbmrl_ros.evaluation.protocol import run_episode
from mbmrl_ros.evaluation.response import FaultResponse
from mbmrl_ros.evaluation.store import Cell
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.faults import Schedule
from mbmrl_ros.sim.simulator import Simulator

MAX_CACHED_LOOPS = 12
_cached_loops: dict[str, ControlLoop] = {}


@dataclass(frozen=True)
class Job:
    """One episode to run. It holds its files' contents, so that a remote worker needs no copies."""

    cell: Cell
    seed: int
    settings: Settings
    robot: Robot
    checkpoint: Checkpoint
    schedule: Schedule


def run_job(job: Job) -> tuple[Cell, Episode, FaultResponse]:
    """Runs the episode of `job`, and returns its cell and its results."""
    simulator = Simulator(job.robot, job.settings, job.schedule)
    return job.cell, *run_episode(simulator, _get_loop(job), job.seed)


def _get_loop(job: Job) -> ControlLoop:
    """Returns a loop for `job`. A worker reuses it, since a new one has to be traced again."""
    key = repr((job.checkpoint.digest, job.robot, Control.extract_values(job.settings)))
    if key not in _cached_loops:
        if len(_cached_loops) == MAX_CACHED_LOOPS:
            _cached_loops.popitem()
        _cached_loops[key] = ControlLoop(Controller(job.robot, job.checkpoint, job.settings))
    return _cached_loops[key]
