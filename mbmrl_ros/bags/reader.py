"""Reads the serialised messages of a rosbag2 directly from its storage files.

metadata.yaml is used only to verify the message count: a killed recorder does not write it, and
an incorrect one must not cause messages to be skipped.
"""

import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import zstandard
from mcap.records import Channel, Message, Schema

from mbmrl_ros.bags.mcap_file import read_mcap_records
from mbmrl_ros.utils.errors import BagError, SettingError
from mbmrl_ros.utils.files import read_yaml

STORAGE_SUFFIXES = (".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
ZSTD_MAGIC = zstandard.FRAME_HEADER


class BagReader:
    """Reads a bag directory or a single storage file.

    Attributes:
        path: The bag's directory or file.
        files: Absolute paths of the storage files.
        topic_types: Message type by topic, for the topics that `read_messages` has reached.
        warnings: Ordered set of descriptions of the data that could not be read.
    """

    def __init__(self, path: Path) -> None:
        if path.name == "metadata.yaml":
            path = path.parent
        if not path.exists():
            raise BagError(f"bag {path} does not exist")
        candidates = path.iterdir() if path.is_dir() else [path]
        files = [file for file in candidates if file.name.endswith(STORAGE_SUFFIXES)]
        if not files:
            raise BagError(
                f"{path} is not a bag: expected a .mcap or .db3 file, or a directory with one"
            )
        files.sort(key=_make_natural_sort_key)
        self.path = path
        self.files = frozenset(file.resolve() for file in files)
        self.topic_types: dict[str, str] = {}
        self.warnings: dict[str, None] = {}
        self._temporary_directory = tempfile.TemporaryDirectory()
        self._readable_files = [
            self._prepare_file(file) for file in files if not _has_decompressed_copy(file)
        ]

    def close(self) -> None:
        """Removes the temporary copies of the storage files."""
        self._temporary_directory.cleanup()

    def read_messages(self) -> Iterator[tuple[str, int, bytes]]:
        """Yields each message's topic, receive time (ns) and payload, in storage order."""
        message_count = 0
        for file in self._readable_files:
            read_file = self._read_mcap if file.suffix == ".mcap" else self._read_sqlite
            try:
                for topic, receive_time, payload in read_file(file):
                    message_count += 1
                    if payload[:4] == ZSTD_MAGIC:
                        payload = _decompress_payload(payload)
                    yield topic, receive_time, payload
            except Exception as error:  # mcap, zstd and SQLite raise many types on corrupt data.
                cause = str(error) or type(error).__name__
                self._add_warning(
                    f"{file.name} is truncated or corrupt ({cause}); read up to the error"
                )
        expected_count = self._read_expected_count()
        if message_count < expected_count:
            self._add_warning(
                f"metadata.yaml lists {expected_count} messages, but {message_count} were found"
            )

    def _add_warning(self, warning: str) -> None:
        self.warnings[warning] = None

    def _read_expected_count(self) -> int:
        """Returns the message count in metadata.yaml, or 0 if that is missing or invalid."""
        try:
            metadata = read_yaml(self.path / "metadata.yaml")
            return int(metadata["rosbag2_bagfile_information"]["message_count"])
        except (OSError, SettingError, LookupError, TypeError, ValueError):
            return 0

    def _prepare_file(self, file: Path) -> Path:
        """Returns `file`, or a temporary copy if it is compressed or has an SQLite journal."""
        copy = Path(self._temporary_directory.name) / file.name.removesuffix(".zstd")
        if file.suffix == ".zstd":
            with file.open("rb") as source, copy.open("wb") as destination:
                try:
                    zstandard.ZstdDecompressor().copy_stream(source, destination)
                except zstandard.ZstdError as error:
                    self._add_warning(f"{file.name} is corrupt ({error}); read up to the error")
            return copy
        journal_paths = [Path(f"{file}{suffix}") for suffix in ("-journal", "-wal")]
        journals = [path for path in journal_paths if path.exists()]
        if not journals:
            return file
        for original in (file, *journals):  # Replaying a journal modifies the database.
            shutil.copyfile(original, copy.with_name(original.name))
        return copy

    def _read_mcap(self, file: Path) -> Iterator[tuple[str, int, bytes]]:
        schema_names: dict[int, str] = {}
        channel_topics: dict[int, str] = {}
        for record in read_mcap_records(file):
            if isinstance(record, Message):
                yield channel_topics[record.channel_id], record.log_time, record.data
            elif isinstance(record, Schema):
                schema_names[record.id] = record.name
            elif isinstance(record, Channel):
                channel_topics[record.id] = record.topic
                self.topic_types[record.topic] = schema_names.get(record.schema_id, "")

    def _read_sqlite(self, file: Path) -> Iterator[tuple[str, int, bytes]]:
        options = "" if file.is_relative_to(self._temporary_directory.name) else "?immutable=1"
        with closing(sqlite3.connect(file.resolve().as_uri() + options, uri=True)) as database:
            database.execute("PRAGMA writable_schema = ON")  # Lets SQLite open a truncated file.
            topic_names = {}
            topic_rows = database.execute("SELECT id, name, type FROM topics")
            for topic_id, name, message_type in topic_rows:
                topic_names[topic_id] = name
                self.topic_types[name] = message_type
            rows = database.execute("SELECT topic_id, timestamp, data FROM messages ORDER BY id")
            for topic_id, receive_time, payload in rows:
                yield topic_names[topic_id], receive_time, payload


def _decompress_payload(payload: bytes) -> bytes:
    """Returns the decompressed `payload`, or empty bytes if it is corrupt."""
    try:
        return zstandard.decompress(payload)
    except (zstandard.ZstdError, MemoryError):
        return b""


def _make_natural_sort_key(file: Path) -> list[str | int]:
    """Compares numbers by value: rosbag2 puts an unpadded split index first or last in a name."""
    parts = re.split(r"(\d+)", file.name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _has_decompressed_copy(file: Path) -> bool:
    """Whether rosbag2 has decompressed `file` into the same directory, as it does for playback."""
    return file.suffix == ".zstd" and file.with_suffix("").exists()
