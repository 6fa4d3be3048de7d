"""The node of `mbmrl check`: a guard that runs the wiring test, prints its report and exits."""

import math
import time

from mbmrl_ros.robot.description import NANOSECONDS
from mbmrl_ros.ros.nodes.guard import STATUS_PERIOD, GuardNode
from mbmrl_ros.safety.wiring_test import WiringTest
from mbmrl_ros.sensors.state_assembly import SensorSample
from mbmrl_ros.utils.errors import MbmrlError

REST_DURATION = 2.0
"""Time (s) for which the robot is observed at rest before the first motion."""
READINESS_TIMEOUT = 15.0
"""Time (s) to wait for the robot's states, and for its interface to report no conflict."""
CONFIRM_SERVICE = "checker/confirm"


class CheckerNode(GuardNode):
    """Runs `WiringTest` once the operator has confirmed it and the robot is ready."""

    DYNAMIC_PARAMETERS = ()

    def __init__(self) -> None:
        super().__init__("checker")
        self._wiring_test = WiringTest(self.guard, self.settings)
        self._readiness_deadline = time.monotonic() + READINESS_TIMEOUT
        self._test_start_time = self._readiness_deadline
        """Monotonic time (s) at which the test is due to start. Infinite once it has started."""
        self._message_rates: dict[str, float] = {}
        self._is_confirmed = self.settings.confirmed or self.settings.is_simulated
        if not self._is_confirmed:
            self.get_logger().warning(
                f"waiting for confirmation: {self.robot.name} will move, and must hang or lie "
                f"free. Start the check with `ros2 service call "
                f"{self.resolve_service_name(CONFIRM_SERVICE)} std_srvs/srv/Trigger`, or run it "
                "again with confirmed:=true"
            )

    def process_pending(self) -> float:
        wait_time = super().process_pending()
        now = time.monotonic()
        if self.guard.stop_reason:  # A stop before the first motion also cancels the test.
            self.is_finished = True
        elif not self._is_confirmed:
            self._readiness_deadline = now + READINESS_TIMEOUT
            self._test_start_time = self._readiness_deadline
        elif self._has_test_started:
            self.is_finished = not self.guard.is_powered
        # Waits until the guard is running, because its first status may take longer than `timeout`.
        elif self.watchdog.is_ready:
            if self.state_input.get_rates():
                self._test_start_time = min(self._test_start_time, now + REST_DURATION)
            if now >= self._test_start_time:
                self._try_start_test(now)
        return wait_time

    def close(self) -> None:
        was_powered = self.guard.is_powered
        stop_reason = self.guard.stop_reason
        super().close()
        if not self._has_test_started or was_powered:
            raise MbmrlError(f"the check was cut short: {stop_reason or 'it was interrupted'}")
        print(self._wiring_test.format_report(self._message_rates, stop_reason), flush=True)
        if self._wiring_test.findings:
            raise MbmrlError("the robot does not agree with its model")

    def add_services(self) -> None:
        """Replaces the guard's services that power the drives."""
        self.add_trigger(CONFIRM_SERVICE, self._confirm_check)

    def on_state(self, sample: SensorSample, arrival_ns: int) -> None:
        super().on_state(sample, arrival_ns)
        self._wiring_test.on_state(sample, (arrival_ns - sample.stamp) / NANOSECONDS)

    @property
    def _has_test_started(self) -> bool:
        return self._test_start_time == math.inf

    def _try_start_test(self, now: float) -> None:
        """Starts the test, or postpones it while a forward controller may not have reported yet."""
        conflict = self._interface.find_conflict()
        self.guard.set_interface_conflict(conflict)
        if conflict and now < self._readiness_deadline:
            self._test_start_time = now + STATUS_PERIOD
            return
        self._test_start_time = math.inf
        self._message_rates = self.state_input.get_rates()
        missing_joints = [
            self.robot.coordinates[self.message_names.index(name)]
            for name in self.state_input.assembler.list_missing_joints()
        ]
        self._wiring_test.start(now, missing_joints)

    def _confirm_check(self) -> str:
        self._is_confirmed = True
        return "confirmed: the robot will move"
