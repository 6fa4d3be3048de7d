"""The simulator node, which runs the episodes and injects faults on request."""

import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Twist
from rclpy.duration import Duration
from rclpy.publisher import Publisher

from mbmrl_ros.analysis.statistics import (
    Episode,
    EpisodeAccumulator,
    format_summary,
    summarise_episodes,
)
from mbmrl_ros.config import Settings, topics
from mbmrl_ros.config.groups import Simulation
from mbmrl_ros.config.topics import CMD_VEL_TIMEOUT_NS
from mbmrl_ros.robot.description import EPISODE_GAP_NS, NANOSECONDS
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.robot.faults import parse_faults
from mbmrl_ros.ros import messages
from mbmrl_ros.ros.components.auto_operator import AutoOperator
from mbmrl_ros.ros.components.clock import SimulatedClock
from mbmrl_ros.ros.components.cmd_vel import CmdVelInput, make_twist
from mbmrl_ros.ros.components.fault_services import FaultServices
from mbmrl_ros.ros.components.simulator_ports import HARDWARE_PORTS, NativePort
from mbmrl_ros.ros.components.stairs_publisher import StairsPublisher
from mbmrl_ros.ros.launch_plan import ENDLESS_EPISODE
from mbmrl_ros.ros.nodes.base import IDLE_TIMEOUT, STARTUP_TIMEOUT, BaseNode
from mbmrl_ros.sim.hardware_emulator import HardwareEmulator
from mbmrl_ros.sim.step_scheduler import StepScheduler
from mbmrl_ros.utils.errors import MbmrlError, SettingError

MATCH_DELAY = 0.3
"""Time (s) for subscribers to discover a match that the publisher has already discovered."""
DISCOVERY_PERIOD = 3.0
"""Time (s) before the first state, in which a robot can discover a subscriber of its `cmd_vel`."""
CONFLICT_CHECK_DURATION = 3.0
"""Time (s) after startup in which a standalone robot emulator exits on a conflicting publisher."""


class DeferredOutput(NamedTuple):
    """The output of a step that passive subscribers have yet to receive.

    Attributes:
        is_state_lost: Whether the simulated message loss dropped the step's state.
        metrics: The step's metrics. Empty unless the step counts towards the episode.
    """

    is_state_lost: bool
    metrics: dict[str, Any]


class SimulatorNode(BaseNode):
    """Steps the simulator in lockstep or in real time, and prints the episodes' summary on exit."""

    SETTINGS_GROUP = Simulation
    DYNAMIC_PARAMETERS = ("joint", "faults")
    INFO_TOPIC = topics.SIMULATOR_INFO

    def __init__(self) -> None:
        super().__init__("simulator")
        settings = self.settings
        _validate_standalone_settings(settings)
        self._simulator = HardwareEmulator(self.robot, settings)
        self._simulated_clock = SimulatedClock(self, self._simulator)
        self._is_lockstep = settings.mode == "lockstep"
        is_hardware = settings.mode == "hardware"
        port_class = HARDWARE_PORTS[settings.interface] if is_hardware else NativePort
        self._port = port_class(self, self._on_command)
        self._metrics_publisher = self.create_publisher(
            DiagnosticArray, topics.SIMULATOR_METRICS, messages.RELIABLE_QOS
        )
        self.publish_info(settings)

        self._cmd_vel_publisher: Publisher | None = None
        """Publishes the `cmd_vel` setting, if there is one."""
        self._cmd_vel_time_ns = 0
        """Simulation time of the last command from the public `cmd_vel` topic or a gamepad."""
        self._earliest_start_time = 0.0
        ranges = self._simulator.task.ranges
        uses_cmd_vel = ranges.any()
        if uses_cmd_vel and settings.cmd_vel:
            topic = topics.get_private_name(topics.CMD_VEL, settings)
            self._cmd_vel_publisher = self.create_publisher(Twist, topic, messages.RELIABLE_QOS)
        elif uses_cmd_vel:
            cmd_vel_input = CmdVelInput(
                self, self._on_cmd_vel, ranges, announce=not settings.is_on_robot
            )
            # The public name, because a standalone simulator does not know the run's `link`.
            cmd_vel_input.subscribe_sticks(topics.STICKS)
            if not settings.is_on_robot:
                self._earliest_start_time = time.monotonic() + DISCOVERY_PERIOD

        self._auto_operator = AutoOperator(self) if settings.arm else None
        self._episodes: list[Episode] = []
        self._scheduler = StepScheduler(self.robot.dt, settings.mode)
        self._deferred_output: DeferredOutput | None = None
        """Published after the state, so that passive subscribers do not delay its command."""
        self._start_episode(math.inf)

        self._stairs_publisher = StairsPublisher(self)
        FaultServices(self, self._simulator.plant)
        self.add_trigger("simulator/reset", self._reset_episode)

    def get_defaults(self, overrides: Mapping[str, Any]) -> Mapping[str, Any]:
        return {} if overrides.keys() & {"steps", "episodes", "fault_step"} else ENDLESS_EPISODE

    def apply_settings(self, settings: Settings, changed_names: set[str]) -> None:
        self.robot.resolve_joint_name(settings.joint)
        if "faults" in changed_names:
            self._simulator.plant.set_faults(parse_faults(settings.faults, self.robot))

    def process_pending(self) -> float:
        now = time.monotonic()
        if self._scheduler.next_step_time == math.inf:
            if self._has_required_subscribers() and now >= self._earliest_start_time:
                self._scheduler.start_episode(now + MATCH_DELAY)
        elif now >= self._next_event_time and self._deferred_output:
            self._publish_deferred_output()
            self.run_deferred_tasks()
        elif now >= self._next_event_time:
            self._run_scheduled_step(now)
        return min(IDLE_TIMEOUT, max(0.0, self._next_event_time - time.monotonic()))

    def close(self) -> None:
        self._publish_deferred_output()
        self._metrics_publisher.wait_for_all_acked(Duration(seconds=2))
        # An unfinished episode counts only if it has no step limit, or if no other one exists.
        if self._accumulator.steps and not (self.settings.steps and self._episodes):
            self._episodes.append(self._accumulator.make_episode())
        if self._episodes and "checker" not in self.settings.wait_for:
            print(format_summary(summarise_episodes(self._episodes)), flush=True)

    @property
    def _next_event_time(self) -> float:
        """Monotonic time (s) at which the deferred output or the next step is due."""
        scheduler = self._scheduler
        if self._deferred_output:
            return min(scheduler.deferred_task_time, scheduler.next_step_time)
        return scheduler.next_step_time

    def _has_required_subscribers(self) -> bool:
        required = self._port.get_required_subscriptions()
        recorded = [self._metrics_publisher, self.info_publisher]
        required["recorder"] = [*required.get("recorder", ()), *recorded]
        if self._cmd_vel_publisher:
            required["controller"] = [*required.get("controller", ()), self._cmd_vel_publisher]
        return self.has_subscribers(required)

    def _start_episode(self, start_time: float) -> None:
        """Resets the simulator, and schedules its first state for the monotonic `start_time` (s).

        An infinite `start_time` waits for the required subscribers.
        """
        seed = self.settings.seed + len(self._episodes)
        self._simulator.reset(seed)
        self._scheduler.start_episode(start_time)
        self._accumulator = EpisodeAccumulator(seed)
        self._missed_command_count = 0
        self._was_fallen = False
        if self._auto_operator:
            self._auto_operator.restart_sequence()
            self._simulator.is_schedule_paused = bool(self.robot.pd)

    def _reset_episode(self) -> str:
        """Stores the current episode and starts the next. Returns the service's response."""
        self._publish_deferred_output()
        self._episodes.append(self._accumulator.make_episode())
        start_time = time.monotonic() + (0 if self._is_lockstep else EPISODE_GAP_NS / NANOSECONDS)
        self._start_episode(start_time if self._scheduler.next_step_time < math.inf else math.inf)
        return f"episode {len(self._episodes)} begins"

    def _require_sole_publisher(self) -> None:
        """Raises MbmrlError on a conflicting publisher, whose bags and services would collide."""
        if self.count_publishers(topic := self._port.state_topic) > 1:
            raise MbmrlError(
                f"another robot or simulator is publishing {topic}; "
                "choose another namespace, as in namespace:=sim, or another ROS_DOMAIN_ID"
            )

    def _run_scheduled_step(self, now: float) -> None:
        """Resends a state that has no command yet, ends the episode, or takes a step."""
        settings = self.settings
        scheduler = self._scheduler
        if settings.is_simulated or (
            settings.is_on_robot and now - self._start_time < CONFLICT_CHECK_DURATION
        ):
            self._require_sole_publisher()
        self._simulated_clock.skip_time(scheduler.skip_backlog(now))
        if scheduler.is_blocked:
            if settings.wait_for and now - scheduler.sent_at > STARTUP_TIMEOUT:
                raise MbmrlError(f"no command has arrived for {STARTUP_TIMEOUT:.0f} s")
            self._send_cmd_vel()
            self._port.send_state()
            self._deferred_output = DeferredOutput(is_state_lost=False, metrics={})
            scheduler.record_state_resent(now)
        elif scheduler.has_started and self._accumulator.steps == settings.steps > 0:
            self._reset_episode()
            self.is_finished = len(self._episodes) >= settings.episodes
        else:
            metrics = self._step_simulator() if scheduler.has_started else {}
            was_sent = self._send_state()
            self._deferred_output = DeferredOutput(not was_sent, metrics)

    def _step_simulator(self) -> dict[str, Any]:
        """Advances one control period, and returns its metrics: none before the episode begins."""
        simulator = self._simulator
        accumulator = self._accumulator
        cmd_vel_age_ns = simulator.clock - self._cmd_vel_time_ns
        if not self._cmd_vel_publisher and cmd_vel_age_ns > CMD_VEL_TIMEOUT_NS:
            simulator.cmd_vel = np.zeros(3)
        if simulator.is_schedule_paused:
            simulator.step()
            return {}
        accumulator.step_simulator(simulator)
        self._missed_command_count += not self._scheduler.has_command
        return {
            "episode": len(self._episodes),
            "step": accumulator.steps - 1,
            **accumulator.last_metrics,
            "missed": self._missed_command_count,
            "round_trip_ms": 1000 * self._scheduler.round_trip,
        }

    def _send_state(self) -> bool:
        """Publishes the measured state. Returns False if the simulated message loss drops it."""
        simulator = self._simulator
        state = simulator.read_sensors()
        acceleration = simulator.read_accelerometer()
        if state is None:
            self._scheduler.record_state_sent(time.monotonic(), lost=True)
            return False
        self._send_cmd_vel()
        efforts = simulator.plant.applied * self.robot.limits
        self._port.prepare_state(self._simulated_clock.stamp, state, acceleration, efforts)
        self._scheduler.record_state_sent(time.monotonic(), lost=False)
        self._port.send_state()
        return True

    def _send_cmd_vel(self) -> None:
        if self._cmd_vel_publisher:
            self._cmd_vel_publisher.publish(make_twist(self._simulator.cmd_vel))

    def _publish_deferred_output(self) -> None:
        """Publishes /clock, the public state topics and the metrics, and runs the auto operator."""
        output = self._deferred_output
        if not output:
            return
        self._deferred_output = None
        self._simulated_clock.publish_time()
        self._stairs_publisher.publish_change(self._simulator.plant.ground.stairs)
        if not output.is_state_lost:
            self._port.publish_public()
        if output.metrics:
            self._metrics_publisher.publish(
                messages.make_diagnostics(self._simulated_clock.stamp, "simulator", output.metrics)
            )
            self._log_fall(output.metrics)
        if self._auto_operator and not self._auto_operator.is_done:
            self._auto_operator.process_pending()
            self._simulator.is_schedule_paused &= not self._auto_operator.is_done

    def _log_fall(self, metrics: Mapping[str, Any]) -> None:
        is_fallen = self._simulator.fallen
        if is_fallen and not self._was_fallen:
            self.get_logger().warning(
                f"the robot has fallen at step {metrics['step']} of episode {metrics['episode']}"
            )
        self._was_fallen = is_fallen

    def _on_cmd_vel(self, velocity: np.ndarray, age_ns: int) -> None:
        self._simulator.cmd_vel = velocity
        self._cmd_vel_time_ns = self._simulator.clock - age_ns

    def _on_command(self, stamp: int | None, setpoint: Setpoint) -> None:
        """Applies a command for the current state, or in real time for any recent state."""
        scheduler = self._scheduler
        if not scheduler.has_started:
            return
        age_ns = 0 if stamp is None else self._simulated_clock.stamp - stamp
        if self._is_lockstep:
            is_accepted = age_ns == 0 and scheduler.is_blocked
        else:
            is_accepted = 0 <= age_ns < EPISODE_GAP_NS
        if is_accepted:
            self._simulator.set_setpoint(setpoint)
            if age_ns == 0:
                scheduler.record_command(time.monotonic())


def _validate_standalone_settings(settings: Settings) -> None:
    """Raises SettingError if a simulator started without a launch could affect a real robot."""
    if settings.arm and not settings.is_simulated:
        raise SettingError("arm is for a launch: a standalone simulator could arm a robot's guard")
    if settings.is_on_robot and not settings.emulate_robot:
        raise SettingError(
            "with mode:=hardware, a standalone simulator would use a real robot's topics; give "
            "emulate_robot:=true for that, or emulate the robot with sim.launch.py mode:=hardware"
        )
    if settings.cmd_vel and settings.is_on_robot:
        raise SettingError("a simulator with emulate_robot:=true sends no cmd_vel; publish one")
