"""Process setup: thread limits, scheduling, host-wide locks and stop signals."""

import atexit
import ctypes
import hashlib
import os
import platform
import signal
import socket
import struct
import sys

from threadpoolctl import threadpool_limits

LAUNCHER_PID_VARIABLE = "MBMRL_LAUNCHER"
"""The environment variable that holds the launcher's process id."""
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP)
"""Includes SIGTSTP (Ctrl-Z), because a suspended guard would leave its last torque applied."""
SCHED_SETATTR_SYSCALLS = {"x86_64": 314, "aarch64": 274}
"""Linux's syscall number of `sched_setattr`, which Python does not wrap, by architecture."""


def use_one_thread() -> None:
    """Limits BLAS and OpenMP to one thread, unless the environment sets another count.

    The matrices are small, so more threads only add jitter and compete with other nodes.
    """
    for name in THREAD_VARIABLES:
        os.environ.setdefault(name, "1")
    # NumPy's BLAS was loaded with the package, before these variables were set.
    threadpool_limits(int(os.environ["OPENBLAS_NUM_THREADS"]), "blas")


def set_time_slice(nanoseconds: int) -> None:
    """Sets the scheduler time slice of this thread, and of the threads that it starts later.

    Since Linux 6.12, a waking thread preempts one with a longer slice. Its fraction of CPU time
    does not increase, so no privilege is required. Earlier kernels ignore the setting.
    """
    syscall_number = SCHED_SETATTR_SYSCALLS.get(platform.machine())
    if sys.platform == "linux" and syscall_number and os.sched_getscheduler(0) == os.SCHED_OTHER:
        # A sched_attr: size, policy, flags, nice, priority, runtime, deadline and period.
        attributes = struct.pack("IIQiIQQQ", 48, 0, 0, os.nice(0), 0, nanoseconds, 0, 0)
        ctypes.CDLL(None).syscall(syscall_number, 0, attributes, 0)


def acquire_host_lock(name: str) -> socket.socket | None:
    """Acquires the host-wide lock `name`, without blocking.

    Returns:
        The socket that holds the lock, or None if another process holds it. The kernel releases
        the lock when the socket closes, however its process exits.
    """
    lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind(b"\0mbmrl" + hashlib.sha256(name.encode()).digest())
    except OSError:
        lock.close()
        return None
    return lock


class StopRequest:
    """Converts stop signals and the launcher's exit into a flag that a main loop polls."""

    def __init__(self) -> None:
        self._is_signalled = False
        self._launcher_pid = int(os.environ.get(LAUNCHER_PID_VARIABLE, 0))
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, self._handle_signal)
            atexit.register(signal.signal, signal_number, signal.SIG_IGN)

    @property
    def is_requested(self) -> bool:
        """Whether a stop signal was received or the launcher has exited."""
        return self._is_signalled or self._launcher_pid not in (0, os.getppid())

    def _handle_signal(self, *_: object) -> None:
        self._is_signalled = True
