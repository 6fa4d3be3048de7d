"""An MCAP record reader that also recovers the records of a truncated chunk."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path

import zstandard
from mcap.opcode import Opcode
from mcap.records import McapRecord
from mcap.stream_reader import StreamReader

CHUNK_HEADER = struct.Struct("<B36xI")
"""The opcode, 36 skipped bytes of lengths, times and CRC, and the compression name's length."""
RECORDS_LENGTH_SIZE = 8
"""Size (bytes) of the length field between the compression name and the chunk's records."""


def read_mcap_records(file: Path) -> Iterator[McapRecord]:
    """Yields every readable record of `file`, then raises if it is truncated or corrupt."""
    with file.open("rb") as stream:
        valid_size = 0
        try:
            for record in StreamReader(stream).records:
                valid_size = stream.tell()
                yield record
        except Exception:
            if valid_size and not stream.read(1):
                stream.seek(valid_size)
                yield from _read_truncated_chunk(stream.read())
            raise


def _read_truncated_chunk(tail: bytes) -> Iterator[McapRecord]:
    """Yields the records in `tail`, the bytes after the file's last complete record.

    A chunk spans many seconds, and the mcap library reads only complete chunks.
    """
    if len(tail) > CHUNK_HEADER.size and tail[0] == Opcode.CHUNK:
        _, name_length = CHUNK_HEADER.unpack_from(tail)
        name_end = CHUNK_HEADER.size + name_length
        compression = tail[CHUNK_HEADER.size : name_end]
        content = tail[name_end + RECORDS_LENGTH_SIZE :]
        if compression == b"zstd":
            content = zstandard.ZstdDecompressor().decompressobj().decompress(content)
        if compression in (b"", b"zstd"):
            yield from StreamReader(io.BytesIO(content), skip_magic=True).records
