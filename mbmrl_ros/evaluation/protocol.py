"""Runs evaluation episodes with the simulator and the controller in one process."""

from collections.abc import Iterator

from mbmrl_ros.analysis.statistics import Episode, EpisodeAccumulator
from mbmrl_ros.config import Settings
from mbmrl_ros.control.loop import ControlLoop, load_loop
from mbmrl_ros.evaluation.response import FaultResponse, ResponseRecorder
from mbmrl_ros.sim.simulator import Simulator
from mbmrl_ros.utils.errors import SettingError


def step_controller(simulator: Simulator, loop: ControlLoop) -> None:
    """Runs one control step on the simulator's state, if one is available, and sets the action."""
    if (state := simulator.read_sensors()) is not None:
        loop.set_cmd_vel(simulator.clock, simulator.cmd_vel)
        action = loop.step(simulator.clock, state)
        loop.record_action(simulator.clock, action)
        simulator.set_setpoint(simulator.robot.drive.to_setpoint(action))


def run_episode(
    simulator: Simulator, loop: ControlLoop, seed: int
) -> tuple[Episode, FaultResponse]:
    """Resets `simulator` with `seed`, resets `loop`, and runs and measures one episode."""
    if not simulator.settings.steps:
        raise SettingError("steps must be at least 1 for an evaluation")
    simulator.reset(seed)
    loop.reset()
    accumulator = EpisodeAccumulator(seed)
    recorder = ResponseRecorder(simulator)
    for _ in range(simulator.settings.steps):
        step_controller(simulator, loop)
        accumulator.step_simulator(simulator)
        recorder.add_step(loop.controller.diagnosis.faults_by_joint.keys(), accumulator.fell)
    return accumulator.make_episode(), recorder.make_response()


def evaluate_episodes(settings: Settings) -> Iterator[Episode]:
    """Yields `settings.episodes` episodes, with consecutive seeds from `settings.seed`."""
    loop = load_loop(settings)
    simulator = Simulator(loop.controller.robot, settings)
    for index in range(settings.episodes):
        yield run_episode(simulator, loop, settings.seed + index)[0]
