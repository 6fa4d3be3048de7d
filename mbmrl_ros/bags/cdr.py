"""Vectorised CDR deserialisation of ROS 2 messages, one field of many messages at a time.

A one-hour bag has millions of messages. rosbags deserialises them one by one, which takes close
to a minute.
"""

from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_typestore

TYPESTORE = get_typestore(Stores.ROS2_JAZZY)
LABEL_FIELDS = ("name", "key")
"""String fields that label the other fields, and must therefore be equal within a batch."""
HEADER_SIZE = 4
"""Size (bytes) of the CDR encapsulation header, whose second byte gives the byte order."""
STRING_BUCKET_SIZE = 256
"""Bound (bytes) on the length difference of strings in one array, which pads them to one width."""


def deserialise_messages(
    message_type: str, payloads: Sequence[bytes]
) -> Iterator[tuple[np.ndarray, Any]]:
    """Deserialises `payloads` in batches that have the same layout.

    Args:
        message_type: ROS type name, such as `sensor_msgs/msg/JointState`.
        payloads: CDR-encoded messages.

    Yields:
        The (messages,) indices into `payloads` of one batch, and its batched message. Each numeric
        or string field of that is an array with one row per payload, except for `LABEL_FIELDS`,
        which are plain strings. A covariance keeps only its first entry. The message is None for
        payloads that are not a valid `message_type`.
    """
    pending_batches = [np.arange(len(payloads))]
    while pending_batches:
        indices = pending_batches.pop()
        try:
            decoder = _BatchDecoder([payloads[index] for index in indices.tolist()])
            yield indices, decoder.read_message(message_type)
        except _LayoutMismatchError as mismatch:
            values = mismatch.values
            pending_batches += [indices[values == value] for value in np.unique(values)]
        except EOFError:
            yield indices, None


def extract_message(message: Any, row: int) -> Any:
    """Returns the single message at `row` of the batched `message`."""
    if isinstance(message, SimpleNamespace):
        fields = {name: extract_message(value, row) for name, value in vars(message).items()}
        return SimpleNamespace(**fields)
    return message[row].tolist() if isinstance(message, np.ndarray) else message


class _LayoutMismatchError(Exception):
    """The payloads differ in `values` (messages,), so the batch must be split by value."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values


def _require_uniform(values: np.ndarray) -> Any:
    """Returns the value that all payloads have, or raises `_LayoutMismatchError`."""
    if (values != values[0]).any():
        raise _LayoutMismatchError(values)
    return values[0].item()


class _BatchDecoder:
    """Decodes several payloads in parallel, with one read offset per payload."""

    def __init__(self, payloads: list[bytes]) -> None:
        self._buffer = b"".join([*payloads, bytes(STRING_BUCKET_SIZE)])
        self._sizes = np.fromiter(map(len, payloads), np.int64)
        self._starts = self._sizes.cumsum() - self._sizes
        self._offsets = np.zeros_like(self._sizes)
        header = self._read_bytes(HEADER_SIZE, HEADER_SIZE)
        self._is_little_endian = _require_uniform(header[:, 1])

    def read_message(self, message_type: str) -> Any:
        """Returns the batched message. Raises `EOFError` if the payloads have the wrong size."""
        message = self._read_field("", Nodetype.NAME, message_type)
        has_trailing_data = self._sizes - self._offsets >= HEADER_SIZE  # Padding is shorter.
        if _require_uniform(has_trailing_data):
            raise EOFError
        return message

    def _read_field(self, name: str, node_type: Nodetype, definition: Any) -> Any:
        if node_type == Nodetype.NAME:
            fields = TYPESTORE.get_msgdef(definition).fields
            values = {field: self._read_field(field, *field_type) for field, field_type in fields}
            return SimpleNamespace(**values)
        if node_type == Nodetype.BASE:
            if definition[0] == "string":
                return self._read_string(name)
            return self._read_numbers(definition[0], 1)[:, 0]
        (element_node_type, element_type), length = definition
        if node_type == Nodetype.SEQUENCE:
            length = _require_uniform(self._read_numbers("uint32", 1)[:, 0])
        if element_node_type == Nodetype.NAME or element_type[0] == "string":
            return [self._read_field(name, element_node_type, element_type) for _ in range(length)]
        numbers = self._read_numbers(element_type[0], length)
        return numbers[:, :1].copy() if name.endswith("covariance") else numbers

    def _read_numbers(self, type_name: str, count: int) -> np.ndarray:
        """Returns (messages, count) values as float64 or int64."""
        dtype = np.dtype(type_name).newbyteorder("<" if self._is_little_endian else ">")
        if not count:
            return np.empty((len(self._offsets), 0))
        alignment_padding = (HEADER_SIZE - self._offsets) & (dtype.itemsize - 1)
        self._offsets += alignment_padding
        size = count * dtype.itemsize
        numbers = self._read_bytes(size, size).view(dtype)
        return numbers.astype(float if dtype.kind == "f" else np.int64)

    def _read_string(self, name: str) -> Any:
        """Returns (messages,) byte strings, or one `str` for a field in `LABEL_FIELDS`."""
        lengths = self._read_numbers("uint32", 1)[:, 0]
        _require_uniform(lengths // STRING_BUCKET_SIZE)
        width = max(1, lengths.max())
        characters = self._read_bytes(lengths, width)
        if lengths.min() < width:
            characters *= np.arange(width) < lengths[:, None]
        strings = characters.view(f"S{width}")[:, 0]
        if name in LABEL_FIELDS:
            return _require_uniform(strings).decode(errors="replace")
        return strings

    def _read_bytes(self, sizes: np.ndarray | int, width: int) -> np.ndarray:
        """Returns the next (messages, width) bytes, and advances the offsets by `sizes`."""
        positions = self._starts + self._offsets
        self._offsets += sizes
        if _require_uniform(self._offsets > self._sizes):
            raise EOFError
        window_count = len(self._buffer) - width + 1
        windows = np.ndarray(window_count, f"V{width}", self._buffer, strides=(1,))
        return windows[positions].view(np.uint8).reshape(-1, width)
