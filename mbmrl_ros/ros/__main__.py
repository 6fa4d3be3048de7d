"""Runs one node: `python -m mbmrl_ros.ros NAME [--ros-args ...]`."""

import gc
import importlib
import os
import sys

from mbmrl_ros.utils.errors import MbmrlError
from mbmrl_ros.utils.log import log_warnings_to_stderr
from mbmrl_ros.utils.process import StopRequest, set_time_slice, use_one_thread

PASSIVE_NODES = ("recorder", "viewer", "web_viewer")
"""Nodes outside the control loop. They keep the scheduler's default time slice."""
MIDDLEWARE_TIME_SLICE_NS = 100_000
"""Time slice of the middleware's threads: the minimum that Linux accepts."""
NODE_TIME_SLICE_NS = 1_300_000
"""Time slice of the main thread: just below the default on a two-core machine."""


@log_warnings_to_stderr()
def main(node_name: str, arguments: list[str]) -> int:
    """Runs a node until it finishes or a signal stops it.

    Args:
        node_name: Name of a module in `mbmrl_ros.ros.nodes`.
        arguments: Command-line arguments for `rclpy.init`.

    Returns:
        The exit code of the process.
    """
    stop = StopRequest()  # Before the slow imports, so that an early Ctrl-C also exits cleanly.
    use_one_thread()
    import rclpy
    from rclpy.signals import SignalHandlerOptions

    from mbmrl_ros.ros.transport import disable_shared_memory, disable_type_propagation

    if node_name in ("guard", "checker"):
        disable_shared_memory()
    module = importlib.import_module(f"{__package__}.nodes.{node_name}")
    node_class = getattr(module, f"{node_name.title().replace('_', '')}Node")
    if node_name in PASSIVE_NODES:  # They do not keep a real-time policy that the launch has.
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    else:
        set_time_slice(MIDDLEWARE_TIME_SLICE_NS)
    try:
        disable_type_propagation()
        rclpy.init(args=[node_name, *arguments], signal_handler_options=SignalHandlerOptions.NO)
    except (MbmrlError, RuntimeError) as error:
        print(f"{node_name}: error: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    try:
        node = node_class()
        if node_name not in PASSIVE_NODES:
            set_time_slice(NODE_TIME_SLICE_NS)
        gc.freeze()  # A full collection of the libraries' objects would exceed a control period.
        try:
            while not (stop.is_requested or node.is_finished):
                node.wait_for_events(node.process_pending())
        finally:
            node.close()
    except (MbmrlError, OSError) as error:
        print(f"{node_name}: error: {error}", file=sys.stderr)
        return 1
    finally:
        rclpy.shutdown()
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
