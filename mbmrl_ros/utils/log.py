"""Logging configuration for the package's own entry points."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def log_warnings_to_stderr() -> Iterator[None]:
    """Prints the package's log records as `warning: TEXT` on standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("warning: %(message)s"))
    logger = logging.getLogger("mbmrl_ros")
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
