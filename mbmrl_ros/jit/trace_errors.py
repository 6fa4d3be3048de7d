"""Source locations for the errors that occur during tracing."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mbmrl_ros.utils.errors import TracingError

INTERNAL_DIRECTORIES = (Path(__file__).parent, Path(np.__file__).parent)


@contextmanager
def annotate_trace_error() -> Iterator[None]:
    """Re-raises any error as a `TracingError` with the innermost line outside jit and NumPy."""
    try:
        yield
    except Exception as error:  # NumPy raises many exception types for symbolic arrays.
        frames = traceback.extract_tb(error.__traceback__)
        caller_frames = [
            frame
            for frame in frames
            if not set(INTERNAL_DIRECTORIES) & set(Path(frame.filename).parents)
        ]
        frame = (caller_frames or frames)[-1]
        raise TracingError(
            f"cannot trace `{frame.line}` at {frame.filename}:{frame.lineno}: {error}"
        ) from error
