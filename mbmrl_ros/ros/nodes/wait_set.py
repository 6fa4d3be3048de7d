"""A node that waits on its own wait set, so that the control loop bypasses rclpy's executor.

Only this module uses rclpy's implementation layer, in two calls that have no public equivalent in
Jazzy or Kilted:

- `rclpy_implementation.WaitSet` blocks on chosen entities. The public ways to block are an executor
  and `wait_for_message`. The standard executors rebuild their wait set in Python for each callback,
  which adds latency to every state and command. `EventsExecutor` is experimental, and
  `wait_for_message` creates a new subscription on each call.
- `Subscription.handle.take_message` drains chosen subscriptions in a chosen order. The guard needs
  that to read an emergency stop before a command, and the controller to skip to the newest state.
  rclpy has no public `take`, and an executor chooses the order itself.

Timers, services, clients and ordinary subscriptions run in a public executor.
"""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, cast

from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.executors import SingleThreadedExecutor, TimeoutException
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.subscription import Subscription

from mbmrl_ros.robot.description import NANOSECONDS

type OnMessage = Callable[[Any, int], None]
"""Callback with a message, and the system time (ns) of its arrival."""

DEFERRED_TASK_PERIOD = 0.1
"""Time (s) since the executor last ran, after which it runs again when the node is idle."""
MAX_DEFERRED_TASK_PERIOD = 0.25
"""Time (s) since the executor last ran, after which it runs even if that may delay a command."""


class WaitSetNode(Node):
    """Handles `subscribe_topic`'s subscriptions directly, and defers the rest to an executor.

    Args:
        name: The node's name.
        **options: Keyword arguments of `rclpy.node.Node`.
    """

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(name, **options)
        self._deferred_executor = SingleThreadedExecutor()
        self._deferred_executor.add_node(self)
        self._last_executor_time = 0.0
        self._awaited_subscriptions: list[Subscription] = []
        self._wait_set: Any = None
        self._entity_counts: tuple[int, ...] = ()

    def subscribe_topic(
        self,
        message_type: type,
        topic: str,
        on_message: OnMessage,
        qos: QoSProfile,
        raw: bool = False,
        polled: bool = False,
    ) -> Subscription:
        """Creates a subscription that bypasses the executor.

        Args:
            message_type: The message class.
            topic: The topic's name.
            on_message: See `OnMessage`.
            qos: The subscription's QoS profile.
            raw: Whether `on_message` receives serialized bytes.
            polled: If true, a message does not wake the node, and stays queued until
                `take_pending_messages` is called for the subscription.
        """
        subscription = self.create_subscription(
            message_type, topic, cast(Any, on_message), qos, callback_group=_BypassGroup(), raw=raw
        )
        if not polled:
            self._awaited_subscriptions.append(subscription)
        return subscription

    def wait_for_events(self, timeout: float) -> None:
        """Blocks up to `timeout` (s) for a message, timer, request or response, and handles it."""
        entities_by_type: dict[str, list[Any]] = {
            "subscription": self._awaited_subscriptions,
            "timer": list(self.timers),
            "client": list(self.clients),
            "service": list(self.services),
        }
        entity_counts = tuple(map(len, entities_by_type.values()))
        if entity_counts != self._entity_counts:
            self._entity_counts = entity_counts
            subscription_count, timer_count, client_count, service_count = entity_counts
            self._wait_set = rclpy_implementation.WaitSet(
                subscription_count,
                0,  # Guard conditions.
                timer_count,
                client_count,
                service_count,
                0,  # QoS events.
                cast(Any, self.context.handle),
            )
        wait_set = self._wait_set
        wait_set.clear_entities()
        for entity_type, entities in entities_by_type.items():
            add_entity = getattr(wait_set, f"add_{entity_type}")
            for entity in entities:
                add_entity(entity.handle)
        wait_set.wait(round(timeout * NANOSECONDS))

        for index, subscription in enumerate(self._awaited_subscriptions):
            if wait_set.is_ready("subscription", index):
                _take_message(subscription)
        has_ready_task = any(map(wait_set.get_ready_entities, ("timer", "client", "service")))
        self.run_deferred_tasks(0 if has_ready_task else MAX_DEFERRED_TASK_PERIOD)

    def run_deferred_tasks(self, min_interval: float = DEFERRED_TASK_PERIOD) -> None:
        """Runs the executor's ready callbacks, unless it ran within the last `min_interval` (s).

        Call it when the node is idle, so that `wait_for_events` need not run it while a command is
        pending.
        """
        if (now := time.monotonic()) - self._last_executor_time < min_interval:
            return
        self._last_executor_time = now
        with suppress(TimeoutException):  # Raised when no callback is ready.
            while True:
                task, _, _ = self._deferred_executor.wait_for_ready_callbacks(0)
                task()
                task.result()  # Re-raises the callback's exception.


def take_pending_messages(subscriptions: Iterable[Subscription]) -> None:
    """Passes every queued message to its callback, round-robin over `subscriptions`."""
    while subscriptions := [entry for entry in subscriptions if _take_message(entry)]:
        pass


def _take_message(subscription: Subscription) -> bool:
    """Passes one queued message to its callback, and returns whether there was one."""
    message_and_info = subscription.handle.take_message(subscription.msg_type, subscription.raw)
    if message_and_info:
        message, info = message_and_info
        arrival_ns = info["received_timestamp"] or time.time_ns()  # Some middlewares report 0.
        cast(OnMessage, subscription.callback)(message, arrival_ns)
    return bool(message_and_info)


class _BypassGroup(MutuallyExclusiveCallbackGroup):
    """A callback group whose entities no executor runs."""

    def can_execute(self, entity: object) -> bool:
        return False
