"""Wall-clock scheduling of the simulator's steps."""

import math

RESEND_INTERVAL = 0.5
"""In lockstep, the time after which a state without a command is sent again, in s."""
MAX_LAG = 0.1
"""The lag behind the wall clock above which the simulator skips its backlog, in s."""
MIN_WAIT_FRACTION = 0.8
"""The fraction of a period that a lagging simulator still waits for a command."""


class StepScheduler:
    """Decides when the simulator steps, and tracks whether each state has received its command.

    For each step call `skip_backlog`, then `record_state_sent`, and then `record_command` when the
    command arrives. All times are monotonic, in s.

    Args:
        period: The wall-clock time between steps, in s.
        mode: The setting of that name: `lockstep`, `realtime` or `hardware`.

    Attributes:
        sent_at: The time at which the latest state was first sent.
        has_started: Whether a state has been sent in this episode.
        has_command: Whether the latest state's command has arrived. Also true in lockstep if the
            state was lost, since no command will arrive.
        round_trip: The time from the latest state to its command; NaN until that arrives.
    """

    def __init__(self, period: float, mode: str) -> None:
        self._period = period
        self._is_lockstep = mode == "lockstep"
        # Hardware mode never waits, because the guard checks its stamps against the wall clock.
        self._min_wait = MIN_WAIT_FRACTION * period if mode == "realtime" else 0
        self.start_episode(math.inf)

    def start_episode(self, start_time: float) -> None:
        """Schedules the first state of an episode for `start_time`."""
        self._scheduled_time = start_time
        self._resent_at = -math.inf
        self.sent_at = -math.inf
        self.has_started = False
        self.has_command = False
        self.round_trip = math.nan

    @property
    def next_step_time(self) -> float:
        """The time to send the next state, or to resend the latest one if `is_blocked`."""
        if self.is_blocked:
            return max(self.sent_at, self._resent_at) + RESEND_INTERVAL
        if self.has_command:
            return self._scheduled_time
        return max(self._scheduled_time, self.sent_at + self._min_wait)

    @property
    def is_blocked(self) -> bool:
        """Whether a lockstep simulation is waiting for a command."""
        return self._is_lockstep and self.has_started and not self.has_command

    @property
    def deferred_task_time(self) -> float:
        """The time after which deferred tasks no longer delay the command."""
        return self.sent_at + (0 if self._is_lockstep or self.has_command else self._period / 2)

    def skip_backlog(self, now: float) -> float:
        """Moves the schedule to `now` if its lag exceeds `MAX_LAG`. Returns the time skipped."""
        lag = now - self._scheduled_time
        if self._is_lockstep or lag <= MAX_LAG:
            return 0
        self._scheduled_time = now
        return lag

    def record_state_sent(self, now: float, lost: bool) -> None:
        """Records a new state, and schedules the next. `lost` means its message was dropped."""
        self.has_started = True
        self.sent_at = now
        self.round_trip = math.nan
        self.has_command = self._is_lockstep and lost
        self._scheduled_time = now if self._is_lockstep else self._scheduled_time + self._period

    def record_state_resent(self, now: float) -> None:
        """Records that the latest state was sent again."""
        self._resent_at = now

    def record_command(self, now: float) -> None:
        """Records the arrival of the latest state's command. Duplicates are ignored."""
        if not self.has_command:
            self.has_command = True
            self.round_trip = now - self.sent_at
