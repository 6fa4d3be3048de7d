"""Tracks whether ros2_control's forward controllers are active.

A controller has no lifecycle services, and controller_manager_msgs is not on PyPI. So its initial
state comes from the manager's /diagnostics, and each change from its own `transition_event`.
"""

import time
from collections.abc import Iterable
from functools import partial

from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.msg import State, TransitionEvent
from rclpy.subscription import Subscription

from mbmrl_ros.config import topics
from mbmrl_ros.ros.messages import RELIABLE_QOS
from mbmrl_ros.ros.nodes.base import BaseNode

ACTIVE_STATE = "active"
STATUS_SUFFIX = "Controllers Activity"
CONFIRMATION_TIME = 1.5
"""Time (s) for which every report with a controller's name must be active. Each manager reports at
1 Hz and omits its namespace, so a single report may belong to another robot."""


class ControllerLifecycleMonitor:
    """Tracks the lifecycle state of each forward controller.

    A controller that never had a `transition_event` publisher, such as a simulator, is ignored.

    Args:
        node: The node that owns the subscriptions.
        controllers: Fully qualified node names of the controllers.
    """

    def __init__(self, node: BaseNode, controllers: Iterable[str]) -> None:
        self._node = node
        self._event_topics = {name: f"{name}/transition_event" for name in controllers}
        self._states: dict[str, str | None] = {}
        """The lifecycle state of each managed controller, or None until it is confirmed."""
        self._reported_states: dict[str, tuple[str, float]] = {}
        """The last state in /diagnostics, and the monotonic time (s) of its first report."""
        self._diagnostics_subscription: Subscription | None = None
        for name, topic in self._event_topics.items():
            node.subscribe_topic(
                TransitionEvent, topic, partial(self._on_transition, name), RELIABLE_QOS
            )

    def find_lifecycle_error(self) -> str:
        """Returns an error message if a managed controller is not known to be active, else ""."""
        for name, topic in self._event_topics.items():
            if self._node.count_publishers(topic):
                self._states.setdefault(name, None)
            elif name in self._states:
                self._states[name] = None
                self._reported_states.pop(name, None)
                return f"{name} has been unloaded; spawn it again"
        self._update_subscription()
        for name, state in self._states.items():
            label = state or self._reported_states.get(name, (ACTIVE_STATE,))[0]
            if label != ACTIVE_STATE:
                return f"{name} is {label}; activate it with `ros2 control switch_controllers`"
            if state is None:
                return f"the controller manager has not yet reported {name} active on /diagnostics"
        return ""

    def _update_subscription(self) -> None:
        """Subscribes only while a state is unknown, so that /diagnostics delays no command."""
        is_needed = None in self._states.values()
        if is_needed and not self._diagnostics_subscription:
            self._diagnostics_subscription = self._node.create_subscription(
                DiagnosticArray, topics.DIAGNOSTICS, self._on_diagnostics, RELIABLE_QOS
            )
        elif self._diagnostics_subscription and not is_needed:
            self._node.destroy_subscription(self._diagnostics_subscription)
            self._diagnostics_subscription = None

    def _on_transition(self, name: str, event: TransitionEvent, _: int) -> None:
        # A transition state, such as `activating`, is always followed by a primary state.
        if event.goal_state.id <= State.PRIMARY_STATE_FINALIZED:
            self._states[name] = event.goal_state.label

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        now = time.monotonic()
        statuses = [status for status in message.status if status.name.endswith(STATUS_SUFFIX)]
        values = {pair.key: pair.value for status in statuses for pair in status.values}
        for name, state in self._states.items():
            label = values.get(f"{name.rpartition('/')[2]}.state")
            if state or not label:
                continue
            previous_label, first_report_time = self._reported_states.get(name, ("", now))
            if label != previous_label:
                self._reported_states[name] = (label, now)
            elif label == ACTIVE_STATE and now - first_report_time >= CONFIRMATION_TIME:
                self._states[name] = ACTIVE_STATE
