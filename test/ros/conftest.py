import itertools
import os

import pytest
import rclpy
from rclpy.signals import SignalHandlerOptions

NAMESPACE_INDICES = itertools.count()


@pytest.fixture
def ros_context(monkeypatch):
    monkeypatch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")
    # An earlier test's nodes stay discoverable until they are garbage-collected.
    namespace = f"/test_{os.getpid()}_{next(NAMESPACE_INDICES)}"
    arguments = ["--ros-args", "-r", f"__ns:={namespace}"]
    rclpy.init(args=arguments, domain_id=9, signal_handler_options=SignalHandlerOptions.NO)
    yield
    rclpy.shutdown()
