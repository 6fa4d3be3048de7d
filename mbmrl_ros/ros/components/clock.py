"""The clock that stamps a simulator's states, and its publisher of /clock."""

import time

from rclpy.publisher import Publisher
from rosgraph_msgs.msg import Clock

from mbmrl_ros.config import topics
from mbmrl_ros.robot.description import NANOSECONDS
from mbmrl_ros.ros.messages import make_time
from mbmrl_ros.ros.nodes.base import BaseNode
from mbmrl_ros.sim.simulator import Simulator
from mbmrl_ros.utils.process import acquire_host_lock


class SimulatedClock:
    """Converts simulation time to message stamps.

    In real time the stamps are system time, so all such simulators agree. In lockstep they are the
    simulator's own time. Only one simulator at a time publishes /clock.
    """

    def __init__(self, node: BaseNode, simulator: Simulator) -> None:
        self._node = node
        self._simulator = simulator
        self._is_lockstep = node.settings.mode == "lockstep"
        self._epoch_ns = 0 if self._is_lockstep else None
        self._publisher: Publisher | None = None
        self._can_publish = node.settings.mode != "hardware" or (
            node.settings.is_simulated and node.settings.use_sim_time
        )

    @property
    def stamp(self) -> int:
        """Stamp (ns) of the current state. In real time, the first read sets the epoch."""
        if self._epoch_ns is None:
            self._epoch_ns = time.time_ns() - self._simulator.clock
        return self._epoch_ns + self._simulator.clock

    def skip_time(self, seconds: float) -> None:
        """Advances the stamps by `seconds` that the simulator skipped, which leaves a gap."""
        if self._epoch_ns is not None:
            self._epoch_ns += round(seconds * NANOSECONDS)

    def publish_time(self) -> None:
        """Publishes the current stamp on /clock, unless another node publishes that topic."""
        if self._can_publish and not self._publisher:
            self._acquire_topic()
        if self._publisher:
            self._publisher.publish(Clock(clock=make_time(self.stamp)))

    def _acquire_topic(self) -> None:
        """Creates the publisher if /clock has none.

        A host lock arbitrates, because discovery is too slow for simulators that start together.
        """
        node = self._node
        topic = node.resolve_topic_name(topics.CLOCK)
        lock_name = f"{node.context.get_domain_id()}{topic}"
        self._lock = None if node.count_publishers(topic) else acquire_host_lock(lock_name)
        if self._lock:
            self._publisher = node.create_publisher(Clock, topics.CLOCK, 10)
        elif self._is_lockstep:
            self._can_publish = False  # Acquiring it later could make /clock jump backwards.
            node.get_logger().warning(
                f"{topic} has another publisher, and is not the time of these states"
            )
