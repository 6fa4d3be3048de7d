"""Reads the operator's gamepad on `joy`, and the robot's own remote."""

import time
from collections.abc import Callable
from functools import partial

from geometry_msgs.msg import Vector3
from sensor_msgs.msg import Joy

from mbmrl_ros.config import topics
from mbmrl_ros.hardware.gamepad import (
    CHORD_NAMES,
    STOP_CHORD,
    Button,
    GamepadState,
    Sticks,
    read_joy,
)
from mbmrl_ros.ros.components.estop import OnEstop
from mbmrl_ros.ros.components.role_conflict import RoleConflictDetector
from mbmrl_ros.ros.components.stamp_age import measure_stamp_age
from mbmrl_ros.ros.messages import KEEP_LAST_QOS, make_vector
from mbmrl_ros.ros.nodes.base import BaseNode, RoutedPublisher
from mbmrl_ros.ros.nodes.wait_set import take_pending_messages
from mbmrl_ros.safety.gamepad_filter import GamepadFilter
from mbmrl_ros.utils.errors import MbmrlError, StateError

REMOTE = "remote"
JOY_ESTOP_SOURCE = f"L2 + B on {topics.JOY}"


class TeleopInput:
    """Handles and logs chords, and publishes the sticks while they override `cmd_vel`.

    A run has one, so that its nodes agree on the command: in the guard, or else in the controller.

    Args:
        node: The node that owns the subscription.
        on_chord: Callback with a key of `CHORD_NAMES`. It returns the result for the log, or raises
            MbmrlError to refuse.
        on_estop: Receives L2 + B from `joy`, even from a message that is otherwise ignored.
        on_sticks: Callback with the sticks that it publishes.
        is_armed: Returns whether the robot follows velocity commands.
    """

    def __init__(
        self,
        node: BaseNode,
        on_chord: Callable[[Button], str],
        on_estop: OnEstop = lambda source, is_active: None,
        on_sticks: Callable[[Sticks], None] = lambda sticks: None,
        is_armed: Callable[[], bool] = lambda: True,
    ) -> None:
        self._node = node
        self._on_chord = on_chord
        self._on_estop = on_estop
        self._on_sticks = on_sticks
        self._is_armed = is_armed
        self._filters = {
            source: GamepadFilter(partial(self._log_warning, source))
            for source in (REMOTE, topics.JOY)
        }
        self._sticks_publisher = RoutedPublisher(node, Vector3, topics.STICKS)
        self._subscription = node.subscribe_topic(Joy, topics.JOY, self._on_joy, KEEP_LAST_QOS)
        # A conflict on `joy` ends no launch, because most runs have no gamepad.
        self._conflict_detector = RoleConflictDetector(
            node, self._subscription.topic_name, announce=True, can_end_launch=False
        )

    def process_pending(self) -> None:
        """Handles all queued messages without blocking, and then the timeout of `joy`."""
        take_pending_messages([self._subscription])
        now = time.monotonic()
        joy_filter = self._filters[topics.JOY]
        joy_filter.check_timeout(now)
        if joy_filter.is_silent(now):
            self._on_estop(JOY_ESTOP_SOURCE, False)

    def on_remote(self, state: GamepadState) -> None:
        """Handles a reading of the robot's remote, whose sticks take precedence over `joy`."""
        self._handle_state(REMOTE, state)

    def _on_joy(self, message: Joy, _: int) -> None:
        state = read_joy(message.axes, message.buttons)
        self._on_estop(JOY_ESTOP_SOURCE, STOP_CHORD in state.buttons)
        error = state.error or self._find_source_error(message)
        self._handle_state(topics.JOY, state._replace(error=error))

    def _find_source_error(self, message: Joy) -> str:
        """Returns why `message` may not be the live input of this robot's operator, or ""."""
        if conflict := self._conflict_detector.find_conflict():
            return conflict
        # Interleaved messages would turn one held button into a series of presses.
        if (count := self._node.count_publishers(self._subscription.topic_name)) > 1:
            return f"it has {count} publishers; end all but one"
        try:
            measure_stamp_age(self._node, message)
        except StateError as error:
            return str(error)
        return ""

    def _handle_state(self, source: str, state: GamepadState) -> None:
        now = time.monotonic()
        sticks, chord = self._filters[source].filter_state(state, now, self._is_armed())
        if sticks is not None and (
            source == REMOTE or not self._filters[REMOTE].is_overriding(now)
        ):
            self._sticks_publisher.publish(make_vector(sticks))
            self._on_sticks(sticks)
        if chord:
            try:
                result = self._on_chord(chord)
            except MbmrlError as error:
                self._log_warning(source, f"{CHORD_NAMES[chord]} refused: {error}")
            else:
                self._node.get_logger().info(f"{source}: {CHORD_NAMES[chord]} {result}")

    def _log_warning(self, source: str, text: str) -> None:
        self._node.get_logger().warning(f"{source}: {text}")
