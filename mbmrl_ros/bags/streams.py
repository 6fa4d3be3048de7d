"""Groups a bag's messages by topic into deserialised batches.

A message's *storage index* is its position in the storage files. Its *arrival index* is its
position after sorting by receive time. Both count across all topics that are read.
"""

import math
from array import array
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from mbmrl_ros.bags.cdr import deserialise_messages
from mbmrl_ros.bags.reader import BagReader
from mbmrl_ros.config import topics
from mbmrl_ros.robot.description import NANOSECONDS
from mbmrl_ros.sensors.state_assembly import get_stamp
from mbmrl_ros.utils.errors import StateError

RELATIVE_TOPICS = [topic for topic in topics.MESSAGE_TYPES if not topic.startswith("/")]
"""The topics that are read, relative to a robot's namespace."""
TEXT_METRIC_KEYS = ("faults", "diagnosis")
"""The metrics whose values are strings. All others are numeric."""
BATCH_SIZE = 4096
RESTART_PAUSE_NS = 2 * NANOSECONDS
"""Shortest interval without messages in which a simulation can restart."""
RESTART_MESSAGE_COUNT = 50
"""Messages after a pause whose stamps must all be old for it to count as a restart."""


class MessageBatch(NamedTuple):
    """Messages of one topic that have the same layout.

    Attributes:
        indices: (messages,) arrival indices; storage indices until `Stream.finalize_batches`.
        message: The batched message from `deserialise_messages`. For metrics, it has a `header`
            and a dict `values` with a (messages,) array for each key.
    """

    indices: np.ndarray
    message: Any


class MessageTable(NamedTuple):
    """Values extracted from messages, with one row per message.

    Attributes:
        arrival_indices: (messages,) arrival indices.
        stamps: (messages,) header stamps in ns; 0 for a type without a header.
        values: (messages, columns) extracted values.
    """

    arrival_indices: np.ndarray
    stamps: np.ndarray
    values: np.ndarray

    def select_rows(self, rows: np.ndarray) -> "MessageTable":
        """Returns the rows that an index array or a boolean mask selects."""
        return MessageTable(*(field[rows] for field in self))


class Stream:
    """The deserialised messages of one topic.

    Attributes:
        batches: The valid messages.
        errors: The reason for skipping each invalid message, by arrival index.
        receive_times: Receive time (ns) of every message of the bag, by arrival index.
        storage_indices: Storage index of each message that was added.
    """

    def __init__(self, message_type: str = "") -> None:
        self._message_type = message_type
        self.batches: list[MessageBatch] = []
        self.errors: dict[int, str] = {}
        self.receive_times = np.empty(0, int)
        self.storage_indices = array("q")
        self._payload_hashes = array("q")
        self._pending_payloads: dict[int, bytes] = {}

    def skip_messages(self, indices: np.ndarray, reason: object) -> None:
        """Records `reason` in `errors` for each of the (messages,) `indices`."""
        self.errors |= dict.fromkeys(indices.tolist(), str(reason))

    def read_rows(
        self, extract_values: Callable[[Any], np.ndarray], column_count: int
    ) -> MessageTable:
        """Extracts values from all batches, and returns them in arrival order.

        Args:
            extract_values: Maps a batched message to (messages, column_count) values. A batch for
                which it raises `StateError` is skipped.
            column_count: The number of values per message.
        """
        tables = [MessageTable(np.empty(0, int), np.empty(0, int), np.empty((0, column_count)))]
        for indices, message in self.batches:
            try:
                stamps = get_stamp(message) if hasattr(message, "header") else 0 * indices
                tables.append(MessageTable(indices, stamps, extract_values(message)))
            except StateError as error:
                self.skip_messages(indices, error)
        table = MessageTable(*map(np.concatenate, zip(*tables, strict=True)))
        tables.clear()  # Frees their memory before the sorted copy is allocated.
        return table.select_rows(table.arrival_indices.argsort())

    def add_message(self, storage_index: int, payload: bytes) -> None:
        """Buffers `payload`, and deserialises the buffer once it holds `BATCH_SIZE` messages."""
        self._pending_payloads[storage_index] = payload
        if len(self._pending_payloads) == BATCH_SIZE:
            self._deserialise_pending()

    def find_duplicates(self, session_indices: np.ndarray) -> np.ndarray:
        """Returns the storage indices of the stamped messages that repeat an earlier payload.

        A simulation that restarts with the same seed repeats its payloads, which are kept.

        Args:
            session_indices: (bag messages,) number of pauses before each message was received, by
                storage index.
        """
        if self._pending_payloads:
            self._deserialise_pending()
        storage_indices = np.array(self.storage_indices)
        if not any(hasattr(message, "header") for _, message in self.batches):
            return storage_indices[:0]
        stamps = np.zeros_like(storage_indices)
        for indices, message in self.batches:
            stamps[np.searchsorted(storage_indices, indices)] = get_stamp(message)
        is_restart = np.zeros_like(storage_indices)
        for row in np.flatnonzero(np.diff(session_indices[storage_indices]) > 0) + 1:
            next_stamps = stamps[row : row + RESTART_MESSAGE_COUNT]
            is_restart[row] = (
                len(next_stamps) == RESTART_MESSAGE_COUNT
                and next_stamps.max() < stamps[row - 1]
                and next_stamps[0] < stamps[0] + RESTART_PAUSE_NS
            )
        keys = np.array(self._payload_hashes) ^ is_restart.cumsum()
        _, first_occurrences = np.unique(keys, return_index=True)
        return np.delete(storage_indices, first_occurrences)

    def finalize_batches(self, arrival_indices: np.ndarray, is_duplicate: np.ndarray) -> None:
        """Drops duplicates, and replaces storage indices with arrival indices.

        Args:
            arrival_indices: (bag messages,) arrival index by storage index.
            is_duplicate: (bag messages,) mask by storage index.
        """
        batches = []
        for storage_indices, message in self.batches:
            is_kept = ~is_duplicate[storage_indices]
            if is_kept.any():
                kept_message = message if is_kept.all() else _select_rows(message, is_kept)
                kept_indices = arrival_indices[storage_indices[is_kept]]
                batches.append(MessageBatch(kept_indices, kept_message))
        self.batches = batches
        self.errors = {int(arrival_indices[index]): error for index, error in self.errors.items()}

    def _deserialise_pending(self) -> None:
        storage_indices = np.array(list(self._pending_payloads))
        payloads = list(self._pending_payloads.values())
        self.storage_indices.extend(self._pending_payloads)
        self._payload_hashes.extend(map(hash, payloads))
        self._pending_payloads = {}
        for rows, message in deserialise_messages(self._message_type, payloads):
            indices = storage_indices[rows]
            if message is None or getattr(message, "status", None) == []:
                self.skip_messages(indices, f"it is not a valid {self._message_type}")
            elif hasattr(message, "status"):
                self.batches.append(MessageBatch(indices, self._parse_metrics(indices, message)))
            else:
                self.batches.append(MessageBatch(indices, message))

    def _parse_metrics(self, storage_indices: np.ndarray, message: Any) -> SimpleNamespace:
        """Converts the key-value strings of a batched DiagnosticArray to one array per key."""
        values = {}
        for pair in message.status[0].values:
            # Run-length encoding parses a repeated string only once.
            is_changed = np.append(True, pair.value[1:] != pair.value[:-1])
            strings = pair.value[is_changed].tolist()
            string_indices = is_changed.cumsum() - 1
            if pair.key in TEXT_METRIC_KEYS:
                parsed = np.array([string.decode(errors="replace") for string in strings], object)
            else:
                parsed, is_invalid = _parse_floats(strings)
                invalid_indices = storage_indices[is_invalid[string_indices]]
                self.skip_messages(invalid_indices, f"its {pair.key} is not a number")
            values[pair.key] = parsed[string_indices]
        return SimpleNamespace(header=message.header, values=values)


def read_streams(bag: BagReader) -> dict[str, Stream]:
    """Returns a stream, by full topic name, for each of `RELATIVE_TOPICS` in any namespace."""
    streams: dict[str, Stream | None] = {}
    receive_times = array("q")
    for topic, receive_time, payload in bag.read_messages():
        if topic not in streams:
            names = (name for name in RELATIVE_TOPICS if topic.endswith(f"/{name}"))
            streams[topic] = next((Stream(topics.MESSAGE_TYPES[name]) for name in names), None)
        if stream := streams[topic]:
            stream.add_message(len(receive_times), payload)
            receive_times.append(receive_time)
    known_streams = {topic: stream for topic, stream in streams.items() if stream}
    _order_messages(list(known_streams.values()), np.array(receive_times))
    return known_streams


def _order_messages(streams: list[Stream], receive_times: np.ndarray) -> None:
    """Drops duplicates, and orders the rest by `receive_times` (ns, by storage index).

    Each topic is stored in its order of arrival, so a receive time that decreases within a topic
    is a step of the recorder's clock. Messages are never sorted across such a step.
    """
    sorted_times = np.sort(receive_times)
    pause_ends = sorted_times[1:][np.diff(sorted_times) > RESTART_PAUSE_NS]
    session_indices = np.searchsorted(pause_ends, receive_times, side="right")
    is_duplicate = np.zeros(len(receive_times), bool)
    is_clock_step = np.zeros(len(receive_times), bool)
    for stream in streams:
        is_duplicate[stream.find_duplicates(session_indices)] = True
        storage_indices = np.array(stream.storage_indices)
        storage_indices = storage_indices[~is_duplicate[storage_indices]]
        is_clock_step[storage_indices[1:]] = np.diff(receive_times[storage_indices]) < 0
    arrival_order = np.lexsort((receive_times, is_clock_step.cumsum()))
    arrival_indices = arrival_order.argsort(kind="stable")
    receive_times = receive_times[arrival_order]
    for stream in streams:
        stream.finalize_batches(arrival_indices, is_duplicate)
        stream.receive_times = receive_times


def _select_rows(field: Any, rows: np.ndarray) -> Any:
    """Selects `rows` of each array in a batched message, recursively."""
    if isinstance(field, SimpleNamespace):
        return SimpleNamespace(**_select_rows(vars(field), rows))
    if isinstance(field, dict):
        return {key: _select_rows(value, rows) for key, value in field.items()}
    return field[rows] if isinstance(field, np.ndarray) else field


def _parse_floats(strings: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the parsed values, with NaN for invalid `strings`, and the mask of those."""
    try:
        return np.fromiter(map(float, strings), float), np.zeros(len(strings), bool)
    except ValueError:
        if len(strings) == 1:
            return np.array([math.nan]), np.array([True])
        values, is_invalid = zip(*(_parse_floats([string]) for string in strings), strict=True)
        return np.concatenate(values), np.concatenate(is_invalid)
