"""Reports the controller's status in its log and on /diagnostics."""

import time

from diagnostic_msgs.msg import DiagnosticStatus

from mbmrl_ros.control.diagnosis import UNCERTAIN_PREFIX
from mbmrl_ros.control.message_scheduler import MessageScheduler
from mbmrl_ros.ros.nodes.base import BaseNode

FALL_MESSAGE = "the robot has fallen"
STATUS_PERIOD = 0.5
"""Time (s) between two status messages while nothing changes."""
LOG_THROTTLE_PERIOD = 5
"""Time (s) between two log lines about a persistent condition."""


class StatusReporter:
    """Combines the controller's errors, warnings and fault diagnosis into one status.

    Attributes:
        cmd_vel_conflict: Error message while a robot and a simulation share `cmd_vel`, or "".
        state_error: Reason why the last state was rejected, or "".
    """

    def __init__(self, node: BaseNode, scheduler: MessageScheduler) -> None:
        self._node = node
        self._scheduler = scheduler
        # The two keys summarize the last status, so that a change is published immediately.
        self._diagnosis_key: tuple[object, ...] = ()
        self._error_key: tuple[object, ...] = ()
        self._last_publish_time = 0.0
        self._was_fallen = False
        self.cmd_vel_conflict = ""
        self.reset()

    def reset(self) -> None:
        """Clears the state error and the record of faulty joints."""
        self.state_error = ""
        self._faulty_joints: set[str] = set()

    def publish_status(self) -> bool:
        """Publishes and logs the status if it has changed or `STATUS_PERIOD` has elapsed.

        Returns:
            Whether it was published.
        """
        scheduler = self._scheduler
        logger = self._node.get_logger()
        controller = scheduler.loop.controller
        diagnosis = scheduler.diagnosis
        overrun_error = scheduler.overrun_error
        budget_warning = scheduler.sample_budget_warning
        is_fallen = scheduler.fallen
        if is_fallen and not self._was_fallen:
            logger.error(FALL_MESSAGE, throttle_duration_sec=1)
        self._was_fallen = is_fallen

        if righting_error := scheduler.loop.righting_error:
            logger.error(righting_error, throttle_duration_sec=LOG_THROTTLE_PERIOD)

        fall_error = FALL_MESSAGE if is_fallen else ""
        errors = [fall_error, righting_error, self.cmd_vel_conflict, overrun_error]
        error_key = (self.state_error, *map(bool, errors), bool(budget_warning))
        faults = scheduler.faults_by_joint
        is_uncertain = controller.diagnosis.is_uncertain
        diagnosis_key = (controller.fallback_count, bool(diagnosis), is_uncertain, *faults.items())
        is_due = time.monotonic() - self._last_publish_time >= STATUS_PERIOD
        if not is_due and error_key == self._error_key and diagnosis_key == self._diagnosis_key:
            return False

        warnings = [diagnosis] if diagnosis else []
        if controller.fallback_count:
            warnings.append(
                f"adaptation diverged and restarted from θ* ({controller.fallback_count}×)"
            )
        recovered_joints = self._faulty_joints - faults.keys()
        recoveries = [f"the fault of {joint} has cleared" for joint in recovered_joints]
        if warnings == [UNCERTAIN_PREFIX] and not recoveries:
            logger.warning(
                f"diagnosis: {UNCERTAIN_PREFIX}", throttle_duration_sec=LOG_THROTTLE_PERIOD
            )
        elif (warnings or recoveries) and diagnosis_key != self._diagnosis_key:
            logger.warning("; ".join(recoveries + warnings))
        if overrun_error:
            logger.error(overrun_error, throttle_duration_sec=LOG_THROTTLE_PERIOD)
        elif budget_warning:
            logger.warning(budget_warning, throttle_duration_sec=LOG_THROTTLE_PERIOD)

        level = DiagnosticStatus.WARN if warnings or budget_warning else DiagnosticStatus.OK
        if self.state_error or any(errors):
            level = DiagnosticStatus.ERROR
        text = self.state_error or "; ".join(filter(None, [*errors, *warnings, budget_warning]))
        self._node.publish_status(scheduler.get_metrics(), level, text or "no fault found")
        self._error_key = error_key
        self._diagnosis_key = diagnosis_key
        self._faulty_joints = set(faults)
        self._last_publish_time = time.monotonic()
        return True
